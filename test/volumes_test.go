package test

import (
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/testenv"
)

func TestAVolumeKeepsFilesAndFiresOnTheChangedPath(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, files{
		"f/p/train.sh": "# pipeline\n# volume: models-$workspace work/models\ncommand=\"$1\"\ncd work/models\neval \"$command\"",
		"f/p/serve.py": `
# pipeline
# on volume://models-default/live
# volume:ro models-default m
import os, subprocess
def main():
    open("m/scribble", "w").close()
    return [sorted(os.listdir("m")), subprocess.getoutput("m/live/latest")]`,
		"f/p/audit.ts": "// pipeline\n// on volume://models-default\n// volume: models-default m\nexport function main() {}",
		"f/q/each.sh":  "# pipeline\n# volume: cache-$args[who] c\nwho=\"$1\"\necho x >> c/n; wc -l < c/n",
	})
	train := func(command string) *process { return w.startRun("--arg", "train:command="+command) }
	done := train(`mkdir live livery; echo 'echo one' > "live/Zoë's v1"; chmod +x live/*; ln -s "Zoë's v1" live/latest`).expectExit(0).runs()
	done.expect("train:succeeded serve:succeeded audit:succeeded").only("serve").expectResult(t, `[["live", "livery", "scribble"], "one"]`)

	train("test ! -e scribble; touch live/*").expectExit(0).runs().expect("train:succeeded serve:skipped audit:skipped")
	train("echo x > livery/notes").expectExit(0).runs().expect("train:succeeded serve:skipped audit:succeeded")
	train("rm -r live; false").expectExit(1).runs().expect("train:failed serve:skipped audit:skipped")
	contains(t, train("cd ..; rm -r models").expectExit(1).runs().only("train").Error, "f/p/train.sh:2: volume models-default: the script removed")
	done = train("rm -r livery; echo 'echo two' > live/latest").expectExit(0).runs()
	done.only("serve").expectResult(t, `[["live", "scribble"], "two"]`)

	for _, c := range [][2]string{{"ann", `"1"`}, {"bob", `"1"`}, {"ann", `"2"`}} {
		w.exits(0, "pipeline", "run", "q", "--json", "--arg", "each:who="+c[0]).runs().only("each").expectResult(t, c[1])
	}
	w.exits(1, "pipeline", "run", "q", "--arg", "each:who=../ann").says(`f/q/each.sh:2: "cache-../ann" is not the name of a volume`)
}

func TestWritersOfAVolumeTakeTurnsAcrossWorkers(t *testing.T) {
	g := newGate(t)
	script := func(tag string) string {
		return "# pipeline\n# tag " + tag + "\n# volume: counter c\nimport os\ndef main():\n    n = len(os.listdir('c'))\n    " +
			g.python() + "\n    open(f'c/{n}', 'w').close()\n    return n"
	}
	f := newFleet(t, files{"f/p/a.py": script("a"), "f/q/b.py": script("b")})
	f.dispatcher()
	f.worker("one", "a")
	f.worker("two", "b")
	f.ok("deploy")
	first := f.startRun()
	g.await(t, 1)
	second := f.start("pipeline", "run", "q", "--json")
	waiter := f.await("b", "running")
	testenv.Eventually(t, "the second writer says why it waits", func() bool {
		return strings.Contains(f.ok("runs", "logs", waiter.ID), "waiting for the volume counter")
	})
	g.open()
	first.expectExit(0).runs().only("a").expectResult(t, "0")
	second.expectExit(0).runs().only("b").expectResult(t, "1")
}

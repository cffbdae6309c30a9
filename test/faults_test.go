package test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/testenv"
)

func TestKillsAtRandomMomentsLoseAndDoubleNothing(t *testing.T) {
	t.Parallel()
	seeds := uint64(1)
	if testenv.Long() {
		seeds = 8
	}
	for seed := range seeds {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) { killRepeatedly(t, rand.New(rand.NewPCG(seed, 7))) })
	}
}

// killRepeatedly ties each kill to progress, so that on any machine some fall among the pages and some among the loads.
func killRepeatedly(t *testing.T, random *rand.Rand) {
	w := newWorkspace(t, ingestion(pagedExtractor)).onTwoCores()
	count := func(dir string) int {
		entries, _ := os.ReadDir(w.path(".millrace/storage/" + dir))
		return len(entries)
	}
	pages := func() int { return count("_millrace/versions/default/landing") }
	loads := func() int { return count("lake/main/main/events") }
	kills, resumed, longestStride := map[bool]int{}, 0, 32
	if testenv.Long() {
		longestStride = 16
	}
	for {
		before, stride := pages()+loads(), 1+random.IntN(longestStride)
		if random.IntN(6) == 0 {
			// This one dies while it starts up and recovers.
			stride = 0
		}
		p := w.startRun("--arg", "extract:pages=100")
		for !p.hasExited() && pages()+loads() < before+stride {
			time.Sleep(time.Millisecond)
		}
		jitter := 15 * time.Millisecond
		if stride == 0 {
			jitter = 200 * time.Millisecond
		}
		time.Sleep(time.Duration(random.Int64N(int64(jitter))))
		p.kill()
		resumed += strings.Count(p.stderr.String(), "Resuming unfinished work")
		if p.cmd.ProcessState.Exited() {
			p.expectExit(0)
			break
		}
		kills[loads() > 0]++
	}
	t.Logf("%d kills while extracting, %d while loading", kills[false], kills[true])
	if kills[false] < 2 || kills[true] < 2 || resumed == 0 {
		t.Errorf("too few kills hit the work, or no command said that it resumed (%d)", resumed)
	}
	w.expectRows("SELECT count(*), count(DISTINCT id), min(id), max(id) FROM events", "500,500,0,499")
	w.expectRows("FROM total", "500,500")
	w.expectState("extract", "100")
}

func TestAWipedQueueDoublesNothingAndStaleTablesCatchUp(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, ingestion(pagedExtractor))
	w.run()
	for _, lost := range [][]string{{"queue"}, {"queue", "storage/_millrace/checkpoints"}} {
		pages := strconv.Itoa(1 + len(lost))
		w.run("--arg", "extract:pages="+pages, "--to", "events")
		for _, dir := range lost {
			noError(t, os.RemoveAll(w.path(".millrace/"+dir)))
		}
		restart := []string{"pipeline", "run", "p", "--arg", "extract:pages=0"}
		if len(lost) > 1 {
			// The cursor is gone too, so the extractor would land its pages again.
			w.exits(1, restart...).says("has been loaded further than the cursors")
			restart = []string{"take-over"}
		}
		w.exits(0, restart...).says("the event log is empty beside a used lake")
		w.run("--arg", "extract:pages=0")
		w.expectRows("FROM total", fmt.Sprintf("%d,%[1]d", 5+5*len(lost)))
	}
}

func TestAMisbehavingScriptFailsAlone(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, files{
		"f/p/raises.py":   "# pipeline\ndef divide(n):\n    return 1 / n\n\ndef main():\n    print('about to divide')\n    divide(0)\n",
		"f/p/throws.ts":   "// pipeline\nexport function main() {\n  console.log('about to throw')\n  throw new RangeError('too far')\n}\n",
		"f/p/segfault.py": "# pipeline\nimport ctypes\ndef main():\n    ctypes.string_at(0)\n",
		"f/p/flood.py":    "# pipeline\ndef main():\n    while True:\n        print('x' * 1_000_000)\n",
		"f/p/binder.sql":  table("binder", "", "SELECT 1 AS a,\n  nope\nFROM range(1)"),
		"f/p/sound.sql":   table("sound", "", "SELECT 1 AS n"),
	})
	all := w.runFails().expect("raises:failed throws:failed segfault:failed flood:failed binder:failed sound:succeeded")
	contains(t, all.only("raises").Error, "f/p/raises.py:3: ZeroDivisionError")
	contains(t, all.only("throws").Error, "f/p/throws.ts:4: RangeError: too far")
	contains(t, all.only("binder").Error, "f/p/binder.sql:4: ", "nope")
	contains(t, all.only("flood").Error, "f/p/flood.py", "printed more than")
	if size := len(w.ok("runs", "logs", all.only("flood").ID)); size < 1<<20 || size > 3<<20 {
		t.Errorf("%d bytes of the flood were kept", size)
	}
	w.exits(1, "pipeline", "run", "p", "--to", "raises").says("f/p/raises.py:3: ZeroDivisionError", "| about to divide")
}

const endlessQuery = "SELECT sum(hash(n)) AS n FROM range(1_000_000_000_000) t(n)"

func TestAKilledEngineFailsOnlyItsRun(t *testing.T) {
	t.Parallel()
	g := newGate(t)
	w := newWorkspace(t, files{
		"f/p/endless.sql":  table("endless", "", endlessQuery),
		"f/p/bystander.py": "# pipeline\nimport wmill\ndef main():\n    " + g.python() + "\n    return wmill.ducklake().query('SELECT 7').fetch_one_scalar()\n",
	})
	p := w.startRun()
	w.await("endless", "running")
	testenv.Eventually(t, "the run fails", func() bool {
		for _, pid := range children(t, p, "millrace") {
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
		return len(w.history("--status", "failed").Runs) > 0
	})
	g.open()
	all := p.expectExit(1).runs().expect("endless:failed bystander:succeeded")
	contains(t, all.only("endless").Error, "f/p/endless.sql", "engine")
	all.only("bystander").expectResult(t, "7")
}

func TestCancelStopsAScriptThatWillNotStop(t *testing.T) {
	t.Parallel()
	g := newGate(t)
	w := newWorkspace(t, files{
		"f/p/stubborn.py": "# pipeline\nimport signal\ndef main():\n    signal.signal(signal.SIGTERM, signal.SIG_IGN)\n    print('holding on')\n    " + g.python() + "\n",
		"f/p/endless.sql": table("endless", "", endlessQuery),
		"f/p/sound.sql":   table("sound", "", "SELECT 1 AS n"),
	})
	p := w.startRun()
	g.await(t, 1)
	contains(t, w.ok("runs", "cancel", w.await("endless", "running").ID), "cancelled")
	stubborn := w.await("stubborn", "running").ID
	testenv.Eventually(t, "the log can be read while it runs", func() bool { return strings.Contains(w.ok("runs", "logs", stubborn), "holding on") })
	w.ok("runs", "cancel", stubborn)
	p.expectExit(1).runs().expect("stubborn:cancelled endless:cancelled sound:succeeded")
}

func TestAKilledQueryStillCascadesWhatItCommitted(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, files{"f/p/copy.sql": table("copy", "", "FROM ducklake.main.source")})
	w.ok("query", "--write", "CREATE TABLE source AS SELECT 1 AS n")
	w.run()
	query := w.start("query", "--write", "INSERT INTO source VALUES (2); "+endlessQuery)
	testenv.Eventually(t, "the query hosts the workspace", func() bool { _, err := os.Stat(w.path(".millrace/address.json")); return err == nil })
	testenv.Eventually(t, "the insert has committed", func() bool { return w.rows("SELECT count(*) FROM source") == "2" })
	query.kill()
	w.start("pipeline", "dev", "--port", "0").awaitOutput("f/p/copy succeeded")
	w.expectRows("SELECT count(*) FROM copy", "2")
}

func TestAResultOrStateNestedTooDeepFailsItsRun(t *testing.T) {
	t.Parallel()
	const nest = "// pipeline\nimport * as wmill from 'windmill-client'\nconst deep = JSON.parse('['.repeat(3000) + ']'.repeat(3000))\n"
	w := newWorkspace(t, files{
		"f/p/result.ts": nest + "export function main() { return deep }",
		"f/p/state.ts":  nest + "export async function main() { await wmill.setState(deep).catch(() => {}) }",
	})
	for _, r := range w.runFails().expect("result:failed state:failed").Runs {
		contains(t, r.Error, "nested more than")
	}
}

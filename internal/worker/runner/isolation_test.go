package runner_test

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/testenv"
	"github.com/millrace/millrace/internal/worker/runner"
)

// These start a child, print its id and their own, and then spin without heeding SIGTERM.
const (
	stubbornPython = `
import os, signal, subprocess
def main():
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    os.write(1, b"%d %d\n" % (subprocess.Popen(["sleep", "600"]).pid, os.getpid()))
    while True: pass`
	stubbornTypeScript = `
export function main() {
  process.on("SIGTERM", () => {})
  console.log(Bun.spawn(["sleep", "600"], { stdout: "inherit" }).pid + " " + process.pid)
  for (;;);
}`
)

func TestTheEnvironmentIsEmptied(t *testing.T) {
	inBoth(t, func(t *testing.T, f *fixture) {
		f.env = map[string]string{"WM_JOB_ID": "job 1"}
		var got struct {
			Env        map[string]string
			Cwd, Input string
			Files      []string
		}
		testenv.Check(t, json.Unmarshal([]byte(f.result(`
import os, sys
def main(): return {"env": dict(os.environ), "cwd": os.getcwd(), "input": sys.stdin.read(), "files": os.listdir()}`, `
import { readdirSync } from "node:fs"
export const main = async () => ({
  env: { ...process.env, TZ: process.env.TZ }, cwd: process.cwd(), input: await Bun.stdin.text(), files: readdirSync("."),
})`)), &got))
		for name, want := range map[string]string{
			"WM_JOB_ID": "job 1", "HOME": got.Cwd, "TZ": "UTC", "PATH": os.Getenv("PATH"), "DO_NOT_TRACK": "1", "WORKER_SECRET": "",
		} {
			equal(t, name+"="+got.Env[name], name+"="+want)
		}
		contains(t, got.Env["no_proxy"], "127.0.0.1")
		equal(t, got.Input+strings.Join(got.Files, " "), "")
	})
}

func TestNothingLeaksBetweenRuns(t *testing.T) {
	inBoth(t, func(t *testing.T, f *fixture) {
		f.env = map[string]string{"GIVEN": "1"}
		child := pidsIn(t, f.result(`
import json, os, subprocess
def main():
    json.leak = os.environ["SET"] = "1"
    os.mkdir("leak")
    open("leak/file", "w").close()
    os.chmod("leak", 0o500)
    return subprocess.Popen(["sleep", "600"]).pid`, `
export async function main() {
  globalThis.leak = process.env.SET = "1"
  await Bun.write("leak/file", "")
  return Bun.spawn(["sleep", "600"]).pid
}`))
		awaitDeath(t, child...)
		testenv.Eventually(t, "the run's folder is removed", func() bool {
			left, err := filepath.Glob(filepath.Join(f.workDir, "*", "*", "home", "leak"))
			return err == nil && len(left) == 0
		})

		f.env = nil
		equal(t, f.result(`
import json, os
def main(): return [hasattr(json, "leak"), "SET" in os.environ, "GIVEN" in os.environ, os.path.exists("leak")]`, `
import { existsSync } from "node:fs"
export const main = () => ["leak" in globalThis, "SET" in process.env, "GIVEN" in process.env, existsSync("leak")]`),
			"[false,false,false,false]")
	})
}

func TestForksDoNotShareRandomNumbers(t *testing.T) {
	t.Parallel()
	f := newFixture(t, python)
	const source = "import random, wmill\ndef main(): return random.random()"
	if first := f.result(source, ""); first == f.result(source, "") {
		t.Errorf("two runs both drew %s", first)
	}
}

func TestAFloodOfLogArrivesWholeAndInOrder(t *testing.T) {
	inBoth(t, func(t *testing.T, f *fixture) {
		f.result(`
import sys
def main():
    for i in range(20000): print(i, "." * 200, file=sys.stderr if i % 2 else sys.stdout)
    sys.stdout.write("x" * 2000000)`, `
export function main() {
  for (let i = 0; i < 20000; i++) (i % 2 ? console.error : console.log)(i + " " + ".".repeat(200))
  process.stdout.write("x".repeat(2000000))
}`)
		var want strings.Builder
		for i := range 20000 {
			fmt.Fprintln(&want, i, strings.Repeat(".", 200))
		}
		want.WriteString(strings.Repeat("x", 2000000))
		equal(t, len(f.log.String()), want.Len())
		equal(t, f.log.String() == want.String(), true)
	})
}

func TestCancelKillsAScriptThatIgnoresIt(t *testing.T) {
	inBoth(t, func(t *testing.T, f *fixture) {
		ctx, cancel := context.WithCancelCause(t.Context())
		pids, ended := f.start(ctx, stubbornPython, stubbornTypeScript)
		cause := errors.New("no longer wanted")
		cancel(cause)
		equal(t, <-ended, cause)
		awaitDeath(t, pids...)
	})
}

func TestCancelLetsAScriptCleanUp(t *testing.T) {
	inBoth(t, func(t *testing.T, f *fixture) {
		ctx, cancel := context.WithCancel(t.Context())
		_, ended := f.start(ctx, `
import os, signal, sys, time
def main():
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(print("cleaned up")))
    os.write(1, b"%d\n" % os.getpid())
    time.sleep(600)`, `
export async function main() {
  process.on("SIGTERM", () => { console.log("cleaned up"); process.exit(1) })
  console.log(process.pid)
  await Bun.sleep(600_000)
}`)
		cancel()
		equal(t, <-ended, context.Canceled)
		contains(t, f.log.String(), "cleaned up")
	})
}

func TestAnEscapedChildCannotHoldTheRun(t *testing.T) {
	inBoth(t, func(t *testing.T, f *fixture) {
		// The child floods the log from a session of its own, until its pipe is closed.
		escaped := pidsIn(t, f.result(`
import subprocess
def main(): return subprocess.Popen(["yes"], start_new_session=True).pid`, `
import { spawn } from "node:child_process"
export const main = () => spawn("yes", { detached: true, stdio: "inherit" }).pid`))
		logged := len(f.log.String())
		awaitDeath(t, escaped...)
		equal(t, len(f.log.String()), logged)
	})
}

func TestCloseEndsRunsAndRemovesTheirFiles(t *testing.T) {
	inBoth(t, func(t *testing.T, f *fixture) {
		pids, ended := f.start(t.Context(), stubbornPython, stubbornTypeScript)
		testenv.Check(t, f.Close())
		contains(t, fmt.Sprint(<-ended), "stopping")
		awaitDeath(t, pids...)
		left, err := filepath.Glob(filepath.Join(f.workDir, "scripts-*"))
		testenv.Check(t, err)
		equal(t, len(left), 0)
		_, err = f.Run(t.Context(), f.request("def main(): pass", "export function main() {}"))
		contains(t, fmt.Sprint(err), "stopping")
	})
}

func TestConcurrentRunsKeepTheirOwnArguments(t *testing.T) {
	inBoth(t, func(t *testing.T, f *fixture) {
		var runs sync.WaitGroup
		for i := range 12 {
			f.args = fmt.Sprintf(`{"n": %d}`, i)
			request := f.request("def main(n): return n", "export const main = (n: number) => n")
			runs.Go(func() {
				result, err := f.Run(t.Context(), request)
				equal(t, fmt.Sprint(string(result), " ", err), fmt.Sprint(i, " <nil>"))
			})
		}
		runs.Wait()
	})
}

func TestAForkServerIsReplaced(t *testing.T) {
	t.Parallel()
	f := newFixture(t, python)
	const reportParent = "import os\ndef main(): return os.getppid()"
	first := pidsIn(t, f.result(`
import os, time
def main():
    parent = os.getppid()
    os.kill(parent, 9)
    while os.getppid() == parent: time.sleep(0.01)
    return parent`, ""))[0]
	awaitDeath(t, first)
	testenv.Eventually(t, "a run has a new parent", func() bool {
		return liveProcesses(t)[pidsIn(t, f.result(reportParent, ""))[0]] == os.Getpid()
	})
}

func TestADeadIdleProcessIsPassedOver(t *testing.T) {
	t.Parallel()
	f := newFixture(t, python)
	ids := pidsIn(t, f.result("import os\ndef main(): return f'{os.getppid()} {os.getpid()}'", ""))
	awaitDeath(t, ids[1])
	var idle []int
	testenv.Eventually(t, "processes are idle", func() bool {
		idle = descendants(liveProcesses(t), ids[0])
		return len(idle) > 0
	})
	for _, pid := range idle {
		testenv.Check(t, syscall.Kill(pid, syscall.SIGKILL))
	}
	awaitDeath(t, idle...)
	equal(t, f.result("def main(): return 1", ""), "1")
}

func TestTheLeastUsedForkServerIsRetired(t *testing.T) {
	t.Parallel()
	f := newFixture(t, python)
	var parents []int
	for minor := range 9 {
		source := fmt.Sprintf("# py: >=3.%d\nimport os\ndef main(): return os.getppid()", minor)
		parents = append(parents, pidsIn(t, f.result(source, ""))...)
	}
	awaitDeath(t, parents[0])
	equal(t, liveProcesses(t)[parents[1]], os.Getpid())
}

const doomedWorkerVariable = "RUNNER_TEST_DOOMED_WORKER"

// runDoomedWorker runs a stubborn script in each language until this process is killed.
func runDoomedWorker(dir string) {
	s := testenv.Must(settings.Load(dir, ""))
	runners, ended := runner.New(runner.Config{WorkDir: dir}), make(chan error)
	for _, l := range []language{python, typeScript} {
		d := compile(s, l, pick(l, stubbornPython, stubbornTypeScript), nil)
		runners.Warm([]*deploy.Script{d.Scripts[scriptPath]})
		go func() {
			_, err := runners.Run(context.Background(), runner.Request{Deployment: d, Script: d.Scripts[scriptPath], Log: os.Stdout})
			ended <- err
		}()
	}
	panic(<-ended)
}

func TestEveryChildDiesWithTheWorker(t *testing.T) {
	t.Parallel()
	f := newFixture(t, python)
	worker := exec.CommandContext(t.Context(), os.Args[0])
	worker.Env, worker.Stderr = append(os.Environ(), doomedWorkerVariable+"="+f.workDir), os.Stderr
	output, err := worker.StdoutPipe()
	testenv.Check(t, err)
	testenv.Check(t, worker.Start())
	var scripts []int
	for lines := bufio.NewScanner(output); len(scripts) < 4 && lines.Scan(); {
		scripts = append(scripts, pidsIn(t, lines.Text())...)
	}
	equal(t, len(scripts), 4)
	children := descendants(liveProcesses(t), worker.Process.Pid)

	testenv.Check(t, worker.Process.Kill())
	contains(t, fmt.Sprint(worker.Wait()), "killed")
	awaitDeath(t, append(children, scripts...)...)

	// The next worker clears the dead one's folder.
	f.result("def main(): pass", "")
	folders, err := filepath.Glob(filepath.Join(f.workDir, "scripts-*"))
	testenv.Check(t, err)
	equal(t, len(folders), 1)
}

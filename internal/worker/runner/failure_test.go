package runner_test

import (
	"strings"
	"testing"
)

func TestAnExceptionPointsAtTheAuthorsDeepestLine(t *testing.T) {
	inBoth(t, func(t *testing.T, f *fixture) {
		helper := "f/etl/parse" + string(f.language)
		f.files = map[string]string{helper: pick(f.language, `
import json

def parse(text):
    return [json.loads(text)]`, `
interface Unused { x: number }

export function parse(text: string) {
  return [Buffer.alloc(text as never)]
}`)}
		failure := f.failure(`
from .parse import parse
async def main():
    return [parse("{")]`, `
import { parse } from "./parse"
export async function main() {
  return [parse("{")]
}`)
		contains(t, failure.Error(), helper+":4: "+pick(f.language, "JSONDecodeError: Expecting", "TypeError: "))
		contains(t, failure.Stack, pick(f.language, `File "f/etl/step.py", line 3`, "(f/etl/step.ts:3:"))
		for _, ours := range []string{f.workDir, "runner", "asyncio", "importlib"} {
			if strings.Contains(failure.Stack, ours) {
				t.Errorf("the stack names %s:\n%s", ours, failure.Stack)
			}
		}
	})
}

func TestWaysToFail(t *testing.T) {
	cases := []struct {
		name, py, ts string
		line         int
		// want is in the message in both languages.
		want string
	}{
		{"at import", "x = 1\nraise ValueError('early')", "const x = 1\nthrow new RangeError('early')", 2, "Error: early"},
		{"syntax", "x = 1\ndef main(:\n", "const x = 1\nconst = ;\n", 2, "SyntaxError: "},
		{"no such script", "x = 1\nimport f.etl.absent", "const x = 1\nimport '/f/etl/absent'", 2, "absent"},
		{"no main", "x = 1", "export const x = 1", 0, "no function named main"},
		{"exit", "import sys\ndef main(): sys.exit(0)", "\n\nexport function main() { process.exit(0) }", 2, "exit(0) before main returned"},
		{"hard exit", "import os\ndef main(): os._exit(3)", "export function main() { process.reallyExit(3) }", 0, "exited with status 3"},
		{"killed", "import os\ndef main(): os.kill(os.getpid(), 9)", "export function main() { process.kill(process.pid, 9); for (;;); }", 0, "SIGKILL"},
		{"circular result", "def main():\n    a = []\n    a.append(a)\n    return a", "export function main() { const a = []; a.push(a); return a }", 0, "Error: "},
		{"long message", "def main(): raise ValueError('x' * 10**6)", "export function main() { throw new Error('x'.repeat(1e6)) }", 1, "x … x"},
	}
	inBoth(t, func(t *testing.T, f *fixture) {
		for _, c := range cases {
			failure := f.failure(c.py, c.ts)
			if failure.File != f.language.file() || failure.Line != c.line || !strings.Contains(failure.Message, c.want) {
				t.Errorf("%s: got %.300v, want line %d and %q", c.name, failure, c.line, c.want)
			}
		}
		equal(t, f.result("def main(): return 1", "export const main = () => 1"), "1")
	})
}

func TestASegfaultKeepsTheLog(t *testing.T) {
	t.Parallel()
	f := newFixture(t, python)
	failure := f.failure(`
import ctypes, resource
def main():
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    print("last words", end="")
    ctypes.string_at(0)`, "")
	contains(t, failure.Message, "SIGSEGV")
	contains(t, f.log.String(), "last words", `step.py", line 5`)
}

func TestTypeScriptFailsOutsideMain(t *testing.T) {
	t.Parallel()
	f := newFixture(t, typeScript)
	for source, want := range map[string]string{
		`export const main = () => new Promise(() => {})`:                                                      "nothing is left to settle",
		`export async function main() { setTimeout(() => { throw new Error("late") }); await Bun.sleep(1e6) }`: "step.ts:1: Error: late",
		`export async function main() { Promise.reject(new Error("stray")); await Bun.sleep(1e6) }`:            "step.ts:1: Error: stray",
		`export function main() { throw "text" }`:                                                              `the script threw "text"`,
	} {
		contains(t, f.failure("", source).Error(), want)
	}
}

func TestAnInstallFailureNamesItsLine(t *testing.T) {
	inBoth(t, func(t *testing.T, f *fixture) {
		failure := f.failure(`
import json
import six  # pin: six==999.0
def main(): pass`, `
import "node:fs"
import "ms@999.0.0"
export function main() {}`)
		contains(t, failure.Error(), f.language.file()+":2: the script's dependencies cannot be installed", "999.0", "fix: check the package's name")
	})
}

package runner_test

import (
	"strings"
	"testing"
)

func TestArgumentsAreMatchedByName(t *testing.T) {
	inBoth(t, func(t *testing.T, f *fixture) {
		f.args = `{"b": {"x": [1]}, "a": "é'$(x)", "undeclared": 1}`
		equal(t, f.result(`
def main(a, missing, b, fallback=7):
    return [a == "é'$(x)", missing, b, fallback]`, `
export function main(a: string, missing: string, b: object, fallback = 7) {
  return [a === "é'$(x)", missing, b, fallback]
}`), `[true,null,{"x":[1]},7]`)
	})
}

func TestDatesAreConverted(t *testing.T) {
	inBoth(t, func(t *testing.T, f *fixture) {
		const py, ts = `
from __future__ import annotations
from datetime import datetime
from typing import Optional
def main(at: Optional[datetime], text: str):
    return [at.year, text]`, `
export function main(at: Date | undefined, text: string) { return [at.getUTCFullYear(), text] }`
		f.args = `{"at": "2031-02-03T04:05:06Z", "text": "2031-02-03"}`
		equal(t, f.result(py, ts), `[2031,"2031-02-03"]`)

		f.args = `{"at": "soon"}`
		equal(t, f.failure(py, ts).Error(), f.language.file()+": the argument at is not an ISO 8601 date or time")
	})
}

func TestPythonSignatures(t *testing.T) {
	t.Parallel()
	f := newFixture(t, python)
	f.args = `{"first": 1, "raw": "aGk=", "day": "2031-02-03", "limit": null, "other": true}`
	const source = `
import datetime
def main(first, /, raw: bytes, day: datetime.date, *, limit=5, **rest: object):
    return [first, raw.decode(), repr(day), limit, rest]`
	equal(t, f.result(source, ""), `[1,"hi","datetime.date(2031, 2, 3)",5,{"other":true}]`)
	equal(t, f.request(source, "").Script.AnyParams, true)
	equal(t, f.request("def main(*some): pass", "").Script.AnyParams, false)
}

func TestResultsAreStrictJSON(t *testing.T) {
	inBoth(t, func(t *testing.T, f *fixture) {
		equal(t, f.result(`def main(): pass`, `export function main() {}`), "null")
		equal(t, f.result(`
import asyncio, decimal
async def main():
    await asyncio.sleep(0)
    return {"nan": float("nan"), "big": decimal.Decimal(12), "bytes": b"hi", "none": None, (1, 2): "a\nb"}`, `
export async function main() {
  await Bun.sleep(1)
  return { nan: NaN, big: 12n, bytes: btoa("hi"), none: undefined, "(1, 2)": "a\nb" }
}`), `{"nan":null,"big":"12","bytes":"aGk=","none":null,"(1, 2)":"a\nb"}`)
		equal(t, f.result("def main():\n    yield 1\n    yield 2", `export async function* main() { yield 1; yield 2 }`), "[1,2]")
	})
}

func TestLargeArgumentsAndResults(t *testing.T) {
	inBoth(t, func(t *testing.T, f *fixture) {
		text := `"` + strings.Repeat("x", 3<<20) + `"`
		f.args = `{"text": ` + text + `}`
		equal(t, f.result(`def main(text): return text`, `export const main = (text: string) => text`) == text, true)
	})
}

func TestWorkspaceImports(t *testing.T) {
	inBoth(t, func(t *testing.T, f *fixture) {
		f.files = pick(f.language, map[string]string{
			"f/my-lib/2Shapes.py": "from ..etl.sibling import ONE\nTWO = ONE + 1",
			"f/etl/sibling.py":    "ONE = 1",
			"u/ann/three.py":      "THREE = 3",
		}, map[string]string{
			"f/my-lib/2Shapes.ts":  "import { ONE } from '../etl/sibling'\nexport const TWO = ONE + 1",
			"f/etl/sibling.bun.ts": "export const ONE = 1",
			"u/ann/three.ts":       "export const THREE = 3",
		})
		equal(t, f.result(`
from . import sibling
from f.my_lib._2Shapes import TWO
import u.ann.three
def main(): return [sibling.ONE, TWO, u.ann.three.THREE]`, `
import { ONE } from "./sibling.ts"
import { TWO } from "/f/my-lib/2Shapes"
export async function main() { return [ONE, TWO, (await import("/u/ann/three.ts")).THREE] }`), "[1,2,3]")
	})
}

func TestPackagesKeepTheirVersions(t *testing.T) {
	inBoth(t, func(t *testing.T, f *fixture) {
		equal(t, f.result(`
import six  # pin: six==1.16.0
def main(): return [six.__version__, True]`, `
import ms from "npm:ms@2.1.2"
import manifest from "ms@2.1.2/package.json"
import is from "@sindresorhus/is@6"
export const main = () => [manifest.version, is.number(ms("1s"))]`), pick(f.language, `["1.16.0",true]`, `["2.1.2",true]`))
	})
}

func TestPythonFinishesAsAProgramWould(t *testing.T) {
	t.Parallel()
	f := newFixture(t, python)
	equal(t, f.result(`
import atexit, concurrent.futures, multiprocessing, threading, time
unclosed = open("/dev/stdout", "w")
def square(x): return x * x
def main():
    atexit.register(print, "at exit")
    unclosed.write("buffered")
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        squares = pool.map(square, [2, 3])
    threading.Thread(target=lambda: (time.sleep(0.05), print("thread"))).start()
    return squares + [concurrent.futures.ThreadPoolExecutor().submit(square, 4).result()]`, ""), "[4,9,16]")
	contains(t, f.log.String(), "thread\nat exit\nbuffered")
}

func TestAMissingPythonArgumentIsNoneAndAFailureNamesIt(t *testing.T) {
	t.Parallel()
	f := newFixture(t, python)
	f.args = `{"given": 1}`
	equal(t, f.result(`
from typing import Optional
def main(bare, maybe: Optional[int], limit: int, quoted: "str", raw: bytes, trigger: dict):
    return list(locals().values())`, ""), "[null,null,null,null,null,null]")
	failure := f.failure("def main(given: int, limit: int, name: str, trigger: dict, size=3, **rest): return limit + 1", "")
	contains(t, failure.Message, "TypeError", "NoneType")
	equal(t, failure.Fix, "limit, name were not given, so main got None; if that is the cause, "+
		"pass them with --arg <script>:limit=<value> --arg <script>:name=<value> or in a schedule's args")
	equal(t, failure.Permanent, false)
	equal(t, f.failure("def main(given: int): return given / 0", "").Fix, "")
}

func TestLockFilesAndRequirementCommentsChooseVersions(t *testing.T) {
	inBoth(t, func(t *testing.T, f *fixture) {
		const py, ts = "import six\ndef main(): return six.__version__", `
import manifest from "ms/package.json"
export const main = () => manifest.version`
		if f.language == python {
			equal(t, f.result("# requirements:\n# six==1.15.0\n"+py, ""), `"1.15.0"`)
		}
		f.files = map[string]string{scriptPath + ".script.lock": pick(f.language, "six==1.16.0\n",
			`{"dependencies": {"ms": "latest"}}`+"\n//bun.lock\n"+`{"packages": {"ms": ["ms@2.1.2", "", {}, ""]}}`)}
		equal(t, f.result(py, ts), pick(f.language, `"1.16.0"`, `"2.1.2"`))
		if f.language == typeScript {
			f.files[scriptPath+".script.lock"] = `{"dependencies": {"humanize-ms": "latest"}}
//bun.lock
{"packages": {
    "humanize-ms": ["humanize-ms@1.2.1", "", { "dependencies": { "ms": "^2.0.0" } }, ""],
    "ms": ["ms@2.1.1", "", {}, ""],
}}`
			equal(t, f.result("", `
import "humanize-ms"
import { createRequire } from "node:module"
export const main = () => createRequire(Bun.resolveSync("humanize-ms", import.meta.dir))("ms/package.json").version`), `"2.1.1"`)
		}
	})
}

func TestARecordThatWasNotDecodedFailsWhereItIsRead(t *testing.T) {
	inBoth(t, func(t *testing.T, f *fixture) {
		f.args = `{"trigger_events": [
			{"payload": "{}", "payload_bytes": "AA==", "offset": 0, "value": {"id": 9007199254740993}},
			{"payload": "[]", "payload_bytes": "AA==", "offset": 1, "value": null, "fault": "unfit"},
			{"payload": null, "payload_bytes": "AA==", "offset": 2, "value": null, "fault": "damaged"}]}`
		request := f.request(`
def main(trigger_events: list):
    def read(column, row):
        try:
            return str(column(row))
        except ValueError as fault:
            return str(fault)
    columns = (lambda r: r["offset"], lambda r: r.get("payload"), lambda r: r["value"]["id"], lambda r: len(dict(r)))
    return " ".join(read(column, row) for row in trigger_events for column in columns)`, `
export function main(trigger_events: any[]) {
  const columns = [(r) => r.offset, (r) => r.payload, (r) => r.value.id, (r) => Object.keys({ ...r }).length]
  return trigger_events.flatMap((row) => columns.map((column) => {
    try { return String(column(row)) } catch (fault) { return fault.message }
  })).join(" ")
}`)
		request.HasRecords, request.ExactIntegers = true, true
		result, err := f.Run(t.Context(), request)
		if err != nil {
			t.Fatal(err)
		}
		equal(t, string(result), `"0 {} 9007199254740993 4 1 [] unfit unfit 2 damaged damaged damaged"`)
	})
}

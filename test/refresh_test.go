package test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/testenv"
)

func TestAScriptsOwnTableReadsAsEmptyOnAFirstRunAndInAFullRefresh(t *testing.T) {
	t.Parallel()
	const source = " FROM ducklake.main.src "
	w := newWorkspace(t, files{
		"f/p/src.sql":    table("src", "", "SELECT range AS id FROM range(12)"),
		"f/p/lib.sql":    "-- macros\nCREATE MACRO last_merged() AS (SELECT coalesce(max(id), -1) FROM ducklake.main.merged);",
		"f/p/added.sql":  table("added", "append", "SELECT id"+source+"WHERE id > (SELECT coalesce(max(id), -1) FROM _wm_target.added)"),
		"f/p/merged.sql": table("merged", "key=id", "SELECT id"+source+"WHERE id > last_merged()"),
		"f/p/grown.sql":  table("grown", "", "FROM _wm_target.grown UNION ALL SELECT id"+source+"ANTI JOIN _wm_target.grown USING (id)"),
		"f/p/typo.sql":   table("typo", "", "SELECT idd FROM ducklake.main.added"),
	})
	w.exits(1, "pipeline", "check", "p").says("f/p/typo.sql", "idd")
	w.write(files{"f/p/typo.sql": table("typo", "", "SELECT id FROM ducklake.main.added")})
	w.run()
	w.write(files{"f/p/src.sql": table("src", "", "SELECT range AS id FROM range(14)")})
	w.run()
	const counts = "SELECT (SELECT count(*) FROM added), (SELECT count(*) FROM merged), (SELECT count(*) FROM grown)"
	w.expectRows(counts, "14,14,14")
	w.ok("pipeline", "status", "p")
	w.write(files{"f/p/added.sql": table("added", "append", "SELECT id, id * 2 AS twice"+source+"WHERE id * 2 > (SELECT coalesce(max(twice), -1) FROM _wm_target.added)")})
	w.run("--full-refresh")
	w.expectRows(counts+", (SELECT max(twice) FROM added)", "14,14,14,26")
}

// unreliableExtractor lands pages of five rows, under one key and under a key for each landing. It can fail before a page,
// spoil one, or hang before the third until a file exists.
const unreliableExtractor = `
# pipeline
import json, os, time
import wmill

def main(pages: int = 3, fail: int = -1, hang: str = "", spoil: int = -1):
    for page in range(wmill.get_state() or 0, pages):
        assert page != fail, "the source is down"
        if page == 2 and hang and not os.path.exists(hang):
            open(hang, "w").close()
            time.sleep(600)
        rows = "\n".join(json.dumps({"id": None if page == spoil else page * 5 + i, "k": i}) for i in range(5)).encode()
        wmill.write_s3_file("s3:///landing/events.jsonl", rows)
        wmill.write_s3_file(f"s3:///pages/{time.time_ns()}.jsonl", rows)
        wmill.set_state(page + 1)
`

func TestAFullRefreshShowsInOneCommitOnceItIsWhole(t *testing.T) {
	t.Parallel()
	const page = "FROM read_json_auto('" + landed + "')"
	w := newWorkspace(t, files{
		"f/p/extract.py": unreliableExtractor,
		"f/p/events.sql": table("events", "append\n-- data_test not_null id", page),
		"f/p/latest.sql": table("latest", "key=k", page),
		"f/p/globbed.sql": table("globbed", "append",
			"FROM read_json_auto('s3:///pages/*.jsonl') WHERE id > (SELECT coalesce(max(id), -9) FROM _wm_target.globbed)"),
		"f/p/copied.sql": table("copied", "append", "FROM ducklake.main.events ANTI JOIN _wm_target.copied USING (id)"),
		"f/q/other.sql":  table("other", "append", "SELECT id "+page+" WHERE id IS NOT NULL"),
	})
	w.store(files{"pages/0-by-hand.jsonl": `{"id": -1, "k": 0}`})
	w.run("--from", "globbed")
	w.run()
	const counts = `SELECT (SELECT count(*) FROM events), (SELECT min(id) FROM latest), (SELECT count(*) FROM globbed), (SELECT count(*) FROM copied), (SELECT count(*) FROM other)`
	w.expectRows(counts, "15,10,16,15,15")

	w.runFails("--full-refresh", "--arg", "extract:fail=1").expect("extract:failed events:skipped latest:skipped globbed:skipped copied:skipped")
	w.exits(1, "pipeline", "status", "p").says("its full refresh waits for that of f/p/extract")
	hanging := filepath.Join(t.TempDir(), "hanging")
	killed := w.startRun("--arg", "extract:pages=4", "--arg", "extract:hang="+hanging)
	testenv.Eventually(t, "the second page has landed", func() bool { return errOf(os.Stat(hanging)) == nil })
	killed.kill()
	w.expectRows(counts, "15,10,16,15,15")

	done := w.run()
	w.expectRows(counts+", (SELECT count(*) FROM ducklake.main.snapshots() WHERE commit_extra_info ->> 'run' = '"+done.only("events").ID+"')", "20,15,21,20,20,1")
	w.ok("pipeline", "status", "p")

	contains(t, w.runFails("--full-refresh", "--to", "events", "--arg", "extract:spoil=1", "--arg", "extract:pages=4").only("events").Error, "not_null")
	w.exits(1, "pipeline", "status", "p").says("its full refresh failed")
	w.expectRows("SELECT count(*), count(id) FROM events", "20,20")
	w.run("--full-refresh", "--arg", "extract:pages=5")
	w.ok("pipeline", "replay", "events", "--since", "1h", "--full-refresh")
	w.expectRows(counts, "25,20,26,25,25")

	w.ok("query", "--write", "INSERT INTO events VALUES (99, 0)")
	w.exits(1, "pipeline", "replay", "events", "--since", "1h", "--full-refresh").says("written to it by hand", "--force")
	w.expectRows("SELECT count(*) FROM events", "26")
	w.ok("pipeline", "replay", "events", "--since", "1h", "--full-refresh", "--force")
	w.expectRows("SELECT count(*) FROM events", "25")
}

func TestAFullRefreshBehindAnExtractorWithItsOwnCursorLosesNothing(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, files{
		// As a tool may, it keeps its cursor beside what it lands.
		"f/p/extract.py": `
# pipeline
import json, wmill

def main(upto: int = 130):
    cursor = "s3:///" + "/".join(["landing", "cursor"])
    seen = int(wmill.load_s3_file(cursor))
    if upto > seen:
        wmill.write_s3_file("s3:///landing/events.jsonl", "\n".join(json.dumps({"id": i}) for i in range(seen, upto)).encode())
        wmill.write_s3_file(cursor, str(upto).encode())`,
		"f/p/events.sql": ingestion("")["f/p/events.sql"],
		"f/p/staged.sql": table("staged", "", "FROM read_json_auto('"+landed+"')"),
		"f/p/merged.sql": table("merged", "key=id", "FROM ducklake.main.staged"),
	})
	w.store(files{"landing/cursor": "0"})
	w.run()
	contains(t, w.runFails("--full-refresh", "--arg", "extract:upto=135").only("events").Error, `130 values of "id"`, "a cursor of its own", "--force")
	w.run()
	w.expectRows("SELECT count(*), count(DISTINCT id), (SELECT count(*) FROM merged) FROM events", "135,135,135")
	w.store(files{"landing/cursor": "0"})
	w.run("--full-refresh", "--arg", "extract:upto=140")
	w.expectRows("SELECT count(*), count(DISTINCT id), (SELECT count(*) FROM merged) FROM events", "140,140,140")
}

func TestAFullRefreshOfAGlobLeavesOutThePagesThatWereLandedAgain(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, files{"f/p/extract.py": unreliableExtractor})
	w.run()
	const page = "FROM read_json_auto('s3:///pages/*.jsonl')"
	w.write(files{"f/p/added.sql": table("added", "append", page), "f/p/merged.sql": table("merged", "key=id", page)})
	w.run()
	w.store(files{"pages/by-hand.jsonl": `{"id": -1, "k": 0}`})
	w.ok("query", "--write", "COPY (SELECT -2 AS id, 0 AS k) TO 's3:///pages/by-query.jsonl'")
	// The extractor computes its pages' names, and has yet to land one for these loaders.
	const counts = "SELECT (SELECT count(*) FROM added), (SELECT count(*) FROM merged)"
	w.run("--full-refresh", "--arg", "extract:pages=2")
	w.expectRows(counts, "12,12")
	w.ok("pipeline", "replay", "added", "--since", "1h", "--full-refresh")
	w.run("--full-refresh", "--from", "added")
	w.run("--from", "merged")
	w.expectRows(counts, "12,12")
	w.ok("pipeline", "status", "p")
}

func TestAFullRefreshLosesNothingBehindASecondCursorOrTheClock(t *testing.T) {
	t.Parallel()
	const page = "FROM read_json_auto('" + landed + "')"
	w := newWorkspace(t, files{
		// Its own cursor reads half of the first load again, and no column is in that cursor's order.
		"f/p/extract.py": `
# pipeline
import json, wmill

def main(upto: int = 100):
    cursor = "s3:///" + "/".join(["landing", "cursor"])
    since = max(wmill.get_state() or 0, int(wmill.load_s3_file(cursor)) - 50)
    if upto > since:
        rows = "\n".join(json.dumps({"id": i * 37 % 211}) for i in range(since, upto)).encode()
        wmill.write_s3_file("s3:///landing/events.jsonl", rows)
        wmill.write_s3_file(f"s3:///pages/{upto}.jsonl", rows)
        wmill.write_s3_file(cursor, str(upto).encode())
        wmill.set_state(upto)`,
		"f/p/added.sql":  table("added", "append", page),
		"f/p/merged.sql": table("merged", "key=id", page),
		"f/p/whole.sql":  table("whole", "", "FROM read_json_auto('s3:///pages/*.jsonl')"),
		"f/p/recent.sql": table("recent", "key=id", "-- $days (int) = 99\nSELECT range AS id FROM range(30) WHERE today() - id::INT > today() - $days::INT"),
	})
	w.store(files{"landing/cursor": "0"})
	w.run("--from", "extract")
	w.run("--from", "recent")
	refused := w.runFails("--full-refresh", "--arg", "extract:upto=105", "--arg", "recent:days=7")
	contains(t, refused.only("added").Error, `50 values of "id"`, "--force")
	contains(t, refused.only("merged").Error, `50 values of "id"`)
	contains(t, refused.only("whole").Error, `50 values of "id"`)
	contains(t, refused.only("recent").Error, `23 values of "id"`)
	w.runFails()
	const counts = "SELECT (SELECT count(*) FROM added), (SELECT count(*) FROM merged), (SELECT count(*) FROM recent), (SELECT count(*) FROM whole)"
	w.expectRows(counts, "100,105,30,100")
	w.store(files{"landing/cursor": "0"})
	w.run("--full-refresh", "--arg", "extract:upto=110", "--arg", "recent:days=28")
	w.expectRows(counts, "110,110,28,110")
}

func TestAFullRefreshBehindDlt(t *testing.T) {
	t.Parallel()
	api := newSource(t, 25)
	// Its cursor is the script's state, or dlt's own in a folder, or both.
	extractor := func(name, read, write string) string {
		return fmt.Sprintf(`
# pipeline
import json, os
import wmill

def main():
    os.environ["DLT_DATA_DIR"] = %q
    import dlt
    from dlt.sources.helpers.rest_client import RESTClient
    seen, rows = %s, []

    @dlt.resource(primary_key="id")
    def readings(cursor=dlt.sources.incremental("id")):
        for page in RESTClient(base_url=%q).paginate("/readings"):
            yield [reading for reading in page if reading["id"] > seen]

    @dlt.transformer
    def collect(page):
        rows.extend(page)
        yield page

    dlt.pipeline(%q).extract(readings | collect)
    if rows:
        wmill.write_s3_file("s3:///in/%[4]s.jsonl", "\n".join(map(json.dumps, rows)).encode())
        %s
`, filepath.Join(t.TempDir(), name), read, api.URL, name, write)
	}
	const get, set = "wmill.get_state() or 0", `wmill.set_state(rows[-1]["id"])`
	content := files{"f/p/by_own.py": extractor("own", "0", "pass"), "f/p/by_noted.py": extractor("noted", "0", set), "f/p/by_both.py": extractor("twice", get, set)}
	for _, name := range []string{"own", "noted", "twice"} {
		content["f/p/"+name+".sql"] = table(name, "append", "FROM read_json_auto('s3:///in/"+name+".jsonl')")
	}
	w := newWorkspace(t, content)
	w.run()
	api.count.Store(30)
	refused := w.runFails("--full-refresh")
	for _, name := range []string{"own", "noted", "twice"} {
		contains(t, refused.only(name).Error, `25 values of "id"`, "--force")
	}
	w.runFails()
	w.expectRows("SELECT (SELECT count(*) FROM own), (SELECT count(*) FROM noted), (SELECT count(*) FROM twice)", "30,30,25")
	w.expectOutOfDate(map[string][2]string{"twice": {"a cursor of its own", "--force"}})
}

func TestATableThatGainsAKeyIsNotFreshWhileItHasOneInSeveralRows(t *testing.T) {
	t.Parallel()
	loaders := func(strategy, order string) files {
		return files{
			"f/p/ranked.sql": table("ranked", strategy, "FROM read_json_auto('s3:///in/*.jsonl')"),
			"f/p/tied.sql":   table("tied", strategy+order, "FROM read_json_auto('s3:///tied.jsonl')"),
			"f/p/bad.sql":    table("bad", strategy+" quarantine=5", "FROM read_json('s3:///bad.jsonl', columns = {id: 'INT', n: 'INT'})"),
		}
	}
	w := newWorkspace(t, loaders("append", ""))
	const first, second = `{"id": 1, "n": 1}`, `{"id": 1, "n": 2}`
	w.store(files{"in/a.jsonl": first, "tied.jsonl": second + "\n" + first, "bad.jsonl": first})
	w.run()
	w.store(files{"in/b.jsonl": second, "bad.jsonl": second})
	w.run()
	w.write(loaders("key=id", ""))
	w.store(files{"tied.jsonl": `{"id": 2, "n": 0}`, "bad.jsonl": "{broken\n"})
	w.ok("ducklake", "restore", "ranked", "--before", w.run().only("ranked").ID)
	w.expectOutOfDate(map[string][2]string{"ranked": {"in several rows", "--from f/p/ranked --to f/p/ranked --force"}, "tied": {"add order_by=", "replay f/p/tied --since 1970-01-01 --full-refresh --force"}})
	w.write(loaders("key=id", " order_by=n"))
	w.run("--from", "ranked", "--force")
	w.run("--from", "tied", "--force")
	w.expectRows("SELECT (SELECT list(n) FROM ranked), (SELECT sum(n) FROM tied), (SELECT list(n) FROM bad)", "[2],2,[2]")
	w.ok("pipeline", "status", "p")
}

func TestThePrintedRefreshMendsALoaderOfAnotherProgramsKey(t *testing.T) {
	t.Parallel()
	loaders := func(key string) files {
		return files{
			"f/p/often.sql":  table("often", key, "FROM 's3:///often.csv'"),
			"f/p/once.sql":   table("once", key, "FROM 's3:///once.csv'"),
			"f/p/twice.sql":  table("twice", key, "FROM 's3:///twice.csv'"),
			"f/p/looked.sql": table("looked", key, "SELECT f.* FROM 's3:///in/*.csv' f LEFT JOIN 's3:///often.csv' USING (id)"),
		}
	}
	w := newWorkspace(t, loaders("key=id"))
	w.drop("often.csv", "1,1", "once.csv", "1,1", "twice.csv", "1,1", "in/a.csv", "1,1")
	w.run()
	w.drop("often.csv", "1,2")
	w.run()
	w.drop("often.csv", "1,4", "in/b.csv", "1,2")
	w.run()
	w.write(loaders("key=n"))
	w.drop("twice.csv", "1,8", "in/c.csv", "1,4")
	for _, entry := range w.outOfDate() {
		w.ok(strings.Fields(entry.Fix)[1:]...)
	}
	w.expectRows("SELECT (SELECT sum(n) FROM often), (SELECT sum(n) FROM once), (SELECT sum(n) FROM twice), (SELECT sum(n) FROM looked)", "6,1,8,7")
	w.expectOutOfDate(nil)
}

package test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/testenv"
)

const allDropped = "FROM read_csv('s3:///in/*', header = true, columns = {id: 'INT', n: 'INT'})"

// drop puts files of one row in the storage, each with a later time than the last. They are old enough to count at once.
func (w *workspace) drop(keysAndRows ...string) {
	w.t.Helper()
	for i := 0; i < len(keysAndRows); i += 2 {
		w.store(files{keysAndRows[i]: "id,n\n" + keysAndRows[i+1] + "\n"})
		at := time.Now().Add(-time.Minute)
		noError(w.t, os.Chtimes(w.path(".millrace/storage/"+keysAndRows[i]), at, at))
	}
}

// copyInPlace gives each file of a folder a new time, as cp -r does.
func (w *workspace) copyInPlace(name string) {
	w.t.Helper()
	old := filepath.Join(w.t.TempDir(), "old")
	noError(w.t, os.Rename(w.path(name), old), os.CopyFS(w.path(name), os.DirFS(old)))
}

func TestAnotherProgramsFileIsLoadedOnceItIsWholeAndKnownByItsContent(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, files{
		"f/p/root.sql":     table("root", "", "SELECT 0 AS zero"),
		"f/p/appended.sql": table("appended", "append", allDropped),
		"f/p/merged.sql":   table("merged", "key=id", allDropped),
		"f/p/replaced.sql": table("replaced", "", "SELECT n "+allDropped+", ducklake.main.root"),
		"f/p/logged.sql":   table("logged", "append", "FROM 's3:///one.csv'"),
		"f/p/latest.sql":   table("latest", "key=id", "FROM 's3:///one.csv'"),
		"f/p/joined.sql":   table("joined", "", "SELECT n FROM 's3:///one.csv', ducklake.main.root"),
		"f/p/looks.sql":    table("looks", "", "SELECT n FROM 's3:///lookup.csv', ducklake.main.root", "root"),
		"f/p/muted.sql":    "-- pipeline\n-- mute all\n-- materialize ducklake://main/muted append\nFROM 's3:///fixed/*.csv'",
		"f/q/python.py": "# pipeline\n# on s3:///one.csv\nimport wmill\n\ndef main(trigger: dict):\n" +
			"    return trigger['asset_path'] + wmill.load_s3_file('s3:///one.csv').decode()[-3:-1]",
	})
	const tables = `SELECT (SELECT sum(n) FROM appended), (SELECT sum(n) FROM merged), (SELECT sum(n) FROM replaced),
		(SELECT sum(n) FROM logged), (SELECT n FROM latest), (FROM joined), (FROM looks), (SELECT count(*) FROM muted)`
	w.drop("in/a", "1,1", "in/b", "2,2", "one.csv", "1,1", "lookup.csv", "1,1", "fixed/a.csv", "1,1")
	w.run().expect("root:succeeded appended:succeeded merged:succeeded replaced:succeeded logged:succeeded latest:succeeded joined:succeeded looks:succeeded muted:succeeded")

	// The later file has the earlier key.
	w.drop("in/z", "1,4", "in/c", "1,8", "in/.d.Xq3b9Z", "9,900", "in/e.part", "9,900", "one.csv", "1,2", "lookup.csv", "1,2")
	open := must(os.Create(w.path(".millrace/storage/in/open")))
	must(open.WriteString("id,n\n3,1"))
	w.expectOutOfDate(map[string][2]string{
		"appended": {"s3:///in/z landed", "run f/p"}, "merged": {"s3:///in/z landed", "run f/p"}, "replaced": {"s3:///in/c changed", "run f/p"},
		"logged": {"one.csv landed", "run f/p"}, "latest": {"one.csv landed", "run f/p"}, "joined": {"one.csv changed", "run f/p"},
		"looks": {"s3:///lookup.csv, which it reads and does not follow", "--from f/p/looks"},
	})
	// The version that status saw is kept, and content that returns is new to all but an append.
	w.drop("one.csv", "1,1")
	w.run().expect("root:succeeded appended:succeeded appended:succeeded merged:succeeded merged:succeeded replaced:succeeded " +
		"logged:succeeded logged:succeeded latest:succeeded latest:succeeded joined:succeeded looks:skipped muted:succeeded")
	w.expectRows(tables, "15,10,15,3,1,1,1,1")
	python := w.exits(0, "pipeline", "run", "q", "--json").runs().expect("python:succeeded python:succeeded").Runs
	python[0].expectResult(t, `"/one.csv,2"`)
	python[1].expectResult(t, `"/one.csv,1"`)

	must(open.WriteString("6\n"))
	noError(t, open.Close(), os.Remove(w.path(".millrace/storage/in/b")))
	w.drop("lookup.csv", "1,1")
	w.run().only("replaced")
	w.expectRows(tables, "31,26,29,3,1,1,1,1")

	w.copyInPlace(".millrace/storage")
	w.drop("in/b", "2,2")
	w.run().expect("root:succeeded appended:succeeded merged:succeeded replaced:succeeded logged:succeeded latest:succeeded joined:skipped looks:skipped muted:succeeded")
	w.expectRows(tables, "31,26,31,3,1,1,1,1")
	w.expectOutOfDate(nil)
}

func TestALoaderThatBecomesAnAppendLoadsNoObjectAgain(t *testing.T) {
	t.Parallel()
	loaders := func(replace, merge string) files {
		return files{
			"f/p/replaced.sql": table("replaced", replace, "SELECT *, random() AS r "+allDropped),
			"f/p/merged.sql":   table("merged", merge, "SELECT *, random() AS r "+allDropped),
			"f/p/single.sql":   table("single", replace, "SELECT *, random() AS r FROM 's3:///one.csv'"),
			// It names no object, since each of its partitions reads them all.
			"f/p/days.sql": "-- pipeline\n-- partitioned daily\n-- materialize ducklake://main/days " + replace + "\n" + allDropped,
		}
	}
	w := newWorkspace(t, loaders("", "key=id"))
	w.drop("in/a", "1,1", "in/b", "2,2", "one.csv", "1,1")
	w.run("--partition", "2026-01-01")
	w.drop("in/c", "3,4")
	w.exits(1, "pipeline", "status", "p")
	w.write(loaders("append", "append"))
	w.run("--partition", "2026-01-01")
	w.expectRows("SELECT (SELECT sum(n) FROM replaced), (SELECT sum(n) FROM merged), (SELECT sum(n) FROM single), (SELECT sum(n) FROM days)", "7,7,1,7")
}

func TestAPartitionsOwnFileRunsItOrMakesItStale(t *testing.T) {
	t.Parallel()
	day := func(name, partitioned, strategy, line string) string {
		return fmt.Sprintf("-- pipeline\n-- partitioned daily %s\n-- materialize ducklake://main/%s %s\n-- %s\nFROM 's3:///days/{partition}.csv'", partitioned, name, strategy, line)
	}
	const on = "on s3:///days/{partition}.csv"
	w := newWorkspace(t, files{
		"f/p/replaced.sql": day("replaced", "", "", on),
		"f/p/appended.sql": day("appended", "", "append", on),
		"f/p/purged.sql":   day("purged", "deletes=ignore", "", on),
		"f/p/muted.sql":    day("muted", "", "", "mute all"),
	})
	w.drop("days/2026-01-01.csv", "1,1")
	w.run("--partition", "2026-01-01")
	w.drop("days/2026-01-01.csv", "1,2", "days/2026-01-02.csv", "1,4", "days/README.csv", "1,8")
	done := w.run("--partition", "2026-01-02")
	done.expectPartitions("replaced", "2026-01-01 2026-01-02")
	done.expectPartitions("appended", "2026-01-01 2026-01-02")
	w.expectRows("SELECT (SELECT sum(n) FROM replaced), (SELECT sum(n) FROM appended), (SELECT sum(n) FROM muted)", "6,7,5")

	noError(t, os.Remove(w.path(".millrace/storage/days/2026-01-02.csv")))
	w.expectOutOfDate(map[string][2]string{
		"muted":    {"2026-01-01.csv changed", "--start 2026-01-01 --end 2026-01-01"},
		"replaced": {"2026-01-02.csv was deleted", ""},
	})

	// No command can make that day again, so none is printed, and what is advised also mends a day whose run has failed.
	w.exits(1, "pipeline", "backfill", "f/p/replaced", "--start", "2026-01-02", "--end", "2026-01-02").says("deletes=ignore")
	for _, entry := range w.outOfDate() {
		if contains(t, strings.Join(entry.Reasons, "; "), "put it back, or add deletes=ignore"); entry.Script == "f/p/replaced" && entry.Fix != "" {
			t.Fatalf("%q cannot mend %q", entry.Fix, entry.Reasons)
		}
	}
	w.write(files{"f/p/replaced.sql": day("replaced", "deletes=ignore", "", on), "f/p/muted.sql": day("muted", "deletes=ignore", "", "mute all")})
	w.run("--partition", "2026-01-01")
	w.expectOutOfDate(nil)
}

func TestAPageOfACrashedExtractorIsNeverLoaded(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, files{
		"f/x/extract.sql": `-- pipeline
-- $page (int) = 1
COPY (SELECT 1 AS id, $page AS n) TO 's3:///one.csv';
COPY (SELECT 1 AS id, $page AS n) TO 's3:///in/same' (FORMAT csv);
COPY (SELECT 2 AS id, $page AS n) TO ('s3:///in/' || $page) (FORMAT csv);
SELECT CASE WHEN $page > 1 THEN error('a crash') END`,
		"f/p/appended.sql": table("appended", "append", allDropped),
		"f/p/replaced.sql": table("replaced", "", allDropped),
		"f/p/single.sql":   table("single", "append", "FROM 's3:///one.csv'"),
	})
	const tables = "SELECT (SELECT sum(n) FROM appended), (SELECT sum(n) FROM replaced), (SELECT sum(n) FROM single)"
	w.ok("pipeline", "run", "x")
	w.exits(1, "pipeline", "run", "x", "--arg", "extract:page=100").says("a crash")

	// Neither the times nor the copies tell any longer that a run wrote the pages.
	w.copyInPlace(".millrace/storage")
	copies := w.path(".millrace/storage/_millrace/versions/default")
	for _, name := range append(must(filepath.Glob(copies+"/*-*")), must(filepath.Glob(copies+"/in/*"))...) {
		if strings.Contains(readFile(name), "100") {
			noError(t, os.Remove(name))
		}
	}
	w.run()
	w.expectRows(tables, "2,2,1")
	w.run("--full-refresh", "--force")
	w.expectRows(tables, "2,2,1")
	w.expectOutOfDate(nil)
}

func TestDevLoadsADroppedFileAndAScriptThatStartsItselfIsBlocked(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, files{"f/q/appended.sql": table("appended", "append", allDropped)})
	loop := w.path(".millrace/storage/loop")
	w.write(files{"f/p/echo.sh": fmt.Sprintf("# pipeline\n# on s3:///loop/*\nname=\"%s/$WM_JOB_ID\"; sleep 0.02; echo x > \"$name\"; touch -t 202001010000 \"$name\"", loop)})
	w.drop("loop/first", "1,1", "in/before", "1,1")
	for range 5 {
		w.run().expect("echo:succeeded")
	}
	w.expectOutOfDate(map[string][2]string{"echo": {"starts itself in a cycle, f/p/echo -> f/p/echo", ""}})

	s := w.serve()
	w.drop("in/after", "2,2")
	s.awaitCell("SELECT sum(n) FROM appended", "3")
}

func TestARunWithNothingNewMakesNoRequestForEachObject(t *testing.T) {
	t.Parallel()
	bucket := must(testenv.NewCountedBucket(t.Context()))
	defer bucket.Proxy.Close()
	const all = "FROM read_csv('s3://drop/in/*.csv')"
	w := newWorkspace(t, files{
		"millrace.yaml":    fmt.Sprintf("storages:\n  drop: %s\n", storageYAML(bucket.Storage)),
		"f/p/root.sql":     table("root", "", "SELECT 0 AS zero"),
		"f/p/appended.sql": table("appended", "append", all),
		"f/p/merged.sql":   table("merged", "key=n", all),
		"f/p/replaced.sql": table("replaced", "", all+", ducklake.main.root"),
		"f/p/whole.sql":    table("whole", "", all),
	})
	put := func(n int) {
		noError(t, bucket.Put(t.Context(), fmt.Sprintf("some/prefix/in/%d.csv", n), fmt.Sprintf("n\n%d\n", n)))
	}
	for n := range 8 {
		put(n)
	}
	w.run().expect("root:succeeded appended:succeeded merged:succeeded replaced:succeeded whole:succeeded")
	put(8)
	w.run().expect("root:succeeded appended:succeeded merged:succeeded replaced:succeeded whole:succeeded")
	put(0)
	bucket.ObjectRequests.Store(0)
	w.run().expect("root:succeeded appended:succeeded merged:succeeded replaced:skipped whole:succeeded")
	if requests := bucket.ObjectRequests.Load(); requests > 0 {
		t.Errorf("the run made %d requests for objects", requests)
	}
	w.ok("query", "--write", "DELETE FROM whole WHERE n = 1")
	w.run()
	w.expectRows("SELECT (SELECT count(*) FROM appended), (SELECT count(*) FROM merged), (SELECT count(*) FROM replaced), (SELECT count(*) FROM whole)", "9,9,9,9")
}

func TestAStorageThatCannotBeReadStopsOnlyItsReaders(t *testing.T) {
	t.Parallel()
	bucket := must(testenv.NewCountedBucket(t.Context()))
	defer bucket.Proxy.Close()
	config := func() files {
		return files{"millrace.yaml": fmt.Sprintf("storages:\n  drop: %s\n", storageYAML(bucket.Storage))}
	}
	const query = "FROM read_csv('s3://drop/in/*.csv'), ducklake.main.root"
	w := newWorkspace(t, files{
		"f/p/root.sql":    table("root", "", "SELECT 0 AS zero"),
		"f/p/follows.sql": table("follows", "", query),
		"f/p/looks.sql":   table("looks", "", query, "root"),
		"f/p/local.sql":   table("local", "", "SELECT n "+allDropped),
	})
	w.write(config())
	noError(t, bucket.Put(t.Context(), "some/prefix/in/1.csv", "n\n1\n"))
	w.drop("in/a", "1,1")
	w.run()

	bucket.SecretKey = "mistyped"
	w.write(config())
	w.write(files{"f/q/waits.sql": table("waits", "\n-- trigger all", query)})
	w.drop("in/b", "2,2")
	w.runFails().expect("root:succeeded local:succeeded follows:failed looks:failed")
	w.expectRows("SELECT sum(n) FROM local", "3")
	w.expectOutOfDate(map[string][2]string{"follows": {"in/*.csv cannot be looked at", ""}, "looks": {"in/*.csv cannot be looked at", ""}})
}

// Release 0.1 loaded in/a and in/b, which were put there by hand, and in/1, which its extractor landed. It has not seen in/c.
func TestTheFirstReleasesGlobTablesCarryOn(t *testing.T) {
	t.Parallel()
	w := openStored(t, must(filepath.Abs("testdata/stored/globs-1.tar.gz")))
	const tables = "SELECT (SELECT sum(n) FROM appended), (SELECT sum(n) FROM merged), (SELECT sum(n) FROM replaced)"
	w.run()
	w.expectRows(tables, "107,107,107")
	w.copyInPlace(".millrace/storage")
	w.drop("in/d", "4,8")
	w.run()
	w.expectRows(tables, "115,115,115")
	w.expectOutOfDate(nil)
}

func TestASecondCheckoutSeesANewFileAndWritesNothing(t *testing.T) {
	t.Parallel()
	shared := t.TempDir()
	content := files{
		"millrace.yaml":    fmt.Sprintf("storages:\n  default: {path: %q}\nlakes:\n  main: {catalog: %q}\n", shared+"/storage", testenv.Postgres(t)),
		"f/p/appended.sql": table("appended", "append", allDropped),
	}
	first, second, sender := newWorkspace(t, content), newWorkspace(t, content), &workspace{t: t, dir: shared}
	sender.write(files{"storage/in/a": "id,n\n1,1\n"})
	first.run()
	sender.write(files{"storage/in/b": "id,n\n2,2\n"})
	expectUntouched(t, shared, func() { second.expectOutOfDate(map[string][2]string{"appended": {"s3:///in/b landed", "run f/p"}}) })
	second.run().expect("appended:succeeded")
	first.expectRows("SELECT sum(n) FROM appended", "3")
}

package test

import (
	"database/sql"
	"strings"
	"testing"
)

func TestAKeyedLoaderTakesEachFileOnceAndInOrder(t *testing.T) {
	t.Parallel()
	loaders := func(edit string) files {
		return files{
			"f/p/closed.sql":  table("closed", "key=id history deletes=close", edit+allDropped),
			"f/p/merged.sql":  table("merged", "key=id", edit+allDropped),
			"f/p/ordered.sql": table("ordered", "key=id order_by=n", edit+allDropped),
			"f/p/single.sql":  table("single", "key=id", edit+"FROM 's3:///one.csv'"),
		}
	}
	w := newWorkspace(t, loaders(""))
	const tables = `SELECT (SELECT count(*) FROM closed), (SELECT sum(n) FROM closed WHERE is_current),
		(SELECT sum(n) FROM merged), (SELECT sum(n) FROM ordered), (SELECT count(*) FROM single)`
	// The later file has the earlier key, and the lesser value.
	w.drop("in/z", "1,9", "in/a", "1,1", "one.csv", "1,1")
	w.run()
	w.expectRows(tables, "2,1,1,9,1")

	w.drop("in/b", "2,2")
	w.run()
	w.ok("query", "--write", "DELETE FROM merged WHERE id = 2; DELETE FROM single")
	w.write(loaders("SELECT id, n * 10 AS n "))
	w.run()
	w.run()
	w.expectRows(tables, "3,2,1,11,0")
	w.expectOutOfDate(nil)

	w.run("--full-refresh", "--force")
	w.expectRows(tables, "3,20,30,110,1")
}

func TestAnAppendOfSeveralInputsAddsEachRowOnce(t *testing.T) {
	t.Parallel()
	query := strings.NewReplacer("@a", "'s3:///a/*.csv'", "@b", "'s3:///b/*.csv'", "@x", "'s3:///x.csv'", "@y", "'s3:///y.csv'").Replace
	w := newWorkspace(t, files{
		"f/p/unioned.sql": table("unioned", "append", query("FROM read_csv(@a) UNION ALL FROM read_csv(@b)")),
		"f/p/listed.sql":  table("listed", "append", query("FROM read_csv([@a, @b])")),
		"f/p/mixed.sql":   table("mixed", "append", query("FROM @y UNION ALL FROM @a")),
		"f/p/fixed.sql":   table("fixed", "append", query("FROM @x UNION ALL FROM @y")),
		"f/p/joined.sql":  table("joined", "append", query("SELECT a.n * b.n AS n FROM @a a JOIN @b b USING (id)")),
		"f/p/looked.sql":  table("looked", "append", query("SELECT a.n FROM @a a SEMI JOIN @b b USING (id)")),
	})
	const tables = `SELECT (SELECT sum(n) FROM unioned), (SELECT sum(n) FROM listed), (SELECT sum(n) FROM mixed),
		(SELECT sum(n) FROM fixed), (SELECT sum(n) FROM joined), (SELECT sum(n) FROM looked)`
	w.drop("a/1.csv", "1,1", "b/1.csv", "1,10", "x.csv", "1,100", "y.csv", "1,1000")
	w.run()
	w.drop("a/2.csv", "1,2", "x.csv", "1,200")
	w.run()
	w.expectRows(tables, "13,13,1003,1300,30,3")

	// One look finds a file of each, and a later one finds another before any is loaded.
	w.drop("a/3.csv", "1,4", "b/2.csv", "1,20")
	w.exits(1, "pipeline", "status", "p")
	w.drop("b/3.csv", "1,40")
	w.run()
	w.run()
	w.expectRows(tables, "77,77,1007,1300,490,7")
}

func TestAPartitionHasEveryFileWithRowsOfItOrIsStale(t *testing.T) {
	t.Parallel()
	day := func(name, strategy, query string) string {
		return "-- pipeline\n-- partitioned daily\n-- materialize ducklake://main/" + name + " " + strategy + "\n" + query
	}
	const own = "FROM read_csv('s3:///days/{partition}/*.csv')"
	w := newWorkspace(t, files{
		"f/p/appended.sql": day("appended", "append", own),
		"f/p/merged.sql":   day("merged", "key=id", own),
		"f/p/filtered.sql": day("filtered", "", "FROM read_csv('s3:///all/*.csv') WHERE DATE '2026-01-01' + id::INT = {partition}"),
	})
	w.drop("days/2026-01-01/a.csv", "1,1\n2,4", "days/2026-01-02/a.csv", "1,8", "all/a.csv", "1,1")
	w.run("--partition", "2026-01-02")
	w.drop("days/2026-01-01/b.csv", "1,2")
	w.run("--partition", "2026-01-02")
	w.drop("all/b.csv", "1,2")
	w.expectOutOfDate(map[string][2]string{"filtered": {"s3:///all/*.csv changed", "--start 2026-01-02 --end 2026-01-02"}})
	w.ok("pipeline", "backfill", "f/p/filtered", "--start", "2026-01-02", "--end", "2026-01-02")
	w.expectRows("SELECT (SELECT sum(n) FROM appended), (SELECT sum(n) FROM merged), (SELECT sum(n) FROM filtered)", "15,14,3")
	w.expectOutOfDate(nil)

	// The first partition makes the table again, and the second must still know that it was dropped.
	w.ok("query", "--write", "DROP TABLE appended; DROP TABLE merged")
	w.drop("days/2026-01-01/c.csv", "3,16", "days/2026-01-02/c.csv", "3,32")
	w.run("--partition", "2026-01-02")
	w.expectRows("SELECT (SELECT sum(n) FROM appended), (SELECT sum(n) FROM merged)", "63,62")
	w.expectOutOfDate(nil)
}

func TestAChangedLookupMergesAKeyAgainAndNoOldFileOfAGlob(t *testing.T) {
	t.Parallel()
	query := strings.NewReplacer("@in", "'s3:///in/*.csv'", "@x", "'s3:///x.csv'", "@rates", "'s3:///rates.csv'", "@dim", "ducklake.main.dim").Replace
	times := func(facts, lookup string) string {
		return query("SELECT id, f.n * l.n AS n, f.n AS sent FROM " + facts + " f JOIN " + lookup + " l USING (id)")
	}
	w := newWorkspace(t, files{
		"f/p/dim.sql":     table("dim", "", query("FROM @rates")),
		"f/p/once.sql":    table("once", "key=id", "SELECT 1 AS id", "dim"),
		"f/p/globbed.sql": table("globbed", "key=id", times("@in", "@dim")),
		"f/p/single.sql":  table("single", "key=id history", times("@x", "@rates")),
		"f/p/latest.sql":  table("latest", "key=id history order_by=sent", times("@in", "@rates")),
		"f/p/chosen.sql":  table("chosen", "append", times("@rates", "@x"), "s3:///x.csv"),
		"f/p/priced.sql":  table("priced", "append", times("@x", "@dim")),
		"f/p/staged.sql":  table("staged", "append", query("SELECT o.id FROM ducklake.main.once o LEFT JOIN @rates USING (id)")),
		"f/q/paired.sql":  table("paired", "append", times("@x", "@rates")),
	})
	const tables = `SELECT (SELECT sum(n) FROM globbed), (SELECT sum(n) FROM single), (SELECT sum(n) FROM latest),
		(SELECT sum(n) FROM chosen), (SELECT sum(n) FROM priced), (SELECT count(*) FROM staged), (SELECT sum(n) FROM paired)`
	w.drop("in/z.csv", "1,1\n2,4", "in/a.csv", "1,2", "x.csv", "1,1", "rates.csv", "1,10")
	w.run()
	w.ok("pipeline", "run", "q")
	// The lookup changes one row, and brings the match of another.
	w.drop("rates.csv", "1,100\n2,1000")
	w.run()
	w.expectRows(tables, "20,110,30,10,10,1,10")
	w.exits(1, "pipeline", "run", "q").says("s3:///rates.csv has come alone")

	w.drop("x.csv", "1,2")
	w.ok("pipeline", "run", "q")
	w.run()
	w.expectRows(tables, "20,310,30,210,210,1,210")
	w.expectOutOfDate(nil)
	w.run("--force", "--from", "globbed")
	w.expectRows("SELECT sum(n) FROM globbed", "4200")
}

func TestALoaderTakesTheFilesThatCameBeforeItFollowedThem(t *testing.T) {
	t.Parallel()
	const in, all = "FROM 's3:///in/*.csv'", "FROM 's3:///*/*.csv'"
	w := newWorkspace(t, files{"f/p/first.sql": table("first", "append", all), "f/p/widened.sql": table("widened", "key=id", in)})
	w.drop("in/a.csv", "1,1")
	w.run()
	w.drop("old/a.csv", "2,2\n3,4", "in/b.csv", "2,8")
	w.run()

	// A file starts the first run of each, and the one that the keyed table has missed is older than its row.
	w.write(files{"f/p/added.sql": table("added", "append", all), "f/p/merged.sql": table("merged", "key=id", all), "f/p/widened.sql": table("widened", "key=id", all)})
	w.drop("in/c.csv", "1,16")
	w.run()
	w.expectRows("SELECT (SELECT sum(n) FROM first), (SELECT sum(n) FROM added), (SELECT sum(n) FROM merged), (SELECT sum(n) FROM widened)", "31,31,28,28")

	// Each load stops at its last file: a forced one, with older rows on top, and one that fills a dropped table.
	w.ok("query", "--write", "DROP TABLE widened; CREATE TABLE refused AS SELECT 16 AS n")
	checked := func(name string) string {
		return table(name, "key=id order_by=id", "SELECT id, if(n IN (FROM ducklake.main.refused), 'bad', n::TEXT)::BIGINT AS n "+all, "s3:///*/*.csv")
	}
	w.write(files{"f/p/merged.sql": checked("merged"), "f/p/widened.sql": checked("widened")})
	w.runFails("--force", "--from", "merged").expect("merged:failed")
	w.runFails("--from", "widened").expect("widened:failed")
	w.ok("query", "--write", "DELETE FROM refused")
	w.run()
	w.expectRows("SELECT (SELECT sum(n) FROM merged), (SELECT sum(n) FROM widened)", "28,28")
	w.expectOutOfDate(nil)
}

func TestAnUploadThatAReplaceDiscardedIsAppendedAgain(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, files{"a.csv": "id\n1\n", "b.csv": "id\n2\n"})
	for _, step := range [][2]string{{"key=id", "a.csv"}, {"", "b.csv"}, {"append", "a.csv"}, {"append", "b.csv"}} {
		w.write(files{"f/p/sent.sql": uploadNode("sent", step[0], "FROM read_csv($file)")})
		w.run("--upload", "sent="+w.path(step[1]))
	}
	w.expectRows("FROM sent ORDER BY id", "1 2")
}

func TestAGlobLeavesOutThePagesThatAFullRefreshLandedAgain(t *testing.T) {
	t.Parallel()
	const pages = "FROM read_json_auto('s3:///pages/*.jsonl')"
	w := newWorkspace(t, files{
		"f/x/extract.py":   unreliableExtractor,
		"f/y/other.sql":    "-- pipeline\nCOPY (SELECT -1 AS id, 0 AS k) TO 's3:///pages/other.jsonl' (FORMAT json)",
		"f/p/replaced.sql": table("replaced", "", pages),
		"f/p/muted.sql":    table("muted", "\n-- mute all", pages),
	})
	w.ok("pipeline", "run", "y")
	w.ok("pipeline", "run", "x")
	w.exits(1, "pipeline", "run", "x", "--full-refresh", "--arg", "extract:fail=2")
	w.run("--from", "muted")
	w.expectRows("SELECT (SELECT count(*) FROM replaced), (SELECT count(*) FROM muted)", "16,16")
	w.ok("pipeline", "run", "x")
	w.write(files{"f/p/added.sql": table("added", "append", pages)})
	w.run()
	w.expectRows("SELECT (SELECT count(*) FROM replaced), (SELECT count(*) FROM muted), (SELECT count(*) FROM added)", "16,16,16")
	w.expectOutOfDate(nil)
}

func TestAnAppendJoinsATableAndFilesInEitherOrder(t *testing.T) {
	t.Parallel()
	const join = "SELECT d.n * f.n AS n FROM ducklake.main.dim d "
	w := newWorkspace(t, files{
		"f/p/dim.sql":    table("dim", "", "FROM 's3:///dim.csv'"),
		"f/p/inner.sql":  table("inner_", "append", join+"JOIN 's3:///in/*.csv' f USING (id)"),
		"f/p/outer.sql":  table("outer_", "append", join+"LEFT JOIN 's3:///in/*.csv' f USING (id)"),
		"f/p/keyed.sql":  table("keyed", "append", "SELECT d.n * f.n AS n FROM 's3:///x.csv' f JOIN ducklake.main.dim d USING (id)"),
		"f/p/looked.sql": table("looked", "append", join+"LEFT JOIN 's3:///rates.csv' f USING (id)"),
		"f/p/staged.sql": table("staged", "append", join+"JOIN 's3:///rates.csv' f USING (id)"),
		"f/p/past.sql":   table("past", "key=id history", "SELECT id, d.n * f.n AS n FROM 's3:///in/*.csv' f JOIN ducklake.main.dim d USING (id)"),
	})
	const tables = `SELECT (SELECT sum(n) FROM inner_), (SELECT sum(n) FROM outer_), (SELECT sum(n) FROM keyed),
		(SELECT sum(n) FROM looked), (SELECT sum(n) FROM staged), (SELECT sum(n) FROM past)`
	w.drop("dim.csv", "1,10", "in/a.csv", "1,1", "x.csv", "1,1", "rates.csv", "1,1")
	w.run()
	// Release 0.1 named no key that another program had put there.
	db := must(sql.Open("sqlite", w.path(".millrace/lake/main.sqlite")))
	for _, name := range []string{"millrace_inputs", "millrace_provenance"} {
		must(db.Exec("DELETE FROM " + name + " WHERE table_id IN (SELECT table_id FROM ducklake_table WHERE table_name IN ('keyed', 'looked', 'staged'))"))
	}
	noError(t, db.Close())

	w.drop("in/b.csv", "2,1", "rates.csv", "1,2")
	contains(t, w.runFails().only("staged").Error, "s3:///rates.csv has come alone")
	w.write(files{"f/p/staged.sql": table("staged", "append", join+"JOIN 's3:///rates.csv' f USING (id)", "dim")})
	w.run()
	w.expectRows(tables, "10,10,10,10,10,10")

	w.drop("dim.csv", "1,100")
	w.run()
	w.expectRows(tables, "10,10,10,210,210,10")
	w.drop("in/c.csv", "1,3", "x.csv", "1,3")
	w.run()
	w.expectRows(tables, "310,310,310,210,210,310")
	w.expectOutOfDate(map[string][2]string{"staged": {"1 input is kept", "ducklake release ducklake://main/staged"}})
}

func TestALoaderTakesEachFileOnceWhateverStartsIt(t *testing.T) {
	t.Parallel()
	const marker = "s3:///done.csv"
	w := newWorkspace(t, files{
		"f/p/tick.sql":    table("tick", "", "FROM '"+marker+"'"),
		"f/p/muted.sql":   table("muted", "append\n-- mute all", allDropped),
		"f/p/ticked.sql":  table("ticked", "append", allDropped, "tick"),
		"f/p/marked.sql":  table("marked", "append", allDropped, marker),
		"f/p/old.sql":     table("old", "append", "SELECT *, random() AS r "+allDropped, marker),
		"f/p/merged.sql":  table("merged", "key=id", allDropped, marker),
		"f/p/past.sql":    table("past", "key=id history\n-- mute all", allDropped),
		"f/p/gone.sql":    table("gone", "append", allDropped),
		"f/p/keyed.sql":   table("keyed", "key=id", allDropped),
		"f/p/changed.sql": table("changed", "append", allDropped),
	})
	const tables = `SELECT (SELECT sum(n) FROM muted), (SELECT sum(n) FROM ticked), (SELECT sum(n) FROM marked), (SELECT sum(n) FROM old),
		(SELECT sum(n) FROM merged), (SELECT sum(n) FROM past), (SELECT sum(n) FROM gone), (SELECT sum(n) FROM keyed), (SELECT sum(n) FROM changed)`
	// These files keep the times at which they were written, by which a table of release 0.1 tells them apart.
	w.store(files{"in/z": "id,n\n1,1\n2,2\n", "done.csv": "n\n1\n"})
	w.run()
	db := must(sql.Open("sqlite", w.path(".millrace/lake/main.sqlite")))
	for _, name := range []string{"millrace_inputs", "millrace_provenance"} {
		must(db.Exec("DELETE FROM " + name + " WHERE table_id IN (SELECT table_id FROM ducklake_table WHERE table_name = 'old')"))
	}
	noError(t, db.Close())
	w.store(files{"in/b": "id,n\n1,4\n3,8\n", "done.csv": "n\n2\n"})
	w.run()
	w.expectRows(tables, "15,15,15,15,14,15,15,14,15")

	// A dropped table takes all that is there, though a new file starts its run.
	w.ok("query", "--write", "DROP TABLE gone; DROP TABLE keyed; DROP TABLE changed")
	w.write(files{"f/p/changed.sql": table("changed", "append", "SELECT id, n "+allDropped)})
	w.store(files{"in/c": "id,n\n1,16\n"})
	w.store(files{"in/d": "id,n\n1,32\n", "done.csv": "n\n3\n"})
	w.run()
	w.expectRows(tables, "63,63,63,63,42,63,63,42,63")
	w.expectOutOfDate(nil)
}

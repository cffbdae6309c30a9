package test

import (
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
}

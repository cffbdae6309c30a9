package test

import (
	"slices"
	"testing"
)

func diamond() files {
	return files{
		"f/p/top.sql":    table("top", "", "SELECT * FROM read_csv('s3:///raw/*.csv')"),
		"f/p/low.sql":    table("low", "", "SELECT min(n) AS low FROM ducklake.main.top", "top"),
		"f/p/high.sql":   table("high", "", "ATTACH 'ducklake://main' AS dl;\nSELECT max(n) AS high FROM dl.top", "top"),
		"f/p/bottom.sql": table("bottom", "append", "SELECT low, high FROM ducklake.main.low, ducklake.main.high", "low", "high"),
	}
}

func TestADiamondRunsOnlyWhatChangedAndItsBottomOnce(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, diamond())
	w.store(files{"raw/a.csv": "n\n3\n5\n"})
	first := w.run().expect("top:succeeded low:succeeded high:succeeded bottom:succeeded")
	if top := first.only("top"); top.Rows.Inserted != 2 || !slices.Equal(top.Produced, []string{"ducklake://main/top"}) || top.Attempts != 1 {
		t.Errorf("top is %+v", top)
	}
	for _, side := range []string{"low", "high"} {
		if first.only("bottom").StartedAt.Before(first.only(side).FinishedAt) {
			t.Errorf("the bottom started before %s had finished", side)
		}
	}
	w.run().expect("top:succeeded low:skipped high:skipped bottom:skipped")

	w.store(files{"raw/b.csv": "n\n9\n"})
	if low := w.run().expect("top:succeeded low:succeeded high:succeeded bottom:succeeded").only("low"); len(low.Produced) > 0 {
		t.Errorf("a replace with the same rows produced %v", low.Produced)
	}
	contains(t, w.run("--from", "bottom").expect("bottom:succeeded").only("bottom").Reason, "already loaded")
	w.expectRows("FROM bottom ORDER BY high", "3,5 3,9")
}

func TestWhatElseMakesANodeRun(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, diamond())
	w.store(files{"raw/a.csv": "n\n3\n5\n"})
	w.run("--to", "low").expect("top:succeeded low:succeeded")
	w.run().expect("top:succeeded low:skipped high:succeeded bottom:succeeded")

	w.write(files{"f/p/low.sql": table("low", "", "SELECT min(n) - 1 AS low FROM ducklake.main.top", "top")})
	w.run().expect("top:succeeded low:succeeded high:skipped bottom:succeeded")

	w.exits(1, "query", "DROP TABLE bottom").says("--write")
	w.ok("query", "--write", "DROP TABLE bottom")
	w.run().expect("top:succeeded low:skipped high:skipped bottom:succeeded")

	w.ok("query", "--write", "UPDATE high SET high = 7")
	w.run("--from", "bottom")
	w.run().expect("top:succeeded low:skipped high:succeeded bottom:succeeded")

	w.run("--force").expect("top:succeeded low:succeeded high:succeeded bottom:succeeded")
	w.expectRows("FROM bottom ORDER BY high", "2,5 2,5 2,5 2,7")
}

func TestAFailureSkipsWhatDependsOnItAlone(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, diamond())
	w.write(files{"f/p/other.sql": table("other", "", "SELECT 1 AS n")})
	failed := w.runFails().expect("top:failed low:skipped high:skipped bottom:skipped other:succeeded")
	contains(t, failed.only("top").Error, "f/p/top.sql:3: ", "s3:///raw/*.csv")
	contains(t, failed.only("bottom").Reason, "f/p/top failed")
}

func TestACascadeCrossesFolders(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, files{
		"f/p/a.sql":     table("a", "", "SELECT 1 AS n"),
		"f/marts/b.sql": table("b", "", "SELECT n + 1 AS n FROM ducklake.main.a"),
	})
	w.run().expect("a:succeeded b:succeeded")
	w.expectRows("FROM b", "2")
}

func TestADriftedBatchFailsAFrozenTable(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, files{"f/p/t.sql": table("t", "key=id", "SELECT * FROM read_json_auto('s3:///t.jsonl')")})
	w.store(files{"t.jsonl": `{"id": 1}`})
	w.run()
	w.store(files{"t.jsonl": `{"id": 2, "colour": "red"}`})
	contains(t, w.runFails().only("t").Error, "f/p/t.sql:", "colour", "ALTER TABLE")
	w.ok("query", "--write", "ALTER TABLE t ADD COLUMN colour VARCHAR")
	w.run()
	w.expectRows("FROM t ORDER BY id", "1, 2,red")
}

func TestWritesThatInferenceMissesStillCascade(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, files{
		"f/p/export.sql": "-- pipeline\nATTACH 'ducklake' AS dl;\nCREATE OR REPLACE TABLE dl.plain AS SELECT 2 AS n;\nCOPY (FROM dl.plain) TO 's3:///out/plain.parquet';",
		"f/p/copy.sql":   table("copy", "append", "FROM 's3:///out/plain.parquet'"),
		"f/p/hidden.py":  "# pipeline\nimport wmill\ndef main():\n    name = 'sec' + 'ret'\n    wmill.ducklake().query(f'CREATE OR REPLACE TABLE {name} AS SELECT 3 AS n').fetch()\n",
		"f/later/b.sql":  table("b", "", "FROM ducklake.main.secret", "secret"),
	})
	done := w.run().expect("export:succeeded copy:succeeded hidden:succeeded b:succeeded")
	if got := done.only("export").Produced; !slices.Equal(got, []string{"ducklake://main/plain", "s3:///out/plain.parquet"}) {
		t.Errorf("export produced %v", got)
	}
	w.expectRows("SELECT copy.n, b.n FROM copy, b", "2,3")
}

func TestUploads(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, files{
		"f/p/prices.sql":  "-- pipeline\n-- on data_upload\n-- materialize ducklake://main/prices append\n-- $sheet (s3object)\nFROM read_csv($sheet)",
		"f/p/dearest.sql": table("dearest", "", "SELECT max(price) FROM ducklake.main.prices", "prices"),
		"f/p/size.py":     "# pipeline\n# on data_upload\nimport wmill\ndef main(file: wmill.S3Object):\n    return len(wmill.load_s3_file(file))\n",
		"f/p/length.ts": "// pipeline\n// on data_upload\nimport * as wmill from 'windmill-client'\n" +
			"export async function main(file: wmill.S3Object) { return (await wmill.loadS3File(file))?.length }",
		"it's [1]*.csv": "item,price\ntea,4\n", "b.csv": "item,price\njam,6\n",
	})
	w.run().expect("dearest:skipped")
	w.run("--upload", "prices=it's [1]*.csv").expect("prices:succeeded dearest:succeeded")
	w.run("--upload", "prices:sheet=it's [1]*.csv").expect("prices:succeeded dearest:skipped")
	all := w.run("--upload", "prices=b.csv", "--upload", "size=b.csv", "--upload", "length=b.csv")
	all.only("size").expectResult(t, "17")
	all.only("length").expectResult(t, "17")
	w.expectRows("FROM prices ORDER BY price", "tea,4 jam,6")
	w.startRun("--upload", "dearest=b.csv").expectExit(2).says("no S3Object parameter")
	w.startRun("--upload", "prices=absent.csv").expectExit(2).says("absent.csv is not a file")
}

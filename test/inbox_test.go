package test

import (
	"fmt"
	"strings"
	"testing"
)

func TestEveryLandedVersionIsLoadedOnce(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, ingestion(pagedExtractor))
	w.run("--arg", "extract:pages=0").expect("extract:succeeded events:skipped total:skipped")
	w.run("--arg", "extract:pages=3").expect("extract:succeeded events:succeeded events:succeeded events:succeeded total:succeeded")
	w.expectState("extract", "3")
	w.run("--arg", "extract:pages=3").expect("extract:succeeded events:skipped total:skipped")

	again := w.run("--from", "events").expect("events:succeeded total:skipped").only("events")
	contains(t, again.Reason, "already loaded", "--force")
	w.expectRows("FROM total", "15,15")

	w.run("--from", "events", "--force").expect("events:succeeded total:succeeded")
	w.expectRows("FROM total", "20,15")

	w.store(files{"landing/events.jsonl": `{"id": 100}`})
	w.run("--from", "events")
	w.run("--from", "events")
	w.ok("state", "set", "f/p/extract", "9")
	w.run("--arg", "extract:pages=10")
	w.expectRows("SELECT n, ids, (SELECT count(*) FROM events WHERE id BETWEEN 45 AND 49) FROM total", "26,21,5")
	w.ok("state", "clear", "extract")
	w.expectState("extract", "null")
}

func TestABatchLandedBeforeAFailureIsLoadedOnceByTheRetry(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, ingestion(`
# pipeline
# retry 1 1s
import wmill

def main(crashes: int = 0):
    page = wmill.get_state() or 0
    wmill.write_s3_file("s3:///landing/events.jsonl", b'{"id": %d}' % page)
    tries = int(wmill.get_variable("f/p/tries"))
    wmill.set_variable("f/p/tries", str(tries + 1))
    if tries < crashes:
        raise RuntimeError("before the cursor")
    wmill.set_state(page + 1)
`))
	w.write(files{"f/p/tries.variable.yaml": "value: '0'\nis_secret: false\n"})
	if r := w.run("--arg", "extract:crashes=1").expect("extract:succeeded events:succeeded total:succeeded").only("extract"); r.Attempts != 2 {
		t.Errorf("the extractor is %+v", r)
	}
	// What a failed run leaves in storage is not loaded, even by hand.
	w.runFails("--arg", "extract:crashes=99").expect("extract:failed events:skipped total:skipped")
	w.run("--from", "events")
	w.expectRows("FROM events", "0")
	w.run()
	w.expectRows("FROM events ORDER BY id", "0 1")
}

func TestALookbackWithAMergeTakesALateRowOnce(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, files{"f/p/visits.sql": table("visits", "key=id", "-- $cursor (int)\nSELECT * FROM read_csv('s3:///visits.csv') WHERE stamp >= $cursor - 5")})
	w.store(files{"visits.csv": "id,stamp\n1,98\n2,100\n"})
	w.run("--arg", "visits:cursor=0")
	w.store(files{"visits.csv": "id,stamp\n1,98\n2,100\n3,99\n"})
	if rows := w.run("--arg", "visits:cursor=100").only("visits").Rows; rows.Inserted != 1 || rows.Updated != 0 {
		t.Errorf("the merge changed %+v", rows)
	}
	w.expectRows("SELECT id FROM visits ORDER BY id", "1 2 3")
}

// loaderFailingOn fails on the batch that holds the id 5.
func loaderFailingOn(bad int) files {
	query := fmt.Sprintf("SELECT CASE WHEN id = %d THEN error('bad id') ELSE id END AS id\nFROM read_json_auto('%s')", bad, landed)
	return files{"f/p/events.sql": table("events", "append", query, landed)}
}

func TestAFailedBatchHoldsTheRestUntilItIsRetriedOrSkipped(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, ingestion(pagedExtractor))
	w.write(loaderFailingOn(5))
	held := w.runFails("--arg", "extract:pages=3").expect("extract:succeeded events:succeeded events:failed total:succeeded").all("events")[1]
	contains(t, held.Reason, "blocks the inbox")
	contains(t, w.ok("runs", "show", held.ID[:8]), "bad id", "runs retry", "runs skip")
	w.expectRows("FROM total", "5,5")

	w.exits(1, "runs", "retry", held.ID, "--json").runs().expect("events:failed")
	w.ok("runs", "skip", held.ID)
	w.run().expect("extract:succeeded events:succeeded total:succeeded")
	w.expectRows("FROM total", "10,10")

	w.write(loaderFailingOn(-1))
	w.exits(0, "runs", "retry", held.ID, "--json").runs().expect("events:succeeded total:succeeded")
	w.expectRows("FROM total", "15,15")
	if logs := w.ok("runs", "logs", held.ID); strings.Count(logs, "bad id") != 2 {
		t.Errorf("the log should show both failed attempts:\n%s", logs)
	}
}

func TestAChangedLoaderTakesItsHeldBatch(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, ingestion(pagedExtractor))
	w.write(loaderFailingOn(0))
	w.runFails("--arg", "extract:pages=2").expect("extract:succeeded events:failed total:skipped")
	w.write(loaderFailingOn(-1))
	w.run().expect("extract:succeeded events:succeeded events:succeeded total:succeeded")
	w.expectRows("FROM total", "10,10")
}

func TestAFirstLandingThatNothingNamedIsNotLoadedByHand(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, ingestion(strings.Replace(pagedExtractor, "page += 1", "page += 1\n        assert pages < 9", 1)))
	w.runFails("--arg", "extract:pages=9")
	contains(t, w.runFails("--from", "events").only("events").Error, landed+" has not landed")
	w.run()
	w.expectRows("FROM total", "5,5")
}

func TestALoaderThatAlsoReadsATableLoadsABatchOnce(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, files{
		"f/p/extract.py": pagedExtractor,
		"f/p/dim.sql":    table("dim", "", "-- $n (int) = 1\nSELECT $n AS n"),
		"f/p/events.sql": table("events", "append", "FROM read_json('"+landed+"'), ducklake.main.dim"),
	})
	w.run()
	w.run("--from", "events")
	w.run("--arg", "dim:n=2")
	w.expectRows("SELECT count(*) FROM events", "5")
}

func TestALoaderThatIsDeployedOrBrokenMidStreamMissesNoLaterBatch(t *testing.T) {
	t.Parallel()
	first, second := newGate(t), newGate(t)
	w := newWorkspace(t, files{"f/p/extract.py": strings.Replace(pagedExtractor, "        rows =",
		"        page == 1 and "+first.python()+"\n        page == 3 and "+second.python()+"\n        rows =", 1)})
	dev := w.start("pipeline", "dev", "--port", "0")
	dev.awaitOutput("Schedules are live")
	p := w.startRun("--arg", "extract:pages=5")
	first.await(t, 1)
	loader := table("events", "append", "SELECT id FROM read_json('"+landed+"')")
	w.write(files{"f/p/events.sql": loader})
	dev.awaitOutput("with 2 nodes")
	first.open()
	second.await(t, 1)
	w.write(files{"f/p/events.sql": strings.Replace(loader, "SELECT id FROM read_json('", "SELECT id FORM read_json(", 1)})
	dev.awaitOutput("f/p/events.sql:3: ")
	second.open()
	p.expectExit(1)
	w.write(files{"f/p/events.sql": loader})
	w.run()
	w.expectRows("SELECT count(*), count(DISTINCT id), min(id) FROM events", "20,20,5")
}

func TestObjectsThatLandTogetherAreLoadedTogether(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, files{
		"f/p/extract.py": `
# pipeline
import wmill

def main(apart: bool = False):
    for n in [5] if apart else [1, 2]:
        wmill.write_s3_file("s3:///left.csv", b"a\n%d" % n)
        if apart:
            wmill.set_state(n)
        wmill.write_s3_file("s3:///right.csv", b"b\n%d" % (n * 10))
`,
		"f/p/pairs.sql": table("pairs", "append", "FROM 's3:///left.csv', 's3:///right.csv'"),
	})
	w.run().expect("extract:succeeded pairs:succeeded pairs:succeeded")
	w.run("--arg", "extract:apart=true")
	w.run("--from", "pairs")
	w.expectRows("FROM pairs ORDER BY a", "1,10 2,20 5,50")
}

func TestALoaderOfAnUninferredWriteIsNotListedAsSkippedToo(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, files{
		"f/p/extract.sql": "-- pipeline\n-- $to (text) = s3:///in/a.csv\nCOPY (SELECT 1 AS n) TO $to",
		"f/p/load.sql":    "-- pipeline\n-- on s3:///in/*.csv\n-- materialize ducklake://main/loaded append\nFROM read_csv('s3:///in/*.csv')",
	})
	w.run().expect("extract:succeeded load:succeeded")
}

package test

import (
	"encoding/json"
	"slices"
	"strings"
	"syscall"
	"testing"
)

var dailyPipeline = files{
	"f/p/days.sql": `
-- pipeline
-- partitioned daily start=2026-01-01
-- materialize ducklake://main/days
SELECT day, CASE WHEN n < 0 THEN error('a negative count') ELSE n END AS n FROM read_csv('s3:///days.csv') WHERE wm_partition(day) = {partition}`,
	"f/p/months.sql": `
-- pipeline
-- partitioned monthly
-- materialize ducklake://main/months
SELECT sum(n)::INT AS n FROM ducklake.main.days WHERE wm_partition(day) = {partition}`,
	"f/p/total.sql": `
-- pipeline
-- materialize ducklake://main/total
SELECT sum(n)::INT AS n FROM ducklake.main.days`,
}

func (w *workspace) backfill(status int, flags ...string) *process {
	w.t.Helper()
	return w.exits(status, append([]string{"pipeline", "backfill", "days", "--json", "--start", "2026-01-30", "--end", "2026-02-02"}, flags...)...)
}

func (r runs) expectPartitions(name, want string) {
	r.t.Helper()
	var got []string
	for _, one := range r.all(name) {
		got = append(got, one.Partition)
	}
	if slices.Sort(got); strings.Join(got, " ") != want {
		r.t.Fatalf("%s ran %q, want %q", name, got, want)
	}
}

type assetStatus struct {
	Script, State  string
	Reasons, Notes []string
	Fix            string
	WaitingOn      []string `json:"waiting_on"`
	Partitions     struct{ Missing, Failed, Stale []string }
}

func (w *workspace) status(exit int, script string) assetStatus {
	w.t.Helper()
	var status struct{ Assets []assetStatus }
	noError(w.t, json.Unmarshal([]byte(w.exits(exit, "pipeline", "status", "p", "--json").stdout.String()), &status))
	return status.Assets[slices.IndexFunc(status.Assets, func(a assetStatus) bool { return a.Script == "f/p/"+script })]
}

func TestABackfillRunsWhatIsMissingFailedOrStaleAndCascades(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, dailyPipeline)
	const good = "day,n\n2026-01-30,1\n2026-01-31,2\n2026-02-01,4\n2026-02-02,8\n"
	w.store(files{"days.csv": strings.Replace(good, ",4", ",-4", 1)})
	contains(t, w.status(1, "days").Reasons[0], "never succeeded")

	first := w.backfill(1).says("4 of 4 partitions to run", "] 4 of 4", "a negative count").runs()
	first.expect("days:succeeded days:succeeded days:failed days:succeeded months:succeeded months:succeeded total:succeeded")
	if p := w.status(1, "days").Partitions; !slices.Equal(p.Failed, []string{"2026-02-01"}) || p.Missing[0] != "2026-01-01" || slices.Contains(p.Missing, "2026-01-30") {
		t.Fatalf("the partitions are %+v", p)
	}

	w.store(files{"days.csv": good})
	// A file does not say which of its rows changed, so every day runs. Only the one that failed changes.
	second := w.backfill(0).runs().expect("days:succeeded days:succeeded days:succeeded days:succeeded months:succeeded total:succeeded")
	second.expectPartitions("months", "2026-02")
	w.expectRows("SELECT _wm_partition, n FROM months ORDER BY 1", "2026-01,3 2026-02,12")
	w.expectRows("FROM total", "15")
	w.backfill(0).says("0 of 4").runs().expect("")
	w.backfill(0, "--force").runs().expectPartitions("days", "2026-01-30 2026-01-31 2026-02-01 2026-02-02")
	contains(t, w.ok("pipeline", "status", "p"), "fresh", "4 partitions, missing: 2026-01-01")

	w.write(files{"f/p/days.sql": dailyPipeline["f/p/days.sql"] + " AND n > 1"})
	contains(t, w.status(1, "days").Reasons[0], "its script changed")
	w.backfill(0, "--parallel", "1").runs().expectPartitions("days", "2026-01-30 2026-01-31 2026-02-01 2026-02-02")
	w.expectRows("FROM total", "14")

	w.store(files{"days.csv": good + "2026-02-03,16\n"})
	named := w.run("--partition", "2026-02-03")
	named.expectPartitions("months", "2026-02")
	w.expectRows("FROM total", "30")
	w.ok("ducklake", "restore", "days", "--before", named.only("days").ID)
	w.expectRows("SELECT n FROM months WHERE _wm_partition = '2026-02'", "12")
	w.backfill(0, "--start", "2026-02-03", "--end", "2026-02-03").runs().expectPartitions("days", "2026-02-03")
	w.expectRows("FROM total", "30")
	w.startRun("--partition", "2026-02-03", "--full-refresh").expectExit(1).says("f/p/days.sql:3", "would discard its other partitions")
}

func TestLateRowsRunAReplaceAgainAndNeverAnAppend(t *testing.T) {
	t.Parallel()
	const slice = "\nFROM ducklake.main.events WHERE wm_partition(day) = {partition}"
	w := newWorkspace(t, files{
		"f/p/events.sql": "-- pipeline\n-- materialize ducklake://main/events\nFROM read_csv('s3:///events.csv')",
		"f/p/days.sql":   "-- pipeline\n-- partitioned daily\n-- materialize ducklake://main/days" + slice,
		"f/p/log.sql":    "-- pipeline\n-- partitioned daily tz=Asia/Tokyo\n-- materialize ducklake://main/log append" + slice,
	})
	w.store(files{"events.csv": "day,n\n2026-01-30,1\n"})
	w.run("--partition", "2026-01-30").expectPartitions("log", "2026-01-30")
	w.store(files{"events.csv": "day,n\n2026-01-30,1\n2026-01-30,2\n2026-01-31,4\n"})
	late := w.run("--partition", "2026-01-31")
	late.expectPartitions("days", "2026-01-30 2026-01-31")
	late.expectPartitions("log", "2026-01-31")
	w.run("--partition", "2026-01-30").expect("events:succeeded days:skipped log:skipped")
	w.expectRows("SELECT (SELECT sum(n) FROM days), (SELECT sum(n) FROM log)", "7,5")

	// A dropped table's partitions stay missing after one of them has made it again.
	w.ok("query", "--write", "DROP TABLE days")
	w.run("--partition", "2026-01-30")
	w.backfill(0, "--end", "2026-01-31").runs().expectPartitions("days", "2026-01-31")
}

func TestAnInvalidPartitionIsRefusedBeforeAnythingRuns(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, dailyPipeline)
	w.startRun("--partition", "2026-02-30").expectExit(2).says("f/p/days.sql:2", "is not a partition", "2027-03-09")
	w.startRun("--to", "days", "--partition", "2025-12-31").expectExit(2).says("before start=2026-01-01")
	w.backfill(2, "--start", "soon").says("--start", "is not a partition")
	w.backfill(2, "--start", "2026-03-01").says("is after --end")
	w.backfill(2, "--parallel", "0").says("at least 1")
	w.exits(2, "pipeline", "backfill", "total", "--start", "2026-01-01", "--end", "2026-01-02").says("is not partitioned")
	w.write(files{"f/p/sent.sql": valueNode("sent", "* FROM read_csv($file)", "on data_upload", "partitioned daily", "$file (s3object)")})
	w.exits(2, "pipeline", "backfill", "sent", "--start", "2026-01-01", "--end", "2026-01-02").says("needs an event or an upload")
	w.history().expect("")
	for line, want := range map[string]string{"partitioned daily tz=Mars/Olympus": "time zone", "partitioned hourly format=%Y": "a key of its own", "freshness 1w": "not a duration"} {
		w.write(files{"f/p/bad.sql": "-- pipeline\n-- " + line + "\nSELECT 1"})
		w.exits(1, "pipeline", "check").says("f/p/bad.sql:2", want, "fix:")
	}
}

func TestADynamicKeyStaysTextInEveryLanguageAndName(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, files{
		"f/p/extract.py": `
# pipeline
# partitioned dynamic key=$.shop.region
import wmill

def main(partition: str, shop: dict = {}):
    wmill.write_s3_file(f"s3:///in/{partition}.csv", b"n\n1\n2\n")
    return wmill.ducklake().query("SELECT {partition} AS key").fetch_one()["key"]`,
		"f/p/load.sql": `
-- pipeline
-- on s3:///in/{partition}.csv
-- partitioned dynamic
-- materialize ducklake://main/regions
SELECT n, $partition AS argument, 'of {partition}' AS label FROM read_csv('s3:///in/{partition}.csv')`,
	})
	w.startRun().expectExit(2).says("f/p/extract.py:2", "no partition was given", "--partition")
	const key = `Côte d'Or v1.2 東`
	w.run("--partition", key).expectPartitions("load", key)
	w.run("--arg", `extract:shop={"region": "north"}`).only("extract").expectResult(t, `"north"`)
	w.expectRows("SELECT DISTINCT _wm_partition, argument, label FROM regions ORDER BY 1", key+","+key+",of "+key+" north,north,of north")
}

func TestABackfillIsParallelGivesWayToLiveWorkAndResumes(t *testing.T) {
	t.Parallel()
	g := newGate(t)
	w := newWorkspace(t, files{
		"f/p/days.py": `
# pipeline
# partitioned daily
import wmill

def main(partition: str):
    if partition in ("2026-01-31", "2026-02-01"):
        ` + g.python() + `
    wmill.write_s3_file("s3:///days/{partition}.csv", b"n\n1\n")`,
		"f/p/load.sql": valueNode("loaded", "n FROM 's3:///days/{partition}.csv'", "partitioned daily"),
	})
	backfill := w.start("pipeline", "backfill", "days", "--json", "--start", "2026-01-30", "--end", "2026-02-02", "--parallel", "2")
	g.await(t, 2)
	w.await("load", "succeeded")
	w.run("--partition", "2026-06-01").expect("days:succeeded load:succeeded")
	backfill.signal(syscall.SIGINT)
	backfill.expectExit(1).runs().expect("days:succeeded load:succeeded days:cancelled days:cancelled")

	g.open()
	resumed := w.backfill(0).says("3 of 4 partitions").runs()
	resumed.expectPartitions("days", "2026-01-31 2026-02-01 2026-02-02")
	w.expectRows("SELECT _wm_partition FROM loaded ORDER BY 1", "2026-01-30 2026-01-31 2026-02-01 2026-02-02 2026-06-01")
}

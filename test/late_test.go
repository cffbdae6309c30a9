package test

import (
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
)

// dayAgo is the key of a past day.
func dayAgo(days int) string { return time.Now().UTC().AddDate(0, 0, -days).Format(time.DateOnly) }

func daysAgo(days ...int) (keys []string) {
	for _, n := range days {
		keys = append(keys, dayAgo(n))
	}
	return keys
}

// expectReruns checks the past partitions for which a script ran. That of the present day runs when it is missing.
func (r runs) expectReruns(name string, days ...int) {
	r.t.Helper()
	var got []string
	for _, one := range r.all(name) {
		if one.Status != "skipped" && one.Partition < dayAgo(1) {
			got = append(got, one.Partition)
		}
	}
	if slices.Sort(got); !slices.Equal(got, daysAgo(days...)) {
		r.t.Fatalf("%s ran %q, want %q", name, got, daysAgo(days...))
	}
}

// statuses gives each script's status by its name.
func (w *workspace) statuses(exit int) map[string]assetStatus {
	w.t.Helper()
	var status struct{ Assets []assetStatus }
	noError(w.t, json.Unmarshal([]byte(w.exits(exit, "pipeline", "status", "p", "--json").stdout.String()), &status))
	byName := map[string]assetStatus{}
	for _, a := range status.Assets {
		byName[strings.TrimPrefix(a.Script, "f/p/")] = a
	}
	return byName
}

func (a assetStatus) expectStale(t *testing.T, reason string, days ...int) {
	t.Helper()
	if contains(t, strings.Join(a.Reasons, "\n"), reason); !slices.Equal(a.Partitions.Stale, daysAgo(days...)) {
		t.Fatalf("the stale partitions of %s are %q, want %q", a.Script, a.Partitions.Stale, daysAgo(days...))
	}
}

// mend runs the command that the status gives.
func (w *workspace) mend(a assetStatus) {
	w.t.Helper()
	contains(w.t, a.Fix, "millrace pipeline backfill")
	w.ok(strings.Fields(a.Fix)[1:]...)
}

// sales is a file of sales, each written as its id, how many days ago it was, and its amount.
func sales(rows ...[3]int) files {
	text := "id,ts,n\n"
	for _, row := range rows {
		text += fmt.Sprintf("%d,%s 12:00:00,%d\n", row[0], dayAgo(row[1]), row[2])
	}
	return files{"sales.csv": text}
}

const salesOfTheDay = "sum(n)::INT AS n FROM ducklake.main.sales WHERE wm_partition(ts) = {partition}"

func TestChangedRowsRunExactlyThePartitionsThatTheyTouch(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, files{
		"f/p/sales.sql":   valueNode("sales", "* FROM 's3:///sales.csv'"),
		"f/p/days.sql":    valueNode("days", salesOfTheDay, "partitioned daily"),
		"f/p/total.sql":   valueNode("total", "sum(n)::INT AS n FROM ducklake.main.days"),
		"f/p/applied.sql": valueNode("applied", "* FROM ducklake.main.sales WHERE ts >= {partition}::DATE - 1 AND ts < {partition}::DATE + 1", "partitioned daily deletes=apply"),
		"f/p/ignored.sql": "-- pipeline\n-- partitioned daily deletes=ignore\n-- materialize ducklake://main/ignored key=id\nFROM ducklake.main.sales WHERE ts::DATE = $partition",
		"f/p/log.sql":     "-- pipeline\n-- partitioned daily\n-- materialize ducklake://main/log append\nSELECT " + salesOfTheDay,
	})
	w.store(sales([3]int{1, 20, 1}, [3]int{2, 10, 2}, [3]int{3, 6, 4}))
	w.run("--partition", dayAgo(10)).expectReruns("days", 10)

	// One row is late, one is on a day that was never made, one before the first partition, and one in the future.
	w.store(sales([3]int{1, 20, 1}, [3]int{2, 10, 2}, [3]int{3, 6, 4}, [3]int{4, 10, 8}, [3]int{5, 8, 16}, [3]int{6, 15, 32}, [3]int{7, -5, 64}))
	late := w.run()
	late.expectReruns("days", 10, 8)
	late.expectReruns("applied", 10, 9, 8, 7)
	late.expectReruns("ignored", 10, 8)
	late.expectReruns("log")
	late.only("total")
	w.expectRows("SELECT n, (SELECT count(*) FROM days) FROM total", "26,3")

	// A row moves to another day, which runs both. The present day does not run again.
	w.store(sales([3]int{2, 10, 2}, [3]int{3, 6, 4}, [3]int{4, 4, 8}, [3]int{5, 8, 16}))
	moved := w.run()
	moved.expectReruns("days", 10, 4)
	if i := slices.IndexFunc(moved.all("days"), func(r run) bool { return r.Partition == dayAgo(0) }); moved.all("days")[i].Status != "skipped" {
		t.Fatalf("the present day ran: %+v", moved.all("days"))
	}

	w.store(sales([3]int{2, 10, 2}, [3]int{3, 6, 4}, [3]int{4, 4, 8}))
	purged := w.run()
	purged.expectReruns("days")
	purged.expectReruns("applied", 8, 7)
	purged.expectReruns("ignored")
	w.ok("ducklake", "maintain")
	status := w.statuses(1)
	status["days"].expectStale(t, "only lost rows", 8)
	if status["ignored"].State != "fresh" || status["applied"].State != "fresh" || status["log"].State != "fresh" {
		t.Fatalf("the statuses are %+v", status)
	}
	w.expectRows("FROM total", "26")
	w.mend(status["days"])
	w.statuses(0)
	w.expectRows("FROM total", "10")
}

func TestChangesThatRunNothingLeavePartitionsStaleOrListed(t *testing.T) {
	t.Parallel()
	const latest = "* FROM (FROM ducklake.main.sales QUALIFY row_number() OVER (PARTITION BY id ORDER BY ts DESC) = 1) WHERE wm_partition(ts) = {partition}"
	w := newWorkspace(t, files{
		"f/p/days.sql":    valueNode("days", "sum(n * rate)::INT AS n FROM ducklake.main.sales, ducklake.main.rates WHERE wm_partition(ts) = {partition}", "partitioned daily"),
		"f/p/latest.sql":  valueNode("latest", latest, "partitioned daily"),
		"f/p/firsts.sql":  valueNode("firsts", "id FROM ducklake.main.sales a WHERE ts::DATE = {partition} AND NOT EXISTS (FROM ducklake.main.sales b WHERE b.id = a.id AND b.ts < a.ts::DATE)", "partitioned daily"),
		"f/p/muted.sql":   valueNode("muted", salesOfTheDay, "partitioned daily", "mute ducklake://main/sales"),
		"f/p/regions.sql": valueNode("regions", "n FROM ducklake.main.sales WHERE region = {partition}", "partitioned dynamic"),
	})
	w.ok("query", "--write", "CREATE TABLE sales (id INT, ts DATE, n INT, region VARCHAR); CREATE TABLE rates AS SELECT 1 AS rate")
	w.run("--partition", dayAgo(200), "--arg", "regions:partition=north")
	w.statuses(0)

	w.ok("query", "--write", "INSERT INTO sales VALUES (1, current_date - 200, 1, 'north'), (2, current_date - 300, 1, 'south')")
	status := w.statuses(1)
	status["days"].expectStale(t, "changed after its last success", 200)
	status["latest"].expectStale(t, "filter on it is not understood", 200)
	status["firsts"].expectStale(t, "filter on it is not understood", 200)
	status["muted"].expectStale(t, "does not follow it", 200)
	if !slices.Equal(status["regions"].Partitions.Stale, []string{"north"}) {
		t.Fatalf("the regions are %+v", status["regions"])
	}
	w.mend(status["latest"])
	w.mend(status["firsts"])
	w.mend(status["muted"])
	w.run("--partition", dayAgo(199), "--arg", "regions:partition=east")
	w.ok("query", "--write", "UPDATE rates SET rate = 100")
	w.run("--to", "days").expectReruns("days")
	contains(t, strings.Join(w.statuses(0)["days"].Notes, "\n"), "ducklake://main/rates, which is read whole", dayAgo(200)+" and 1 more")
	w.expectRows("SELECT (SELECT sum(n) FROM days), (SELECT sum(n) FROM latest), (SELECT sum(n) FROM muted), (SELECT count(*) FROM regions)", "1,1,1,1")

	w.ok("query", "--write", "INSERT INTO sales SELECT i, current_date - i::INT, 1, NULL FROM range(100, 201) r(i); DELETE FROM regions")
	w.run("--to", "days").expectReruns("days")
	status = w.statuses(1)
	status["days"].expectStale(t, "over 100 partitions", 200, 199)
	contains(t, status["days"].Fix, "--start "+dayAgo(200)+" --end "+dayAgo(100))
	contains(t, strings.Join(status["regions"].Reasons, "\n"), "north", "something other than its script wrote")
}

func TestPartitionsOfTheFirstReleaseFollowAnotherProgramsWrites(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, files{"f/p/days.sql": valueNode("days", salesOfTheDay, "partitioned daily")})
	w.ok("query", "--write", "CREATE TABLE sales AS SELECT i AS id, current_date - i::INT AS ts, 1 AS n FROM range(8, 11) r(i)")
	w.ok("pipeline", "backfill", "days", "--start", dayAgo(10), "--end", dayAgo(8))
	// That release kept no provenance.
	catalog := must(sql.Open("sqlite", w.path(".millrace/lake/main.sqlite")))
	noError(t, errors.Join(errOf(catalog.Exec("DELETE FROM millrace_provenance")), catalog.Close()))
	w.statuses(0)

	w.writeOutside(w.ok("ducklake", "attach"), "UPDATE sales SET n = 5 WHERE id = 9; DELETE FROM sales WHERE id = 8")
	w.run().expectReruns("days", 9)
	w.statuses(1)["days"].expectStale(t, "only lost rows", 8)
	w.write(files{"f/p/days.sql": valueNode("days", salesOfTheDay, "partitioned daily deletes=apply")})
	w.run().expectReruns("days", 8)
	w.expectRows("SELECT sum(n) FROM days", "6")
}

func TestLateLinesRunTheDayOfTheirOrderOnAFleetAndUnderDev(t *testing.T) {
	t.Parallel()
	const query = "-- pipeline\n-- partitioned daily\n-- materialize ducklake://main/days\nSET VARIABLE wanted = {partition}::DATE;\n" +
		"SELECT sum(n)::INT AS n FROM ducklake.main.orders JOIN ducklake.main.lines USING (id) WHERE day = getvariable('wanted')"
	for name, start := range map[string]func(*testing.T) *site{
		"dev": func(t *testing.T) *site { return newWorkspace(t, files{"f/p/days.sql": query}).serve() },
		"fleet": func(t *testing.T) *site {
			f := newFleet(t, files{"f/p/days.sql": query})
			s := f.site(fleetToken)
			f.startAndDeploy()
			return s
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := start(t)
			s.ok("query", "--write", "CREATE TABLE orders AS SELECT 1 AS id, DATE '"+dayAgo(1)+"' AS day; CREATE TABLE lines AS SELECT 2 AS id, 1 AS n")
			s.run("--partition", dayAgo(1))
			s.ok("query", "--write", "INSERT INTO lines VALUES (1, 10)")
			s.awaitCell("SELECT sum(n) FROM days", "10")
			s.awaitFreshFolder()
		})
	}
}

func TestAFileThatIsFilteredByThePartitionLeavesNoPastOneFresh(t *testing.T) {
	t.Parallel()
	export := func(late string) files {
		return files{"f/p/export.sql": "-- pipeline\nCOPY (SELECT unnest([1" + late + "]) AS n, DATE '" + dayAgo(3) + "' AS day) TO 's3:///export.csv'"}
	}
	w := newWorkspace(t, files{
		"f/p/days.sql":   valueNode("days", "n FROM 's3:///export.csv' WHERE day = {partition}", "partitioned daily"),
		"f/p/merged.sql": "-- partitioned daily\n" + table("merged", "key=n", "SELECT n FROM 's3:///in/*.csv' WHERE day = {partition}"),
	})
	w.write(export(""))
	w.store(files{"in/a.csv": "n,day\n1," + dayAgo(3) + "\n"})
	w.run("--partition", dayAgo(3))
	w.write(export(", 10"))
	w.store(files{"in/b.csv": "n,day\n10," + dayAgo(3) + "\n"})
	w.run()
	status := w.statuses(1)
	for _, name := range []string{"days", "merged"} {
		status[name].expectStale(t, "changed", 3)
		w.mend(status[name])
	}
	w.statuses(0)
	w.expectRows("SELECT (SELECT sum(n) FROM days), (SELECT sum(n) FROM merged)", "11,11")
}

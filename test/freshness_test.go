package test

import (
	"encoding/json"
	"net"
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/protocol/api"
)

// writeOutside changes the lake as another program would, with a stock DuckDB.
func (w *workspace) writeOutside(attach, statements string) {
	w.t.Helper()
	db := stockLake(w.t, strings.Replace(attach, ", READ_ONLY", "", 1))
	defer db.Close()
	noError(w.t, errOf(db.Exec(statements)))
}

// outOfDate gives the entries of `pipeline status` that fail it, in its order.
func (w *workspace) outOfDate() []api.AssetStatus {
	w.t.Helper()
	var status api.Status
	p := w.start("pipeline", "status", "p", "--json")
	succeeded := p.succeeded()
	if err := json.Unmarshal([]byte(p.stdout.String()), &status); err != nil {
		w.t.Fatalf("no status was printed: %s", p)
	}
	failing := slices.DeleteFunc(status.Assets, func(a api.AssetStatus) bool { return a.State != api.Stale && a.State != api.Blocked })
	if succeeded != (len(failing) == 0) {
		w.t.Fatalf("the exit status does not match the states: %s", p)
	}
	return failing
}

// expectOutOfDate compares them with the wanted ones, which give by script a part of the reasons and then of the command.
func (w *workspace) expectOutOfDate(want map[string][2]string) {
	w.t.Helper()
	got := w.outOfDate()
	for _, entry := range got {
		parts, wanted := want[path.Base(entry.Script)]
		if !wanted || !strings.Contains(strings.Join(entry.Reasons, "; "), parts[0]) || !strings.HasSuffix(entry.Fix, parts[1]) {
			w.t.Fatalf("%s is %s: %q, and its fix is %q; want %q", entry.Script, entry.State, entry.Reasons, entry.Fix, parts)
		}
	}
	if len(got) != len(want) {
		w.t.Fatalf("got %s, want %v", asJSON(got), want)
	}
}

func TestAnotherProgramsWriteIsSeenByStatusRunAndDev(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, files{
		"f/p/root.sql":    table("root", "", "SELECT 0 AS n"),
		"f/p/follows.sql": table("follows", "", "SELECT sum(n)::INT AS n FROM (FROM ducklake.main.root UNION ALL FROM ducklake.main.raw)"),
		"f/p/viewed.sql":  table("viewed", "", "SELECT sum(n)::INT AS n FROM (FROM ducklake.main.root UNION ALL FROM ducklake.main.doubled)"),
		"f/p/looks.sql":   table("looks", "", "SELECT sum(n)::INT AS n FROM ducklake.main.raw", "root"),
		"f/p/edited.sql":  table("edited", "", "SELECT n + 7 AS n FROM ducklake.main.root"),
		"f/p/notify.sh":   "# pipeline\n# on ducklake://main/root\n# on ducklake://main/raw\necho changed",
		"f/q/other.sql":   table("other", "", "SELECT count(*) AS n FROM ducklake.main.raw"),
	})
	w.ok("query", "--write", "CREATE TABLE raw AS SELECT 1 AS n; CREATE VIEW doubled AS SELECT n * 2 AS n FROM raw")
	w.run()
	attach := w.ok("ducklake", "attach")
	const all = "SELECT (FROM follows), (FROM viewed), (FROM looks), (FROM edited)"

	w.writeOutside(attach, "INSERT INTO raw VALUES (10); UPDATE edited SET n = 0")
	const run = "pipeline run f/p"
	w.expectOutOfDate(map[string][2]string{
		"follows": {"ducklake://main/raw changed", run}, "viewed": {"ducklake://main/doubled changed", run}, "notify": {"ducklake://main/raw changed", run},
		"edited": {"its table was written", run}, "looks": {"which it reads and does not follow", run + " --from f/p/looks"},
	})
	w.run().expect("root:succeeded follows:succeeded viewed:succeeded notify:succeeded edited:succeeded looks:skipped")
	w.run("--from", "f/p/looks")
	w.expectRows(all, "11,22,11,7")
	w.expectOutOfDate(nil)

	dev := w.startDev()
	dev.awaitValue("FROM other", "2")
	w.writeOutside(attach, "DELETE FROM raw WHERE n = 1")
	dev.awaitValue("SELECT (FROM follows) + (FROM viewed) + (FROM other)", "31")
}

func TestAReplaceWhoseInputHasNoVersionRunsEveryTime(t *testing.T) {
	t.Parallel()
	const root = " FROM ducklake.main.root"
	w := newWorkspace(t, files{
		"f/p/root.sql":   table("root", "", "SELECT 1 AS n"),
		"f/p/lib.sql":    "-- macros\nCREATE MACRO age_of(day) AS today() - day;",
		"f/p/clock.sql":  table("clock", "", "SELECT now() AS at"+root),
		"f/p/macro.sql":  table("macro", "", "SELECT age_of(DATE '2020-01-01') AS age"+root),
		"f/p/told.sql":   table("told", "", "SELECT now() AS at"+root, "root"),
		"f/p/logged.sql": table("logged", "append", "SELECT now() AS at"+root),
		"f/p/plain.sql":  table("plain", "", "SELECT 'now()' AS text, n AS now"+root),
	})
	w.write(files{"rates.csv": "rate\n1\n", "f/p/file.sql": table("file", "", "SELECT rate"+root+", read_csv('"+strings.ReplaceAll(w.path("rates.csv"), "'", "''")+"')")})
	w.run()
	w.write(files{"rates.csv": "rate\n2\n"})
	w.expectOutOfDate(nil)
	w.run().expect("root:succeeded clock:succeeded macro:succeeded file:succeeded told:skipped logged:skipped plain:skipped")
	w.expectRows("FROM file", "2")
}

func TestAnEditAnArgumentOrARemovedScriptLeavesNoTableFresh(t *testing.T) {
	t.Parallel()
	const days = "-- pipeline\n-- partitioned daily\n-- materialize ducklake://main/days\nSELECT 1 AS n"
	schedule := func(rate string) string {
		return "schedule: 0 0 0 * * *\ntimezone: UTC\nenabled: true\nscript_path: f/p/rated\nis_flow: false\nargs: {rate: " + rate + "}\n"
	}
	w := newWorkspace(t, files{
		"f/p/root.sql":            table("root", "", "SELECT 1 AS n"),
		"f/p/gone.sql":            table("gone", "", "FROM ducklake.main.root"),
		"f/p/days.sql":            days,
		"f/p/remarked.sql":        strings.Replace(days, "main/days", "main/remarked", 1),
		"f/p/rated.sql":           table("rated", "", "-- $rate (int) = 1\nSELECT n * $rate AS n FROM ducklake.main.root"),
		"f/p/rated.schedule.yaml": schedule("2"),
	})
	w.run("--partition", "2026-01-05")

	w.write(files{
		"f/p/days.sql":            strings.Replace(days, "1 AS", "2 AS", 1),
		"f/p/remarked.sql":        strings.Replace(w.read("f/p/remarked.sql"), "SELECT 1", "-- One for each day.\nSELECT\n  1", 1),
		"f/p/rated.schedule.yaml": schedule("3"),
	})
	noError(t, os.Remove(w.path("f/p/gone.sql")))
	w.run("--to", "days", "--to", "remarked")
	w.expectOutOfDate(map[string][2]string{
		"days":  {"its script changed after it made 2026-01-05", "pipeline backfill f/p/days --start 2026-01-05 --end 2026-01-05"},
		"rated": {"arguments changed", "pipeline run f/p"},
		"gone":  {"no script makes it", "ducklake release ducklake://main/gone"},
	})

	w.run("--arg", "rated:rate=9")
	w.run()
	w.expectRows("FROM rated", "3")
}

func TestATriggerThatCannotConnectBlocksItsTable(t *testing.T) {
	t.Parallel()
	// The trigger is given the address of a server of the test's own, which hangs up.
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_ = conn.Close()
		}
	}()
	channel := brokerChannel{
		kind: "nats", file: jsonMap{"subjects": []string{"orders"}, "use_jetstream": false},
		resource: jsonMap{"servers": []string{listener.Addr().String()}, "require_tls": false},
	}
	w := newWorkspace(t, channel.loaderFiles("orders", eventColumns))
	w.startDev().awaitState("orders", api.TriggerFailing)
	w.expectOutOfDate(map[string][2]string{"orders": {"the trigger f/p/orders is failing", "triggers list"}})
}

func TestAViewChangesWithWhatItReadsInAnyLake(t *testing.T) {
	t.Parallel()
	const attach = "ATTACH 'ducklake://other' AS o; "
	w := newWorkspace(t, files{
		"millrace.yaml":   "lakes: {main: {}, other: {}}",
		"f/p/named.sql":   table("named", "", "SELECT sum(n)::INT AS n FROM ducklake.main.by_name"),
		"f/p/aliased.sql": table("aliased", "", attach+"SELECT sum(n)::INT AS n FROM ducklake.main.by_alias"),
		"f/p/merged.sql":  table("merged", "key=n", "SELECT n FROM ducklake.main.near"),
		"f/p/filed.sql":   table("filed", "", "SELECT n FROM ducklake.main.of_file, ducklake.main.named AS r(m)"),
		"f/p/days.sql":    valueNode("days", "sum(n)::INT AS n FROM ducklake.main.by_name WHERE day = {partition}", "partitioned daily"),
	})
	w.store(files{"n.csv": "n\n1\n"})
	w.ok("query", "--write", `CREATE TABLE ducklake.other.t AS SELECT 1 AS n, DATE '`+dayAgo(3)+`' AS day; CREATE TABLE own AS SELECT 1 AS n;
		CREATE VIEW far AS FROM ducklake.other.t; CREATE VIEW by_name AS FROM far; CREATE VIEW near AS FROM own; CREATE VIEW of_file AS FROM 's3:///n.csv';`)
	w.ok("query", "--write", attach+"CREATE VIEW by_alias AS FROM o.t")
	w.run("--partition", dayAgo(3))
	w.expectOutOfDate(nil)

	w.ok("query", "--write", "INSERT INTO ducklake.other.t SELECT 10, day FROM ducklake.other.t; INSERT INTO own VALUES (2)")
	const run, changed = "pipeline run f/p", "ducklake://other/t changed"
	w.expectOutOfDate(map[string][2]string{"named": {changed, run}, "aliased": {changed, run}, "merged": {"near changed", run}, "days": {changed, "--end " + dayAgo(3)}})
	w.run("--partition", dayAgo(3))
	w.store(files{"n.csv": "n\n5\n"})
	w.run("--to", "filed")
	w.expectOutOfDate(nil)
	w.expectRows("SELECT (FROM named), (FROM aliased), (SELECT sum(n) FROM days), (SELECT sum(n) FROM merged), (FROM filed)", "11,11,11,3,5")
	w.verifies(0, "named unchecked the view", "filed unchecked the view")
}

func TestAReplaceSeesAStoredMacroAndATableThatAStringNames(t *testing.T) {
	t.Parallel()
	const root = " FROM ducklake.main.root"
	w := newWorkspace(t, files{
		"f/p/root.sql":    table("root", "", "SELECT 1 AS n"),
		"f/p/called.sql":  table("called", "", "SELECT ducklake.main.scaled(n) AS n"+root),
		"f/p/aliased.sql": table("aliased", "", "ATTACH 'ducklake' AS dl; SELECT dl.scaled(n) AS n FROM dl.root"),
		"f/p/logged.sql":  table("logged", "append", "SELECT ducklake.main.scaled(n) AS n"+root),
		"f/p/named.sql":   table("named", "", "FROM query_table(['ducklake.main.root', '_wm_target.root'])", "root"),
		"f/p/queried.sql": table("queried", "", "FROM query('SELECT ''ducklake.main.root'' AS text"+root+"')", "root"),
		"f/p/single.sql":  table("single", "", "FROM query_table('ducklake.main.root')"),
	})
	w.ok("query", "--write", "CREATE MACRO scaled(n) AS n * 2")
	w.run()
	w.ok("query", "--write", "CREATE OR REPLACE MACRO scaled(n) AS n * 3")
	w.run()
	w.expectRows("SELECT (FROM called), (FROM aliased), (FROM logged), (SELECT sum(n) FROM named), (FROM queried), (FROM single)", "3,3,2,2,ducklake.main.root,1")
	w.ok("pipeline", "check", "p")
}

package test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/testenv"
)

// printedFix gives the words of the command that a status gives for a script, whose state must have this reason.
func printedFix(t *testing.T, status api.Status, script, state, reason string) []string {
	t.Helper()
	for _, entry := range status.Assets {
		if entry.Script == script && entry.State == state && strings.Contains(strings.Join(entry.Reasons, "; "), reason) {
			return strings.Fields(entry.Fix)[1:]
		}
	}
	t.Fatalf("%s is not %s because %q: %s", script, state, reason, asJSON(status))
	return nil
}

func (w *workspace) failingStatus(folder string) api.Status {
	w.t.Helper()
	return decoded[api.Status](answer{t: w.t, status: http.StatusOK, body: w.exits(1, "pipeline", "status", folder, "--json").stdout.String()})
}

func (s *site) currentStatus() api.Status {
	s.t.Helper()
	return decoded[api.Status](s.request("POST /pipelines/status", `{"folder": "p"}`))
}

func (s *site) awaitFreshFolder() {
	s.t.Helper()
	var status api.Status
	defer func() {
		if !status.OK {
			s.t.Log(asJSON(status))
		}
	}()
	testenv.Eventually(s.t, "the folder is fresh", func() bool { status = s.currentStatus(); return status.OK })
}

func TestEditsOfShapeAreRefusedUntilTheirPrintedCommandHasRun(t *testing.T) {
	t.Parallel()
	const source = "FROM ducklake.main.source"
	const daily = "-- pipeline\n-- partitioned daily\n-- materialize ducklake://main/days\n" + source + " WHERE wm_partition(day) = {partition}"
	const sent = "-- pipeline\n-- on data_upload\n-- materialize ducklake://main/sent\n-- $file (s3object)\nFROM read_csv($file)"
	w := newWorkspace(t, files{
		"f/p/source.sql":   table("source", "", "FROM (VALUES (1, DATE '2026-01-31'), (2, DATE '2026-02-01')) v(id, day)"),
		"f/p/versions.sql": table("versions", "key=id history", source), "f/p/keyed.sql": table("keyed", "key=id", source), "f/p/days.sql": daily,
		"f/p/replaced.sql": table("replaced", "", source), "f/p/merged.sql": table("merged", "key=id,day", source), "f/p/sent.sql": sent, "a.csv": "n\n1\n",
		"f/p/spelled.sql": table("spelled", "key=id,day", source), "f/p/split.sql": table("split", "", source),
		"f/p/resent.sql": strings.Replace(sent, "/sent", "/resent key=n", 1), "b.csv": "n\n2\n",
	})
	w.run("--upload", "sent=a.csv", "--upload", "resent=a.csv")
	w.run("--from", "resent", "--upload", "resent=b.csv")
	w.backfill(0)

	w.write(files{
		"f/p/versions.sql": table("versions", "key=id", source), "f/p/keyed.sql": table("keyed", "key=day", source), "f/p/days.sql": strings.Replace(daily, "daily", "monthly", 1),
		"f/p/replaced.sql": table("replaced", "append", source), "f/p/merged.sql": table("merged", "append", source), "f/p/sent.sql": strings.Replace(sent, "/sent", "/sent append", 1),
		"f/p/spelled.sql": table("spelled", "key=DAY,id history", source), "f/p/resent.sql": strings.Replace(sent, "/sent", "/resent append", 1),
		"f/p/split.sql": strings.NewReplacer("daily", "monthly", "/days", "/split").Replace(daily),
	})
	refusals := []string{
		"f/p/versions.sql:2: ducklake://main/versions keeps history", "f/p/keyed.sql:2: ducklake://main/keyed was merged by key=id",
		"f/p/days.sql:2: ducklake://main/days is partitioned daily",
	}
	w.exits(1, "pipeline", "check").says(append(refusals, "4 errors")...)
	w.exits(1, "pipeline", "run", "p").says(append(refusals, "nothing was run")...)
	w.backfill(1).says(refusals[2])
	w.startRun("--from", "versions", "--full-refresh").expectExit(1).says(refusals[0], "--force")

	status := w.failingStatus("p")
	w.ok(printedFix(t, status, "f/p/versions", api.Blocked, "keeps history")...)
	w.ok(printedFix(t, status, "f/p/keyed", api.Blocked, "merged by")...)
	refresh := printedFix(t, status, "f/p/days", api.Blocked, "partitioned daily")
	if strings.Contains(strings.Join(refresh, " "), "--force") {
		t.Errorf("a change of grain asks for %v", refresh)
	}
	w.ok(refresh...)
	w.ok(printedFix(t, status, "f/p/split", api.Blocked, "is not partitioned")...)
	w.run("--upload", "sent=a.csv", "--upload", "resent=a.csv")
	status = w.failingStatus("p")
	w.ok(printedFix(t, status, "f/p/days", api.Stale, "2026-01 and")...)
	w.ok(printedFix(t, status, "f/p/split", api.Stale, "2026-01 and")...)
	w.ok("pipeline", "status", "p")
	w.expectRows(`SELECT (SELECT count(*) FROM replaced), (SELECT count(*) FROM merged), (SELECT count(*) FROM sent), (SELECT count(*) FROM spelled_current),
		(SELECT count(*) FROM (DESCRIBE versions)), (SELECT string_agg(_wm_partition, '+' ORDER BY id) FROM days),
		(SELECT count(*) FROM resent), (SELECT count(*) FROM split)`, "2,2,1,2,2,2026-01+2026-02,2,2")
}

func TestAChangedTargetIsRefusedUntilItsTableIsRenamedOrRefreshed(t *testing.T) {
	t.Parallel()
	log := func(target string) string { return table(target, "append", "SELECT random() AS n") }
	reader := func(source string) string {
		return table("reader", "append", "SELECT count(*) AS n FROM ducklake.main."+source)
	}
	w := newWorkspace(t, files{
		"millrace.yaml": "lakes: {main: {}, other: {}}", "f/p/log.sql": log("log"), "f/p/reader.sql": reader("log"), "f/p/again.sql": log("again"),
	})
	w.run()
	noError(t, os.Remove(w.path("f/p/again.sql")))
	w.write(files{
		"f/p/log.sql": log("raw.events"), "f/p/reader.sql": reader("raw.events"),
		"f/p/moved.sql": strings.Replace(log("again"), "-- materialize ducklake://main", "-- renamed_from f/p/again\n-- materialize ducklake://other", 1),
	})
	w.exits(1, "pipeline", "run", "p").says("f/p/log.sql:2", "the rows that it has loaded are in ducklake://main/log", "f/p/moved.sql:3", "are in ducklake://main/again")
	status := w.failingStatus("p")
	w.ok(printedFix(t, status, "f/p/log", api.Blocked, "are in ducklake://main/log")...)
	w.ok(printedFix(t, status, "f/p/moved", api.Blocked, "are in ducklake://main/again")...)
	contains(t, w.run("--from", "reader").only("reader").Reason, "already loaded")
	w.run("--from", "log")
	w.exits(1, "ducklake", "release", "main/raw.events").says("f/p/log.sql still makes")
	w.exits(1, "pipeline", "status", "p").says("no script makes it", "millrace ducklake release ducklake://main/again")
	w.ok("ducklake", "release", "ducklake://main/again")
	w.ok("pipeline", "status", "p")
	w.expectRows("SELECT (SELECT count(*) FROM raw.events), (SELECT count(*) FROM reader), (SELECT count(*) FROM again), (SELECT count(*) FROM ducklake.other.again)", "2,2,1,1")
}

func TestWebhooksOnAFleetWaitThroughARenameAndAnEditOfKeys(t *testing.T) {
	f := newFleet(t, files{"f/p/hits.sql": hookTable})
	s := f.site(fleetToken)
	f.startAndDeploy()
	edit := func(line string) {
		f.write(files{"f/p/hits.sql": strings.Replace(hookTable, "hits append", line, 1) + ", $n % 2 AS odd"})
	}
	refused := func(n int) {
		s.request("POST /jobs/run_wait_result/p/f/p/hits", fmt.Sprintf(`{"n": %d}`, n)).is(http.StatusUnprocessableEntity, "millrace pipeline ")
		testenv.Eventually(t, "the request blocks the inbox", func() bool { return strings.Contains(asJSON(s.currentStatus()), "waiting batch") })
	}
	edit("hits key=n")
	f.ok("deploy")
	s.hit("hits", 1, 2)

	// The rename comes first.
	contains(t, f.ok("ducklake", "rename", "hits", "calls"), "Change the name in f/p/hits.sql")
	refused(3)
	edit("calls key=n")
	f.ok("deploy")
	s.awaitCell("SELECT sum(n) FROM calls", "6")

	// The edit comes first.
	edit("visits key=n")
	f.exits(1, "deploy").says("millrace ducklake rename ducklake://main/calls ducklake://main/visits", "nothing was deployed")
	f.ok("deploy", "--force")
	refused(4)
	f.ok(printedFix(t, s.currentStatus(), "f/p/hits", api.Blocked, "are in ducklake://main/calls")...)
	s.awaitCell("SELECT sum(n) FROM visits", "10")
	s.awaitCell("SELECT string_agg(table_name) FROM duckdb_tables() WHERE table_name IN ('hits', 'calls', 'visits')", "visits")

	edit("visits key=odd")
	draft := decoded[api.Draft](s.request("GET /drafts?file=f/p/hits.sql", ""))
	draft.Text = f.read("f/p/hits.sql")
	s.request("PUT /drafts", asJSON(draft)).is(http.StatusUnprocessableEntity, "was merged by key=n")
	f.ok("deploy", "--force")
	refused(5)
	f.exits(1, "pipeline", "replay", "hits", "--since", "1h").says("was merged by key=n")
	f.ok(printedFix(t, s.currentStatus(), "f/p/hits", api.Blocked, "merged by")...)
	s.awaitCell("SELECT list(n ORDER BY n) FROM visits", "[4,5]")
	s.awaitFreshFolder()
}

func TestATableBehindItsWebhooksIsBlockedUntilItsPrintedCommandHasRun(t *testing.T) {
	t.Parallel()
	const versions = "-- pipeline\n-- on webhook\n-- materialize ducklake://main/versions key=id history\n-- $n (integer)\nSELECT 1 AS id, $n AS n"
	s := newWorkspace(t, files{"f/p/hits.sql": hookTable, "f/p/versions.sql": versions}).serve()
	write := func(sql string) {
		s.request("POST /query", asJSON(api.QueryRequest{SQL: sql, Write: true})).is(http.StatusOK)
	}
	undoLast := func(table string) {
		run := decoded[[]struct{ Run string }](s.request("GET /lakes/snapshots?table="+table, ""))[0].Run
		s.request("POST /lakes/restore", asJSON(api.RestoreRequest{Table: table, Before: run})).is(http.StatusOK)
	}
	s.hit("hits", 1, 2)
	for i, c := range []struct {
		reason string
		do     func()
	}{
		{"restored", func() { undoLast("hits") }}, {"dropped", func() { write("DROP TABLE hits") }}, {"emptied", func() { write("DELETE FROM hits") }},
	} {
		c.do()
		s.hit("hits", i+3, i+3)
		s.ok(printedFix(t, s.currentStatus(), "f/p/hits", api.Blocked, c.reason+" behind its stream")...)
		s.awaitCell("SELECT count(*) || ' ' || max(n) || ' ' || count(DISTINCT n) FROM hits", fmt.Sprintf("%d %[1]d %[1]d", i+3))
		s.awaitFreshFolder()
	}

	s.hit("versions", 1, 2)
	undoLast("versions")
	s.hit("versions", 3, 3)
	s.ok(printedFix(t, s.currentStatus(), "f/p/versions", api.Blocked, "restored")...)
	s.awaitCell("SELECT list(DISTINCT n ORDER BY n) || list(n) FILTER (is_current) FROM versions", "[1,2,3,3]")

	// A delete of some rows is one more input, and a restore that is undone has lost nothing.
	write("DELETE FROM hits WHERE n = 1")
	s.hit("hits", 6, 6)
	undoLast("hits")
	undoLast("hits")
	s.awaitFreshFolder()
	write("DELETE FROM hits")
	s.request("POST /lakes/accept-loss", `{"table": "hits"}`).is(http.StatusOK, "emptied")
	s.awaitFreshFolder()

	s.write(files{"f/p/hits.sql": strings.Replace(hookTable, "-- on webhook", "-- on webhook\n-- partitioned monthly", 1)})
	s.process.awaitOutput("f/p/hits.sql:3: ducklake://main/hits is not partitioned")
	s.ok(printedFix(t, s.currentStatus(), "f/p/hits", api.Blocked, "is not partitioned")...)
	s.awaitCell("SELECT count(_wm_partition) FROM hits", "6")
}

func TestTheFirstReleasesTablesAreKnownByTheirRuns(t *testing.T) {
	t.Parallel()
	w := openStored(t, must(filepath.Abs("testdata/stored/1.tar.gz")))
	noError(t, os.Remove(w.path("f/q/hits.sql")))
	w.write(files{
		"f/p/peak.sql": strings.Replace(storedFiles["f/p/peak.sql"], " history", "", 1), "f/p/readings.sql": strings.Replace(storedLoader, "main/readings", "main/levels", 1),
		"f/q/days.sql": strings.Replace(storedFiles["f/q/days.sql"], "daily", "daily tz=Asia/Tokyo", 1),
	})
	w.exits(1, "pipeline", "check").says("ducklake://main/peak keeps history")
	w.exits(1, "pipeline", "run", "p").says("ducklake://main/peak keeps history", "are in ducklake://main/readings")
	status := w.failingStatus("q")
	printedFix(t, status, "f/q/days", api.Blocked, "is partitioned daily tz=UTC")
	w.ok(printedFix(t, status, "f/q/hits", api.Stale, "no script makes it")...)
	if after := asJSON(w.failingStatus("q")); strings.Contains(after, "no script makes it") {
		t.Errorf("the released table is still reported: %s", after)
	}
}

func TestAMirrorThatIsRestoredOrLosesItsHistoryIsMendedByItsPrintedCommand(t *testing.T) {
	t.Parallel()
	versions := captured("versions", "items", "key=id history", "SELECT * FROM trigger_events")
	c := newCapture(t, "CREATE TABLE items (id int PRIMARY KEY, a int); INSERT INTO items VALUES (1, 10)", mirrorOf("items"), versions)
	s := c.serve()
	await := func(want string) {
		s.awaitCell("SELECT (SELECT sum(a) FROM items) || ' ' || (SELECT count(*) FROM versions)", want)
	}
	await("10 1")
	c.exec("UPDATE items SET a = 20")
	await("20 2")
	run := decoded[[]struct{ Run string }](s.request("GET /lakes/snapshots?table=items", ""))[0].Run
	s.request("POST /lakes/restore", asJSON(api.RestoreRequest{Table: "items", Before: run})).is(http.StatusOK)
	c.exec("INSERT INTO items VALUES (2, 1)")
	await("11 3")
	s.ok(printedFix(t, s.currentStatus(), "f/p/items", api.Blocked, "restored behind its stream")...)
	await("21 3")
	s.awaitFreshFolder()

	c.write(versions.with(" history", ""))
	testenv.Eventually(t, "the new copy blocks the inbox", func() bool { return strings.Contains(asJSON(s.currentStatus()), "waiting batch") })
	s.ok(printedFix(t, s.currentStatus(), "f/p/versions", api.Blocked, "keeps history")...)
	await("21 2")
	s.awaitFreshFolder()
}

func TestInputsStayWithATableThroughARestoreAndAMoveOfItsLoader(t *testing.T) {
	t.Parallel()
	loader := func(name, options string) string {
		return table(name, options, "FROM read_csv('s3:///in/*.csv')", "s3:///in/*.csv")
	}
	w := newWorkspace(t, files{"f/p/a.sql": loader("a", "append"), "f/p/k.sql": loader("k", "key=id")})
	<-w.start("pipeline", "run", "p").exited // The files that come after this first look are inputs of their own.
	w.drop("in/a.csv", "1,1")
	w.run()
	w.drop("in/b.csv", "2,2")
	second := w.run().only("a").ID
	_, command, _ := strings.Cut(w.ok("ducklake", "restore", "a", "--before", second), "discarded 1 input; `millrace ")
	command, _, _ = strings.Cut(command, "`")
	contains(t, w.ok("pipeline", "status", "p"), "discarded 1 input")
	contains(t, w.run("--from", "a").only("a").Reason, "the table lacks 1 of the objects")
	w.ok(strings.Fields(command)...)

	noError(t, os.Remove(w.path("f/p/a.sql")))
	w.write(files{"f/p/aa.sql": loader("aa", "append"), "f/p/k.sql": "", "f/p/kk.sql": loader("k", "key=id")})
	w.exits(1, "pipeline", "run", "p").says("f/p/aa.sql:3", "are in ducklake://main/a", "--full-refresh")
	w.ok(printedFix(t, w.failingStatus("p"), "f/p/aa", api.Blocked, "are in ducklake://main/a")...)
	w.run()
	w.ok("pipeline", "replay", "kk", "--since", "1h", "--full-refresh")
	if status := w.ok("pipeline", "status", "p"); strings.Contains(status, "discarded") {
		t.Errorf("the status is %s", status)
	}
	w.expectRows("SELECT (SELECT count(*) FROM aa), (SELECT count(*) FROM k)", "2,2")
}

package test

import (
	"fmt"
	"maps"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/testenv"
)

// move takes pairs of an old and a new name in f/p.
func (w *workspace) move(names ...string) {
	w.t.Helper()
	for pair := range slices.Chunk(names, 2) {
		noError(w.t, os.Rename(w.path("f/p/"+pair[0]), w.path("f/p/"+pair[1])))
	}
}

func TestARenamedScriptKeepsItsCursorInboxAndPast(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, ingestion(pagedExtractor))
	w.write(loaderFailingOn(5))
	w.write(files{"f/p/days.sql": strings.Replace(table("days", "", "SELECT 1 AS n"), "\n", "\n-- partitioned daily\n", 1)})
	w.runFails("--arg", "extract:pages=3")

	// The extractor has the same text, and the loader, which is corrected, the same target.
	w.write(ingestion(pagedExtractor))
	w.move("extract.py", "fetch.py", "events.sql", "load.sql", "days.sql", "daily.sql")
	w.run("--arg", "fetch:pages=4")
	w.expectRows("FROM total", "20,20")
	if loads := w.history().all("load"); len(loads) < 5 {
		t.Errorf("the loader's runs are %+v", loads)
	}

	w.move("fetch.py", "pull.py", "load.sql", "total.tmp", "total.sql", "load.sql", "total.tmp", "total.sql", "daily.sql", "by_day.sql")
	contains(t, w.ok("pipeline", "status", "p"), "f/p/pull", "1 partition")
	w.expectState("f/p/pull", "4")
	w.ok("pipeline", "replay", "total", "--since", "1h", "--full-refresh")
	w.expectRows("SELECT count(*), count(DISTINCT id) FROM events", "20,20")

	noError(t, os.Remove(w.path("f/p/pull.py")))
	rewritten := strings.Replace(pagedExtractor, `"s3:///landing/events.jsonl"`, `"s3:///landing/events.jsonl".strip()`, 1) + "\n\ndef unused():\n    wmill.write_s3_file('s3:///other', b'')\n"
	w.write(files{"f/p/api.py": rewritten})
	w.exits(1, "pipeline", "run", "p").says("f/p/pull is gone, and has a cursor", "renamed_from", "--allow-orphans")
	w.exits(0, "pipeline", "check", "p").says("f/p/pull is gone, and has a cursor", "--allow-orphans")
	w.exits(1, "pipeline", "dev", "--port", "0").says("f/p/pull is gone")
	w.exits(1, "pipeline", "status", "p").says("f/p/pull is gone")
	w.expectState("f/p/pull", "4")
	w.run("--allow-orphans", "--from", "by_day")
	w.write(files{"f/p/api.py": strings.Replace(rewritten, "# pipeline\n", "# pipeline\n# renamed_from f/p/pull\n", 1)})
	w.run("--arg", "api:pages=5")
	w.expectRows("SELECT count(*), count(DISTINCT id) FROM events", "25,25")
}

func TestATableTakesWhatItMissedWhileItHadNoLoader(t *testing.T) {
	t.Parallel()
	loader := func(name string) string {
		return table(name, "append", "SELECT id FROM read_json_auto('"+landed+"')", landed)
	}
	all := files{"f/p/extract.py": pagedExtractor}
	for _, name := range []string{"unmanaged", "emptied", "deleted", "unlisted", "dropped", "released"} {
		all["f/p/"+name+".sql"] = loader(name)
	}
	w := newWorkspace(t, all)
	w.run()
	w.write(files{
		"f/p/unmanaged.sql": strings.Replace(loader("unmanaged"), "-- materialize ducklake://main/unmanaged append\n", "", 1),
		"f/p/unlisted.sql":  strings.Replace(loader("unlisted"), "-- pipeline\n", "", 1),
		"f/p/emptied.sql":   "", "f/p/dropped.sql": "", "f/p/released.sql": "",
	})
	noError(t, os.Remove(w.path("f/p/deleted.sql")))
	w.run("--arg", "extract:pages=3")
	w.ok("query", "--write", "DROP TABLE dropped")
	w.ok("ducklake", "release", "released")
	if status := w.exits(1, "pipeline", "status", "p").stdout.String(); strings.Count(status, "2 inputs are kept for it") != 4 {
		t.Errorf("the status is %s", status)
	}

	w.write(all)
	w.move("deleted.sql", "elsewhere.sql")
	w.run("--arg", "extract:pages=4")
	w.expectRows(`SELECT count(*), count(DISTINCT id), (SELECT count(*) FROM dropped), (SELECT count(*) FROM released)
		FROM (FROM unmanaged UNION ALL FROM emptied UNION ALL FROM deleted UNION ALL FROM unlisted)`, "80,20,5,10")
	w.ok("pipeline", "status", "p")
}

func TestAcceptedWebhooksOutlastARenameAndTheLossOfTheirLoader(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, files{"f/p/hits.sql": hookTable})
	s := w.serve()
	save := func(change func()) {
		deploys := strings.Count(s.process.String(), "Deployed ")
		change()
		testenv.Eventually(t, "the change is deployed", func() bool { return strings.Count(s.process.String(), "Deployed ") > deploys })
	}
	s.request("POST /jobs/run_wait_result/p/f/p/hits", `{"n": 1}`, "Idempotency-Key: first").is(http.StatusOK)
	waiting := s.request("POST /jobs/run/p/f/p/hits?scheduled_in_secs=3600", `{"n": 0}`).is(http.StatusCreated).body
	save(func() { w.move("hits.sql", "clicks.sql") })
	s.request("GET /jobs_u/get/"+waiting, "").is(http.StatusOK, `"QueuedJob"`, "f/p/clicks")
	s.request("POST /jobs/run_wait_result/p/f/p/clicks", `{"n": 1}`, "Idempotency-Key: first").is(http.StatusOK)

	// An editor may take a file away for a moment.
	w.move("clicks.sql", "clicks.tmp")
	s.process.awaitOutput("Not redeployed")
	save(func() {
		w.write(files{"f/p/clicks.sql": strings.Replace(hookTable, "-- materialize ducklake://main/hits append\n", "", 1)})
	})
	for _, n := range []int{2, 3} {
		s.request("POST /jobs/run_wait_result/p/f/p/clicks", fmt.Sprintf(`{"n": %d}`, n)).is(http.StatusOK)
	}
	save(func() { w.write(files{"f/p/clicks.sql": hookTable}) })
	s.awaitCell("SELECT list(n ORDER BY rowid) FROM hits", "[1,2,3]")
}

func TestTheEditorRefusesToOrphanACursor(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, files{"f/p/old.sh": "# pipeline\necho 1\n"})
	s := w.serve()
	w.ok("state", "set", "f/p/old", "7")
	draft := api.Draft{File: "f/p/new.sh", Text: "# pipeline\n# renamed_from f/p/old\necho 2\n"}
	s.request("PUT /drafts", asJSON(draft)).is(http.StatusConflict, "f/p/old seems to have become f/p/new")
	if _, err := os.Stat(w.path(draft.File)); err == nil {
		t.Error("the refused draft was saved")
	}
}

func TestAMovedFolderOfPostgresTriggersCopiesNothingAgain(t *testing.T) {
	t.Parallel()
	content := mirrorOf("items")
	maps.Copy(content, captured("changes", "items", "append", "SELECT id FROM trigger_events"))
	c := newCapture(t, itemsAndFiller, content).serveDev()
	c.insertItems(1, 2)
	c.awaitRows("SELECT count(*) FROM changes", "3")
	c.stop()
	c.insertItems(3, 4)

	c.write(content.with("f/p/", "f/q/"))
	c.move("changes.postgres_trigger.yaml", "log.postgres_trigger.yaml")
	noError(t, os.Rename(c.path("f/p"), c.path("f/q")))
	c.serveDev()
	c.insertItems(5, 5)
	c.awaitSame(itemsInBrief)
	c.awaitRows("SELECT count(*), count(DISTINCT id) FROM changes", "6,6")
	c.db.expect(slotNames, "lake")
}

func TestARenamedBrokerTriggerKeepsItsSessionAndItsTablesPositions(t *testing.T) {
	t.Parallel()
	stream, session := jetStreamChannel(t), mqttChannel(t, testenv.Mosquitto(t), "v5", 1)
	w := newWorkspace(t, stream.loaderFiles("events", eventColumns))
	w.write(session.loaderFiles("readings", eventColumns))
	h := w.startDev()
	h.awaitState("readings", api.TriggerRunning)
	for _, c := range []brokerChannel{stream, session} {
		c.publish(numbered(0, 5)...)
	}
	h.awaitRows("events", 5, 5)
	h.awaitRows("readings", 5, 5)
	w.ok("triggers", "pause", "readings")
	session.publish(numbered(5, 10)...)

	w.move("events.nats_trigger.yaml", "orders.nats_trigger.yaml", "readings.mqtt_trigger.yaml", "sensors.mqtt_trigger.yaml")
	h.awaitState("sensors", api.TriggerPaused)
	w.ok("triggers", "resume", "sensors")
	h.awaitRows("readings", 10, 10)
	w.ok("triggers", "resync", "orders", "--from-start")
	stream.publish(numbered(5, 10)...)
	h.awaitRows("events", 10, 10)
}

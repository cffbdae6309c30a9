package test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/millrace/millrace/internal/testenv"
)

const (
	// latestHook keeps the last value that was sent, so it shows the order of its loads.
	latestHook = "-- pipeline\n-- on webhook\n-- materialize ducklake://main/latest key=k\n-- $n (integer)\nSELECT 1 AS k, $n AS n"
	hitsTotal  = "SELECT count(*) || ' ' || sum(n) AS seen FROM ducklake.main.hits"
)

func (s *site) hit(script string, from, through int) {
	s.t.Helper()
	for n := from; n <= through; n++ {
		s.request("POST /jobs/run_wait_result/p/f/p/"+script, fmt.Sprintf(`{"n": %d}`, n)).is(http.StatusOK)
	}
}

func (w *workspace) saveCatalog() { w.shell("rm -rf saved; cp -a .millrace/lake saved") }

// restoreCatalog takes history back too, which lies beside the catalog.
func (w *workspace) restoreCatalog() { w.shell("rm -r .millrace/lake; cp -a saved .millrace/lake") }

func TestAFleetWhoseCatalogFailsOverLoadsTheLostInputsAgainInTheirOrder(t *testing.T) {
	t.Parallel()
	primary := testenv.OwnPostgres(t, "lake")
	f := newFleetOn(t, counting, testenv.NATS(t), fleetSettings(testenv.S3(t), databaseAt(primary.Address, "lake")))
	topic := kafkaChannel(t, 1)
	f.write(topic.loaderFiles("clicks", eventColumns))
	f.write(files{"f/p/hits.sql": hookTable, "f/p/latest.sql": latestHook, "f/p/seen.sql": table("seen", "", hitsTotal, "hits")})
	site := f.site(fleetToken)
	dispatcher, _ := f.startAndDeploy()
	load := func(from, through, clicks int) {
		site.hit("hits", from, through)
		site.hit("latest", from, through)
		topic.publish(numbered(from-1, through)...)
		f.run()
		site.awaitCell("SELECT count(*) FROM clicks", fmt.Sprint(clicks))
	}
	load(1, 5, 5)
	standby := must(primary.NewStandby())
	noError(t, standby.CatchUp(), standby.Disconnect())
	load(6, 13, 13)

	// The leader is paused, so that the next webhook reaches the new primary before any comparison does.
	dispatcher.signal(syscall.SIGSTOP)
	noError(t, standby.Promote())
	dispatcher.signal(syscall.SIGCONT)
	testenv.Eventually(t, "a webhook is accepted", func() bool {
		return site.request("POST /jobs/run/p/f/p/latest", `{"n": 14}`).status == http.StatusCreated
	})
	site.awaitCell("FROM seen", "13 91")
	f.history("--status", "failed").expect("")
	site.awaitCell("SELECT count(*) || ' ' || count(DISTINCT payload) FROM clicks", "13 13")
	site.awaitCell("SELECT n FROM total", "2")
	testenv.Eventually(t, "nothing is left to load", func() bool {
		return len(f.history("--status", "succeeded").all("latest")) == 14 && len(f.history("--status", "queued").Runs) == 0
	})
	f.expectRows("SELECT n FROM latest", "14")
	f.expectRows(countedIDs, "1 2")
	f.history("--status", "failed").expect("")
	f.ok("ducklake", "verify")
	f.ok("pipeline", "status", "p")
}

func TestARestoredCatalogIsHealedByTheNextRun(t *testing.T) {
	t.Parallel()
	w := newCounting(t, "")
	w.write(files{
		"f/p/hits.sql": hookTable, "f/p/upload.sql": "-- pipeline\n-- on data_upload\n-- materialize ducklake://main/u append\n-- $file (s3object)\nFROM read_csv($file)",
		"f/q/days.sql": "-- pipeline\n-- partitioned daily\n-- materialize ducklake://main/days\nSELECT 1 AS n", "1.csv": "n\n1\n", "2.csv": "n\n2\n",
	})
	load := func(from, through int) {
		s := w.serve()
		s.hit("hits", from, through)
		w.run()
		s.process.kill()
	}
	load(1, 5)
	w.ok("runs", "list")
	w.saveCatalog()
	load(6, 13)
	w.run("--upload", "upload=1.csv")
	w.run("--upload", "upload=2.csv")
	w.ok("pipeline", "backfill", "days", "--start", "2026-01-01", "--end", "2026-01-03")

	// The second time, the commits that made up for the first loss are lost too.
	for _, ids := range []string{"1 2 3 4 5", "1 2 3 4 5 6"} {
		w.restoreCatalog()
		w.exits(1, "ducklake", "verify").says("wait to be loaded again")
		w.exits(1, "pipeline", "status", "p").says("stale")
		w.run()
		w.expectRows(hitsTotal, "13 91")
		w.expectRows(countedIDs, ids)
		w.expectRows("SELECT (SELECT ids FROM total) = (SELECT count(*) FROM events), (SELECT sum(n) FROM u), (SELECT count(*) FROM days)", "true,3,3")
		w.ok("ducklake", "verify")
		w.ok("pipeline", "status", "p")
	}
	if extracts := w.history().all("extract"); len(extracts) != 6 {
		t.Errorf("history has %d runs of the extractor", len(extracts))
	}
}

func TestWhatARestoredCatalogCannotGetBackBlocksItsTable(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, files{
		"f/p/samples.sql": table("samples", "append", "SELECT random() AS n"), "f/p/edited.sql": table("edited", "key=k", "SELECT 1 AS k"),
		"f/p/whole.sql": table("whole", "", "SELECT random() AS n"),
	})
	w.run()
	w.saveCatalog()
	w.run()
	w.ok("query", "--write", "INSERT INTO edited VALUES (2)")
	w.restoreCatalog()
	w.run()
	w.exits(1, "pipeline", "status", "p").says("blocked", "ducklake://main/samples is incomplete", "whose input was not kept", "which was made by hand")
	w.exits(1, "ducklake", "verify").says("millrace ducklake accept-loss ducklake://main/edited")

	// The files of the lost commits may hold the only copy of their rows.
	ageLake(t, w.path(".millrace/storage/lake"), w.path(".millrace/lake/main.sqlite"))
	w.exits(0, "ducklake", "maintain").says(" 0 files removed", "may be the only copy")

	w.exits(1, "ducklake", "accept-loss", "whole").says("is not blocked")
	w.ok("ducklake", "accept-loss", "edited")
	w.exits(1, "pipeline", "status", "p")
	w.run("--from", "samples", "--full-refresh")
	w.ok("pipeline", "status", "p")
	w.ok("ducklake", "verify")
}

func TestACatalogRestoredFromBeforeWhatIsKeptBlocksItsTables(t *testing.T) {
	t.Parallel()
	for gone, says := range map[string]string{
		"_millrace/journal/default/*": "further than the runs that are kept", "lake/main/main/events/*": "is gone from the storage",
	} {
		w := newCounting(t, "")
		w.run()
		w.saveCatalog()
		w.run()
		for _, name := range must(filepath.Glob(w.path(".millrace/storage/" + gone))) {
			noError(t, os.Remove(name))
		}
		w.restoreCatalog()
		w.exits(1, "pipeline", "status", "p").says("ducklake://main/events is incomplete", says)
	}
}

func TestACatalogsVersionAndTriggersAreCheckedAtStartAndByDoctor(t *testing.T) {
	t.Parallel()
	for name, drop := range map[string]string{"sqlite": "DROP TRIGGER millrace_receipt", "postgres": "DROP TRIGGER millrace_receipt ON ducklake_snapshot_changes"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			catalog := filepath.Join(t.TempDir(), "main.sqlite")
			if name == "postgres" {
				catalog = testenv.Postgres(t)
			}
			w := newCounting(t, fmt.Sprintf("lakes: {main: {catalog: %q}}", catalog))
			w.run()
			w.ok("doctor")
			execCatalog(t, catalog, drop)
			w.exits(1, "doctor").says("lacks millrace_receipt")
			w.startRun().expectExit(0).says("lacks millrace_receipt")
			contains(t, w.run("--from", "events").only("events").Reason, "already loaded")
			w.expectRows(countedIDs, "1 2")
			w.ok("doctor")

			execCatalog(t, catalog, "UPDATE ducklake_metadata SET value = '7.0' WHERE key = 'version'")
			for _, command := range []string{"doctor", "pipeline run p"} {
				w.exits(1, strings.Fields(command)...).says("the catalog is of DuckLake 7.0")
			}
			w.expectState("extract", "2")
		})
	}
}

func TestAMigratedLakeRestoresToACommitOfTheFirstFormat(t *testing.T) {
	t.Parallel()
	w := openStored(t, must(filepath.Abs("testdata/stored/1.tar.gz")))
	loads := w.history("--status", "succeeded").all("readings")
	w.ok("ducklake", "restore", "readings", "--before", loads[0].ID)
	w.expectRows("SELECT n FROM readings", "1")
}

func TestATableThatARestoreRemovedStaysBlockedWhenARunMakesItAgain(t *testing.T) {
	t.Parallel()
	w := newCounting(t, "lakes: {main: {}, other: {}}")
	w.run()
	w.shell("cp -a .millrace/lake/main.sqlite* .")
	w.write(files{
		"f/p/samples.sql": table("samples", "append", "SELECT random() AS n"),
		"f/p/totals.sql":  "-- pipeline\n-- on ducklake://main/total\n-- materialize ducklake://other/totals append\nFROM ducklake.main.total",
	})
	w.run()
	w.shell("rm .millrace/lake/main.sqlite*; cp -a main.sqlite* .millrace/lake")
	w.run()
	w.exits(1, "ducklake", "verify").says("ducklake://main/samples is incomplete", "ducklake://other/totals is incomplete")
}

func TestALostWebhookThatCannotBeLoadedAgainBlocksItsTable(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, files{"f/p/hits.sql": hookTable})
	send := func(n int) {
		s := w.serve()
		s.hit("hits", n, n)
		s.process.kill()
	}
	send(1)
	w.saveCatalog()
	send(2)
	w.restoreCatalog()
	w.write(files{"f/p/hits.sql": hookTable + " WHERE CASE WHEN $n = 2 THEN error('not this one') ELSE true END"})
	w.ok("deploy")
	send(3)
	w.exits(1, "pipeline", "status", "p").says("ducklake://main/hits is incomplete", "did not make it again")
	newContract(w.serve()).call("POST /lakes/accept-loss", `{"table": "hits"}`)
	w.ok("pipeline", "status", "p")
}

func TestNewRowsWaitForThoseThatASQLiteCatalogHasLostUnderDev(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, files{"f/p/latest.sql": latestHook})
	s := w.serve()
	s.hit("latest", 1, 2)
	catalog, saved := w.path(".millrace/lake/main.sqlite"), w.path("saved.sqlite")
	backUp := func(from, to string) {
		w.shell(`python3 -c 'import sqlite3, sys; sqlite3.connect(sys.argv[1]).backup(sqlite3.connect(sys.argv[2]))' "$@"`, from, to)
	}
	backUp(catalog, saved)
	s.hit("latest", 3, 4)
	w.ok("ducklake", "verify")
	backUp(saved, catalog)
	s.hit("latest", 5, 5)
	w.ok("ducklake", "verify")
	w.expectRows("SELECT n FROM latest", "5")
}

func TestAFleetWaitsForTheRestoreOfItsEmptiedCatalog(t *testing.T) {
	f := newFleet(t, counting)
	dispatcher, worker := f.startAndDeploy()
	f.run()
	worker.kill()
	terminate(dispatcher)
	stores, _, _ := strings.Cut(f.config, "lakes:")
	empty := testenv.Postgres(t)
	f.config = stores + fmt.Sprintf("lakes: {main: {catalog: %q}}", empty)
	waiting := f.launchDispatcher()
	waiting.awaitOutput("is empty, although the lake main has had one")
	execCatalog(t, empty, "CREATE TABLE ducklake_metadata (); DROP TABLE ducklake_metadata")
	waiting.kill()
	f.dispatcher("--take-over")
	f.worker("w", "default")
	f.run()
	f.expectRows(countedIDs, "1 2")
}

func TestALoaderThatIsRenamedOrRemovedForAWhileMakesUpForARestore(t *testing.T) {
	t.Parallel()
	w := newCounting(t, "")
	w.run()
	w.saveCatalog()
	w.run()
	w.restoreCatalog()
	w.shell("mv f/p/events.sql f/p/renamed.sql")
	w.run()
	w.expectRows(countedIDs, "1 2 3")
	w.restoreCatalog()
	w.shell("mv f/p/renamed.sql .")
	w.run("--allow-orphans")
	w.exits(1, "pipeline", "status", "p").says("3 inputs are kept")
	w.shell("mv renamed.sql f/p/back.sql")
	w.run()
	w.expectRows(countedIDs, "1 2 3 4 5")
}

func TestAFleetWhoseLogHasLostItsTailStopsBeforeItDoublesAnAppend(t *testing.T) {
	f := newFleet(t, counting)
	dispatcher, worker := f.startAndDeploy()
	f.run()
	f.ok("ducklake", "verify")
	worker.kill()
	terminate(dispatcher)
	// The catalog names a later position than the log's, as it does when the log has lost the records of a load.
	catalog := regexp.MustCompile(`postgres://[^"]+`).FindString(f.config)
	execCatalog(t, catalog, `UPDATE millrace_format SET binding = replace(binding, '"position":', '"position":1')`)
	f.launchDispatcher().expectExit(1).says("has been loaded further than the event log", "--take-over")
	f.dispatcher("--take-over")
	f.expectRows(countedIDs, "1")
}

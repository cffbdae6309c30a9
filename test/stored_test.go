package test

import (
	"database/sql"
	"flag"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	_ "modernc.org/sqlite"
)

var storeAs = flag.String("stored.write", "", "write what this version stores to testdata/stored/<n>.tar.gz and fleet-<n>.tar.gz")

const storedLoader = `-- pipeline
-- on s3:///readings/batch.jsonl
-- materialize ducklake://main/readings append
-- data_test not_null level
SELECT n, level FROM read_json('s3:///readings/batch.jsonl', columns = {n: 'INTEGER', level: 'INTEGER'})`

// storedFiles use each stored format that needs no other server. The third batch fails its test.
var storedFiles = files{
	"millrace.yaml": "retention: {runs: 20000d, snapshots: 20000d}\n",
	"f/p/extract.py": `
# pipeline
import json, wmill
def main():
    n = (wmill.get_state() or 0) + 1
    wmill.write_s3_file("s3:///readings/batch.jsonl", json.dumps({"n": n, "level": None if n == 3 else n * 10}).encode())
    wmill.set_state(n)
    print("batch", n)
    return wmill.get_variable("f/p/unit") + str(len(wmill.get_variable("f/p/key")))`,
	"f/p/readings.sql": storedLoader,
	"f/p/peak.sql":     table("peak", "key=gauge history", "SELECT 'weir' AS gauge, max(level) AS level FROM ducklake.main.readings"),
	"f/q/days.sql":     "-- pipeline\n-- partitioned daily\n-- materialize ducklake://main/days\nSELECT 1 AS n",
	"f/q/count.sh":     "# pipeline\n# volume: tally t\necho x >> t/n; wc -l < t/n | tr -d ' '",
	"f/q/hits.sql":     "-- pipeline\n-- on webhook\n-- materialize ducklake://main/hits append\n-- $n (text)\nSELECT $n::INTEGER AS n",
}

// runStoredFiles gives each of them a past, but for the webhook.
func runStoredFiles(w *workspace) {
	launch(w.t, w.dir, w.env, "/bin/sh", "-c", `echo cm | "$0" variable set f/p/unit && echo unseen | "$0" variable set f/p/key --secret`, binDir+"/millrace").expectExit(0)
	w.run()
	w.run()
	w.ok("pipeline", "backfill", "days", "--start", "2026-01-01", "--end", "2026-01-02")
	w.ok("pipeline", "run", "q", "--from", "count")
	w.runFails()
}

func callStoredWebhook(s *site) {
	s.request("POST /jobs/run_wait_result/p/f/q/hits", `{"n": "1"}`).is(http.StatusOK)
	s.request("POST /jobs/run_wait_result/p/f/q/hits", `{"n": "two"}`).is(http.StatusUnprocessableEntity)
}

// storeWorkspace ends with a kill, so that the log holds more than the last checkpoint.
func storeWorkspace(t *testing.T, archive string) {
	w := &workspace{t: t, dir: t.TempDir()}
	w.write(storedFiles)
	runStoredFiles(w)
	s := w.serve()
	w.ok("tokens", "create", "reader", "--scope", "read", "--server", s.url)
	callStoredWebhook(s)
	s.process.kill()
	// The POSIX format keeps times whole, and those identify objects.
	launch(t, w.dir, nil, "/usr/bin/env", "tar", "--format=posix", "--owner=0", "--group=0", "--numeric-owner",
		"--exclude=./.millrace/work", "--exclude=./.millrace/address.json", "-czf", archive, ".").expectExit(0)
}

func openStored(t *testing.T, archive string) *workspace {
	w := newWorkspace(t, files{"README": ""})
	launch(t, w.dir, nil, "/usr/bin/env", "tar", "-xzf", archive).expectExit(0)
	return w
}

// storedArchives are never changed once their version is released.
func storedArchives(t *testing.T) []string {
	archives := must(filepath.Glob(must(filepath.Abs("testdata/stored/[0-9]*.tar.gz"))))
	if len(archives) == 0 {
		t.Fatal("no workspace is stored")
	}
	return archives
}

func TestAStoredWorkspaceOpensWholeAndCarriesOn(t *testing.T) {
	t.Parallel()
	if *storeAs != "" {
		storeWorkspace(t, must(filepath.Abs("testdata/stored/"+*storeAs+".tar.gz")))
	}
	for _, archive := range storedArchives(t) {
		t.Run(filepath.Base(archive), func(t *testing.T) {
			w := openStored(t, archive)
			resumeStored(t, w, w.write)
			contains(t, w.ok("tokens", "list", "--server", w.serve().url), "reader")
		})
	}
}

// resumeStored checks what storedFiles have left, and goes on from there. edit makes a change of the files take effect.
func resumeStored(t *testing.T, w *workspace, edit func(files)) {
	w.expectState("extract", "3")
	w.expectRows("SELECT n FROM readings ORDER BY n", "1 2")
	past := w.history()
	if extracts := past.all("extract"); len(extracts) != 3 || len(past.all("hits")) != 2 {
		t.Fatalf("the past runs are %+v", past.Runs)
	}
	contains(t, w.ok("runs", "logs", past.all("extract")[2].ID), "batch 1")
	w.exits(1, "pipeline", "status", "p").says("blocked")
	w.ok("ducklake", "verify")

	// The held version is loaded, though the next run overwrites its key.
	edit(files{"f/p/readings.sql": strings.Replace(storedLoader, "n, level", "n, coalesce(level, 0) AS level", 1)})
	w.run().only("extract").expectResult(t, `"cm6"`)
	w.expectRows("SELECT n || ':' || level FROM readings ORDER BY n", "1:10 2:20 3:0 4:40")
	w.expectRows("SELECT level || ':' || is_current FROM peak ORDER BY level", "10:false 20:false 40:true")
	// The receipts still know every version.
	w.ok("pipeline", "replay", "readings", "--since", "2026-01-01")
	w.expectRows("SELECT count(*) FROM readings", "4")

	backfill := w.exits(0, "pipeline", "backfill", "days", "--start", "2026-01-01", "--end", "2026-01-03", "--json").runs()
	if got := backfill.only("days"); got.Partition != "2026-01-03" {
		t.Errorf("the backfill ran %+v", got)
	}
	w.exits(0, "pipeline", "run", "q", "--from", "count", "--json").runs().only("count").expectResult(t, `"2"`)
	edit(files{"f/q/hits.sql": strings.Replace(storedFiles["f/q/hits.sql"], "$n::INTEGER", "length($n)::INTEGER", 1)})
	w.ok("runs", "retry", past.all("hits")[0].ID)
	w.expectRows("SELECT n FROM hits ORDER BY n", "1 3")
}

func TestWhatALaterVersionStoredIsRefusedAndLeftAlone(t *testing.T) {
	t.Parallel()
	const later = `{"format": 99, "position": "of another shape"}`
	w := openStored(t, storedArchives(t)[0])
	w.ok("deploy")
	refused := func(command string) {
		t.Helper()
		w.exits(1, strings.Fields(command)...).says("it has format 99", "fix: upgrade Millrace")
	}
	for _, c := range [][2]string{
		{"checkpoints/default/*", "runs list"}, {"deployments/default/*", "runs retry " + w.history().all("readings")[0].ID},
		{"values/default/*/*", "pipeline run p --to extract"}, {"volumes/default/*/manifest*", "pipeline run q --from count"},
	} {
		before := map[string][]byte{}
		for _, name := range must(filepath.Glob(w.path(".millrace/storage/_millrace/" + c[0]))) {
			before[name] = must(os.ReadFile(name))
			w.write(files{must(filepath.Rel(w.dir, name)): later})
		}
		refused(c[1])
		for name, content := range before {
			if now := must(os.ReadFile(name)); string(now) != later {
				t.Errorf("%s became %s", name, now)
			}
			w.write(files{must(filepath.Rel(w.dir, name)): string(content)})
		}
	}
	for file, update := range map[string]string{"history": "UPDATE millrace_history_format SET format = ?", "main": "UPDATE millrace_format SET version = ?"} {
		db := must(sql.Open("sqlite", w.path(".millrace/lake/"+file+".sqlite")))
		must(db.Exec(update, 99))
		refused("pipeline backfill days --start 2026-02-01 --end 2026-02-01")
		must(db.Exec(update, map[string]int{"history": 1, "main": 2}[file]))
		_ = db.Close()
	}
	w.expectRows("SELECT count(*) FROM days", "2")
	w.write(files{".millrace/storage/_millrace/tokens/default/later": later})
	refused("tokens list --server " + w.serve().url)
}

func TestADamagedBatchIsNotLoadedUntilItIsRestored(t *testing.T) {
	t.Parallel()
	w := openStored(t, storedArchives(t)[0])
	w.write(files{"f/q/hits.sql": strings.Replace(storedFiles["f/q/hits.sql"], "$n::INTEGER", "count(*)::INTEGER", 1) + " FROM trigger_events"})
	flipABit := func() {
		for _, name := range must(filepath.Glob(w.path(".millrace/storage/_millrace/batches/default/*/*"))) {
			content := must(os.ReadFile(name))
			content[40] ^= 1
			noError(t, os.WriteFile(name, content, 0o600))
		}
	}
	flipABit()
	w.exits(1, "runs", "retry", w.history().all("hits")[0].ID).says("does not match its checksum", "fix: restore _millrace/batches/default/")
	flipABit()
	w.ok("runs", "retry", w.history().all("hits")[0].ID)
	w.expectRows("SELECT n FROM hits", "1 1")
}

package test

import (
	"database/sql"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"testing"

	"github.com/millrace/millrace/internal/testenv"
)

func TestAStreamsPastGoesOnceNoReaderOrKeptRunNeedsIt(t *testing.T) {
	t.Parallel()
	const settings = "lakes: {main: {}, marts: {}}\nretention: {snapshots: 1h, runs: %s}\n"
	w := newWorkspace(t, files{
		"millrace.yaml": fmt.Sprintf(settings, "1d"), "f/p/hits.sql": hookTable + " WHERE $n > 0 OR error('bad')",
		"f/p/total.sql": "-- pipeline\n-- mute all\n-- materialize ducklake://marts/total refresh=incremental\nSELECT n FROM ducklake.main.hits",
	})
	s := w.serve()
	s.hit("hits", 1, 2)
	s.run("--from", "total")
	s.hit("hits", 3, 8)
	s.request("POST /jobs/run_wait_result/p/f/p/hits", `{"n": 0}`).is(http.StatusUnprocessableEntity)

	db := must(sql.Open("sqlite", w.path(".millrace/lake/main.sqlite")+"?_pragma=busy_timeout(10000)"))
	defer db.Close()
	cell := func(query string) (value string) {
		noError(t, db.QueryRow(query).Scan(&value))
		return value
	}
	must(db.Exec("UPDATE ducklake_snapshot SET snapshot_time = datetime('now', '-2 days') || '+00'"))
	s.exits(0, "ducklake", "maintain", "main").says("2 snapshots expired")
	s.run("--from", "total")
	s.exits(0, "ducklake", "maintain", "main").says("6 snapshots expired")
	s.process.interrupt()

	w.write(files{"millrace.yaml": fmt.Sprintf(settings, "1s")})
	s = w.serve()
	testenv.Eventually(t, "the receipts are pruned", func() bool {
		return cell("SELECT count(*) || ' ' || sum(inserted) || ' ' || max(sequence) FROM millrace_receipts") == "3 8 8"
	})
	if batches := must(fs.Glob(os.DirFS(w.dir), ".millrace/storage/_millrace/batches/*/*/*")); len(batches) != 1 {
		t.Errorf("only the failed run's request should be kept, but these are: %v", batches)
	}
	s.hit("hits", 9, 9)
	s.awaitCell("SELECT count(*) || ' ' || sum(n) FROM hits", "9 45")
}

package test

import (
	"database/sql"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/millrace/millrace/internal/testenv"
)

func TestAStreamsFilesAreCompactedByDefault(t *testing.T) {
	t.Parallel()
	s := newWorkspace(t, files{
		"f/p/hits.sql": hookTable, "f/p/daily.sql": "-- pipeline\n-- mute all\n-- materialize ducklake://main/daily append\nSELECT count(*) AS n FROM ducklake.main.hits",
	}).serve()
	for i := range 100 {
		s.request("POST /jobs/run/p/f/p/hits", fmt.Sprintf(`{"n": %d}`, i)).is(http.StatusCreated)
	}
	contains(t, s.await("upkeep", "succeeded").Reason, "100 files became 1")
	s.awaitCell("SELECT count(*) || ' ' || sum(n) || ' ' || count(DISTINCT filename) FROM hits", "100 4950 1")

	s.request("POST /jobs/run_wait_result/p/f/p/hits", `{"n": 0}`).is(http.StatusOK)
	s.run("--from", "daily")
	s.exits(0, "ducklake", "maintain").says("2 files became 1")
	contains(t, s.run("--from", "daily").only("daily").Reason, "already loaded")
}

func TestMaintainRemovesOnlyWhatNothingNeedsAndVerifyNamesWhatIsDamaged(t *testing.T) {
	t.Parallel()
	catalog := testenv.Postgres(t)
	w := newWorkspace(t, files{
		"millrace.yaml": fmt.Sprintf("lakes:\n  main: {catalog: %q}\nretention: {snapshots: 8h, files: 3h}", catalog), "f/p/t.sql": table("t", "", "SELECT random() AS n"),
	})
	for range 3 {
		w.run()
	}
	db := must(sql.Open("pgx", catalog))
	defer db.Close()
	must(db.Exec(`UPDATE ducklake_snapshot SET snapshot_time = now() - interval '9 hours' WHERE snapshot_id <= 2;
		UPDATE millrace_format SET created_at = created_at - 7 * 86400`))
	const folder = ".millrace/storage/lake/main/"
	stray := func(name string, days int) string {
		w.write(files{folder + name: "stray"})
		then := time.Now().AddDate(0, 0, -days)
		noError(t, os.Chtimes(w.path(folder+name), then, then))
		return name
	}
	named := func(digit string) string { return "main/t/ducklake-" + strings.Repeat(digit, 36) + ".parquet" }
	// These are of a write that is still open, of an earlier lake, and of someone else.
	spared := []string{stray(named("1"), 0), stray(named("2"), 30), stray("main/t/mine.parquet", 3)}
	stray(named("3"), 3)
	w.exits(0, "ducklake", "maintain", "--json").runs().only("upkeep").expectResult(t,
		`{"main": {"files_replaced": 0, "files_written": 0, "snapshots_expired": 2, "files_removed": 0, "orphans_removed": 1}}`)
	must(db.Exec(`UPDATE ducklake_files_scheduled_for_deletion SET schedule_start = now() - interval '2 hours'`))
	w.exits(0, "ducklake", "maintain").says(" 0 files removed")
	must(db.Exec(`UPDATE ducklake_files_scheduled_for_deletion SET schedule_start = now() - interval '4 hours'`))
	spared = append(spared, stray(named("4"), 3), stray("_catalog-OTHER", 0))
	w.exits(0, "ducklake", "maintain", "main").says("1 files removed", "another catalog has used its folder")
	for _, name := range spared {
		must(os.Stat(w.path(folder + name)))
	}
	w.expectRows("SELECT count(*) FROM t AT (VERSION => 2)", "1")
	contains(t, w.ok("ducklake", "verify"), "main: 2 files", "0 damaged")

	live := filepath.Base(w.rows("SELECT filename FROM t"))
	w.write(files{folder + "main/t/" + live: ""})
	w.exits(1, "ducklake", "verify").says("main.t: lake/main/main/t/"+live+" has 0 bytes, and should have", "fix:")
	w.exits(1, "ducklake", "verify", "other").says("other")
}

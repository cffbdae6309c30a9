package test

import (
	"database/sql"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/testenv"
)

// counting lands one more number with each run.
var counting = files{
	"f/p/extract.py": `
# pipeline
import json, wmill
def main():
    n = (wmill.get_state() or 0) + 1
    wmill.write_s3_file("s3:///landing/events.jsonl", json.dumps({"id": n}).encode())
    wmill.set_state(n)`,
	"f/p/events.sql": ingestion("")["f/p/events.sql"],
	"f/p/total.sql":  ingestion("")["f/p/total.sql"],
}

const countedIDs = "SELECT id FROM events ORDER BY id"

func newCounting(t *testing.T, settings string) *workspace {
	w := newWorkspace(t, counting)
	w.write(files{"millrace.yaml": settings})
	return w
}

func (w *workspace) shell(script string, args ...string) {
	w.t.Helper()
	launch(w.t, w.dir, nil, "/bin/sh", append([]string{"-ec", script, "sh"}, args...)...).expectExit(0)
}

// copied is the workspace after `cp -a`, or after another command that takes the two folders.
func (w *workspace) copied(command string) *workspace {
	other := &workspace{t: w.t, dir: filepath.Join(w.t.TempDir(), "other")}
	w.shell(command+` "$1" "$2"`, w.dir, other.dir)
	return other
}

// folderState gives the size and the time of every file.
func folderState(t *testing.T, root string) map[string]string {
	state := map[string]string{}
	noError(t, filepath.WalkDir(root, func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			info := must(entry.Info())
			state[name] = fmt.Sprint(info.Size(), info.ModTime())
		}
		return err
	}))
	return state
}

func expectUntouched(t *testing.T, root string, act func()) {
	t.Helper()
	before := folderState(t, root)
	act()
	if after := folderState(t, root); !maps.Equal(before, after) {
		t.Fatalf("%s was changed\nbefore: %v\nafter:  %v", root, before, after)
	}
}

// ageLake makes all that a lake has old enough for maintenance to take as orphaned.
func ageLake(t *testing.T, folder, catalog string) {
	then := time.Now().AddDate(0, 0, -3)
	for name := range folderState(t, folder) {
		noError(t, os.Chtimes(name, then, then))
	}
	execCatalog(t, catalog, "UPDATE millrace_format SET created_at = created_at - 7 * 86400")
}

func execCatalog(t *testing.T, catalog, statement string) {
	t.Helper()
	driver := "sqlite"
	if strings.HasPrefix(catalog, "postgres") {
		driver = "pgx"
	}
	db := must(sql.Open(driver, catalog))
	noError(t, errOf(db.Exec(statement)), db.Close())
}

func TestACopyOfAWorkspaceReadsAndLeavesTheOriginalsStorageAlone(t *testing.T) {
	t.Parallel()
	storage := t.TempDir()
	original := newCounting(t, fmt.Sprintf("storages: {default: {path: %q}}", storage))
	original.run()
	duplicate := original.copied("cp -a")
	refused := func(command ...string) {
		t.Helper()
		duplicate.exits(1, command...).says("is a copy of that", "millrace take-over")
	}
	expectUntouched(t, storage, func() { refused("pipeline", "run", "p") })
	for range 3 {
		original.run()
	}
	ageLake(t, filepath.Join(storage, "lake"), duplicate.path(".millrace/lake/main.sqlite"))
	expectUntouched(t, storage, func() {
		duplicate.expectRows("SELECT 1", "1")
		duplicate.expectRows(countedIDs, "1")
		for _, command := range []string{"runs list", "triggers list", "ducklake snapshots", "pipeline run p --dry-run"} {
			duplicate.ok(strings.Fields(command)...)
		}
		for _, command := range []string{"ducklake maintain", "pipeline run p", "state set extract 9", "pipeline dev --port 0", "pipeline status p", "doctor"} {
			refused(strings.Fields(command)...)
		}
		refused("query", "--write", "DELETE FROM events")
		duplicate.exits(1, "query", "CALL ducklake_delete_orphaned_files('ducklake', cleanup_all => true)")
	})
	original.run()
	original.expectRows(countedIDs, "1 2 3 4 5")
	original.ok("ducklake", "verify")

	// Each that takes over carries on from the other, and loads what its own catalog lacks.
	duplicate.ok("take-over")
	duplicate.run()
	duplicate.expectRows(countedIDs, "1 2 3 4 5 6")
	original.exits(1, "pipeline", "run", "p").says("millrace take-over")
	original.ok("take-over")
	original.run()
	original.expectRows(countedIDs, "1 2 3 4 5 6 7")
	original.expectRows("FROM total", "7,7")
}

func TestACopyAtTheOriginalsOwnPathIsKnownByWhatItsCatalogLacks(t *testing.T) {
	t.Parallel()
	storage := t.TempDir()
	w := newCounting(t, fmt.Sprintf("storages: {default: {path: %q}}", storage))
	w.run()
	w.shell("cp -a .millrace saved")
	w.run()
	w.shell("rm -r .millrace; mv saved .millrace")
	expectUntouched(t, storage, func() {
		w.exits(1, "ducklake", "maintain").says("another copy of this workspace has written it", "millrace take-over")
	})
}

func TestOnlyTheCatalogThatAFolderBelongsToDeletesInIt(t *testing.T) {
	t.Parallel()
	first, second := testenv.Postgres(t), testenv.Postgres(t)
	for name, c := range map[string]struct {
		catalog, other string
		duplicate      func(*workspace)
	}{
		"sqlite": {"own.sqlite", "copy.sqlite", func(w *workspace) { w.shell("cp own.sqlite copy.sqlite") }},
		"postgres": {first, second, func(w *workspace) {
			postgresTool(w.t, "pg_dump", "--format=custom", "--file", w.path("dump"), first)
			postgresTool(w.t, "pg_restore", "--no-owner", "--exit-on-error", "--dbname", second, w.path("dump"))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorkspace(t, files{"millrace.yaml": fmt.Sprintf("lakes: {main: {catalog: %q}}", c.catalog), "f/p/t.sql": table("t", "append", "SELECT 1 AS n")})
			w.run()
			c.duplicate(w)
			w.run()
			other := c.other
			if name == "sqlite" {
				other = w.path(other)
			}
			ageLake(t, w.path(".millrace/storage/lake"), other)
			// A workspace id of its own gives the copy its own log, and still no right to the folder.
			for _, id := range []string{"default", "trial"} {
				w.write(files{"copy.yaml": fmt.Sprintf("workspace: %s\nlakes: {main: {catalog: %q}}", id, c.other)})
				expectUntouched(t, w.path(".millrace/storage"), func() {
					w.exits(1, "ducklake", "maintain", "--config", "copy.yaml").says("is a copy of that")
				})
			}
			w.expectRows("SELECT sum(n) FROM t", "2")
			w.ok("ducklake", "maintain")
		})
	}
}

func TestACopyOfTheFolderAloneCannotWriteTheSharedCatalog(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, files{"millrace.yaml": fmt.Sprintf("lakes: {main: {catalog: %q}}", testenv.Postgres(t)), "f/p/t.sql": table("t", "append", "SELECT 1 AS n")})
	w.run()
	w.copied("cp -a").exits(1, "pipeline", "run", "p").says("keeps its files in", "millrace take-over")
	w = w.copied("mv")
	w.run()
	w.expectRows("SELECT sum(n) FROM t", "2")
}

func TestASelfContainedWorkspaceIsCopiedAndMovedWhole(t *testing.T) {
	t.Parallel()
	w := newCounting(t, "")
	w.run()
	for _, other := range []*workspace{w.copied("cp -a"), w.copied("mv")} {
		other.run()
		other.expectRows(countedIDs, "1 2")
		other.ok("ducklake", "maintain")
	}
}

func TestCheckoutsThatShareTheirStoresTakeTurns(t *testing.T) {
	t.Parallel()
	settings := sharedSettings(t)
	checkout := func() *workspace {
		w := newCounting(t, settings)
		// Each seals the deployment with a key of its own.
		w.write(files{"f/p/db.resource.yaml": "resource_type: postgresql\nvalue: {password: hunter2}\n"})
		return w
	}
	a, b := checkout(), checkout()
	a.run()
	b.run()
	a.expectState("extract", "2")
	c := a.copied("cp -a")
	for _, w := range []*workspace{a, c, b, checkout()} {
		if p := w.startRun().expectExit(0); strings.Contains(p.stderr.String(), "event log") {
			t.Errorf("an ordinary turn warns: %s", p)
		}
	}
	b.expectRows(countedIDs, "1 2 3 4 5 6")

	dev := a.serve()
	waiting := b.startRun()
	waiting.awaitOutput("Waiting for the checkout")
	b.expectRows("SELECT count(*) FROM events", "6")
	a.run()
	dev.process.signal(syscall.SIGINT)
	waiting.expectExit(0)
	a.expectRows(countedIDs, "1 2 3 4 5 6 7 8")
	a.ok("pipeline", "status", "p")
}

func TestACheckoutCarriesOnFromOneThatWasKilled(t *testing.T) {
	t.Parallel()
	settings := sharedSettings(t)
	a, b := newCounting(t, settings), newCounting(t, settings)
	dev := a.serve()
	a.run()
	a.run()
	dev.process.kill()
	b.run()
	a.run()
	a.expectRows(countedIDs, "1 2 3 4")
}

func TestACheckoutTakesOverFromAFleetOnlyWhenAsked(t *testing.T) {
	f := newFleet(t, counting)
	checkout := newCounting(t, f.config)
	dispatcher, _ := f.startAndDeploy()
	f.run()
	refused := func() {
		t.Helper()
		checkout.exits(1, "pipeline", "run", "p").says("belongs to a fleet", "--server", "millrace take-over")
	}
	refused()
	checkout.expectRows(countedIDs, "1")
	f.run()
	terminate(dispatcher)
	refused()

	checkout.ok("take-over")
	checkout.run()
	f.launchDispatcher().expectExit(1).says("taken over by another event log", "--take-over")
	f.dispatcher("--take-over")
	f.run()
	f.expectRows(countedIDs, "1 2 3 4")
}

func TestSettingsWithAnotherCatalogDoNotTakeProductionsCursor(t *testing.T) {
	t.Parallel()
	w := newCounting(t, "")
	w.write(files{"dev.yaml": "lakes: {main: {catalog: dev.sqlite, path: lake/dev}}", "own.yaml": "workspace: dev\nlakes: {main: {catalog: own/dev.sqlite, path: lake/dev}}"})
	w.run()
	w.run()
	w.runFails("--config", "dev.yaml").expect("")
	w.exits(1, "pipeline", "run", "p", "--config", "dev.yaml").says("belong with another catalog", "a default storage of their own")
	w.run("--config", "own.yaml")
	w.run()
	w.expectRows(countedIDs, "1 2 3")
}

func TestAReadingCommandCreatesNothingInSharedStores(t *testing.T) {
	t.Parallel()
	storage, catalog := t.TempDir(), testenv.Postgres(t)
	w := newCounting(t, fmt.Sprintf("storages: {default: {path: %q}}\nlakes: {main: {catalog: %q}}", storage, catalog))
	expectUntouched(t, storage, func() {
		w.expectRows("SELECT 1", "1")
		w.history().expect("")
		w.exits(1, "pipeline", "status", "p").says("never succeeded")
	})
	db := must(sql.Open("pgx", catalog))
	defer db.Close()
	var tables int
	if noError(t, db.QueryRow("SELECT count(*) FROM pg_tables WHERE schemaname = 'public'").Scan(&tables)); tables > 0 {
		t.Errorf("the catalog's database has %d tables", tables)
	}
}

// lakeOutside keeps only the default storage, and so the cursors, in the workspace.
func lakeOutside(t *testing.T) string {
	return fmt.Sprintf("storages: {far: {path: %q}}\nlakes: {main: {catalog: %q, storage: far}}\n", t.TempDir(), testenv.Postgres(t))
}

func TestACopyThatSharesOnlyItsLakeOrOnlyItsCursorsCannotWrite(t *testing.T) {
	t.Parallel()
	for says, settings := range map[string]string{
		"it is loaded with the cursors of": lakeOutside(t),
		"is a copy of that":                fmt.Sprintf("storages: {default: {path: %q}, near: {path: data}}\nlakes: {main: {storage: near}}", t.TempDir()),
	} {
		w := newCounting(t, settings)
		w.run()
		w.copied("cp -a").exits(1, "pipeline", "run", "p").says(says, "millrace take-over")
		w = w.copied("mv")
		w.run()
		w.expectRows(countedIDs, "1 2")
	}
}

func TestOtherCursorsNeverLoadATableAgain(t *testing.T) {
	t.Parallel()
	settings := lakeOutside(t)
	w := newCounting(t, settings)
	w.write(files{"dev.yaml": settings + "workspace: dev"})
	w.run()
	w.shell("cp -a .millrace saved")
	w.run()
	w.run()
	w.exits(1, "pipeline", "run", "p", "--config", "dev.yaml").says("ducklake://main/events cannot be written from here")
	newCounting(t, settings).exits(1, "pipeline", "run", "p").says("ducklake://main/events cannot be written from here")
	newWorkspace(t, files{"millrace.yaml": settings, "f/p/other.sql": table("other", "", "SELECT 1 AS n")}).run()

	for _, loss := range []string{"rm -r .millrace", "rm -r .millrace; cp -a saved .millrace"} {
		w.shell(loss)
		w.exits(1, "pipeline", "run", "p").says("has been loaded further than the cursors", "millrace state set")
	}
	w.ok("take-over")
	w.ok("state", "set", "extract", "3")
	w.run()
	w.expectRows(countedIDs, "1 2 3 4")
}

func TestRunsOfARestoredLogDoNotPassForThoseThatTheCatalogHas(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, files{"millrace.yaml": lakeOutside(t), "f/p/t.sql": table("t", "append", "SELECT random() AS n")})
	w.run()
	w.shell("cp -a .millrace saved")
	w.run()
	w.shell("rm -r .millrace; mv saved .millrace")
	w.run()
	w.expectRows("SELECT count(*) FROM t", "3")
}

func TestARestoredStorageBlocksTheTablesThatLackFilesUntilTheyAreRebuilt(t *testing.T) {
	t.Parallel()
	for _, restored := range []string{"storage", "storage queue"} {
		w := newCounting(t, "")
		w.write(files{"f/p/events.sql": strings.Replace(counting["f/p/events.sql"], "append", "key=id", 1)})
		w.run()
		w.shell("cp -a .millrace saved")
		for range 3 {
			w.run()
		}
		w.shell(`for part in $1; do rm -r .millrace/$part; cp -a saved/$part .millrace; done`, restored)
		w.exits(1, "pipeline", "status", "p").says("is gone from the storage", "--full-refresh", "--to f/p/events --force")
		w.runFails()
		<-w.start("pipeline", "run", "p", "--full-refresh").exited
		w.expectRows(countedIDs, "1")
		w.ok("pipeline", "status", "p")
	}
}

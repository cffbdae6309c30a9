package lake_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/catalog/provenance"
	"github.com/millrace/millrace/internal/engine/changes"
	"github.com/millrace/millrace/internal/engine/maintenance"
	"github.com/millrace/millrace/internal/testenv"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
	"github.com/millrace/millrace/pkg/lake"
)

func mainTable(name string) lake.Table { return lake.Table{Schema: "main", Name: name} }

func (s site) prune(runs ...catalog.ExpiredRun) {
	s.t.Helper()
	db, c := s.direct()
	defer db.Close()
	check(s.t, c.PruneReceipts(s.t.Context(), runs))
}

// inCatalog gives the rows of a query on the catalog's own tables.
func (s site) inCatalog(query string) string {
	s.t.Helper()
	db, _ := s.direct()
	defer db.Close()
	return fmt.Sprint(testenv.Must(catalog.QueryRows(s.t.Context(), db, query)))
}

func TestReceiptsGoWithTheirRunsAndSnapshotsAndTheirReadersStayRight(t *testing.T) {
	onBothCatalogs(t, func(s site) {
		w, ctx := s.writer(), s.t.Context()
		c := w.attached.Catalog
		var expired []catalog.ExpiredRun
		write := func(l load, batches ...string) load {
			l.Objects = append(l.Objects, batches...)
			w.write(l)
			expired = append(expired, catalog.ExpiredRun{ID: l.Origin.Run, Batches: batches})
			return l
		}
		row := func(table string, n int) load {
			return newLoad(assets.Append, table, fmt.Sprint("SELECT ", n, " AS n"))
		}
		const count = 7
		var kept, version load
		for n := range count {
			if n == 3 {
				kept = row("stream", n)
				kept.Objects = []string{"kept"}
				w.write(kept)
			} else {
				write(row("stream", n), fmt.Sprint("batch ", n))
			}
			file := row("files", n)
			file.Objects = []string{fmt.Sprint("file ", n)}
			write(file)
			if landed := write(row("landed", n).of(fmt.Sprint("version ", n))); n == 3 {
				version = landed
			}
			derived := row("derived", n).of(catalog.SourcesInput)
			derived.Versions = fmt.Sprintf("%064d stream@%d", min(n, 3)%2, n)
			write(derived)
			write(newLoad(assets.Replace, "still", "SELECT 1 AS n"))
			hook := row("hooks", n).in(fmt.Sprint(n % 2))
			if n >= 2 {
				hook.query, hook.OnSchemaChange = hook.query+", 1 AS added", "add"
			}
			write(hook)
		}
		// facts are what must not change.
		facts := func() string {
			var all []any
			for _, name := range []string{"stream", "files", "landed", "derived", "still", "hooks"} {
				table := mainTable(name)
				state := testenv.Must(c.ReadState(ctx, catalog.Load{Table: table}))
				declared, _, err := c.DeclaredColumns(ctx, table)
				check(s.t, err)
				all = append(all, name, state.Sequence, state.LastChange, state.Size, declared, testenv.Must(c.Taken(ctx, table)).Inserted,
					testenv.Must(c.PartitionVersion(ctx, table, "1", 1<<40)), testenv.Must(c.LastWrites(ctx))[table].Run)
			}
			return fmt.Sprint(all, len(testenv.Must(c.Taken(ctx, mainTable("files"))).Inputs))
		}
		const receipts = "SELECT count(*) FROM millrace_receipts GROUP BY target ORDER BY target"
		before := facts()
		s.prune(expired...)
		// The tables are derived, files, hooks, landed, still and stream. Only receipts without a snapshot can go yet.
		if got := s.inCatalog(receipts); got != "[[7] [7] [7] [7] [2] [7]]" {
			s.t.Errorf("before expiry the tables have %s receipts", got)
		}
		w.expireAll()
		s.prune()
		if got := s.inCatalog(receipts); got != "[[5] [3] [7] [7] [2] [4]]" {
			s.t.Errorf("after expiry the tables have %s receipts", got)
		}
		if after := facts(); after != before {
			s.t.Errorf("pruning changed\n%s to\n%s", before, after)
		}
		if got := s.inCatalog("SELECT count(*) FROM millrace_inputs GROUP BY table_id ORDER BY table_id"); got != "[[3] [7] [1]]" {
			s.t.Errorf("stream, files and derived have %s inputs", got)
		}

		// What can come again is still known: a kept run, its batch, a file, a version, and the last tables read with any arguments.
		again := row("derived", 9).of(catalog.SourcesInput)
		again.Versions = fmt.Sprintf("%064d stream@2", 0)
		for _, l := range []load{kept, row("landed", 9).of(version.Input), again} {
			if snapshot := w.snapshots(); w.write(l).Size != count || w.snapshots() != snapshot {
				s.t.Errorf("%s took an input twice", l.Table)
			}
		}
		for table, object := range map[string]string{"stream": "kept", "files": "file 3"} {
			if left, _, err := c.Unloaded(ctx, mainTable(table), "", []string{object}); err != nil || len(left) > 0 {
				s.t.Errorf("%s has forgotten %s (%v)", table, object, err)
			}
		}

		// A restored table, too, knows that it has rows which a full refresh cannot make again.
		bad := row("stream", 9)
		w.write(bad)
		_, err := w.Restore(ctx, w.conn, lake.Origin{Run: "restore", Attempt: 1}, bad.Table, bad.Origin.Run)
		check(s.t, err)
		refresh := row("stream", 3)
		refresh.Objects, refresh.Rebuild, refresh.Keep = []string{"kept"}, true, jobs.KeepInputs
		if _, err := w.try(refresh); err == nil || !strings.Contains(err.Error(), "past their retention") {
			s.t.Errorf("a full refresh gave %v", err)
		}

		// A repair of the triggers takes no pruned receipt for a lost one.
		all := s.inCatalog(receipts)
		db, direct := s.direct()
		defer db.Close()
		drop := "DROP TRIGGER millrace_version"
		if s.postgres {
			drop += " ON ducklake_snapshot_changes"
		}
		testenv.Must(db.Exec(drop))
		check(s.t, direct.SetUp(ctx, func(context.Context) error { return nil }))
		if got := s.inCatalog(receipts); got != all {
			s.t.Errorf("a repair made %s receipts of %s", got, all)
		}
	})
}

func TestPruningChangesNeitherWhatATableHasLoadedNorWhatAReplaceDiscarded(t *testing.T) {
	onBothCatalogs(t, func(s site) {
		w := s.writer()
		var expired []catalog.ExpiredRun
		write := func(l load) {
			w.write(l)
			expired = append(expired, catalog.ExpiredRun{ID: l.Origin.Run})
		}
		// Two scripts append to one table, each from a table of its own.
		from := func(source string, version int) load {
			l := newLoad(assets.Append, "both", "SELECT 1 AS n").of(catalog.SourcesInput)
			l.Versions = fmt.Sprintf("%064d main/%s@%d", 0, source, version)
			return l
		}
		for version := range 6 {
			if write(from("sales_2026", version)); version == 1 {
				write(from("sales_2025", version))
			}
		}

		write(newLoad(assets.Append, "days", "SELECT 0 AS n").in("a"))
		needless := newLoad(assets.Append, "days", "SELECT 0 AS n").of("file").in("a")
		needless.Loaded = true
		write(needless)
		for n := 1; n <= 3; n++ {
			replace := newLoad(assets.Replace, "days", fmt.Sprint("SELECT ", n, " AS n")).in("a")
			if n == 1 {
				replace.Aliases = []string{catalog.ReplaceMark}
			}
			write(replace)
		}

		w.expireAll()
		s.prune(expired...)
		if !w.write(from("sales_2025", 1)).AlreadyLoaded {
			s.t.Error("an unchanged table was appended twice")
		}
		w.changes(newLoad(assets.Append, "days", "SELECT 0 AS n").of("file").in("a"), 1, 0, 0)
	})
}

func (w *writer) changedRows(table string, after int64) (string, error) {
	w.t.Helper()
	through := testenv.Must(w.attached.Snapshot(w.t.Context(), w.conn))
	if err := (changes.Range{Table: mainTable(table), After: after, Through: through}).Stage(w.t.Context(), w.attached, w.conn, "found"); err != nil {
		return "", err
	}
	return w.text("SELECT " + changes.Copies + ", n FROM found"), nil
}

func TestExpirySparesTheChangesThatAReplaceHasYetToRead(t *testing.T) {
	onBothCatalogs(t, func(s site) {
		w, ctx := s.writer(), s.t.Context()
		w.exec("CREATE TABLE lake.quiet AS FROM range(9) t(n); DELETE FROM lake.quiet WHERE n = 0; CREATE TABLE lake.busy AS SELECT 1 AS n")
		w.exec("CREATE VIEW lake.of_quiet AS FROM lake.quiet; CREATE VIEW lake.of_busy AS FROM lake.busy")
		seen := testenv.Must(w.attached.Snapshot(ctx, w.conn))
		w.exec("INSERT INTO lake.busy VALUES (2); DELETE FROM lake.busy WHERE n = 1")
		longAgo := time.Now().Add(-time.Hour)
		needed := func(lake, input string, strategy assets.Strategy, since time.Time) []int64 {
			reader := provenance.Record{Shape: provenance.Shape{Strategy: strategy}, Tables: map[assets.Asset]int64{assets.NewTable(assets.Lake, lake, "main", input): seen}}
			return testenv.Must(maintenance.Readers{reader}.Needed(ctx, "main", w.attached.Catalog, since))
		}
		time.Sleep(2 * time.Millisecond)
		for name, got := range map[string][]int64{
			"an unchanged table": needed("main", "quiet", assets.Replace, longAgo), "its view": needed("main", "of_quiet", assets.Replace, longAgo),
			"another lake's table": needed("other", "busy", assets.Replace, longAgo), "an append": needed("main", "busy", assets.Append, longAgo),
			"a change beyond the bound": needed("main", "busy", assets.Replace, time.Now()),
		} {
			if len(got) > 0 {
				s.t.Errorf("%s holds %v", name, got)
			}
		}
		held := needed("main", "busy", assets.Replace, longAgo)
		if viaView := needed("main", "of_busy", assets.Replace, longAgo); !slices.Equal(held, []int64{seen}) || !slices.Equal(viaView, held) {
			s.t.Fatalf("%v and %v are held, and not %d", held, viaView, seen)
		}
		w.expireAll(held...)
		w.holds("SELECT min(snapshot_id) FROM lake.snapshots()", fmt.Sprint(seen))
		if got, err := w.changedRows("busy", seen); got != "-1,1 1,2" {
			s.t.Errorf("the changes are %q (%v)", got, err)
		}

		// Once its changes are gone a reader holds nothing. One whose input changes only later has lost none.
		w.expireAll()
		w.exec("INSERT INTO lake.busy VALUES (3); DELETE FROM lake.quiet WHERE n = 1")
		if _, err := w.changedRows("busy", seen); err == nil || len(needed("main", "busy", assets.Replace, longAgo)) > 0 {
			s.t.Errorf("a reader whose changes have expired holds snapshots, or reads them (%v)", err)
		}
		w.expireAll(needed("main", "quiet", assets.Replace, longAgo)...)
		if got, err := w.changedRows("quiet", seen); got != "-1,1" {
			s.t.Errorf("the changes are %q (%v)", got, err)
		}
	})
}

func (w *writer) expireAll(needed ...int64) {
	w.t.Helper()
	time.Sleep(2 * time.Millisecond)
	testenv.Must(maintenance.Expire(w.t.Context(), w.attached, w.conn, maintenanceRun, time.Now(), needed...))
}

package lake_test

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"flag"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	_ "github.com/duckdb/duckdb-go/v2"
	_ "github.com/jackc/pgx/v5/stdlib"
	_ "modernc.org/sqlite"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/catalog/commit"
	"github.com/millrace/millrace/internal/engine/extensions"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/internal/testenv"
	"github.com/millrace/millrace/internal/testenv/seed"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
	"github.com/millrace/millrace/pkg/lake"
)

func TestMain(m *testing.M) {
	seed.Fix()
	if err := flag.Set("rapid.checks", fmt.Sprint(sized(4, 80))); err != nil {
		panic(err)
	}
	testenv.Main(m)
}

// site is a lake that has been set up.
type site struct {
	t *testing.T
	// source is a Postgres URL or a SQLite file.
	source, data string
	postgres     bool
}

func onBothCatalogs(t *testing.T, test func(s site)) {
	t.Parallel()
	for _, name := range []string{"sqlite", "postgres"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(newSite(t, name == "postgres"))
		})
	}
}

func newSite(t *testing.T, postgres bool) site {
	s := site{t: t, source: filepath.Join(t.TempDir(), "lake.sqlite"), data: t.TempDir(), postgres: postgres}
	if postgres {
		s.source = testenv.Postgres(t)
	}
	db, c := s.direct()
	defer db.Close()
	check(t, c.SetUp(t.Context(), func(context.Context) error {
		return s.attach().Close()
	}))
	return s
}

// direct opens the catalog without DuckDB. On SQLite no writer may be at work meanwhile.
func (s site) direct() (*sql.DB, *catalog.Catalog) {
	if s.postgres {
		db := open(s.t, "pgx", s.source)
		return db, catalog.Postgres(db)
	}
	db := open(s.t, "sqlite", s.source)
	return db, catalog.SQLite(db, s.source)
}

func (s site) attach() *sql.DB {
	kind, extension := "sqlite", extensions.SQLite
	if s.postgres {
		kind, extension = "postgres", extensions.Postgres
	}
	paths, err := extensions.FromEnvironment(nil).Ensure(s.t.Context(), extensions.DuckLake, extension)
	check(s.t, err)
	db := open(s.t, "duckdb", fmt.Sprint("?autoinstall_known_extensions=false&allow_unsigned_extensions=true&threads=", testenv.Threads()))
	settings := "SET GLOBAL TimeZone = 'UTC'"
	if !s.postgres && !testenv.Long() {
		// As in an engine. By DuckDB's default, each scan of a catalog's table opens the file again, and parses its whole schema.
		settings += "; SET GLOBAL sqlite_disable_multithreaded_scans = true"
	}
	_, err = db.Exec(fmt.Sprintf("LOAD %s; LOAD %s; %s; ATTACH %s AS lake (DATA_PATH %s)",
		sqltext.QuoteString(paths[0]), sqltext.QuoteString(paths[1]), settings, sqltext.QuoteString("ducklake:"+kind+":"+s.source), sqltext.QuoteString(s.data)))
	check(s.t, err)
	return db
}

// writer is a DuckDB of its own with the lake attached, as an engine is.
type writer struct {
	t *testing.T
	lake.Lake
	attached *commit.Lake
	conn     *sql.Conn
	// beforeCommit runs at the last moment before each COMMIT.
	beforeCommit func()
}

func (s site) writer() *writer {
	db := s.attach()
	w := &writer{t: s.t, beforeCommit: func() {}}
	w.Lake = lake.Lake{Alias: "lake", Catalog: lake.AttachedSQLiteCatalog(db, "lake", s.source), CutOff: func() (func() error, error) {
		w.beforeCommit()
		return func() error { return nil }, nil
	}}
	if s.postgres {
		w.Catalog = lake.PostgresCatalog(open(s.t, "pgx", s.source))
	}
	w.attached = &commit.Lake{Alias: w.Alias, Catalog: (*catalog.Catalog)(w.Catalog), CutOff: w.CutOff}
	var err error
	w.conn, err = db.Conn(s.t.Context())
	check(s.t, err)
	s.t.Cleanup(func() { w.conn.Close() })
	return w
}

// load is a write and the query that gives its rows.
type load struct {
	lake.Write
	query string
}

func newLoad(strategy assets.Strategy, table, query string, keys ...string) load {
	return load{query: query, Write: lake.Write{
		Origin: lake.Origin{Run: rand.Text(), Attempt: 1}, Table: lake.Table{Schema: "main", Name: table},
		Strategy: strategy, Keys: keys, Staged: "staged",
	}}
}

func (l load) of(input string) load {
	l.Input = input
	return l
}

func (l load) in(partition string) load {
	l.Partition = partition
	return l
}

func (w *writer) try(l load) (lake.Outcome, error) {
	if _, err := w.conn.ExecContext(w.t.Context(), "CREATE OR REPLACE TEMP TABLE staged AS "+l.query); err != nil {
		return lake.Outcome{}, err
	}
	return w.Write(w.t.Context(), w.conn, l.Write)
}

func (w *writer) write(l load) lake.Outcome {
	w.t.Helper()
	outcome, err := w.try(l)
	if err != nil {
		w.t.Fatalf("%s: %v", l.query, err)
	}
	return outcome
}

// changes expects a write to report the given counts, and to leave a snapshot only if one is not 0.
func (w *writer) changes(l load, inserted, updated, deleted int64) {
	w.t.Helper()
	before, outcome := w.snapshots(), w.write(l)
	want := jobs.Rows{Inserted: inserted, Updated: updated, Deleted: deleted}
	changed := want != jobs.Rows{}
	if outcome.Rows != want || (outcome.Snapshot != 0) != changed || (w.snapshots() != before) != changed {
		w.t.Errorf("%s: got %+v, want %+v", l.query, outcome, want)
	}
	count := "SELECT count(*) FROM lake." + sqltext.QuoteName(l.Table.Schema, l.Table.Name)
	if l.Partition != "" {
		count += " WHERE _wm_partition = " + sqltext.QuoteString(l.Partition)
	}
	w.holds(count, fmt.Sprint(outcome.Size))
}

// refuses expects a failure with all the given parts, and no snapshot.
func (w *writer) refuses(l load, parts ...string) {
	w.t.Helper()
	before := w.snapshots()
	_, err := w.try(l)
	if !errors.Is(err, diagnostic.InvalidData) || w.snapshots() != before {
		w.t.Errorf("%s: error = %v, want a failure that changes nothing", l.query, err)
		return
	}
	for _, part := range parts {
		if !strings.Contains(err.Error(), part) {
			w.t.Errorf("%s: the failure lacks %q:\n%v", l.query, part, err)
		}
	}
}

func (w *writer) snapshots() string { return w.text("FROM lake.current_snapshot()") }

// text gives a query's rows, sorted, with commas between values and spaces between rows.
func (w *writer) text(query string) (rows string) {
	w.t.Helper()
	check(w.t, catalog.RetryOnBusy(w.t.Context(), func() error {
		return w.conn.QueryRowContext(w.t.Context(), fmt.Sprintf(`
			SELECT coalesce(string_agg(line, ' ' ORDER BY line), '')
			FROM (SELECT concat_ws(',', *COLUMNS(*)) AS line FROM (SELECT coalesce(COLUMNS(*)::VARCHAR, 'NULL') FROM (%s)))`, query)).Scan(&rows)
	}))
	return rows
}

func (w *writer) holds(query, want string) {
	w.t.Helper()
	if got := w.text(query); got != want {
		w.t.Errorf("%s\n got %s\nwant %s", query, got, want)
	}
}

func (w *writer) exec(statement string) {
	w.t.Helper()
	_, err := w.conn.ExecContext(w.t.Context(), statement)
	check(w.t, err)
}

func open(t *testing.T, driver, source string) *sql.DB {
	t.Helper()
	db, err := sql.Open(driver, source)
	check(t, err)
	t.Cleanup(func() { db.Close() })
	return db
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// sized gives the larger of two sizes in a long test run.
func sized(usual, long int) int {
	if testenv.Long() {
		return long
	}
	return usual
}

package engine

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/duckdb/duckdb-go/v2"

	"github.com/millrace/millrace/internal/engine/extensions"
	"github.com/millrace/millrace/internal/sql/sqltext"
)

// retainedMemory is how much an idle engine may hold. DuckDB gives some memory
// back only when its process ends.
const retainedMemory = 768 << 20

// postgresPool bounds what an engine keeps open to each Postgres database. A connection that
// is tied to a thread would never expire, nor be checked before its next use.
var postgresPool = []string{
	"SET GLOBAL pg_pool_max_connections = 4",
	// A scan that needs one more gets it for as long as it lasts, rather than a time-out.
	"SET GLOBAL pg_pool_acquire_mode = 'force'",
	"SET GLOBAL pg_pool_enable_thread_local_cache = false",
	"SET GLOBAL pg_pool_enable_reaper_thread = true",
	fmt.Sprint("SET GLOBAL pg_pool_idle_timeout_millis = ", catalogIdleTime.Milliseconds()),
}

// instance is the DuckDB in an engine, and what is kept warm in it between runs.
type instance struct {
	setup
	pool *poolLink
	// sessions gives each run a connection that nobody has used, and side serves the engine itself.
	sessions, side *sql.DB
	loaded         []string
	lakes          map[string]*openLake
	// refuser is the address of a server that refuses every S3 request, once one is needed.
	refuser string
	// passwords are masked in errors.
	passwords []string
	// tableFunctions is set once the engine is confined. unreached then holds why a lake could not be attached.
	tableFunctions []string
	unreached      map[string]error
	// spent is set when something has changed that cannot be put back.
	spent bool
}

func openInstance(s setup, pool *poolLink) (*instance, error) {
	options := url.Values{
		"threads":             {strconv.Itoa(s.Limits.Threads)},
		"memory_limit":        {fmt.Sprintf("%dB", s.Limits.Memory)},
		"temp_directory":      {filepath.Join(s.Dir, "spill")},
		"extension_directory": {s.ExtensionDir},
		// The engine loads extensions itself, so that s3:// is never left pointing at Amazon.
		"autoinstall_known_extensions": {"false"},
		"autoload_known_extensions":    {"false"},
		"secret_directory":             {filepath.Join(s.Dir, "secrets")},
	}
	if s.Limits.Spill > 0 {
		options.Set("max_temp_directory_size", fmt.Sprintf("%dB", s.Limits.Spill))
	}
	connector, err := duckdb.NewConnector("?"+options.Encode(), nil)
	if err != nil {
		return nil, fmt.Errorf("start DuckDB: %w", err)
	}
	duck := &instance{setup: s, pool: pool, sessions: sql.OpenDB(connector), side: sql.OpenDB(connector), lakes: map[string]*openLake{}, unreached: map[string]error{}}
	duck.sessions.SetMaxIdleConns(0)

	var version string
	if err := duck.side.QueryRow("SELECT version()").Scan(&version); err != nil {
		return nil, fmt.Errorf("start DuckDB: %w", err)
	}
	if version != extensions.DuckDBVersion {
		return nil, fmt.Errorf("this program was built with DuckDB %s, but its extensions are for DuckDB %s", version, extensions.DuckDBVersion)
	}
	return duck, nil
}

func (duck *instance) perform(ctx context.Context, t task) *outcome {
	var done outcome
	var err error
	switch {
	case t.Run != nil:
		done.Result, err = duck.run(ctx, *t.Run)
	case t.CreateLake != "":
		err = duck.createLake(t.CreateLake)
	case t.Probe != nil:
		err = duck.probe(*t.Probe)
	default:
		err = duck.warm(t.WarmLake)
	}
	if err != nil {
		done.Failure = asFailure(err)
		done.Failure.Message = maskPasswords(done.Failure.Message, duck.passwords)
		// A fatal error leaves DuckDB refusing every statement.
		duck.spent = duck.spent || duck.exec("SELECT 1") != nil
	}
	done.Spent = duck.spent || residentMemory() > retainedMemory
	return &done
}

// warm loads what the lake needs even if the lake is yet to be created.
func (duck *instance) warm(name string) error {
	where, err := locate(duck.Settings, name)
	if err != nil {
		return err
	}
	if err := duck.load(where.extensions()...); err != nil {
		return err
	}
	_, err = duck.lake(name)
	return err
}

// exec runs the engine's own statements, outside any script's session and transaction.
func (duck *instance) exec(statements ...string) error {
	for _, statement := range statements {
		if _, err := duck.side.Exec(statement); err != nil {
			return err
		}
	}
	return nil
}

// setUp gives an extension its settings.
func (duck *instance) setUp(extension string) error {
	switch extension {
	case extensions.Postgres:
		return duck.exec(postgresPool...)
	case extensions.SQLite:
		// Or else each scan of a catalog's table opens the file again, and parses its whole schema.
		return duck.exec("SET GLOBAL sqlite_disable_multithreaded_scans = true")
	case extensions.HTTPFS:
		authorities, err := authoritiesIn(duck.Dir)
		if err != nil {
			return err
		}
		return duck.exec("SET GLOBAL ca_cert_file = " + sqltext.QuoteString(authorities))
	}
	return nil
}

// load loads extensions, which the pool finds or installs.
func (duck *instance) load(names ...string) error {
	names = slices.DeleteFunc(slices.Clone(names), duck.has)
	if len(names) == 0 {
		return nil
	}
	found, err := duck.pool.ask(question{Extensions: names})
	if err != nil {
		return err
	}
	for i, path := range found.Paths {
		if err := duck.exec("LOAD " + sqltext.QuoteString(path)); err != nil {
			return fmt.Errorf("load the DuckDB extension %s: %w", names[i], err)
		}
		duck.loaded = append(duck.loaded, names[i])
		if err := duck.setUp(names[i]); err != nil {
			return fmt.Errorf("set up the DuckDB extension %s: %w", names[i], err)
		}
	}
	return nil
}

func (duck *instance) has(extension string) bool {
	builtIn := []string{"core_functions", "icu", "json", "parquet"}
	return slices.Contains(builtIn, extension) || slices.Contains(duck.loaded, extension)
}

// enter makes dir the working folder, or else a new folder that leave removes.
func (duck *instance) enter(dir string) (leave func() error, err error) {
	scratch := filepath.Join(duck.Dir, "files")
	if dir == "" {
		dir = scratch
		if err := os.Mkdir(dir, 0o700); err != nil {
			return nil, err
		}
	}
	return func() error { return errors.Join(os.Chdir(duck.Dir), os.RemoveAll(scratch)) }, os.Chdir(dir)
}

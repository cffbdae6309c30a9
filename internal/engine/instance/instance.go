package instance

import (
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/duckdb/duckdb-go/v2"

	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/engine/catalogs"
	"github.com/millrace/millrace/internal/engine/extensions"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/jobs"
)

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

// Instance is the DuckDB in an engine, and what is kept warm in it between runs.
type Instance struct {
	Config
	// Ask puts a question to the pool, and waits for the answer.
	Ask func(Question) (Answer, error)
	// Sessions gives each run a connection that nobody has used, and side serves the engine itself.
	Sessions, side *sql.DB
	loaded         []string
	Lakes          map[string]*Lake
	// refuser is the address of a server that refuses every S3 request, once one is needed.
	refuser string
	// passwords are masked in errors.
	passwords []string
	// TableFunctions is set once the engine is confined. unreached then holds why a lake could not be attached.
	TableFunctions []string
	unreached      map[string]error
	// Spent is set when something has changed that cannot be put back.
	Spent bool
}

func Open(s Config, ask func(Question) (Answer, error)) (*Instance, error) {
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
	duck := &Instance{Config: s, Ask: ask, Sessions: sql.OpenDB(connector), side: sql.OpenDB(connector), Lakes: map[string]*Lake{}, unreached: map[string]error{}}
	duck.Sessions.SetMaxIdleConns(0)

	var version string
	if err := duck.side.QueryRow("SELECT version()").Scan(&version); err != nil {
		return nil, fmt.Errorf("start DuckDB: %w", err)
	}
	if version != extensions.DuckDBVersion {
		return nil, fmt.Errorf("this program was built with DuckDB %s, but its extensions are for DuckDB %s", version, extensions.DuckDBVersion)
	}
	return duck, nil
}

// Warm loads what the lake needs even if the lake is yet to be created.
func (duck *Instance) Warm(name string) error {
	where, err := catalogs.Locate(duck.Settings, name)
	if err != nil {
		return err
	}
	if err := duck.Load(where.Extensions()...); err != nil {
		return err
	}
	_, err = duck.Lake(name)
	return err
}

// Exec runs the engine's own statements, outside any script's session and transaction.
func (duck *Instance) Exec(statements ...string) error {
	for _, statement := range statements {
		if _, err := duck.side.Exec(statement); err != nil {
			return err
		}
	}
	return nil
}

// setUp gives an extension its settings.
func (duck *Instance) setUp(extension string) error {
	switch extension {
	case extensions.Postgres:
		return duck.Exec(postgresPool...)
	case extensions.SQLite:
		// Or else each scan of a catalog's table opens the file again, and parses its whole schema.
		return duck.Exec("SET GLOBAL sqlite_disable_multithreaded_scans = true")
	case extensions.HTTPFS:
		authorities, err := AuthoritiesIn(duck.Dir)
		if err != nil {
			return err
		}
		return duck.Exec("SET GLOBAL ca_cert_file = " + sqltext.QuoteString(authorities))
	}
	return nil
}

// Load loads extensions, which the pool finds or installs.
func (duck *Instance) Load(names ...string) error {
	names = slices.DeleteFunc(slices.Clone(names), duck.Has)
	if len(names) == 0 {
		return nil
	}
	found, err := duck.Ask(Question{Extensions: names})
	if err != nil {
		return err
	}
	for i, path := range found.Paths {
		if err := duck.Exec("LOAD " + sqltext.QuoteString(path)); err != nil {
			return fmt.Errorf("load the DuckDB extension %s: %w", names[i], err)
		}
		duck.loaded = append(duck.loaded, names[i])
		if err := duck.setUp(names[i]); err != nil {
			return fmt.Errorf("set up the DuckDB extension %s: %w", names[i], err)
		}
	}
	return nil
}

func (duck *Instance) Has(extension string) bool {
	builtIn := []string{"core_functions", "icu", "json", "parquet"}
	return slices.Contains(builtIn, extension) || slices.Contains(duck.loaded, extension)
}

// Enter makes dir the working folder, or else a new folder that leave removes.
func (duck *Instance) Enter(dir string) (leave func() error, err error) {
	scratch := filepath.Join(duck.Dir, "files")
	if dir == "" {
		dir = scratch
		if err := os.Mkdir(dir, 0o700); err != nil {
			return nil, err
		}
	}
	return func() error { return errors.Join(os.Chdir(duck.Dir), os.RemoveAll(scratch)) }, os.Chdir(dir)
}

// Config is what an engine is told once, before its first task.
type Config struct {
	// Fault names the safeguard that a test build does without.
	Fault    string
	Settings *settings.Settings
	// Dir is the engine's private folder.
	Dir string
	// ExtensionDir is where extensions that a script installs for itself go.
	ExtensionDir string
	Limits       Limits
	Confined     bool
}

// Question asks the pool for something that needs the user's environment, which
// an engine does not have. One field is set.
type Question struct {
	Extensions []string
	Resource   string
	// ProxyFor names a lake in a bucket, for which the engine needs a storageProxy.
	ProxyFor string
	// Lake names a lake that is about to be attached, and must exist.
	Lake string
	// Database is a Postgres URL, whose password and certificates may be in PG* variables or the home folder.
	Database string
}

// Answer has the field that matches its question, or a failure.
type Answer struct {
	Paths     []string
	Resource  []byte
	Proxy     settings.Storage
	Database  string
	Passwords []string
	Failure   *jobs.Failure
}

// Limits is one engine's share of the machine. Left alone, each DuckDB assumes that it has all of it.
type Limits struct {
	// Memory and Spill are in bytes. A Spill of 0 is unknown.
	Memory, Spill int64
	Threads       int
}

func (duck *Instance) GlobalSettings() ([]string, error) {
	return duck.List("SELECT name || '=' || coalesce(value, '') FROM duckdb_settings() ORDER BY name")
}

// ResetDatabases detaches all but the warm lakes, and puts an empty "memory" in place.
func (duck *Instance) ResetDatabases() error {
	extra, err := duck.List("SELECT database_name FROM duckdb_databases() WHERE NOT internal")
	if err != nil {
		return err
	}
	for _, l := range duck.Lakes {
		i := slices.Index(extra, l.OwnAlias())
		if i < 0 {
			return errors.New("a lake was detached")
		}
		extra = slices.Delete(extra, i, i+1)
	}
	// The database in use cannot be detached, so another stands in for a moment.
	statements := []string{"ATTACH ':memory:' AS _millrace_spare", "USE _millrace_spare"}
	for _, name := range extra {
		statements = append(statements, "DETACH DATABASE IF EXISTS "+sqltext.QuoteName(name))
	}
	statements = append(statements, "ATTACH ':memory:' AS memory", "USE memory", "DETACH _millrace_spare", "RESET search_path")
	return duck.Exec(strings.Join(statements, ";"))
}

// List runs one of the engine's own queries that gives a column of text.
func (duck *Instance) List(query string) ([]string, error) {
	return ScanTexts(duck.side.Query(query))
}

func ScanTexts(rows *sql.Rows, err error) ([]string, error) {
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var values []string
	for rows.Next() {
		var value string
		if err := rows.Scan(&value); err != nil {
			return nil, err
		}
		values = append(values, value)
	}
	return values, rows.Err()
}

// ThreadMemory is what DuckDB needs for each thread to spill instead of failing.
const ThreadMemory = 128 << 20

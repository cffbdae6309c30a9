// Package instance is the DuckDB inside an engine's process, with the extensions and the lakes that stay ready between runs.
package instance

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
	"strings"

	"github.com/duckdb/duckdb-go/v2"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/engine/catalogs"
	"github.com/millrace/millrace/internal/engine/extensions"
	"github.com/millrace/millrace/internal/sql/sqltext"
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
	// Sessions gives each run a connection that nobody has used, and admin serves the engine itself.
	Sessions, admin *sql.DB
	loaded          []string
	Lakes           map[string]*Lake
	// forbiddenURL is the address of a server that refuses every S3 request, once one is needed.
	forbiddenURL string
	// passwords are masked in errors.
	passwords []string
	// TableFunctions is set once the engine is confined. attachErrors then holds why a lake could not be attached.
	TableFunctions []string
	attachErrors   map[string]error
	// Discard is set when something has changed that cannot be put back.
	Discard bool
}

// Open starts DuckDB.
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
	if s.SkipsSignatures {
		options.Set("allow_unsigned_extensions", "true")
	}
	if s.Limits.Spill > 0 {
		options.Set("max_temp_directory_size", fmt.Sprintf("%dB", s.Limits.Spill))
	}
	connector, err := duckdb.NewConnector("?"+options.Encode(), nil)
	if err != nil {
		return nil, fmt.Errorf("start DuckDB: %w", err)
	}
	duck := &Instance{Config: s, Ask: ask, Sessions: sql.OpenDB(connector), admin: sql.OpenDB(connector), Lakes: map[string]*Lake{}, attachErrors: map[string]error{}}
	duck.Sessions.SetMaxIdleConns(0)

	var version string
	if err := duck.admin.QueryRow("SELECT version()").Scan(&version); err != nil {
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
	if err := duck.LoadExtensions(where.Extensions()...); err != nil {
		return err
	}
	_, err = duck.Lake(name)
	return err
}

// Exec runs the engine's own statements, outside any script's session and transaction.
func (duck *Instance) Exec(statements ...string) error {
	for _, statement := range statements {
		if _, err := duck.admin.Exec(statement); err != nil {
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
		authorities, err := CABundle(duck.Dir)
		if err != nil {
			return err
		}
		return duck.Exec("SET GLOBAL ca_cert_file = " + sqltext.QuoteString(authorities))
	}
	return nil
}

// LoadExtensions loads extensions, which the pool finds or installs.
func (duck *Instance) LoadExtensions(names ...string) error {
	names = slices.DeleteFunc(slices.Clone(names), duck.HasExtension)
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

// HasExtension reports whether an extension is built in or loaded.
func (duck *Instance) HasExtension(extension string) bool {
	builtIn := []string{"core_functions", "icu", "json", "parquet"}
	return slices.Contains(builtIn, extension) || slices.Contains(duck.loaded, extension)
}

// EnterDir makes dir the working folder, or else a new folder that leave removes.
func (duck *Instance) EnterDir(dir string) (leave func() error, err error) {
	scratch := filepath.Join(duck.Dir, "files")
	if dir == "" {
		dir = scratch
		if err := os.Mkdir(dir, 0o700); err != nil {
			return nil, err
		}
	}
	return func() error { return errors.Join(os.Chdir(duck.Dir), os.RemoveAll(scratch)) }, os.Chdir(dir)
}

// GlobalSettings lists each setting as name=value.
func (duck *Instance) GlobalSettings() ([]string, error) {
	return catalog.QueryColumn(context.Background(), duck.admin, "SELECT name || '=' || coalesce(value, '') FROM duckdb_settings() ORDER BY name")
}

// ResetDatabases detaches all but the warm lakes, and puts an empty "memory" in place.
func (duck *Instance) ResetDatabases() error {
	extra, err := catalog.QueryColumn(context.Background(), duck.admin, "SELECT database_name FROM duckdb_databases() WHERE NOT internal")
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
	statements := []string{"ATTACH ':memory:' AS _millrace_temporary", "USE _millrace_temporary"}
	for _, name := range extra {
		statements = append(statements, "DETACH DATABASE IF EXISTS "+sqltext.QuoteName(name))
	}
	statements = append(statements, "ATTACH ':memory:' AS memory", "USE memory", "DETACH _millrace_temporary", "RESET search_path")
	return duck.Exec(strings.Join(statements, ";"))
}

// DiscardOnError has the engine discarded if a step that later runs rely on has failed.
func (duck *Instance) DiscardOnError(err error) error {
	duck.Discard = duck.Discard || err != nil
	return err
}

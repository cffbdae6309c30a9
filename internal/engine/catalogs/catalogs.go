// Package catalogs reaches the lakes' catalogs without an engine, and writes the SQL with which DuckDB attaches a lake.
package catalogs

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	_ "modernc.org/sqlite" // The driver "sqlite", for the pool's process only.

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/sql/pgclient"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/lake"
)

// Set is the catalogs of an installation's lakes. Its methods may be called concurrently.
type Set struct {
	Settings *settings.Settings
	// ready holds the names of the lakes that are known to exist.
	ready sync.Map

	mu sync.Mutex
	// keptOpen are SQLite catalogs, until Close.
	keptOpen []*sql.DB
}

// Close closes the catalogs that were kept open.
func (s *Set) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, db := range s.keptOpen {
		_ = db.Close() // It has only read.
	}
	s.keptOpen = nil
}

// Ensure sets a lake up unless it exists, and calls create to have DuckLake make its tables.
func (s *Set) Ensure(ctx context.Context, name string, create func(context.Context) error) error {
	if _, ready := s.ready.Load(name); ready {
		return nil
	}
	config, err := s.Settings.Lake(name)
	if err != nil {
		return err
	}
	if !settings.IsPostgres(config.Catalog) {
		if err := os.MkdirAll(filepath.Dir(config.Catalog), 0o755); err != nil {
			return fmt.Errorf("lake %s: %w", name, err)
		}
	}
	err = withCatalog(name, config, func(c *catalog.Catalog) error {
		if ready, err := c.Ready(ctx); ready {
			return err
		}
		return c.SetUp(ctx, create)
	})
	if err == nil {
		s.noteReady(ctx, name)
	}
	return err
}

// Tables lists the tables and views of a lake, without an engine. A lake that
// has not been created has none.
func (s *Set) Tables(ctx context.Context, name string) ([]assets.Asset, error) {
	var found []assets.Asset
	err := readIfExists(ctx, s.Settings, name, func(c *catalog.Catalog) error {
		tables, err := c.Tables(ctx)
		for _, table := range tables {
			found = append(found, engine.TableAsset(name, table))
		}
		return err
	})
	return found, err
}

// Snapshots lists the commits that changed a table, newest first, and reports whether its lake knows the name.
func (s *Set) Snapshots(ctx context.Context, table assets.Asset) (snapshots []catalog.Snapshot, known bool, err error) {
	name, schema, tableName := table.Table()
	err = readIfExists(ctx, s.Settings, name, func(c *catalog.Catalog) (err error) {
		snapshots, known, err = c.Snapshots(ctx, lake.Table{Schema: schema, Name: tableName})
		return err
	})
	return snapshots, known, err
}

// CommitsOf lists what all the attempts of a run wrote to any lake, from the
// catalogs themselves. The run must have begun at since, or later.
func (s *Set) CommitsOf(ctx context.Context, runID string, since time.Time) ([]engine.Commit, error) {
	var commits []engine.Commit
	var errs []error
	for _, name := range slices.Sorted(maps.Keys(s.Settings.Lakes)) {
		errs = append(errs, readIfExists(ctx, s.Settings, name, func(c *catalog.Catalog) error {
			changes, err := c.ChangesOf(ctx, runID, since)
			commits = append(commits, engine.CommitsIn(name, changes)...)
			return err
		}))
	}
	return commits, errors.Join(errs...)
}

// Require fails unless Ensure has made the lake ready, here or in another process.
func (s *Set) Require(ctx context.Context, name string) error {
	if _, ready := s.ready.Load(name); ready {
		return nil
	}
	ready := false
	err := s.ReadCatalog(ctx, name, func(*catalog.Catalog) error { ready = true; return nil })
	if err != nil {
		return err
	}
	if !ready {
		return diagnostic.ScriptError.Errorf("the lake %s has not been created in its catalog", name).
			WithFix("check lakes." + name + ".catalog in millrace.yaml; a new lake is created when the dispatcher starts")
	}
	s.noteReady(ctx, name)
	return nil
}

// ReadCatalog calls read if Millrace has made the lake ready. It needs no engine.
func (s *Set) ReadCatalog(ctx context.Context, name string, read func(*catalog.Catalog) error) error {
	return readIfExists(ctx, s.Settings, name, func(c *catalog.Catalog) error {
		if ready, err := c.Ready(ctx); !ready {
			return err
		}
		return read(c)
	})
}

// noteReady also keeps a SQLite catalog open until Close. DuckDB opens it for each
// transaction, and whoever closes it last would copy the whole log into it, sync it and start another.
func (s *Set) noteReady(ctx context.Context, name string) {
	config := s.Settings.Lakes[name]
	if _, noted := s.ready.LoadOrStore(name, true); noted || settings.IsPostgres(config.Catalog) {
		return
	}
	db, err := open(config)
	if err != nil {
		return
	}
	// A connection joins the log with its first read. Without one, commits are only slower.
	_, _ = catalog.SQLite(db, config.Catalog).Ready(ctx)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.keptOpen = append(s.keptOpen, db)
}

// Schemas reads the columns of every lake table from the catalogs. It starts no engine, and creates nothing.
// Beside an error it returns what the other lakes have.
func Schemas(ctx context.Context, s *settings.Settings) (map[assets.Asset][]lake.Column, error) {
	return byTable(ctx, s, (*catalog.Catalog).Columns)
}

// byTable joins what read gives for the tables of each lake that exists. One lake's error does not stop the others.
func byTable[T any](ctx context.Context, s *settings.Settings, read func(*catalog.Catalog, context.Context) (map[catalog.Table]T, error)) (map[assets.Asset]T, error) {
	all := map[assets.Asset]T{}
	var errs []error
	for name := range s.Lakes {
		errs = append(errs, readIfExists(ctx, s, name, func(c *catalog.Catalog) error {
			tables, err := read(c, ctx)
			for table, value := range tables {
				all[engine.TableAsset(name, table)] = value
			}
			return err
		}))
	}
	return all, errors.Join(errs...)
}

// readIfExists calls read if the lake exists, and leaves no file behind if it does not.
func readIfExists(ctx context.Context, s *settings.Settings, name string, read func(*catalog.Catalog) error) error {
	config, err := s.Lake(name)
	if err != nil {
		return err
	}
	if !settings.IsPostgres(config.Catalog) {
		if _, err := os.Stat(config.Catalog); errors.Is(err, fs.ErrNotExist) {
			return nil
		}
	}
	return withCatalog(name, config, func(c *catalog.Catalog) error {
		if exists, err := c.Exists(ctx); err != nil || !exists {
			return err
		}
		return read(c)
	})
}

func open(config settings.Lake) (*sql.DB, error) {
	if settings.IsPostgres(config.Catalog) {
		return pgclient.Open(config.Catalog)
	}
	file := url.URL{Scheme: "file", Path: config.Catalog, RawQuery: fmt.Sprintf("_pragma=busy_timeout(%d)", busyTimeout.Milliseconds())}
	return sql.Open("sqlite", file.String())
}

// withCatalog opens a catalog for the length of one call. These calls are rare,
// and an idle pool then holds no connection to a server.
func withCatalog(name string, config settings.Lake, use func(*catalog.Catalog) error) error {
	db, err := open(config)
	if err != nil {
		return fmt.Errorf("lake %s: %w", name, err)
	}
	defer db.Close()
	c := catalog.SQLite(db, config.Catalog)
	if settings.IsPostgres(config.Catalog) {
		c = catalog.Postgres(db)
	}
	if err := use(c); err != nil {
		return fmt.Errorf("lake %s: %w", name, err)
	}
	return nil
}

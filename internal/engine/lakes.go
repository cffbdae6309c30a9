package engine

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
	"time"

	_ "modernc.org/sqlite" // The driver "sqlite", for the pool's process only.

	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/sql/pgclient"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/lake"
)

// EnsureLake creates a lake unless it exists. Nothing else does, and any number
// of processes may call it at once.
func (p *Pool) EnsureLake(ctx context.Context, name string) error {
	if _, ready := p.readyLakes.Load(name); ready {
		return nil
	}
	config, err := p.config.Settings.Lake(name)
	if err != nil {
		return err
	}
	if !settings.IsPostgres(config.Catalog) {
		if err := os.MkdirAll(filepath.Dir(config.Catalog), 0o755); err != nil {
			return fmt.Errorf("lake %s: %w", name, err)
		}
	}
	err = withCatalog(name, config, func(catalog *lake.Catalog) error {
		if ready, err := catalog.Ready(ctx); ready {
			return err
		}
		return catalog.SetUp(ctx, func(ctx context.Context) error {
			_, err := p.perform(ctx, task{CreateLake: name})
			return err
		})
	})
	if err == nil {
		p.noteReady(ctx, name)
	}
	return err
}

// Tables lists the tables and views of a lake, without an engine. A lake that
// has not been created has none.
func (p *Pool) Tables(ctx context.Context, name string) ([]assets.Asset, error) {
	var found []assets.Asset
	err := readLake(ctx, p.config.Settings, name, func(catalog *lake.Catalog) error {
		tables, err := catalog.Tables(ctx)
		for _, table := range tables {
			found = append(found, tableAsset(name, table))
		}
		return err
	})
	return found, err
}

// Snapshots lists the commits that changed a table, newest first, and reports whether its lake knows the name.
func (p *Pool) Snapshots(ctx context.Context, table assets.Asset) (snapshots []lake.Snapshot, known bool, err error) {
	name, schema, tableName := table.Table()
	err = readLake(ctx, p.config.Settings, name, func(catalog *lake.Catalog) (err error) {
		snapshots, known, err = catalog.Snapshots(ctx, lake.Table{Schema: schema, Name: tableName})
		return err
	})
	return snapshots, known, err
}

// CommitsOf lists what all the attempts of a run wrote to any lake, from the
// catalogs themselves. The run must have begun at since, or later.
func (p *Pool) CommitsOf(ctx context.Context, runID string, since time.Time) ([]Commit, error) {
	var commits []Commit
	var errs []error
	for _, name := range slices.Sorted(maps.Keys(p.config.Settings.Lakes)) {
		errs = append(errs, readLake(ctx, p.config.Settings, name, func(catalog *lake.Catalog) error {
			changes, err := catalog.ChangesOf(ctx, runID, since)
			commits = append(commits, commitsIn(name, changes)...)
			return err
		}))
	}
	return commits, errors.Join(errs...)
}

// requireLake fails unless EnsureLake has made the lake ready, here or in another process.
func (p *Pool) requireLake(ctx context.Context, name string) error {
	if _, ready := p.readyLakes.Load(name); ready {
		return nil
	}
	ready := false
	err := readLake(ctx, p.config.Settings, name, func(catalog *lake.Catalog) (err error) {
		ready, err = catalog.Ready(ctx)
		return err
	})
	if err != nil {
		return err
	}
	if !ready {
		return diagnostic.ScriptError.Errorf("the lake %s has not been created in its catalog", name).
			WithFix("check lakes." + name + ".catalog in millrace.yaml; a new lake is created when the dispatcher starts")
	}
	p.noteReady(ctx, name)
	return nil
}

// ReadCatalog calls read if Millrace has made the lake ready. It needs no engine.
func (p *Pool) ReadCatalog(ctx context.Context, name string, read func(*lake.Catalog) error) error {
	return readLake(ctx, p.config.Settings, name, func(catalog *lake.Catalog) error {
		if ready, err := catalog.Ready(ctx); !ready {
			return err
		}
		return read(catalog)
	})
}

// readLake calls read if the lake exists, and leaves no file behind if it does not.
func readLake(ctx context.Context, s *settings.Settings, name string, read func(*lake.Catalog) error) error {
	config, err := s.Lake(name)
	if err != nil {
		return err
	}
	if !settings.IsPostgres(config.Catalog) {
		if _, err := os.Stat(config.Catalog); errors.Is(err, fs.ErrNotExist) {
			return nil
		}
	}
	return withCatalog(name, config, func(catalog *lake.Catalog) error {
		if exists, err := catalog.Exists(ctx); err != nil || !exists {
			return err
		}
		return read(catalog)
	})
}

// noteReady also keeps a SQLite catalog open until the pool closes. DuckDB opens it for each
// transaction, and whoever closes it last would copy the whole log into it, sync it and start another.
func (p *Pool) noteReady(ctx context.Context, name string) {
	config := p.config.Settings.Lakes[name]
	if _, noted := p.readyLakes.LoadOrStore(name, true); noted || settings.IsPostgres(config.Catalog) {
		return
	}
	db, err := openCatalog(config)
	if err != nil {
		return
	}
	// A connection joins the log with its first read. Without one, commits are only slower.
	_, _ = db.ExecContext(ctx, "SELECT version FROM millrace_format")
	p.mu.Lock()
	defer p.mu.Unlock()
	p.held = append(p.held, db)
}

func openCatalog(config settings.Lake) (*sql.DB, error) {
	if settings.IsPostgres(config.Catalog) {
		return pgclient.Open(config.Catalog)
	}
	file := url.URL{Scheme: "file", Path: config.Catalog, RawQuery: fmt.Sprintf("_pragma=busy_timeout(%d)", busyTimeout.Milliseconds())}
	return sql.Open("sqlite", file.String())
}

// withCatalog opens a catalog for the length of one call. These calls are rare,
// and an idle pool then holds no connection to a server.
func withCatalog(name string, config settings.Lake, use func(*lake.Catalog) error) error {
	db, err := openCatalog(config)
	if err != nil {
		return fmt.Errorf("lake %s: %w", name, err)
	}
	defer db.Close()
	catalog := lake.SQLiteCatalog(db, config.Catalog)
	if settings.IsPostgres(config.Catalog) {
		catalog = lake.PostgresCatalog(db)
	}
	if err := use(catalog); err != nil {
		return fmt.Errorf("lake %s: %w", name, err)
	}
	return nil
}

func tableAsset(lakeName string, table lake.Table) assets.Asset {
	return assets.NewTable(assets.Lake, lakeName, table.Schema, table.Name)
}

func commitsIn(lakeName string, changes []lake.Change) []Commit {
	var commits []Commit
	for _, change := range changes {
		commits = append(commits, Commit{Table: tableAsset(lakeName, change.Table), Snapshot: change.Snapshot})
	}
	return commits
}

package pool

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	_ "modernc.org/sqlite" // The driver "sqlite", for the pool's process only.

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/engine/catalogs"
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
	err = catalogs.With(name, config, func(c *catalog.Catalog) error {
		if ready, err := c.Ready(ctx); ready {
			return err
		}
		return c.SetUp(ctx, func(ctx context.Context) error {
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
	err := catalogs.Read(ctx, p.config.Settings, name, func(c *catalog.Catalog) error {
		tables, err := c.Tables(ctx)
		for _, table := range tables {
			found = append(found, engine.TableAsset(name, table))
		}
		return err
	})
	return found, err
}

// Snapshots lists the commits that changed a table, newest first, and reports whether its lake knows the name.
func (p *Pool) Snapshots(ctx context.Context, table assets.Asset) (snapshots []catalog.Snapshot, known bool, err error) {
	name, schema, tableName := table.Table()
	err = catalogs.Read(ctx, p.config.Settings, name, func(c *catalog.Catalog) (err error) {
		snapshots, known, err = c.Snapshots(ctx, lake.Table{Schema: schema, Name: tableName})
		return err
	})
	return snapshots, known, err
}

// CommitsOf lists what all the attempts of a run wrote to any lake, from the
// catalogs themselves. The run must have begun at since, or later.
func (p *Pool) CommitsOf(ctx context.Context, runID string, since time.Time) ([]engine.Commit, error) {
	var commits []engine.Commit
	var errs []error
	for _, name := range slices.Sorted(maps.Keys(p.config.Settings.Lakes)) {
		errs = append(errs, catalogs.Read(ctx, p.config.Settings, name, func(c *catalog.Catalog) error {
			changes, err := c.ChangesOf(ctx, runID, since)
			commits = append(commits, engine.CommitsIn(name, changes)...)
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
	err := catalogs.Read(ctx, p.config.Settings, name, func(c *catalog.Catalog) (err error) {
		ready, err = c.Ready(ctx)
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
func (p *Pool) ReadCatalog(ctx context.Context, name string, read func(*catalog.Catalog) error) error {
	return catalogs.Read(ctx, p.config.Settings, name, func(c *catalog.Catalog) error {
		if ready, err := c.Ready(ctx); !ready {
			return err
		}
		return read(c)
	})
}

// noteReady also keeps a SQLite catalog open until the pool closes. DuckDB opens it for each
// transaction, and whoever closes it last would copy the whole log into it, sync it and start another.
func (p *Pool) noteReady(ctx context.Context, name string) {
	config := p.config.Settings.Lakes[name]
	if _, noted := p.readyLakes.LoadOrStore(name, true); noted || settings.IsPostgres(config.Catalog) {
		return
	}
	db, err := catalogs.Open(config)
	if err != nil {
		return
	}
	// A connection joins the log with its first read. Without one, commits are only slower.
	_, _ = catalog.SQLite(db, config.Catalog).Ready(ctx)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.held = append(p.held, db)
}

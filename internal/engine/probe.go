package engine

import (
	"context"
	"errors"
	"fmt"

	"github.com/millrace/millrace/internal/engine/extensions"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/lake"
)

// ErrNotInstalled says that a probe was not made, because it would have to install an extension.
var ErrNotInstalled = errors.New("DuckDB lacks an extension")

// probe asks an engine to reach a store as a run would, and to change nothing. One field is set.
type probe struct {
	Lake string
	// Database is a Postgres URL.
	Database string
}

// ProbeLake has an engine reach a lake's catalog and list its files, and attach it if it exists.
func (p *Pool) ProbeLake(ctx context.Context, name string) error {
	where, err := locate(p.config.Settings, name)
	if err != nil {
		return err
	}
	exists := false
	if err := p.ReadCatalog(ctx, name, func(*lake.Catalog) error { exists = true; return nil }); err != nil {
		return err
	}
	if where.onPostgres() || !where.inFolder() {
		err = p.performInstalled(ctx, task{Probe: &probe{Lake: name}}, where.extensions()...)
	}
	if err == nil && exists {
		err = p.performInstalled(ctx, task{WarmLake: name}, where.extensions()...)
	}
	return err
}

// ProbeDatabase has an engine attach a Postgres database.
func (p *Pool) ProbeDatabase(ctx context.Context, url string) error {
	return p.performInstalled(ctx, task{Probe: &probe{Database: url}}, extensions.Postgres)
}

func (p *Pool) performInstalled(ctx context.Context, t task, needed ...string) error {
	for _, name := range needed {
		if path, err := p.extensions.Find(name); err != nil {
			return err
		} else if path == "" {
			return fmt.Errorf("%w, %s", ErrNotInstalled, name)
		}
	}
	_, err := p.perform(ctx, t)
	return err
}

func (duck *instance) probe(what probe) error {
	if what.Database != "" {
		database, err := duck.standalone(what.Database)
		if err != nil {
			return err
		}
		return duck.probePostgres(database)
	}
	l, err := duck.address(what.Lake)
	if err == nil && l.where.onPostgres() {
		err = duck.probePostgres(l.where.Catalog)
	}
	if err == nil && !l.where.inFolder() {
		// No table has this folder, so the listing is short.
		err = duck.exec("FROM glob(" + sqltext.QuoteString(l.dataPath+".probe/*") + ")")
	}
	return err
}

func (duck *instance) probePostgres(database string) error {
	if err := duck.load(extensions.Postgres); err != nil {
		return err
	}
	if err := duck.exec("ATTACH " + sqltext.QuoteString(database) + " AS _millrace_probe (TYPE postgres, READ_ONLY)"); err != nil {
		return err
	}
	return errors.Join(duck.exec("FROM postgres_query('_millrace_probe', 'SELECT 1')"), duck.orSpent(duck.exec("DETACH _millrace_probe")))
}

package pool

import (
	"context"
	"errors"
	"fmt"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/engine/catalogs"
	"github.com/millrace/millrace/internal/engine/extensions"
	"github.com/millrace/millrace/internal/engine/instance"
)

// ErrNotInstalled says that a probe was not made, because it would have to install an extension.
var ErrNotInstalled = errors.New("DuckDB lacks an extension")

// ProbeLake has an engine reach a lake's catalog and list its files, and attach it if it exists.
func (p *Pool) ProbeLake(ctx context.Context, name string) error {
	where, err := catalogs.Locate(p.config.Settings, name)
	if err != nil {
		return err
	}
	exists := false
	if err := p.ReadCatalog(ctx, name, func(*catalog.Catalog) error { exists = true; return nil }); err != nil {
		return err
	}
	if where.OnPostgres() || !where.InFolder() {
		err = p.performInstalled(ctx, task{Probe: &instance.Probe{Lake: name}}, where.Extensions()...)
	}
	if err == nil && exists {
		err = p.performInstalled(ctx, task{WarmLake: name}, where.Extensions()...)
	}
	return err
}

// ProbeDatabase has an engine attach a Postgres database.
func (p *Pool) ProbeDatabase(ctx context.Context, url string) error {
	return p.performInstalled(ctx, task{Probe: &instance.Probe{Database: url}}, extensions.Postgres)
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

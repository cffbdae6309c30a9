package upkeep

import (
	"context"

	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/landing"
	"github.com/millrace/millrace/internal/storage"
	"github.com/millrace/millrace/pkg/lake"
)

// With calls use if the lake has been created.
func With(ctx context.Context, site landing.Site, engines *engine.Pool, name string, use func(Lake) error) error {
	return engines.ReadCatalog(ctx, name, func(catalog *lake.Catalog) error {
		config := site.Settings.Lakes[name]
		store, err := site.Stores.Store(ctx, config.Storage)
		if err != nil {
			return err
		}
		folder := storage.Shelf{Store: store}
		if config.Path != "" {
			folder.Prefix = config.Path + "/"
		}
		return use(Lake{Catalog: catalog, Folder: folder})
	})
}

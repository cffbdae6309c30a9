package upkeep

import (
	"context"

	"github.com/millrace/millrace/internal/storage/ownership"
	"github.com/millrace/millrace/pkg/lake"
)

// With calls use if the lake has been created.
func With(ctx context.Context, lakes *ownership.Lakes, name string, use func(Lake) error) error {
	return lakes.ReadCatalog(ctx, name, func(catalog *lake.Catalog) error {
		folder, err := lakes.Folder(ctx, name)
		if err != nil {
			return err
		}
		return use(Lake{Catalog: catalog, Folder: folder})
	})
}

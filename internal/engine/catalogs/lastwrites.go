package catalogs

import (
	"context"
	"errors"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/catalog/provenance"
	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/pkg/assets"
)

// LastWrites reads the latest managed write to each table from the catalogs. Beside an error it returns what the other lakes have.
func LastWrites(ctx context.Context, s *settings.Settings) (map[assets.Asset]provenance.LastWrite, error) {
	all := map[assets.Asset]provenance.LastWrite{}
	var errs []error
	for name := range s.Lakes {
		errs = append(errs, readIfExists(ctx, s, name, func(c *catalog.Catalog) error {
			tables, err := c.LastWrites(ctx)
			for table, last := range tables {
				all[engine.TableAsset(name, table)] = last
			}
			return err
		}))
	}
	return all, errors.Join(errs...)
}

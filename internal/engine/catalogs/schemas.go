package catalogs

import (
	"context"
	"errors"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/lake"
)

// Schemas reads the columns of every lake table from the catalogs. It starts no engine, and creates nothing.
// Beside an error it returns what the other lakes have.
func Schemas(ctx context.Context, s *settings.Settings) (map[assets.Asset][]lake.Column, error) {
	schemas := map[assets.Asset][]lake.Column{}
	var errs []error
	for name := range s.Lakes {
		errs = append(errs, Read(ctx, s, name, func(c *catalog.Catalog) error {
			tables, err := c.Columns(ctx)
			for table, columns := range tables {
				schemas[engine.TableAsset(name, table)] = columns
			}
			return err
		}))
	}
	return schemas, errors.Join(errs...)
}

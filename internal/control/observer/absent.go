package observer

import (
	"context"
	"slices"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/storage/ownership"
	"github.com/millrace/millrace/pkg/assets"
)

// Absent gives those of some tables that do not exist, each with the snapshot that dropped it, or 0 if none is known.
func Absent(ctx context.Context, lakes *ownership.Lakes, tables []assets.Asset) (map[assets.Asset]int64, error) {
	absent := map[assets.Asset]int64{}
	for _, lake := range lakes.Names() {
		wanted := slices.DeleteFunc(slices.Clone(tables), func(table assets.Asset) bool { name, _, _ := table.Table(); return name != lake })
		if len(wanted) == 0 {
			continue
		}
		existing, err := lakes.Tables(ctx, lake)
		if err != nil {
			return nil, err
		}
		if wanted = slices.DeleteFunc(wanted, func(table assets.Asset) bool { return slices.ContainsFunc(existing, table.Matches) }); len(wanted) == 0 {
			continue
		}
		var changes []catalog.Change
		if err := lakes.ReadCatalog(ctx, lake, func(c *catalog.Catalog) (err error) { changes, err = c.LastChanges(ctx); return err }); err != nil {
			return nil, err
		}
		for _, table := range wanted {
			absent[table] = 0
			for _, change := range changes {
				if table.Matches(engine.TableAsset(lake, change.Table)) {
					absent[table] = max(absent[table], change.Snapshot)
				}
			}
		}
	}
	return absent, nil
}

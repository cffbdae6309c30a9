package observer

import (
	"context"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/storage/ownership"
)

// Interventions lists the managed tables of a lake that were dropped, emptied, restored or renamed after one snapshot and up to another.
func Interventions(ctx context.Context, lakes *ownership.Lakes, lake string, after, through int64) (found []events.Intervention, err error) {
	if after >= through {
		return nil, nil
	}
	err = lakes.ReadCatalog(ctx, lake, func(c *catalog.Catalog) error {
		all, err := c.Interventions(ctx, after, through)
		for _, one := range all {
			event := events.Intervention{
				Table: engine.TableAsset(lake, one.Table), Snapshot: one.Snapshot, Dropped: one.Dropped, Emptied: one.Emptied, RestoredTo: one.RestoredTo, FirstRun: one.FirstRun,
			}
			if one.RenamedTo.Name != "" {
				event.RenamedTo = engine.TableAsset(lake, one.RenamedTo)
			}
			found = append(found, event)
		}
		return err
	})
	return found, err
}

// HasReloaded reports whether a table that was behind its stream has taken all of that again.
func HasReloaded(ctx context.Context, lakes *ownership.Lakes, loss events.Intervention) (reloaded bool, err error) {
	lake, schema, name := loss.Table.Table()
	err = lakes.ReadCatalog(ctx, lake, func(c *catalog.Catalog) (err error) {
		reloaded, err = c.HasReloaded(ctx, catalog.Table{Schema: schema, Name: name}, loss.RestoredTo)
		return err
	})
	return reloaded, err
}

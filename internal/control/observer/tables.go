// Package observer looks at what is in the lakes and the storages, whoever put it there.
package observer

import (
	"context"
	"maps"
	"slices"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/catalog/provenance"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/faults"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/storage/ownership"
	"github.com/millrace/millrace/pkg/assets"
)

// Tables is what the catalogs say of all tables.
type Tables struct {
	// Made holds each managed table's provenance, by partition key. A table without partitions has the empty key.
	Made map[assets.Asset]map[string]provenance.Stored
	// LastChange holds the snapshot that last changed each table or view, or dropped it.
	LastChange map[assets.Asset]int64
	Views      map[assets.Asset]provenance.View
}

// MadeAs gives the provenance of a script's target. If its name holds {partition}, each partition is a table of its own.
func (t Tables) MadeAs(target assets.Asset) map[string]provenance.Stored {
	if !target.IsPattern() {
		return t.Made[target]
	}
	made := map[string]provenance.Stored{}
	for table, records := range t.Made {
		if target.Matches(table) {
			maps.Copy(made, records)
		}
	}
	return made
}

// ReadTables reads every lake's catalog, and no data.
func ReadTables(ctx context.Context, lakes *ownership.Lakes) (Tables, error) {
	tables := Tables{Made: map[assets.Asset]map[string]provenance.Stored{}, LastChange: map[assets.Asset]int64{}}
	if faults.Armed() == faults.NoComparison {
		return tables, nil
	}
	stored := views{}
	for _, lake := range lakes.Names() {
		err := lakes.ReadCatalog(ctx, lake, func(c *catalog.Catalog) error {
			// The changes are read first, so that a run which commits meanwhile is not taken for another writer of its table.
			changes, err := c.LastChanges(ctx)
			if err != nil {
				return err
			}
			addChanges(lake, changes, tables.LastChange)
			if err := stored.add(ctx, c, lake, lakes.Names()); err != nil {
				return err
			}
			made, err := c.Provenance(ctx)
			for table, records := range made {
				tables.Made[engine.TableAsset(lake, table)] = records
			}
			return err
		})
		if err != nil {
			return tables, err
		}
	}
	tables.Views = stored.resolve(func(table assets.Asset) bool { return tables.LastChange[table] > 0 })
	passChanges(tables.Views, tables.LastChange)
	return tables, nil
}

// OutsideWrites lists the tables of a lake that other programs have changed after a snapshot, with the views that read them, and gives its newest.
// A view of another lake has no snapshot.
func OutsideWrites(ctx context.Context, lakes *ownership.Lakes, lake string, after int64) (written []events.Output, newest int64, err error) {
	var changes []catalog.Change
	err = lakes.ReadCatalog(ctx, lake, func(c *catalog.Catalog) (err error) {
		changes, newest, err = c.OutsideChanges(ctx, after)
		return err
	})
	if err != nil || len(changes) == 0 {
		return nil, newest, err
	}
	last, stored := map[assets.Asset]int64{}, views{}
	addChanges(lake, changes, last)
	for _, name := range lakes.Names() {
		if err := lakes.ReadCatalog(ctx, name, func(c *catalog.Catalog) error { return stored.add(ctx, c, name, lakes.Names()) }); err != nil {
			return nil, newest, err
		}
	}
	all := stored.resolve(func(assets.Asset) bool { return true })
	passChanges(all, last)
	for view, reads := range all {
		if lakeOf(view) != lake && slices.ContainsFunc(reads.Tables, func(table assets.Asset) bool { return last[table] > 0 }) {
			last[view] = 0
		}
	}
	for _, table := range slices.SortedFunc(maps.Keys(last), assets.Compare) {
		written = append(written, events.Output{Asset: table, Snapshot: last[table]})
	}
	return written, newest, nil
}

// addChanges notes each table's latest change in last.
func addChanges(lake string, changes []catalog.Change, last map[assets.Asset]int64) {
	for _, change := range changes {
		table := engine.TableAsset(lake, change.Table)
		last[table] = max(last[table], change.Snapshot)
	}
}

// QuarantineSizes counts the rows of every lake's quarantine tables.
func QuarantineSizes(ctx context.Context, lakes *ownership.Lakes) (map[assets.Asset]int64, error) {
	all := map[assets.Asset]int64{}
	for _, lake := range lakes.Names() {
		err := lakes.ReadCatalog(ctx, lake, func(c *catalog.Catalog) error {
			sizes, err := c.QuarantineSizes(ctx)
			for table, size := range sizes {
				all[engine.TableAsset(lake, table)] = size
			}
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return all, nil
}

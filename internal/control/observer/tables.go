// Package observer looks at what is in the lakes and the storages, whoever put it there.
package observer

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/catalog/provenance"
	"github.com/millrace/millrace/internal/compile/infer"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/faults"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/sql/resolve"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/internal/storage/ownership"
	"github.com/millrace/millrace/pkg/assets"
)

// Tables is what the catalogs say of all tables.
type Tables struct {
	// Made holds each managed table's provenance, by partition key. A table without partitions has the empty key.
	Made map[assets.Asset]map[string]provenance.Stored
	// LastChange holds the snapshot that last changed each table or view, or dropped it.
	LastChange map[assets.Asset]int64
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
	for _, lake := range lakes.Names() {
		err := lakes.ReadCatalog(ctx, lake, func(c *catalog.Catalog) error {
			// The changes are read first, so that a run which commits meanwhile is not taken for another writer of its table.
			changes, err := c.LastChanges(ctx)
			if err != nil {
				return err
			}
			if err := addChanges(ctx, c, lake, changes, tables.LastChange); err != nil {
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
	return tables, nil
}

// OutsideWrites lists the tables and views of a lake that other programs have changed after a snapshot, and gives its newest.
func OutsideWrites(ctx context.Context, lakes *ownership.Lakes, lake string, after int64) (written []events.Output, newest int64, err error) {
	last := map[assets.Asset]int64{}
	err = lakes.ReadCatalog(ctx, lake, func(c *catalog.Catalog) (err error) {
		var changes []catalog.Change
		if changes, newest, err = c.OutsideChanges(ctx, after); err != nil || len(changes) == 0 {
			return err
		}
		return addChanges(ctx, c, lake, changes, last)
	})
	for _, table := range slices.SortedFunc(maps.Keys(last), assets.Compare) {
		written = append(written, events.Output{Asset: table, Snapshot: last[table]})
	}
	return written, newest, err
}

// addChanges notes each table's latest change in last. A view changes with the tables and views of its lake that it reads.
func addChanges(ctx context.Context, c *catalog.Catalog, lake string, changes []catalog.Change, last map[assets.Asset]int64) error {
	for _, change := range changes {
		table := engine.TableAsset(lake, change.Table)
		last[table] = max(last[table], change.Snapshot)
	}
	views, err := c.Views(ctx)
	reads := map[assets.Asset][]assets.Asset{}
	for view, query := range views {
		reads[engine.TableAsset(lake, view)] = readsOfView(lake, view, query)
	}
	for passed := true; passed; {
		passed = false
		for view, tables := range reads {
			for _, table := range tables {
				if last[table] > last[view] {
					last[view], passed = last[table], true
				}
			}
		}
	}
	return err
}

func readsOfView(lake string, view catalog.Table, query string) (tables []assets.Asset) {
	script := "ATTACH " + sqltext.QuoteString("ducklake://"+lake) + " AS own; USE " + sqltext.QuoteName("own", view.Schema) + "; " +
		strings.ReplaceAll(query, "{DUCKLAKE_CATALOG}", "own")
	for _, use := range infer.DuckDB(script, resolve.Scope{Lakes: []string{lake}}).Uses {
		tables = append(append(tables, use.Asset), use.Fallbacks...)
	}
	// Snapshots of two lakes cannot be compared.
	return slices.DeleteFunc(tables, func(table assets.Asset) bool {
		name, _, _ := table.Table()
		return table.Kind != assets.Lake || name != lake
	})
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

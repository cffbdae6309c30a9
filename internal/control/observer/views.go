package observer

import (
	"context"
	"slices"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/catalog/provenance"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/sql/resolve"
	"github.com/millrace/millrace/pkg/assets"
)

// views holds what each stored view's own query reads.
type views map[assets.Asset][]resolve.ViewRead

func (v views) add(ctx context.Context, c *catalog.Catalog, lake string, lakes []string) error {
	queries, err := c.Views(ctx)
	for name, query := range queries {
		view := engine.TableAsset(lake, name)
		v[view] = resolve.Scope{Lakes: lakes}.ViewReads(view, query)
	}
	return err
}

// resolve follows each view through those that it reads. Of the tables that a name may stand for, it takes those that exist.
func (v views) resolve(exists func(assets.Asset) bool) map[assets.Asset]provenance.View {
	all := map[assets.Asset]provenance.View{}
	for view := range v {
		found := provenance.View{Tables: []assets.Asset{view}}
		for i := 0; i < len(found.Tables); i++ {
			for _, read := range v[found.Tables[i]] {
				found.Unversioned = found.Unversioned || !slices.ContainsFunc(read.Tables, exists)
				for _, table := range read.Tables {
					if exists(table) && !slices.Contains(found.Tables, table) {
						found.Tables = append(found.Tables, table)
					}
				}
			}
		}
		all[view] = found
	}
	return all
}

// passChanges gives each view the latest change to the tables that it reads in its own lake. Snapshots of two lakes cannot be compared.
func passChanges(all map[assets.Asset]provenance.View, last map[assets.Asset]int64) {
	for view, reads := range all {
		for _, table := range reads.Tables {
			if lakeOf(table) == lakeOf(view) && last[table] > last[view] {
				last[view] = last[table]
			}
		}
	}
}

func lakeOf(table assets.Asset) string {
	lake, _, _ := table.Table()
	return lake
}

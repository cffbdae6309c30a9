package session

import (
	"context"
	"maps"
	"slices"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/sql/resolve"
	"github.com/millrace/millrace/pkg/assets"
)

// followViews lists the tables that a managed query may read through the views of another lake than theirs, and attaches their lakes.
// Snapshots of two lakes cannot be compared, so the provenance must name these tables beside the views.
func (s *session) followViews(ctx context.Context) (beyond []assets.Asset, err error) {
	scope := resolve.Scope{Lakes: slices.Sorted(maps.Keys(s.Settings.Lakes))}
	if len(scope.Lakes) < 2 {
		return nil, nil
	}
	queries, listed := map[assets.Asset]string{}, map[string]bool{}
	for reached, i := slices.Clone(s.Managed.Reads), 0; i < len(reached); i++ {
		name, _, _ := reached[i].Table()
		if l := s.Lakes[name]; reached[i].Kind == assets.Lake && s.databases.named[l] && !listed[name] {
			var views map[catalog.Table]string
			if views, err = l.Catalog.Views(ctx); err != nil {
				return nil, err
			}
			for view, query := range views {
				queries[engine.TableAsset(name, view)] = query
			}
			listed[name] = true
		}
		if queries[reached[i]] == "" {
			continue
		}
		for _, read := range scope.ViewReads(reached[i], queries[reached[i]]) {
			if read.Lake != "" {
				if _, err := s.databases.openNamed(read.Lake); err != nil {
					return nil, err
				}
			}
			for _, table := range read.Tables {
				if lake, _, _ := table.Table(); lake != name {
					beyond = append(beyond, table)
				}
				if !slices.Contains(reached, table) {
					reached = append(reached, table)
				}
			}
		}
	}
	return beyond, nil
}

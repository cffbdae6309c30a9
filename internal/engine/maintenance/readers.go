package maintenance

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/catalog/provenance"
	"github.com/millrace/millrace/pkg/assets"
)

// readerGrace is how long beyond the retention a change is kept for a table that has yet to read it.
const readerGrace = 7 * 24 * time.Hour

// Readers holds the latest provenance of some tables, in any lake.
type Readers []provenance.Record

// Needed gives the snapshots from which the next refresh of a replace will read the changes of its inputs in a lake.
// An input that has not changed needs none. Nor does one that changed before the time since, or in a snapshot that has expired.
func (all Readers) Needed(ctx context.Context, lake string, c *catalog.Catalog, since time.Time) (needed []int64, err error) {
	inputs, err := readInputs(ctx, c)
	if err != nil {
		return nil, err
	}
	bound, err := c.SnapshotAt(ctx, since)
	if err != nil {
		return nil, err
	}
	for _, reader := range all {
		if reader.Shape.Strategy != assets.Replace || reader.Partition != "" {
			continue
		}
		from, lost := []int64{}, false
		for input, seen := range reader.Tables {
			name, schema, table := input.Table()
			if name != lake {
				continue
			}
			for _, changed := range inputs.changedAfter(catalog.Table{Schema: schema, Name: table}, seen) {
				early, err := changedBy(ctx, c, changed, seen, inputs.oldest, bound)
				if err != nil {
					return nil, err
				}
				from, lost = append(from, seen), lost || early
			}
		}
		if !lost {
			needed = append(needed, from...)
		}
	}
	return needed, nil
}

// lakeInputs is what a catalog says of the tables and views that are read.
type lakeInputs struct {
	oldest  int64
	changes []catalog.Change
	views   map[catalog.Table]string
}

func readInputs(ctx context.Context, c *catalog.Catalog) (inputs lakeInputs, err error) {
	chain, err := c.Chain(ctx, nil)
	if inputs.oldest = chain.Oldest; err == nil {
		inputs.changes, err = c.LastChanges(ctx)
	}
	if err == nil {
		inputs.views, err = c.Views(ctx)
	}
	return inputs, err
}

// changedAfter lists what has changed after a snapshot, of a table, or of a view and all whose names are in its text.
func (l lakeInputs) changedAfter(input catalog.Table, snapshot int64) (changed []catalog.Table) {
	texts, views := "", []catalog.Table{}
	isRead := func(t catalog.Table) bool {
		return catalog.SameName(t.String(), input.String()) || strings.Contains(texts, strings.ToLower(t.Name))
	}
	for more := true; more; {
		more = false
		for view, text := range l.views {
			if !slices.Contains(views, view) && isRead(view) {
				texts, views, more = texts+" "+strings.ToLower(text), append(views, view), true
			}
		}
	}
	for _, change := range l.changes {
		if change.Snapshot > snapshot && isRead(change.Table) && !slices.Contains(changed, change.Table) {
			changed = append(changed, change.Table)
		}
	}
	return changed
}

// changedBy reports whether a table changed after the snapshot seen, and no later than the oldest snapshot or the bound.
func changedBy(ctx context.Context, c *catalog.Catalog, table catalog.Table, seen, oldest, bound int64) (bool, error) {
	if seen < oldest {
		if version, err := c.Version(ctx, table, oldest); err != nil || version > seen {
			return true, err
		}
	}
	if seen = max(seen, oldest); seen >= bound {
		return false, nil
	}
	commits, _, err := c.TableCommits(ctx, table, seen, bound)
	return slices.ContainsFunc(commits, catalog.TableCommit.ChangesRows), err
}

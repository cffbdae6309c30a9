package lake

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

// strategy brings a batch into a table that exists, within an open transaction.
type strategy func(ctx context.Context, t *target, b batch) (effect, error)

var strategies = map[assets.Strategy]strategy{
	assets.Replace: replaceRows,
	assets.Append:  appendRows,
	assets.Merge:   mergeRows,
	assets.History: keepHistory,
	restoring:      restoreRows,
}

// effect is what a strategy did. The zero effect is no change at all.
type effect struct {
	rows    jobs.Rows
	altered bool
}

// writeParts writes the batch of each part, as a write of its own would.
func (t *target) writeParts(ctx context.Context, state catalog.TableState, batches []batch) (all effect, err error) {
	whole, drift := t.request, Drift{}
	for i, part := range whole.parts() {
		t.request, t.drift = whole.withPart(part), Drift{}
		done, err := t.write(ctx, state, batches[i])
		if err != nil {
			return effect{}, err
		}
		all, drift = effect{rows: all.rows.Plus(done.rows), altered: all.altered || done.altered}, drift.plus(t.drift)
		// The next part finds the table, its view, and keys beyond the statistics.
		t.greatestKey, t.noRows = nil, false
		whole.Rebuild, state.CurrentView = false, cmp.Or(state.CurrentView, "view")
	}
	t.drift = drift
	return all, nil
}

// write issues DDL only when something differs, because each DDL makes every
// reader of the lake load its whole catalog again.
func (t *target) write(ctx context.Context, state catalog.TableState, b batch) (done effect, err error) {
	apply, missing := strategies[t.request.Strategy], state.TableID == "" && !t.created
	if t.request.Rebuild {
		apply = rebuildTable
	} else if t.request.Mirror != nil {
		apply = mirrorRows
	}
	switch {
	case t.request.Staged == "":
		return t.writeNoRows(ctx)
	case t.request.Mirror != nil && !t.request.Mirror.Copy && (missing || t.request.Rebuild):
		err = t.missingTableError()
	case missing && t.request.Slice != nil:
		err = ErrSliceOutdated
	case missing && b.size == uncounted:
		err = diagnostic.InvalidData.Errorf("%s was dropped while it was being written", t.shortName()).WithFix("retry the run")
	case missing:
		if err = t.exec(ctx, "CREATE SCHEMA IF NOT EXISTS "+catalog.Identifier(t.alias, t.Schema)); err == nil {
			done, err = t.create(ctx, "CREATE TABLE", b)
		}
	default:
		if err = t.inspect(ctx); err == nil {
			done, err = apply(ctx, t, b)
		}
	}
	if err == nil {
		err = t.dropCurrentView(ctx, state)
	}
	if err == nil && t.keepsHistory() && state.CurrentView == "" {
		done.altered, err = true, t.createCurrentView(ctx)
	}
	return done, err
}

func (t *target) create(ctx context.Context, verb string, b batch) (done effect, err error) {
	t.columns, t.size, t.created = b.schema(), b.size, true
	if err := t.checkIntervals(ctx, b.query(), ""); err != nil {
		return effect{}, err
	}
	if t.request.Partition != "" || t.request.restores.Partitioned && t.has(catalog.PartitionColumn) {
		err = t.createPartitioned(ctx, verb, b)
	} else {
		err = t.exec(ctx, fmt.Sprintf("%s %s AS %s", verb, t.sql(), b.query()))
	}
	return effect{rows: jobs.Rows{Inserted: b.size}, altered: true}, err
}

func appendRows(ctx context.Context, t *target, b batch) (done effect, err error) {
	if t.request.Loaded {
		return effect{}, nil
	}
	if b, done.altered, err = t.conform(ctx, b); err != nil {
		return effect{}, err
	}
	done.rows.Inserted, err = t.insert(ctx, b.query())
	return done, err
}

// sameRows compares a query's rows with a relation's, repeats included.
func (t *target) sameRows(ctx context.Context, query, relation string) (bool, error) {
	differing, err := catalog.QueryRows(ctx, t.conn, fmt.Sprintf(`
		SELECT 1 FROM (SELECT *, 1 AS _millrace_side FROM (%s) UNION ALL SELECT *, -1 FROM %s) AS t
		GROUP BY %s HAVING sum(_millrace_side) <> 0 LIMIT 1`, query, relation, strings.Join(exactValues("t", t.columns), ", ")))
	return len(differing) == 0, err
}

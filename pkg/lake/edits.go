package lake

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/catalog/provenance"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// followEdits compares a write's provenance with that of the table's last one. It refuses a write that would change
// the meaning of the stored rows, and otherwise completes it with what it inherits.
func (l *Lake) followEdits(ctx context.Context, conn *sql.Conn, w Write, state catalog.TableState) (_ Write, err error) {
	switch {
	case w.Provenance == nil:
		return w, nil
	case w.hasSource() && w.Strategy.Properties().KeepsHistory && state.CurrentView == "table":
		return w, diagnostic.TableConflict.Errorf("there is a table %s, and the view of the current rows of %s would have that name", w.Table.Current(), w.Table).
			WithFixf("rename or drop %s, or change the target, or add %s to exclude_tables", w.Table.Current(), w.Provenance.Source).WithoutRetry()
	case state.TableID == "":
		return w, l.refuseNewTarget(ctx, w)
	}
	if w.last, err = l.catalog().LastWrite(ctx, w.Table, state); err != nil {
		return w, err
	}
	if err := w.refuseOtherSource(); err != nil {
		return w, err
	}
	// The last write to a partitioned table may have been to another partition.
	if w.LoadedBefore != nil && !w.Loaded && (w.Partition != "" || !w.last.Shape.Strategy.Properties().Appends) {
		if w.Loaded, err = w.LoadedBefore(ctx); err != nil {
			return w, err
		}
	}
	record, t := *w.Provenance, l.target(conn, w, state)
	switch w.conflict = w.last.ConflictWith(record); {
	case w.conflict.Reason != "" && !w.Rebuild:
		refresh := diagnostic.FullRefresh.Action()
		if w.conflict.LosesHistory {
			refresh = refresh.With("--force")
		}
		return w, diagnostic.TableConflict.Errorf("%s %s", t.shortName(), w.conflict.Reason).WithFixf("undo the edit, or rebuild the table with %s", refresh).WithoutRetry()
	case w.conflict.Repartitions && w.last.Partition != "" && w.Partition != "":
		var keys []string
		err = catalog.RetryOnBusy(ctx, func() (err error) {
			keys, err = catalog.QueryColumn(ctx, conn, fmt.Sprintf("SELECT DISTINCT %s FROM %s", catalog.Identifier(catalog.PartitionColumn), t.sql()))
			return err
		})
		record.Discarded = w.last.SpanOf(keys)
	case w.conflict.Repartitions && w.Partition != "":
		if record.Discarded = (provenance.Span{To: time.Now().UTC()}); w.CanBackfill {
			err = catalog.RetryOnBusy(ctx, func() (err error) {
				record.Discarded.From, err = t.earliestTime(ctx)
				return err
			})
		}
	case !w.Rebuild && (w.Partition != "" || !w.Strategy.Properties().Replaces):
		record = record.Following(w.last)
	}
	if w.Provenance = &record; w.shadow != nil {
		// Any of the records that one commit stores may count as its last.
		for i := range w.shadow.Partitions {
			w.shadow.Partitions[i].Record.Discarded = record.Discarded
		}
	}
	return w, err
}

// refuseOtherSource keeps a script from writing a table that only has the name which its target gives to a source table.
// It takes over one that a trigger fed, as a mirror of that table alone is, and one whose writes left no provenance.
func (w Write) refuseOtherSource() error {
	if !w.hasSource() {
		return nil
	}
	source, last := w.Provenance.Source, w.last
	var problem *diagnostic.Diagnostic
	switch {
	case last.Source != "" && last.Source != source:
		problem = diagnostic.TableConflict.Errorf("%s holds the rows of %s, and those of %s would go there too", w.Table, last.Source, source).
			WithFixf("put {schema} in the target, or add %s to exclude_tables; if %s is gone, rename or drop %s", source, last.Source, w.Table)
	case last.Recorded && !last.Assumed && last.Source == "" && !last.Streamed, !last.Recorded && last.Run == "":
		problem = diagnostic.TableConflict.Errorf("%s has rows that are not from CDC, and those of %s would go there", w.Table, source).
			WithFixf("rename or drop %s, or change the target, or add %s to exclude_tables", w.Table, source)
	default:
		return nil
	}
	return problem.WithoutRetry()
}

// earliestTime gives the earliest date or time in any column of the table, or zero. One up to 1970 is taken for a placeholder.
func (t *target) earliestTime(ctx context.Context) (time.Time, error) {
	columns, err := describe(ctx, t.conn, t.sql())
	if err != nil {
		return time.Time{}, err
	}
	earliest := []string{"NULL"}
	for _, c := range columns {
		if c.Type == "DATE" || strings.HasPrefix(c.Type, "TIMESTAMP") && !strings.HasSuffix(c.Type, "]") {
			earliest = append(earliest, fmt.Sprintf("min(epoch_ms(%s)) FILTER (epoch_ms(%[1]s) > 0)", catalog.Identifier(c.Name)))
		}
	}
	found, err := catalog.QueryRows(ctx, t.conn, fmt.Sprintf("SELECT least(%s) FROM %s LIMIT 1", strings.Join(earliest, ", "), t.sql()))
	if err != nil || len(found) == 0 || found[0][0] == "" {
		return time.Time{}, err
	}
	at := time.UnixMilli(found[0].Int(0)).UTC()
	if t.request.Provenance.Shape.Partitions.Zone != "" {
		at = at.Add(-14 * time.Hour) // A value without a zone may be a local time, which is at most this far ahead.
	}
	return at, nil
}

// refuseNewTarget keeps a script from starting an empty table while its rows are under another name.
func (l *Lake) refuseNewTarget(ctx context.Context, w Write) error {
	if w.Rebuild || !w.Provenance.Accumulates() {
		return nil
	}
	tables, err := l.catalog().LastWrites(ctx)
	former, found := provenance.FormerTarget(tables, w.Table, *w.Provenance, "")
	if !found {
		return err
	}
	return diagnostic.TableConflict.Errorf("%s does not exist, and the rows that this script has loaded are in %s", w.Table, former).
		WithFixf("name that table on the materialize line, or rename it with %s, or start again with %s", diagnostic.Rename.Action(), diagnostic.FullRefresh.Action()).WithoutRetry()
}

// leavesBackfill reports whether a rebuild gives the table other partitions, which status then asks for. The present one may well be empty.
func (w Write) leavesBackfill() bool {
	return w.conflict.Repartitions && !w.Provenance.Discarded.From.IsZero()
}

// inAnyPartition leaves out an input's partition if the write gives the table other ones.
func (t *target) inAnyPartition(input catalog.Input) catalog.Input {
	if t.request.conflict.Repartitions {
		input.Part = ""
	}
	return input
}

// dropCurrentView removes the view of a table that is rebuilt without its history.
func (t *target) dropCurrentView(ctx context.Context, state catalog.TableState) error {
	if state.CurrentView != "view" || t.keepsHistory() || !t.request.conflict.LosesHistory {
		return nil
	}
	return t.exec(ctx, "DROP VIEW "+catalog.Identifier(t.alias, t.Schema, t.Current().Name))
}

// Holds reports whether the table, or its partition, has each of the staged rows as often as they are staged.
func (l *Lake) Holds(ctx context.Context, conn *sql.Conn, w Write) (holds bool, err error) {
	b, err := inspectBatch(ctx, conn, w)
	if err != nil {
		return false, err
	}
	t := l.target(conn, w, catalog.TableState{})
	err = catalog.RetryOnBusy(ctx, func() (err error) {
		if t.columns, err = describe(ctx, conn, t.sql()); err != nil || !slices.Equal(t.columns, b.schema()) {
			return err
		}
		lacking, err := catalog.QueryRows(ctx, conn, fmt.Sprintf("SELECT 1 FROM (%s EXCEPT ALL FROM %s) LIMIT 1", b.query(), t.scope()))
		holds = err == nil && len(lacking) == 0
		return err
	})
	return holds, err
}

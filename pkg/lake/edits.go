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

// repeatsTable has the rowid of each row whose key a later row has too.
const repeatsTable = "temp.main._millrace_repeats"

// followEdits compares a write's provenance with that of the table's last one. It refuses a write that would change
// the meaning of the stored rows, and otherwise completes it with what it inherits.
func (l *Lake) followEdits(ctx context.Context, conn *sql.Conn, w Write, state catalog.TableState) (_ Write, err error) {
	switch {
	case w.Provenance == nil:
		return w, nil
	case state.TableID == "":
		return w, l.refuseNewTarget(ctx, w)
	}
	if w.last, err = l.catalog().LastWrite(ctx, w.Table, state); err != nil {
		return w, err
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
		record.Discarded = provenance.Span{To: time.Now().UTC()}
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

// gainsKeys reports whether another strategy made the last write, and so may have left a key in several rows.
func (w Write) gainsKeys() bool {
	before := w.last.Shape.Strategy
	return w.Strategy.Properties().Keyed && before != "" && !before.Properties().Keyed && !w.Rebuild && w.Mirror == nil
}

// keepLatestRows leaves each key of a table that gains keys with the row that a merge would have kept: the latest by
// order_by, or else the last that was loaded. Under history the others stay, as closed versions.
func (t *target) keepLatestRows(ctx context.Context, b batch) (removed int64, err error) {
	if !t.request.gainsKeys() {
		return 0, nil
	}
	var keys []string
	for _, k := range b.keys {
		keys = append(keys, catalog.Identifier(k.name))
	}
	if t.request.Partition != "" {
		keys = append(keys, catalog.Identifier(catalog.PartitionColumn))
	}
	order := "rowid DESC"
	if t.request.OrderBy != "" {
		order = catalog.Identifier(t.request.OrderBy) + " DESC NULLS LAST, " + order
	}
	rows := t.sql()
	if t.keepsHistory() {
		rows += " WHERE " + isCurrent.Name
	}
	repeats, err := catalog.QueryRow(ctx, t.conn, fmt.Sprintf("CREATE TEMP TABLE %s AS SELECT rowid AS id FROM %s QUALIFY row_number() OVER (PARTITION BY %s ORDER BY %s) > 1",
		repeatsTable, rows, strings.Join(keys, ", "), order))
	if err != nil {
		return 0, err
	}
	repeated := "rowid IN (FROM " + repeatsTable + ")"
	switch removed = repeats.Int(0); {
	case removed == 0:
	case t.has("rowid") || slices.ContainsFunc(b.keys, func(k key) bool { return slices.Contains(t.drift.Added, k.name) }):
		err = diagnostic.TableConflict.Errorf("%s has a key in several rows, and which of them to keep cannot be told", t.shortName()).
			WithFixf("give each row a key of its own with `millrace query --write`, or rebuild the table with %s", diagnostic.FullRefresh.Action()).WithoutRetry()
	case t.keepsHistory():
		err = t.exec(ctx, fmt.Sprintf("UPDATE %s SET valid_to = valid_from, is_current = false WHERE %s", t.sql(), repeated))
	default:
		if err = t.exec(ctx, fmt.Sprintf("DELETE FROM %s WHERE %s", t.sql(), repeated)); err == nil {
			t.size, _, err = countRows(ctx, t.conn, t.scope(), false)
		}
	}
	if err != nil {
		return 0, err
	}
	return removed, t.exec(ctx, "DROP TABLE "+repeatsTable)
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

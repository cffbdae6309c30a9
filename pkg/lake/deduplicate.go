package lake

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// repeatsTable has the rowid of each row whose key a later row has too, and whether that row is known to supersede it.
const repeatsTable = "temp.main._millrace_repeats"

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
	repeats, err := catalog.QueryRow(ctx, t.conn, "CREATE TEMP TABLE "+repeatsTable+" AS "+t.repeatsQuery(b))
	if err != nil {
		return 0, err
	}
	superseded := "rowid IN (SELECT id FROM " + repeatsTable + " WHERE superseded)"
	switch removed = repeats.Int(0); {
	case removed == 0:
	case t.has("rowid") || slices.ContainsFunc(b.keys, func(k key) bool { return slices.Contains(t.drift.Added, k.name) }):
		err = diagnostic.TableConflict.Errorf("%s has a key in several rows, and which of them to keep cannot be told", t.shortName()).
			WithFixf("give each row a key of its own with `millrace query --write`, or rebuild the table with %s", diagnostic.FullRefresh.Action()).WithoutRetry()
	case t.keepsHistory():
		err = t.exec(ctx, fmt.Sprintf("UPDATE %s SET valid_to = valid_from, is_current = false WHERE rowid IN (SELECT id FROM %s)", t.sql(), repeatsTable))
	default:
		var deleted catalog.Row
		if deleted, err = catalog.QueryRow(ctx, t.conn, fmt.Sprintf("DELETE FROM %s WHERE %s", t.sql(), superseded)); err == nil {
			removed = deleted.Int(0)
			t.size, err = countRows(ctx, t.conn, t.scope())
		}
	}
	if err != nil {
		return 0, err
	}
	return removed, t.exec(ctx, "DROP TABLE "+repeatsTable)
}

// repeatsQuery gives the rows of repeatsTable. Differing rows supersede none of each other if they have no key, as those from
// before its column was added, or if one commit loaded them and no order_by ranks them: a merge refuses such a batch.
func (t *target) repeatsQuery(b batch) string {
	var keys, nulls []string
	for _, k := range b.keys {
		keys, nulls = append(keys, catalog.Identifier(k.name)), append(nulls, catalog.Identifier(k.name)+" IS NULL")
	}
	if t.request.Partition != "" {
		keys = append(keys, catalog.Identifier(catalog.PartitionColumn))
	}
	order, rank := "rowid DESC", "snapshot_id"
	if t.request.OrderBy != "" {
		order, rank = catalog.Identifier(t.request.OrderBy)+" DESC NULLS LAST, "+order, "rowid"
	} else if t.has("snapshot_id") {
		rank = "NULL" // The table's own column hides DuckLake's.
	}
	rows := t.sql()
	if t.keepsHistory() {
		rows += " WHERE " + isCurrent.Name
	}
	return fmt.Sprintf(`SELECT _millrace_id AS id, NOT bool_or(_millrace_tied) OVER (PARTITION BY %[2]s) AS superseded FROM (
		SELECT rowid AS _millrace_id, %[2]s, row_number() OVER (PARTITION BY %[2]s ORDER BY %[3]s) AS _millrace_number,
			min(hash(%[4]s)) OVER peers <> max(hash(%[4]s)) OVER peers AS _millrace_tied
		FROM %[1]s WINDOW peers AS (PARTITION BY %[2]s, CASE WHEN NOT (%[5]s) THEN %[6]s END)) WHERE _millrace_number > 1`,
		rows, strings.Join(keys, ", "), order, columnList(t.columns), strings.Join(nulls, " AND "), rank)
}

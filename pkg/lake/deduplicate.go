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

// gainsKeys reports whether another strategy has loaded rows that no write with keys has merged yet.
func (w Write) gainsKeys() bool {
	return w.Strategy.Properties().Keyed && w.last.MayRepeatKeys() && !w.Rebuild && w.Mirror == nil
}

// writeNoRows is the write of an input whose rows were all bad. A table that gains keys is merged all the same, if it can be without a batch.
func (t *target) writeNoRows(ctx context.Context) (done effect, err error) {
	if err := t.inspect(ctx); err != nil || !t.request.gainsKeys() {
		return done, err
	}
	if t.keepsHistory() || slices.ContainsFunc(t.request.Keys, func(key string) bool { return !t.has(key) }) {
		t.request.Provenance.Unmerged = true
		return done, nil
	}
	done.rows.Deleted, err = t.keepLatestRows(ctx, batch{})
	return done, err
}

// keepLatestRows leaves each key of a table that gains keys with the row that a merge would have kept: the latest by
// order_by, or else the last that was loaded. Under history the others stay, as closed versions.
// Where no row is known to be the latest, all stay, and the write's provenance says so.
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
	case t.has("rowid") || slices.ContainsFunc(t.drift.Added, t.isKey):
		err = diagnostic.TableConflict.Errorf("%s has a key in several rows, and which of them to keep cannot be told", t.shortName()).
			WithFixf("give each row a key of its own with `millrace query --write`, or rebuild the table with %s", diagnostic.FullRefresh.Action()).WithoutRetry()
	case t.keepsHistory():
		err = t.exec(ctx, fmt.Sprintf("UPDATE %s SET valid_to = valid_from, is_current = false WHERE rowid IN (SELECT id FROM %s)", t.sql(), repeatsTable))
	default:
		var deleted catalog.Row
		if deleted, err = catalog.QueryRow(ctx, t.conn, fmt.Sprintf("DELETE FROM %s WHERE %s", t.sql(), superseded)); err == nil {
			t.request.Provenance.Unmerged, removed = deleted.Int(0) < removed, deleted.Int(0)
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
	for _, key := range t.request.Keys {
		keys, nulls = append(keys, catalog.Identifier(key)), append(nulls, catalog.Identifier(key)+" IS NULL")
	}
	if t.request.Partition != "" {
		keys = append(keys, catalog.Identifier(catalog.PartitionColumn))
	}
	order, rank := "rowid DESC", "snapshot_id"
	if t.request.OrderBy != "" {
		order, rank = b.ranked(catalog.Identifier(t.request.OrderBy))+" DESC NULLS LAST, "+order, "rowid"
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

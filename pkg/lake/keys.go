package lake

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/pkg/diagnostic"
)

const (
	// latestTable holds each key's latest row, when the batch has several.
	latestTable       = "temp.main._millrace_latest"
	duplicateExamples = 5
)

// key is one column of a merge's key.
type key struct {
	name    string
	hasNull bool
}

func (b batch) isKey(column string) bool {
	return slices.ContainsFunc(b.keys, func(k key) bool { return catalog.SameName(k.name, column) })
}

// keyExpr gives the SQL for the i-th key column on one side of a join.
type keyExpr func(i int, k key) string

func inTable(alias string) keyExpr {
	return func(_ int, k key) string { return catalog.Identifier(alias, k.name) }
}

func inMatches(i int, _ key) string { return fmt.Sprintf("m.key%d", i) }

// sameKey matches NULL with NULL, but says so only for a column in which the batch
// has one. With plain equality DuckDB skips the files that cannot hold a key.
func (b batch) sameKey(left, right keyExpr) string {
	var conditions []string
	for i, k := range b.keys {
		operator := " = "
		if k.hasNull {
			operator = " IS NOT DISTINCT FROM "
		}
		conditions = append(conditions, left(i, k)+operator+right(i, k))
	}
	return strings.Join(conditions, " AND ")
}

// inspectKeys finds the named key columns in the batch, and refuses a key that it has
// twice, unless OrderBy says which row counts.
func (b *batch) inspectKeys(ctx context.Context, conn *sql.Conn, w Write) error {
	names := w.Keys
	if w.OrderBy != "" {
		if _, err := b.require(w.OrderBy, "ordering", "order_by="); err != nil {
			return err
		}
	}
	if len(names) == 0 {
		return diagnostic.InvalidData.New("a merge needs a key").WithFix("name its columns with key=<column>")
	}
	var columns, nulls, shown []string
	for _, name := range names {
		column, err := b.require(name, "key", "key=")
		if err != nil {
			return err
		}
		b.keys = append(b.keys, key{name: column.Name})
		quoted := catalog.Identifier(column.Name)
		columns = append(columns, quoted)
		nulls = append(nulls, "bool_or("+quoted+" IS NULL)")
		shown = append(shown, fmt.Sprintf("%s || '=' || coalesce(left(%s::VARCHAR, %d), 'NULL')", catalog.Literal(column.Name), quoted, exampleLength))
	}
	if w.Mirror != nil {
		return nil // A source's key is unique and never NULL, and each step has one row.
	}
	keys := strings.Join(columns, ", ")
	hasNull, err := catalog.QueryRow(ctx, conn, fmt.Sprintf("SELECT %s FROM (%s)", strings.Join(nulls, ", "), b.query()))
	if err != nil {
		return err
	}
	for i := range b.keys {
		b.keys[i].hasNull = hasNull[i] == "true"
	}
	repeats, err := catalog.QueryRows(ctx, conn, fmt.Sprintf(
		"SELECT concat_ws(', ', %s), count(*), count(*) OVER () FROM (%s) GROUP BY %s HAVING count(*) > 1 ORDER BY 2 DESC, 1 LIMIT %d",
		strings.Join(shown, ", "), b.query(), keys, duplicateExamples))
	if err != nil || len(repeats) == 0 {
		return err
	}
	if w.Group != 0 {
		if err := b.allowRepeats(w); err != nil {
			return err
		}
	}
	if w.OrderBy != "" || b.superseded {
		return b.keepLatest(ctx, conn, w.OrderBy)
	}
	examples := make([]string, len(repeats))
	for i, r := range repeats {
		examples[i] = fmt.Sprintf("%s (%s rows)", r[0], r[1])
	}
	return diagnostic.InvalidData.Errorf("the batch has duplicate keys (%s in all): %s", repeats[0][2], strings.Join(examples, "; ")).
		WithFixf("add order_by=<column> to keep each key's latest row; or keep one in the query, "+
			"as in QUALIFY row_number() OVER (PARTITION BY %s ORDER BY <column> DESC) = 1; "+
			"or add the columns that tell the rows apart to key=", strings.Join(names, ", "))
}

// ranked gives a stored value of the order_by column the order that it had in the query. One that has left its enum is NULL, and so oldest.
func (b batch) ranked(value string) string {
	if b.orderType == "" {
		return value
	}
	return fmt.Sprintf("TRY_CAST(%s AS %s)", value, b.orderType)
}

// keepLatest reduces the batch to one row for each key. Of rows that tie, the last counts.
func (b *batch) keepLatest(ctx context.Context, conn *sql.Conn, orderBy string) error {
	var keys []string
	for _, k := range b.keys {
		column, _ := b.column(k.name)
		keys = append(keys, column.value)
	}
	order := "_millrace_position DESC"
	if orderBy != "" {
		order = catalog.Identifier(orderBy) + " DESC NULLS LAST, " + order
	}
	kept, err := catalog.QueryRow(ctx, conn, fmt.Sprintf(`
		CREATE OR REPLACE TEMP TABLE %s AS FROM (SELECT *, row_number() OVER () AS _millrace_position FROM %s)
		QUALIFY row_number() OVER (PARTITION BY %s ORDER BY %s) = 1`,
		latestTable, b.table, strings.Join(keys, ", "), order))
	if err != nil {
		return err
	}
	b.table, b.size = latestTable, kept.Int(0)
	return nil
}

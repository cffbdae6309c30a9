package lake

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strings"

	"github.com/millrace/millrace/pkg/jobs"
)

const (
	// matchesTable has a row for each key that is in both the batch and the table.
	matchesTable      = "temp.main._millrace_matches"
	duplicateExamples = 5
)

// mergeRows deletes the rows whose key has new values, then inserts those and the
// new keys. Rows that are the same already are left alone.
func mergeRows(ctx context.Context, t *target, b batch) (done effect, err error) {
	if b, done.reshaped, err = t.fit(ctx, b); err != nil {
		return effect{}, err
	}
	found, err := t.match(ctx, b)
	if err != nil {
		return effect{}, err
	}
	done.rows = jobs.Rows{Inserted: b.size - found.keys, Updated: found.changed, Deleted: found.surplus}
	if found.changed > 0 {
		if _, err := t.change(ctx, fmt.Sprintf("DELETE FROM %s AS t USING (FROM %s WHERE changed) AS m WHERE %s AND %s",
			t.sql(), matchesTable, b.sameKey(inTable("t"), inMatches), t.inScope())); err != nil {
			return effect{}, err
		}
	}
	fresh := b.query()
	if found.changed < found.keys {
		fresh = fmt.Sprintf("FROM (%s) AS b ANTI JOIN (FROM %s WHERE NOT changed) AS m ON %s", fresh, matchesTable, b.sameKey(inTable("b"), inMatches))
	}
	if done.rows.Inserted+done.rows.Updated > 0 {
		if _, err := t.insert(ctx, fresh); err != nil {
			return effect{}, err
		}
	}
	_, err = t.conn.ExecContext(ctx, "DROP TABLE "+matchesTable)
	return done, err
}

// matches counts the batch's keys that the table has.
type matches struct {
	keys, changed int64
	// surplus counts the extra rows of keys that the table has more than once,
	// as it may if it was first filled by another strategy.
	surplus int64
}

func (t *target) match(ctx context.Context, b batch) (matches, error) {
	var keys []string
	for i, key := range b.keys {
		keys = append(keys, fmt.Sprintf("%s AS key%d", identifier("b", key.name), i))
	}
	differs := []string{"false"}
	for _, column := range b.columns {
		if !slices.ContainsFunc(b.keys, func(k key) bool { return sameName(k.name, column.Name) }) {
			differs = append(differs, identifier("b", column.Name)+" IS DISTINCT FROM "+identifier("t", column.Name))
		}
	}
	if _, err := t.conn.ExecContext(ctx, fmt.Sprintf(`
		CREATE TEMP TABLE %s AS
		SELECT %s, count(*) AS copies, count(*) > 1 OR bool_or(%s) AS changed
		FROM %s AS t JOIN (%s) AS b ON %s GROUP BY ALL`,
		matchesTable, strings.Join(keys, ", "), strings.Join(differs, " OR "), t.scope(), b.query(), b.sameKey(inTable("t"), inTable("b")))); err != nil {
		return matches{}, err
	}
	counts, err := queryRow(ctx, t.conn, "SELECT count(*), count(*) FILTER (changed), sum(copies - 1)::BIGINT FROM "+matchesTable)
	if err != nil {
		return matches{}, err
	}
	return matches{keys: counts.number(0), changed: counts.number(1), surplus: counts.number(2)}, nil
}

// key is one column of a merge's key.
type key struct {
	name    string
	hasNull bool
}

// keyPlace gives the SQL for the i-th key column on one side of a join.
type keyPlace func(i int, k key) string

func inTable(alias string) keyPlace {
	return func(_ int, k key) string { return identifier(alias, k.name) }
}

func inMatches(i int, _ key) string { return fmt.Sprintf("m.key%d", i) }

// sameKey matches NULL with NULL, but says so only for a column in which the batch
// has one. With plain equality DuckDB skips the files that cannot hold a key.
func (b batch) sameKey(left, right keyPlace) string {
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

// inspectKeys finds the named key columns in the batch, and refuses a key that it has twice.
func (b *batch) inspectKeys(ctx context.Context, conn *sql.Conn, names []string) error {
	if len(names) == 0 {
		return &jobs.Failure{Message: "a merge needs a key", Fix: "name its columns with key=<column>"}
	}
	var columns, nulls, shown []string
	for _, name := range names {
		column, ok := b.column(name)
		if !ok {
			return &jobs.Failure{
				Message: fmt.Sprintf("the key column %q is not in the query's result, which has %s", name, quotedNames(b.shape())),
				Fix:     "select it, or correct key= on the materialize line",
			}
		}
		b.keys = append(b.keys, key{name: column.Name})
		quoted := identifier(column.Name)
		columns = append(columns, quoted)
		nulls = append(nulls, "bool_or("+quoted+" IS NULL)")
		shown = append(shown, fmt.Sprintf("%s || '=' || coalesce(left(%s::VARCHAR, %d), 'NULL')", literal(column.Name), quoted, exampleLength))
	}
	keys := strings.Join(columns, ", ")
	hasNull, err := queryRow(ctx, conn, fmt.Sprintf("SELECT %s FROM (%s)", strings.Join(nulls, ", "), b.query()))
	if err != nil {
		return err
	}
	for i := range b.keys {
		b.keys[i].hasNull = hasNull[i] == "true"
	}
	repeats, err := queryRows(ctx, conn, fmt.Sprintf(
		"SELECT concat_ws(', ', %s), count(*), count(*) OVER () FROM (%s) GROUP BY %s HAVING count(*) > 1 ORDER BY 2 DESC, 1 LIMIT %d",
		strings.Join(shown, ", "), b.query(), keys, duplicateExamples))
	if err != nil || len(repeats) == 0 {
		return err
	}
	examples := make([]string, len(repeats))
	for i, r := range repeats {
		examples[i] = fmt.Sprintf("%s (%s rows)", r[0], r[1])
	}
	return &jobs.Failure{
		Message: fmt.Sprintf("the batch has duplicate keys (%s in all): %s", repeats[0][2], strings.Join(examples, "; ")),
		Fix: fmt.Sprintf("keep one row for each key, as in QUALIFY row_number() OVER (PARTITION BY %s ORDER BY <column> DESC) = 1; "+
			"or add the columns that tell the rows apart to key=", strings.Join(names, ", ")),
	}
}

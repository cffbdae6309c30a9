package lake

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/pkg/assets"
)

// The temporary tables of a comparison. netTable has each row that one side has more often, with the excess.
const (
	netTable     = "temp.main._millrace_net"
	rankedTable  = "temp.main._millrace_ranked"
	unequalTable = "temp.main._millrace_unequal"
)

// tolerances are the shares by which a float may differ when its terms are added in another order.
var tolerances = map[string]string{"DOUBLE": "1e-10", "FLOAT": "2.5e-7"}

// Comparison says which rows of a table should equal the staged ones.
type Comparison struct {
	// Write would have brought the staged rows in. Its strategy decides which rows and columns count.
	Write
	// Snapshot is the one in which the table is read, or 0 for the newest.
	Snapshot int64
	// Ignored names a temporary table of keys, as key<i>, whose rows do not count.
	Ignored string
	// Since, if set, leaves out the rows that came after that snapshot, and whose keys are not staged. KeepsRemoved leaves out all with such keys.
	Since        int64
	KeepsRemoved bool
}

// Difference is how a table departs from the rows that it should have.
type Difference struct {
	// Columns is set, and nothing else, if the rows cannot be compared.
	Columns string
	// Rows counts those that it should have, Missing those of them that it lacks, and Unexpected its others.
	Rows, Missing, Unexpected   int64
	MissingRows, UnexpectedRows []json.RawMessage
	// Checksum is that of the staged rows, with floats rounded. It is set if rows differ.
	Checksum string
}

// Found reports whether there is any difference.
func (d Difference) Found() bool { return d.Columns != "" || d.Missing+d.Unexpected > 0 }

// Compare holds the staged rows, as a write would store them, against a table's, repeats included.
// It writes only temporary tables, which spill to disk, and which end with conn.
func (l *Lake) Compare(ctx context.Context, conn *sql.Conn, c Comparison) (d Difference, err error) {
	if _, err := l.findBadRows(ctx, conn, c.Write); err != nil {
		return d, err
	}
	b, err := inspectBatch(ctx, conn, Write{Staged: c.Staged, Strategy: assets.Append})
	if err != nil {
		return d, err
	}
	t := l.target(conn, c.Write, catalog.TableState{})
	if t.columns, err = describe(ctx, conn, "FROM "+t.at(c.Snapshot)); err != nil {
		return d, err
	}
	// Only the replace of a whole table takes all its query's columns, and no others.
	if mismatches := t.differentNames(b); len(mismatches) > 0 && c.Strategy.Properties().Replaces && c.Partition == "" {
		return Difference{Columns: fmt.Sprintf("the table has the columns %s, and the query gives %s", quotedNames(t.columns), quotedNames(b.schema()))}, nil
	}
	var shared []Column
	var computed []string
	for _, column := range t.columns {
		staged, given := b.column(column.Name)
		if !given || !t.tracks(column) && !slices.ContainsFunc(c.Keys, func(key string) bool { return catalog.SameName(key, column.Name) }) {
			continue
		}
		value, loss, err := t.convert(ctx, b.table, staged, column.Type)
		if err != nil {
			return d, err
		} else if loss != "" {
			return Difference{Columns: fmt.Sprintf("the column %q is %s, and cannot hold the value %s", column.Name, column.Type, loss)}, nil
		}
		shared, computed = append(shared, column), append(computed, value+" AS "+catalog.Identifier(column.Name))
	}
	if len(shared) == 0 {
		return Difference{Columns: "the table has none of the query's columns"}, nil
	}
	expected, list := fmt.Sprintf("(SELECT %s FROM %s)", strings.Join(computed, ", "), b.table), columnList(shared)
	err = t.exec(ctx, fmt.Sprintf(`CREATE OR REPLACE TEMP TABLE %s AS SELECT %s, CAST(sum(_millrace_excess) AS BIGINT) AS _millrace_excess
		FROM (SELECT *, 1 AS _millrace_excess FROM %s UNION ALL SELECT %[2]s, -1 FROM %[4]s) AS t GROUP BY %[5]s HAVING sum(_millrace_excess) <> 0`,
		netTable, list, expected, t.comparedRows(c, expected), strings.Join(withTextsHashed("t", shared), ", ")))
	// A keyed table's rows are computed one by one, so nothing in them is a sum.
	if err == nil && len(c.Keys) == 0 {
		err = t.cancelNearlyEqual(ctx, shared, expected)
	}
	if err != nil {
		return d, err
	}
	d.Rows = b.size
	return d, t.summarise(ctx, &d, shared, expected)
}

func (t *target) at(snapshot int64) string {
	if snapshot == 0 {
		return t.sql()
	}
	return fmt.Sprintf("%s AT (VERSION => %d)", t.sql(), snapshot)
}

// comparedRows gives the relation of the table's rows that count.
func (t *target) comparedRows(c Comparison, expected string) string {
	var keys batch
	for _, name := range c.Keys {
		keys.keys = append(keys.keys, key{name: name})
	}
	selected, staged := "*", expected+" AS b ON "+keys.sameKey(inTable("t"), inTable("b"))
	if c.Since > 0 {
		selected = "*, rowid AS _millrace_row"
	}
	rows := fmt.Sprintf("(SELECT %s FROM %s WHERE %s)", selected, t.at(c.Snapshot), t.inScope())
	if c.Ignored != "" {
		rows = fmt.Sprintf("(FROM %s AS t ANTI JOIN %s AS s ON %s)", rows, catalog.Identifier("temp", "main", c.Ignored), keys.sameKey(inTable("t"), inSteps("key")))
	}
	switch {
	case c.KeepsRemoved:
		return fmt.Sprintf("(FROM %s AS t SEMI JOIN %s)", rows, staged)
	case c.Since > 0:
		return fmt.Sprintf("(FROM %s AS t SEMI JOIN %s UNION ALL FROM %[1]s AS t ANTI JOIN %[2]s SEMI JOIN (SELECT rowid AS id FROM %[3]s) AS earlier ON earlier.id = t._millrace_row)",
			rows, staged, t.at(c.Since))
	}
	return rows
}

// cancelNearlyEqual pairs off the two sides' rows that differ only in the last digits of their floats, and removes them from netTable.
func (t *target) cancelNearlyEqual(ctx context.Context, columns []Column, expected string) error {
	var exact, rounded, floats, paired, near []string
	// sides holds, for the staged rows and the table's, the columns of a pair that give its row.
	var sides [2][]string
	for i, column := range columns {
		name, tolerance := catalog.Identifier(column.Name), tolerances[column.Type]
		if tolerance == "" {
			exact, paired, sides[0], sides[1] = append(exact, name), append(paired, name), append(sides[0], name), append(sides[1], name)
			continue
		}
		// Terms that cancel leave a sum near 0, whose error is that of the column's usual values.
		usual, err := catalog.QueryRow(ctx, t.conn, fmt.Sprintf("SELECT CAST(coalesce(approx_quantile(abs(%s), 0.5), 0) AS DOUBLE) / 100 FROM %s WHERE isfinite(%[1]s)", name, expected))
		if err != nil {
			return err
		}
		a, b := fmt.Sprintf("_millrace_a%d", i), fmt.Sprintf("_millrace_b%d", i)
		rounded, floats, sides[0], sides[1] = append(rounded, roundedFloat(name)), append(floats, name), append(sides[0], a+" AS "+name), append(sides[1], b)
		paired = append(paired, fmt.Sprintf("max(CASE WHEN _millrace_side > 0 THEN %[1]s END) AS %[2]s, max(CASE WHEN _millrace_side < 0 THEN %[1]s END) AS %[3]s", name, a, b))
		near = append(near, fmt.Sprintf(
			"CASE WHEN isfinite(%[1]s) AND isfinite(%[2]s) THEN abs(%[1]s / 2 - %[2]s / 2) <= %[3]s / 2 * greatest(abs(%[1]s), abs(%[2]s), CAST(%[4]s AS DOUBLE)) ELSE %[1]s IS NOT DISTINCT FROM %[2]s END",
			a, b, tolerance, catalog.Literal(usual[0])))
	}
	if len(floats) == 0 {
		return nil
	}
	by := func(column string) string { return strings.Join(append(slices.Clip(exact), column), ", ") }
	// Each step is a statement of its own, since two that both spill would have to share the memory.
	return t.exec(ctx,
		fmt.Sprintf(`CREATE OR REPLACE TEMP TABLE %s AS SELECT *, row_number() OVER (PARTITION BY %s ORDER BY %s) AS _millrace_rank FROM (
			SELECT %s, unnest(repeat([sign(_millrace_excess)], abs(_millrace_excess))) AS _millrace_side FROM %s)`,
			rankedTable, by("_millrace_side"), strings.Join(append(rounded, floats...), ", "), columnList(columns), netTable),
		fmt.Sprintf(`CREATE OR REPLACE TEMP TABLE %s AS FROM (SELECT %s, sum(_millrace_side) AS _millrace_sides FROM %s GROUP BY %s) WHERE _millrace_sides <> 0 OR NOT (%s)`,
			unequalTable, strings.Join(paired, ", "), rankedTable, by("_millrace_rank"), strings.Join(near, " AND ")),
		fmt.Sprintf("CREATE OR REPLACE TEMP TABLE %s AS SELECT %s, 1 AS _millrace_excess FROM %s WHERE _millrace_sides >= 0 UNION ALL SELECT %s, -1 FROM %[3]s WHERE _millrace_sides <= 0",
			netTable, strings.Join(sides[0], ", "), unequalTable, strings.Join(sides[1], ", ")))
}

func roundedFloat(name string) string { return "TRY_CAST(" + name + " AS FLOAT)" }

// summarise counts the rows of netTable, and takes a few from each side.
func (t *target) summarise(ctx context.Context, d *Difference, columns []Column, expected string) error {
	counts, err := catalog.QueryRow(ctx, t.conn, "SELECT CAST(sum(greatest(_millrace_excess, 0)) AS BIGINT), CAST(sum(greatest(-_millrace_excess, 0)) AS BIGINT) FROM "+netTable)
	if err != nil {
		return err
	}
	if d.Missing, d.Unexpected = counts.Int(0), counts.Int(1); !d.Found() {
		return nil
	}
	var values []string
	for _, column := range columns {
		value := catalog.Identifier(column.Name)
		if tolerances[column.Type] != "" {
			value = roundedFloat(value)
		}
		values = append(values, value)
	}
	// Both sides are in order, so that a changed row shows on each.
	side := func(sign string) string {
		return fmt.Sprintf("SELECT %s FROM %s WHERE _millrace_excess %s 0 ORDER BY ALL LIMIT %d", columnList(columns), netTable, sign, sampleRows)
	}
	if d.MissingRows, err = sampleOf(ctx, t.conn, side(">")); err != nil {
		return err
	}
	if d.UnexpectedRows, err = sampleOf(ctx, t.conn, side("<")); err != nil {
		return err
	}
	_, d.Checksum, err = summariseRows(ctx, t.conn, fmt.Sprintf("(SELECT %s FROM %s)", strings.Join(values, ", "), expected), "sum(hash(*COLUMNS(*)))")
	return err
}

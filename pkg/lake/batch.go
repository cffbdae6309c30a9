package lake

import (
	"context"
	"database/sql"
	"fmt"
	"math/big"
	"slices"
	"strconv"
	"strings"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/catalog/sqltype"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// exampleLength bounds a value that an error quotes.
const exampleLength = 60

// batch is staged rows, seen with the types in which they will be stored.
type batch struct {
	table   string
	size    int64
	columns []batchColumn
	// minHash is set for the replace of a whole table.
	minHash string
	// leastKey is set for a mirror whose key begins with a whole number.
	leastKey *big.Int
	// keys is set for Merge and History.
	keys []key
	// orderType is the staged type of the order_by column, if that has an enum, whose order its stored text lacks.
	orderType string
	// superseded says that later rows of a Group have taken the place of earlier ones.
	superseded bool
	// now is the literal of the time at which a history table's new versions open.
	now string
}

type batchColumn struct {
	Column
	// value is the SQL that gives the column from the staged table.
	value string
}

// withValue gives the column other SQL. DuckDB spells its type, so that it can be compared with a table's.
func (c batchColumn) withValue(ctx context.Context, conn *sql.Conn, table, value string) (batchColumn, error) {
	described, err := describe(ctx, conn, fmt.Sprintf("SELECT %s FROM %s", value, table))
	if err != nil {
		return batchColumn{}, err
	}
	return batchColumn{Column{Name: c.Name, Type: described[0].Type}, value}, nil
}

// inspectBatch does all the checking that needs only the staged rows, so that
// it holds up no other writer.
func inspectBatch(ctx context.Context, conn *sql.Conn, w Write) (batch, error) {
	b := batch{table: catalog.Identifier("temp", "main", w.Staged)}
	staged, err := describe(ctx, conn, b.table)
	if err != nil {
		return batch{}, err
	}
	for _, column := range staged {
		if w.Mirror != nil && column.Name == StepColumn {
			continue
		}
		stored, err := normalise(ctx, conn, b.table, column)
		if err != nil {
			return batch{}, err
		}
		b.columns = append(b.columns, stored)
		if catalog.SameName(column.Name, w.OrderBy) && sqltype.Parse(column.Type).Contains(func(t sqltype.Type) bool { return t.Name == "ENUM" }) {
			b.orderType = column.Type
		}
	}
	summary := "NULL"
	if w.Strategy.Properties().Replaces && w.Partition == "" && w.Slice == nil {
		summary = minHash
	}
	if w.Mirror != nil && len(w.Keys) > 0 {
		if key, _ := b.column(w.Keys[0]); sqltype.Parse(key.Type).IsInteger() {
			summary = "min(" + catalog.Identifier(key.Name) + ")"
		}
	}
	if b.size = uncounted; !w.Streams {
		b.size, b.minHash, err = summariseRows(ctx, conn, "("+b.query()+")", summary)
	}
	if w.Mirror != nil {
		b.leastKey, _ = new(big.Int).SetString(b.minHash, 10)
		b.minHash = ""
	}
	if err != nil || b.isEmptyFile() && !w.hasSource() || w.shadow != nil {
		return b, err
	}
	if w.Partition != "" {
		b.addPartitionColumn(w.Partition)
	}
	if w.Strategy.Properties().Keyed {
		err = b.inspectKeys(ctx, conn, w)
	}
	if err == nil && w.Strategy.Properties().KeepsHistory {
		err = b.addHistoryColumns(w)
	}
	return b, err
}

func countRows(ctx context.Context, conn *sql.Conn, rows string) (size int64, err error) {
	size, _, err = summariseRows(ctx, conn, rows, "NULL")
	return size, err
}

// summariseRows counts rows, and gives the text of one more aggregate over them.
func summariseRows(ctx context.Context, conn *sql.Conn, rows, aggregate string) (size int64, summary string, err error) {
	r, err := catalog.QueryRow(ctx, conn, fmt.Sprintf("SELECT count(*), CAST(%s AS VARCHAR) FROM %s", aggregate, rows))
	if err != nil {
		return 0, "", err
	}
	return r.Int(0), r[1], nil
}

// isEmptyFile recognises what DuckDB makes of a JSON file with nothing in it:
// no rows, and one made-up column that must not become a table's shape.
func (b batch) isEmptyFile() bool {
	return b.size == 0 && len(b.columns) == 1 && b.columns[0].Column == Column{Name: "json", Type: untyped}
}

func (b batch) query() string {
	values := make([]string, len(b.columns))
	for i, column := range b.columns {
		values[i] = column.value + " AS " + catalog.Identifier(column.Name)
	}
	return fmt.Sprintf("SELECT %s FROM %s", strings.Join(values, ", "), b.table)
}

func (b batch) schema() []Column {
	columns := make([]Column, len(b.columns))
	for i, column := range b.columns {
		columns[i] = column.Column
	}
	return columns
}

func (b batch) column(name string) (batchColumn, bool) {
	i := slices.IndexFunc(b.columns, func(c batchColumn) bool { return catalog.SameName(c.Name, name) })
	if i < 0 {
		return batchColumn{}, false
	}
	return b.columns[i], true
}

// require finds a column that an option of the materialize line names.
func (b batch) require(name, role, option string) (batchColumn, error) {
	column, ok := b.column(name)
	if !ok {
		return column, diagnostic.InvalidData.Errorf("the %s column %q is not in the query's result, which has %s", role, name, quotedNames(b.schema())).
			WithFixf("select it, or correct %s on the materialize line", option)
	}
	return column, nil
}

func describe(ctx context.Context, conn *sql.Conn, table string) ([]Column, error) {
	rows, err := catalog.QueryRows(ctx, conn, "DESCRIBE "+table)
	if err != nil {
		return nil, err
	}
	columns := make([]Column, len(rows))
	for i, r := range rows {
		columns[i] = Column{Name: r[0], Type: r[1]}
	}
	return columns, nil
}

// findExample finds a value of a table for which the condition holds.
func findExample(ctx context.Context, conn *sql.Conn, table, value, condition string) (text string, found bool, err error) {
	rows, err := catalog.QueryRows(ctx, conn, fmt.Sprintf("SELECT left(CAST(%s AS VARCHAR), %d) FROM %s WHERE %s LIMIT 1", value, exampleLength, table, condition))
	if err != nil || len(rows) == 0 {
		return "", false, err
	}
	return rows[0][0], true, nil
}

func columnList(columns []Column) string {
	names := make([]string, len(columns))
	for i, column := range columns {
		names[i] = catalog.Identifier(column.Name)
	}
	return strings.Join(names, ", ")
}

func quotedNames(columns []Column) string {
	names := make([]string, len(columns))
	for i, column := range columns {
		names[i] = strconv.Quote(column.Name)
	}
	return strings.Join(names, ", ")
}

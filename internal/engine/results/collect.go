package results

import (
	"bytes"
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/duckdb/duckdb-go/v2"

	"github.com/millrace/millrace/internal/catalog/sqltype"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/sql/sqltext"
)

// A result is held in memory several times over on its way to the caller.
const (
	maxResultRows  = 1_000_000
	maxResultBytes = 128 << 20
)

// Collection gathers a script's result in one of Windmill's result_collection modes.
type Collection struct {
	sqltext.Collection
	dialect engine.Dialect
	limit   int
	// collectors has an entry for each statement, which is nil if its rows are not wanted.
	collectors []*Collector
}

func NewCollection(request engine.Request, statements int) (*Collection, error) {
	mode, err := sqltext.ParseCollection(request.Collect, request.SQL)
	if err != nil {
		return nil, err
	}
	c := &Collection{Collection: mode, dialect: request.Dialect, limit: min(cmp.Or(request.Limit, maxResultRows+1), maxResultRows+1), collectors: make([]*Collector, statements)}
	for i := range c.collectors {
		if c.AllStatements || i == statements-1 {
			c.collectors[i] = &Collector{Collection: c}
		}
	}
	return c, nil
}

func (c *Collection) Of(statement int) *Collector { return c.collectors[statement] }

func (c *Collection) Result() engine.Result {
	last := &Collector{Collection: c}
	if len(c.collectors) > 0 {
		last = c.collectors[len(c.collectors)-1]
	}
	if !c.AllStatements {
		return engine.Result{Value: last.value(), Columns: last.columns}
	}
	values := make([][]byte, len(c.collectors))
	for i, rows := range c.collectors {
		values[i] = rows.value()
	}
	return engine.Result{Value: asArray(bytes.Join(values, []byte(","))), Columns: last.columns}
}

func (c *Collection) size() (total int) {
	for _, rows := range c.collectors {
		if rows != nil {
			total += len(rows.encoded)
		}
	}
	return total
}

// Collector holds the rows of one statement.
type Collector struct {
	*Collection
	columns []string
	// encoded is the rows as JSON, with commas between them.
	encoded []byte
}

func (c *Collector) value() []byte {
	switch {
	case !c.FirstRow:
		return asArray(c.encoded)
	case len(c.encoded) == 0:
		return []byte("null")
	}
	return c.encoded
}

func asArray(elements []byte) []byte { return slices.Concat([]byte("["), elements, []byte("]")) }

// Query is a statement as DuckDB runs it.
type Query struct {
	Text   string
	Values []any
	// IsSelect says that it can stand as a subquery, and be run twice.
	IsSelect bool
}

// collect runs a statement. A query is given a limit, because the driver holds a
// whole result in memory before it hands over the first row.
func (c *Collector) collect(ctx context.Context, conn *sql.Conn, q Query) error {
	c.columns, c.encoded = nil, nil
	rows, types, err := c.open(ctx, conn, q, "*")
	if err != nil {
		return err
	}
	if q.IsSelect && slices.ContainsFunc(types, mayHideJSON) {
		if err := revealJSON(ctx, conn, q, types); err != nil {
			return errors.Join(err, rows.Close())
		}
	}
	if q.IsSelect && slices.ContainsFunc(types, needsText) {
		if err := rows.Close(); err != nil {
			return err
		}
		names := c.columns
		if rows, _, err = c.open(ctx, conn, q, asText(types)); err != nil {
			return err
		}
		c.columns = names
	}
	defer rows.Close()
	return c.read(rows, types)
}

func (c *Collector) open(ctx context.Context, conn *sql.Conn, q Query, columns string) (*sql.Rows, []sqltype.Type, error) {
	text := q.Text
	if q.IsSelect {
		limit := c.limit
		if c.FirstRow {
			limit = 1
		}
		text = fmt.Sprintf("SELECT %s FROM (%s) LIMIT %d", columns, q.Text, limit)
	}
	rows, err := conn.QueryContext(ctx, text, q.Values...)
	if duck, ok := errors.AsType[*duckdb.Error](err); ok && q.IsSelect && duck.Type == duckdb.ErrorTypeParser {
		// The author's own text gives the better message. It is a query, and does not parse.
		_, own := conn.ExecContext(ctx, q.Text, q.Values...)
		err = cmp.Or(own, err)
	}
	if err != nil {
		return nil, nil, err
	}
	described, err := rows.ColumnTypes()
	if err != nil {
		return nil, nil, errors.Join(err, rows.Close())
	}
	types := make([]sqltype.Type, len(described))
	c.columns = make([]string, len(described))
	for i, column := range described {
		c.columns[i], types[i] = column.Name(), sqltype.Parse(column.DatabaseTypeName())
	}
	return rows, types, nil
}

// needsText is true of the types that the driver cannot read, or reads with
// losses, as it does the large numbers and the order of keys in JSON.
func needsText(t sqltype.Type) bool {
	return t.Contains(func(t sqltype.Type) bool {
		unnamed := t.Name == sqltype.Struct && len(t.Fields) > 0 && t.Fields[0].Name == ""
		return unnamed || slices.Contains([]string{"JSON", "VARIANT", "TIME_NS", ""}, t.Name)
	})
}

// mayHideJSON is true of nested types with text in them, which is what the driver calls nested JSON.
func mayHideJSON(t sqltype.Type) bool {
	return len(t.Fields) > 0 && t.Contains(func(t sqltype.Type) bool { return t.Name == "VARCHAR" })
}

// revealJSON puts DuckDB's own types in place of the driver's, for the columns that hold JSON.
func revealJSON(ctx context.Context, conn *sql.Conn, q Query, types []sqltype.Type) error {
	rows, err := conn.QueryContext(ctx, fmt.Sprintf("SELECT column_type FROM (DESCRIBE FROM (%s))", q.Text), q.Values...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for i := 0; i < len(types) && rows.Next(); i++ {
		var text string
		if err := rows.Scan(&text); err != nil {
			return err
		}
		if t := sqltype.Parse(text); t.Contains(func(t sqltype.Type) bool { return t.Name == "JSON" }) {
			types[i] = t
		}
	}
	return rows.Err()
}

// asText gives a select list in which DuckDB writes such columns as JSON, and marks them so in types.
func asText(types []sqltype.Type) string {
	columns := make([]string, len(types))
	for i, t := range types {
		columns[i] = fmt.Sprintf("#%d", i+1)
		if needsText(t) {
			columns[i] = "CAST(CAST(" + columns[i] + " AS JSON) AS VARCHAR)"
			types[i] = sqltype.Type{Name: jsonText}
		}
	}
	return strings.Join(columns, ", ")
}

func (c *Collector) read(rows *sql.Rows, types []sqltype.Type) error {
	values := make([]any, len(types))
	targets := make([]any, len(types))
	fields := make([]sqltype.Field, len(types))
	for i := range values {
		targets[i], fields[i] = &values[i], sqltype.Field{Name: c.columns[i], Type: types[i]}
	}
	room := maxResultBytes - c.size()
	e := encoder{dialect: c.dialect}
	for count := 0; (count == 0 || !c.FirstRow) && rows.Next(); count++ {
		if err := rows.Scan(targets...); err != nil {
			return err
		}
		if count > 0 {
			e.raw(",")
		}
		if c.Scalar {
			e.value(values[0], types[0])
		} else {
			e.object(fields, func(i int) any { return values[i] })
		}
		if count == maxResultRows || len(e.out) > room {
			return resultTooLarge()
		}
	}
	c.encoded = e.out
	return rows.Err()
}

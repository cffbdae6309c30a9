// Package results collects the rows that a script returns, and writes them as JSON.
package results

import (
	"bytes"
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/duckdb/duckdb-go/v2"

	"github.com/millrace/millrace/internal/catalog/sqltype"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/engine/instance"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/diagnostic"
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

// NewCollection prepares to collect the rows of a script with so many statements.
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

// Of is nil if the statement's rows are not wanted.
func (c *Collection) Of(statement int) *Collector { return c.collectors[statement] }

// Result gives what has been collected.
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
	// IsSelect says that it can stand as a subquery.
	IsSelect bool
}

// needsText is true of the columns that the driver cannot read, or reads with losses, as it does the large numbers
// and the order of keys in JSON. Those are JSON, VARIANT, TIME_NS and structs without names, at any depth.
// The type is put in a list because DuckDB does not take the type of a bare NULL for a constant.
const needsText = `regexp_matches(regexp_replace(typeof([COLUMNS(*)]), '"[^"]*"|''[^'']*''', 'quoted', 'g'), '\b(JSON|VARIANT|TIME_NS)[[,)]|STRUCT\(\w+([[(,)]| WITH )')`

// readableColumns has DuckDB write those columns as JSON, each in a struct whose one field is jsonField, and leaves the
// others as they are. It chooses while it binds the query, so the query is bound and run only once.
const readableColumns = `struct_extract({'false': COLUMNS(*), 'true': {'` + jsonField + `': CASE WHEN ` + needsText +
	` THEN CAST(CAST(COLUMNS(*) AS JSON) AS VARCHAR) END}}, CAST(` + needsText + ` AS VARCHAR))`

// collect runs a statement. A query is given a limit, because the driver holds a
// whole result in memory before it hands over the first row.
func (c *Collector) collect(ctx context.Context, conn *sql.Conn, q Query) error {
	text, limit := q.Text, c.limit
	if c.FirstRow {
		limit = 1
	}
	if q.IsSelect {
		text = fmt.Sprintf("SELECT %s FROM (%s) LIMIT %d", readableColumns, q.Text, limit)
	}
	rows, err := conn.QueryContext(ctx, text, q.Values...)
	if duck, ok := errors.AsType[*duckdb.Error](err); ok && q.IsSelect && duck.Type == duckdb.ErrorTypeParser {
		// The author's own text gives the better message. It is a query, and does not parse.
		_, own := conn.ExecContext(ctx, q.Text, q.Values...)
		err = cmp.Or(own, err)
	}
	if err != nil {
		return err
	}
	defer rows.Close()
	return c.read(rows)
}

func (c *Collector) read(rows *sql.Rows) error {
	columns, err := rows.ColumnTypes()
	if err != nil {
		return err
	}
	values := make([]any, len(columns))
	targets := make([]any, len(columns))
	fields := make([]sqltype.Field, len(columns))
	c.columns, c.encoded = make([]string, len(columns)), nil
	for i, column := range columns {
		c.columns[i], targets[i] = column.Name(), &values[i]
		fields[i] = sqltype.Field{Name: column.Name(), Type: sqltype.Parse(column.DatabaseTypeName())}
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
			e.value(values[0], fields[0].Type)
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

const (
	// resultRoom is for the copies of the largest result, beyond the engine's own limit.
	resultRoom = 6 * maxResultBytes
	watchEvery = 50 * time.Millisecond
)

func resultTooLarge() error {
	return diagnostic.ScriptError.Errorf("the result is too large: the limit is %d rows and %d MiB", maxResultRows, maxResultBytes>>20).
		WithFix("add a LIMIT or aggregate the rows, or write them to a table or with COPY to a file")
}

// Collect runs a statement and keeps its rows. It stops a query whose result outgrows the engine's memory,
// since DuckDB gathers the rows outside its own limit before any can be measured.
func (c *Collector) Collect(ctx context.Context, conn *sql.Conn, q Query, memoryLimit int64) error {
	if !q.IsSelect {
		return c.collect(ctx, conn, q)
	}
	watched, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	go func() {
		for ticks := time.Tick(watchEvery); ; {
			select {
			case <-watched.Done():
				return
			case <-ticks:
				if instance.ResidentMemory() > memoryLimit+resultRoom {
					stop(resultTooLarge())
				}
			}
		}
	}()
	err := c.collect(watched, conn, q)
	if err != nil && watched.Err() != nil && ctx.Err() == nil {
		return context.Cause(watched)
	}
	return err
}

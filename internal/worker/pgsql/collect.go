package pgsql

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/millrace/millrace/internal/sql/sqltext"
)

const resultLimit = 256 << 20

type collector struct {
	sqltext.Collection
	// quotesDecimals is for rows that DuckDB will read, which takes a JSON number for a double.
	quotesDecimals bool

	types   *pgtype.Map
	size    int
	results []any
	// columns are those of the last statement.
	columns []Column
}

func newCollector(sql string) (*collector, error) {
	mode, err := sqltext.ParseCollection("", sql)
	return &collector{Collection: mode, types: pgtype.NewMap()}, err
}

func (c *collector) read(reader *pgconn.ResultReader) error {
	rows := []json.RawMessage{}
	c.columns = nil
	fields := slices.Clone(reader.FieldDescriptions())
	for i, field := range fields {
		if c.columns = append(c.columns, columnOf(field)); c.quotesDecimals && field.DataTypeOID == pgtype.NumericOID {
			fields[i].DataTypeOID = pgtype.TextOID
		}
	}
	for reader.NextRow() {
		if c.FirstRow && len(rows) > 0 {
			continue
		}
		values := reader.Values()
		row := rowJSON(c.types, fields, values)
		if c.Scalar && len(fields) > 0 {
			row = valueJSON(c.types, fields[0].DataTypeOID, values[0])
		}
		if c.size += len(row); c.size > resultLimit {
			return fmt.Errorf("the result is over %d MiB; select fewer rows", resultLimit>>20)
		}
		rows = append(rows, row)
	}
	if _, err := reader.Close(); err != nil {
		return err
	}
	switch {
	case !c.FirstRow:
		c.results = append(c.results, rows)
	case len(rows) == 0:
		c.results = append(c.results, nil)
	default:
		c.results = append(c.results, rows[0])
	}
	return nil
}

func (c *collector) result() (json.RawMessage, error) {
	if c.AllStatements || len(c.results) == 0 || c.Legacy && len(c.results) > 1 {
		return json.Marshal(append([]any{}, c.results...))
	}
	return json.Marshal(c.results[len(c.results)-1])
}

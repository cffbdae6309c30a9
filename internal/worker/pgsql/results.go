package pgsql

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/millrace/millrace/internal/compile/infer"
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

// rowJSON keeps the order of the columns.
func rowJSON(types *pgtype.Map, fields []pgconn.FieldDescription, values [][]byte) json.RawMessage {
	row := []byte{'{'}
	for i, field := range fields {
		if i > 0 {
			row = append(row, ',')
		}
		row = append(append(append(row, quote(field.Name)...), ':'), valueJSON(types, field.DataTypeOID, values[i])...)
	}
	return append(row, '}')
}

func quote(text string) json.RawMessage {
	quoted, _ := json.Marshal(text)
	return quoted
}

// valueJSON converts Postgres's text for a value, so that numbers keep every digit.
func valueJSON(types *pgtype.Map, oid uint32, text []byte) json.RawMessage {
	if text == nil {
		return json.RawMessage("null")
	}
	switch oid {
	case pgtype.BoolOID:
		return strconv.AppendBool(nil, string(text) == "t")
	case pgtype.Int2OID, pgtype.Int4OID, pgtype.Int8OID, pgtype.OIDOID, pgtype.Float4OID, pgtype.Float8OID, pgtype.NumericOID,
		pgtype.JSONOID, pgtype.JSONBOID:
		// NaN and the infinities are not JSON, and stay text.
		if json.Valid(text) {
			return append(json.RawMessage{}, text...)
		}
	case pgtype.TimestampOID, pgtype.TimestamptzOID:
		iso := strings.Replace(string(text), " ", "T", 1)
		if strings.HasSuffix(iso, "+00") {
			iso += ":00"
		}
		return quote(iso)
	}
	if known, ok := types.TypeForOID(oid); ok {
		var elements pgtype.Array[*string]
		if codec, isArray := known.Codec.(*pgtype.ArrayCodec); isArray && types.Scan(pgtype.TextArrayOID, pgtype.TextFormatCode, text, &elements) == nil {
			return arrayJSON(types, codec.ElementType.OID, elements.Dims, elements.Elements)
		}
	}
	return quote(string(text))
}

func arrayJSON(types *pgtype.Map, oid uint32, dims []pgtype.ArrayDimension, elements []*string) json.RawMessage {
	list := []json.RawMessage{}
	for len(elements) > 0 && len(dims) > 0 {
		size := 1
		for _, inner := range dims[1:] {
			size *= int(inner.Length)
		}
		switch {
		case len(dims) > 1:
			list = append(list, arrayJSON(types, oid, dims[1:], elements[:size]))
		case elements[0] == nil:
			list = append(list, nil)
		default:
			list = append(list, valueJSON(types, oid, append([]byte{}, *elements[0]...)))
		}
		elements = elements[size:]
	}
	encoded, _ := json.Marshal(list)
	return encoded
}

// Table is all the rows of a script's last statement.
type Table struct {
	Columns []Column
	// Rows is a JSON list of objects.
	Rows json.RawMessage
}

// Column has the DuckDB type that holds its values.
type Column struct{ Name, Type string }

// RunExport runs a script that has a `-- s3` line, and returns the rows to write.
func RunExport(ctx context.Context, e *infer.Export, request Request) (Table, error) {
	c := &collector{types: pgtype.NewMap(), quotesDecimals: e.Format != "json"}
	rows, err := run(ctx, request, c)
	return Table{Columns: c.columns, Rows: rows}, err
}

var duckDBTypes = map[uint32]string{
	pgtype.BoolOID: "BOOLEAN", pgtype.Int2OID: "SMALLINT", pgtype.Int4OID: "INTEGER", pgtype.Int8OID: "BIGINT",
	pgtype.Float4OID: "FLOAT", pgtype.Float8OID: "DOUBLE", pgtype.DateOID: "DATE",
	pgtype.TimestampOID: "TIMESTAMP", pgtype.TimestamptzOID: "TIMESTAMPTZ", pgtype.UUIDOID: "UUID",
	pgtype.JSONOID: "JSON", pgtype.JSONBOID: "JSON",
}

func columnOf(field pgconn.FieldDescription) Column {
	const modifierHeader, widestDecimal = 4, 38
	column := Column{Name: field.Name, Type: "VARCHAR"}
	if known, ok := duckDBTypes[field.DataTypeOID]; ok {
		column.Type = known
	}
	if modifier := field.TypeModifier - modifierHeader; field.DataTypeOID == pgtype.NumericOID && modifier > 0 {
		if precision, scale := modifier>>16, modifier&0xffff; precision <= widestDecimal && scale <= precision {
			column.Type = fmt.Sprintf("DECIMAL(%d,%d)", precision, scale)
		}
	}
	return column
}

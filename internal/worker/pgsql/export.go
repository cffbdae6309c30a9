package pgsql

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/millrace/millrace/internal/compile/infer"
)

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

package pgsql

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/millrace/millrace/internal/sqltext"
)

// Export is a `-- s3` line, which sends a script's rows to an object.
type Export struct {
	Prefix, Storage string
	// Format is json, csv or parquet.
	Format string
	Line   int
}

var exportLine = regexp.MustCompile(`(?m)^--[ \t]*s3((?:[ \t]+\w+=\S*)*)[ \t\r]*$`)

// ParseExport returns nil if the script has no such line.
func ParseExport(source string) (*Export, *sqltext.Error) {
	found := exportLine.FindStringSubmatchIndex(source)
	if found == nil {
		return nil, nil
	}
	e := &Export{Format: "json", Line: strings.Count(source[:found[0]], "\n") + 1}
	fields := map[string]*string{"prefix": &e.Prefix, "storage": &e.Storage, "format": &e.Format}
	for _, option := range strings.Fields(source[found[2]:found[3]]) {
		name, value, _ := strings.Cut(option, "=")
		if fields[name] == nil {
			return nil, &sqltext.Error{Line: e.Line, Message: fmt.Sprintf("an s3 line has no option %s=", name), Fix: "use prefix=, storage= or format="}
		}
		*fields[name] = value
	}
	if e.Prefix = strings.Trim(e.Prefix, "/"); !slices.Contains([]string{"json", "csv", "parquet"}, e.Format) {
		return nil, &sqltext.Error{Line: e.Line, Message: fmt.Sprintf("%q is not a format of an s3 line", e.Format), Fix: "use json, csv or parquet"}
	}
	return e, nil
}

// Table is all the rows of a script's last statement.
type Table struct {
	Columns []Column
	// Rows is a JSON list of objects.
	Rows json.RawMessage
}

// Column has the DuckDB type that holds its values.
type Column struct{ Name, Type string }

// Run runs the script that has the line.
func (e *Export) Run(ctx context.Context, request Request) (Table, error) {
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

// Folder is where the objects of the given script go.
func (e *Export) Folder(script string) string { return cmp.Or(e.Prefix, "wmill_datalake/"+script) }

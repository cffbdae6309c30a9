package postgres

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"
)

// This file is the one converter of values. A part holds each in Postgres's own text, whether it came
// from the copy or from the stream, and only an array is taken apart before it is stored.

const (
	text = "VARCHAR"
	// widestDecimal is DuckDB's limit.
	widestDecimal = 38
	// headerSize is what Postgres adds to the length or the precision in a type modifier.
	headerSize = 4
	// nestedMark starts an array that has several dimensions, and so is no list.
	nestedMark = "!"
)

// exactTypes hold every value of their Postgres type. What is not here stays text.
// That goes for intervals and times with zones too, of which Parquet would keep only some.
var exactTypes = map[uint32]string{
	pgtype.BoolOID: "BOOLEAN", pgtype.Int2OID: "SMALLINT", pgtype.Int4OID: "INTEGER", pgtype.Int8OID: "BIGINT", pgtype.OIDOID: "UINTEGER",
	pgtype.Float4OID: "FLOAT", pgtype.Float8OID: "DOUBLE", pgtype.ByteaOID: "BLOB", pgtype.UUIDOID: "UUID", pgtype.JSONOID: "JSON", pgtype.JSONBOID: "JSON",
	pgtype.DateOID: "DATE", pgtype.TimeOID: "TIME", pgtype.TimestampOID: "TIMESTAMP", pgtype.TimestamptzOID: "TIMESTAMPTZ",
}

func scalarType(oid uint32, modifier int32) string {
	if oid == pgtype.NumericOID && modifier >= headerSize {
		// A negative scale reads as a huge one.
		if precision, scale := (modifier-headerSize)>>16, (modifier-headerSize)&0xffff; precision <= widestDecimal && scale <= precision {
			return fmt.Sprintf("DECIMAL(%d,%d)", precision, scale)
		}
	}
	if exact, ok := exactTypes[oid]; ok {
		return exact
	}
	return text
}

// Column is a column of a source table.
type Column struct {
	Name string `json:"name"`
	// Type is DuckDB's.
	Type string `json:"type"`
	// Before is the stored value that rows from before the column was added have in it, unless that is NULL.
	Before *string `json:"before,omitempty"`
}

func (c Column) element() (string, bool) { return strings.CutSuffix(c.Type, "[]") }

// Cast gives the DuckDB expression that turns a stored value into the column's type.
// A value that the type cannot hold is an error, and never NULL.
func (c Column) Cast(stored string) string {
	element, isList := c.element()
	if !isList {
		return c.castScalar(stored, c.Type)
	}
	return fmt.Sprintf("CASE WHEN starts_with(%[1]s, '%[2]s') THEN %[3]s ELSE list_transform(CAST(CAST(%[1]s AS JSON) AS VARCHAR[]), lambda _element: %[4]s) END",
		stored, nestedMark, c.refusal("an array of several dimensions"), c.castScalar("_element", element))
}

func (c Column) castScalar(stored, to string) string {
	switch {
	case to == "BLOB":
		return fmt.Sprintf("from_hex(%s[3:])", stored)
	case to == "DATE" || strings.HasPrefix(to, "TIMESTAMP"):
		// DuckDB wants the era straight after the date, and would ignore it at the end.
		stored = fmt.Sprintf(`CASE WHEN ends_with(%[1]s, ' BC') THEN regexp_replace(%[1]s, '^(\S+)(.*) BC$', '\1 (BC)\2') ELSE %[1]s END`, stored)
	case strings.HasPrefix(to, "DECIMAL"):
		stored = fmt.Sprintf("CASE WHEN %[1]s = 'NaN' THEN %[2]s ELSE %[1]s END", stored, c.refusal("NaN"))
	}
	return fmt.Sprintf("CAST(%s AS %s)", stored, to)
}

func (c Column) refusal(value string) string {
	return "error(" + quoteText(fmt.Sprintf("the column %q holds %s, which %s cannot; leave the column out of the query, or correct the row and run `millrace triggers resync`",
		c.Name, value, c.Type)) + ")"
}

func quoteText(value string) string { return "'" + strings.ReplaceAll(value, "'", "''") + "'" }

// store gives the form in which a part holds a value.
func (c Column) store(value []byte) []byte {
	if _, isList := c.element(); !isList {
		return value
	}
	elements, flat := splitArray(string(value))
	if !flat {
		return append([]byte(nestedMark), value...)
	}
	list, _ := json.Marshal(elements) // It holds only strings.
	return list
}

// splitArray reads an array of one dimension, as the server spells it. It drops the bounds.
func splitArray(array string) (elements []*string, flat bool) {
	_, rest, _ := strings.Cut(array, "{")
	for elements = []*string{}; rest != "" && rest != "}"; {
		var element *string
		end := 1
		switch rest[0] {
		case '{':
			return nil, false
		case '"':
			var unquoted []byte
			for ; end < len(rest)-1 && rest[end] != '"'; end++ {
				if rest[end] == '\\' {
					end++
				}
				unquoted = append(unquoted, rest[end])
			}
			element, end = new(string(unquoted)), end+1
		default:
			if end = strings.IndexAny(rest, ",}"); end < 0 {
				return nil, false
			} else if rest[:end] != "NULL" {
				element = new(rest[:end])
			}
		}
		elements, rest = append(elements, element), rest[min(end+1, len(rest)):]
	}
	return elements, true
}

// value gives a stored value as a script in Python or TypeScript gets it.
func (c Column) value(stored string) any {
	element, isList := c.element()
	if !isList {
		return scalarValue(stored, c.Type)
	}
	var elements []*string
	if json.Unmarshal([]byte(stored), &elements) != nil {
		return strings.TrimPrefix(stored, nestedMark)
	}
	values := make([]any, len(elements))
	for i, e := range elements {
		if e != nil {
			values[i] = scalarValue(*e, element)
		}
	}
	return values
}

// scalarValue leaves a decimal as text, which a script would otherwise read as a float.
func scalarValue(stored, kind string) any {
	switch kind {
	case "BOOLEAN":
		return stored == "t"
	case "SMALLINT", "INTEGER", "BIGINT", "UINTEGER", "FLOAT", "DOUBLE", "JSON":
		if json.Valid([]byte(stored)) {
			return json.RawMessage(stored)
		}
	}
	return stored
}

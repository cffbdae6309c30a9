package cdc

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/millrace/millrace/internal/sql/sqltext"
)

// NestedMark starts the stored text of an array that has several dimensions, and so is no list.
const NestedMark = "!"

// Column is a column of a source table. A stored value is text that DuckDB casts to the column's type, except that
//   - a BOOLEAN is t or f;
//   - a BLOB is \x and its bytes in hexadecimal;
//   - a date or a timestamp before the year 1 ends with " BC";
//   - a list is a JSON array of such texts.
type Column struct {
	Name string `json:"name"`
	// Type is DuckDB's.
	Type string `json:"type"`
	// Before is the stored value that rows from before the column was added have in it, unless that is NULL.
	Before *string `json:"before,omitempty"`
}

// Element gives the type of a list's elements, and reports whether the column is a list.
func (c Column) Element() (string, bool) { return strings.CutSuffix(c.Type, "[]") }

// Cast gives the DuckDB expression that turns a stored value into the column's type.
// A value that the type cannot hold is an error, and never NULL.
func (c Column) Cast(stored string) string {
	element, isList := c.Element()
	if !isList {
		return c.castScalar(stored, c.Type)
	}
	return fmt.Sprintf("CASE WHEN starts_with(%[1]s, '%[2]s') THEN %[3]s ELSE list_transform(CAST(CAST(%[1]s AS JSON) AS VARCHAR[]), lambda _element: %[4]s) END",
		stored, NestedMark, c.refusal("an array of several dimensions"), c.castScalar("_element", element))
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
	return "error(" + sqltext.QuoteString(fmt.Sprintf("the column %q holds %s, which %s cannot; leave the column out of the query, or correct the row and run `millrace triggers resync`",
		c.Name, value, c.Type)) + ")"
}

// value gives a stored value as a script in Python or TypeScript gets it.
func (c Column) value(stored string) any {
	element, isList := c.Element()
	if !isList {
		return scalarValue(stored, c.Type)
	}
	var elements []*string
	if json.Unmarshal([]byte(stored), &elements) != nil {
		return strings.TrimPrefix(stored, NestedMark)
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

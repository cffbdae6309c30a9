package cdc

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/millrace/millrace/internal/sql/sqltext"
)

// NestedMark starts the stored text of an array that has several dimensions, and so is no list.
const NestedMark = "!"

// AnyDecimal is the type of numbers that no one DECIMAL is sure to hold, as those of a bare numeric. They are read as a DECIMAL
// with the digits that their values need. Their stored text has no exponent.
const AnyDecimal = "DECIMAL"

// DecimalDigits is the precision of DuckDB's widest DECIMAL.
const DecimalDigits = 38

const moneyPrefix = "MONEY("

// Money is the type of amounts that are stored as some locale spells them, always with so many digits after the point.
func Money(scale int) string { return fmt.Sprintf("%s%d)", moneyPrefix, scale) }

// Column is a column of a source table. A stored value is text that DuckDB casts to the column's type, except that
//   - a BOOLEAN is t or f;
//   - a BLOB is \x and its bytes in hexadecimal;
//   - a date or a timestamp before the year 1 ends with " BC";
//   - a list is a JSON array of such texts.
type Column struct {
	Name string `json:"name"`
	// Type is DuckDB's, AnyDecimal or Money, or a list of one of those.
	Type string `json:"type"`
	// Before is the stored value that rows from before the column was added have in it, unless that is NULL.
	Before *string `json:"before,omitempty"`
	// Precision and Scale are those to which an AnyDecimal is cast.
	Precision int `json:"-"`
	Scale     int `json:"-"`
}

// Element gives the type of a list's elements, and reports whether the column is a list.
func (c Column) Element() (string, bool) { return strings.CutSuffix(c.Type, "[]") }

// IsAnyDecimal reports whether the column, or each of its elements, is an AnyDecimal.
func (c Column) IsAnyDecimal() bool { return strings.TrimSuffix(c.Type, "[]") == AnyDecimal }

// TextType gives the type that a column of AnyDecimal or Money has in a table which keeps it as text, as release 0.1 made them.
// For any other column it is the column's own.
func (c Column) TextType() string {
	element, _ := c.Element()
	if element != AnyDecimal && !strings.HasPrefix(element, moneyPrefix) {
		return c.Type
	}
	return "VARCHAR" + strings.TrimPrefix(c.Type, element)
}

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
	case to == AnyDecimal:
		// DuckDB would round the digits that the scale has no room for.
		problem := fmt.Sprintf(", which does not fit a DECIMAL of %d digits beside its other values; correct the row, or leave the column out, or cast it in the query to VARCHAR or DOUBLE", DecimalDigits)
		precision := cmp.Or(c.Precision, DecimalDigits)
		return fmt.Sprintf(`CASE WHEN regexp_full_match(%[1]s, '-?0*\d{0,%[2]d}(\.\d{0,%[3]d}0*)?') THEN CAST(%[1]s AS DECIMAL(%[4]d,%[3]d)) WHEN %[1]s IS NOT NULL THEN error(%[5]s || left(%[1]s, 60) || '%[6]s') END`,
			stored, precision-c.Scale, c.Scale, precision, sqltext.QuoteString(fmt.Sprintf("the column %q holds ", c.Name)), problem)
	case strings.HasPrefix(to, moneyPrefix):
		// Whatever the symbol and the separators, the digits count the smallest unit.
		scale := strings.TrimSuffix(strings.TrimPrefix(to, moneyPrefix), ")")
		stored = fmt.Sprintf(`CASE WHEN regexp_matches(%[1]s, '[-(]') THEN '-' ELSE '' END || regexp_replace(regexp_replace(%[1]s, '\D', '', 'g'), '(\d{%[2]s})$', '.\1')`, stored, scale)
		to = "DECIMAL(19," + scale + ")"
	case strings.HasPrefix(to, "DECIMAL"):
		stored = fmt.Sprintf("CASE WHEN %[1]s = 'NaN' THEN %[2]s ELSE %[1]s END", stored, c.refusal("NaN"))
	}
	return fmt.Sprintf("CAST(%s AS %s)", stored, to)
}

func (c Column) refusal(value string) string {
	return "error(" + sqltext.QuoteString(fmt.Sprintf("the column %q holds %s, which %s cannot; leave the column out of the query, or correct the row",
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
	case "TINYINT", "SMALLINT", "INTEGER", "BIGINT", "UTINYINT", "USMALLINT", "UINTEGER", "UBIGINT", "FLOAT", "DOUBLE", "JSON":
		if json.Valid([]byte(stored)) {
			return json.RawMessage(stored)
		}
	}
	return stored
}

package lake

import (
	"context"
	"database/sql"
	"fmt"
	"strings"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/catalog/sqltype"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// substitutes maps the types that a lake lacks, or would round, to those that hold their values.
var substitutes = map[string]string{
	"HUGEINT":  wholeNumber,
	"UHUGEINT": wholeNumber,
	"BIGNUM":   wholeNumber,
	"ENUM":     "VARCHAR",
	"TIME_NS":  "TIME",
}

const wholeNumber = "DECIMAL(38,0)"

// limit describes the values of a type that Parquet cannot hold.
type limit struct {
	// exceeded is a condition in which %[1]s stands for the value.
	exceeded, rule, fix string
}

var tooManyDigits = limit{
	exceeded: "length(ltrim(CAST(%[1]s AS VARCHAR), '-')) > 38",
	rule:     "a lake holds whole numbers of at most 38 digits",
	fix:      "cast it to VARCHAR, or to DOUBLE if it may be rounded",
}

var limits = map[string]limit{
	"HUGEINT":  tooManyDigits,
	"UHUGEINT": tooManyDigits,
	"BIGNUM":   tooManyDigits,
	"INTERVAL": {
		// Parquet has unsigned months, days and milliseconds of 32 bits each.
		exceeded: "contains(CAST(%[1]s AS VARCHAR), '-') OR datepart('microseconds', %[1]s) %% 1000 <> 0 OR datepart('hour', %[1]s) >= 1193",
		rule:     "a lake holds no interval that is negative, finer than a millisecond, or has 1,193 hours or more",
		fix:      "store a number instead, such as epoch_us(<column>)",
	},
	"TIME_NS": {
		exceeded: `regexp_matches(CAST(%[1]s AS VARCHAR), '\.\d{7}')`,
		rule:     "a lake holds no time of day that is finer than a microsecond",
		fix:      "cast it to VARCHAR, or to TIME if it may be rounded",
	},
	"TIME WITH TIME ZONE": {
		exceeded: "datepart('timezone', %[1]s) <> 0",
		rule:     "a lake does not keep the offset of a time",
		fix:      "cast it to VARCHAR, or store a TIMESTAMPTZ",
	},
}

// normalise gives a staged column the type in which it will be stored, and
// refuses one that would not read back the same.
func normalise(ctx context.Context, conn *sql.Conn, table string, column Column) (batchColumn, error) {
	staged, value := sqltype.Parse(column.Type), catalog.Identifier(column.Name)
	if staged.Contains(func(t sqltype.Type) bool { return t.Name == sqltype.Union || t.Name == "BIT" }) {
		return batchColumn{}, diagnostic.InvalidData.Errorf("column %q has the type %s, which a lake cannot store", column.Name, column.Type).
			WithFix("cast it to VARCHAR or JSON in the SELECT")
	}
	for _, check := range limitChecks(staged, value, 0) {
		text, found, err := findExample(ctx, conn, table, value, check.exceeded)
		if err != nil {
			return batchColumn{}, err
		}
		if found {
			return batchColumn{}, diagnostic.InvalidData.Errorf("column %q has the value %s, but %s", column.Name, text, check.rule).WithFix(check.fix)
		}
	}
	if !staged.Contains(needsSubstitute) {
		return batchColumn{column, value}, nil
	}
	if staged.Name == "BIGNUM" {
		value = "CAST(" + value + " AS VARCHAR)" // It has no direct cast to DECIMAL.
	}
	return batchColumn{Column: column}.withValue(ctx, conn, table, fmt.Sprintf("CAST(%s AS %s)", value, storedType(staged)))
}

// retypeHugeInts gives its substitute type to each 128-bit column, made by another client, that might round a value of the batch.
// ALTER COLUMN TYPE would do it in place, but such a column has no statistics, and the next insert would then set ones that hide its rows.
func (t *target) retypeHugeInts(ctx context.Context, b batch) (altered bool, err error) {
	changed := map[string]batchColumn{}
	for _, column := range t.columns {
		if !sqltype.Parse(column.Type).Contains(func(part sqltype.Type) bool { return substitutes[part.Name] == wholeNumber }) {
			continue
		}
		// A double holds every whole number of up to 15 digits.
		staged, _ := b.column(column.Name)
		_, large, err := findExample(ctx, t.conn, b.table, staged.value, fmt.Sprintf(`regexp_matches(CAST(%s AS VARCHAR), '\d{16}')`, staged.value))
		if large {
			changed[column.Name], err = normalise(ctx, t.conn, t.sql(), column)
			t.drift.Retyped = append(t.drift.Retyped, column.Name)
		}
		if err != nil {
			return false, err
		}
	}
	return len(changed) > 0, t.rewriteColumns(ctx, changed)
}

func needsSubstitute(t sqltype.Type) bool {
	fixedSize := t.Name == sqltype.List && !strings.HasSuffix(t.Text, "[]")
	return fixedSize || substitutes[t.Name] != ""
}

func storedType(t sqltype.Type) string {
	if substitute, ok := substitutes[t.Name]; ok {
		return substitute
	}
	fields := make([]string, len(t.Fields))
	for i, field := range t.Fields {
		fields[i] = storedType(field.Type)
		if t.Name == sqltype.Struct {
			fields[i] = catalog.Identifier(field.Name) + " " + fields[i]
		}
	}
	switch t.Name {
	case sqltype.List:
		return fields[0] + "[]"
	case sqltype.Struct, sqltype.Map:
		return t.Name + "(" + strings.Join(fields, ", ") + ")"
	}
	return t.Text
}

// limitChecks gives the limits that apply within a type, each with its condition written out for value.
func limitChecks(t sqltype.Type, value string, depth int) []limit {
	if check, ok := limits[t.Name]; ok {
		check.exceeded = fmt.Sprintf(check.exceeded, value)
		return []limit{check}
	}
	var checks []limit
	for i, field := range t.Fields {
		if t.Name == sqltype.Struct {
			checks = append(checks, limitChecks(field.Type, member(value, field.Name), depth)...)
			continue
		}
		list, element := value, elementName(depth)
		if t.Name == sqltype.Map {
			list = []string{"map_keys", "map_values"}[i] + "(" + value + ")"
		}
		for _, check := range limitChecks(field.Type, element, depth+1) {
			check.exceeded = fmt.Sprintf("len(list_filter(%s, lambda %s: %s)) > 0", list, element, check.exceeded)
			checks = append(checks, check)
		}
	}
	return checks
}

func member(value, name string) string {
	return fmt.Sprintf("struct_extract(%s, %s)", value, catalog.Literal(name))
}

// elementName names the parameter of a lambda that is nested in depth others.
func elementName(depth int) string { return fmt.Sprintf("_millrace_element%d", depth) }

package lake

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/catalog/sqltype"
	"github.com/millrace/millrace/internal/sql/duckerr"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// untyped is the type that DuckDB gives a JSON field in which it has seen only null.
const untyped = "JSON"

// emptyObjectType is the type that DuckDB gives a JSON field in which it has seen only {}.
const emptyObjectType = "MAP(VARCHAR, JSON)"

// mismatch is one way in which a batch does not fit a frozen table.
type mismatch struct {
	problem string
	// alter is the clause of an ALTER TABLE that would make the table fit.
	alter string
	// added is what on_schema_change=add would do about it, if anything.
	added string
}

// conform gives the batch the table's columns, in order and by name, if that loses
// nothing. It reports whether it had to change the table's.
func (t *target) conform(ctx context.Context, b batch) (fitted batch, altered bool, err error) {
	if b, altered, err = t.evolve(ctx, b); err != nil {
		return batch{}, false, err
	}
	mismatches := t.differentNames(b)
	namesMatch := len(mismatches) == 0
	if namesMatch {
		var settled, exact, converted, widened, followed bool
		if settled, err = t.typeNullColumns(ctx, b); err == nil {
			exact, err = t.retypeHugeInts(ctx, b)
		}
		if err == nil {
			converted, err = t.convertTexts(ctx, b)
		}
		if err == nil {
			b, widened, err = t.widen(ctx, b)
		}
		if err == nil && t.syncs() {
			followed, err = t.syncTypes(ctx, b)
		}
		if err != nil {
			return batch{}, false, err
		}
		altered = altered || settled || exact || converted || widened || followed
	}
	fitted = b
	fitted.columns = nil
	for _, column := range t.columns {
		staged, ok := b.column(column.Name)
		if !ok {
			continue
		}
		value, loss, err := t.convert(ctx, b.table, staged, column.Type)
		if err != nil {
			return batch{}, false, err
		}
		if loss != "" && namesMatch && t.request.WidensDecimals && hasDecimal(column) && hasDecimal(staged.Column) {
			return batch{}, false, tooManyDigitsError(column, loss)
		}
		// A column that would have widened is not what stops the batch.
		mayWiden := !namesMatch && t.widening(column.Name).retypes && sqltype.Parse(column.Type).IsNumber() && sqltype.Parse(staged.Type).IsNumber()
		if loss != "" && !mayWiden {
			mismatches = append(mismatches, mismatch{
				problem: fmt.Sprintf("column %q is %s in the table but %s in the batch, and the value %s does not fit", column.Name, column.Type, staged.Type, loss),
				alter:   fmt.Sprintf("ALTER COLUMN %s TYPE %s if that only widens it", catalog.Identifier(column.Name), staged.Type),
			})
		}
		fitted.columns = append(fitted.columns, batchColumn{column, value})
	}
	if len(mismatches) > 0 {
		return batch{}, false, t.mismatchError(mismatches)
	}
	return fitted, altered, nil
}

func (t *target) differentNames(b batch) []mismatch {
	var mismatches []mismatch
	for _, staged := range b.columns {
		if !t.has(staged.Name) {
			mismatches = append(mismatches, mismatch{
				problem: fmt.Sprintf("column %q (%s) is new", staged.Name, staged.Type),
				alter:   fmt.Sprintf("ADD COLUMN %s %s", catalog.Identifier(staged.Name), staged.Type),
				added:   "adds a new column",
			})
		}
	}
	for _, column := range t.columns {
		if _, ok := b.column(column.Name); !ok {
			mismatches = append(mismatches, mismatch{
				problem: fmt.Sprintf("column %q (%s) is missing", column.Name, column.Type),
				alter:   "DROP COLUMN " + catalog.Identifier(column.Name),
				added:   "fills a missing column with NULL",
			})
		}
	}
	return mismatches
}

// typeNullColumns gives a column that has held only JSON nulls the type of its first
// values. DuckLake can change a type only by widening it, so the column is made anew.
func (t *target) typeNullColumns(ctx context.Context, b batch) (altered bool, err error) {
	for _, column := range slices.Clone(t.columns) {
		staged, _ := b.column(column.Name)
		if column.Type != untyped || staged.Type == untyped || len(t.columns) == 1 {
			continue
		}
		name := catalog.Identifier(column.Name)
		first, err := catalog.QueryRow(ctx, t.conn, fmt.Sprintf("SELECT EXISTS (FROM %s WHERE %s IS NOT NULL) AND NOT EXISTS (FROM %s WHERE %s IS NOT NULL)",
			b.table, name, t.sql(), name))
		if err != nil {
			return false, err
		}
		if first[0] != "true" {
			continue
		}
		if err := t.alter(ctx, "DROP COLUMN "+name, "ADD COLUMN "+name+" "+staged.Type); err != nil {
			return false, err
		}
		t.columns = append(without(t.columns, column), Column{Name: column.Name, Type: staged.Type})
		altered = true
	}
	return altered, nil
}

// convert gives the SQL for a staged column in another type, or a value that
// would not survive the trip there and back. It judges by the values, because the
// types guessed from one batch of JSON or CSV say little about the next.
func (t *target) convert(ctx context.Context, table string, staged batchColumn, to string) (value, loss string, err error) {
	if staged.Type == to {
		return staged.value, "", nil
	}
	sample, hasValues, err := findExample(ctx, t.conn, table, staged.value, staged.value+" IS NOT NULL")
	switch {
	case err != nil:
		return "", "", err
	case !hasValues:
		return "CAST(NULL AS " + to + ")", "", nil
	case staged.Type == "BLOB" && to == "VARCHAR":
		// Some programs write text to Parquet without marking it as text. A cast would escape each byte of a letter such as ü.
		return fmt.Sprintf("coalesce(TRY(decode(%s)), CAST(%[1]s AS VARCHAR))", staged.value), "", nil
	case to == untyped:
		return asJSONWhereUntyped(staged.value, sqltype.Parse(staged.Type), sqltype.Parse(to), 0), "", nil
	case to != "VARCHAR" && (to == "BOOLEAN" || staged.Type == "BOOLEAN"):
		// 0 and 1 would survive, but a flag and a number mean different things.
		return "", sample, nil
	}
	if value := asJSONWhereUntyped(staged.value, sqltype.Parse(staged.Type), sqltype.Parse(to), 0); value != staged.value {
		if staged, err = staged.withValue(ctx, t.conn, table, value); err != nil {
			return "", "", err
		}
	}
	loss, lossy, err := findExample(ctx, t.conn, table, staged.value, changesInCast(staged, to))
	switch {
	case err != nil && duckerr.Binder.In(err.Error()):
		return "", sample, nil // There is no such cast.
	case lossy && loss == "":
		return "", "''", nil
	}
	return fmt.Sprintf("CAST(%s AS %s)", staged.value, to), loss, err
}

// changesInCast is the condition that a value does not survive the trip to a type and back.
func changesInCast(staged batchColumn, to string) string {
	return fmt.Sprintf("TRY_CAST(TRY_CAST(%[1]s AS %[2]s) AS %[3]s) IS DISTINCT FROM %[1]s", staged.value, to, staged.Type)
}

// asJSONWhereUntyped turns into JSON the parts of a value that the table keeps as
// JSON, as it does a field that was null, or a list or an object that was empty, in its first batch.
// It also lets a batch's empty objects into a struct.
func asJSONWhereUntyped(value string, from, to sqltype.Type, depth int) string {
	switch {
	case from.Text == to.Text:
		return value
	case from.Text == emptyObjectType && to.Name == sqltype.Struct:
		return fmt.Sprintf("CASE WHEN cardinality(%[1]s) = 0 THEN CAST(struct_pack(%[2]s := NULL) AS %[3]s) WHEN %[1]s IS NOT NULL THEN error(%[4]s) END",
			value, catalog.Identifier(to.Fields[0].Name), to.Text, catalog.Literal("the batch has a "+emptyObjectType+" where the table has a "+to.Text+"; cast it in the SELECT"))
	case !to.Contains(func(t sqltype.Type) bool { return t.Name == untyped }) && !from.Contains(func(t sqltype.Type) bool { return t.Text == emptyObjectType }):
		return value
	case from.Name == sqltype.Struct && to.Text == emptyObjectType:
		// A struct has the keys of every row in its batch. The patch drops those that this row lacks.
		return fmt.Sprintf("CASE WHEN %[1]s IS NOT NULL THEN CAST(json_merge_patch('{}', to_json(%[1]s)) AS %[2]s) END", value, emptyObjectType)
	case to.Name == untyped && from.Name == "VARCHAR":
		// Text is a JSON string, unless it spells an object or an array.
		return fmt.Sprintf(`CASE WHEN regexp_matches(%[1]s, '^\s*[\[{]') AND json_valid(%[1]s) THEN CAST(%[1]s AS JSON) ELSE to_json(%[1]s) END`, value)
	case to.Name == untyped:
		return "to_json(" + value + ")"
	case from.Name == sqltype.List && to.Name == sqltype.List:
		element := elementName(depth)
		return fmt.Sprintf("list_transform(%s, lambda %s: %s)", value, element, asJSONWhereUntyped(element, from.Fields[0].Type, to.Fields[0].Type, depth+1))
	case from.Name == sqltype.Struct && to.Name == sqltype.Struct:
		fields := make([]string, len(from.Fields))
		for i, field := range from.Fields {
			part := member(value, field.Name)
			if j := slices.IndexFunc(to.Fields, func(f sqltype.Field) bool { return catalog.SameName(f.Name, field.Name) }); j >= 0 {
				part = asJSONWhereUntyped(part, field.Type, to.Fields[j].Type, depth)
			}
			fields[i] = catalog.Identifier(field.Name) + " := " + part
		}
		return fmt.Sprintf("CASE WHEN %s IS NOT NULL THEN struct_pack(%s) END", value, strings.Join(fields, ", "))
	}
	return value
}

func (t *target) mismatchError(mismatches []mismatch) *diagnostic.Diagnostic {
	problems := make([]string, len(mismatches))
	var added []string
	for i, d := range mismatches {
		if problems[i] = d.problem; d.added != "" && !slices.Contains(added, d.added) {
			added = append(added, d.added)
		}
	}
	offer := ""
	if len(added) > 0 {
		offer = "; or put on_schema_change=add on the materialize line, which " + strings.Join(added, " and ")
	}
	name := t.shortName()
	return diagnostic.InvalidData.Errorf("the schema of %s is frozen, and this batch does not match it: %s", name, strings.Join(problems, "; ")).
		WithFixf("either select exactly the table's columns (%s), with casts where needed; "+
			"or change the table (ALTER TABLE %s %s, with `millrace query --write`); "+
			"or rebuild it (run with --full-refresh, or drop the table)%s", quotedNames(slices.DeleteFunc(slices.Clone(t.columns), t.isGenerated)), name, mismatches[0].alter, offer)
}

package lake

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/catalog/sqltype"
	"github.com/millrace/millrace/internal/sql/duckerr"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// ErrRespelled is within the error of a write that would store as text a column that Write.Respelled names.
var ErrRespelled = errors.New("a text column would get values in another spelling than their file's")

// decimalDigits is the precision of the widest DECIMAL.
const decimalDigits = 38

// timeWidths are types of which each holds the values of those before it.
var timeWidths = []string{"DATE", "TIMESTAMP_S", "TIMESTAMP_MS", "TIMESTAMP", "TIMESTAMP_NS"}

// typedValues is a query of one column, v, and that column's type.
type typedValues struct {
	sqltype.Type
	query string
}

func valuesOf(table string, c batchColumn) typedValues {
	return typedValues{sqltype.Parse(c.Type), fmt.Sprintf("(SELECT %s AS v FROM %s)", c.value, table)}
}

// part gives the values of one field of a nested type.
func (v typedValues) part(i int) typedValues {
	value := "unnest(v)"
	switch v.Name {
	case sqltype.Struct:
		value = member("v", v.Fields[i].Name)
	case sqltype.Map:
		value = []string{"unnest(map_keys(v))", "unnest(map_values(v))"}[i]
	}
	return typedValues{v.Fields[i].Type, fmt.Sprintf("(SELECT %s AS v FROM %s)", value, v.query)}
}

func (v typedValues) exists(ctx context.Context, conn *sql.Conn, condition string) (bool, error) {
	rows, err := catalog.QueryRows(ctx, conn, fmt.Sprintf("SELECT 1 FROM %s WHERE %s LIMIT 1", v.query, condition))
	return len(rows) > 0, err
}

// hasValues is false of a place that has held only NULLs, or only empty objects.
func (v typedValues) hasValues(ctx context.Context, conn *sql.Conn) (bool, error) {
	if v.Text == emptyObjectType {
		return v.exists(ctx, conn, "cardinality(v) > 0")
	}
	return v.exists(ctx, conn, "v IS NOT NULL")
}

// fit reports whether a type holds every value, and prints it as the same number.
func (v typedValues) fit(ctx context.Context, conn *sql.Conn, to string) (bool, error) {
	if v.Text == to {
		return true, nil
	}
	changes, err := v.exists(ctx, conn, fmt.Sprintf(
		"TRY_CAST(TRY_CAST(v AS %s) AS %s) IS DISTINCT FROM v OR TRY_CAST(CAST(TRY_CAST(v AS %[1]s) AS VARCHAR) AS %[2]s) IS DISTINCT FROM v", to, v.Text))
	if err != nil && duckerr.Binder.In(err.Error()) {
		return false, nil // There is no such cast.
	}
	return !changes, err
}

// extent gives the most digits that the numbers have before and after the point, as they are printed.
func (v typedValues) extent(ctx context.Context, conn *sql.Conn) (digits, scale int, err error) {
	r, err := catalog.QueryRow(ctx, conn, fmt.Sprintf(`
		SELECT CAST(max(CASE WHEN NOT isfinite(size) THEN 1000 WHEN size < 1 THEN 0 ELSE floor(log10(size)) + 1 END) AS BIGINT),
			max(greatest(0, length(rtrim(regexp_extract(text, '\.(\d+)', 1), '0')) - coalesce(TRY_CAST(regexp_extract(text, 'e(.+)', 1) AS BIGINT), 0)))
		FROM (SELECT abs(CAST(v AS DOUBLE)) AS size, CAST(v AS VARCHAR) AS text FROM %s WHERE v IS NOT NULL)`, v.query))
	if err != nil {
		return 0, 0, err
	}
	return int(r.Int(0)), int(r.Int(1)), nil
}

// TypesWithValues gives the type of a table's column, without those parts that are JSON only because they have never held a value.
func TypesWithValues(ctx context.Context, conn *sql.Conn, table string, column Column) (sqltype.Type, error) {
	return valuesOf(table, batchColumn{column, catalog.Identifier(column.Name)}).typed(ctx, conn)
}

func (v typedValues) typed(ctx context.Context, conn *sql.Conn) (t sqltype.Type, err error) {
	if v.Text == untyped || v.Text == emptyObjectType {
		if found, err := v.hasValues(ctx, conn); !found {
			return sqltype.Type{}, err
		}
		return v.Type, nil
	}
	t = v.Type
	t.Fields = slices.Clone(t.Fields)
	for i := 0; i < len(t.Fields) && err == nil; i++ {
		t.Fields[i].Type, err = v.part(i).typed(ctx, conn)
	}
	return t, err
}

// widening finds the type that holds both a column's stored values and its staged ones.
type widening struct {
	conn *sql.Conn
	// retypes lets a type widen, and adds lets a struct gain fields.
	retypes, adds bool
	// likeStaged has a DECIMAL take the staged type, and not the widest, if that holds the stored values.
	likeStaged bool
	// clauses alter the table without touching its rows. If rewrites is set, they are not enough.
	clauses  []string
	rewrites bool
}

// widen gives the wider type, and the one to which the staged values are cast on their way there. path names the place in an ALTER TABLE.
func (w *widening) widen(ctx context.Context, path string, stored, staged typedValues) (wider, cast sqltype.Type, err error) {
	wider, cast = stored.Type, staged.Type
	switch {
	case stored.Text == staged.Text:
		return wider, cast, nil
	case stored.Name == staged.Name && stored.Fields != nil && stored.Text != emptyObjectType:
		return w.widenParts(ctx, path, stored, staged)
	case !w.retypes || stored.Name == "VARCHAR":
		return wider, cast, nil
	}
	if found, err := staged.hasValues(ctx, w.conn); !found {
		return wider, cast, err
	}
	switch {
	case stored.IsNumber() && staged.IsNumber():
		var exact bool
		if wider, exact, err = w.widenNumbers(ctx, stored, staged); exact && staged.IsFloat() && wider.Name == "DECIMAL" {
			cast = wider
		}
	case slices.Index(timeWidths, stored.Name) >= 0 && slices.Index(timeWidths, staged.Name) > slices.Index(timeWidths, stored.Name),
		stored.Name == "DATE" && staged.Name == sqltype.TimestampTZ:
		wider, _, err = w.firstThatFits(ctx, stored, staged, stored.Text, staged.Text)
	case stored.Fields == nil || stored.Text == emptyObjectType && staged.Fields != nil && staged.Name != sqltype.List:
		var found bool
		if found, err = stored.hasValues(ctx, w.conn); !found {
			wider = staged.Type
		}
	}
	if from := slices.Index(integerWidths, stored.Text); from >= 0 && slices.Index(integerWidths, wider.Text) > from && !strings.Contains(path, `"."`) {
		w.clauses = append(w.clauses, "ALTER COLUMN "+path+" TYPE "+wider.Text)
	} else if wider.Text != stored.Text {
		w.rewrites = true
	}
	return wider, cast, err
}

func (w *widening) widenParts(ctx context.Context, path string, stored, staged typedValues) (wider, cast sqltype.Type, err error) {
	widers, casts := slices.Clone(stored.Fields), slices.Clone(staged.Fields)
	for i, field := range staged.Fields {
		at, name := i, map[string][]string{sqltype.List: {"element"}, sqltype.Map: {"key", "value"}, sqltype.Struct: {field.Name}}[stored.Name]
		if stored.Name == sqltype.Struct {
			at = slices.IndexFunc(stored.Fields, func(f sqltype.Field) bool { return catalog.SameName(f.Name, field.Name) })
		}
		inner := path + "." + catalog.Identifier(name[min(i, len(name)-1)])
		if at < 0 && w.adds {
			widers, w.clauses = append(widers, field), append(w.clauses, "ADD COLUMN "+inner+" "+field.Type.Text)
		} else if at >= 0 {
			if widers[at].Type, casts[i].Type, err = w.widen(ctx, inner, stored.part(at), staged.part(i)); err != nil {
				return wider, cast, err
			}
		}
	}
	return withFields(stored.Type, widers), withFields(staged.Type, casts), nil
}

// withFields keeps DuckDB's own spelling of a type whose fields are unchanged.
func withFields(t sqltype.Type, fields []sqltype.Field) sqltype.Type {
	if slices.EqualFunc(t.Fields, fields, func(a, b sqltype.Field) bool { return a.Type.Text == b.Type.Text }) {
		return t
	}
	return t.With(fields)
}

// firstThatFits gives the stored type if none of the candidates holds all the values.
func (w *widening) firstThatFits(ctx context.Context, stored, staged typedValues, candidates ...string) (t sqltype.Type, fits bool, err error) {
	for _, candidate := range candidates {
		if fits, err = staged.fit(ctx, w.conn, candidate); fits && err == nil {
			fits, err = stored.fit(ctx, w.conn, candidate)
		}
		if fits || err != nil {
			return sqltype.Parse(candidate), fits, err
		}
	}
	return stored.Type, false, nil
}

func (w *widening) widenNumbers(ctx context.Context, stored, staged typedValues) (t sqltype.Type, exact bool, err error) {
	if stored.Name != "DECIMAL" {
		candidates := []string{stored.Text, "DOUBLE"}
		if stored.IsInteger() && staged.IsInteger() {
			candidates[1] = "BIGINT"
		} else if !stored.IsFloat() && !staged.IsFloat() {
			candidates = candidates[:1]
		}
		if t, exact, err = w.firstThatFits(ctx, stored, staged, candidates...); exact || err != nil {
			return t, exact, err
		}
	}
	digits, scale, err := staged.extent(ctx, w.conn)
	if err != nil || stored.Name == "DECIMAL" && scale <= stored.Scale && digits <= stored.Precision-stored.Scale {
		return stored.Type, true, err
	}
	storedDigits, storedScale, err := stored.extent(ctx, w.conn)
	if scale = max(scale, storedScale, stored.Scale); err != nil || max(digits, storedDigits)+scale > decimalDigits {
		return stored.Type, false, err
	}
	if w.likeStaged && staged.Name == "DECIMAL" && staged.Scale >= scale && staged.Precision-staged.Scale >= storedDigits {
		return staged.Type, true, nil
	}
	return sqltype.Parse(fmt.Sprintf("DECIMAL(%d,%d)", decimalDigits, scale)), true, nil
}

// castAsPrinted takes a DOUBLE to a DECIMAL through text, since a direct cast adds digits that were never in the number.
func castAsPrinted(value string, from, to sqltype.Type) string {
	if text := printed(from, to); text.Text != from.Text {
		value = fmt.Sprintf("CAST(%s AS %s)", value, text.Text)
	}
	return fmt.Sprintf("CAST(%s AS %s)", value, to.Text)
}

// printed is from, with text for each float that is a DECIMAL in to.
func printed(from, to sqltype.Type) sqltype.Type {
	if from.IsFloat() && to.Name == "DECIMAL" {
		return sqltype.Parse("VARCHAR")
	}
	fields := slices.Clone(from.Fields)
	for i := 0; i < len(fields) && from.Name == to.Name; i++ {
		fields[i].Type = printed(fields[i].Type, to.Fields[i].Type)
	}
	return withFields(from, fields)
}

func hasDecimal(c Column) bool {
	return sqltype.Parse(c.Type).Contains(func(t sqltype.Type) bool { return t.Name == "DECIMAL" })
}

// widening says what the write allows of a column.
func (t *target) widening(column string) *widening {
	inferred := slices.ContainsFunc(t.request.Inferred, func(name string) bool { return catalog.SameName(name, column) })
	grows := t.request.WidensDecimals && slices.ContainsFunc(t.columns, func(c Column) bool { return catalog.SameName(c.Name, column) && hasDecimal(c) })
	return &widening{conn: t.conn, retypes: inferred || grows, likeStaged: grows, adds: t.request.OnSchemaChange == "add" || t.syncs()}
}

// widen gives the table's columns the types and the nested fields that the batch needs, where that is allowed and loses nothing.
func (t *target) widen(ctx context.Context, b batch) (widened batch, altered bool, err error) {
	b.columns = slices.Clone(b.columns)
	rewritten := map[string]batchColumn{}
	for i, staged := range b.columns {
		isColumn := func(name string) bool { return catalog.SameName(name, staged.Name) }
		at := slices.IndexFunc(t.columns, func(c Column) bool { return isColumn(c.Name) })
		stored := batchColumn{t.columns[at], catalog.Identifier(t.columns[at].Name)}
		if stored.Type == "VARCHAR" && staged.Type != stored.Type && slices.ContainsFunc(t.request.Respelled, isColumn) {
			return batch{}, false, errors.Join(ErrRespelled, diagnostic.InvalidData.Errorf("column %q is text in the table, but was read from its file as %s, which would change how its values are written",
				stored.Name, staged.Type).WithFixf("declare it in the read, as in types = {%s: 'VARCHAR'}", catalog.Literal(staged.Name)))
		}
		w := t.widening(staged.Name)
		from, given := valuesOf(t.sql(), stored), valuesOf(b.table, staged)
		wider, cast, err := w.widen(ctx, stored.value, from, given)
		if err == nil && cast.Text != staged.Type {
			b.columns[i], err = staged.withValue(ctx, t.conn, b.table, castAsPrinted(staged.value, given.Type, cast))
		}
		if err == nil && wider.Text != stored.Type {
			value := asJSONWhereUntyped(stored.value, from.Type, wider, 0)
			if stored, err = stored.withValue(ctx, t.conn, t.sql(), value); err == nil {
				stored, err = stored.withValue(ctx, t.conn, t.sql(), castAsPrinted(value, sqltype.Parse(stored.Type), wider))
			}
			if w.rewrites {
				rewritten[stored.Name] = stored
			} else if t.columns[at] = stored.Column; err == nil {
				err = t.alter(ctx, w.clauses...)
			}
			t.drift.Retyped, altered = append(t.drift.Retyped, stored.Name), true
		}
		if err != nil {
			return batch{}, false, err
		}
	}
	return b, altered, t.rewriteColumns(ctx, rewritten)
}

// rewriteColumns gives some columns new types. DuckLake widens only integers in place, so the columns are made anew,
// and with them those that follow, to keep the order. A column with a comment, a default or a constraint is not moved for that.
func (t *target) rewriteColumns(ctx context.Context, changed map[string]batchColumn) error {
	first := slices.IndexFunc(t.columns, func(c Column) bool { return changed[c.Name].value != "" })
	if first < 0 {
		return nil
	}
	pinned, err := catalog.QueryColumn(ctx, t.conn, fmt.Sprintf(`SELECT column_name FROM duckdb_columns() WHERE database_name = %s AND lower(schema_name) = lower(%s)
		AND lower(table_name) = lower(%s) AND (comment IS NOT NULL OR NOT is_nullable OR coalesce(column_default, 'NULL') NOT IN ('NULL', '''NULL'''))`,
		catalog.Literal(t.alias), catalog.Literal(t.Schema), catalog.Literal(t.Name)))
	if err != nil {
		return err
	}
	partitioned, err := t.catalog.IsPartitioned(ctx, t.Table)
	if err != nil {
		return err
	}
	var kept, moved []Column
	var values, drops, adds []string
	for i, column := range t.columns {
		name := catalog.Identifier(column.Name)
		to, isChanged := changed[column.Name]
		if !isChanged {
			to = batchColumn{column, name}
		}
		values = append(values, to.value+" AS "+name)
		if !isChanged && (i < first || slices.Contains(pinned, column.Name) || isPartitionColumn(column) || partitioned && t.request.Partition == "") {
			kept = append(kept, column)
		} else {
			moved, drops, adds = append(moved, to.Column), append(drops, "DROP COLUMN "+name), append(adds, "ADD COLUMN "+name+" "+to.Type)
		}
	}
	clauses := slices.Concat(drops, adds)
	if kept == nil {
		// A table cannot be without columns.
		clauses = slices.Concat([]string{"ADD COLUMN _millrace_placeholder BOOLEAN"}, clauses, []string{"DROP COLUMN _millrace_placeholder"})
	}
	t.columns, t.rewritten = slices.Concat(kept, moved), true
	if err := t.exec(ctx, fmt.Sprintf("CREATE TEMP TABLE %s AS SELECT %s FROM %s", retypedTable, strings.Join(values, ", "), t.sql()), "DELETE FROM "+t.sql()); err != nil {
		return err
	}
	if err := t.alter(ctx, clauses...); err != nil {
		return err
	}
	return t.exec(ctx, fmt.Sprintf("INSERT INTO %s BY NAME FROM %s", t.sql(), retypedTable), "DROP TABLE "+retypedTable)
}

// convertTexts gives the columns that Write.Converts names the batch's type, unless the batch too has them as text.
func (t *target) convertTexts(ctx context.Context, b batch) (altered bool, err error) {
	changed := map[string]batchColumn{}
	for _, column := range t.columns {
		staged, _ := b.column(column.Name)
		if value := t.request.Converts[column.Name]; value != "" && strings.HasPrefix(column.Type, "VARCHAR") && staged.Type != column.Type {
			changed[column.Name], t.drift.Retyped = batchColumn{Column{Name: column.Name, Type: staged.Type}, value}, append(t.drift.Retyped, column.Name)
		}
	}
	return len(changed) > 0, t.rewriteColumns(ctx, changed)
}

// tooManyDigitsError is the failure of a DECIMAL that would have to grow beyond the widest.
func tooManyDigitsError(column Column, value string) error {
	return diagnostic.InvalidData.Errorf("the column %q holds %s, which does not fit a DECIMAL of %d digits beside the table's other values", column.Name, value, decimalDigits).
		WithFix("correct the row, or leave the column out, or cast it in the query to VARCHAR or DOUBLE")
}

package logicalplan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/sql/syntax"
)

// equality is a condition of a join. Each operand counts its references through its own columns.
type equality struct {
	operator string
	operands [2]syntax.Tree
	columns  [2][]column
}

// side is one of a join's two inputs.
type side struct {
	output
	// preserved says that the join gives its rows that have no match, and shown that it gives its columns.
	preserved, shown bool
}

// filtered walks an operator whose rows must meet some conditions. Those are what joins the tables of `FROM a, b WHERE …`.
// They count their references through the columns before the operator's, and then through its own.
func (w *walker) filtered(op syntax.Tree, conditions []syntax.Tree, before []column) output {
	if op.Text("type") != "LOGICAL_CROSS_PRODUCT" {
		return w.walk(op)
	}
	below := op.Parts("children")
	l := w.filtered(below[0], conditions, before)
	r := w.filtered(below[1], conditions, slices.Concat(before, l.columns))
	if w.err != nil {
		return output{}
	}
	return w.join(op, l, r, equalitiesIn(conditions, slices.Concat(before, l.columns, r.columns)))
}

func (w *walker) join(op syntax.Tree, l, r output, equalities []equality) output {
	kind := cmp.Or(op.Text("join_type"), "INNER")
	left, right := side{output: l, shown: true}, side{output: r, shown: true}
	o := output{columns: slices.Concat(l.columns, r.columns)}
	switch kind {
	case "INNER":
	case "LEFT", "SINGLE":
		left.preserved = true
	case "FULL":
		left.preserved, right.preserved = true, true
	case "SEMI", "ANTI":
		o.columns, right.shown = l.columns, false
	case "MARK":
		o.columns, right.shown = slices.Concat(l.columns, w.newColumns(nil)), false
	default:
		return w.refuse("its query has a join of the type " + kind)
	}
	// In these, a row on the right decides what becomes of rows that it does not match.
	obstacle := ""
	switch {
	case op.Text("type") == "LOGICAL_ASOF_JOIN":
		obstacle = "the table is on the right of an ASOF join"
	case op.Text("type") == "LOGICAL_DELIM_JOIN" || kind == "MARK":
		obstacle = "a subquery reads the table"
	}
	if obstacle != "" && right.preserved {
		return w.refuse("its query has a full join that is not by equal values")
	}
	fromLeft := func(rows relation) relation {
		if !right.shown || obstacle != "" {
			return rows
		}
		return w.joined(rows, left, right, equalities)
	}
	if o = through(l, o.columns, fromLeft); right.preserved {
		o.all = w.unknown()
	}
	for _, change := range r.changes {
		if obstacle != "" {
			o.changes = append(o.changes, w.stopped(change, obstacle))
		} else {
			o.changes = append(o.changes, w.joined(change, right, left, equalities))
		}
	}
	return o
}

func equalitiesOf(op syntax.Tree, left, right []column) (equalities []equality) {
	for _, condition := range op.Parts("conditions") {
		equalities = appendEquality(equalities, condition.Text("comparison"), condition, [2][]column{left, right})
	}
	return append(equalities, equalitiesIn([]syntax.Tree{op.Part("condition")}, slices.Concat(left, right))...)
}

// equalitiesIn gives those that hold wherever all the conditions do.
func equalitiesIn(conditions []syntax.Tree, columns []column) (equalities []equality) {
	for _, condition := range conditions {
		if equalities = appendEquality(equalities, condition.Text("type"), condition, [2][]column{columns, columns}); condition.Text("type") == "CONJUNCTION_AND" {
			equalities = append(equalities, equalitiesIn(condition.Parts("children"), columns)...)
		}
	}
	return equalities
}

func appendEquality(equalities []equality, kind string, condition syntax.Tree, columns [2][]column) []equality {
	if kind != "COMPARE_EQUAL" && kind != "COMPARE_NOT_DISTINCT_FROM" {
		return equalities
	}
	return append(equalities, equality{comparisons[kind], [2]syntax.Tree{condition.Part("left"), condition.Part("right")}, columns})
}

// joined takes rows of one side through the join. Each gives its matches, itself beside
// NULLs if its side is preserved, and its matches beside NULLs if theirs is.
func (w *walker) joined(rows relation, own, other side, equalities []equality) relation {
	theirs, from := map[string]value{}, "("+rows.query+")"
	var conditions []string
	for _, e := range equalities {
		for i := range e.operands {
			ours, known := resolve(e.operands[i], e.columns[i], rows.known)
			if !known {
				continue
			}
			if c, v, found := equalColumn(e.operands[1-i], e.columns[1-i], ours); found && slices.Contains(other.columns, c) {
				theirs[c.name] = v
			}
			if v, found := resolve(e.operands[1-i], e.columns[1-i], other.all.known); found && !v.constant && !ours.constant && w.lookups {
				conditions = append(conditions, fmt.Sprintf("(%s %s %s)", ours.sql, e.operator, v.sql))
			}
		}
	}
	if len(conditions) > 0 {
		if own.preserved {
			from += " LEFT"
		}
		from += fmt.Sprintf(" JOIN (%s) ON %s", other.all.query, strings.Join(conditions, " AND "))
		for name, v := range other.all.known {
			if _, equal := theirs[name]; !equal {
				theirs[name] = v
			}
		}
	}
	known, selected := map[string]value{}, []string{"1 AS " + w.newName()}
	match, matches := w.newName(), []string{"'both'"}
	add := func(columns []column, values map[string]value, padded bool, missing string) {
		if padded {
			matches = append(matches, missing)
		}
		for _, c := range columns {
			v, found := values[c.name]
			if !found {
				continue
			}
			if padded {
				v.sql = fmt.Sprintf("CASE WHEN %s <> %s THEN %s END", match, missing, v.sql)
			}
			name := w.newName()
			selected = append(selected, v.sql+" AS "+name)
			v.sql = name
			known[c.name] = v
		}
	}
	if own.shown {
		add(own.columns, rows.known, other.preserved, "'own'")
	}
	add(other.columns, theirs, own.preserved, "'other'")
	rows.query = fmt.Sprintf("SELECT %s FROM %s, (VALUES (%s)) AS %s(%[4]s)", strings.Join(selected, ", "), from, strings.Join(matches, "), ("), match)
	rows.known = known
	return rows
}

// equalColumn gives the column that an operand is, and its value where the operand is equal to v.
func equalColumn(operand syntax.Tree, columns []column, v value) (column, value, bool) {
	// DuckDB widens the narrower of two whole numbers.
	if inner := operand.Part("child"); operand.Text("expression_class") == "BOUND_CAST" && !operand.Is("try_cast") &&
		IsInteger(typeName(typeOf(operand))) && IsInteger(typeName(typeOf(inner))) {
		operand, v = inner, value{sql: fmt.Sprintf("TRY_CAST(%s AS %s)", v.sql, typeName(typeOf(inner))), constant: v.constant}
	}
	c, isColumn := columnOf(operand, columns)
	return c, v.comparedAs(c.sqlType), isColumn
}

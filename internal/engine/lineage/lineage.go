// Package lineage follows the columns of a script's file reads to those of its query's result, in DuckDB's syntax trees.
// Where it cannot tell, it says nothing, so that no column is taken for another that merely shares its name.
package lineage

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/catalog/sqltype"
	"github.com/millrace/millrace/internal/engine/intake"
	"github.com/millrace/millrace/internal/sql/syntax"
)

// Path is how a file's values reach a column of the result. A later one says less about their type.
type Path int

const (
	// Unchanged values have the column's type.
	Unchanged Path = iota
	// Chosen values are among those of a CASE or the like, so they are text if the column is.
	Chosen
	// Nested values are put into a struct or a list.
	Nested
	// Computed is the path of any other expression's arguments.
	Computed
)

// Source is a column of a file, or a part of one, from which a column is made.
type Source struct {
	*intake.Column
	Path Path
	// Ordered says that a value was chosen by order, as by max, which text would order in another way.
	Ordered bool
}

// Column is a column of a query. One with no name stands for any number that are not known.
type Column struct {
	Name    string
	Sources []Source
	// Cast says that a cast gave it its type, and Text that it has the values of a table's text column.
	Cast, Text bool
	// Hidden has the files' columns that may reach it by a path that is not followed, and Printed those that may have become text on such a path.
	Hidden, Printed []*intake.Column
}

// Statement is a query, and the temporary table that it fills, if any.
type Statement struct {
	Tree    syntax.Tree
	Creates string
	Names   []string
}

// Tracer follows columns through one script.
type Tracer struct {
	// Reads has the columns of each read of files, by the table name that stands for it in the trees.
	Reads map[string][]*intake.Column
	// Describe gives the columns of a table that the script does not make, or none.
	Describe func(name []string) []Column
	// Macros has those of the script and its libraries, by their names in lower case.
	Macros map[string]Macro
	// Computes, if set, is given each of the files' columns that the script calculates with, compares or sorts.
	Computes func(*intake.Column)
	// outer is the scope that a subquery may refer to.
	outer *scope
}

// tables holds temporary tables and CTEs by their names in lower case.
type tables map[string][]Column

// Trace gives the columns of the last statement. It marks the files' columns that the script uses as text, or casts.
func (t Tracer) Trace(statements []Statement) (result []Column) {
	temporary := tables{}
	for _, statement := range statements {
		result = renamed(t.query(statement.Tree, temporary), statement.Names)
		temporary[strings.ToLower(statement.Creates)] = result
	}
	// Values that also reach the result without their cast are needed as they are written.
	all := merged(result)
	uncast := slices.Concat(all.Hidden, all.Printed)
	for _, source := range all.Sources {
		uncast = append(uncast, source.Column)
	}
	for _, column := range uncast {
		column.Each(func(c *intake.Column) { c.Target.Cast = sqltype.Type{} })
	}
	return result
}

func renamed(columns []Column, names []string) []Column {
	columns = slices.Clone(columns)
	for i := 0; i < min(len(names), len(columns)) && columns[i].Name != ""; i++ {
		columns[i].Name = names[i]
	}
	return columns
}

// Find gives the index of the first column of a name, or -1.
func Find(columns []Column, name string) int {
	return slices.IndexFunc(columns, func(c Column) bool { return c.Name != "" && strings.EqualFold(c.Name, name) })
}

// Lookup gives the column of a name, or else what is known of those whose names are not.
func Lookup(columns []Column, name string) Column {
	if i := Find(columns, name); i >= 0 {
		return columns[i]
	}
	c := merged(slices.DeleteFunc(slices.Clone(columns), func(c Column) bool { return c.Name != "" }))
	return Column{Name: name, Hidden: c.Held(), Printed: c.Printed}
}

func (c Column) with(other Column) Column {
	return Column{c.Name, slices.Concat(c.Sources, other.Sources), c.Cast || other.Cast, c.Text || other.Text, slices.Concat(c.Hidden, other.Hidden), slices.Concat(c.Printed, other.Printed)}
}

func merged(columns []Column) (all Column) {
	for _, c := range columns {
		all = all.with(c)
	}
	return all
}

func (t Tracer) query(node syntax.Tree, outer tables) []Column {
	known := maps.Clone(outer)
	for _, cte := range node.Part("cte_map").Parts("map") {
		known[strings.ToLower(cte.Text("key"))] = renamed(t.query(cte.Part("value", "query", "node"), known), cte.Part("value").Texts("aliases"))
	}
	switch node.Text("type") {
	case "SELECT_NODE":
		from := t.from(node.Part("from_table"), known, scope{tracer: t, known: known})
		columns := t.selectList(node.Parts("select_list"), from)
		clauses := []syntax.Tree{node.Part("where_clause"), node.Part("having"), node.Part("qualify")}
		from.beside(scope{all: columns}).compare(slices.Concat(clauses, node.Parts("group_expressions"), node.Parts("modifiers"))...)
		return distinctNames(columns)
	case "SET_OPERATION_NODE", "RECURSIVE_CTE_NODE":
		columns := t.query(node.Part("left"), known)
		for i, column := range t.query(node.Part("right"), known) {
			if node.Text("setop_type") == "UNION_BY_NAME" {
				if i = Find(columns, column.Name); i < 0 {
					columns = append(columns, column)
					continue
				}
			} else if column.Name == "" || i >= len(columns) || columns[i].Name == "" {
				break
			}
			columns[i] = columns[i].with(column)
		}
		return columns
	}
	var all Column
	for _, read := range t.Reads {
		all.Hidden = append(all.Hidden, read...)
	}
	return lost(all)
}

// distinctNames numbers the repeats of a name, as DuckDB does.
func distinctNames(columns []Column) []Column {
	taken := map[string]int{}
	for i := range columns {
		for key := strings.ToLower(columns[i].Name); key != "" && taken[key] > 0; key = strings.ToLower(columns[i].Name) {
			columns[i].Name = fmt.Sprint(columns[i].Name, "_", taken[key])
			taken[key]++
		}
		taken[strings.ToLower(columns[i].Name)] = 1
	}
	return columns
}

// scope is what a FROM clause gives: the columns of *, and those of each table by its alias.
type scope struct {
	all     []Column
	byAlias tables
	// tracer and known are for subqueries.
	tracer Tracer
	known  tables
}

// subquery gives the columns of a query that may refer to those of the scope.
func (s scope) subquery(node syntax.Tree) []Column {
	t := s.tracer
	t.outer = &s
	return t.query(node, s.known)
}

func (s scope) beside(other scope) scope {
	aliases := tables{}
	maps.Copy(aliases, s.byAlias)
	maps.Copy(aliases, other.byAlias)
	return scope{slices.Concat(s.all, other.all), aliases, s.tracer, s.known}
}

// from resolves a table, which may refer to those on its left.
func (t Tracer) from(table syntax.Tree, known tables, left scope) scope {
	columns, alias := lost(), table.Text("alias")
	switch table.Text("type") {
	case "JOIN":
		return t.join(table, known, left)
	case "EMPTY":
		return scope{tracer: t, known: known}
	case "SUBQUERY":
		columns = left.subquery(table.Part("subquery", "node"))
	case "PIVOT":
		columns = t.from(table.Part("source"), known, left).pivot(table)
	case "BASE_TABLE":
		columns, alias = t.table(table, known), cmp.Or(alias, table.Text("table_name"))
	case "TABLE_FUNCTION":
		if call := table.Part("function"); call.Text("function_name") == "unnest" {
			columns = []Column{left.expression(call)}
			columns[0].Name = "unnest"
		} else {
			columns = lost(left.expression(call))
		}
	}
	columns = renamed(columns, table.Texts("column_name_alias"))
	return scope{columns, tables{strings.ToLower(alias): columns}, t, known}
}

// pivot follows an UNPIVOT of columns, and loses those of a PIVOT.
func (s scope) pivot(table syntax.Tree) []Column {
	var values, names []Column
	for _, name := range table.Texts("unpivot_names") {
		values = append(values, Column{Name: name})
	}
	if values == nil {
		used := s.all
		for _, aggregate := range table.Parts("aggregates") {
			used = append(slices.Clip(used), s.expression(aggregate))
		}
		return lost(used...)
	}
	rest := slices.Clone(s.all)
	for _, pivot := range table.Parts("pivots") {
		for _, name := range pivot.Texts("unpivot_names") {
			names = append(names, Column{Name: name})
		}
		for _, entry := range pivot.Parts("entries") {
			var moved []Column
			for _, name := range entry.Parts("values") {
				moved = append(moved, s.reference([]string{name.Text("value")}))
			}
			if e := entry.Part("star_expr"); e.Text("class") == "STAR" {
				moved = s.star(e)
			} else if e != nil {
				return lost(merged(s.all), s.expression(e))
			}
			for i, c := range moved {
				values[i%len(values)] = values[i%len(values)].with(c)
				rest = slices.DeleteFunc(rest, func(other Column) bool { return c.Name != "" && strings.EqualFold(other.Name, c.Name) })
			}
		}
	}
	return slices.Concat(rest, names, values)
}

func (t Tracer) table(table syntax.Tree, known tables) (columns []Column) {
	name := slices.DeleteFunc([]string{table.Text("catalog_name"), table.Text("schema_name"), table.Text("table_name")}, func(part string) bool { return part == "" })
	last := table.Text("table_name")
	if found, is := known[strings.ToLower(last)]; is && (len(name) == 1 || strings.EqualFold(name[0], "temp")) {
		return found
	}
	read, isRead := t.Reads[last]
	for _, c := range read {
		columns = append(columns, Column{Name: c.Name, Sources: []Source{{Column: c}}})
	}
	if !isRead {
		columns = slices.Clone(t.Describe(name))
	}
	if columns == nil {
		return lost()
	}
	return columns
}

func (t Tracer) join(join syntax.Tree, known tables, outer scope) scope {
	left := t.from(join.Part("left"), known, outer)
	right, using := t.from(join.Part("right"), known, outer.beside(left)), join.Texts("using_columns")
	left.beside(right).compare(join.Part("condition"))
	if kind := join.Text("join_type"); kind == "SEMI" || kind == "ANTI" {
		return left
	}
	left.all = slices.Clone(left.all)
	right.all = slices.DeleteFunc(slices.Clone(right.all), func(c Column) bool {
		i := Find(left.all, c.Name)
		shared := i >= 0 && (join.Text("ref_type") == "NATURAL" || containsName(using, c.Name))
		if shared {
			left.all[i] = left.all[i].with(c)
			left.all[i].matched()
			left.computes(left.all[i])
		}
		return shared
	})
	return left.beside(right)
}

func containsName(names []string, name string) bool {
	return slices.ContainsFunc(names, func(other string) bool { return strings.EqualFold(other, name) })
}

func (t Tracer) selectList(items []syntax.Tree, from scope) (columns []Column) {
	for _, item := range items {
		// An item may refer to the alias of an earlier one.
		in := from.beside(scope{all: columns})
		switch {
		case item.Text("class") == "STAR":
			columns = append(columns, from.star(item)...)
		case hasStar(item):
			columns = append(columns, lost(in.expression(item))...)
		case item.Text("function_name") == "unnest":
			columns = append(columns, in.unnest(item)...)
		default:
			column := in.expression(item)
			column.Name = cmp.Or(item.Text("alias"), column.Name, "?column?")
			columns = append(columns, column)
		}
	}
	return columns
}

// hasStar is true of an expression that stands for several columns.
func hasStar(e syntax.Tree) bool {
	return e.Text("class") == "STAR" || e.Text("class") != "SUBQUERY" && slices.ContainsFunc(e.Children(), hasStar)
}

// star expands * and COLUMNS('pattern').
func (s scope) star(star syntax.Tree) (columns []Column) {
	all, table := s.all, star.Text("relation_name")
	if own, isTable := s.byAlias[strings.ToLower(table)]; isTable && table != "" {
		all = own
	} else if table != "" {
		all = fieldsOf(s.reference([]string{table}), false)
	}
	pattern, err := regexp.Compile(star.Part("expr", "value").Text("value"))
	if err != nil || star.Text("alias") != "" || star.Part("expr") != nil && star.Part("expr").Text("class") != "CONSTANT" {
		return lost(all...)
	}
	// names reports whether a column is the one that a name, with or without its table, refers to.
	names := func(name syntax.Tree, c Column) bool {
		own := s.byAlias[strings.ToLower(name.Text("table"))]
		i := Find(own, c.Name)
		return strings.EqualFold(name.Text("column"), c.Name) && (name.Text("table") == "" || i >= 0 && slices.Equal(own[i].Sources, c.Sources))
	}
	for _, c := range all {
		if containsName(star.Texts("exclude_list"), c.Name) || c.Name != "" && !pattern.MatchString(c.Name) ||
			slices.ContainsFunc(star.Parts("qualified_exclude_list"), func(name syntax.Tree) bool { return names(name, c) }) {
			continue
		}
		for _, replaced := range star.Parts("replace_list") {
			if strings.EqualFold(replaced.Text("key"), c.Name) {
				c = s.expression(replaced.Part("value"))
				c.Name = replaced.Text("key")
			}
		}
		if i := slices.IndexFunc(star.Parts("rename_list"), func(rename syntax.Tree) bool { return names(rename.Part("key"), c) }); i >= 0 {
			c.Name = star.Parts("rename_list")[i].Text("value")
		}
		columns = append(columns, c)
	}
	return columns
}

package lineage

import (
	"math"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/catalog/sqltype"
	"github.com/millrace/millrace/internal/engine/intake"
	"github.com/millrace/millrace/internal/sql/syntax"
)

var (
	// keepType are the functions that give one of their arguments, and keepFirst those that give a value of the first.
	keepType  = strings.Fields("coalesce ifnull greatest least")
	keepFirst = strings.Fields("min max any_value first last arg_min arg_max min_by max_by first_value last_value lag lead")
	// takeText are those whose first argument must be text, and makeText those that turn any into text.
	takeText = strings.Fields(`trim ltrim rtrim upper lower replace translate lpad rpad left right substr substring split_part string_split
		regexp_replace regexp_extract strptime try_strptime md5 sha1 sha256`)
	makeText = strings.Fields("|| concat concat_ws")
)

// expression gives the sources of a value, with the name that DuckDB would give it if that is a column's.
func (s scope) expression(e syntax.Tree) (result Column) {
	arguments, function := e.Parts("children"), e.Text("function_name")
	switch e.Text("type") {
	case "COLUMN_REF":
		return s.reference(e.Texts("column_names"))
	case "SUBQUERY":
		return result
	case "OPERATOR_CAST":
		if cast := s.expression(e.Part("child")); e.Part("cast_type").Text("id") == "VARCHAR" {
			cast.each(func(c *intake.Column) { c.Target.AsText = true })
		}
		return Column{Cast: true}
	case "CASE_EXPR":
		result = s.expression(e.Part("else_expr"))
		for _, check := range e.Parts("case_checks") {
			result = result.with(s.expression(check.Part("then_expr")))
		}
		return result.by(Chosen)
	case "OPERATOR_COALESCE":
		function = "coalesce"
	case "STRUCT_EXTRACT", "ARRAY_EXTRACT":
		function = "struct_extract"
	}
	if len(arguments) == 0 {
		arguments = e.Children()
	}
	var all, first Column
	for i, argument := range arguments {
		value := s.expression(argument)
		if all = all.with(value); i == 0 {
			first = value
		}
	}
	switch {
	case function == "unnest":
		return first.element()
	case (function == "struct_extract" || function == "list_extract") && len(arguments) == 2:
		if name := arguments[1].Part("value").Text("value"); name != "" {
			return first.field(name)
		}
		return first.element()
	case slices.Contains(keepType, function):
		return all.by(Unchanged)
	case slices.Contains(keepFirst, function):
		return first.by(Unchanged)
	case function == "nullif":
		return first.by(Chosen)
	case slices.Contains(takeText, function):
		first.each(func(c *intake.Column) { c.Target.Type = sqltype.Parse("VARCHAR") })
	case slices.Contains(makeText, function):
		all.each(func(c *intake.Column) { c.Target.AsText = true })
	}
	return all.by(Computed)
}

// by gives the column, without its name, as it is after one more step of a path.
func (c Column) by(path Path) Column {
	c.Name, c.Sources = "", slices.Clone(c.Sources)
	for i := range c.Sources {
		c.Sources[i].Path = max(c.Sources[i].Path, path)
	}
	return c
}

// each visits the files' columns of single values that the column has unchanged.
func (c Column) each(visit func(*intake.Column)) {
	for _, source := range c.Sources {
		if source.Path != Computed && source.Fields == nil && source.Element == nil {
			visit(source.Column)
		}
	}
}

// part steps into each source. What has no such part was computed from it.
func (c Column) part(name string, of func(*intake.Column) *intake.Column) Column {
	c.Name, c.Sources = name, slices.Clone(c.Sources)
	for i, source := range c.Sources {
		if inner := of(source.Column); inner != nil && source.Path != Computed {
			c.Sources[i].Column = inner
		} else {
			c.Sources[i].Path = Computed
		}
	}
	return c
}

func (c Column) element() Column {
	return c.part("", func(c *intake.Column) *intake.Column { return c.Element })
}

func (c Column) field(name string) Column {
	return c.part(name, func(c *intake.Column) *intake.Column {
		if i := slices.IndexFunc(c.Fields, func(f *intake.Column) bool { return strings.EqualFold(f.Name, name) }); i >= 0 {
			return c.Fields[i]
		}
		return nil
	})
}

// shape is the file's column whose nesting the column has, if that is known.
func (c Column) shape() *intake.Column {
	if len(c.Sources) == 0 || c.Sources[0].Path == Computed {
		return nil
	}
	return c.Sources[0].Column
}

// fieldsOf gives a column for each field of a struct, or with recursive for each of the innermost.
func fieldsOf(c Column, recursive bool) (columns []Column) {
	if c.shape() == nil || c.shape().Fields == nil {
		return unknown
	}
	for _, field := range c.shape().Fields {
		if recursive && field.Fields != nil {
			columns = append(columns, fieldsOf(c.field(field.Name), true)...)
		} else {
			columns = append(columns, c.field(field.Name))
		}
	}
	return columns
}

// unnest expands an item of a select list, which gives several columns if it reaches a struct.
func (s scope) unnest(call syntax.Tree) []Column {
	arguments := call.Parts("children")
	if len(arguments) == 0 {
		return unknown
	}
	c, depth := s.expression(arguments[0]), 1.0
	for _, option := range arguments[1:] {
		limit, isNumber := option.Part("value")["value"].(float64)
		switch name := strings.ToLower(option.Text("alias")); {
		case name == "max_depth" && isNumber:
			depth = limit
		case name == "recursive" && depth == 1 && option.Part("child", "value").Text("value") == "t":
			depth = math.Inf(1)
		case name != "recursive":
			return unknown
		}
	}
	for ; depth > 0 && c.shape() != nil && c.shape().Element != nil; depth-- {
		c = c.element()
	}
	if depth > 0 && c.shape() != nil && c.shape().Fields != nil && (depth == 1 || math.IsInf(depth, 1)) {
		return fieldsOf(c, depth > 1)
	}
	if c.Name = call.Text("alias"); c.Name == "" || depth > 0 && c.shape() != nil && c.shape().Fields != nil {
		return unknown
	}
	return []Column{c}
}

// reference resolves a dotted name: a column, with or without its table, and then fields of it.
func (s scope) reference(name []string) Column {
	columns, rest := s.all, name
	for i := min(len(name)-1, 3); i > 0; i-- {
		if own := s.byAlias[strings.ToLower(name[i-1])]; Find(own, name[i]) >= 0 {
			columns, rest = own, name[i:]
			break
		}
	}
	i := Find(columns, rest[0])
	if i < 0 {
		return Column{Name: name[len(name)-1]}
	}
	c := columns[i]
	for _, field := range rest[1:] {
		c = c.field(field)
	}
	return c
}

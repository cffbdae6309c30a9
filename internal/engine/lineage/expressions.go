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
	// compares are those of them that choose by the values' own order, and comparesSecond those that choose by another argument's.
	compares       = strings.Fields("greatest least min max")
	comparesSecond = strings.Fields("arg_min arg_max min_by max_by")
	equalities     = strings.Fields("COMPARE_EQUAL COMPARE_NOTEQUAL COMPARE_DISTINCT_FROM COMPARE_NOT_DISTINCT_FROM")
	// comparesElements are those that go by the order of a list's elements.
	comparesElements = strings.Fields("list_min list_max list_sort list_reverse_sort")
	// choose are others that give a value which they are given, and nest those that put their arguments into a struct or a list.
	choose = strings.Fields("nullif mode nth_value")
	nest   = strings.Fields("struct_pack row list_value list_pack array_value list array_agg list_concat list_distinct list_slice flatten")
	// takeText are those whose first argument must be text, and makeText those that turn any into text.
	takeText = strings.Fields(`trim ltrim rtrim upper lower replace translate lpad rpad left right substr substring split_part string_split
		regexp_replace regexp_extract strptime try_strptime md5 sha1 sha256`)
	makeText = strings.Fields("|| concat concat_ws string_agg group_concat listagg array_to_string")
)

// expression gives the sources of a value, with the name that DuckDB would give it if that is a column's.
func (s scope) expression(e syntax.Tree) (result Column) {
	arguments, function := s.argumentsOf(e), e.Text("function_name")
	switch e.Text("type") {
	case "COLUMN_REF":
		return s.reference(e.Texts("column_names"))
	case "STAR":
		return merged(s.star(e)).by(Chosen)
	case "SUBQUERY":
		result = merged(s.subquery(e.Part("subquery", "node")))
		if result.Cast = false; e.Text("subquery_type") == "SCALAR" {
			return result.by(Chosen)
		}
		result = result.with(s.expression(e.Part("child")))
		if s.computes(result); e.Text("comparison_type") == "COMPARE_EQUAL" {
			result.matched()
		}
		return Column{}
	case "LAMBDA":
		if isArrow(e) {
			return s.jsonPart(e.Part("lhs"), e.Part("expr")).printed(asJSON)
		}
	case "OPERATOR_CAST":
		switch cast, to := s.expression(e.Part("child")), e.Part("cast_type"); {
		case isJSON(to):
			result = cast.printed(asJSON)
		case to.Text("id") == "VARCHAR":
			result = cast.printed(asText)
		default:
			cast.each(func(c *intake.Column) { c.Target.Cast = sqltype.Parse(to.Text("id")) })
		}
		return Column{Cast: true, Printed: result.Printed}
	case "OPERATOR_IS_NULL", "OPERATOR_IS_NOT_NULL":
		function = "count"
	case "CASE_EXPR":
		result = s.expression(e.Part("else_expr"))
		for _, check := range e.Parts("case_checks") {
			s.compare(check.Part("when_expr"))
			result = result.with(s.expression(check.Part("then_expr")))
		}
		return result.by(Chosen)
	case "OPERATOR_COALESCE":
		function = "coalesce"
	case "STRUCT_EXTRACT", "ARRAY_EXTRACT":
		function = "struct_extract"
	}
	switch {
	case len(arguments) == 0:
		arguments = e.Children()
	case len(arguments) == 2 && slices.Contains(extractText, function):
		return s.jsonPart(arguments[0], arguments[1]).printed(asText)
	case len(arguments) == 2 && slices.Contains(extractJSON, function):
		return s.jsonPart(arguments[0], arguments[1]).printed(asJSON)
	case len(arguments) > 1 && arguments[1].Text("class") == "LAMBDA" && takesLambda.MatchString(function):
		return s.lambdaCall(function, arguments)
	case len(arguments) == 3 && function == "if":
		s.compare(arguments[0])
		return s.expression(arguments[1]).with(s.expression(arguments[2])).by(Chosen)
	default:
		s.compare(slices.Concat(e.Parts("partitions"), e.Parts("orders"), []syntax.Tree{e.Part("order_bys"), e.Part("filter"), e.Part("filter_expr")})...)
	}
	var all, first Column
	values := make([]Column, len(arguments))
	for i, argument := range arguments {
		values[i] = s.expression(argument)
		all, first = all.with(values[i]), values[0]
	}
	if slices.Contains(equalities, e.Text("type")) {
		all.matched()
	}
	if slices.Contains(compares, function) {
		s.computes(all)
		all, first = all.ordered(), first.ordered()
	} else if slices.Contains(comparesSecond, function) {
		s.computes(all)
	}
	switch macro, isMacro := s.tracer.Macros[function]; {
	case macro.Body != nil:
		return s.macroCall(function, arguments, values)
	case isMacro:
		all.Printed = slices.Concat(all.Printed, all.Held())
		s.computes(all)
	case function == "unnest":
		return first.element()
	case (function == "struct_extract" || function == "list_extract") && len(arguments) == 2:
		if name := arguments[1].Part("value").Text("value"); name != "" {
			return first.field(name)
		}
		return first.element()
	case slices.Contains(comparesElements, function):
		s.computes(first.element())
		return first.element().ordered().by(Computed)
	case slices.Contains(keepType, function):
		return all.by(Unchanged)
	case slices.Contains(keepFirst, function):
		return first.by(Unchanged)
	case slices.Contains(choose, function):
		return first.by(Chosen)
	case slices.Contains(nest, function):
		return all.by(Nested)
	case slices.Contains(takeText, function):
		first.each(func(c *intake.Column) { c.Target.Type = sqltype.Parse("VARCHAR") })
	case slices.Contains(makeText, function),
		(function == "format" || function == "printf") && len(arguments) > 0 && !typedPlaceholder.MatchString(arguments[0].Part("value").Text("value")):
		return all.printed(asText)
	case strings.HasPrefix(function, "json_"), strings.HasSuffix(function, "to_json"):
		return all.printed(asJSON)
	case function != "count":
		s.computes(all)
	}
	return all.by(Computed)
}

// isJSON is true of the type JSON, which a syntax tree has only by name.
func isJSON(t syntax.Tree) bool {
	for _, value := range t {
		if name, isText := value.(string); isText && strings.EqualFold(name, "JSON") {
			return true
		}
	}
	return slices.ContainsFunc(t.Children(), isJSON)
}

// computes says that the script needs the column's values in their own type.
func (s scope) computes(c Column) {
	for _, held := range c.Held() {
		if s.tracer.Computes != nil {
			s.tracer.Computes(held)
		}
	}
}

// matched takes both sides of an equality. If one is a table's text, DuckDB would cast it to the other's guessed type, in which 1.10 is 1.1.
func (c Column) matched() {
	c.each(func(file *intake.Column) { file.Target.MatchesText = file.Target.MatchesText || c.Text })
}

// compare visits clauses that filter, group or sort the rows.
func (s scope) compare(clauses ...syntax.Tree) {
	for _, clause := range clauses {
		s.computes(s.expression(clause))
	}
}

// by gives the column, without its name, as it is after one more step of a path.
func (c Column) by(path Path) Column {
	if c.Name, c.Sources = "", slices.Clone(c.Sources); path == Computed {
		c.Hidden = nil
	}
	c.Text = c.Text && path <= Chosen
	for i := range c.Sources {
		c.Sources[i].Path = max(c.Sources[i].Path, path)
	}
	return c
}

// ordered gives the column as it is after a value has been chosen by order.
func (c Column) ordered() Column {
	c.Sources = slices.Clone(c.Sources)
	for i := range c.Sources {
		c.Sources[i].Ordered = c.Sources[i].Ordered || c.Sources[i].Path != Computed
	}
	return c
}

// each visits the files' columns of single values that the column has unchanged.
func (c Column) each(visit func(*intake.Column)) {
	for _, source := range c.Sources {
		if source.Path <= Chosen && source.Fields == nil && source.Element == nil {
			visit(source.Column)
		}
	}
}

// part steps into each source. What has no such part was computed from it.
func (c Column) part(name string, of func(*intake.Column) *intake.Column) Column {
	c.Name, c.Sources = name, slices.Clone(c.Sources)
	for i, source := range c.Sources {
		if source.Path > Chosen {
			continue
		}
		if inner := of(source.Column); inner != nil {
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
	if len(c.Sources) == 0 || c.Sources[0].Path > Chosen {
		return nil
	}
	return c.Sources[0].Column
}

// fieldsOf gives a column for each field of a struct, or with recursive for each of the innermost.
func fieldsOf(c Column, recursive bool) (columns []Column) {
	if c.shape() == nil || c.shape().Fields == nil {
		return lost(c)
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
		return lost()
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
			return lost(c)
		}
	}
	for ; depth > 0 && c.shape() != nil && c.shape().Element != nil; depth-- {
		c = c.element()
	}
	if depth > 0 && c.shape() != nil && c.shape().Fields != nil && (depth == 1 || math.IsInf(depth, 1)) {
		return fieldsOf(c, depth > 1)
	}
	if c.Name = call.Text("alias"); c.Name == "" || depth > 0 && c.shape() != nil && c.shape().Fields != nil {
		return lost(c)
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
	if row, isTable := s.byAlias[strings.ToLower(name[0])]; i < 0 && isTable && len(name) == 1 {
		whole := merged(row).by(Nested)
		whole.Name, whole.Cast = name[0], false
		return whole
	} else if i < 0 && s.tracer.outer != nil && !slices.ContainsFunc(columns, func(c Column) bool { return c.Name == "" }) {
		return s.tracer.outer.reference(name)
	} else if i < 0 {
		if isTable {
			columns = row
		}
		c := Lookup(columns, "")
		c.Name = name[len(name)-1]
		return c
	}
	c := columns[i]
	for _, field := range rest[1:] {
		c = c.field(field)
	}
	return c
}

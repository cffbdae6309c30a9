package lineage

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/sql/syntax"
)

// Macro is a scalar macro. One with no Body is not looked into.
type Macro struct {
	Parameters []string
	Body       syntax.Tree
}

// takesLambda tells a lambda from JSON's operator ->, which has the same syntax tree.
var takesLambda = regexp.MustCompile(`^(list_|array_)?(transform|apply|filter|reduce)$`)

// argumentsOf includes the column before the dot of a call such as price.concat('%'), which DuckDB parses as a schema.
func (s scope) argumentsOf(call syntax.Tree) []syntax.Tree {
	table, column := call.Text("catalog"), call.Text("schema")
	name := []any{table, column}
	if table == "" {
		name = name[1:]
	}
	// DuckDB itself puts main before the functions that it makes of other syntax.
	if column == "" || column == "main" || table == "" && Find(s.all, column) < 0 {
		return call.Parts("children")
	}
	return append([]syntax.Tree{{"type": "COLUMN_REF", "column_names": name}}, call.Parts("children")...)
}

// lambdaCall follows the elements of a list, which is the first argument, through the lambda that is the second.
func (s scope) lambdaCall(function string, arguments []syntax.Tree) Column {
	list, lambda := s.expression(arguments[0]), arguments[1]
	names, reduces := lambda.Part("lhs").Parts("children"), strings.HasSuffix(function, "reduce")
	if names == nil {
		names = []syntax.Tree{lambda.Part("lhs")}
	}
	parameters := make([]Column, len(names))
	for i, name := range names {
		if i == 0 || i == 1 && reduces { // Any other is the element's index.
			parameters[i] = list.element()
		}
		parameters[i].Name = strings.Join(name.Texts("column_names"), ".")
	}
	s.all = slices.Concat(parameters, s.all)
	body := s.expression(lambda.Part("expr"))
	switch body.Cast = false; {
	case strings.HasSuffix(function, "filter"):
		s.computes(body)
		return list.by(Chosen)
	case reduces:
		return body.with(list.element()).by(Chosen)
	}
	return body.by(Nested)
}

// macroCall follows the values of a call's arguments through the macro's body.
func (s scope) macroCall(name string, arguments []syntax.Tree, values []Column) Column {
	macro, within := s.tracer.Macros[name], scope{tracer: s.tracer}
	for i, value := range values[:min(len(values), len(macro.Parameters))] {
		value.Name = cmp.Or(arguments[i].Text("alias"), macro.Parameters[i])
		within.all = append(within.all, value)
	}
	// A macro may call the function whose name it takes.
	within.tracer.Macros, within.tracer.outer = maps.Clone(s.tracer.Macros), nil
	within.tracer.Macros[name] = Macro{}
	return within.expression(macro.Body).by(Unchanged)
}

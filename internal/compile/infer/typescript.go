package infer

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/smacker/go-tree-sitter/typescript/typescript"

	"github.com/millrace/millrace/internal/sql/resolve"
	"github.com/millrace/millrace/pkg/assets"
)

type typeScript struct {
	Facts
	variables
	// imported maps the local name of each named import to its own.
	imported map[string]string
	// exported maps each exported name to its local one.
	exported map[string]string
}

// TypeScript reads a TypeScript script.
func TypeScript(source string) Facts {
	s := &typeScript{
		variables: newVariables("statement_block", "function_declaration", "function_expression", "arrow_function", "method_definition", "for_statement", "for_in_statement"),
		imported:  map[string]string{}, exported: map[string]string{},
	}
	root := parseTree(&s.Facts, typescript.GetLanguage(), "TypeScript", source)
	root.visit(s.define)
	root.visit(func(n *node) {
		if n.is("assignment_expression", "augmented_assignment_expression") && n.get("left").is("identifier") {
			s.forget(n.get("left"))
		}
	})
	root.visit(s.call)
	s.Params, s.HasMain = s.signature(root, "main")
	s.PreprocessorParams, s.HasPreprocessor = s.signature(root, preprocessor)
	return s.Facts
}

// define notes the names and modules that a node introduces.
func (s *typeScript) define(n *node) {
	switch n.kind {
	case "import_statement", "export_statement", "import_require_clause":
		if source := n.get("source"); source != nil && !isTypeOnly(n) {
			s.Imports = append(s.Imports, Import{Module: s.text(source), Line: n.line})
		}
		for _, name := range declaredNames(n.get("declaration")) {
			s.exported[name] = name
		}
	case "import_specifier":
		s.imported[outerName(n)] = n.get("name").String()
	case "export_specifier":
		s.exported[outerName(n)] = n.get("name").String()
	case "variable_declarator":
		s.declare(n.get("name"), n.get("value"))
	case "required_parameter", "optional_parameter":
		s.declare(n.get("pattern"), nil)
	case "arrow_function":
		s.declare(n.get("parameter"), nil)
	case "for_in_statement":
		s.declare(n.get("left"), nil)
	}
}

// isTypeOnly reports whether an import vanishes when the script is compiled.
func isTypeOnly(statement *node) bool {
	words := strings.Fields(strings.Replace(statement.text, "{", " {", 1))
	return len(words) > 2 && words[1] == "type" && words[2] != "from"
}

func outerName(specifier *node) string {
	if alias := specifier.get("alias"); alias != nil {
		return alias.text
	}
	return specifier.get("name").String()
}

func declaredNames(declaration *node) []string {
	names := []string{declaration.get("name").String()}
	for _, declarator := range declaration.list() {
		if declarator.is("variable_declarator") {
			names = append(names, declarator.get("name").String())
		}
	}
	return names
}

// signature gives the parameters of an exported function.
func (s *typeScript) signature(root *node, exportedAs string) (params []Param, found bool) {
	local, found := s.exported[exportedAs]
	if !found {
		return nil, false
	}
	function := s.function(root, local)
	if single := function.get("parameter"); single != nil {
		params = []Param{{Name: single.text}}
	}
	for i, parameter := range function.get("parameters").list() {
		pattern := parameter.get("pattern")
		if pattern.is("rest_pattern", "this") {
			continue
		}
		name := pattern.String()
		if !pattern.is("identifier") {
			// Arguments go by position, so one that is destructured still needs a place.
			name = fmt.Sprintf("arg%d", i+1)
		}
		written := parameter.get("type").at(0).String()
		params = append(params, Param{name, written, namesObject(written)})
	}
	return params, true
}

// function returns the top-level function of that name.
func (s *typeScript) function(root *node, name string) *node {
	if values := s.values[variable{name: name}]; len(values) > 0 {
		value := s.resolve(values[0])
		if !value.is("identifier") {
			return value
		}
		name = value.text
	}
	for _, statement := range root.list() {
		if statement.is("export_statement") {
			statement = statement.get("declaration")
		}
		if statement.is("function_declaration", "generator_function_declaration") && statement.get("name").String() == name {
			return statement
		}
	}
	return nil
}

// callee returns what a call calls. The grammar reads `await f<T>(x)` as a call of `await f`.
func callee(call *node) *node {
	function := call.get("function")
	for function.is("await_expression", "instantiation_expression", "non_null_expression") {
		function = function.at(0)
	}
	return function
}

// calledName returns the name of the function or method that a call calls. The client's functions are
// known by name alone, since scripts reach them through every kind of import.
func (s *typeScript) calledName(call *node) string {
	if !call.is("call_expression") {
		return ""
	}
	function := callee(call)
	if function.is("member_expression") {
		return function.get("property").String()
	}
	if name, ok := s.imported[function.String()]; ok {
		return name
	}
	return function.String()
}

func (s *typeScript) call(n *node) {
	if !n.is("call_expression") {
		return
	}
	arguments := n.get("arguments")
	if arguments.is("template_string") {
		s.taggedQuery(callee(n), arguments)
		return
	}
	switch s.calledName(n) {
	case "import", "require":
		if module := s.text(arguments.at(0)); module != "" && !isComputed(module) && !callee(n).is("member_expression") {
			s.Imports = append(s.Imports, Import{Module: module, Line: n.line})
		}
	case "loadS3File", "loadS3FileStream":
		s.object(n, Read, arguments.at(1))
	case "writeS3File":
		s.object(n, Write, arguments.at(2))
	case "getResource":
		s.addResource(s.text(arguments.at(0)), Mention, n.line)
	case "setResource":
		s.addResource(s.text(arguments.at(1)), Write, n.line)
	case "ducklake", "datatable":
		opened, _ := s.store(n)
		s.addStore(opened, n.line)
	case "upsertPartition", "appendPartition":
		options := s.fields(s.resolve(arguments.at(0)))
		schema, table, qualified := strings.Cut(cmp.Or(options["table"], computed), ".")
		if !qualified {
			schema, table = "", schema
		}
		s.addTable(clientStore(assets.Lake, options["ducklake"]), schema, table, Write, n.line)
	case "query":
		if opened, ok := s.store(s.resolve(callee(n).get("object"))); ok && arguments.at(0) != nil {
			s.addQuery(opened, s.text(arguments.at(0)), s.resolve(arguments.at(0)).line)
		}
	}
}

// store returns what a call of ducklake() or datatable() opens.
func (s *typeScript) store(call *node) (resolve.Database, bool) {
	kind := assets.Kind(s.calledName(call))
	return clientStore(kind, s.text(call.get("arguments").at(0))), kind == assets.Lake || kind == assets.DataTable
}

func (s *typeScript) taggedQuery(tag, template *node) {
	opened, ok := s.store(s.resolve(tag))
	if !ok {
		return
	}
	sql := interpolate(template, 1, len(template.text)-1, "template_substitution", unescape, func(hole *node) string {
		if value := s.resolve(hole.at(0)); s.calledName(value) == "raw" {
			return s.text(value.get("arguments").at(0))
		}
		return "$argument"
	})
	s.addQuery(opened, sql, template.line)
}

// object records the first argument of a call. With a resource, the object is in no storage of the workspace.
func (s *typeScript) object(call *node, access Access, resource *node) {
	switch object := s.resolve(call.get("arguments").at(0)); {
	case s.text(resource) != "":
		s.addUnknown(access)
	case object.is("object"):
		fields := s.fields(object)
		s.addObject(objectURI(fields["storage"], cmp.Or(fields["s3"], computed)), access, call.line)
	default:
		s.addObject(s.text(object), access, call.line)
	}
}

// fields returns the text of each field of an object literal.
func (s *typeScript) fields(object *node) map[string]string {
	fields := map[string]string{}
	for _, entry := range object.list() {
		if entry.is("pair") {
			fields[strings.Trim(entry.get("key").String(), `"'`)] = s.text(entry.get("value"))
		} else {
			fields[entry.text] = s.text(entry)
		}
	}
	return fields
}

// text returns the value of a string expression, with computed for each part that is not known.
// undefined, null and an absent node are empty.
func (s *typeScript) text(n *node) string { return s.textWithin(n, maxDepth) }

func (s *typeScript) textWithin(n *node, depth int) string {
	switch n = s.resolve(n); {
	case n == nil, n.is("undefined", "null"):
		return ""
	case depth == 0 || !s.withinBudget(n):
		return computed
	case n.is("identifier", "shorthand_property_identifier") && n.text == "partition":
		return partitionValue
	case n.is("string", "template_string"):
		return interpolate(n, 1, len(n.text)-1, "template_substitution", unescape, func(hole *node) string {
			return s.textWithin(hole.at(0), depth-1)
		})
	case n.is("binary_expression") && isSum(n):
		return s.textWithin(n.get("left"), depth-1) + s.textWithin(n.get("right"), depth-1)
	default:
		return computed
	}
}

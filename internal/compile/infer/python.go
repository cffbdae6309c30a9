package infer

import (
	"regexp"
	"strings"

	"github.com/smacker/go-tree-sitter/python"

	"github.com/millrace/millrace/internal/sql/resolve"
	"github.com/millrace/millrace/pkg/assets"
)

type pythonScript struct {
	Facts
	variables
	lines []string
	// modules holds the names under which wmill is imported, and functions the names imported from it.
	modules   map[string]bool
	functions map[string]string
	// importsAll is set by `from wmill import *`.
	importsAll bool
}

// Python reads a Python script.
func Python(source string) Facts {
	s := &pythonScript{
		variables: newVariables("function_definition", "lambda"), lines: strings.Split(source, "\n"),
		modules: map[string]bool{"wmill": true}, functions: map[string]string{},
	}
	root := parseTree(&s.Facts, python.GetLanguage(), "Python", source)
	root.visit(s.define)
	root.visit(s.call)
	s.HasMain = s.HasMain || s.values[variable{name: "main"}] != nil
	return s.Facts
}

// define notes the names that a node introduces.
func (s *pythonScript) define(n *node) {
	switch n.kind {
	case "import_statement", "import_from_statement":
		s.addImport(n)
	case "assignment":
		s.declare(n.get("left"), n.get("right"))
	case "augmented_assignment", "for_statement", "for_in_clause":
		s.declare(n.get("left"), nil)
	case "as_pattern_target":
		s.declare(n, nil)
	case "named_expression":
		s.declare(n.get("name"), n.get("value"))
	case "global_statement", "nonlocal_statement":
		for _, name := range n.children {
			s.forget(name)
		}
	case "parameters", "lambda_parameters":
		for _, parameter := range n.children {
			s.declare(parameterName(parameter), nil)
		}
	case "function_definition":
		switch name := n.get("name").String(); {
		case name == "main" && isTopLevel(n):
			s.HasMain = true
			s.Params, s.AnyParams = pythonParams(n)
		case name == preprocessor && isTopLevel(n):
			s.HasPreprocessor = true
			s.PreprocessorParams, _ = pythonParams(n)
		}
	}
}

func isTopLevel(definition *node) bool {
	for n := definition.parent; n != nil; n = n.parent {
		if n.is("function_definition", "class_definition") {
			return false
		}
	}
	return true
}

func parameterName(parameter *node) *node {
	if parameter.is("typed_parameter", "default_parameter", "typed_default_parameter") {
		return parameter.at(0)
	}
	return parameter
}

func pythonParams(definition *node) (params []Param, takesAny bool) {
	for _, parameter := range definition.get("parameters").list() {
		if name := parameterName(parameter); name.is("identifier") {
			written := parameter.get("type").String()
			params = append(params, Param{name.text, written, namesObject(written)})
		} else if name.is("dictionary_splat_pattern") {
			takesAny = true
		}
	}
	return params, takesAny
}

// namesObject reports whether a type is S3Object, perhaps optional, and not a list of them.
func namesObject(written string) bool {
	lower := strings.ToLower(written)
	return strings.Contains(lower, "s3object") && !strings.Contains(lower, "list[") && !strings.Contains(lower, "[]") && !strings.Contains(lower, "array<")
}

var pinComment = regexp.MustCompile(`#\s*(?:re)?pin:\s*(\S+)`)

func (s *pythonScript) addImport(n *node) {
	imported := Import{Module: n.get("module_name").String(), Line: n.line}
	if pin := pinComment.FindStringSubmatch(s.lines[n.line-1]); pin != nil {
		imported.Pin = pin[1]
	}
	fromClient := imported.Module == "wmill" || imported.Module == "wmill.client"
	for _, child := range n.children {
		name, alias := child.text, child.text
		if child.is("aliased_import") {
			name, alias = child.get("name").String(), child.get("alias").String()
		}
		switch {
		case child.is("wildcard_import"):
			s.importsAll = s.importsAll || fromClient
		case child.field == "module_name" || !child.is("dotted_name", "aliased_import"):
		case n.is("import_statement"):
			s.modules[alias] = name == "wmill"
			s.Imports = append(s.Imports, Import{Module: name, Pin: imported.Pin, Line: n.line})
		default:
			imported.Names = append(imported.Names, name)
			s.HasMain = s.HasMain || alias == "main"
			if fromClient {
				s.functions[alias] = name
			}
		}
	}
	if imported.Module != "" {
		s.Imports = append(s.Imports, imported)
	}
}

// clientFunction returns the name of the wmill function that a call calls, if it calls one.
func (s *pythonScript) clientFunction(call *node) string {
	if !call.is("call") {
		return ""
	}
	function := call.get("function")
	if !function.is("attribute") {
		if name, imported := s.functions[function.String()]; imported || !s.importsAll {
			return name
		}
		return function.String()
	}
	receiver := s.resolve(function.get("object"))
	if s.modules[receiver.String()] || receiver.is("call") && strings.HasSuffix(receiver.get("function").String(), "Windmill") {
		return function.get("attribute").String()
	}
	return ""
}

// argument returns what a call passes at a position or under a keyword.
func argument(call *node, position int, keyword string) *node {
	for i, passed := range call.get("arguments").list() {
		if !passed.is("keyword_argument") && i == position {
			return passed
		}
		if passed.is("keyword_argument") && passed.get("name").String() == keyword {
			return passed.get("value")
		}
	}
	return nil
}

func (s *pythonScript) call(n *node) {
	switch s.clientFunction(n) {
	case "load_s3_file", "load_s3_file_reader":
		s.object(n, Read, argument(n, 1, "s3_resource_path"))
	case "write_s3_file":
		s.object(n, Write, argument(n, 2, "s3_resource_path"))
	case "get_resource":
		s.addResource(s.text(argument(n, 0, "path")), Mention, n.line)
	case "set_resource":
		s.addResource(s.text(argument(n, 0, "path")), Write, n.line)
	case "ducklake", "datatable":
		opened, _ := s.store(n)
		s.addStore(opened, n.line)
	default:
		if function := n.get("function"); n.is("call") && function.is("attribute") {
			s.method(n, function)
		}
	}
}

// store returns what a call of ducklake() or datatable() opens.
func (s *pythonScript) store(call *node) (resolve.Database, bool) {
	kind := assets.Kind(s.clientFunction(call))
	return clientStore(kind, s.text(argument(call, 0, "name"))), kind == assets.Lake || kind == assets.DataTable
}

func (s *pythonScript) method(call, function *node) {
	opened, ok := s.store(s.resolve(function.get("object")))
	if !ok {
		return
	}
	access := Write
	switch function.get("attribute").String() {
	case "query":
		if sql := s.resolve(argument(call, 0, "sql")); sql != nil {
			s.addQuery(opened, s.text(sql), sql.line)
		}
	case "read":
		access = Read
		fallthrough
	case "upsert_partition", "append_partition":
		if table := s.text(argument(call, 0, "table")); table != "" {
			s.addTable(opened, s.text(argument(call, -1, "schema")), table, access, call.line)
		}
	}
}

// object records the first argument of a call. With a resource, the object is in no storage of the workspace.
func (s *pythonScript) object(call *node, access Access, resource *node) {
	object := s.resolve(argument(call, 0, "s3object"))
	fields := map[string]string{"s3": computed}
	switch {
	case s.text(resource) != "":
		s.addUnknown(access)
		return
	case object.is("dictionary"):
		for _, pair := range object.children {
			fields[s.text(pair.get("key"))] = s.text(pair.get("value"))
		}
	case object.is("call") && (s.clientFunction(object) == "S3Object" || object.get("function").String() == "dict"):
		for _, passed := range object.get("arguments").list() {
			fields[passed.get("name").String()] = s.text(passed.get("value"))
		}
	default:
		s.addObject(s.text(object), access, call.line)
		return
	}
	s.addObject(objectURI(fields["storage"], fields["s3"]), access, call.line)
}

// text returns the value of a string expression, with computed for each part that is not known.
// None and an absent node are empty.
func (s *pythonScript) text(n *node) string { return s.textWithin(n, maxDepth) }

func (s *pythonScript) textWithin(n *node, depth int) string {
	switch n = s.resolve(n); {
	case n == nil, n.is("none"):
		return ""
	case depth == 0 || !s.withinBudget(n):
		return computed
	case n.is("identifier", "shorthand_property_identifier") && n.text == "partition":
		return partitionValue
	case n.is("string") && len(n.children) >= 2:
		opening, closing := n.at(0).text, n.at(len(n.children)-1).text
		decode := unescape
		if strings.ContainsAny(opening, "rR") {
			decode = func(raw string) string { return raw }
		}
		return interpolate(n, len(opening), len(n.text)-len(closing), "interpolation", decode, func(hole *node) string {
			if len(hole.children) != 1 {
				return computed
			}
			return s.textWithin(hole.at(0), depth-1)
		})
	case n.is("concatenated_string"), n.is("binary_operator") && isSum(n):
		var joined strings.Builder
		for _, part := range n.children {
			joined.WriteString(s.textWithin(part, depth-1))
		}
		return joined.String()
	default:
		return computed
	}
}

// isSum reports whether a binary expression's operator is +.
func isSum(n *node) bool {
	left := n.get("left")
	return left != nil && strings.HasPrefix(strings.TrimSpace(n.text[len(left.text):]), "+")
}

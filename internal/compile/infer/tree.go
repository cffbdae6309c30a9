package infer

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	sitter "github.com/smacker/go-tree-sitter"

	"github.com/millrace/millrace/pkg/diagnostic"
)

// maxNesting bounds the syntax tree, in which each link of a chain of calls or operators is a level.
const maxNesting = 2000

// node is a syntax node. A nil node is one that is absent, and every method accepts it.
type node struct {
	kind, text string
	// field is the node's role in its parent, such as "name" or "body".
	field        string
	line, offset int
	parent       *node
	children     []*node
}

// parseTree copies the named nodes of tree-sitter's tree into Go, where they are cheap to revisit.
// A syntax error is only a warning, because the grammar may be older than the author's language.
func parseTree(facts *Facts, language *sitter.Language, name, source string) *node {
	parser := sitter.NewParser()
	defer parser.Close()
	parser.SetLanguage(language)
	tree, err := parser.ParseCtx(context.Background(), nil, []byte(source))
	if err != nil {
		facts.report(diagnostic.Warning, 1, "the script could not be read as "+name+": "+err.Error(), "check its syntax")
		return nil
	}
	defer tree.Close()
	cursor := sitter.NewTreeCursor(tree.RootNode())
	defer cursor.Close()
	if line := lineTooDeep(cursor); line > 0 {
		facts.report(diagnostic.Error, line, fmt.Sprintf("the syntax is nested more than %d deep", maxNesting), "give the inner parts names of their own")
		return nil
	}
	if tree.RootNode().HasError() {
		facts.report(diagnostic.Warning, errorLine(cursor), "this looks like a "+name+" syntax error, so the script's inputs and outputs may be incomplete",
			"check the syntax on and above this line; if it is valid, the script still runs")
	}
	return copyNode(cursor, nil, source)
}

// lineTooDeep gives the line of the first node below maxNesting, or else 0, with the cursor back at the root.
func lineTooDeep(cursor *sitter.TreeCursor) int {
	for depth := 0; depth <= maxNesting; {
		if cursor.GoToFirstChild() {
			depth++
			continue
		}
		for ; !cursor.GoToNextSibling(); depth-- {
			if !cursor.GoToParent() {
				return 0
			}
		}
	}
	return int(cursor.CurrentNode().StartPoint().Row) + 1
}

func copyNode(cursor *sitter.TreeCursor, parent *node, source string) *node {
	current := cursor.CurrentNode()
	start := int(current.StartByte())
	n := &node{
		kind: current.Type(), text: source[start:current.EndByte()], field: cursor.CurrentFieldName(),
		line: int(current.StartPoint().Row) + 1, offset: start, parent: parent,
	}
	if !cursor.GoToFirstChild() {
		return n
	}
	for more := true; more; more = cursor.GoToNextSibling() {
		if child := cursor.CurrentNode(); child.IsNamed() && child.Type() != "comment" {
			n.children = append(n.children, copyNode(cursor, n, source))
		}
	}
	cursor.GoToParent()
	return n
}

// errorLine leaves the cursor where it was.
func errorLine(cursor *sitter.TreeCursor) int {
	line := int(cursor.CurrentNode().StartPoint().Row) + 1
	if !cursor.GoToFirstChild() {
		return line
	}
	defer cursor.GoToParent()
	for more := true; more; more = cursor.GoToNextSibling() {
		if child := cursor.CurrentNode(); child.HasError() || child.IsMissing() {
			return errorLine(cursor)
		}
	}
	return line
}

func (n *node) is(kinds ...string) bool {
	return n != nil && slices.Contains(kinds, n.kind)
}

func (n *node) String() string {
	if n == nil {
		return ""
	}
	return n.text
}

func (n *node) list() []*node {
	if n == nil {
		return nil
	}
	return n.children
}

func (n *node) at(i int) *node {
	if i >= len(n.list()) {
		return nil
	}
	return n.children[i]
}

func (n *node) get(field string) *node {
	for _, child := range n.list() {
		if child.field == field {
			return child
		}
	}
	return nil
}

// visit calls f for the node and all below it, in source order.
func (n *node) visit(f func(*node)) {
	if n == nil {
		return
	}
	f(n)
	for _, child := range n.children {
		child.visit(f)
	}
}

// variables knows the values that a script gives to its names.
type variables struct {
	// scopeKinds are the kinds of node that have names of their own.
	scopeKinds []string
	values     map[variable][]*node
	// followed counts the source that has been read to work out strings.
	followed *int
}

type variable struct {
	scope *node
	name  string
}

func newVariables(scopeKinds ...string) variables {
	return variables{scopeKinds, map[variable][]*node{}, new(int)}
}

// scopeOf returns the nearest scope around n; nil is the script's own.
func (v variables) scopeOf(n *node) *node {
	for n = n.parent; n != nil && !n.is(v.scopeKinds...); {
		n = n.parent
	}
	return n
}

// declare gives a value to a name. The names in any other pattern get values that are not known.
func (v variables) declare(pattern, value *node) {
	if pattern.is("attribute", "subscript") {
		return
	}
	pattern.visit(func(n *node) {
		if !n.is("identifier", "shorthand_property_identifier_pattern") {
			return
		}
		key := variable{v.scopeOf(n), n.text}
		if n != pattern {
			value = nil
		}
		v.values[key] = append(v.values[key], value)
	})
}

// find returns the variable that a name refers to, whose scope is nil if the script never declares it.
func (v variables) find(name *node) variable {
	scope := v.scopeOf(name)
	for scope != nil && v.values[variable{scope, name.text}] == nil {
		scope = v.scopeOf(scope)
	}
	return variable{scope, name.text}
}

// forget notes that a name is changed in a way that is not followed.
func (v variables) forget(name *node) {
	key := v.find(name)
	v.values[key] = append(v.values[key], nil)
}

// maxDepth bounds how far a value is followed, since names may be defined by each other.
const maxDepth = 8

// maxFollowed stops strings that repeat each other from multiplying beyond all memory.
const maxFollowed = 32 << 20

// withinBudget counts a node as read, and reports whether the total is still within maxFollowed.
func (v variables) withinBudget(n *node) bool {
	*v.followed += len(n.text) + 1
	return *v.followed <= maxFollowed
}

// resolve looks through parentheses, casts, and names that are given a value exactly once.
func (v variables) resolve(n *node) *node {
	for range maxDepth {
		switch {
		case n.is("parenthesized_expression", "as_expression", "satisfies_expression", "non_null_expression", "await_expression"):
			n = n.at(0)
		case n.is("identifier", "shorthand_property_identifier"):
			values := v.values[v.find(n)]
			if len(values) != 1 || values[0] == nil {
				return n
			}
			n = values[0]
		default:
			return n
		}
	}
	return n
}

// unescape undoes the backslash escapes that Python and JavaScript share, keeping the source's count of lines.
func unescape(text string) string {
	var out strings.Builder
	for {
		plain, escape, found := strings.Cut(text, `\`)
		out.WriteString(plain)
		if !found || escape == "" {
			return out.String()
		}
		r, _, rest, err := strconv.UnquoteChar(`\`+escape, 0)
		switch {
		case err != nil:
			out.WriteByte(escape[0])
			rest = escape[1:]
		case r == '\n':
			out.WriteByte('\r') // ends an SQL comment, and counts as no line
		default:
			out.WriteRune(r)
		}
		text = rest
	}
}

// interpolate returns the text of n between the offsets from and to, with escapes undone by decode
// and each child of the given kind replaced by what fill returns.
func interpolate(n *node, from, to int, kind string, decode func(string) string, fill func(*node) string) string {
	var out strings.Builder
	for _, child := range n.children {
		if start := child.offset - n.offset; child.is(kind) && start >= from {
			out.WriteString(decode(n.text[from:start]) + fill(child))
			from = start + len(child.text)
		}
	}
	if from < to {
		out.WriteString(decode(n.text[from:to]))
	}
	return out.String()
}

// objectURI returns the URI of an S3Object given by its fields.
func objectURI(storage, key string) string {
	return "s3://" + storage + "/" + key
}

// addObject records the URI that a client's function is given. The clients refuse a bare key.
func (f *Facts) addObject(uri string, access Access, line int) {
	if uri != "" && !isComputed(uri) && !strings.Contains(uri, "://") {
		f.report(diagnostic.Warning, line, strconv.Quote(uri)+" is a bare key, which the client refuses", "write "+strconv.Quote("s3:///"+uri))
	}
	f.addLocation(uri, access, line)
}

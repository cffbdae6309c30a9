package columns

import (
	"cmp"
	"context"
	"regexp"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/sql/resolve"
	"github.com/millrace/millrace/internal/sql/syntax"
	"github.com/millrace/millrace/pkg/assets"
)

// tracer follows the columns through one script's queries.
type tracer struct {
	*script
	schemas Schemas
	// session follows the statements as they are traced.
	session *resolve.Resolver
	// local holds the tables and views that the script has made in memory, by their Table.Local.
	local map[string]relation
}

// trace gives the query that fills each table of a script.
func (a *analyser) trace(ctx context.Context, s *script) map[assets.Asset]relation {
	t := &tracer{script: s, schemas: a.Schemas, session: s.names.New(s.written), local: map[string]relation{}}
	outputs := map[assets.Asset]relation{}
	for i, statement := range s.statements {
		if offset := queryOffset(statement); offset > 0 {
			filled := t.query(a.parse(ctx, statement.Text[offset:]), nil)
			table, _ := t.session.Created(s.written[i])
			if asset, isAsset := table.Asset(); isAsset {
				outputs[asset] = filled
			} else if table.Local != "" {
				t.local[table.Local] = filled
			}
		} else if s.managed != nil && i == len(s.statements)-1 {
			outputs[s.managed.Target] = t.query(a.parse(ctx, statement.Text), nil)
		}
		t.session.Follow(s.written[i])
	}
	return outputs
}

// maxTracedBytes bounds a query whose tree is built, which can take a thousand times its size.
const maxTracedBytes = 256 << 10

// parse is nil for a query that has no tree, such as a PIVOT that finds its own columns.
func (a *analyser) parse(ctx context.Context, query string) syntax.Tree {
	if len(query) > maxTracedBytes {
		return nil
	}
	rows, err := a.query(ctx, "SELECT json_serialize_sql($1::VARCHAR, skip_null := true)::VARCHAR", query)
	if err != nil {
		return nil
	}
	return syntax.Parse(rows[0][0])
}

func (t *tracer) query(node syntax.Tree, outer *scope) relation {
	s := &scope{outer: outer, ctes: map[string]relation{}}
	for _, cte := range node.Part("cte_map").Parts("map") {
		s.ctes[strings.ToLower(cte.Text("key"))] = t.query(cte.Part("value", "query", "node"), s).renamed(cte.Part("value").Texts("aliases"))
	}
	switch node.Text("type") {
	case "SELECT_NODE":
		t.from(node.Part("from_table"), s)
		for _, item := range node.Parts("select_list") {
			t.selectItem(item, s)
		}
		return s.aliases
	case "RECURSIVE_CTE_NODE":
		anchor := t.query(node.Part("left"), s).renamed(node.Texts("aliases"))
		s.ctes[strings.ToLower(node.Text("cte_name"))] = anchor
		return combine(anchor, t.query(node.Part("right"), s), false)
	case "SET_OPERATION_NODE":
		left := t.query(node.Part("left"), s)
		if node.Text("setop_type") == "EXCEPT" {
			return left
		}
		return combine(left, t.query(node.Part("right"), s), node.Text("setop_type") == "UNION_BY_NAME")
	}
	return relation{hasUnknown: true}
}

// combine puts the rows of two relations together.
func combine(left, right relation, byName bool) relation {
	both := relation{hasUnknown: left.hasUnknown || byName && right.hasUnknown, sources: union(left.sources, right.sources...), excluded: left.excluded}
	for i, c := range left.columns {
		if byName || left.hasUnknown || right.hasUnknown {
			c.from = union(c.from, right.origin(c.name)...)
		} else if i < len(right.columns) {
			c.from = union(c.from, right.columns[i].from...)
		}
		both.columns = append(both.columns, c)
	}
	for _, c := range right.columns {
		if byName && left.index(c.name) < 0 {
			both.columns = append(both.columns, column{c.name, union(left.origin(c.name), c.from...)})
		}
	}
	return both
}

// from adds the items of a FROM clause to the scope, each of which the later ones may refer to.
func (t *tracer) from(ref syntax.Tree, s *scope) {
	r := relation{hasUnknown: true}
	switch ref.Text("type") {
	case "EMPTY":
		return
	case "JOIN":
		t.join(ref, s)
		return
	case "BASE_TABLE":
		r = t.table(ref, s)
	case "SUBQUERY":
		r = t.query(ref.Part("subquery", "node"), s)
	case "TABLE_FUNCTION":
		r = t.tableFunction(ref, s)
	}
	r = r.renamed(ref.Texts("column_name_alias"))
	r.alias = cmp.Or(ref.Text("alias"), ref.Text("table_name"))
	s.relations = append(s.relations, r)
}

func (t *tracer) join(ref syntax.Tree, s *scope) {
	t.from(ref.Part("left"), s)
	left := len(s.relations)
	t.from(ref.Part("right"), s)
	if kind := ref.Text("join_type"); kind == "SEMI" || kind == "ANTI" {
		s.relations = s.relations[:left]
	}
	for _, name := range ref.Texts("using_columns") {
		s.shared = append(s.shared, strings.ToLower(name))
	}
	for _, right := range s.relations[left:] {
		for _, c := range right.columns {
			if ref.Text("ref_type") == "NATURAL" && slices.ContainsFunc(s.relations[:left], func(r relation) bool { return r.index(c.name) >= 0 }) {
				s.shared = append(s.shared, strings.ToLower(c.name))
			}
		}
	}
}

func (t *tracer) table(ref syntax.Tree, s *scope) relation {
	name := ref.Text("table_name")
	parts := append(slices.DeleteFunc([]string{ref.Text("catalog_name"), ref.Text("schema_name")}, func(part string) bool { return part == "" }), name)
	if len(parts) == 1 {
		if r, isCTE := s.cte(name); isCTE {
			return r
		}
		if assets.IsURI(name) {
			return relation{hasUnknown: true, sources: t.objects(name)}
		}
	}
	if lake, joined := strings.CutPrefix(parts[0], lakePrefix); joined && len(parts) > 1 {
		parts = append([]string{string(assets.Lake), lake}, parts[1:]...)
	}
	table := t.session.Table(parts)
	if asset, isAsset := table.Asset(); isAsset {
		return tableRelation(asset, t.schemas)
	} else if r, isLocal := t.local[table.Local]; isLocal {
		return r
	}
	return relation{hasUnknown: true}
}

// objects gives the script's own name for an object, in which {partition} is still a token.
func (t *tracer) objects(uri string) []assets.Asset {
	object, err := assets.Parse(uri)
	if i := slices.IndexFunc(t.Reads, func(read assets.Asset) bool { return read.WithPartition(samplePartition) == object }); err == nil && i >= 0 {
		return t.Reads[i : i+1]
	}
	return nil
}

func (t *tracer) tableFunction(ref syntax.Tree, s *scope) relation {
	call := ref.Part("function")
	arguments := call.Parts("children")
	if name := call.Text("function_name"); strings.EqualFold(name, "unnest") {
		return relation{columns: []column{{name, t.origin(call, s)}}}
	}
	r := relation{hasUnknown: true}
	for _, first := range arguments[:min(1, len(arguments))] {
		for _, file := range append(first.Parts("children"), first) {
			r.sources = union(r.sources, t.objects(file.Part("value").Text("value"))...)
		}
	}
	return r
}

func (t *tracer) selectItem(item syntax.Tree, s *scope) {
	if item.Text("class") == "STAR" {
		t.expand(item, s)
		return
	}
	name := item.Text("alias")
	if parts := item.Texts("column_names"); name == "" && len(parts) > 0 {
		name = parts[len(parts)-1]
	}
	// These make any number of columns out of one item.
	if strings.EqualFold(item.Text("function_name"), "unnest") && name == "" || hasColumnsCall(item) {
		s.aliases.hasUnknown, s.aliases.sources = true, nil
		return
	}
	s.aliases.columns = append(s.aliases.columns, column{name, t.origin(item, s)})
}

func hasColumnsCall(node syntax.Tree) bool {
	return node["columns"] == true || node.Text("class") != "SUBQUERY" && slices.ContainsFunc(node.Children(), hasColumnsCall)
}

// expand adds the columns of a star, after its EXCLUDE, REPLACE and RENAME.
func (t *tracer) expand(star syntax.Tree, s *scope) {
	var without []string
	for _, name := range star.Texts("exclude_list") {
		without = append(without, strings.ToLower(name))
	}
	pattern, err := regexp.Compile(star.Part("expr", "value").Text("value"))
	table := star.Text("relation_name")
	relations := slices.DeleteFunc(slices.Clone(s.relations), func(r relation) bool { return table != "" && !strings.EqualFold(r.alias, table) })
	var all relation
	if err != nil || len(relations) == 0 || star.Part("expr") != nil && pattern.String() == "" {
		relations, all.hasUnknown = nil, true
	}
	for _, r := range relations {
		for _, c := range r.columns {
			isShared := table == "" && slices.Contains(s.shared, strings.ToLower(c.name))
			if isShared {
				c.from = s.unqualified(c.name)
			}
			if pattern.MatchString(c.name) && !slices.Contains(without, strings.ToLower(c.name)) && (!isShared || all.index(c.name) < 0) {
				all.columns = append(all.columns, c)
			}
		}
		all.addUnknown(r)
	}
	all.excluded = append(all.excluded, without...)
	for _, replaced := range star.Parts("replace_list") {
		all.set(replaced.Text("key"), column{replaced.Text("key"), t.origin(replaced.Part("value"), s)})
	}
	for _, renamed := range star.Parts("rename_list") {
		old := renamed.Part("key").Text("column")
		all.set(old, column{renamed.Text("value"), all.origin(old)})
		all.excluded = append(all.excluded, strings.ToLower(old))
	}
	s.aliases.columns = append(s.aliases.columns, all.columns...)
	s.aliases.addUnknown(all)
}

// addUnknown adds another relation's unknown columns. Nothing says which of two such relations has a name.
func (r *relation) addUnknown(other relation) {
	switch {
	case !other.hasUnknown:
	case r.hasUnknown:
		r.sources, r.excluded = nil, nil
	default:
		r.hasUnknown, r.sources, r.excluded = true, other.sources, slices.Clip(other.excluded)
	}
}

func (r *relation) set(name string, c column) {
	if i := r.index(name); i >= 0 {
		r.columns[i] = c
	} else {
		r.columns = append(r.columns, c)
	}
}

// origin gives the columns whose values an expression uses.
func (t *tracer) origin(expression syntax.Tree, s *scope) (from []assets.Column) {
	children := expression.Children()
	switch expression.Text("class") {
	case "COLUMN_REF":
		return s.origin(expression.Texts("column_names"))
	case "SUBQUERY":
		for _, c := range t.query(expression.Part("subquery", "node"), s).columns {
			from = union(from, c.from...)
		}
		children = []syntax.Tree{expression.Part("child")}
	case "LAMBDA":
		// DuckDB reads the JSON operator -> as a lambda too, whose right side is then a constant.
		if left := expression.Part("lhs"); expression.Part("expr").Text("class") != "CONSTANT" {
			inner := *s
			for _, parameter := range append(left.Parts("children"), left) {
				inner.parameters = union(inner.parameters, strings.ToLower(strings.Join(parameter.Texts("column_names"), ".")))
			}
			return t.origin(expression.Part("expr"), &inner)
		}
	}
	for _, child := range children {
		from = union(from, t.origin(child, s)...)
	}
	return from
}

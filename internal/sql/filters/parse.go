package filters

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/sql/resolve"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/assets"
)

var (
	queryStarts = []string{"SELECT", "FROM", "WITH", "VALUES"}
	clauseWords = []string{"SELECT", "FROM", "WHERE", "GROUP", "HAVING", "WINDOW", "QUALIFY", "ORDER", "LIMIT", "OFFSET", "FETCH"}
	joinWords   = []string{"INNER", "LEFT", "RIGHT", "FULL", "OUTER", "CROSS", "NATURAL", "SEMI", "ANTI", "ASOF", "POSITIONAL"}
)

// selection is one SELECT.
type selection struct {
	tokens  sqltext.Tokens
	origins []*origin
	items   []sqltext.Tokens
	// where holds the conjuncts that each joined row must meet, and tests every expression that picks rows.
	where, tests []sqltext.Tokens
	// having counts those at the end of where that come from HAVING.
	having int
	// body is the whole query of which it is the first SELECT. It is nil if that text lacks the names of the columns.
	body sqltext.Tokens
	// outer is the SELECT in whose expression it stands, and isList says that it follows IN there.
	outer  *selection
	isList bool
	// readers are where its result is read, and renames the other names that its columns get on the way.
	readers []*origin
	renames []string
	// bounds holds the expression of each column, if it selects one row from no table.
	bounds map[string]sqltext.Tokens
	// mixes, unknown and opaque are as in a Step. irregular is set if its FROM clause is not understood.
	mixes, unknown, opaque, irregular bool
	// subtracted is set if it follows EXCEPT or INTERSECT.
	subtracted bool
}

// origin is one item of a FROM clause.
type origin struct {
	in    *selection
	alias string
	// relation is its text without the alias. aliased says that the script gives one, and renamed that this has names for the columns.
	relation         sqltext.Tokens
	aliased, renamed bool
	// opaque is as in a Step.
	opaque bool
	// It reads either a table or a query.
	table assets.Asset
	query []*selection
	// files are the s3:// URIs that it names, and listed says that they make a list.
	files  sqltext.Tokens
	listed bool
	// conditions are those of the joins that drop its rows when they fail.
	conditions []sqltext.Tokens
	// optional is set if a join keeps the other rows without it. Its row then has an effect even if WHERE drops the match.
	optional bool
}

// named holds the SELECTs behind each common table expression and temporary table, by its name in lower case.
type named = map[string][]*selection

type parser struct {
	names  *resolve.Resolver
	tables map[assets.Asset][]*origin
	// origins holds each source that is no subquery, and filtering each SELECT that picks rows by the partition. Both go by their first token.
	origins   map[sqltext.Token]*origin
	filtering map[sqltext.Token]bool
	unnamed   int
	// derived holds the names whose values depend on the partition, with the SELECTs that define them.
	derived map[string][]*selection
	// variables holds the expression of each variable that can be computed apart from the script.
	variables map[string]sqltext.Tokens
	// filtered is set if any SELECT picks rows by the partition.
	filtered bool
	// unsafe holds the functions that cannot be called apart from the script.
	unsafe    map[string]bool
	stepCount int
	// subqueries are the SELECTs of expressions.
	subqueries []*selection
}

func newParser(scope resolve.Scope, statements []sqltext.Statement) *parser {
	return &parser{
		names: scope.New(statements), tables: map[assets.Asset][]*origin{}, derived: map[string][]*selection{},
		variables: map[string]sqltext.Tokens{}, unsafe: map[string]bool{"getvariable": true},
		origins: map[sqltext.Token]*origin{}, filtering: map[sqltext.Token]bool{},
	}
}

// isKeyword reports whether token i is one of the words, and not a name that is spelt like it.
func isKeyword(tokens sqltext.Tokens, i int, words ...string) bool {
	return tokens.At(i).Is(words...) && !tokens.At(i-1).Is(".", "AS")
}

// query gives the SELECTs whose rows make a query's result.
func (p *parser) query(tokens sqltext.Tokens, scope named) (result []*selection) {
	whole := withSelectedBounds(tokens, scope)
	if tokens.At(0).Is("WITH") {
		ctes, next := tokens.With(0)
		scope = maps.Clone(scope)
		for _, cte := range ctes {
			body := p.query(cte.Body, scope)
			// Its header may give the columns other names.
			end := slices.Index(tokens, cte.Body.At(0)) - 2
			for end > 0 && !tokens[end].Is("AS") {
				end--
			}
			if tokens.At(end - 1).Is(")") {
				rename(body, tokens.Inside(tokens.Enclosing(end-1)))
			}
			scope[strings.ToLower(cte.Name)] = body
			for _, s := range body {
				s.unknown = s.unknown || tokens[1].Is("RECURSIVE") && len(body) > 1 && hasPartition(cte.Body)
			}
		}
		tokens = tokens[next:]
	}
	start, branches, subtracted := 0, 0, false
	for i := 0; i <= len(tokens); i = max(tokens.Skip(i), i+1) {
		if i == len(tokens) || isKeyword(tokens, i, "UNION", "EXCEPT", "INTERSECT") {
			for _, s := range p.branch(tokens[min(start, i):i], scope) {
				result, s.subtracted = append(result, s), s.subtracted || subtracted
			}
			branches, subtracted = branches+1, !tokens.At(i).Is("UNION")
			start = tokens.SkipWords(i+1, "ALL", "DISTINCT", "BY", "NAME")
		}
	}
	if len(result) > 0 {
		result[0].body = whole
	}
	if branches > 1 {
		// The first branch names the columns of all.
		for _, s := range result {
			s.mixes = true
			for _, item := range result[0].items {
				s.renames = append(s.renames, strings.ToLower(aliasOf(item)))
			}
		}
	}
	return result
}

func rename(selections []*selection, names sqltext.Tokens) {
	for _, s := range selections {
		s.mixes, s.body, s.renames = true, nil, append(s.renames, namesIn(names)...)
	}
}

func (p *parser) branch(tokens sqltext.Tokens, scope named) []*selection {
	if tokens.At(0).Is("(") {
		inner := p.query(tokens.Inside(0), scope)
		for _, s := range inner {
			s.mixes = s.mixes || tokens.Skip(0) < len(tokens)
		}
		return inner
	}
	s := &selection{tokens: tokens, mixes: tokens.Has("OVER", "ROLLUP", "CUBE", "GROUPING")}
	if !tokens.At(0).Is("SELECT", "FROM") {
		// PIVOT, VALUES and the like may read a named query.
		s.irregular = true
		for _, token := range tokens {
			if token.IsName() {
				(&origin{in: s}).read(scope[strings.ToLower(token.Value())])
			}
		}
		p.expression(s, tokens, scope)
		return []*selection{s}
	}
	clauses, word, start := map[string]sqltext.Tokens{}, "", 0
	for i := 0; i <= len(tokens); i = max(tokens.Skip(i), i+1) {
		within := tokens.At(i).Is("FROM") && tokens.At(i-1).Is("DISTINCT") || tokens.At(i).Is("GROUP") && tokens.At(i-1).Is("WITHIN")
		if i == len(tokens) || isKeyword(tokens, i, clauseWords...) && !within {
			clauses[word], word, start = tokens[start:i], strings.ToUpper(tokens.At(i).Text), i+1
		}
	}
	for _, filter := range []string{"WHERE", "HAVING"} {
		if clause, has := clauses[filter]; has {
			clauses[filter] = withSelectedBounds(clause, scope)
		}
	}
	p.from(s, clauses["FROM"], scope)
	s.where = conjuncts(clauses["WHERE"])
	if having := conjuncts(clauses["HAVING"]); !s.mixes {
		s.where, s.having = append(s.where, having...), len(having)
	}
	s.tests = slices.Concat(s.tests, conjuncts(clauses["WHERE"]), conjuncts(clauses["HAVING"]), conjuncts(clauses["QUALIFY"]))
	if slices.ContainsFunc(s.tests, func(test sqltext.Tokens) bool { return p.dependsOnPartition(test, s) }) {
		p.filtered, p.filtering[tokens[0]] = true, true
	}
	list := clauses["SELECT"]
	s.mixes = s.mixes || list.At(1).Is("ON") || len(clauses["LIMIT"])+len(clauses["OFFSET"])+len(clauses["FETCH"]) > 0
	if s.items = list[list.SkipWords(0, "DISTINCT", "ALL"):].SplitCommas(); len(list) == 0 {
		s.items = []sqltext.Tokens{{{Kind: sqltext.Symbol, Text: "*"}}}
	}
	if tokens[0].Is("SELECT") && !hasClause(tokens[1:]) {
		p.noteBounds(s)
	}
	for _, item := range s.items {
		if item.Has("WHERE", "WHEN", "FILTER", "IF", "BETWEEN", "=", "<", ">") {
			s.tests = append(s.tests, item)
		}
	}
	for _, item := range s.items {
		if alias := aliasOf(item); alias != "" {
			p.noteDerived(alias, withoutSubqueries(item), s)
		}
	}
	for _, expression := range slices.Concat(s.items, conjuncts(clauses["WHERE"]), []sqltext.Tokens{clauses["GROUP"], clauses["HAVING"], clauses["QUALIFY"], clauses["ORDER"]}) {
		p.expression(s, expression, scope)
	}
	return []*selection{s}
}

// expression reads the subqueries of an expression, which is in a SELECT unless outer is nil. The result of one that is compared with the partition is filtered by it.
func (p *parser) expression(outer *selection, tokens sqltext.Tokens, scope named) {
	for i := 0; i < len(tokens); i++ {
		if startsSubquery(tokens, i) {
			inner := p.query(tokens.Inside(i), scope)
			for _, s := range inner {
				s.unknown, s.outer, p.subqueries = s.unknown || hasPartition(withoutSubqueries(tokens)), outer, append(p.subqueries, s)
			}
			if outer != nil && tokens.At(i-1).Is("IN", "ANY", "ALL") {
				p.noteList(outer, tokens, inner)
			}
			i = tokens.Skip(i) - 1
		}
	}
}

func startsSubquery(tokens sqltext.Tokens, i int) bool {
	return tokens[i].Is("(") && tokens.At(i+1).Is(queryStarts...)
}

// withoutSubqueries leaves out those that read a table. The others are constants, or values of a named query.
func withoutSubqueries(tokens sqltext.Tokens) (rest sqltext.Tokens) {
	for i := 0; i < len(tokens); i++ {
		if startsSubquery(tokens, i) && tokens.Inside(i).Has("WHERE") {
			i = tokens.Skip(i) - 1
		} else {
			rest = append(rest, tokens[i])
		}
	}
	return rest
}

// conjuncts splits a condition at each AND that is not part of a BETWEEN or a CASE.
func conjuncts(tokens sqltext.Tokens) (parts []sqltext.Tokens) {
	if tokens.At(0).Is("(") && tokens.Skip(0) == len(tokens) && !startsSubquery(tokens, 0) {
		return conjuncts(tokens.Inside(0))
	}
	start, cases, between := 0, 0, false
	for i := 0; i < len(tokens); i = tokens.Skip(i) {
		switch {
		case isKeyword(tokens, i, "CASE"):
			cases++
		case isKeyword(tokens, i, "END"):
			cases--
		case cases > 0:
		case isKeyword(tokens, i, "OR"):
			return []sqltext.Tokens{tokens}
		case isKeyword(tokens, i, "BETWEEN"):
			between = true
		case isKeyword(tokens, i, "AND") && between:
			between = false
		case isKeyword(tokens, i, "AND"):
			parts, start = append(parts, conjuncts(tokens[start:i])...), i+1
		}
	}
	if start > 0 {
		return append(parts, conjuncts(tokens[start:])...)
	} else if len(tokens) > 0 {
		return []sqltext.Tokens{tokens}
	}
	return nil
}

// from reads a FROM clause. Each comma starts another chain of joins.
func (p *parser) from(s *selection, clause sqltext.Tokens, scope named) {
	for _, tokens := range clause.SplitCommas() {
		first, start := len(s.origins), 0
		var kind sqltext.Tokens
		for i := 0; i <= len(tokens); i = max(tokens.Skip(i), i+1) {
			if end := tokens.SkipWords(i, joinWords...); i == len(tokens) || isKeyword(tokens, end, "JOIN") && !tokens.At(i-1).Is(".") {
				p.join(s, first, kind, tokens[min(start, i):i], scope)
				kind, start, i = tokens[i:end], end+1, end
			}
		}
	}
}

// join adds a source, with its ON or USING, to the chain that begins with the source first.
func (p *parser) join(s *selection, first int, kind, tokens sqltext.Tokens, scope named) {
	at := 0
	for at < len(tokens) && !isKeyword(tokens, at, "ON", "USING") {
		at = tokens.Skip(at)
	}
	left, right := s.origins[first:], p.source(s, tokens[:at], scope)
	var on []sqltext.Tokens
	if tokens.At(at).Is("ON") {
		on = conjuncts(withSelectedBounds(tokens[at+1:], scope))
		s.tests = append(s.tests, on...)
		p.expression(s, tokens[at+1:], scope)
	} else if tokens.At(at + 1).Is("(") {
		// Which of the earlier sources has a column is for DuckDB to say.
		for _, o := range left {
			on = append(on, equalities(tokens.Inside(at+1), o, right)...)
		}
		s.tests = append(s.tests, on...)
	}
	if kind.Has("FULL", "NATURAL", "POSITIONAL") {
		for _, o := range append(slices.Clip(left), right) {
			o.opaque = true
		}
	}
	// An ASOF join picks among the right rows before WHERE does.
	right.optional = kind.Has("LEFT", "FULL", "ANTI", "SEMI", "ASOF", "POSITIONAL")
	if !kind.Has("RIGHT", "FULL", "ASOF") {
		right.conditions = on
	}
	for _, o := range left {
		if !o.optional && !kind.Has("LEFT", "FULL", "ANTI") {
			o.conditions = slices.Concat(o.conditions, on)
		}
		o.optional = o.optional || kind.Has("RIGHT", "FULL", "POSITIONAL")
	}
	s.origins = append(s.origins, right)
}

// equalities spells out USING (a, b).
func equalities(columns sqltext.Tokens, left, right *origin) (on []sqltext.Tokens) {
	for _, column := range columns.SplitCommas() {
		tokens, _ := sqltext.Tokenize(sqltext.QuoteName(left.alias, column.At(0).Value()) + " = " + sqltext.QuoteName(right.alias, column.At(0).Value()))
		on = append(on, tokens)
	}
	return on
}

func (p *parser) source(s *selection, tokens sqltext.Tokens, scope named) *origin {
	o := &origin{in: s}
	if tokens = tokens[tokens.SkipWords(0, "LATERAL"):]; tokens.At(1).Is(":") {
		o.alias, o.aliased, tokens = tokens[0].Value(), true, tokens[2:]
	}
	var inner []*selection
	isTable := false
	parts, next := tokens.Name(0)
	switch {
	case tokens.At(0).Is("("):
		inner, next = p.query(tokens.Inside(0), scope), tokens.Skip(0)
	case len(parts) == 0:
		next = min(1, len(tokens))
	case tokens.At(next).Is("("):
		p.expression(nil, tokens[next:], scope)
		parts, next = parts[len(parts)-1:], tokens.Skip(next)
	case len(parts) == 1 && scope[strings.ToLower(parts[0])] != nil:
		inner = scope[strings.ToLower(parts[0])]
	case p.names.Table(parts).Local != "":
		inner = scope[strings.ToLower(parts[len(parts)-1])]
	default:
		o.table = assetOf(p.names.Table(parts))
		p.tables[o.table], isTable = append(p.tables[o.table], o), true
	}
	if o.relation = tokens[:next]; next > 0 && !tokens[0].Is("(") {
		p.origins[tokens[0]] = o
		p.noteFiles(o, o.relation)
	}
	o.read(inner)
	switch rest := tokens[tokens.SkipWords(next, "AS"):]; {
	case len(rest) > 1 && rest[1].Is("(") && rest.Skip(1) == len(rest) && !rest[0].Is("AT", "PIVOT", "UNPIVOT") && !isTable:
		// A subquery or a function with names for its columns.
		o.alias, o.aliased, o.renamed = rest[0].Value(), true, true
		rename(inner, rest.Inside(1))
		for _, name := range namesIn(rest.Inside(1)) {
			p.noteDerived(name, withoutSubqueries(tokens), nil)
		}
	case len(rest) > 1:
		s.irregular, o.renamed = true, true
	case len(rest) == 1:
		o.alias, o.aliased = rest[0].Value(), true
	case o.alias == "" && len(parts) > 0:
		o.alias = parts[len(parts)-1]
	}
	if o.alias == "" {
		o.alias = p.newAlias()
	}
	return o
}

func (p *parser) newAlias() string {
	p.unnamed++
	return fmt.Sprint("_millrace_unnamed", p.unnamed)
}

func (o *origin) read(inner []*selection) {
	o.query = inner
	for _, query := range inner {
		query.readers = append(query.readers, o)
	}
}

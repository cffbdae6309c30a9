package filters

import (
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/assets"
)

const (
	// listColumn is the name of the one column of a subquery that follows IN.
	listColumn = "_millrace_member"
	// mostTokens bounds a source's text, which doubles with each query that reads the last one twice.
	mostTokens = 50_000
)

// Link is a condition that a row must meet to affect the result, and that may join it to another source.
type Link struct {
	// SQL is empty if the condition cannot be tried apart from the script.
	SQL string
	// Names are the names in it, as in a Step's Doubts.
	Names []string
}

// Source is something else that the SELECT of a Step reads, or one that encloses it.
type Source struct {
	// SQL names each table as ducklake.<lake>.<schema>.<table>. It is empty if the source cannot be read apart from the script.
	SQL, Alias string
	Tables     []assets.Asset
	// Filtered says that SQL itself picks rows by the partition. Conditions and Links are as in its own Step.
	Filtered   bool
	Conditions []string
	Links      []Link
	// Optional says that a join keeps the other rows without it, and Outer that it belongs to an enclosing SELECT.
	Optional, Outer bool
}

// sidesOf splits a condition that is a plain equality.
func sidesOf(condition sqltext.Tokens) (left, right sqltext.Tokens, ok bool) {
	at := slices.IndexFunc(condition, func(t sqltext.Token) bool { return t.Is("=") })
	if at < 0 || condition[at+1:].Has("=") || condition.Has("NOT", "IS", "OR", "IN", "LIKE", "BETWEEN", "CASE", "<", ">", "!") {
		return nil, nil, false
	}
	return condition[:at], condition[at+1:], true
}

// subqueryTest splits `x [NOT] IN (query)` and `EXISTS (query)`. at is where the query's bracket is, and 0 for any other condition.
func subqueryTest(condition sqltext.Tokens) (left sqltext.Tokens, at int, negated bool) {
	for at < len(condition) && !startsSubquery(condition, at) {
		at = condition.Skip(at)
	}
	if at == len(condition) || condition.Skip(at) != len(condition) || !condition.At(at-1).Is("IN", "EXISTS") {
		return nil, 0, false
	}
	if left, negated = condition[:at-1], condition.At(at-2).Is("NOT"); negated {
		left = left[:len(left)-1]
	}
	if left.Has("NOT", "OR", "AND", "=", "<", ">") {
		return nil, 0, false
	}
	return left, at, negated
}

// noteList has the SELECT that tests `x IN (list)` read the list as it would the right side of a semi join.
func (p *parser) noteList(outer *selection, condition sqltext.Tokens, list []*selection) {
	left, at, negated := subqueryTest(condition)
	if at == 0 || slices.ContainsFunc(list, func(s *selection) bool { return len(s.items) != 1 }) {
		for _, s := range list {
			s.opaque = true
		}
		return
	}
	link := "(" + text(left) + ") = " + listColumn
	if negated {
		link = "(" + link + ") IS NOT FALSE" // One NULL in the list fails every row.
	}
	tokens, _ := sqltext.Tokenize(link) // It was made from tokens.
	for _, s := range list {
		s.isList = true
	}
	(&origin{in: outer, alias: p.newAlias(), optional: true, conditions: []sqltext.Tokens{tokens}}).read(list)
}

// inlined is a part of a script with the text of each named query in the place of its name.
type inlined struct {
	tokens   sqltext.Tokens
	tables   []assets.Asset
	filtered bool
}

// inline reports false if the tokens read anything but lake tables, or would not give the same rows again.
func (p *parser) inline(tokens sqltext.Tokens, out *inlined) bool {
	word := func(text string) sqltext.Token { return sqltext.Token{Kind: sqltext.Word, Text: text} }
	for i := 0; i < len(tokens); i++ {
		out.filtered = out.filtered || p.filtering[tokens[i]]
		o := p.origins[tokens[i]]
		switch {
		case len(out.tokens) > mostTokens, strings.Contains(tokens[i].Text, "://"):
			return false
		case o == nil:
			out.tokens = append(out.tokens, tokens[i])
			continue
		case o.table.Kind == assets.Lake:
			lake, schema, name := o.table.Table()
			out.tokens, out.tables = append(out.tokens, word("ducklake."+sqltext.QuoteName(lake, schema, name))), append(out.tables, o.table)
		case len(o.query) > 0 && o.query[0].body != nil && p.inline(bracketed(o.query[0].body), out):
			if !o.aliased && len(tokens) > len(o.relation) {
				out.tokens = append(out.tokens, word(sqltext.QuoteName(o.alias)))
			}
		default:
			return false
		}
		i += len(o.relation) - 1
	}
	return p.isStable(tokens)
}

// links are those of a Step. A subquery counts only where it picks rows by the partition, and the row must be among them.
func (p *parser) links(o *origin, within *selection) (links []Link) {
	conditions := slices.Clone(o.conditions)
	if !o.optional {
		conditions = append(conditions, o.in.where[:len(o.in.where)-o.in.having]...)
	}
	for _, condition := range conditions {
		var whole inlined
		readable, link := p.inline(condition, &whole), Link{Names: namesIn(condition)}
		switch _, at, negated := subqueryTest(condition); {
		case p.isRepeatable(condition):
			// Such a condition may match the NULLs that stand for a missing row, which no join of the rows themselves would find.
			matchesNull := condition.Has("COALESCE", "IFNULL", "IF", "CASE", "CONCAT", "CONCAT_WS", "DISTINCT")
			if !matchesNull || !slices.ContainsFunc(o.in.origins, func(other *origin) bool { return other != o && other.optional }) {
				link.SQL = text(condition)
			}
		case at == 0, negated, slices.Contains(condition, within.tokens.At(0)), !whole.filtered && !p.dependsOnPartition(condition, o.in):
			continue
		case readable:
			link.SQL = text(whole.tokens)
		}
		links = append(links, link)
	}
	return links
}

// others are those of a Step.
func (p *parser) others(o *origin) (others []Source) {
	for s := o.in; s != nil; s = s.outer {
		for _, other := range s.origins {
			if other == o {
				continue
			}
			source := Source{Alias: other.alias, Conditions: p.conditions(other), Links: p.links(other, o.in), Optional: other.optional, Outer: s != o.in}
			if whole := new(inlined); !other.renamed && p.inline(other.relation, whole) {
				source.SQL, source.Tables, source.Filtered = text(whole.tokens), whole.tables, whole.filtered
			}
			others = append(others, source)
		}
	}
	return others
}

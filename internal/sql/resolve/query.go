package resolve

import (
	"regexp"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/assets"
)

// This file finds the tables and files in queries and in INSERT, UPDATE, DELETE and MERGE.
// It works on tokens, because DuckDB gives a syntax tree for SELECT alone and none for PostgreSQL.

var (
	// These verbs take a table with no FROM.
	tableVerbs     = []string{"TABLE", "PIVOT", "UNPIVOT", "PIVOT_WIDER", "PIVOT_LONGER", "DESCRIBE", "SUMMARIZE"}
	queryStarts    = append([]string{"SELECT", "FROM", "WITH", "VALUES"}, tableVerbs...)
	fromClauseEnds = []string{
		"WHERE", "GROUP", "HAVING", "WINDOW", "QUALIFY", "ORDER", "LIMIT", "OFFSET", "FETCH", "FOR",
		"UNION", "EXCEPT", "INTERSECT", "SELECT", "SET", "RETURNING",
	}
	// These functions use FROM between their arguments.
	fromFunctions = []string{"extract", "substring", "trim", "overlay"}
	// These table functions read nothing but their arguments.
	pureFunctions = regexp.MustCompile(`(?i)^(range|generate_series|unnest|repeat|repeat_row|jsonb?_\w+)$`)
	fileFunctions = regexp.MustCompile(`(?i)^(read_\w+|parquet_\w+|(delta|iceberg)_scan|st_read|sniff_csv|glob)$`)
)

// walk reads the tokens of one level of brackets. ctes are the names that enclosing WITH clauses define.
func (r *Resolver) walk(tokens sqltext.Tokens, ctes []string) { r.walkFrom(tokens, 0, false, ctes) }

func (r *Resolver) walkFrom(tokens sqltext.Tokens, i int, inFrom bool, ctes []string) {
	// start is where the current statement's verb may stand.
	start, wantsUsing := 0, false
	for i < len(tokens) {
		token, before := tokens[i], tokens.At(i-1)
		switch {
		case token.Is("(", "[", "{"):
			r.brackets(tokens, i, ctes)
			i = tokens.Skip(i)
		case token.Kind == sqltext.Word && (before.Is(".") || before.Is("AS") && !token.Is(queryStarts...)):
			i++ // a keyword used as a name
		case token.Is("WITH"):
			ctes, i = r.with(tokens, i, ctes)
			start = i
		case i == start && token.Is("INSERT", "UPDATE", "DELETE", "MERGE"):
			wantsUsing = token.Is("DELETE", "MERGE")
			i = r.target(tokens, i)
		case token.Is("USING") && wantsUsing:
			inFrom, wantsUsing = tokens[start].Is("DELETE"), false
			i = r.source(tokens, i+1, ctes)
		case token.Is("FROM") && before.Is("DISTINCT"):
			i++
		case token.Is("FROM", "JOIN"), token.Is(",") && inFrom:
			inFrom = true
			i = r.source(tokens, i+1, ctes)
		case token.Is("TABLE") && !tokens.At(i+1).Is(fromClauseEnds...),
			token.Is(tableVerbs...) && (i == start || before.Is("AS")):
			i = r.source(tokens, i+1, ctes)
		default:
			inFrom = inFrom && !token.Is(fromClauseEnds...)
			i++
		}
	}
}

func (r *Resolver) brackets(tokens sqltext.Tokens, i int, ctes []string) {
	inner := tokens.Inside(i)
	if !tokens.At(i - 1).Is(fromFunctions...) {
		r.walk(inner, ctes)
		return
	}
	for j := 0; j < len(inner); j = inner.Skip(j) {
		if inner[j].Is("(", "[", "{") {
			r.brackets(inner, j, ctes)
		}
	}
}

// with reads a WITH clause, and returns the names in scope after it and the index where it ends.
func (r *Resolver) with(tokens sqltext.Tokens, i int, ctes []string) ([]string, int) {
	defined, next := tokens.With(i)
	for _, cte := range defined {
		widened := append(slices.Clip(ctes), strings.ToLower(cte.Name))
		// Without RECURSIVE, its own name inside a query still means the table.
		if tokens[i+1].Is("RECURSIVE") {
			ctes = widened
		}
		r.walk(cte.Body, ctes)
		ctes = widened
	}
	return ctes, next
}

// target records the table that the INSERT, UPDATE, DELETE or MERGE at i changes.
func (r *Resolver) target(tokens sqltext.Tokens, i int) (next int) {
	if i++; tokens.At(i).Is("OR") {
		i += 2
	}
	_, next = r.table(tokens, tokens.SkipWords(i, "INTO", "FROM", "ONLY"), true)
	return next
}

// source records the item of a FROM clause that starts at i.
func (r *Resolver) source(tokens sqltext.Tokens, i int, ctes []string) (next int) {
	if i = tokens.SkipWords(i, "LATERAL", "ONLY"); tokens.At(i + 1).Is(":") {
		i += 2 // alias: table
	}
	first := tokens.At(i)
	switch {
	case first.Is("("):
		if inner := tokens.Inside(i); inner.At(0).Is(queryStarts...) {
			r.walk(inner, ctes)
		} else {
			r.walkFrom(inner, r.source(inner, 0, ctes), true, ctes)
		}
		return tokens.Skip(i)
	case first.Kind == sqltext.String, first.Kind == sqltext.QuotedName && strings.Contains(first.Text, "://"):
		r.file(first.Value(), false, first)
		return i + 1
	case !first.IsName(), first.Is(queryStarts...):
		return i
	}
	parts, next := tokens.Name(i)
	switch {
	case tokens.At(next).Is("("):
		r.function(parts[len(parts)-1], tokens[i:tokens.Skip(next)], tokens.Inside(next))
	case len(parts) > 1 || !slices.Contains(ctes, strings.ToLower(parts[0])):
		r.table(tokens, i, false)
	}
	return next
}

// function records what a table function reads.
func (r *Resolver) function(name string, call, arguments sqltext.Tokens) {
	if pureFunctions.MatchString(name) || slices.Contains(r.Macros, strings.ToLower(name)) {
		return
	}
	if parts := strings.Split(constant(arguments), "."); strings.EqualFold(name, "query_table") && parts[0] != "" {
		r.found = append(r.found, Reference{Table: r.Table(parts), Fallbacks: r.fallbacks(parts), Line: arguments[0].Line, name: call})
	}
	if !fileFunctions.MatchString(name) || len(arguments) == 0 {
		r.found = append(r.found, Reference{})
		return
	}
	files := arguments.SplitCommas()[:1]
	if list := files[0]; list.At(0).Is("[") && list.Skip(0) == len(list) {
		files = list.Inside(0).SplitCommas()
	}
	for _, file := range files {
		r.file(constant(file), false, file.At(0))
	}
}

// constant returns the value of strings and {partition} joined by ||, or nothing for any other expression.
func constant(tokens sqltext.Tokens) string {
	var value strings.Builder
	for i := 0; i < len(tokens); i = tokens.Skip(i) {
		switch {
		case tokens[i].Kind == sqltext.String:
			value.WriteString(tokens[i].Value())
		case tokens.IsPartition(i):
			value.WriteString(assets.PartitionToken)
		case !tokens[i].Is("|"):
			return ""
		}
	}
	return value.String()
}

// Package mirror reads the query of a key= table that mirrors a source table by CDC.
//
// Such a table can be kept equal to its query only if each source row gives at most one
// row, under the same key, whatever other rows there are.
package mirror

import (
	"cmp"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/diagnostic"
)

const (
	source        = "trigger_events"
	secondNodeFix = "mirror the table as it is, and do that in a second node that reads the mirror"
)

// Query is a SELECT that only projects and filters trigger_events.
type Query struct {
	// Key holds the source column of each key column.
	Key []string
	// Computed holds every name in an expression or the filter. Not all need be columns.
	Computed []string
	Filtered bool
	// Calls are the functions that it calls, none of which may be an aggregate.
	Calls sqltext.Tokens

	statement sqltext.Statement
	alias     string
	// list is where the select list begins.
	list   int
	passed []passthrough
	stars  []star
}

// passthrough is a source column that reaches the result untouched.
type passthrough struct{ from, to string }

// star holds the columns that a * does not pass under their own names.
type star struct{ except []string }

func refuse(at sqltext.Token, what string) *diagnostic.Diagnostic {
	return diagnostic.InvalidSQL.New("with key=, a query of CDC changes may only pick, compute and filter the columns of trigger_events, but this one " + what).WithLine(at.Line).WithFix(secondNodeFix)
}

// RefuseAggregate is the error for one of Calls that turns out to be an aggregate.
func RefuseAggregate(call sqltext.Token) *diagnostic.Diagnostic {
	return refuse(call, "aggregates rows with "+call.Value())
}

// Read checks a query. Its error is a *diagnostic.Diagnostic.
func Read(statement sqltext.Statement, key []string) (*Query, error) {
	q := &Query{statement: statement, Calls: statement.Tokens.Calls()}
	clauses, err := split(statement.Tokens)
	if err != nil {
		return nil, err
	}
	if err := checkFrom(clauses["FROM"], statement.Tokens[0]); err != nil {
		return nil, err
	}
	q.alias = clauses["FROM"][len(clauses["FROM"])-1].Value()
	list, selects := clauses["SELECT"]
	if !selects {
		q.stars = []star{{}}
	} else if list.At(0).Is("ALL") {
		list = list[1:]
	}
	q.list = list.At(0).Offset
	for _, item := range items(list) {
		q.readItem(item)
	}
	q.Filtered = len(clauses["WHERE"]) > 0
	q.compute(clauses["WHERE"])
	if err := q.checkWholeRows(); err != nil {
		return nil, err
	}
	for _, column := range key {
		from, ok := q.sourceOf(column)
		if !ok {
			return nil, diagnostic.InvalidSQL.Errorf("with key=, a query of CDC changes must pass its key through, but %s is not a plain column of trigger_events", column).WithLine(statement.Line).
				WithFix("select the source's key as it is, and compute another in a second node that reads the mirror")
		}
		q.Key = append(q.Key, from)
	}
	return q, nil
}

// forbidden words make a row's result depend on other rows.
var forbidden = map[string]string{
	"GROUP": "groups rows", "HAVING": "groups rows", "DISTINCT": "has DISTINCT", "LIMIT": "has a LIMIT", "OFFSET": "has an OFFSET", "FETCH": "has a LIMIT",
	"QUALIFY": "has a window", "WINDOW": "has a window", "USING": "joins or samples", "TABLESAMPLE": "takes a sample",
	"UNION": "combines queries", "EXCEPT": "combines queries", "INTERSECT": "combines queries", "PIVOT": "pivots", "UNPIVOT": "pivots",
}

// split gives the tokens that follow SELECT, FROM, WHERE and ORDER.
func split(tokens sqltext.Tokens) (map[string]sqltext.Tokens, error) {
	if !tokens[0].Is("SELECT", "FROM") {
		return nil, refuse(tokens[0], "is not one plain SELECT")
	}
	for i, token := range tokens {
		switch before, next := tokens.At(i-1), tokens.At(i+1); {
		case before.Is("(") && token.Is("SELECT", "FROM", "WITH", "VALUES", "TABLE", "PIVOT", "UNPIVOT") && (!token.Is("FROM") || !tokens.At(i-2).Is("trim")):
			return nil, refuse(token, "has a subquery")
		case before.Is(")", "NULLS") && token.Is("OVER"):
			return nil, refuse(token, "has a window")
		case next.Is("(") && token.Is("unnest", "unlist", "generate_subscripts", "regexp_split_to_table"):
			return nil, refuse(token, "makes several rows of one")
		case next.Is("(") && token.Is("COLUMNS") || token.Is("*") && next.Is("LIKE", "ILIKE", "GLOB", "SIMILAR") || token.Is("#"):
			return nil, refuse(token, "picks columns by a pattern or a position")
		}
	}
	clauses, clause := map[string]sqltext.Tokens{}, ""
	for i := 0; i < len(tokens); i = tokens.Skip(i) {
		token, before := tokens[i], tokens.At(i-1)
		word := strings.ToUpper(token.Text)
		switch named := before.Is(".", "AS") || token.Is("DISTINCT") && before.Is("IS", "NOT") || token.Is("FROM") && before.Is("DISTINCT"); {
		case !named && token.Is("SELECT", "FROM", "WHERE", "ORDER"):
			clause, clauses[word] = word, nil
		case !named && token.Kind == sqltext.Word && forbidden[word] != "":
			return nil, refuse(token, forbidden[word])
		default:
			clauses[clause] = append(clauses[clause], tokens[i:tokens.Skip(i)]...)
		}
	}
	return clauses, nil
}

func checkFrom(from sqltext.Tokens, first sqltext.Token) error {
	switch {
	case len(from) == 0:
		return refuse(first, "does not read it")
	case !strings.EqualFold(from[0].Value(), source) || !from[0].IsName():
		return refuse(from[0], "reads another table")
	case len(from) == 1, len(from) == 2 && from[1].IsName(), len(from) == 3 && from[1].Is("AS"):
		return nil
	}
	return refuse(from[1], "joins it, or renames its columns in FROM")
}

// items splits a list at its own commas, and allows a trailing one.
func items(list sqltext.Tokens) []sqltext.Tokens {
	return slices.DeleteFunc(list.SplitCommas(), func(item sqltext.Tokens) bool { return len(item) == 0 })
}

// inParentheses gives the items of the list at i, which needs no parentheses if it has one item, and what follows it.
func inParentheses(tokens sqltext.Tokens, i int) ([]sqltext.Tokens, int) {
	if tokens.At(i).Is("(") {
		return items(tokens.Inside(i)), tokens.Skip(i)
	}
	end := i
	for end < len(tokens) && (!tokens[end].Is("REPLACE", "RENAME") || end == i) {
		end++
	}
	return items(tokens[min(i, end):end]), end
}

func (q *Query) readItem(item sqltext.Tokens) {
	if item.At(1).Is(".") && item.At(2).Is("*") {
		item = item[2:]
	}
	if item[0].Is("*") {
		q.readStar(item)
		return
	}
	name, value := "", item
	switch last := len(item) - 1; {
	case item.At(1).Is(":"):
		name, value = item[0].Value(), item[2:]
	case item.At(last - 1).Is("AS"):
		name, value = item[last].Value(), item[:last-1]
	case item[last].IsName() && item.At(last-1).IsName() && !item[last].Is("ISNULL", "NOTNULL") && !item[0].Is("NOT"):
		name, value = item[last].Value(), item[:last]
	}
	parts, next := value.Name(0)
	if len(parts) == 0 || len(parts) > 2 || next != len(value) || len(parts) == 2 && !q.isSource(parts[0]) {
		if item.At(len(item)-2).Is("AS") || item.At(1).Is(":") {
			item = value
		}
		q.compute(item)
		q.passed = append(q.passed, passthrough{to: name})
		return
	}
	from := parts[len(parts)-1]
	q.passed = append(q.passed, passthrough{from, cmp.Or(name, from)})
}

// isSource is true of the table's name or alias. Anything else before a dot is a column, of which a field is taken.
func (q *Query) isSource(name string) bool { return strings.EqualFold(name, q.alias) }

func (q *Query) readStar(item sqltext.Tokens) {
	var s star
	for i := 1; i < len(item); {
		modifier := item[i]
		var list []sqltext.Tokens
		list, i = inParentheses(item, i+1)
		for _, entry := range list {
			last := len(entry) - 1
			switch {
			case modifier.Is("RENAME") && last >= 2:
				q.passed, s.except = append(q.passed, passthrough{entry[last-2].Value(), entry[last].Value()}), append(s.except, entry[last-2].Value())
				continue
			case modifier.Is("REPLACE"):
				q.compute(entry[:last])
			}
			s.except = append(s.except, entry[last].Value())
		}
	}
	q.stars = append(q.stars, s)
}

func (q *Query) compute(expression sqltext.Tokens) {
	for i, token := range expression {
		if before := expression.At(i - 1); !token.IsName() || expression.At(i+1).Is("(") || before.Is("::") || expression.At(i+1).Is(".") && q.isSource(token.Value()) {
			continue
		}
		q.Computed = append(q.Computed, token.Value())
	}
}

// checkWholeRows follows aliases to their columns, and refuses the use of a row as one value.
func (q *Query) checkWholeRows() error {
	for _, p := range q.passed {
		if p.from != "" && q.Computes(p.to) {
			q.Computed = append(q.Computed, p.from)
		}
	}
	if q.Computes(q.alias) || slices.ContainsFunc(q.passed, func(p passthrough) bool { return strings.EqualFold(p.from, source) }) {
		return refuse(q.statement.Tokens[0], "uses a whole row as one value")
	}
	return nil
}

func containsFold(names []string, name string) bool {
	return slices.ContainsFunc(names, func(other string) bool { return strings.EqualFold(other, name) })
}

// Computes reports whether an expression or the filter mentions a source column.
func (q *Query) Computes(column string) bool { return containsFold(q.Computed, column) }

// Outputs names the columns of the result that hold a source column untouched.
func (q *Query) Outputs(column string) (outputs []string) {
	for _, p := range q.passed {
		if strings.EqualFold(p.from, column) {
			outputs = append(outputs, p.to)
		}
	}
	if slices.ContainsFunc(q.stars, func(s star) bool { return !containsFold(s.except, column) }) {
		outputs = append(outputs, column)
	}
	return outputs
}

func (q *Query) sourceOf(output string) (string, bool) {
	if i := slices.IndexFunc(q.passed, func(p passthrough) bool { return strings.EqualFold(p.to, output) }); i >= 0 {
		return q.passed[i].from, q.passed[i].from != ""
	}
	return output, containsFold(q.Outputs(output), output)
}

// WithColumn gives the query, on the same lines, with one more column of trigger_events in its result.
func (q *Query) WithColumn(column string) sqltext.Statement {
	if len(q.stars) > 0 {
		return q.statement
	}
	text := q.statement.Apply([]sqltext.Edit{{Start: q.list, End: q.list, Text: " " + sqltext.QuoteName(column) + ", "}})
	return sqltext.Snippet{Line: q.statement.Line, SQL: text}.Statement()
}

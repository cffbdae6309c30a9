package mirror

import (
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/sql/sqltext"
)

func among(names []string, name string) bool {
	return slices.ContainsFunc(names, func(other string) bool { return strings.EqualFold(other, name) })
}

// Computes reports whether an expression or the filter mentions a source column.
func (q *Query) Computes(column string) bool { return among(q.Computed, column) }

// Outputs names the columns of the result that hold a source column untouched.
func (q *Query) Outputs(column string) (outputs []string) {
	for _, p := range q.passed {
		if strings.EqualFold(p.from, column) {
			outputs = append(outputs, p.to)
		}
	}
	if slices.ContainsFunc(q.stars, func(s star) bool { return !among(s.except, column) }) {
		outputs = append(outputs, column)
	}
	return outputs
}

func (q *Query) sourceOf(output string) (string, bool) {
	if i := slices.IndexFunc(q.passed, func(p passing) bool { return strings.EqualFold(p.to, output) }); i >= 0 {
		return q.passed[i].from, q.passed[i].from != ""
	}
	return output, among(q.Outputs(output), output)
}

// Carrying gives the query, on the same lines, with one more column of trigger_events in its result.
func (q *Query) Carrying(column string) sqltext.Statement {
	if len(q.stars) > 0 {
		return q.statement
	}
	text := q.statement.Apply([]sqltext.Edit{{Start: q.list, End: q.list, Text: " " + sqltext.QuoteName(column) + ", "}})
	return sqltext.Snippet{Line: q.statement.Line, SQL: text}.Statement()
}

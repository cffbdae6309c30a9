package deploy

import (
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/assets"
)

// GroupsWebhooks reports whether nothing but its query could make a script's table end otherwise if several requests shared
// a commit. The engine judges the query, by its plan.
func (d *Deployment) GroupsWebhooks(s *Script) bool {
	m := s.Managed()
	if m == nil || s.Language != DuckDB || !s.ReadsBatches() || len(s.Errors) > 0 || d.HasCDCTrigger(s) {
		return false
	}
	// A concurrency limit counts runs, and a request's arguments are its own.
	if m.Strategy.Properties().Replaces || m.CloseDeletes || s.Limit.Count > 0 || slices.ContainsFunc(s.Params, func(p Param) bool { return !s.NamesPartition(p.Name) }) {
		return false
	}
	body, err := sqltext.SplitManaged(d.Source(s))
	if err != nil || hasArguments(body.Query) {
		return false
	}
	for _, snippet := range d.Prelude(s, d.Source(s)) {
		body.Setup = append(body.Setup, snippet.Statement())
	}
	return !slices.ContainsFunc(body.Setup, keepsValues) && !slices.ContainsFunc(d.TestsInWrite(s), func(test assets.DataTest) bool { return !holdsAtEachStep(test, *m) })
}

func hasArguments(statement sqltext.Statement) bool {
	return slices.ContainsFunc(statement.Tokens, func(t sqltext.Token) bool { return t.Kind == sqltext.Param })
}

// keepsValues reports whether a setup statement may work something out that the query's plan does not show.
func keepsValues(setup sqltext.Statement) bool {
	made := setup.Create()
	return hasArguments(setup) || setup.Tokens.At(1).Is("VARIABLE") || made.Temporary && !made.Kind.Is("VIEW", "MACRO", "FUNCTION")
}

// holdsAtEachStep reports whether a test that passes after several requests would have passed after each, if no key came twice.
func holdsAtEachStep(test assets.DataTest, m assets.Materialize) bool {
	switch {
	case test.Warn:
		return true
	case test.Type == "unique":
		// Under key=, a later request could free a value that an earlier one had taken too soon.
		return !slices.ContainsFunc(m.Keys, func(key string) bool {
			return !slices.ContainsFunc(test.Columns, func(column string) bool { return strings.EqualFold(column, key) })
		})
	}
	return test.TestsEachRow() && (test.To.Name == "" || !m.Target.Overlaps(test.To.Asset))
}

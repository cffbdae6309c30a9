package owntable

import (
	"cmp"
	"iter"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/sql/duckerr"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// mostStars bounds the reads of the table that are each tried as a `SELECT *`, in every combination.
const mostStars = 4

// guesses binds the script against a stand-in with an untyped column for every name in it, so that
// any read of the table binds, and each of the query's columns takes its type from elsewhere.
func (s *Search) guesses() iter.Seq2[[]catalog.Column, error] {
	return func(yield func([]catalog.Column, error) bool) {
		script := withoutFilters(s.Script)
		for _, names := range s.standInColumns() {
			for stars := range 1 << min(countReads(script), mostStars) {
				columns, err := s.guess(names, withStars(script, stars), stars > 0)
				if (columns != nil || err != nil) && !yield(columns, err) {
					return
				}
			}
		}
		if len(s.Earlier) > 0 {
			yield(s.withoutGenerated(s.Earlier), nil)
		}
	}
}

// guess gives nil if the script does not bind, or if a star brings the made-up columns into its result.
func (s *Search) guess(names []catalog.Column, script []sqltext.Statement, hasStars bool) ([]catalog.Column, error) {
	if hasStars {
		script = withUnionsByName(script)
	}
	bare := s.define(bareStandIn, []catalog.Column{{Name: bareStandIn, Type: untyped}})
	for {
		columns, objection, err := s.describe([]sqltext.Statement{s.define(standIn, names), bare}, script)
		if objection == nil {
			if columns = without(columns, bareStandIn); len(columns) == 0 || len(without(columns, standIn)) < len(columns) {
				return nil, nil
			}
			return columns, nil
		}
		// A name that another table of a join has is that table's.
		fewer := without(names, duckerr.AmbiguousColumn.Find(diagnostic.From(objection, diagnostic.ScriptError).Message))
		if err != nil || len(fewer) == len(names) {
			s.firstError = cmp.Or(s.firstError, objection)
			return nil, err
		}
		names = fewer
	}
}

// standInColumns gives the names in the script, all untyped. DuckDB adds no interval to an untyped
// value, so each further list has as a timestamp one name of which the script takes the max or the min.
func (s *Search) standInColumns() [][]catalog.Column {
	names, extremes := []catalog.Column{{Name: standIn, Type: untyped}}, []string{}
	for _, statement := range s.Script {
		tokens := statement.Tokens
		for i, token := range tokens {
			name := strings.ToLower(token.Value())
			// Such a word as current_date is a value, unless a column has its name.
			isValue := token.Kind == sqltext.Word && (token.Is("localtime", "localtimestamp") || token.Is("current_date", "current_time", "current_timestamp"))
			if token.IsName() && !tokens.At(i+1).Is("(") && !isValue && name != "" {
				names = append(without(names, token.Value()), catalog.Column{Name: token.Value(), Type: untyped})
			}
			if parts, _ := tokens.Name(i + 2); token.Is("max", "min") && tokens.At(i+1).Is("(") && len(parts) > 0 && !slices.Contains(extremes, parts[len(parts)-1]) {
				extremes = append(extremes, parts[len(parts)-1])
			}
		}
	}
	lists := [][]catalog.Column{names}
	for _, name := range extremes {
		lists = append(lists, append(without(names, name), catalog.Column{Name: name, Type: "TIMESTAMP"}))
	}
	return lists
}

// rewrite applies to each statement the edits that are given for it.
func rewrite(script []sqltext.Statement, editsOf func(sqltext.Statement) []sqltext.Edit) (rewritten []sqltext.Statement) {
	for _, statement := range script {
		rewritten = append(rewritten, statementAt(statement.Line, statement.Apply(editsOf(statement))))
	}
	return rewritten
}

var filterEnds = []string{")", "GROUP", "HAVING", "WINDOW", "QUALIFY", "ORDER", "LIMIT", "OFFSET", "FETCH", "UNION", "EXCEPT", "INTERSECT"}

// withoutFilters lets no row through a WHERE or a HAVING. Filters decide no column, and hold most reads of the table.
// If the script sets a variable, which may name a file, its setup is left to give that its value.
func withoutFilters(script []sqltext.Statement) []sqltext.Statement {
	setsVariable := slices.ContainsFunc(script, func(s sqltext.Statement) bool { return s.Tokens.At(1).Is("VARIABLE") })
	return rewrite(script, func(statement sqltext.Statement) (edits []sqltext.Edit) {
		tokens := statement.Tokens
		for i := 0; i < len(tokens) && (statement.IsQuery() || !setsVariable); i++ {
			if !tokens[i].Is("WHERE", "HAVING") || tokens.At(i-1).Is(".", "AS") {
				continue
			}
			end := i + 1
			for end < len(tokens) && (!tokens[end].Is(filterEnds...) || tokens[end-1].Is(".")) {
				end = tokens.Skip(end)
			}
			if filter := tokens[i+1 : end]; len(filter) > 0 {
				edits = append(edits, filter.Replace(" false "+strings.Repeat("\n", strings.Count(statement.TextOf(filter), "\n"))))
			}
			i = end - 1
		}
		return edits
	})
}

func countReads(script []sqltext.Statement) (count int) {
	for _, statement := range script {
		count += strings.Count(statement.Text, standIn)
	}
	return count
}

// withStars has the bare stand-in serve each read of the table whose bit is set.
func withStars(script []sqltext.Statement, stars int) []sqltext.Statement {
	return rewrite(script, func(statement sqltext.Statement) (edits []sqltext.Edit) {
		for i, token := range statement.Tokens {
			if !token.Is(standIn) {
				continue
			}
			if stars&1 == 1 {
				edits = append(edits, statement.Tokens[i:i+1].Replace(bareStandIn))
			}
			stars >>= 1
		}
		return edits
	})
}

// withUnionsByName lets the bare stand-in be one side of any set operation, which then has the columns of the other.
func withUnionsByName(script []sqltext.Statement) []sqltext.Statement {
	return rewrite(script, func(statement sqltext.Statement) (edits []sqltext.Edit) {
		tokens := statement.Tokens
		for i, token := range tokens {
			if token.Is("UNION", "EXCEPT", "INTERSECT") && !tokens.At(i-1).Is(".", "AS") && isBesideBare(tokens, i) {
				edits = append(edits, tokens[i:tokens.SkipWords(i+1, "ALL", "DISTINCT", "BY", "NAME")].Replace("UNION ALL BY NAME"))
			}
		}
		return edits
	})
}

// isBesideBare reports whether a side of the set operation at i may have the columns of the bare stand-in. It does if it
// selects a star or has no SELECT. Two sides that name their columns must stay matched by position.
func isBesideBare(tokens sqltext.Tokens, i int) bool {
	level := tokens
	if open := tokens.Enclosing(i); open >= 0 {
		level = tokens.Inside(open)
	}
	selects, sides := 0, 1
	for j := 0; j < len(level); j = level.Skip(j) {
		switch {
		case level[j].Is("UNION", "EXCEPT", "INTERSECT"):
			sides++
		case level[j].Is("SELECT"):
			selects++
		case level[j].Is("*") && level.At(j-1).Is("SELECT", "DISTINCT", "."):
			return true
		}
	}
	return selects < sides
}

package filters

import (
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/sql/sqltext"
)

// Scripts often give a partition's bounds a name, in a variable or in a query of one row.
// A condition can be tried apart from the script once each such name is replaced by its expression.

func bracketed(tokens sqltext.Tokens) sqltext.Tokens {
	return slices.Concat(sqltext.Tokens{{Kind: sqltext.Symbol, Text: "("}}, tokens, sqltext.Tokens{{Kind: sqltext.Symbol, Text: ")"}})
}

// substitute puts an expression in the place of the tokens from i up to end, wherever valueAt gives one.
func substitute(tokens sqltext.Tokens, valueAt func(i int) (value sqltext.Tokens, end int)) (out sqltext.Tokens) {
	for i := 0; i < len(tokens); i++ {
		if value, end := valueAt(i); len(value) > 0 {
			out, i = append(out, bracketed(value)...), end-1
		} else {
			out = append(out, tokens[i])
		}
	}
	return out
}

// variableSetBy gives the name in SET VARIABLE name = value, and the value.
func variableSetBy(tokens sqltext.Tokens) (name string, value sqltext.Tokens) {
	if !tokens.At(0).Is("SET", "RESET") || !tokens.At(1).Is("VARIABLE") {
		return "", nil
	}
	return strings.ToLower(tokens.At(2).Value()), tokens[min(4, len(tokens)):]
}

// noteVariable remembers the value of a variable, unless the script changes it: a view would read the later one.
func (p *parser) noteVariable(tokens sqltext.Tokens, all []sqltext.Statement) {
	name, value := variableSetBy(tokens)
	settings := 0
	for _, statement := range all {
		if other, _ := variableSetBy(statement.Tokens); other == name {
			settings++
		}
	}
	if value.At(0).Is("(") && value.At(1).Is("SELECT") && value.Skip(0) == len(value) && !hasClause(value.Inside(0)[1:]) {
		value = value.Inside(0)[1:]
	}
	if settings == 1 && p.isRepeatable(value) {
		p.variables[name] = value
	}
}

func hasClause(tokens sqltext.Tokens) bool {
	for i := 0; i < len(tokens); i = tokens.Skip(i) {
		if isKeyword(tokens, i, clauseWords...) {
			return true
		}
	}
	return false
}

func (p *parser) withVariables(tokens sqltext.Tokens) sqltext.Tokens {
	return substitute(tokens, func(i int) (sqltext.Tokens, int) {
		if !tokens[i].IsNamed("getvariable") || tokens.At(i+2).Kind != sqltext.String || !tokens.At(i+3).Is(")") {
			return nil, 0
		}
		return p.variables[strings.ToLower(tokens[i+2].Value())], i + 4
	})
}

// noteBounds remembers the named items of a SELECT that has no other clause. An item may use those before it.
func (p *parser) noteBounds(s *selection) {
	s.bounds = map[string]sqltext.Tokens{}
	for _, item := range s.items {
		var value sqltext.Tokens
		if item.At(1).Is(":") {
			value = item[2:]
		} else if item.At(len(item) - 2).Is("AS") {
			value = item[:len(item)-2]
		}
		if value = withColumns(value, "", s.bounds); p.isRepeatable(value) {
			s.bounds[strings.ToLower(aliasOf(item))] = value
		}
	}
}

// boundsOf gives the expression of each column of a query of one row, and nothing for any other query.
func boundsOf(query []*selection) map[string]sqltext.Tokens {
	if len(query) != 1 || query[0].mixes {
		return nil
	}
	return query[0].bounds
}

// withColumns replaces the columns of one source, bare or qualified by its alias.
func withColumns(tokens sqltext.Tokens, alias string, values map[string]sqltext.Tokens) sqltext.Tokens {
	return substitute(tokens, func(i int) (sqltext.Tokens, int) {
		parts, end := tokens.Name(i)
		isColumn := len(parts) == 1 || len(parts) == 2 && strings.EqualFold(parts[0], alias)
		if !isColumn || tokens.At(i-1).Is(".") || tokens.At(end).Is("(") || isType(tokens, i) {
			return nil, 0
		}
		return values[strings.ToLower(parts[len(parts)-1])], end
	})
}

// withJoinedBounds replaces the columns of each query of one row that the SELECT joins.
func (s *selection) withJoinedBounds(condition sqltext.Tokens) sqltext.Tokens {
	for _, o := range s.origins {
		if bounds := boundsOf(o.query); bounds != nil && !o.optional {
			condition = withColumns(condition, o.alias, bounds)
		}
	}
	return condition
}

// withSelectedBounds replaces each (SELECT column FROM bounds).
func withSelectedBounds(tokens sqltext.Tokens, scope named) sqltext.Tokens {
	return substitute(tokens, func(i int) (sqltext.Tokens, int) {
		isScalar := tokens[i].Is("(") && !tokens.At(i-1).Is("FROM", "JOIN", "IN", "EXISTS", "ANY", "ALL")
		if !isScalar || !tokens.At(i+1).Is("SELECT") || !tokens.At(i+3).Is("FROM") || !tokens.At(i+5).Is(")") {
			return nil, 0
		}
		return boundsOf(scope[strings.ToLower(tokens[i+4].Value())])[strings.ToLower(tokens[i+2].Value())], i + 6
	})
}

// Package filters finds the conditions by which a partitioned script picks the rows of a table, and how a query uses the files that it reads.
//
// It works on tokens, and so does not know whose column a bare name is. It offers every condition that
// a row must meet to affect the result, and DuckDB then says which of them need only that table's columns.
package filters

import (
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/sql/resolve"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/assets"
)

// mostSteps bounds the work on a script in which many queries read one another.
const mostSteps = 1000

// Step is one SELECT that a table's rows pass through.
type Step struct {
	// Alias is the name that the rows have there.
	Alias string
	// Conditions mention the partition. A row that fails one has no effect on the result.
	Conditions []string
	// Doubts are the names in the expressions that depend on the partition, as name or alias.name in lower case.
	// If one is a column of the rows and no condition fits, they are filtered in a way that is not understood.
	Doubts []string
	// Columns are the items of the select list that may be computed from one row, and Names all that the list may call its columns.
	Columns, Names []string
	// Alone says that the SELECT has no other source, so its conditions may use the aliases in Columns.
	Alone bool
	// Mixes says that one row may decide which others come out, so that no later condition applies.
	Mixes bool
	// Optional says that a join keeps the other rows without these, so that only a later condition on those applies.
	Optional bool
	// Unknown says that the rows go on in a way that cannot be followed.
	Unknown bool
	// Links may join the rows to Others, and Opaque says that they are joined in a way that has no links. All are empty unless the script filters by the partition.
	Links  []Link
	Others []Source
	Opaque bool
	// Next are the steps that read this one's result.
	Next []Step
}

// Script is what is known of a script's filters.
type Script struct {
	// Setup holds the statements that a condition may need: macros that read nothing, and the time zone.
	Setup []string
	// Reads has the first step of each read of each lake table.
	Reads map[assets.Asset][]Step
}

// Find analyses a script, which is given the macros of the prelude.
func Find(scope resolve.Scope, prelude []sqltext.Snippet, source string) Script {
	statements, _ := sqltext.Split(source) // A script with errors does not run.
	all := statements
	for _, snippet := range slices.Backward(prelude) {
		all = slices.Insert(slices.Clip(all), 0, snippet.Statement())
	}
	p := newParser(scope, statements)
	script, reads, temporary := Script{Reads: map[assets.Asset][]Step{}}, map[assets.Asset]int{}, map[string][]*selection{}
	for _, statement := range all {
		tokens := statement.Tokens
		macro, _, isMacro := statement.Macro()
		if !isMacro {
			tokens = p.withVariables(tokens)
		}
		switch table, next := p.names.Created(statement); {
		case isMacro:
			if p.noteDerived(macro, tokens, nil); p.isRepeatable(tokens) && !hasPartition(tokens) {
				script.Setup = append(script.Setup, statement.Text)
			} else {
				p.unsafe[strings.ToLower(macro)] = true
			}
		case tokens.At(0).Is("SET") && tokens.Has("VARIABLE"):
			p.noteDerived("getvariable", tokens, nil)
			p.noteVariable(tokens, all)
			p.expression(nil, tokens, temporary)
		case tokens.At(0).Is("SET", "PRAGMA") && statement.Mentions("timezone", "zone", "calendar", "default_collation", "integer_division"):
			script.Setup = append(script.Setup, statement.Text)
		case table.Local != "" && tokens.At(next).Is("AS"):
			temporary[strings.ToLower(tokens[next-1].Value())] = p.query(tokens[next+1:], temporary)
		case statement.IsQuery():
			p.query(tokens, temporary)
		}
		for _, reference := range p.names.Follow(statement) {
			for _, table := range append(slices.Clip(reference.Fallbacks), assetOf(reference.Table)) {
				reads[table]++
			}
		}
	}
	for table, count := range reads {
		if table.Kind != assets.Lake {
			continue
		}
		script.Reads[table] = p.steps(p.tables[table])
		if len(p.tables[table]) < count {
			script.Reads[table] = append(script.Reads[table], Step{Unknown: true})
		}
	}
	return script
}

func assetOf(table resolve.Table) assets.Asset {
	asset, _ := table.Asset()
	return asset
}

func hasPartition(tokens sqltext.Tokens) bool {
	for i, token := range tokens {
		if tokens.IsPartition(i) || isArgument(token) || token.Kind != sqltext.Word && strings.Contains(token.Text, assets.PartitionToken) {
			return true
		}
	}
	return false
}

func isArgument(token sqltext.Token) bool {
	return token.Kind == sqltext.Param && strings.EqualFold(token.Value(), "partition")
}

// isRepeatable reports whether an expression gives the same value wherever and whenever it is computed from one row.
func (p *parser) isRepeatable(tokens sqltext.Tokens) bool {
	for i, token := range tokens {
		if token.Is("SELECT", "TABLE", "OVER", "#") || token.Is("FROM") && tokens.At(i-1).Is("(") {
			return false
		}
	}
	return p.isStable(tokens)
}

// isStable reports whether an expression or a query needs nothing of the run but its partition.
func (p *parser) isStable(tokens sqltext.Tokens) bool {
	return !tokens.IsVolatile() && !slices.ContainsFunc(tokens, func(token sqltext.Token) bool {
		return token.Kind == sqltext.Param && !isArgument(token) || token.IsName() && p.unsafe[strings.ToLower(token.Value())]
	})
}

// noteDerived remembers a name whose value depends on the partition. in is the SELECT that defines it, if one does.
func (p *parser) noteDerived(name string, definition sqltext.Tokens, in *selection) {
	if p.dependsOnPartition(definition, in) {
		p.derived[strings.ToLower(name)] = append(p.derived[strings.ToLower(name)], in)
	}
}

// dependsOnPartition looks at an expression of a SELECT, whose own aliases are never qualified.
func (p *parser) dependsOnPartition(tokens sqltext.Tokens, in *selection) bool {
	for i, token := range tokens {
		if token.IsName() && !isType(tokens, i) && slices.ContainsFunc(p.derived[strings.ToLower(token.Value())], func(by *selection) bool { return by != in || !tokens.At(i-1).Is(".") }) {
			return true
		}
	}
	return hasPartition(tokens)
}

func (p *parser) steps(origins []*origin) (steps []Step) {
	for _, o := range origins {
		if p.stepCount++; p.stepCount > mostSteps {
			return append(steps, Step{Unknown: true})
		}
		steps = append(steps, p.step(o))
	}
	return steps
}

func (p *parser) step(o *origin) Step {
	s := o.in
	step := Step{Alias: o.alias, Alone: len(s.origins) == 1 && s.origins[0] == o, Mixes: s.mixes || s.irregular, Optional: o.optional, Unknown: s.unknown, Next: p.steps(s.readers)}
	if s.irregular && p.dependsOnPartition(s.tokens, s) {
		step.Unknown = true
	}
	if step.Conditions = p.conditions(o); p.filtered {
		step.Links, step.Others, step.Opaque = p.links(o, s), p.others(o), s.opaque || o.opaque || s.irregular && len(s.origins) > 1
	}
	for _, test := range s.tests {
		if test = withoutSubqueries(test); p.dependsOnPartition(test, s) {
			step.Doubts = append(step.Doubts, namesIn(test)...)
		}
	}
	for _, item := range s.items {
		switch {
		case hasPartition(item) || !p.isRepeatable(item):
		case s.isList:
			step.Columns = append(step.Columns, text(item)+" AS "+listColumn)
		case step.Alone || !item.At(0).Is("*", "COLUMNS"):
			step.Columns = append(step.Columns, text(item))
		case len(item) == 1:
			for _, source := range s.origins {
				step.Columns = append(step.Columns, sqltext.QuoteName(source.alias)+".*")
			}
		}
		step.Names = append(step.Names, strings.ToLower(aliasOf(item)))
	}
	if step.Names = append(step.Names, s.renames...); s.isList {
		step.Names = append(step.Names, listColumn)
	}
	return step
}

// conditions are those of a Step.
func (p *parser) conditions(o *origin) (conditions []string) {
	for _, condition := range o.in.conditionsOn(o) {
		if condition = o.in.withJoinedBounds(condition); !o.in.irregular && hasPartition(condition) && p.isRepeatable(condition) {
			conditions = append(conditions, text(condition))
		}
	}
	return conditions
}

// conditionsOn lists what a row of one source must meet. Where an expression equals b.y, a condition on b.y is also one on that.
func (s *selection) conditionsOn(o *origin) []sqltext.Tokens {
	conditions := slices.Clone(o.conditions)
	if !o.optional {
		conditions = append(conditions, s.where...)
	}
	for _, equality := range slices.Clone(conditions) {
		left, right, ok := sidesOf(equality)
		if !ok {
			continue
		}
		for _, sides := range [][2]sqltext.Tokens{{left, right}, {right, left}} {
			if column := sides[0]; len(column) == 3 && column[1].Is(".") && !column[0].IsNamed(strings.ToLower(o.alias)) {
				conditions = append(conditions, replaceColumn(s.where, column, sides[1])...)
			}
		}
	}
	return conditions
}

// replaceColumn gives those of the conditions that have a qualified column, with an expression in its place.
func replaceColumn(conditions []sqltext.Tokens, column, with sqltext.Tokens) (replaced []sqltext.Tokens) {
	for _, tokens := range conditions {
		found := false
		for i := len(tokens) - 1; i >= 0; i-- {
			if tokens[i].IsNamed(strings.ToLower(column[0].Value())) && tokens.At(i+1).Is(".") && tokens.At(i+2).IsNamed(strings.ToLower(column[2].Value())) {
				tokens, found = slices.Concat(tokens[:i], bracketed(with), tokens[i+3:]), true
			}
		}
		if found {
			replaced = append(replaced, tokens)
		}
	}
	return replaced
}

// namesIn leaves out functions, types, and all but the last qualifier.
func namesIn(tokens sqltext.Tokens) (names []string) {
	for i := 0; i < len(tokens); i++ {
		if parts, next := tokens.Name(i); len(parts) > 0 && !isType(tokens, i) {
			for j := range parts {
				// The first part may be a column too, of which the rest are fields.
				if !tokens.At(next).Is("(") || j < len(parts)-1 {
					names = append(names, strings.ToLower(strings.Join(parts[max(0, j-1):j+1], ".")))
				}
			}
			i = next - 1
		}
	}
	return names
}

// isType reports whether the word at i is a type, the unit of an interval, or that of {partition}.
func isType(tokens sqltext.Tokens, i int) bool {
	isLiteral := tokens[i].Is("DATE", "TIMESTAMP", "TIMESTAMPTZ") && (tokens.At(i+1).Kind == sqltext.String || tokens.IsPartition(i+1))
	return isLiteral || tokens.At(i-1).Is("::", "AS") || tokens.At(i-2).Is("INTERVAL") || tokens.IsPartition(i-1)
}

// aliasOf gives the name of an item of a select list, or something harmless if it has none.
func aliasOf(item sqltext.Tokens) string {
	if item.At(1).Is(":") {
		return item[0].Value()
	} else if last := item.At(len(item) - 1); last.IsName() && !last.Is("END") && !item.At(len(item)-2).Is("::") {
		return last.Value()
	}
	return ""
}

// text keeps apart the tokens that were apart, and writes $partition as {partition}.
func text(tokens sqltext.Tokens) string {
	var out strings.Builder
	for i, token := range tokens {
		if i > 0 && tokens[i-1].End() != token.Offset {
			out.WriteByte(' ')
		}
		if isArgument(token) {
			token.Text = assets.PartitionToken
		}
		out.WriteString(token.Text)
	}
	return out.String()
}

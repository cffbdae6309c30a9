package infer

import (
	"cmp"
	"slices"
	"strings"
	"unicode"

	"github.com/millrace/millrace/internal/sql/resolve"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// DuckDB reads a DuckDB script. CheckSyntax finds the faults that this does not.
func DuckDB(source string, scope resolve.Scope) Facts { return readSQL(source, scope, nil) }

// readSQL is given the database of a PostgreSQL script.
func readSQL(source string, scope resolve.Scope, database *resolve.Database) Facts {
	var facts Facts
	declarations := sqltext.Declarations(source)
	slices.SortStableFunc(declarations, func(a, b sqltext.Declaration) int { return cmp.Compare(a.Position, b.Position) })
	for _, declaration := range declarations {
		facts.Params = append(facts.Params, Param{declaration.Name, declaration.Type, declaration.IsObject()})
	}
	statements, err := sqltext.Split(source)
	if fault, ok := diagnostic.As(err, diagnostic.InvalidSQL); ok {
		facts.report(diagnostic.Error, fault.Line, fault.Message, fault.Fix)
	}
	names := scope.New(statements)
	if database != nil {
		names.Connect("", *database)
	} else if facts.NamesTriggerEvents = namesTriggerEvents(source); facts.NamesTriggerEvents {
		names.AddTemporary(TriggerEvents)
	}
	facts.addReferences(names, statements, 0)
	facts.readPlaceholders(statements)
	return facts
}

func namesTriggerEvents(source string) bool {
	tokens, _ := sqltext.Tokenize(source) // An unclosed token is reported when the source is split.
	for i, token := range tokens {
		if token.IsName() && strings.EqualFold(token.Value(), TriggerEvents) && !tokens.At(i-1).Is(".") {
			return true
		}
	}
	return false
}

// readPlaceholders warns of each $name that nothing will bind.
func (f *Facts) readPlaceholders(statements []sqltext.Statement) {
	known := map[string]bool{"partition": true}
	for _, param := range f.Params {
		known[strings.ToLower(param.Name)] = true
	}
	for _, statement := range statements {
		for _, token := range statement.Tokens {
			if token.Kind != sqltext.Param || unicode.IsDigit(rune(token.Text[1])) || statement.Tokens[0].Is("PREPARE") {
				continue
			}
			if name := strings.ToLower(token.Value()); !known[name] {
				known[name] = true
				f.report(diagnostic.Warning, token.Line, token.Text+" is not declared, so it gets no value", "add a line with its type, such as `-- "+token.Text+" (text)`")
			}
		}
	}
}

// addReferences records what the statements refer to. lineOffset is for SQL that is embedded in another language.
func (f *Facts) addReferences(names *resolve.Resolver, statements []sqltext.Statement, lineOffset int) {
	for _, statement := range statements {
		if attach, ok := sqltext.ParseAttach(statement); ok && attach.Kind != "" && attach.Alias == "" {
			f.report(diagnostic.Error, statement.Line+lineOffset, "this ATTACH has no alias", "add one: ATTACH "+attach.Target.Text+" AS db")
		}
		f.CallsLakeMacro = f.CallsLakeMacro || names.CallsLakeMacro(statement.Tokens)
		for _, ref := range names.Follow(statement) {
			access, line := Read, ref.Line+lineOffset
			if ref.Written {
				access = Write
			}
			switch {
			case ref.File != "":
				f.addLocation(ref.File, access, line)
			case ref.Table.Name == "" && ref.Table.Database.Kind != "":
				f.addStore(ref.Table.Database, line)
			default:
				before := len(f.Uses)
				if f.addTable(ref.Table.Database, "", ref.Table.Name, access, line); len(f.Uses) > before && access == Read {
					f.Uses[before].Fallbacks = ref.Fallbacks
				}
			}
		}
	}
}

package session

import (
	"context"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/engine/lineage"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/internal/sql/syntax"
)

// syntaxTree is nil for anything but a query, since DuckDB serializes no other statement.
func (f *fileReads) syntaxTree(ctx context.Context, query string) (syntax.Tree, error) {
	serialized, err := f.texts(ctx, "SELECT CAST(json_serialize_sql("+sqltext.QuoteString(query)+") AS VARCHAR)")
	if err != nil {
		return nil, err
	}
	return syntax.Parse(serialized[0]), nil
}

// scriptMacros gives the macros of the script and its libraries. One has no body if it has several definitions, a typed parameter or a query.
func (s *session) scriptMacros(ctx context.Context) (map[string]lineage.Macro, error) {
	macros := map[string]lineage.Macro{}
	script, _ := sqltext.Split(s.SQL) // It has been split already.
	for _, statement := range slices.Concat(s.preludeStatements(), script) {
		create, tokens := statement.Create(), statement.Tokens
		if !create.IsMacro() {
			continue
		}
		name, at := tokens.Name(create.At)
		if name == nil || !tokens.At(at).Is("(") {
			continue
		}
		key, body := strings.ToLower(name[len(name)-1]), tokens[min(tokens.Skip(at)+1, len(tokens)):]
		macro, isOpaque := macros[key]
		for _, parameter := range tokens.Inside(at).SplitCommas() {
			macro.Parameters, isOpaque = append(macro.Parameters, parameter.At(0).Value()), isOpaque || len(parameter) > 1 && !parameter[1].Is(":=", "=>")
		}
		if macros[key] = (lineage.Macro{}); isOpaque || len(body) == 0 || slices.ContainsFunc(body, func(t sqltext.Token) bool { return t.Is("SELECT", "TABLE") }) {
			continue
		}
		tree, err := s.files.syntaxTree(ctx, "SELECT "+statement.TextOf(body))
		if err != nil {
			return nil, err
		} else if items := tree.Parts("select_list"); len(items) == 1 {
			macros[key] = lineage.Macro{Parameters: macro.Parameters, Body: items[0]}
		}
	}
	return macros, nil
}

// assignment is a query whose values a statement writes.
type assignment struct {
	// table gets them, unless they go to a file or the statement is itself a query.
	table string
	// names are the columns that the statement lists, if any.
	names  []string
	byName bool
	// query has the edits that make the statement that query.
	query []sqltext.Edit
}

// piece is some of a statement's tokens, and the text to put before them.
type piece struct {
	before string
	tokens sqltext.Tokens
}

// keepOnly gives the edits that leave only the pieces, which are in the statement's order.
func keepOnly(statement sqltext.Statement, pieces ...piece) (edits []sqltext.Edit) {
	gap := sqltext.Edit{Start: statement.Offset}
	for _, p := range pieces {
		if gap.Text += " " + p.before + " "; len(p.tokens) > 0 {
			kept := p.tokens.Replace("")
			gap.End = kept.Start
			edits, gap = append(edits, gap), sqltext.Edit{Start: kept.End}
		}
	}
	gap.End = statement.End()
	return append(edits, gap)
}

// cutAt cuts before the first of the words that is outside any brackets and any CASE.
func cutAt(tokens sqltext.Tokens, words ...string) (before, from sqltext.Tokens) {
	for i, cases := 0, 0; i < len(tokens); i = tokens.Skip(i) {
		switch token := tokens[i]; {
		case tokens.At(i-1).Is(".", "DISTINCT") && !token.Is("CASE"):
		case token.Is("CASE"):
			cases++
		case token.Is("END") && cases > 0:
			cases--
		case token.Is(words...) && cases == 0:
			return tokens[:i], tokens[i:]
		}
	}
	return tokens, nil
}

// after gives the tokens after the first of the words.
func after(tokens sqltext.Tokens, words ...string) sqltext.Tokens {
	_, from := cutAt(tokens, words...)
	return from[min(1, len(from)):]
}

// assignmentsOf gives one for each action of a MERGE, and one for any other statement.
func assignmentsOf(statement sqltext.Statement) (all []assignment) {
	tokens, verb := statement.Tokens, statement.Verb()
	if verb == "COPY" && tokens.At(1).Is("(") {
		return []assignment{{query: keepOnly(statement, piece{tokens: tokens.Inside(1)})}}
	} else if verb != "INSERT" && verb != "UPDATE" && verb != "MERGE" {
		return []assignment{{}}
	}
	with, rest := cutAt(tokens, verb)
	rest, _ = cutAt(rest, "RETURNING")
	if verb == "UPDATE" {
		rest = after(rest, verb)
	} else {
		rest = after(rest, "INTO")
	}
	name, at := rest.Name(0)
	if name == nil {
		return []assignment{{}}
	}
	add := func(a assignment, pieces ...piece) {
		a.table, a.query = sqltext.QuoteName(name...), keepOnly(statement, append([]piece{{tokens: with}}, pieces...)...)
		all = append(all, a)
	}
	switch verb {
	case "INSERT":
		if rest.At(at).Is("AS") {
			at += 2
		}
		a, query := insertedColumns(rest[min(at, len(rest)):])
		if before, conflict := cutAt(query, "CONFLICT"); conflict != nil && before.At(len(before)-1).Is("ON") {
			query = before[:len(before)-1]
		}
		add(a, piece{tokens: query})
	case "UPDATE":
		list, from := cutAt(after(rest, "SET"), "FROM", "WHERE")
		a, values := updatedColumns(list)
		add(a, append(values, piece{tokens: from})...)
	default:
		source, rest := cutAt(after(rest, "USING"), "WHEN")
		// The join's condition is the last, since the source may have joins of its own.
		on := 0
		for _, next := cutAt(source, "ON", "USING"); next != nil; _, next = cutAt(next[1:], "ON", "USING") {
			on = len(source) - len(next)
		}
		for rest != nil {
			var clause sqltext.Tokens
			clause, rest = cutAt(rest[1:], "WHEN")
			condition, _ := cutAt(after(clause, "AND"), "THEN")
			a, values := mergedColumns(after(clause, "THEN"))
			pieces := []piece{{"FROM", source[:on]}, {"JOIN (SELECT 1)", source[on:]}}
			if len(condition) > 0 && len(after(clause, "AND")) > len(after(clause, "THEN")) {
				pieces = append(pieces, piece{"JOIN (SELECT 1) ON", condition})
			}
			add(a, append(pieces, values...)...)
		}
	}
	return all
}

// insertedColumns reads BY NAME and the list of columns, and gives what follows.
func insertedColumns(tokens sqltext.Tokens) (a assignment, rest sqltext.Tokens) {
	at := 0
	if tokens.At(at).Is("BY") {
		a.byName, at = tokens.At(at+1).Is("NAME"), at+2
	}
	if tokens.At(at).Is("(") && !tokens.At(at+1).Is("SELECT", "FROM", "WITH", "(") {
		for _, column := range tokens.Inside(at).SplitCommas() {
			a.names = append(a.names, column.At(0).Value())
		}
		at = tokens.Skip(at)
	}
	return a, tokens[min(at, len(tokens)):]
}

// updatedColumns makes a select list of what follows SET.
func updatedColumns(list sqltext.Tokens) (a assignment, values []piece) {
	before := "SELECT"
	for _, item := range list.SplitCommas() {
		names, value := []string{item.At(0).Value()}, after(item, "=")
		if several, _ := insertedColumns(item); several.names != nil && value.At(0).Is("(") {
			names, value = several.names, value.Inside(0)
		}
		a.names, values, before = append(a.names, names...), append(values, piece{before, value}), ","
	}
	return a, values
}

// mergedColumns makes a select list of what follows a MERGE's THEN.
func mergedColumns(action sqltext.Tokens) (a assignment, values []piece) {
	if !action.At(0).Is("INSERT", "UPDATE") {
		return a, []piece{{before: "SELECT 1"}}
	}
	switch a, rest := insertedColumns(action[1:]); {
	case rest.At(0).Is("SET") && !rest.At(1).Is("*"):
		return updatedColumns(rest[1:])
	case rest.At(0).Is("VALUES") && rest.At(1).Is("("):
		return a, []piece{{"SELECT", rest.Inside(1)}}
	case rest.At(0).Is("DEFAULT"):
		return a, []piece{{before: "SELECT 1"}}
	default:
		return a, []piece{{before: "SELECT *"}}
	}
}

package columns

import (
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/compile/infer"
	"github.com/millrace/millrace/internal/sql/resolve"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/assets"
)

// lakePrefix starts the name of the database that stands for ducklake.<lake>.
const lakePrefix = "ducklake."

// samplePartition fills in {partition}.
const samplePartition = "2000-01-01"

// script is a DuckDB node in plain SQL: without Millrace's names, tokens and arguments.
type script struct {
	*deploy.Script
	// managed is nil unless the last statement's rows are written to a table.
	managed *assets.Materialize
	prelude []sqltext.Snippet
	// written are the statements as the author has them, and statements the same in plain SQL.
	written, statements []sqltext.Statement
	// names has followed no statement, since only the prefixes of lakes are asked of it.
	names *resolve.Resolver
	// lakes holds the lake that each database stands for, if any, by its name in lower case.
	lakes map[string]string
	types map[string]string
	// readsRecords is set if trigger_events has the columns of a broker's messages.
	readsRecords bool
	// callsLakeMacro is set if it calls a macro that a lake stores.
	callsLakeMacro bool
}

func readScript(d *deploy.Deployment, node *deploy.Script) *script {
	source := d.Source(node)
	s := &script{Script: node, prelude: d.Prelude(node, source), lakes: map[string]string{}, types: map[string]string{}}
	var scope resolve.Scope
	if m := node.Managed(); m != nil {
		s.managed = m
		scope.Target, _, _ = m.Target.Table()
	}
	for _, asset := range slices.Concat(node.Reads, node.Writes) {
		if lake, _, _ := asset.Table(); asset.Kind == assets.Lake {
			scope.Lakes = union(scope.Lakes, lake)
		}
	}
	s.readsRecords = node.UsesTriggerEvents && !d.HasCDCTrigger(node)
	for _, param := range node.Params {
		if !param.Object {
			s.types[strings.ToLower(param.Name)] = param.Type
		}
	}
	// The node has no errors, so it splits.
	s.written, _ = sqltext.Split(sqltext.WithPartition(source, samplePartition))
	s.names, s.callsLakeMacro = scope.New(s.written), infer.DuckDB(source, scope).CallsLakeMacro
	for _, statement := range s.written {
		if attach, isAttach := sqltext.ParseAttach(statement); isAttach {
			alias, lake := strings.ToLower(attach.Alias), scope.Lake(attach.Name)
			// An alias that stands for two databases in turn gets no tables, so nothing is checked against the wrong one.
			if earlier, seen := s.lakes[alias]; attach.Kind != assets.Lake || seen && earlier != lake {
				lake = ""
			}
			s.lakes[alias] = lake
		}
		s.statements = append(s.statements, s.toPlainSQL(statement))
	}
	return s
}

// toPlainSQL replaces a statement's arguments and lake prefixes, and keeps its lines.
func (s *script) toPlainSQL(statement sqltext.Statement) sqltext.Statement {
	var edits []sqltext.Edit
	for i, token := range statement.Tokens {
		if token.Kind == sqltext.Param {
			edits = append(edits, statement.Tokens[i:i+1].Replace(s.typedNull(token.Value())))
		}
	}
	for _, prefix := range s.names.Prefixes(statement.Tokens) {
		parts, _ := prefix.Tokens.Name(0)
		name := strings.ToLower(strings.Join(parts, "."))
		s.lakes[name] = prefix.Lake
		edits = append(edits, prefix.Tokens.Replace(sqltext.QuoteName(name)))
	}
	return sqltext.Snippet{Line: statement.Line, SQL: statement.Apply(edits)}.Statement()
}

// typedNull is a NULL of an argument's type.
func (s *script) typedNull(argument string) string {
	if kind := s.types[strings.ToLower(argument)]; kind != "" {
		return "CAST(NULL AS " + kind + ")"
	}
	return "(NULL)"
}

// queryOffset finds in a statement's text the query of a CREATE TABLE or CREATE VIEW … AS. It is 0 if there is none.
func queryOffset(statement sqltext.Statement) int {
	create, tokens := statement.Create(), statement.Tokens
	name, next := tokens.Name(create.At)
	if !create.Kind.Is("TABLE", "VIEW") || len(name) == 0 || !tokens.At(next).Is("AS") || next+1 == len(tokens) {
		return 0
	}
	return tokens[next+1].Offset - statement.Offset
}

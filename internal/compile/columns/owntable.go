package columns

import (
	"context"
	"slices"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/sql/duckerr"
	"github.com/millrace/millrace/internal/sql/owntable"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// predictOwnTable gives a script that reads its own table, before that exists, the columns which a first run would find.
func (a *analyser) predictOwnTable(ctx context.Context, node *deploy.Script) {
	if !node.ReadsOwnTable() || len(a.Schemas[node.Managed().Target]) > 0 {
		return
	}
	s := readScript(a.Deployment, node)
	scope := s.names.Scope
	scope.Substitutes = owntable.Substitutes(s.managed.Target, s.managed.Strategy)
	search := owntable.Search{Target: s.managed.Target, Strategy: s.managed.Strategy, Partitioned: node.Annotations.Partitioned != nil}

	// Library macros may read the table too, and so are made after each stand-in.
	sources := append(slices.Clone(s.prelude), sqltext.Snippet{Line: 1, SQL: sqltext.WithPartition(a.Source(node), samplePartition)})
	s.prelude = nil
	for _, source := range sources {
		text, err := scope.Substitute(source.SQL)
		if err != nil {
			return
		}
		statements, _ := sqltext.Split(text) // It split before.
		for _, statement := range statements {
			search.Script = append(search.Script, s.toPlainSQL(statement))
		}
	}
	if slices.ContainsFunc(search.Script, pivotsOnValues) {
		return
	}
	reliable := true
	search.Try = func(statements []sqltext.Statement) ([][]string, error) {
		b, end, err := a.connect(ctx, s)
		if err != nil {
			return nil, err
		}
		defer end()
		last := len(statements) - 1
		for _, statement := range statements[:last] {
			if _, err := b.try(ctx, statement); err != nil {
				return nil, err
			}
		}
		reliable = reliable && b.typed
		return b.query(ctx, statements[last].Text)
	}
	columns, _, err := search.Find()
	if refusal, refused := diagnostic.As(err, diagnostic.ScriptError); refused && reliable && !duckerr.VirtualColumn.In(refusal.Message) {
		a.report(node, diagnostic.Error, refusal.Line, refusal.Message, refusal.Fix)
	}
	if err != nil {
		return
	}
	for i := range columns {
		if !reliable {
			columns[i].Type = ""
		}
	}
	a.predict(s, s.managed.Target, columns)
	delete(a.predicted, s.managed.Target) // The script's own binding has the last word.
}

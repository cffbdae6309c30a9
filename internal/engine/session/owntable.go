package session

import (
	"context"
	"slices"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/engine/instance"
	"github.com/millrace/millrace/internal/sql/owntable"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/lake"
)

// isOwnTable is true of a managed script's table, and of the view of its current rows.
func (s *session) isOwnTable(table assets.Asset) bool {
	return owntable.Substitutes(s.Managed.Target, s.Managed.Strategy)[table] != ""
}

// redirectOwnTable has a script that reads its own table read what the write starts from: nothing
// on a first run or in a full refresh, and the shadow table once a refresh has loaded a page.
func (s *session) redirectOwnTable(ctx context.Context, target *instance.Lake, table lake.Table) error {
	m := s.Managed
	if !slices.ContainsFunc(m.Reads, s.isOwnTable) {
		return nil
	}
	id, _, err := target.Catalog.Latest(ctx, table)
	scope := s.databases.names.Scope
	switch {
	case err != nil:
		return err
	case id == "" || m.Rules.Rebuild:
		scope.Substitutes = owntable.Substitutes(m.Target, m.Strategy)
	case m.Shadow != nil:
		scope.Substitutes = owntable.SubstitutesFrom(m.Target, m.Strategy, sqltext.QuoteName(target.Alias, table.Schema, table.Name))
	default:
		return nil
	}
	sql, prelude := s.SQL, s.Prelude
	if err := s.substitute(scope, s.SQL); err != nil {
		return diagnostic.ScriptError.Errorf("%s starts empty in this run, and so has no earlier versions to read", m.Target).WithLine(engine.AsFailure(err).Line).
			WithFix("read it without AT").WithoutRetry()
	}
	if sql == s.SQL && slices.Equal(prelude, s.Prelude) {
		return diagnostic.ScriptError.Errorf("%s starts empty in this run, but the script reads it by a name that could mean another table", m.Target).
			WithFixf("name it in full, as in %s.%s", sqltext.TargetLake, table).WithoutRetry()
	}
	return nil
}

// withOwnMacros moves into the setup the library macros that need the stand-in, which does not exist until its columns are found.
func (s *session) withOwnMacros(body sqltext.Managed) sqltext.Managed {
	if first := slices.IndexFunc(s.Prelude, func(snippet sqltext.Snippet) bool { return owntable.IsReadBy(snippet.SQL) }); first >= 0 {
		body.Setup, s.Prelude = slices.Concat(s.preludeStatements()[first:], body.Setup), s.Prelude[:first]
	}
	return body
}

// defineOwnTable makes the empty stand-in for the script's own table, if the script reads that.
func (s *session) defineOwnTable(ctx context.Context, setup []step, query sqltext.Statement) error {
	search := owntable.Search{Target: s.Managed.Target, Strategy: s.Managed.Strategy, Partitioned: s.Partition != nil}
	for _, st := range setup {
		search.Script = append(search.Script, st.Statement)
	}
	if search.Script = append(search.Script, query); !slices.ContainsFunc(search.Script, func(st sqltext.Statement) bool { return owntable.IsReadBy(st.Text) }) {
		return nil
	}
	name, schema, table := s.Managed.Target.Table()
	l, err := s.databases.open(name)
	if err != nil {
		return err
	}
	search.Earlier, _ = s.files.describe(ctx, sqltext.QuoteName(l.Alias, schema, table)) // On a first run there are none.
	search.Try = func(statements []sqltext.Statement) ([][]string, error) { return s.tryStatements(ctx, statements) }
	_, define, err := search.Find()
	if err != nil {
		return err
	}
	clear(s.files.plans) // Those of rewritten statements would count as further files.
	s.notes = nil
	_, err = s.conn.ExecContext(ctx, define.Text)
	return err
}

// tryStatements runs statements in a transaction that it rolls back, and gives the rows of the last.
func (s *session) tryStatements(ctx context.Context, statements []sqltext.Statement) (rows [][]string, err error) {
	setup, query := statements[:len(statements)-1], statements[len(statements)-1]
	err = s.withRetry(ctx, func() error {
		return s.inTransaction(ctx, "BEGIN", "ROLLBACK", func(ctx context.Context) error {
			for _, statement := range setup {
				if err := s.execute(ctx, statement, nil); err != nil {
					return err
				}
			}
			text, values, err := s.translateToRun(ctx, query)
			if err != nil {
				return err
			}
			found, err := catalog.QueryRows(ctx, s.conn, text, values...)
			if err != nil {
				return s.failureIn(query, err)
			}
			for _, row := range found {
				rows = append(rows, row)
			}
			return nil
		})
	})
	return rows, err
}

// ownVersion is the version of its own table that counts in an append's input. Its own writes make no new input,
// or every run would append again, but a write by hand does: rows may have been deleted so that they are loaded anew.
func (s *session) ownVersion(ctx context.Context, l *instance.Lake) (int64, error) {
	if s.Managed.Rules.Rebuild || s.Managed.Shadow != nil {
		return 0, nil
	}
	_, schema, name := s.Managed.Target.Table()
	return l.Catalog.LastHandWrite(ctx, lake.Table{Schema: schema, Name: name})
}

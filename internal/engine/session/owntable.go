package session

import (
	"context"
	"slices"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/engine/instance"
	"github.com/millrace/millrace/internal/sql/duckerr"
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

// defineOwnTable sees to it that a script reads the stand-in for its own table, and no rows that a full refresh is about to replace.
func (s *session) defineOwnTable(ctx context.Context, setup []step, query sqltext.Statement) error {
	var script []sqltext.Statement
	for _, st := range setup {
		script = append(script, st.Statement)
	}
	script = append(script, query)
	if err := s.defineStandIn(ctx, script); err != nil || !s.Managed.Rules.Rebuild && s.Managed.Shadow == nil {
		return err
	}
	return s.refuseHiddenRead(ctx, script)
}

// refuseHiddenRead refuses a script that reaches its own table by a name which no substitution sees: one in a stored view or macro, or one that it computes.
// Such a script cannot be bound in a transaction that has dropped the table.
func (s *session) refuseHiddenRead(ctx context.Context, script []sqltext.Statement) error {
	name, _, _ := s.Managed.Target.Table()
	table := tableOf(s.Managed.Target)
	l, err := s.databases.open(name)
	if err != nil {
		return err
	}
	// Binding runs the setup once more, so it is left out where no name can be hidden.
	suspect := slices.ContainsFunc(slices.Concat(s.preludeStatements(), script), func(st sqltext.Statement) bool { return st.Mentions("query", "query_table") })
	suspect = suspect || slices.ContainsFunc(s.Managed.Reads, func(read assets.Asset) bool {
		other, _, _ := read.Table()
		return read.Kind == assets.Lake && other != name
	})
	if !suspect {
		if suspect, err = l.Catalog.IsNamedInStoredSQL(ctx, table); err != nil || !suspect {
			return err
		}
	}
	last := len(script) - 1
	bind := sqltext.Snippet{Line: script[last].Line, SQL: "SELECT 1 FROM (" + script[last].Text + "\n) LIMIT 0"}.Statement()
	notes := s.notes
	_, err = s.tryStatements(ctx, append(slices.Clip(script[:last]), bind), "DROP TABLE IF EXISTS "+sqltext.QuoteName(l.Alias, table.Schema, table.Name))
	clear(s.files.plans)
	// Any other error comes again when the script runs.
	if s.notes = notes; err == nil || !catalog.SameName(duckerr.MissingTable.Find(engine.AsFailure(err).Message), table.Name) {
		return nil
	}
	return diagnostic.ScriptError.Errorf("%s starts empty in a full refresh, but the script would see its old rows through a stored view or macro, or a computed name", s.Managed.Target).
		WithLine(engine.AsFailure(err).Line).WithFixf("read it by its own name, as in %s.%s", sqltext.TargetLake, table).WithoutRetry()
}

// defineStandIn makes the empty stand-in for the script's own table, if the script reads that.
func (s *session) defineStandIn(ctx context.Context, script []sqltext.Statement) error {
	if !slices.ContainsFunc(script, func(st sqltext.Statement) bool { return owntable.IsReadBy(st.Text) }) {
		return nil
	}
	search := owntable.Search{Target: s.Managed.Target, Strategy: s.Managed.Strategy, Partitioned: s.Partition != nil, Script: script}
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

// tryStatements runs statements in a transaction that it rolls back, and gives the rows of the last. first is DuckDB's own SQL, which goes before them.
func (s *session) tryStatements(ctx context.Context, statements []sqltext.Statement, first ...string) (rows [][]string, err error) {
	setup, query := statements[:len(statements)-1], statements[len(statements)-1]
	err = s.withRetry(ctx, func() error {
		return s.inTransaction(ctx, "BEGIN", "ROLLBACK", func(ctx context.Context) error {
			for _, sql := range first {
				if _, err := s.conn.ExecContext(ctx, sql); err != nil {
					return err
				}
			}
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

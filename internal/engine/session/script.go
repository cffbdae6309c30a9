package session

import (
	"context"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/catalog/commit"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/engine/results"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// step is a statement, and the collector of its rows if they are wanted.
type step struct {
	sqltext.Statement
	rows *results.Collector
}

// block is the statements that commit together: one alone, or those between an
// author's BEGIN and its end. The engine issues BEGIN and COMMIT itself.
type block struct {
	steps []step
	// end is the author's COMMIT or ROLLBACK, or else the one statement.
	end      sqltext.Statement
	explicit bool
	readOnly bool
}

// runScript runs a script's own statements.
func (s *session) runScript(ctx context.Context) (engine.Result, error) {
	statements, err := sqltext.Split(s.SQL)
	if err != nil {
		return engine.Result{}, err
	}
	collection, err := results.NewCollection(s.Request, len(statements))
	if err != nil {
		return engine.Result{}, err
	}
	blocks, err := intoBlocks(statements, collection)
	if err != nil {
		return engine.Result{}, err
	}
	if err := s.prepare(ctx, statements); err != nil {
		return engine.Result{}, err
	}
	for _, b := range blocks {
		if err := s.runBlock(ctx, b); err != nil {
			return engine.Result{}, s.failureIn(b.end, err)
		}
	}
	return collection.Result(), nil
}

func intoBlocks(statements []sqltext.Statement, collection *results.Collection) ([]block, error) {
	var blocks []block
	var open *block
	for i, statement := range statements {
		switch first := statement.Tokens.At(0); {
		case first.Is("BEGIN", "START"):
			if open != nil {
				return nil, diagnostic.ScriptError.New("a transaction cannot begin within another").WithLine(statement.Line).WithFix("COMMIT the first one")
			}
			open = &block{end: statement, explicit: true, readOnly: statement.Mentions("only")}
		case open == nil:
			blocks = append(blocks, block{steps: []step{{statement, collection.Of(i)}}, end: statement})
		case first.Is("COMMIT", "END", "ROLLBACK", "ABORT"):
			open.end = statement
			blocks, open = append(blocks, *open), nil
		default:
			open.steps = append(open.steps, step{statement, collection.Of(i)})
		}
	}
	if open != nil {
		return nil, diagnostic.ScriptError.New("this transaction is never committed, so its changes would be lost").WithLine(open.end.Line).WithFix("end it with COMMIT or ROLLBACK")
	}
	return blocks, nil
}

func (s *session) runBlock(ctx context.Context, b block) error {
	if !b.explicit && !s.needsTransaction(b.end) {
		return s.withRetry(ctx, func() error { return s.execute(ctx, b.end, b.steps[0].rows) })
	}
	steps, err := s.attachFirst(ctx, b.steps)
	if err != nil {
		return err
	}
	written, err := s.databases.writesOfAll(steps)
	if err != nil {
		return err
	}
	body := func(ctx context.Context) error { return s.executeAll(ctx, steps) }
	begin, end := "BEGIN", "COMMIT"
	if s.ReadOnly || b.readOnly {
		begin, written.lakes = "BEGIN READ ONLY", nil
	}
	if b.end.Tokens.At(0).Is("ROLLBACK", "ABORT") {
		end, written.lakes = "ROLLBACK", nil
	}
	return s.withRetry(ctx, func() error {
		if len(written.lakes) == 0 {
			return s.inTransaction(ctx, begin, end, body)
		}
		return s.commitToLakes(ctx, written, body)
	})
}

// needsTransaction is false for a statement that can commit by itself. A query
// could, but DuckDB would then bind it once to prepare it and again to run it.
func (s *session) needsTransaction(statement sqltext.Statement) bool {
	if statement.Tokens.At(0).Is("COMMIT", "END", "ROLLBACK", "ABORT") {
		return false // DuckDB says that there is nothing to end.
	}
	return s.ReadOnly || statement.IsQuery() || len(s.databases.writesOf(statement).lakes) > 0 || isCheckpoint(statement) && len(s.databases.attached) > 0
}

// attachFirst runs the ATTACH statements of a transaction before it begins, so
// that it is known which lakes to lock. It returns the other statements.
func (s *session) attachFirst(ctx context.Context, steps []step) (rest []step, err error) {
	for _, st := range steps {
		if !st.Tokens.At(0).Is("ATTACH", "INSTALL", "LOAD") {
			rest = append(rest, st)
		} else if err := s.withRetry(ctx, func() error { return s.execute(ctx, st.Statement, nil) }); err != nil {
			return nil, err
		}
	}
	return rest, nil
}

func (s *session) executeAll(ctx context.Context, steps []step) error {
	for _, st := range steps {
		if err := s.execute(ctx, st.Statement, st.rows); err != nil {
			return err
		}
	}
	return nil
}

func (s *session) commitToLakes(ctx context.Context, written writeSet, body func(context.Context) error) error {
	transaction := commit.Transaction{Origin: s.origin(), Deletes: written.deletes, Repeatable: !written.elsewhere, Body: body}
	names := map[*catalog.Catalog]string{}
	for _, a := range written.lakes {
		transaction.Lakes = append(transaction.Lakes, a.Lake)
		names[a.Catalog] = a.base.Name
	}
	changes, err := transaction.Run(ctx, s.conn)
	for c, changed := range changes {
		s.announce(engine.CommitsIn(names[c], changed))
	}
	return err
}

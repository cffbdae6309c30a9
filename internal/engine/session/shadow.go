package session

import (
	"context"

	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/engine/instance"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/lake"
)

// openShadow attaches the lake that holds a full refresh's shadow table, until the session ends.
func (s *session) openShadow() (*instance.Lake, error) {
	s.databases.needsReset = true
	l, err := s.AttachShadow(s.Managed.Shadow.Dir)
	if err == nil {
		s.originals.Add(l.Alias, sqltext.TargetLake)
	}
	return l, err
}

// loadPage writes one page of a full refresh to the shadow table, as a run of its own would. It announces nothing, and runs only the tests that set rows aside.
func (s *session) loadPage(ctx context.Context, write lake.Write) (engine.Result, error) {
	shadow, err := s.openShadow()
	if err != nil {
		return engine.Result{}, err
	}
	write.Origin.Run, s.Managed.Tests, s.announce = s.Managed.Shadow.Page, s.screeningTests(), func([]engine.Commit) {}
	if result, err := s.writeQuery(ctx, shadow, &write); err != nil || result.Order != nil {
		return engine.Result{Order: result.Order}, err
	}
	return engine.Result{}, shadow.Writer().NoteInput(ctx, write)
}

// publishShadow tests the shadow table, and puts it in the place of the script's table.
func (s *session) publishShadow(ctx context.Context, target *instance.Lake, write lake.Write) (engine.Result, error) {
	body, err := sqltext.SplitManaged(s.SQL)
	if err != nil {
		return engine.Result{}, err
	}
	shadow, err := s.openShadow()
	if err != nil {
		return engine.Result{}, err
	}
	// The tests may use what the script attaches. A library macro that reads the table cannot be made before that exists.
	if err := s.redirectOwnTable(ctx, shadow, write.Table); err != nil {
		return engine.Result{}, err
	}
	body = s.withOwnMacros(body)
	if err := s.prepare(ctx, append(body.Setup, body.Query)); err != nil {
		return engine.Result{}, err
	}
	if _, err := s.attachFirst(ctx, stepsOf(body.Setup)); err != nil {
		return engine.Result{}, err
	}
	if write.Tests, err = s.prepareTests(ctx); err != nil {
		return engine.Result{}, err
	}
	outcome, err := target.Writer().Publish(ctx, s.conn, shadow.Writer(), write)
	if err != nil && outcome.Tests == nil {
		err = s.failureIn(body.Query, err)
	}
	return s.finishWrite(s.Managed.Target, outcome, nil, err)
}

package session

import (
	"errors"
	"slices"

	"github.com/millrace/millrace/internal/sql/sqltext"
)

// noteSideEffects records what a statement may leave in DuckDB beyond its own connection, which spares most runs
// the cost of looking. It is called before the statement runs, since one that fails may have done part of its work.
func (s *session) noteSideEffects(statement sqltext.Statement) {
	tokens := statement.Tokens
	switch verb := statement.Verb(); {
	case verb == "LOAD", verb == "ALTER" && tokens.At(1).Is("DATABASE"),
		statement.Create().Kind.Is("SECRET"), verb == "DROP" && statement.Mentions("secret"),
		statement.Mentions("enable_logging", "enable_profiling"):
		s.Discard = true
	case verb == "ATTACH", verb == "DETACH", verb == "PRAGMA", s.databases.writesOf(statement).elsewhere:
		s.databases.needsReset = true
	}
}

func (s *session) watchSettings(statements []sqltext.Statement) (err error) {
	if slices.ContainsFunc(statements, func(statement sqltext.Statement) bool {
		return statement.Tokens.At(0).Is("SET", "RESET", "PRAGMA", "CALL") && !statement.Tokens.At(1).Is("VARIABLE")
	}) {
		s.settingsBefore, err = s.GlobalSettings()
	}
	return err
}

// reset makes the engine as the next run expects it, once the session's connection is closed.
func (s *session) reset() error {
	if s.Discard {
		return nil
	}
	if s.settingsBefore != nil {
		// Some settings cannot be set back, and others do not read back as they were set.
		if now, err := s.GlobalSettings(); err != nil || !slices.Equal(now, s.settingsBefore) {
			return errors.Join(err, errors.New("a global setting was changed"))
		}
	}
	return s.databases.reset()
}

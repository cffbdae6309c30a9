package session

import (
	"errors"
	"maps"
	"slices"

	"github.com/millrace/millrace/internal/sql/sqltext"
)

// traces says what a script may have left in DuckDB beyond its own connection.
// Most leave nothing, and are spared the cost of looking.
type traces struct {
	// databases covers what is attached, and the contents of the database "memory".
	databases bool
	// settings holds the global settings from before the run, if it may change one.
	settings []string
}

// noteTraces is called before a statement runs, since one that fails may have done part of its work.
func (s *session) noteTraces(statement sqltext.Statement) {
	tokens := statement.Tokens
	switch verb := statement.Verb(); {
	case verb == "LOAD", verb == "ALTER" && tokens.At(1).Is("DATABASE"):
		s.Spent = true
	case creates(statement, "SECRET"), verb == "DROP" && mentions(statement, "secret"):
		s.Spent = true
	case mentions(statement, "enable_logging", "enable_profiling"):
		s.Spent = true
	case verb == "ATTACH", verb == "DETACH", verb == "PRAGMA":
		s.traces.databases = true
	default:
		if reach := s.reachOf(statement); reach.elsewhere {
			s.traces.databases = true
		}
	}
}

func (s *session) watchSettings(statements []sqltext.Statement) (err error) {
	if slices.ContainsFunc(statements, func(statement sqltext.Statement) bool {
		return statement.Tokens.At(0).Is("SET", "RESET", "PRAGMA", "CALL") && !statement.Tokens.At(1).Is("VARIABLE")
	}) {
		s.traces.settings, err = s.GlobalSettings()
	}
	return err
}

// reset makes the engine as the next run expects it, once the session's connection is closed.
func (s *session) reset() error {
	if s.Spent {
		return nil
	}
	if s.traces.settings != nil {
		// Some settings cannot be set back, and others do not read back as they were set.
		if now, err := s.GlobalSettings(); err != nil || !slices.Equal(now, s.traces.settings) {
			return errors.Join(err, errors.New("a global setting was changed"))
		}
	}
	for _, a := range slices.Collect(maps.Values(s.attached)) {
		if a.warm() && a.Alias != a.open.OwnAlias() {
			if err := s.rename(a.open, a.open.OwnAlias()); err != nil {
				return err
			}
		}
	}
	if s.traces.databases {
		return s.ResetDatabases()
	}
	return nil
}

package engine

import (
	"database/sql"
	"errors"
	"maps"
	"slices"
	"strings"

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
		s.spent = true
	case creates(statement, "SECRET"), verb == "DROP" && mentions(statement, "secret"):
		s.spent = true
	case mentions(statement, "enable_logging", "enable_profiling"):
		s.spent = true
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
		s.traces.settings, err = s.globalSettings()
	}
	return err
}

func (duck *instance) globalSettings() ([]string, error) {
	return duck.list("SELECT name || '=' || coalesce(value, '') FROM duckdb_settings() ORDER BY name")
}

// reset makes the engine as the next run expects it, once the session's connection is closed.
func (s *session) reset() error {
	if s.spent {
		return nil
	}
	if s.traces.settings != nil {
		// Some settings cannot be set back, and others do not read back as they were set.
		if now, err := s.globalSettings(); err != nil || !slices.Equal(now, s.traces.settings) {
			return errors.Join(err, errors.New("a global setting was changed"))
		}
	}
	for _, a := range slices.Collect(maps.Values(s.attached)) {
		if a.warm() && a.Alias != a.open.ownAlias() {
			if err := s.rename(a.open, a.open.ownAlias()); err != nil {
				return err
			}
		}
	}
	if s.traces.databases {
		return s.resetDatabases()
	}
	return nil
}

// resetDatabases detaches all but the warm lakes, and puts an empty "memory" in place.
func (duck *instance) resetDatabases() error {
	extra, err := duck.list("SELECT database_name FROM duckdb_databases() WHERE NOT internal")
	if err != nil {
		return err
	}
	for _, l := range duck.lakes {
		i := slices.Index(extra, l.ownAlias())
		if i < 0 {
			return errors.New("a lake was detached")
		}
		extra = slices.Delete(extra, i, i+1)
	}
	// The database in use cannot be detached, so another stands in for a moment.
	statements := []string{"ATTACH ':memory:' AS _millrace_spare", "USE _millrace_spare"}
	for _, name := range extra {
		statements = append(statements, "DETACH DATABASE IF EXISTS "+sqltext.QuoteName(name))
	}
	statements = append(statements, "ATTACH ':memory:' AS memory", "USE memory", "DETACH _millrace_spare", "RESET search_path")
	return duck.exec(strings.Join(statements, ";"))
}

// list runs one of the engine's own queries that gives a column of text.
func (duck *instance) list(query string) ([]string, error) {
	return scanTexts(duck.side.Query(query))
}

func scanTexts(rows *sql.Rows, err error) ([]string, error) {
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var values []string
	for rows.Next() {
		var value string
		if err := rows.Scan(&value); err != nil {
			return nil, err
		}
		values = append(values, value)
	}
	return values, rows.Err()
}

package session

import (
	"context"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/internal/storage"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// checkRequestKey refuses a key that DuckDB's HTTP client would take for another.
func checkRequestKey(key string) error {
	if slices.ContainsFunc(strings.Split(key, "/"), func(part string) bool { return part == "." || part == ".." }) {
		return diagnostic.ScriptError.New(storage.CheckKey(key).Error()).WithFix("choose a plainer key")
	}
	if strings.Contains(key, "?") {
		return diagnostic.ScriptError.Errorf("DuckDB cannot open %q, since it takes what follows ? for options", key).WithFix("choose a key without ?, and in a pattern write *")
	}
	return nil
}

// literalPath keeps the name of one object from being read as a pattern. A name that
// may be meant as a pattern stays one, unless there is an object of just that name.
func (s *session) literalPath(path string, mayBePattern bool) (string, error) {
	literal := sqltext.LiteralPath(path)
	if literal == path || !mayBePattern {
		return literal, nil
	}
	// A statement is first translated before its run's endpoint has been set.
	if err := s.openObjects(); err != nil {
		return "", err
	}
	exists := false
	err := s.conn.QueryRowContext(context.Background(), "SELECT EXISTS (FROM glob("+sqltext.QuoteString(literal)+"))").Scan(&exists)
	if exists {
		return literal, nil
	}
	return path, err
}

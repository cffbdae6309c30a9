package session

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/duckdb/duckdb-go/v2"

	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/engine/extensions"
	"github.com/millrace/millrace/internal/sql/duckerr"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
)

// placedError is a failure that has been put in the author's terms. It keeps its
// cause, by which callers decide whether to try again.
type placedError struct {
	failure *jobs.Failure
	cause   error
}

func (e placedError) Error() string   { return e.failure.Error() }
func (e placedError) Unwrap() []error { return []error{e.failure, e.cause} }

// failureIn puts an error of a statement in the author's terms: their line, and
// their names for what the engine renamed.
func (s *session) failureIn(statement sqltext.Statement, err error) error {
	if errors.As(err, new(placedError)) {
		return err
	}
	failure := engine.AsFailure(err)
	if failure.Line == 0 {
		failure.Line = statement.Line
	}
	message, line := duckerr.CutExcerpt(failure.Message)
	if line > 0 && line <= strings.Count(statement.Text, "\n")+1 {
		failure.Line = statement.Line + line - 1
	}
	failure.Message = duckerr.SystemSuggestion.Remove(message)
	failure.Fix = cmp.Or(s.adviceOn(statement, failure.Message), failure.Fix)
	if s.ReadOnly && duckerr.ReadOnly.In(failure.Message) {
		refusal := readOnlyFailure()
		failure.Message, failure.Fix = refusal.Message, refusal.Fix
	}
	if isDuckDBError(err, duckdb.ErrorTypeOutOfMemory) {
		// DuckDB's own advice is about settings that are not the author's to change.
		failure.Message, _, _ = strings.Cut(failure.Message, "\n")
		failure.Fix = "make the query hold less at once, or give it more: fewer slots, a larger worker, or a higher limits.engine_memory"
	}
	failure.Message = strings.TrimSpace(s.respell(failure.Message))
	return placedError{failure, err}
}

// adviceOn gives the fix for a name that DuckDB could not find, where there is a likely one.
func (s *session) adviceOn(statement sqltext.Statement, message string) string {
	if duckerr.MissingRelativeFile.In(message) {
		return "a relative path does not start at the workspace; read the file from a storage, as s3:///<key>"
	}
	table := duckerr.MissingTable.Find(message)
	if table == "" {
		return ""
	}
	if schema := duckerr.MissingSchema.Find(message); schema != "" && !strings.EqualFold(schema, string(assets.Lake)) {
		if edits, _ := s.lakeEdits(statement); len(edits) == 0 { // Its errors came before the statement ran.
			return fmt.Sprintf("if %s stands for a lake or a data table, attach it first, as in ATTACH 'ducklake://main' AS %[1]s;", schema)
		}
	}
	if !s.namesLake(statement) {
		return "if it is a table of the lake main, write ducklake.main." + table
	}
	if s.Managed != nil {
		if _, _, target := s.Managed.Target.Table(); strings.EqualFold(target, table) {
			return "a script's own table does not exist before its first run; create it with `millrace query --write`, or run once without reading it"
		}
	}
	return ""
}

// namesLake reports whether a statement, or the session's USE, leads to a lake.
func (s *session) namesLake(statement sqltext.Statement) bool {
	edits, _ := s.lakeEdits(statement) // Its errors came before the statement ran.
	return len(edits) > 0 || s.attached[s.current] != nil || mentions(statement, slices.Collect(maps.Keys(s.attached))...)
}

// respell gives back the names that the engine replaced, the longest match first.
func (s *session) respell(message string) string {
	pairs := slices.Collect(slices.Chunk(s.spellings, 2))
	for _, l := range s.Lakes {
		pairs = append(pairs, []string{l.DataPath, l.Where.DataPath()}, []string{l.OwnAlias(), "ducklake." + l.Name})
	}
	slices.SortStableFunc(pairs, func(a, b []string) int { return len(b[0]) - len(a[0]) })
	return strings.NewReplacer(slices.Concat(pairs...)...).Replace(message)
}

func isDuckDBError(err error, kinds ...duckdb.ErrorType) bool {
	var duck *duckdb.Error
	return errors.As(err, &duck) && slices.Contains(kinds, duck.Type)
}

// wantedExtension gives the extension for lack of which a statement failed, if any.
func wantedExtension(err error) string {
	if !isDuckDBError(err, duckdb.ErrorTypeCatalog, duckdb.ErrorTypeMissingExtension, duckdb.ErrorTypeBinder, duckdb.ErrorTypeIO) {
		return ""
	}
	return extensions.Canonical(duckerr.MissingExtension.Find(err.Error()))
}

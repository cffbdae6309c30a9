package session

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/duckdb/duckdb-go/v2"

	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/engine/confine"
	"github.com/millrace/millrace/internal/engine/extensions"
	"github.com/millrace/millrace/internal/sql/duckerr"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
)

// locatedError is a failure that has been put in the author's terms. It keeps its
// cause, by which callers decide whether to try again.
type locatedError struct {
	failure *jobs.Failure
	cause   error
}

func (e locatedError) Error() string   { return e.failure.Error() }
func (e locatedError) Unwrap() []error { return []error{e.failure, e.cause} }

// failureIn puts an error of a statement in the author's terms: their line, and
// their names for what the engine renamed.
func (s *session) failureIn(statement sqltext.Statement, err error) error {
	if errors.As(err, new(locatedError)) {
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
	failure.Fix = cmp.Or(s.likelyFix(statement, failure.Message), failure.Fix)
	if s.ReadOnly && duckerr.ReadOnly.In(failure.Message) {
		refusal := confine.ReadOnlyRefusal()
		failure.Message, failure.Fix = refusal.Message, refusal.Fix
	}
	if isDuckDBError(err, duckdb.ErrorTypeOutOfMemory) {
		// DuckDB's own advice is about settings that are not the author's to change.
		failure.Message, _, _ = strings.Cut(failure.Message, "\n")
		failure.Fix = "make the query hold less at once, or give it more: fewer slots, a larger worker, or a higher limits.engine_memory"
	}
	failure.Message = strings.TrimSpace(s.originals.Restore(failure.Message))
	return locatedError{failure, err}
}

// likelyFix gives the fix for a name that DuckDB could not find, where there is a likely one.
func (s *session) likelyFix(statement sqltext.Statement, message string) string {
	if duckerr.MissingRelativeFile.In(message) {
		return "a relative path does not start at the workspace; read the file from a storage, as s3:///<key>"
	}
	if s.Partition != nil && s.Managed != nil && replaces(s.Managed) && duckerr.MissingFiles.In(message) {
		return "if this partition's files were deleted, put them back, or add deletes=ignore to the partitioned line to keep its rows"
	}
	table := duckerr.MissingTable.Find(message)
	if table == "" {
		return ""
	}
	if schema := duckerr.MissingSchema.Find(message); schema != "" && !strings.EqualFold(schema, string(assets.Lake)) && !s.databases.names.HasPrefix(statement.Tokens) {
		return fmt.Sprintf("if %s stands for a lake or a data table, attach it first, as in ATTACH 'ducklake://main' AS %[1]s;", schema)
	}
	if !s.databases.namesLake(statement) {
		return "if it is a table of the lake main, write ducklake.main." + table
	}
	return ""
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

package confine

import (
	"regexp"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// writingFunctions change a database although they can be called from a query.
// DuckLake's have two names: one with its prefix, and one after a lake's alias.
var writingFunctions = []string{
	"add_data_files", "cleanup_old_files", "delete_orphaned_files", "expire_snapshots", "flush_inlined_data",
	"merge_adjacent_files", "rewrite_data_files", "set_option", "ducklake_commit",
	"postgres_execute", "mysql_execute", "checkpoint", "force_checkpoint",
}

// outputSetting matches the names of DuckDB's settings that say where it writes its logs, profiles and scratch files.
var outputSetting = regexp.MustCompile(`(?i)_output$|_directory$|^log_|logging`)

// CallsWritingFunction reports whether a statement writes through a function, as even a query can.
func CallsWritingFunction(statement sqltext.Statement) bool {
	return slices.ContainsFunc(statement.Tokens.Calls(), func(call sqltext.Token) bool {
		return call.IsNamed(writingFunctions...) || slices.Contains(writingFunctions, strings.TrimPrefix(strings.ToLower(call.Value()), "ducklake_"))
	})
}

func namesOutputFile(statement sqltext.Statement) bool {
	return !statement.IsQuery() && statement.Tokens.Has("SET", "PRAGMA") &&
		slices.ContainsFunc(statement.Tokens, func(t sqltext.Token) bool { return t.IsName() && outputSetting.MatchString(t.Value()) })
}

// CheckReadOnly refuses the changes that a read-only transaction does not stop.
func CheckReadOnly(statement sqltext.Statement) error {
	tokens := statement.Tokens
	changes := CallsWritingFunction(statement) || statement.Mentions("import_database", "copy_database", "enable_logging", "enable_profiling") ||
		tokens.At(0).Is("EXPORT", "IMPORT") || namesOutputFile(statement)
	for i, token := range tokens {
		// These run text as SQL, or pass it to a catalog.
		hides := token.IsNamed("query", "json_execute_serialized_sql") && tokens.At(i+1).Is("(")
		changes = changes || hides || tokens.At(i-1).Is("(") && strings.HasPrefix(strings.ToLower(token.Value()), "__ducklake_metadata") && token.Kind == sqltext.String
	}
	// A COPY may follow EXPLAIN ANALYZE or PREPARE.
	if start := slices.IndexFunc(tokens, func(t sqltext.Token) bool { return t.Is("COPY") }); start >= 0 && !statement.IsQuery() {
		_, written := sqltext.Statement{Tokens: tokens[start:]}.CopyFile()
		changes = changes || written
	}
	// To attach a file that is missing would create it.
	if attach, ok := sqltext.ParseAttach(statement); ok && attach.Kind == "" && attach.Target.Value() != ":memory:" {
		_, readOnly := attach.Option("READ_ONLY")
		changes = changes || !readOnly
	}
	if changes {
		return ReadOnlyRefusal()
	}
	return nil
}

// ReadOnlyRefusal is the error for any change in a read-only query.
func ReadOnlyRefusal() *diagnostic.Diagnostic {
	return diagnostic.ScriptError.New("this statement would change data, and the query is read-only without --write").WithFix("add --write to allow changes")
}

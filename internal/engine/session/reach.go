package session

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// writingFunctions change a database although they can be called from a query.
// DuckLake's have two names: one with its prefix, and one after a lake's alias.
var writingFunctions = []string{
	"add_data_files", "cleanup_old_files", "delete_orphaned_files", "expire_snapshots", "flush_inlined_data",
	"merge_adjacent_files", "rewrite_data_files", "set_option", "ducklake_commit",
	"postgres_execute", "mysql_execute", "checkpoint", "force_checkpoint",
}

// readingVerbs begin the statements, other than queries, that write no database.
var readingVerbs = []string{
	"ATTACH", "DETACH", "USE", "SET", "RESET", "INSTALL", "LOAD", "FORCE", "DESCRIBE", "DESC", "SHOW", "SUMMARIZE",
	"PREPARE", "DEALLOCATE", "EXPORT",
}

// reach is what a statement may write. It errs towards too much, which costs
// only a lock, because a lake write that was missed would go unguarded.
type reach struct {
	lakes []*attachment
	// elsewhere covers any database that is neither a lake nor temporary.
	elsewhere bool
	deletes   bool
}

func (r *reach) add(other reach) {
	for _, a := range other.lakes {
		if !slices.Contains(r.lakes, a) {
			r.lakes = append(r.lakes, a)
		}
	}
	r.elsewhere, r.deletes = r.elsewhere || other.elsewhere, r.deletes || other.deletes
}

func (s *session) reachOf(statement sqltext.Statement) reach {
	verb := statement.Verb()
	if !callsWritingFunction(statement) {
		if statement.IsQuery() || slices.Contains(readingVerbs, verb) || verb == "CREATE" && statement.IsSetup() || copyDestination(statement) >= 0 {
			return reach{}
		}
		if database := s.databaseOf(writtenName(statement)); database != "" {
			r := reach{deletes: verb != "CREATE" && verb != "COPY" && (verb != "INSERT" || mentions(statement, "conflict", "replace"))}
			if a := s.attached[database]; a == nil {
				r.elsewhere = true
			} else if !a.readOnly {
				r.lakes = []*attachment{a}
			}
			return r
		}
	}
	anything := reach{elsewhere: true, deletes: true}
	for _, alias := range slices.Sorted(maps.Keys(s.attached)) {
		if a := s.attached[alias]; !a.readOnly {
			anything.lakes = append(anything.lakes, a)
		}
	}
	return anything
}

// databaseOf gives the lower-case alias of the database in which a name resolves,
// or nothing if that is in doubt.
func (s *session) databaseOf(name []string) string {
	if len(name) == 0 {
		return ""
	}
	first := strings.ToLower(name[0])
	switch {
	case len(name) > 2 && first == string(assets.Lake) && !s.ownsLakeName:
		if l, err := s.reachLake(name[1]); err == nil {
			return strings.ToLower(l.Alias)
		}
		return ""
	case len(name) > 2, len(name) == 2 && s.attached[first] != nil:
		return first
	case len(name) == 2 && s.traces.databases && s.attached[s.current] != nil:
		return "" // It is a schema of the lake, or something else that the script attached.
	}
	return s.current
}

// writtenName gives the name of what a statement creates, changes or drops, if that is plain to see.
func writtenName(statement sqltext.Statement) []string {
	tokens, i := statement.Tokens, 0
	if tokens.At(0).Is("WITH") {
		_, i = tokens.With(0)
	}
	skip := func(words ...string) (skipped bool) {
		for ; tokens.At(i).Is(words...); i++ {
			skipped = true
		}
		return skipped
	}
	switch {
	case skip("CREATE", "DROP", "ALTER"):
		skip("OR", "REPLACE")
		if !tokens.At(i).Is("TABLE", "VIEW", "SCHEMA", "MACRO", "FUNCTION") {
			return nil
		}
		i++
		skip("IF", "NOT", "EXISTS")
	case skip("INSERT", "MERGE"):
		skip("OR", "REPLACE", "IGNORE")
		skip("INTO")
	case skip("DELETE", "TRUNCATE"):
		skip("FROM", "TABLE")
	case skip("UPDATE"), skip("COPY") && !tokens.At(i).Is("FROM"):
	default:
		return nil
	}
	name, _ := tokens.Name(i)
	return name
}

// copyDestination gives the index of the token after the TO of a COPY to a file, or -1.
func copyDestination(statement sqltext.Statement) int {
	tokens := statement.Tokens
	for i := 1; tokens.At(0).Is("COPY") && i < len(tokens) && !tokens[i].Is("FROM"); i = tokens.Skip(i) {
		if tokens[i].Is("TO") {
			return i + 1
		}
	}
	return -1
}

func callsWritingFunction(statement sqltext.Statement) bool {
	for i, token := range statement.Tokens {
		if !token.IsName() || !statement.Tokens.At(i+1).Is("(") {
			continue
		}
		name := strings.ToLower(token.Value())
		if slices.Contains(writingFunctions, name) || slices.Contains(writingFunctions, strings.TrimPrefix(name, "ducklake_")) {
			return true
		}
	}
	return false
}

// isPlainQuery reports whether a statement can stand as a subquery, and be run twice.
func isPlainQuery(statement sqltext.Statement) bool {
	return statement.IsQuery() && !callsWritingFunction(statement)
}

// outputSetting matches the names of DuckDB's settings that say where it writes its logs, profiles and scratch files.
var outputSetting = regexp.MustCompile(`(?i)_output$|_directory$|^log_|logging`)

func namesOutputFile(statement sqltext.Statement) bool {
	return !statement.IsQuery() && slices.ContainsFunc(statement.Tokens, func(t sqltext.Token) bool { return t.Is("SET", "PRAGMA") }) &&
		slices.ContainsFunc(statement.Tokens, func(t sqltext.Token) bool { return t.IsName() && outputSetting.MatchString(t.Value()) })
}

// refuseChange refuses the changes that a read-only transaction does not stop.
func refuseChange(statement sqltext.Statement) error {
	tokens := statement.Tokens
	changes := callsWritingFunction(statement) || mentions(statement, "import_database", "copy_database", "enable_logging", "enable_profiling") ||
		tokens.At(0).Is("EXPORT", "IMPORT") || namesOutputFile(statement)
	for i, token := range tokens {
		// These run text as SQL, or pass it to a catalog.
		hides := token.IsName() && tokens.At(i+1).Is("(") && slices.Contains([]string{"query", "json_execute_serialized_sql"}, strings.ToLower(token.Value()))
		changes = changes || hides || tokens.At(i-1).Is("(") && strings.HasPrefix(strings.ToLower(token.Value()), "__ducklake_metadata") && token.Kind == sqltext.String
	}
	// A COPY may follow EXPLAIN ANALYZE or PREPARE.
	if start := slices.IndexFunc(tokens, func(t sqltext.Token) bool { return t.Is("COPY") }); start >= 0 && !statement.IsQuery() {
		changes = changes || copyDestination(sqltext.Statement{Tokens: tokens[start:]}) >= 0
	}
	// To attach a file that is missing would create it.
	if attach, ok := sqltext.ParseAttach(statement); ok && attach.Kind == "" && attach.Target.Value() != ":memory:" {
		_, readOnly := attach.Option("READ_ONLY")
		changes = changes || !readOnly
	}
	if changes {
		return readOnlyFailure()
	}
	return nil
}

func readOnlyFailure() *diagnostic.Diagnostic {
	return diagnostic.ScriptError.New("this statement would change data, and the query is read-only without --write").WithFix("add --write to allow changes")
}

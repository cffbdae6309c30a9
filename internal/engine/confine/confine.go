// Package confine refuses the statements that a query through a server, or a read-only one, must not run.
// It covers what DuckDB's own settings and read-only transactions let through.
package confine

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"unicode"

	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/engine/rewrite"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// harmlessFunctions are the table functions that a confined query may call with any argument.
var harmlessFunctions = []string{
	"range", "generate_series", "unnest", "repeat", "repeat_row", "summary", "json_each", "json_tree", "pg_timezone_names",
	"duckdb_columns", "duckdb_constraints", "duckdb_functions", "duckdb_keywords", "duckdb_schemas", "duckdb_tables", "duckdb_types", "duckdb_views",
	"pragma_table_info", "pragma_version", "ducklake_snapshots", "ducklake_current_snapshot", "ducklake_list_files", "ducklake_table_info",
	"ducklake_table_changes", "ducklake_table_insertions", "ducklake_table_deletions",
}

var confinedVerbs = []string{
	"DESCRIBE", "DESC", "SHOW", "SUMMARIZE", "EXPLAIN", "USE", "DETACH", "ATTACH", "SET", "RESET", "CALL", "COMMENT",
	"CREATE", "DROP", "ALTER", "INSERT", "UPDATE", "DELETE", "MERGE", "TRUNCATE", "COPY", "WITH",
}

// Refusal says what a confined query cannot do.
func Refusal(line int, what string) error {
	return diagnostic.ScriptError.New("a query through a server reaches only the lakes and the storages, so it cannot " + what).WithLine(line).
		WithFix("name a lake's table or a literal s3:// path, or do this in a script")
}

// Guard checks the statements of one confined query.
type Guard struct {
	// TableFunctions are all that DuckDB has.
	TableFunctions []string
	Arguments      rewrite.Arguments
}

// Check refuses what DuckDB's own confinement lets through: the catalogs' databases, credentials, and S3 paths that name another server.
func (g Guard) Check(statement sqltext.Statement) error {
	tokens := statement.Tokens
	if tokens.At(0).Is("EXPLAIN") {
		rest := tokens.SkipWords(1, "ANALYZE", "ANALYSE", "VERBOSE")
		if explained := (sqltext.Statement{Tokens: tokens[rest:]}); len(explained.Tokens) == 0 || tokens.At(rest).Is("(") || !explained.IsQuery() {
			return Refusal(statement.Line, "explain anything but a plain query")
		}
	}
	copied, _ := statement.CopyFile()
	attach, _ := sqltext.ParseAttach(statement)
	switch verb := statement.Verb(); {
	case !statement.IsQuery() && !slices.Contains(confinedVerbs, verb),
		verb == "ATTACH" && (attach.Kind != assets.Lake || len(attach.Options) > 0),
		(verb == "SET" || verb == "RESET") && !tokens.At(1).Is("VARIABLE", "TimeZone"),
		verb == "ALTER" && tokens.At(1).Is("DATABASE"), verb == "COPY" && tokens.At(1).Is("FROM"), !statement.IsQuery() && statement.Create().Kind.Is("SECRET"):
		return Refusal(statement.Line, "run this "+verb)
	case verb == "COPY" && g.Arguments.URI(tokens.At(copied)) == "":
		return Refusal(statement.Line, "copy with this path")
	}
	for i, token := range tokens {
		if what := g.forbiddenAt(tokens, i); what != "" {
			return Refusal(token.Line, what)
		}
	}
	return nil
}

func (g Guard) forbiddenAt(tokens sqltext.Tokens, i int) string {
	token := tokens[i]
	text := strings.ToLower(cmp.Or(g.Arguments.URI(token), token.Value()))
	switch {
	// DuckDB reads these differently from the tokenizer, or joins them to their neighbours.
	case token.Kind == sqltext.Word && strings.ContainsFunc(text, func(r rune) bool { return unicode.Is(unicode.Cf, r) }),
		token.Kind == sqltext.String && (tokens.At(i+1).Kind == sqltext.String && i+1 < len(tokens) || strings.ContainsAny(token.Text[:1], "eE") && strings.Contains(token.Text, `\`)),
		token.Is("U") && tokens.At(i+1).Is("&") && tokens.At(i+1).Offset == token.End():
		return "use escapes, invisible characters or adjacent strings"
	case strings.Contains(text, "__ducklake_metadata"), text == "duckdb_databases", text == "pragma_database_list", text == "duckdb_logs":
		return "read " + token.Value()
	case text == "json_serialize_plan":
		// It binds text as SQL, which opens the files that it names.
		return "call " + text
	case namesServer(text), strings.HasPrefix(text, engine.ObjectScheme) && strings.Contains(text, "/.."):
		return "use this path"
	case !token.IsName() || !tokens.At(i+1).Is("(") || !slices.Contains(g.TableFunctions, text) || slices.Contains(harmlessFunctions, text):
		return ""
	case text == "histogram" && !startsTableReference(tokens, i):
		// It is also an aggregate.
		return ""
	case !strings.HasPrefix(text, "read_") && !strings.HasPrefix(text, "parquet_") && text != "glob" && text != "sniff_csv" || text == "read_duckdb":
		return "call " + text
	case !g.namesObjects(tokens[i+2:]):
		return fmt.Sprintf("give %s this path", text)
	}
	return ""
}

// startsTableReference errs towards yes: it is true of anything after a FROM of the same depth, until the clause ends.
func startsTableReference(tokens sqltext.Tokens, i int) bool {
	for depth := 0; i >= 0; i-- {
		switch token := tokens[i]; {
		case token.Is(")"):
			depth++
		case token.Is("("):
			depth = max(depth-1, 0)
		case depth == 0 && token.Is("SELECT", "HAVING") && !tokens.At(i-1).Is("AS", "."):
			return false
		case depth == 0 && token.Is("FROM", "JOIN"):
			return true
		}
	}
	return true
}

// namesServer finds the parameter by which a path chooses its own S3 server, however it is escaped.
func namesServer(text string) bool {
	for field := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == '?' || r == '&' || r == '=' }) {
		if plain, _ := url.QueryUnescape(field); strings.EqualFold(plain, "s3_endpoint") {
			return true
		}
	}
	return false
}

// namesObjects reports whether a call's first argument is an s3:// path in plain sight, or a list of them.
func (g Guard) namesObjects(arguments sqltext.Tokens) bool {
	isObject := func(i int) bool {
		return arguments.At(i).Kind != sqltext.QuotedName && g.Arguments.URI(arguments.At(i)) != ""
	}
	if !arguments.At(0).Is("[") {
		return isObject(0) && arguments.At(1).Is(",", ")")
	}
	i := 1
	for isObject(i) && arguments.At(i+1).Is(",") {
		i += 2
	}
	return isObject(i) && arguments.At(i+1).Is("]") && arguments.At(i+2).Is(",", ")")
}

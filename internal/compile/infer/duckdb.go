package infer

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	_ "github.com/duckdb/duckdb-go/v2" // the "duckdb" driver

	"github.com/millrace/millrace/internal/engine/sandbox"
	"github.com/millrace/millrace/internal/sql/duckerr"
	"github.com/millrace/millrace/internal/sql/resolve"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
)

const (
	// skipTree goes before each statement. json_serialize_sql parses all of its text and then gives up
	// at the first statement that is no SELECT, so this saves building a tree that nobody reads.
	skipTree = "CHECKPOINT;"
	// parseSeconds bounds one check, with its wait for an engine.
	parseSeconds = 60
	// parseBytes is about how much text the parser gets at once, so that a whole workspace need not fit in its memory.
	parseBytes = 256 << 10
)

// CheckSyntax asks DuckDB's parser about each script, and returns the faults of each, without File or Script.
// The scripts are passed as values and never prepared or run.
func CheckSyntax(sources []string) ([][]diagnostic.Diagnostic, error) {
	var (
		owners     []int
		statements []sqltext.Statement
		texts      []string
	)
	for i, source := range sources {
		split, err := sqltext.Split(source)
		if err != nil {
			continue // an unclosed token is among the script's own Facts.Problems
		}
		names := resolve.Scope{}.New(split)
		for _, statement := range split {
			owners, statements, texts = append(owners, i), append(statements, statement), append(texts, skipTree+parsable(names, statement))
		}
	}
	problems := make([][]diagnostic.Diagnostic, len(sources))
	if len(texts) == 0 {
		return problems, nil
	}
	results, err := parse(texts)
	if err != nil {
		return nil, fmt.Errorf("ask DuckDB's parser: %w", err)
	}
	for i, result := range results {
		if result.Type == "parser" {
			problems[owners[i]] = append(problems[owners[i]], result.problem(statements[i].Line, texts[i]))
		}
	}
	return problems, nil
}

// parsable rewrites the two things that Millrace adds to DuckDB's syntax.
func parsable(names *resolve.Resolver, statement sqltext.Statement) string {
	var edits []sqltext.Edit
	tokens := statement.Tokens
	for i := range tokens {
		if tokens.IsPartition(i) {
			edits = append(edits, tokens[i:i+3].Replace(sqltext.QuoteString(assets.PartitionToken)))
		}
	}
	// With a schema, ducklake.<lake>.<schema>.<table> has a part more than DuckDB allows.
	for _, prefix := range names.Prefixes(tokens) {
		edits = append(edits, prefix.Tokens.Replace(`"lake"`))
	}
	return strings.ToValidUTF8(statement.Apply(edits), "?")
}

// parseResult is the answer of json_serialize_sql.
type parseResult struct {
	Type    string `json:"error_type"`
	Message string `json:"error_message"`
	// Position counts characters, not bytes.
	Position string `json:"position"`
}

func parse(texts []string) (results []parseResult, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), parseSeconds*time.Second)
	defer cancel()
	engine, err := sandbox.Open(ctx)
	if err != nil {
		return nil, err
	}
	defer engine.Close()
	const query = `SELECT to_json(list_transform(from_json($1::VARCHAR, '["VARCHAR"]'), lambda text: json_serialize_sql(text)))::VARCHAR`
	for len(texts) > 0 {
		count := 0
		for size := 0; count < len(texts) && size < parseBytes; count++ {
			size += len(texts[count])
		}
		list, _ := json.Marshal(texts[:count]) // Any text can be encoded.
		rows, err := engine.Query(ctx, query, string(list))
		var some []parseResult
		if err == nil {
			err = json.Unmarshal([]byte(rows[0][0]), &some)
		}
		if err != nil {
			return nil, err
		}
		results, texts = append(results, some...), texts[count:]
	}
	return results, nil
}

func (v parseResult) problem(firstLine int, text string) diagnostic.Diagnostic {
	line := firstLine
	if position, err := strconv.Atoi(v.Position); err == nil && position > 0 {
		characters := []rune(text)
		line += strings.Count(string(characters[:min(position, len(characters))]), "\n")
	}
	cause, _, _ := strings.Cut(v.Message, "\n")
	fix := "correct the SQL here or just before; look for a misspelt keyword, or a missing comma, bracket or semicolon"
	if duckerr.EndOfInput.In(cause) {
		fix = "finish the statement; look for a bracket that is never closed"
	}
	return diagnostic.Diagnostic{Code: diagnostic.InvalidDefinition, Line: line, Severity: diagnostic.Error, Message: "SQL error: " + cause, Fix: fix}
}

// Aggregates lists DuckDB's aggregate functions, in lower case.
var Aggregates = sync.OnceValues(func() ([]string, error) { return listFunctions("function_type = 'aggregate'") })

// BuiltIn returns those of the lower-case names that are functions of DuckDB.
func BuiltIn(names []string) ([]string, error) {
	if len(names) == 0 {
		return nil, nil
	}
	all, err := listFunctions("true")
	return slices.DeleteFunc(append(all, sqltext.PartitionMacro), func(name string) bool { return !slices.Contains(names, name) }), err
}

// listFunctions opens DuckDB in this process, which is safe because it is never given a user's text.
func listFunctions(condition string) ([]string, error) {
	db, err := sql.Open("duckdb", "?threads=1&enable_external_access=false&autoinstall_known_extensions=false&autoload_known_extensions=false")
	if err != nil {
		return nil, err
	}
	defer db.Close()
	var all string
	err = db.QueryRow("SELECT string_agg(DISTINCT lower(function_name), ' ') FROM duckdb_functions() WHERE " + condition).Scan(&all)
	return strings.Fields(all), err
}

package rewrite

import (
	"strings"

	"github.com/millrace/millrace/internal/sql/sqltext"
)

// objectUse is what a statement does with an s3:// URI.
type objectUse int

const (
	// asData is a value that DuckDB does not open.
	asData objectUse = iota
	// asPath is a file's name, or a part of one, that DuckDB may read or write.
	asPath
	// asRead is the whole name of a file that is read.
	asRead
	// asPlainRead is the whole name of a file that is read at once, and whose name is not shown.
	asPlainRead
)

// showFileNames are the functions and columns whose results hold the names of files.
var showFileNames = []string{
	"filename", "glob", "read_text", "read_blob", "sniff_csv", "store_rejects", "rejects_table", "rejects_scan",
	"parquet_metadata", "parquet_schema", "parquet_file_metadata", "parquet_kv_metadata", "parquet_full_metadata",
}

// useOf judges the URI at token i by where it stands.
func useOf(statement sqltext.Statement, i int) objectUse {
	tokens := statement.Tokens
	read := asPlainRead
	if statement.Mentions(showFileNames...) || RunsLater(statement) {
		read = asRead
	}
	if at, written := statement.CopyFile(); written && i >= at {
		return asPath
	}
	if IsTableName(tokens, i) {
		return read
	}
	if tokens[i].Kind == sqltext.QuotedName {
		return asData
	}
	for open := tokens.Enclosing(i); open >= 0; open = tokens.Enclosing(open) {
		switch {
		case !tokens[open].Is("("):
		case isReader(tokens.At(open - 1)):
			if isFirstArgument(tokens, open, i) {
				return read
			}
			return asPath
		case tokens.At(open-1).IsName() && !tokens.At(open-1).Is("unnest", "VALUES", "LATERAL") && IsTableName(tokens, open-1):
			return asPath // A table macro may open it.
		}
	}
	switch {
	case tokens.At(0).Is("SET", "ATTACH", "EXPORT", "IMPORT", "CALL", "EXECUTE", "PRAGMA"), statement.Create().IsMacro():
		return asPath
	case tokens.At(i-2).Is("filename") && !tokens.At(i-1).Is(","), tokens.At(i-2).Is("filename") && tokens.At(i-3).Is("("):
		return asPath // It is compared with a name that the endpoint gave.
	}
	return asData
}

// RunsLater is true of a statement whose SQL is stored and run later.
func RunsLater(statement sqltext.Statement) bool {
	return statement.Create().Kind.Is("VIEW") && !statement.IsSetup() || statement.Create().IsMacro()
}

// IsTableName reports whether token i stands where a table does.
func IsTableName(tokens sqltext.Tokens, i int) bool {
	before := tokens.At(i - 1)
	if !before.Is(",") {
		return before.Is("JOIN", "DESCRIBE", "SUMMARIZE", "TABLE", "PIVOT", "UNPIVOT") || before.Is("FROM") && !tokens.At(i-2).Is("DISTINCT") ||
			before.Is("USING") && tokens.At(0).Is("MERGE", "DELETE", "WITH")
	}
	// After a comma, it depends on the clause.
	inFrom := false
	for j := tokens.Enclosing(i) + 1; j < i; j = tokens.Skip(j) {
		if tokens[j].Is("FROM", "SELECT", "WHERE", "GROUP", "ORDER", "HAVING", "QUALIFY", "SET", "RETURNING", "VALUES") {
			inFrom = tokens[j].Is("FROM") && !tokens.At(j-1).Is("DISTINCT")
		}
	}
	return inFrom
}

func isReader(function sqltext.Token) bool {
	name := strings.ToLower(function.Value())
	return function.IsName() && (strings.HasPrefix(name, "read_") || strings.HasPrefix(name, "parquet_") ||
		strings.HasSuffix(name, "_scan") || function.IsNamed("glob", "sniff_csv", "st_read"))
}

// isFirstArgument reports whether token i is the whole first argument of the call
// that opens at open, or a whole element of the list that is.
func isFirstArgument(tokens sqltext.Tokens, open, i int) bool {
	if i == open+1 {
		return tokens.At(i+1).Is(",", ")")
	}
	list := open + 1
	return tokens[list].Is("[") && tokens.Enclosing(i) == list && tokens.At(tokens.Skip(list)).Is(",", ")") &&
		tokens[i-1].Is("[", ",") && tokens.At(i+1).Is(",", "]")
}

package session

import (
	"slices"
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

// nameRevealers are the functions and columns whose results hold the names of files.
var nameRevealers = []string{
	"filename", "glob", "read_text", "read_blob", "sniff_csv", "store_rejects", "rejects_table", "rejects_scan",
	"parquet_metadata", "parquet_schema", "parquet_file_metadata", "parquet_kv_metadata", "parquet_full_metadata",
}

// useOf judges the URI at token i by where it stands.
func useOf(statement sqltext.Statement, i int) objectUse {
	tokens := statement.Tokens
	read := asPlainRead
	if mentions(statement, nameRevealers...) || keepsItsText(statement) {
		read = asRead
	}
	if copied := copyDestination(statement); copied >= 0 && i >= copied {
		return asPath
	}
	if isTableName(tokens, i) {
		return read
	}
	if tokens[i].Kind == sqltext.QuotedName {
		return asData
	}
	for open := enclosing(tokens, i); open >= 0; open = enclosing(tokens, open) {
		switch {
		case !tokens[open].Is("("):
		case isReader(tokens.At(open - 1)):
			if isFirstArgument(tokens, open, i) {
				return read
			}
			return asPath
		case tokens.At(open-1).IsName() && !tokens.At(open-1).Is("unnest", "VALUES", "LATERAL") && isTableName(tokens, open-1):
			return asPath // A table macro may open it.
		}
	}
	switch {
	case tokens.At(0).Is("SET", "ATTACH", "EXPORT", "IMPORT", "CALL", "EXECUTE", "PRAGMA"), definesMacro(statement):
		return asPath
	case tokens.At(i-2).Is("filename") && !tokens.At(i-1).Is(","), tokens.At(i-2).Is("filename") && tokens.At(i-3).Is("("):
		return asPath // It is compared with a name that the endpoint gave.
	}
	return asData
}

// keepsItsText is true of a statement whose SQL is stored and run later.
func keepsItsText(statement sqltext.Statement) bool {
	return creates(statement, "VIEW") && !statement.IsSetup() || definesMacro(statement)
}

func definesMacro(statement sqltext.Statement) bool { return creates(statement, "MACRO", "FUNCTION") }

func creates(statement sqltext.Statement, kinds ...string) bool {
	tokens, i := statement.Tokens, 1
	for tokens.At(i).Is("OR", "REPLACE", "TEMP", "TEMPORARY", "PERSISTENT") {
		i++
	}
	return tokens.At(0).Is("CREATE") && tokens.At(i).Is(kinds...)
}

// isTableName reports whether token i stands where a table does.
func isTableName(tokens sqltext.Tokens, i int) bool {
	before := tokens.At(i - 1)
	if !before.Is(",") {
		return before.Is("JOIN", "DESCRIBE", "SUMMARIZE", "TABLE", "PIVOT", "UNPIVOT") || before.Is("FROM") && !tokens.At(i-2).Is("DISTINCT") ||
			before.Is("USING") && tokens.At(0).Is("MERGE", "DELETE", "WITH")
	}
	// After a comma, it depends on the clause.
	inFrom := false
	for j := enclosing(tokens, i) + 1; j < i; j = tokens.Skip(j) {
		if tokens[j].Is("FROM", "SELECT", "WHERE", "GROUP", "ORDER", "HAVING", "QUALIFY", "SET", "RETURNING", "VALUES") {
			inFrom = tokens[j].Is("FROM") && !tokens.At(j-1).Is("DISTINCT")
		}
	}
	return inFrom
}

func isReader(function sqltext.Token) bool {
	name := strings.ToLower(function.Value())
	return function.IsName() && (strings.HasPrefix(name, "read_") || strings.HasPrefix(name, "parquet_") ||
		strings.HasSuffix(name, "_scan") || slices.Contains([]string{"glob", "sniff_csv", "st_read"}, name))
}

// isFirstArgument reports whether token i is the whole first argument of the call
// that opens at open, or a whole element of the list that is.
func isFirstArgument(tokens sqltext.Tokens, open, i int) bool {
	if i == open+1 {
		return tokens.At(i+1).Is(",", ")")
	}
	list := open + 1
	return tokens[list].Is("[") && enclosing(tokens, i) == list && tokens.At(tokens.Skip(list)).Is(",", ")") &&
		tokens[i-1].Is("[", ",") && tokens.At(i+1).Is(",", "]")
}

// enclosing gives the index of the innermost bracket that is open at token i, or -1.
func enclosing(tokens sqltext.Tokens, i int) int {
	depth := 0
	for i--; i >= 0; i-- {
		switch {
		case tokens[i].Is(")", "]", "}"):
			depth++
		case tokens[i].Is("(", "[", "{"):
			if depth == 0 {
				return i
			}
			depth--
		}
	}
	return -1
}

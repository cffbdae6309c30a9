package intake

import (
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/sql/sqltext"
)

const (
	readCSV     = "read_csv"
	readJSON    = "read_json"
	readXLSX    = "read_xlsx"
	readLines   = "read_ndjson"
	readParquet = "read_parquet"
)

// readers maps the functions that detect a format to the one that is called in their place.
var readers = map[string]string{
	readCSV: readCSV, "read_csv_auto": readCSV, readXLSX: readXLSX, readParquet: readParquet, "parquet_scan": readParquet,
	readJSON: readJSON, "read_json_auto": readJSON, readLines: readLines, "read_ndjson_auto": readLines,
}

var readersBySuffix = map[string]string{
	".csv": readCSV, ".tsv": readCSV, ".json": readJSON, ".jsonl": readJSON, ".ndjson": readJSON, ".xlsx": readXLSX, ".parquet": readParquet,
}

// afterTable are the words that may follow a table, and are not its alias.
var afterTable = strings.Fields(`WHERE GROUP HAVING WINDOW QUALIFY ORDER LIMIT OFFSET FETCH SELECT UNION EXCEPT INTERSECT ON USING RETURNING WHEN
	JOIN INNER LEFT RIGHT FULL CROSS NATURAL POSITIONAL ASOF SEMI ANTI PIVOT UNPIVOT TABLESAMPLE WITH`)

// Call is a place where a statement reads files whose format DuckDB would detect.
type Call struct {
	// Start and End are offsets in the script.
	Start, End int
	// Source is the expression that names the files.
	Source sqltext.Tokens

	function string
	options  options
	// before and after go around what stands in for the call, so that the statement still parses and the table keeps its name.
	before, after string
	// usesFilename and usesFileIndex say that the statement may refer to those columns, which DuckDB adds unasked.
	usesFilename, usesFileIndex bool
}

// Arguments gives the value of a $name.
type Arguments func(name string) any

// ReaderOf gives the function with which DuckDB reads a file that is named as a table, if there is one.
func ReaderOf(name string) string {
	return readersBySuffix[path.Ext(strings.TrimSuffix(strings.TrimSuffix(strings.ToLower(name), ".gz"), ".zst"))]
}

// CallAt reads the call of a reader whose name is token i. It passes over one with an option that is computed.
func CallAt(tokens sqltext.Tokens, i int, arguments Arguments) (Call, bool) {
	if !tokens[i].IsName() || !tokens.At(i+1).Is("(") || tokens.At(i-1).Is(".", "CALL") {
		return Call{}, false
	}
	function := readers[strings.ToLower(tokens[i].Value())]
	if function == "" {
		return Call{}, false
	}
	end := tokens.Skip(i + 1)
	if end < i+4 || !tokens[end-1].Is(")") {
		return Call{}, false
	}
	parts := tokens[i+2 : end-1].SplitCommas()
	options, known := parseOptions(parts[1:], arguments)
	call := Call{
		Start: tokens[i].Offset, End: tokens[end-1].End(), Source: parts[0],
		function: function, options: options, usesFilename: uses(tokens, "filename"), usesFileIndex: uses(tokens, "file_index"),
	}
	return call, known && len(call.Source) > 0
}

// TableAt gives the call that DuckDB makes for the file that token i names as a table.
func TableAt(tokens sqltext.Tokens, i int, name string) (Call, bool) {
	call := Call{
		Start: tokens[i].Offset, End: tokens[i].End(), Source: tokens[i : i+1],
		function: readers[ReaderOf(name)], options: options{}, usesFilename: uses(tokens, "filename"), usesFileIndex: uses(tokens, "file_index"),
	}
	switch next := tokens.At(i + 1); {
	case tokens.At(i-1).Is("DESCRIBE", "SUMMARIZE"):
		call.before = "FROM "
	case tokens.At(i - 1).Is("TABLE"):
		return Call{}, false
	case (!next.IsName() || next.Is(afterTable...)) && !tokens.At(i-2).Is(":") && !strings.ContainsAny(name, "*?["):
		if stem, _, _ := strings.Cut(path.Base(name), "."); stem != "" {
			call.after = " AS " + sqltext.QuoteName(stem)
		}
	}
	return call, call.function != ""
}

// StoresTypes reports whether the files have a schema, so that no type of theirs is a guess.
func (c Call) StoresTypes() bool { return c.function == readParquet }

// Identity is the same for calls that read the same columns of the same files.
func (c Call) Identity() string {
	shaping := maps.Clone(c.options)
	shaping.remove("types", "filename", "ignore_errors", "union_by_name")
	parts := []string{c.function, shaping.sql()}
	for _, token := range c.Source {
		parts = append(parts, token.Text)
	}
	return strings.Join(parts, " ")
}

// Replace gives the edit that puts a table expression in the place of the call.
func (c Call) Replace(table string) sqltext.Edit {
	return sqltext.Edit{Start: c.Start, End: c.End, Text: c.before + table + c.after}
}

// uses reports whether a statement may refer to a column that it does not name itself.
func uses(tokens sqltext.Tokens, column string) bool {
	i := slices.IndexFunc(tokens, func(t sqltext.Token) bool { return t.IsName() && strings.EqualFold(t.Value(), column) })
	return i >= 0 && !tokens.At(i-1).Is("AS")
}

// Package duckerr holds every pattern over DuckDB's error messages, whose wording may change with any release.
// Its test has the real DuckDB produce each message.
package duckerr

import (
	"regexp"
	"strconv"
	"strings"
)

// Pattern recognises one kind of message.
type Pattern struct{ re *regexp.Regexp }

func pattern(text string) Pattern { return Pattern{regexp.MustCompile(text)} }

// In reports whether the message is of this kind.
func (p Pattern) In(message string) bool { return p.re.MatchString(message) }

// Find returns the name that the pattern captures, or nothing.
func (p Pattern) Find(message string) string {
	if found := p.re.FindStringSubmatch(message); len(found) > 1 {
		return found[1]
	}
	return ""
}

// Remove returns the message without what the pattern matches.
func (p Pattern) Remove(message string) string { return p.re.ReplaceAllString(message, "") }

// Mistakes in a statement.
var (
	// InvalidQuery is an error that comes from a statement's own SQL or values, and not from a catalog or a storage.
	InvalidQuery = pattern(`^(Binder|Catalog|Parser|Conversion|Invalid Input|Out of Range|Mismatch Type) Error`)
	// Binder is any error in matching names and types.
	Binder = pattern(`^Binder Error`)
	// Unbound is an error that other names or types might avoid.
	Unbound = pattern(`^(Binder|Conversion|Mismatch Type) Error`)
	// AmbiguousColumn captures a name that two tables of a join have.
	AmbiguousColumn = pattern(`^Binder Error: Ambiguous reference to column name "([^"]+)"`)
	EndOfInput      = pattern(`end of input`)
	// WrongName is a column or an alias that is missing or ambiguous, whatever the columns' types.
	WrongName = pattern(`^Binder Error: (Referenced column|(Table|Values list) .* does not have a column|Column .* (in \w+ list not found|does not exist on)|Ambiguous reference|Referenced update column|Referenced table .* not found)`)
	// WrongField is a field that a struct lacks.
	WrongField = pattern(`^Binder Error: Could not find key "[^\n]*" in struct`)
	// WrongUse is a function, a macro or a grouping that does not fit.
	WrongUse = pattern(`^(Binder Error: (No function matches|.* must appear in the GROUP BY|Macro .* does not support)|Catalog Error: (Scalar|Aggregate) Function with name \S+ does not exist)`)
	// VirtualColumn names one of the columns that DuckLake gives every table.
	VirtualColumn    = pattern(`(?i)^[^\n]*"(rowid|snapshot_id|filename|file_row_number|file_index)"`)
	GroupedAggregate = pattern(`GROUP BY clause cannot contain aggregates`)
	NotAggregated    = pattern(`must appear in the GROUP BY`)
	// Suggestion captures the nearest name that DuckDB offers, with its quotes.
	Suggestion = pattern(`(?m)^(?:Candidate (?:bindings|Entries): ?:? ?|Did you mean )("[^"]+")`)
	// SystemSuggestion is the line that offers one of DuckDB's own views for a missing table.
	SystemSuggestion = pattern(`\nDid you mean "(pg_|pragma_|duckdb_|sqlite_|information_schema\.|__ducklake_)[^\n]*`)
)

// Things that are missing. Each pattern captures the name.
var (
	MissingTable        = pattern(`^Catalog Error: Table with name "?(?:[^\s"]+\.)?([^\s"]+)"? does not exist`)
	MissingSchema       = pattern(`^Catalog Error: .* because schema "(\w+)" does not exist`)
	MissingRelativeFile = pattern(`^IO Error: No files found that match the pattern "([^/:"][^:"]*)"`)
	MissingFiles        = pattern(`^IO Error: No files found that match the pattern "([^"]*)"`)
	MissingExtension    = pattern(`(?s)[Ee]xtension.*\bINSTALL (\w+)`)
)

// Refusals by the engine, a catalog or a storage.
var (
	ReadOnly    = pattern(`read-only mode`)
	OutOfMemory = pattern(`(?i)out of memory`)
	SQLiteBusy  = pattern(`database is locked`)
	HTTP        = pattern(`HTTP`)
	// FileGone is a file that a storage does not have.
	FileGone = pattern(`(?s)(IO Error: Cannot open file.*No such file|HTTP Error: .*\b404\b)`)
)

var (
	// excerpt ends an error that DuckDB can place: a line of the statement, and a caret.
	excerpt = pattern(`(?s)\s*\nLINE (\d+): .*\^\s*$`)
	// failedQuery is the SQL that a catalog refused, and then the first line of its reason.
	failedQuery = pattern(`(?s)Failed to execute query "(?:.*": ([^\n]*))?.*`)
	fromExcerpt = pattern(`(?s)\nLINE .*`)
)

// CutExcerpt returns a message without its excerpt, and the line of the statement that it showed, or 0.
func CutExcerpt(message string) (cause string, line int) {
	line, _ = strconv.Atoi(excerpt.Find(message))
	return excerpt.Remove(message), line
}

// WithoutSQL returns a message on one line, without any SQL that it quotes, which may hold values from the rows.
func WithoutSQL(message string) string {
	return strings.Join(strings.Fields(fromExcerpt.Remove(failedQuery.re.ReplaceAllString(message, "$1"))), " ")
}

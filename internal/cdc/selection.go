package cdc

import (
	"regexp"
	"slices"
	"strings"

	"github.com/millrace/millrace/pkg/triggers"
)

// Selection is the part of a CDC trigger file that says which tables and columns are read.
// In a pattern, * stands for any characters of one name and ? for one, and case does not count. A name in double quotes is exact.
type Selection struct {
	// Tables holds names and patterns, as <schema>.<table>.
	Tables []string `json:"tables"`
	// ExcludeTables are [<schema>.]<table>, and ExcludeColumns [[<schema>.]<table>.]<column>. A part that is left out matches any.
	ExcludeTables  []string `json:"exclude_tables"`
	ExcludeColumns []string `json:"exclude_columns"`
	// Resync is auto if a needed resync starts by itself.
	Resync string `json:"resync"`
}

const (
	resyncAuto   = "auto"
	resyncManual = "manual"
)

// Validate adds the faults of these keys.
func (s Selection) Validate(problems *triggers.Problems) {
	check := func(field, form string, entries []string) {
		if slices.ContainsFunc(entries, func(e string) bool { return e == "" || strings.HasPrefix(e, ".") || strings.HasSuffix(e, ".") }) {
			problems.Add(field, field+" has an empty name", "write each as "+form)
		}
	}
	check("tables", "<schema>.<table>", s.Tables)
	check("exclude_tables", "<schema>.<table>", s.ExcludeTables)
	check("exclude_columns", "<schema>.<table>.<column>", s.ExcludeColumns)
	if s.Resync != "" {
		problems.OneOf("resync", s.Resync, resyncAuto, resyncManual)
	}
}

// IsPattern reports whether an entry may stand for more than one name.
func IsPattern(entry string) bool { return strings.ContainsAny(entry, "*?") }

// HasPattern reports whether tables may come and go with no edit of the file.
func (s Selection) HasPattern() bool { return slices.ContainsFunc(s.Tables, IsPattern) }

// Names gives the entries of Tables that are no patterns. The adapter looks each up as its database would.
func (s Selection) Names() []string { return slices.DeleteFunc(slices.Clone(s.Tables), IsPattern) }

// Matches reports whether a pattern takes a table. A pattern with no schema means defaultSchema.
// reserved is Subscriber.Written: no pattern takes those tables, nor a catalog's or the run history's.
func (s Selection) Matches(defaultSchema, schema, table string, reserved []string) bool {
	return slices.ContainsFunc(s.Tables, func(entry string) bool { return IsPattern(entry) && matchesTable(entry, defaultSchema, schema, table) }) &&
		!s.ExcludesTable(schema, table) && !ownTable.MatchString(table) &&
		!slices.ContainsFunc(reserved, func(entry string) bool { return matchesTable(entry, defaultSchema, schema, table) })
}

// MayTake reports whether an entry of Tables may stand for a table, whichever schema is the default.
func (s Selection) MayTake(schema, table string) bool {
	return slices.ContainsFunc(s.Tables, func(entry string) bool { return matchesTable(entry, "*", schema, table) }) && !s.ExcludesTable(schema, table)
}

// ownTable matches the tables of a DuckLake catalog and of Millrace. Each lake commit writes to them, so their mirror would never rest.
var ownTable = regexp.MustCompile(`^(ducklake|_?millrace)_`)

// ExcludesTable reports whether a table is left out, even if Tables names it.
func (s Selection) ExcludesTable(schema, table string) bool {
	return slices.ContainsFunc(s.ExcludeTables, func(entry string) bool { return matchesTable(entry, "*", schema, table) })
}

// ExcludesColumn reports whether a column must not be read or stored.
func (s Selection) ExcludesColumn(schema, table, column string) bool {
	return slices.ContainsFunc(s.ExcludeColumns, func(entry string) bool { return matchesColumn(entry, schema, table, column) })
}

func matchesTable(entry, defaultSchema, schema, table string) bool {
	return matchesName(defaultSchema, schema) && matchesName(entry, table) && !strings.Contains(entry, ".") || matchesSplit(entry, func(before, after string) bool {
		return matchesName(before, schema) && matchesName(after, table)
	})
}

func matchesColumn(entry, schema, table, column string) bool {
	return matchesName(entry, column) || matchesSplit(entry, func(before, after string) bool {
		return matchesName(after, column) && matchesTable(before, "*", schema, table)
	})
}

// matchesSplit tries each dot of an entry as the one between two names, since a name may hold dots too.
func matchesSplit(entry string, matches func(before, after string) bool) bool {
	for i := range len(entry) {
		if entry[i] == '.' && matches(entry[:i], entry[i+1:]) {
			return true
		}
	}
	return false
}

func matchesName(pattern, name string) bool {
	if pattern == `"`+strings.ReplaceAll(name, `"`, `""`)+`"` || strings.EqualFold(pattern, name) {
		return true
	} else if !IsPattern(pattern) {
		return false
	}
	p, n := []rune(strings.ToLower(pattern)), []rune(strings.ToLower(name))
	i, j, star, resume := 0, 0, -1, 0
	for j < len(n) {
		switch {
		case i < len(p) && p[i] == '*':
			star, resume, i = i, j, i+1
		case i < len(p) && (p[i] == '?' || p[i] == n[j]):
			i, j = i+1, j+1
		case star < 0:
			return false
		default:
			resume++
			i, j = star+1, resume
		}
	}
	return strings.Trim(string(p[i:]), "*") == ""
}

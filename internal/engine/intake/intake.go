// Package intake inspects the CSV, JSON and Excel files that a statement is about to read.
//
// DuckDB guesses a file's layout and types from its first rows. This package reads
// the whole file, in flat memory, and then leaves the call alone, gives it options,
// points it at a tidied copy, or refuses. The file itself is never changed.
package intake

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/lake"
)

const (
	// sampledRows is how many rows DuckDB is sure to look at, of the 20,480 that it aims for.
	sampledRows = 20_000
	// longestRecord bounds memory. It is above DuckDB's own limits, unless a script raises those.
	longestRecord = 40 << 20
	// exactDigits is the most digits of a whole number that a lake holds.
	exactDigits = 38
)

// errLeftAlone says that DuckDB is to have the call as it was written, and will report any fault in it.
var errLeftAlone = errors.New("the read cannot be inspected")

// File is one of the files of a call.
type File struct {
	// Name is for messages, and Path is for DuckDB.
	Name, Path string
	// Open may be called more than once. It gives fs.ErrNotExist for a missing file.
	Open func() (io.ReadCloser, error)
}

func (f File) failure(fix, format string, values ...any) error {
	return diagnostic.InvalidData.New(f.Name + " " + fmt.Sprintf(format, values...)).WithFix(fix)
}

// Inspector is what an inspection needs of its engine.
type Inspector struct {
	// Dir is where copies go. It is made when the first is, and the caller removes it.
	Dir     string
	Threads int
	// Texts runs a query of one column, and Describe gives the columns of a table expression.
	Texts    func(ctx context.Context, query string, values ...any) ([]string, error)
	Describe func(ctx context.Context, table string) ([]lake.Column, error)
	// Reject, if set, takes each bad row, one call at a time, and the read goes on without it. Otherwise bad rows refuse the read.
	Reject func(BadRow) error
}

// Plan is how to read a call's files.
type Plan struct {
	// SQL takes the place of the call. If it is empty, the call stays.
	SQL string
	// Notes say what was adjusted, or looks wrong.
	Notes []string
	// Copies maps the path of each copy to its original.
	Copies map[string]File
	// Empty says that the files hold nothing, not even names. NoRows is also true of a lone header.
	Empty, NoRows bool
	// Header has the columns' names in a CSV file, and Blank has the columns without any value.
	Header, Blank []string
	// Rows counts the rows of the files, the bad ones included.
	Rows int64
}

// reading is a call while it is being planned.
type reading struct {
	Inspector
	Plan
	call    Call
	files   []File
	options options
	changed bool
}

// Inspect plans a call's reading of its files. A fault in them has the code diagnostic.InvalidData.
func (in Inspector) Inspect(ctx context.Context, call Call, files []File) (Plan, error) {
	r := &reading{Inspector: in, call: call, files: files, options: maps.Clone(call.options)}
	r.Copies = map[string]File{}
	table, err := r.plan(ctx)
	if errors.Is(err, errLeftAlone) {
		return Plan{}, nil
	}
	if table != "" {
		r.SQL = call.standIn(table)
	}
	return r.Plan, err
}

// plan gives the table expression that stands in for the call, if one must.
func (r *reading) plan(ctx context.Context) (table string, err error) {
	switch r.call.function {
	case readXLSX:
		return r.planWorkbook(ctx)
	case readCSV:
		err = r.planCSV(ctx)
	default:
		err = r.planJSON(ctx)
	}
	if err != nil || !r.changed || r.Empty {
		return "", err
	}
	return r.withOriginalNames()
}

func (r *reading) note(file File, format string, values ...any) {
	r.Notes = append(r.Notes, file.Name+": "+fmt.Sprintf(format, values...))
}

// setDefault sets an option that the script has not.
func (r *reading) setDefault(name string, value any) {
	if !r.options.has(name) {
		r.options[name], r.changed = value, true
	}
}

// removeOptions removes options that have been applied to the copies.
func (r *reading) removeOptions(names ...string) {
	maps.DeleteFunc(r.options, func(name string, _ any) bool { return slices.Contains(names, name) })
}

// each works on several files at once, and gives the error of the first in order.
func (r *reading) each(work func(i int) error) error {
	var group errgroup.Group
	group.SetLimit(max(r.Threads, 2))
	failures := make([]error, len(r.files))
	for i := range r.files {
		group.Go(func() error {
			failures[i] = work(i)
			return failures[i]
		})
	}
	if group.Wait() == nil {
		return nil
	}
	return failures[slices.IndexFunc(failures, func(err error) bool { return err != nil })]
}

// withoutEmpty takes the empty files out of the reading, and gives what was found in the others.
func withoutEmpty[T any](r *reading, found []T, isEmpty func(T) bool) (kept []T) {
	var files []File
	for i, file := range r.files {
		if isEmpty(found[i]) {
			r.note(file, "the file is empty")
			r.changed = true
		} else {
			files, kept = append(files, file), append(kept, found[i])
		}
	}
	r.files, r.Empty, r.NoRows = files, len(kept) == 0, len(kept) == 0
	return kept
}

func (r *reading) callSQL() string { return r.sqlWith(r.options) }

func (r *reading) sqlWith(o options) string {
	paths := make([]any, len(r.files))
	for i, file := range r.files {
		paths[i] = sqltext.LiteralPath(file.Path)
	}
	if r.call.function == readXLSX {
		return readXLSX + "(" + sqlOf(paths[0]) + o.sql() + ")"
	}
	return r.call.function + "(" + sqlOf(paths) + o.sql() + ")"
}

// withOriginalNames keeps the names of copies out of the column that says where a row came from.
func (r *reading) withOriginalNames() (string, error) {
	column, named := r.options["filename"].(string)
	if wanted, _ := r.options.flag("filename"); wanted {
		column, named = "filename", true
	}
	switch {
	case len(r.Copies) == 0:
	case named:
		originals := ""
		for _, path := range slices.Sorted(maps.Keys(r.Copies)) {
			originals += " WHEN " + sqlOf(path) + " THEN " + sqlOf(r.Copies[path].Path)
		}
		return fmt.Sprintf("(SELECT * REPLACE (CASE %[1]s%[2]s ELSE %[1]s END AS %[1]s) FROM %[3]s)", sqltext.QuoteName(column), originals, r.callSQL()), nil
	case r.call.usesFilename && !slices.ContainsFunc(r.Header, func(name string) bool { return strings.EqualFold(name, "filename") }):
		return "", r.files[0].failure("pass filename = true to "+r.call.function, "is read from an adjusted copy, whose name the column filename would give")
	}
	return r.callSQL(), nil
}

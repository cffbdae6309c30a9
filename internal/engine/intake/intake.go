// Package intake inspects the CSV, JSON, Excel and Parquet files that a statement is about to read.
//
// A value is converted once, from what the file says, to the type that its column already has. Only for a new
// column is a type guessed, and only one that loses nothing. A pass over the whole file, in flat memory, finds its
// layout and what each column holds. DuckDB is then told every type, and reads the file itself, or a copy in which
// values are spelled its way and bad rows are left out. The file is never changed.
package intake

import (
	"cmp"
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

// longestRecord bounds memory. It is above DuckDB's own limits, unless a script raises those.
const longestRecord = 40 << 20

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
	// Targets, if set, says what becomes of each column's values, and Known gives the names of the columns of the managed table that gets them.
	Targets func(ctx context.Context, columns []*Column) error
	Known   func(ctx context.Context) ([]string, error)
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
	// Header has the columns' names in a CSV file or a worksheet.
	Header []string
	// Columns are those that the read gives.
	Columns []*Column
	// Walk, if set, visits the good rows in the order in which SQL gives them.
	Walk func(ctx context.Context, visit func(file string, line int, text []byte) error) error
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
	// copies has the path of each file's copy, if it has one.
	copies        []string
	bad           badRows
	ignoresErrors bool
}

// Inspect plans a call's reading of its files. A fault in them has the code diagnostic.InvalidData.
func (in Inspector) Inspect(ctx context.Context, call Call, files []File) (Plan, error) {
	r := &reading{Inspector: in, call: call, files: files, options: maps.Clone(call.options), ignoresErrors: call.options.isOn("ignore_errors")}
	r.Copies = map[string]File{}
	table, err := r.plan(ctx)
	if errors.Is(err, errLeftAlone) {
		return Plan{}, nil
	}
	if table != "" {
		r.SQL = call.Replace(table).Text
	}
	return r.Plan, err
}

// plan gives the table expression that stands in for the call, if one must.
func (r *reading) plan(ctx context.Context) (table string, err error) {
	switch r.call.function {
	case readXLSX:
		return r.planWorkbook(ctx)
	case readCSV:
		return r.planCSV(ctx)
	case readParquet:
		return r.planParquet(ctx)
	}
	return r.planJSON(ctx)
}

func (r *reading) note(file File, format string, values ...any) {
	r.Notes = append(r.Notes, file.Name+": "+fmt.Sprintf(format, values...))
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
func withoutEmpty[T any](r *reading, found []T, isEmpty func(T) bool) (kept []T, err error) {
	var files []File
	for i, file := range r.files {
		if isEmpty(found[i]) {
			r.note(file, "the file is empty")
		} else {
			files, kept = append(files, file), append(kept, found[i])
		}
	}
	r.files, r.Empty, r.NoRows = files, len(kept) == 0, len(kept) == 0
	if r.Empty && r.options.has("columns") {
		return nil, errLeftAlone // DuckDB gives those columns, with no rows.
	}
	return kept, nil
}

func pathsOf(files []File) []any {
	paths := make([]any, len(files))
	for i, file := range files {
		paths[i] = sqltext.LiteralPath(file.Path)
	}
	return paths
}

func callSQL(function string, files []File, o options) string {
	return function + "(" + sqlOf(pathsOf(files)) + o.sql() + ")"
}

// filenameColumn is the column that the call asks for to say where a row came from, if any.
func (r *reading) filenameColumn() string {
	if wanted, isFlag := r.options.flag("filename"); wanted {
		return "filename"
	} else if isFlag {
		return ""
	}
	return r.options.text("filename")
}

// tableSQL reads the files or their copies. replaced has expressions that stand in for some columns.
func (r *reading) tableSQL(function string, replaced []string) (string, error) {
	files, originals := slices.Clone(r.files), make([]any, len(r.files))
	for i, file := range r.files {
		if originals[i] = file.Path; i < len(r.copies) {
			files[i].Path = cmp.Or(r.copies[i], file.Path)
		}
	}
	hasFilename := slices.ContainsFunc(r.Columns, func(c *Column) bool { return strings.EqualFold(c.Name, "filename") })
	switch column := r.filenameColumn(); {
	case column != "" && len(r.Copies) > 0:
		replaced = append(replaced, fmt.Sprintf("%s[CAST(file_index AS BIGINT) + 1] AS %s", sqlOf(originals), sqltext.QuoteName(column)))
	case r.call.usesFilename && !hasFilename && len(r.Copies)+len(replaced) > 0 && r.call.function != readXLSX:
		return "", r.files[0].failure("pass filename = true to "+r.call.function, "is read from an adjusted copy, whose name the column filename would give")
	}
	if replaced == nil {
		return callSQL(function, files, r.options), nil
	}
	return fmt.Sprintf("(SELECT * REPLACE (%s) FROM %s)", strings.Join(replaced, ", "), callSQL(function, files, r.options)), nil
}

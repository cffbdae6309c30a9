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
	"sync"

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
	// Targets says what becomes of each column's values. Known, if set, gives the names of the columns of the managed table that gets them.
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
	// Empty says that the files hold nothing, not even names. NoRows is also true of a lone header, and of JSON that has empty lists and no value.
	Empty, NoRows bool
	// Header has the columns' names in a CSV file or a worksheet.
	Header []string
	// Columns are those that the read gives.
	Columns []*Column
	// Walk, if set, visits the good rows in the order in which SQL gives them. A text is valid only during its visit.
	Walk func(ctx context.Context, visit func(file string, line int, text string) error) error
	// Rows counts the rows of the files, the bad ones included.
	Rows int64
}

// source is a file, and what a pass over it found.
type source struct {
	File
	wrapping
	dialect dialect
	// untidy says that DuckDB would refuse or misread it as it is.
	untidy bool
	// rows counts the rows of data, the bad ones included. It is -1 if there is not even a header.
	rows  int
	notes []string
	// bad has the first of its bad rows, as a refusal lists them.
	bad []problem
}

func (s *source) note(format string, values ...any) {
	s.notes = append(s.notes, s.Name+": "+fmt.Sprintf(format, values...))
}

// reading is a call while it is being planned.
type reading struct {
	Inspector
	Plan
	call    Call
	sources []*source
	// options start as the call's, and end as those that DuckDB gets.
	options  options
	notation notation
	// mu guards badRows, and refused, which is the error of Inspector.Reject.
	mu      sync.Mutex
	badRows int
	refused error
}

// Inspect plans a call's reading of its files. A fault in them has the code diagnostic.InvalidData.
func (in Inspector) Inspect(ctx context.Context, call Call, files []File) (_ Plan, err error) {
	r := &reading{Inspector: in, Plan: Plan{Copies: map[string]File{}}, call: call, options: maps.Clone(call.options)}
	for _, file := range files {
		r.sources = append(r.sources, &source{File: file})
	}
	sources, table := slices.Clone(r.sources), ""
	if r.notation, err = notationOf(call.options); err == nil {
		table, err = map[string]func(context.Context) (string, error){
			readCSV: r.planCSV, readXLSX: r.planWorkbook, readParquet: r.planParquet, readJSON: r.planJSON, readLines: r.planJSON,
		}[call.function](ctx)
	}
	if errors.Is(err, errLeftAlone) || r.Empty && call.options.has("columns") { // DuckDB gives those columns, with no rows.
		return Plan{}, nil
	}
	for _, s := range sources {
		r.Notes, r.Rows = append(r.Notes, s.notes...), r.Rows+int64(max(s.rows, 0))
	}
	if r.NoRows = (r.NoRows || r.Rows == 0) && !call.StoresTypes(); table != "" {
		r.SQL = call.Replace(table).Text
	}
	return r.Plan, err
}

// each works on several things at once, and gives the error of the first in order.
func (r *reading) each(count int, work func(i int) error) error {
	var group errgroup.Group
	group.SetLimit(max(r.Threads, 2))
	failures := make([]error, count)
	for i := range count {
		group.Go(func() error {
			failures[i] = work(i)
			return nil
		})
	}
	return cmp.Or(group.Wait(), cmp.Or(failures...))
}

// dropEmpty takes the empty files out of the reading, and reports whether that was all of them.
func (r *reading) dropEmpty() bool {
	r.sources = slices.DeleteFunc(r.sources, func(s *source) bool {
		if s.rows < 0 {
			s.note("the file is empty")
		}
		return s.rows < 0
	})
	r.Empty = len(r.sources) == 0
	return r.Empty
}

func pathsOf(sources []*source) (paths []string) {
	for _, s := range sources {
		paths = append(paths, s.Path)
	}
	return paths
}

func callSQL(function string, paths []string, o options) string {
	literals := make([]string, len(paths))
	for i, path := range paths {
		literals[i] = sqltext.LiteralPath(path)
	}
	return function + "(" + sqlOf(literals) + o.sql() + ")"
}

// filenameColumn is the column that the call asks for to say where a row came from, if any.
func (r *reading) filenameColumn() string {
	if r.options.is("filename", true) {
		return "filename"
	}
	return r.options.text("filename")
}

// tableSQL reads the paths, which are those of the files or of their copies. replaced has expressions that stand in for some columns.
func (r *reading) tableSQL(function string, paths, replaced []string) (string, error) {
	hasFilename := slices.ContainsFunc(r.Columns, func(c *Column) bool { return strings.EqualFold(c.Name, "filename") })
	switch column := r.filenameColumn(); {
	case column != "" && len(r.Copies) > 0:
		replaced = append(replaced, fmt.Sprintf("%s[CAST(file_index AS BIGINT) + 1] AS %s", sqlOf(pathsOf(r.sources)), sqltext.QuoteName(column)))
	case r.call.usesFilename && !hasFilename && len(r.Copies)+len(replaced) > 0 && r.call.function != readXLSX:
		return "", r.sources[0].failure("pass filename = true to "+r.call.function, "is read from an adjusted copy, whose name the column filename would give")
	}
	if replaced == nil {
		return callSQL(function, paths, r.options), nil
	}
	return fmt.Sprintf("(SELECT * REPLACE (%s) FROM %s)", strings.Join(replaced, ", "), callSQL(function, paths, r.options)), nil
}

package session

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/millrace/millrace/internal/engine/intake"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/assets"
)

// fileView is the name by which a query reads sourceTable in the place of its file.
const fileView = "_millrace_file_rows"

// fileRow is a row of a file, by the names of a quarantine table's columns.
type fileRow struct {
	Reason string `json:"reason,omitempty"`
	Text   string `json:"text"`
	File   string `json:"file"`
	Line   int    `json:"line"`
}

// rowFile takes any number of rows to DuckDB, as JSON Lines. It is made with the first.
type rowFile struct {
	dir     string
	out     *os.File
	writer  *bufio.Writer
	count   int64
	longest int
}

func (r *rowFile) add(row fileRow) (err error) {
	if r.out == nil {
		if err := os.MkdirAll(r.dir, 0o700); err != nil {
			return err
		}
		if r.out, err = os.CreateTemp(r.dir, "rows"); err != nil {
			return err
		}
		r.writer = bufio.NewWriter(r.out)
	}
	line, _ := json.Marshal(row) // It holds only text and a number.
	r.count, r.longest = r.count+1, max(r.longest, len(line))
	_, err = r.writer.Write(append(line, '\n'))
	return err
}

func (r *rowFile) close() error {
	if r.out == nil {
		return nil
	}
	return errors.Join(r.writer.Flush(), r.out.Close())
}

func (r *rowFile) query() string {
	const usualLimit = 16 << 20 // DuckDB's own.
	return fmt.Sprintf(`FROM read_json(%s, format = 'newline_delimited', hive_partitioning = false, maximum_object_size = %d,
		columns = {reason: 'VARCHAR', text: 'VARCHAR', file: 'VARCHAR', line: 'BIGINT'})`, sqltext.QuoteString(sqltext.LiteralPath(r.out.Name())), max(r.longest+1, usualLimit))
}

// screenedRead is a read of files whose bad rows were left out.
type screenedRead struct {
	call  intake.Call
	files []intake.File
	bad   *rowFile
}

// fileQuarantine collects the bad rows of a managed script's reads.
type fileQuarantine struct {
	limit assets.Quarantine
	reads map[callSite]screenedRead
}

// inspectFiles has the inspector hand over the bad rows, if the script has a quarantine.
func (f *fileReads) inspectFiles(ctx context.Context, inspector intake.Inspector, site callSite, call intake.Call, files []intake.File) (intake.Plan, error) {
	limit := f.quarantine.limit
	if !limit.IsSet() {
		return inspector.Inspect(ctx, call, files)
	}
	bad := &rowFile{dir: f.copiesDir()}
	inspector.Reject = func(row intake.BadRow) error {
		// A share can be judged only once all rows have been counted.
		if limit.Rows > 0 && bad.count == limit.Rows {
			return fmt.Errorf("more rows are bad than %s allows", limit)
		}
		return bad.add(fileRow{row.Reason, row.Text, row.File, row.Line})
	}
	plan, err := inspector.Inspect(ctx, call, files)
	if err = cmp.Or(err, bad.close()); err != nil {
		return plan, err
	}
	// A read that is left to DuckDB after all leaves nothing out.
	if plan.SQL == "" && !plan.Empty {
		bad = &rowFile{}
	}
	if f.quarantine.reads == nil {
		f.quarantine.reads = map[callSite]screenedRead{}
	}
	f.quarantine.reads[site] = screenedRead{call, files, bad}
	return plan, nil
}

// rejected gives a query for each read that left out bad rows. It counts all rows of the reads, and the good ones.
func (f *fileReads) rejected() (queries []string, read, good int64) {
	for site, r := range f.quarantine.reads {
		if read, good = read+f.plans[site].Rows, good+f.plans[site].Rows-r.bad.count; r.bad.count > 0 {
			queries = append(queries, r.bad.query())
		}
	}
	return queries, read, good
}

// onlyFile is lake.Quarantine's Source for a script that reads one file.
func (f *fileReads) onlyFile() string {
	for _, r := range f.quarantine.reads {
		if len(f.quarantine.reads) == 1 && len(r.files) == 1 {
			return "{'file': " + sqltext.QuoteString(r.files[0].Name) + "}"
		}
	}
	return ""
}

// copyInput fills sourceTable from the read with the most rows, since any other is likely one to look things up in.
func (f *fileReads) copyInput(ctx context.Context) (*rowSource, error) {
	var site callSite
	var plan intake.Plan
	for at := range f.quarantine.reads {
		if one := f.plans[at]; one.Walk != nil && cmp.Or(cmp.Compare(one.Rows, plan.Rows), cmp.Compare(site.offset, at.offset)) > 0 {
			site, plan = at, one
		}
	}
	if plan.Walk == nil || strings.HasPrefix(plan.SQL, "FROM ") { // The second is a read that is only described.
		return nil, nil
	}
	lines := &rowFile{dir: f.copiesDir()}
	err := plan.Walk(ctx, func(file string, line int, text string) error {
		return cmp.Or(ctx.Err(), lines.add(fileRow{Text: text, File: file, Line: line}))
	})
	if err = cmp.Or(err, lines.close()); err != nil || lines.count == 0 {
		return nil, err
	}
	_, err = f.conn.ExecContext(ctx, fmt.Sprintf(`CREATE OR REPLACE TEMP TABLE %s AS SELECT *, row_number() OVER () - 1 AS _millrace_number
		FROM (FROM %s) POSITIONAL JOIN (SELECT {'text': text, 'file': file, 'line': line} AS _millrace_origin %s)`, sourceTable, plan.SQL, lines.query()))
	if err != nil {
		return nil, err
	}
	plan.SQL = f.quarantine.reads[site].call.Replace(fileView).Text
	f.plans[site] = plan
	return &rowSource{view: fileView, columns: "* EXCLUDE (_millrace_number, _millrace_origin)", origin: "_millrace_origin"}, nil
}

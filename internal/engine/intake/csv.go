package intake

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// delimiters are in the order in which they win a tie. A comma is the likeliest to be part of a value.
const delimiters = "\t;|,"

// delimiterHint is the first line by which a file tells Excel its delimiter.
var delimiterHint = regexp.MustCompile(`^"?sep=(.)"?([\r\n]|$)`)

// csvFile is how a CSV file is written.
type csvFile struct {
	wrapping
	dialect
	// untidy says that DuckDB would stumble over something which changes no value.
	untidy bool
}

func (r *reading) planCSV(ctx context.Context) (string, error) {
	// With these, the script has described the file itself, or wants DuckDB's own guesses or its account of the faults.
	if r.options.isOff("auto_detect") || r.options.text("comment") != "" || r.options.isOn("store_rejects") || r.options.has("rejects_table", "rejects_scan", "auto_type_candidates") {
		return "", errLeftAlone
	}
	tables, o := make([]*table, len(r.files)), maps.Clone(r.options)
	for i, file := range r.files {
		t := &table{file: file}
		tables[i], t.rows = t, func(visit func(*record) error) error { return t.csv.read(ctx, file, o, visit) }
	}
	return r.planTables(ctx, tables)
}

// read visits each row. The first call finds the dialect.
func (f *csvFile) read(ctx context.Context, file File, o options, visit func(*record) error) error {
	c, err := openContent(ctx, file, o)
	if err != nil {
		return err
	}
	defer c.close()
	if f.wrapping = c.wrapping; f.delimiter == 0 {
		if f.dialect, err = findDialect(c.head(), o); err != nil {
			return err
		}
	}
	rows := newRowReader(c, f.dialect, len(c.head())+1, max(longestRecord, o.number("max_line_size")+headSize))
	// A row that a broken stream has cut short is not the fault.
	for rows.source.Scan() && rows.source.Err() == nil {
		if !c.decodes(rows.raw) {
			rows.fault = c.undecodable()
		}
		if err := visit(&rows.record); err != nil {
			return err
		}
	}
	if err := rows.source.Err(); errors.Is(err, bufio.ErrTooLong) {
		return problem{"is too long", "pass a larger max_line_size to read_csv"}.at(file, rows.nextLine)
	} else if err != nil {
		return unreadable(file, err)
	}
	f.untidy, f.crlf = rows.untidy || rows.ending == "\r", rows.ending == "\r\n"
	return nil
}

// sample is the first rows of a file in one dialect.
type sample struct {
	rows []row
	// misquoted says that some row has a quote which does not fit the dialect.
	misquoted bool
}

func sampleOf(head []byte, d dialect) (s sample) {
	rows, isCut := newRowReader(bytes.NewReader(head), d, len(head)+2, len(head)+2), len(head) == headSize
	for len(s.rows) < layoutRows && rows.source.Scan() && (!isCut || rows.fault != unclosedQuote) {
		s.rows, s.misquoted = append(s.rows, cloneRow(rows.fields)), s.misquoted || rows.fault.reason != ""
	}
	if isCut && len(s.rows) > 1 && len(s.rows) < layoutRows {
		s.rows = s.rows[:len(s.rows)-1]
	}
	return s
}

func (s sample) isRegular() bool {
	_, count, total := commonWidth(s.rows)
	return !s.misquoted && (count == total || count == 0)
}

func findDialect(head []byte, o options) (dialect, error) {
	d := standard
	for name, mark := range map[string]*byte{"delim": &d.delimiter, "quote": &d.quote, "escape": &d.escape} {
		switch given := strings.Replace(o.text(name), `\t`, "\t", 1); {
		case len(given) > 1, given == "" && name == "delim" && o.has(name):
			return d, errLeftAlone
		case o.has(name):
			*mark = (given + "\x00")[0]
		}
	}
	if !o.has("escape") || d.escape == 0 {
		d.escape = d.quote
	}
	if hint := delimiterHint.FindSubmatch(head); hint != nil && len(hint[1]) == 1 && !o.has("delim") {
		d.delimiter = hint[1][0]
	} else if !o.has("delim") {
		d.delimiter = findDelimiter(head, d)
	}
	if o.has("quote", "escape") {
		return d, nil
	}
	usual := sampleOf(head, d)
	others := []dialect{{delimiter: d.delimiter, quote: '"', escape: '\\'}}
	// An apostrophe is far more often text, so it counts as a quote only where the first row has it too.
	if len(usual.rows) > 0 && slices.ContainsFunc(usual.rows[0], isInApostrophes) {
		others, usual.misquoted = []dialect{{delimiter: d.delimiter, quote: '\'', escape: '\''}}, true
	}
	if d.delimiter == '\t' {
		others = append(others, dialect{delimiter: '\t'})
	}
	for _, other := range others {
		if usual.misquoted && sampleOf(head, other).isRegular() {
			return other, nil
		}
	}
	return d, nil
}

func isInApostrophes(cell []byte) bool {
	return len(cell) > 1 && cell[0] == '\'' && cell[len(cell)-1] == '\''
}

func findDelimiter(head []byte, d dialect) byte {
	best, bestCount, bestWidth := standard.delimiter, 0, 0
	for _, d.delimiter = range []byte(delimiters) {
		if bytes.IndexByte(head, d.delimiter) < 0 {
			continue
		}
		s := sampleOf(head, d)
		width, count, total := commonWidth(s.rows)
		if first := slices.IndexFunc(s.rows, func(fields row) bool { return !isBlank(fields) }); first >= 0 && len(s.rows[first]) > 1 {
			count++
		} else if count < 2 || count*3 < total {
			continue // It is part of some values.
		}
		if count > bestCount || count == bestCount && width > bestWidth {
			best, bestCount, bestWidth = d.delimiter, count, width
		}
	}
	return best
}

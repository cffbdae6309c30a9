package intake

import (
	"bufio"
	"bytes"
	"io"
	"slices"
	"strings"
)

type row = [][]byte

// dialect is how a CSV file marks its fields and rows. A quote of 0 means that it has none.
type dialect struct {
	delimiter, quote, escape byte
	crlf                     bool
}

// standard is the dialect of copies.
var standard = dialect{delimiter: ',', quote: '"', escape: '"'}

func (d dialect) options() options {
	o := options{"new_line": `\n`}
	if d.crlf {
		o["new_line"] = `\r\n`
	}
	for name, mark := range map[string]byte{"delim": d.delimiter, "quote": d.quote, "escape": d.escape} {
		o[name] = strings.Trim(string([]byte{mark}), "\x00")
	}
	return o
}

const quotingFix = `put the whole value in quotes and double each quote within it, or pass read_csv the file's quote and escape, as in escape = '\'`

var (
	unclosedQuote = problem{"a quote is never closed", quotingFix}
	strayQuote    = problem{"a quoted value has more text after its closing quote", quotingFix}
)

// rowReader splits CSV into rows. Unlike encoding/csv it takes DuckDB's choice of quote and
// escape, takes a lone \r for a line end, and leaves the line ends within quotes as they are.
type rowReader struct {
	dialect
	source *bufio.Scanner
	// record has nil for a field that is empty and has no quotes.
	record
	nextLine, longest int
	// ending is the first line end that was met.
	ending string
	// untidy says that line ends are mixed, or that quotes have spaces around them.
	untidy   bool
	unquoted []byte
	stops    [256]bool
}

func newRowReader(r io.Reader, d dialect, buffer, longest int) *rowReader {
	rows := &rowReader{dialect: d, source: bufio.NewScanner(r), nextLine: 1, longest: longest}
	rows.stops[d.delimiter], rows.stops['\n'], rows.stops['\r'] = true, true, true
	rows.source.Buffer(make([]byte, buffer), longest)
	rows.source.Split(rows.split)
	return rows
}

func (r *rowReader) split(b []byte, atEOF bool) (advance int, token []byte, err error) {
	if len(b) == 0 {
		return 0, nil, nil
	}
	r.fields, r.unquoted, r.fault = r.fields[:0], r.unquoted[:0], problem{}
	i, breaks := r.splitFields(b)
	isLast := atEOF || len(b) >= r.longest
	if r.fault == unclosedQuote && !isLast {
		return 0, nil, nil
	}
	// Nothing says where a row with a bad quote ends, so the next line starts anew.
	if r.fault.reason != "" {
		if i, breaks = bytes.IndexAny(b, "\r\n"), 0; i < 0 {
			i = len(b)
		}
		r.fields = append(r.fields[:0], b[:i])
	}
	if !atEOF && i+1 >= len(b) {
		return 0, nil, nil // The next byte may be the second half of the line end.
	}
	advance = min(i+1, len(b))
	if startsWith(b[i:], "\r\n") {
		advance++
	}
	if r.ending == "" {
		r.ending = string(b[i:advance])
	}
	r.untidy = r.untidy || advance > i && r.ending != string(b[i:advance])
	r.raw, r.line, r.nextLine = b[:i], r.nextLine, r.nextLine+breaks+1
	return advance, r.raw, nil
}

// splitFields gives the offset of the row's end, and the number of line breaks within its quotes.
func (r *rowReader) splitFields(b []byte) (i, breaks int) {
	for ; ; i++ {
		start := i
		for i < len(b) && b[i] == ' ' && r.delimiter != ' ' {
			i++
		}
		var field []byte
		if i < len(b) && b[i] == r.quote && r.quote != 0 {
			r.untidy = r.untidy || i > start
			if field, i = r.quoted(b, i+1); i < 0 {
				r.fault = unclosedQuote
				return 0, 0
			}
			for ; i < len(b) && b[i] == ' ' && r.delimiter != ' '; i++ {
				r.untidy = true
			}
			if i < len(b) && !r.stops[b[i]] {
				r.fault = strayQuote
				return 0, 0
			}
			breaks += bytes.Count(field, []byte{'\n'})
		} else {
			for i < len(b) && !r.stops[b[i]] {
				i++
			}
			if i > start {
				field = b[start:i]
			}
		}
		if r.fields = append(r.fields, field); i == len(b) || b[i] != r.delimiter {
			return i, breaks
		}
	}
}

// quoted reads the field that starts after a quote, and gives the offset after its closing quote.
func (r *rowReader) quoted(b []byte, start int) (field []byte, end int) {
	mark, copied := len(r.unquoted), start
	for i := start; i < len(b); i++ {
		switch {
		case b[i] == r.escape && i+1 < len(b) && (b[i+1] == r.quote || b[i+1] == r.escape):
			r.unquoted = append(r.unquoted, b[copied:i]...)
			i++
			copied = i
		case b[i] != r.quote:
		case copied == start:
			return b[start:i], i + 1
		default:
			r.unquoted = append(r.unquoted, b[copied:i]...)
			return r.unquoted[mark:], i + 1
		}
	}
	return nil, incomplete
}

// appendRow writes in the standard dialect.
func appendRow(to []byte, fields row) []byte {
	for i, field := range fields {
		if i > 0 {
			to = append(to, ',')
		}
		if field != nil && len(field) == 0 || bytes.ContainsAny(field, ",\"\r\n") {
			to = append(append(append(to, '"'), bytes.ReplaceAll(field, []byte(`"`), []byte(`""`))...), '"')
		} else {
			to = append(to, field...)
		}
	}
	return to
}

func cloneRow(fields row) row {
	cloned := make(row, len(fields))
	for i, field := range fields {
		cloned[i] = bytes.Clone(field)
	}
	return cloned
}

func trim(cell []byte) []byte {
	if n := len(cell); n > 0 && cell[0]-'!' < 0x5e && cell[n-1]-'!' < 0x5e {
		return cell // It starts and ends in visible ASCII, as nearly all do.
	}
	return bytes.TrimSpace(cell)
}

func filled(fields [][]byte) (count int) {
	for _, field := range fields {
		if len(trim(field)) > 0 {
			count++
		}
	}
	return count
}

func isBlank(fields [][]byte) bool {
	return !slices.ContainsFunc(fields, func(field []byte) bool { return len(trim(field)) > 0 })
}

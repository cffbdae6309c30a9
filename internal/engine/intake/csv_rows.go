package intake

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
)

// dialect is how a CSV file marks its fields. A quote of 0 means that it has none.
type dialect struct {
	delimiter, quote, escape byte
}

// standard is the dialect of copies.
var standard = dialect{',', '"', '"'}

// rowReader splits CSV into rows. Unlike encoding/csv it takes DuckDB's choice of quote and
// escape, takes a lone \r for a line end, and leaves the line ends within quotes as they are.
type rowReader struct {
	dialect
	source *bufio.Scanner
	// fields and raw are valid until the next row, and line is where this one starts.
	fields [][]byte
	raw    []byte
	line   int

	nextLine int
	// ending is the first line end that was met.
	ending string
	// untidy says that line ends are mixed, or that quotes have spaces around them.
	untidy   bool
	unquoted []byte
	stops    [256]bool
}

// quoteError is a quote that does not enclose its field.
type quoteError struct {
	line    int
	problem string
	// unclosed says that more of the file might have closed the quote.
	unclosed bool
}

func (e quoteError) Error() string { return fmt.Sprintf("line %d: %s", e.line, e.problem) }

func newRowReader(r io.Reader, d dialect, longest int) *rowReader {
	rows := &rowReader{dialect: d, source: bufio.NewScanner(r), nextLine: 1}
	rows.stops[d.delimiter], rows.stops['\n'], rows.stops['\r'] = true, true, true
	rows.source.Buffer(make([]byte, min(headSize, longest)), longest)
	rows.source.Split(rows.split)
	return rows
}

func (r *rowReader) next() bool { return r.source.Scan() }

func (r *rowReader) err() error {
	if errors.Is(r.source.Err(), bufio.ErrTooLong) {
		return quoteError{r.nextLine, "the row is too long, or a quote is never closed", true}
	}
	return r.source.Err()
}

func (r *rowReader) split(b []byte, atEOF bool) (advance int, row []byte, err error) {
	if len(b) == 0 {
		return 0, nil, nil
	}
	r.fields, r.unquoted = r.fields[:0], r.unquoted[:0]
	i, breaks := 0, 0
	for ; ; i++ {
		start := i
		for i < len(b) && b[i] == ' ' && r.delimiter != ' ' {
			i++
		}
		if i < len(b) && b[i] == r.quote && r.quote != 0 {
			field, end := r.quoted(b, i+1)
			if end < 0 && atEOF {
				return 0, nil, quoteError{r.nextLine + breaks, "a quote is never closed", true}
			} else if end < 0 {
				return 0, nil, nil
			}
			r.untidy = r.untidy || i > start
			for i = end; i < len(b) && b[i] == ' ' && r.delimiter != ' '; i++ {
				r.untidy = true
			}
			if i < len(b) && !r.stops[b[i]] {
				return 0, nil, quoteError{r.nextLine + breaks, "a quoted value has more text after its closing quote", false}
			}
			r.fields, breaks = append(r.fields, field), breaks+bytes.Count(field, []byte{'\n'})
		} else {
			for i < len(b) && !r.stops[b[i]] {
				i++
			}
			r.fields = append(r.fields, b[start:i])
		}
		if i == len(b) || b[i] != r.delimiter {
			break
		}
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

// writeRow writes in the standard dialect. The writer keeps any error for its Flush.
func writeRow(to *bufio.Writer, fields [][]byte) {
	row := to.AvailableBuffer()
	for i, field := range fields {
		if i > 0 {
			row = append(row, ',')
		}
		if bytes.ContainsAny(field, ",\"\r\n") {
			row = append(append(append(row, '"'), bytes.ReplaceAll(field, []byte(`"`), []byte(`""`))...), '"')
		} else {
			row = append(row, field...)
		}
	}
	_, _ = to.Write(append(row, '\n'))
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

func isBlank(fields [][]byte) bool { return len(trim(fields[0])) == 0 && filled(fields) == 0 }

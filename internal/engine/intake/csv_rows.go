package intake

import "strings"

// rowReader splits CSV into rows. Unlike encoding/csv it takes DuckDB's choice of quote and
// escape, takes a lone \r for a line end, and leaves the line ends within quotes as they are.
type rowReader struct {
	dialect
	record
	// size is the row's length with its line end, and lines counts those so far.
	size, lines int
	// ending is the first line end that was met. untidy says that others differ, or that DuckDB would misread a quoted value.
	ending string
	untidy bool
}

// next reads the row with which the text starts, if all of it is there. isLong says that no closing quote can come.
func (r *rowReader) next(text string, atEOF, isLong bool) bool {
	r.Cells, r.fault = r.Cells[:0], problem{}
	rest := r.field(text)
	for rest != "" && rest[0] == r.delimiter {
		rest = r.field(rest[1:])
	}
	if text == "" || r.fault == unclosedQuote && !atEOF && !isLong {
		return false
	} else if r.fault.reason != "" {
		// Nothing says where a row with a bad quote ends, so the next line starts anew.
		end := strings.IndexAny(text, "\r\n")
		if end < 0 {
			end = len(text)
		}
		r.Cells, rest = append(r.Cells[:0], cell{Text: text[:end]}), text[end:]
	}
	ending := rest[:min(len(rest), 1)]
	if strings.HasPrefix(rest, "\r\n") {
		ending = "\r\n"
	} else if len(rest) < 2 && !atEOF {
		return false
	}
	if r.raw = text[:len(text)-len(rest)]; r.ending == "" {
		r.ending = strings.Clone(ending)
	}
	r.size, r.Line, r.lines = len(r.raw)+len(ending), r.lines+1, r.lines+1+strings.Count(r.raw, "\n")
	r.untidy = r.untidy || ending != "" && ending != r.ending
	return true
}

func (r *rowReader) endsField(c byte) bool { return c == r.delimiter || c == '\n' || c == '\r' }

func (r *rowReader) skipSpaces(text string) string {
	for text != "" && text[0] == ' ' && r.delimiter != ' ' {
		text = text[1:]
	}
	return text
}

// field reads the one with which the text starts, and gives what follows it.
func (r *rowReader) field(text string) (rest string) {
	quoted, i := r.skipSpaces(text), 0
	if quoted == "" || quoted[0] != r.quote || r.quote == 0 {
		for i < len(text) && !r.endsField(text[i]) {
			i++
		}
		r.Cells = append(r.Cells, cell{Text: text[:i]})
		return text[i:]
	}
	var before []byte
	for start, i := 1, 1; i < len(quoted); i++ {
		switch {
		case quoted[i] == r.escape && i+1 < len(quoted) && (quoted[i+1] == r.quote || quoted[i+1] == r.escape):
			before, start, i = append(before, quoted[start:i]...), i+1, i+1
		case quoted[i] == r.quote:
			r.Cells, rest = append(r.Cells, cell{string(before) + quoted[start:i], quotedCell}), r.skipSpaces(quoted[i+1:])
			if r.untidy = r.untidy || len(text) > i+1+len(rest); rest != "" && !r.endsField(rest[0]) {
				r.fault = strayQuote
			}
			return rest
		case quoted[i] == r.escape:
			r.untidy = true // DuckDB would drop an escape that escapes nothing, as in C:\temp.
		}
	}
	r.fault = unclosedQuote
	return ""
}

// appendRow writes in the standard dialect.
func appendRow(to []byte, cells []cell) []byte {
	for i, c := range cells {
		if i > 0 {
			to = append(to, ',')
		}
		if c.Kind == quotedCell || strings.ContainsAny(c.Text, ",\"\r\n") {
			c.Text = `"` + strings.ReplaceAll(c.Text, `"`, `""`) + `"`
		}
		to = append(to, c.Text...)
	}
	return append(to, '\n')
}

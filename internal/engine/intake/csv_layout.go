package intake

import (
	"bytes"
	"errors"
	"regexp"
	"slices"
	"strings"
)

const (
	// layoutRows is how many rows decide a layout, and titleRows how many may stand above a header.
	layoutRows = 200
	titleRows  = 30
)

// delimiters are in the order in which they win a tie. A comma is the likeliest to be part of a value.
const delimiters = "\t;|,"

var (
	// delimiterHint is the first line by which a file tells Excel its delimiter.
	delimiterHint = regexp.MustCompile(`^"?sep=(.)"?[\r\n]`)
	year          = regexp.MustCompile(`^(19|20)\d\d$`)
)

// layout is where a CSV file's table lies, and how it is written.
type layout struct {
	dialect
	// skip counts the rows above the table.
	skip      int
	hasHeader bool
	// spaced says that a space follows each delimiter.
	spaced bool
}

type row = [][]byte

// sample is the first rows of a file in one dialect.
type sample struct {
	rows []row
	// misquoted says that the rows end at a quote which does not fit the dialect.
	misquoted bool
}

func sampleOf(head []byte, d dialect) (s sample) {
	rows := newRowReader(bytes.NewReader(head), d, len(head)+2)
	for len(s.rows) < layoutRows && rows.next() {
		fields := make(row, len(rows.fields))
		for i, field := range rows.fields {
			fields[i] = bytes.Clone(field)
		}
		s.rows = append(s.rows, fields)
	}
	isCut := len(head) >= headSize-len(byteOrderMark) && len(s.rows) < layoutRows
	if err := rows.err(); err != nil {
		quote, _ := errors.AsType[quoteError](err)
		s.misquoted = !isCut || !quote.unclosed
	} else if isCut && len(s.rows) > 1 {
		s.rows = s.rows[:len(s.rows)-1]
	}
	return s
}

// commonWidth gives the width above 1 that most rows have, how many have it, and how many rows hold anything.
func (s sample) commonWidth() (width, count, total int) {
	counts := map[int]int{}
	for _, fields := range s.rows {
		if isBlank(fields) {
			continue
		}
		total++
		if counts[len(fields)]++; len(fields) > 1 && counts[len(fields)] > count {
			width, count = len(fields), counts[len(fields)]
		}
	}
	return width, count, total
}

func (s sample) isRegular() bool {
	_, count, total := s.commonWidth()
	return !s.misquoted && (count == total || count == 0)
}

// findLayout takes what it can from the script's options.
func findLayout(head []byte, o options) (l layout, err error) {
	l.skip = o.number("skip")
	if l.dialect, err = findDialect(head, o); err != nil {
		return l, err
	}
	rows := sampleOf(head, l.dialect).rows
	header, decided := o.flag("header")
	if !o.has("skip") {
		if delimiterHint.Match(head) {
			l.skip = 1
		}
		if header || !decided {
			l.skip += countTitles(rows[min(l.skip, len(rows)):])
		}
	}
	rows = slices.DeleteFunc(rows[min(l.skip, len(rows)):], isBlank)
	if l.hasHeader = header; !decided {
		l.hasHeader = len(rows) == 0 || hasHeader(rows)
	}
	l.spaced = len(rows) > 0 && len(rows[0]) > 1 && l.hasHeader &&
		!slices.ContainsFunc(rows[0][1:], func(name []byte) bool { return !startsWith(name, " ") })
	return l, nil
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
	others := []dialect{{d.delimiter, '"', '\\'}}
	// An apostrophe is far more often text, so it counts as a quote only where the first row has it too.
	if len(usual.rows) > 0 && slices.ContainsFunc(usual.rows[0], isInApostrophes) {
		others, usual.misquoted = []dialect{{d.delimiter, '\'', '\''}}, true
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
		width, count, total := s.commonWidth()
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

// isValue is true of a cell that can hardly be a name.
func isValue(cell []byte) bool {
	if cell = trim(cell); len(cell) == 0 {
		return false
	}
	kind := kindOfCell(cell)
	return kind&(text|uuid) == 0 || readNumber(cell).marks != 0 || isDate(cell)
}

// hasHeader follows DuckDB: a first row is data only if it has a value, and no word above a column of values.
func hasHeader(rows []row) bool {
	for i, cell := range rows[0] {
		values, words := 0, 0
		for _, fields := range rows[1:] {
			if i < len(fields) && isValue(fields[i]) {
				values++
			} else if i < len(fields) && len(trim(fields[i])) > 0 {
				words++
			}
		}
		if len(trim(cell)) > 0 && !isValue(cell) && values > words {
			return true
		}
	}
	return !slices.ContainsFunc(rows[0], isValue)
}

// countTitles gives the number of rows above the header. Since those are dropped, it errs towards none.
func countTitles(rows []row) int {
	width, _, _ := sample{rows: rows}.commonWidth()
	for i, fields := range rows[:min(len(rows), titleRows)] {
		isName := !slices.ContainsFunc(fields, func(cell []byte) bool { return isValue(cell) && !year.Match(cell) })
		if len(fields) != width || filled(fields) < 2 || !isName {
			continue
		}
		var below row
		if next := slices.IndexFunc(rows[i+1:], func(fields row) bool { return !isBlank(fields) }); next >= 0 {
			below = rows[i+1+next]
		}
		overValues := slices.ContainsFunc(below, isValue)
		if !overValues && filled(below) > filled(fields) && filled(fields) < len(fields)-1 {
			continue // It names groups of columns.
		}
		for _, above := range rows[:i] {
			if !isTitle(above, fields, isBlank(rows[i-1]), overValues) {
				return 0
			}
		}
		return i
	}
	return 0
}

func isTitle(above, header row, setApart, overValues bool) bool {
	switch count := filled(above); {
	case count == 0, startsWith(above[0], "#") && (count == 1 || len(above) != len(header)):
		return true
	case count >= filled(header):
		return false
	case count == 1 && !slices.ContainsFunc(above, isValue):
		return setApart || overValues || len(above) == len(header) && len(header) > 2
	}
	return overValues && (setApart || len(above) == len(header) && !slices.ContainsFunc(above, isValue))
}

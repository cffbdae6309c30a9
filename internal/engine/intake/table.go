package intake

import (
	"bytes"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
)

// table is a CSV file or a worksheet, and what a pass over it found.
type table struct {
	file File
	// rows visits each row in order, and returns visit's error as it is. It is called several times.
	rows func(visit func(*record) error) error
	// columnName names a worksheet's column that has no header. A CSV file has csv instead, once it has been opened.
	columnName func(i int) string
	csv        csvFile
	options    options
	formats    dateFormats
	nulls      []string
	layout
	columns []*tableColumn
	// count has the rows of data, the bad ones included.
	count, blankRows, faults int
	// exact counts the rows that are as wide as the header. ragged counts those that have width fields, and differ from
	// the header only by empty ones at the end.
	exact, ragged, width, raggedLine int
	// last is the latest row, if it has the label of a total, and total is the line of one that was left out.
	last  *record
	total int
}

// tableColumn is a column of one file.
type tableColumn struct {
	profile
	spelling
	header string
	// untidy says that some cell has spaces around its value, or is empty where NULL is written otherwise.
	untidy bool
}

// survey finds the table's layout from its first rows, and profiles every value.
func (t *table) survey() error {
	var head []*record
	skip, seen := t.options.number("skip"), 0
	start := func() error {
		if err := t.findLayout(head); err != nil {
			return err
		}
		for _, r := range head {
			t.observe(r)
		}
		return nil
	}
	err := t.rows(func(r *record) error {
		if seen++; t.columnName != nil {
			seen = r.line
		}
		switch {
		case t.firstLine > 0:
			t.observe(r)
		case seen > skip && (head != nil || !isBlank(r.fields)):
			if head = append(head, r.clone()); len(head) == layoutRows {
				return start()
			}
		}
		return nil
	})
	if err == nil && t.firstLine == 0 && head != nil {
		err = start()
	}
	if err != nil || t.last == nil {
		return err
	}
	sums, err := t.sumsUp(t.last)
	if sums {
		t.total = t.last.line
	} else {
		t.profileRow(t.last)
	}
	return err
}

// isData is false of what lies above the table, of its header and its total, and of an empty row.
// In a CSV file of one column, though, an empty line is a NULL.
func (t *table) isData(r *record) bool {
	if r.line < t.firstLine || r.line == t.firstLine && t.hasHeader || r.line == t.total {
		return false
	}
	for i := 1; t.spaced && i < len(r.fields); i++ {
		r.fields[i] = bytes.TrimLeft(r.fields[i], " ")
	}
	return !isBlank(r.fields) || t.columnName == nil && len(t.columns) == 1 && len(r.fields) == 1
}

func (t *table) observe(r *record) {
	if !t.isData(r) {
		if r.line > t.firstLine && len(r.raw) > 0 {
			t.blankRows++
		}
		return
	}
	if t.last != nil {
		t.profileRow(t.last)
	}
	// A total must not count towards the columns' types, so it waits until it is known not to be the last row.
	if t.last = nil; t.count > 0 && hasTotalLabel(r.fields) {
		t.last = r.clone()
	} else {
		t.profileRow(r)
	}
}

func (t *table) profileRow(r *record) {
	for t.columnName != nil && len(t.columns) < len(r.fields) {
		t.columns = append(t.columns, &tableColumn{})
	}
	t.count++
	switch count := len(r.fields); {
	case r.fault.reason != "":
		t.faults++
		return
	case count == len(t.columns), t.columnName != nil:
		t.exact++
	case count < len(t.columns) && t.options.isOn("null_padding"):
	case t.endsEmpty(r.fields) && (t.ragged == 0 || count == t.width):
		if t.ragged++; t.ragged == 1 {
			t.width, t.raggedLine = count, r.line
		}
	default:
		t.faults++
		return
	}
	for i, field := range r.fields[:min(len(r.fields), len(t.columns))] {
		c, cell := t.columns[i], trim(field)
		if !t.isNull(field) {
			if c.untidy = c.untidy || len(cell) < len(field) || len(cell) == 0; len(cell) > 0 {
				c.observe(cell, r.kind(i), r.line, t.formats)
			}
		}
	}
}

func (t *table) isNull(field []byte) bool {
	return slices.ContainsFunc(t.nulls, func(null string) bool { return null == string(field) })
}

// endsEmpty reports whether a row differs from the header only by empty fields at the end.
func (t *table) endsEmpty(fields row) bool {
	if len(fields) >= len(t.columns) {
		return filled(fields[len(t.columns):]) == 0
	}
	return !slices.ContainsFunc(t.columns[len(fields):], func(c *tableColumn) bool { return c.header != "" })
}

// faultOf says why a row cannot be split into the columns. Most rows must end alike, since one that alone has
// an empty field more may have a stray delimiter.
func (t *table) faultOf(r *record) problem {
	count, width, line := len(r.fields), len(t.columns), t.firstLine
	if t.ragged > t.exact && (count == width || t.endsEmpty(r.fields)) {
		width, line = t.width, t.raggedLine
	}
	if r.fault.reason != "" || t.columnName != nil || count == width && t.endsEmpty(r.fields) || count < width && t.options.isOn("null_padding") {
		return r.fault
	}
	fix := fmt.Sprintf("put quotes around a value that holds %q", rune(t.csv.delimiter))
	if count < width {
		fix = "complete the row, or pass null_padding = true to read_csv"
	}
	return problem{
		fmt.Sprintf("has %s, but line %d has %d", counted(count, "field"), line, width),
		fix + "; if the table starts further down or has another delimiter, pass skip or delim",
	}
}

var totalLabel = regexp.MustCompile(`(?i)^(grand )?(totals?|sum|summe|gesamt):?$`)

// hasTotalLabel looks at a row's first value. It spares nearly every row the pattern.
func hasTotalLabel(fields row) bool {
	for _, field := range fields {
		if cell := trim(field); len(cell) > 0 {
			return len(cell) > 2 && len(cell) <= len("grand totals:") && bytes.IndexByte([]byte("gst"), cell[0]|0x20) >= 0 && totalLabel.Match(cell)
		}
	}
	return false
}

// sumsUp reports whether a row has numbers after its label and nothing else, and each is the sum of its column.
func (t *table) sumsUp(total *record) (bool, error) {
	sums := make([][2]float64, len(total.fields))
	read := func(r *record, i int, m mark) (number float64, scale int, ok bool) {
		cell := trim(r.fields[i])
		if r.kind(i) != valueCell && numberPatterns[m].Match(cell) {
			cell = appendNumber(nil, cell, m)
		}
		number, err := strconv.ParseFloat(string(cell), 64)
		_, decimals, _ := bytes.Cut(cell, []byte("."))
		return number, len(decimals), err == nil
	}
	err := t.rows(func(r *record) error {
		if r.line < total.line && t.isData(r) {
			for i := range min(len(sums), len(r.fields)) {
				for m := range sums[i] {
					number, _, _ := read(r, i, mark(m))
					sums[i][m] += number
				}
			}
		}
		return nil
	})
	var matches [2]int
	for i := range sums {
		for m, sum := range sums[i] {
			if number, scale, ok := read(total, i, mark(m)); ok && math.Abs(number-sum) <= 0.5*math.Pow10(-scale)+1e-9*math.Abs(sum) {
				matches[m]++
			}
		}
	}
	others := filled(total.fields) - 1
	return others > 0 && max(matches[point], matches[comma]) == others, err
}

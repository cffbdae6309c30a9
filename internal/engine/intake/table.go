package intake

import (
	"context"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// cellKind is how a file stores a value.
type cellKind uint8

const (
	plainCell    cellKind = iota // text in CSV, which may spell anything
	quotedCell                   // the same, in quotes
	textCell                     // makes a new column text; one of another type converts it as it would a plainCell
	valueCell                    // a number such as -1250.5, true or false, or an ISO date, timestamp or time of day
	durationCell                 // a length of time, such as 36:00:00
	jsonString                   // a textCell, unless it spells a date or a time, which JSON has no other way to store
)

type cell struct {
	Text string
	Kind cellKind
}

func (c cell) trimmed() cell  { return cell{strings.TrimSpace(c.Text), c.Kind} }
func (c cell) isFilled() bool { return strings.TrimSpace(c.Text) != "" }

// record is a row of a CSV file or a worksheet. It is valid until the next one is read.
type record struct {
	Line  int
	Cells []cell
	// raw is the row's text, and fault says why that could not be split into cells.
	raw   string
	fault problem
}

func (r *record) clone() *record {
	cells := make([]cell, len(r.Cells))
	for i, c := range r.Cells {
		cells[i] = cell{strings.Clone(c.Text), c.Kind}
	}
	return &record{r.Line, cells, strings.Clone(r.raw), r.fault}
}

func (r *record) texts() row {
	texts := make(row, len(r.Cells))
	for i, c := range r.Cells {
		texts[i] = c.trimmed().Text
	}
	return texts
}

// table is a CSV file or a worksheet, and what a pass over it found.
type table struct {
	*source
	options  options
	notation *notation
	// read visits each row in order. It is called several times.
	read func(ctx context.Context, visit func(*record) error) error
	// letters has the names of a worksheet's columns, for when it has no header.
	letters []string
	// nulls are the texts that stand for NULL.
	nulls []string
	// known are the names of the columns of the managed table that gets the rows.
	known []string
	// firstLine holds the header, or else the first row, and total a total that is left out. width is the number of fields in each row.
	firstLine, total, width int
	// spaced says that a space follows each delimiter.
	hasHeader, spaced bool
	columns           []tableColumn
	blankRows, faults int
	// last is the latest row, if it has the label of a total.
	last *record
}

// tableColumn is a column of one file.
type tableColumn struct {
	header   string
	profile  profile
	spelling spellings
	// untidy says that some cell has spaces around its value, or is empty where NULL is written otherwise.
	untidy bool
}

func (t *table) isSheet() bool { return t.letters != nil }

// survey finds the table's layout from its first rows, and profiles every value.
func (t *table) survey(ctx context.Context) error {
	var head []*record
	start := func() error {
		err := t.findLayout(head)
		for _, r := range head {
			t.observe(r)
		}
		return err
	}
	skip := t.options.number("skip", 0)
	err := t.read(ctx, func(r *record) error {
		if skip--; t.firstLine > 0 {
			t.observe(r)
		} else if skip < 0 && (head != nil || slices.ContainsFunc(r.Cells, cell.isFilled)) {
			if head = append(head, r.clone()); len(head) == layoutRows {
				return start()
			}
		}
		return nil
	})
	if err == nil && t.firstLine == 0 && head != nil {
		err = start()
	}
	if err == nil && t.last != nil {
		err = t.checkTotal(ctx)
	}
	if t.blankRows > 0 {
		t.note("left out %s", counted(t.blankRows, "empty row"))
	}
	if t.untidy = t.untidy || t.blankRows+t.faults+t.total > 0; t.columns == nil {
		t.rows = -1
	}
	return err
}

// isData is false of what lies above the table, of its header and its total, and of an empty row.
// In a CSV file of one column, though, an empty line is a NULL.
func (t *table) isData(r *record) bool {
	if r.Line < t.firstLine || r.Line == t.firstLine && t.hasHeader || r.Line == t.total {
		return false
	}
	for i := 1; t.spaced && i < len(r.Cells); i++ {
		if r.Cells[i].Kind != quotedCell {
			r.Cells[i].Text = strings.TrimLeft(r.Cells[i].Text, " ")
		}
	}
	return slices.ContainsFunc(r.Cells, cell.isFilled) || !t.isSheet() && len(t.columns) == 1 && len(r.Cells) == 1
}

var totalLabel = regexp.MustCompile(`(?i)^(grand )?(totals?|sum|summe|gesamt):?$`)

func (t *table) observe(r *record) {
	if !t.isData(r) {
		if r.Line > t.firstLine && r.raw != "" {
			t.blankRows++
		}
		return
	}
	if t.last != nil {
		t.profileRow(t.last)
	}
	// A total must not count towards the columns' types, so it waits until it is known not to be the last row.
	label := r.Cells[max(slices.IndexFunc(r.Cells, cell.isFilled), 0)].trimmed().Text
	if t.last = nil; t.rows > 0 && len(label) > 2 && strings.IndexByte("gst", label[0]|0x20) >= 0 && totalLabel.MatchString(label) {
		t.last = r.clone()
	} else {
		t.profileRow(r)
	}
}

func (t *table) profileRow(r *record) {
	if t.rows++; t.faultOf(r).reason != "" {
		t.faults++
		return
	}
	t.untidy = t.untidy || len(r.Cells) != len(t.columns)
	for i, written := range r.Cells[:min(len(r.Cells), len(t.columns))] {
		if c, value := &t.columns[i], written.trimmed(); !slices.Contains(t.nulls, written.Text) {
			if c.untidy = c.untidy || len(value.Text) < max(len(written.Text), 1); value.Text != "" {
				c.profile.add(t.notation.read(value), 1, example{r.Line, value.Text})
			}
		}
	}
}

// faultOf says why a row cannot be split into the columns.
func (t *table) faultOf(r *record) problem {
	count, fix := len(r.Cells), "complete the row, or pass null_padding = true to read_csv"
	overflows := slices.ContainsFunc(r.Cells[min(count, len(t.columns)):], cell.isFilled)
	if r.fault.reason != "" || !overflows && (count == t.width || count < t.width && t.options.is("null_padding", true)) {
		return r.fault
	}
	reason := fmt.Sprintf("has %s, but line %d has %d", counted(count, "field"), t.firstLine, len(t.columns))
	if t.width != len(t.columns) && !overflows {
		reason = fmt.Sprintf("has %s, but most rows have %d", counted(count, "field"), t.width)
	}
	if count >= t.width {
		fix = fmt.Sprintf("put quotes around a value that holds %q", rune(t.dialect.delimiter))
	}
	return problem{reason, fix + "; if the table starts further down or has another delimiter, pass skip or delim"}
}

// checkTotal leaves out the last row if it has numbers after its label and nothing else, and each is the sum of its column.
func (t *table) checkTotal(ctx context.Context) error {
	number := func(c cell, mark spellings) (value float64, scale int, ok bool) {
		text, ok := (&conversion{Column: &Column{}, class: asNumber}).convert(c.trimmed(), t.notation, mark)
		value, _ = strconv.ParseFloat(text, 64) // It is 0 for anything else.
		decimals, _, _ := cutDecimals(text[max(strings.IndexByte(text, '.'), 0):])
		return value, len(decimals), ok
	}
	for _, mark := range []spellings{point, comma} {
		sums, unmatched := make([]float64, len(t.last.Cells)), filled(t.last.texts())
		if err := t.read(ctx, func(r *record) error {
			for i := 0; i < min(len(sums), len(r.Cells)) && r.Line < t.last.Line && t.isData(r); i++ {
				value, _, _ := number(r.Cells[i], mark)
				sums[i] += value
			}
			return nil
		}); err != nil {
			return err
		}
		for i, sum := range sums {
			if value, scale, ok := number(t.last.Cells[i], mark); ok && math.Abs(value-sum) <= 0.5*math.Pow10(-scale)+1e-9*math.Abs(sum) {
				unmatched--
			}
		}
		if unmatched == 1 && filled(t.last.texts()) > 1 {
			t.total = t.last.Line
			t.note("left out line %d, which is the total of the rows above it", t.total)
			return nil
		}
	}
	t.note("warning: line %d looks like a total, but does not hold the columns' sums, and was read as a row", t.last.Line)
	t.profileRow(t.last)
	return nil
}

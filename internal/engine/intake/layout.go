package intake

import (
	"bytes"
	"fmt"
	"math"
	"regexp"
	"slices"
)

const (
	// layoutRows is how many rows decide a layout, and titleRows how many may stand above a header.
	layoutRows = 200
	titleRows  = 30
)

var year = regexp.MustCompile(`^(19|20)\d\d$`)

// layout is where the table lies in a CSV file or a worksheet.
type layout struct {
	// firstLine holds the header, or else the first row.
	firstLine int
	hasHeader bool
	// titles says that rows above the table were left out unasked, and spaced that a space follows each delimiter.
	titles, spaced bool
}

// gridOf gives a table's first rows, and the record of each. A worksheet's get the same width, and an empty row for each gap.
func (t *table) gridOf(head []*record) (rows []row, records []*record) {
	left, right := math.MaxInt, 0
	for _, r := range head {
		for i, cell := range r.fields {
			if len(trim(cell)) > 0 {
				left, right = min(left, i), max(right, i+1)
			}
		}
	}
	for i, r := range head {
		fields := r.fields
		if t.columnName != nil {
			if i > 0 && r.line > head[i-1].line+1 {
				rows, records = append(rows, make(row, right-left)), append(records, r)
			}
			fields = append(slices.Clone(fields), make(row, right)...)[left:right]
		}
		rows, records = append(rows, fields), append(records, r)
	}
	return rows, records
}

// findLayout takes what it can from the script's options. head starts with a row that is not empty.
func (t *table) findLayout(head []*record) error {
	rows, records := t.gridOf(head)
	header, decided := t.options.flag("header")
	first, searches := 0, !t.options.has("skip", "range")
	if searches && len(rows) > 1 && delimiterHint.Match(head[0].raw) {
		first = 1
	}
	if searches && (header || !decided) {
		first += countTitles(rows[first:])
	}
	for first < len(rows)-1 && isBlank(rows[first]) {
		first++
	}
	body := slices.DeleteFunc(slices.Clone(rows[first:]), isBlank)
	if len(body) == 0 {
		return nil
	}
	t.layout = layout{firstLine: records[first].line, hasHeader: header || !decided && hasHeader(body), titles: first > 0}
	for _, r := range records[:first+1] {
		if r.fault.reason != "" && (t.hasHeader || r.line < t.firstLine) {
			return r.fault.at(t.file, r.line)
		}
	}
	switch {
	case !searches || !t.hasHeader:
	case first > 0 && hasQuestions(rows[first-1], body[0]):
		return t.twoHeaders(records[first-1].line)
	case !decided && len(body) > 2 && continuesHeader(body):
		return t.twoHeaders(t.firstLine)
	}
	names := records[first].fields
	t.spaced = t.columnName == nil && len(names) > 1 && t.hasHeader && !slices.ContainsFunc(names[1:], func(name []byte) bool { return !startsWith(name, " ") })
	for _, name := range names {
		if t.columns = append(t.columns, &tableColumn{}); t.hasHeader {
			t.columns[len(t.columns)-1].header = string(trim(name))
		}
	}
	return nil
}

func (t *table) twoHeaders(line int) error {
	return t.file.failure(
		fmt.Sprintf("pass header = true with skip = %d to take the names from the second; or header = false with skip = %d to leave out both, and name the columns yourself; "+
			"or header = true with skip = %d if the second is data", line, line+1, line-1),
		"seems to have two header rows, on lines %d and %d", line, line+1)
}

func isQuestion(cell []byte) bool { return bytes.HasSuffix(trim(cell), []byte("?")) }

// hasQuestions reports whether the row above a header says what the header alone does not, as a survey's questions do.
func hasQuestions(above, header row) bool {
	if len(above) != len(header) || filled(above) < 2 && !slices.ContainsFunc(above[min(1, len(above)):], isQuestion) {
		return false
	}
	for i, name := range header {
		repeats := len(name) > 0 && slices.ContainsFunc(header[:i], func(other []byte) bool { return bytes.Equal(other, name) })
		if repeats || isQuestion(above[i]) || len(trim(name)) == 0 && len(trim(above[i])) > 0 {
			return true
		}
	}
	return false
}

// continuesHeader reports whether the second row has names too: no value, and words where the header has gaps, or above columns of values.
func continuesHeader(rows []row) bool {
	header, second := rows[0], rows[1]
	if len(header) != len(second) || slices.ContainsFunc(second, isValue) {
		return false
	}
	overValues, fillsGap, leavesGap := map[string]bool{}, false, false
	for i, cell := range second {
		values, others := countBelow(rows[1:], i, isValue)
		named, given := len(trim(header[i])) > 0, len(trim(cell)) > 0
		if given && values > 0 && others == 0 && len(cell) > len("NULL") {
			overValues[string(cell)] = true
		}
		fillsGap, leavesGap = fillsGap || i > 0 && given && !named, leavesGap || named && !given && values > 0
	}
	asks := slices.ContainsFunc(header, isQuestion) || slices.ContainsFunc(second, isQuestion)
	return fillsGap && (leavesGap || asks) || len(overValues) > 1 || len(overValues) > 0 && asks
}

// countBelow counts the cells under the first row, in one column, that match and that do not.
func countBelow(rows []row, column int, match func([]byte) bool) (matching, others int) {
	for _, fields := range rows[1:] {
		if column < len(fields) && match(trim(fields[column])) {
			matching++
		} else if column < len(fields) && len(trim(fields[column])) > 0 {
			others++
		}
	}
	return matching, others
}

// isValue is true of a cell that can hardly be a name.
func isValue(cell []byte) bool {
	if cell = trim(cell); len(cell) == 0 {
		return false
	}
	v := classify(cell)
	return !v.any(text|uuid|yesNo|nonFinite) || marksOf(cell, v) != 0 || isDate(cell)
}

func isDate(cell []byte) bool {
	return classify(cell).any(date) || readDate(cell, anyLayout).layouts != 0
}

// hasHeader takes a first row for data only if it has a value, and no word above a column of values.
// Years and dates are names where they follow a label, and stand above values of another sort or count upwards.
func hasHeader(rows []row) bool {
	first := rows[0]
	if !slices.ContainsFunc(first, isValue) {
		return true
	}
	onlyPeriods, namesPeriods := !isValue(first[0]), countsYears(first) && (len(rows) == 1 || !countsYears(rows[1]))
	for i, cell := range first {
		var sort func([]byte) bool
		switch cell = trim(cell); {
		case year.Match(cell):
			sort = year.Match
		case isDate(cell):
			sort = isDate
		case isValue(cell):
			onlyPeriods = false
			continue
		default:
			if values, words := countBelow(rows, i, isValue); len(cell) > 0 && values > words {
				return true
			}
			continue
		}
		alike, others := countBelow(rows, i, sort)
		namesPeriods = namesPeriods || others > alike
	}
	return onlyPeriods && namesPeriods
}

// countsYears reports whether a row has two years side by side, of which one follows the other.
func countsYears(fields row) bool {
	for i := 1; i < len(fields); i++ {
		if year.Match(fields[i-1]) && year.Match(fields[i]) && classify(fields[i]).most == classify(fields[i-1]).most+1 {
			return true
		}
	}
	return false
}

// commonWidth gives the width above 1 that most rows have, how many have it, and how many rows hold anything.
func commonWidth(rows []row) (width, count, total int) {
	counts := map[int]int{}
	for _, fields := range rows {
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

// countTitles gives the number of rows above the header. Since those are dropped, it errs towards none.
func countTitles(rows []row) int {
	width, _, _ := commonWidth(rows)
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

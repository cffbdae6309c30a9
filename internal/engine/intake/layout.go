package intake

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// layoutRows is how many rows decide a layout, and titleRows how many may stand above a header.
const layoutRows, titleRows = 200, 30

var (
	isYear = regexp.MustCompile(`^(19|20)\d\d$`).MatchString
	// meansNull is true of what people write for a value that is missing.
	meansNull = regexp.MustCompile(`(?i)^(#?n/?a|nan|null|nil|none|tbd|[-–?.]*)$`).MatchString
)

// row has the texts of a record's cells, without spaces around them.
type row = []string

func filled(texts row) (count int) {
	for _, text := range texts {
		if text != "" {
			count++
		}
	}
	return count
}

func hasValues(texts row) bool { return filled(texts) > 0 }

// isValue is true of a cell that can hardly be a name.
func isValue(text string) bool {
	v := new(notation).read(cell{Text: text})
	return !v.any(word|uuid|yes|no|nonFinite) || v.spellings != 0
}

func isDate(text string) bool {
	v := new(notation).read(cell{Text: text})
	return v.any(date) || v.spellings&layouts != 0
}

func isQuestion(text string) bool { return strings.HasSuffix(text, "?") }

// findLayout finds where the table lies, with what help the script's options give. head starts with a row that is not empty.
func (t *table) findLayout(head []*record) error {
	rows := make([]row, len(head))
	for i, r := range head {
		rows[i] = r.texts()
	}
	first, searches, decided := 0, !t.options.has("skip", "range"), t.options.has("header")
	if searches && len(rows) > 1 && delimiterHint.MatchString(head[0].raw) {
		first = 1
	}
	if searches && !t.options.is("header", false) {
		first += cmp.Or(t.countAboveKnownHeader(rows[first:]), countTitles(rows[first:]))
	}
	first += max(slices.IndexFunc(rows[first:], hasValues), 0)
	body, names := slices.DeleteFunc(slices.Clone(rows[first:]), func(texts row) bool { return !hasValues(texts) }), head[first].Cells
	if len(body) == 0 {
		return nil
	}
	t.firstLine, t.hasHeader = head[first].Line, t.options.is("header", true) || !decided && hasHeader(body)
	if i := slices.IndexFunc(head[:first+1], func(r *record) bool { return r.fault.reason != "" }); i >= 0 && (t.hasHeader || i < first) {
		return head[i].fault.at(t.File, head[i].Line)
	}
	switch {
	case searches && t.hasHeader && first > 0 && hasQuestions(rows[first-1], body[0]):
		return t.twoHeaders(head[first-1].Line)
	case searches && t.hasHeader && !decided && len(body) > 2 && continuesHeader(body):
		return t.twoHeaders(t.firstLine)
	case !t.hasHeader && !t.options.has("header", "names", "columns"):
		t.note("line %d was read as data; if it holds names, pass header = true", t.firstLine)
	case t.hasHeader && !decided && slices.ContainsFunc(body[0], isValue):
		t.note("line %d was read as the header; if it is data, pass header = false", t.firstLine)
	}
	if first > 0 {
		t.note("the table starts on line %d, and what is above was left out; skip = 0 keeps it", t.firstLine)
	}
	if t.spaced = !t.isSheet() && len(names) > 1 && t.hasHeader && !slices.ContainsFunc(names[1:], func(c cell) bool { return c.Kind == quotedCell || !strings.HasPrefix(c.Text, " ") }); t.spaced {
		t.note("left out the spaces after each delimiter")
	}
	t.columns, t.width = make([]tableColumn, len(names)), len(names)
	for i := 0; i < len(names) && t.hasHeader; i++ {
		t.columns[i].header = body[0][i]
	}
	// The rows may all differ from the header by empty fields at the end. One that does so alone may have a stray delimiter.
	width, _, total := commonWidth(body[1:])
	alike := slices.DeleteFunc(body[1:], func(texts row) bool { return len(texts) != width || hasValues(texts[min(width, len(names)):]) })
	if 2*len(alike) > total && (width > len(names) || !hasValues(body[0][width:]) && !t.options.is("null_padding", true)) {
		t.width = width
	}
	t.untidy = t.untidy || t.spaced || t.firstLine > 1 || t.width != len(names)
	return nil
}

func (t *table) twoHeaders(line int) error {
	return t.failure(
		fmt.Sprintf("pass header = true with skip = %d to take the names from the second; or header = false with skip = %d to leave out both, and name the columns yourself; "+
			"or header = true with skip = %d if the second is data", line, line+1, line-1),
		"seems to have two header rows, on lines %d and %d", line, line+1)
}

// hasQuestions reports whether the row above a header says what the header alone does not, as a survey's questions do.
func hasQuestions(above, header row) bool {
	if len(above) != len(header) || filled(above) < 2 && !slices.ContainsFunc(above[1:], isQuestion) {
		return false
	}
	for i, name := range header {
		if name != "" && slices.Contains(header[:i], name) || isQuestion(above[i]) || name == "" && above[i] != "" {
			return true
		}
	}
	return false
}

// continuesHeader reports whether the second row has names or units too: no value, and words where the header has gaps, or above columns of values.
func continuesHeader(rows []row) bool {
	header, second := rows[0], rows[1]
	if len(header) != len(second) || slices.ContainsFunc(second, isValue) {
		return false
	}
	overValues, fillsGap, leavesGap, hasOthers := map[string]bool{}, false, false, false
	for i, text := range second {
		values, others := countBelow(rows[1:], i, isValue)
		if values > 0 && others == 0 && !meansNull(text) {
			overValues[text] = true
		}
		hasOthers = hasOthers || !overValues[text] && !meansNull(text)
		fillsGap, leavesGap = fillsGap || i > 0 && text != "" && header[i] == "", leavesGap || header[i] != "" && text == "" && values > 0
	}
	asks := slices.ContainsFunc(header, isQuestion) || slices.ContainsFunc(second, isQuestion)
	return fillsGap && (leavesGap || asks) || len(overValues) > 1 || len(overValues) > 0 && (asks || !hasOthers && len(header) > 1)
}

// countBelow counts the cells under the first row, in one column, that match and that do not.
func countBelow(rows []row, column int, match func(string) bool) (matching, others int) {
	for _, texts := range rows[1:] {
		if column < len(texts) && match(texts[column]) {
			matching++
		} else if column < len(texts) && texts[column] != "" {
			others++
		}
	}
	return matching, others
}

// hasHeader takes a first row for data only if it has a value, and no word above a column of values.
// Years and dates are names where they follow a label, and stand above values of another sort or count upwards.
func hasHeader(rows []row) bool {
	first := rows[0]
	if !slices.ContainsFunc(first, isValue) {
		return true
	}
	onlyPeriods, namesPeriods := !isValue(first[0]), countsYears(first) && (len(rows) == 1 || !countsYears(rows[1]))
	for i, text := range first {
		alike, others := countBelow(rows, i, func(below string) bool { return isYear(text) && isYear(below) || isDate(text) && isDate(below) })
		if isYear(text) || isDate(text) {
			namesPeriods = namesPeriods || others > alike
		} else if isValue(text) {
			onlyPeriods = false
		} else if values, words := countBelow(rows, i, isValue); text != "" && values > words {
			return true
		}
	}
	return onlyPeriods && namesPeriods
}

// countsYears reports whether a row has two years side by side, of which one follows the other.
func countsYears(texts row) bool {
	for i, text := range texts[1:] {
		if year, _ := strconv.Atoi(texts[i]); isYear(text) && text == strconv.Itoa(year+1) {
			return true
		}
	}
	return false
}

// commonWidth gives the width above 1 that most rows have, how many have it, and how many rows hold anything.
func commonWidth(rows []row) (width, count, total int) {
	counts := map[int]int{}
	for _, texts := range rows {
		if !hasValues(texts) {
			continue
		}
		total++
		if counts[len(texts)]++; len(texts) > 1 && counts[len(texts)] > count {
			width, count = len(texts), counts[len(texts)]
		}
	}
	return width, count, total
}

// countAboveKnownHeader gives the number of rows above one that has just the managed table's names, if each of those is shorter.
func (t *table) countAboveKnownHeader(rows []row) int {
	if i := slices.IndexFunc(rows[:min(len(rows), titleRows)], func(texts row) bool { return filled(texts) >= len(t.known) }); i > 0 && slices.EqualFunc(rows[i], t.known, strings.EqualFold) {
		return i
	}
	return 0
}

// countTitles gives the number of rows above the header. Since those are dropped, it errs towards none.
func countTitles(rows []row) int {
	width, _, _ := commonWidth(rows)
	for i, texts := range rows[:min(len(rows), titleRows)] {
		if len(texts) != width || filled(texts) < 2 || slices.ContainsFunc(texts, func(text string) bool { return isValue(text) && !isYear(text) }) {
			continue
		}
		var below row
		if next := slices.IndexFunc(rows[i+1:], hasValues); next >= 0 {
			below = rows[i+1+next]
		}
		overValues := slices.ContainsFunc(below, isValue)
		if !overValues && filled(below) > filled(texts) && filled(texts) < len(texts)-1 {
			continue // It names groups of columns.
		}
		if slices.ContainsFunc(rows[:i], func(above row) bool { return !isTitle(above, texts, !hasValues(rows[i-1]), overValues) }) {
			return 0
		}
		return i
	}
	return 0
}

func isTitle(above, header row, setApart, overValues bool) bool {
	switch count := filled(above); {
	case count == 0, strings.HasPrefix(above[0], "#") && (count == 1 || len(above) != len(header)):
		return true
	// The second is a header whose first column has no name, as pandas writes an index.
	case count >= filled(header), len(above) == 2 && above[0] == "" && !setApart:
		return false
	case count == 1 && !slices.ContainsFunc(above, isValue):
		return setApart || overValues || len(above) == len(header) && len(header) > 2
	}
	return overValues && (setApart || len(above) == len(header) && !slices.ContainsFunc(above, isValue))
}

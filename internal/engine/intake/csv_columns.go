package intake

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
)

// shownLength bounds a value that a message quotes.
const shownLength = 40

// exampleCell is a cell for a message to point at.
type exampleCell struct {
	line  int
	value string
}

func (s *exampleCell) note(line int, cell []byte) {
	if s.line == 0 {
		*s = exampleCell{line, strings.ToValidUTF8(string(cell[:min(len(cell), shownLength)]), "")}
	}
}

func (s exampleCell) String() string { return fmt.Sprintf("%q on line %d", s.value, s.line) }

// column is what the cells of one column of one file have in common.
type column struct {
	name string
	// declared is the type that the script gives it, if any.
	declared string
	// sampled has the kinds of the rows that DuckDB looks at.
	kinds, sampled   kinds
	values, numerals int
	// marks has the decimal marks with which every cell is a number, and layouts those in which every cell is a date.
	marks   marks
	layouts layouts
	clock   string
	// marked says that some number has a point or a comma, and oddComma that one has a comma which is not before cents.
	marked, oddComma bool
	// spaceGrouped says that some number has a plain space in it, and spaced that some cell has spaces around it.
	spaceGrouped, spaced bool
	// dateLike is for text that DuckDB may take for dates.
	dateLike bool
	// booleans counts the cells, from the first on, that DuckDB takes for true or false, and varied says that they differ.
	booleans int
	varied   bool
	// first is its first value, word the first that is no number, and doubtful the first with two meanings.
	first, word, doubtful exampleCell

	// needsRewrite is set once it is decided that the cells need rewriting.
	needsRewrite func(to, cell []byte) []byte
}

func newColumn(name string) *column {
	return &column{name: name, marks: point | comma, layouts: anyLayout}
}

func (c *column) observe(cell []byte, line int) {
	c.first.note(line, cell)
	if c.values++; c.booleans == c.values-1 && isBoolean(cell) {
		c.booleans, c.varied = c.values, c.varied || string(cell) != c.first.value
	}
	if c.kinds&text != 0 && c.values > 2*c.numerals+layoutRows {
		return // It is plainly text.
	}
	kind := kindOfCell(cell)
	switch {
	case kind&numbers != 0:
		c.numerals++
		if c.layouts = 0; kind == fraction {
			c.marks, c.marked = c.marks&plainMarks(cell), true
		}
	case kind == text:
		kind = c.observeSpelling(cell, line)
	default:
		if c.marks = 0; c.layouts != 0 && kind&(isoDate|isoTimestamp) != 0 && c.kinds&kind == 0 {
			c.observeDate(cell, line)
		} else if kind&(isoDate|isoTimestamp) == 0 {
			c.layouts = 0
		}
		c.word.note(line, cell)
	}
	c.kinds |= kind
}

func isBoolean(cell []byte) bool {
	return slices.ContainsFunc([]string{"t", "f", "yes", "no", "true", "false"}, func(word string) bool {
		return len(word) == len(cell) && strings.EqualFold(word, string(cell))
	})
}

// onlyLooksBoolean is true where other words follow, and of a lone code such as F or NO.
func (c *column) onlyLooksBoolean() bool {
	return c.booleans > 0 && c.kinds&text != 0 && (c.booleans < c.values || !c.varied && slices.Contains([]string{"T", "F", "NO"}, c.first.value))
}

func (c *column) observeSpelling(cell []byte, line int) kinds {
	if c.marks != 0 {
		if s := readNumber(cell); s.marks != 0 {
			c.numerals++
			c.marks, c.layouts = c.marks&s.marks, 0
			c.marked = c.marked || bytes.ContainsAny(cell, ".,")
			c.oddComma = c.oddComma || !s.cents && bytes.IndexByte(cell, ',') >= 0
			c.spaceGrouped = c.spaceGrouped || bytes.IndexByte(cell, ' ') >= 0
			c.doubtful.note(line, cell)
			return spelled
		}
	}
	c.marks = 0
	c.word.note(line, cell)
	if c.values == 1 {
		c.dateLike = dateLike.Match(cell)
	}
	if c.layouts != 0 && c.observeDate(cell, line) {
		return spelled
	}
	return text
}

func (c *column) observeDate(cell []byte, line int) bool {
	m := readDate(cell, c.layouts)
	if c.layouts = m.layouts; m.differs {
		c.doubtful.note(line, cell)
	}
	if c.clock == "" {
		c.clock = m.clock
	}
	return m.layouts != 0
}

func (c *column) isText() bool {
	return slices.Contains([]string{"VARCHAR", "TEXT", "STRING", "CHAR", "BPCHAR", "JSON", "BLOB", "ENUM"}, strings.ToUpper(strings.Split(c.declared, "(")[0]))
}

package intake

import (
	"fmt"
	"strings"
)

// conventions is how a file's columns, or all the files', write numbers and dates where that is beyond doubt.
type conventions struct {
	marks   marks
	layouts layouts
}

func conventionsOf(columns []*column) (h conventions) {
	for _, c := range columns {
		if c.marked && c.marks != point|comma && !c.isText() {
			h.marks |= c.marks
		}
		if c.kinds&spelled != 0 && c.layouts.count() == 1 {
			h.layouts |= c.layouts
		}
	}
	return h
}

// chooseNumberFormat decides how a column of numbers is spelled.
func (r *reading) chooseNumberFormat(t *table, c *column, usual marks) error {
	plain := c.kinds&spelled == 0
	mark, told := c.marks, r.configuredMark()
	switch {
	case plain && (!c.marked || mark == point || told == point || told == 0 && usual != comma):
		return nil
	case told != 0:
		mark &= told
	case c.spaceGrouped && !c.marked && c.declared == "":
		return nil // Telephone numbers look the same.
	case !c.marked:
		mark = point
	case mark == point|comma && usual != point && usual != comma:
		return t.file.failure(
			fmt.Sprintf("pass decimal_separator = ',' or decimal_separator = '.' to read_csv, or types = {%s: 'VARCHAR'} to keep the text", sqlOf(c.name)),
			"has numbers in the column %q that can be read in two ways, such as %s", c.name, c.doubtful)
	case mark == point|comma:
		mark = usual
	case mark == comma && t.delimiter == ',' && c.oddComma && c.declared == "":
		r.note(t.file, "the column %q is text, since %s may be a list; if it is a number, pass decimal_separator = ','", c.name, c.doubtful)
		return nil
	}
	if mark == 0 {
		return nil
	}
	c.needsRewrite = func(to, cell []byte) []byte { return appendNumber(to, cell, mark) }
	if example := c.doubtful; told == 0 {
		if plain {
			example = c.first
		}
		r.note(t.file, "the column %q was read as numbers: %s is %s", c.name, example, c.needsRewrite(nil, []byte(example.value)))
	}
	return nil
}

// configuredMark is the decimal mark that the script's options give or imply.
func (r *reading) configuredMark() marks {
	switch decimal, thousands := r.options.text("decimal_separator"), r.options.text("thousands"); {
	case decimal == ",", decimal == "" && thousands == ".":
		return comma
	case decimal == ".", thousands == ",":
		return point
	}
	return 0
}

// chooseDateFormat decides how a column of dates is spelled.
func (r *reading) chooseDateFormat(t *table, c *column, usual layouts) error {
	option := "dateformat"
	if c.clock != "" {
		option = "timestampformat"
	}
	if r.options.has(option) {
		c.dateLike = false
		return nil
	}
	chosen := c.layouts
	if (chosen & usual).count() == 1 {
		chosen &= usual
	}
	if chosen.count() > 1 && c.doubtful.line > 0 {
		var choices []string
		for rest := chosen; rest != 0; rest &= rest - 1 {
			choices = append(choices, option+" = "+sqlOf(dateLayouts[rest.first()].format+c.clock))
		}
		return t.file.failure("pass "+strings.Join(choices, " or ")+" to read_csv",
			"has dates in the column %q that may have the day or the month first, such as %s", c.name, c.doubtful)
	}
	c.dateLike = false
	c.needsRewrite = func(to, cell []byte) []byte {
		if m := readDate(cell, chosen&-chosen); m.layouts != 0 {
			return appendDate(to, m.time, c.clock != "")
		}
		return append(to, cell...)
	}
	r.note(t.file, "the column %q was read as dates: %s is %s", c.name, c.first, c.needsRewrite(nil, []byte(c.first.value)))
	return nil
}

// chooseRewrites decides which of a file's columns are rewritten. Where the file leaves a doubt, the call's other files may lift it.
func (r *reading) chooseRewrites(t *table, everywhere conventions) (err error) {
	usual := conventionsOf(t.columns)
	if usual.marks == 0 {
		usual.marks = everywhere.marks
	}
	if usual.layouts == 0 {
		usual.layouts = everywhere.layouts
	}
	for _, c := range t.columns {
		switch {
		case c.isText() || c.values == 0:
			continue
		case c.marks != 0:
			err = r.chooseNumberFormat(t, c, usual.marks)
		case c.layouts != 0 && c.kinds&spelled != 0:
			err = r.chooseDateFormat(t, c, usual.layouts)
		case c.declared == "" && c.kinds&text != 0 && c.booleans > 0 && !c.onlyLooksBoolean():
			r.note(t.file, "the column %q was read as true and false, from %s; types = {%s: 'VARCHAR'} keeps the text", c.name, c.first, sqlOf(c.name))
		case c.declared == "" && c.kinds&text != 0 && c.numerals*2 >= c.values:
			r.note(t.file, "the column %q is text, because of %s", c.name, c.word)
		}
		if err != nil {
			return err
		}
		if c.needsRewrite == nil && c.spaced && c.kinds&(text|spelled|padded) == 0 {
			c.needsRewrite = func(to, cell []byte) []byte { return append(to, cell...) }
			r.note(t.file, "the spaces around the values of the column %q were left out", c.name)
		}
	}
	return nil
}

package intake

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/charmap"
)

var totalLabel = regexp.MustCompile(`(?i)^(grand )?(totals?|sum):?$`)

// table is what a pass over one CSV file found.
type table struct {
	file File
	wrapping
	layout
	options options
	columns []*column
	// firstLine holds the header, or else the first row.
	firstLine int
	// width is the number of fields in each row. It differs from the header's only by empty fields at the end.
	width, widthLine int
	rows             int
	blankRows        int
	// legacyLine is the first line that is not UTF-8, and unicodeLine the first that is and is not ASCII.
	legacyLine, unicodeLine int
	// untidy says that DuckDB would stumble over something which changes no value.
	untidy bool
	// total is the line of the last row, if that looks like a sum of the others.
	total int
}

// walk calls visit with each row of the table, the header included, in UTF-8.
func (t *table) walk(c *content, visit func(rows *rowReader) error) error {
	rows := newRowReader(c, t.dialect, max(longestRecord, t.options.number("max_line_size")+headSize))
	for skipped := 0; rows.next(); skipped++ {
		if skipped < t.skip {
			continue
		}
		t.recode(rows)
		for i := 1; t.spaced && i < len(rows.fields); i++ {
			rows.fields[i] = bytes.TrimLeft(rows.fields[i], " ")
		}
		if err := visit(rows); err != nil {
			// A row that a broken stream has cut short is not the fault.
			if broken := rows.source.Err(); broken != nil {
				return unreadable(t.file, broken)
			}
			return err
		}
	}
	t.untidy = t.untidy || rows.untidy
	if misquoted, is := errors.AsType[quoteError](rows.err()); is && t.ignoresErrors() {
		return errLeftAlone
	} else if is {
		return t.file.failure(`put the whole value in quotes and double each quote within it, or pass read_csv the file's quote and escape, as in escape = '\'`, "%v", misquoted)
	} else if rows.err() != nil {
		return unreadable(t.file, rows.err())
	}
	return nil
}

// recode takes a row that is not UTF-8 for Windows-1252, unless the script names the encoding.
func (t *table) recode(rows *rowReader) {
	switch {
	case isASCII(rows.raw), t.options.has("encoding"):
	case !utf8.Valid(rows.raw):
		if t.legacyLine == 0 {
			t.legacyLine = rows.line
		}
		for i, field := range rows.fields {
			rows.fields[i], _ = charmap.Windows1252.NewDecoder().Bytes(field) // Every byte has a meaning.
		}
	case t.unicodeLine == 0:
		t.unicodeLine = rows.line
	}
}

func isASCII(b []byte) bool {
	var all uint64
	for ; len(b) >= 8; b = b[8:] {
		all |= binary.LittleEndian.Uint64(b)
	}
	for _, c := range b {
		all |= uint64(c)
	}
	return all&0x8080808080808080 == 0
}

// ignoresErrors reports whether the script has told DuckDB what to do with faulty rows.
func (t *table) ignoresErrors() bool {
	return t.options.isOn("ignore_errors") || t.options.isOff("strict_mode")
}

func surveyCSV(ctx context.Context, file File, o options) (*table, error) {
	c, err := openContent(ctx, file, o)
	if err != nil {
		return nil, err
	}
	defer c.close()
	t := &table{file: file, wrapping: c.wrapping, options: o}
	if t.layout, err = findLayout(c.head(), o); err != nil {
		return nil, err
	}
	nulls := o.texts("nullstr")
	err = t.walk(c, func(rows *rowReader) error {
		switch {
		case t.isGap(rows):
			if t.columns == nil || len(rows.raw) > 0 {
				t.blankRows++
			}
			return nil
		case t.columns == nil:
			if t.nameColumns(rows); t.hasHeader {
				return nil
			}
		}
		return t.observe(rows, nulls)
	})
	if err == nil && t.legacyLine > 0 && (t.unicodeLine > 0 || t.marked) && !t.ignoresErrors() {
		err = file.failure("save the whole file as UTF-8, or pass read_csv its encoding, as in encoding = 'windows-1250'",
			"line %d is not UTF-8, though line %d is", t.legacyLine, max(t.unicodeLine, 1))
	}
	return t, err
}

// isGap is false within a table of one column, where an empty line is a NULL.
func (t *table) isGap(rows *rowReader) bool {
	return isBlank(rows.fields) && (len(t.columns) != 1 || rows.line < t.firstLine || len(rows.fields) > 1)
}

func (t *table) nameColumns(rows *rowReader) {
	t.firstLine = rows.line
	declared, _ := t.options["columns"].(structure)
	typed, _ := t.options["types"].(structure)
	names, types := t.options.texts("names"), []string(nil)
	if typed == nil {
		types = t.options.texts("types")
	}
	for i, field := range rows.fields {
		c := newColumn(fmt.Sprint("column", i))
		if t.hasHeader {
			c.name = string(trim(field))
			t.untidy = t.untidy || c.name != string(field)
		}
		name := c.name
		if i < len(names) {
			name = names[i]
		}
		switch j := slices.IndexFunc(typed, func(m member) bool { return isSameName(m.name, name) }); {
		case j >= 0:
			c.declared = fmt.Sprint(typed[j].value)
		case i < len(types):
			c.declared = types[i]
		case i < len(declared):
			c.declared = fmt.Sprint(declared[i].value)
		case t.options.isOn("all_varchar"):
			c.declared = "VARCHAR"
		}
		t.columns = append(t.columns, c)
	}
}

// isSameName allows for what the option normalize_names does to a header.
func isSameName(a, b string) bool {
	return strings.EqualFold(strings.ReplaceAll(a, " ", "_"), strings.ReplaceAll(b, " ", "_"))
}

func (t *table) observe(rows *rowReader, nulls []string) error {
	if fits, err := t.checkWidth(rows); !fits {
		return err
	}
	t.rows++
	for i, field := range rows.fields[:min(len(rows.fields), len(t.columns))] {
		c, cell := t.columns[i], trim(field)
		c.spaced = c.spaced || len(cell) < len(field)
		if len(cell) > 0 && !slices.ContainsFunc(nulls, func(null string) bool { return null == string(field) }) {
			c.observe(cell, rows.line)
		}
		if t.rows <= sampledRows {
			c.sampled = c.kinds
		}
	}
	if t.total = 0; isTotal(rows.fields[0]) {
		t.total = rows.line
	}
	return nil
}

// isTotal spares nearly every row the pattern.
func isTotal(cell []byte) bool {
	return len(cell) > 2 && len(cell) <= len("grand totals:") && strings.IndexByte("gst", cell[0]|0x20) >= 0 && totalLabel.Match(cell)
}

// checkWidth lets rows differ from the header by empty fields at the end, if they all do. One that alone does may have a stray delimiter.
func (t *table) checkWidth(rows *rowReader) (fits bool, err error) {
	count, named := len(rows.fields), len(t.columns)
	if count == named && named == t.width {
		return true, nil
	}
	endsEmpty := count >= named && filled(rows.fields[named:]) == 0 ||
		count < named && !slices.ContainsFunc(t.columns[count:], func(c *column) bool { return c.name != "" })
	pads := t.options.isOn("null_padding")
	if t.width == 0 {
		if t.width, t.widthLine = named, rows.line; endsEmpty && !pads && !t.ignoresErrors() {
			t.width = count
		}
	}
	line := rows.line
	switch {
	case count == t.width && endsEmpty, count < named && pads:
		return true, nil
	case t.ignoresErrors():
		return false, nil
	case count == named:
		line, count = t.widthLine, t.width
	}
	fix := fmt.Sprintf("put quotes around a value that holds %q", rune(t.delimiter))
	if count < named {
		fix = "complete the row, or pass null_padding = true to read_csv"
	}
	return false, t.file.failure(fix+"; if the table starts further down or has another delimiter, pass skip or delim",
		"line %d has %s, but line %d has %d", line, counted(count, "field"), t.firstLine, named)
}

func counted(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}

// isUnnamedAndEmpty is true of a column with neither a name nor a value, which a delimiter at the edge of each row makes.
func (t *table) isUnnamedAndEmpty(c *column) bool {
	return c.name == "" && c.values == 0 && !t.options.has("columns", "names") && !t.ignoresErrors()
}

// needsCopy reports whether DuckDB would misread the file even when it is told the dialect.
func (t *table) needsCopy() bool {
	return t.encoding != "" || t.legacyLine > 0 || t.misnamed || t.untidy || t.spaced || t.blankRows > 0 ||
		t.skip > 0 || t.rows > 0 && t.width != len(t.columns) ||
		slices.ContainsFunc(t.columns, func(c *column) bool { return c.needsRewrite != nil || t.isUnnamedAndEmpty(c) })
}

// writeCopy writes the table alone, in the standard dialect.
func (t *table) writeCopy(ctx context.Context, to *bufio.Writer) error {
	c, err := openContent(ctx, t.file, t.options)
	if err != nil {
		return err
	}
	defer c.close()
	nulls := t.options.texts("nullstr")
	var fields row
	var respelled []byte
	return t.walk(c, func(rows *rowReader) error {
		if t.isGap(rows) {
			return nil
		}
		fields, respelled = fields[:0], respelled[:0]
		for i, field := range rows.fields {
			switch {
			case i >= len(t.columns) && i >= t.width:
			case i >= len(t.columns) || t.isUnnamedAndEmpty(t.columns[i]):
				continue
			case t.hasHeader && rows.line == t.firstLine:
				field = trim(field)
			case t.columns[i].needsRewrite != nil && !slices.Contains(nulls, string(field)):
				start := len(respelled)
				respelled = t.columns[i].needsRewrite(respelled, trim(field))
				field = respelled[start:]
			}
			fields = append(fields, field)
		}
		writeRow(to, fields)
		return nil
	})
}

package intake

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	"github.com/xuri/excelize/v2"
)

// sheetReader streams a sheet. excelize gives the cells' values. Their types and styles come from the tags
// of the same rows, since excelize gives those only of a sheet that it holds in memory.
type sheetReader struct {
	*workbook
	values  *excelize.Rows
	formats map[string]numberFormat
	within  cellRange
	// lenient takes a formula that has no result for an empty cell.
	lenient bool
	visit   func(*record) error
	// tags are those of the row so far, and valuesAt is the number of the row at which values is.
	tags          []cellTag
	row, valuesAt int
	// textSize is bounded, since a long string that many cells share would multiply. sharedStrings is counted only if one seems to be empty.
	textSize      uint64
	sharedStrings []struct{}
}

// cellTag is what a sheet says about a cell.
type cellTag struct {
	column int
	// style and kind are the attributes s and t, and stored is the XML of its value.
	style, kind, stored  string
	hasFormula, hasValue bool
}

// readSheet visits the rows that have a value within the range, until visit gives io.EOF.
func (r *reading) readSheet(ctx context.Context, file *source, local *io.SectionReader, within cellRange, visit func(*record) error) (err error) {
	s := &sheetReader{within: within, lenient: r.call.options.is("ignore_errors", true), visit: visit}
	if s.workbook, err = openWorkbook(file, local); err != nil {
		return err
	}
	sheet, err := s.findSheet(r.call.options)
	if err != nil {
		return err
	}
	slim, err := r.create(File{})
	if err != nil {
		return err
	}
	defer os.Remove(slim.Name())
	book, err := s.openSheet(sheet, slim, r.Dir)
	if err != nil {
		return err
	}
	defer book.Close()
	tags, err := sheet.Open()
	if s.formats = numberFormats(book); err == nil {
		s.values, err = book.Rows("a")
	}
	if err != nil {
		return s.damaged(err)
	}
	defer func() { _, _ = tags.Close(), s.values.Close() }()
	if err = feed(ctx, tags, s.takeTags); errors.Is(err, io.EOF) {
		return nil
	}
	return cmp.Or(err, s.damaged("its sheet does not end"))
}

// takeTags gives io.EOF after the last row. It refuses what excelize would pass over in silence: broken XML, and cells out of order.
func (s *sheetReader) takeTags(text string, _ bool) (taken int, err error) {
	for text = strings.Clone(text); err == nil; {
		_, rest, _ := strings.Cut(text[taken:], "<")
		tag, rest, _ := strings.Cut(rest, ">")
		content, _, isWhole := strings.Cut(rest, "<")
		if !isWhole {
			break
		}
		taken, tag = len(text)-len(rest), strings.TrimSpace(tag)
		name, attributes := tag, ""
		if i := strings.IndexAny(tag, " \t\r\n"); i >= 0 {
			name, attributes = tag[:i], tag[i:]
		}
		last, isEnd := &cellTag{}, strings.HasPrefix(name, "/")
		if len(s.tags) > 0 {
			last = &s.tags[len(s.tags)-1]
		}
		switch name = strings.Trim(name[strings.IndexByte(name, ':')+1:], "/"); {
		case name == "sheetData" && (isEnd || strings.HasSuffix(tag, "/")), s.row > s.within.bottom:
			err = io.EOF
		case name == "row" && isEnd:
			err = s.takeRow()
		case isEnd:
		case name == "row":
			number, _ := strconv.Atoi(cmp.Or(attribute(attributes, "r"), strconv.Itoa(s.row+1))) // It is 0 for anything else.
			if number <= s.row || number > excelize.TotalRows || len(s.tags) > 0 {
				err = s.damaged(fmt.Sprintf("the row after row %d is out of order", s.row))
			}
			s.row = number
		case name == "c":
			cell := cellTag{column: last.column + 1, style: attribute(attributes, "s"), kind: cmp.Or(attribute(attributes, "t"), "n")}
			if name := attribute(attributes, "r"); name != "" {
				cell.column, _, _ = excelize.CellNameToCoordinates(name) // It is -1 for anything else.
			}
			if s.tags = append(s.tags, cell); cell.column <= last.column || cell.column > excelize.MaxColumns {
				err = s.damaged(fmt.Sprintf("a cell of row %d is out of order", s.row))
			}
		case name == "f":
			last.hasFormula = true
		case name == "v", name == "t":
			last.hasValue, last.stored = true, cmp.Or(last.stored, strings.TrimSpace(content))
		}
	}
	return taken, err
}

func attribute(attributes, name string) string {
	for {
		key, rest, _ := strings.Cut(attributes, "=")
		if rest = strings.TrimSpace(rest); rest == "" {
			return ""
		}
		value, rest, _ := strings.Cut(rest[1:], rest[:1])
		if attributes = rest; strings.TrimSpace(key) == name {
			return value
		}
	}
}

func (s *sheetReader) takeRow() error {
	for ; s.valuesAt < s.row; s.valuesAt++ {
		if !s.values.Next() {
			return s.damaged(fmt.Sprintf("row %d cannot be read", s.row))
		}
	}
	values, err := s.values.Columns()
	row := record{Line: s.row}
	for _, tag := range s.tags {
		switch {
		case err != nil:
			return s.damaged(err)
		case s.row < s.within.top || tag.column < s.within.left || tag.column > s.within.right:
		case tag.column <= len(values) && values[tag.column-1] != "":
			c := cellValue(values[tag.column-1], tag.kind, s.formats[tag.style], s.from1904)
			row.Cells, s.textSize = append(append(row.Cells, make([]cell, tag.column-1-len(row.Cells))...), c), s.textSize+uint64(len(c.Text))
		case tag.stored != "" && (tag.kind != "s" || !s.hasString(tag.stored)):
			return s.damaged(fmt.Sprintf("row %d has a value that cannot be read, or a text that the workbook lacks", s.row))
		case tag.hasFormula && !s.lenient && (!tag.hasValue || tag.kind == "n"):
			name, _ := excelize.CoordinatesToCellName(tag.column, s.row) // Both have been checked.
			return s.failure("open and save it in a spreadsheet program, which stores the results; or pass ignore_errors = true to read such cells as NULL",
				"has a formula in %s that was never calculated", name)
		}
	}
	if s.tags = s.tags[:0]; s.textSize > 10*s.mostUnpacked {
		return s.failure("if you trust it, save its table as CSV", "has far more text in its cells than a file of its size can, as a zip bomb does")
	} else if row.Cells == nil {
		return nil
	}
	return s.visit(&row)
}

func (s *sheetReader) hasString(index string) bool {
	var shared struct {
		Strings []struct{} `xml:"si"`
	}
	if s.sharedStrings == nil && s.decode(stringsPart, &shared) == nil {
		s.sharedStrings = shared.Strings
	}
	i, err := strconv.Atoi(index)
	return err == nil && i >= 0 && i < len(s.sharedStrings)
}

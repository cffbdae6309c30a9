package intake

import (
	"archive/zip"
	"cmp"
	"context"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/xuri/excelize/v2"
)

// sheetReader streams a sheet. excelize gives the cells' values. Their types and styles come from the tags
// of the same rows, since excelize gives those only of a sheet that it holds in memory.
type sheetReader struct {
	book    *workbook
	values  *excelize.Rows
	tags    *partReader
	formats []numberFormat
	// row is the number of the row whose tags were read last, and valuesAt that of the row at which values is.
	row, valuesAt int
	sharedStrings int
	// textLeft bounds the cells' text, which a long string that many cells share would multiply.
	textLeft int64
}

// cellTag is what a sheet says about a cell, beside its value.
type cellTag struct {
	column, style int
	// kind is the attribute t.
	kind                 string
	hasFormula, hasValue bool
}

func (b *workbook) openSheet(ctx context.Context, s sheet) (r *sheetReader, err error) {
	r = &sheetReader{book: b, formats: b.numberFormats(), textLeft: 10 * b.mostUnpacked()}
	if r.sharedStrings, err = b.countSharedStrings(ctx); err != nil {
		return nil, b.damaged(err)
	}
	if r.tags, err = b.openPart(ctx, s.part); err != nil {
		return nil, b.damaged(err)
	}
	if r.values, err = b.Rows(s.number); err != nil {
		return nil, errors.Join(b.damaged(err), r.tags.Close())
	}
	return r, nil
}

func (r *sheetReader) close() { _, _ = r.values.Close(), r.tags.Close() }

// next gives the values that the next row has within a range, or io.EOF. With lenient, a formula that has no result is empty.
func (r *sheetReader) next(within cellRange, lenient bool) (row sheetRow, err error) {
	tags, err := r.nextTags()
	if errors.Is(err, io.EOF) || err == nil && r.row > within.bottom {
		return row, io.EOF
	} else if err != nil {
		return row, r.book.damaged(err)
	}
	for ; r.valuesAt < r.row; r.valuesAt++ {
		if !r.values.Next() {
			return row, r.book.damaged(cmp.Or(r.values.Error(), fmt.Errorf("row %d cannot be read", r.row)))
		}
	}
	values, err := r.values.Columns()
	if err != nil {
		return row, r.book.damaged(err)
	}
	row.Number = r.row
	for _, tag := range tags {
		switch {
		case r.row < within.top || tag.column < within.left || tag.column > within.right:
		case tag.column <= len(values) && values[tag.column-1] != "":
			text, kind := cellValue(values[tag.column-1], tag.kind, r.formatOf(tag), r.book.countsFrom1904())
			row.Cells, r.textLeft = append(row.Cells, sheetCell{tag.column, text, kind}), r.textLeft-int64(len(text))
		case tag.hasFormula && !lenient && (!tag.hasValue || cmp.Or(tag.kind, "n") == "n"):
			name, _ := excelize.CoordinatesToCellName(tag.column, r.row) // Both have been checked.
			return row, r.book.file.failure("open and save it in a spreadsheet program, which stores the results; or pass ignore_errors = true to read such cells as NULL",
				"has a formula in %s that was never calculated", name)
		}
	}
	if r.textLeft < 0 {
		return row, r.book.file.failure("if you trust it, save its table as CSV", "has far more text in its cells than a file of its size can, as a zip bomb does")
	}
	return row, nil
}

func (r *sheetReader) formatOf(tag cellTag) numberFormat {
	if tag.style < 0 || tag.style >= len(r.formats) {
		return plainNumber
	}
	return r.formats[tag.style]
}

// nextTags reads a row. It refuses what excelize would pass over in silence: broken XML, cells out of order and missing strings.
func (r *sheetReader) nextTags() (tags []cellTag, err error) {
	for r.tags.renew(); ; {
		token, err := r.tags.token()
		if err != nil {
			return nil, err
		}
		switch end, _ := token.(xml.EndElement); end.Name.Local {
		case "row":
			return tags, nil
		case "sheetData":
			_, err := io.Copy(io.Discard, r.tags.from) // The part's checksum is compared at its end.
			return nil, cmp.Or(err, io.EOF)
		}
		start, _ := token.(xml.StartElement)
		var last cellTag
		if len(tags) > 0 {
			last = tags[len(tags)-1]
		}
		switch name := start.Name.Local; {
		case name == "row":
			number, err := strconv.Atoi(cmp.Or(attribute(start, "r"), strconv.Itoa(r.row+1)))
			if err != nil || number <= r.row || number > excelize.TotalRows {
				return nil, fmt.Errorf("the row after row %d is out of order", r.row)
			}
			r.row = number
		case name == "c":
			tag := cellTag{column: last.column + 1, kind: attribute(start, "t")}
			if tag.style, err = strconv.Atoi(cmp.Or(attribute(start, "s"), "0")); err == nil && attribute(start, "r") != "" {
				tag.column, _, err = excelize.CellNameToCoordinates(attribute(start, "r"))
			}
			if err != nil || tag.column <= last.column || tag.column > excelize.MaxColumns {
				return nil, fmt.Errorf("a cell of row %d is out of order, or malformed", r.row)
			}
			tags = append(tags, tag)
		case len(tags) == 0:
		case name == "f":
			tags[len(tags)-1].hasFormula = true
		case name == "v", name == "is":
			if tags[len(tags)-1].hasValue = true; last.kind == "s" {
				if err := r.checkSharedString(); err != nil {
					return nil, err
				}
			}
		}
	}
}

func (r *sheetReader) checkSharedString() error {
	token, err := r.tags.token()
	text, _ := token.(xml.CharData)
	if err != nil || len(text) == 0 {
		return err
	}
	if i, err := strconv.Atoi(strings.TrimSpace(string(text))); err != nil || i < 0 || i >= r.sharedStrings {
		return fmt.Errorf("row %d refers to a text that the workbook lacks", r.row)
	}
	return nil
}

func attribute(start xml.StartElement, name string) string {
	for _, a := range start.Attr {
		if a.Name.Local == name {
			return a.Value
		}
	}
	return ""
}

func (b *workbook) countSharedStrings(ctx context.Context) (count int, err error) {
	if b.parts[sharedStringsPart] == nil {
		return 0, nil
	}
	part, err := b.openPart(ctx, b.parts[sharedStringsPart])
	if err != nil {
		return 0, err
	}
	defer part.Close()
	for {
		token, err := part.token()
		if errors.Is(err, io.EOF) {
			return count, nil
		} else if err != nil {
			return 0, err
		}
		if start, is := token.(xml.StartElement); is && start.Name.Local == "si" {
			count++
			part.renew()
		}
	}
}

// partReader decodes a part of the archive, and fails where one row or string is too long to hold in memory.
type partReader struct {
	decoder *xml.Decoder
	io.Closer
	from io.Reader
	left int
	// open has the elements that have not ended.
	open []xml.Name
}

func (b *workbook) openPart(ctx context.Context, part *zip.File) (*partReader, error) {
	content, err := part.Open()
	if err != nil {
		return nil, err
	}
	p := &partReader{Closer: content, from: interruptible{ctx, content}, left: longestRecord}
	p.decoder = xml.NewDecoder(p)
	p.decoder.CharsetReader = b.CharsetReader
	return p, nil
}

// token is the decoder's Token without its work on namespaces, which is slow.
func (p *partReader) token() (xml.Token, error) {
	token, err := p.decoder.RawToken()
	switch tag := token.(type) {
	case xml.StartElement:
		p.open = append(p.open, tag.Name)
	case xml.EndElement:
		if len(p.open) == 0 || p.open[len(p.open)-1] != tag.Name {
			return nil, fmt.Errorf("the tag </%s> is out of place", tag.Name.Local)
		}
		p.open = p.open[:len(p.open)-1]
	}
	if errors.Is(err, io.EOF) && len(p.open) > 0 {
		err = io.ErrUnexpectedEOF
	}
	return token, err
}

// renew is called at the start of each row or string.
func (p *partReader) renew() { p.left = longestRecord }

func (p *partReader) Read(to []byte) (int, error) {
	n, err := p.from.Read(to)
	if p.left -= n; p.left < 0 {
		return 0, fmt.Errorf("a row or a text is longer than %d MiB", longestRecord>>20)
	}
	return n, err
}

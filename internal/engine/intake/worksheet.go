package intake

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/sql/sqltext"
)

// layoutColumns is how many of a sheet's columns decide its layout.
const layoutColumns = 256

// fromCellText casts a cell that was read as text. A date is a count of days.
var fromCellText = map[string]string{
	"DOUBLE":    "CAST(%s AS DOUBLE)",
	"BOOLEAN":   "CAST(%s AS BOOLEAN)",
	"DATE":      "DATE '1899-12-30' + CAST(floor(CAST(%s AS DOUBLE)) AS INTEGER)",
	"TIMESTAMP": "TIMESTAMP '1899-12-30' + to_milliseconds(CAST(CAST(%s AS DOUBLE) * 86400000 AS BIGINT))",
	"TIME":      "TIME '00:00' + to_milliseconds(CAST(CAST(%s AS DOUBLE) * 86400000 AS BIGINT))",
}

// sheet is the start of the table in a worksheet.
type sheet struct {
	rows []row
	// top and left count the rows above the table and the columns beside it.
	top, left int
}

// planSheet finds a sheet's table. DuckDB alone takes the first run of cells for the
// header, though it be a title, takes each type from one row, and stops at an empty one.
func (r *reading) planSheet(ctx context.Context) (table string, err error) {
	file := r.files[0]
	if r.options.has("range", "stop_at_empty") {
		return "", errLeftAlone
	}
	s, err := r.startOfSheet(ctx)
	if err != nil {
		return "", err
	}
	header, decided := r.options.flag("header")
	if !decided {
		if header = hasHeader(slices.DeleteFunc(slices.Clone(s.rows), isBlank)); !header {
			r.note(file, "row %d was read as data; if it holds names, pass header = true", s.top+1)
		}
	}
	r.setDefault("header", header)
	r.setDefault("stop_at_empty", false)
	// DuckDB pads a range to a million rows, so it gets one only where it would go wrong.
	if width := len(s.rows[0]); s.top > 0 || filled(s.rows[0]) < width {
		r.setDefault("range", fmt.Sprintf("%s%d:%s", columnLetters(s.left), s.top+1, columnLetters(s.left+width-1)))
		r.note(file, "the table was found at range = %s", sqlOf(r.options["range"]))
	}
	if header {
		s.rows, s.top = s.rows[1:], s.top+1
	}
	columns, err := r.sheetColumns(ctx, s)
	return fmt.Sprintf("(SELECT %s FROM (FROM %s WHERE concat(*COLUMNS(*)) <> ''))", strings.Join(columns, ", "), r.callSQL()), err
}

// cellsSQL reads a range of the call's sheet.
func (r *reading) cellsSQL(cells string, asText bool) string {
	o := options{"range": cells, "header": false, "all_varchar": asText}
	if r.options.has("sheet") {
		o["sheet"] = r.options["sheet"]
	}
	return r.sqlWith(o)
}

func (r *reading) startOfSheet(ctx context.Context) (s sheet, err error) {
	lines, err := r.Texts(ctx, "SELECT CAST(to_json([*COLUMNS(*)]) AS VARCHAR) FROM "+r.cellsSQL(fmt.Sprint("A1:", columnLetters(layoutColumns-1), layoutRows), true))
	if err != nil {
		return s, err
	}
	for _, line := range lines {
		var cells []string
		if err := json.Unmarshal([]byte(line), &cells); err != nil {
			return s, err
		}
		fields := make(row, len(cells))
		for i, cell := range cells {
			fields[i] = []byte(cell)
		}
		s.rows = append(s.rows, fields)
	}
	if s.crop(); s.rows == nil || s.left+len(s.rows[0]) == layoutColumns {
		return s, errLeftAlone
	}
	if !r.options.isOff("header") {
		titles := countTitles(s.rows)
		s.rows, s.top = s.rows[titles:], s.top+titles
		s.crop()
	}
	return s, nil
}

// crop leaves out the empty rows above the cells, and the empty columns on both sides.
func (s *sheet) crop() {
	top, left, right := -1, layoutColumns, 0
	for n, fields := range s.rows {
		for i, cell := range fields {
			if len(trim(cell)) == 0 {
				continue
			}
			if left, right = min(left, i), max(right, i+1); top < 0 {
				top = n
			}
		}
	}
	if top < 0 {
		s.rows = nil
		return
	}
	s.rows, s.top, s.left = s.rows[top:], s.top+top, s.left+left
	for n, fields := range s.rows {
		s.rows[n] = fields[left:right]
	}
}

// sheetColumns selects each column by its name without spaces around it, and in the type of its first value.
func (r *reading) sheetColumns(ctx context.Context, s sheet) (selected []string, err error) {
	retypes := !r.options.has("empty_as_varchar") && !r.options.isOn("all_varchar")
	r.setDefault("empty_as_varchar", true)
	columns, err := r.Describe(ctx, r.callSQL())
	if err != nil {
		return nil, err
	}
	for i, column := range columns {
		value, name := sqltext.QuoteName(column.Name), cmp.Or(strings.TrimSpace(column.Name), column.Name)
		first := slices.IndexFunc(s.rows, func(fields row) bool { return i < len(fields) && len(fields[i]) > 0 })
		if first < 0 {
			r.Blank = append(r.Blank, name)
		} else if first > 0 && retypes && column.Type == "VARCHAR" {
			cell := fmt.Sprint(columnLetters(s.left+i), s.top+first+1)
			typed, err := r.Describe(ctx, r.cellsSQL(cell+":"+cell, false))
			if err != nil {
				return nil, err
			}
			if cast := fromCellText[typed[0].Type]; cast != "" {
				value = fmt.Sprintf(cast, "nullif("+value+", '')")
			}
		}
		r.Header, selected = append(r.Header, name), append(selected, value+" AS "+sqltext.QuoteName(name))
	}
	return selected, nil
}

// columnLetters names one of the first 702 columns.
func columnLetters(i int) string {
	if i < 26 {
		return string(rune('A' + i))
	}
	return columnLetters(i/26-1) + columnLetters(i%26)
}

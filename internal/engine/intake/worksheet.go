package intake

import (
	"bufio"
	"cmp"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/xuri/excelize/v2"

	typos "github.com/millrace/millrace/internal/config/spelling"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// workbookOptions are those of DuckDB's read_xlsx, and then those of read_csv that suit a worksheet.
var workbookOptions = []string{
	"sheet", "range", "header", "all_varchar", "empty_as_varchar", "stop_at_empty", "ignore_errors", "normalize_names", "skip", "nullstr", "types",
}

// planWorkbook unpacks one sheet of each file, whose cells are then converted as a CSV file's are.
func (r *reading) planWorkbook(ctx context.Context) (string, error) {
	for _, name := range slices.Sorted(maps.Keys(r.options)) {
		if !slices.Contains(workbookOptions, name) {
			return "", diagnostic.ScriptError.Errorf("read_xlsx has no option %s", name).WithFix(typos.Suggest(name, workbookOptions, "it has "+strings.Join(workbookOptions, ", ")))
		}
	}
	within, err := parseRange(r.options.text("range"))
	if err != nil {
		return "", err
	}
	unpacked := make([]unpackedSheet, len(r.files))
	err = r.each(func(i int) error {
		place, err := r.placeFor(r.files[i])
		if err != nil {
			return err
		}
		unpacked[i] = unpackedSheet{path: place, within: within, options: r.options}
		return r.withWorkbook(ctx, r.files[i], filepath.Dir(place), func(book *workbook) error { return unpacked[i].fill(ctx, book) })
	})
	if err != nil {
		return "", err
	}
	sheets := make([]*table, len(unpacked))
	for i, u := range unpacked {
		for _, note := range u.notes {
			r.note(r.files[i], "%s", note)
		}
		sheets[i] = &table{file: r.files[i], rows: func(visit func(*record) error) error { return u.visit(ctx, visit) }, columnName: u.columnName}
	}
	return r.planTables(ctx, sheets)
}

// cellRange is a rectangle of cells, with its edges. Rows and columns count from 1.
type cellRange struct{ left, top, right, bottom int }

var rangeSyntax = regexp.MustCompile(`^([A-Z]{0,3})(\d{0,7}):([A-Z]{0,3})(\d{0,7})$`)

// parseRange takes an edge that is not given for the sheet's own.
func parseRange(text string) (cellRange, error) {
	column := func(letters string, edge int) int {
		number, _ := excelize.ColumnNameToNumber(letters) // It is -1 for none, and beyond the last.
		return cmp.Or(max(number, 0), edge)
	}
	row := func(digits string, edge int) int {
		number, _ := strconv.Atoi(digits) // It is 0 for none.
		return cmp.Or(number, edge)
	}
	if edges := rangeSyntax.FindStringSubmatch(strings.ToUpper(strings.ReplaceAll(cmp.Or(text, ":"), "$", ""))); edges != nil {
		c := cellRange{column(edges[1], 1), row(edges[2], 1), column(edges[3], excelize.MaxColumns), row(edges[4], excelize.TotalRows)}
		if c.left <= c.right && c.top <= c.bottom {
			return c, nil
		}
	}
	return cellRange{}, diagnostic.ScriptError.Errorf("%s is not a range of cells", sqlOf(text)).WithFix("write it as 'B2:F100', 'B2:F', 'B:F' or '2:100'")
}

// unpackedSheet keeps a sheet's values in a file, since they are gone through several times and XML is slow to read.
type unpackedSheet struct {
	path    string
	within  cellRange
	options options
	// firstRow is the number of the first row with a value.
	firstRow int
	notes    []string
}

// sheetRow has a row's cells that hold a value.
type sheetRow struct {
	Number int
	Cells  []sheetCell
}

type sheetCell struct {
	Column int
	Text   string
	Kind   cellKind
}

func (u *unpackedSheet) fill(ctx context.Context, book *workbook) error {
	sheets, err := book.sheets()
	if err != nil {
		return err
	}
	chosen := sheets[0]
	if u.options.has("sheet") {
		if chosen, err = book.findSheet(sheets, fmt.Sprint(u.options["sheet"])); err != nil {
			return err
		}
	} else if len(sheets) > 1 {
		u.notes = append(u.notes, fmt.Sprintf("of its %d sheets only the first, %q, was read; sheet = %s reads the next", len(sheets), chosen.name, sqlOf(sheets[1].name)))
	}
	if book.countsFrom1904() {
		u.notes = append(u.notes, "its dates were counted from 1904, as the workbook says")
	}
	cells, err := book.openSheet(ctx, chosen)
	if err != nil {
		return err
	}
	defer cells.close()
	out, err := os.Create(u.path)
	if err != nil {
		return err
	}
	buffered := bufio.NewWriter(out)
	return cmp.Or(u.copyRows(cells, gob.NewEncoder(buffered)), buffered.Flush(), out.Close())
}

func (u *unpackedSheet) copyRows(cells *sheetReader, to *gob.Encoder) error {
	for last := 0; ; {
		row, err := cells.next(u.within, u.options.isOn("ignore_errors"))
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case len(row.Cells) == 0:
			continue
		case last > 0 && row.Number > last+1 && u.options.isOn("stop_at_empty"):
			return nil
		}
		if err := to.Encode(row); err != nil {
			return err
		}
		last, u.firstRow = row.Number, cmp.Or(u.firstRow, row.Number)
	}
}

func (u unpackedSheet) visit(ctx context.Context, visit func(*record) error) error {
	in, err := os.Open(u.path)
	if err != nil {
		return err
	}
	defer in.Close()
	rows := gob.NewDecoder(interruptible{ctx, in})
	var r record
	for {
		var row sheetRow
		if err := rows.Decode(&row); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		r.line, r.fields, r.kinds = row.Number, r.fields[:0], r.kinds[:0]
		for _, cell := range row.Cells {
			for len(r.fields) < cell.Column-u.within.left {
				r.fields, r.kinds = append(r.fields, nil), append(r.kinds, textCell)
			}
			r.fields, r.kinds = append(r.fields, []byte(cell.Text)), append(r.kinds, cell.Kind)
		}
		if err := visit(&r); err != nil {
			return err
		}
	}
}

// columnName is DuckDB's: the column's letters within a range, and otherwise its first cell.
func (u unpackedSheet) columnName(i int) string {
	letters, _ := excelize.ColumnNumberToName(u.within.left + i) // The column is one of a sheet's.
	if u.options.has("range") {
		return letters
	}
	return fmt.Sprint(letters, u.firstRow)
}

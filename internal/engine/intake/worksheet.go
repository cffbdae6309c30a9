package intake

import (
	"bufio"
	"cmp"
	"context"
	"encoding/gob"
	"fmt"
	"io"
	"maps"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/xuri/excelize/v2"

	"github.com/millrace/millrace/internal/config/spelling"
	"github.com/millrace/millrace/pkg/diagnostic"
)

var (
	// workbookOptions are those of DuckDB's read_xlsx, and then those of read_csv that suit a worksheet.
	workbookOptions = strings.Fields("sheet range header all_varchar empty_as_varchar stop_at_empty ignore_errors normalize_names skip nullstr types")
	rangeSyntax     = regexp.MustCompile(`^([A-Z]{0,3})(\d{0,7}):([A-Z]{0,3})(\d{0,7})$`)
)

// planWorkbook unpacks one sheet of each file, whose cells are then converted as a CSV file's are.
func (r *reading) planWorkbook(ctx context.Context) (string, error) {
	for _, name := range slices.Sorted(maps.Keys(r.options)) {
		if !slices.Contains(workbookOptions, name) {
			return "", diagnostic.ScriptError.Errorf("read_xlsx has no option %s", name).WithFix(spelling.Suggest(name, workbookOptions, "it has "+strings.Join(workbookOptions, ", ")))
		}
	}
	within, err := parseRange(r.options.text("range"))
	if err != nil {
		return "", err
	}
	return r.planTables(ctx, func(t *table) error {
		return r.withLocal(t.File, func(local *io.SectionReader) error { return r.unpack(ctx, t, local, within) })
	})
}

// cellRange is a rectangle of cells, with its edges. Rows and columns count from 1.
type cellRange struct{ left, top, right, bottom int }

// parseRange takes an edge that is not given for the sheet's own.
func parseRange(text string) (c cellRange, err error) {
	if edges := rangeSyntax.FindStringSubmatch(strings.ToUpper(strings.ReplaceAll(cmp.Or(text, ":"), "$", ""))); edges != nil {
		c.left, _ = excelize.ColumnNameToNumber(cmp.Or(edges[1], "A")) // It is -1 beyond the last.
		c.right, _ = excelize.ColumnNameToNumber(cmp.Or(edges[3], "XFD"))
		c.top, _ = strconv.Atoi(edges[2])
		c.bottom, _ = strconv.Atoi(cmp.Or(edges[4], strconv.Itoa(excelize.TotalRows)))
	}
	if c.left < 1 || c.left > c.right || c.top > c.bottom {
		err = diagnostic.ScriptError.Errorf("%s is not a range of cells", sqlOf(text)).WithFix("write it as 'B2:F100', 'B2:F', 'B:F' or '2:100'")
	}
	return c, err
}

// unpack keeps a sheet's values in a file for the table to read, since they are gone through several times and XML is slow to read.
func (r *reading) unpack(ctx context.Context, t *table, local *io.SectionReader, within cellRange) error {
	out, err := r.create(File{})
	if err != nil {
		return err
	}
	buffered, left, right, first, last := bufio.NewWriter(out), within.right, 0, 0, 0
	rows := gob.NewEncoder(buffered)
	err = r.readSheet(ctx, t.source, local, within, func(row *record) error {
		if last > 0 && row.Line > last+1 && t.options.is("stop_at_empty", true) {
			return io.EOF
		}
		left, right = min(left, slices.IndexFunc(row.Cells, func(c cell) bool { return c.Text != "" })), max(right, len(row.Cells))
		first, last = cmp.Or(first, row.Line), row.Line
		return rows.Encode(row)
	})
	// DuckDB names a column by its letters within a range, and otherwise by its first cell.
	for i := left; i < right; i++ {
		letters, _ := excelize.ColumnNumberToName(i + 1) // The column is one of a sheet's.
		if !t.options.has("range") {
			letters = fmt.Sprint(letters, first)
		}
		t.letters = append(t.letters, letters)
	}
	t.untidy, t.read = true, func(ctx context.Context, visit func(*record) error) error {
		in, err := os.Open(out.Name())
		if err != nil {
			return err
		}
		defer in.Close()
		rows, next := gob.NewDecoder(in), record{}
		for line := 1; line <= last && err == nil; line++ {
			row := record{Line: line, Cells: make([]cell, right-left)}
			if line > next.Line {
				next = record{}
				err = cmp.Or(ctx.Err(), rows.Decode(&next))
			}
			if line == next.Line {
				copy(row.Cells, next.Cells[left:])
			}
			err = cmp.Or(err, visit(&row))
		}
		return err
	}
	return cmp.Or(err, buffered.Flush(), out.Close())
}

package intake

import (
	"archive/zip"
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"runtime"
	"strings"
	"testing"

	"github.com/millrace/millrace/pkg/diagnostic"
)

// packWorkbook makes an .xlsx file of a sheet's rows, in which parts takes the place of the usual ones.
func packWorkbook(t *testing.T, rows string, parts map[string]string) []byte {
	const main, links = ` xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"`, "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
	link := func(kind, target string) string {
		return `<Relationships xmlns="http://schemas.openxmlformats.org/package/2006/relationships"><Relationship Id="a" Type="` + links + "/" + kind + `" Target="` + target + `"/></Relationships>`
	}
	all := map[string]string{
		"_rels/.rels":                link("officeDocument", "xl/workbook.xml"),
		"xl/_rels/workbook.xml.rels": link("worksheet", "/xl/worksheets/sheet1.xml"),
		"xl/workbook.xml":            `<workbook` + main + ` xmlns:r="` + links + `"><sheets><sheet name="Sales" sheetId="1" r:id="a"/></sheets></workbook>`,
		"xl/sharedStrings.xml":       `<sst` + main + `><si><t>first</t></si><si><r><t>ri</t></r><r><t>ch_x000D_</t></r><rPh><t>aid</t></rPh></si></sst>`,
		"xl/worksheets/sheet1.xml":   `<worksheet` + main + `><sheetData>` + rows + `</sheetData><controls><row>9</row></controls></worksheet>`,
	}
	maps.Copy(all, parts)
	var packed bytes.Buffer
	archive := zip.NewWriter(&packed)
	for name, content := range all {
		part, err := archive.Create(name)
		if err == nil {
			_, err = io.WriteString(part, content)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	if err := archive.Close(); err != nil {
		t.Fatal(err)
	}
	return packed.Bytes()
}

// unpack gives a workbook's rows as line:cell|cell, with text cells in quotes.
func unpack(t *testing.T, content []byte, o options) (rows string, err error) {
	file := File{Name: "a.xlsx", Open: func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(content)), nil }}
	r, sheet := &reading{Inspector: Inspector{Dir: t.TempDir()}, call: Call{options: o}}, &table{source: &source{File: file}, options: o}
	within, err := parseRange(o.text("range"))
	if err == nil {
		err = r.withLocal(file, func(local *io.SectionReader) error { return r.unpack(t.Context(), sheet, local, within) })
	}
	if err != nil {
		return "", err
	}
	if left, _ := os.ReadDir(r.Dir); len(left) != 1 {
		t.Errorf("%v is left beside the rows", left)
	}
	var lines []string
	err = sheet.read(t.Context(), func(r *record) error {
		texts := r.texts()
		for i, c := range r.Cells {
			if c.Kind == textCell {
				texts[i] = fmt.Sprintf("%q", c.Text)
			}
		}
		if hasValues(texts) {
			lines = append(lines, fmt.Sprint(r.Line, ":", strings.TrimRight(strings.Join(texts, "|"), "|")))
		}
		return nil
	})
	return strings.Join(lines, " "), err
}

func TestASheetsCells(t *testing.T) {
	const grid = `<row r="2"><c r="B2"><v>1</v></c><c r="D2"><v>2</v></c></row><row r="3"><c r="C3"><v>3</v></c></row><row r="4"/><row r="7"><c r="B7"><v>4</v></c></row>`
	for _, c := range []struct {
		rows    string
		options options
		want    string
	}{
		{rows: grid, want: "2:1||2 3:|3 7:4"},
		{grid, options{"range": "C2:D3"}, "2:|2 3:3"},
		{grid, options{"range": "$b$3:C", "sheet": "SALES"}, "3:|3 7:4"},
		{grid, options{"range": "3:6"}, "3:3"},
		{grid, options{"stop_at_empty": true}, "2:1||2 3:|3"},
		{rows: `<row><c><v>1</v></c><c/><c><v>2</v></c></row><row/><row><c><v>3</v></c></row>`, want: "1:1||2 3:3"},
		{rows: `<row><c t="s"><v>1</v></c><c t="s"/><c t="s"><v/></c><c t="s"><v>0</v></c></row>`, want: `1:"rich\r"|||"first"`},
		{rows: `<row><c t="inlineStr"><is><t>1002</t></is></c><c><v>1002.0</v></c><c t="b"><v>0</v></c><c t="e"><v>#N/A</v></c></row>`, want: `1:"1002"|1002|false|"#N/A"`},
		{rows: `<row><c><v>1.1000000000000001</v></c><c><v>1.5E-3</v></c><c><v>9007199254740993</v></c><c><v>1E+300</v></c></row>`, want: "1:1.1|0.0015|9007199254740993|1e+300"},
		{rows: `<row><c t="d"><v>2026-03-04T14:30:00Z</v></c><c t="d"><v>2026-03-04T00:00:00</v></c><c t="d"><v>14:30:00.500</v></c></row>`, want: "1:2026-03-04 14:30:00|2026-03-04|14:30:00.500"},
		{rows: `<row><c t="d"><v>Z</v></c></row>`, want: `1:"Z"`},
		{rows: "<x:row xmlns:x='x'><x:c\n t = 'b'><x:v>1</x:v></x:c></x:row >", want: "1:true"},
		{rows: `<row><c><f>1+1</f><v>2</v></c><c t="str"><f>""</f><v/></c></row>`, want: "1:2"},
		{rows: `<row><c t="str"><f>A2</f><v>a_x000D_b_x005F_x000D_</v></c></row>`, want: `1:"a\rb_x000D_"`},
		{`<row><c><v>1</v></c><c><f>A1</f><v/></c></row>`, options{"ignore_errors": true}, "1:1"},

		{rows: `<row><c><v>1</v></c><c><f>A1</f><v/></c></row>`, want: "!a formula in B1 that was never calculated"},
		{grid, options{"sheet": "Sale"}, "!has no sheet 'Sale', but has 'Sales'"},
		{grid, options{"range": "D1:B2"}, "!is not a range"},
		{rows: `<row><c><v>1</v></c></row><row><c><v>2</c><c><v>3</v></c></row>`, want: "!damaged"},
		{rows: `<row><c t="inlineStr"><is><t>a & b</t></is></c></row>`, want: "!damaged"},
		{rows: `<row r="2"/><row r="1"/>`, want: "!out of order"},
		{rows: `<row><c r="B1"/><c r="A1"/></row>`, want: "!out of order"},
		{rows: `<row><c t="s"><v>2</v></c></row>`, want: "!a text that the workbook lacks"},
	} {
		got, err := unpack(t, packWorkbook(t, c.rows, nil), c.options)
		if part, fails := strings.CutPrefix(c.want, "!"); fails && (err == nil || !strings.Contains(err.Error(), part)) || !fails && (err != nil || got != c.want) {
			t.Errorf("%s with %v\n got %s (%v)\nwant %s", c.rows, c.options, got, err, c.want)
		}
	}
}

func TestASheetMayHaveAnyName(t *testing.T) {
	const name = "Profit & loss for 2026/27, by region and product"
	content := packWorkbook(t, "<row><c><v>1</v></c></row>", map[string]string{
		"xl/workbook.xml": `<workbook xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main" xmlns:r="http://schemas.openxmlformats.org/officeDocument/2006/relationships">` +
			`<sheets><sheet sheetId="1" name="` + strings.ReplaceAll(name, "&", "&amp;") + `" r:id="a"/></sheets></workbook>`,
	})
	if got, err := unpack(t, content, options{"sheet": name}); err != nil || got != "1:1" {
		t.Errorf("got %s (%v)", got, err)
	}
}

func TestASheetThatIsCutShortIsRefused(t *testing.T) {
	content := packWorkbook(t, "", map[string]string{"xl/worksheets/sheet1.xml": "<worksheet><sheetData><row><c><v>1</v></c></row>"})
	if got, err := unpack(t, content, nil); err == nil || !strings.Contains(err.Error(), "cut short") {
		t.Errorf("got %s (%v)", got, err)
	}
}

func TestAPartWithAnotherChecksumIsRefused(t *testing.T) {
	content := packWorkbook(t, `<row><c t="s"><v>0</v></c></row>`, nil)
	// The archive's directory has each part's checksum 30 bytes before its name.
	content[bytes.LastIndex(content, []byte("xl/sharedStrings.xml"))-30]++
	if got, err := unpack(t, content, nil); err == nil || !strings.Contains(err.Error(), "damaged") {
		t.Errorf("got %s (%v)", got, err)
	}
}

func TestWhatANumberFormatMakesOfACell(t *testing.T) {
	for _, c := range []struct{ code, stored, want string }{
		{`#,##0.00 [$CHF]`, "1250.5", "1250.5"}, {`[$CHF-807] #,##0.00`, "1250.5", "1250.5"}, {`"CHF" #,##0.00`, "80", "80"}, {`0.0\ \h`, "1.5", "1.5"},
		{`0 "days"`, "3", "3"}, {`0.00E+00`, "3", "3"}, {`General`, "3", "3"}, {`[Red]0;[Magenta]-0`, "3", "3"}, {`@`, "3", "3"}, {`_($* #,##0_)`, "3", "3"},
		{`dd/mm/yyyy`, "46086", "2026-03-05"}, {`[$-F800]dddd\,\ mmmm\ dd\,\ yyyy`, "46086", "2026-03-05"}, {`mmm`, "46086", "2026-03-05"},
		{`YYYY-MM-DD;@`, "46086.60416666666", "2026-03-05 14:30:00"}, {`yyyy-mm-dd hh:mm:ss.000`, "46086.0000014236", "2026-03-05 00:00:00.123"},
		{`m/d/yy h:mm`, "46086", "2026-03-05 00:00:00"}, {`h:mm AM/PM`, "0.604166666666667", "14:30:00"}, {`mm:ss.0`, "0.00001", "00:00:00.864"},
		{`hh:mm`, "46086.5", "2026-03-05 12:00:00"}, {`hh:mm`, "1.5", "36:00:00"}, {`[h]:mm`, "1.5", "36:00:00"}, {`[mm]:ss`, "-0.25", "-06:00:00"},
		{`d/m/yy`, "1", "1900-01-01"}, {`d/m/yy`, "60", "1900-02-29"}, {`d/m/yy`, "61", "1900-03-01"}, {`d/m/yy`, "2958465", "9999-12-31"}, {`d/m/yy`, "20260305", "20260305"},
	} {
		if got := cellValue(c.stored, "n", customFormat(c.code), false).Text; got != c.want {
			t.Errorf("%s as %s is %s, want %s", c.stored, c.code, got, c.want)
		}
	}
}

func TestAZipBombIsRefusedBeforeItIsUnpacked(t *testing.T) {
	padding := strings.Repeat(" ", largestPart+1)
	for name, refused := range map[string]bool{"xl/worksheets/sheet2.xml": true, "xl/styles.xml": true, "xl/media/image.xml": false} {
		content := packWorkbook(t, "<row><c><v>1</v></c></row>", map[string]string{name: padding})
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := unpack(t, content, nil)
		runtime.ReadMemStats(&after)
		if refused != (errors.Is(err, diagnostic.InvalidData) && strings.Contains(err.Error(), "zip bomb")) || !refused && err != nil || after.TotalAlloc-before.TotalAlloc > largestPart/2 {
			t.Errorf("a padded %s gave %v, and took %d bytes", name, err, after.TotalAlloc-before.TotalAlloc)
		}
	}
}

func TestASheetAndStringsThatAreKeptOnDisk(t *testing.T) {
	const count = 40_000
	var rows, texts, want strings.Builder
	for i := range count {
		fmt.Fprintf(&rows, `<row><c t="s"><v>%d</v></c></row>`, i)
		fmt.Fprintf(&texts, `<si><t>the text of row %d</t></si>`, i+1)
		fmt.Fprintf(&want, `%d:"the text of row %[1]d" `, i+1)
	}
	got, err := unpack(t, packWorkbook(t, rows.String(), map[string]string{"xl/sharedStrings.xml": "<sst>" + texts.String() + "</sst>"}), nil)
	if err != nil || got != strings.TrimSpace(want.String()) || min(rows.Len(), texts.Len()) <= largestInMemory {
		t.Errorf("got %.100s (%v)", got, err)
	}
}

package test

import (
	"archive/zip"
	"bytes"
	"cmp"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"strings"
	"testing"

	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"

	"github.com/millrace/millrace/internal/protocol/api"
)

const (
	cleanSheet = "ref,buyer,price,paid\n7,Renée €,2048.75,2027-05-06\n8,Ian,3.5,2027-08-19\n"
	cleanTable = "ref BIGINT, buyer VARCHAR, price DOUBLE, paid DATE: (7, Renée €, 2048.75, 2027-05-06) (8, Ian, 3.5, 2027-08-19)"
	cleanLines = `{"ref":7,"buyer":"Renée €","price":2048.75,"paid":"2027-05-06"}` + "\n" + `{"ref":8,"buyer":"Ian","price":3.5,"paid":"2027-08-19"}` + "\n"
	// pastTheSample is more rows than DuckDB looks at to guess types.
	pastTheSample = 30_000
)

func replaceAll(text string, pairs ...string) string {
	return strings.NewReplacer(pairs...).Replace(text)
}

func inUTF16(text string) string {
	return must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text))
}

func inWindows1252(text string) string { return must(charmap.Windows1252.NewEncoder().String(text)) }

func gzipped(text string) string {
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	fmt.Fprint(writer, text)
	_ = writer.Close()
	return packed.String()
}

// workbook makes an .xlsx file with a row for each line of plain CSV. An empty line or cell was never touched, @46513 is a date,
// and @1.5@2 has the style 2: from there on the styles are a timestamp, a duration, and an amount in francs. '7 is text. The pairs are replaced in its XML.
func workbook(sheet string, pairs ...string) string {
	var rows strings.Builder
	for r, line := range strings.Split(sheet, "\n") {
		if line == "" {
			continue
		}
		fmt.Fprintf(&rows, `<row r="%d">`, r+1)
		for c, cell := range strings.Split(line, ",") {
			format := `<c r="%c%d" t="inlineStr"><is><t>%s</t></is></c>`
			if cell == "" {
				continue
			} else if days, isDate := strings.CutPrefix(cell, "@"); isDate {
				days, style, _ := strings.Cut(days, "@")
				format, cell = `<c r="%c%d" s="`+cmp.Or(style, "1")+`"><v>%s</v></c>`, days
			} else if cell[0] == '\'' {
				cell = cell[1:]
			} else if json.Valid([]byte(cell)) {
				format = `<c r="%c%d"><v>%s</v></c>`
			}
			fmt.Fprintf(&rows, format, 'A'+c, r+1, cell)
		}
		rows.WriteString("</row>")
	}
	const kinds = "application/vnd.openxmlformats-officedocument.spreadsheetml."
	const links = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
	const main, related = ` xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"`, `<Relationships xmlns="http://schemas.openxmlformats.org/package/2006/relationships">`
	var packed bytes.Buffer
	archive := zip.NewWriter(&packed)
	for name, xml := range (files{
		"[Content_Types].xml": `<Types><Override PartName="/xl/workbook.xml" ContentType="` + kinds + `sheet.main+xml"/>` +
			`<Override PartName="/xl/worksheets/sheet1.xml" ContentType="` + kinds + `worksheet+xml"/></Types>`,
		"_rels/.rels":                related + `<Relationship Id="rId1" Target="xl/workbook.xml" Type="` + links + `/officeDocument"/></Relationships>`,
		"xl/workbook.xml":            `<workbook` + main + ` xmlns:r="` + links + `"><sheets><sheet name="Sales" sheetId="1" r:id="rId1"/></sheets></workbook>`,
		"xl/_rels/workbook.xml.rels": related + `<Relationship Id="rId1" Target="worksheets/sheet1.xml" Type="` + links + `/worksheet"/></Relationships>`,
		"xl/styles.xml": `<styleSheet` + main + `><numFmts><numFmt numFmtId="164" formatCode="[$CHF-807] #,##0.00"/></numFmts>` +
			`<cellXfs><xf numFmtId="0"/><xf numFmtId="14"/><xf numFmtId="22"/><xf numFmtId="46"/><xf numFmtId="164"/></cellXfs></styleSheet>`,
		"xl/worksheets/sheet1.xml": "<worksheet><sheetData>" + rows.String() + "</sheetData></worksheet>",
	}) {
		fmt.Fprint(must(archive.Create(name)), replaceAll(xml, pairs...))
	}
	_ = archive.Close()
	return packed.String()
}

// onOneLine makes a script that gives the columns and the rows of a query as one text.
func onOneLine(query string) string {
	return "CREATE TEMP TABLE shown AS " + query + `;
		SELECT (SELECT string_agg(column_name || ' ' || column_type, ', ') FROM (DESCRIBE shown)) || ': ' ||
			coalesce(string_agg(replace(row(*COLUMNS(*))::VARCHAR, '''', ''), ' '), '') AS text FROM shown`
}

// shown gives a query's table on one line, or else its error. It also gives the notes on its files.
func (s *site) shown(query string) (table, notes string) {
	a := s.request("POST /query", asJSON(api.QueryRequest{SQL: onOneLine(query), Write: true}))
	var result struct {
		Rows  []struct{ Text string }
		Notes []string
	}
	if json.Unmarshal([]byte(a.body), &result) != nil || len(result.Rows) != 1 {
		return strings.ReplaceAll(a.body, `\"`, `"`), ""
	}
	return result.Rows[0].Text, strings.Join(result.Notes, "\n")
}

func (s *site) expectTable(query, want string) {
	s.t.Helper()
	if got, _ := s.shown(query); got != want {
		s.t.Errorf("%s\n got %s\nwant %s", query, got, want)
	}
}

func (s *site) upload(script, name, content string) answer {
	return s.request("POST /uploads/p/f/p/"+script+"?wait=true&name="+url.QueryEscape(name), content)
}

func (s *site) logOf(a answer) string {
	return s.request("GET /runs/"+a.header.Get("Millrace-Run")+"/logs", "").is(http.StatusOK).body
}

func uploadNode(name, options, query string) string {
	return table(name, options+"\n-- on data_upload\n-- $file (s3object)", query)
}

func TestUploadsAsPeopleSaveThem(t *testing.T) {
	t.Parallel()
	s := newWorkspace(t, files{
		"f/p/sheet.sql":   uploadNode("sheet", "", "FROM read_csv($file)"),
		"f/p/keyed.sql":   uploadNode("keyed", "key=ref", "SELECT * FROM read_csv($file)"),
		"f/p/told.sql":    uploadNode("told", "", "FROM read_csv($file, dateformat = '%m/%d/%Y')"),
		"f/p/western.sql": uploadNode("western", "", "FROM read_csv($file, encoding = 'windows-1252')"),
		"f/p/lines.sql":   uploadNode("lines", "", "FROM read_json($file)"),
		"f/p/book.sql":    uploadNode("book", "", "FROM read_xlsx($file)"),
		"f/p/refs.sql":    uploadNode("refs", "key=ref", "FROM read_xlsx($file)"),
		"f/p/columns.sql": uploadNode("columns", "", "FROM read_parquet($file)"),
	}).onTwoCores().serve()

	legacy := inWindows1252(cleanSheet)
	for _, c := range []struct{ script, name, content, log string }{
		{"sheet", "clean.csv", cleanSheet, ""},
		{"western", "legacy.csv", legacy, ""},
		{"sheet", "unicode.txt", inUTF16(replaceAll(cleanSheet, ",", "\t", "\n", "\r\n")), "read as UTF-16"},
		{"sheet", "german.csv", "ref;buyer;price;paid\n7;Renée €;2048,75;06.05.2027\n8;Ian;3,5;19.08.2027\n", "is 2048.75"},
		{"sheet", "grouped.csv", replaceAll(cleanSheet, "2048.75", `"2,048.75"`), "is 2048.75"},
		{"sheet", "titled.csv", "Sales in May,,,\n,,,\n" + cleanSheet, "the table starts on line 3"},
		{"sheet", "gaps.csv", replaceAll(cleanSheet, "\n8", "\n,,,\n8") + ",,,\n,,,\n", "left out 3 empty rows"},
		{"sheet", "shouting.csv", replaceAll(cleanSheet, "ref,buyer", " REF ,Buyer "), "was read as the table's column"},
		{"sheet", "packed.csv.gz", gzipped(cleanSheet), ""},
		{"western", "packed", gzipped(legacy), "read as gzip"},
		{"keyed", "clean.csv", cleanSheet, ""},
		{"keyed", "shouting.csv", replaceAll(cleanSheet, "ref,buyer", " REF ,Buyer "), ""},
		{"told", "american.csv", replaceAll(cleanSheet, "2027-05-06", "05/06/2027", "2027-08-19", "08/19/2027"), ""},
		{"lines", "a.jsonl", cleanLines, ""},
		{"lines", "a.json", "\uFEFF[" + replaceAll(cleanLines, "}\n{", "},\r\n{") + "]", "byte-order mark"},
		{"lines", "a.jsonl.gz", gzipped(cleanLines), ""},
		{"western", "LEGACY [1].CSV", legacy, ""},
	} {
		log := s.logOf(s.upload(c.script, c.name, c.content).is(http.StatusOK))
		if contains(t, log, c.log); c.log == "" && strings.Contains(log, c.name) {
			t.Errorf("%s needs no adjusting, but the log says %s", c.name, log)
		}
		s.expectTable("FROM "+c.script, cleanTable)
	}
	uploads := os.DirFS(s.path(".millrace/storage/_millrace/uploads"))
	if kept := must(fs.ReadFile(uploads, must(fs.Glob(uploads, "*/*/legacy.csv"))[0])); string(kept) != legacy {
		t.Errorf("the upload was kept as %q", kept)
	}

	for content, parts := range map[string][]string{
		replaceAll(cleanSheet, "Ian", "Ian, Sr"):                                       {"f/p/sheet.sql:5: a.csv line 3 has 5 fields", "put quotes"},
		replaceAll(cleanSheet, "2027-05-06", "05/06/2027", "2027-08-19", "08/09/2027"): {`column \"paid\"`, "dateformat = '%d/%m/%Y' or dateformat = '%m/%d/%Y'"},
		legacy:               {"a.csv line 2 is not UTF-8", "encoding = 'windows-1252'"},
		workbook(cleanSheet): {"Excel workbook", "read_xlsx"},
		"":                   {"is an empty file"},
	} {
		s.upload("sheet", "a.csv", content).is(http.StatusUnprocessableEntity, parts...)
	}
	s.expectTable("FROM sheet", cleanTable)

	// The lake keeps every digit too.
	const first, second = "98765432109876543210987", "98765432109876543210988"
	s.upload("lines", "ids.jsonl", `{"id":`+first+"}\n"+`{"id":`+second+"}").is(http.StatusOK)
	s.expectTable("FROM lines ORDER BY id", "id DECIMAL(38,0): ("+first+") ("+second+")")

	const sums = "item,sum\nink,1.5\n\npens,20\n"
	s.upload("book", "sums.xlsx", workbook(sums)).is(http.StatusOK)
	s.expectTable("FROM book", "item VARCHAR, sum DOUBLE: (ink, 1.5) (pens, 20.0)")
	s.upload("refs", "a.xlsx", workbook("ref,qty\nA-1,1\n1002,1")).is(http.StatusOK)
	s.upload("refs", "b.xlsx", workbook("ref,qty\n1002,5")).is(http.StatusOK)
	s.upload("refs", "c.xlsx", workbook("ref,qty\n7,2\n8,NA")).is(http.StatusUnprocessableEntity, "c.xlsx line 3", "nullstr")
	s.expectTable("FROM refs ORDER BY ref", "ref VARCHAR, qty DOUBLE: (1002, 5.0) (A-1, 1.0)")
	s.upload("book", "sums.xlsx", workbook(sums)[:300]).is(http.StatusUnprocessableEntity, "cut short")
	s.upload("book", "sums.xlsx", sums).is(http.StatusUnprocessableEntity, "not an Excel workbook", "read_csv")

	s.ok("query", "--write", "COPY (FROM sheet) TO 's3:///out.parquet'")
	parquet := s.read(".millrace/storage/out.parquet")
	s.upload("columns", "out.parquet", parquet).is(http.StatusOK)
	s.expectTable("FROM columns", cleanTable)
	s.upload("sheet", "out.csv", parquet).is(http.StatusUnprocessableEntity, "read_parquet")
}

func TestEmptyFilesAndNullsNeverShapeATable(t *testing.T) {
	t.Parallel()
	s := newWorkspace(t, files{
		"f/p/added.sql":    uploadNode("added", "append", "SELECT ref, price FROM read_csv($file)"),
		"f/p/merged.sql":   uploadNode("merged", "key=ref", "SELECT ref, price FROM read_json($file)"),
		"f/p/whole.sql":    uploadNode("whole", "", "FROM read_json($file)"),
		"f/p/sheet.sql":    uploadNode("sheet", "", "FROM read_csv($file)"),
		"f/p/frozen.sql":   uploadNode("frozen", "append", "FROM read_json($file)"),
		"f/p/filling.sql":  uploadNode("filling", "append on_schema_change=add", "FROM read_json($file)"),
		"f/p/combined.sql": uploadNode("combined", "append", "FROM read_csv($file) LEFT JOIN 's3:///rates.csv' USING (ref)"),
	}).serve()
	const one, priced = "ref BIGINT, price DOUBLE: (1, 2.5)", `{"ref":1,"price":2.5}`
	for _, content := range []string{"", "ref,price\n", "ref,price\n1,2.5\n", "\uFEFF\r\n"} {
		s.upload("added", "a.csv", content).is(http.StatusOK)
	}
	s.expectTable("FROM added", one)
	for _, content := range []string{"", `{"ref":1,"price":null}`, priced, "[ ]\n"} {
		s.upload("merged", "a.json", content).is(http.StatusOK)
	}
	s.expectTable("FROM merged", one)

	s.upload("whole", "a.json", priced).is(http.StatusOK)
	s.upload("whole", "a.json", "").is(http.StatusUnprocessableEntity, "empty file")
	s.expectTable("FROM whole", one)
	s.upload("whole", "a.json", `{"ref":2,"price":null}`).is(http.StatusOK)
	s.expectTable("FROM whole", "ref BIGINT, price DOUBLE: (2, NULL)")
	s.upload("sheet", "a.csv", "ref,price\n1,2.5\n").is(http.StatusOK)
	s.upload("sheet", "a.csv", "ref,price\n").is(http.StatusOK)
	s.expectTable("FROM sheet", "ref BIGINT, price DOUBLE: ")

	for _, script := range []string{"frozen", "filling"} {
		s.upload(script, "a.json", priced).is(http.StatusOK)
		s.upload(script, "a.json", `{"ref":2,"price":null}`).is(http.StatusOK)
	}
	s.upload("frozen", "a.json", `{"ref":3}`).is(http.StatusUnprocessableEntity, "is missing", "on_schema_change=add")
	s.upload("filling", "a.json", `{"ref":3}`).is(http.StatusOK)
	s.expectTable("FROM filling ORDER BY ref", one+" (2, NULL) (3, NULL)")

	// Passing over the empty file would drop the rows of the other.
	s.store(files{"rates.csv": ""})
	s.upload("combined", "a.csv", "ref\n1\n").is(http.StatusUnprocessableEntity, "s3:///rates.csv is an empty file")
}

func TestLandedFilesAreGuardedToo(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, files{
		"f/p/land.py": fmt.Sprintf("# pipeline\nimport wmill\n\ndef main():\n"+
			"    wmill.write_s3_file('s3:///in/a.jsonl', b'{\"n\":7}\\n' * %d + b'{\"n\":1.5,\"late\":2}\\n')\n"+
			"    wmill.write_s3_file('s3:///in/a.csv', 'n;who\\n1,5;Zoé\\n'.encode('utf-16'))\n", pastTheSample),
		"f/p/lines.sql": table("lines", "append", "FROM read_json_auto('s3:///in/a.jsonl')"),
		"f/p/sheet.sql": table("sheet", "append", "FROM 's3:///in/*.csv'", "s3:///in/*.csv"),
		"f/p/own.sql":   "-- pipeline\nCOPY (SELECT '1.000,5' AS n) TO 'mine.csv' (DELIMITER ';');\nSELECT n + 1 AS n FROM read_csv('mine.csv', delim = ';')",
	})
	done := w.run()
	done.only("own").expectResult(t, `[{"n": 1001.5}]`)
	const adjusted = `s3:///in/a.csv: the column "n" was read as numbers`
	contains(t, w.ok("runs", "logs", done.only("sheet").ID), adjusted)
	contains(t, w.ok("runs", "show", done.only("sheet").ID), adjusted)
	contains(t, string(done.only("sheet").Result), "notes", "was read as numbers")
	w.expectRows("SELECT lines.n, late, sheet.n, who FROM lines, sheet WHERE late > 0", "1.5,2,1.5,Zoé")
	contains(t, w.exits(0, "query", "FROM 's3:///in/a.csv'").stderr.String(), "s3:///in/a.csv: read as UTF-16")
}

func TestWorkspaceFilesAsEditorsSaveThem(t *testing.T) {
	t.Parallel()
	content := files{
		"millrace.yml":             "variables:\n\tf/p/word: plain  ",
		"f/p/text.sql":             "-- pipeline  \n\n--\tmaterialize\tducklake://main/text \t\n\n-- $n (int) = 4 \nSELECT $n AS n, 'a\nb' AS lines",
		"f/p/shell.sh":             "# pipeline \nn=2\nif true; then\n\techo \"$n\"\nfi",
		"f/p/snake.py":             "# pipeline\t\n\n# on ducklake://main/text \ndef main():\n\treturn '''a\nb'''",
		"f/p/typed.ts":             "// pipeline \n\n// on ducklake://main/text\nexport function main() {\n\treturn `a\nb`\n}",
		"f/p/daily.schedule.yml":   "---\nscript_path: f/p/text \nschedule: 30 6 * * *\nargs:\n\tn: 5",
		"f/p/.#text.sql":           "-- pipeline\nnonsense",
		"f/p/text.sql~":            "-- pipeline\nnonsense",
		"f/p/.DS_Store":            "\x00",
		"f/p/__pycache__/snake.py": "# pipeline\nnonsense(",
		"f/p/node_modules/x/a.ts":  "// pipeline\nnonsense(",
		"f/p/.venv/lib/a.py":       "# pipeline\nnonsense(",
	}
	for name, text := range content {
		content[name] = "\uFEFF" + strings.ReplaceAll(text, "\n", "\r\n")
	}
	w := newWorkspace(t, content)
	contains(t, w.ok("pipeline", "check"), "0 errors, 0 warnings")
	done := w.run().expect("text:succeeded shell:succeeded snake:succeeded typed:succeeded")
	done.only("shell").expectResult(t, `"2"`)
	done.only("snake").expectResult(t, `"a\nb"`)
	done.only("typed").expectResult(t, `"a\nb"`)
	w.expectRows("SELECT n, hex(lines) FROM text", "5,610A62")
}

func TestTheFixOfARefusedValueMendsItsTable(t *testing.T) {
	t.Parallel()
	loaders := func(columns, options string) files {
		from := "SELECT " + columns + " FROM "
		return files{
			"f/p/added.sql":  table("added", "append", from+"'s3:///in/*.csv'"),
			"f/p/merged.sql": table("merged", "key=id", from+"'s3:///in/*.csv'"),
			"f/p/single.sql": table("single", "key=id"+options, from+"'s3:///one.csv'"),
		}
	}
	w := newWorkspace(t, loaders("*", ""))
	w.drop("in/a.csv", "1,90210", "one.csv", "1,90210")
	w.run()
	w.drop("in/b.csv", "2,02134", "one.csv", "2,02134")
	contains(t, w.runFails().only("added").Error, "name the new one in the query and run with --full-refresh")
	w.ok("query", "--write", "COPY (SELECT 3 AS id, 10001 AS n) TO 's3:///in/c.csv'")
	w.write(loaders("id, n::VARCHAR AS n", ""))
	w.exits(1, "pipeline", "run", "p", "--full-refresh", "--json").says("run once with on_schema_change=sync")
	w.write(loaders("id, n::VARCHAR AS n", " on_schema_change=sync"))
	w.run()
	w.expectRows("SELECT (SELECT string_agg(n, ' ' ORDER BY id) FROM added), (SELECT string_agg(n, ' ' ORDER BY id) FROM merged), (SELECT string_agg(n, ' ' ORDER BY id) FROM single)",
		"90210 02134 10001,90210 02134 10001,90210 02134")
	w.expectOutOfDate(nil)
}

package test

import (
	"fmt"
	"strings"
	"testing"
)

// variation is a file, and what becomes of it.
type variation struct {
	content string
	// query has FILE for the file's URI. If it is empty or starts with a comma, it is the options of a plain read.
	query string
	// want is the table, or after a ! the parts of the error. note is part of what is said about the file.
	want, note string
}

func (s *site) expectVariations(reader, suffix string, variations []variation) {
	s.t.Helper()
	for i, v := range variations {
		key := fmt.Sprint("v", i, suffix)
		s.store(files{key: "\n" + v.content})
		if v.query == "" || v.query[0] == ',' {
			v.query = "FROM " + reader + "(FILE" + v.query + ")"
		}
		got, notes := s.shown(strings.ReplaceAll(v.query, "FILE", "'s3:///"+key+"'"))
		right := got == v.want
		if parts, fails := strings.CutPrefix(v.want, "!"); fails {
			right = true
			for part := range strings.SplitSeq(parts, "…") {
				right = right && strings.Contains(got, part)
			}
		}
		if !right || !strings.Contains(notes, v.note) {
			s.t.Errorf("%s of %.60q…%q\n got %s\nwant %s\nthe notes are %q, want %q", v.query, v.content, v.content[max(0, len(v.content)-30):], got, v.want, notes, v.note)
		}
	}
}

func many(line string) string { return strings.Repeat(line+"\n", pastTheSample) }

func csvVariations() []variation {
	const lastRow = "FROM read_csv(FILE) OFFSET 30000"
	dated := func(first, second string) string {
		return replaceAll(cleanSheet, "2027-05-06", first, "2027-08-19", second)
	}
	return []variation{
		// Rows and fields.
		{content: "\uFEFF" + replaceAll(cleanSheet, "\n", "\r\n"), want: cleanTable},
		{content: replaceAll(cleanSheet, "\n", "\r"), want: cleanTable},
		{content: replaceAll(cleanSheet, "\n8", "\r\n8"), want: cleanTable},
		{content: "\n" + replaceAll(cleanSheet, "\n8", "\n\n  \n8"), want: cleanTable},
		{content: replaceAll(cleanSheet, ",", ", ", "Ian", `"Ian"`), want: cleanTable, note: "spaces after"},
		{content: replaceAll(cleanSheet, "\n", "  \n"), want: cleanTable, note: "spaces around"},
		{content: replaceAll(cleanSheet, "\n", ",\n"), want: cleanTable, note: "neither a name nor a value"},
		{content: replaceAll(cleanSheet, "06\n", "06,\n", "19\n", "19,\n"), want: cleanTable, note: "neither a name nor a value"},
		{content: "sep=;\n" + replaceAll(cleanSheet, ",", ";"), want: cleanTable, note: "starts on line 2"},
		{content: "# From: till 4, north\n# Day: Monday\n" + cleanSheet, want: cleanTable, note: "starts on line 3"},
		{content: "Sales\nPrinted,2027-09-01\n\n" + cleanSheet, want: cleanTable, note: "starts on line 4"},
		{content: "Who,,What,\n" + cleanSheet, want: cleanTable, note: "starts on line 2"},
		{content: "a,b\n\"x\r\n\"\"y\"\", z\",5\" nail\n,\n", query: "SELECT hex(a) AS a, b FROM FILE", want: `a VARCHAR, b VARCHAR: (780D0A2279222C207A, 5" nail)`},
		{content: "a,b\n\"x \\\"y\\\"\",1\n", want: `a VARCHAR, b BIGINT: (x "y", 1)`},
		{content: "a\tb\n\"x\" y\t1\n", want: `a VARCHAR, b BIGINT: ("x" y, 1)`},
		{content: "tag,n\n#one,1\ntwo,2\n", want: "tag VARCHAR, n BIGINT: (#one, 1) (two, 2)"},
		{content: "1,,\n2,b,c\n", want: "column0 BIGINT, column1 VARCHAR, column2 VARCHAR: (1, NULL, NULL) (2, b, c)", note: "header = true"},
		{content: "n\n1\n\n2\n", want: "n BIGINT: (1) (NULL) (2)"},
		{content: "what,n\nink,1\nTotal,1\n", want: "what VARCHAR, n BIGINT: (ink, 1)", note: "left out line 3"},
		{content: "id;n;m\n1;1.000,5;2\n2;2,25;3\n\nTotal;1.002,75;\n", want: "id BIGINT, n DOUBLE, m BIGINT: (1, 1000.5, 2) (2, 2.25, 3)", note: "left out line 5"},
		{content: "what,n\nShell,1\nTotal,7\n", want: "what VARCHAR, n BIGINT: (Shell, 1) (Total, 7)", note: "line 3 looks like a total"},
		{content: "region,2025,2026\nnorth,10,20\n", want: "region VARCHAR, 2025 BIGINT, 2026 BIGINT: (north, 10, 20)"},
		{content: "region,2025,2026\nnorth,2010,1999\n", want: "region VARCHAR, 2025 BIGINT, 2026 BIGINT: (north, 2010, 1999)"},
		{content: "Ann,1990\nBob,1985\n", want: "column0 VARCHAR, column1 BIGINT: (Ann, 1990) (Bob, 1985)"},
		{content: "How old are you?,What do you drink?,\nResponse,Tea,Coffee\n31,1,0\n", want: "!two header rows…header…skip"},
		{content: "id,Drinks,,Age\n,Tea,Coffee,Response\n1,Tea,,31\n2,,Coffee,40\n", want: "!two header rows…header…skip"},
		{content: "Q1,Q2\nYour age,Your height\n31,170\n40,181\n", want: "!two header rows…header…skip"},
		{content: "item,weight,length\n-,kg,\nrope,1.5,20\nwire,2,5\n", want: "!two header rows…header…skip"},
		{content: "item,weight,length\nrope,NA,-\nwire,2,5\nrod,1,1\n", query: ", nullstr = ['NA', '-']", want: "item VARCHAR, weight BIGINT, length BIGINT: (rope, NULL, NULL) (wire, 2, 5) (rod, 1, 1)"},
		{content: "price\n$5\n$7.50\n", want: "price VARCHAR: ($5) ($7.50)", note: `is text, because of "$5" on line 2`},
		{content: "Age?,Drink?,\nResponse,Tea,Coffee\n31,1,0\n", query: ", header = true, skip = 1", want: "Response BIGINT, Tea BIGINT, Coffee BIGINT: (31, 1, 0)"},
		{content: "a,A,,b\n1,2,3,4\n", want: "a BIGINT, A_1 BIGINT, column2 BIGINT, b BIGINT: (1, 2, 3, 4)"},
		{content: "Unit Price,n\n1.5,2\n", query: ", normalize_names = true, types = {unit_price: 'DECIMAL(9,2)'}", want: "unit_price DECIMAL(9,2), n BIGINT: (1.50, 2)"},
		{content: "a,b\n" + strings.Repeat("1,2\n3\n", 25), want: "!line 3 has 1 field…line 41 has 1 field…and 5 more bad rows"},
		{content: "who,town\nIan, Sr,Ayr\n", want: "!line 2 has 3 fields"},
		{content: "who\nIan, Sr\nAl, Jr\n", want: "!line 2 has 2 fields"},
		{content: "n,who,note\n1,Ian, Sr,\n2,Al,\n", want: "!line 2 has 4 fields"},
		{content: "n,who\n1,\"two\nlines\"\n2\n", want: "!line 4 has 1 field,…null_padding"},
		{content: "n,who\n1,\"Ian\n2,Al\n", want: "!line 2: a quote is never closed"},
		{content: "n,who\n" + many("1,Al") + "2,Ian, Sr\n", want: "!line 30002 has 3 fields"},

		// Bytes.
		{content: "who\n" + many("Al") + inWindows1252("Zoé\n"), want: "!line 30002 is not UTF-8…encoding = 'windows-1252'"},
		{content: inWindows1252("who\nZoé\n"), query: ", encoding = 'windows-1252'", want: "who VARCHAR: (Zoé)"},
		{content: "\uFEFFwho\nZoé\n", query: ", encoding = 'windows-1252'", want: "who VARCHAR: (Zoé)"},
		{content: inUTF16("who\nZoé\n")[2:], want: "!line 1…encoding = 'utf-16le'"},
		{content: inUTF16("who\nZoé\n")[2:], query: ", encoding = 'utf-16le'", want: "who VARCHAR: (Zoé)"},
		{content: "who\n\x81\x20\n", query: ", encoding = 'shift_jis'", want: "!line 2 is not shift_jis"},
		{content: "who\nZoé\n" + inWindows1252("Zoé\n"), want: "!line 3 is not UTF-8…encoding"},
		{content: gzipped("n\n" + many("1"))[:60], want: "!cut short"},
		{content: "\xd0\xcf\x11\xe0\xa1\xb1", want: "!.xls"},

		// Numbers.
		{content: "n\n" + many("7") + "1.5\n", query: lastRow, want: "n DOUBLE: (1.5)"},
		{content: "n\n" + many("7") + "007\n", query: lastRow, want: "n VARCHAR: (007)"},
		{content: "n\n" + many("7") + "n/a\n", query: lastRow, want: "n VARCHAR: (n/a)", note: `"n/a" on line 30002`},
		{content: "n\n98765432109876543210987\n98765432109876543210988\n", want: "n HUGEINT: (98765432109876543210987) (98765432109876543210988)"},
		{content: "code\n01.10\n2.5\n", want: "code VARCHAR: (01.10) (2.5)"},
		{content: "code\n0x1F\n0x20\n", want: "code VARCHAR: (0x1F) (0x20)"},
		{content: "a;b\n1.234,5;2.000\n−1\u00a0000,25;3\n", want: "a DOUBLE, b BIGINT: (1234.5, 2000) (-1000.25, 3)"},
		{content: "a,b\n\"1,234\",0.5\n", want: "a BIGINT, b DOUBLE: (1234, 0.5)"},
		{content: "a;b\n1,234;x\n", want: `!column "a"…"1,234" on line 2…decimal_separator`},
		{content: "tags,phone,version\n\"1,2\",555 123 456,1.2.10\n", want: "tags VARCHAR, phone VARCHAR, version VARCHAR: (1,2, 555 123 456, 1.2.10)", note: "may be a list"},

		{content: "n\n98765432109876543210987\n0.5\n", query: "SELECT min(n) AS n FROM FILE", want: "n DECIMAL(38,1): (0.5)", note: "every digit"},
		{content: "a,b\n12345678901234567.89,9007199254740993\n1,1.0\n", want: "a DECIMAL(38,2), b DECIMAL(38,0): (12345678901234567.89, 9007199254740993) (1.00, 1)"},
		{content: "a,b,c\n0.30000000000000004,1.000000000000000056e-01,12E3\nNaN,1e-40,7\n", want: "a DOUBLE, b DOUBLE, c VARCHAR: (0.30000000000000004, 0.1, 12E3) (nan, 1e-40, 7)"},
		{content: "d;n\n31.01.2027;12.500\n01.02.2027;1.000\n02.02.2027;750\n", want: `!column "n"…"12.500" on line 2…decimal_separator`},
		{content: "d;n;m\n31.01.2027;12.500;0,5\n", want: "d DATE, n BIGINT, m DOUBLE: (2027-01-31, 12500, 0.5)"},
		{content: "d,n\n31.01.2027,12.500\n", want: "d DATE, n DOUBLE: (2027-01-31, 12.5)"},

		// Words that DuckDB takes for true and false.
		{content: "sex,land,paid\nF,NO,yes\nF,NO,no\n", want: "sex VARCHAR, land VARCHAR, paid BOOLEAN: (F, NO, true) (F, NO, false)", note: `"paid" was read as true and false`},
		{content: "a,b\nT,NO\nyes,no\n", want: "a BOOLEAN, b BOOLEAN: (true, false) (true, false)"},
		{content: "paid\n" + many("yes") + "partly\n", query: lastRow, want: "paid VARCHAR: (partly)"},

		// Dates.
		{content: dated("5/6/2027", "8/19/2027"), want: cleanTable, note: "is 2027-05-06"},
		{content: dated("06/05/27", "19/08/27"), want: cleanTable},
		{content: dated("6 May 2027", "19 Aug 2027"), want: cleanTable},
		{content: dated("2027/05/06", "2027/08/19"), want: cleanTable},
		{content: "a,b\n1/2/2027 3:04 PM,1/13/2027\n", want: "a TIMESTAMP, b DATE: (2027-01-02 15:04:00, 2027-01-13)"},
		{content: "d\n" + many("1/2/2027") + "1/13/2027\n", query: "SELECT DISTINCT d FROM FILE ORDER BY d", want: "d DATE: (2027-01-02) (2027-01-13)"},
		{content: "d\n" + many("2027-01-02") + "2027-01-02 03:04:05\n", query: lastRow, want: "d TIMESTAMP: (2027-01-02 03:04:05)"},
		{content: "d\n13/1/2027\n1/13/2027\n", want: "d VARCHAR: (13/1/2027) (1/13/2027)"},
		{content: "d\n6/17/47\n", want: `!"6/17/47" on line 2…centuries…dateformat = '%m/%d/%y'`},
		{content: "d\n6/17/47\n", query: ", dateformat = '%m/%d/%y'", want: "d DATE: (2047-06-17)"},
		{content: "code\n20-11-12\n", want: "!dateformat…types = {'code': 'VARCHAR'}"},
		{content: "d,n\n20270506,7\n", query: ", dateformat = '%Y%m%d'", want: "d DATE, n BIGINT: (2027-05-06, 7)"},
		{content: "a,b\n2027-01-02 03:04:05 UTC,2027-01-02T03:04:05.123456789Z\n", want: "a TIMESTAMP WITH TIME ZONE, b TIMESTAMP_NS: (2027-01-02 03:04:05+00, 2027-01-02 03:04:05.123456789)"},
		{content: "d\n1/2/2027 10:30\n", want: `!column "d"…timestampformat = '%d/%m/%Y %H:%M'`},

		// The script's options win.
		{content: "a;b\n1,234;x\n", query: ", decimal_separator = ','", want: "a DOUBLE, b VARCHAR: (1.234, x)"},
		{content: "a;b\n1,234;x\n", query: ", thousands = ','", want: "a BIGINT, b VARCHAR: (1234, x)"},
		{content: "a;b;c\n1,5;2,5;99999999999999999999\n", query: ", types = {a: VARCHAR}", want: "a VARCHAR, b DOUBLE, c HUGEINT: (1,5, 2.5, 99999999999999999999)"},
		{content: "a;b\n1,5;1/2/2027\n", query: ", all_varchar = true", want: "a VARCHAR, b VARCHAR: (1,5, 1/2/2027)"},
		{content: "a;b\n1,5;1/2/2027\n", query: ", dateformat := '%m/%d/%Y'", want: "a DOUBLE, b DATE: (1.5, 2027-01-02)"},
		{content: "a;b\n1,5;-\n-;2\n", query: ", nullstr = '-', sep = ';'", want: "a DOUBLE, b BIGINT: (1.5, NULL) (NULL, 2)"},
		{content: "a;b\nc;d\n", query: ", delim = ',', header = false", want: "column0 VARCHAR: (a;b) (c;d)"},
		{content: "x,y,z\na,b\n1,2\n", query: ", skip = 1", want: "a BIGINT, b BIGINT: (1, 2)"},
		{content: "Title,,\na,b,c\n", query: ", skip = 0, names = ['x', 'y', 'z']", want: "x VARCHAR, y VARCHAR, z VARCHAR: (a, b, c)"},
		{content: "a,b\n1,2\n3,4,5\n", query: ", ignore_errors = true", want: "a BIGINT, b BIGINT: (1, 2)"},
		{content: "a,b\n1\n3,4\n", query: ", null_padding = true", want: "a BIGINT, b BIGINT: (1, NULL) (3, 4)"},
		{content: "who\n\xa3ukasz\n", query: ", encoding = 'windows-1250'", want: "who VARCHAR: (Łukasz)"},
		{content: "", query: ", columns = {a: 'INTEGER'}", want: "a INTEGER: "},
	}
}

func jsonVariations() []variation {
	const lastRow = "FROM read_json(FILE) OFFSET 30000"
	return []variation{
		{content: many(`{"n":7}`) + `{"n":1.5}`, query: lastRow, want: "n DOUBLE: (1.5)"},
		{content: many(`{"n":7}`) + `{"n":1,"m":2}`, query: lastRow, want: "n BIGINT, m BIGINT: (1, 2)"},
		{content: many(`{"n":7}`) + `{"n":"007"}`, query: lastRow, want: "n VARCHAR: (007)"},
		{content: many(`{"n":null}`) + `{"n":3}`, query: lastRow, want: "n BIGINT: (3)"},
		{content: many(`{"o":{"l":[7]}}`) + `{"o":{"l":[1.5]}}`, query: "SELECT o.l[1] AS n FROM FILE OFFSET 30000", want: "n DOUBLE: (1.5)"},
		{content: "[" + many("{\n \"n\": 7\n},") + `{"n": 1.5}]`, query: lastRow, want: "n DOUBLE: (1.5)"},
		{content: many(`{"n":7,"s":"`+strings.Repeat("x", 300)+`"}`) + `{"n":1.5,"s":"\\"}`, query: lastRow, want: `n DOUBLE, s VARCHAR: (1.5, \)`},
		{content: many(`{"d":"2027-01-02"}`) + `{"d":"2027-01-02 03:04:05"}`, query: "SELECT max(d) AS d FROM FILE", want: "d TIMESTAMP: (2027-01-02 03:04:05)"},
		{content: `{"d":"2027-01-02"}{"d":"2027-01-02 03:04:05"}`, query: "SELECT max(d) AS d FROM FILE", want: "d TIMESTAMP: (2027-01-02 03:04:05)"},
		{content: many(`{"n":7}`) + `{"n":1.5}`, query: "FROM read_json(FILE, columns = {n: 'INTEGER'}) OFFSET 30000", want: "n INTEGER: (2)"},
		{
			content: `{"id":98765432109876543210987,"d":"2027-01-02"}` + "\n" + `{"id":98765432109876543210988,"d":null}`,
			want:    "id HUGEINT, d DATE: (98765432109876543210987, 2027-01-02) (98765432109876543210988, NULL)", note: "every digit",
		},
		{content: `{"o":{"ids":[98765432109876543210987]}}`, query: "SELECT o.ids[1] AS id FROM FILE", want: "id HUGEINT: (98765432109876543210987)"},
		{content: `{"id":` + strings.Repeat("9", 40) + "}", want: "id VARCHAR: (" + strings.Repeat("9", 40) + ")"},
		{content: `{"t":"2027-01-02T03:04:05Z"}{"t":"2027-01-02T03:04:05.5+00:00"}`, want: "t TIMESTAMP: (2027-01-02 03:04:05) (2027-01-02 03:04:05.5)"},
		{content: many(`{"t":"2027-01-02T03:04:05Z"}`) + `{"t":"2027-01-02T03:04:05.5+01:00"}`, query: lastRow, want: "t TIMESTAMP WITH TIME ZONE: (2027-01-02 02:04:05.5+00)"},
		{content: `{"id":99999999999999999999,"t":"2027-01-02T03:04:05+01:00"}`, want: "id HUGEINT, t TIMESTAMP WITH TIME ZONE: (99999999999999999999, 2027-01-02 02:04:05+00)"},
		{content: `{"t":"2027-01-02 03:04:05 call Ian"}{"t":"2027-01-02"}`, want: "t VARCHAR: (2027-01-02 03:04:05 call Ian) (2027-01-02)"},
		{
			content: many(`{"n":7}`) + `{"a":1,"b":1,"c":1,"d":1,"e":1,"f":1,"g":1,"h":1,"i":1,"j":1,"k":2}`,
			query:   "SELECT n, k FROM FILE OFFSET 30000", want: "n BIGINT, k BIGINT: (NULL, 2)",
		},
		{content: `{"code":"12-11-10"}`, want: "code VARCHAR: (12-11-10)", note: "dateformat"},
		{content: `{"d":"12-11-10"}`, query: ", dateformat = '%d-%m-%y'", want: "d DATE: (2010-11-12)"},
		{content: `{"id":18446744073709551615}`, want: "id HUGEINT: (18446744073709551615)"},
		{content: `[99999999999999999999, 1]`, want: "!Malformed JSON"}, // DuckDB cannot parse such a number as a whole record.
		{content: `{"d":"01-02-2027"}`, want: `!"d"…dateformat`},
		{content: `{"d":"01-02-2027"}`, query: ", dateformat = '%m-%d-%Y'", want: "d DATE: (2027-01-02)"},
		{content: inUTF16(replaceAll(cleanLines, "\n", "\r\n\r\n")), want: cleanTable, note: "UTF-16"},
		{content: gzipped(cleanLines), want: cleanTable, note: "gzip"},
		{content: gzipped(many(`{"n":7}`))[:80], want: "!cut short"},
		{content: `{"a":12345678901234567.89,"b":9007199254740993,"c":"x"}{"a":1,"b":1.0,"c":1.10}`, want: "a DECIMAL(38,2), b DECIMAL(38,0), c VARCHAR: (12345678901234567.89, 9007199254740993, x) (1.00, 1, 1.10)"},
		{content: `{"a":[12345678901234567.89,{}]}`, query: "SELECT a[1] AS a FROM FILE", want: "a JSON: (12345678901234567.89)"},
		{content: `{"P":1,"p":2,"o":{"K":3,"k":4}}`, query: "SELECT p, P_1, o.k, o.K_1 FROM FILE", want: "p BIGINT, P_1 BIGINT, k BIGINT, K_1 BIGINT: (2, 1, 4, 3)"},
		{content: inWindows1252(cleanLines), want: "!line 1 is not UTF-8…encoding"},
		{content: inWindows1252(cleanLines), query: ", encoding = 'windows-1252'", want: cleanTable},
		{content: "{\"n\":1}\n{\"n\":\n{\"n\":3}\n7\n{\"n\":1,\"n\":2}", want: "!line 2: Malformed JSON…line 4 is not a JSON object…line 5 has a key twice"},
		{content: "{\"n\":1}\n{\"x\":\"cut\n{\"n\":3}\n", query: ", ignore_errors = true", want: "n BIGINT: (1) (3)", note: "left out 1 bad row"},
		{content: "[\n{\"n\": 1},\n{\n\"n\": x}\n]", want: "!line 4: Malformed JSON"},
		{content: "{\"n\":1}\n{\"m\":1,\"m\":2}", want: "!line 2 has a key twice"},
		{content: "[1,2]\n[3]\n", want: "json BIGINT[]: ([1, 2]) ([3])"},
		{content: `{"n":`, want: "!Malformed JSON"},
		{content: workbook("a\n1"), want: "!read_xlsx"},
	}
}

func workbookVariations() []variation {
	const sums, table = "item,sum\nink,1.5\npens,20\n", "item VARCHAR, sum DOUBLE: (ink, 1.5) (pens, 20.0)"
	return []variation{
		{content: workbook("Sums for May\n\n" + sums), want: table, note: "starts on line 3"},
		{content: workbook("\n,item,sum\n,ink,1.5\n,pens,20"), want: table},
		{content: workbook(" item ,sum \n\nink,1.5\n\npens,20"), want: table},
		{content: workbook("item,,sum\nink,blue,1.5"), query: "SELECT item, sum FROM FILE", want: "item VARCHAR, sum DOUBLE: (ink, 1.5)"},
		{
			content: workbook("item,note,sum,paid\nink,,,\npens,red,20,@46513"),
			want:    "item VARCHAR, note VARCHAR, sum DOUBLE, paid DATE: (ink, NULL, NULL, NULL) (pens, red, 20.0, 2027-05-06)",
		},
		{content: workbook("paid\n@45051", "<sheets>", `<workbookPr date1904="1"/><sheets>`), want: "paid DATE: (2027-05-06)", note: "1904"},
		{content: workbook(sums, "</sheets>", `<sheet name="Costs" sheetId="2" r:id="rId1"/></sheets>`), want: table, note: "sheet = 'Costs'"},
		{content: workbook("item,sum\nink,@1.5@4\npens,@20@4\nTotal,21.5"), want: table, note: "left out line 4"},
		{content: workbook("seen\n@46085\n@46086.60416666666@2"), want: "seen TIMESTAMP: (2026-03-04 00:00:00) (2026-03-05 14:30:00)"},
		{content: workbook("id,sent\n1,pending\n2,@46086"), want: "id DOUBLE, sent VARCHAR: (1.0, pending) (2.0, 2026-03-05)"},
		{content: workbook("id,sent\n" + strings.Repeat("1\n", 249) + "2,@46086"), query: "FROM FILE OFFSET 249", want: "id DOUBLE, sent DATE: (2.0, 2026-03-05)"},
		{content: workbook("who,took\nAl,@1.5@3"), want: "who VARCHAR, took INTERVAL: (Al, 36:00:00)"},
		{content: workbook("a,b\nx,y", `<c r="B2" t="inlineStr"><is><t>y</t></is></c>`, `<c r="B2" t="s"/>`), want: "a VARCHAR, b VARCHAR: (x, NULL)"},
		{content: workbook("zip,n\n'10115,1.234\n'80331,1E+300"), want: "zip VARCHAR, n DOUBLE: (10115, 1.234) (80331, 1e+300)"},
		{content: workbook("region,2025,2026\nnorth,1,2"), want: "region VARCHAR, 2025 DOUBLE, 2026 DOUBLE: (north, 1.0, 2.0)"},
		{content: workbook("Q1,Q2\nYour age,Your height\n31,170\n40,181"), want: "!two header rows…header…skip"},
		{content: workbook(sums + "nibs,NA"), want: "item VARCHAR, sum VARCHAR: (ink, 1.5) (pens, 20) (nibs, NA)", note: "because of"},
		{content: workbook(sums + "nibs,NA"), query: ", nullstr = 'NA'", want: table + " (nibs, NULL)"},
		{content: workbook(sums + "nibs,NA"), query: ", types = {sum: 'DOUBLE'}, ignore_errors = true", want: table + " (nibs, NULL)"},
		{content: workbook(sums + "\nSee overleaf"), query: ", stop_at_empty = true, empty_as_varchar = true", want: table},
		{content: workbook("item,sum\nink,"), query: ", empty_as_varchar = false", want: "item VARCHAR, sum DOUBLE: (ink, NULL)"},
		{content: workbook("item,sum\nink,"), query: ", empty_as_varchar = true", want: "item VARCHAR, sum VARCHAR: (ink, NULL)"},
		{content: workbook("The Item,n\nink,1"), query: ", normalize_names = true", want: "the_item VARCHAR, n DOUBLE: (ink, 1.0)"},
		{content: workbook(",a,,c\n,1,2,3"), want: "a DOUBLE, C1 DOUBLE, c DOUBLE: (1.0, 2.0, 3.0)"},
		{content: workbook("\n,1,2"), want: "B2 DOUBLE, C2 DOUBLE: (1.0, 2.0)"},
		{content: workbook(sums), query: ", range = 'B2:B3', header = false", want: "B DOUBLE: (1.5) (20.0)"},
		{content: workbook(sums), query: ", shet = 'Sales'", want: "!no option shet…did you mean sheet"},
		// A statement that mentions a file's name reads through the run's endpoint.
		{content: workbook(sums), query: "FROM read_xlsx(FILE) AS filename", want: table},
		{content: workbook(sums), query: ", range = 'A1:A2'", want: "item VARCHAR: (ink)"},
		{content: workbook(sums), query: ", sheet = 'Sales', all_varchar = true", want: "item VARCHAR, sum VARCHAR: (ink, 1.5) (pens, 20)"},
	}
}

func TestVariationsOfDataFiles(t *testing.T) {
	t.Parallel()
	s := newWorkspace(t, files{"f/p/one.sql": valueNode("one", "1 AS n")}).serve()
	s.expectVariations("read_csv", ".csv", csvVariations())
	s.expectVariations("read_json", ".jsonl", jsonVariations())
	s.expectVariations("read_xlsx", ".xlsx", workbookVariations())

	// Files of several habits in one read, which keep their names and their folders' columns.
	s.store(files{
		"in/shop=1/a.csv": "n,d\n1,1/20/2027\n", "in/shop=2/b.csv": "N;d\n2,5;13/1/2027\n", "in/shop=3/c.csv": "",
		"in/a.json": `{"n":1}`, "in/b.json": "", "in/c.json": "\uFEFF" + `{"n":2.5}`,
	})
	s.expectTable("SELECT n, d, shop, parse_filename(filename) AS file FROM read_csv('s3:///in/*/*.csv', filename = true, union_by_name = true)",
		"n DOUBLE, d DATE, shop BIGINT, file VARCHAR: (1.0, 2027-01-20, 1, a.csv) (2.5, 2027-01-13, 2, b.csv)")
	s.expectTable("SELECT b.n FROM 's3:///in/shop=2/b.csv' WHERE b.n > 0", "N DOUBLE: (2.5)")
	s.expectTable("FROM read_json_auto(['s3:///in/a.json', 's3:///in/b.json', 's3:///in/c.json'])", "n DOUBLE: (1.0) (2.5)")
	s.store(files{"grown/1.csv": "a,b\n1,x\n", "grown/2.csv": "b,c,a\ny,3,2\n"})
	s.expectTable("FROM 's3:///grown/*.csv'", "a BIGINT, b VARCHAR, c BIGINT: (1, x, NULL) (2, y, 3)")
	failure, _ := s.shown("SELECT filename FROM 's3:///in/shop=2/b.csv'")
	contains(t, failure, "pass filename = true")

	// One file of a glob that is not UTF-8 is refused by its name, until the call gives the encoding.
	s.store(files{"western/1.csv": "who\nAl\n", "western/2.csv": inWindows1252("who\nIan\nZoé €\n")})
	failure, _ = s.shown("FROM read_csv('s3:///western/*.csv')")
	contains(t, failure, "western/2.csv line 3 is not UTF-8", "encoding = 'windows-1252'")
	s.expectTable("FROM read_csv('s3:///western/*.csv', encoding = 'windows-1252')", "who VARCHAR: (Al) (Ian) (Zoé €)")

	// A command of this machine reads the files directly, a large one in sections, and may compute a path.
	s.store(files{"big.jsonl": many(`{"n":7,"s":"`+strings.Repeat("x", 300)+`"}`) + `{"n":1.5}`})
	s.expectRows("SELECT min(n), count(*) FROM 's3:///big.jsonl'", "1.5,30001")
	s.write(files{"own.csv": "n;m\n1,5;2\n"})
	s.expectRows("SELECT own.n + 1 FROM 'own.csv'", "2.5")
	s.expectRows("SET VARIABLE shop = 2; SELECT n FROM read_csv('s3:///in/shop=' || getvariable('shop') || '/b.csv')", "2.5")
}

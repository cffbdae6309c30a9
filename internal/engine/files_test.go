package engine_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/big"
	"strings"
	"testing"

	"github.com/parquet-go/parquet-go"

	"github.com/millrace/millrace/internal/catalog/provenance"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/internal/testenv"
	"github.com/millrace/millrace/pkg/assets"
)

// loads is a table that files are loaded into, one after another.
type loads struct {
	name string
	// how is csv, json or parquet, and then key, history, replace, add or sync where it is no plain append, and quarantine or close.
	how string
	// query has FILE for each file's URI. It is a plain read if empty.
	query string
	// steps are files, or after a ! what the next file's refusal says, or after a > a statement on the table T, or after a = the query from here on.
	// A Parquet file is given as its query. One after a * is loaded as a full refresh.
	steps []string
	// want is the columns, and the rows in order of their text.
	want string
}

func (f *fixture) load(name, how, query, key string) engine.Request {
	request := managed(name, assets.Append, strings.ReplaceAll(query, "FILE", "'s3:///"+key+"'"))
	request.Managed.Provenance = &provenance.Record{Script: name, Definition: query}
	switch {
	case strings.Contains(how, "history"):
		request.Managed.Strategy, request.Managed.Keys = assets.History, []string{"k"}
	case strings.Contains(how, "key"):
		request.Managed.Strategy, request.Managed.Keys = assets.Merge, []string{"k"}
	case strings.Contains(how, "replace"):
		request.Managed.Strategy = assets.Replace
	case strings.Contains(how, "add"):
		request.Managed.Rules.OnSchemaChange = "add"
	case strings.Contains(how, "sync"):
		request.Managed.Rules.OnSchemaChange = "sync"
	}
	if request.Managed.Rules.CloseDeletes = strings.Contains(how, "close"); strings.Contains(how, "quarantine") {
		request = quarantined(request, 1)
	}
	request.Managed.Provenance.Shape.Strategy, request.Managed.Provenance.Shape.Keys = request.Managed.Strategy, request.Managed.Keys
	return request
}

func (f *fixture) putParquet(key, query string) {
	f.putObject(key, "")
	f.run(script(fmt.Sprintf("COPY (%s) TO '%s/%s' (FORMAT parquet)", query, strings.ReplaceAll(f.config.Settings.Storages["default"].Path, "'", "''"), key)))
}

// shown gives a query's columns and rows on one line.
func (f *fixture) shown(query string) (text string) {
	f.Helper()
	request := script("CREATE TEMP TABLE shown AS " + query + `;
		SELECT (SELECT string_agg(column_name || ' ' || column_type, ', ') FROM (DESCRIBE shown)) || ': ' || coalesce(string_agg(r, ' ' ORDER BY r), '')
		FROM (SELECT replace(row(*COLUMNS(*))::VARCHAR, '''', '') AS r FROM shown)`)
	request.Collect = "last_statement_first_row_scalar"
	f.check(json.Unmarshal(f.run(request).Value, &text))
	return text
}

func (f *fixture) expectLoads(t *testing.T, cases []loads) {
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			f := &fixture{TB: t, Pool: f.Pool, config: f.config}
			format, refusal := strings.Fields(c.how)[0], ""
			if c.query == "" {
				c.query = "SELECT * FROM read_" + format + "(FILE)"
			}
			for i, step := range c.steps {
				key := fmt.Sprintf("%s/%d.%s", c.name, i, format)
				switch step[0] {
				case '!':
					refusal = step[1:]
					continue
				case '=':
					c.query = step[1:]
					continue
				case '>':
					f.run(script(strings.ReplaceAll(step[1:], " T ", " ducklake.main."+c.name+" ")))
					continue
				}
				step, rebuilds := strings.CutPrefix(step, "*")
				if format == "parquet" {
					f.putParquet(key, step)
				} else {
					f.putObject(key, step)
				}
				request := f.load(c.name, c.how, c.query, key)
				if request.Managed.Rules.Rebuild = rebuilds; refusal != "" {
					f.fails(request, strings.Split(refusal, "…")...)
				} else {
					f.run(request)
				}
				refusal = ""
			}
			if got := f.shown("FROM ducklake.main." + c.name); got != c.want {
				t.Errorf("\n got %s\nwant %s", got, c.want)
			}
		})
	}
}

func steps(all ...string) []string { return all }

func TestATextColumnKeepsText(t *testing.T) {
	t.Parallel()
	const uuid = "A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11"
	setUp(t).expectLoads(t, []loads{
		{"versions", "csv key", "", steps("k,v\n1.1,a\n1.10,b\n2.a,c\n", "k,v\n1.10,x\n3,y\n"), "k VARCHAR, v VARCHAR: (1.1, a) (1.10, x) (2.a, c) (3, y)"},
		{"codes", "csv", "", steps("a,b\nA7,\n", "a,b\n12E3,10.50\n", "a,b\n01/02/2027,\"1,234\"\n"), "a VARCHAR, b VARCHAR: (01/02/2027, 1,234) (12E3, 10.50) (A7, NULL)"},
		{"csv", "csv", "", steps("a\nx\n", "a\n1.10\n"), "a VARCHAR: (1.10) (x)"},
		{"replaced", "csv replace", "", steps("a,b\nA7,1\n", "a,b\n1.10,2\n"), "a VARCHAR, b BIGINT: (1.10, 2)"},
		{"uuids", "json key", "", steps(`{"k":"`+uuid+`","v":1}{"k":"guest","v":1}`, `{"k":"`+uuid+`","v":2}`), "k VARCHAR, v BIGINT: (" + uuid + ", 2) (guest, 1)"},
		{"mixed", "json key", "", steps(`{"k":"A1","v":1}`, `{"k":"A1","v":2}{"k":7,"v":3}{"k":1.10,"v":4}`), "k VARCHAR, v BIGINT: (1.10, 4) (7, 3) (A1, 2)"},
		{"offsets", "json", "", steps(`{"t":""}`, `{"t":"2026-03-04T23:30:00-05:00"}`), "t VARCHAR: () (2026-03-04T23:30:00-05:00)"},
		{"cases", "json add", "", steps(`{"p":1,"P":2}`, `{"P":4,"p":3}`, `{"P":6}`), "p BIGINT, P_1 BIGINT: (1, 2) (3, 4) (NULL, 6)"},
		{"inner_cases", "json", "", steps(`{"o":{"p":1,"P":2}}`, `{"o":{"P":4,"p":3}}`), "o STRUCT(p BIGINT, P_1 BIGINT): ({p: 1, P_1: 2}) ({p: 3, P_1: 4})"},
		{"inner_text", "json", "", steps(`{"l":[{"c":"x"}]}`, `{"l":[{"c":1.10}]}`), "l STRUCT(c VARCHAR)[]: ([{c: 1.10}]) ([{c: x}])"},
	})
}

func TestKeysThatLookLikeNumbersStayApart(t *testing.T) {
	t.Parallel()
	setUp(t).expectLoads(t, []loads{
		{"together", "csv key", "", steps("k,n\n1.1,1.10\n1.10,2\n"), "k VARCHAR, n DOUBLE: (1.1, 1.1) (1.10, 2.0)"},
		{"apart", "csv key", "SELECT section AS k, v FROM FILE", steps("section,v\n1.1,a\n", "section,v\n1.10,b\n"), "k VARCHAR, v VARCHAR: (1.1, a) (1.10, b)"},
		{"whole", "csv key", "", steps("k,v\n1,a\n", `!line 2 has "1.10"…one key`, "k,v\n1.10,b\n", "k,v\n1.0,c\n"), "k BIGINT, v VARCHAR: (1, c)"},
		{"told", "csv key", "FROM read_csv(FILE, types = {k: 'DOUBLE'})", steps("k,v\n1.1,a\n", "k,v\n1.10,b\n"), "k DOUBLE, v VARCHAR: (1.1, b)"},
		{"stored", "json key", "", steps(`{"k":1,"v":1}`, `{"k":1.5,"v":2}`), "k DOUBLE, v BIGINT: (1.0, 1) (1.5, 2)"},
	})
}

func TestAReplaceLeavesTextOnlyIfTheFileHasNone(t *testing.T) {
	t.Parallel()
	const mixed, numbers = `{"n":1}{"n":"a"}`, `{"n":2}{"n":3}`
	setUp(t).expectLoads(t, []loads{
		{"numbers", "json replace", "", steps(mixed, numbers, `!"a"`, mixed), "n BIGINT: (2) (3)"},
		{"fractions", "json replace", "", steps(mixed, `{"n":1.5}`), "n DOUBLE: (1.5)"},
		{"quoted", "json replace", "", steps(mixed, `{"n":2}{"n":"3"}`), "n VARCHAR: (2) (3)"},
		{"needed", "json replace", "SELECT n, upper(n) AS u FROM FILE", steps(mixed, numbers), "n VARCHAR, u VARCHAR: (2, 2) (3, 3)"},
		{"appended", "json", "", steps(mixed, numbers), "n VARCHAR: (1) (2) (3) (a)"},
	})
}

func TestATableWithNoProvenanceKeepsItsTypes(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	f.putObject("0.csv", "cast_once,guessed,price\n1,1,0.5\n")
	f.run(managed("old", assets.Append, "SELECT cast_once::INTEGER AS cast_once, guessed, price FROM 's3:///0.csv'"))
	load := func(key, row string) engine.Request {
		f.putObject(key, "cast_once,guessed,price\n"+row)
		return f.load("old", "", "FROM FILE", key)
	}
	f.fails(load("1.csv", "2.5,2,2"), `"2.5" in the column "cast_once"`, "never widens")
	f.run(load("2.csv", "2,2.5,2"))
	f.fails(load("3.csv", "3.5,3,3"), "never widens")
	if got, want := f.shown("FROM ducklake.main.old"), "cast_once INTEGER, guessed DOUBLE, price DOUBLE: (1, 1.0, 0.5) (2, 2.5, 2.0)"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestTypesThatNobodyDeclaredWiden(t *testing.T) {
	onBothCatalogs(t, func(t *testing.T, catalog option) {
		setUp(t, catalog).expectLoads(t, []loads{
			{"prices", "csv key", "", steps("k,n,z\n1,20,a\n", "k,n,z\n2,19.99,b\n"), "k BIGINT, n DOUBLE, z VARCHAR: (1, 20.0, a) (2, 19.99, b)"},
			{"by_ddl", "csv", "", steps(">CREATE TABLE T (n INTEGER)", "n\n20\n", `!line 2 has "19.99"…never widens`, "n\n19.99\n"), "n INTEGER: (20)"},
			{
				"once_cast", "csv", "SELECT n::BIGINT AS n, m FROM FILE",
				steps("n,m\n1,1\n", "=FROM FILE", "n,m\n2,2.5\n", `!line 2 has "3.5" in the column "n"`, "n,m\n3.5,3\n"), "n BIGINT, m DOUBLE: (1, 1.0) (2, 2.5)",
			},
		})
	})
}

func TestWideningLosesNothing(t *testing.T) {
	t.Parallel()
	setUp(t).expectLoads(t, []loads{
		{"big_first", "json", "", steps(`{"n":9007199254740993}`, `{"n":0.1}`, `{"n":0.125}`), "n DECIMAL(38,3): (0.100) (0.125) (9007199254740993.000)"},
		{"big_later", "csv", "", steps("n\n0.1\n", "n\n0.12345678901234567891\n"), "n DECIMAL(38,20): (0.10000000000000000000) (0.12345678901234567891)"},
		{"too_wide", "csv", "", steps("n\n1e300\n", "!does not fit", "n\n9007199254740993\n"), "n DOUBLE: (1e+300)"},
		{"days", "csv", "", steps("d\n2027-01-02\n", "d\n2027-01-03 04:05:06\n"), "d TIMESTAMP: (2027-01-02 00:00:00) (2027-01-03 04:05:06)"},
		{
			"nested", "json", "", steps(`{"l":[],"o":{"x":null,"n":1},"e":{}}`, `{"l":[{"a":1}],"o":{"x":"s","n":1.5},"e":{"y":2}}`),
			"l STRUCT(a BIGINT)[], o STRUCT(x VARCHAR, n DOUBLE), e STRUCT(y BIGINT): ([], {x: NULL, n: 1.0}, {y: NULL}) ([{a: 1}], {x: s, n: 1.5}, {y: 2})",
		},
		{"frozen", "json", "", steps(`{"o":{"a":1}}`, "!is frozen", `{"o":{"a":1,"b":2}}`, "!is new", `{"o":{"a":1},"b":2}`), "o STRUCT(a BIGINT): ({a: 1})"},
		{
			"added", "json add", "", steps(`{"o":{"a":1},"l":[{"a":1}]}`, `{"o":{"b":{"c":2}},"l":[{"a":2,"b":"x"}]}`),
			"o STRUCT(a BIGINT, b STRUCT(c BIGINT)), l STRUCT(a BIGINT, b VARCHAR)[]: ({a: 1, b: NULL}, [{a: 1, b: NULL}]) ({a: NULL, b: {c: 2}}, [{a: 2, b: x}])",
		},
		{"nulls", "parquet", "", steps("SELECT NULL AS note, 1 AS n", "SELECT 'late' AS note, 5000000000 AS n"), "note VARCHAR, n BIGINT: (NULL, 1) (late, 5000000000)"},
		{"sales", "parquet", "", steps("SELECT 20 AS n", "SELECT 19.99::DOUBLE AS n", "!does not fit", "SELECT 'x' AS n"), "n DOUBLE: (19.99) (20.0)"},
		{"new_too", "parquet", "", steps("SELECT 20 AS n", "!(VARCHAR) is new\n", "SELECT 0.5::DOUBLE AS n, 'a' AS note"), "n INTEGER: (20)"},
		{"by_types", "csv", "FROM read_csv(FILE, types = {n: 'INT'})", steps("n\n020\n", `!line 2 has "19.99"`, "n\n19.99\n"), "n INTEGER: (20)"},
		{"by_columns", "json", "FROM read_json(FILE, columns = {n: 'BIGINT'})", steps(`{"n":20,"other":1}`, `!line 1 has "19.99"`, `{"n":19.99}`), "n BIGINT: (20)"},
		{"altered", "csv add", "", steps("a\n1\n", ">ALTER TABLE T ADD COLUMN n INTEGER", "a,n\n1.5,2\n", `!"2.5"`, "a,n\n1,2.5\n"), "a DOUBLE, n INTEGER: (1.0, NULL) (1.5, 2)"},
		{"grouped", "csv", "", steps("n\n1\n", "n\n\"1,234.5\"\n"), "n DOUBLE: (1.0) (1234.5)"},
		{"computed", "csv", "SELECT n * 2 AS twice FROM FILE", steps("n\n1\n", "n\n0.25\n"), "twice DOUBLE: (0.5) (2.0)"},
	})
}

func TestAValueThatDoesNotFitIsNamed(t *testing.T) {
	t.Parallel()
	setUp(t).expectLoads(t, []loads{
		{"typo", "csv", "", steps("a;n\nx;1,5\n", `!typo/2.csv line 3 has "12,5O" in the column "n", which is DOUBLE`, "a;n\nx;2,5\ny;12,5O\n"), "a VARCHAR, n DOUBLE: (x, 1.5)"},
		{"replace", "csv replace", "", steps("a;n\nx;1,5\n", `!line 3 has "12,5O"`, "a;n\nx;2,5\ny;12,5O\n", "a;n\nx;none\n"), "a VARCHAR, n VARCHAR: (x, none)"},
		{"dates", "csv replace", "", steps("d\n31.01.2027\n", `!line 2 has "30.02.2027"…line 4 has "2027-02-30"`, "d\n30.02.2027\n1.3.2027\n2027-02-30\n"), "d DATE: (2027-01-31)"},
		{"flags", "json", "", steps(`{"b":true,"n":1}`, `!line 1 has "maybe"…line 2 has "007"`, `{"b":"maybe"}`+"\n"+`{"n":"007"}`, `{"b":false,"n":"2"}`), "b BOOLEAN, n BIGINT: (false, 2) (true, 1)"},
		{"points", "json", "", steps(`{"n":1,"l":[1],"x":0.5}`, `{"n":2.0,"l":[3e1],"x":"+5.0"}`), "n BIGINT, l BIGINT[], x DOUBLE: (1, [1], 0.5) (2, [30], 5.0)"},
		{"settled", "csv", "", steps("d;n\n30.01.2027;750\n", "d;n\n31.01.2027;12.500\n"), "d DATE, n BIGINT: (2027-01-30, 750) (2027-01-31, 12500)"},
		{"unsettled", "csv", "", steps("d;n\n30.01.2027;7,5\n", "!two ways", "d;n\n31.01.2027;12.500\n"), "d DATE, n DOUBLE: (2027-01-30, 7.5)"},
		{"ignored", "json", "FROM read_json(FILE, ignore_errors = true)", steps(`{"n":1,"l":[1]}`, `{"n":"x","l":{}}`), "n BIGINT, l BIGINT[]: (1, [1]) (NULL, NULL)"},
	})
}

func TestAFilesColumnIsFollowedThroughTheScript(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	f.putObject("rates.csv", "k,code\n1,2.50\n")
	f.run(script("CREATE TABLE ducklake.main.lookup AS SELECT 1 AS k, 'left' AS code"))
	both := steps("k,code,n\n1,A7,2\n", "k,code,n\n1,1.10,3\n")
	f.expectLoads(t, []loads{
		{"swapped", "csv", "SELECT code AS n, n AS code FROM FILE", both, "n VARCHAR, code BIGINT: (1.10, 3) (A7, 2)"},
		{"starred", "csv", "SELECT * EXCLUDE (k) RENAME (code AS c) FROM FILE", both, "c VARCHAR, n BIGINT: (1.10, 3) (A7, 2)"},
		{"worded", "csv", "SELECT CASE WHEN n + 1 > 3 THEN 'big' END AS n, coalesce(code, '') AS code FROM FILE", both, "n VARCHAR, code VARCHAR: (NULL, A7) (big, 1.10)"},
		{"as_text", "csv", "SELECT code::TEXT AS a, n || '' AS b FROM FILE WHERE n > 0", both, "a VARCHAR, b VARCHAR: (1.10, 3) (A7, 2)"},
		{"trimmed", "csv", "SELECT trim(n) AS a FROM FILE", both, "a VARCHAR: (2) (3)"},
		{"two_reads", "csv", "SELECT f.code, r.code * 2 AS rate FROM 's3:///rates.csv' r JOIN read_csv(FILE) f USING (k)", both, "code VARCHAR, rate DOUBLE: (1.10, 5.0) (A7, 5.0)"},
		{
			"joined", "csv", "FROM ducklake.main.lookup JOIN read_csv(FILE) USING (k)", steps("k,code\n1,2\n", `!"x"`, "k,code\n1,x\n", "k,code\n1,3\n"),
			"k INTEGER, code VARCHAR, code_1 BIGINT: (1, left, 2) (1, left, 3)",
		},
		{"staged", "csv", "CREATE TEMP TABLE raw AS FROM FILE;\nWITH c(a) AS (SELECT code FROM raw) SELECT 'x' AS b UNION ALL FROM c", both, "b VARCHAR: (1.10) (A7) (x) (x)"},
		{"pivoted", "csv", "PIVOT read_csv(FILE) ON k USING sum(n) GROUP BY code", steps(both[0], "!types = {'code': 'VARCHAR'}", both[1]), "code VARCHAR, 1 DECIMAL(38,0): (A7, 2)"},
		{"unnested", "json", "SELECT unnest(items, recursive := true) FROM FILE", steps(`{"items":[{"c":"x","n":1}]}`, `{"items":[{"c":1.10,"n":1.5}]}`), "c VARCHAR, n DOUBLE: (1.10, 1.5) (x, 1.0)"},
		{"fields", "json", "SELECT i.c AS code FROM FILE AS page, unnest(page.items) AS u(i)", steps(`{"items":[{"c":"x"}]}`, `{"items":[{"c":1.10}]}`), "code VARCHAR: (1.10) (x)"},
	})
}

func TestNoGuessRespellsWhatBecomesText(t *testing.T) {
	t.Parallel()
	const at, refusal = "2026-03-04T23:30:00-05:00", "!types = {'a': 'VARCHAR'"
	nested := steps(`{"o":{"v":"x","n":1.5}}`, `{"o":{"v":"`+at+`","n":2.5}}`)
	words, numbers := "k,a,b\n1,x,y\n", "k,a,b\n2,1.10,2.50\n"
	both, refused, kept := steps(words, numbers), steps(words, refusal, numbers), "v VARCHAR: (1.10) (x)"
	f := setUp(t)
	f.expectLoads(t, []loads{
		{"arrow", "json", "SELECT o->>'v' AS v, o.n * 2 AS n FROM FILE", nested, "v VARCHAR, n DOUBLE: (" + at + ", 5.0) (x, 3.0)"},
		{"arrows", "json", "SELECT o->'l'->>0 AS v, o->>'$.m[0]' AS w FROM FILE", steps(`{"o":{"l":[1.10],"m":[2.50]}}`), "v VARCHAR, w VARCHAR: (1.10, 2.50)"},
		{"record", "json", "SELECT to_json(t)::VARCHAR AS v, t::JSON::VARCHAR = v AS same FROM FILE t", nested[1:], "v VARCHAR, same BOOLEAN: (" + nested[1] + ", true)"},
		{"as_json", "json", "SELECT o::JSON AS v FROM FILE", nested[1:], `v JSON: ({"v":"` + at + `","n":2.5})`},
		{"unpivoted", "csv", "UNPIVOT (FROM read_csv(FILE)) ON a, b INTO NAME n VALUE v", both, "k BIGINT, n VARCHAR, v VARCHAR: (1, a, x) (1, b, y) (2, a, 1.10) (2, b, 2.50)"},
		{"all_but", "csv", "SELECT v FROM (UNPIVOT read_csv(FILE) ON COLUMNS(* EXCLUDE (k, b)) INTO NAME n VALUE v)", both, kept},
		{"row_json", "csv", "SELECT to_json(t) AS v FROM FILE t", steps(numbers), `v JSON: ({"k":2,"a":"1.10","b":"2.50"})`},
		{"row_text", "csv", "SELECT t::VARCHAR AS v FROM FILE t", steps(numbers), `v VARCHAR: ({\k\: 2, \a\: 1.10, \b\: 2.50})`},
		{"joined_up", "csv", "SELECT string_agg(a) AS v FROM FILE", both, kept},
		{"formatted", "csv", "SELECT format('{}', a) AS v, printf('%.1f', b) AS w FROM FILE", steps(numbers), "v VARCHAR, w VARCHAR: (1.10, 2.5)"},
		{"scalar", "csv", "SELECT (SELECT a FROM FILE) AS v", both, kept},
		{"twice", "csv", "SELECT a AS v FROM read_csv(FILE) WHERE a IN (SELECT a FROM FILE)", both, kept},
		{"computed", "csv", "SELECT round(a)::VARCHAR AS v FROM FILE", steps(numbers), "v VARCHAR: (1.0)"},
		{"greatest", "csv", "SELECT max(a)::VARCHAR AS v FROM FILE", steps("a\n9\n10\n"), "v VARCHAR: (10)"},
		{"listed", "csv", "SELECT list(a) AS v FROM FILE", refused, "v VARCHAR[]: ([x])"},
		{"pivoted", "csv", "SELECT p::VARCHAR AS v FROM (PIVOT read_csv(FILE) ON k IN (1 AS p) USING first(a) GROUP BY b)", refused, "v VARCHAR: (x)"},
		{"by_macro", "csv", "CREATE TEMP MACRO label(x) AS x || '';\nSELECT label(a) AS v FROM FILE", both, kept},
		{"by_query", "csv", "CREATE TEMP MACRO label(x) AS (SELECT x || '');\nSELECT label(a) AS v FROM FILE", steps(refusal, numbers, words, numbers), kept},
		{
			"harmless", "csv", "CREATE TEMP MACRO size(x, y := 0, z := 0) AS if(x > 1, 'big ' || z, 'small');\nSELECT size(a, z := b) AS v FROM FILE",
			steps(numbers), "v VARCHAR: (big 2.50)",
		},
		{"dotted", "csv", "SELECT a.concat('') AS v FROM FILE", both, kept},
		{"last_text", "csv", "SELECT max(a || '') AS v FROM FILE", both, kept},
		{"latest", "csv", "SELECT arg_max(a, k)::VARCHAR AS v FROM FILE", both, kept},
		{
			"sorted", "csv", "SELECT max(a) AS m, string_agg(a) AS v FROM FILE",
			steps("!as text", "a\n9.10\n10.50\n", "=SELECT max(a::DOUBLE) AS m, string_agg(a) AS v FROM FILE", "a\n9.10\n10.50\n"), "m DOUBLE, v VARCHAR: (10.5, 9.10,10.50)",
		},
		{
			"lambdas", "json", "SELECT list_transform(l, x -> x::VARCHAR) AS v, array_to_string([i.p FOR i IN list_filter(o, e -> e.n > 1)], ' ') AS w, list_transform(m, x -> x * 2) AS n FROM FILE",
			steps(`{"x":1,"l":[10.50],"o":[{"p":1.10,"n":1.5},{"p":2.20,"n":0.5}],"m":[0.25]}`), "v VARCHAR[], w VARCHAR, n DOUBLE[]: ([10.50], 1.10, [0.5])",
		},
		{"zero", "json", "", steps(`{"v":"x"}{"v":-0}`), "v VARCHAR: (-0) (x)"},
		{"united", "csv", "SELECT a AS v FROM FILE UNION ALL SELECT 'z'", steps(refusal, numbers, words), "v VARCHAR: (x) (z)"},
	})

	f.putObject("at.json", nested[1])
	f.putObject("n.csv", "a\n10.50\n9.10\n")
	f.putObject("l.json", `{"l":[10.50,9.10]}`)
	f.run(script("CREATE TABLE ducklake.main.notes (n INT, v VARCHAR); INSERT INTO ducklake.main.notes (v) FROM 's3:///n.csv'"))
	for query, want := range map[string]string{
		"SELECT o->>'v' AS a, o.v::VARCHAR AS b FROM 's3:///at.json'":  "a VARCHAR, b VARCHAR: (" + at + ", " + at + ")",
		"SELECT a || '' AS v FROM 's3:///n.csv' WHERE a > 10":          "v VARCHAR: (10.5)",
		"SELECT max(a)::VARCHAR AS v FROM 's3:///n.csv'":               "v VARCHAR: (10.5)",
		"SELECT list_max(l) AS v, l[1] || '' AS w FROM 's3:///l.json'": "v DOUBLE, w VARCHAR: (10.5, 10.5)",
		"SELECT v FROM ducklake.main.notes":                            "v VARCHAR: (10.50) (9.10)",
	} {
		if got := f.shown(query); got != want {
			t.Errorf("%s\n got %s\nwant %s", query, got, want)
		}
	}
}

func TestAStatementThatWritesTextKeepsTheFilesText(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	f.putObject("n.csv", "k,v,n\n1,10.50,1.5\n2,9.10,2.5\n")
	files := strings.NewReplacer("FILE", "'s3:///n.csv'", "OUT", sqltext.QuoteString(f.config.Settings.Storages["default"].Path+"/out.csv"))
	const both, first = "(1, 10.50, 1.5) (2, 9.10, 2.5)", "(1, 10.50, 1.5)"
	for statement, want := range map[string]string{
		"UPDATE t SET n = f.n * 1, v = f.v FROM read_csv(FILE) f WHERE t.k = f.k":                                    first,
		"WITH f AS (FROM FILE) UPDATE t AS u SET (v, n) = (f.v || '', f.n) FROM f WHERE u.k = f.k RETURNING *":       first,
		"UPDATE t SET v = (SELECT v FROM FILE WHERE k = 1), n = 1.5":                                                 first,
		"MERGE INTO t USING read_csv(FILE) USING (k) WHEN MATCHED THEN UPDATE WHEN NOT MATCHED THEN INSERT":          both,
		"MERGE INTO t USING (SELECT n, v, k FROM FILE) f ON t.k = f.k WHEN MATCHED THEN UPDATE BY NAME":              first,
		"MERGE INTO t USING read_csv(FILE) f ON t.k = f.k WHEN MATCHED AND f.n > 1 THEN UPDATE SET v = f.v, n = f.n": first,
		"DELETE FROM t; WITH f AS (FROM FILE) INSERT INTO t FROM f":                                                  both,
		"DELETE FROM t; INSERT INTO t (v) SELECT max(v) FROM FILE":                                                   "(NULL, 10.5, NULL)",
		"COPY (SELECT v || '%' AS v FROM FILE WHERE k = 1) TO OUT; UPDATE t SET v = (FROM read_csv(OUT))":            "(1, 10.50%, NULL)",
		"CREATE TEMP MACRO label(x) AS x || '%'; UPDATE t SET v = label(f.v) FROM read_csv(FILE) f WHERE t.k = f.k":  "(1, 10.50%, NULL)",
		`MERGE INTO t USING read_csv(FILE) f ON t.k = f.k WHEN MATCHED THEN DELETE
			WHEN NOT MATCHED THEN INSERT (v, k) VALUES (CASE WHEN f.n > 1 AND f.k > 1 THEN f.v END, f.k)`: "(2, 9.10, NULL)",
	} {
		f.run(script("CREATE TEMP TABLE t (k INT, v VARCHAR, n DOUBLE); INSERT INTO t (k) VALUES (1); " +
			files.Replace(statement) + "; CREATE OR REPLACE TABLE ducklake.main.written AS FROM t"))
		if got := f.shown("FROM ducklake.main.written"); got != "k INTEGER, v VARCHAR, n DOUBLE: "+want {
			t.Errorf("%s\n got %s\nwant %s", statement, got, want)
		}
	}
}

func TestOddCSVKeepsItsValues(t *testing.T) {
	t.Parallel()
	f := setUp(t, twoThreads)
	for i, c := range [][3]string{
		{"a, b\n1, \"  x\"\n", "length(b)", "v BIGINT: (3)"},
		{"a,\" b\"\n1,  x\n", "length(b)", "v BIGINT: (3)"},
		{"a,b\n1,\"\\\"x\\\" C:\\temp\"\n", "length(b)", "v BIGINT: (11)"},
		{"tags,b\n\"1,2\",1.250\n", "b", "v DOUBLE: (1.25)"},
		{",b\nAnn,NA\nBob,1\n", "b", "v VARCHAR: (1) (NA)"},
	} {
		f.putObject(fmt.Sprint(i, ".csv"), c[0])
		if got := f.shown(fmt.Sprintf("SELECT %s AS v FROM 's3:///%d.csv'", c[1], i)); got != c[2] {
			t.Errorf("%q gave %s, want %s", c[0], got, c[2])
		}
	}
}

func TestAHistoryColumnWidensWithNoNewVersions(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	for i, content := range steps("k,n\n1,20\n2,1\n", "k,n\n1,20\n2,1.5\n") {
		key := fmt.Sprint(i, ".csv")
		f.putObject(key, content)
		f.run(f.load("versions", "history", "FROM FILE", key))
	}
	if got, want := f.shown("SELECT k, n, is_current FROM ducklake.main.versions"), "k BIGINT, n DOUBLE, is_current BOOLEAN: (1, 20.0, true) (2, 1.0, false) (2, 1.5, true)"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	f.scalar("SELECT count(*) FROM ducklake.main.versions_current WHERE n IN (20, 1.5)", "2")
}

func TestAPartitionedTableWidens(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	for key, content := range map[string]string{"a": "n,z\n20,x\n", "b": "n,z\n19.99,y\n"} {
		f.putObject(key+".csv", content)
	}
	for _, key := range []string{"a", "b"} {
		request := managed("parts", assets.Replace, "FROM 's3:///"+key+".csv'")
		request.Partition = &engine.Partition{Key: key}
		f.run(request)
	}
	if got, want := f.shown("SELECT n, z, _wm_partition AS part FROM ducklake.main.parts"), "n DOUBLE, z VARCHAR, part VARCHAR: (19.99, y, b) (20.0, x, a)"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

// TestManySmallFilesKeepTheirRows has more files than DuckDB is given, so that they share copies.
func TestManySmallFilesKeepTheirRows(t *testing.T) {
	t.Parallel()
	f := setUp(t, twoThreads)
	for n := range 510 {
		f.putObject(fmt.Sprintf("many/half=%d/%03d.csv", n/505, n), fmt.Sprintf("n,v\r\n%d,\"a,b\"", n))
		f.putObject(fmt.Sprintf("many/half=%d/%03d.json", n/505, n), fmt.Sprintf(`{"n":%d,"v":"a,b"}`, n))
	}
	for _, format := range []string{"csv", "json"} {
		f.scalar("CREATE TEMP TABLE t AS FROM 's3:///many/*/*."+format+"'; SELECT count(*) FROM t WHERE n = rowid AND half = n // 505 AND v = 'a,b'", "510")
	}
	f.putObject("many/half=0/007.csv", "n,v\n7,a\n7,a,b\n")
	f.fails(script("FROM 's3:///many/*/*.csv'"), "007.csv line 3 has 3 fields")
}

// parquetOf writes one column, v, of a type that DuckDB does not write.
func parquetOf(node parquet.Node, values ...parquet.Value) string {
	var file bytes.Buffer
	writer := parquet.NewWriter(&file, parquet.NewSchema("t", parquet.Group{"id": parquet.Int(64), "v": node}))
	for i, value := range values {
		testenv.Must(writer.WriteRows([]parquet.Row{{parquet.Int64Value(int64(i)).Level(0, 0, 0), value.Level(0, 0, 1)}}))
	}
	_ = writer.Close()
	return file.String()
}

func TestParquetIsReadExactlyOrRefused(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	for key, query := range map[string]string{
		"sales/1.parquet": "SELECT 20 AS amount", "sales/2.parquet": "SELECT 19.99::DOUBLE AS amount, 'a' AS note",
		"big/1.parquet": "SELECT 9007199254740993 AS n", "big/2.parquet": "SELECT 0.5::DOUBLE AS n",
		"own/date=2027-01-01/1.parquet": "SELECT DATE '2026-12-30' AS date", "both/shop=1/date=2027-01-01/1.parquet": "SELECT DATE '2026-12-30' AS date",
		"shops/shop=007/1.parquet": "SELECT 1 AS n",
	} {
		f.putParquet(key, query)
	}
	instants := parquet.Timestamp(parquet.Nanosecond)
	f.putObject("nanos.parquet", parquetOf(instants, parquet.Int64Value(1000), parquet.Int64Value(1001)))
	f.putObject("micros.parquet", parquetOf(instants, parquet.Int64Value(1000)))
	f.putObject("wide.parquet", parquetOf(parquet.Decimal(2, 40, parquet.FixedLenByteArrayType(17)), parquet.FixedLenByteArrayValue(big.NewInt(150).FillBytes(make([]byte, 17)))))
	f.putObject("own/date=2027-01-01/1.csv", "date\n2026-12-30\n")
	for query, want := range map[string]string{
		"FROM 's3:///sales/*.parquet'":               "amount DOUBLE, note VARCHAR: (19.99, a) (20.0, NULL)",
		"FROM read_parquet('s3:///own/*/*.parquet')": "date DATE: (2026-12-30)",
		"FROM read_csv('s3:///own/*/*.csv')":         "date DATE: (2026-12-30)",
		"FROM 's3:///shops/*/*.parquet'":             "n INTEGER, shop VARCHAR: (1, 007)",
		"FROM 's3:///micros.parquet'":                "id BIGINT, v TIMESTAMP WITH TIME ZONE: (0, 1970-01-01 00:00:00.000001+00)",
		"SELECT id FROM 's3:///wide.parquet'":        "id BIGINT: (0)",
	} {
		if got := f.shown(query); got != want {
			t.Errorf("%s\n got %s\nwant %s", query, got, want)
		}
	}
	f.fails(script("FROM 's3:///big/*.parquet'"), "s3:///big/1.parquet", "would change the value 9007199254740993")
	f.fails(script("FROM 's3:///nanos.parquet'"), `the column "v" of s3:///nanos.parquet has nanoseconds`)
	f.fails(script("FROM 's3:///wide.parquet'"), "has 40 digits")
	f.fails(script("FROM 's3:///both/*/*/*.parquet'"), `has a column "date"`, "hive_partitioning = false")
}

func TestNoValueDependsOnWhatElseItsFileOrItsBatchHolds(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	f.expectLoads(t, []loads{
		{"backslashes", "csv", "", steps("a,b\n1,\"C:\\new\"\n2,\"a \\\"b\\\"\"\n"), `a BIGINT, b VARCHAR: (1, C:\\new) (2, a "b")`},
		{"titled", "csv replace", "", steps("name,city\nAnn,Rome\n", "Customers,\nName,City\nCy,Oslo\n"), "name VARCHAR, city VARCHAR: (Cy, Oslo)"},
		{"exponent", "csv key", "", steps("k,v\n12000,a\n", "!an exponent", "k,v\n12E3,b\n"), "k BIGINT, v VARCHAR: (12000, a)"},
		{"kilos", "csv", "", steps("id;kg\n1;2\n", "!two ways", "id;kg\n2;1,250\n"), "id BIGINT, kg BIGINT: (1, 2)"},
		{"unmarked", "parquet", "", steps("SELECT 'a' AS name", "SELECT encode('Müller') AS name"), "name VARCHAR: (Müller) (a)"},
	})
	f.putObject("marks/1.csv", "id,kg\n1,1.250\n")
	f.putObject("marks/2.csv", "id,kg\n2,\"10,50\"\n")
	f.putObject("marks/3.csv", "id;kg\n3;2,5\n")
	if got := f.shown("FROM read_csv('s3:///marks/*.csv')"); got != "id BIGINT, kg DOUBLE: (1, 1.25) (2, 10.5) (3, 2.5)" {
		t.Errorf("got %s", got)
	}
	f.putObject("marks/2.csv", "id,kg\n2,\"1,250\"\n")
	f.fails(script("FROM read_csv('s3:///marks/*.csv')"), "two ways")
}

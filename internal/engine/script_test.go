package engine_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/engine/pool"
	"github.com/millrace/millrace/internal/testenv"
	"github.com/millrace/millrace/pkg/assets"
)

const clientPreamble = "ATTACH 'ducklake://main' AS dl;USE dl;\n"

func TestAScriptsOwnWritesCarryItsRun(t *testing.T) {
	onBothCatalogs(t, func(t *testing.T, catalog option) {
		f := setUp(t, catalog)
		start := time.Now()
		request := script(clientPreamble + `
			CREATE TABLE "Odd, ""name""" AS SELECT 1 AS id;
			CREATE SCHEMA raw;
			CREATE TABLE raw.events (id INT);
			DELETE FROM raw.events;
			BEGIN TRANSACTION;
				INSERT INTO raw.events VALUES (1), (2);
				UPDATE "Odd, ""name""" SET id = 2;
			COMMIT;
			BEGIN; INSERT INTO raw.events VALUES (3); ROLLBACK;
			CREATE TABLE memory.scratch AS SELECT 1;
			SELECT error('stop here')`)
		result, err := f.Run(t.Context(), request)
		if err == nil || !strings.Contains(err.Error(), "step.sql:13: Invalid Input Error: stop here") {
			t.Errorf("error = %v", err)
		}
		odd := assets.NewTable(assets.Lake, "main", "", `odd, "name"`)
		events := table("raw.events")
		want := []engine.Commit{{Table: odd, Snapshot: 1}, {Table: events, Snapshot: 3}, {Table: odd, Snapshot: 4}, {Table: events, Snapshot: 4}}
		recorded, err := f.CommitsOf(t.Context(), request.RunID, start)
		if err != nil || !slices.Equal(result.Commits, want) || !slices.Equal(recorded, want) {
			t.Errorf("commits = %v, and in the catalog %v, %v; want %v", result.Commits, recorded, err, want)
		}
		if later, err := f.CommitsOf(t.Context(), request.RunID, start.Add(48*time.Hour)); err != nil || len(later) > 0 {
			t.Errorf("commits since a later time = %v, %v", later, err)
		}
		f.scalar(clientPreamble+"SELECT [count(*), (SELECT max(snapshot_id) FROM ducklake_snapshots('dl'))] FROM raw.events", "[2,4]")
	})
}

func TestEveryWayToNameALake(t *testing.T) {
	t.Parallel()
	f := setUp(t, func(_ testing.TB, config *pool.Config) {
		main := config.Settings.Lakes["main"]
		config.Settings.Lakes["cold-store"] = settings.Lake{Catalog: main.Catalog + "2", Storage: "default", Path: "lake/cold"}
	})
	f.check(f.EnsureLake(t.Context(), "cold-store"))
	f.run(managed("t", assets.Replace, "SELECT 0 AS n"))
	f.run(managed("t", assets.Replace, "SELECT 1 AS n"))
	f.run(managed("raw.t", assets.Replace, "SELECT 2 AS n"))
	copied := f.run(script(`CREATE TABLE ducklake."cold-store".t AS SELECT n + 2 AS n FROM ducklake.main.t`))
	if want := assets.NewTable(assets.Lake, "cold-store", "", "t"); len(copied.Commits) != 1 || copied.Commits[0].Table != want {
		t.Errorf("commits = %v", copied.Commits)
	}
	for text, want := range map[string]string{
		"SELECT ducklake.main.t.n FROM DuckLake.Main.T":                                                            "1",
		"FROM ducklake.main.main.t":                                                                                "1",
		"FROM ducklake.main.raw.t":                                                                                 "2",
		"FROM ducklake.main.t AT (VERSION => 1)":                                                                   "0",
		"SELECT ducklake.n FROM ducklake.main.t AS ducklake":                                                       "1",
		"SELECT 'ducklake.main.t'":                                                                                 `"ducklake.main.t"`,
		"ATTACH 'ducklake' AS dl; SELECT a.n + b.n FROM dl.t a, ducklake.main.raw.t b":                             "3",
		"ATTACH 'ducklake://cold-store' AS dl; FROM dl.t":                                                          "3",
		"ATTACH 'ducklake://main:raw' AS dl;USE dl; FROM t":                                                        "2",
		`ATTACH 'ducklake://main' AS dl;USE dl."raw"; FROM t`:                                                      "2",
		"ATTACH 'ducklake' AS ducklake; FROM ducklake.raw.t":                                                       "2",
		"ATTACH 'ducklake' AS a; ATTACH 'ducklake' AS b (SNAPSHOT_VERSION 1); SELECT [x.n, y.n] FROM a.t x, b.t y": "[1,0]",
		"ATTACH 'ducklake' AS dl; DETACH dl; ATTACH 'ducklake://cold-store' AS dl; FROM dl.t":                      "3",
		"ATTACH 'ducklake' AS dl; ATTACH IF NOT EXISTS 'ducklake://cold-store' AS dl; FROM dl.t":                   "1",
		"ATTACH 'ducklake' AS dl; ATTACH OR REPLACE 'ducklake://cold-store' AS dl; FROM dl.t":                      "3",
		"ATTACH 'ducklake' AS dl; SELECT count(*) FROM __ducklake_metadata_dl.ducklake_table":                      "2",
		"ATTACH 'ducklake' AS a; ATTACH 'ducklake' AS b; INSERT INTO b.raw.t FROM a.t WHERE false":                 "0",
	} {
		f.scalar(text, want)
	}
	bare := script("SELECT a.n + b.n + c.n AS n FROM t a, raw.t b, ducklake.main.t c")
	bare.UseLake = "main"
	f.gives(bare, `[{"n":4}]`)
	if started := f.engines(); len(started) != 1 {
		t.Errorf("started the engines %v", started)
	}
}

func TestFailuresGiveTheAuthorsLineAndChangeNothing(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	f.run(managed("orders", assets.Replace, "SELECT 1 AS id"))
	const wipe = "DELETE FROM ducklake.main.orders;\n"
	for text, parts := range map[string][]string{
		"-- pipeline\n\nSELECT id,\n  missing\nFROM ducklake.main.orders": {"step.sql:4: Binder Error", `"missing"`},
		"SELECT 1;\nFROM\n  ducklake.main.order":                          {"step.sql:3:"},
		"FROM ducklake.main.orderz":                                       {"step.sql:1:", "orderz does not exist", "orders"},
		"FROM orders":                                                     {"orders does not exist", "write ducklake.main.orders"},
		"SELECT 1,\n2 FROM":                                               {"Parser Error: syntax error at end of input"},
		wipe + "SELECT 'open":                                             {"step.sql:2:"},
		wipe + "SELECT 1\nFROM ducklake.mian.orders":                      {"step.sql:3:", `lake not configured: "mian"`, "fix:"},
		wipe + "ATTACH 'ducklake://other' AS dl":                          {"step.sql:2:", "lake not configured"},
		wipe + "ATTACH 'datatable://main' AS pg":                          {"step.sql:2:", "data table not configured"},
		wipe + "FROM read_csv('s3://cold/a.csv')":                         {"step.sql:2:", `storage not configured: "cold"`, "s3:///cold/a.csv"},
		wipe + "SELECT $nobody":                                           {"step.sql:2:", "$nobody is not declared"},
		wipe + "BEGIN; SELECT 1":                                          {"step.sql:2:", "never committed"},
		"ATTACH 'ducklake://main'":                                        {"AS <name>"},
		"ATTACH 'ducklake' AS dl; CHECKPOINT":                             {"CHECKPOINT cannot be used"},
		"-- result_collection=everything\n" + wipe:                        {"not a result_collection mode"},
	} {
		if failure := f.fails(script(text), parts...); strings.Contains(failure, "_ducklake_") || strings.Contains(failure, "LINE ") {
			t.Errorf("the engine's own SQL shows in: %v", failure)
		}
	}
	f.fails(managed("orders", assets.Replace, "-- pipeline\nSET VARIABLE a = 1;\nSELECT\n  nope"), "step.sql:4: Binder Error")
	f.fails(managed("orders", assets.Replace, wipe+"SELECT 1"), "step.sql:1:", "DELETE is not allowed")
	f.fails(managed("orders", assets.Append, "-- pipeline\nSELECT 1 AS id, 2 AS extra"), "step.sql:2:", `"extra"`)
	f.scalar("SELECT count(*) FROM ducklake.main.orders", "1")
}

func TestArgumentsReachEachStatementThatMentionsThem(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	f.gives(withArgs(script(`-- $arg1 (BIGINT)
-- $arg10 (TEXT)
-- $rows (JSON)
-- $_wm_partition (TEXT)
`+clientPreamble+`
		CREATE TABLE t AS SELECT $arg1 AS n, unnest(from_json($rows, '[{"id":"BIGINT"}]'), recursive := true);
		SELECT n, id, $arg10 AS note, $_wm_partition AS part FROM t`),
		`{"arg1": 7, "arg10": "it's; $arg1 --", "rows": [{"id": 9007199254740993}], "_wm_partition": "p"}`),
		`[{"n":7,"id":9007199254740993,"note":"it's; $arg1 --","part":"p"}]`)

	for _, c := range []struct{ declaration, value, use, want string }{
		{"(date)", `"2026-01-31"`, "$a + 1", `"2026-02-01"`},
		{"(TIMESTAMPTZ)", `"2026-01-31T23:00:00.000-02:00"`, "$a", `"2026-02-01T01:00:00Z"`},
		{"(BIGINT)", `"9007199254740993"`, "$a + 1", "9007199254740994"},
		{"(BIGINT)", `123456789012345678901234567890`, "$a", "123456789012345678901234567890"},
		{"(FLOAT8)", `1`, "typeof($a)", `"DOUBLE"`},
		{"(DOUBLE PRECISION)", `"-Infinity"`, "$a < 0", "true"},
		{"(BOOLEAN)", `true`, "NOT $a", "false"},
		{"(TEXT)", `null`, "$a IS NULL", "true"},
		{"(TEXT)", `"true"`, "$a", `"true"`},
		{"(TEXT)", `"a\u0000b"`, "length($a)", "3"},
		{"(BIGINT[])", `[1, 2]`, "list_sum($a)", "3"},
		{"(TEXT[])", `["a,b", "c"]`, "$a[1]", `"a,b"`},
		{"(TEXT[])", `["a", "b"]`, `from_json($a, '["VARCHAR"]')`, `["a","b"]`},
		{"(int,)", `5`, "$a::int", "5"},
		{"(int))", `5`, "($a::int)", "5"},
		{"(DECIMAL(10,)", `1.5`, "$a::DECIMAL(10, 2)", "1.50"},
		{"(int) = 50", ``, "$a + 1", "51"},
		{"(date) = '2026-01-01'", ``, "year($a)", "2026"},
		{"(text) = plain", ``, "$a", `"plain"`},
		{"(int)", ``, "$a IS NULL", "true"},
		{"(s3object)", `{"s3": "in/a.csv"}`, "$a", `"s3:///in/a.csv"`},
	} {
		request := script(fmt.Sprintf("-- result_collection=last_statement_first_row_scalar\n-- $a %s\nSELECT %s", c.declaration, c.use))
		if c.value != "" {
			request.Args = map[string]json.RawMessage{"a": json.RawMessage(c.value)}
		}
		f.gives(request, c.want)
	}
	f.fails(withArgs(script("-- $file (s3object)\nFROM read_csv($file)"), `{"file": 3}`), "step.sql:1:", "not an S3 object")
}

func TestResultsInBothDialects(t *testing.T) {
	t.Parallel()
	f := newPool(t, newConfig(t))
	for _, c := range []struct{ value, windmill, exact string }{
		{"sum(9007199254740993)", `"9007199254740993"`, `9007199254740993`},
		{"-0.050::DECIMAL(9,3)", `"-0.050"`, `-0.050`},
		{"TIMESTAMPTZ '2026-03-01 12:00:00.25+02'", `"2026-03-01T10:00:00.25"`, `"2026-03-01T10:00:00.25Z"`},
		{value: "TIMESTAMP '2026-03-01 12:00:00'", windmill: `"2026-03-01T12:00:00"`},
		{value: "['infinity'::TIMESTAMP, '-infinity'::TIMESTAMP]", windmill: `["infinity","-infinity"]`},
		{value: "['infinity'::DATE, '-infinity'::DATE, DATE '1969-12-31']", windmill: `["infinity","-infinity","1969-12-31"]`},
		{value: "TIME '01:02:03.5'", windmill: `"01:02:03.5"`},
		{value: "[2.0::DOUBLE, 0.1, 'nan', 1e300]", windmill: `[2.0,0.1,"NaN",1e+300]`},
		{value: "0.1::FLOAT", windmill: `0.1`},
		{value: `'{"z": 9007199254740993, "a": [1]}'::JSON`, windmill: `{"z":9007199254740993,"a":[1]}`},
		{value: `{'z': '{"b": 1}'::JSON, 'a, "b"': [NULL::INT]}`, windmill: `{"z":{"b":1},"a, \"b\"":[null]}`},
		{value: `MAP {2: 'b', 1: 'a'}`, windmill: `{"2":"b","1":"a"}`},
		{value: `'\x00\xFF'::BLOB`, windmill: `[0,255]`},
		{value: "INTERVAL '1 month 2 days 3 seconds'", windmill: `{"months":1,"days":2,"nanos":3000000000}`},
		{value: "['00112233-4455-6677-8899-aabbccddeeff'::UUID]", windmill: `["00112233-4455-6677-8899-aabbccddeeff"]`},
		{value: `'<é>"' || chr(9)`, windmill: `"<é>\"\u0009"`},
		{value: "'b'::ENUM('a', 'b')", windmill: `"b"`},
		{value: "union_value(n := 1)", windmill: `1`},
		{value: "(1, 'a')", windmill: `{"":1,"":"a"}`},
		{value: "{'a': 1}::VARIANT", windmill: `{"a":1}`},
		{value: "'01:02:03.123456789'::TIME_NS", windmill: `"01:02:03.123456789"`},
		{value: "NULL", windmill: `null`},
	} {
		request := script("SELECT " + c.value + " AS v")
		if c.exact == "" {
			c.exact = c.windmill
		}
		f.gives(request, `[{"v":`+c.exact+`}]`)
		request.Dialect = engine.WindmillJSON
		f.gives(request, `[{"v":`+c.windmill+`}]`)
	}
}

func TestResultCollection(t *testing.T) {
	t.Parallel()
	f := newPool(t, newConfig(t, twoThreads))
	request := script("SELECT 1 AS a WHERE false; SELECT range AS z, 'x' AS a FROM range(2) ORDER BY z DESC")
	for mode, want := range map[string]string{
		"":                                `[{"z":1,"a":"x"},{"z":0,"a":"x"}]`,
		"legacy":                          `[{"z":1,"a":"x"},{"z":0,"a":"x"}]`,
		"last_statement_first_row":        `{"z":1,"a":"x"}`,
		"last_statement_all_rows_scalar":  `[1,0]`,
		"all_statements_all_rows_scalar":  `[[],[1,0]]`,
		"all_statements_first_row_scalar": `[null,1]`,
	} {
		request.Collect = mode
		f.gives(request, want)
	}
	if columns := f.run(request).Columns; !slices.Equal(columns, []string{"z", "a"}) {
		t.Errorf("columns = %v", columns)
	}
	f.gives(script("-- nothing"), "[]")
	f.gives(script("PIVOT (VALUES ('a', 1), ('b', 2)) v(k, n) ON k USING max(n)"), `[{"a":1,"b":2}]`)
	f.scalar("DESCRIBE SELECT 1 AS one", `"one"`)
	f.fails(script("SELECT true FROM range(1000000000000)"), "the result is too large", "LIMIT")
}

func TestReadOnlyRefusesEveryChange(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	f.run(managed("t", assets.Replace, "SELECT 1 AS n"))
	query := func(text string) engine.Request {
		request := script(text)
		request.ReadOnly, request.UseLake, request.Dir = true, "main", t.TempDir()
		return request
	}
	for _, text := range []string{
		"DELETE FROM t", "CREATE TABLE u AS FROM t", "DROP TABLE ducklake.main.t", "BEGIN; UPDATE t SET n = 2; COMMIT",
		"EXPLAIN ANALYZE INSERT INTO t VALUES (2)", "ATTACH 'ducklake' AS dl; TRUNCATE dl.t",
		"ATTACH 'ducklake' AS dl; FROM ducklake_expire_snapshots('dl', older_than => now())",
		"COPY t TO 's3:///out.csv'", "EXPLAIN ANALYZE COPY t TO 's3:///out.csv'",
	} {
		f.fails(query(text), "--write")
	}
	f.gives(query("CREATE TEMP TABLE u AS FROM t; FROM u"), `[{"n":1}]`)
	f.scalar("SELECT count(*) FROM ducklake.main.snapshots()", "2")
}

func TestDataTablesAndResourcesAreRealPostgres(t *testing.T) {
	t.Parallel()
	const password = "s3cret pass/word"
	database := testenv.Must(url.Parse(testenv.Postgres(t)))
	database.User = url.UserPassword("postgres", password)
	gone := *database
	gone.Path = "/gone"
	f := setUp(t, func(_ testing.TB, config *pool.Config) {
		config.Settings.DataTables["main"] = settings.Database{URL: database.String()}
		config.Settings.DataTables["gone"] = settings.Database{URL: gone.String()}
	})
	f.run(script("ATTACH 'datatable' AS pg; CREATE TABLE pg.customers (id INT); INSERT INTO pg.customers VALUES (1), (2)"))
	conn, err := pgx.Connect(t.Context(), database.String())
	f.check(err)
	defer conn.Close(t.Context())
	_, err = conn.Exec(t.Context(), "ALTER TABLE customers ADD COLUMN name TEXT DEFAULT 'new'")
	f.check(err)
	f.run(managed("customers", assets.Merge, "ATTACH 'datatable://main' AS pg;\nSELECT * FROM pg.customers;", "id"))
	f.gives(script("FROM ducklake.main.customers ORDER BY id"), `[{"id":1,"name":"new"},{"id":2,"name":"new"}]`)

	readOnly := script("ATTACH 'datatable' AS pg; DELETE FROM pg.customers")
	readOnly.ReadOnly = true
	f.fails(readOnly, "--write")

	withResource := func(text, dbname string) engine.Request {
		request := script(text)
		request.Resource = func(_ context.Context, path string) (json.RawMessage, error) {
			if path != "f/ops/db" {
				return nil, fmt.Errorf("there is no resource %s", path)
			}
			return fmt.Appendf(nil, `{"host": %q, "port": %s, "user": "postgres", "password": %q, "dbname": %q}`,
				database.Hostname(), database.Port(), password, dbname), nil
		}
		return request
	}
	const attach = "ATTACH '$res:f/ops/db' AS db (TYPE postgres);"
	f.gives(withResource(attach+"SELECT count(*) AS n FROM db.customers", database.Path[1:]), `[{"n":2}]`)
	f.fails(withResource("ATTACH 'res://f/ops/other' AS db (TYPE postgres)", ""), "there is no resource f/ops/other")
	f.fails(withResource("ATTACH '$res:f/ops/db' AS db", ""), "(TYPE postgres)")
	for _, request := range []engine.Request{script("ATTACH 'datatable://gone' AS pg"), withResource(attach, "gone")} {
		if failure := f.fails(request, `"gone" does not exist`); strings.Contains(failure, "s3cret") {
			t.Errorf("the password shows in: %v", failure)
		}
	}
}

func TestNoBreakSpacesSeparateArguments(t *testing.T) {
	t.Parallel()
	setUp(t).gives(script(strings.ReplaceAll("-- $n (int) = 2\nSELECT $n AS id", " ", "\u00a0")), `[{"id":2}]`)
}

func TestNestedJSONKeepsEveryDigit(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	f.scalar(`SELECT ['{"b":12345678901234567891,"a":1}'::JSON]`, `[{"b":12345678901234567891,"a":1}]`)
	f.scalar("-- $s (text) = x\nSELECT {'n': '1'::JSON, 's': $s}", `{"n":1,"s":"x"}`)
	f.scalar("-- $s (text) = x\nSELECT [$s]", `["x"]`)
	f.scalar("PIVOT (SELECT 'k' AS k, 'v' AS v) ON k USING list(v)", `["v"]`)
}

func TestAReturnedQueryRunsOnce(t *testing.T) {
	t.Parallel()
	f := newPool(t, newConfig(t))
	for value, want := range map[string]string{
		"to_json(n)": `1`, "[to_json(n)]": `[1]`, "n::VARIANT": `1`, "(n, 'a')": `{"":1,"":"a"}`, "{'JSON': n::DECIMAL(3, 1)}": `{"JSON":1.0}`,
	} {
		f.scalar("CREATE TEMP SEQUENCE runs; SELECT "+value+" FROM (SELECT nextval('runs') AS n)", want)
	}
}

func TestAMissingNameComesWithItsLikelyFix(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	f.fails(script("ALTER TABLE lake.t ADD COLUMN c INT"), "ATTACH 'ducklake://main' AS lake;")
	f.fails(script("FROM read_csv('data/t.csv')"), "s3:///<key>")
}

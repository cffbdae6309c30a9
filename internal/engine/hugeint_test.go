package engine_test

import (
	"testing"

	"github.com/millrace/millrace/internal/engine/catalogs"
	"github.com/millrace/millrace/internal/testenv"
)

const oddSum = "sum(9007199254740995::BIGINT)"

func TestAScriptsOwnTablesKeepEveryDigitOfAHugeInt(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	for _, c := range []struct{ statements, value string }{
		{"CREATE TABLE t AS SELECT " + oddSum + " AS n", "n"},
		{"CREATE TABLE t (n, m) AS (SELECT " + oddSum + "::UHUGEINT, 1 ORDER BY 2)", "n"},
		{"CREATE TABLE t AS SELECT $n + 0::HUGEINT AS data", "data"},
		{"CREATE TABLE t AS SELECT {hugeint: [n], m: MAP {n: n}} AS s FROM (SELECT " + oddSum + " AS n)", "least(s.hugeint[1], map_values(s.m)[1], map_keys(s.m)[1])"},
		{"CREATE TABLE t AS PIVOT (SELECT 'a' AS k, 9007199254740995 AS v) ON k USING sum(v)", "a"},
		{"CREATE TABLE t AS SELECT " + oddSum + " AS n WITH NO DATA; INSERT INTO t VALUES (9007199254740995)", "n"},
		{"BEGIN; CREATE TABLE t (hugeint HUGEINT NOT NULL, l int128[]); INSERT INTO t SELECT " + oddSum + ", []; COMMIT", "hugeint"},
		{"CREATE TABLE t AS SELECT 1 AS id; ALTER TABLE t ADD COLUMN n UHUGEINT; UPDATE t SET n = 9007199254740995", "n"},
		{"COPY (SELECT " + oddSum + " AS n) TO 'sums.parquet'; CREATE TABLE t AS FROM 'sums.parquet'", "n"},
		{"CREATE TEMP TABLE sums AS SELECT " + oddSum + " AS n; COPY sums TO 'sums' (FORMAT parquet); CREATE TABLE t AS FROM read_parquet('sums')", "n"},
		{"CREATE OR REPLACE TEMP TABLE pair AS SELECT 1 AS id, " + oddSum + " AS n; COPY pair (n) TO 'listed.parquet'; CREATE TABLE t AS FROM 'listed.parquet'", "n"},
		{"PREPARE p AS COPY (SELECT " + oddSum + " AS n) TO 'prepared.parquet'; EXECUTE p; CREATE TABLE t AS FROM 'prepared.parquet'", "n"},
	} {
		f.run(withArgs(script("USE ducklake.main; DROP TABLE IF EXISTS t; "+c.statements), `{"n": 9007199254740995}`))
		f.scalar("SELECT ("+c.value+")::VARCHAR FROM ducklake.main.t", `"9007199254740995"`)
	}
	f.scalar("CREATE TEMP TABLE t AS SELECT "+oddSum+" AS n; SELECT typeof(n) FROM t", `"HUGEINT"`)
	f.fails(script("CREATE TABLE ducklake.main.wide AS SELECT 170141183460469231731687303715884105727 AS n"), "DECIMAL(38,0)")
	f.fails(script("ATTACH ':memory:' AS m; CREATE TABLE m.sums AS SELECT "+oddSum+" AS n; ATTACH 'ducklake' AS dl; COPY FROM DATABASE m TO dl"), `the column "n" holds a 128-bit integer`)
	const sums = "ATTACH ':memory:' AS m; CREATE TABLE m.sums AS SELECT " + oddSum + " AS n; "
	f.fails(script(sums+"EXPORT DATABASE m TO 'out' (FORMAT parquet)"), `the column "n" holds a 128-bit integer`, "COPY … TO")
	f.fails(script(sums+"USE m; EXPORT DATABASE 'out' (FORMAT 'parquet')"), `the column "n" holds a 128-bit integer`)
	f.scalar(sums+"EXPORT DATABASE m TO 'out'; SELECT n FROM read_csv('out/sums.csv', all_varchar = true)", `"9007199254740995"`)
	const prepared = "PREPARE p AS COPY (SELECT $1 + 0::HUGEINT AS n) TO 'given.parquet'; "
	f.fails(script(prepared+"EXECUTE p(9007199254740995)"), `the column "n" holds a 128-bit integer`)
	f.scalar(prepared+"EXECUTE p(7); SELECT n::INT FROM 'given.parquet'", "7")
	f.fails(script("CREATE TABLE ducklake.main.typo AS\nSELECT 1,\n  nothing_here"), "step.sql:3")
}

func TestAnotherClientsHugeIntColumnTakesOnlyWhatItKeepsExactly(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	lake := testenv.Must(catalogs.Locate(f.config.Settings, "main"))
	testenv.Must(stockDuckDB(t).Exec(lake.AttachSQL("lake", lake.DataPath()) + "; CREATE TABLE lake.t AS SELECT 1 AS id, 100000000000000000::HUGEINT AS n"))
	f.run(script("INSERT INTO ducklake.main.t VALUES (2, 9007199254740991); USE ducklake.main; UPDATE t SET id = id + 10"))
	f.fails(script("INSERT INTO ducklake.main.t SELECT 3, "+oddSum), `the column "n" holds a 128-bit integer`, "CREATE OR REPLACE TABLE")
	f.fails(script("ATTACH 'ducklake' AS dl; PREPARE p AS INSERT INTO dl.t VALUES (4, $1); EXECUTE p(9007199254740995)"), `CREATE OR REPLACE TABLE ducklake."main"."main"."t" AS`)
	f.run(script("USE ducklake.main; CREATE OR REPLACE TABLE t AS FROM t; INSERT INTO t SELECT 3, " + oddSum))
	f.scalar("SELECT string_agg(n::VARCHAR, ' ' ORDER BY id) FROM ducklake.main.t", `"9007199254740995 100000000000000000 9007199254740991"`)
}

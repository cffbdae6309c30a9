package engine_test

import (
	"database/sql"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/catalog/provenance"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/engine/pool"
	"github.com/millrace/millrace/internal/sql/logicalplan"
	"github.com/millrace/millrace/internal/testenv"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
)

// refreshOf is a replace as a deployed script with refresh=incremental asks for it.
func refreshOf(name, text string) engine.Request {
	request := managed(name, assets.Replace, text)
	request.Managed.Provenance = &provenance.Record{Script: "f/shop/" + name, Definition: text, Shape: provenance.Shape{Strategy: assets.Replace}}
	request.Managed.Refresh.WhateverTheCost = true
	return request
}

// refreshes expects a mode and a part of the reason, and that the table then has the rows of its query.
func (f *fixture) refreshes(request engine.Request, mode, reason string) jobs.Rows {
	f.Helper()
	write := f.run(request).Write
	if write.Refresh.Mode != mode || !strings.Contains(write.Refresh.Reason, reason) {
		f.Errorf("%s\nwas refreshed as %+v, want %s: %s", request.SQL, write.Refresh, mode, reason)
	}
	_, _, name := request.Managed.Target.Table()
	split := strings.LastIndex(request.SQL, ";") + 1
	rows := "SELECT list(CAST(r AS VARCHAR) ORDER BY CAST(r AS VARCHAR)) FROM "
	same := script(fmt.Sprintf("%s SELECT (%s (%s) r) IS NOT DISTINCT FROM (%[2]s ducklake.main.%[4]s r)", request.SQL[:split], rows, request.SQL[split:], name))
	same.Args, same.Collect = request.Args, "last_statement_first_row_scalar"
	f.gives(same, "true")
	return write.Rows
}

func TestEveryFunctionThatDuckDBCallsUnstableIsKnown(t *testing.T) {
	db := testenv.Must(sql.Open("duckdb", ""))
	defer db.Close()
	names := testenv.Must(catalog.QueryColumn(t.Context(), db, "SELECT DISTINCT function_name FROM duckdb_functions() WHERE stability <> 'CONSISTENT' AND function_name <> 'error'"))
	if unknown := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return slices.Contains(logicalplan.Unstable, name) }); len(unknown) > 0 || len(names) == 0 {
		t.Errorf("of %d functions, these are not listed: %v", len(names), unknown)
	}
}

func TestARefreshFollowsKeysOfEveryKind(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	f.run(script(`CREATE TABLE ducklake.main.t AS SELECT i AS id, TIMESTAMPTZ '2018-10-30 00:30:00+00' + INTERVAL (i * 5) HOURS AS "at", (i % 5 - 2) * 0e0 AS zero,
		CAST(i % 4 AS VARCHAR) AS code, {a: i % 3} AS nested, CAST('{"n": ' || i % 3 || '}' AS JSON) AS doc, INTERVAL 30 DAYS AS span, 'it''s' AS unread FROM range(200) r(i)`))
	const zone = "SET TimeZone = 'America/Sao_Paulo'; "
	queries := []string{
		zone + `SELECT "at"::DATE AS day, sum(id) AS n FROM ducklake.main.t GROUP BY ALL`,
		zone + `SELECT ("at" AT TIME ZONE 'Pacific/Kiritimati')::DATE AS day, sum(id) AS n FROM ducklake.main.t GROUP BY ALL`,
		`SELECT date_trunc('week', "at"::DATE) AS week, time_bucket(INTERVAL 2 MONTHS, "at"::TIMESTAMP) AS bucket, sum(id) AS n FROM ducklake.main.t GROUP BY ALL`,
		`SELECT strftime("at", '%Y-%m') AS month, year("at") AS y, quantile_cont(id, 0.3) AS n FROM ducklake.main.t GROUP BY ALL`,
		"SELECT nested.a AS a, doc ->> 'n' AS n, regexp_replace(code, '[12]', 'x') AS c, list(id ORDER BY id) AS ids FROM ducklake.main.t GROUP BY ALL",
		"SELECT id * 0.5e0 // 9 AS half, count(*) AS n FROM ducklake.main.t GROUP BY ALL",
		"SELECT zero, CAST(span AS VARCHAR) AS span FROM ducklake.main.t",
		"SELECT code, code FROM ducklake.main.t",
		"-- $least (bigint) = 7\n-- $code (text) = 1\nSET VARIABLE unused = 1; SELECT id + $least AS id FROM ducklake.main.t WHERE code <> $code",
	}
	each := func(mode string) {
		for i, query := range queries {
			f.refreshes(refreshOf(fmt.Sprint("q", i), query), mode, "")
		}
	}
	each(engine.Full)
	f.run(script(`UPDATE ducklake.main.t SET id = id + 1000, zero = -zero, span = INTERVAL 1 MONTH WHERE id IN (24, 25, 28, 29, 150); DELETE FROM ducklake.main.t WHERE id % 40 = 2`))
	each(engine.Incremental)

	f.run(script("UPDATE ducklake.main.t SET unread = NULL"))
	if rows := f.refreshes(refreshOf("q0", queries[0]), engine.Incremental, "no input has changed in a column that it reads"); rows != (jobs.Rows{}) {
		t.Errorf("got %+v", rows)
	}
}

func TestWhatIsNotProvenIsRebuilt(t *testing.T) {
	t.Parallel()
	f := setUp(t, func(_ testing.TB, config *pool.Config) {
		other := config.Settings.Lakes["main"]
		other.Catalog, other.Path = other.Catalog+"2", "lake/other"
		config.Settings.Lakes["other"] = other
	})
	f.check(f.EnsureLake(t.Context(), "other"))
	f.run(script(`CREATE TABLE ducklake.main.t AS SELECT i AS id, CAST(i AS VARCHAR) AS code FROM range(50) r(i); CREATE TABLE ducklake.other.far AS SELECT 1 AS id;
		CREATE VIEW ducklake.main.v AS FROM t WHERE id > 3; CREATE TABLE ducklake.main.named AS SELECT 1 AS id, 'a.csv' AS filename`))
	for i, c := range []struct{ query, change, mode, reason string }{
		{"FROM ducklake.main.v JOIN ducklake.other.far USING (id)", "INSERT INTO ducklake.other.far VALUES (9)", engine.Incremental, "1 of ducklake://other/far"},
		{"FROM ducklake.main.v", "CREATE OR REPLACE VIEW ducklake.main.v AS FROM t WHERE id > 9", engine.Full, "a view, a variable"},
		{"SET VARIABLE top = (SELECT max(id) FROM ducklake.main.t); SELECT id, getvariable('top') - id AS below FROM ducklake.main.t", "INSERT INTO ducklake.main.t VALUES (90, '9')", engine.Full, "a view, a variable"},
		{"SET VARIABLE zone = (SELECT if(max(id) > 9, 'Asia/Tokyo', 'UTC') FROM ducklake.other.far); SET TimeZone = getvariable('zone'); SELECT id, hour(to_timestamp(id)) AS h FROM ducklake.main.t",
			"INSERT INTO ducklake.other.far VALUES (10)", engine.Full, "a setting"},
		{"SELECT f.id % 2 AS odd, count(*) AS n FROM range(2) r, (ducklake.main.t CROSS JOIN ducklake.other.far f) WHERE f.id = t.id + 1 AND range < t.id GROUP BY ALL",
			"DELETE FROM ducklake.main.t WHERE id = 8", engine.Incremental, "1 of ducklake://main/t"},
		{"CREATE TEMP TABLE held AS FROM ducklake.main.t; FROM held", "DELETE FROM ducklake.main.t WHERE id = 20", engine.Full, "it reads held"},
		{"FROM ducklake.main.t AT (VERSION => 1)", "DELETE FROM ducklake.main.t WHERE id = 21", engine.Full, "an earlier version"},
		{"SELECT id FROM ducklake.main.t WHERE code COLLATE nocase <> 'a'", "DELETE FROM ducklake.main.t WHERE id = 22", engine.Full, "collation"},
		{"SELECT id, rowid AS place FROM ducklake.main.t", "DELETE FROM ducklake.main.t WHERE id = 23", engine.Full, "a row's id"},
		{"SELECT count(*) AS n FROM ducklake.main.t", "DELETE FROM ducklake.main.t WHERE id = 24", engine.Full, "an aggregate over all rows"},
		{"SELECT count(*) AS n FROM ducklake.main.t GROUP BY id % 2", "DELETE FROM ducklake.main.t WHERE id = 25", engine.Full, "no column by which it groups"},
		{"SELECT id FROM ducklake.main.named", "INSERT INTO ducklake.main.named VALUES (2, 'b.csv')", engine.Full, "its column filename"},
		{"SELECT id AS rowid FROM ducklake.main.t", "DELETE FROM ducklake.main.t WHERE id = 26", engine.Full, "its column rowid"},
		{"SELECT code::INTEGER AS n FROM ducklake.main.t WHERE code SIMILAR TO '[0-9]+'", "INSERT INTO ducklake.main.t VALUES (91, 'none')", engine.Full, "the incremental refresh failed"},
		{"FROM ducklake.main.t", "UPDATE ducklake.main.$self SET code = 'by hand' WHERE id = 1", engine.Full, "something else has written its table"},
		{"FROM ducklake.main.t", "DROP TABLE ducklake.main.$self", engine.Full, "no earlier run"},
		{"FROM ducklake.main.t", "CREATE OR REPLACE TABLE ducklake.main.t AS FROM ducklake.main.t WHERE id <> 27", engine.Full, "made anew"},
		{"FROM ducklake.main.t", "DELETE FROM ducklake.main.t WHERE id = 28; ATTACH 'ducklake' AS l; BEGIN; CALL ducklake_expire_snapshots('l', older_than => now()); COMMIT", engine.Full, "have expired"},
	} {
		name := fmt.Sprint("q", i)
		f.run(refreshOf(name, c.query))
		f.run(script(strings.ReplaceAll(c.change, "$self", name)))
		f.refreshes(refreshOf(name, c.query), c.mode, c.reason)
	}
}

func TestARefreshThatWouldNotPayIsARebuild(t *testing.T) {
	t.Parallel()
	f := setUp(t, twoThreads)
	f.run(script("CREATE TABLE ducklake.main.t AS SELECT i AS id, i % 7 AS n FROM range(800000) r(i); CREATE TABLE ducklake.main.small AS FROM range(100)"))
	usual := func(name, query string) engine.Request {
		request := refreshOf(name, query)
		request.Managed.Refresh.WhateverTheCost = false
		return request
	}
	const query = "SELECT id // 100 AS hundred, sum(n)::BIGINT AS total FROM ducklake.main.t GROUP BY ALL"
	f.refreshes(usual("s", "FROM ducklake.main.small"), engine.Full, "its inputs are small")
	f.refreshes(usual("q", query), engine.Full, "no earlier run")
	for _, c := range []struct {
		where, mode, reason string
		changed             int64
	}{
		{"id >= 799000 OR id = 5", engine.Incremental, "2002 of ducklake://main/t", 11},
		{"id % 10000 = 1", engine.Full, "scattered", 80},
		{"id >= 700000", engine.Full, "the change is large", 1000},
		{"id = 9", engine.Incremental, "2 of", 1},
	} {
		f.run(script("UPDATE ducklake.main.t SET n = n + 1 WHERE " + c.where))
		if rows := f.refreshes(usual("q", query), c.mode, c.reason); rows != (jobs.Rows{Inserted: c.changed, Deleted: c.changed}) {
			t.Errorf("%s: got %+v", c.where, rows)
		}
	}
}

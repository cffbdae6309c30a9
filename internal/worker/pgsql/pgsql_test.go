package pgsql_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/millrace/millrace/internal/testenv"
	"github.com/millrace/millrace/internal/worker/pgsql"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestArgumentsAndResults(t *testing.T) { directlyAndPooled(t, testArgumentsAndResults) }

func testArgumentsAndResults(t *testing.T, url string) {
	for _, c := range []struct{ name, sql, args, want string }{
		{"types", `SELECT 12345678901234567890.5 AS n, true AS b, NULL AS z, 'NaN'::float8 AS f, '{"a": [1]}'::jsonb AS j, '' AS e`, `{}`,
			`[{"n":12345678901234567890.5,"b":true,"z":null,"f":"NaN","j":{"a":[1]},"e":""}]`},
		{"times", `SELECT '2026-01-02 03:04:05+02'::timestamptz AS at, '2026-01-02'::date AS day`, `{}`, `[{"at":"2026-01-02T01:04:05+00:00","day":"2026-01-02"}]`},
		{"arrays", `SELECT '{{1,NULL},{3,4}}'::int[] AS m, '{}'::text[] AS none, '{"",a}'::text[] AS t`, `{}`, `[{"m":[[1,null],[3,4]],"none":[],"t":["","a"]}]`},
		{"text stays text", "-- $1 a (TEXT)\nSELECT $1 AS a, '$1' AS b", `{"a": "'); DROP TABLE x; --"}`, `[{"a":"'); DROP TABLE x; --","b":"$1"}]`},
		{"each statement gets its own", "-- result_collection=all_statements_first_row_scalar\n-- $1 a (BIGINT)\n-- $2 b\n-- $3 c (int) = 9\nSELECT $2::int + $1; SELECT $3; SELECT 1 WHERE false",
			`{"a": 1, "b": 2}`, `[3,9,null]`},
		{"types are inferred when the declared ones do not fit, also in a transaction",
			"-- result_collection=legacy\n-- $1 a (TEXT)\n-- $2 b (JSON)\nBEGIN; SELECT '2026-01-02'::date > $1 AS later, 'x\"\\' = ANY($2) AS found; COMMIT",
			`{"a": "2026-01-01", "b": ["x\"\\", null]}`, `[[],[{"later":true,"found":true}],[]]`},
		{"JSON", "-- $1 a (JSON)\nSELECT $1 -> 'k' AS v", `{"a": {"k": [1]}}`, `[{"v":[1]}]`},
		{"role", "-- role pg_monitor\nSELECT current_user AS u", `{}`, `[{"u":"pg_monitor"}]`},
	} {
		var args jobs.Args
		testenv.Check(t, json.Unmarshal([]byte(c.args), &args))
		if got, err := pgsql.Run(t.Context(), pgsql.Request{URL: url, SQL: c.sql, Args: args}); string(got) != c.want || err != nil {
			t.Errorf("%s: got %s (%v), want %s", c.name, got, err, c.want)
		}
	}
}

func TestFailuresNameTheirLineAndChangeNothing(t *testing.T) {
	directlyAndPooled(t, testFailuresNameTheirLineAndChangeNothing)
}

func testFailuresNameTheirLineAndChangeNothing(t *testing.T, url string) {
	for sql, want := range map[string]string{
		"SELECT 1;\nSELECT 'é',\n  nope":      `a.sql:3: column "nope" does not exist`,
		"\nSELECT $1":                         "a.sql:2: $1 has no argument",
		"SELECT 1;\nCOPY t FROM STDIN":        "a.sql:2: a script has no STDIN",
		"BEGIN; CREATE TABLE t ()":            "a transaction was left open",
		"-- result_collection=some\nSELECT 1": "not a result_collection mode",
	} {
		_, err := pgsql.Run(t.Context(), pgsql.Request{URL: url, File: "a.sql", SQL: sql})
		if !errors.Is(err, diagnostic.ScriptError) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
	if _, err := pgsql.Run(t.Context(), pgsql.Request{URL: url, SQL: "TABLE t"}); err == nil {
		t.Error("the unfinished transaction was committed")
	}
}

func TestACancelStopsTheStatementOnTheServer(t *testing.T) {
	directlyAndPooled(t, func(t *testing.T, url string) {
		sleepers := func(want string) func() bool {
			return func() bool {
				got, err := pgsql.Run(t.Context(), pgsql.Request{URL: url, SQL: "SELECT count(*) AS n FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = current_database()"})
				testenv.Check(t, err)
				return string(got) == `[{"n":`+want+`}]`
			}
		}
		const outlastsOneCancel = "DO $$ BEGIN PERFORM pg_sleep(3600); EXCEPTION WHEN query_canceled THEN PERFORM pg_sleep(3600); END $$"
		for _, sql := range []string{"SELECT pg_sleep(3600)", outlastsOneCancel} {
			ctx, cancel := context.WithCancel(t.Context())
			done := make(chan error)
			go func() { _, err := pgsql.Run(ctx, pgsql.Request{URL: url, SQL: sql}); done <- err }()
			testenv.Eventually(t, "the statement runs", sleepers("1"))
			cancel()
			if err := <-done; err == nil || !strings.Contains(err.Error(), "canceling statement") {
				t.Errorf("%s gave %v, want the server's report of the cancel", sql, err)
			}
			testenv.Eventually(t, "the statement has stopped", sleepers("0"))
		}
	})
}

func directlyAndPooled(t *testing.T, test func(t *testing.T, url string)) {
	t.Run("direct", func(t *testing.T) { test(t, testenv.Postgres(t)) })
	t.Run("pooled", func(t *testing.T) { test(t, testenv.PgBouncer(t, testenv.Postgres(t), 3)) })
}

func TestAScriptHasOneSessionAndLeavesNothingOfItToOthers(t *testing.T) {
	directlyAndPooled(t, func(t *testing.T, url string) {
		const setUp = `CREATE SCHEMA shop; CREATE TABLE shop.t (n int UNIQUE DEFERRABLE INITIALLY DEFERRED);
			GRANT ALL ON SCHEMA shop TO pg_monitor; ALTER TABLE shop.t OWNER TO pg_monitor;
			CREATE PROCEDURE shop.add(INOUT n int) LANGUAGE plpgsql AS $$ BEGIN INSERT INTO t VALUES (n); COMMIT; n := n + 1; END $$`
		testenv.Must(pgsql.Run(t.Context(), pgsql.Request{URL: url, SQL: setUp}))
		const before = "-- role pg_monitor\n-- result_collection=last_statement_first_row_scalar\n" +
			"TRUNCATE t; SET work_mem = '7MB'; CREATE TEMP TABLE kept AS SELECT 5 AS n; SELECT pg_advisory_lock(1); "
		const state = "; SELECT concat_ws(' ', current_user, current_schema, current_setting('work_mem'), n) FROM kept"
		const kept = `"pg_monitor shop 7MB 5"`
		for _, c := range []struct{ sql, want, rows string }{
			{"INSERT INTO t VALUES (1)" + state, kept, "1"},
			{"BEGIN; INSERT INTO t VALUES (1); ROLLBACK; BEGIN; INSERT INTO t VALUES (2); COMMIT" + state, kept, "2"},
			{"BEGIN; INSERT INTO t VALUES (1); SAVEPOINT s; INSERT INTO t VALUES (2); ROLLBACK TO s; COMMIT AND CHAIN; INSERT INTO t VALUES (3); ROLLBACK" + state, kept, "1"},
			{"BEGIN ISOLATION LEVEL SERIALIZABLE; INSERT INTO t SELECT length(current_setting('transaction_isolation')); END" + state, kept, "12"},
			{"VACUUM t; CREATE INDEX CONCURRENTLY ON t (n)" + state, kept, ""},
			{"DO $$ BEGIN INSERT INTO t VALUES (1); COMMIT; INSERT INTO t VALUES (2); END $$" + state, kept, "1,2"},
			{"CALL add(7)", "8", "7"},
			{"INSERT INTO t VALUES (1); SELECT 1 / 0", "division by zero", "1"},
			{"INSERT INTO t VALUES (1); INSERT INTO t VALUES (1)", "duplicate key", "1"},
			{"BEGIN; INSERT INTO t VALUES (1), (1); COMMIT", "duplicate key", ""},
			{"INSERT INTO t VALUES (1); VACUUM absent", `"absent" does not exist`, "1"},
			{"BEGIN; VACUUM t; COMMIT", "inside a transaction block", ""},
			{"INSERT INTO t VALUES (1); BEGIN; INSERT INTO t VALUES (2)", "left open", "1"},
		} {
			var log strings.Builder
			got, err := pgsql.Run(t.Context(), pgsql.Request{URL: url, Schema: "shop", SQL: before + c.sql, Log: &log})
			if err == nil && string(got) != c.want || err != nil && !strings.Contains(err.Error(), c.want) || log.Len() > 0 {
				t.Errorf("%s\n got %s (%v), want %s; the log has %q", c.sql, got, err, c.want, &log)
			}
			const left = `SELECT concat_ws(' ', current_user, current_schema, current_setting('work_mem'), to_regclass('kept'),
				(SELECT string_agg(n::text, ',' ORDER BY n) FROM shop.t), (SELECT 'locked' FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()))`
			other, err := pgconn.Connect(t.Context(), url)
			testenv.Check(t, err)
			for range 3 {
				result := other.ExecParams(t.Context(), left, nil, nil, nil, nil).Read()
				if got, want := fmt.Sprintf("%s", result.Rows), "[["+strings.TrimSpace("postgres public 4MB "+c.rows)+"]]"; got != want {
					t.Errorf("%s\nanother client then sees %s (%v), want %s", c.sql, got, result.Err, want)
				}
			}
			_ = other.Close(t.Context())
		}
	})
}

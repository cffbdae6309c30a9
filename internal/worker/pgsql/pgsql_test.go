package pgsql_test

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"testing"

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
		if err := json.Unmarshal([]byte(c.args), &args); err != nil {
			t.Fatal(err)
		}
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

package pgsql_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/millrace/millrace/internal/testenv"
	"github.com/millrace/millrace/internal/worker/pgsql"
)

func directlyAndPooled(t *testing.T, test func(t *testing.T, url string)) {
	t.Run("direct", func(t *testing.T) { test(t, testenv.Postgres(t)) })
	t.Run("pooled", func(t *testing.T) { test(t, testenv.PgBouncer(t, testenv.Postgres(t), 3)) })
}

func TestAScriptHasOneSessionAndLeavesNothingOfItToOthers(t *testing.T) {
	directlyAndPooled(t, func(t *testing.T, url string) {
		const setUp = `CREATE SCHEMA shop; CREATE TABLE shop.t (n int UNIQUE DEFERRABLE INITIALLY DEFERRED);
			GRANT ALL ON SCHEMA shop TO pg_monitor; ALTER TABLE shop.t OWNER TO pg_monitor;
			CREATE PROCEDURE shop.add(INOUT n int) LANGUAGE plpgsql AS $$ BEGIN INSERT INTO t VALUES (n); COMMIT; n := n + 1; END $$`
		if _, err := pgsql.Run(t.Context(), pgsql.Request{URL: url, SQL: setUp}); err != nil {
			t.Fatal(err)
		}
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
			if err != nil {
				t.Fatal(err)
			}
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

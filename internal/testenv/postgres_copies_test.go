package testenv

import (
	"errors"
	"testing"
)

func TestARestoreAndAFailoverLoseWhatCameAfterTheCopy(t *testing.T) {
	for name, own := range map[string]func(testing.TB, ...string) *Server{"default": OwnPostgres, "18": OwnPostgres18} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := own(t)
			run := func(sql string) error { return execSQL(t.Context(), b.Address, sql) }
			expect := func(want string) {
				t.Helper()
				var got string
				Check(t, b.queryValue(&got, "SELECT string_agg(id::text, ',' ORDER BY id) || ' on ' || left(pg_walfile_name(pg_current_wal_lsn()), 8)::int FROM items"))
				if got != want {
					t.Fatalf("got %s, want %s", got, want)
				}
			}
			Check(t, run("CREATE TABLE items AS SELECT 1 AS id"))
			snapshot := orFail(t, b.Snapshot)
			Check(t, errors.Join(run("INSERT INTO items VALUES (2)"), b.Restore(snapshot)))
			expect("1 on 1")

			standby := orFail(t, b.NewStandby)
			Check(t, errors.Join(run("INSERT INTO items VALUES (3)"), standby.CatchUp(), standby.Disconnect(), run("INSERT INTO items VALUES (4)"), standby.Promote()))
			expect("1,3 on 2")
		})
	}
}

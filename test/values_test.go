package test

import "testing"

func TestOldSnapshotsNaNsAndLargeSumsReadBackRightly(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, files{"f/p/own.sql": `-- pipeline
		USE ducklake.main;
		CREATE TABLE t AS SELECT range AS id FROM range(100);
		DELETE FROM t WHERE id < 50;
		CREATE TABLE floats AS SELECT unnest(['0', 'nan']::DOUBLE[]) AS x;
		CREATE TABLE total AS SELECT sum(9007199254740995::BIGINT) AS n;`})
	w.run()
	w.exits(0, "ducklake", "maintain").says("1 files became 1")
	w.expectRows("SELECT (SELECT count(*) FROM t AT (VERSION => 1) WHERE id < 10), (SELECT count(*) FROM floats WHERE x <> 0), (FROM total)", "10,1,9007199254740995")
}

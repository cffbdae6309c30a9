package lake_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/lake"
)

func TestStrategiesCountExactlyAtEverySize(t *testing.T) {
	onBothCatalogs(t, func(s site) {
		w := s.writer()
		// DuckLake would keep up to 10 rows in its catalog, if it were let.
		for _, n := range []int64{1, 10, 11, 5000} {
			name := fmt.Sprint("t", n)
			rows := func(from, to int64, note string) string {
				return fmt.Sprintf("SELECT range AS id, '%s' AS note FROM range(%d, %d)", note, from, to)
			}
			w.changes(newLoad(assets.Append, name, rows(0, n, "a")), n, 0, 0)
			w.changes(newLoad(assets.Append, name, rows(0, 0, "a")), 0, 0, 0)
			w.changes(newLoad(assets.Merge, name, rows(0, 2*n, "a"), "id"), n, 0, 0)
			w.changes(newLoad(assets.Merge, name, rows(n, 3*n, "b"), "id"), n, n, 0)
			w.changes(newLoad(assets.Merge, name, rows(n, 3*n, "b"), "id"), 0, 0, 0)
			w.holds("SELECT note, count(*), min(id) FROM lake."+name+" GROUP BY 1", fmt.Sprintf("a,%d,0 b,%d,%d", n, 2*n, n))
			w.changes(newLoad(assets.Replace, name, rows(0, n, "c")), n, 0, 3*n)
			w.changes(newLoad(assets.Replace, name, rows(0, n, "c")+" ORDER BY id DESC"), 0, 0, 0)
			w.changes(newLoad(assets.Replace, name, rows(0, 0, "c")), 0, 0, n)
			w.changes(newLoad(assets.Replace, name, rows(0, 0, "c")), 0, 0, 0)
		}
		w.holds("SELECT count(*) FROM __ducklake_metadata_lake.ducklake_inlined_data_tables", "0")
	})
}

func TestSmallWritesAreNeverInlined(t *testing.T) {
	onBothCatalogs(t, func(s site) {
		w := s.writer()
		w.write(newLoad(assets.Append, "nested", `SELECT {'at': TIMESTAMPTZ '2026-01-02 03:04:05.678901+00'} AS event`))
		w.holds("SELECT event.at FROM lake.nested", "2026-01-02 03:04:05.678901+00")
		upserts, keys := sized(15, 200), sized(5, 20)
		for i := range upserts {
			w.write(newLoad(assets.Merge, "keyed", fmt.Sprintf("SELECT %d AS id, %d AS n", i%keys, i), "id"))
		}
		w.holds("SELECT count(*), min(n) FROM lake.keyed", fmt.Sprintf("%d,%d", keys, upserts-keys))
		// The limit is an option of the lake, so a client that knows nothing of Millrace obeys it.
		w.exec("CREATE TABLE lake.plain AS SELECT 1")
		w.holds("SELECT count(*) FROM ducklake_list_files('lake', 'plain')", "1")
	})
}

func TestReplaceKeepsItsTableUntilTheShapeChanges(t *testing.T) {
	onBothCatalogs(t, func(s site) {
		w := s.writer()
		const identity = "SELECT table_id, (SELECT max(schema_version) FROM lake.snapshots()) FROM ducklake_table_info('lake')"
		for i := range sized(8, 50) {
			w.write(newLoad(assets.Replace, "t", fmt.Sprintf(`
				SELECT sum(%d) AS total, 'a'::ENUM('a') AS kind, [1, 2]::INT[2] AS pair, {'x y': MAP {'k': 1.5}} AS nested, '{}'::JSON AS body,
					now() AS instant, uuid() AS id, INTERVAL 1 DAY AS span, '\x00'::BLOB AS bytes, now()::TIMESTAMP_NS AS fine, [{'j': '1'::JSON}] AS deep`, i)))
			w.holds(identity, "1,1")
		}
		w.changes(newLoad(assets.Replace, "t", "SELECT range AS other FROM range(2)"), 2, 0, 1)
		w.holds("FROM lake.t", "0 1")
	})
}

func TestReplaceTellsRepeatedRowsApart(t *testing.T) {
	t.Parallel()
	w := newSite(t, false).writer()
	w.write(newLoad(assets.Replace, "t", "VALUES (1, NULL), (1, NULL), (2, 'b')"))
	w.changes(newLoad(assets.Replace, "t", "VALUES (2, 'b'), (1, NULL), (1, NULL)"), 0, 0, 0)
	w.changes(newLoad(assets.Replace, "t", "VALUES (2, 'b'), (2, 'b'), (1, NULL)"), 3, 0, 3)
}

func TestMergeKeysAreCompositeAndNullSafe(t *testing.T) {
	onBothCatalogs(t, func(s site) {
		w := s.writer()
		merge := func(values string) load {
			l := newLoad(assets.Merge, `it's "odd"`, `FROM (VALUES `+values+`) v("Shop id", rowid, changed)`, "shop ID", "rowid")
			l.Table.Schema = "new schema"
			return l
		}
		w.changes(merge("(1, 'a', 1), (1, NULL, 1), (NULL, NULL, 1), (2, 'a', NULL)"), 4, 0, 0)
		w.changes(merge("(1, NULL, 2), (NULL, NULL, 1), (NULL, 'a', 2), (2, 'a', 2)"), 1, 2, 0)
		w.holds(`FROM lake."new schema"."it's ""odd"""`, "1,NULL,2 1,a,1 2,a,2 NULL,NULL,1 NULL,a,2")
		w.refuses(merge("(1, 'a', 1), (1, 'a', 2), (1, 'a', 2), (NULL, 'b', 1), (NULL, 'b', 1), (3, 'c', 1)"),
			"duplicate keys (2 in all)", "Shop id=1, rowid=a (3 rows); Shop id=NULL, rowid=b (2 rows)", "QUALIFY")
		w.refuses(newLoad(assets.Merge, "t", "SELECT 1 AS id", "key"), `key column "key" is not in the query's result, which has "id"`)

		w.write(newLoad(assets.Append, "doubled", "FROM (VALUES (1), (1), (2)) v(id)"))
		w.changes(newLoad(assets.Merge, "doubled", "FROM (VALUES (1), (2)) v(id)", "id"), 0, 1, 1)
	})
}

func TestAnEmptyFirstBatchMakesTheTable(t *testing.T) {
	t.Parallel()
	w := newSite(t, false).writer()
	outcome := w.write(newLoad(assets.Merge, "t", "SELECT 1 AS id WHERE false", "id"))
	if outcome.Snapshot != 1 || len(outcome.Columns) != 1 || outcome.Columns[0] != (lake.Column{Name: "id", Type: "INTEGER"}) {
		t.Errorf("outcome = %+v", outcome)
	}
}

func TestAReplaceComparesWithWhatOthersHaveMadeOfTheTable(t *testing.T) {
	onBothCatalogs(t, func(s site) {
		w := s.writer()
		w.changes(newLoad(assets.Replace, "t", "FROM (VALUES (1), (2), (3)) v(n)"), 3, 0, 0)
		w.exec("UPDATE lake.t SET n = 4 WHERE n = 3")
		w.changes(newLoad(assets.Replace, "t", "FROM (VALUES (1), (2), (4)) v(n)"), 0, 0, 0)
		w.changes(newLoad(assets.Replace, "t", "FROM (VALUES (1), (2), (3)) v(n)"), 3, 0, 3)
		w.exec("DELETE FROM lake.t WHERE n = 3")
		w.changes(newLoad(assets.Replace, "t", "FROM (VALUES (1), (2)) v(n)"), 0, 0, 0)

		// Each edit is undone by the same rows again, and is no change when the query follows it.
		const rows = "FROM (VALUES (1, 'a'), (2, 'b')) v(n, s)"
		for i, edit := range []string{
			"UPDATE lake.%[1]s SET s = 'c' WHERE n = 2",
			"ALTER TABLE lake.%[1]s DROP COLUMN s",
			"ALTER TABLE lake.%[1]s DROP COLUMN s; ALTER TABLE lake.%[1]s ADD COLUMN s VARCHAR",
			"DROP TABLE lake.%[1]s; ALTER TABLE lake.older_%[1]s RENAME TO %[1]s",
			"INSERT INTO lake.%[1]s VALUES (3, 'c'); CALL ducklake_merge_adjacent_files('lake', '%[1]s'); DELETE FROM lake.%[1]s WHERE n = 1",
		} {
			for j, next := range []string{rows, "FROM lake.%s"} {
				name := fmt.Sprintf("edited%d%d", i, j)
				w.exec("CREATE TABLE lake.older_" + name + " AS FROM (VALUES (8, 'y'), (9, 'z')) v(n, s)")
				w.write(newLoad(assets.Replace, name, rows))
				w.exec(fmt.Sprintf(edit, name))
				changed := int64(2 - 2*j)
				w.changes(newLoad(assets.Replace, name, strings.Replace(next, "%s", name, 1)), changed, 0, changed)
			}
		}

		// Rows that a client keeps in the catalog are in none of its counts of files.
		w.write(newLoad(assets.Replace, "inlined", rows))
		w.exec("CALL lake.set_option('data_inlining_row_limit', 10, table_name => 'inlined'); INSERT INTO lake.inlined VALUES (3, 'c')")
		w.changes(newLoad(assets.Replace, "inlined", rows), 0, 0, 1)
	})
}

package lake_test

import (
	"errors"
	"testing"

	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/lake"
)

func TestAReplaceWritesOnlyTheRowsThatDiffer(t *testing.T) {
	onBothCatalogs(t, func(s site) {
		w := s.writer()
		rows := func(more string) load {
			return newLoad(assets.Replace, "t", "SELECT i AS id, [0e0] AS zero, INTERVAL 30 DAYS AS span FROM range(1000) r(i) UNION ALL "+more)
		}
		w.changes(rows("SELECT NULL, NULL, NULL FROM range(5)"), 1005, 0, 0)
		w.changes(rows("SELECT NULL, NULL, NULL FROM range(2)"), 0, 0, 3)
		w.changes(rows("SELECT 1, [0e0], INTERVAL 30 DAYS FROM range(3)"), 3, 0, 2)
		w.changes(rows("VALUES (1, [-0e0], INTERVAL 30 DAYS), (1, [0e0], INTERVAL 2 MONTH)"), 2, 0, 3)
		w.holds("FROM lake.t WHERE id = 1", "1,[-0.0],30 days 1,[0.0],2 months 1,[0.0],30 days")
		w.holds("SELECT count(*), sum(record_count) FROM __ducklake_metadata_lake.ducklake_data_file", "3,1010")

		w.exec("CALL lake.set_option('data_inlining_row_limit', 10); INSERT INTO lake.t (id) VALUES (-1), (-2); CALL lake.set_option('data_inlining_row_limit', 0)")
		w.write(rows("SELECT -2, NULL, NULL"))
		w.holds("SELECT count(*), min(id) FROM lake.t", "1001,-2")

		// Most rows differ, or the query has an order.
		w.changes(newLoad(assets.Replace, "u", "FROM range(1000)"), 1000, 0, 0)
		w.changes(newLoad(assets.Replace, "u", "FROM range(700, 1700)"), 1000, 0, 1000)
		ordered := func(query string) load {
			l := newLoad(assets.Replace, "u", query+" ORDER BY 1 DESC")
			l.Ordered = true
			return l
		}
		w.changes(ordered("FROM range(701, 1701)"), 1000, 0, 1000)
		w.holds("FROM lake.u LIMIT 1", "1700")
		w.changes(ordered("FROM range(701, 1701)"), 0, 0, 0)

		w.changes(newLoad(assets.Replace, "p", "FROM range(100)").in("a"), 100, 0, 0)
		w.changes(newLoad(assets.Replace, "p", "FROM range(100)").in("b"), 100, 0, 0)
		w.changes(newLoad(assets.Replace, "p", "FROM range(1, 101)").in("a"), 1, 0, 1)
		w.holds("SELECT _wm_partition, min(range) FROM lake.p GROUP BY 1", "a,1 b,0")
	})
}

func TestAReplaceWritesTextThatOnlyACollationTakesForTheSame(t *testing.T) {
	onBothCatalogs(t, func(s site) {
		w := s.writer()
		for _, table := range []string{"unordered", "ordered"} {
			for _, first := range []string{"'a'", "'A' COLLATE nocase"} {
				l := newLoad(assets.Replace, table, "SELECT i AS id, CASE WHEN i < 3 THEN "+first+" ELSE 'b' END AS name FROM (SELECT range // 2 AS i FROM range(20000))")
				l.Ordered = table == "ordered"
				w.write(l)
			}
			w.holds("SELECT name, count(*) FROM lake."+table+" WHERE id < 3 GROUP BY ALL", "A,6")
		}
	})
}

func TestASliceIsRefusedOnceSomethingElseHasWrittenItsTable(t *testing.T) {
	onBothCatalogs(t, func(s site) {
		w := s.writer()
		slice := func(query string, since int64) load {
			l := newLoad(assets.Replace, "t", query)
			l.Slice = &lake.Slice{Condition: "range >= 8", Since: since}
			return l
		}
		first := w.write(newLoad(assets.Replace, "t", "FROM range(10)")).Snapshot
		w.changes(slice("FROM range(9, 12)", first), 2, 0, 1)
		w.holds("SELECT count(*), sum(range) FROM lake.t", "11,58")
		for _, statement := range []string{"SELECT 1", "DROP TABLE lake.t"} {
			w.exec(statement)
			if _, err := w.try(slice("FROM range(8, 9)", first)); !errors.Is(err, lake.ErrSliceOutdated) {
				s.t.Errorf("after %s: got %v", statement, err)
			}
		}
	})
}

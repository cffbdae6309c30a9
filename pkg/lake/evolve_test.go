package lake_test

import (
	"fmt"
	"testing"

	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/lake"
)

func TestEachSchemaPolicyUnderEachStrategy(t *testing.T) {
	t.Parallel()
	for _, strategy := range []assets.Strategy{assets.Append, assets.Merge, assets.Replace} {
		t.Run(string(strategy), func(t *testing.T) {
			t.Parallel()
			w := newSite(t, strategy == assets.Merge).writer()
			// Each batch has a key of its own, and for a replace a partition too, so the rows add up alike.
			batch := func(policy string, id int, columns string) load {
				l := newLoad(strategy, "t_"+policy, fmt.Sprintf("SELECT %d AS id, %s", id, columns), "id").with(lake.Rules{OnSchemaChange: policy})
				if strategy == assets.Replace {
					l.Partition = fmt.Sprint(id)
				}
				return l
			}
			holds := func(policy, want string) {
				t.Helper()
				w.holds("SELECT COLUMNS(lambda c: c <> '_wm_partition') FROM lake.t_"+policy, want)
			}
			drifts := func(l load, want string) {
				t.Helper()
				if got := fmt.Sprint(w.write(l).Drift); got != want {
					t.Errorf("%s: the drift is %s, want %s", l.query, got, want)
				}
			}
			for _, policy := range []string{"", "warn", "fail", "add", "sync", "ignore"} {
				w.write(batch(policy, 1, "10 AS a"))
			}
			for _, policy := range []string{"", "warn", "fail"} {
				w.refuses(batch(policy, 2, "20 AS a, 'x' AS b"), `column "b" (VARCHAR) is new`, "select exactly", "ALTER TABLE", "--full-refresh")
			}

			drifts(batch("add", 2, `'x' AS "b'.c", 20 AS a`), "{[b'.c] [] [] [] []}")
			drifts(batch("add", 3, `'y' AS "B'.c"`), "{[] [] [] [] [a]}")
			w.refuses(batch("add", 4, "1.5 AS a, 1 AS other"), "1.5 does not fit")
			holds("add", "1,10,NULL 2,20,x 3,NULL,y")

			drifts(batch("ignore", 2, "'x' AS b, 20 AS a"), "{[] [] [] [b] []}")
			w.refuses(batch("ignore", 3, "'x' AS b"), `column "a" (INTEGER) is missing`)
			holds("ignore", "1,10 2,20")

			drifts(batch("sync", 2, "20 AS b"), "{[b] [a] [] [] []}")
			drifts(batch("sync", 3, "5000000000 AS b"), "{[] [] [b] [] []}")
			drifts(batch("sync", 4, "1.5::DOUBLE AS b, true AS c"), "{[c] [] [b] [] []}")
			w.refuses(batch("sync", 5, "DATE '2027-01-01' AS b, true AS c"), "does not fit")
			holds("sync", "1,NULL,NULL 2,NULL,20.0 3,NULL,5000000000.0 4,true,1.5")
			if strategy != assets.Append {
				w.write(batch("sync", 2, "'text' AS b, false AS c"))
				holds("sync", "1,NULL,NULL 2,false,text 3,NULL,5000000000.0 4,true,1.5")
			}

			// The ways out of a frozen schema.
			w.exec("ALTER TABLE lake.t_fail ADD COLUMN b VARCHAR")
			w.write(batch("fail", 2, "20 AS a, 'x' AS b"))
			holds("fail", "1,10,NULL 2,20,x")
			w.exec("DROP TABLE lake.t_warn")
			w.write(batch("warn", 2, "'x' AS b"))
			holds("warn", "2,x")
			w.write(batch("", 1, "'x' AS b").with(lake.Rules{Rebuild: true}))
			holds("", "1,x")
		})
	}
}

func TestAFullRefreshLosesNothingWithoutForce(t *testing.T) {
	onBothCatalogs(t, func(s site) {
		w := s.writer()
		refresh, forced := lake.Rules{Rebuild: true}, lake.Rules{Rebuild: true, Force: true}
		rows := func(table string, n int) load { return newLoad(assets.Append, table, fmt.Sprintf("FROM range(%d)", n)) }
		w.changes(rows("t", 53).of("first"), 53, 0, 0)
		w.refuses(rows("t", 0).with(refresh), "leave t empty: it has 53 rows", "--force")
		w.holds("SELECT count(*) FROM lake.t", "53")

		// It loads an input that the old table had, and the new table knows only that one.
		w.changes(rows("t", 2).of("second"), 2, 0, 0)
		again := rows("t", 2).of("second").with(refresh)
		w.changes(again, 2, 0, 55)
		w.changes(rows("t", 2).of("second"), 0, 0, 0)
		w.changes(rows("t", 53).of("first"), 53, 0, 0)
		again.Origin.Attempt++
		w.write(again)
		w.changes(rows("t", 0).with(forced), 0, 0, 55)

		w.changes(rows("t", 1).in("a").with(refresh), 1, 0, 0)
		w.changes(rows("t", 2).in("a").with(refresh), 2, 0, 1)
		w.changes(rows("t", 3).in("b"), 3, 0, 0)
		w.refuses(rows("t", 1).in("a").with(refresh), "discard 3 rows in 1 other partition")
		w.changes(rows("t", 1).in("a").with(forced), 1, 0, 5)
	})
}

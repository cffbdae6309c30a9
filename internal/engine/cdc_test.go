package engine_test

import (
	"cmp"
	"fmt"
	mathrand "math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/cdc"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/engine/batches"
	"github.com/millrace/millrace/internal/testenv"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
)

func TestSeveralTablesShareOneCommit(t *testing.T) {
	onBothCatalogs(t, func(t *testing.T, lake option) {
		f, l := setUp(t, lake), newChangeLog(t)
		orders, lines, odd := sourceTable("public.orders", "status VARCHAR"), sourceTable("public.lines", "order_id INTEGER"), sourceTable(`it's.../a "b"`)
		first := f.run(eachTable("raw.{table}", assets.Merge, l.copy(orders, []any{1, "new"}).copy(lines).copy(odd, []any{7}).batch()))
		if len(first.Commits) != 3 || first.Commits[0].Snapshot != first.Commits[2].Snapshot {
			t.Fatalf("the copy made the commits %v", first.Commits)
		}
		f.hasRows(`FROM raw."../a ""b"""`, "7")
		if !strings.Contains(string(first.Value), `"source":"public.orders","rows":1,"written":{"inserted":1`) {
			t.Errorf("the result is %s", first.Value)
		}

		// A test sees every table, and its failure leaves all as they were.
		tested := func(given ...batches.Batch) engine.Request {
			request := eachTable("raw.{table}", assets.Merge, given...)
			request.Managed.Tests = []engine.Test{{DataTest: assets.DataTest{Type: "relationships", Columns: []string{"order_id"}}}}
			to := &request.Managed.Tests[0].To
			to.Asset, to.Name = table("raw.orders"), "id"
			return request
		}
		orphan := l.add(cdc.Update, orders, 1, "paid").add(cdc.Insert, lines, 1, 2).add(cdc.Update, odd, 7).batch()
		f.fails(tested(orphan), "public.lines: the data test relationships")
		f.hasRows("FROM raw.orders", "1:new")
		parent := l.add(cdc.Insert, orders, 2, "new").batch()
		request := tested(orphan, parent)
		for request.Attempt = 1; request.Attempt < 3; request.Attempt++ {
			result := f.run(request)
			var got []string
			for _, table := range result.Tables {
				got = append(got, fmt.Sprint(table.Source, table.Changed, table.Rows))
			}
			if want := `public.orderstrue {1 1 0 0 0}|public.linestrue {1 0 0 0 0}|it's.../a "b"false {0 0 0 0 0}`; strings.Join(got, "|") != want || len(result.Commits) != 2 {
				t.Errorf("attempt %d reports %q and %v", request.Attempt, got, result.Commits)
			}
		}
		f.hasRows("SELECT count(*) FROM ducklake.main.snapshots() WHERE commit_extra_info ->> 'run' = '"+request.RunID+"'", "1")
		f.check(f.ReadCatalog(t.Context(), "main", func(c *catalog.Catalog) error {
			snapshots, _, err := c.Snapshots(t.Context(), catalog.Table{Schema: "raw", Name: "lines"})
			last := testenv.Must(c.LastWrites(t.Context()))[catalog.Table{Schema: "raw", Name: `../a "b"`}]
			if *snapshots[0].Rows != (jobs.Rows{Inserted: 1}) || last.Run != request.RunID || last.Source != odd.String() || !slices.Equal(last.Shape.Keys, odd.Key) {
				t.Errorf("the catalog has %+v and %+v", snapshots[0].Rows, last)
			}
			return err
		}))

		// A restore has one table forget its batches, and only that takes them again.
		f.run(eachTable("raw.{table}", assets.Merge, l.add(cdc.Update, orders, 1, "sent").batch()))
		restore := script("")
		restore.Restore = &engine.Restore{Table: table("raw.lines"), Before: request.RunID}
		f.run(restore)
		f.hasRows("FROM raw.lines", "")
		f.run(tested(orphan, parent))
		f.hasRows("FROM raw.orders UNION ALL FROM raw.lines", "1:2 1:sent 2:new")

		// An insert that comes again in another batch, or whose key a row has by hand, is merged.
		f.run(script("INSERT INTO ducklake.main.raw.orders VALUES (10, 'by hand')"))
		f.run(eachTable("raw.{table}", assets.Merge, l.add(cdc.Insert, orders, 10, "new").add(cdc.Insert, orders, 11, "new").batch()))
		f.run(eachTable("raw.{table}", assets.Merge, l.add(cdc.Insert, orders, 11, "new").batch()))
		f.run(eachTable("raw.{table}", assets.Merge, l.add(cdc.Insert, orders, 100, "new").batch()))
		f.hasRows("FROM raw.orders WHERE id > 2", "100:new 10:new 11:new")

		// A write that changes no table leaves its receipts all the same.
		same := l.add(cdc.Update, orders, 1, "sent").add(cdc.Update, lines, 1, 2).batch()
		if first, again := f.run(tested(same)), f.run(tested(same)); len(first.Commits) > 0 || first.Tables[1].AlreadyLoaded || !again.Tables[1].AlreadyLoaded {
			t.Errorf("the same rows gave %+v, and then %+v", first, again)
		}
	})
}

func TestAnAttemptThatWasGivenUpWritesNoneOfItsTables(t *testing.T) {
	onBothCatalogs(t, func(t *testing.T, lake option) {
		f, l := setUp(t, lake), newChangeLog(t)
		orders, lines := sourceTable("public.orders"), sourceTable("public.lines")
		f.run(eachTable("raw.{table}", assets.Merge, l.copy(orders).copy(lines).batch()))
		first, both, other := l.add(cdc.Insert, orders, 1).batch(), l.add(cdc.Insert, orders, 2).add(cdc.Insert, lines, 2).batch(), l.add(cdc.Insert, lines, 3).batch()

		// After a lost worker, the next attempt has the first batch alone.
		request := eachTable("raw.{table}", assets.Merge, first)
		request.Attempt = 3
		f.run(request)
		for request.Attempt = 1; request.Attempt < 3; request.Attempt++ {
			for _, second := range []batches.Batch{both, other} {
				request.Events = &batches.Events{Changes: true, Batches: []batches.Batch{first, second}}
				if _, err := f.Run(t.Context(), request); err == nil || !strings.Contains(err.Error(), "attempt 3 of this run") {
					t.Errorf("attempt %d gave %v", request.Attempt, err)
				}
			}
		}
		f.hasRows("FROM raw.orders UNION ALL FROM raw.lines", "1")
	})
}

func TestEachTableTakesABatchOnceAfterALostReportASkipOrPruning(t *testing.T) {
	t.Parallel()
	f, l := setUp(t), newChangeLog(t)
	orders, lines := sourceTable("public.orders"), sourceTable("public.lines")
	all := []batches.Batch{l.copy(orders).copy(lines).batch()}
	for id := range 4 {
		all = append(all, l.add(cdc.Insert, orders, id).add(cdc.Insert, lines, id).batch())
	}
	lost := eachTable("log.{table}", assets.Append, all[:3]...)
	f.run(lost)
	lost.Attempt, lost.Events = 2, &batches.Events{Changes: true, Batches: all[:1]}
	f.run(lost)
	f.run(eachTable("log.{table}", assets.Append, all[1]))

	expired := catalog.ExpiredRun{ID: lost.RunID, Batches: []string{all[0].Identity()}}
	f.check(f.ReadCatalog(t.Context(), "main", func(c *catalog.Catalog) error { return c.PruneReceipts(t.Context(), []catalog.ExpiredRun{expired}) }))
	for _, i := range []int{2, 4, 3, 3} {
		f.run(eachTable("log.{table}", assets.Append, all[i]))
	}
	f.hasRows("SELECT id FROM log.orders UNION ALL SELECT id FROM log.lines", "0 0 1 1 2 2 3 3")
}

func TestATableIsNeverGivenAnothersRows(t *testing.T) {
	t.Parallel()
	f, l := setUp(t), newChangeLog(t)
	ours, theirs := sourceTable("eu.orders"), sourceTable("us.Orders")
	both := l.copy(ours, []any{1}).copy(theirs, []any{2}).batch()
	f.fails(eachTable("raw.{table}", assets.Merge, both), "eu.orders and us.Orders", "{schema}")
	f.run(eachTable("{schema}.{table}", assets.Merge, both))
	f.hasRows("FROM eu.orders UNION ALL FROM us.orders", "1 2")
	f.fails(eachTable("eu.{table}", assets.Merge, l.copy(theirs).batch()), "holds the rows of eu.orders", "exclude_tables")
	f.fails(eachTable("past.{table}", assets.History, l.copy(ours).copy(sourceTable("eu.orders_current")).batch()), "orders_current")

	f.run(script("CREATE TABLE ducklake.main.orders AS SELECT 5 AS id; DROP TABLE ducklake.main.us.orders"))
	f.fails(eachTable("{table}", assets.Merge, l.copy(ours).batch()), "not from CDC", "exclude_tables")
	f.fails(eachTable("{schema}.{table}", assets.Merge, l.add(cdc.Insert, ours, 3).add(cdc.Insert, theirs, 3).batch()), "--table us.Orders")
	f.fails(following("eu.{table}", assets.Merge, "SELECT id + 1 AS n FROM trigger_events", []batches.Batch{l.copy(ours).batch()}), "eu.orders: the query does not pass on id")
	// The batch was read before the script was edited to mirror one table.
	f.run(following("eu.orders", assets.Merge, "FROM trigger_events", []batches.Batch{l.add(cdc.Insert, theirs, 4).batch()}, "id"))
	f.hasRows("FROM orders UNION ALL FROM eu.orders", "1 5")

	f.run(eachTable("kept.{table}", assets.Merge, l.copy(ours).copy(sourceTable("eu.orders_current")).batch()))
	f.fails(eachTable("kept.{table}", assets.History, l.copy(ours).batch()), "rename or drop kept.orders_current")
	f.run(script(`DROP TABLE ducklake.main.kept.orders_current`))
	f.run(eachTable("kept.{table}", assets.History, l.copy(ours, []any{6}).batch()))
	f.hasRows(`SELECT id FROM kept.orders_current`, "6")
}

func TestARunNamesEachChangedColumnOnce(t *testing.T) {
	t.Parallel()
	f, l := setUp(t), newChangeLog(t)
	f.run(eachTable("log.{table}", assets.Append, l.copy(sourceTable("public.t", "gone INTEGER")).batch()))
	narrow := sourceTable("public.t")
	result := f.run(eachTable("log.{table}", assets.Append, l.copy(narrow, []any{1}).batch(), l.add(cdc.Insert, narrow, 2).batch()))
	if filled := result.Tables[0].Drift.Filled; len(filled) != 1 {
		t.Errorf("the missing columns are %v", filled)
	}
}

// randomSource makes random changes to some tables, and knows their rows.
type randomSource struct {
	*changeLog
	*mathrand.Rand
	tables []cdc.Table
	rows   []map[int]map[string]any
}

func (s *randomSource) values(i, id int) (values []any) {
	for _, column := range s.tables[i].Columns {
		values = append(values, s.rows[i][id][column.Name])
	}
	return values
}

func (s *randomSource) copyTable(i int) {
	var rows [][]any
	for id := range s.rows[i] {
		rows = append(rows, s.values(i, id))
	}
	s.copy(s.tables[i], rows...)
}

func (s *randomSource) alter(i int) {
	table, value := &s.tables[i], strconv.Itoa(s.IntN(100))
	if at := table.Index("extra"); at >= 0 {
		table.Columns = table.Columns[:at:at]
	} else {
		table.Columns = append(table.Columns, cdc.Column{Name: "extra", Type: "INTEGER", Before: &value})
	}
	for _, row := range s.rows[i] {
		row["extra"] = value
	}
	s.declare(*table)
}

func (s *randomSource) change(i int) {
	id := s.IntN(6)
	row, amount := s.rows[i][id], fmt.Sprint(s.IntN(9), []string{"", ".5", ".25", ".125"}[s.IntN(1+min(s.lsn/20, 3))])
	switch choice := s.IntN(30); {
	case choice == 0:
		clear(s.rows[i])
		s.add(cdc.Truncate, s.tables[i])
	case row == nil:
		s.rows[i][id] = map[string]any{"id": id, "body": s.lsn, "amount": amount, "extra": s.lsn}
		s.add(cdc.Insert, s.tables[i], s.values(i, id)...)
	case choice < 8:
		delete(s.rows[i], id)
		s.add(cdc.Delete, s.tables[i], id)
	default:
		row["amount"] = amount
		values := s.values(i, id)
		values[1] = toasted{}
		s.add(cdc.Update, s.tables[i], values...)
	}
}

func (s *randomSource) nextBatch() batches.Batch {
	switch i := s.IntN(len(s.tables)); s.IntN(4) {
	case 0:
		s.copyTable(i)
	case 1:
		s.alter(i)
	}
	for range 1 + s.IntN(12) {
		if s.change(s.IntN(len(s.tables))); s.IntN(8) == 0 {
			s.endPart()
		}
	}
	return s.batch()
}

func TestTablesDoNotDependOnHowTheirChangesAreBatched(t *testing.T) {
	t.Parallel()
	seeds, count := uint64(1), 7
	if testenv.Long() {
		seeds, count = 8, 20
	}
	for seed := range seeds {
		f, s := setUp(t), &randomSource{changeLog: newChangeLog(t), Rand: mathrand.New(mathrand.NewPCG(seed, 1))}
		for i := range 2 {
			s.tables, s.rows = append(s.tables, sourceTable(fmt.Sprint("public.t", i), "body VARCHAR", "amount DECIMAL")), append(s.rows, map[int]map[string]any{})
			s.copyTable(i)
		}
		all := []batches.Batch{s.batch()}
		for range count {
			all = append(all, s.nextBatch())
		}
		for _, strategy := range []assets.Strategy{assets.Merge, assets.History, assets.Append} {
			for _, size := range []int{1, 5} {
				for some := range slices.Chunk(all, size) {
					f.run(eachTable(fmt.Sprintf("%s%d.{table}", strategy, size), strategy, some...))
				}
			}
			for i := range s.tables {
				// A value that is replaced within a run needs no scale.
				const rows = "SELECT * REPLACE (amount::DOUBLE AS amount) FROM %s%d.t%d"
				f.hasRows(fmt.Sprintf(rows, strategy, 5, i), f.rowsOf(fmt.Sprintf(rows, strategy, 1, i)))
			}
		}
		for i, table := range s.tables {
			want := []string{"SELECT NULL WHERE false"}
			for id := range s.rows[i] {
				values := s.values(i, id)
				want = append(want, fmt.Sprintf("SELECT concat_ws(':', %v, %v, %v::DOUBLE, %v)", id, values[1], values[2], append(values, "NULL")[3]))
			}
			columns := "id, body, amount::DOUBLE" + strings.Repeat(", extra", len(table.Columns)-3)
			f.hasRows(fmt.Sprintf("SELECT %s FROM merge5.t%d", columns, i), f.rowsOf(strings.Join(want, " UNION ALL ")))
		}

		// A change that comes again in another batch is left out of each table.
		again, before := all[len(all)-1], f.rowsOf("SELECT count(*) FROM append5.t0 WHERE _op <> 'copy'")
		again.Stamp = "again"
		f.run(eachTable("append5.{table}", assets.Append, again))
		f.hasRows("SELECT count(*) FROM append5.t0 WHERE _op <> 'copy'", before)
	}
}

func TestALaterChangeOrCopyGetsAMirrorPastAValueThatDoesNotFit(t *testing.T) {
	t.Parallel()
	f, l := setUp(t), newChangeLog(t)
	l.oneTable = true
	before, after := sourceTable("public.t", "n DECIMAL(4,1)", "day DATE"), sourceTable("public.t", "n DECIMAL(4,1)", "day DATE", "note VARCHAR x")
	given := []batches.Batch{l.copy(before, []any{1, "NaN", "never"}).batch(), l.add(cdc.Insert, before, 2, "NaN", "never").batch()}
	const query = "FROM trigger_events WHERE day > '2000-01-01'"
	f.fails(following("t", assets.Merge, query, given, "id"), "never")
	given = append(given, l.add(cdc.Update, after, 1, 1.5, "2026-01-01", "y").add(cdc.Delete, after, 2).batch())
	f.run(following("t", assets.Merge, query, given, "id"))
	f.hasRows("FROM t", "1:1.5:2026-01-01:y")

	given = []batches.Batch{l.copy(before, []any{1, 1}).batch(), l.add(cdc.Update, before, 1, "NaN").batch()}
	f.run(following("past", assets.History, "FROM trigger_events", given[:1], "id"))
	f.fails(following("past", assets.History, "FROM trigger_events", given[1:], "id"), "NaN")
	f.run(following("past", assets.History, "FROM trigger_events", []batches.Batch{given[1], l.copy(before, []any{1, 2}).batch()}, "id"))
	f.hasRows("SELECT n, is_current FROM past", "1.0:false 2.0:true")
}

func TestANumberOfNoDeclaredScaleIsNeverRounded(t *testing.T) {
	t.Parallel()
	f, l := setUp(t), newChangeLog(t)
	l.oneTable = true
	texts := sourceTable("public.t", "total VARCHAR", "parts VARCHAR[]", "price VARCHAR")
	numbers := sourceTable("public.t", "total DECIMAL", "parts DECIMAL[]", "price MONEY(2)")
	each := func(b batches.Batch, want map[string]string) {
		t.Helper()
		for name, strategy := range map[string]assets.Strategy{"plain": assets.Merge, "past": assets.History, "log": assets.Append} {
			keys := []string{"id"}
			if strategy == assets.Append {
				keys = nil
			}
			f.run(following(name, strategy, "FROM trigger_events", []batches.Batch{b}, keys...))
			f.hasRows("SELECT DISTINCT total, parts, price FROM "+name, cmp.Or(want[name], want["plain"]))
		}
	}
	// A table keeps its text until it is copied again.
	first, second := []any{1, "999.50", `["0.5",null]`, "-1.234,50 €"}, []any{2, "1100.5", `["1"]`, "($0.07)"}
	each(l.copy(texts, first).batch(), map[string]string{"plain": "999.50:[0.5, NULL]:-1.234,50 €"})
	each(l.add(cdc.Insert, numbers, second...).batch(), map[string]string{"plain": "1100.5:[1]:($0.07) 999.50:[0.5, NULL]:-1.234,50 €"})
	each(l.copy(numbers, first, second).batch(), map[string]string{"plain": "1100.5:[1.0]:-0.07 999.5:[0.5, NULL]:-1234.50"})
	f.hasRows("SELECT count(*), max(total) FROM past", "2:1100.5")
	each(l.add(cdc.Insert, numbers, 3, "0.001"+strings.Repeat("0", 60), `["0.25"]`).batch(),
		map[string]string{"plain": "0.001:[0.25] 1100.500:[1.00]:-0.07 999.500:[0.50, NULL]:-1234.50"})
	f.hasRows("SELECT string_agg(column_name) FROM (DESCRIBE plain)", "id,total,parts,price")

	insert := func(target, query string, values ...string) engine.Request {
		for i, value := range values {
			l.add(cdc.Insert, numbers, 10+i, value)
		}
		return following(target, assets.Merge, query, []batches.Batch{l.batch()}, "id")
	}
	huge, tiny := "1"+strings.Repeat("0", 38), "0."+strings.Repeat("0", 35)+"1"
	for _, values := range [][]string{{huge}, {"NaN"}, {"-Infinity"}, {tiny}, {"12345", tiny}} {
		f.fails(insert("plain", "FROM trigger_events", values...), `"total" holds `+values[len(values)-1], "38 digits", "VARCHAR or DOUBLE")
	}
	const cast = "SELECT id, total::VARCHAR AS total, TRY_CAST(total AS INTEGER) AS whole FROM trigger_events"
	f.run(following("cast", assets.Merge, cast, []batches.Batch{l.copy(numbers, []any{1, huge}).batch()}, "id"))
	f.run(insert("cast", cast, "NaN", "2.0"))
	f.hasRows(`FROM "cast"`, "10:NaN 11:2.0:2 1:"+huge)

	// Columns of different scales meet without rounding, in the mirror's query and in a reader's.
	prices := sourceTable("public.t", "sale DECIMAL", "list DECIMAL")
	price := func(b batches.Batch) {
		f.run(following("prices", assets.Merge, "SELECT *, coalesce(sale, list, 0.5) AS price FROM trigger_events", []batches.Batch{b}, "id"))
	}
	price(l.copy(prices, []any{1, 2, 3}, []any{2}).batch())
	price(l.add(cdc.Insert, prices, 3, nil, "1.25").batch())
	f.hasRows("SELECT id, price, coalesce(sale, list) FROM prices", "1:2.00:2.00 2:0.50 3:1.25:1.25")
	long := strings.Repeat("7", 30)
	price(l.add(cdc.Update, prices, 1, nil, long).batch())
	price(l.add(cdc.Update, prices, 2, nil, "0.125").batch())
	f.hasRows("SELECT id, list, price = list FROM prices", "1:"+long+".000:true 2:0.125:true 3:1.250:true")

	// A key may be such a number too.
	numbers.Columns[0].Type = cdc.AnyDecimal
	f.run(following("keyed", assets.Merge, "SELECT id FROM trigger_events", []batches.Batch{l.copy(numbers, []any{1}, []any{"2.5"}).batch()}, "id"))
	f.run(following("keyed", assets.Merge, "SELECT id FROM trigger_events", []batches.Batch{l.add(cdc.Delete, numbers, "2.5").add(cdc.Insert, numbers, "2.51").batch()}, "id"))
	f.hasRows("FROM keyed", "1.00 2.51")
}

// BenchmarkChangesOfManyTables is one run of a backlog.
func BenchmarkChangesOfManyTables(b *testing.B) {
	for _, count := range []int{1, 200} {
		for _, op := range []string{cdc.Insert, cdc.Update} {
			b.Run(fmt.Sprint(count, "/", op), func(b *testing.B) {
				f, l, tables, id := setUp(b), newChangeLog(b), make([]cdc.Table, count), 0
				for i := range tables {
					tables[i] = sourceTable(fmt.Sprint("public.t", i), "customer INTEGER", "status VARCHAR", "amount DECIMAL(12,2)", "placed_at TIMESTAMPTZ")
					l.copy(tables[i], []any{-1})
				}
				f.run(eachTable("raw.{table}", assets.Merge, l.batch()))
				for round := 0; b.Loop(); round++ {
					b.StopTimer()
					if op == cdc.Update {
						id = 0
					}
					given := make([]batches.Batch, 20)
					for i := range given {
						for range 10_000 {
							id++
							l.add(op, tables[id/50%count], id, round, "paid", "12.50", "2026-01-01 00:00:00+00")
						}
						given[i] = l.batch()
					}
					b.StartTimer()
					f.run(eachTable("raw.{table}", assets.Merge, given...))
				}
			})
		}
	}
}

package lake_test

import (
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/catalog/provenance"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/lake"
	"github.com/millrace/millrace/pkg/triggers"
)

// by gives a load the provenance of a script, which has partitions if a grain is given.
func (l load) by(script string, grain ...string) load {
	var p *assets.Partitioned
	if len(grain) > 0 {
		p = &assets.Partitioned{Kind: grain[0]}
	}
	l.Provenance = &provenance.Record{Script: script, Partition: l.Partition, Shape: provenance.ShapeOf(assets.Materialize{Strategy: l.Strategy, Keys: l.Keys}, p)}
	return l
}

func (w *writer) conflicts(l load, want string) {
	w.t.Helper()
	before := w.snapshots()
	if _, err := w.try(l); !errors.Is(err, diagnostic.TableConflict) || !strings.Contains(err.Error(), want) || w.snapshots() != before {
		w.t.Errorf("%s: error = %v, want a conflict with %q that changes nothing", l.query, err, want)
	}
}

func (w *writer) rename(origin lake.Origin, from, to lake.Table) {
	w.t.Helper()
	_, err := w.Rename(w.t.Context(), w.conn, origin, from, to)
	check(w.t, err)
}

func anotherRun() lake.Origin { return lake.Origin{Run: rand.Text(), Attempt: 1} }

func TestAWriteRefusesAnEditThatChangesTheMeaningOfItsRows(t *testing.T) {
	onBothCatalogs(t, func(s site) {
		w := s.writer()
		const row = "SELECT 1 AS a, 2 AS b"
		refresh, forced := lake.Rules{Rebuild: true}, lake.Rules{Rebuild: true, Force: true}

		// The table has no provenance, as one of version 0.1.
		w.write(newLoad(assets.History, "h", row, "a"))
		plain := newLoad(assets.Replace, "h", row).by("h")
		w.conflicts(plain, "--full-refresh --force")
		w.refuses(plain.with(refresh), "discard the history")
		w.write(plain.with(forced))
		w.holds("SELECT count(*) FROM duckdb_views() WHERE view_name = 'h_current'", "0")

		w.write(newLoad(assets.Merge, "k", row, "a").by("k"))
		w.write(newLoad(assets.Append, "k", row).by("k"))
		w.conflicts(newLoad(assets.Merge, "k", row, "b").by("k"), "was merged by key=a")
		w.write(newLoad(assets.Replace, "k", row).by("k"))
		w.write(newLoad(assets.Merge, "k", row, "b").by("k"))

		w.write(newLoad(assets.Replace, "p", row).in("2026-01-31"))
		month := newLoad(assets.Replace, "p", row).in("2026-05").by("p", "monthly")
		w.conflicts(month, "has partitions such as 2026-01-31")
		w.write(newLoad(assets.Replace, "p", row).in("2026-02-01").by("p", "daily"))
		w.conflicts(month, "is partitioned daily")
		w.changes(month.with(refresh), 1, 0, 2)
		w.write(newLoad(assets.Replace, "p", row).in("2026-01").by("p", "monthly"))
		last, err := w.attached.Catalog.LastWrites(t.Context())
		check(t, err)
		if span := last[month.Table].Discarded; span.From.Day() != 31 || span.To.Day() != 2 {
			t.Errorf("the discarded partitions cover %v", span)
		}

		const dated = "SELECT DATE '2026-03-04' AS day, TIMESTAMPTZ '2026-04-01 00:00:00Z' AS seen, DATE '0001-01-01' AS never, [now()] AS times"
		w.write(newLoad(assets.Replace, "whole", dated).by("whole"))
		empty := newLoad(assets.Replace, "whole", dated+" WHERE false").in("2026-05").by("whole", "monthly")
		w.refuses(empty.with(refresh), "empty")
		w.write(empty.with(lake.Rules{Rebuild: true, CanBackfill: true}))
		last, err = w.attached.Catalog.LastWrites(t.Context())
		if from := last[empty.Table].Discarded.From; err != nil || from.Format(time.DateOnly) != "2026-03-04" {
			t.Errorf("the discarded rows began at %v (%v)", from, err)
		}
	})
}

func TestATableThatGainsKeysKeepsTheLatestRowOfEach(t *testing.T) {
	onBothCatalogs(t, func(s site) {
		w := s.writer()
		for _, table := range []string{"last", "ordered", "versions"} {
			w.write(newLoad(assets.Append, table, "FROM (VALUES (1, 9), (2, 1)) v(id, n)").by(table))
			w.write(newLoad(assets.Append, table, "FROM (VALUES (1, 5), (2, 2)) v(id, n)").by(table))
		}
		const row = "SELECT 2 AS id, 3 AS n"
		w.changes(newLoad(assets.Merge, "last", row, "id").by("last"), 0, 1, 2)
		w.holds("FROM lake.last", "1,5 2,3")
		w.write(newLoad(assets.Merge, "ordered", row, "id").by("ordered").with(lake.Rules{OrderBy: "n"}))
		w.holds("FROM lake.ordered", "1,9 2,3")
		w.write(newLoad(assets.History, "versions", row, "id").by("versions"))
		w.holds("SELECT id, n, is_current FROM lake.versions", "1,5,true 1,9,false 2,1,false 2,2,false 2,3,true")

		for _, day := range []string{"2026-01-01", "2026-01-01", "2026-01-02"} {
			w.write(newLoad(assets.Append, "days", row).in(day).by("days", "daily"))
		}
		w.changes(newLoad(assets.Merge, "days", row, "id").in("2026-01-02").by("days", "daily"), 0, 0, 1)

		// Nothing ranks the differing rows of one load, or those without a key.
		w.write(newLoad(assets.Append, "unranked", "FROM (VALUES (1, 1), (1, 2), (3, 0), (3, 0), (4, 1), (NULL, 1)) v(id, n)").by("unranked"))
		w.write(newLoad(assets.Append, "unranked", "FROM (VALUES (4, 2), (NULL, 2)) v(id, n)").by("unranked"))
		w.changes(newLoad(assets.Merge, "unranked", row+", 0 AS added", "id").by("unranked").with(lake.Rules{OnSchemaChange: "add"}), 1, 0, 2)
		w.holds("SELECT coalesce(id, 9), n FROM lake.unranked", "1,1 1,2 2,3 3,0 4,2 9,1 9,2")
		// Any later merge tries again.
		w.write(newLoad(assets.Merge, "unranked", row+", 0 AS added", "id").by("unranked").with(lake.Rules{OrderBy: "n"}))
		w.holds("SELECT coalesce(id, 9), n FROM lake.unranked", "1,2 2,3 3,0 4,2 9,1 9,2")

		w.write(newLoad(assets.Append, "own", "SELECT 1 AS rowid FROM range(2)").by("own"))
		w.conflicts(newLoad(assets.Merge, "own", "SELECT 2 AS rowid", "rowid").by("own"), "has a key in several rows")
	})
}

func TestARenamedTableKeepsAllThatItHasTaken(t *testing.T) {
	onBothCatalogs(t, func(s site) {
		w := s.writer()
		c := w.attached.Catalog
		batch := func(table lake.Table, n int64) load {
			l := newLoad(assets.History, "", fmt.Sprintf("SELECT %d AS id", n), "id").of(fmt.Sprint("batch ", n)).by("script")
			l.Table, l.Ranges = table, []triggers.Range{triggers.Position{History: "log", Offset: n}.Range()}
			_, err := w.LoadedRanges(t.Context(), &l.Write)
			check(t, err)
			return l
		}
		names := []lake.Table{{Schema: "main", Name: "a"}, {Schema: "main", Name: `it's "b"`}, {Schema: "raw", Name: "c"}, {Schema: "main", Name: "a"}}
		w.write(batch(names[0], 0))
		second := batch(names[0], 1)
		w.write(second)
		for i, to := range names[1:] {
			from, origin := names[i], anotherRun()
			version, err := c.Version(t.Context(), from, 1<<40)
			check(t, err)
			w.rename(origin, from, to)
			w.rename(origin, from, to)
			first, err := c.FirstName(t.Context(), to)
			if after, _ := c.Version(t.Context(), to, 1<<40); err != nil || first != names[0] || after != version {
				t.Errorf("readers know %s as %s@%d, and knew it at %d (%v)", to, first, after, version, err)
			}
			again := batch(to, 1)
			if taken, _ := w.LoadedRanges(t.Context(), &again.Write); len(taken) == 0 || !w.write(again).AlreadyLoaded {
				t.Errorf("%s has forgotten its input, or its positions %v", to, taken)
			}
			w.conflicts(batch(from, 9), "the rows that this script has loaded are in "+to.String())
			w.changes(batch(to, int64(i)+2), 1, 0, 0)
			w.holds("SELECT count(*) FROM "+catalog.Identifier("lake", to.Schema, to.Current().Name), fmt.Sprint(i+3))
			w.holds("SELECT count(*) FROM duckdb_views() WHERE view_name LIKE '%\\_current' ESCAPE '\\'", "1")
			snapshots, _, err := c.Snapshots(t.Context(), to)
			if writes := slices.DeleteFunc(slices.Clone(snapshots), func(s catalog.Snapshot) bool { return s.Rows == nil }); len(writes) != i+3 || snapshots[1].Changes[0] != "renamed" {
				t.Errorf("%s lists the snapshots %+v (%v)", to, snapshots, err)
			}
		}
		w.rename(anotherRun(), names[0], names[2])
		_, err := w.Restore(t.Context(), w.conn, anotherRun(), names[2], second.Origin.Run)
		check(t, err)
		w.holds("SELECT id FROM lake.raw.c", "0")

		w.exec("CREATE TABLE lake.other AS SELECT 1")
		for want, from := range map[string]lake.Table{"there is a table main.other already": names[2], "there is no table main.a": names[0]} {
			if _, err := w.Rename(t.Context(), w.conn, anotherRun(), from, lake.Table{Schema: "main", Name: "other"}); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want %q", err, want)
			}
		}
	})
}

func TestARenameAndAWriteThatOverlapLoseNothing(t *testing.T) {
	t.Parallel()
	s := newSite(t, true)
	w, other := s.writer(), s.writer()
	names := []lake.Table{{Schema: "main", Name: "a"}, {Schema: "raw", Name: "a"}, {Schema: "raw", Name: "b"}}
	row := func(table lake.Table, n int) load {
		l := newLoad(assets.Append, "", fmt.Sprintf("SELECT %d AS n", n)).by("script")
		l.Table = table
		return l
	}
	w.write(row(names[0], 1))
	w.once(func() { other.write(row(names[0], 2)) })
	w.rename(anotherRun(), names[0], names[1])
	w.once(func() { other.rename(anotherRun(), names[1], names[2]) })
	if _, err := w.try(row(names[1], 3)); !errors.Is(err, diagnostic.TableConflict) {
		t.Errorf("the write to the old name gave %v", err)
	}
	w.holds("FROM lake.raw.b", "1 2")
	w.holds("SELECT table_name FROM duckdb_tables() WHERE database_name = 'lake'", "b")
}

func TestDropsEmptyingsRestoresAndRenamesAreFoundInTheCatalog(t *testing.T) {
	onBothCatalogs(t, func(s site) {
		w := s.writer()
		first, second := newLoad(assets.Append, "t", "FROM range(3)"), newLoad(assets.Append, "t", "FROM range(2)")
		w.write(first)
		w.write(second)
		w.write(newLoad(assets.Append, "t", "FROM range(4)").with(lake.Rules{Rebuild: true}))
		_, _, err := w.restore(second.Origin.Run)
		check(t, err)
		w.exec("DELETE FROM lake.t WHERE range = 0; DELETE FROM lake.t; CREATE TABLE lake.mine AS SELECT 1; DROP TABLE lake.mine")
		w.rename(anotherRun(), first.Table, lake.Table{Schema: "raw", Name: "u"})
		w.exec("DROP TABLE lake.raw.u")
		found, err := w.attached.Catalog.Interventions(t.Context(), 0, 100)
		check(t, err)
		want := []catalog.Intervention{
			{Table: first.Table, Snapshot: 4, RestoredTo: 1, FirstRun: second.Origin.Run},
			{Table: first.Table, Snapshot: 6, Emptied: true, FirstRun: first.Origin.Run},
			{Table: first.Table, Snapshot: 9, RenamedTo: lake.Table{Schema: "raw", Name: "u"}},
			{Table: lake.Table{Schema: "raw", Name: "u"}, Snapshot: 10, Dropped: true, FirstRun: first.Origin.Run},
		}
		if got, want := fmt.Sprintf("%+v", found), fmt.Sprintf("%+v", want); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	})
}

func TestAnAppendHasReloadedOnceItHasEveryPositionThatItLost(t *testing.T) {
	onBothCatalogs(t, func(s site) {
		w := s.writer()
		take := func(strategy assets.Strategy, table string, first, last int64, want bool) load {
			t.Helper()
			l := newLoad(strategy, table, fmt.Sprintf("FROM range(%d, %d)", first, last+1)).by(table)
			if l.Keys = []string{"range"}; first >= 0 {
				l.Ranges = []triggers.Range{{History: "log", Intervals: []triggers.Interval{{First: first, Last: last}}}}
			}
			_, err := w.LoadedRanges(t.Context(), &l.Write)
			check(t, err)
			w.write(l)
			if got, err := w.attached.Catalog.HasReloaded(t.Context(), l.Table, 0); err != nil || got != want {
				t.Errorf("after %d to %d, %s has reloaded: %v (%v)", first, last, table, got, err)
			}
			return l
		}
		take(assets.Append, "t", 0, 1, false)
		_, _, err := w.restore(take(assets.Append, "t", 2, 5, false).Origin.Run)
		check(t, err)
		take(assets.Append, "t", 6, 6, false)
		take(assets.Append, "t", 4, 5, false)
		take(assets.Append, "t", 2, 3, true)
		w.exec("DROP TABLE lake.t")
		take(assets.Append, "t", 1, 9, false)
		take(assets.Append, "t", 0, 0, true)

		take(assets.Merge, "keyed", 0, 1, false)
		take(assets.Append, "mixed", 0, 1, false)
		take(assets.Append, "mixed", -1, -1, false)
		w.exec("DROP TABLE lake.keyed; DROP TABLE lake.mixed")
		take(assets.Merge, "keyed", 0, 1, false)
		take(assets.Append, "mixed", 0, 1, false)
	})
}

func TestAMirrorThatIsCopiedAgainStaysTheSameTable(t *testing.T) {
	onBothCatalogs(t, func(s site) {
		w := s.writer()
		copied := func(query string) load {
			l := newLoad(assets.Merge, "t", query, "id").by("t")
			l.Mirror = &lake.Mirror{Copy: true}
			return l
		}
		const id = "SELECT table_id FROM ducklake_table_info('lake')"
		w.write(copied("SELECT 1 AS id"))
		before := w.text(id)
		w.changes(copied("SELECT 1 AS id"), 0, 0, 0)
		w.write(copied("SELECT 2 AS id"))
		w.holds(id, before)
		w.holds("FROM lake.t", "2")
	})
}

func TestAPartitionForgetsTheInputsThatAReplaceDiscarded(t *testing.T) {
	onBothCatalogs(t, func(s site) {
		w := s.writer()
		row := func(strategy assets.Strategy, partition, id string, aliases ...string) load {
			l := newLoad(strategy, "t", "SELECT "+id+" AS id").in(partition).by("t", "dynamic")
			l.Aliases = aliases
			return l
		}
		lacks := func(partition, want string) {
			t.Helper()
			asked := row(assets.Append, partition, "0")
			asked.Objects = []string{"a", "b"}
			objects, begun, err := w.Unloaded(t.Context(), asked.Write)
			if check(t, err); fmt.Sprint(objects, begun) != want {
				t.Errorf("%s lacks %v and has begun: %v, want %s", partition, objects, begun, want)
			}
		}
		for _, partition := range []string{"p", "q", "r"} {
			w.write(row(assets.Append, partition, "1", "a", "b").of("first"))
		}
		unchanged := row(assets.Append, "p", "2").of("none")
		unchanged.Loaded = true
		w.changes(unchanged, 0, 0, 0)
		w.write(row(assets.Replace, "p", "3", "b"))
		w.write(row(assets.Replace, "q", "3"))
		lacks("p", "[a] true")
		lacks("q", "[a b] false")
		lacks("r", "[] true")
		for range 2 {
			w.write(row(assets.Append, "p", "1").of("first"))
			w.write(row(assets.Append, "p", "2").of("none"))
			w.write(row(assets.Append, "r", "1").of("first"))
		}
		w.holds("SELECT count(*), sum(id) FROM lake.t", "5,10")
	})
}

package lake_test

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
	"github.com/millrace/millrace/pkg/lake"
)

var needsName = assets.DataTest{Type: "not_null", Columns: []string{"name"}}

// people is a load that sets aside up to three rows, and whose rows need a name.
func people(strategy assets.Strategy, table, values string) load {
	l := newLoad(strategy, table, "SELECT id, name::VARCHAR AS name FROM (VALUES "+values+") v(id, name)", "id").tested(needsName)
	l.Quarantine = &lake.Quarantine{Limit: assets.Quarantine{Rows: 3}}
	return l
}

// setsAside expects a write's counts, and one snapshot or none for the tables that it says it changed.
func (w *writer) setsAside(l load, want jobs.Rows, quarantineChanges bool) lake.Outcome {
	w.t.Helper()
	before, outcome := w.snapshots(), w.write(l)
	changed := outcome.Snapshot != 0 || outcome.QuarantineSnapshot != 0
	if outcome.Rows != want || (outcome.QuarantineSnapshot != 0) != quarantineChanges || outcome.Snapshot != 0 && quarantineChanges && outcome.Snapshot != outcome.QuarantineSnapshot {
		w.t.Errorf("%s: got %+v, want %+v", l.query, outcome, want)
	}
	w.holds("SELECT id - "+before+" FROM lake.current_snapshot()", map[bool]string{true: "1", false: "0"}[changed])
	return outcome
}

func TestEachStrategySetsBadRowsAsideOnce(t *testing.T) {
	onBothCatalogs(t, func(s site) {
		w := s.writer()
		for _, strategy := range []assets.Strategy{assets.Replace, assets.Append, assets.Merge, assets.History} {
			table := string(strategy)
			bad := "SELECT text FROM lake." + catalog.Identifier(table+"_quarantine")
			first := people(strategy, table, "(1, 'a'), (2, NULL), (2, NULL)").of("monday")
			done := w.setsAside(first, jobs.Rows{Inserted: 1, Quarantined: 2}, true)
			const twice = `{"id":2,"name":null} {"id":2,"name":null}`
			w.holds(bad, twice)
			w.holds(bad+" WHERE run = '"+first.Origin.Run+`' AND reason = 'column "name" has the value NULL, which fails the data test not_null(name)'`, twice)

			// A later attempt reports the commit, and another run finds the input loaded.
			first.Origin.Attempt++
			if again := w.write(first); again.Rows != done.Rows || again.QuarantineSnapshot != done.Snapshot {
				t.Errorf("%s: the retry gave %+v", strategy, again)
			}
			w.setsAside(people(strategy, table, "(1, 'a'), (2, NULL), (2, NULL)").of("monday"), jobs.Rows{}, false)
			forced, added := people(strategy, table, "(1, 'a'), (2, NULL), (2, NULL)").of("monday"), jobs.Rows{Quarantined: 2, AlreadyQuarantined: 2}
			if forced.Force = true; strategy == assets.Append {
				added.Inserted = 1
			}
			w.setsAside(forced, added, false)
			w.holds(bad, twice)
			w.refuses(people(strategy, table, "(3, 'c'), (4, NULL), (5, NULL), (6, NULL), (7, NULL)"), "4 of 5 rows are bad", "quarantine=3", "not_null(name)")
		}
		// A replace keeps only its own bad rows, and never empties its table for them.
		w.setsAside(people(assets.Replace, "replace", "(1, 'a'), (3, NULL)"), jobs.Rows{Quarantined: 1}, true)
		w.holds("SELECT text FROM lake.replace_quarantine", `{"id":3,"name":null}`)
		more := people(assets.Replace, "replace", "(1, 'a'), (3, NULL), (4, NULL)")
		first := w.setsAside(more, jobs.Rows{Quarantined: 2, AlreadyQuarantined: 1}, true)
		if more.Origin.Attempt++; w.write(more).Rows != first.Rows {
			t.Error("the retry of a replace gave other counts")
		}
		w.refuses(people(assets.Replace, "replace", "(1, NULL)"), "every row is bad", "--force")
		w.setsAside(people(assets.Replace, "replace", "(1, 'a')"), jobs.Rows{}, true)
		w.holds("FROM lake.replace_quarantine", "")
		rebuilt := people(assets.Append, "append", "(8, 'h'), (9, NULL)")
		rebuilt.Rebuild = true
		w.setsAside(rebuilt, jobs.Rows{Inserted: 1, Deleted: 2, Quarantined: 1}, true)
		w.holds("SELECT text FROM lake.append_quarantine", `{"id":9,"name":null}`)
	})
}

func TestAWriteOfBadRowsAloneLeavesItsTableUnchanged(t *testing.T) {
	onBothCatalogs(t, func(s site) {
		w := s.writer()
		unparsed := func(input, line string) load {
			l := people(assets.Append, "t", "(0, '')").of(input)
			l.Staged, l.Quarantine.Rejected = "", "SELECT 'too long' AS reason, 'x,y,z' AS text, 'a.csv' AS file, "+line+" AS line"
			return l
		}
		// With no columns there is no table to make.
		w.setsAside(unparsed("sunday", "2"), jobs.Rows{Quarantined: 1}, true)
		w.setsAside(unparsed("sunday", "2"), jobs.Rows{Quarantined: 1, AlreadyQuarantined: 1}, false)
		made := w.setsAside(people(assets.Append, "t", "(1, 'a')"), jobs.Rows{Inserted: 1}, false)
		for _, l := range []load{people(assets.Append, "t", "(2, NULL)").of("monday"), unparsed("tuesday", "3")} {
			first := w.setsAside(l, jobs.Rows{Quarantined: 1}, true)
			l.Origin.Attempt++
			again := w.write(l)
			if first.Snapshot != 0 || again.Snapshot != 0 || again.LastChange != made.Snapshot || again.Rows != first.Rows || again.QuarantineSnapshot != first.QuarantineSnapshot {
				t.Errorf("the write gave %+v, and its retry %+v", first, again)
			}
		}
		// A restore takes back the later bad rows, and remembers the inputs of the earlier ones.
		undone := people(assets.Append, "t", "(3, 'c'), (4, NULL)").of("friday")
		w.write(undone)
		restored, err := w.Restore(t.Context(), w.conn, lake.Origin{Run: "undo", Attempt: 1}, undone.Table, undone.Origin.Run)
		check(t, err)
		if restored.QuarantineSnapshot != restored.Snapshot || !w.write(people(assets.Append, "t", "(2, NULL)").of("monday")).AlreadyLoaded {
			t.Errorf("the restore gave %+v, or forgot an input", restored)
		}
		const kept = `x,y,z,2 x,y,z,3 {"id":2,"name":null},NULL`
		w.holds("SELECT text, line FROM lake.t_quarantine", kept)
		for _, to := range []lake.Table{{Schema: "main", Name: "u"}, {Schema: "old", Name: "v"}} {
			_, err = w.Rename(t.Context(), w.conn, lake.Origin{Run: "to " + to.Name, Attempt: 1}, undone.Table, to)
			check(t, err)
			w.holds("SELECT text, line FROM lake."+to.Quarantine().String(), kept)
			undone.Table = to
		}
		w.holds("SELECT table_name FROM ducklake_table_info('lake')", "v v_quarantine")
	})
}

func TestAFailedCommitSetsNoRowAside(t *testing.T) {
	t.Parallel()
	w := newSite(t, false).writer()
	w.write(people(assets.Append, "t", "(1, 'a')"))
	l, cutOff := people(assets.Append, "t", "(2, 'b'), (3, NULL)"), w.CutOff
	w.CutOff = func() (func() error, error) { return nil, context.Canceled }
	if _, err := w.try(l); !errors.Is(err, context.Canceled) {
		t.Fatalf("the write gave %v", err)
	}
	w.CutOff = cutOff
	w.refuses(people(assets.Append, "t", "(1, 'b'), (3, NULL)").tested(assets.DataTest{Type: "unique", Columns: []string{"id"}}), "unique(id)")
	w.holds("FROM lake.t_quarantine", "")
	l.Origin.Attempt++
	w.setsAside(l, jobs.Rows{Inserted: 1, Quarantined: 1}, true)
}

func TestWhichRowsAreBad(t *testing.T) {
	t.Parallel()
	w := newSite(t, false).writer()
	w.exec("CREATE TABLE lake.known AS SELECT 'DE' AS land; CREATE TABLE lake.t (id INTEGER, n INTEGER, size VARCHAR, land VARCHAR, boss INTEGER, note VARCHAR, big DECIMAL(38, 0))")
	l := newLoad(assets.Merge, "t", `SELECT *, NULL::VARCHAR AS note, if(id = 9, (10::HUGEINT ** 38)::HUGEINT + 10000000000000000000000000000000, 0) AS big FROM (VALUES
		(1, '1', 'S', 'DE', NULL), (2, 'x', 'S', 'DE', 1), (3, '3', 'XXL', 'DE', 1), (4, '4', 'S', 'FR', 1), (5, '5', NULL, NULL, 4), (6, '6', 'S', 'DE', 5),
		(7, '7', 'S', 'DE', 1), (7, 'y', 'S', 'DE', 1), (9, '9', 'S', 'DE', 1)) v(id, n, size, land, boss)`, "id").tested(
		assets.DataTest{Type: "relationships", Columns: []string{"boss"}, To: assets.Column{Name: "id"}},
		assets.DataTest{Type: "accepted_values", Columns: []string{"SIZE"}, Values: []string{"S"}},
		assets.DataTest{Type: "relationships", Columns: []string{"land"}, To: assets.Column{Name: "land"}},
		assets.DataTest{Type: "not_null", Columns: []string{"note"}, Warn: true},
	)
	l.Tests[0].SQL, l.Quarantine = `"lake"."main"."t"`, &lake.Quarantine{Limit: assets.Quarantine{Percent: 77}}
	w.refuses(l, "7 of 9 rows are bad", "quarantine=77%")
	l.Quarantine.Limit.Percent = 78
	w.setsAside(l, jobs.Rows{Inserted: 2, Quarantined: 7}, true)
	w.holds("SELECT id FROM lake.t", "1 7")
	w.holds(`SELECT text ->> 'id', regexp_extract(reason, '"(\w+)"', 1), regexp_extract(reason, 'not fit|accepted_values|relationships|38 digits') FROM lake.t_quarantine`,
		"2,n,not fit 3,size,accepted_values 4,land,relationships 5,boss,relationships 6,boss,relationships 7,n,not fit 9,big,38 digits")
}

func TestABadRowClosesNoKey(t *testing.T) {
	t.Parallel()
	w := newSite(t, false).writer()
	closing := func(values string) load {
		l := people(assets.History, "t", values).tested(assets.DataTest{Type: "not_null", Columns: []string{"id"}})
		l.CloseDeletes = true
		return l
	}
	w.write(closing("(1, 'a'), (2, 'b'), (3, 'c'), (4, 'd')"))
	keeps := func(l load, rows jobs.Rows, open int64, current string) {
		t.Helper()
		if outcome := w.write(l); outcome.Rows != rows || outcome.KeptOpen != open {
			t.Errorf("%s: got %+v", l.query, outcome)
		}
		w.holds("SELECT id, name FROM lake.t_current", current)
	}
	keeps(closing("(1, 'A'), (1, NULL), (2, NULL), (3, 'c')"), jobs.Rows{Updated: 1, Deleted: 1, Quarantined: 2}, 1, "1,A 2,b 3,c")
	keeps(closing("(1, 'A'), (NULL, 'c')"), jobs.Rows{Quarantined: 1}, 2, "1,A 2,b 3,c")
	keeps(closing("('1', 'A'), ('3x', 'c')"), jobs.Rows{Quarantined: 1}, 2, "1,A 2,b 3,c")
	unparsed := closing("(1, 'a')")
	unparsed.Quarantine.Rejected = "SELECT 'too short' AS reason, '2' AS text"
	keeps(unparsed, jobs.Rows{Updated: 1, Quarantined: 1}, 2, "1,a 2,b 3,c")
	keeps(closing("(1, 'a')"), jobs.Rows{Deleted: 2}, 0, "1,a")
}

func TestEachPartitionHasItsOwnBadRows(t *testing.T) {
	t.Parallel()
	w := newSite(t, false).writer()
	w.write(people(assets.Replace, "t", "(1, 'a'), (2, NULL)").in("p"))
	w.write(people(assets.Replace, "t", "(1, 'a'), (2, NULL)").in("q"))
	changed := w.setsAside(people(assets.Replace, "t", "(1, 'a'), (3, NULL)").in("p"), jobs.Rows{Quarantined: 1}, true)
	w.holds("SELECT text ->> 'id', _wm_partition FROM lake.t_quarantine", "2,q 3,p")
	if version, err := (*catalog.Catalog)(w.Catalog).PartitionVersion(t.Context(), lake.Table{Schema: "main", Name: "t"}, "p", changed.QuarantineSnapshot); err != nil || version >= changed.QuarantineSnapshot {
		t.Errorf("the partition's version is %d (%v), though only its bad rows changed", version, err)
	}
	rebuilt := people(assets.Replace, "t", "(1, 'a'), (2, NULL)").in("r")
	rebuilt.Rebuild, rebuilt.Force = true, true
	w.write(rebuilt)
	w.holds("SELECT text ->> 'id', _wm_partition FROM lake.t_quarantine", "2,r")
}

func TestAnotherTableOfTheQuarantinesNameIsLeftAlone(t *testing.T) {
	t.Parallel()
	w := newSite(t, false).writer()
	w.exec("CREATE TABLE lake.t_quarantine AS SELECT 'flu' AS reason; CREATE VIEW lake.v_quarantine AS SELECT 1")
	for table, kind := range map[string]string{"t": "table", "v": "view"} {
		w.refuses(people(assets.Replace, table, "(1, 'a')"), "a "+kind+" of that name exists")
	}
	w.write(newLoad(assets.Replace, "t", "SELECT 1"))
	_, err := w.Rename(t.Context(), w.conn, lake.Origin{Run: "rename", Attempt: 1}, lake.Table{Schema: "main", Name: "t"}, lake.Table{Schema: "main", Name: "u"})
	check(t, err)
	if got := w.text("FROM lake.t_quarantine"); !strings.Contains(got, "flu") {
		t.Errorf("the table holds %q", got)
	}
}

func TestAValueForWhichItsColumnChangesIsNotBad(t *testing.T) {
	t.Parallel()
	w := newSite(t, false).writer()
	for table, c := range map[string]struct {
		inferred []string
		policy   string
		want     jobs.Rows
	}{
		"declared": {want: jobs.Rows{Inserted: 1, Quarantined: 1}},
		"guessed":  {inferred: []string{"id"}, want: jobs.Rows{Inserted: 2}},
		"synced":   {policy: "sync", want: jobs.Rows{Inserted: 2}},
	} {
		w.write(people(assets.Append, table, "(1, 'a')"))
		l := people(assets.Append, table, "(2::DOUBLE, 'b'), (2.5, 'c')")
		l.Inferred, l.OnSchemaChange = c.inferred, c.policy
		w.setsAside(l, c.want, c.want.Quarantined > 0)
	}
}

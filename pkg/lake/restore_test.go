package lake_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/lake"
)

// restore takes the table t back to before a run, and gives the run that did so.
func (w *writer) restore(before string) (string, lake.Outcome, error) {
	l := newLoad("", "t", "")
	outcome, err := w.Restore(w.t.Context(), w.conn, l.Origin, l.Table, before)
	return l.Origin.Run, outcome, err
}

func TestARestoredTableKnowsExactlyTheInputsOfItsRows(t *testing.T) {
	onBothCatalogs(t, func(s site) {
		w, table := s.writer(), lake.Table{Schema: "main", Name: "t"}
		batch := func(n int) load {
			return newLoad(assets.Append, "t", fmt.Sprint("SELECT ", n, " AS n")).of(fmt.Sprint(n)).in("p")
		}
		object := func(n int) load {
			l := batch(n).of("")
			l.Objects = []string{fmt.Sprint(n)}
			return l
		}
		unloaded := func(want ...string) {
			s.t.Helper()
			if got, begun, err := w.attached.Catalog.Unloaded(s.t.Context(), table, "p", []string{"2", "4"}); err != nil || !begun || !slices.Equal(got, want) {
				s.t.Errorf("unloaded are %v (%v), want %v", got, err, want)
			}
		}
		undone := func(want int) {
			s.t.Helper()
			if got, err := w.attached.Catalog.UndoneRuns(s.t.Context(), table); err != nil || len(got) != want {
				s.t.Errorf("undone are %v (%v), want %d", got, err, want)
			}
		}
		first, bad := batch(1), batch(3)
		for _, l := range []load{first, object(2), bad, object(4)} {
			w.write(l)
		}
		w.refuses(object(4), "another run has meanwhile loaded")
		w.exec("ALTER TABLE lake.t ADD COLUMN extra INT")

		undo, _, err := w.restore(bad.Origin.Run)
		check(s.t, err)
		w.holds("FROM lake.t", "1,p 2,p")
		w.holds("SELECT count(*) FROM __ducklake_metadata_lake.ducklake_partition_info WHERE end_snapshot IS NULL", "1")
		if _, outcome, err := w.restore(bad.Origin.Run); err != nil || outcome.Snapshot != 0 {
			s.t.Errorf("the same restore again gave %+v and %v", outcome, err)
		}
		undone(2)
		w.changes(batch(1), 0, 0, 0)
		w.changes(batch(3), 1, 0, 0)
		undone(1)
		unloaded("4")

		_, _, err = w.restore(undo)
		check(s.t, err)
		w.holds("SELECT n, extra FROM lake.t", "1,NULL 2,NULL 3,NULL 4,NULL")
		unloaded()
		undone(0)

		snapshots, known, err := w.attached.Catalog.Snapshots(s.t.Context(), table)
		if err != nil || !known || len(snapshots) != 8 {
			s.t.Fatalf("the snapshots are %+v (%v)", snapshots, err)
		}
		if got := snapshots[5]; got.Run != bad.Origin.Run || got.Partition != "p" || got.Rows.Inserted != 1 || time.Since(got.Time).Abs() > time.Hour {
			s.t.Errorf("the third write is listed as %+v", got)
		}
		if got := snapshots[3]; got.Run != "" || !slices.Equal(got.Changes, []string{"altered"}) {
			s.t.Errorf("the ALTER is listed as %+v", got)
		}

		w.exec("CALL ducklake_expire_snapshots('lake', versions => [2])")
		for run, want := range map[string]string{first.Origin.Run: "there was no table", "unknown": "no snapshot that is kept", bad.Origin.Run: "has expired"} {
			if _, _, err := w.restore(run); err == nil || !strings.Contains(err.Error(), want) {
				s.t.Errorf("got %v, want %q", err, want)
			}
		}
	})
}

func TestATableIsReadAsItWasAtATime(t *testing.T) {
	onBothCatalogs(t, func(s site) {
		w := s.writer()
		now := func() string { return time.Now().UTC().Format("2006-01-02 15:04:05.000000") }
		var times []string
		// A SQLite catalog keeps each time as text, in the zone of the client that committed.
		for n, zone := range []string{"Asia/Tokyo", "America/New_York", "UTC"} {
			w.exec("SET GLOBAL TimeZone = '" + zone + "'")
			w.once(func() { times = append(times, now()) })
			w.write(newLoad(assets.Replace, "t", fmt.Sprint("SELECT ", n, " AS n")))
		}
		// Each time is from just before a COMMIT, since a snapshot has the time at which its transaction began.
		for _, zone := range []string{"UTC", "Asia/Tokyo"} {
			w.exec("SET TimeZone = '" + zone + "'")
			for n, at := range times {
				w.holds("FROM lake.t AT (TIMESTAMP => TIMESTAMP '"+at+"')", fmt.Sprint(n))
				w.holds("FROM lake.t AT (TIMESTAMP => TIMESTAMPTZ '"+at+"+00')", fmt.Sprint(n))
			}
			w.holds("FROM lake.t AT (TIMESTAMP => now())", "2")
		}
		_, err := w.conn.ExecContext(s.t.Context(), "FROM lake.t AT (TIMESTAMP => now() - INTERVAL 1 DAY)")
		if err == nil || !strings.Contains(err.Error(), "No snapshot found") {
			s.t.Errorf("a time before the first snapshot gave %v", err)
		}
	})
}

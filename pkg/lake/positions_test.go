package lake_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/triggers"
)

// awkwardHistory must survive JSON and SQL.
const awkwardHistory = `it's "é"`

// at gives a load the offsets, each of which is also its record's time.
func (l load) at(offsets ...int64) load {
	var ranges triggers.Ranges
	for _, offset := range offsets {
		ranges.Add(triggers.Position{History: awkwardHistory, Offset: offset, Time: offset}.Range())
	}
	l.Ranges = ranges.List
	return l
}

// hasTaken expects the table t to have taken exactly these of the offsets below 20, asked for one at a time.
func (w *writer) hasTaken(want string) {
	w.t.Helper()
	var got []string
	for offset := range int64(20) {
		l := newLoad(assets.Append, "t", "").at(offset)
		taken, err := w.LoadedRanges(w.t.Context(), &l.Write)
		if check(w.t, err); triggers.Within(taken)(triggers.Position{History: awkwardHistory, Offset: offset, Time: offset}) {
			got = append(got, fmt.Sprint(offset))
		}
	}
	if strings.Join(got, " ") != want {
		w.t.Errorf("the table has taken %v, want %s", got, want)
	}
}

func TestATableKnowsExactlyThePositionsOfItsRows(t *testing.T) {
	onBothCatalogs(t, func(s site) {
		w := s.writer()
		row := func(n int) load { return newLoad(assets.Merge, "t", fmt.Sprint("SELECT ", n, " AS n"), "n") }
		w.hasTaken("")
		w.write(row(1).at(0, 1, 2, 9, 12, 13))
		w.changes(row(1).at(14), 0, 0, 0)
		bad := row(2).at(16, 17)
		w.write(bad)
		w.changes(row(2).at(18), 0, 0, 0)
		w.hasTaken("0 1 2 9 12 13 14 16 17 18")

		// Both runs look before either writes.
		first, second, apart := row(3).at(4, 5), row(4).at(5, 6), row(5).at(19)
		for _, l := range []*load{&first, &second, &apart} {
			_, err := w.LoadedRanges(s.t.Context(), &l.Write)
			check(s.t, err)
		}
		w.write(first)
		w.refuses(second, "another run has meanwhile changed")
		w.write(apart)
		second.Force = true
		w.write(second)
		w.hasTaken("0 1 2 4 5 6 9 12 13 14 16 17 18 19")

		_, _, err := w.restore(bad.Origin.Run)
		check(s.t, err)
		w.hasTaken("0 1 2 9 12 13 14")
		refresh := row(6).at(2, 3)
		refresh.Rebuild = true
		w.write(refresh)
		w.hasTaken("2 3")
		w.exec("DROP TABLE lake.t")
		w.hasTaken("")
	})
}

func TestExpiryMergesThePositionsThatNoRestoreCanPart(t *testing.T) {
	onBothCatalogs(t, func(s site) {
		w := s.writer()
		w.write(newLoad(assets.Append, "gone", "SELECT 1 AS n").at(3))
		w.exec("DROP TABLE lake.gone")
		for _, offsets := range [][]int64{{0, 1}, {2}, {5, 7}, {8}} {
			w.write(newLoad(assets.Append, "t", "SELECT 1 AS n").at(offsets...))
		}
		time.Sleep(5 * time.Millisecond) // The floor has only milliseconds.
		floor := time.Now()
		time.Sleep(5 * time.Millisecond)
		recent := newLoad(assets.Append, "t", "SELECT 2 AS n").at(9)
		w.write(recent)
		w.expire(floor)
		w.holds("SELECT first_offset, last_offset FROM __ducklake_metadata_lake.millrace_positions", "0,8 9,9")
		w.hasTaken("0 1 2 5 7 8 9")
		_, _, err := w.restore(recent.Origin.Run)
		check(s.t, err)
		w.hasTaken("0 1 2 5 7 8")
	})
}

package lake_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/engine/maintenance"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/lake"
)

var maintenanceRun = lake.Origin{Run: "maintenance", Attempt: 1}

func (w *writer) compact(thorough bool) api.Compaction {
	w.t.Helper()
	done, err := maintenance.Compact(w.t.Context(), w.attached, w.conn, maintenanceRun, thorough)
	check(w.t, err)
	return done
}

func (w *writer) expire(floor time.Time) int64 {
	w.t.Helper()
	count, err := maintenance.Expire(w.t.Context(), w.attached, w.conn, maintenanceRun, floor)
	check(w.t, err)
	return count
}

func (w *writer) liveFiles(table string) int {
	count, _ := strconv.Atoi(w.text(fmt.Sprintf("SELECT count(*) + count(delete_file) FROM ducklake_list_files('lake', '%s')", table)))
	return count
}

func (w *writer) version(table string) int64 {
	w.t.Helper()
	version, err := w.attached.Catalog.Version(w.t.Context(), lake.Table{Schema: "main", Name: table}, 1<<40)
	check(w.t, err)
	return version
}

// removeDiscarded fails if a path leads to no file.
func (s site) removeDiscarded(w *writer, since time.Time) int64 {
	s.t.Helper()
	count, err := w.attached.Catalog.DeleteScheduledFiles(s.t.Context(), since, func(paths []string) error {
		for _, path := range paths {
			check(s.t, os.Remove(filepath.Join(s.data, path)))
		}
		return nil
	})
	check(s.t, err)
	return count
}

func TestCompactionBesideWritesKeepsEveryRowAndFailsNoWrite(t *testing.T) {
	onBothCatalogs(t, func(s site) {
		w, keeper, count := s.writer(), s.writer(), sized(24, 1000)
		add := func(i int) {
			w.write(newLoad(assets.Append, "log", fmt.Sprintf("SELECT %d AS n", i)))
			if i%4 == 0 {
				w.write(newLoad(assets.Merge, "latest", fmt.Sprintf("SELECT k, %d AS n FROM range(%d, %d) t(k)", i, i/4, i/4+2), "k"))
			}
		}
		for i := range count {
			add(i)
		}
		var compacting sync.WaitGroup
		compacting.Go(func() {
			if _, err := maintenance.Compact(s.t.Context(), keeper.attached, keeper.conn, maintenanceRun, true); err != nil {
				s.t.Error(err)
			}
		})
		for i := range 8 {
			add(count + i)
		}
		compacting.Wait()
		total := count + 8
		w.holds("SELECT count(*), count(DISTINCT n), sum(n) FROM lake.log", fmt.Sprintf("%d,%[1]d,%d", total, total*(total-1)/2))
		w.holds("SELECT count(*), count(*) FILTER (n = 4 * k) FROM lake.latest", fmt.Sprintf("%d,%d", total/4+1, total/4))
		if log, latest := w.liveFiles("log"), w.liveFiles("latest"); log > 10 || latest > 7 {
			s.t.Errorf("the tables have %d and %d files", log, latest)
		}
		if keeper.compact(true); w.liveFiles("log")+w.liveFiles("latest") != 2 || keeper.compact(true) != (api.Compaction{}) {
			s.t.Errorf("at rest, the tables have %d and %d files", w.liveFiles("log"), w.liveFiles("latest"))
		}
	})
}

func TestMaintenanceChangesNoKeptSnapshotAndNoTablesVersion(t *testing.T) {
	onBothCatalogs(t, func(s site) {
		w, random := s.writer(), rand.New(rand.NewPCG(1, 2))
		w.write(newLoad(assets.Append, "t", "SELECT 0 AS k, 0 AS n"))
		states := map[string]string{}
		for i := 1; i < sized(30, 200); i++ {
			switch from := random.IntN(12); random.IntN(5) {
			case 0:
				w.exec(fmt.Sprintf("DELETE FROM lake.t WHERE k = %d OR n = %d", from, i-1))
			case 1:
				w.exec(fmt.Sprintf("UPDATE lake.t SET n = %d WHERE k = %d", -i, from))
			default:
				w.write(newLoad(assets.Append, "t", fmt.Sprintf("SELECT k::INTEGER AS k, %d AS n FROM range(%d, %d) t(k)", i, from, from+3)))
			}
			states[w.snapshots()] = w.text("FROM lake.t")
			if i%5 != 0 {
				continue
			}
			version := w.version("t")
			if w.compact(true); i%15 == 0 {
				time.Sleep(2 * time.Millisecond)
				if w.expire(time.Now()) == 0 {
					s.t.Fatal("nothing expired")
				}
				states = map[string]string{w.snapshots(): w.text("FROM lake.t")}
			}
			s.removeDiscarded(w, time.Now().Add(time.Second))
			if after := w.version("t"); after != version {
				s.t.Errorf("at step %d, maintenance moved the version from %d to %d", i, version, after)
			}
			for snapshot, want := range states {
				w.holds("FROM lake.t AT (VERSION => "+snapshot+")", want)
			}
		}
	})
}

func TestExpiryAndRemovalGoByTheInstantAndNotTheDay(t *testing.T) {
	onBothCatalogs(t, func(s site) {
		w := s.writer()
		var floor time.Time
		var kept string
		for i := range 4 {
			if w.write(newLoad(assets.Replace, "t", fmt.Sprintf("SELECT %d AS n", i))); i == 1 {
				time.Sleep(2 * time.Millisecond)
				floor, kept = time.Now(), w.snapshots()
				time.Sleep(2 * time.Millisecond)
			}
		}
		if count := w.expire(time.Now().Add(-time.Minute)); count != 0 {
			s.t.Errorf("%d young snapshots expired", count)
		}
		w.expire(floor)
		w.holds("SELECT min(snapshot_id) FROM lake.snapshots()", kept)
		if early, due := s.removeDiscarded(w, time.Now().Add(-time.Minute)), s.removeDiscarded(w, time.Now().Add(time.Second)); early != 0 || due != 1 {
			s.t.Errorf("%d files were removed early, and %d in time", early, due)
		}
		w.holds("FROM lake.t AT (VERSION => "+kept+")", "1")
	})
}

func TestAWriteThatIsOpenDuringExpiryTakesEffect(t *testing.T) {
	t.Parallel()
	s := newSite(t, true)
	slow, other := s.writer(), s.writer()
	other.write(newLoad(assets.Merge, "t", "SELECT 1 AS k, 'old' AS v UNION ALL SELECT 2, 'old'", "k"))
	time.Sleep(2 * time.Millisecond)
	floor := time.Now()
	slow.beforeCommit = sync.OnceFunc(func() {
		for range 3 {
			other.write(newLoad(assets.Append, "busy", "SELECT 1 AS n"))
		}
		other.expire(floor)
		other.holds("SELECT count(*) FROM lake.snapshots()", "4")
	})
	slow.write(newLoad(assets.Merge, "t", "SELECT 1 AS k, 'new' AS v", "k"))
	other.holds("FROM lake.t", "1,new 2,old")
}

func TestACatalogWithTwoIdentitiesIsRefused(t *testing.T) {
	t.Parallel()
	db, catalog := newSite(t, false).direct()
	defer db.Close()
	_, err := db.Exec("INSERT INTO millrace_format SELECT * FROM millrace_format")
	check(t, err)
	const want = "the catalog has 2 rows in millrace_format, and should have one"
	if _, _, err := catalog.Identity(t.Context()); err == nil || err.Error() != want {
		t.Errorf("got %v, want %s", err, want)
	}
}

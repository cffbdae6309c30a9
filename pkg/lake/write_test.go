package lake_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/catalog/commit"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
	"github.com/millrace/millrace/pkg/lake"
)

// once runs interfere before the writer's next commit only.
func (w *writer) once(interfere func()) { w.beforeCommit = sync.OnceFunc(interfere) }

// race has second write while first is paused just before its commit. On SQLite
// second cannot overtake, and must wait for its turn.
func race(s site, first, second *writer, a, b load) (lake.Outcome, lake.Outcome) {
	var outcome lake.Outcome
	var err error
	var group sync.WaitGroup
	first.once(func() {
		if group.Go(func() { outcome, err = second.try(b) }); s.postgres {
			group.Wait()
		}
	})
	paused := first.write(a)
	group.Wait()
	check(s.t, err)
	return paused, outcome
}

func TestAPausedWriterCannotDoubleARow(t *testing.T) {
	onBothCatalogs(t, func(s site) {
		first, second := s.writer(), s.writer()
		upsert := func(id int, by string) load {
			return newLoad(assets.Merge, "t", fmt.Sprintf("SELECT %d AS id, '%s' AS by", id, by), "id")
		}
		for _, id := range []int{1, 42} { // Both create the table, then both add a key to it.
			a, b := race(s, first, second, upsert(id, "first"), upsert(id, "second"))
			if a.Rows.Inserted+b.Rows.Inserted != 1 || a.Rows.Updated+b.Rows.Updated != 1 {
				s.t.Errorf("key %d: the writers report %+v and %+v", id, a.Rows, b.Rows)
			}
		}
		first.holds("SELECT id FROM lake.t", "1 42")

		stale := newLoad(assets.Append, "t", "SELECT 7 AS id, 'twice' AS by").of("landed 1")
		retry := stale
		retry.Origin.Attempt = 2
		if a, b := race(s, first, second, stale, retry); a.Snapshot != b.Snapshot || a.Rows != b.Rows || a.Snapshot == 0 {
			s.t.Errorf("two attempts of a run report %+v and %+v", a, b)
		}
		first.holds("SELECT id FROM lake.t", "1 42 7")
	})
}

func TestReceiptsOutliveSnapshotsButNotTheirTable(t *testing.T) {
	onBothCatalogs(t, func(s site) {
		w := s.writer()
		batch := func() load {
			return newLoad(assets.Append, "t", "FROM range(3)").of(`it's \ ` + strings.Repeat("long", 2000))
		}
		original := batch()
		first := w.write(original)
		w.write(newLoad(assets.Replace, "other", "SELECT 1"))
		w.exec("CALL ducklake_expire_snapshots('lake', versions => [0, 1])")
		w.holds("SELECT snapshot_id FROM lake.snapshots()", "2")

		original.Origin.Attempt++
		if again := w.write(original); again.Snapshot != first.Snapshot || again.Rows != first.Rows || again.AlreadyLoaded {
			s.t.Errorf("a second attempt gave %+v, want %+v", again, first)
		}
		if other := w.write(batch()); !other.AlreadyLoaded || other.Snapshot != 0 || other.Rows != (jobs.Rows{}) || other.Size != 3 {
			s.t.Errorf("another run gave %+v", other)
		}
		w.exec("DROP TABLE lake.t")
		w.changes(batch(), 3, 0, 0)
	})
}

func TestAStaleAttemptCannotUndoNewerRows(t *testing.T) {
	onBothCatalogs(t, func(s site) {
		w := s.writer()
		for _, strategy := range []assets.Strategy{assets.Replace, assets.Merge} {
			set := func(value string) load {
				return newLoad(strategy, string(strategy), "SELECT 1 AS id, '"+value+"' AS v", "id")
			}
			w.write(set("x"))
			unchanged := set("x")
			w.changes(unchanged, 0, 0, 0)
			w.write(set("y"))
			w.changes(unchanged, 0, 0, 0)
			w.holds("SELECT v FROM lake."+string(strategy), "y")
		}

		old := newLoad(assets.Replace, "reshaped", "SELECT 'old' AS a").of("1")
		w.write(old)
		w.write(newLoad(assets.Replace, "reshaped", "SELECT 'new' AS b").of("2"))
		w.write(old)
		w.holds("FROM lake.reshaped", "new")

		early := newLoad(assets.Replace, "attempts", "SELECT 'early'").of("object as first seen")
		late := early.of("object as seen later")
		late.query, late.Origin.Attempt = "SELECT 'late'", 2
		w.write(late)
		w.write(early)
		w.holds("FROM lake.attempts", "late")
	})
}

func TestEverySnapshotIsRightBesideABusyAppender(t *testing.T) {
	t.Parallel()
	s := newSite(t, true)
	keyed, appender := s.writer(), s.writer()
	keyed.write(newLoad(assets.Merge, "keyed", "SELECT range AS id, 0 AS round FROM range(100)", "id"))
	noise := func() { appender.write(newLoad(assets.Append, "noise", "SELECT 1")) }
	noise()

	model := map[int64]int{}
	rounds := sized(4, 30)
	for round := 1; round <= rounds; round++ {
		keyed.once(noise) // It takes the snapshot's number, and each round deletes from the same file.
		outcome := keyed.write(newLoad(assets.Merge, "keyed", fmt.Sprintf("SELECT %d::BIGINT AS id, 1 AS round", round), "id"))
		model[outcome.Snapshot-1], model[outcome.Snapshot] = round-1, round
	}
	for snapshot, updated := range model {
		keyed.holds(fmt.Sprintf("SELECT count(*), sum(round) FROM lake.keyed AT (VERSION => %d)", snapshot), fmt.Sprintf("100,%d", updated))
	}
}

func TestAWriterThatKeepsLosingGetsTheLakeToItself(t *testing.T) {
	t.Parallel()
	s := newSite(t, true)
	slow, appender := s.writer(), s.writer()
	slow.write(newLoad(assets.Replace, "t", "SELECT 1"))
	db, _ := s.direct()
	tries := 0
	var group sync.WaitGroup
	slow.beforeCommit = func() {
		tries++
		done := make(chan struct{})
		group.Go(func() {
			defer close(done)
			if _, err := appender.try(newLoad(assets.Append, "noise", "SELECT 1")); err != nil {
				t.Error(err)
			}
		})
		for waiting := false; !waiting; {
			select {
			case <-done:
				return
			default:
				check(t, db.QueryRow(`SELECT EXISTS (SELECT FROM pg_stat_activity
					WHERE datname = current_database() AND wait_event = 'advisory')`).Scan(&waiting))
			}
		}
	}
	slow.changes(newLoad(assets.Replace, "t", "SELECT 2"), 1, 0, 1)
	group.Wait()
	if tries != 3 {
		t.Errorf("the write took %d tries, want two losses and a win", tries)
	}
	slow.holds("SELECT count(*) FROM lake.noise", "3")
}

func TestAScriptsTransactionIsRunAgainWhenItLosesTheRace(t *testing.T) {
	t.Parallel()
	s := newSite(t, true)
	w, other := s.writer(), s.writer()
	w.exec("CREATE TABLE lake.t AS SELECT range AS id, 0 AS n FROM range(100); DELETE FROM lake.t WHERE id = 0")
	w.once(func() { other.exec("DELETE FROM lake.t WHERE id = 1") })
	changes, err := commit.Transaction{
		Origin: lake.Origin{Run: "run", Attempt: 1}, Lakes: []*commit.Lake{w.attached}, Deletes: true, Repeatable: true,
		Body: func(ctx context.Context) error {
			_, err := w.conn.ExecContext(ctx, "UPDATE lake.t SET n = n + 1 WHERE id < 10")
			return err
		},
	}.Run(t.Context(), w.conn)
	check(t, err)
	if got := changes[w.attached.Catalog]; len(got) != 1 || got[0] != (catalog.Change{Table: lake.Table{Schema: "main", Name: "t"}, Snapshot: 4}) {
		t.Errorf("changes = %v", got)
	}
	w.holds("SELECT count(*), sum(n) FROM lake.t", "98,8")
}

func TestACommitThatCannotSucceedFailsWithoutShowingRows(t *testing.T) {
	onBothCatalogs(t, func(s site) {
		s.alter("CREATE TRIGGER refuse BEFORE INSERT ON ducklake_data_file BEGIN SELECT RAISE(ABORT, 'no room'); END",
			`CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE EXCEPTION 'no room'; END $$;
			CREATE TRIGGER refuse BEFORE INSERT ON ducklake_data_file FOR EACH ROW EXECUTE FUNCTION refuse()`)
		_, err := s.writer().try(newLoad(assets.Append, "t", "SELECT 'a private value'"))
		if err == nil || !strings.Contains(err.Error(), "no room") || strings.Contains(err.Error(), "private") {
			s.t.Errorf("error = %v", err)
		}
	})
}

func TestALakeInALaterFormatIsRefused(t *testing.T) {
	onBothCatalogs(t, func(s site) {
		db, catalog := s.direct()
		_, err := db.Exec("UPDATE millrace_format SET version = version + 1")
		check(s.t, err)
		if ready, err := catalog.Ready(s.t.Context()); ready || err == nil || !strings.Contains(err.Error(), "upgrade Millrace") {
			s.t.Errorf("ready = %t, %v", ready, err)
		}
	})
}

func TestALakeWithoutCutOffIsWritten(t *testing.T) {
	onBothCatalogs(t, func(s site) {
		w := s.writer()
		w.CutOff = nil
		w.changes(newLoad(assets.Append, "t", "FROM range(3)"), 3, 0, 0)
	})
}

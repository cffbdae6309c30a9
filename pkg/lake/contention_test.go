package lake_test

import (
	"context"
	"fmt"
	"net/url"
	"sync"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/testenv"
	"github.com/millrace/millrace/pkg/assets"
)

func TestManyWritersOfManyTablesAllLandInTime(t *testing.T) {
	t.Parallel()
	s, commits := newSite(t, true), sized(4, 20)
	var writers []*writer
	for range sized(8, 32) {
		writers = append(writers, s.writer())
	}
	var running sync.WaitGroup
	for i, w := range writers {
		w.exec("CREATE TEMP TABLE staged AS SELECT 1 AS n")
		running.Go(func() {
			for range commits {
				ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
				_, err := w.Write(ctx, w.conn, newLoad(assets.Append, fmt.Sprint("t", i), "").Write)
				if cancel(); err != nil {
					t.Error(err)
				}
			}
		})
	}
	running.Wait()
	for i := range writers {
		writers[0].holds(fmt.Sprint("SELECT count(*) FROM lake.t", i), fmt.Sprint(commits))
	}
}

// DuckLake tries a commit again only if the error has certain English words.
func TestAWriteThatLosesTheRaceLandsThoughTheCatalogSpeaksSpanish(t *testing.T) {
	t.Parallel()
	s := newSite(t, true)
	db, _ := s.direct()
	_, err := db.Exec(`
		CREATE TABLE taken (id bigint PRIMARY KEY);
		CREATE FUNCTION translate() RETURNS trigger LANGUAGE plpgsql AS $$
		BEGIN
			INSERT INTO taken VALUES (NEW.snapshot_id);
			RETURN NEW;
		EXCEPTION WHEN unique_violation THEN
			RAISE 'llave duplicada viola restricción de unicidad' USING ERRCODE = '23505';
		END $$;
		CREATE TRIGGER translate BEFORE INSERT ON ducklake_snapshot FOR EACH ROW EXECUTE FUNCTION translate()`)
	check(t, err)
	loser, rival, tries := s.writer(), s.writer(), 0
	loser.beforeCommit = func() {
		if tries++; tries == 1 {
			rival.write(newLoad(assets.Append, "theirs", "SELECT 1 AS n"))
		}
	}
	loser.write(newLoad(assets.Append, "ours", "SELECT 2 AS n"))
	loser.holds("FROM lake.ours UNION ALL FROM lake.theirs", "1 2")
	if tries != 2 {
		t.Errorf("the write took %d tries, want one that DuckLake gave up and one more", tries)
	}
}

func TestOfTwoDeletesFromOneFileByOtherClientsOneIsRefused(t *testing.T) {
	t.Parallel()
	s := newSite(t, true)
	first, second := s.writer(), s.writer()
	first.write(newLoad(assets.Append, "t", "SELECT range AS id FROM range(100)"))
	first.exec("DELETE FROM lake.t WHERE id = 0")
	first.exec("BEGIN; DELETE FROM lake.t WHERE id = 1")
	second.exec("BEGIN; DELETE FROM lake.t WHERE id = 2")
	first.exec("COMMIT")
	if _, err := second.conn.ExecContext(t.Context(), "COMMIT"); err == nil {
		t.Error("both deletes were committed")
	}
	first.holds("SELECT count(*), count(DISTINCT id), min(id) FROM lake.t", "98,98,2")
}

func TestAWriterFrozenInsideItsCommitBlocksNobodyForLongAndASlowOneSucceeds(t *testing.T) {
	t.Parallel()
	s := newSite(t, true)
	frozen, thaw := make(chan struct{}), make(chan struct{})
	freeze := sync.OnceFunc(func() { close(frozen); <-thaw })
	catalog, err := url.Parse(s.source)
	check(t, err)
	catalog.Host = testenv.NewCatalogRelay(t, catalog.Host, func(testenv.Commit) testenv.Fate { freeze(); return testenv.Deliver }).Address
	relayed := s
	relayed.source = catalog.String()
	sleeper, other, slow := relayed.writer(), s.writer(), s.writer()

	// This transaction is older than the frozen one, and so idle for longer.
	slow.exec("BEGIN; CREATE TABLE lake.slow AS SELECT 3 AS n")
	var sleeping sync.WaitGroup
	sleeping.Go(func() {
		if _, err := sleeper.try(newLoad(assets.Append, "sleepy", "SELECT 1 AS n")); err != nil {
			t.Error(err)
		}
	})
	<-frozen
	giveUp := time.AfterFunc(2*time.Minute, func() { close(thaw) })
	other.write(newLoad(assets.Append, "other", "SELECT 2 AS n"))
	if !giveUp.Stop() {
		t.Fatal("the other writer had to wait for the frozen one")
	}
	slow.exec("INSERT INTO lake.slow VALUES (4); COMMIT")
	close(thaw)
	sleeping.Wait()
	other.holds("FROM lake.sleepy UNION ALL FROM lake.other UNION ALL FROM lake.slow", "1 2 3 4")
}

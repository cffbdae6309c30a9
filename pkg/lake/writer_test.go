package lake_test

import (
	"crypto/rand"
	"sync"
	"testing"

	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/lake"
)

// appendToEach gives each of some tables one row in one commit.
func (w *writer) appendToEach(input string, tables ...string) []lake.Outcome {
	w.t.Helper()
	w.exec("CREATE OR REPLACE TEMP TABLE staged AS SELECT '" + input + "' AS input")
	origin := lake.Origin{Run: rand.Text(), Attempt: 1}
	var writes []lake.Write
	for _, table := range tables {
		write := newLoad(assets.Append, table, "").of(input).Write
		write.Origin = origin
		writes = append(writes, write)
	}
	outcomes, err := w.WriteAll(w.t.Context(), w.conn, writes)
	check(w.t, err)
	return outcomes
}

func TestACommitOfSeveralTablesFailsWholeIfAnotherWriterOfOneWasFirst(t *testing.T) {
	t.Parallel()
	s := newSite(t, true)
	slow, quick := s.writer(), s.writer()
	slow.appendToEach("first", "a", "b", "c")
	slow.beforeCommit = sync.OnceFunc(func() { quick.appendToEach("second", "b") })
	outcomes := slow.appendToEach("second", "a", "b", "c")
	if !outcomes[1].AlreadyLoaded || outcomes[0].Snapshot == 0 || outcomes[0].Snapshot != outcomes[2].Snapshot {
		t.Errorf("the outcomes are %+v", outcomes)
	}
	slow.holds("FROM lake.a UNION ALL FROM lake.b UNION ALL FROM lake.c", "first first first second second second")
}

func TestEachTableOfACommitMadeWithoutTheTriggerGetsItsReceipt(t *testing.T) {
	onBothCatalogs(t, func(s site) {
		s.alter("DROP TRIGGER millrace_receipt", "ALTER TABLE ducklake_snapshot_changes DISABLE TRIGGER millrace_receipt")
		w := s.writer()
		w.appendToEach("first", "a", "gone", "b")
		w.appendToEach("second", "a", "b")
		w.exec("DROP TABLE lake.gone")
		s.mend("millrace_receipt")
		w = s.writer()
		w.appendToEach("first", "a", "gone", "b")
		w.appendToEach("second", "a", "b")
		w.holds("FROM lake.a UNION ALL FROM lake.gone UNION ALL FROM lake.b", "first first first second second")
	})
}

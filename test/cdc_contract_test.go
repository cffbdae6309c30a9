package test

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/internal/faults"
	"github.com/millrace/millrace/internal/testenv"
)

func TestEveryKindOfDatabaseIsMirroredWholeThroughDDLAndKills(t *testing.T) {
	t.Parallel()
	seeds, tables, kills := uint64(1), 3, 3
	if testenv.Long() {
		seeds, tables, kills = 3, 20, 25
	}
	for name, open := range cdcSources {
		for seed := range seeds {
			t.Run(fmt.Sprint(name, " ", seed), func(t *testing.T) {
				t.Parallel()
				mirrorThroughKills(open(t), seed, tables, kills)
			})
		}
	}
}

func mirrorThroughKills(s *cdcSource, seed uint64, tables, kills int) {
	l := newLedger(s, seed, tables)
	s.mirrorAll("raw", "", "*")
	s.mirrorAll("versions", "history", "t0", "t1")
	s.mirrorAll("changes", "append", "t0", "t1")
	writing, stopWriting := context.WithCancel(s.t.Context())
	var writer errgroup.Group
	writer.Go(func() error { return l.writeUntil(writing, tables+2) })
	defer func() {
		stopWriting()
		_ = writer.Wait() // Its error counts only if all else has gone well.
	}()

	// The copy is killed once it has stored a part, and before any of it can be logged.
	s.launchDev(faults.Variable + "=" + faults.BeforeHandOff)
	for !s.dev.hasExited() && len(must(filepath.Glob(s.path(".millrace/storage/_millrace/batches/*/*/*")))) == 0 {
		time.Sleep(time.Millisecond)
	}
	s.dev.kill()

	random := rand.New(rand.NewPCG(seed, 0))
	for i := range kills {
		if i%3 == 1 {
			s.launchDev(fmt.Sprintf("%s=%s:%d", faults.Variable, []string{faults.BeforeHandOff, faults.AfterHandOff}[random.IntN(2)], 1+random.IntN(10)))
			s.dev.expectExit(-1)
			continue
		}
		s.launchDev()
		s.dev.awaitOutput("f/p/raw succeeded")
		time.Sleep(time.Duration(random.IntN(400)) * time.Millisecond)
		s.dev.kill()
	}
	// This copy is ahead of the other tables, which have a backlog.
	s.ok("triggers", "resync", "f/p/raw", "--table", s.schema+".t2")
	s.launchDev()
	s.until(func() string {
		return difference("the runs", fmt.Sprint(min(4, strings.Count(s.dev.stderr.String(), "f/p/raw succeeded"))), "4")
	})
	stopWriting()
	noError(s.t, writer.Wait())

	s.awaitEqual(l)
	s.expectWholeTransactions(l)
	s.expectRows(`SELECT
		(SELECT count(*) - count(DISTINCT (_lsn, _ordinal)) FROM changes.t0),
		(SELECT sum(CASE _op WHEN 'delete' THEN -1 WHEN 'update' THEN 0 ELSE 1 END) FROM changes.t0) - (SELECT count(*) FROM raw.t0),
		(SELECT count(*) FROM (FROM versions.t0 QUALIFY valid_to < valid_from OR coalesce(valid_to, 'infinity') > lead(valid_from) OVER (PARTITION BY id ORDER BY valid_from, valid_to)))`, "0,0,0")
	s.awaitFresh()
}

// awaitEqual waits until every merged table, every present version and the last change of each key equal their source.
func (s *cdcSource) awaitEqual(l *ledger) {
	s.t.Helper()
	var inLake, want []string
	expect := func(label, from, table string) {
		// A column that the source has dropped must have gone from a merged table.
		columns, values := strings.Join(l.columns[table], ", "), strings.Join(l.columns[table], ", ")
		if label == "raw" {
			values = "*COLUMNS(*)"
		}
		inLake = append(inLake, fmt.Sprintf("SELECT replace(concat_ws('|', '%s.%s', %s), ' ', 'T') FROM %s", label, table, values, from))
		want = append(want, s.values(fmt.Sprintf("SELECT replace(concat_ws('|', '%s.%s', %s), ' ', 'T') FROM %[2]s", label, table, columns))...)
	}
	for _, table := range slices.Sorted(maps.Keys(l.columns)) {
		expect("raw", "raw."+table, table)
	}
	for _, table := range l.tables[:2] {
		expect("versions", "versions."+table+"_current", table)
		// A change log has no value for a column that was added after the change.
		l.columns[table] = l.columns[table][:5]
		expect("changes", "(FROM changes."+table+" QUALIFY row_number() OVER (PARTITION BY id ORDER BY _lsn DESC, _ordinal DESC) = 1) WHERE _op <> 'delete'", table)
	}
	s.until(func() string {
		time.Sleep(time.Second / 2)
		query := s.start("query", "--json", "SELECT list(line) AS lines FROM ("+strings.Join(inLake, " UNION ALL ")+") AS all_tables(line)")
		var got []struct{ Lines []string }
		if !query.succeeded() || json.Unmarshal([]byte(query.stdout.String()), &got) != nil {
			return query.String()
		}
		extra := slices.DeleteFunc(slices.Clone(got[0].Lines), func(line string) bool { return slices.Contains(want, line) })
		missing := slices.DeleteFunc(slices.Clone(want), func(line string) bool { return slices.Contains(got[0].Lines, line) })
		if len(extra)+len(missing) > 0 || len(got[0].Lines) != len(want) {
			return fmt.Sprintf("the lake has %d rows of %d\nit lacks %.1500s\nit also has %.1500s", len(got[0].Lines), len(want), fmt.Sprint(missing), fmt.Sprint(extra))
		}
		return ""
	})
}

// expectWholeTransactions adds up each merged table in every snapshot that changed one.
func (s *cdcSource) expectWholeTransactions(l *ledger) {
	s.t.Helper()
	var made, checks []string
	for _, row := range strings.Fields(s.rows(`SELECT snapshot_id || ':' || array_to_string(coalesce(changes['tables_created'], []), ':') FROM ducklake.main.snapshots()
		WHERE commit_extra_info LIKE '%f/p/raw%' ORDER BY snapshot_id`)) {
		fields := strings.Split(row, ":")
		made = append(made, fields[1:]...)
		for _, table := range l.tables {
			if slices.Contains(made, "raw."+table) {
				checks = append(checks, fmt.Sprintf(`SELECT '%s@%s' FROM raw.%[1]s AT (VERSION => %[2]s)
					HAVING coalesce(sum(n), 0) IS DISTINCT FROM (SELECT n FROM raw.totals AT (VERSION => %[2]s) WHERE name = '%[1]s')`, table, fields[0]))
			}
		}
	}
	if len(checks) < 2*len(l.tables) {
		s.t.Fatalf("only %d sums can be checked, of the tables %v", len(checks), made)
	}
	for some := range slices.Chunk(checks, 300) {
		s.expectRows(strings.Join(some, " UNION ALL "), "")
	}
}

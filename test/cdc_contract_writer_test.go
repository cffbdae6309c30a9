package test

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"time"
)

// ledger writes at random to a database of any kind. Each transaction leaves in the table totals the sum of n in every
// table that it changes, so a state that holds part of one does not add up.
type ledger struct {
	random    *rand.Rand
	exec      func(sql string) error
	timestamp string
	// tables are those that totals covers.
	tables []string
	// columns and keys are those that each table has now.
	columns map[string][]string
	keys    map[string]map[int]bool
	serial  int
}

const (
	ledgerKeys = 30
	// scratch is truncated and has a column renamed. Neither is transactional everywhere, so totals leaves it out.
	scratch = "scratch"
)

func newLedger(s *cdcSource, seed uint64, tables int) *ledger {
	l := &ledger{
		random: rand.New(rand.NewPCG(seed, 1)), exec: s.session(), timestamp: s.timestamp,
		columns: map[string][]string{"totals": {"name", "n"}}, keys: map[string]map[int]bool{},
	}
	noError(s.t, l.run("CREATE TABLE totals (name varchar(20) PRIMARY KEY, n bigint)", l.create(scratch)))
	for range tables {
		noError(s.t, l.addTable())
	}
	for range 5 * tables {
		noError(s.t, l.transact())
	}
	return l
}

func (l *ledger) run(statements ...string) error {
	for _, statement := range statements {
		if err := l.exec(statement); err != nil {
			return fmt.Errorf("%s: %w", statement, err)
		}
	}
	return nil
}

func (l *ledger) create(table string) string {
	l.columns[table], l.keys[table] = []string{"id", "n", "amount", "note", "seen"}, map[int]bool{}
	return fmt.Sprintf("CREATE TABLE %s (id int PRIMARY KEY, n bigint NOT NULL, amount decimal(12,2), note varchar(40), seen %s)", table, l.timestamp)
}

func (l *ledger) addTable() error {
	table := fmt.Sprint("t", len(l.tables))
	l.tables = append(l.tables, table)
	return l.run("INSERT INTO totals VALUES ('"+table+"', 0)", l.create(table))
}

// writeUntil ends with a change to every table, since Postgres tells of new columns only with a row.
func (l *ledger) writeUntil(ctx context.Context, mostTables int) (err error) {
	const everyKind = 80
	for step := 0; err == nil && (ctx.Err() == nil || step < everyKind); step++ {
		if time.Sleep(20 * time.Millisecond); step%10 == 9 {
			err = l.define(step/10, mostTables)
		} else {
			err = l.transact()
		}
	}
	for table := range l.keys {
		if err == nil {
			err = l.run(fmt.Sprintf("INSERT INTO %s (id, n) VALUES (-1, 0)", table))
		}
	}
	return err
}

// define takes each kind of DDL in turn.
func (l *ledger) define(turn, mostTables int) error {
	l.serial++
	table := l.tables[l.random.IntN(len(l.tables))]
	columns := l.columns[table]
	switch added := fmt.Sprint("c", l.serial); {
	case turn == 3:
		l.columns[scratch][len(l.columns[scratch])-1] = "last_seen"
		return l.run("ALTER TABLE " + scratch + " RENAME COLUMN seen TO last_seen")
	case turn%4 == 0 && len(l.tables) < mostTables:
		return l.addTable()
	case turn%4 == 2:
		clear(l.keys[scratch])
		return l.run("TRUNCATE TABLE " + scratch)
	case len(columns) > len(l.columns[scratch]):
		l.columns[table] = columns[:len(columns)-1]
		return l.run(fmt.Sprintf("ALTER TABLE %s DROP COLUMN %s", table, columns[len(columns)-1]))
	default:
		l.columns[table] = append(columns, added)
		return l.run(fmt.Sprintf("ALTER TABLE %s ADD COLUMN %s %s", table, added, l.pick("int", "int NOT NULL DEFAULT 7", "varchar(9) DEFAULT 'new'", "decimal(5,2) DEFAULT 1.5")))
	}
}

func (l *ledger) pick(options ...string) string { return options[l.random.IntN(len(options))] }

func (l *ledger) transact() error {
	statements, keys := []string{"BEGIN"}, map[string]map[int]bool{}
	for range 1 + l.random.IntN(8) {
		table := l.pick(append(slices.Clip(l.tables), scratch)...)
		if keys[table] == nil {
			keys[table] = maps.Clone(l.keys[table])
		}
		statements = append(statements, l.change(table, keys[table]))
	}
	for _, table := range slices.Sorted(maps.Keys(keys)) {
		statements = append(statements, fmt.Sprintf("UPDATE totals SET n = (SELECT coalesce(sum(n), 0) FROM %s) WHERE name = '%[1]s'", table))
	}
	if l.random.IntN(10) == 0 {
		return l.run(append(statements, "ROLLBACK")...)
	}
	maps.Copy(l.keys, keys)
	return l.run(append(statements, "COMMIT")...)
}

func (l *ledger) change(table string, keys map[int]bool) string {
	id, other, n := l.random.IntN(ledgerKeys), l.random.IntN(ledgerKeys), l.random.IntN(1_000_000)
	note := l.pick("NULL", "''", "'é😀'", fmt.Sprintf("'it''s%d'", n))
	switch choice := l.random.IntN(4); {
	case !keys[id]:
		keys[id] = true
		return fmt.Sprintf("INSERT INTO %s (%s) VALUES (%d, %d, %d.25, %s, '2026-01-01 00:00:%02[3]d')", table, strings.Join(l.columns[table][:5], ", "), id, n, -n, note)
	case choice == 0:
		delete(keys, id)
		return fmt.Sprintf("DELETE FROM %s WHERE id = %d", table, id)
	case choice == 1 && !keys[other]:
		keys[id], keys[other] = false, true
		return fmt.Sprintf("UPDATE %s SET id = %d WHERE id = %d", table, other, id)
	}
	return fmt.Sprintf("UPDATE %s SET n = n + %d, note = %s WHERE id %% 10 = %d", table, n, note, id%10)
}

package mysql_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/cdc"
	"github.com/millrace/millrace/internal/cdc/mysql"
	"github.com/millrace/millrace/internal/testenv"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/triggers"
)

func TestMain(m *testing.M) { testenv.Main(m) }

const triggerName = "f/p/raw.mysql"

func eachFlavor(t *testing.T, test func(t *testing.T, flavor string)) {
	t.Parallel()
	for _, flavor := range testenv.MySQLFlavors {
		t.Run(flavor, func(t *testing.T) {
			t.Parallel()
			test(t, flavor)
		})
	}
}

// row holds the stored text of each column that is not NULL.
type row map[string]string

// mirror runs a source, and keeps its tables in memory. It fails the test on a change that does not fit the rows that it has.
type mirror struct {
	t          *testing.T
	db         *testenv.MySQL
	resource   map[string]any
	file       map[string]any
	subscriber cdc.Subscriber
	stop       func()

	mu       sync.Mutex
	progress triggers.Progress
	status   triggers.Status
	failure  string
	parts    []string
	columns  map[string][]cdc.Column
	tables   map[string]map[string]row
	// lsn is that of the last change.
	lsn uint64
}

func newMirror(t *testing.T, db *testenv.MySQL, setUp ...string) *mirror {
	m := &mirror{
		t: t, db: db, resource: testenv.Must(db.Reader()), file: map[string]any{mysql.ResourceField: "f/p/db", "tables": []string{"*"}}, stop: func() {},
		columns: map[string][]cdc.Column{}, tables: map[string]map[string]row{},
		subscriber: cdc.Subscriber{
			Path: triggerName, Limits: triggers.Limits{MaxRecords: 1000, MaxBytes: 1 << 20, MaxWait: time.Millisecond},
			Script: cdc.Script{EachTable: testenv.Must(assets.Parse("ducklake://main/raw.{table}")), Mirror: &cdc.Mirror{}},
		},
	}
	t.Cleanup(func() { m.stop() })
	m.exec(setUp...)
	return m
}

func (m *mirror) exec(statements ...string) {
	m.t.Helper()
	testenv.Check(m.t, m.db.Exec(statements...))
}

func (m *mirror) start() *mirror {
	m.stop()
	m.failure, m.status, m.subscriber.File = "", triggers.Status{}, testenv.Must(json.Marshal(m.file))
	source := testenv.Must(mysql.Adapter{}.Open([]cdc.Subscriber{m.subscriber}, testenv.Must(json.Marshal(m.resource))))
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		triggers.Keep(ctx, source, m, func(err error) { m.locked(func() { m.failure = err.Error() }) })
	})
	m.stop = func() {
		cancel()
		running.Wait()
	}
	return m
}

func (m *mirror) resync() {
	m.stop()
	m.progress = m.progress.Resynced(triggerName, false)
	m.start()
}

func (m *mirror) locked(do func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	do()
}

func (m *mirror) Store(_ context.Context, part io.Reader) (name string, err error) {
	content, err := io.ReadAll(part)
	m.locked(func() { name, m.parts = strconv.Itoa(len(m.parts)), append(m.parts, string(content)) })
	return name, err
}

func (m *mirror) Progress(context.Context) (p triggers.Progress, _ error) {
	m.locked(func() { p = m.progress })
	return p, nil
}

func (m *mirror) AwaitRoom(context.Context) error { return nil }

func (m *mirror) Report(status triggers.Status) { m.locked(func() { m.status = status }) }

func (m *mirror) HandOff(_ context.Context, step triggers.Step, batches ...triggers.Batch) error {
	m.locked(func() {
		m.progress = m.progress.After(step, time.Now())
		for _, batch := range batches {
			for _, table := range batch.Copies {
				_, name, _ := strings.Cut(table, ".")
				m.tables[name], m.columns[name] = map[string]row{}, nil
			}
			m.apply(batch.Parts)
		}
	})
	return nil
}

func (m *mirror) apply(parts []string) {
	for _, name := range parts {
		first, lines, _ := strings.Cut(m.parts[testenv.Must(strconv.Atoi(name))], "\n")
		header, declared := testenv.Must(cdc.ReadHeader(strings.NewReader(first))), 0
		for line := range strings.Lines(lines) {
			var fields map[string]any
			testenv.Check(m.t, json.Unmarshal([]byte(line), &fields))
			place := int(fields["t"].(float64))
			for ; declared <= place; declared++ {
				m.evolve(header.Tables[declared])
			}
			m.applyChange(header.Tables[place], fields)
		}
		for _, table := range header.Tables[declared:] {
			m.evolve(table)
		}
	}
}

func (m *mirror) evolve(table cdc.Table) {
	had := cdc.Table{Columns: m.columns[table.Name]}
	for _, r := range m.tables[table.Name] {
		maps.DeleteFunc(r, func(column, _ string) bool { return table.Index(column) < 0 })
		for _, c := range table.Columns {
			if had.Index(c.Name) < 0 && c.Before != nil {
				r[c.Name] = *c.Before
			}
		}
	}
	m.columns[table.Name] = table.Columns
}

func (m *mirror) applyChange(table cdc.Table, fields map[string]any) {
	read := func(prefix string) (r row, key string) {
		r = row{}
		for i, c := range table.Columns {
			if value, ok := fields[prefix+strconv.Itoa(i)].(string); ok {
				r[c.Name] = value
			}
		}
		for _, column := range table.Key {
			key += r[column] + "|"
		}
		if table.Key == nil {
			key = fmt.Sprint(r)
		}
		return r, key
	}
	op, rows := fields["op"], m.tables[table.Name]
	if lsn := uint64(fields["lsn"].(float64)); op != cdc.Copy && lsn < m.lsn {
		m.t.Errorf("the LSN %d follows %d", lsn, m.lsn)
	} else if op != cdc.Copy {
		m.lsn = lsn
	}
	now, key := read("c")
	old, oldKey := read("o")
	if len(old) == 0 {
		oldKey = key
	}
	if _, has := rows[oldKey]; op != cdc.Truncate && has != (op == cdc.Update || op == cdc.Delete) {
		m.t.Errorf("%s does not fit %s", fields, table)
	}
	switch delete(rows, oldKey); op {
	case cdc.Truncate:
		clear(rows)
	case cdc.Copy, cdc.Insert, cdc.Update:
		rows[key] = now
	}
}

// until waits for a check to give no complaint, and shows the last one if it never does.
func (m *mirror) until(complaint func() string) {
	m.t.Helper()
	last := ""
	defer func() {
		if last != "" {
			m.t.Logf("%s\nfailure: %s\nfaults: %v", last, m.failure, m.status.Faults)
		}
	}()
	testenv.Eventually(m.t, "the check passes", func() bool {
		m.locked(func() { last = complaint() })
		return last == ""
	})
}

// catchUp returns once all that has been committed has been handed off.
func (m *mirror) catchUp() {
	m.t.Helper()
	id := strconv.FormatInt(time.Now().UnixNano(), 10)
	m.exec("CREATE TABLE IF NOT EXISTS marks (id bigint PRIMARY KEY)", "INSERT INTO marks VALUES ("+id+")")
	m.until(func() string {
		for name, t := range m.progress.Tables[triggerName] {
			if t.State == triggers.Copying {
				return name + " is being copied"
			}
		}
		if marks := m.tables["marks"]; marks[id+"|"] == nil && marks[fmt.Sprint(row{"id": id})] == nil {
			return "the last row has not come"
		}
		return ""
	})
}

// awaitFault waits for an error of the source, or a fault of the whole trigger.
func (m *mirror) awaitFault(words ...string) {
	m.t.Helper()
	m.until(func() string {
		said := fmt.Sprint(m.failure, m.status.Faults[triggerName])
		if slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(said, word) }) {
			return fmt.Sprintf("want %q", words)
		}
		return ""
	})
}

// faultOf is empty for a table that is being followed.
func (m *mirror) faultOf(table string) (fault string) {
	m.locked(func() {
		if t, listed := m.progress.Tables[triggerName][m.db.Database+"."+table]; !listed {
			fault = "not listed"
		} else if t.Fault != nil {
			fault = t.Fault.Error()
		}
	})
	return fault
}

// expectEqual compares tables with new copies of their sources.
func (m *mirror) expectEqual(tables ...string) {
	m.t.Helper()
	for _, table := range tables {
		if fault := m.faultOf(table); fault != "" {
			m.t.Errorf("%s is stopped: %s", table, fault)
			continue
		}
		source, file := &mirror{t: m.t, columns: map[string][]cdc.Column{}, tables: map[string]map[string]row{table: {}}}, maps.Clone(m.file)
		file["tables"] = []string{table}
		subscriber := m.subscriber
		subscriber.File = testenv.Must(json.Marshal(file))
		source.apply(testenv.Must(mysql.Adapter{}.CopyTable(m.t.Context(), subscriber, testenv.Must(json.Marshal(m.resource)), source)).Parts)
		if got, want := m.describe(table), source.describe(table); !bytes.Equal(got, want) {
			m.t.Errorf("%s\n got %.3000s\nwant %.3000s", table, got, want)
		}
	}
}

func (m *mirror) describe(table string) (text []byte) {
	m.locked(func() {
		types := map[string]string{}
		for _, c := range m.columns[table] {
			types[c.Name] = c.Type
		}
		text = testenv.Must(json.Marshal([]any{types, m.tables[table]}))
	})
	return text
}

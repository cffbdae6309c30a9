package engine_test

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/catalog/provenance"
	"github.com/millrace/millrace/internal/cdc"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/engine/batches"
	"github.com/millrace/millrace/internal/testenv"
	"github.com/millrace/millrace/pkg/assets"
)

// sourceTable has the key id. Each of its other columns is a name and a type, and perhaps the value of older rows.
func sourceTable(name string, columns ...string) cdc.Table {
	schema, name, _ := strings.Cut(name, ".")
	table := cdc.Table{Schema: schema, Name: name, Key: []string{"id"}, Columns: []cdc.Column{{Name: "id", Type: "INTEGER"}}}
	for _, column := range columns {
		words := strings.Fields(column)
		if table.Columns = append(table.Columns, cdc.Column{Name: words[0], Type: words[1]}); len(words) > 2 {
			table.Columns[len(table.Columns)-1].Before = &words[2]
		}
	}
	return table
}

// toasted is the value of a column that an update did not send.
type toasted struct{}

// changeLog writes batches as a CDC source does.
type changeLog struct {
	testing.TB
	dir        string
	lsn, parts int
	header     cdc.Header
	lines      []byte
	files      []string
	// oneTable puts the key where a mirror of one table has it.
	oneTable bool
}

func newChangeLog(t testing.TB) *changeLog { return &changeLog{TB: t, dir: t.TempDir(), lsn: 1} }

func (l *changeLog) declare(table cdc.Table) int {
	if l.oneTable {
		l.header.Key, table.Key = table.Key, nil
	}
	at := slices.IndexFunc(l.header.Tables, func(t cdc.Table) bool { return t.Name == table.Name && reflect.DeepEqual(t, table) })
	if at < 0 {
		at, l.header.Tables = len(l.header.Tables), append(l.header.Tables, table)
	}
	return at
}

// add adds a transaction of one change.
func (l *changeLog) add(op string, table cdc.Table, values ...any) *changeLog {
	if op != cdc.Copy {
		l.lsn++
	}
	line := fmt.Appendf(nil, `{"op":%q,"lsn":%d,"at":%d,"n":1,"t":%d`, op, l.lsn, l.lsn*1_000_000, l.declare(table))
	for i, value := range values {
		switch name := table.Columns[i].Name; value {
		case nil:
		case toasted{}:
			line, l.header.Unchanged = fmt.Appendf(line, `,"u":[%q]`, name), append(l.header.Unchanged, name)
		default:
			line = fmt.Appendf(line, `,"c%d":%q`, i, fmt.Sprint(value))
		}
	}
	l.lines, l.header.Revises = append(append(l.lines, line...), "}\n"...), l.header.Revises || op != cdc.Insert && op != cdc.Copy
	return l
}

func (l *changeLog) copy(table cdc.Table, rows ...[]any) *changeLog {
	l.endPart()
	l.lsn++
	l.header.CopiedAt = time.Unix(int64(l.lsn), 0)
	l.declare(table)
	for _, row := range rows {
		l.add(cdc.Copy, table, row...)
	}
	l.endPart()
	return l
}

func (l *changeLog) endPart() {
	if len(l.header.Tables) == 0 {
		return
	}
	l.header.Format, l.parts = "changes/2", l.parts+1
	file := filepath.Join(l.dir, strconv.Itoa(l.parts))
	if err := os.WriteFile(file, slices.Concat(testenv.Must(json.Marshal(l.header)), []byte("\n"), l.lines), 0o600); err != nil {
		l.Fatal(err)
	}
	l.files, l.header, l.lines = append(l.files, file), cdc.Header{}, nil
}

func (l *changeLog) batch() batches.Batch {
	l.endPart()
	b := batches.Batch{Stamp: rand.Text(), Trigger: "f/shop/db", Files: l.files}
	l.files = nil
	return b
}

// following is the run of a script that takes changes. Keys are for a target of one table.
func following(target string, strategy assets.Strategy, query string, given []batches.Batch, keys ...string) engine.Request {
	request := managed(target, strategy, query, keys...)
	request.Events = &batches.Events{Changes: true, Batches: given}
	request.Managed.Provenance = &provenance.Record{
		Script: target, Streamed: true, Mirror: strategy != assets.Append, Shape: provenance.ShapeOf(assets.Materialize{Strategy: strategy, Keys: keys}, nil),
	}
	return request
}

func eachTable(target string, strategy assets.Strategy, given ...batches.Batch) engine.Request {
	return following(target, strategy, "FROM trigger_events", given)
}

// rowsOf gives a query's rows as one text, in order.
func (f *fixture) rowsOf(query string) string {
	f.Helper()
	request := script("SELECT coalesce(string_agg(r, ' ' ORDER BY r), '') FROM (SELECT concat_ws(':', *COLUMNS(*)) AS r FROM (SELECT COLUMNS(*)::VARCHAR FROM (" + query + ")))")
	request.Collect, request.UseLake = "last_statement_first_row_scalar", "main"
	var text string
	f.check(json.Unmarshal(f.run(request).Value, &text))
	return text
}

func (f *fixture) hasRows(query, want string) {
	f.Helper()
	if got := f.rowsOf(query); got != want {
		f.Errorf("%s\n got %s\nwant %s", query, got, want)
	}
}

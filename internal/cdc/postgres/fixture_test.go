package postgres_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/millrace/millrace/internal/cdc"
	"github.com/millrace/millrace/internal/cdc/postgres"
	"github.com/millrace/millrace/internal/testenv"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/triggers"
)

// rig runs a source against a server of its own. It stands in for the log and the storage, and applies each batch as a mirror would.
type rig struct {
	t      *testing.T
	server *testenv.Server
	conn   *pgx.Conn
	user   string
	stop   func()
	// onBatch is called with the lock held, after each batch has been applied.
	onBatch func(triggers.Batch)

	mu       sync.Mutex
	progress triggers.Progress
	status   triggers.Status
	failure  error
	parts    [][]byte
	steps    [][]byte
	batches  []triggers.Batch
	// lake holds rows by key, under <trigger>/<schema>.<table>. columns holds each table's latest.
	lake    map[string]map[string]map[string]any
	columns map[string][]cdc.Column
	// queries counts those of the ordinary connection, and queriesAt has that count at each report.
	queries   int
	queriesAt []int
	barriers  int
}

func newRig(t *testing.T, server *testenv.Server, setup ...string) *rig {
	r := &rig{t: t, server: server, user: "postgres", stop: func() {}, lake: map[string]map[string]map[string]any{}, columns: map[string][]cdc.Column{}}
	r.conn = r.connect()
	t.Cleanup(func() { r.stop() })
	r.exec(setup...)
	return r
}

func (r *rig) connect() *pgx.Conn {
	conn := testenv.Must(pgx.Connect(r.t.Context(), "postgres://postgres@"+r.server.Address+"/postgres"))
	r.t.Cleanup(func() { _ = conn.Close(context.Background()) })
	return conn
}

// exec runs each text as one transaction.
func (r *rig) exec(transactions ...string) {
	r.t.Helper()
	for _, sql := range transactions {
		if _, err := r.conn.Exec(r.t.Context(), sql); err != nil {
			r.t.Fatalf("%s: %v", sql, err)
		}
	}
}

func (r *rig) value(sql string) (text string) {
	r.t.Helper()
	testenv.Check(r.t, r.conn.QueryRow(r.t.Context(), "SELECT coalesce(("+sql+")::text, '')").Scan(&text))
	return text
}

// subscriber has the slot and the publication lake. keys are the rest of its file, as JSON.
func subscriber(path, keys string, script cdc.Script) cdc.Subscriber {
	limits := triggers.DefaultLimits()
	limits.MaxWait = time.Millisecond
	return cdc.Subscriber{Path: path, Script: script, Limits: limits,
		File: []byte(`{"postgres_resource_path": "f/db", "publication_name": "lake", "replication_slot_name": "lake", ` + keys + `}`)}
}

func eachTable(target string) cdc.Script {
	return cdc.Script{EachTable: assets.Asset{Kind: assets.Lake, Path: "main/" + target}, Mirror: &cdc.Mirror{Version: "1"}}
}

func oneMirror() cdc.Script {
	return cdc.Script{OneTable: true, Mirror: &cdc.Mirror{Key: []string{"id"}, Version: "1"}}
}

// everything mirrors the whole database, as the trigger all.
func everything(moreKeys string) cdc.Subscriber {
	return subscriber("all", `"tables": ["*.*"]`+moreKeys, eachTable("{schema}.{table}"))
}

func (r *rig) start(subscribers ...cdc.Subscriber) {
	r.stop()
	host, port, _ := net.SplitHostPort(r.server.Address)
	source := testenv.Must(postgres.Adapter{}.Open(subscribers, fmt.Appendf(nil, `{"host": %q, "port": %s, "dbname": "postgres", "user": %q}`, host, port, r.user)))
	postgres.Observe(source, r)
	ctx, cancel := context.WithCancel(r.t.Context())
	var running sync.WaitGroup
	r.status, r.stop = triggers.Status{}, func() { cancel(); running.Wait() }
	running.Go(func() {
		for ctx.Err() == nil {
			progress, _ := r.Progress(ctx)
			if err := source.Run(ctx, progress, r); err != nil && ctx.Err() == nil {
				r.locked(func() { r.failure = err })
				return
			}
		}
	})
}

func (r *rig) locked(do func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	do()
}

// until waits for a check, which has the lock, to give no complaint.
func (r *rig) until(complaint func() string) {
	r.t.Helper()
	last := ""
	defer func() {
		if last != "" {
			r.t.Log(last)
		}
	}()
	testenv.Eventually(r.t, "the check passes", func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.failure != nil {
			r.t.Fatal(r.failure)
		}
		last = complaint()
		return last == ""
	})
}

func (r *rig) TraceQueryStart(ctx context.Context, _ *pgx.Conn, _ pgx.TraceQueryStartData) context.Context {
	r.locked(func() { r.queries++ })
	return ctx
}

func (r *rig) TraceQueryEnd(context.Context, *pgx.Conn, pgx.TraceQueryEndData) {}
func (r *rig) AwaitRoom(context.Context) error                                 { return nil }

func (r *rig) Report(status triggers.Status) {
	r.locked(func() { r.status, r.queriesAt = status, append(r.queriesAt, r.queries) })
}

func (r *rig) Progress(context.Context) (progress triggers.Progress, _ error) {
	r.locked(func() { progress = r.progress })
	return progress, nil
}

func (r *rig) Store(_ context.Context, part io.Reader) (name string, _ error) {
	content, err := io.ReadAll(part)
	r.locked(func() { name, r.parts = fmt.Sprint(len(r.parts)), append(r.parts, content) })
	return name, err
}

func (r *rig) HandOff(_ context.Context, step triggers.Step, batches ...triggers.Batch) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	encoded := testenv.Must(json.Marshal(step))
	var logged triggers.Step
	if err := json.Unmarshal(encoded, &logged); err != nil {
		return err
	}
	r.progress, r.steps, r.batches = r.progress.After(logged, time.Now()), append(r.steps, encoded), append(r.batches, batches...)
	for _, batch := range batches {
		for _, table := range batch.Copies {
			r.lake[batch.Trigger+"/"+table] = map[string]map[string]any{}
		}
		for _, name := range batch.Parts {
			if err := r.apply(batch.Trigger+"/", r.parts[testenv.Must(json.Number(name).Int64())]); err != nil {
				return err
			}
		}
		if r.onBatch != nil {
			r.onBatch(batch)
		}
	}
	return nil
}

// apply takes the column id for each table's key.
func (r *rig) apply(prefix string, part []byte) error {
	for change, err := range cdc.ReadChanges(bytes.NewReader(part)) {
		if err != nil {
			return err
		}
		name := prefix + change.Schema + "." + change.Table
		if r.lake[name] == nil || change.Op == cdc.Truncate {
			r.lake[name] = map[string]map[string]any{}
		}
		delete(r.lake[name], text(change.Old["id"]))
		if delete(r.lake[name], text(change.Row["id"])); change.Op != cdc.Delete && change.Op != cdc.Truncate {
			r.lake[name][text(change.Row["id"])] = change.Row
		}
	}
	header, err := cdc.ReadHeader(bytes.NewReader(part))
	for _, table := range header.Tables {
		r.columns[prefix+table.String()] = table.Columns
	}
	return err
}

func text(value any) string {
	if list, isList := value.([]any); isList {
		var elements []string
		for _, e := range list {
			elements = append(elements, text(e))
		}
		return "{" + strings.Join(elements, ",") + "}"
	} else if value == nil {
		return "NULL"
	}
	return fmt.Sprintf("%s", value)
}

func (r *rig) lakeRows(name string) string {
	var names, rows []string
	for _, c := range r.columns[name] {
		names = append(names, c.Name)
	}
	for _, row := range r.lake[name] {
		var values []string
		for _, c := range r.columns[name] {
			value, has := row[c.Name]
			if !has && c.Before != nil {
				value = *c.Before
			}
			values = append(values, text(value))
		}
		rows = append(rows, strings.Join(values, "|"))
	}
	slices.Sort(rows)
	return strings.Join(names, "|") + ": " + strings.Join(rows, " ")
}

func (r *rig) sourceRows(query string) string {
	r.t.Helper()
	result := r.conn.PgConn().ExecParams(r.t.Context(), query, nil, nil, nil, nil)
	var names, rows []string
	for _, field := range result.FieldDescriptions() {
		names = append(names, field.Name)
	}
	for result.NextRow() {
		var values []string
		for _, value := range result.Values() {
			if value == nil {
				value = []byte("NULL")
			}
			values = append(values, string(value))
		}
		rows = append(rows, strings.Join(values, "|"))
	}
	testenv.Must(result.Close())
	slices.Sort(rows)
	return strings.Join(names, "|") + ": " + strings.Join(rows, " ")
}

// awaitRows waits until a lake table has the rows of a query of the source.
func (r *rig) awaitRows(name, query string) {
	r.t.Helper()
	want := r.sourceRows(query)
	r.until(func() string {
		if got := r.lakeRows(name); got != want {
			return fmt.Sprintf("%s\n got %s\nwant %s\n%s %v", name, got, want, r.describe(name), r.status.Faults)
		}
		return ""
	})
}

// describe gives a table's state, and its fault if it has one.
func (r *rig) describe(name string) string {
	trigger, table, _ := strings.Cut(name, "/")
	entry, listed := r.progress.Tables[trigger][table]
	if !listed {
		return "unlisted"
	} else if entry.Fault == nil {
		return string(entry.State)
	}
	return fmt.Sprintf("%s: %s", entry.State, entry.Fault)
}

func lacks(got string, words []string) string {
	if slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(got, word) }) {
		return fmt.Sprintf("got %s\nwant %q", got, words)
	}
	return ""
}

func (r *rig) awaitTable(name string, words ...string) {
	r.t.Helper()
	r.until(func() string { return lacks(name+" is "+r.describe(name), words) })
}

func (r *rig) awaitFault(trigger string, words ...string) {
	r.t.Helper()
	r.until(func() string { return lacks(fmt.Sprint(r.status.Faults[trigger]), words) })
}

// catchUp returns once the trigger all has seen the catalog as it is, and the stream has passed that moment.
func (r *rig) catchUp() {
	r.t.Helper()
	r.barriers++
	name := fmt.Sprint("public.barrier", r.barriers)
	r.exec("CREATE TABLE " + name + " (id int PRIMARY KEY)")
	r.awaitTable("all/"+name, "following")
	for i := range 2 {
		r.exec(fmt.Sprintf("INSERT INTO %s VALUES (%d)", name, i))
		r.awaitRows("all/"+name, "TABLE "+name)
	}
}

func (r *rig) resync(trigger, table string) {
	r.t.Helper()
	r.stop()
	var known bool
	if r.progress, known = r.progress.TableResynced(trigger, table); !known {
		r.t.Fatalf("%s is not among %q", table, slices.Collect(maps.Keys(r.progress.Tables[trigger])))
	}
}

func (r *rig) copies(table string) (count int) {
	r.locked(func() {
		for _, batch := range r.batches {
			if slices.Contains(batch.Copies, table) {
				count++
			}
		}
	})
	return count
}

func onEachVersion(t *testing.T, test func(*testing.T, *testenv.Server)) {
	for name, start := range map[string]func(testing.TB, ...string) *testenv.Server{"default": testenv.OwnPostgres, "18": testenv.OwnPostgres18} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, start(t))
		})
	}
}

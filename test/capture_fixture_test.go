package test

import (
	"context"
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/millrace/millrace/internal/testenv"
)

// largeText is SQL for 100 kB that cannot be compressed, and so is stored out of line.
const largeText = "(SELECT string_agg(md5(random()::text), '') FROM generate_series(1, 3200))"

// capture is a workspace whose resource f/p/db leads to a Postgres server of its own.
type capture struct {
	*workspace
	cluster *testenv.Cluster
	db      *database
	dev     *process
	// mayFail lets runs fail while a test waits.
	mayFail bool
}

func newCapture(t *testing.T, setup string, content ...files) *capture {
	return newCaptureOn(t, must(testenv.NewCluster()), setup, content...)
}

func newCapture18(t *testing.T, setup string, content ...files) *capture {
	return newCaptureOn(t, must(testenv.NewCluster18()), setup, content...)
}

func newCaptureOn(t *testing.T, cluster *testenv.Cluster, setup string, content ...files) *capture {
	c := &capture{workspace: newWorkspace(t, nil), cluster: cluster}
	t.Cleanup(func() { _ = c.cluster.Stop() })
	c.db = &database{t: t, url: c.cluster.URL, conn: c.connect()}
	c.exec(setup)
	c.write(files{"f/p/db.resource.yaml": c.db.resource("unused")})
	for _, some := range content {
		c.write(some)
	}
	return c
}

func (c *capture) connect() *pgx.Conn {
	conn := must(pgx.Connect(c.t.Context(), c.cluster.URL))
	c.t.Cleanup(func() { _ = conn.Close(context.Background()) })
	return conn
}

// captureTrigger is the file of a trigger on the slot and the publication that are both named lake.
func captureTrigger(script, tables string) string {
	return fmt.Sprintf("script_path: f/p/%s\npostgres_resource_path: f/p/db\npublication_name: lake\nreplication_slot_name: lake\n"+
		"tables: [%s]\nbatch: {max_wait: 10ms}\n", script, tables)
}

func captureScript(name, options, query string) string {
	return fmt.Sprintf("-- pipeline\n-- on postgres\n-- materialize ducklake://main/%s %s\n%s\n", name, options, query)
}

// captured is a node that loads a source table, with its trigger.
func captured(name, source, options, query string) files {
	return files{"f/p/" + name + ".sql": captureScript(name, options, query), "f/p/" + name + ".postgres_trigger.yaml": captureTrigger(name, source)}
}

// mirrorOf keeps a table under its own name.
func mirrorOf(name string) files {
	return captured(name, name, "key=id", "SELECT * FROM trigger_events")
}

// with replaces some text in each file.
func (f files) with(pairs ...string) files {
	edited := files{}
	for name, text := range f {
		edited[name] = strings.NewReplacer(pairs...).Replace(text)
	}
	return edited
}

// onOwnSlot gives the files' triggers another slot and another publication.
func (f files) onOwnSlot(name string) files { return f.with("_name: lake\n", "_name: "+name+"\n") }

func (c *capture) launchDev(env ...string) {
	c.dev = c.launch(append(env, c.env...), "pipeline", "dev", "--port", "0")
}

func (c *capture) serveDev(env ...string) *capture {
	c.t.Helper()
	c.launchDev(env...)
	c.dev.awaitOutput("http://")
	return c
}

// stop returns once the server has let go of the slots.
func (c *capture) stop() {
	c.t.Helper()
	c.dev.kill()
	c.awaitSource("SELECT count(*) FROM pg_replication_slots WHERE active", "0")
}

// exec runs each text as one transaction.
func (c *capture) exec(transactions ...string) {
	c.t.Helper()
	for _, sql := range transactions {
		if _, err := c.db.conn.Exec(c.t.Context(), sql); err != nil {
			c.t.Fatalf("%s: %v", sql, err)
		}
	}
}

func (c *capture) restartPostgres(how syscall.Signal) {
	c.t.Helper()
	noError(c.t, c.cluster.Restart(how))
	c.db.conn = c.connect()
}

// sourceRows spells plain values as workspace.rows does.
func (c *capture) sourceRows(sql string) string {
	c.t.Helper()
	results, err := c.db.conn.PgConn().Exec(c.t.Context(), sql).ReadAll()
	if err != nil {
		c.t.Fatalf("%s: %v", sql, err)
	}
	var rows []string
	for _, row := range results[0].Rows {
		values := make([]string, len(row))
		for i, value := range row {
			values[i] = string(value)
		}
		rows = append(rows, strings.Join(values, ","))
	}
	return strings.Join(rows, " ")
}

// until waits for a check to give no complaint, and shows the last one if it never does.
func (c *capture) until(complaint func() string) {
	c.t.Helper()
	last := ""
	defer func() {
		if last != "" {
			c.t.Logf("%.4000s", last)
		}
	}()
	testenv.Eventually(c.t, "the check passes", func() bool {
		if last = complaint(); last != "" && !c.mayFail && strings.Contains(c.dev.stderr.String(), " failed in ") {
			c.t.Fatal("a run has failed")
		}
		return last == ""
	})
}

func difference(sql, got, want string) string {
	if got == want {
		return ""
	}
	return fmt.Sprintf("%s\n got %.1500s\nwant %.1500s", sql, got, want)
}

func (c *capture) awaitSource(sql, want string) {
	c.t.Helper()
	c.until(func() string { return difference(sql, c.sourceRows(sql), want) })
}

// awaitRows also waits for the table to be made.
func (c *capture) awaitRows(sql, want string) {
	c.t.Helper()
	c.until(func() string {
		query := c.start("query", "--csv", sql)
		if !query.succeeded() {
			return query.String()
		}
		return difference(sql, strings.Join(strings.Split(strings.TrimSpace(query.stdout.String()), "\n")[1:], " "), want)
	})
}

// awaitSame waits until a query gives in the lake what it gives in the source.
func (c *capture) awaitSame(sql string) {
	c.t.Helper()
	c.awaitRows(sql, c.sourceRows(sql))
}

type captureStatus struct {
	Path, State, Reason, Position string
	LastError                     string `json:"last_error"`
	LagBytes                      *int64 `json:"lag_bytes"`
	RetainedBytes                 *int64 `json:"retained_bytes"`
	Waiting                       int
	Warnings                      []string
}

func (c *capture) trigger(name string) captureStatus {
	c.t.Helper()
	var list struct{ Triggers []captureStatus }
	noError(c.t, json.Unmarshal([]byte(c.ok("triggers", "list", "--json")), &list))
	i := slices.IndexFunc(list.Triggers, func(s captureStatus) bool { return path.Base(s.Path) == name })
	if i < 0 {
		c.t.Fatalf("there is no trigger %s in %+v", name, list)
	}
	return list.Triggers[i]
}

// awaitTrigger waits for a state, and for some words in the trigger's last error or warnings.
func (c *capture) awaitTrigger(name, state string, words ...string) {
	c.t.Helper()
	c.until(func() string {
		s := c.trigger(name)
		said := s.LastError + strings.Join(s.Warnings, "\n")
		if s.State != state || state == "running" && s.Position == "" || slices.ContainsFunc(words, func(w string) bool { return !strings.Contains(said, w) }) {
			return fmt.Sprintf("got %+v\nwant %s, %q", s, state, words)
		}
		return ""
	})
}

// awaitFresh waits until `pipeline status` has no complaint.
func (c *capture) awaitFresh() {
	c.t.Helper()
	c.until(func() string {
		status := c.start("pipeline", "status", "p")
		if !status.succeeded() {
			return status.String()
		}
		return ""
	})
}

// begin leaves a transaction open, with an id, on a connection of its own.
func (c *capture) begin(sql string) (commit func()) {
	conn := c.connect()
	must(conn.Exec(c.t.Context(), "BEGIN; SELECT pg_current_xact_id(); "+sql))
	return func() { must(conn.Exec(c.t.Context(), "COMMIT")) }
}

package test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/millrace/millrace/internal/testenv"
)

// receiver keeps what is posted to it, unless it is down.
type receiver struct {
	*httptest.Server
	down   atomic.Bool
	mu     sync.Mutex
	bodies []string
}

func newReceiver(t *testing.T) *receiver {
	r := &receiver{}
	r.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if r.down.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		body, _ := io.ReadAll(request.Body)
		r.mu.Lock()
		defer r.mu.Unlock()
		r.bodies = append(r.bodies, request.URL.Path+" "+request.Header.Get("Authorization")+" "+string(body))
	}))
	t.Cleanup(r.Close)
	return r
}

func (r *receiver) with(parts ...string) []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(r.bodies), func(body string) bool {
		return slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(body, part) })
	})
}

type alert struct {
	Text, Script string
	Events       []string
}

func (r *receiver) alerts(path string) (all []alert, brief string) {
	for _, body := range r.with(path + " ") {
		var a alert
		_, fields, _ := strings.Cut(body, "{")
		_ = json.Unmarshal([]byte("{"+fields), &a)
		all, brief = append(all, a), brief+fmt.Sprint(strings.TrimPrefix(a.Script, "f/p/"), a.Events)
	}
	return all, brief
}

func TestAnAlertIsSentOnceForEachChangeAndOutlastsAnOutage(t *testing.T) {
	t.Parallel()
	slack := newReceiver(t)
	w := newWorkspace(t, ingestion(pagedExtractor))
	good := ingestion("")["f/p/events.sql"]
	w.write(files{
		"millrace.yaml":  fmt.Sprintf("alerts:\n  - {webhook: %q}\n  - {on: [stale, recovered], webhook: %q}", slack.URL+"/all", slack.URL+"/stale"),
		"f/p/events.sql": strings.Replace(good, "SELECT id", "SELECT error('<!channel> & co')::INTEGER AS id", 1),
	})
	expect := func(path, want string) []alert {
		t.Helper()
		testenv.Eventually(t, "the alerts are sent", func() bool { _, got := slack.alerts(path); return len(got) >= len(want) })
		all, got := slack.alerts(path)
		if got != want {
			t.Fatalf("the alerts are %s, want %s", got, want)
		}
		return all
	}
	w.runFails()
	w.runFails()
	contains(t, expect("/all", "events[failed blocked]")[0].Text, "f/p/events failed and is blocked", "f/p/events.sql:4", "&lt;!channel&gt; &amp; co")

	slack.down.Store(true)
	w.write(files{"f/p/events.sql": good, "f/p/clock.sql": "-- pipeline\n-- freshness 1s\nSELECT 1"})
	s := w.serve()
	w.await("total", "succeeded")
	s.process.awaitOutput("an alert is kept")
	s.process.kill()
	slack.down.Store(false)
	if strings.Contains(s.process.stderr.String(), "/all") {
		t.Errorf("the log holds the webhook's address: %s", s.process)
	}
	// A loaded machine may let the clock fall behind, and what follows counts its alerts.
	_, before := slack.alerts("/stale")
	w.write(files{"f/p/clock.sql": "-- pipeline\n-- freshness 1s\nSELECT error('stopped')"})
	w.serve()
	testenv.Eventually(t, "the clock is stale", func() bool {
		_, got := slack.alerts("/stale")
		return strings.HasSuffix(got[len(before):], "clock[stale]")
	})
	testenv.Eventually(t, "the recovery is sent", func() bool { return len(slack.with("/all ", `"script":"f/p/events"`)) >= 2 })
	if sent := slack.with(`"script":"f/p/events"`); len(sent) != 2 || !strings.Contains(sent[1], "has recovered") {
		t.Errorf("the loader's alerts are %v", sent)
	}
}

func TestLineageEventsHaveSchemaColumnsAndTestsAndHoldUpNoRun(t *testing.T) {
	t.Parallel()
	server := newReceiver(t)
	w := newWorkspace(t, files{
		"millrace.yaml": fmt.Sprintf("lineage: {url: %q, api_key: k3y, namespace: rides}", server.URL),
		"f/p/a.sql":     table("a", "", "SELECT 1 AS id, 2.5::DOUBLE AS fare"),
		"f/p/b.sql":     "-- pipeline\n-- materialize ducklake://main/b\n-- data_test not_null twice\nSELECT id, fare * 2 AS twice FROM ducklake.main.a",
		"f/p/c.sql":     "-- pipeline\n-- materialize ducklake://main/c\n-- data_test min_rows 5\nFROM ducklake.main.b",
	})
	id := w.runFails().only("b").ID
	events := server.with("/api/v1/lineage Bearer k3y ", `"runId":"`+id)
	if len(events) != 2 {
		t.Fatalf("the run has the events %v", events)
	}
	contains(t, events[0], `"eventType":"START"`, `"name":"f/p/b","namespace":"rides"`, `"inputs":[{"name":"main.a","namespace":"ducklake://main"}]`)
	contains(t, events[1], `"eventType":"COMPLETE"`, `"fields":[{"name":"id","type":"INTEGER"},{"name":"twice","type":"DOUBLE"}]`, `"rowCount":1`,
		`"twice":{"inputFields":[{"field":"fare","name":"main.a","namespace":"ducklake://main"}]}`, `"column":"twice","success":true`)
	if failed := server.with(`"eventType":"FAIL"`, `"name":"f/p/c"`, `"success":false`, `"errorMessage"`); len(failed) != 1 {
		t.Errorf("the failure's events are %v of %v", failed, server.with())
	}

	silent := newGate(t)
	defer silent.open()
	w.write(files{"millrace.yaml": fmt.Sprintf("lineage: {url: %q}", silent.URL), "f/p/c.sql": table("c", "", "FROM ducklake.main.b")})
	w.run("--force").expect("a:succeeded b:succeeded c:succeeded")
}

func TestWorkersDemandAndMetricsCountEachTagsJobs(t *testing.T) {
	g := newGate(t)
	f := newFleet(t, files{
		"f/p/wait.py":  "# pipeline\n# tag heavy\ndef main():\n    " + g.python(),
		"f/p/flaky.py": "# pipeline\n# retry 1 1h\ndef main():\n    raise OSError()", "f/p/t.sql": table("t", "", "SELECT 1 AS n"),
	})
	f.dispatcher()
	f.ok("deploy")
	shows := func(path string, parts ...string) {
		t.Helper()
		body := ""
		defer func() { contains(t, body, parts...) }()
		testenv.Eventually(t, path+" is as expected", func() bool {
			_, body = f.get(f.address, path)
			return !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(body, part) })
		})
	}
	shows("/demand?tags=heavy", `{"jobs":0}`)
	f.startRun()
	shows("/demand?tags=heavy,other", `{"jobs":1}`)
	f.exits(0, "workers").says(`No worker serves the tag "heavy"`)

	f.worker("light", "default")
	f.await("flaky", "retrying")
	shows("/demand?tags=default", `{"jobs":0}`)
	shows("/metrics", `millrace_jobs{state="queued",tag="heavy"} 1`, `millrace_jobs{state="retrying",tag="default"} 1`, `millrace_oldest_queued_seconds{tag="default"} 0`,
		`millrace_workers{tag="heavy"} 0`, `millrace_slots{tag="default"} 2`, "millrace_commit_duration_seconds_count 1", `millrace_run_duration_seconds_count{tag="default"} 1`,
		`millrace_script_stale{script="f/p/t"} 0`, `millrace_lake_files{kind="data",lake="main",table="main.t"} 1`, `millrace_lake_snapshots{lake="main"} 2`)

	strong := f.worker("strong", "heavy")
	g.await(t, 1)
	shows("/demand?tags=heavy", `{"jobs":1}`)
	strong.signal(syscall.SIGTERM)
	testenv.Eventually(t, "the worker is seen to drain", func() bool {
		return strings.Contains(strings.Join(strings.Fields(f.ok("workers")), " "), "light ready default 0/2 strong draining heavy 1/2")
	})
	g.open()
	strong.expectExit(0)
	if r := f.await("wait", "succeeded"); r.Attempts != 1 || strings.Contains(f.ok("workers", "--json"), "strong") {
		t.Errorf("after the drain, the run is %+v, and the workers are %s", r, f.ok("workers"))
	}
}

func TestADryRunListsADeploysChangesAndARollbackUndoesIt(t *testing.T) {
	version := func(n int) string { return fmt.Sprintf("# pipeline\ndef main():\n    return %d", n) }
	f := newFleet(t, files{"f/p/a.py": version(1), "f/p/old.py": version(0), "f/p/v.variable.yaml": "value: one"})
	f.startAndDeploy()
	f.exits(1, "deploy", "--rollback").says("no earlier deployment")
	f.write(files{"f/p/a.py": version(2), "f/p/a.schedule.yaml": schedule("f/p/a", "0 0 0 1 1 *"), "f/p/v.variable.yaml": "value: two"})
	noError(t, os.Remove(f.path("f/p/old.py")))
	contains(t, strings.Join(strings.Fields(f.ok("deploy", "--dry-run")), " "),
		"added schedule f/p/a changed script f/p/a removed script f/p/old changed variable f/p/v Would deploy")
	f.run().expect("a:succeeded old:succeeded").only("a").expectResult(t, "1")
	f.ok("state", "set", "old", "1")
	f.exits(1, "deploy", "--dry-run").says("f/p/old is gone, and has a cursor")
	f.ok("deploy", "--force")
	f.write(files{"f/p/a.py": version(3)})
	f.ok("deploy")
	contains(t, f.ok("deploy", "--rollback", "--dry-run"), "changed  script    f/p/a\nWould deploy")
	for _, want := range []string{"2", "1"} {
		contains(t, f.ok("deploy", "--rollback"), "Rolled back to")
		f.run().only("a").expectResult(t, want)
	}
	f.expectState("old", "1")
}

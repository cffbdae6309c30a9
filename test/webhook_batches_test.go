package test

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/testenv"
)

func TestWebhooksThatWaitShareACommitAndEndAsTheyWouldOneAtATime(t *testing.T) {
	t.Parallel()
	const count, bad = 24, 13
	hook := func(name, options, query string) string {
		return fmt.Sprintf("-- pipeline\n-- on webhook\n-- materialize ducklake://main/%s %s\n%s", name, options, query)
	}
	const rows = "SELECT (payload ->> 'n')::INTEGER % 2 AS k, (payload ->> 'n')::INTEGER AS n FROM trigger_events"
	w := newWorkspace(t, files{
		"f/p/gate.sh": "file=\"$1\"\nuntil [ -e \"$file\" ]; do sleep 0.05; done",
		"f/p/log.sql": hook("log", "append", rows), "f/p/latest.sql": hook("latest", "key=k", rows),
		"f/p/counts.sql": hook("counts", "append", "SELECT count(*) AS n FROM trigger_events"), "f/p/last.sql": hook("last", "", rows),
		"f/p/screened.sql": hook("screened", "append quarantine=1", rows), "f/p/total.sql": table("total", "", "SELECT sum(n) AS n FROM ducklake.main.log"),
	})
	serve := func() *site {
		p := w.start("pipeline", "dev", "--port", "0", "--slots", "1")
		p.awaitOutput("Ctrl-C stops")
		url := regexp.MustCompile(`http://127\.0\.0\.1:\d+`).FindString(p.stdout.String())
		return &site{workspace: w, process: p, url: url, routes: url + "/api/w/default"}
	}
	send := func(s *site, route, script string, n int) answer {
		body := fmt.Sprintf(`{"n": %d}`, n)
		if n == bad {
			body = `{"n": "thirteen"}`
		}
		return s.request("POST /jobs/"+route+"/p/f/p/"+script, body, fmt.Sprint("Idempotency-Key: ", n))
	}
	s := serve()
	for _, script := range []string{"log", "latest", "screened"} {
		send(s, "run_wait_result", script, 0).is(http.StatusOK)
	}
	s.awaitCell("FROM total", "0")
	s.process.interrupt()
	w.saveCatalog()

	// The one slot is taken, so the requests wait. They outlast a kill and a rename.
	s = serve()
	s.request("POST /jobs/run/p/f/p/gate", asJSON(map[string]string{"file": w.path("open")})).is(http.StatusCreated)
	ids := make([]string, count+1)
	for n := 1; n <= count; n++ {
		ids[n] = send(s, "run", "log", n).is(http.StatusCreated).body
		send(s, "run", "latest", n).is(http.StatusCreated)
		if n <= 4 {
			send(s, "run", "counts", n).is(http.StatusCreated)
			send(s, "run", "last", n).is(http.StatusCreated)
		} else if n >= bad-2 && n <= bad+2 {
			send(s, "run", "screened", n).is(http.StatusCreated)
		}
	}
	s.process.kill()
	w.shell("mv f/p/log.sql f/p/kept.sql; touch open")
	s = serve()
	const (
		tables = `SELECT concat_ws(' ', (SELECT count(*) FROM log), (FROM total), (SELECT string_agg(n, ',' ORDER BY k) FROM latest), (SELECT string_agg(n) FROM counts),
			(SELECT string_agg(n) FROM last), (SELECT sum(n) FROM screened), (SELECT count(*) FROM screened_quarantine))`
		want = "24 287 24,23 1,1,1,1 4 52 1"
	)
	s.awaitCell(tables, want)
	if commits := s.cell("SELECT count(DISTINCT snapshot_id) <= 12 FROM log"); commits != "true" {
		t.Errorf("whether the requests shared commits: %s", commits)
	}
	for n := 1; n <= count; n++ {
		again, status, text := send(s, "run_wait_result", "kept", n), http.StatusOK, `"materialized":"ducklake://main/log"`
		if n == bad {
			status, text = http.StatusUnprocessableEntity, "thirteen"
		}
		again.is(status, text)
		if r := decoded[run](s.request("GET /runs/"+ids[n], "")); again.header.Get("Millrace-Run") != ids[n] || (r.Rows.Inserted == 1) != (n != bad) {
			t.Errorf("request %d had the run %s, then %s, and ended as %+v", n, ids[n], again.header.Get("Millrace-Run"), r)
		}
	}
	w.exits(1, "runs", "retry", ids[bad]).says("thirteen")
	failed := w.history("--status", "failed").Runs
	if len(failed) != 2 || !slices.ContainsFunc(failed, func(r run) bool { return r.ID == ids[bad] && strings.Contains(r.Error, "thirteen") }) {
		t.Errorf("the failed runs are %+v", failed)
	}

	// The catalog loses those commits, so each request of each batch is loaded again, in its order.
	s.process.interrupt()
	w.restoreCatalog()
	s = serve()
	s.awaitCell(tables, want)
	testenv.Eventually(t, "nothing is left to load", func() bool { return len(w.history("--status", "queued").Runs) == 0 })
	w.ok("runs", "skip", ids[bad])
	w.ok("pipeline", "replay", "f/p/kept", "--since", "2020-01-01")
	s.awaitCell(tables, want)
}

package test

import (
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/testenv"
)

func valueNode(table, value string, lines ...string) string {
	header := append([]string{"pipeline", "materialize ducklake://main/" + table}, lines...)
	return "-- " + strings.Join(header, "\n-- ") + "\nSELECT " + value
}

func TestTriggerAllMuteAndStatus(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, files{
		"f/p/a.sql":     valueNode("a", "1 AS n"),
		"f/p/b.sql":     valueNode("b", "error('not today') AS n"),
		"f/p/both.sql":  valueNode("joined", "a.n + b.n AS n FROM ducklake.main.a, ducklake.main.b", "trigger all"),
		"f/p/muted.sql": valueNode("muted", "n FROM ducklake.main.a", "mute ducklake://main/a"),
	})
	w.run("--from", "a").expect("a:succeeded both:skipped")
	contains(t, w.status(1, "both").WaitingOn[0], "ducklake://main/b does not exist yet")
	contains(t, w.runFails().only("both").Reason, "upstream f/p/b failed")
	if status := w.status(1, "both"); status.State != "blocked" {
		t.Fatalf("the join is %+v", status)
	}
	w.write(files{"f/p/b.sql": valueNode("b", "2 AS n")})
	w.run("--from", "b").expect("b:succeeded both:succeeded")
	w.expectRows("FROM joined", "3")
	w.status(0, "both")
}

func TestDevDebouncesKeepsFreshAndCallsHandlers(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, files{
		"f/p/clock.sql":             valueNode("clock", "now() AS t", "freshness 1s"),
		"f/p/calm.sql":              valueNode("calm", "t FROM ducklake.main.clock", "debounce 1h"),
		"f/p/never.sql":             valueNode("never", "1"),
		"f/p/job.sql":               "SELECT error('the job broke')",
		"f/p/job.schedule.yaml":     "script_path: f/p/job\nschedule: '* * * * * *'\non_failure: script/f/p/page\non_failure_times: 2\non_failure_extra_args: {channel: $var:f/p/channel}",
		"f/p/channel.variable.yaml": "value: ops",
		"f/p/page.py":               "def main(error: dict, failed_times: int, path: str, channel: str):\n    return [path, channel, failed_times >= 2, 'the job broke' in error['message']]",
	})
	dev := w.start("pipeline", "dev", "--port", "0")
	dev.awaitOutput("http://")
	w.await("page", "succeeded").expectResult(t, `["f/p/job", "ops", true, true]`)
	testenv.Eventually(t, "the stale node runs again", func() bool { return len(w.history("--status", "succeeded").all("clock")) > 1 })
	contains(t, w.await("clock", "succeeded").Reason, "stale")
	contains(t, w.status(1, "calm").WaitingOn[0], "its debounce to end")
	if ran := w.history().all("calm"); len(ran) > 0 {
		t.Fatalf("the debounced node ran: %+v", ran)
	}
	dev.interrupt()
}

func TestTimeoutsAndTheConcurrencyLimitOfTheMetadata(t *testing.T) {
	t.Parallel()
	const forEver, limit = "sum(hash(n)) AS n FROM range(100000000000000) t(n)", "concurrent_limit: 1\nconcurrency_key: shared\n"
	w := newWorkspace(t, files{
		"f/p/a.sql": valueNode("a", forEver, "timeout 1s"), "f/p/a.script.yaml": limit,
		"f/p/b.sql": valueNode("b", forEver), "f/p/b.script.yaml": limit + "timeout: 1\n",
	})
	done := w.runFails()
	a, b := done.only("a"), done.only("b")
	contains(t, a.Error, "f/p/a.sql:3", "timed out after 1s")
	contains(t, b.Error, "timed out after 1s", "b.script.yaml")
	if b.StartedAt.Before(a.FinishedAt) {
		t.Fatalf("b started at %v, before a ended at %v", b.StartedAt, a.FinishedAt)
	}
}

func TestFullRefreshAndReplayRebuildAnAppendTable(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, ingestion(pagedExtractor))
	w.run("--arg", "extract:pages=3")
	w.expectRows("FROM total", "15,15")
	w.exits(0, "pipeline", "replay", "events", "--since", "1h", "--json").runs().expect("events:succeeded events:succeeded events:succeeded")
	w.expectRows("FROM total", "15,15")

	w.ok("query", "--write", "DROP TABLE ducklake.main.events")
	w.ok("pipeline", "replay", "events", "--since", "2026-01-01")
	w.expectRows("SELECT count(*) FROM events", "15")
	w.ok("pipeline", "replay", "events", "--since", "1h", "--full-refresh")
	w.expectRows("SELECT count(*) FROM events", "15")
	w.ok("pipeline", "replay", "events", "--since", "1h", "--force")
	if got := w.rows("SELECT count(*) > 15 FROM events"); got != "true" {
		t.Error("a forced replay loaded nothing again")
	}
	w.exits(1, "pipeline", "replay", "events", "--since", "2999-01-01").says("no kept version")
	w.exits(2, "pipeline", "replay", "events", "--since", "lately").says("is not a time")

	w.startRun("--from", "events", "--full-refresh").expectExit(1).says("all batches but the last")
	w.run("--full-refresh", "--arg", "extract:pages=2")
	w.expectRows("FROM total", "10,10")
	w.expectState("extract", "2")
}

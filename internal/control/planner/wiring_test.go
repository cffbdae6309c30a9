package planner_test

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/control/planner"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/status"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
)

func joining(n events.Node) events.Node { n.JoinsAll = true; return n }

// runAndWrite runs a script as a trigger would, with no command that names its descendants.
func (h *harness) runAndWrite(script string) { h.runOnly(script); h.write(script) }

func (h *harness) statusOf(script string) status.Node {
	return h.Statuses([]string{script}, h.now)[script]
}

func TestTriggerAllNeedsEveryInputAndNoFailure(t *testing.T) {
	h := newHarness(t, step("a"), step("b"), joining(step("join", table("a"), table("b"))))
	h.runAndWrite("a")
	h.expect("join", "skipped")
	if waiting := h.statusOf("join").Waiting; len(waiting) != 1 || !strings.Contains(waiting[0], "ducklake://main/b does not exist") {
		t.Fatalf("it waits for %q", waiting)
	}
	h.runAndWrite("b")
	h.write("join")
	h.runAndWrite("a")
	h.write("join")

	h.runAll()
	h.write("a")
	h.fail("b")
	h.expect("join", "skipped succeeded succeeded skipped")
	h.restart()
	h.runOnly("b")
	h.idle("b")
	h.write("join")
	h.runOnly("b")
	h.idle("b")
	h.expect("join", "skipped succeeded succeeded skipped succeeded")
}

func TestTriggerAllJoinsByPartition(t *testing.T) {
	h := newHarness(t, partitioned("daily", step("a")), partitioned("daily", step("b")), joining(partitioned("daily", step("join", table("a"), table("b")))))
	h.runDay("a", "2026-01-01")
	h.runDay("a", "2026-01-02")
	h.runDay("b", "2026-01-03")
	h.completeAll()
	h.expectPartitions("join", "")
	h.runDay("b", "2026-01-02")
	h.completeAll()
	h.expectPartitions("join", "2026-01-02")
}

func TestTriggerAllLoadsAPartitionsObjectsInOneRunAndHoldsUpNoOther(t *testing.T) {
	h := newHarness(t, extractor("source"), joining(partitioned("dynamic", step("join", object("x/{partition}"), object("y/{partition}")))))
	for _, name := range []string{"x/north", "x/south", "y/south"} {
		h.runOnly("source")
		h.finish(events.Finished{Attempt: h.start("source"), Versions: []jobs.Version{h.version(name)}})
	}
	h.completeAll()
	h.expectPartitions("join", "south")
	if r := h.latest("join"); r.Version.Asset != object("x/south") || len(r.With) != 1 {
		t.Fatalf("the run has %+v", r.Inputs)
	}
}

func TestDebounceWaitsForQuietButNotForEver(t *testing.T) {
	calm := step("calm", table("a"))
	calm.Debounce = map[assets.Asset]time.Duration{table("a"): 10 * time.Second}
	h := newHarness(t, step("a"), calm, step("after", table("calm"), table("a")))
	for range 3 {
		h.runAndWrite("a")
		h.advance(9 * time.Second)
	}
	h.restart()
	h.expect("calm", "")
	h.expect("after", "")
	if wake := h.NextWake(h.mode); !wake.Equal(h.now.Add(time.Second)) || len(h.statusOf("calm").Waiting) != 1 {
		t.Fatalf("the planner wakes at %v", wake)
	}
	h.advance(time.Second)
	h.completeAll()
	h.expect("after", "succeeded")
	for range 12 {
		h.runAndWrite("a")
		h.advance(9 * time.Second)
	}
	h.expect("calm", "succeeded queued")
	h.completeAll()

	h.runAll()
	h.write("a")
	h.expect("calm", "succeeded succeeded queued")
}

func TestFreshnessRerunsAStaleNodeAndBacksOff(t *testing.T) {
	fresh := step("fresh")
	fresh.Freshness = time.Hour
	h := newHarness(t, fresh, step("child", table("fresh")))
	h.completeAll()
	h.advance(59 * time.Minute)
	h.expect("fresh", "succeeded")
	h.mode.Schedules = false
	h.advance(2 * time.Minute)
	if stale := h.statusOf("fresh").Stale; len(stale) != 1 || len(h.runsOf("fresh")) != 1 {
		t.Fatalf("without schedules it is %q", stale)
	}
	h.mode.Schedules = true
	h.do()
	for _, pause := range []time.Duration{time.Minute, 2 * time.Minute, 4 * time.Minute} {
		h.fail("fresh")
		if wake := h.NextWake(h.mode); wake.Sub(h.now) != pause {
			t.Fatalf("the next try is in %v, want %v", wake.Sub(h.now), pause)
		}
		h.advance(pause)
	}
	h.completeAll()
	h.expect("child", "succeeded succeeded")
}

func TestAConcurrencyKeyIsSharedAndHasAWindow(t *testing.T) {
	a, b := step("a"), step("b")
	a.Limit = events.Limit{Key: "api", Count: 1, Window: time.Minute}
	b.Limit = events.Limit{Key: "$args[service]", Count: 1}
	h := newHarness(t, a, b)
	h.runOnly("a")
	h.request(events.Requested{Nodes: []events.RequestedNode{{Script: "b", Root: true, Args: jobs.Args{"service": json.RawMessage(`"api"`)}}}})
	h.write("a")
	h.advance(59 * time.Second)
	h.expect("b", "")
	h.restart()
	h.advance(time.Second)
	h.expect("b", "queued")
}

func TestHandlersFollowAScheduleInWindmillsWay(t *testing.T) {
	h := newHarness(t)
	h.deploy(events.Plan{
		Nodes: []events.Node{step("job"), step("failed"), step("recovered"), step("succeeded")},
		Schedules: []events.Schedule{{
			Path: "s", Script: "job", Cron: "0 * * * * *", Timezone: "UTC", NoOverlap: true,
			OnFailure:  &events.Handler{Script: "failed", Times: 2, Exact: true, Args: jobs.Args{"channel": json.RawMessage(`"ops"`)}},
			OnRecovery: &events.Handler{Script: "recovered", Times: 2}, OnSuccess: &events.Handler{Script: "succeeded", Times: 1},
		}},
	})
	for _, end := range []func(string){h.fail, h.fail, h.fail, h.idle, h.idle, h.idle} {
		h.advance(time.Minute)
		h.advance(time.Minute)
		end("job")
		h.restart()
	}
	h.expect("job", "failed failed failed succeeded succeeded succeeded")
	h.expect("failed", "queued")
	h.expect("recovered", "queued")
	h.expect("succeeded", "queued queued queued")
	args, _ := json.Marshal(h.latest("failed").Args)
	for _, part := range []string{`"channel":"ops"`, `"failed_times":2`, `"message":"boom"`, `"schedule_path":"s"`, `"path":"job"`} {
		if !strings.Contains(string(args), part) {
			t.Errorf("%s lacks %s", args, part)
		}
	}
}

func TestChildRunsStartAtOnceAndEndWithTheirParent(t *testing.T) {
	parent := step("parent")
	parent.Stateful = true
	h := newHarness(t, parent, step("child", table("parent")))
	h.runOnly("parent")
	attempt := h.start("parent")
	for range 2 {
		h.request(events.Requested{Parent: attempt.Run, Nodes: []events.RequestedNode{{Script: "child", Root: true}}})
	}
	h.expect("child", "queued queued")
	err := h.try(events.Event{Requested: &events.Requested{ID: "self", Parent: attempt.Run, Nodes: []events.RequestedNode{{Script: "parent"}}}})
	if err == nil || !strings.Contains(err.Error(), "its own child") {
		t.Fatalf("a deadlock gave %v", err)
	}
	h.do(events.Event{Cancelled: &events.Cancelled{Run: attempt.Run}})
	h.expect("child", "cancelled cancelled")
	h.restart()
}

func TestAReplayGoesAheadOfWhatWaits(t *testing.T) {
	h := newHarness(t, extractor("source"), step("load", object("source")))
	h.runOnly("source")
	landed := h.land("source", 3)
	h.write("load")
	h.fail("load")
	replay := &events.Replay{Inputs: []jobs.Inputs{{Version: &landed[0]}, {Version: &landed[1]}}}
	request := events.Requested{ID: "replay", Nodes: []events.RequestedNode{{Script: "load", Replay: replay}}}
	if err := h.try(events.Event{Requested: &request}); !errors.Is(err, planner.ErrRanSince) {
		t.Fatalf("an outdated list gave %v", err)
	}
	replay.AsOf = h.Position
	h.request(request)
	h.completeAll()
	var order []string
	for _, r := range h.runsOf("load")[2:] {
		order = append(order, r.Version.Stamp)
	}
	if got, want := strings.Join(order, " "), landed[0].Stamp+" "+landed[1].Stamp+" "+landed[2].Stamp; got != want {
		t.Fatalf("loaded %s, want %s", got, want)
	}
}

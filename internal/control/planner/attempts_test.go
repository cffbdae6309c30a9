package planner_test

import (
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

func TestRetryWaitsGrowUpToTheMaximumAndKeepTheirDeployment(t *testing.T) {
	a := step("a")
	a.Retry = &assets.Retry{Count: 4, Delay: time.Second, Backoff: 3, Max: 20 * time.Second}
	h := newHarness(t, a)
	h.runAll()
	deployment := h.Deployment()
	h.deploy(events.Plan{Nodes: edited(h.plan.Nodes, "a")})
	for _, base := range []time.Duration{time.Second, 3 * time.Second, 9 * time.Second, 20 * time.Second} {
		h.fail("a")
		wait := h.NextWake(h.mode).Sub(h.now)
		if wait < base || wait > min(base*6/5, a.Retry.Max) {
			t.Errorf("waits %s, want %s plus jitter", wait, base)
		}
		h.advance(wait - time.Nanosecond)
		h.expect("a", "retrying")
		h.advance(time.Nanosecond)
	}
	h.fail("a")
	if got := h.latest("a"); got.Status != jobs.StatusFailed || got.Attempts != 5 || got.Deployment != deployment {
		t.Errorf("the run is %+v", got)
	}
	h.do(events.Event{Retried: &events.Retried{Request: "r", Run: h.latest("a")}})
	if got := h.latest("a"); got.Attempts != 6 || got.Deployment != h.Deployment() {
		t.Errorf("a retry by hand gave %+v", got)
	}
}

func (h *harness) lose(script string, infrastructure bool) {
	h.t.Helper()
	h.do(events.Event{Lost: &events.Lost{Attempt: h.start(script), Message: 1, Infrastructure: infrastructure}})
}

func TestAJobLostFiveTimesInARowFails(t *testing.T) {
	a := step("a")
	a.Retry = assets.NewRetry(1, time.Second)
	h := newHarness(t, a, step("b", table("a")))
	h.runOnly("a")
	for range 4 {
		h.lose("a", false)
		h.lose("a", true)
	}
	progress := h.start("a")
	h.do(events.Event{Checkpointed: &events.Checkpointed{Attempt: progress, Count: 1}}, events.Event{Lost: &events.Lost{Attempt: progress, Message: 1}})
	h.fail("a")
	h.expect("a", "retrying")
	h.advance(time.Minute)
	for range 5 {
		h.lose("a", false)
	}
	if got := h.latest("a"); got.Status != jobs.StatusFailed || !strings.Contains(got.Failure.Message, "5 attempts in a row were lost") {
		t.Errorf("the run is %+v", got)
	}
	// A lost attempt may have committed.
	h.expect("b", "queued")
}

func TestOnlyOneClaimOnAnAttemptIsAccepted(t *testing.T) {
	h := newHarness(t, step("a"))
	h.runAll()
	attempt := attemptOf(h.latest("a"))
	claim := func(id string, message uint64) error {
		return h.try(events.Event{Started: &events.Started{Attempt: attempt, Claim: id, Message: message}})
	}
	lost := func(message uint64) error {
		return h.try(events.Event{Lost: &events.Lost{Attempt: attempt, Message: message}})
	}
	for i, c := range []struct{ got, want error }{
		{lost(1), status.ErrStale},
		{claim("first", 1), nil},
		{claim("first", 1), nil},
		{claim("second", 1), status.ErrTaken},
		{claim("copy", 2), status.ErrStale},
		{lost(2), status.ErrStale},
		{lost(1), nil},
		{h.try(events.Event{Finished: &events.Finished{Attempt: attempt}}), status.ErrStale},
	} {
		if !errors.Is(c.got, c.want) {
			t.Errorf("report %d gave %v, want %v", i, c.got, c.want)
		}
	}
}

func scheduled(t *testing.T, s events.Schedule) *harness {
	h := newHarness(t, step("a"))
	s.Path, s.Script = "s", "a"
	h.deploy(events.Plan{Nodes: h.plan.Nodes, Schedules: []events.Schedule{s}})
	return h
}

func TestAScheduleRunsOnceAfterDowntime(t *testing.T) {
	h := scheduled(t, events.Schedule{Cron: "0 30 9 * * *", Timezone: "Asia/Kolkata", Tag: "nightly"})
	if want := time.Date(2026, 3, 2, 4, 0, 0, 0, time.UTC); !h.NextWake(h.mode).Equal(want) {
		t.Fatalf("wakes at %s, want %s", h.NextWake(h.mode), want)
	}
	h.advance(400 * 24 * time.Hour)
	h.idle("a")
	h.restart()
	h.advance(time.Minute)
	h.expect("a", "succeeded")
	if got := h.latest("a"); !got.ScheduledFor.Equal(time.Date(2027, 4, 5, 4, 0, 0, 0, time.UTC)) || got.Tag != "nightly" {
		t.Errorf("the run is %+v", got)
	}
}

func TestTicksFoldWhileTheScriptIsBusy(t *testing.T) {
	h := scheduled(t, events.Schedule{Cron: "* * * * * *", Timezone: "UTC"})
	for range 10 {
		h.advance(time.Second)
	}
	h.idle("a")
	h.idle("a")
	h.expect("a", "succeeded succeeded")
}

func TestSchedulesHeedTheModeAndAPause(t *testing.T) {
	h := scheduled(t, events.Schedule{Cron: "* * * * * *", Timezone: "UTC", PausedUntil: time.Date(2026, 3, 1, 13, 0, 0, 0, time.UTC)})
	h.advance(time.Minute)
	for _, h.mode = range []status.Mode{{Start: true}, {Start: true, Schedules: true, Prefix: "other/"}} {
		h.advance(time.Hour)
	}
	h.expect("a", "")
	h.mode.Prefix = ""
	h.do()
	h.expect("a", "queued")
}

func TestACheckpointOfANewerFormatIsRefused(t *testing.T) {
	if _, err := planner.Restore([]byte(`{"format": 99}`)); err == nil || !strings.Contains(err.Error(), "upgrade") {
		t.Errorf("got %v", err)
	}
}

func TestARetryOfAnOutdatedRecordIsRefused(t *testing.T) {
	h := newHarness(t, step("a"))
	h.runAll()
	h.fail("a")
	read := h.latest("a")
	h.do(events.Event{Retried: &events.Retried{Request: "first", Run: read}})
	h.fail("a")
	if err := h.try(events.Event{Retried: &events.Retried{Request: "second", Run: read}}); err == nil {
		t.Error("the second attempt was issued twice")
	}
}

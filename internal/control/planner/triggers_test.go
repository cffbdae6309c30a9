package planner_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/control/planner"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
	"github.com/millrace/millrace/pkg/triggers"
)

// withTrigger has a loader with a trigger, and a node that follows it.
func withTrigger(t testing.TB, inboxBytes int64) *harness {
	h, load := newHarness(t), step("load")
	load.NeedsEvent, load.ReadsBatches, load.Managed = true, true, true
	h.deploy(events.Plan{
		Nodes:        []events.Node{load, step("sum", table("load"))},
		TriggerFiles: []events.TriggerFile{{Name: "feed", Script: "load", Source: "source", InboxBytes: inboxBytes}},
	})
	return h
}

func (h *harness) delivery(stamp string) *events.Delivered {
	batch := jobs.Batch{Batch: triggers.Batch{Trigger: "feed", Records: 1, Bytes: 10, Shape: "same"}, Kind: "kafka"}
	return &events.Delivered{Source: "source", After: h.Progress("source").Sequence, Items: []events.Delivery{{Script: "load", Stamp: stamp, Batch: batch}}}
}

func (h *harness) deliver(stamps ...string) {
	for _, stamp := range stamps {
		h.do(events.Event{Delivered: h.delivery(stamp)})
	}
}

func stampsOf(r jobs.Run) (stamps []string) {
	for _, version := range r.Batches() {
		stamps = append(stamps, version.Stamp)
	}
	return stamps
}

func (h *harness) expectBatches(want string) {
	h.t.Helper()
	if got := fmt.Sprint(stampsOf(h.latest("load"))); got != want {
		h.t.Fatalf("the run has the batches %s, want %s", got, want)
	}
}

func TestWaitingBatchesAreTakenTogetherAndAFailedGroupOneAtATime(t *testing.T) {
	h := withTrigger(t, 1000)
	h.deliver("a", "b", "c", "d")
	h.write("load")
	h.expectBatches("[b c d]")
	h.fail("load")
	h.expectBatches("[b]")
	h.write("load")
	h.restart()
	h.fail("load")
	h.expectBatches("[c]")
	h.do(events.Event{InputSkipped: &events.InputSkipped{Run: h.Triggers()["feed"].BlockedBy.ID}})
	h.expectBatches("[d]")
}

func TestAStepMustFollowTheLoggedProgressAndAFullInboxTakesNoPush(t *testing.T) {
	h := withTrigger(t, 25)
	first := h.delivery("a")
	h.do(events.Event{Delivered: first})
	if err := h.try(events.Event{Delivered: first}); !errors.Is(err, planner.ErrPositionMoved) {
		t.Fatalf("a repeated step gave %v", err)
	}
	push := func(id string) error {
		delivery := h.delivery(id)
		delivery.Pushed = triggers.Record{ID: id}.Digest()
		return h.try(events.Event{Delivered: delivery})
	}
	if err := errors.Join(push("b"), push("b"), push("c"), push("b")); err != nil || h.Triggers()["feed"].Batches != 3 || h.HasRoom("source") {
		t.Fatalf("the pushes gave %v and %+v", err, h.Triggers())
	}
	if err := push("d"); !errors.Is(err, planner.ErrBackpressure) {
		t.Fatalf("a push to a full inbox gave %v", err)
	}
	if h.write("load"); !h.HasRoom("source") {
		t.Fatal("there is still no room")
	}
}

func TestOnlySoManyWebhooksWaitForAScript(t *testing.T) {
	h := withTrigger(t, 1000)
	calls := make([]events.Event, 10_001)
	for i := range calls {
		calls[i].Called = &events.Called{Run: fmt.Sprint("call", i), Script: "load"}
	}
	h.do(calls[1:]...)
	if err := h.try(calls[0]); !errors.Is(err, planner.ErrBackpressure) {
		t.Fatalf("a call past the limit gave %v", err)
	}
	h.write("load")
	h.do(calls[0])
}

func TestASteadyStreamDoesNotStarveWhatFollowsIt(t *testing.T) {
	h := withTrigger(t, 1000)
	h.deliver("first")
	for i := range 3 {
		h.deliver(fmt.Sprint(i))
		h.write("load")
	}
	h.expect("sum", "queued")
}

// Whatever happens to their runs, each batch is loaded once and in order, and so is each webhook.
func TestEveryAcceptedEventIsLoadedOnce(t *testing.T) {
	for seed := range uint64(150) {
		random, h := rand.New(rand.NewPCG(seed, 5)), withTrigger(t, 1<<20)
		var sent, loaded, called, answered []string
		h.onRecord = func(before, after jobs.Run) {
			if after.Status == jobs.StatusSucceeded && before.Status != after.Status {
				if loaded = append(loaded, stampsOf(after)...); after.Call != nil {
					answered = append(answered, after.ID)
				}
			}
		}
		work := func(luck int) {
			for _, job := range h.Jobs(jobs.StatusQueued) {
				h.do(events.Event{Started: &events.Started{Attempt: job.Attempt, Worker: "w", Claim: fmt.Sprint(h.next())}})
			}
			for _, job := range h.Jobs(jobs.StatusRunning) {
				switch script := h.runs[job.Run].Script; luck {
				case 0:
					h.finish(events.Finished{Attempt: job.Attempt, Failure: jobs.NewFailure(diagnostic.ScriptError.New("boom"))})
				case 1:
					h.do(events.Event{Lost: &events.Lost{Attempt: job.Attempt, Infrastructure: true}})
				case 2:
					h.do(events.Event{Cancelled: &events.Cancelled{All: true}})
					h.finish(events.Finished{Attempt: job.Attempt, Failure: jobs.NewFailure(diagnostic.ScriptError.New("cancelled"))})
					h.do(events.Event{Resumed: &events.Resumed{}})
					return
				default:
					h.finish(events.Finished{Attempt: job.Attempt, Outputs: h.output(script)})
				}
			}
		}
		retryFailures := func() {
			for _, r := range h.runsOf("load") {
				if r = h.runs[r.ID]; r.Status == jobs.StatusFailed && (r.Blocking || r.Call != nil && h.Triggers()["feed"].BlockedBy == nil) && !h.IsUnfinished("load", r.ID) {
					h.do(events.Event{Retried: &events.Retried{Request: fmt.Sprint("retry", h.next()), Run: r}})
				}
			}
		}
		for range 40 {
			switch random.IntN(9) {
			case 0, 1, 2:
				sent = append(sent, fmt.Sprint("batch", h.next()))
				h.deliver(sent[len(sent)-1])
			case 3:
				called = append(called, fmt.Sprint("call", h.next()))
				call := events.Event{Called: &events.Called{Run: called[len(called)-1], Script: "load", Batch: jobs.Batch{Batch: triggers.Batch{Range: "webhook"}}}}
				h.do(call, call)
			case 4:
				h.restart()
			case 5:
				retryFailures()
			default:
				work(random.IntN(7))
			}
		}
		for range 100 {
			retryFailures()
			h.advance(time.Minute)
			work(-1)
		}
		if !slices.Equal(loaded, sent) || !slices.Equal(slices.Sorted(slices.Values(answered)), slices.Sorted(slices.Values(called))) {
			t.Fatalf("seed %d: loaded %v of %v, and answered %v of %v", seed, loaded, sent, answered, called)
		}
	}
}

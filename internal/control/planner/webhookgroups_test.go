package planner_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/testenv"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

// withGroupingLoader has a loader of webhooks that has succeeded once.
func withGroupingLoader(t *testing.T) *harness {
	load := step("load")
	load.NeedsEvent, load.Managed, load.GroupsWebhooks = true, true, true
	h := newHarness(t, load)
	h.call("first")
	h.write("load")
	return h
}

func (h *harness) call(ids ...string) {
	for _, id := range ids {
		h.do(events.Event{Called: &events.Called{Run: id, Script: "load"}})
	}
}

// claim starts the queued attempt, and lists the webhooks that it loads.
func (h *harness) claim() (attempt jobs.Attempt, ids []string) {
	attempt = h.Jobs(jobs.StatusQueued)[0].Attempt
	h.do(events.Event{Started: &events.Started{Attempt: attempt, Worker: "w", Claim: fmt.Sprint(h.next())}})
	ids = []string{attempt.Run}
	for _, request := range testenv.Must(h.Assignment(attempt)).Group {
		ids = append(ids, request.Stamp)
	}
	return attempt, ids
}

func (h *harness) expectGroup(want ...string) jobs.Attempt {
	h.t.Helper()
	attempt, got := h.claim()
	if !slices.Equal(got, want) {
		h.t.Fatalf("the attempt loads %v, want %v", got, want)
	}
	return attempt
}

func TestAGroupOfWebhooksEndsAtOneThatMustRunOtherwise(t *testing.T) {
	h, boom := withGroupingLoader(t), jobs.NewFailure(diagnostic.ScriptError.New("boom"))
	h.call("a", "b")
	h.do(events.Event{Called: &events.Called{Run: "later", Script: "load", Overrides: jobs.Overrides{Delay: time.Hour}}})
	h.call("c")
	h.do(events.Event{Called: &events.Called{Run: "tagged", Script: "load", Overrides: jobs.Overrides{Tag: "other"}}})
	h.call("d", "e", "f", "g")
	attempt := h.expectGroup("a", "b", "c")
	if err := h.try(events.Event{Cancelled: &events.Cancelled{Run: "b"}}); err == nil {
		t.Fatal("a webhook was cancelled while it was being loaded")
	}
	h.finish(events.Finished{Attempt: attempt, Result: []byte("1"), Rows: jobs.Rows{Inserted: 1}, GroupRows: jobs.Rows{Inserted: 1}})
	if c := h.runs["c"]; c.Status != jobs.StatusSucceeded || string(c.Result) != "1" || c.Rows.Inserted != 1 || c.Attempts != 1 || c.Note != "in the batch of run a" {
		t.Fatalf("a webhook of the group ended as %+v", c)
	}
	h.finish(events.Finished{Attempt: h.expectGroup("tagged")})

	h.finish(events.Finished{Attempt: h.expectGroup("d", "e", "f", "g"), Failure: boom, Ungroupable: true})
	h.finish(events.Finished{Attempt: h.expectGroup("d")})
	h.finish(events.Finished{Attempt: h.expectGroup("e")})

	// A run of the earlier deployment takes no request, and nor does the first of an edited script.
	h.plan.Nodes = slices.Clone(h.plan.Nodes)
	h.plan.Nodes[0].Hash = "2"
	h.deploy(h.plan)
	h.call("h", "i")
	h.finish(events.Finished{Attempt: h.expectGroup("f")})
	h.finish(events.Finished{Attempt: h.expectGroup("g")})
	h.expectGroup("h", "i")
}

// The table takes each request once, as its receipts have it do. A lost attempt may have committed.
func TestGroupedWebhooksAreLoadedInOrderAndOnlyTheBadOnesFail(t *testing.T) {
	for seed := range uint64(100) {
		random, h := rand.New(rand.NewPCG(seed, 7)), withGroupingLoader(t)
		var good, loaded []string
		bad, losses := map[string]bool{}, map[string]int{}
		work := func(luck int) {
			if len(h.Jobs(jobs.StatusQueued)) == 0 {
				return
			}
			attempt, ids := h.claim()
			fails := slices.ContainsFunc(ids, func(id string) bool { return bad[id] })
			if luck == 0 {
				h.restart()
			}
			for _, id := range ids {
				if !fails && luck != 1 && !slices.Contains(loaded, id) {
					loaded = append(loaded, id)
				}
			}
			switch {
			case luck == 1 || luck == 2:
				losses[attempt.Run]++
				h.do(events.Event{Lost: &events.Lost{Attempt: attempt, Infrastructure: losses[attempt.Run] != 1}})
			case fails:
				h.finish(events.Finished{Attempt: attempt, Failure: jobs.NewFailure(diagnostic.ScriptError.New("boom"))})
			default:
				h.finish(events.Finished{Attempt: attempt, Outputs: h.output("load")})
			}
		}
		for i := range 60 {
			id := fmt.Sprint("call", i)
			if bad[id] = random.IntN(10) == 0; !bad[id] {
				good = append(good, id)
			}
			if h.call(id, id); random.IntN(3) == 0 {
				work(random.IntN(8))
			}
		}
		for range 200 {
			work(-1)
		}
		for id, fails := range bad {
			if r := h.runs[id]; !r.Status.Final() || fails != (r.Status == jobs.StatusFailed) || fails != (r.Failure != nil) {
				t.Fatalf("seed %d: whether it is bad: %t, and it ended as %+v", seed, fails, r)
			}
		}
		if !slices.Equal(loaded, good) {
			t.Fatalf("seed %d: loaded %v of %v", seed, loaded, good)
		}
	}
}

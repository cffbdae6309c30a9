package planner_test

import (
	"testing"

	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

func TestFailedRequestsLoadInTheirTurnAndBlockNothing(t *testing.T) {
	load := step("load")
	load.NeedsEvent, load.Managed, load.LastInputWins = true, true, true
	h, boom := newHarness(t, load), jobs.NewFailure(diagnostic.ScriptError.New("boom"))
	// end checks which request the next attempt loads.
	end := func(want string, failure *jobs.Failure) {
		t.Helper()
		attempt, _ := h.claim()
		got := attempt.Run
		if version := h.runs[got].Version; version != nil {
			got = version.Stamp
		}
		if got != want {
			t.Fatalf("the attempt loads %s, want %s", got, want)
		}
		h.finish(events.Finished{Attempt: attempt, Failure: failure})
		h.restart()
	}
	h.call("a", "b", "c", "d", "e")
	end("a", boom)
	end("b", boom)
	end("c", nil)

	// The run of d is under way, so it overtakes the replay, and has to follow it too.
	replay := &events.Replay{Failed: []jobs.Run{h.runs["a"], h.runs["b"]}, AsOf: h.Position}
	for _, id := range []string{"a", "b", "c"} {
		replay.Inputs = append(replay.Inputs, jobs.Inputs{Version: &jobs.Version{Stamp: id, Batch: h.runs[id].Call}, Call: h.runs[id].Call})
	}
	h.request(events.Requested{Nodes: []events.RequestedNode{{Script: "load", Replay: replay}}})
	end("d", nil)
	// An interrupted request keeps its run.
	h.do(events.Event{Cancelled: &events.Cancelled{All: true}})
	for _, id := range []string{"a", "b", "c", "d", "e"} {
		end(id, map[string]*jobs.Failure{"a": boom}[id])
	}
	if a, b := h.runs["a"], h.runs["b"]; !a.Unloaded || a.Blocking || a.Version != nil || b.Unloaded || b.Status != jobs.StatusSucceeded {
		t.Fatalf("the runs ended as %+v and %+v", a, b)
	}

	h.call("f")
	end("f", boom)
	h.do(events.Event{InputSkipped: &events.InputSkipped{Requests: []jobs.Run{h.runs["a"]}, Refused: true}})
	h.do(events.Event{InputSkipped: &events.InputSkipped{Requests: []jobs.Run{h.runs["f"]}}})
	if a, f, s := h.runs["a"], h.runs["f"], h.statusOf("load"); a.Unloaded || a.Status != jobs.StatusFailed || f.Unloaded || f.Status != jobs.StatusSkipped || len(s.Stale) > 0 {
		t.Fatalf("the runs ended as %+v and %+v, and the status is %+v", a, f, s)
	}
}

package planner_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

func diamond(t *testing.T) *harness {
	return newHarness(t, step("a"), step("b", table("a")), step("c", table("a")), step("d", table("b"), table("c")))
}

func settledDiamond(t *testing.T) *harness {
	h := diamond(t)
	h.runAll()
	for _, script := range []string{"a", "b", "c", "d"} {
		h.write(script)
	}
	return h
}

func TestBottomOfADiamondRunsOnceAfterItsSlowSide(t *testing.T) {
	h := diamond(t)
	request := h.runOnly("a")
	h.write("a")
	slow := h.start("c")
	h.write("b")
	h.expect("d", "")
	h.finish(events.Finished{Attempt: slow, Outputs: h.output("c")})
	h.write("d")
	h.expect("d", "succeeded")
	if h.IsOpen(request) {
		t.Error("the request outlived its cascade")
	}
}

func TestChangesDuringARunFoldIntoExactlyOneMore(t *testing.T) {
	for _, paused := range []bool{false, true} {
		h := newHarness(t, step("a"), step("b", table("a")))
		h.runAll()
		h.write("a")
		busy := h.start("b")
		h.mode.Start = !paused
		for range 3 {
			h.do(events.Event{ManualWriteFinished: &events.ManualWriteFinished{ID: fmt.Sprint(h.next()), Run: "by-hand", Outputs: h.output("a")}})
		}
		h.finish(events.Finished{Attempt: busy})
		h.deploy(h.plan)
		h.restart()
		h.mode.Start = true
		h.do()
		h.idle("b")
		h.expect("b", "succeeded succeeded")
	}
}

func TestAnUnchangedInputStartsNothingAndBlocksNothing(t *testing.T) {
	h := settledDiamond(t)
	h.runAll()
	h.idle("a")
	h.expect("b", "succeeded skipped")
	h.expect("d", "succeeded skipped")
	if got := h.latest("d").Reason; got != "no input changed" {
		t.Errorf("reason is %q", got)
	}
	h.runAll()
	h.write("a")
	h.idle("b")
	h.write("c")
	h.idle("d")
	if got := h.latest("d").Reason; got != "ducklake://main/c changed" {
		t.Errorf("reason is %q", got)
	}
}

func TestAFailedAncestorReleasesItsDescendants(t *testing.T) {
	h := diamond(t)
	h.runAll()
	h.fail("a")
	h.expect("d", "skipped")
	if got := h.latest("d").Reason; got != "upstream a failed" {
		t.Errorf("reason is %q", got)
	}

	h = settledDiamond(t)
	h.runAll()
	h.write("a")
	h.fail("b")
	h.write("c")
	h.idle("d")
	// b still owes a run for the change that it failed on.
	h.runAll()
	h.idle("a")
	h.expect("b", "succeeded failed queued")
}

func TestASteadyStreamDoesNotStarveADescendant(t *testing.T) {
	h := newHarness(t, step("a"), step("b", table("a")), step("c", table("b")))
	change := func() {
		h.do(events.Event{ManualWriteFinished: &events.ManualWriteFinished{ID: fmt.Sprint(h.next()), Outputs: h.output("a")}})
	}
	change()
	for range 2 {
		busy := h.start("b")
		change()
		h.finish(events.Finished{Attempt: busy, Outputs: h.output("b")})
	}
	if h.latest("b").Status != jobs.StatusQueued {
		t.Fatal("b should still have work")
	}
	h.expect("c", "queued")
}

func TestWhyARequestedNodeRuns(t *testing.T) {
	for want, prepare := range map[string]func(*harness, *events.Requested){
		"forced":                       func(_ *harness, r *events.Requested) { r.Force = true },
		"ducklake://main/b is missing": func(_ *harness, r *events.Requested) { r.Absent = []assets.Asset{table("b")} },
		"it was given arguments":       func(_ *harness, r *events.Requested) { r.Nodes[1].HasArgs = true },
		"its script changed": func(h *harness, _ *events.Requested) {
			h.deploy(events.Plan{Nodes: edited(h.plan.Nodes, "b")})
		},
	} {
		h := settledDiamond(t)
		request := h.whole()
		prepare(h, request)
		h.do(events.Event{Requested: request})
		h.idle("a")
		if got := h.latest("b"); got.Status != jobs.StatusQueued || got.Reason != want {
			t.Errorf("b is %s because %q, want queued because %q", got.Status, got.Reason, want)
		}
	}
}

func edited(nodes []events.Node, script string) (copied []events.Node) {
	for _, n := range nodes {
		if n.Path == script {
			n.Hash += "'"
		}
		copied = append(copied, n)
	}
	return copied
}

func TestANodeWhoseInputHasNeverExistedIsSkipped(t *testing.T) {
	h := newHarness(t, extractor("e"), step("load", object("e")), step("sum", table("load")))
	request := h.whole()
	request.Absent = []assets.Asset{object("e"), table("load"), table("sum")}
	h.do(events.Event{Requested: request})
	h.idle("e")
	h.expect("load", "skipped")
	h.expect("sum", "skipped")
}

func TestABoundedRequestKeepsTheRestForLater(t *testing.T) {
	h := newHarness(t, extractor("e"), step("load", object("e")))
	h.do(events.Event{Requested: &events.Requested{ID: "r", Bounded: true, Nodes: []events.RequestedNode{{Script: "e", Root: true}}}})
	landed := h.land("e", 1)
	h.expect("load", "")
	if h.IsOpen("r") {
		t.Fatal("the request waits for what it left out")
	}
	h.runAll()
	h.idle("e")
	if got := h.latest("load").Version; got == nil || *got != landed[0] {
		t.Errorf("the loader got %v, want %v", got, landed[0])
	}
}

func TestAReadOrdersANodeWithoutTriggeringIt(t *testing.T) {
	reader := step("reader")
	reader.Reads = []assets.Asset{table("a")}
	h := newHarness(t, reader, step("a"))
	h.runAll()
	h.expect("reader", "")
	h.write("a")
	h.idle("reader")
	h.runAndWrite("a")
	h.expect("reader", "succeeded")
}

func TestAWriteThatClosesACycleFailsItsRun(t *testing.T) {
	h := newHarness(t, step("a", table("feedback")), step("b", table("a")))
	h.runAndWrite("a")
	h.finish(events.Finished{Attempt: h.start("b"), Outputs: h.output("feedback")})
	h.expect("a", "succeeded")
	if failure := h.latest("b").Failure; failure == nil || !strings.Contains(failure.Message, "b -> a -> b") {
		t.Errorf("the failure does not print the cycle: %v", failure)
	}
}

func TestAnObservedWriteBecomesAnEdgeToWaitAlong(t *testing.T) {
	hidden := step("hidden", table("a"))
	hidden.Writes = nil
	h := newHarness(t, step("a"), hidden, step("join", table("a"), table("hidden")))
	h.runAndWrite("a")
	h.idle("join")
	h.write("hidden")
	h.idle("join")
	h.runAndWrite("a")
	h.expect("join", "succeeded succeeded")
	h.write("hidden")
	h.idle("join")
	h.expect("join", "succeeded succeeded succeeded")
}

func TestATableThatChangedUnheardOfCascades(t *testing.T) {
	h := settledDiamond(t)
	unheard := h.output("a")
	for range 2 {
		h.runOnly("a")
		h.finish(events.Finished{Attempt: h.start("a"), Unchanged: unheard})
	}
	h.idle("b")
	h.expect("b", "succeeded succeeded")
}

func TestARepeatedRequestStartsNothing(t *testing.T) {
	h := newHarness(t, step("a"))
	request := events.Event{Requested: h.whole()}
	h.do(request, request)
	h.idle("a")
	h.do(request)
	h.expect("a", "succeeded")
}

func TestCancellingARequestKeepsWhatIsDue(t *testing.T) {
	h := settledDiamond(t)
	request := h.runAll()
	h.write("a")
	h.write("b")
	running := h.start("c")
	h.mode.Start = false
	h.do(events.Event{Cancelled: &events.Cancelled{Request: request}})
	if h.IsAttemptWanted(running) {
		t.Fatal("the worker is not told to stop")
	}
	h.finish(events.Finished{Attempt: running, Failure: jobs.NewFailure(diagnostic.ScriptError.New("cancelled"))})
	h.expect("c", "succeeded cancelled")
	if h.IsOpen(request) {
		t.Fatal("the request is still open")
	}

	again := h.whole()
	again.Adopt, h.mode.Start = true, true
	h.do(events.Event{Requested: again})
	h.idle("a")
	h.idle("c")
	h.idle("d")
	h.expect("b", "succeeded succeeded skipped")
	h.expect("d", "succeeded succeeded")
}

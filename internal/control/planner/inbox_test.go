package planner_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/status"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
)

// blockedInbox has three landed versions, and a loader that has failed on the first.
func blockedInbox(t *testing.T) (*harness, []jobs.Version) {
	h := newHarness(t, extractor("e"), step("load", object("e")))
	request := h.runAll()
	landed := h.land("e", 3)
	h.fail("load")
	h.expect("load", "failed")
	if h.IsOpen(request) || !strings.Contains(h.latest("load").Note, "blocks the inbox") {
		t.Fatalf("the block is not visible: %+v", h.latest("load"))
	}
	return h, landed
}

func (h *harness) expectLoads(versions []jobs.Version) {
	h.t.Helper()
	for _, want := range versions {
		attempt := h.start("load")
		if got, err := h.Assignment(attempt); err != nil || got.Version == nil || *got.Version != want {
			h.t.Fatalf("the loader got %+v (%v), want %v", got.Version, err, want)
		}
		h.finish(events.Finished{Attempt: attempt})
	}
	if left := h.Jobs(jobs.StatusQueued); len(left) > 0 {
		h.t.Fatalf("%v is still queued", left)
	}
}

func TestEachWayOutOfABlockedInbox(t *testing.T) {
	t.Run("retry", func(t *testing.T) {
		h, landed := blockedInbox(t)
		h.do(events.Event{Retried: &events.Retried{Request: "r", Run: h.latest("load")}})
		h.expectLoads(landed)
		if first := h.runsOf("load")[0]; first.Attempts != 2 || first.Failure != nil {
			t.Errorf("the retried run is %+v", first)
		}
	})
	t.Run("deploy a changed script", func(t *testing.T) {
		h, landed := blockedInbox(t)
		h.deploy(h.plan)
		h.expect("load", "failed")
		h.deploy(events.Plan{Nodes: edited(h.plan.Nodes, "load")})
		h.expectLoads(landed)
	})
	t.Run("run the pipeline", func(t *testing.T) {
		h, landed := blockedInbox(t)
		h.runAll()
		h.idle("e")
		h.expectLoads(landed)
	})
	t.Run("skip, and replay later", func(t *testing.T) {
		h, landed := blockedInbox(t)
		h.do(events.Event{InputSkipped: &events.InputSkipped{Run: h.latest("load").ID}})
		h.expectLoads(landed[1:])
		h.expect("load", "skipped succeeded succeeded")
		h.do(events.Event{Retried: &events.Retried{Request: "r", Run: h.runsOf("load")[0]}})
		h.expectLoads(landed[:1])
	})
}

func TestAVersionBehindABlockedOneSaysWhyItWaits(t *testing.T) {
	h, _ := blockedInbox(t)
	if blocked := fmt.Sprint(h.statusOf("load").Blocked); !strings.Contains(blocked, "blocks 3 waiting batches") {
		t.Errorf("the status is %s", blocked)
	}
	request := h.runOnly("e")
	h.land("e", 1)
	if got := h.latest("load"); got.Status != jobs.StatusSkipped || !strings.Contains(got.Reason, h.runsOf("load")[0].ID) || h.IsOpen(request) {
		t.Errorf("the latest run is %+v", got)
	}
}

func TestALaterVersionSupersedesAFailedOneUnderReplace(t *testing.T) {
	loader := step("load", object("e"))
	loader.Replaces = true
	h := newHarness(t, extractor("e"), loader)
	h.runAll()
	h.land("e", 2)
	h.fail("load")
	h.fail("load")
	h.runOnly("e")
	h.expectLoads(h.land("e", 1))

	h.runAll()
	h.land("e", 1)
	h.fail("load")
	// The request would give the failed version another try, but its extractor lands a better one first.
	h.runAll()
	h.expectLoads(h.land("e", 1))
}

func TestALaterVersionOfAnyOfItsObjectsSupersedesAFailedJoin(t *testing.T) {
	loader := step("load", object("a"), object("b"))
	loader.Replaces, loader.JoinsAll = true, true
	h := newHarness(t, extractor("a"), extractor("b"), loader)
	h.runAll()
	h.land("a", 1)
	h.land("b", 1)
	h.fail("load")
	h.runOnly("b")
	h.expectLoads(h.land("b", 1))
}

func TestADeployThatOrphansStateNeedsForce(t *testing.T) {
	h, landed := blockedInbox(t)
	h.do(events.Event{StateSet: &events.StateSet{Script: "e", Value: json.RawMessage("7")}})
	original := h.plan
	for want, nodes := range map[string][]events.Node{
		"e is gone, and has a cursor":  {step("load", object("e"))},
		"load no longer loads s3:///e": {extractor("e"), step("load", object("other"))},
	} {
		if err := h.try(events.Event{Deployed: &events.Deployed{Plan: events.Plan{Nodes: nodes}}}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	h.do(events.Event{Deployed: &events.Deployed{Force: true}})
	h.deploy(original)
	if cursor, _ := h.Cursor("e"); string(cursor) != "7" {
		t.Errorf("the cursor came back as %s", cursor)
	}
	h.expectLoads(landed)
}

func TestOnlyACheckpointOrASuccessLandsAVersion(t *testing.T) {
	e := extractor("e")
	e.Retry = assets.NewRetry(1, 0)
	h := newHarness(t, e, step("load", object("e")))
	h.runAll()
	first, kept, dropped := h.start("e"), h.version("e"), h.version("e")
	checkpoint := events.Event{Checkpointed: &events.Checkpointed{Attempt: first, Count: 1, State: json.RawMessage("1"), Versions: []jobs.Version{kept}}}
	h.do(checkpoint, checkpoint)
	h.finish(events.Finished{Attempt: first, Failure: &jobs.Failure{}, Versions: []jobs.Version{dropped}})
	h.advance(e.Retry.Max)

	second := h.start("e")
	if assignment, _ := h.Assignment(second); string(assignment.State) != "1" {
		t.Errorf("the retry starts from %s", assignment.State)
	}
	late := events.Event{Checkpointed: &events.Checkpointed{Attempt: first, Count: 2, State: json.RawMessage("9"), Versions: []jobs.Version{dropped}}}
	if err := h.try(late); !errors.Is(err, status.ErrStale) {
		t.Errorf("an earlier attempt's checkpoint gave %v", err)
	}
	if err := h.try(events.Event{StateSet: &events.StateSet{Script: "e"}}); err == nil {
		t.Error("the state was cleared under a running script")
	}
	h.finish(events.Finished{Attempt: second})

	load := h.start("load")
	if assignment, _ := h.Assignment(load); *assignment.Version != kept || *assignment.Landings[kept.Asset].Latest != kept {
		t.Errorf("the loader got %+v", assignment)
	}
	h.finish(events.Finished{Attempt: load})
	h.expect("load", "succeeded")
}

func TestABrokenLoaderKeepsItsInbox(t *testing.T) {
	h := newHarness(t, extractor("e"), step("load", object("e")))
	sound := h.plan
	h.deploy(events.Plan{Nodes: []events.Node{extractor("e"), {Path: "load", Hash: "typo", Broken: true}}})
	h.runOnly("e")
	landed := h.land("e", 2)
	h.fail("load")
	h.restart()
	h.deploy(sound)
	h.expectLoads(landed)
}

func TestSkippingABlockedItemReleasesATableChangeBehindIt(t *testing.T) {
	h := newHarness(t, extractor("e"), step("dim"), step("load", object("e"), table("dim")))
	h.runOnly("e")
	h.land("e", 1)
	h.fail("load")
	h.runAndWrite("dim")
	h.do(events.Event{InputSkipped: &events.InputSkipped{Run: h.runsOf("load")[0].ID}})
	h.expect("load", "skipped skipped queued")
}

func TestARepeatedManualWriteLandsOnce(t *testing.T) {
	h := newHarness(t, step("load", object("e")))
	landed := []jobs.Version{h.version("e")}
	wrote := events.Event{ManualWriteFinished: &events.ManualWriteFinished{ID: "once", Versions: landed}}
	h.do(wrote, wrote)
	landed[0].Manual = true
	h.expectLoads(landed)
}

func TestStateDoesNotGrowWithTheKeysOfAGlob(t *testing.T) {
	h := newHarness(t, extractor("e"), step("load", object("in/*")))
	var sizes []int
	for range 2 {
		for range 300 {
			h.runOnly("e")
			h.finish(events.Finished{Attempt: h.start("e"), Versions: []jobs.Version{h.version(fmt.Sprint("in/", h.next()))}})
			h.idle("load")
		}
		h.save()
		sizes = append(sizes, len(h.checkpoint))
	}
	if sizes[1] > sizes[0]*11/10 {
		t.Errorf("the checkpoint grew from %d to %d bytes", sizes[0], sizes[1])
	}
}

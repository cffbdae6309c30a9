package planner_test

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/control/planner"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/status"
	"github.com/millrace/millrace/pkg/jobs"
)

// loseCommits is the event for a catalog that has lost all the commits that were reported so far.
func (h *harness) loseCommits() events.Event {
	lost := &events.CatalogLoss{Commits: h.Lakes["main"].Reported, Runs: map[string]jobs.Run{}}
	for _, commit := range lost.Commits {
		lost.Runs[commit.Snapshot.Run] = h.runs[commit.Snapshot.Run]
	}
	return events.Event{CatalogCompared: &events.CatalogCompared{Lake: "main", Through: h.Position, Loss: lost}}
}

func loaderAndTotal(t *testing.T) *harness {
	load, total := step("load", object("extract")), step("total", table("load"))
	load.Managed, total.Managed, total.Replaces = true, true, true
	return newHarness(t, extractor("extract"), load, total)
}

func TestLostInputsAreLoadedAheadOfTheRunThatWasUnderWay(t *testing.T) {
	h := loaderAndTotal(t)
	request := h.runAll()
	versions := h.land("extract", 4)
	h.write("load")
	h.write("load")
	third := h.start("load")
	if assignment, _ := h.Assignment(third); len(assignment.RequiredSnapshots["main"]) != 3 {
		t.Fatalf("the attempt requires %v, and not both commits of its script", assignment.RequiredSnapshots)
	}
	h.do(h.loseCommits())
	h.restart()
	if err := h.try(events.Event{Finished: &events.Finished{Attempt: third}}); !errors.Is(err, status.ErrStale) {
		t.Fatalf("the report of the withdrawn attempt gave %v", err)
	}
	var loaded []jobs.Version
	for range versions {
		job := h.Jobs(jobs.StatusQueued)[0]
		h.do(events.Event{Started: &events.Started{Attempt: job.Attempt, Claim: "c"}})
		loaded = append(loaded, *h.runs[job.Run].Version)
		h.finish(events.Finished{Attempt: job.Attempt, Outputs: h.output("load")})
	}
	if !slices.Equal(loaded, versions) {
		t.Errorf("loaded %v, want %v", loaded, versions)
	}
	h.write("total")
	h.expect("total", "succeeded")
	if r := h.runs[third.Run]; h.IsOpen(request) || r.Status != jobs.StatusSucceeded || r.Attempts != 2 || h.LakeStatus("main").Recovering != 0 {
		t.Errorf("the withdrawn run is %+v, and the lake %+v", r, h.LakeStatus("main"))
	}
}

func TestAListOfLostCommitsIsRefusedOnceItsScriptHasReportedAnother(t *testing.T) {
	h := loaderAndTotal(t)
	h.runAll()
	h.land("extract", 2)
	h.write("load")
	stale := h.loseCommits()
	h.write("load")
	if err := h.try(stale); !errors.Is(err, planner.ErrCommittedSince) {
		t.Errorf("got %v", err)
	}
}

func TestALostCommitWithoutAKeptInputBlocksItsTableUntilThatIsAccepted(t *testing.T) {
	sample := step("sample")
	sample.Managed = true
	h := newHarness(t, sample)
	h.runAll()
	h.write("sample")
	h.do(h.loseCommits())
	h.restart()
	h.expect("sample", "succeeded")
	blocked := func() string { return strings.Join(h.statusOf("sample").Blocked, "") }
	if alerts := h.ConditionChanges(h.now, h.mode, nil); !strings.Contains(blocked(), "input was not kept") || len(alerts) != 1 {
		t.Fatalf("blocked by %q, with the alerts %v", blocked(), alerts)
	}
	if h.do(events.Event{LossAccepted: &events.LossAccepted{Table: table("sample")}}); blocked() != "" {
		t.Errorf("still blocked by %q", blocked())
	}
}

func TestALostCommitOfARunUnderWayVoidsItsProgress(t *testing.T) {
	h := loaderAndTotal(t)
	h.runAll()
	h.land("extract", 1)
	first := h.start("load")
	h.do(events.Event{Checkpointed: &events.Checkpointed{Attempt: first, Count: 1, Commits: h.output("load")}})
	loss := h.loseCommits()
	clear(loss.CatalogCompared.Loss.Runs) // The journal has only the runs that have ended.
	h.do(loss)
	if err := h.try(events.Event{Finished: &events.Finished{Attempt: first}}); !errors.Is(err, status.ErrStale) {
		t.Fatalf("the report of the attempt gave %v", err)
	}
	if queued, lake := h.Jobs(jobs.StatusQueued), h.LakeStatus("main"); len(queued) != 1 || len(lake.Losses) > 0 {
		t.Errorf("%v are queued, and the lake is %+v", queued, lake)
	}
}

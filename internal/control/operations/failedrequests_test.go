package operations

import (
	"testing"
	"time"

	"github.com/millrace/millrace/internal/control/staleness"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/testenv"
	"github.com/millrace/millrace/pkg/jobs"
)

func TestAnOldInputIsNotLoadedOverNewerOnes(t *testing.T) {
	input := func(id string, day int, status jobs.Status) jobs.Run {
		return jobs.Run{ID: id, Status: status, QueuedAt: day1.AddDate(0, 0, day), Inputs: jobs.Inputs{Version: &jobs.Version{Stamp: id}}}
	}
	skipped, newer := input("a", 0, jobs.StatusSkipped), input("b", 1, jobs.StatusSucceeded)
	handedOver := input("a", 1, jobs.StatusSucceeded)
	facts := func(options string) staleness.Facts {
		return staleness.Facts{Script: pipeline(t, options).Scripts["f/p/load"]}
	}
	testenv.Check(t, checkOvertaken(facts("key=id"), []jobs.Run{skipped}, skipped))
	expect(t, "", checkOvertaken(facts("key=id"), []jobs.Run{skipped, newer}, skipped), "replay f/p/load --since 2026-01-01T00:00:00Z`")
	expect(t, "", checkOvertaken(facts("key=id history"), []jobs.Run{skipped, newer}, skipped), "00Z --force`")
	if err := checkOvertaken(facts("key=id"), []jobs.Run{skipped, handedOver, input("c", 2, jobs.StatusSucceeded)}, skipped); err != nil {
		t.Errorf("the retry of an input that the table has gave %v", err)
	}

	// The inputs that came after the request have expired.
	request := jobs.Run{ID: "a", Status: jobs.StatusFailed, Unloaded: true, QueuedAt: day1, Inputs: jobs.Inputs{Call: &jobs.Batch{}}}
	expired := facts("key=id")
	expired.Planner.Succeeded, expired.Requests = day1.Add(time.Hour), staleness.Requests{Failed: []jobs.Run{request}, KeptSince: day1.AddDate(0, 0, 1)}
	expect(t, "", checkOvertaken(expired, nil, request), "no longer kept")
	_, err := planReplayWithFailed(expired, nil, api.ReplayRequest{Failed: true})
	expect(t, "", err, "runs skip f/p/load --all")
	if forced, err := planReplayWithFailed(expired, nil, api.ReplayRequest{ScriptRequest: api.ScriptRequest{Force: true}, Failed: true}); err != nil || len(forced.Inputs) != 1 {
		t.Errorf("a forced replay is %+v (%v)", forced, err)
	}
}

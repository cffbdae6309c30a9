package planner_test

import (
	"testing"
	"time"

	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/pkg/jobs"
)

func TestMaintenanceFallsDueByTimeAndByCommitsAndSparesWhatRuns(t *testing.T) {
	h := newHarness(t)
	plan := events.Plan{Nodes: []events.Node{step("a"), {Path: events.MaintenanceScript, Hash: "1", Tag: "heavy", Stateful: true}}, Maintenance: true}
	h.deploy(plan)
	expectDepth := func(want string) {
		t.Helper()
		if r := h.latest(events.MaintenanceScript); r.Status != jobs.StatusQueued || r.Tag != "heavy" || string(r.Args[events.MaintenanceDepth]) != `"`+want+`"` {
			t.Fatalf("the run is %+v, want a %s one", r, want)
		}
	}
	for range 150 {
		h.runAndWrite("a")
	}
	h.expect(events.MaintenanceScript, "queued")
	expectDepth(events.MaintenanceQuick)
	h.idle(events.MaintenanceScript)
	h.restart()

	h.runOnly("a")
	h.start("a")
	began := h.now
	h.advance(6 * time.Hour)
	expectDepth(events.MaintenanceFull)
	if h.start(events.MaintenanceScript); !h.OldestWork().Equal(began) {
		t.Errorf("the oldest work is from %v, want %v", h.OldestWork(), began)
	}
	h.finish(events.Finished{Attempt: attemptOf(h.latest(events.MaintenanceScript))})

	plan.Maintenance = false
	h.deploy(plan)
	h.advance(24 * time.Hour)
	h.expect(events.MaintenanceScript, "succeeded succeeded")
}

func TestCommitsThatUpdateRowsBringMaintenanceSooner(t *testing.T) {
	for rows, want := range map[jobs.Rows]int{{Inserted: 5}: 100, {Inserted: 5, Deleted: 5}: 25, {Inserted: 5, Updated: 1}: 25, {Deleted: 1}: 25} {
		h := newHarness(t)
		h.deploy(events.Plan{Nodes: []events.Node{step("a"), {Path: events.MaintenanceScript, Hash: "1", Stateful: true}}, Maintenance: true})
		for range want {
			h.expect(events.MaintenanceScript, "")
			h.runOnly("a")
			h.finish(events.Finished{Attempt: h.start("a"), Outputs: h.output("a"), Rows: rows})
		}
		h.expect(events.MaintenanceScript, "queued")
	}
}

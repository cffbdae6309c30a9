package planner_test

import (
	"testing"
	"time"

	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
)

// scanningHarness has built the present day of raw -> days -> total.
func scanningHarness(t *testing.T) *harness {
	days := partitioned("daily", step("days", table("raw")))
	days.Scans = days.Triggers
	h := newHarness(t, step("raw"), days, step("total", table("days")))
	h.runAll()
	h.write("raw")
	h.expectScans(0)
	h.write("days")
	h.scanned(h.Position, false)
	h.write("total")
	return h
}

func (h *harness) expectScans(want int) {
	h.t.Helper()
	if got := h.ReadyScans(); len(got) != want {
		h.t.Fatalf("the scans %+v are ready, want %d", got, want)
	}
}

func (h *harness) scanned(asOf uint64, present bool, rerun ...string) {
	h.t.Helper()
	h.expectScans(1)
	found := events.ScannedNode{Script: "days", Present: present, Tables: map[assets.Asset]events.ScannedTable{table("raw"): {Rerun: rerun}}}
	h.do(events.Event{ChangesScanned: &events.ChangesScanned{AsOf: asOf, Nodes: []events.ScannedNode{found}}})
}

func (h *harness) queued(script string) (partitions string) {
	for _, r := range h.runsOf(script) {
		if r.Status == jobs.StatusQueued {
			partitions += "<" + r.Partition + ">"
		}
	}
	return partitions
}

func TestARequestAndTheDescendantsWaitForAScanThroughARestart(t *testing.T) {
	h := scanningHarness(t)
	request := h.runAll()
	h.write("raw")
	h.restart()
	if !h.IsOpen(request) || h.queued("days")+h.queued("total") != "" || !h.HasReadyScans() {
		t.Fatalf("before the scan, the runs are %+v", h.runs)
	}
	h.scanned(h.Position, false, "2026-02-10", "2026-02-11")
	if got := h.queued("days"); got != "<2026-02-10><2026-02-11>" {
		t.Fatalf("%s are queued", got)
	}
	h.write("days")
	h.write("days")
	h.write("total")
	if h.restart(); h.IsOpen(request) || len(h.runsOf("total")) != 2 {
		t.Fatalf("after the scan, the runs are %+v", h.runs)
	}
}

func TestAChangeDuringAScanGetsAnotherAndHoldsUpNoEarlierRequest(t *testing.T) {
	h := scanningHarness(t)
	first := h.runOnly("raw")
	h.write("raw")
	asOf := h.Position
	second := h.runOnly("raw")
	h.write("raw")
	if h.scanned(asOf, false); h.IsOpen(first) || !h.IsOpen(second) {
		t.Fatalf("the requests are open: %v, %v", h.IsOpen(first), h.IsOpen(second))
	}
	// The period is that of the change, however long the scan took.
	h.advance(24 * time.Hour)
	if h.scanned(h.Position, true); h.queued("days") != "<2026-03-01>" {
		t.Fatalf("%s are queued", h.queued("days"))
	}
}

func TestAnOutsideWriteRunsOnlyThePartitionOfAnAppendThatACommandNames(t *testing.T) {
	h := newHarness(t, step("clean", table("raw")), partitioned("daily", step("near", table("raw"))), partitioned("daily", step("far", table("clean"))))
	h.do(events.Event{TablesObserved: &events.TablesObserved{Lake: "main", Through: 5, Written: []events.Output{{Asset: table("raw"), Snapshot: 5}}}})
	request := h.whole()
	for i := range request.Nodes {
		request.Nodes[i].Partitions = days("2026-02-10", 1)
	}
	h.request(*request)
	h.completeAll()
	for _, script := range []string{"near", "far"} {
		if runs := h.runsOf(script); len(runs) != 1 || runs[0].Partition != "2026-02-10" || runs[0].Status != jobs.StatusSucceeded {
			t.Errorf("%s ran as %+v", script, runs)
		}
	}
}

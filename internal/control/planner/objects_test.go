package planner_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
)

// arrive reports objects that another program wrote at a time.
func (h *harness) arrive(at time.Time, names ...string) {
	h.t.Helper()
	observed := &events.ObjectsObserved{Watching: events.Watching{Starts: h.mode.Schedules}}
	for _, name := range names {
		version := h.version(name)
		version.Copy, version.Content, version.At, version.Outside = "copy", "content", at, true
		observed.Objects = append(observed.Objects, events.ObjectChange{Version: version})
	}
	h.do(events.Event{ObjectsObserved: observed})
}

func globLoader(name, pattern string) events.Node {
	n := step(name, object(pattern))
	n.Managed, n.Reads = true, n.Triggers
	return n
}

func TestManyObjectsAreOneRunOfAReplaceAndOfAnAppendWhichComesDownToABadOne(t *testing.T) {
	replace := globLoader("replace", "in/*")
	replace.Replaces = true
	h := newHarness(t, replace, globLoader("append", "in/*"))
	var names []string
	for i := range 500 {
		names = append(names, fmt.Sprint("in/", i))
	}
	h.arrive(h.now, names...)
	h.write("replace")
	h.expect("replace", "succeeded")

	var loaded []string
	for attempts := 1; len(loaded) < 499; attempts++ {
		if r := h.latest("append"); r.Blocking {
			h.do(events.Event{InputSkipped: &events.InputSkipped{Run: r.ID}})
		}
		var given []string
		for _, version := range append([]jobs.Version{*h.latest("append").Version}, h.latest("append").With...) {
			given = append(given, version.Asset.Path[1:])
		}
		if attempts > 20 || attempts == 1 && len(given) != 500 {
			t.Fatalf("attempt %d has %d objects", attempts, len(given))
		}
		if slices.Contains(given, "in/300") {
			h.fail("append")
		} else {
			h.write("append")
			loaded = append(loaded, given...)
		}
		h.restart()
	}
	if !slices.Equal(loaded, slices.Delete(names, 300, 301)) {
		t.Errorf("the objects were loaded as %v", loaded)
	}
}

func TestAFileThatIsSentAgainCorrectsOneThatFailedUnlessItIsTheNextDelivery(t *testing.T) {
	h := newHarness(t, globLoader("glob", "in/*"), globLoader("fixed", "daily"))
	h.arrive(h.now, "in/a", "daily")
	h.fail("glob")
	h.fail("fixed")
	h.arrive(h.now, "in/a", "daily")
	h.write("glob")
	if !h.runsOf("fixed")[0].Blocking {
		t.Errorf("the failed delivery was dropped: %+v", h.runsOf("fixed"))
	}
}

func TestAnObjectThatNamesNoPartitionRunsThePresentOneOnlyUnattended(t *testing.T) {
	days := globLoader("days", "all.csv")
	days.Partitioned = &assets.Partitioned{Kind: "daily", Timezone: "UTC"}
	h := newHarness(t, days)
	h.mode.Schedules = false
	h.arrive(h.now, "all.csv")
	h.do(events.Event{Resumed: &events.Resumed{}})
	h.expect("days", "")
	h.mode.Schedules = true
	h.arrive(h.now, "all.csv")
	if r := h.latest("days"); r.Partition != "2026-03-01" {
		t.Errorf("the run is %+v", r)
	}
}

// echo runs a script for a second, and gives a time within its run. A look comes ten seconds later.
func (h *harness) echo(script string, outputs ...events.Output) time.Time {
	h.t.Helper()
	attempt, during := h.start(script), h.now.Add(time.Millisecond)
	h.advance(time.Second)
	h.finish(events.Finished{Attempt: attempt, Outputs: outputs})
	h.advance(10 * time.Second)
	return during
}

// awaitQueued lets the wait of a script that is suspected of a cycle pass.
func (h *harness) awaitQueued(script string) {
	h.t.Helper()
	for i := 0; i < 1000 && h.latest(script).Status != jobs.StatusQueued; i++ {
		h.advance(10 * time.Second)
	}
}

func TestScriptsThatStartEachOtherThroughUnseenWritesAreBlockedUntilASenderShows(t *testing.T) {
	h := newHarness(t, globLoader("load", "in/*"), step("export", table("load")), step("forward", object("out/*")))
	h.arrive(h.now, "in/0")
	round := 0
	for ; len(h.Cycles()) == 0 && round < 9; round++ {
		h.awaitQueued("load")
		h.write("load")
		h.arrive(h.echo("export"), fmt.Sprint("out/", round))
		h.awaitQueued("forward")
		h.arrive(h.echo("forward"), fmt.Sprint("in/", round+1))
		h.restart()
	}
	blocked := h.Statuses([]string{"load"}, h.now)["load"].Blocked
	if round != 4 || len(blocked) != 1 || !strings.Contains(blocked[0], "load -> export -> forward -> load") {
		t.Fatalf("after %d rounds, it is blocked by %q", round, blocked)
	}
	h.advance(24 * time.Hour)
	h.expect("load", "succeeded succeeded succeeded succeeded")
	h.arrive(h.now, "in/sent")
	if h.write("load"); len(h.Cycles()) > 0 {
		t.Errorf("the cycles are %v", h.Cycles())
	}
}

func TestABusySenderIsNoCycle(t *testing.T) {
	h := newHarness(t, step("slow", object("in/*")))
	const period, took = 7, 30
	var running jobs.Attempt
	for second, ends := 0, 0; second < 1000; second++ {
		if h.advance(time.Second); second%period == 0 {
			h.arrive(h.now.Add(-time.Millisecond), fmt.Sprint("in/", second))
		}
		if running.Run != "" && second >= ends {
			h.finish(events.Finished{Attempt: running})
			running = jobs.Attempt{}
		}
		if running.Run == "" && h.latest("slow").Status == jobs.StatusQueued {
			running, ends = h.start("slow"), second+took
		}
		if len(h.Cycles()) > 0 {
			t.Fatalf("after %d s, the cycles are %v", second, h.Cycles())
		}
	}
	if runs := len(h.runsOf("slow")); runs < 1000/(took+period) {
		t.Errorf("it has run only %d times", runs)
	}
}

func TestASenderWhoseEveryFileComesDuringTheRunForTheLastIsNoCycle(t *testing.T) {
	for _, period := range []time.Duration{10 * time.Second, 3 * time.Hour} {
		h := newHarness(t, step("quick", object("in/*")))
		written, done := h.now, 0
		for i := range 20 {
			// Each file is found, and starts a run, a second before the next is written.
			h.advance(written.Add(period - time.Second).Sub(h.now))
			if h.arrive(written, fmt.Sprint("in/", i)); len(h.Cycles()) > 0 {
				t.Fatalf("after %d files, one every %s, the cycles are %v", i, period, h.Cycles())
			}
			for written = written.Add(period); h.latest("quick").Status == jobs.StatusQueued; done++ {
				attempt := h.start("quick")
				h.advance(2 * time.Second)
				h.finish(events.Finished{Attempt: attempt})
			}
		}
		if done < 18 {
			t.Errorf("of 20 files, one every %s, it has taken %d", period, done)
		}
	}
}

func TestAPartitionsDeletedObjectRunsItOnlyUnderDeletesApply(t *testing.T) {
	loader := func(deletes string) events.Node {
		n := globLoader("by-"+deletes, "in/{partition}/*")
		n.Replaces, n.Partitioned = true, &assets.Partitioned{Kind: "daily", Timezone: "UTC", Deletes: deletes}
		return n
	}
	h := newHarness(t, loader("apply"), loader(""))
	deleted := events.ObjectChange{Version: h.version("in/2026-01-01/a"), Deleted: true}
	h.do(events.Event{ObjectsObserved: &events.ObjectsObserved{Watching: events.Watching{Starts: true}, Objects: []events.ObjectChange{deleted}}})
	if h.expect("by-", ""); h.latest("by-apply").Partition != "2026-01-01" {
		t.Errorf("the run is %+v", h.latest("by-apply"))
	}
}

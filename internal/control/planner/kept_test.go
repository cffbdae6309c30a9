package planner_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/testenv"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
)

// loaderOf appends to a table. With no triggers, it takes batches and webhooks.
func loaderOf(path, target string, triggers ...assets.Asset) events.Node {
	return events.Node{
		Path: path, Hash: "loads " + target, Text: "loads " + target, Tag: jobs.DefaultTag, Managed: true, Target: table(target), Writes: []assets.Asset{table(target)},
		Triggers: triggers, Reads: triggers, NeedsEvent: len(triggers) == 0, ReadsBatches: len(triggers) == 0,
	}
}

func changed(n events.Node, edit func(*events.Node)) events.Node {
	n.Hash, n.Text = "edited", "edited"
	edit(&n)
	return n
}

func withoutTarget(n *events.Node) { n.Managed, n.Target, n.Writes = false, assets.Asset{}, nil }

func emptied(n *events.Node) {
	*n = events.Node{Path: n.Path, Hash: "empty", Text: "empty", Tag: n.Tag}
}

func broken(n *events.Node) { emptied(n); n.Broken = true }

func withExtractor(nodes ...events.Node) events.Plan {
	return events.Plan{Nodes: append(nodes, extractor("e"))}
}

// drain ends every queued run, as a worker would: those of a script with errors fail.
func (h *harness) drain() {
	for queued := h.Jobs(jobs.StatusQueued); len(queued) > 0; queued = h.Jobs(jobs.StatusQueued) {
		outcome := events.Finished{Attempt: queued[0].Attempt}
		if first := h.plan.Nodes[0]; first.Broken && first.Path == h.runs[outcome.Run].Script {
			outcome.Failure = &jobs.Failure{}
		}
		h.do(events.Event{Started: &events.Started{Attempt: outcome.Attempt}})
		h.finish(outcome)
	}
}

// absences are the ways to lose a loader. With no edit, its file is gone.
var absences = map[string]func(*events.Node){"no materialize line": withoutTarget, "an empty file": emptied, "an error": broken, "no file": nil}

func (h *harness) loseLoader(loader events.Node, edit func(*events.Node)) {
	h.t.Helper()
	plan := withExtractor()
	if edit != nil {
		plan = withExtractor(changed(loader, edit))
		plan.TriggerFiles = h.plan.TriggerFiles
	}
	testenv.Check(h.t, h.tryPlan(plan, edit == nil))
}

func TestATableTakesTheVersionsThatItMissedInOrderAndOnce(t *testing.T) {
	ways := map[string]func(*events.Node){
		"no pipeline line": func(n *events.Node) { n.Triggers, n.Reads, n.Writes = nil, nil, nil },
		"no on line":       func(n *events.Node) { n.Triggers = []assets.Asset{object("other")} },
	}
	maps.Copy(ways, absences)
	for name, edit := range ways {
		for _, first := range []string{"load", "old"} {
			t.Run(name+" at "+first, func(t *testing.T) {
				h, loader := newHarness(t), loaderOf(first, "t", object("e"))
				h.install(withExtractor(loader))
				h.runOnly("e")
				landed := h.land("e", 2)
				h.fail(first)
				h.loseLoader(loader, edit)
				h.drain()
				request := h.runOnly("e")
				landed = append(landed, h.land("e", 2)...)
				if h.drain(); h.IsOpen(request) || h.Backlog().Due > 0 {
					t.Fatalf("a command waits for what is kept: %+v", h.Backlog())
				}
				for _, version := range landed {
					if !slices.ContainsFunc(h.References().Inputs, func(i jobs.Inputs) bool { return i.Version != nil && *i.Version == version }) {
						t.Errorf("the sweep would take %v", version)
					}
				}
				h.install(withExtractor(loaderOf("load", "t", object("e"))))
				h.expectLoads(landed)
				if kept := h.KeptInputs(h.Plan, events.Renames{}); len(kept) > 0 && name != "no on line" {
					t.Errorf("%+v is still kept", kept)
				}
			})
		}
	}
}

func TestATableTakesTheBatchesAndWebhooksThatItMissed(t *testing.T) {
	for name, edit := range absences {
		t.Run(name, func(t *testing.T) {
			h, loader := newHarness(t), loaderOf("load", "t")
			whole := withExtractor(loader)
			whole.TriggerFiles = []events.TriggerFile{{Name: "feed", Script: "load", Source: "source", InboxBytes: 1000}}
			h.install(whole)
			call := func(id string) { h.do(events.Event{Called: &events.Called{Run: id, Script: "load"}}) }
			h.mode.Start = false
			h.deliver("a")
			call("first")
			call("second")
			h.loseLoader(loader, edit)
			h.mode.Start = true
			h.deliver("b")
			h.drain()
			want := "a b first second"
			if edit != nil {
				call("third")
				h.drain()
				want += " third"
			}

			var taken []string
			h.onRecord = func(_, r jobs.Run) {
				if r.Status == jobs.StatusSucceeded && r.Call != nil {
					taken = append(taken, r.ID)
				} else if r.Status == jobs.StatusSucceeded {
					taken = append(taken, stampsOf(r)...)
				}
			}
			h.install(whole)
			if h.drain(); strings.Join(taken, " ") != want {
				t.Errorf("the loader took %v, want %s", taken, want)
			}
		})
	}
}

func TestARunWithoutTheMaterializeLineThatEndsAfterTheLoaderIsBackUsesNothingUp(t *testing.T) {
	h, loader := newHarness(t), loaderOf("load", "t", object("e"))
	h.install(withExtractor(loader))
	h.loseLoader(loader, withoutTarget)
	h.runOnly("e")
	landed := h.land("e", 2)
	stray := h.start("load")
	h.install(withExtractor(loader))
	h.finish(events.Finished{Attempt: stray})
	h.expectLoads(landed)

	h.loseLoader(loader, withoutTarget)
	h.do(events.Event{Called: &events.Called{Run: "hook", Script: "load"}})
	stray = h.start("load")
	h.install(withExtractor(loader))
	h.finish(events.Finished{Attempt: stray})
	if r := h.runs["hook"]; r.Status != jobs.StatusQueued || r.Attempts != 2 || r.Hash != loader.Hash {
		t.Errorf("the webhook's run is %+v", r)
	}
}

func TestAChangeToAFollowedTableIsKeptToo(t *testing.T) {
	h, loader := newHarness(t), loaderOf("load", "t", table("up"))
	h.install(events.Plan{Nodes: []events.Node{step("up"), loader}})
	h.install(events.Plan{Nodes: []events.Node{step("up")}})
	h.runAndWrite("up")
	h.runAndWrite("up")
	h.install(events.Plan{Nodes: []events.Node{step("up"), loader}})
	h.idle("load")
	h.expect("load", "succeeded")
}

func TestKeepingEndsWithAReleaseAndAtItsLimit(t *testing.T) {
	h, loader := newHarness(t), loaderOf("load", "t", object("e"))
	h.install(withExtractor(loader))
	h.loseLoader(loader, nil)
	h.runOnly("e")
	h.land("e", 1)
	h.do(events.Event{Released: &events.Released{Table: table("t")}})
	h.install(withExtractor(loader))
	h.expectLoads(nil)

	h.loseLoader(loader, nil)
	h.runOnly("e")
	landed := h.land("e", 1)
	h.do(events.Event{TablesObserved: &events.TablesObserved{Lake: "main", Interventions: []events.Intervention{{Table: table("t"), RenamedTo: table("u")}}}})
	loader = loaderOf("load", "u", object("e"))
	h.install(withExtractor(loader))
	h.expectLoads(landed)

	h.loseLoader(loader, emptied)
	for i := range 5 {
		d := h.delivery(fmt.Sprint(i))
		d.Items[0].Batch.Bytes = 1 << 30
		h.do(events.Event{Delivered: d})
	}
	if kept := h.KeptInputs(h.Plan, events.Renames{}); len(kept) != 1 || kept[0].Inputs != 4 || kept[0].Missed != 1 {
		t.Fatalf("what is kept is %+v", kept)
	}
	h.drain()
	h.install(withExtractor(loader))
	if blocked := fmt.Sprint(h.statusOf("load").Blocked); !strings.Contains(blocked, "more than is kept") {
		t.Errorf("the table is blocked by %s", blocked)
	}
}

func TestAFileThatComesForAPartitionedTableWithoutALoaderIsKeptUnderAFolder(t *testing.T) {
	loader := partitioned("daily", loaderOf("f/p/load", "t", object("in")))
	h := newHarness(t)
	h.install(withExtractor(loader))
	h.loseLoader(loader, emptied)
	version := h.version("in")
	version.Copy, version.Outside = "copy", true
	h.do(events.Event{ObjectsObserved: &events.ObjectsObserved{Watching: events.Watching{Starts: true, Prefix: "f/p/"}, Objects: []events.ObjectChange{{Version: version}}}})
	h.install(withExtractor(loader))
	h.expectGiven("f/p/load", version.Stamp)
}

func TestATableThatIsRestoredWhileItHasNoLoaderIsBehindItsStream(t *testing.T) {
	for name, edit := range absences {
		loader := loaderOf("load", "t")
		loader.Streamed = true
		h := newHarness(t)
		h.install(withExtractor(loader))
		h.loseLoader(loader, edit)
		h.do(events.Event{TablesObserved: &events.TablesObserved{Lake: "main", Interventions: []events.Intervention{{Table: table("t"), Snapshot: 9, FirstRun: "r"}}}})
		h.install(withExtractor(loader))
		if h.Statuses([]string{"load"}, h.now)["load"].Behind == nil {
			t.Errorf("after %s, the table is not behind", name)
		}
	}
}

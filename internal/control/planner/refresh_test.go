package planner_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/testenv"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

// appender is a managed append.
func appender(name string, triggers ...assets.Asset) events.Node {
	n := step(name, triggers...)
	n.Managed = true
	return n
}

// refreshing is a pipeline whose extractors have the cursor 7.
func refreshing(t *testing.T, nodes ...events.Node) *harness {
	h := newHarness(t, nodes...)
	for _, n := range nodes {
		if len(n.Triggers) == 0 {
			h.do(events.Event{StateSet: &events.StateSet{Script: n.Path, Value: json.RawMessage("7")}})
		}
	}
	return h
}

func (h *harness) refresh() {
	h.t.Helper()
	request := h.whole()
	request.FullRefresh = true
	h.request(*request)
}

// extract runs an extractor, which must find the given cursor, and checkpoints a page of its first object for each name.
func (h *harness) extract(script, cursor string, succeeds bool, pages ...string) {
	h.t.Helper()
	finished := events.Finished{Attempt: h.start(script)}
	if got := testenv.Must(h.Assignment(finished.Attempt)).State; string(got) != cursor {
		h.t.Fatalf("%s starts at %q, want %q", script, got, cursor)
	}
	for i, page := range pages {
		version := jobs.Version{Asset: object(script), Stamp: page}
		h.do(events.Event{Checkpointed: &events.Checkpointed{Attempt: finished.Attempt, Count: i + 1, State: json.RawMessage(fmt.Sprintf("%q", page)), Versions: []jobs.Version{version}}})
	}
	if !succeeds {
		finished.Failure = jobs.NewFailure(diagnostic.ScriptError.New("boom"))
	}
	h.finish(finished)
	h.restart()
}

// expectGiven compares what a script's runs were given: a stamp, or in brackets the pages of a full refresh.
func (h *harness) expectGiven(script, want string) {
	h.t.Helper()
	var got []string
	for _, r := range h.runsOf(script) {
		switch {
		case r.Status == jobs.StatusSkipped:
		case r.FullRefresh:
			var stamps []string
			for _, page := range r.Pages() {
				stamps = append(stamps, page.Version.Stamp)
			}
			got = append(got, fmt.Sprint(stamps))
		case r.Version != nil:
			got = append(got, r.Version.Stamp)
		default:
			got = append(got, "run")
		}
	}
	if strings.Join(got, " ") != want {
		h.t.Fatalf("%s was given %q, want %q", script, got, want)
	}
}

func TestAFullRefreshThatChangedNothingEndsWithItsRequest(t *testing.T) {
	h := refreshing(t, extractor("source"), appender("load", object("source")))
	h.refresh()
	h.extract("source", "", false)
	h.runAll()
	h.extract("source", "7", true, "a")
	h.expectGiven("load", "a")
}

func TestAnyLaterRunFinishesAFullRefreshWhoseSourceFailed(t *testing.T) {
	for name, c := range map[string]struct {
		again        func(*harness)
		cursor, want string
	}{
		"run": {func(h *harness) { h.runAll() }, `"a"`, "[a b c]"},
		"retry": {func(h *harness) {
			h.do(events.Event{Retried: &events.Retried{Request: "retry", Run: h.latest("source")}})
		}, `"a"`, "[a b c]"},
		"timer":   {func(h *harness) { h.do(events.Event{FreshnessExpired: &events.FreshnessExpired{Script: "source"}}) }, `"a"`, "[a b c]"},
		"refresh": {(*harness).refresh, "", "[b c]"},
	} {
		t.Run(name, func(t *testing.T) {
			h := refreshing(t, extractor("source"), appender("load", object("source")), appender("copy", table("load")))
			h.refresh()
			h.extract("source", "", false, "a")
			h.expectGiven("load", "")
			if s := h.Statuses([]string{"load"}, h.now)["load"]; !strings.Contains(fmt.Sprint(s.Stale), "waits for that of source") {
				t.Fatalf("the loader is %+v", s)
			}
			if kept := fmt.Sprint(string(testenv.Must(json.Marshal(h.References().Inputs)))); !strings.Contains(kept, `"stamp":"a"`) {
				t.Fatalf("only %s is kept from the sweep", kept)
			}
			c.again(h)
			h.extract("source", c.cursor, true, "b", "c")
			h.write("load")
			h.write("copy")
			h.expectGiven("load", c.want)
			h.expectGiven("copy", "[]")
			h.runAll()
			h.extract("source", `"c"`, true, "d")
			h.write("load")
			h.expectGiven("load", c.want+" d")
			h.expectGiven("copy", "[] run")
		})
	}
}

func TestALoaderWaitsForEachOfItsExtractorsToStartAgain(t *testing.T) {
	h := refreshing(t, extractor("east"), extractor("west"), appender("load", object("east"), object("west")))
	h.refresh()
	h.extract("west", "", false)
	h.extract("east", "", true, "e1")
	h.runOnly("east")
	h.extract("east", `"e1"`, true, "e2")
	h.expectGiven("load", "")
	h.runOnly("west")
	h.extract("west", "", true, "w1")
	h.expectGiven("load", "[e1 e2 w1]")
}

func TestPagesOfAFullRefreshPassThroughAnotherScript(t *testing.T) {
	clean := extractor("clean")
	clean.Triggers = []assets.Asset{object("source")}
	h := refreshing(t, extractor("source"), clean, appender("load", object("clean")))
	h.refresh()
	h.extract("source", "", true, "a", "b")
	h.extract("clean", "", true, "A")
	h.expectGiven("load", "")
	h.extract("clean", `"A"`, true, "B")
	h.expectGiven("load", "[A B]")
	h.expect("clean", "succeeded succeeded")
}

func TestAnAppendThatWasNotChosenIsRebuiltFromPagesThatLandAgain(t *testing.T) {
	merge := appender("merge", object("source"))
	merge.Merges, merge.Mirrors = true, true
	h := refreshing(t, extractor("source"), appender("other", object("source")), merge)
	h.request(events.Requested{FullRefresh: true, Force: true, Nodes: []events.RequestedNode{{Script: "source", Root: true}}})
	h.extract("source", "", true, "a", "b")
	h.expectGiven("other", "[a b]")
	h.expectGiven("merge", "a")
	if r := h.latest("other"); r.Force || r.Refresh.Keep != jobs.KeepRows {
		t.Fatalf("the table may lose rows: %+v", r.Inputs)
	}
	h.finish(events.Finished{Attempt: h.start("other"), Failure: jobs.NewFailure(diagnostic.Refused.New("it would lose rows").WithoutRetry())})
	if fix := h.statusOf("other").Fix; fix.Flags != "--from other --to other --force" {
		t.Fatalf("the fix is %s", fix)
	}
	h.request(events.Requested{FullRefresh: true, Force: true, Nodes: []events.RequestedNode{{Script: "other", Root: true}}})
	if h.expectGiven("other", "[a b] [a b]"); !h.latest("other").Force {
		t.Fatal("the fix did not force the refresh")
	}
	h.write("other")
	h.expectGiven("other", "[a b] [a b]")
}

func TestAFullRefreshThatLandsNothingKeepsTheCursor(t *testing.T) {
	h := refreshing(t, extractor("source"), appender("load", object("source")))
	h.runAll()
	h.extract("source", "7", true, "a")
	h.write("load")
	h.refresh()
	h.extract("source", "", true)
	h.runAll()
	h.extract("source", `"a"`, true, "b")
	h.expectGiven("load", "a b")
}

func TestAFailedFullRefreshBlocksItsLoaderUntilItIsRetriedOrReplaced(t *testing.T) {
	h := refreshing(t, extractor("source"), appender("load", object("source")))
	h.refresh()
	h.extract("source", "", true, "a", "bad")
	h.fail("load")
	failed := h.latest("load")
	if fix := h.statusOf("load").Fix; fix.Kind != diagnostic.FullRefresh || fix.Flags != "--to load" {
		t.Fatalf("the fix is %s", fix)
	}
	if err := h.try(events.Event{InputSkipped: &events.InputSkipped{Run: failed.ID}}); !strings.Contains(fmt.Sprint(err), "would lose the new rows") {
		t.Fatalf("skipping gave %v", err)
	}
	h.refresh()
	h.extract("source", "", true, "b", "c")
	h.write("load")
	h.expectGiven("load", "[a bad] [b c]")
	if err := h.try(events.Event{Retried: &events.Retried{Request: "retry", Run: failed}}); !strings.Contains(fmt.Sprint(err), "may be out of date") {
		t.Fatalf("retrying gave %v", err)
	}
}

func TestPagesThatCannotRebuildATableAreLoadedAsUsual(t *testing.T) {
	h := newHarness(t, extractor("source"), appender("load", object("source")))
	h.refresh()
	stamp := h.land("source", 1)[0].Stamp
	h.finish(events.Finished{Attempt: h.start("load"), Failure: jobs.NewFailure(diagnostic.Refused.New("it would lose rows").WithoutRetry())})
	h.restart()
	h.expectGiven("load", "["+stamp+"]")
	h.runAll()
	h.idle("source")
	h.expectGiven("load", "["+stamp+"] "+stamp)
}

func TestEditingOrRemovingAFailedExtractorPublishesNoPartOfItsRefresh(t *testing.T) {
	// Its keys are computed, so only its runs show what it feeds.
	source, loader := extractor("source"), appender("load", object("source"))
	source.Writes = nil
	halfway := func() *harness {
		h := refreshing(t, source, loader)
		h.runOnly("source")
		h.extract("source", "7", true, "old")
		h.write("load")
		h.refresh()
		h.extract("source", "", false, "a")
		return h
	}
	h := halfway()
	h.deploy(events.Plan{Nodes: edited(h.plan.Nodes, "source")})
	h.expectGiven("load", "old")
	h.runAll()
	h.extract("source", `"a"`, true, "b")
	h.expectGiven("load", "old [a b]")

	h = halfway()
	h.do(events.Event{Deployed: &events.Deployed{Force: true, Plan: events.Plan{Deployment: "without", Nodes: []events.Node{loader}}}})
	if h.expectGiven("load", "old [a]"); h.latest("load").Refresh.Keep != jobs.KeepRows {
		t.Fatal("the table may lose rows")
	}
}

func TestOnlyALoneExtractorWhoseStateWasClearedMayShowDeletedRows(t *testing.T) {
	withVolume, ignoring := extractor("source"), extractor("source")
	withVolume.Writes = append(withVolume.Writes, assets.Asset{Kind: assets.Volume, Path: "dlt"})
	ignoring.Stateful, ignoring.ReadsNoState = true, true
	for _, c := range []struct {
		start      func(*testing.T, ...events.Node) *harness
		extractors []events.Node
		want       jobs.Keep
	}{
		{refreshing, []events.Node{extractor("source")}, jobs.KeepUndeletedRows},
		{func(t *testing.T, nodes ...events.Node) *harness { return newHarness(t, nodes...) }, []events.Node{extractor("source")}, jobs.KeepRows},
		{refreshing, []events.Node{withVolume}, jobs.KeepRows},
		{refreshing, []events.Node{ignoring}, jobs.KeepRows},
		{refreshing, []events.Node{extractor("source"), extractor("second")}, jobs.KeepRows},
	} {
		h := c.start(t, append(c.extractors, appender("load", object("source"), object("second")))...)
		h.refresh()
		for _, e := range c.extractors {
			h.land(e.Path, 1)
		}
		if got := h.latest("load").Refresh.Keep; got != c.want {
			t.Errorf("behind %v the table keeps %q, want %q", c.extractors, got, c.want)
		}
	}
}

func TestAnExtractorThatIsEditedToWriteOtherKeysPublishesNoPartOfItsRefresh(t *testing.T) {
	source, loader := extractor("source"), appender("load", object("source"))
	h := refreshing(t, source, loader)
	h.refresh()
	h.extract("source", "", false, "a")
	source.Hash, source.Writes = "2", []assets.Asset{object("elsewhere")}
	h.deploy(events.Plan{Nodes: []events.Node{source, loader}})
	h.runAll()
	h.finish(events.Finished{Attempt: h.start("source"), Versions: []jobs.Version{{Asset: object("elsewhere"), Stamp: "b"}}})
	if h.expectGiven("load", "[a]"); h.latest("load").Refresh.Keep != jobs.KeepRows {
		t.Fatal("the table may lose rows")
	}
}

func TestALoaderIsRefreshedWithAnExtractorWhoseEdgeToItIsNotKnown(t *testing.T) {
	source := extractor("source")
	source.Writes = nil
	h := refreshing(t, source)
	h.runAll()
	h.extract("source", "7", true, "old")
	h.deploy(events.Plan{Nodes: []events.Node{source, appender("load", object("source"))}})
	for _, want := range []string{"[a b]", "[a b] [a b]"} {
		h.refresh()
		h.extract("source", "", true, "a", "b")
		h.write("load")
		h.expectGiven("load", want)
		h.deploy(events.Plan{Nodes: edited(h.plan.Nodes, "source")})
	}
}

func TestAFullRefreshOfABlockedTableMayLoseNoMoreKeys(t *testing.T) {
	h := newHarness(t, extractor("source"), appender("load", object("source")))
	h.runOnly("load")
	h.write("load")
	h.do(h.loseCommits())
	if len(h.statusOf("load").Blocked) == 0 {
		t.Fatal("the table is not blocked")
	}
	h.refresh()
	h.land("source", 1)
	if r := h.latest("load"); r.Refresh == nil || r.Refresh.Keep == "" {
		t.Fatalf("the table may lose rows: %+v", r.Inputs)
	}
	h.finish(events.Finished{Attempt: h.start("load"), Failure: jobs.NewFailure(diagnostic.Refused.New("it would lose rows").WithoutRetry())})
	if len(h.statusOf("load").Blocked) == 0 {
		t.Error("a refused refresh unblocked the table")
	}
}

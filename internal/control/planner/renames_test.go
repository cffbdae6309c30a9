package planner_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/control/planner"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/testenv"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

// scripts reads words such as a=text, a=text>target and a=text>target<old.
func scripts(words string) (plan events.Plan) {
	for word := range strings.FieldsSeq(words) {
		var n events.Node
		var target string
		word, n.RenamedFrom, _ = strings.Cut(word, "<")
		word, target, _ = strings.Cut(word, ">")
		n.Path, n.Text, _ = strings.Cut(word, "=")
		if n.Hash, n.Tag = n.Text, jobs.DefaultTag; target != "" {
			n.Writes = []assets.Asset{object(target)}
		}
		plan.Nodes = append(plan.Nodes, n)
	}
	return plan
}

func listed(renames map[string]string) string {
	var pairs []string
	for _, old := range slices.Sorted(maps.Keys(renames)) {
		pairs = append(pairs, old+":"+renames[old])
	}
	return strings.Join(pairs, " ")
}

// tryPlan deploys as the leader does.
func (h *harness) tryPlan(plan events.Plan, force bool) error {
	h.t.Helper()
	if plan.Deployment == "" {
		plan.Deployment = fmt.Sprint("d", h.next())
	}
	renames := h.RenamesOf(plan)
	for id, r := range h.runs {
		h.runs[id] = renames.Run(r)
	}
	err := h.try(events.Event{Deployed: &events.Deployed{Plan: plan, Renames: renames, Force: force}})
	if err == nil {
		h.plan = plan
		h.restart()
	}
	return err
}

func (h *harness) install(plan events.Plan) { h.t.Helper(); testenv.Check(h.t, h.tryPlan(plan, false)) }

func (h *harness) setCursor(script, value string) {
	h.do(events.Event{StateSet: &events.StateSet{Script: script, Value: json.RawMessage(value)}})
}

func (h *harness) expectCursors(want string) {
	h.t.Helper()
	for pair := range strings.FieldsSeq(want) {
		script, value, _ := strings.Cut(pair, "=")
		if got, _ := h.Cursor(script); string(got) != value {
			h.t.Errorf("the cursor of %s is %q, want %q", script, got, value)
		}
	}
}

func TestWhichChangesAreRenames(t *testing.T) {
	for name, c := range map[string][3]string{
		"the same text":                 {"a=1 k=2", "b=1 k=2", "a:b"},
		"the same target":               {"a=1>t", "b=2>t", "a:b"},
		"a line":                        {"a=1", "b=2<a", "a:b"},
		"a line beats the text":         {"a=1", "b=2<a c=1", "a:b"},
		"a line, and the path reused":   {"a=1>t", "a=3>u b=2>t<a", "a:b"},
		"a line that has been deployed": {"a=3 b=2<a", "a=4 b=2<a c=5<a", ""},
		"a line undone":                 {"b=2<a", "a=1", "b:a"},
		"two lines for one path":        {"a=1", "b=2<a c=3<a", ""},
		"a copy":                        {"a=1", "a=1 b=1", ""},
		"a copy, and an edit":           {"a=1>t", "a=2>u b=1>t", ""},
		"one into two":                  {"a=1", "b=1 c=1", ""},
		"two into one":                  {"a=1>t b=2>t", "c=3>t", ""},
		"nothing alike":                 {"a=1>t", "b=2>u", ""},
		"a swap":                        {"a=1 b=2", "a=2 b=1", "a:b b:a"},
		"a swap by lines":               {"a=1>t b=2>t", "a=3>t<b b=4>t<a", "a:b b:a"},
		"a swap of targets":             {"a=1>t b=2>u", "a=3>u b=4>t", ""},
		"a chain":                       {"a=1 b=2", "b=1 c=2", "a:b b:c"},
		"a move over another":           {"a=1 b=2", "b=1", "a:b"},
		"a folder with twins":           {"p/a=1 p/b=1", "q/a=1 q/b=1", "p/a:q/a p/b:q/b"},
		"a neighbour with that target":  {"a=1>t b=2>t", "a=3>t c=4>t", "b:c"},
	} {
		if got := listed(planner.Match(scripts(c[0]), scripts(c[1])).Scripts); got != c[2] {
			t.Errorf("%s: got %q, want %q", name, got, c[2])
		}
	}
	first := events.Plan{Nodes: []events.Node{{Path: "a", Hash: "1"}, {Path: "b", Hash: "2", Managed: true, Writes: []assets.Asset{table("t")}}}}
	next := events.Plan{Nodes: []events.Node{{Path: "c", Hash: "1", Text: "x"}, {Path: "d", Hash: "3", Text: "y", Target: table("t")}}}
	if got := listed(planner.Match(first, next).Scripts); got != "a:c b:d" {
		t.Errorf("from a plan of format 1, got %q", got)
	}
}

func TestCursorsFollowRenamesAndAreNeverDroppedUnasked(t *testing.T) {
	h := newHarness(t)
	h.install(scripts("a=1 b=2"))
	h.setCursor("a", "1")
	h.setCursor("b", "2")
	h.install(scripts("a=2 b=1"))
	h.expectCursors("a=2 b=1")

	before := h.plan
	h.install(scripts("a=3<b b=4<a"))
	h.expectCursors("a=1 b=2")
	h.install(before)
	h.expectCursors("a=2 b=1")

	for plan, want := range map[string]string{
		"a=2 c=9":         "b is gone, and has a cursor",
		"a=2 c=1 d=1":     "b is gone, and has a cursor",
		"a=1":             "a is gone, and has a cursor",
		"a=2 b=1 c=9<b":   "b seems to have become c",
		"a=2 b=9>t c=1>u": "b seems to have become c",
	} {
		if err := h.tryPlan(scripts(plan), false); !errors.Is(err, diagnostic.Orphans) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", plan, err, want)
		}
	}
	testenv.Check(t, h.tryPlan(scripts("a=1"), true))
	h.expectCursors("a=1 a~1=2")
	testenv.Check(t, h.tryPlan(scripts("other=7"), true))
	h.advance(365 * 24 * time.Hour)
	h.install(scripts("other=8"))
	h.install(scripts("x=1 y=2"))
	h.expectCursors("x=1 y=2")
}

func TestARunUnderWayAndASchedulesPositionOutlastARename(t *testing.T) {
	planOf := func(name string) events.Plan {
		plan := scripts(name + "=1")
		plan.Schedules = []events.Schedule{{Path: name + "_daily", Script: name, Cron: "0 0 0 * * *", Timezone: "UTC"}}
		return plan
	}
	h := newHarness(t)
	h.install(planOf("old"))
	request := h.runOnly("old")
	attempt := h.start("old")
	h.mode.Schedules = false
	h.advance(24 * time.Hour)
	h.install(planOf("new"))
	if got := testenv.Must(h.Assignment(attempt)); got.Script != "old" {
		t.Errorf("the attempt looks for %s in its own deployment", got.Script)
	}
	h.do(events.Event{Checkpointed: &events.Checkpointed{Attempt: attempt, Count: 1, State: json.RawMessage("5")}})
	h.finish(events.Finished{Attempt: attempt})
	h.expectCursors("new=5 old=")
	if h.IsOpen(request) {
		t.Error("the request still waits")
	}
	h.mode.Schedules = true
	h.do()
	h.expect("new", "succeeded queued")
}

func TestATriggerFileKeepsItsPositionAndWhatItHandsOffAsItStops(t *testing.T) {
	planOf := func(script string, names ...string) events.Plan {
		plan := events.Plan{Nodes: []events.Node{loaderOf(script, "t")}}
		for _, name := range names {
			plan.TriggerFiles = append(plan.TriggerFiles, events.TriggerFile{Name: name, Source: name, Script: script, Settings: "s", InboxBytes: 1000})
		}
		return plan
	}
	h := newHarness(t)
	h.mode.Start = false
	h.install(planOf("old", "a.kafka"))
	asOf := h.Position
	handOff := func(after uint64, stamp string) {
		d := h.delivery(stamp)
		d.Source, d.NamesAsOf, d.After, d.Items[0].Script, d.Items[0].Batch.Trigger = "a.kafka", asOf, after, "old", "a.kafka"
		h.do(events.Event{Delivered: d})
	}
	handOff(0, "x")
	h.do(events.Event{TriggerAction: &events.TriggerAction{ID: "p", Trigger: "a.kafka", Action: events.Pause}})
	if err := h.tryPlan(planOf("old", "b.kafka", "c.kafka"), false); !errors.Is(err, diagnostic.Orphans) {
		t.Fatalf("one trigger file became two, with %v", err)
	}
	h.install(planOf("load", "b.kafka"))
	handOff(1, "y")
	h.install(planOf("load", "b.kafka", "a.kafka"))
	all := h.Triggers()
	if b, a := all["b.kafka"], all["a.kafka"]; !b.Paused || b.Batches != 2 || b.FirstName != "a.kafka" || h.Progress("b.kafka").Sequence != 2 ||
		a.Paused || a.FirstName == "a.kafka" || h.Progress("a.kafka").Sequence != 0 {
		t.Errorf("the triggers are %+v", all)
	}
	h.mode.Start = true
	h.do()
	h.expectBatches("[x y]")
	for _, version := range h.latest("load").Batches() {
		if version.Batch.PositionsKey() != "a.kafka" {
			t.Errorf("%s has its positions under %s", version.Stamp, version.Batch.PositionsKey())
		}
	}
}

func TestACommitThatWasLostIsMadeAgainUnderTheScriptsNewName(t *testing.T) {
	h := newHarness(t)
	h.install(withExtractor(loaderOf("old", "t", object("e"))))
	h.runOnly("e")
	landed := h.land("e", 1)
	h.finish(events.Finished{Attempt: h.start("old"), Outputs: h.output("t")})
	lost := h.loseCommits()
	h.install(withExtractor(loaderOf("load", "t", object("e"))))
	h.do(lost)
	h.expectLoads(landed)
}

func TestAScriptKeepsItsFirstPathAndSharesItWithNoOther(t *testing.T) {
	h := newHarness(t)
	for _, plan := range []string{"a=1", "b=1", "c=1 a=2"} {
		h.install(scripts(plan))
	}
	if h.FirstPath("c") != "a" || h.FirstPath("a") == "a" || h.FirstPath("other") != "other" {
		t.Errorf("the first paths are %v", h.Names.FirstPaths)
	}
}

func TestDeferredTestsGoWithAScriptThatIsRenamedAndEdited(t *testing.T) {
	before, after := scripts("a=1>t a:tests=1"), scripts("b=2>t b:tests=2")
	before.Nodes[1].RunsTests, after.Nodes[1].RunsTests = true, true
	if got := listed(planner.Match(before, after).Scripts); got != "a:b a:tests:b:tests" {
		t.Errorf("got %q", got)
	}
}

func TestAScanFromBeforeASwapOfNamesIsDoneAgain(t *testing.T) {
	planOf := func(first, second string) events.Plan {
		plan := events.Plan{Nodes: []events.Node{step("raw")}}
		for i, name := range []string{first, second} {
			n := partitioned("daily", step(fmt.Sprint("t", i), table("raw")))
			n.Path, n.Text, n.Scans = name, fmt.Sprint(i), n.Triggers
			plan.Nodes = append(plan.Nodes, n)
		}
		return plan
	}
	h := newHarness(t)
	h.install(planOf("a", "b"))
	found := events.ScannedNode{Script: "a", Tables: map[assets.Asset]events.ScannedTable{table("raw"): {Rerun: []string{"2026-02-10"}}}}
	scanned := &events.ChangesScanned{Watching: events.Watching{Starts: true}, AsOf: h.Position, Nodes: []events.ScannedNode{found}}
	h.install(planOf("b", "a"))
	h.do(events.Event{ChangesScanned: scanned})
	if h.expect("a", ""); len(h.IdleScans(h.mode)) != 2 {
		t.Errorf("the scans %+v are left", h.IdleScans(h.mode))
	}
}

func TestAHalfDoneFullRefreshOutlastsEditsOfItsExtractor(t *testing.T) {
	source, load := extractor("e"), loaderOf("load", "t", object("e"))
	source.Text = "extracts"
	halfDone := func() *harness {
		h := refreshing(t, source, load)
		h.refresh()
		h.extract("e", "", false, "a")
		return h
	}
	h := halfDone()
	h.install(events.Plan{Nodes: []events.Node{changed(source, emptied), load}})
	h.expectGiven("load", "")
	moved := load
	moved.Path = "moved"
	h.install(events.Plan{Nodes: []events.Node{source, moved}})
	h.runAll()
	h.extract("e", `"a"`, true, "b")
	h.expectGiven("moved", "[a b]")

	h = halfDone()
	testenv.Check(t, h.tryPlan(events.Plan{Nodes: []events.Node{load}}, true))
	if r := h.latest("load"); r.Refresh == nil || r.Refresh.Keep != jobs.KeepRows {
		t.Errorf("without its extractor, the loader may lose rows in %+v", r)
	}
}

func TestAScriptIsRecognisedByItsLikenessWhileItsTableIsKept(t *testing.T) {
	like := func(name, query string) events.Node {
		n := loaderOf(name, name, object("e"))
		n.Likeness = [2]string{query, "append e"}
		return n
	}
	h := newHarness(t, extractor("e"), like("a", "1"), like("b", "2"))
	expect := func(want string, nodes ...events.Node) {
		t.Helper()
		if got := listed(h.RenamesOf(withExtractor(nodes...)).Scripts); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	expect("a:aa b:bb", like("aa", "1"), like("bb", "edited"))
	expect("", like("aa", "3"), like("bb", "4"))
	expect("", like("a", "1"), like("b", "2"), like("c", "1"))
	h.install(withExtractor(like("b", "2")))
	expect("a:aa", like("aa", "1"), like("b", "2"))
	h.do(events.Event{Released: &events.Released{Table: table("a")}})
	expect("", like("aa", "1"), like("b", "2"))
}

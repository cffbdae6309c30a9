package planner_test

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/testenv"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
	"github.com/millrace/millrace/pkg/triggers"
)

const slot = "postgres:f/p/db:lake"

func mirrorPlan(target assets.Asset, others ...events.Node) events.Plan {
	load := events.Node{
		Path: "load", Hash: "1", Text: "load", Tag: jobs.DefaultTag, Target: target, Writes: []assets.Asset{target},
		Managed: true, Merges: true, Mirrors: true, MirrorsSource: true, NeedsEvent: true, Streamed: true, ReadsBatches: true,
	}
	file := events.TriggerFile{Name: "feed", Script: "load", Source: slot, InboxBytes: 1000, OnError: &events.Handler{Script: "handler"}}
	return events.Plan{Nodes: append(others, load, step("handler")), TriggerFiles: []events.TriggerFile{file}}
}

func withMirror(t *testing.T, target assets.Asset, others ...events.Node) *harness {
	h := newHarness(t)
	h.deploy(mirrorPlan(target, others...))
	return h
}

// change hands off a batch with columns of its own, so that no ordinary run takes it with another.
func (h *harness) change(stamp string, edits ...func(*events.Delivered)) {
	h.t.Helper()
	batch := jobs.Batch{Batch: triggers.Batch{Trigger: "feed", Records: 1, Bytes: 10, Shape: "changes " + stamp}, Kind: "postgres"}
	e := &events.Delivered{Source: slot, After: h.Progress(slot).Sequence, Items: []events.Delivery{{Script: "load", Stamp: stamp, Batch: batch}}}
	for _, edit := range edits {
		edit(e)
	}
	h.do(events.Event{Delivered: e})
}

func whole(e *events.Delivered) { e.Items[0].Batch.Whole, e.Items[0].Batch.Shape = true, "" }

func copies(names ...string) func(*events.Delivered) {
	return func(e *events.Delivered) {
		tables := map[string]*triggers.Table{}
		for _, name := range names {
			tables["public."+name] = &triggers.Table{Schema: "public", Name: name, State: triggers.Following, Copied: true}
		}
		e.Step.Tables, e.Items[0].Batch.Copies = map[string]map[string]*triggers.Table{"feed": tables}, slices.Sorted(maps.Keys(tables))
	}
}

func TestABlockedMirrorIsTriedAgainWithLaterBatchesAndOnlyThen(t *testing.T) {
	h := withMirror(t, table("load"))
	h.change("copy", whole)
	h.fail("load")
	first := h.latest("load")
	if !first.NoSkip || !strings.Contains(first.Failure.Fix, "correcting the row in the source releases the table") {
		t.Fatalf("the failed run is %+v", first)
	}
	if err := h.try(events.Event{InputSkipped: &events.InputSkipped{Run: first.ID}}); err == nil || !strings.Contains(err.Error(), "millrace triggers resync feed") {
		t.Fatalf("a skip gave %v", err)
	}
	h.advance(time.Hour)
	h.expect("load", "failed")

	h.change("a")
	h.expectBatches("[copy a]")
	if h.Triggers()["feed"].BlockedBy == nil || len(h.statusOf("load").Blocked) == 0 {
		t.Fatal("the mirror does not count as blocked during its try")
	}
	h.change("b")
	h.fail("load")
	h.change("c")
	h.restart()
	h.expect("load", "failed failed")
	if wake := h.NextWake(h.mode); wake.Sub(h.now) != 2*time.Second {
		t.Fatalf("the next try is after %s", wake.Sub(h.now))
	}
	h.advance(2 * time.Second)
	h.expectBatches("[copy a b c]")
	h.fail("load")
	h.advance(time.Hour)
	h.expect("load", "failed failed failed")
	h.expect("handler", "queued")

	// Any of the failed runs stands for all that waits.
	h.do(events.Event{Retried: &events.Retried{Request: "again", Run: h.runs[first.ID]}})
	h.expectBatches("[copy a b c]")
	h.write("load")
	if file := h.Triggers()["feed"]; file.Batches != 0 || file.BlockedBy != nil || h.IsOpen("again") {
		t.Fatalf("the trigger is %+v", file)
	}
	h.restart()
}

func TestABlockedMirrorReadsOnPastAFullInboxAfterEachTry(t *testing.T) {
	h := withMirror(t, table("load"))
	large := func(e *events.Delivered) { e.Items[0].Batch.Bytes = 1000 }
	h.change("bad", large)
	if h.HasRoom(slot) {
		t.Fatal("a full inbox has room before any failure")
	}
	h.fail("load")
	for try := range 3 {
		taken := 0
		for ; h.HasRoom(slot) && taken < 100; taken++ {
			h.change(fmt.Sprint(try, "-", taken))
		}
		if taken != 20 {
			t.Fatalf("before try %d, the source handed off %d batches", try, taken)
		}
		h.advance(time.Minute)
		h.fail("load")
	}
	if h.change("large", large); h.HasRoom(slot) {
		t.Fatal("there is no limit in bytes")
	}
}

func TestACancelledRunBlocksItsMirrorUntilItIsRetried(t *testing.T) {
	h := withMirror(t, table("load"))
	h.change("a")
	cancelled := h.latest("load").ID
	h.do(events.Event{Cancelled: &events.Cancelled{Run: cancelled}})
	h.change("b")
	h.advance(time.Hour)
	h.expect("load", "cancelled")
	if err := h.try(events.Event{InputSkipped: &events.InputSkipped{Run: cancelled}}); err == nil {
		t.Fatal("the batch was skipped")
	}
	h.do(events.Event{Retried: &events.Retried{Request: "again", Run: h.runs[cancelled]}})
	h.expectBatches("[a b]")
}

func TestACopyThatComesDuringATryTakesThePlaceOfAllItsBatches(t *testing.T) {
	h := withMirror(t, table("load"))
	h.change("bad")
	h.fail("load")
	h.change("a")
	h.change("b")
	h.advance(time.Minute)
	h.change("copy", whole)
	h.fail("load")
	h.expectBatches("[copy]")
}

func TestAMirrorWhoseKeptBatchesAreReleasedIsCopiedAgainWhenItReturns(t *testing.T) {
	h := withMirror(t, table("load"))
	h.change("a")
	h.fail("load")
	h.do(events.Event{Deployed: &events.Deployed{Plan: events.Plan{Deployment: "none"}, Renames: &events.Renames{}, Force: true}})
	h.do(events.Event{Released: &events.Released{Table: table("load")}})
	if h.deploy(mirrorPlan(table("load"))); h.Triggers()["feed"].Resyncs != 1 {
		t.Fatalf("the trigger is %+v", h.Triggers()["feed"])
	}
}

func TestEachTableOfAMirrorHasItsOwnFollowersLossesAndAlerts(t *testing.T) {
	glob := assets.Asset{Kind: assets.Lake, Path: "main/ord*"}
	h := withMirror(t, table(assets.TableToken), step("sums", table("orders")), step("names", table("users")), step("all", glob), step("top", table("sums")))
	write := func(name string) { h.finish(events.Finished{Attempt: h.start("load"), Outputs: h.output(name)}) }
	h.change("copy", copies("orders", "users", "unread"))
	write("orders")
	h.expect("sums", "queued")
	h.expect("all", "queued")
	h.expect("names", "")
	h.expect("top", "")

	h.do(events.Event{TablesObserved: &events.TablesObserved{Lake: "main", Through: 9, Interventions: []events.Intervention{
		{Table: table("unread"), Snapshot: 8, Dropped: true, FirstRun: "a"}, {Table: table("users"), Snapshot: 9, Emptied: true, FirstRun: "a"},
	}}})
	h.change("stop", func(e *events.Delivered) {
		stopped := &triggers.Table{Schema: "public", Name: "logs", State: triggers.Stopped, Fault: diagnostic.TriggerError.New("it has no key")}
		e.Step.Tables = map[string]map[string]*triggers.Table{"feed": {"public.logs": stopped}}
	})
	write("orders")
	alerts := func() (got []string) {
		for _, e := range h.ConditionChanges(h.now, h.mode, nil) {
			h.do(e)
			got = append(got, fmt.Sprint(path.Base(e.ConditionChanged.Script), " ", e.ConditionChanged.Detail != ""))
		}
		return got
	}
	if s, got := h.statusOf("load"), fmt.Sprint(alerts()); len(s.TableLosses) != 2 || s.Behind != nil || got != "[logs true unread true users true]" {
		t.Fatalf("the status is %+v, and the alerts %s", s, got)
	}
	h.restart()

	resync := func(name string) error {
		return h.try(events.Event{TriggerAction: &events.TriggerAction{ID: name, Trigger: "feed", Action: events.Resync, Table: name}})
	}
	if resync("public.none") == nil || resync("public.unread") != nil || !h.Progress(slot).Tables["feed"]["public.unread"].ResyncRequested {
		t.Fatalf("the progress is %+v", h.Progress(slot))
	}
	h.change("again", copies("unread"))
	write("unread")
	if s, got := h.statusOf("load"), fmt.Sprint(alerts()); len(s.TableLosses) != 1 || got != "[unread false]" {
		t.Fatalf("after the copy, the status is %+v, and the alerts %s", s, got)
	}
}

func TestALostCommitOfManyTablesIsMadeAgainOnceAndBeforeLaterChanges(t *testing.T) {
	h := withMirror(t, table(assets.TableToken))
	write := func() {
		outputs := []events.Output{{Asset: table("orders"), Snapshot: int64(h.Position)}, {Asset: table("lines"), Snapshot: int64(h.Position)}}
		h.finish(events.Finished{Attempt: h.start("load"), Outputs: outputs})
	}
	h.change("copy", copies("orders", "lines"))
	write()
	h.change("a")
	write()
	h.change("b")
	h.fail("load")
	h.do(h.loseCommits())
	h.restart()
	for _, want := range []string{"[copy]", "[a]", "[b]"} {
		h.expectBatches(want)
		write()
	}
	if s := h.statusOf("load"); len(s.Blocked)+len(s.TableLosses) > 0 || h.Triggers()["feed"].Batches > 0 {
		t.Fatalf("the status is %+v", s)
	}

	// A copy is compared with the table's rows, so it fails while those cannot be read.
	h.do(events.Event{CatalogCompared: &events.CatalogCompared{Lake: "main", Through: h.Position, Damaged: map[assets.Asset]string{table("lines"): "a.parquet"}}})
	if losses := h.statusOf("load").TableLosses; len(losses) != 1 || !strings.Contains(losses[table("lines")].Commits, "drop the table") {
		t.Fatalf("the losses are %+v", losses)
	}
}

func TestAMirrorOfManyTablesTakesOverThatOfARemovedScript(t *testing.T) {
	h := withMirror(t, table("orders"))
	plan := mirrorPlan(table(assets.TableToken))
	plan.Deployment = "many"
	h.do(events.Event{Deployed: &events.Deployed{Plan: plan, Renames: &events.Renames{}}})
	if h.change("copy", copies("orders")); len(h.KeptInputs(plan, events.Renames{})) != 1 {
		t.Fatal("nothing is kept for the table")
	}
	h.finish(events.Finished{Attempt: h.start("load"), Outputs: h.output("orders")})
	if kept := h.KeptInputs(plan, events.Renames{}); len(kept) != 0 {
		t.Fatalf("after the copy, %+v is kept", kept)
	}
	h.restart()
}

func TestABlockedMirrorIsTriedOnceMoreWithoutATableThatHasLeft(t *testing.T) {
	h := withMirror(t, table(assets.TableToken))
	h.change("copy", copies("good", "bad"))
	conflict := jobs.NewFailure(diagnostic.TableConflict.New("the table is another program's").WithFix("exclude it").WithoutRetry())
	h.finish(events.Finished{Attempt: h.start("load"), Failure: conflict})
	if blocked := fmt.Sprint(h.statusOf("load").Blocked); !strings.Contains(blocked, "another program's; exclude it") {
		t.Fatalf("the mirror is blocked since %s", blocked)
	}
	h.change("leave", func(e *events.Delivered) {
		e.Items, e.Step.Tables = nil, map[string]map[string]*triggers.Table{"feed": {"public.bad": nil}}
	})
	attempt := h.start("load")
	if tables := testenv.Must(h.Assignment(attempt)).SourceTables; len(tables) != 1 || tables[0].Name != "good" {
		t.Fatalf("the run is to write %v", tables)
	}
	h.finish(events.Finished{Attempt: attempt, Failure: conflict})
	h.advance(time.Hour)
	h.expect("load", "failed failed")
}

package staleness

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/catalog/provenance"
	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/control/history"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/status"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
)

var day1 = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

// freshFacts describe a script whose last run succeeded, and whose partition 2026-01-01 ran that day.
func freshFacts(lines string) Facts {
	annotations, _ := assets.ParseAnnotations("-- pipeline\n-- materialize ducklake://main/t" + lines)
	return Facts{
		Script:     &deploy.Script{Path: "f/p/t", Hash: "same", Tag: "gpu", Annotations: annotations},
		Planner:    status.Node{RanHash: "same"},
		Partitions: map[string]history.Partition{"2026-01-01": {Status: jobs.StatusSucceeded, Hash: "same", StartedAt: day1}},
	}
}

func edit(f *Facts)      { f.Script.Hash = "edited" }
func dropTable(f *Facts) { f.Absent = []assets.Asset{f.Script.Annotations.Materialize.Target} }

func TestAScriptsStatus(t *testing.T) {
	for want, change := range map[string]func(*Facts){
		"fresh []":                                          func(*Facts) {},
		"stale [it has never succeeded]":                    func(f *Facts) { f.Planner.RanHash = "" },
		"stale [its table is missing]":                      dropTable,
		"stale [its script changed after its last success]": edit,
		"waiting []":                                        func(f *Facts) { f.Planner.RanHash, f.Script.NeedsEvent = "", true },
		"running []":                                        func(f *Facts) { edit(f); f.Planner.Running = []string{"run"} },
		`blocked [no worker serves the tag "gpu"]`:          func(f *Facts) { f.Planner.Running, f.NoWorker = []string{"run"}, true },
	} {
		f := freshFacts("")
		change(&f)
		if got := f.Status(day1); fmt.Sprint(got.State, " ", got.Reasons) != want {
			t.Errorf("got %+v, want %s", got, want)
		}
	}
}

func TestTheCommandForWhatAStreamedTableLacksIsOneThatMendsIt(t *testing.T) {
	restored := &events.Intervention{Table: assets.NewTable(assets.Lake, "main", "main", "t"), RestoredTo: 3}
	failed := Requests{Failed: []jobs.Run{{ID: "a", QueuedAt: day1}}, KeptSince: day1.Add(time.Hour)}
	for _, c := range []struct {
		options, want string
		change        func(*Facts)
	}{
		{" append", "blocked pipeline replay f/p/t --since 1970-01-01", func(f *Facts) { f.Planner.Behind, f.Edits.FirstLost = restored, day1 }},
		{" append", "blocked ducklake accept-loss ducklake://main/t", func(f *Facts) { f.Planner.Behind = restored }},
		{" append", "blocked ducklake accept-loss ducklake://main/t", func(f *Facts) { f.Planner.Behind, f.Edits.NoneKept = restored, true }},
		{" append", "waiting ", func(f *Facts) { dropTable(f); f.Edits.NoneKept = true }},
		{" append", "stale pipeline replay f/p/t --failed", func(f *Facts) { f.Requests, f.Planner.Succeeded = failed, day1.Add(time.Minute) }},
		{" key=id", "stale pipeline replay f/p/t --failed", func(f *Facts) { f.Requests = failed }},
		{" key=id", "stale runs skip f/p/t --all", func(f *Facts) { f.Requests, f.Planner.Succeeded = failed, day1.Add(time.Minute) }},
		{"", "fresh ", func(f *Facts) { f.Requests = failed }},
	} {
		f := freshFacts(c.options)
		f.Script.NeedsEvent, f.Edits.Streamed = true, true
		c.change(&f)
		if got := f.Status(day1); got.State+" "+strings.TrimPrefix(got.Fix, "millrace ") != c.want {
			t.Errorf("got %+v, want %s", got, c.want)
		}
		if mends := f.IsMendedBy(api.ReplayRequest{}); mends != strings.Contains(c.want, "--since") {
			t.Errorf("where status gives %q, whether a replay unblocks the table: %t", c.want, mends)
		}
	}
}

// lateRows has the partition made from one snapshot of an input, and touched by a change to it.
func lateRows(seen int64, change events.Unread, deletes string) func(*Facts) {
	return func(f *Facts) {
		input := assets.NewTable(assets.Lake, "main", "main", "events")
		f.Script.Reads, f.Script.Annotations.Partitioned.Deletes, f.Present.Arguments = []assets.Asset{input}, deletes, []string{""}
		f.Made = map[string]provenance.Stored{"2026-01-01": {Record: provenance.Record{Tables: map[assets.Asset]int64{input: seen}}}}
		f.Planner.Scanned = map[assets.Asset]events.TableProgress{input: {Stale: map[string]events.Unread{"2026-01-01": change}}}
	}
}

func TestWhyAPartitionIsOutOfDate(t *testing.T) {
	const key = "2026-01-01"
	for i, c := range []struct {
		options string
		change  func(*Facts)
		want    Reason
	}{
		{"", lateRows(7, events.Unread{Snapshot: 7}, ""), UpToDate},
		{"", lateRows(6, events.Unread{Snapshot: 7}, ""), InputChanged},
		{"", lateRows(6, events.Unread{Snapshot: 7}, "ignore"), InputChanged},
		{"", lateRows(6, events.Unread{Snapshot: 7, OnlyDeletes: true}, "ignore"), UpToDate},
		{" append", lateRows(6, events.Unread{Snapshot: 7}, ""), UpToDate},
		{"", func(f *Facts) { f.Partitions[key] = history.Partition{Status: jobs.StatusFailed}; dropTable(f) }, Failed},
		{"", dropTable, Missing},
		{"", edit, ScriptChanged},
		{" append", edit, UpToDate},
		{" append", func(f *Facts) { f.Planner.StalePartitions = []string{key} }, InputChanged},
	} {
		f := freshFacts(c.options + "\n-- partitioned daily")
		if c.change(&f); f.Partition(key) != c.want {
			t.Errorf("case %d: got %q, want %q", i, f.Partition(key), c.want)
		}
	}
}

func TestAPeriodIsMissingOnceItHasEnded(t *testing.T) {
	got := freshFacts("\n-- partitioned daily").Status(day1.AddDate(0, 0, 2)).Partitions
	if got.Materialized != 1 || fmt.Sprint(got.Missing) != "[2026-01-02]" {
		t.Errorf("got %+v", got)
	}
}

func TestATableIsStaleWhileItsDeferredTestsFail(t *testing.T) {
	f := freshFacts("")
	f.DeferredTests = &Facts{Script: &deploy.Script{Path: "f/p/t:tests"}}
	if got := f.Status(day1); got.State != "fresh" {
		t.Errorf("before its tests have run: got %+v", got)
	}
	f.DeferredTests.Planner = status.Node{Failed: true, Stale: []string{"its last run failed"}}
	if got := f.Status(day1); fmt.Sprint(got.State, " ", got.Reasons) != "stale [its deferred tests failed in f/p/t:tests]" || got.Fix == "" {
		t.Errorf("got %+v", got)
	}
	if reason := f.RunReason("", nil); reason != "" {
		t.Errorf("the table would be made again, since %s", reason)
	}
}

func TestPartitionsBeforeTheStartDoNotCount(t *testing.T) {
	for start, want := range map[string]string{"2026-01-01": "stale", "2026-01-03": "fresh"} {
		f := freshFacts("\n-- partitioned daily start=" + start)
		f.Partitions["2026-01-02"], f.Planner.StalePartitions = history.Partition{Status: jobs.StatusFailed}, []string{"2026-01-01"}
		if got := f.Status(day1.AddDate(0, 0, 2)); got.State != want {
			t.Errorf("from %s: got %+v", start, got)
		}
	}
}

func TestAnOrphanIsListedUnderItsPath(t *testing.T) {
	entries := WithKept(nil, &deploy.Deployment{}, "p", status.Preview{Orphans: []status.Orphan{{Path: "f/p/two words", Reason: "it is gone"}}})
	if len(entries) != 1 || entries[0].Script != "f/p/two words" || entries[0].State != "blocked" {
		t.Errorf("got %+v", entries)
	}
}

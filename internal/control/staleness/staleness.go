// Package staleness decides whether a script's outputs are up to date, and if not, why. It does no I/O:
// `pipeline status`, runs, backfills and the web UI all ask it about the same facts, and so agree.
package staleness

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/catalog/provenance"
	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/control/history"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/status"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// Facts is all that the decision about one script depends on.
type Facts struct {
	Script *deploy.Script
	// Planner is what the event log says of the script.
	Planner status.Node
	// Partitions holds the last outcome of each partition that has run.
	Partitions map[string]history.Partition
	// Absent lists the assets that were looked for, and do not exist.
	Absent []assets.Asset
	// Unreadable says why objects that the script follows, or that its table was made from, cannot be looked at.
	Unreadable []string
	// Filtered holds the keys and globs of which each partition of a replace or a merge picks its own rows.
	Filtered map[assets.Asset]SharedObjects
	// NoWorker is set if no live worker serves the script's tag.
	NoWorker bool
	// Triggers are those that start the script.
	Triggers []api.Trigger
	// Sources are the tables that its CDC triggers follow, and Upstream the mirrors that it is built from and that do not follow theirs.
	Sources  []SourceTable
	Upstream []Upstream
	// Made is the provenance of a managed script's table, by partition key, and Present what that is compared with.
	Made    map[string]provenance.Stored
	Present provenance.Present
	// Views holds what each view of the lakes reads.
	Views map[assets.Asset]provenance.View
	// RanSince is set if a run ended after those were read, so that they are out of date.
	RanSince bool
	Edits    Edits
	Requests Requests
	// DeferredTests is about the node that runs the script's deferred tests, if it has one.
	DeferredTests *Facts
}

func (f Facts) tableMissing() bool {
	m := f.Script.Managed()
	return m != nil && slices.Contains(f.Absent, m.Target)
}

// Status gives the script's state, with the reasons. The caller fills in the asset.
func (f Facts) Status(now time.Time) api.AssetStatus {
	script, node := f.Script, f.Planner
	entry := api.AssetStatus{
		Script: script.Path, LastSuccess: api.TimeOrNull(node.Succeeded), WaitingOn: append([]string{}, node.Waiting...), Reasons: []string{}, Notes: []string{},
	}
	stopped, stale := f.sourceCauses()
	blocked := append(f.editBlocks(), f.blocks()...)
	// The fault of a one-table script's table is its trigger's too.
	if len(blocked) == 0 || len(f.Sources) > 0 && f.Sources[0].Alone {
		blocked = append(stopped, blocked...)
	}
	for _, reason := range node.Stale {
		stale = append(stale, cause{reason, cmp.Or(node.Fix, f.run())})
	}
	switch {
	case len(node.Running)+len(node.Waiting)+len(stale)+len(blocked) > 0:
	case node.RanHash == "" && script.NeedsEvent:
		entry.WaitingOn = append(entry.WaitingOn, "its first event or upload")
	case node.RanHash == "":
		stale = append(stale, cause{"it has never succeeded", f.run()})
	case f.tableMissing() && script.NeedsEvent && f.Edits.NoneKept:
		entry.WaitingOn = append(entry.WaitingOn, "its next event, since its table is missing and no input is kept")
	case f.tableMissing() && script.NeedsEvent:
		stale = append(stale, cause{"its table is missing", f.reload(events.Intervention{Dropped: true})})
	case f.tableMissing():
		stale = append(stale, cause{"its table is missing", f.run()})
	case node.RanHash != script.Hash && !script.NeedsEvent:
		stale = append(stale, cause{"its script changed after its last success", f.run()})
	default:
		stale = f.tableCauses()
	}
	// No run mends a table while one that it is built from is stopped.
	stale = slices.Concat(f.upstreamCauses(), stale, f.repeatedKeyCauses())
	if f.Made[""].ByHand && f.isRecomputed() {
		entry.Notes = append(entry.Notes, "made with arguments that were given by hand")
	}
	if script.Annotations.Partitioned != nil {
		entry.Partitions, entry.Notes = f.summary(now), append(entry.Notes, f.wholeInputNotes()...)
		stale = slices.Concat(f.discardedCauses(), f.partitionCauses(entry.Partitions), stale)
	}
	stale = append(f.requestCauses(), stale...)
	if tests := f.DeferredTests; tests != nil && tests.Planner.Failed {
		stale = append(stale, cause{"its deferred tests failed in " + tests.Script.Path, cmp.Or(tests.Status(now).Action, tests.runFrom())})
	}
	entry.Notes = append(entry.Notes, f.wholeObjectNotes()...)
	for _, t := range f.Triggers {
		if t.State == api.TriggerPaused || t.State == api.TriggerPausing {
			entry.WaitingOn = append(entry.WaitingOn, fmt.Sprintf("the trigger %s, which is paused", t.Path))
		}
	}
	switch {
	case len(blocked) > 0:
		entry.State = api.Blocked
	case len(stale) > 0:
		entry.State = api.Stale
	case len(node.Running) > 0:
		entry.State = api.Running
	case len(entry.WaitingOn) > 0:
		entry.State = api.Waiting
	default:
		entry.State = api.Fresh
	}
	for _, c := range slices.Concat(blocked, stale) {
		entry.Reasons, entry.Action = append(entry.Reasons, c.reason), cmp.Or(entry.Action, c.fix)
	}
	// No retry helps until a conflict is mended, and some are mended only by an edit.
	if f.Edits.Conflict != nil && entry.Action.Kind == diagnostic.Retry {
		entry.Action = diagnostic.Action{}
	}
	if entry.Action.Kind != "" {
		entry.Fix = entry.Action.Command()
	}
	return entry
}

// blocks says what keeps the script from running, or from getting its input.
func (f Facts) blocks() (causes []cause) {
	for _, problem := range f.Script.Errors {
		causes = append(causes, cause{fmt.Sprintf("%s:%d: %s", problem.File, problem.Line, problem.Message), diagnostic.Check.On(path.Dir(f.Script.Path))})
	}
	for _, reason := range f.Planner.Blocked {
		causes = append(causes, cause{reason, f.Planner.Fix})
	}
	for _, reason := range f.Unreadable {
		causes = append(causes, cause{reason: reason})
	}
	for _, t := range f.Triggers {
		switch {
		case t.State == api.TriggerFailing:
			causes = append(causes, cause{fmt.Sprintf("the trigger %s is failing: %s", t.Path, diagnostic.OneLine(t.LastError)), diagnostic.ListTriggers.Action()})
		case t.State == api.TriggerNeedsResync && f.Planner.Fix.Kind != diagnostic.Resync:
			causes = append(causes, cause{fmt.Sprintf("the trigger %s needs a resync", t.Path), t.Actions[0]})
		}
	}
	if len(f.Planner.Running) > 0 && f.NoWorker {
		causes = append(causes, cause{reason: fmt.Sprintf("no worker serves the tag %q", f.Script.Tag)})
	}
	return causes
}

func describeKeys(keys []string) string {
	if len(keys) == 1 {
		return keys[0]
	}
	return fmt.Sprintf("%s and %d more", keys[0], len(keys)-1)
}

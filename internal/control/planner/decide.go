package planner

import (
	"cmp"
	"fmt"
	"hash/fnv"
	"math"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/status"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
)

// maxLosses is how many attempts in a row may lose their worker before the run fails.
const maxLosses = 5

// Decide applies every decision that is due at the given time, and returns them for the log.
func (p *Planner) Decide(now time.Time, mode status.Mode) ([]events.Event, error) {
	var made []events.Event
	var refusal error
	decide := func(e events.Event) {
		if err := p.Apply(now, e); err != nil {
			refusal = fmt.Errorf("the planner refused its own decision: %w", err)
		}
		made = append(made, e)
	}
	for _, id := range sortedKeys(p.undecided) {
		if e, ok := p.afterAttempt(p.Runs[id], now, mode); ok {
			decide(e)
		}
	}
	for _, e := range p.timersDue(now, mode) {
		decide(e)
	}
	for mode.Start && len(p.candidates) > 0 && refusal == nil {
		for _, v := range p.takeCandidates() {
			if e, ok := p.next(v, now); ok {
				decide(e)
			}
		}
	}
	return made, refusal
}

// takeCandidates puts ancestors first, so that a skip unblocks their descendants in the same pass. Loaders of
// a backfill's batches come before all, or the extractor would use up the backfill's parallel runs.
func (p *Planner) takeCandidates() []*vertex {
	taken := make([]*vertex, 0, len(p.candidates))
	for script := range p.candidates {
		taken = append(taken, p.graph.vertices[script])
	}
	p.candidates = set{}
	place := func(v *vertex) int {
		if n := p.Nodes[v.Path]; n != nil && n.nextItem() != nil && n.nextItem().Backfill.isSet() {
			return -1 - v.rank
		}
		return v.rank
	}
	slices.SortFunc(taken, func(a, b *vertex) int { return place(a) - place(b) })
	return taken
}

// afterAttempt decides whether a run whose attempt has ended is retried, or ends.
func (p *Planner) afterAttempt(r *run, now time.Time, mode status.Mode) (events.Event, bool) {
	settle := func(status jobs.Status) (events.Event, bool) {
		return events.Event{RunEnded: &events.RunEnded{Run: r.ID, Status: status}}, true
	}
	switch {
	case r.Ended == endedSucceeded:
		return settle(jobs.StatusSucceeded)
	case r.Cancelling:
		return settle(jobs.StatusCancelled)
	case r.Ended == endedSplit, r.Ended == endedLost && r.Losses < maxLosses:
		return events.Event{Requeued: &events.Requeued{Run: r.ID}}, mode.Start
	case r.Ended == endedFailed && r.Retry != nil && !r.Unasked && r.Failures <= r.Retry.Count && !r.Failure.Permanent:
		return events.Event{RetryScheduled: &events.RetryScheduled{Run: r.ID, Until: now.Add(backoff(*r.Retry, r.Failures, r.attempt()))}}, true
	}
	return settle(jobs.StatusFailed)
}

// backoff is the wait after the given number of failures. Jitter adds up to a
// fifth; it comes from the attempt's name, so that a simulation repeats.
func backoff(retry assets.Retry, failures int, attempt jobs.Attempt) time.Duration {
	hash := fnv.New32a()
	_, _ = hash.Write([]byte(attempt.String()))
	jitter := 1 + float64(hash.Sum32()%1000)/5000
	wait := float64(retry.Delay) * math.Pow(retry.Backoff, float64(failures-1)) * jitter
	if retry.Delay == 0 {
		return 0
	}
	return time.Duration(min(wait, float64(max(retry.Max, retry.Delay))))
}

// next queues or skips the first piece of a node's work that waits for nothing.
func (p *Planner) next(v *vertex, now time.Time) (events.Event, bool) {
	delete(p.wakeAt, v.Path)
	delete(p.scanReady, v.Path)
	n := p.Nodes[v.Path]
	if n == nil {
		return events.Event{}, false
	}
	admit := p.admissionFor(v, now)
	// Work that waits for an ancestor also holds back later work with its ordering key.
	stalled := map[string]bool{}
	for w := range n.inOrder() {
		if stalled[w.OrderingKey] && !w.Independent {
			continue
		}
		if wait, waits := admit.waitOf(w); waits {
			if p.await(v.Path, wait); wait.kind == forAncestor {
				stalled[w.OrderingKey] = true
			}
			continue
		}
		if w.isScan() {
			p.scanReady[v.Path] = true
			continue
		}
		id := p.runID(p.RunCount + 1)
		if skip := p.skipReason(v, n, w); skip.Reason != "" {
			skip.Run, skip.Script, skip.Work = id, v.Path, w.ID
			return events.Event{Skipped: &skip}, true
		}
		reason := p.runReason(v, n, w)
		if w.Continues != nil {
			id, reason = w.Continues.ID, cmp.Or(w.Reason, "retried by hand")
		}
		if w.Call != nil {
			reason = w.Reason
		}
		return events.Event{Queued: &events.Queued{Run: id, Script: v.Path, Work: w.ID, Reason: reason}}, true
	}
	return events.Event{}, false
}

// skipReason gives the reason to skip some work, if there is one.
func (p *Planner) skipReason(v *vertex, n *node, w *work) events.Skipped {
	because := func(format string, args ...any) events.Skipped {
		return events.Skipped{Reason: fmt.Sprintf(format, args...)}
	}
	// An accepted event is never skipped. If it cannot run, it fails, so that it is seen and can be retried.
	if w.Call != nil || w.batch() != nil {
		return events.Skipped{}
	}
	if n.BlockedBy != nil {
		reason := fmt.Sprintf("blocked by run %s, which failed: retry or skip it", n.BlockedBy.ID)
		if w.FullRefresh && v.Managed && !v.Replaces && v.followsOneKey() && len(v.feeders()) == 0 {
			reason += "; a full refresh would lose the key's earlier versions, so to change a column's type, name it in the query and run once with on_schema_change=sync"
		}
		return events.Skipped{Reason: reason, FailedUpstream: v.Path}
	}
	if v.hasPeriods() && w.Partition == "" && v.Partitioned.Start != "" {
		return because("its partitions start at %s", v.Partitioned.Start)
	}
	if v.JoinsAll && w.Reason == "" && w.Continues == nil {
		if missing, failedScript := p.missingInput(v, w); missing != "" {
			return events.Skipped{Reason: "trigger all: " + missing, FailedUpstream: failedScript, Incomplete: w.Trigger != nil}
		}
	}
	if w.Version != nil {
		return events.Skipped{}
	}
	// A loader that has collected pages would read the last of them.
	if w.FullRefresh || n.Refresh != nil && len(n.Refresh.Pages) > 0 {
		if awaited := p.unfinishedAncestor(v); awaited != nil {
			return events.Skipped{Reason: fmt.Sprintf("the full refresh of upstream %s is unfinished", awaited.Path), FailedUpstream: awaited.Path}
		}
	}
	if w.Reason == "" && w.Trigger == nil {
		if skip := p.skipReasonIfUnchanged(v, n, w); skip.Reason != "" {
			return skip
		}
	}
	if p.refreshes(v, n, w) && !w.Force && (n.Refresh == nil || !n.Refresh.Force) && n.HasLoaded && v.Managed && !v.Replaces && v.followsOneKey() && p.hasOwnTable(v, w) {
		return because("no batch landed for the full refresh, and the last one alone would lose the earlier ones; --force accepts that")
	}
	return events.Skipped{}
}

// skipReasonIfUnchanged is skipReason for a node that a request named, and none of whose inputs has changed.
func (p *Planner) skipReasonIfUnchanged(v *vertex, n *node, pending *work) events.Skipped {
	req := p.Requests[pending.Owner]
	for _, parent := range v.parents {
		if failedScript := req.FailedUpstream[parent.Path]; failedScript != "" {
			return events.Skipped{Reason: fmt.Sprintf("upstream %s failed", failedScript), FailedUpstream: failedScript}
		}
	}
	for _, input := range v.Triggers {
		if req.Absent[input] {
			return events.Skipped{Reason: fmt.Sprintf("%s does not exist yet", input.WithPartition(pending.Partition))}
		}
	}
	switch {
	case p.runReason(v, n, pending) == "":
		return events.Skipped{Reason: "no input changed"}
	case v.Partitioned != nil && pending.Partition == "":
		return events.Skipped{Reason: "no input changed, and no partition was given"}
	}
	return events.Skipped{}
}

// followsOneKey reports whether the node takes rows from an object with a fixed key, of which each version overwrites the last.
func (v *vertex) followsOneKey() bool {
	return !v.LoadsOnlyGlobs && slices.ContainsFunc(v.Triggers, func(t assets.Asset) bool { return t.Kind == assets.Object && !t.IsPattern() })
}

// runReason is the reason to run, or empty if there is none.
func (p *Planner) runReason(v *vertex, n *node, w *work) string {
	switch {
	case p.refreshes(v, n, w):
		return "full refresh"
	case w.Reason != "":
		return w.Reason
	case w.batch() != nil:
		return fmt.Sprintf("%s trigger: %s", w.batch().Kind, w.batch().Range)
	case w.Version != nil:
		return fmt.Sprintf("%s landed", w.Version.Asset)
	case w.Trigger != nil:
		return fmt.Sprintf("%s changed", w.Trigger.Asset)
	case w.Force:
		return "forced"
	case w.HasArgs:
		return "it was given arguments"
	case n.RanHash == "":
		return "it has not succeeded before"
	case n.RanHash != v.Hash:
		return "its script changed"
	case n.PendingChanges[w.OrderingKey] != nil:
		return "an input changed after its last success"
	case w.Stale != "":
		return w.Stale
	}
	return p.missingTable(v, w)
}

// hasOwnTable ignores a quarantine table, which holds none of the rows that a full refresh could lose.
func (p *Planner) hasOwnTable(v *vertex, w *work) bool {
	req := p.Requests[w.Owner]
	return req == nil || !slices.ContainsFunc(v.Writes, func(output assets.Asset) bool {
		return output.Kind == assets.Lake && req.Absent[output] && !slices.ContainsFunc(v.Writes, func(table assets.Asset) bool { return table.QuarantineTable() == output })
	})
}

func (p *Planner) missingTable(v *vertex, w *work) string {
	for _, output := range v.Writes {
		if req := p.Requests[w.Owner]; req != nil && output.Kind == assets.Lake && req.Absent[output] {
			return fmt.Sprintf("%s is missing", output)
		}
	}
	return ""
}

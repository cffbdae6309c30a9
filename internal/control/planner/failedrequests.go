package planner

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
)

// A webhook's request that fails blocks no other, and the planner forgets it. Its run's record is marked Unloaded, and the run
// history keeps that until the run succeeds or is skipped. To load in its turn, such a request passes through the inbox under its own run.

// markUnloaded is for a request whose run has ended without loading it. One that is kept for another loader is queued again by that,
// and one whose commit the catalog lost blocks its table instead.
func markUnloaded(v *vertex, r *run) {
	r.Unloaded = r.Status == jobs.StatusFailed && v.Managed && !v.Replaces && r.Missed == (assets.Asset{}) && r.Reason != redoReason
}

// isRequestInInbox reports whether a request's own run loads it from the inbox.
func (r *run) isRequestInInbox() bool {
	return r.Item != 0 && r.Call != nil && r.Version != nil && r.Version.Stamp == r.ID
}

// leaveInbox takes a request out of the inbox once its run has failed or been cancelled there, so that it blocks nothing.
func (p *Planner) leaveInbox(r *run, n *node) {
	switch {
	case !r.isRequestInInbox(), hasTableConflict(&r.Run):
	case r.Interrupted:
		r.Status, r.Note, r.FinishedAt = jobs.StatusQueued, "interrupted; it runs when the pipeline next does", time.Time{}
		again := r.Run
		again.Requests, n.Inbox[0].Continues = nil, &again
	default:
		p.dropItem(n)
		r.Version, r.Force = nil, false
	}
}

// replayItems gives an inbox item for each input that does not wait already. That of a failed request continues its run.
func (p *Planner) replayItems(v *vertex, n *node, all []jobs.Inputs, failed []jobs.Run) (items []*work) {
	waiting, unfinished := map[itemKey]bool{}, set{}
	for _, w := range slices.Concat(n.Inbox[p.firstWaiting(n):], n.AwaitingInputs, n.PendingRuns) {
		// A partly loaded batch is replayed whole.
		if b := w.batch(); w.Version != nil && (b == nil || b.From == 0 && !b.Only) {
			waiting[itemKey{w.Version.Stamp, w.Partition}] = true
		}
		if w.Continues != nil {
			unfinished[w.Continues.ID] = true
		}
	}
	runs := map[string]*jobs.Run{}
	for _, r := range failed {
		r.Requests, runs[r.ID] = nil, &r
	}
	for _, inputs := range all {
		if inputs.Version == nil || waiting[itemKey{inputs.Version.Stamp, inputs.Partition}] {
			continue
		}
		item := work{Since: p.Position, Root: p.Position, OrderingKey: v.orderingKey(inputs.Partition), Reason: "replayed", Inputs: inputs}
		if own := runs[inputs.Version.Stamp]; own != nil {
			if unfinished[own.ID] || p.Runs[own.ID] != nil {
				continue
			}
			// The cascade orders the requests that were accepted at one moment.
			item.Continues, item.Root = own, own.Cascade
		}
		items = append(items, p.newWork(item))
	}
	return items
}

// reloadOvertakers queues again the requests that a run has loaded ahead of older ones in the inbox, which will overwrite their rows.
func (p *Planner) reloadOvertakers(r *run, n *node) {
	v := p.graph.vertices[r.Script]
	if v == nil || !v.LastInputWins || r.Call == nil || r.Version != nil ||
		!slices.ContainsFunc(n.Inbox, func(w *work) bool { return w.Call != nil && w.OrderingKey == r.OrderingKey }) {
		return
	}
	for _, request := range append([]jobs.Version{{Stamp: r.ID, Batch: r.Call}}, r.Group...) {
		inputs := jobs.Inputs{Version: &request, Call: request.Batch, Partition: r.Partition, Partitions: r.Partitions, Force: true}
		n.Inbox = append(n.Inbox, p.newWork(work{Since: p.Position, Root: p.Position, OrderingKey: r.OrderingKey, Reason: "loaded again after older requests", Inputs: inputs}))
	}
}

// requestsSkipped gives up on failed requests. It passes over those that have been retried since their records were read.
func (p *Planner) requestsSkipped(e *events.InputSkipped) error {
	script := e.Requests[0].Script
	n, skipped := p.Nodes[script], set{}
	for _, r := range e.Requests {
		if p.IsUnfinished(script, r.ID) || n != nil && n.LastRun == r.ID && n.LastEnded > r.Position {
			continue
		}
		if r.Unloaded, r.Requests = false, nil; !e.Refused {
			r.Status, r.Note, skipped[r.ID] = jobs.StatusSkipped, "skipped by hand", true
		}
		p.record(&r)
	}
	if len(skipped) == 0 && e.Run != "" {
		return fmt.Errorf("run %s is being retried", e.Run)
	}
	if n != nil {
		maps.DeleteFunc(n.Failed, func(_ string, f failure) bool { return skipped[f.Run] })
	}
	return nil
}

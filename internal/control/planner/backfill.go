package planner

import (
	"cmp"
	"slices"

	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/pkg/jobs"
)

// startBackfill adds a pending run for each stale partition, and adopts what an earlier backfill left undone downstream.
func (p *Planner) startBackfill(e *events.Requested, v *vertex, wanted events.RequestedNode) {
	n, b := p.node(v.Path), backfill{ID: e.ID, Parallel: e.Parallel}
	if n.BlockedBy != nil {
		p.awaitInbox(e, n)
	}
	// What is already running or pending is only waited for, so that a backfill that is asked for twice runs once.
	byKey := map[string]*work{}
	for _, w := range n.PendingRuns {
		byKey[w.OrderingKey] = w
	}
	for _, partition := range wanted.Partitions {
		reason := wanted.Stale[partition.Key]
		if e.Force {
			reason = cmp.Or(reason, "forced")
		}
		switch pending, running := byKey[partition.Key], p.Runs[n.Active[partition.Key]]; {
		case reason == "":
		case pending != nil && !e.Force && (pending.Reason != "" || pending.Trigger != nil):
			p.addRequests(&pending.Requests, e.ID)
		case running != nil && !e.Force && !running.Cancelling:
			p.addRequestToRun(running, e.ID)
		default:
			inputs := jobs.Inputs{Args: wanted.Args, Partition: partition.Key, Partitions: []jobs.Partition{partition}, Force: e.Force}
			pending = p.addPending(n, work{Since: p.Position, Root: p.Position, OrderingKey: partition.Key, Backfill: b, Owner: e.ID, Reason: "backfill: " + reason, Inputs: inputs})
			p.addRequests(&pending.Requests, e.ID)
		}
	}
	inRange := func(partition jobs.Partition) bool { return slices.ContainsFunc(wanted.Partitions, partition.Overlaps) }
	for _, reached := range p.graph.ranked {
		if reached == v || reached.ancestors.Bit(v.rank) == 1 {
			p.adoptChanges(reached, b, inRange)
		}
	}
}

// adoptChanges gives a backfill the changes in its range that a node has not read yet.
func (p *Planner) adoptChanges(v *vertex, b backfill, inRange func(jobs.Partition) bool) {
	n := p.node(v.Path)
	for _, orderingKey := range sortedKeys(n.PendingChanges) {
		if n.Active[orderingKey] == "" && inRange(v.partitionOf(n.PendingChanges[orderingKey])) {
			p.requeueChange(n, work{Since: p.Position, Root: p.Position, OrderingKey: orderingKey, Backfill: b})
		}
	}
	for _, w := range n.waiting() {
		if (w.Version == nil || n.BlockedBy == nil) && w.isOnlyChange() && (n.Suspended || w.Backfill.isSet()) && inRange(v.partitionOf(&w.Inputs)) {
			w.Since = p.Position
			if w.Backfill.isSet() {
				w.Backfill = b
			}
			p.addRequests(&w.Requests, b.ID)
		}
	}
	n.Suspended = false
	p.markDirty(v.Path)
}

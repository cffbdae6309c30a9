package planner

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/pkg/jobs"
)

// addIndependentRun adds a pending run that is never coalesced. Unless the script writes a managed table,
// the run gets an ordering key of its own, which no partition can have, so that it runs beside others.
func (p *Planner) addIndependentRun(v *vertex, reason string, args jobs.Args, causes []jobs.Partition) *work {
	if v.Partitioned != nil {
		if named := v.partitionsFromArgs(args, p.now); named[0].Key != "" {
			causes = named
		}
	}
	piece := v.splitByPartition(work{Since: p.Position, Root: p.Position, Reason: reason, Independent: true, Inputs: jobs.Inputs{Args: args}}, causes, p.now)[0]
	pending := p.addPending(p.node(v.Path), *piece)
	if !v.Managed {
		pending.OrderingKey = "\x00" + strconv.FormatUint(pending.ID, 10)
	}
	p.markDirty(v.Path)
	return pending
}

// checkChild refuses a child that could never start, because it would wait for a run that waits for it.
func (p *Planner) checkChild(e *events.Requested, wanted events.RequestedNode) error {
	if e.Parent == "" {
		return nil
	}
	if parent := p.Runs[e.Parent]; parent == nil || parent.Cancelling {
		return fmt.Errorf("run %s is over, and can start no other", e.Parent)
	}
	v, n := p.graph.vertices[wanted.Script], p.Nodes[wanted.Script]
	key, sharing := v.limitKey(wanted.Args), 0
	for r := p.Runs[e.Parent]; r != nil; r = p.Runs[r.Parent] {
		if r.LimitKey == key {
			sharing++
		}
		if r.Script == v.Path && (v.Stateful || n.Cursor != nil) {
			return fmt.Errorf("%s keeps state, so it never overlaps itself and cannot be its own child", v.Path)
		}
	}
	if key != "" && sharing >= v.Limit.Count {
		return fmt.Errorf("%s would wait for ever: the runs that start it use up the concurrency limit %q", v.Path, key)
	}
	return nil
}

// startChild starts a child run, for which its parent's commands wait too.
func (p *Planner) startChild(e *events.Requested, v *vertex, wanted events.RequestedNode) {
	parent := p.Runs[e.Parent]
	pending := p.addIndependentRun(v, "started by "+parent.Script, wanted.Args, parent.Partitions)
	pending.Parent, pending.Root, pending.Owner = parent.ID, parent.Root, e.ID
	if pending.Overrides = wanted.Overrides; pending.Overrides.Delay > 0 {
		pending.NotBefore = p.now.Add(pending.Overrides.Delay)
	}
	p.Requests[e.ID].Bounded = len(parent.Requests) > 0
	p.addRequests(&pending.Requests, append([]string{e.ID}, parent.Requests...)...)
}

func (p *Planner) cancelChildren(parent *run) {
	for _, id := range sortedKeys(p.Runs) {
		if r := p.Runs[id]; r.Parent == parent.ID && !r.Cancelling {
			p.cancel(r)
		}
	}
	isChild := func(w *work) bool { return w.Parent == parent.ID }
	for script, n := range p.Nodes {
		if slices.ContainsFunc(n.PendingRuns, isChild) {
			p.withdrawRequest(n, isChild)
			p.markDirty(script)
		}
	}
}

// maxWaitingWebhooks bounds the webhooks that wait for one script.
const maxWaitingWebhooks = 10_000

// called accepts a webhook. Its run's record is made at once, so that the caller can look it up while it waits.
func (p *Planner) called(e *events.Called) error {
	v := p.graph.vertices[e.Script]
	switch {
	case p.isKnownRequest(e.Run) || p.IsUnfinished(e.Script, e.Run):
		return nil
	case v == nil:
		return notDeployed(e.Script)
	case p.Paused[e.Batch.Trigger]:
		return ErrPaused
	case p.Nodes[e.Script] != nil && len(p.Nodes[e.Script].PendingRuns)+len(p.Nodes[e.Script].Active) >= maxWaitingWebhooks:
		return ErrBackpressure
	}
	p.openRequest(e.Run)
	var causes []jobs.Partition
	if partition, valid := v.partitionNamed(e.Partition); valid && e.Partition != "" {
		causes = append(causes, partition)
	}
	pending := p.addIndependentRun(v, e.Batch.Range, e.Args, causes)
	if pending.Call, pending.Overrides = &e.Batch, e.Overrides; e.Overrides.Delay > 0 {
		pending.NotBefore = p.now.Add(e.Overrides.Delay)
	}
	pending.Continues = &jobs.Run{
		ID: e.Run, Script: e.Script, Deployment: p.Plan.Deployment, Tag: v.Tag, Status: jobs.StatusQueued, Reason: pending.Reason, Inputs: pending.Inputs, QueuedAt: p.now,
		Cascade: pending.Root,
	}
	p.record(pending.Continues)
	return nil
}

// IsUnfinished reports whether a run of the script is under way, or waits for its turn.
func (p *Planner) IsUnfinished(script, run string) bool {
	if p.graph.vertices[script] != nil || p.Runs[run] != nil {
		return p.Runs[run] != nil || p.Nodes[script].continues(run)
	}
	// The script has been renamed or removed, and its waiting runs have moved.
	return slices.ContainsFunc(slices.Collect(maps.Values(p.Nodes)), func(n *node) bool { return n.continues(run) })
}

// requeueWebhook keeps an accepted webhook whose run was interrupted.
func (p *Planner) requeueWebhook(r *run, n *node) {
	r.Status, r.Note, r.FinishedAt = jobs.StatusQueued, "interrupted; it runs when the pipeline next does", time.Time{}
	again := r.Run
	again.Requests = nil
	p.addPending(n, work{Since: p.Position, Root: r.Root, OrderingKey: r.OrderingKey, Reason: r.Reason, Independent: true, Inputs: r.Inputs, Continues: &again})
}

// endWaitingWebhooks ends the chosen webhooks that have no attempt under way, and reports whether there were any.
func (p *Planner) endWaitingWebhooks(n *node, status jobs.Status, note string, chosen func(id string) bool) bool {
	before := len(n.PendingRuns)
	n.PendingRuns = slices.DeleteFunc(n.PendingRuns, func(w *work) bool {
		if w.Call == nil || w.Continues == nil || !chosen(w.Continues.ID) {
			return false
		}
		w.Continues.Status, w.Continues.Note, w.Continues.FinishedAt = status, note, p.now
		p.record(w.Continues)
		p.setRequests(&w.Requests, nil)
		return true
	})
	return len(n.PendingRuns) < before
}

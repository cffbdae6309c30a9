package planner

import (
	"fmt"
	"slices"
	"strconv"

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

package planner

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

func (p *Planner) cancelled(e *events.Cancelled) error {
	if e.Run != "" {
		if r := p.Runs[e.Run]; r != nil {
			p.cancel(r)
			return nil
		}
		if err := p.checkUngrouped(e.Run); err != nil {
			return err
		}
		for script, n := range p.Nodes {
			if p.endWaitingWebhooks(n, jobs.StatusCancelled, "stopped by hand", func(id string) bool { return id == e.Run }) {
				p.markDirty(script)
				return nil
			}
		}
		return fmt.Errorf("run %s has already ended", e.Run)
	}
	for _, id := range sortedKeys(p.Runs) {
		switch r := p.Runs[id]; {
		case e.All || slices.Equal(r.Requests, []string{e.Request}):
			r.Interrupted = r.Interrupted || !r.Cancelling
			p.cancel(r)
		default:
			// Another command may still wait for this run.
			p.removeRequest(&r.Requests, e.Request)
		}
	}
	for script, n := range p.Nodes {
		p.withdrawRequest(n, func(w *work) bool { return w.Owner != "" && (e.All || w.Owner == e.Request) })
		for _, w := range n.waiting() {
			if e.All {
				p.setRequests(&w.Requests, nil)
			} else {
				p.removeRequest(&w.Requests, e.Request)
			}
		}
		p.markDirty(script)
	}
	return nil
}

// cancel ends a run at once, or, if a worker has it, when the worker has said what it wrote.
func (p *Planner) cancel(r *run) {
	r.Cancelling = true
	p.cancelChildren(r)
	switch {
	case r.Ended != "":
	case r.Status == jobs.StatusRunning:
		r.Note = "being cancelled"
		p.record(&r.Run)
		p.effects.Stops = append(p.effects.Stops, r.attempt())
	default:
		p.end(r, endedCancelled)
	}
}

func (p *Planner) retried(e *events.Retried) error {
	if p.isKnownRequest(e.Request) {
		return nil
	}
	old := e.Run
	v := p.graph.vertices[old.Script]
	if v == nil {
		return notDeployed(old.Script)
	}
	if p.Runs[old.ID] != nil || p.Nodes[old.Script].continues(old.ID) {
		return fmt.Errorf("run %s has not ended", old.ID)
	}
	n := p.node(old.Script)
	if n.LastRun == old.ID && n.LastEnded > old.Position {
		return fmt.Errorf("run %s has just been retried", old.ID)
	}
	if p.retryMirror(e, v, n) {
		return nil
	}
	isBlocking := n.BlockedBy != nil && n.BlockedBy.ID == old.ID
	if err := checkRetry(v, old); err != nil && !isBlocking {
		return err
	}
	if n.BlockedBy != nil && !isBlocking {
		return diagnostic.Refused.Errorf("%s is blocked by run %s", old.Script, n.BlockedBy.ID).WithFix("retry or skip that run first")
	}
	p.openRequest(e.Request)
	if e.Adopt {
		p.adopt(e.Request)
	}
	n.BlockedBy, n.Suspended = nil, false
	old.Requests, old.Unloaded = nil, false
	retry := work{Since: p.Position, Root: p.Position, OrderingKey: v.orderingKey(old.Partition), Reason: "retried by hand", Inputs: old.Inputs, Continues: &old}
	// The old trigger is not a new change.
	retry.Trigger, retry.Parent = nil, ""
	switch {
	case isBlocking:
		n.Inbox[0].Continues, n.Inbox[0].Args = &old, old.Args
	case old.Call != nil && old.Version == nil && v.LastInputWins:
		// The inbox goes ahead of the later requests that wait.
		retry.Version, retry.Force, retry.Root = &jobs.Version{Stamp: old.ID, Batch: old.Call}, true, cmp.Or(old.Cascade, p.Position)
		n.Inbox = append(n.Inbox, p.newWork(retry))
	case old.Version != nil && (!v.Replaces || old.Version.Batch != nil):
		n.Inbox = append(n.Inbox, p.newWork(retry))
	default:
		// Under replace an old version would undo a newer one, so the current object is read.
		retry.Version, retry.With, retry.Owner = nil, nil, e.Request
		p.addRequests(&p.addPending(n, retry).Requests, e.Request)
	}
	for _, item := range n.Inbox {
		p.addRequests(&item.Requests, e.Request)
	}
	p.markDirty(old.Script)
	return nil
}

func (n *node) continues(id string) bool {
	continues := func(w *work) bool { return w.Continues != nil && w.Continues.ID == id }
	return n != nil && (slices.ContainsFunc(n.Inbox, continues) || slices.ContainsFunc(n.PendingRuns, continues))
}

func (p *Planner) inputSkipped(e *events.InputSkipped) error {
	if len(e.Requests) > 0 {
		return p.requestsSkipped(e)
	}
	for script, n := range p.Nodes {
		if n.BlockedBy == nil || n.BlockedBy.ID != e.Run {
			continue
		}
		if p.graph.vertices[script].isMirrored(n) {
			return refuseMirrorSkip(n.BlockedBy)
		}
		if err := checkSkip(script, n.Inbox[0], n.BlockedBy.Failure); err != nil {
			return err
		}
		n.BlockedBy.Status, n.Suspended = jobs.StatusSkipped, false
		orderingKey, hasMore := n.Inbox[0].OrderingKey, n.skipFailedRecord()
		if p.unblock(n, "skipped by hand; a retry loads it after all"); !hasMore {
			p.skipItem(n)
		}
		p.releasePages(&run{})
		delete(n.Failed, orderingKey)
		p.requeueChange(n, work{Since: p.Position, Root: p.Position, OrderingKey: orderingKey})
		p.markDirty(script)
		return nil
	}
	return fmt.Errorf("run %s blocks no inbox, so there is nothing to skip", e.Run)
}

func (p *Planner) stateSet(e *events.StateSet) error {
	n := p.Nodes[e.Script]
	if n == nil && p.graph.vertices[e.Script] == nil {
		return notDeployed(e.Script)
	}
	for _, r := range p.runsOf(n) {
		if r.Status == jobs.StatusRunning {
			return diagnostic.Refused.Errorf("%s is running, and would overwrite the value", e.Script).WithFixf("wait for run %s, or cancel it", r.ID)
		}
	}
	p.node(e.Script).Cursor = nilIfNull(e.Value)
	p.markDirty(e.Script)
	return nil
}

// nilIfNull treats null as no state, as the clients do.
func nilIfNull(value json.RawMessage) json.RawMessage {
	if len(value) == 0 || string(value) == "null" {
		return nil
	}
	return value
}

func (p *Planner) manualWriteFinished(e *events.ManualWriteFinished) {
	if p.isKnownRequest(e.ID) {
		return
	}
	p.openRequest(e.ID)
	delete(p.ManualWrites, e.Run)
	manual := &run{Run: jobs.Run{ID: e.Run, Inputs: jobs.Inputs{Partitions: e.Partitions}}, Root: p.Position}
	for _, output := range e.Outputs {
		p.noteOutput(manual, output)
		p.invalidatePartitions(output.Asset, e.Partitions)
	}
	for _, version := range e.Versions {
		version.Manual = true
		p.land(manual, version)
	}
}

// invalidatePartitions makes the partitions that a manual write changed stale, so that their script runs for them again.
func (p *Planner) invalidatePartitions(table assets.Asset, changed []jobs.Partition) {
	for _, v := range p.graph.writers[table] {
		for _, partition := range changed {
			if orderingKey := v.orderingKey(partition.Key); orderingKey != "" {
				p.node(v.Path).keepChange(&work{OrderingKey: orderingKey, Inputs: jobs.Inputs{Trigger: &jobs.Trigger{Asset: table}, Partitions: []jobs.Partition{partition}}})
			}
		}
	}
}

func (p *Planner) resumed() {
	for script, n := range p.Nodes {
		if n.Suspended {
			n.Suspended = false
			p.markDirty(script)
		}
	}
}

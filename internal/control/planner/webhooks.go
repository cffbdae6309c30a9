package planner

import (
	"slices"
	"time"

	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/pkg/jobs"
)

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
	return p.Runs[run] != nil || p.Nodes[script].continues(run)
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

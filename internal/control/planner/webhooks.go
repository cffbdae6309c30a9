package planner

import (
	"slices"
	"time"

	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/pkg/jobs"
)

// waitingCalls bounds the webhooks that wait for one script.
const waitingCalls = 10_000

// called accepts a webhook. Its run is on record at once, and continues like one that is retried.
func (p *Planner) called(e *events.Called) error {
	v := p.graph.vertices[e.Script]
	switch {
	case p.knows(e.Run) || p.IsUnfinished(e.Script, e.Run):
		return nil
	case v == nil:
		return notDeployed(e.Script)
	case p.Paused[e.Batch.Trigger]:
		return ErrPaused
	case p.Nodes[e.Script] != nil && len(p.Nodes[e.Script].Marks)+len(p.Nodes[e.Script].Active) >= waitingCalls:
		return ErrFull
	}
	p.open(e.Run)
	var causes []jobs.Partition
	if slice, valid := v.named(e.Partition); valid && e.Partition != "" {
		causes = append(causes, slice)
	}
	mark := p.call(v, e.Batch.Range, e.Args, causes)
	if mark.Call, mark.Overrides = &e.Batch, e.Overrides; e.Overrides.Delay > 0 {
		mark.NotBefore = p.now.Add(e.Overrides.Delay)
	}
	mark.Revives = &jobs.Run{
		ID: e.Run, Script: e.Script, Deployment: p.Plan.Deployment, Tag: v.Tag, Status: jobs.StatusQueued, Reason: mark.Must, Inputs: mark.Inputs, QueuedAt: p.now,
		Cascade: mark.Root,
	}
	p.record(mark.Revives)
	return nil
}

// IsUnfinished reports whether a run of the script is under way, or waits for its turn.
func (p *Planner) IsUnfinished(script, run string) bool {
	return p.Runs[run] != nil || p.Nodes[script].revives(run)
}

// callAgain keeps an accepted webhook whose run was stopped with the whole command.
func (p *Planner) callAgain(r *run, n *node) {
	r.Status, r.Note, r.FinishedAt = jobs.StatusQueued, "interrupted; it runs when the pipeline next does", time.Time{}
	again := r.Run
	again.Requests = nil
	p.addMark(n, work{Since: p.Position, Root: r.Root, Lane: r.Lane, Must: r.Reason, Detached: true, Inputs: r.Inputs, Revives: &again})
}

// endWaitingCalls ends the chosen webhooks that have no attempt under way, and reports whether there were any.
func (p *Planner) endWaitingCalls(n *node, status jobs.Status, note string, chosen func(id string) bool) bool {
	before := len(n.Marks)
	n.Marks = slices.DeleteFunc(n.Marks, func(w *work) bool {
		if w.Call == nil || w.Revives == nil || !chosen(w.Revives.ID) {
			return false
		}
		w.Revives.Status, w.Revives.Note, w.Revives.FinishedAt = status, note, p.now
		p.record(w.Revives)
		p.assign(&w.Requests, nil)
		return true
	})
	return len(n.Marks) < before
}

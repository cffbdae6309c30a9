package planner

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/status"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

func (p *Planner) queued(e *events.Queued) error {
	v, n := p.graph.vertices[e.Script], p.Nodes[e.Script]
	lead := n.find(e.Work)
	if v == nil || lead == nil || n.Active[lead.Lane] != "" {
		return fmt.Errorf("%s cannot be queued", e.Script)
	}
	mark := lead
	r := &run{Root: lead.Root, Lane: lead.Lane, Pace: lead.Pace, Retry: v.Retry}
	if lead.Version != nil {
		r.Item, mark = lead.ID, n.companion(lead)
	}
	var trigger *jobs.Trigger
	if old := lead.Revives; old != nil {
		r.Attempts, r.Produced, r.QueuedAt, trigger, lead.Revives = old.Attempts, old.Produced, old.QueuedAt, old.Trigger, nil
	} else {
		p.RunCount++
		r.QueuedAt = p.now
	}
	r.ID, r.Script, r.Deployment, r.Hash, r.Tag, r.Reason, r.Inputs = e.Run, e.Script, p.Plan.Deployment, v.Hash, v.Tag, e.Reason, lead.Inputs
	r.Trigger = cmp.Or(r.Trigger, trigger)
	// What an earlier attempt has landed was counted, so a retry by hand goes on from its cursor.
	r.Afresh = r.FullRefresh && len(r.Produced) == 0
	p.join(&r.Requests, lead.Requests...)
	if mark != nil {
		p.serve(r, n, mark)
		p.dropMark(n, mark)
	}
	if owed := n.Owed[r.Lane]; owed != nil {
		addSlices(&r.Inputs, owed.Partitions)
	}
	for _, id := range r.Requests {
		if r.Args == nil && (r.Version != nil || v.Partitioned != nil) {
			r.Args = p.Requests[id].Args[e.Script]
		}
	}
	if r.Attempts == 0 {
		p.absorbChanges(r, n)
	}
	if r.Item != 0 {
		p.group(v, n, r)
	}
	if feed := p.graph.feeds[r.TriggerFile()]; feed != nil {
		r.Retry = cmp.Or(feed.Retry, r.Retry)
	}
	if s := p.graph.schedules[r.Schedule]; s != nil {
		r.Tag, r.Retry = cmp.Or(s.Tag, r.Tag), cmp.Or(s.Retry, r.Retry)
	}
	r.Tag, r.Retry = cmp.Or(r.Overrides.Tag, r.Tag), cmp.Or(r.Overrides.Retry, r.Retry)
	r.LimitKey = v.limitKey(r.Args)
	fill(&n.Active)
	n.Active[r.Lane], p.Runs[r.ID] = r.ID, r
	p.beginAttempt(r)
	p.touch(e.Script)
	return nil
}

// absorbChanges lets a run that has read nothing yet answer for every change so far.
func (p *Planner) absorbChanges(r *run, n *node) {
	n.Marks = slices.DeleteFunc(n.Marks, func(w *work) bool {
		if w.Trigger == nil || w.Lane != r.Lane {
			return false
		}
		p.serve(r, n, w)
		if w.Trigger = nil; w.onlyChange() {
			p.assign(&w.Requests, nil)
		}
		return w.onlyChange()
	})
}

// serve makes a run answer for a mark.
func (p *Planner) serve(r *run, n *node, mark *work) {
	r.Root, r.Trigger = min(r.Root, mark.Root), cmp.Or(r.Trigger, mark.Trigger)
	if !mark.Pace.isBackfill() {
		r.Pace = pace{}
	}
	addSlices(&r.Inputs, mark.Partitions)
	n.owe(mark)
	p.join(&r.Requests, mark.Requests...)
}

// release lets the inbox go on, and says on the failed run's record why it no longer holds it.
func (p *Planner) release(n *node, note string) {
	if n.Held != nil {
		n.Held.Blocking, n.Held.Note = false, note
		p.record(n.Held)
		n.Held = nil
	}
}

func (p *Planner) beginAttempt(r *run) {
	r.Cascade = r.Root
	r.Attempts++
	r.Status, r.Note = jobs.StatusQueued, ""
	r.Ended, r.Claim, r.Message, r.Checkpoints, r.RetryAt = "", "", 0, 0, time.Time{}
	delete(p.undecided, r.ID)
	p.record(&r.Run)
	p.effects.Jobs = append(p.effects.Jobs, r.job())
}

func (p *Planner) skipped(e *events.Skipped) error {
	n := p.Nodes[e.Script]
	w := n.find(e.Work)
	if w == nil {
		return fmt.Errorf("%s has no such work", e.Script)
	}
	p.RunCount++
	p.record(&jobs.Run{
		ID: e.Run, Script: e.Script, Deployment: p.Plan.Deployment, Status: jobs.StatusSkipped, Reason: e.Reason,
		Inputs: w.Inputs, QueuedAt: p.now, FinishedAt: p.now, Requests: w.Requests, Cascade: w.Root,
	})
	if e.FailedUpstream != "" {
		p.blame(w.Requests, e.Script, e.FailedUpstream)
	}
	if w.Version != nil {
		p.dropItem(n)
	} else {
		n.owe(w)
		p.dropMark(n, w)
	}
	if e.Incomplete {
		n.keepForJoin(w)
	}
	p.touch(e.Script)
	return nil
}

func (p *Planner) deferred(e *events.RetryScheduled) error {
	r := p.Runs[e.Run]
	if r == nil {
		return status.ErrStale
	}
	r.Status, r.Ended, r.RetryAt = jobs.StatusRetrying, "", e.Until
	r.Note = fmt.Sprintf("attempt %d failed; the next is at %s", r.Attempts, e.Until.UTC().Format(time.RFC3339))
	delete(p.undecided, r.ID)
	p.record(&r.Run)
	return nil
}

func (p *Planner) requeued(e *events.Requeued) error {
	r := p.Runs[e.Run]
	if r == nil {
		return status.ErrStale
	}
	r.Offered = p.now
	p.beginAttempt(r)
	return nil
}

func (p *Planner) settled(e *events.RunEnded) error {
	r := p.Runs[e.Run]
	if r == nil {
		return status.ErrStale
	}
	n := p.node(r.Script)
	r.Status, r.FinishedAt = e.Status, p.now
	switch e.Status {
	case jobs.StatusSucceeded:
		n.RanHash, n.Succeeded, n.Expiries = r.Hash, p.now, 0
		delete(n.Owed, r.Lane)
		if r.Afresh {
			n.Cursor = nil
		}
		if r.Version != nil {
			n.HasLoaded = true
			for range max(1, len(r.Batches())) {
				p.dropItem(n)
			}
		}
	case jobs.StatusCancelled:
		r.Note, r.Failure = "stopped by hand", nil
		p.settleUndelivered(r, n)
	default:
		if r.Ended == endedLost {
			r.Note, r.Failure = "", jobs.NewFailure(diagnostic.ScriptError.Errorf("%d attempts in a row were lost with their workers", r.Losses).
				WithFix("see whether the script exhausts the worker's memory, then retry the run"))
		}
		p.settleUndelivered(r, n)
	}
	p.record(&r.Run)
	delete(p.Runs, r.ID)
	delete(p.undecided, r.ID)
	delete(n.Active, r.Lane)
	n.Last, n.Settled = r.ID, p.Position
	if v := p.graph.vertices[r.Script]; v != nil {
		p.noteOutcome(v, n, r)
		p.leaveLine(v, r)
		p.updateLosses(v, r)
	}
	p.noteHealth(r)
	p.callHandlers(r)
	p.callErrorHandler(r)
	p.assign(&r.Requests, nil)
	p.touch(r.Script)
	return nil
}

// settleUndelivered keeps what a failed or cancelled run was given.
func (p *Planner) settleUndelivered(r *run, n *node) {
	p.blame(r.Requests, r.Script, r.Script)
	p.cancelChildren(r)
	if len(r.Batches()) > 1 {
		r.With = nil
	}
	v := p.graph.vertices[r.Script]
	if v == nil {
		return
	}
	if r.Unreported {
		// Nobody will read the lost attempt's snapshots, and a needless run is better than a stale table.
		for _, output := range v.Writes {
			if output.Kind == assets.Lake {
				p.announce(r, events.Output{Asset: output})
			}
		}
	}
	switch {
	case r.Interrupted && r.Call != nil:
		p.callAgain(r, n)
	case r.Interrupted:
		p.setAside(r, n)
	case r.Version == nil:
	case r.Hash != v.Hash && r.Status == jobs.StatusFailed:
		// A changed script was deployed meanwhile, and gets the item next.
	case p.supersedesHead(v, n):
		p.dropItem(n)
	default:
		r.Blocking, r.Note = true, fmt.Sprintf("holds the inbox of %s until it is retried or skipped", r.Script)
		held := r.Run
		held.Requests = nil
		n.Held, n.Inbox[0].HasFailed = &held, true
		for _, item := range n.Inbox {
			p.assign(&item.Requests, nil)
		}
	}
}

// setAside keeps an interrupted run's inputs due without starting the run again at once.
func (p *Planner) setAside(r *run, n *node) {
	awaited := slices.ContainsFunc(n.waiting(), func(w *work) bool {
		return len(w.Requests) > 0 || w.Must != "" || r.Pace.isBackfill() && !w.Pace.isBackfill()
	})
	p.recall(n, work{Since: p.Position, Root: r.Root, Lane: r.Lane, Pace: r.Pace})
	n.Parked = !awaited && len(n.Inbox)+len(n.Marks) > 0
}

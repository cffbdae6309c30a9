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
	first := n.find(e.Work)
	if v == nil || first == nil || n.Active[first.OrderingKey] != "" {
		return fmt.Errorf("%s cannot be queued", e.Script)
	}
	pending := first
	r := &run{Root: first.Root, OrderingKey: first.OrderingKey, Backfill: first.Backfill, Retry: v.Retry}
	if first.Version != nil {
		r.Item, pending = first.ID, n.pendingServedBy(first)
	}
	var trigger *jobs.Trigger
	if old := first.Continues; old != nil {
		r.Attempts, r.Produced, r.QueuedAt, trigger, first.Continues = old.Attempts, old.Produced, old.QueuedAt, old.Trigger, nil
	} else {
		p.RunCount++
		r.QueuedAt = p.now
	}
	r.ID, r.Script, r.Deployment, r.Hash, r.Tag, r.Reason, r.Inputs = e.Run, e.Script, p.Plan.Deployment, v.Hash, v.Tag, e.Reason, first.Inputs
	r.Trigger = cmp.Or(r.Trigger, trigger)
	if p.addRequests(&r.Requests, first.Requests...); p.refreshes(v, n, first) {
		p.startRefresh(v, n, r, first)
	}
	if pending != nil {
		p.coalesce(r, n, pending)
		p.dropPending(n, pending)
	}
	if change := n.PendingChanges[r.OrderingKey]; change != nil {
		addPartitions(&r.Inputs, change.Partitions)
	}
	for _, id := range r.Requests {
		if r.Args == nil && (r.Version != nil || v.Partitioned != nil) {
			r.Args = p.Requests[id].Args[e.Script]
		}
	}
	if r.Attempts == 0 {
		p.coalesceChanges(r, n)
	}
	if r.Item != 0 {
		p.groupBatches(v, n, r)
	}
	if file := p.graph.triggerFiles[r.TriggerFile()]; file != nil {
		r.Retry = cmp.Or(file.Retry, r.Retry)
	}
	if s := p.graph.schedules[r.Schedule]; s != nil {
		r.Tag, r.Retry = cmp.Or(s.Tag, r.Tag), cmp.Or(s.Retry, r.Retry)
	}
	r.Tag, r.Retry = cmp.Or(r.Overrides.Tag, r.Tag), cmp.Or(r.Overrides.Retry, r.Retry)
	if r.LimitKey = v.limitKey(r.Args); r.Call != nil {
		r.Missed = p.missedTable(v)
	}
	ensureMap(&n.Active)
	n.Active[r.OrderingKey], p.Runs[r.ID] = r.ID, r
	p.beginAttempt(r)
	p.markDirty(e.Script)
	return nil
}

// coalesceChanges gives a run that has read nothing yet all the changes so far, since it will see them.
func (p *Planner) coalesceChanges(r *run, n *node) {
	n.PendingRuns = slices.DeleteFunc(n.PendingRuns, func(w *work) bool {
		if w.Trigger == nil || w.OrderingKey != r.OrderingKey {
			return false
		}
		p.coalesce(r, n, w)
		if w.Trigger = nil; w.isOnlyChange() {
			p.setRequests(&w.Requests, nil)
		}
		return w.isOnlyChange()
	})
}

// coalesce merges a pending run into a run.
func (p *Planner) coalesce(r *run, n *node, pending *work) {
	r.Root, r.Trigger = min(r.Root, pending.Root), cmp.Or(r.Trigger, pending.Trigger)
	if !pending.Backfill.isSet() {
		r.Backfill = backfill{}
	}
	addPartitions(&r.Inputs, pending.Partitions)
	n.keepChange(pending)
	p.addRequests(&r.Requests, pending.Requests...)
}

// unblock lets the inbox be loaded again, and notes why on the failed run's record.
func (p *Planner) unblock(n *node, note string) {
	if n.BlockedBy != nil {
		n.BlockedBy.Blocking, n.BlockedBy.Note = false, note
		p.record(n.BlockedBy)
		n.BlockedBy = nil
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
		p.noteFailure(w.Requests, e.Script, e.FailedUpstream)
	}
	if v := p.graph.vertices[e.Script]; v != nil && w.Version == nil && e.FailedUpstream == "" && n.Refresh != nil && p.refreshes(v, n, w) {
		p.setRefresh(e.Script, nil)
		p.releasePages(&run{Run: jobs.Run{Requests: w.Requests}})
	}
	if w.Version != nil {
		p.dropItem(n)
	} else {
		n.keepChange(w)
		p.dropPending(n, w)
	}
	if e.Incomplete {
		n.awaitInputs(w)
	}
	p.markDirty(e.Script)
	return nil
}

func (p *Planner) retryScheduled(e *events.RetryScheduled) error {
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
	r.RequeuedAt = p.now
	p.beginAttempt(r)
	return nil
}

func (p *Planner) runEnded(e *events.RunEnded) error {
	r := p.Runs[e.Run]
	if r == nil {
		return status.ErrStale
	}
	n := p.node(r.Script)
	r.Status, r.FinishedAt = e.Status, p.now
	switch e.Status {
	case jobs.StatusSucceeded:
		n.RanHash, n.Succeeded, n.Expiries = r.Hash, p.now, 0
		p.noteSuperseded(r, n)
		delete(n.PendingChanges, r.OrderingKey)
		if r.HideCursor {
			n.Cursor = nil
		}
		p.endRefresh(r, n)
		p.reloadOvertakers(r, n)
		p.endGroup(r, n)
		if r.Version != nil {
			n.HasLoaded = true
			for range max(1, len(r.Batches())) {
				p.dropItem(n)
			}
		}
	case jobs.StatusCancelled:
		r.Note, r.Failure = "stopped by hand", nil
		p.keepInputs(r, n)
	default:
		if r.Ended == endedLost {
			r.Note, r.Failure = "", jobs.NewFailure(diagnostic.ScriptError.Errorf("%d attempts in a row were lost with their workers", r.Losses).
				WithFix("see whether the script exhausts the worker's memory, then retry the run"))
		}
		p.keepInputs(r, n)
	}
	p.record(&r.Run)
	delete(p.Runs, r.ID)
	delete(p.undecided, r.ID)
	delete(n.Active, r.OrderingKey)
	n.LastRun, n.LastEnded = r.ID, p.Position
	if v := p.graph.vertices[r.Script]; v != nil {
		p.noteOutcome(v, n, r)
		p.releaseLimits(v, r)
		p.updateLosses(v, r)
		p.noteCaughtUp(v, r)
	}
	p.releasePages(r)
	p.noteSpan(r)
	p.noteHealth(r)
	p.callHandlers(r)
	p.callErrorHandler(r)
	p.setRequests(&r.Requests, nil)
	p.keepWebhook(r)
	p.markDirty(r.Script)
	return nil
}

// keepInputs keeps what a failed or cancelled run was given.
func (p *Planner) keepInputs(r *run, n *node) {
	p.noteFailure(r.Requests, r.Script, r.Script)
	p.cancelChildren(r)
	if len(r.Batches()) > 1 {
		r.With = nil
	}
	v := p.graph.vertices[r.Script]
	if v == nil {
		return
	}
	if r.Unreported {
		// The lost attempt's commits will never be reported, and a needless run downstream is better than a stale table.
		for _, output := range v.Writes {
			if output.Kind == assets.Lake {
				p.notifySubscribers(r, events.Output{Asset: output})
			}
		}
	}
	p.leaveInbox(r, n)
	switch {
	case r.Call != nil && r.Version == nil && r.Interrupted:
		p.requeueWebhook(r, n)
	case r.Call != nil && r.Version == nil && hasTableConflict(&r.Run):
		p.keepRefusedWebhook(r, n)
	case r.Interrupted:
		p.suspend(r, n)
	case v.Managed && r.wasRefused():
		p.refuseRefresh(r, n)
	case r.Call != nil && r.Version == nil:
		markUnloaded(v, r)
	case r.Version == nil:
	case r.Hash != v.Hash && r.Status == jobs.StatusFailed:
		// A changed script was deployed meanwhile, and gets the item next.
	case p.leaveToRefresh(n):
	case v.isMirrored(n) && p.supersedesHead(v, n):
		p.dropUpToCopy(n)
	case p.supersedesHead(v, n):
		p.dropItem(n)
	default:
		r.Blocking, r.Note = true, fmt.Sprintf("blocks the inbox of %s until it is retried or skipped", r.Script)
		if v.isMirrored(n) {
			p.noteMirrorFailure(v, n, r)
		}
		blocking := r.Run
		blocking.Requests = nil
		n.BlockedBy, n.Inbox[0].HasFailed = &blocking, true
		for _, item := range n.Inbox {
			p.setRequests(&item.Requests, nil)
		}
	}
}

// suspend keeps an interrupted run's inputs due, without starting the run again unless something waits for it.
func (p *Planner) suspend(r *run, n *node) {
	awaited := slices.ContainsFunc(n.waiting(), func(w *work) bool {
		return len(w.Requests) > 0 || w.Reason != "" || r.Backfill.isSet() && !w.Backfill.isSet()
	})
	p.requeueChange(n, work{Since: p.Position, Root: r.Root, OrderingKey: r.OrderingKey, Backfill: r.Backfill})
	n.Suspended = !awaited && len(n.Inbox)+len(n.PendingRuns) > 0
}

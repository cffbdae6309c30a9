package planner

import (
	"errors"
	"fmt"

	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/status"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

// running returns the run of which this is the running attempt.
func (p *Planner) running(a jobs.Attempt) (*run, error) {
	r := p.Runs[a.Run]
	if r == nil || r.Attempts != a.Number || r.Status != jobs.StatusRunning || r.Ended != "" {
		return nil, status.ErrStale
	}
	return r, nil
}

func (p *Planner) started(e *events.Started) error {
	r := p.Runs[e.Run]
	switch {
	case r == nil || r.Attempts != e.Number || r.Ended != "":
		return status.ErrStale
	case r.Status == jobs.StatusQueued:
	case r.Status == jobs.StatusRunning && r.Claim == e.Claim:
		return nil
	case r.Status == jobs.StatusRunning && r.Message == e.Message:
		return status.ErrTaken
	default:
		return status.ErrStale
	}
	r.Status, r.Worker, r.Claim, r.Message, r.Note = jobs.StatusRunning, e.Worker, e.Claim, e.Message, ""
	if r.StartedAt.IsZero() {
		r.StartedAt = p.now
		// Only the first attempt takes on new changes: a later one may find an earlier one's receipt, and read nothing.
		if r.Attempts == 1 {
			p.coalesceChanges(r, p.Nodes[r.Script])
			p.markDirty(r.Script)
		}
	}
	p.groupWebhooks(r)
	p.record(&r.Run)
	return nil
}

func (p *Planner) checkpointed(e *events.Checkpointed) error {
	r, err := p.running(e.Attempt)
	if err != nil || e.Count <= r.Checkpoints {
		return err
	}
	if cycle := p.closesCycle(r, nil, e.Versions); cycle != "" {
		return errors.New(cycle)
	}
	p.noteRefreshProgress(r)
	r.Checkpoints, r.Losses, r.HideCursor = e.Count, 0, false
	p.node(r.Script).Cursor = nilIfNull(e.State)
	p.noteProgress(r, e.Done, false)
	for _, commit := range e.Commits {
		p.noteCommit(r, commit)
	}
	produced := len(r.Produced)
	for _, version := range e.Versions {
		p.land(r, version)
	}
	if len(r.Produced) != produced {
		p.record(&r.Run)
	}
	return nil
}

func (p *Planner) finished(e *events.Finished) error {
	r, err := p.running(e.Attempt)
	if err != nil {
		return err
	}
	r.Failure, r.Result, r.Rows, r.Note, r.NewTable = e.Failure, e.Result, e.Rows, e.Note, e.NewTable
	if r.Losses, r.Unreported, r.GroupRows = 0, false, e.GroupRows; e.Ungroupable {
		p.node(r.Script).UngroupedIn = r.Deployment
	}
	if cycle := p.closesCycle(r, e.Outputs, e.Versions); cycle != "" && r.Failure == nil {
		r.Failure = jobs.NewFailure(diagnostic.ScriptError.New(cycle).WithFix("remove the write, or an `on` line of the cycle").WithoutRetry())
	}
	if r.Failure == nil || len(e.Outputs) > 0 && p.graph.vertices[r.Script] != nil && p.graph.vertices[r.Script].Managed {
		p.noteRefreshProgress(r)
	}
	for _, output := range e.Outputs {
		p.noteOutput(r, output)
	}
	for _, seen := range e.Unchanged {
		if seen.Snapshot > p.Snapshots[seen.Asset] {
			p.notifySubscribers(r, seen)
		} else {
			p.notifyTests(r, seen.Asset)
		}
	}
	if r.Failure == nil {
		for _, version := range e.Versions {
			p.land(r, version)
		}
		p.end(r, endedSucceeded)
		return nil
	}
	if !r.Cancelling && p.ungroupBatches(r) {
		p.end(r, endedSplit)
		return nil
	}
	p.noteProgress(r, e.Done, e.RecordFailed)
	r.Failures++
	p.end(r, endedFailed)
	return nil
}

func (p *Planner) lost(e *events.Lost) error {
	r, err := p.running(e.Attempt)
	if err != nil {
		return err
	}
	if !e.Infrastructure {
		if e.Message != 0 && e.Message != r.Message {
			// A duplicate of the job was redelivered, which says nothing about the worker.
			return status.ErrStale
		}
		r.Losses++
		p.ungroupBatches(r)
	}
	r.Unreported, r.Group = true, nil
	r.Status, r.Note = jobs.StatusRetrying, fmt.Sprintf("attempt %d was lost with its worker", r.Attempts)
	p.record(&r.Run)
	p.end(r, endedLost)
	return nil
}

func (p *Planner) end(r *run, how ending) {
	r.Ended = how
	p.undecided[r.ID] = true
}

package planner

import (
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
		r := p.Runs[e.Run]
		if r != nil {
			p.cancel(r)
			return nil
		}
		for script, n := range p.Nodes {
			if p.endWaitingCalls(n, jobs.StatusCancelled, "stopped by hand", func(id string) bool { return id == e.Run }) {
				p.touch(script)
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
			p.leave(&r.Requests, e.Request)
		}
	}
	for script, n := range p.Nodes {
		p.disown(n, func(w *work) bool { return w.Owner != "" && (e.All || w.Owner == e.Request) })
		for _, w := range n.waiting() {
			if e.All {
				p.assign(&w.Requests, nil)
			} else {
				p.leave(&w.Requests, e.Request)
			}
		}
		p.touch(script)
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
	if p.knows(e.Request) {
		return nil
	}
	old := e.Run
	v := p.graph.vertices[old.Script]
	if v == nil {
		return notDeployed(old.Script)
	}
	if p.Runs[old.ID] != nil || p.Nodes[old.Script].revives(old.ID) {
		return fmt.Errorf("run %s has not ended", old.ID)
	}
	n := p.node(old.Script)
	if n.Last == old.ID && n.Settled > old.Position {
		return fmt.Errorf("run %s has just been retried", old.ID)
	}
	isHeld := n.Held != nil && n.Held.ID == old.ID
	if n.Held != nil && !isHeld {
		return diagnostic.Refused.Errorf("%s is held by run %s", old.Script, n.Held.ID).WithFix("retry or skip that run first")
	}
	if err := checkRetry(v, old); err != nil && !isHeld {
		return err
	}
	p.open(e.Request)
	if e.Adopt {
		p.adopt(e.Request)
	}
	n.Held, n.Parked = nil, false
	old.Requests = nil
	retry := work{Since: p.Position, Root: p.Position, Lane: v.lane(old.Partition), Must: "retried by hand", Inputs: old.Inputs, Revives: &old}
	// The old trigger is not a new change.
	retry.Trigger, retry.Parent = nil, ""
	switch {
	case isHeld:
		n.Inbox[0].Revives, n.Inbox[0].Args = &old, old.Args
	case old.Version != nil && (!v.Replaces || old.Version.Batch != nil):
		n.Inbox = append(n.Inbox, p.number(retry))
	default:
		// Under replace an old version would undo a newer one, so the current object is read.
		retry.Version, retry.With, retry.Owner = nil, nil, e.Request
		p.join(&p.addMark(n, retry).Requests, e.Request)
	}
	for _, item := range n.Inbox {
		p.join(&item.Requests, e.Request)
	}
	p.touch(old.Script)
	return nil
}

func (n *node) revives(id string) bool {
	continues := func(w *work) bool { return w.Revives != nil && w.Revives.ID == id }
	return n != nil && (slices.ContainsFunc(n.Inbox, continues) || slices.ContainsFunc(n.Marks, continues))
}

func (p *Planner) dismissed(e *events.InputSkipped) error {
	for script, n := range p.Nodes {
		if n.Held == nil || n.Held.ID != e.Run {
			continue
		}
		n.Held.Status, n.Parked = jobs.StatusSkipped, false
		lane, hasMore := n.Inbox[0].Lane, n.passOver()
		if p.release(n, "skipped by hand; a retry loads it after all"); !hasMore {
			p.dropItem(n)
		}
		delete(n.Failed, lane)
		p.recall(n, work{Since: p.Position, Root: p.Position, Lane: lane})
		p.touch(script)
		return nil
	}
	return fmt.Errorf("run %s holds no inbox item, so there is nothing to skip", e.Run)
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
	p.node(e.Script).Cursor = cursor(e.Value)
	p.touch(e.Script)
	return nil
}

// cursor treats null as no state, as the clients do.
func cursor(value json.RawMessage) json.RawMessage {
	if len(value) == 0 || string(value) == "null" {
		return nil
	}
	return value
}

func (p *Planner) wrote(e *events.ManualWriteFinished) {
	if p.knows(e.ID) {
		return
	}
	p.open(e.ID)
	delete(p.Writing, e.Run)
	byHand := &run{Run: jobs.Run{ID: e.Run, Inputs: jobs.Inputs{Partitions: e.Partitions}}, Root: p.Position}
	for _, output := range e.Outputs {
		p.produce(byHand, output)
		p.outdate(output.Asset, e.Partitions)
	}
	for _, version := range e.Versions {
		p.land(byHand, version)
	}
}

// outdate leaves the partitions that were changed by hand for their script to make again.
func (p *Planner) outdate(table assets.Asset, changed []jobs.Partition) {
	for _, v := range p.graph.writers[table] {
		for _, slice := range changed {
			if lane := v.lane(slice.Key); lane != "" {
				p.node(v.Path).owe(&work{Lane: lane, Inputs: jobs.Inputs{Trigger: &jobs.Trigger{Asset: table}, Partitions: []jobs.Partition{slice}}})
			}
		}
	}
}

func (p *Planner) resumed() {
	for script, n := range p.Nodes {
		if n.Parked {
			n.Parked = false
			p.touch(script)
		}
	}
}

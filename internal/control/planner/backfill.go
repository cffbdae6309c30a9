package planner

import (
	"cmp"
	"slices"

	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/pkg/jobs"
)

// backfill marks the partitions that are out of date, and takes up what an earlier backfill left undone downstream.
func (p *Planner) backfill(e *events.Requested, v *vertex, wanted events.RequestedNode) {
	n, paced := p.node(v.Path), pace{Backfill: e.ID, Parallel: e.Parallel}
	if n.Held != nil {
		p.takeInbox(e, n)
	}
	// What is running or marked already is only waited for, so that a backfill that is asked for twice runs once.
	marked := map[string]*work{}
	for _, w := range n.Marks {
		marked[w.Lane] = w
	}
	for _, slice := range wanted.Partitions {
		reason := wanted.Stale[slice.Key]
		if e.Force {
			reason = cmp.Or(reason, "forced")
		}
		switch mark, running := marked[slice.Key], p.Runs[n.Active[slice.Key]]; {
		case reason == "":
		case mark != nil && !e.Force && (mark.Must != "" || mark.Trigger != nil):
			p.join(&mark.Requests, e.ID)
		case running != nil && !e.Force && !running.Cancelling:
			p.joinRun(running, e.ID)
		default:
			inputs := jobs.Inputs{Args: wanted.Args, Partition: slice.Key, Partitions: []jobs.Partition{slice}, Force: e.Force}
			mark = p.addMark(n, work{Since: p.Position, Root: p.Position, Lane: slice.Key, Pace: paced, Owner: e.ID, Must: "backfill: " + reason, Inputs: inputs})
			p.join(&mark.Requests, e.ID)
		}
	}
	inRange := func(slice jobs.Partition) bool { return slices.ContainsFunc(wanted.Partitions, slice.Overlaps) }
	for _, reached := range p.graph.ranked {
		if reached == v || reached.ancestors.Bit(v.rank) == 1 {
			p.takeUp(reached, paced, inRange)
		}
	}
}

// takeUp gives a backfill the changes in its range that a node has yet to follow.
func (p *Planner) takeUp(v *vertex, paced pace, inRange func(jobs.Partition) bool) {
	n := p.node(v.Path)
	for _, lane := range sortedKeys(n.Owed) {
		if n.Active[lane] == "" && inRange(v.slice(n.Owed[lane])) {
			p.recall(n, work{Since: p.Position, Root: p.Position, Lane: lane, Pace: paced})
		}
	}
	for _, w := range n.waiting() {
		if (w.Version == nil || n.Held == nil) && w.onlyChange() && (n.Parked || w.Pace.isBackfill()) && inRange(v.slice(&w.Inputs)) {
			w.Since = p.Position
			if w.Pace.isBackfill() {
				w.Pace = paced
			}
			p.join(&w.Requests, paced.Backfill)
		}
	}
	n.Parked = false
	p.touch(v.Path)
}

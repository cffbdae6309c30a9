package planner

import (
	"fmt"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
)

// producedKept bounds a run's record when it lands objects under many keys.
const producedKept = 1000

// produce follows a write by a run to anything but an object.
func (p *Planner) produce(r *run, output events.Output) {
	// A later attempt reports the earlier ones' commits again.
	repeated := output.Snapshot != 0 && output.Snapshot == p.Snapshots[output.Asset] && slices.Contains(r.Produced, output.Asset)
	p.noteCommit(r, output)
	if p.credit(r, output.Asset); !repeated {
		p.Maintenance.count(output, r.Rows)
		p.announce(r, output)
	}
}

// announce makes the subscribers of a changed asset due.
func (p *Planner) announce(r *run, output events.Output) {
	for _, script := range p.followers(r, output.Asset) {
		if output.Snapshot != 0 && p.graph.exact[output.Asset] != nil {
			p.Snapshots[output.Asset] = output.Snapshot
		}
		v := p.graph.vertices[script]
		for _, change := range p.changes(r, v, output.Asset) {
			p.markChanged(script, change)
		}
	}
}

func (p *Planner) credit(r *run, asset assets.Asset) {
	if len(r.Produced) < producedKept && !slices.Contains(r.Produced, asset) {
		r.Produced = append(slices.Clip(r.Produced), asset)
	}
	for _, req := range p.Requests {
		delete(req.Absent, asset)
	}
	p.noteChange(r, asset)
}

// followers are the scripts that the run's write makes due. An edge that
// inference missed is learned, so that later cascades wait along it too.
func (p *Planner) followers(r *run, asset assets.Asset) []string {
	var scripts []string
	learned := false
	producer := p.graph.vertices[r.Script]
	for _, subscriber := range p.graph.subscribers(asset) {
		if subscriber == producer || cycleThrough(producer, subscriber) != "" {
			continue
		}
		if producer != nil && !slices.Contains(producer.fires, subscriber) && !slices.Contains(p.Learned[r.Script], subscriber.Path) {
			p.Learned[r.Script], learned = append(p.Learned[r.Script], subscriber.Path), true
		}
		scripts = append(scripts, subscriber.Path)
	}
	if learned {
		p.rebuildGraph()
	}
	return scripts
}

// closesCycle describes the first cycle that the writes would form, if any.
func (p *Planner) closesCycle(r *run, outputs []events.Output, versions []jobs.Version) string {
	var written []assets.Asset
	for _, output := range outputs {
		written = append(written, output.Asset)
	}
	for _, version := range versions {
		written = append(written, version.Asset)
	}
	for _, asset := range written {
		for _, subscriber := range p.graph.subscribers(asset) {
			if cycle := cycleThrough(p.graph.vertices[r.Script], subscriber); cycle != "" {
				return fmt.Sprintf("writing %s closes a cycle: %s", asset, cycle)
			}
		}
	}
	return ""
}

// changes is the work that a run's write means for a script: a piece for each partition.
func (p *Planner) changes(r *run, v *vertex, asset assets.Asset) []*work {
	change := work{Since: p.Position, Root: r.Root, Pace: r.Pace}
	change.Trigger = &jobs.Trigger{Asset: asset, Producer: r.Script, Run: r.ID}
	change.Requests = p.reach(r, v.Path)
	// A command runs the nodes that it names at once, and does not sit out the debounce of others.
	if window := v.debounce(asset); window > 0 && !p.names(change.Requests, v.Path) && !r.Pace.isBackfill() {
		change.Requests, change.NotBefore, change.Deadline = nil, p.now.Add(window), p.now.Add(longestDebounce*window)
	}
	pieces := v.spread(change, v.causes(asset, r.Partitions), p.now)
	if v.JoinsAll {
		p.noteArrival(v, asset)
		p.rejoin(v, change.Requests)
	}
	return pieces
}

// reach gives the requests that wait for what a run makes due. It parks an idle
// script that the run's requests do not reach, and wakes one that they do.
func (p *Planner) reach(r *run, script string) []string {
	n := p.node(script)
	if p.reaches(r.Requests, script) && !r.Interrupted {
		n.Parked = false
		return r.Requests
	}
	if len(n.Inbox) == 0 && len(n.Marks) == 0 {
		n.Parked = true
	}
	return nil
}

// longestDebounce, in windows, keeps a steady stream of changes from starving a node.
const longestDebounce = 10

func (v *vertex) debounce(asset assets.Asset) (window time.Duration) {
	for trigger, wait := range v.Debounce {
		if trigger.Matches(asset) {
			window = max(window, wait)
		}
	}
	return window
}

// markChanged folds a change into a mark that has not started, or adds one.
func (p *Planner) markChanged(script string, change *work) {
	n := p.node(script)
	mark := n.markOf(change)
	if mark == nil {
		mark = n.findMark(change.Lane, func(w *work) bool { return w.Revives == nil })
	}
	if mark == nil {
		mark = p.addMark(n, work{Since: change.Since, Root: change.Root, Lane: change.Lane, Pace: change.Pace})
	}
	mark.Root, mark.Trigger = min(mark.Root, change.Root), change.Trigger
	if !change.Pace.isBackfill() {
		mark.hasten(change.Since)
		n.hastenInbox()
	}
	if mark.onlyChange() {
		mark.postpone(change)
	}
	addSlices(&mark.Inputs, change.Partitions)
	p.join(&mark.Requests, change.Requests...)
	p.touch(script)
}

// markOf finds the mark that one of a change's requests left for it. A dynamic
// node that was asked for without a key takes that of the first change.
func (n *node) markOf(change *work) *work {
	owned := func(w *work) bool { return slices.Contains(change.Requests, w.Owner) }
	if mark := n.findMark(change.Lane, owned); mark != nil {
		return mark
	}
	mark := n.findMark("", owned)
	if mark != nil {
		mark.Lane, mark.Partitions = change.Lane, nil
	}
	return mark
}

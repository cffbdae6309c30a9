package planner

import (
	"fmt"
	"slices"

	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
)

// producedKept bounds a run's record when it lands objects under many keys.
const producedKept = 1000

// produce follows a write by a run to anything but an object.
func (p *Planner) produce(r *run, output jobs.Output) {
	// A later attempt reports the earlier ones' commits again.
	repeated := output.Snapshot != 0 && output.Snapshot == p.Snapshots[output.Asset] && slices.Contains(r.Produced, output.Asset)
	if p.credit(r, output.Asset); !repeated {
		p.announce(r, output)
	}
}

// announce makes the subscribers of a changed asset due.
func (p *Planner) announce(r *run, output jobs.Output) {
	for _, script := range p.followers(r, output.Asset) {
		if output.Snapshot != 0 && p.graph.exact[output.Asset] != nil {
			p.Snapshots[output.Asset] = output.Snapshot
		}
		p.markChanged(script, p.change(r, script, output.Asset))
	}
}

// land puts a version in the inbox of each subscriber.
func (p *Planner) land(r *run, version jobs.Version) {
	p.credit(r, version.Asset)
	if landing, followed := p.Landings[version.Asset]; followed {
		p.Landings[version.Asset] = jobs.Landing{Since: landing.Since, Latest: &version}
	}
	for _, script := range p.followers(r, version.Asset) {
		if p.accompany(script, version) {
			continue
		}
		item := p.change(r, script, version.Asset)
		item.Version = &version
		n := p.node(script)
		// Roots never fall along the inbox, so its head speaks for all of it.
		for i := len(n.Inbox) - 1; i >= 0 && n.Inbox[i].Root > item.Root; i-- {
			n.Inbox[i].Root = item.Root
		}
		n.Inbox = append(n.Inbox, item)
		if n.Held != nil && p.superseded(script) {
			p.release(n, "a later version took its place")
			p.dropItem(n)
		}
		if n.Held != nil {
			// The mark will be skipped, which shows whoever waits why nothing loads.
			p.markChanged(script, &work{Since: item.Since, Root: item.Root, Requests: item.Requests, Inputs: jobs.Inputs{Trigger: item.Trigger}})
			item.Requests = nil
		}
		p.retain(item.Requests)
		p.touch(script)
	}
}

// accompany adds a version to an item that the same event made for another of the
// script's objects, so that files which landed together are loaded together.
func (p *Planner) accompany(script string, version jobs.Version) bool {
	inbox := p.node(script).Inbox
	named := func(v jobs.Version) bool { return slices.Contains(p.graph.vertices[script].Triggers, v.Asset) }
	same := func(v jobs.Version) bool { return v.Asset == version.Asset }
	var first *work
	for i := len(inbox) - 1; i >= 0 && inbox[i].Since == p.Position && named(version); i-- {
		if item := inbox[i]; same(*item.Version) || slices.ContainsFunc(item.With, same) {
			break
		} else if named(*item.Version) {
			first = item
		}
	}
	if first != nil {
		first.With = append(first.With, version)
	}
	return first != nil
}

// superseded reports whether a later item makes up for the head of the inbox.
func (p *Planner) superseded(script string) bool {
	v, inbox := p.graph.vertices[script], p.Nodes[script].Inbox
	return v != nil && v.Replaces &&
		slices.ContainsFunc(inbox[1:], func(w *work) bool { return w.Version.Asset == inbox[0].Version.Asset })
}

func (p *Planner) dropItem(n *node) {
	p.assign(&n.Inbox[0].Requests, nil)
	n.Inbox = n.Inbox[1:]
}

func (p *Planner) credit(r *run, asset assets.Asset) {
	if len(r.Produced) < producedKept && !slices.Contains(r.Produced, asset) {
		r.Produced = append(slices.Clip(r.Produced), asset)
	}
	for _, req := range p.Requests {
		delete(req.Absent, asset)
	}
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
func (p *Planner) closesCycle(r *run, outputs []jobs.Output, versions []jobs.Version) string {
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

// change is the work that a run's write means for a script. It parks an idle
// script that the run's requests do not reach, and wakes one that they do.
func (p *Planner) change(r *run, script string, asset assets.Asset) *work {
	w := &work{Since: p.Position, Root: r.Root}
	w.Trigger = &jobs.Trigger{Asset: asset, Producer: r.Script, Run: r.ID}
	n := p.node(script)
	if p.reaches(r.Requests, script) && !r.Interrupted {
		n.Parked, w.Requests = false, r.Requests
	} else if len(n.Inbox) == 0 && len(n.Marks) == 0 {
		n.Parked = true
	}
	return w
}

// markChanged folds a change into a mark that has not started, or adds one.
func (p *Planner) markChanged(script string, change *work) {
	n := p.node(script)
	i := slices.IndexFunc(n.Marks, func(w *work) bool { return slices.Contains(change.Requests, w.Owner) })
	if i < 0 {
		i = slices.IndexFunc(n.Marks, func(w *work) bool { return w.Revives == nil })
	}
	if i < 0 {
		i, n.Marks = len(n.Marks), append(n.Marks, &work{Since: change.Since, Root: change.Root})
	}
	mark := n.Marks[i]
	mark.Root, mark.Trigger = min(mark.Root, change.Root), change.Trigger
	p.join(&mark.Requests, change.Requests...)
	p.touch(script)
}

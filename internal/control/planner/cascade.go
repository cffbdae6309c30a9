package planner

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
)

// producedKept bounds a run's record when it lands objects under many keys.
const producedKept = 1000

// noteOutput handles a run's write to anything but an object.
func (p *Planner) noteOutput(r *run, output events.Output) {
	// A later attempt reports the earlier ones' commits again.
	repeated := output.Snapshot != 0 && output.Snapshot == p.Snapshots[output.Asset] && slices.Contains(r.Produced, output.Asset)
	p.noteCommit(r, output)
	if p.noteProduced(r, output.Asset); !repeated {
		p.Maintenance.count(output, cmp.Or(output.Rows, r.Rows))
		p.notifySubscribers(r, output)
	}
}

// notifySubscribers makes the subscribers of a changed asset due.
func (p *Planner) notifySubscribers(r *run, output events.Output) {
	for _, script := range p.scriptsTriggeredBy(r, output.Asset) {
		if output.Snapshot != 0 && p.graph.exact[output.Asset] != nil {
			p.Snapshots[output.Asset] = max(p.Snapshots[output.Asset], output.Snapshot)
		}
		v := p.graph.vertices[script]
		p.startScanning(v, output)
		for _, change := range p.workForChange(r, v, output.Asset) {
			p.addChange(script, change)
		}
	}
}

func (p *Planner) noteProduced(r *run, asset assets.Asset) {
	if len(r.Produced) < producedKept && !slices.Contains(r.Produced, asset) {
		r.Produced = append(slices.Clip(r.Produced), asset)
	}
	for _, req := range p.Requests {
		delete(req.Absent, asset)
	}
	p.noteChange(r, asset)
}

// scriptsTriggeredBy lists the scripts that the run's write makes due. It records any
// edge that inference missed, so that later cascades are ordered by it too.
func (p *Planner) scriptsTriggeredBy(r *run, asset assets.Asset) []string {
	var scripts []string
	learned := false
	producer := p.graph.vertices[r.Script]
	for _, subscriber := range p.graph.subscribers(asset) {
		if subscriber == producer || cycleThrough(producer, subscriber) != "" {
			continue
		}
		if producer != nil && !slices.Contains(producer.subscribers, subscriber) && !slices.Contains(p.LearnedEdges[r.Script], subscriber.Path) {
			p.LearnedEdges[r.Script], learned = append(p.LearnedEdges[r.Script], subscriber.Path), true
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

// workForChange is the work that a run's write gives a subscriber: one piece for each partition.
func (p *Planner) workForChange(r *run, v *vertex, asset assets.Asset) []*work {
	change := work{Since: p.Position, Root: r.Root, Backfill: r.Backfill}
	change.Trigger = &jobs.Trigger{Asset: asset, Producer: r.Script, Run: r.ID}
	change.Requests = p.requestsReaching(r, v.Path)
	// A command runs the nodes that it names at once, and does not wait for the debounce of any others.
	if window := v.debounce(asset); window > 0 && !p.isRequested(change.Requests, v.Path) && !r.Backfill.isSet() {
		change.Requests, change.NotBefore, change.Deadline = nil, p.now.Add(window), p.now.Add(longestDebounce*window)
	}
	var pieces []*work
	if causes := v.changedPartitions(asset, r.Partitions); !slices.Contains(v.Scans, asset) {
		pieces = v.splitByPartition(change, causes, p.now)
	} else if causes = p.scanFor(v, change, causes); len(causes) > 0 {
		pieces = v.splitByPartition(change, causes, p.now)
	}
	if v.JoinsAll {
		p.noteArrival(v, asset)
		p.resumeAwaiting(v, change.Requests)
	}
	return pieces
}

// requestsReaching returns the requests that wait for what a run makes due in a script. If the run
// was interrupted, or its requests are bounded and leave the script out, an idle script is suspended.
func (p *Planner) requestsReaching(r *run, script string) []string {
	n := p.node(script)
	if p.reaches(r.Requests, script) && !r.Interrupted && strings.HasPrefix(script, r.startsOnly) {
		n.Suspended = false
		return r.Requests
	}
	if len(n.Inbox) == 0 && len(n.PendingRuns) == 0 {
		n.Suspended = true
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

// addChange coalesces a change into a pending run, or adds one.
func (p *Planner) addChange(script string, change *work) {
	n := p.node(script)
	pending := n.pendingFor(change)
	if pending == nil {
		pending = n.findPending(change.OrderingKey, func(w *work) bool { return w.Continues == nil })
	}
	if pending == nil {
		pending = p.addPending(n, work{Since: change.Since, Root: change.Root, OrderingKey: change.OrderingKey, Backfill: change.Backfill})
	}
	pending.Root, pending.Trigger = min(pending.Root, change.Root), change.Trigger
	if !change.Backfill.isSet() {
		pending.promote(change.Since)
		n.promoteInbox()
	}
	if pending.isOnlyChange() {
		pending.extendDebounce(change)
	}
	addPartitions(&pending.Inputs, change.Partitions)
	p.addRequests(&pending.Requests, change.Requests...)
	p.markDirty(script)
}

// pendingFor finds the pending run that one of the change's requests added. If that is for a
// dynamically partitioned node and has no key yet, it takes the key of the change.
func (n *node) pendingFor(change *work) *work {
	owned := func(w *work) bool { return slices.Contains(change.Requests, w.Owner) }
	if pending := n.findPending(change.OrderingKey, owned); pending != nil {
		return pending
	}
	pending := n.findPending("", owned)
	if pending != nil {
		pending.OrderingKey, pending.Partitions = change.OrderingKey, nil
	}
	return pending
}

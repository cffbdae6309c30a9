package planner

import (
	"slices"

	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

// land puts a version in the inbox of each subscriber.
func (p *Planner) land(r *run, version jobs.Version) {
	p.noteProduced(r, version.Asset)
	p.noteComputedName(r, version.Asset)
	p.effects.Objects = append(p.effects.Objects, events.ObjectChange{Version: version, Writer: p.noteWriter(r, version)})
	if landing, followed := p.Landings[version.Asset]; followed {
		p.Landings[version.Asset] = events.Landing{Since: landing.Since, Latest: &version}
	}
	for _, script := range p.scriptsTriggeredBy(r, version.Asset) {
		v := p.graph.vertices[script]
		p.noteGiven(v, version)
		for _, item := range p.workForChange(r, v, version.Asset) {
			switch item.Version = &version; {
			case p.collectPage(r, v, item):
			case p.combineVersions(v, item):
				p.supersede(v)
			default:
				p.enqueueVersion(v, p.newWork(*item))
			}
		}
		p.markDirty(script)
	}
}

func (p *Planner) enqueueVersion(v *vertex, item *work) {
	n := p.node(v.Path)
	// Only the first item is looked at when scheduling, so earlier items inherit the earliest Root, and the priority, of those behind them.
	for i := len(n.Inbox) - 1; i >= 0 && n.Inbox[i].Root > item.Root; i-- {
		n.Inbox[i].Root = item.Root
	}
	if !item.Backfill.isSet() {
		n.promoteInbox()
	}
	if head := n.nextItem(); head != nil && !head.NotBefore.IsZero() {
		head.extendDebounce(item)
	}
	n.Inbox = append(n.Inbox, item)
	if p.supersede(v); n.BlockedBy != nil {
		// This pending run will be skipped, and its reason tells whoever waits that the inbox is blocked.
		pending := item.changeOnly()
		p.addChange(v.Path, &pending)
		item.Requests = nil
	}
	p.retain(item.Requests)
}

// promoteInbox makes a backfill's items live work, so that they do not delay the live work behind them.
func (n *node) promoteInbox() {
	for i := len(n.Inbox) - 1; i >= 0 && n.Inbox[i].Backfill.isSet(); i-- {
		n.Inbox[i].Backfill = backfill{}
	}
}

// combineVersions adds an item's version to a waiting item for another of the script's objects, so that one run
// loads both, and reports whether it did. The two must come from one event, except under `trigger all`.
func (p *Planner) combineVersions(v *vertex, item *work) bool {
	n := p.node(v.Path)
	first := p.combinable(v, n.Inbox[p.firstWaiting(n):], item)
	if first != nil {
		first.With = append(first.With, *item.Version)
		p.addRequests(&first.Requests, item.Requests...)
	}
	return first != nil
}

// combinable finds the waiting item to which combineVersions would add another, if any.
func (p *Planner) combinable(v *vertex, waiting []*work, item *work) (first *work) {
	version := *item.Version
	named := func(version jobs.Version) bool { return v.JoinsAll || slices.Contains(v.Triggers, version.Asset) }
	same := func(other jobs.Version) bool {
		return v.triggerOf(other.Asset) == v.triggerOf(version.Asset)
	}
	for i := len(waiting) - 1; i >= 0 && named(version); i-- {
		earlier := waiting[i]
		if earlier.Since != p.Position && !v.JoinsAll || len(earlier.Pages()) > 0 {
			break
		}
		if earlier.OrderingKey != item.OrderingKey || earlier.batch() != nil {
			continue
		}
		if same(*earlier.Version) || slices.ContainsFunc(earlier.With, same) {
			break
		}
		if named(*earlier.Version) {
			first = earlier
		}
	}
	return first
}

// loading is the run of the first inbox item, or nil.
func (s *state) loading(n *node) *run {
	if len(n.Inbox) == 0 {
		return nil
	}
	for _, id := range n.Active {
		if r := s.Runs[id]; r != nil && r.Item == n.Inbox[0].ID {
			return r
		}
	}
	return nil
}

// firstWaiting is the index of the first inbox item that no run is loading or blocking.
func (s *state) firstWaiting(n *node) int {
	if r := s.loading(n); r != nil {
		return max(1, len(r.Batches()))
	}
	if n.BlockedBy != nil {
		return 1
	}
	return 0
}

// supersede drops a first item that has failed, even if a retry was about to start, once a later item replaces it.
func (p *Planner) supersede(v *vertex) {
	n := p.node(v.Path)
	if head := n.Inbox[0]; head.HasFailed && head.Continues == nil && p.loading(n) == nil && p.supersedesHead(v, n) {
		p.unblock(n, "a later version took its place")
		p.dropItem(n)
	}
}

// supersedesHead reports whether a later item makes it needless to load the first.
func (p *Planner) supersedesHead(v *vertex, n *node) bool {
	head := n.Inbox[0]
	if p.isRebuilding(v, n) {
		return true
	}
	if len(head.Pages()) > 1 || len(head.Pages()) == 1 && v.Replaces && head.Refresh.Keep != "" {
		return false
	}
	if head.batch() != nil {
		return v.Mirrors && slices.ContainsFunc(n.Inbox[1:], func(w *work) bool { return w.TriggerFile() == head.TriggerFile() && w.batch().Whole })
	}
	return n.isCorrected() || v.Replaces && slices.ContainsFunc(n.Inbox[1:], func(w *work) bool {
		return w.OrderingKey == head.OrderingKey && (head.loads(*w.Version) || slices.ContainsFunc(w.With, head.loads))
	})
}

// loads reports whether an item has some version of the same object.
func (w *work) loads(version jobs.Version) bool {
	same := func(other jobs.Version) bool { return other.Asset == version.Asset }
	return same(*w.Version) || slices.ContainsFunc(w.With, same)
}

func (p *Planner) dropItem(n *node) {
	p.setRequests(&n.Inbox[0].Requests, nil)
	n.Inbox = n.Inbox[1:]
}

// ErrRanSince refuses a replay that was worked out before the script's latest run.
var ErrRanSince = diagnostic.RanSince.New("the script ran while the replay was being prepared").WithFix("try again")

func (p *Planner) checkReplay(wanted events.RequestedNode) error {
	if n := p.Nodes[wanted.Script]; wanted.Replay != nil && n != nil && n.LastEnded > wanted.Replay.AsOf {
		return ErrRanSince
	}
	return nil
}

// replay puts earlier inputs ahead of those that wait, so that the newest is still loaded last.
func (p *Planner) replay(e *events.Requested, v *vertex, replay *events.Replay) {
	n := p.node(v.Path)
	p.unblock(n, handedOverNote)
	at := p.firstWaiting(n)
	if e.FullRefresh && v.Managed && len(replay.Inputs) > 0 {
		p.replayAsRefresh(e, v, replay, at)
		return
	}
	items := p.replayItems(v, n, replay.Inputs, replay.Failed)
	n.Inbox = slices.Insert(n.Inbox, at, items...)
	if e.FullRefresh && len(items) > 0 {
		p.setRefresh(v.Path, &refresh{Request: e.ID, Force: e.Force})
		for _, item := range items {
			item.FullRefresh = true
		}
	}
	p.awaitInbox(e, n)
	p.markDirty(v.Path)
}

// replayAsRefresh puts the inputs in the inbox as one item, in the place of any earlier replay that has not rebuilt the table.
func (p *Planner) replayAsRefresh(e *events.Requested, v *vertex, replay *events.Replay, at int) {
	n, last := p.node(v.Path), replay.Inputs[len(replay.Inputs)-1]
	item := p.newWork(work{Since: p.Position, Root: p.Position, OrderingKey: v.orderingKey(last.Partition), Reason: "replayed", Inputs: last})
	item.FullRefresh, item.Force, item.Refresh = true, e.Force, &jobs.Refresh{Keep: jobs.KeepInputs}
	for _, input := range replay.Inputs {
		item.Refresh.Pages = append(item.Refresh.Pages, input.Page())
		addPartitions(&item.Inputs, input.Partitions)
	}
	if item.Partition = last.Partition; v.makesWholeTable() {
		item.Refresh.Keep = ""
	}
	if at < len(n.Inbox) && len(n.Inbox[at].Pages()) > 0 && n.Inbox[at].Reason == item.Reason {
		p.setRequests(&n.Inbox[at].Requests, nil)
		n.Inbox = slices.Delete(n.Inbox, at, at+1)
	}
	n.Inbox = slices.Insert(n.Inbox, at, append([]*work{item}, p.replayItems(v, n, replay.AfterRefresh, replay.Failed)...)...)
	p.awaitInbox(e, n)
	p.markDirty(v.Path)
}

package planner

import (
	"cmp"
	"encoding/json"
	"path"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

// refresh is a node's part in a full refresh that is unfinished.
//
// An extractor starts again without its cursor, and whichever of its runs next succeeds ends its part. Until then
// its loaders collect its pages. Each loader then gets all of them as one inbox item, which it publishes in one commit.
type refresh struct {
	// Request asked for it. It is empty for a loader that was not chosen, and that would otherwise take rows twice.
	Request string `json:"request,omitempty"`
	Force   bool   `json:"force,omitempty"`
	// Begun is set once a node that this one depends on has changed something. Until then the refresh ends with its request.
	Begun bool `json:"begun,omitempty"`

	// Generation is set once an extractor has stored a cursor or landed a page, so that a later run resumes.
	Generation uint64 `json:"generation,omitempty"`
	// OldCursor is put back if the extractor ends without having landed anything.
	OldCursor json.RawMessage `json:"old_cursor,omitempty"`
	Landed    bool            `json:"landed,omitempty"`

	// Pages are the inbox items that a loader has collected. No request waits for them.
	Pages []*work `json:"pages,omitempty"`
	// Keep is set if the pages may lack rows that the table has.
	Keep jobs.Keep `json:"keep,omitempty"`
}

func (p *Planner) setRefresh(script string, state *refresh) {
	if p.node(script).Refresh = state; state == nil {
		delete(p.refreshing, script)
	} else {
		p.refreshing[script] = true
	}
}

func (p *Planner) refreshOf(script string) *refresh {
	if n := p.Nodes[script]; n != nil {
		return n.Refresh
	}
	return nil
}

func (v *vertex) followsObjects() bool {
	return slices.ContainsFunc(v.Triggers, func(t assets.Asset) bool { return t.Kind == assets.Object })
}

func (v *vertex) hasVolume() bool {
	return slices.ContainsFunc(v.Writes, func(a assets.Asset) bool { return a.Kind == assets.Volume })
}

// extractors are the feeders that take no pages themselves.
func (v *vertex) extractors() []*vertex {
	return slices.DeleteFunc(v.feeders(), func(feeder *vertex) bool { return len(feeder.feeders()) > 0 })
}

// feeders are the scripts that may land a node's pages, directly or through one another.
func (v *vertex) feeders() (found []*vertex) {
	for queue := []*vertex{v}; len(queue) > 0; queue = queue[1:] {
		for _, producer := range queue[0].producers {
			if queue[0].followsObjects() && !producer.Managed && !slices.Contains(found, producer) {
				found, queue = append(found, producer), append(queue, producer)
			}
		}
	}
	return found
}

func (n *node) hasRefreshItem() bool {
	return slices.ContainsFunc(n.Inbox, func(w *work) bool { return w.FullRefresh })
}

// requestRefresh notes that a request refreshes a node, and reports whether the node needs a run of its own for that.
// One that has the pages of an earlier refresh does not, unless an extractor is to land them again.
func (p *Planner) requestRefresh(e *events.Requested, v *vertex) bool {
	n := p.node(v.Path)
	old := cmp.Or(n.Refresh, &refresh{})
	if (len(old.Pages) > 0 || n.hasRefreshItem()) && !slices.ContainsFunc(v.feeders(), func(f *vertex) bool { return requestsScript(e, f.Path) }) {
		old.Force = old.Force || e.Force
		return false
	}
	p.setRefresh(v.Path, &refresh{Request: e.ID, Force: e.Force, Begun: old.Begun, Pages: old.Pages})
	return true
}

// unfinishedAmong gives the first of some nodes whose full refresh has not ended, if any.
func (p *Planner) unfinishedAmong(vertices []*vertex, counts func(*vertex) bool) *vertex {
	for _, v := range vertices {
		if n := p.Nodes[v.Path]; n != nil && counts(v) && (n.Refresh != nil || n.hasRefreshItem()) {
			return v
		}
	}
	return nil
}

func (p *Planner) unfinishedFeeder(v *vertex) *vertex {
	return p.unfinishedAmong(v.feeders(), func(*vertex) bool { return true })
}

func (p *Planner) unfinishedAncestor(v *vertex) *vertex {
	return p.unfinishedAmong(p.graph.ranked[:v.rank], func(u *vertex) bool { return v.ancestors.Bit(u.rank) == 1 })
}

// refreshes reports whether some work is a full refresh: as it was asked for, or because its node's is left over from a request that has ended.
func (p *Planner) refreshes(v *vertex, n *node, w *work) bool {
	switch left := n.Refresh; {
	case w.FullRefresh:
		return true
	case left == nil || w.Version != nil || w.Independent || len(left.Pages) > 0:
		return false
	default:
		return left.Generation > 0 || p.Requests[left.Request] == nil && p.unfinishedAncestor(v) == nil
	}
}

// startRefresh sets up a run that has just been queued for a full refresh.
func (p *Planner) startRefresh(v *vertex, n *node, r *run, w *work) {
	if r.FullRefresh = true; n.Refresh != nil && w.Version == nil {
		r.Force = r.Force || n.Refresh.Force
	}
	if w.Version == nil {
		if r.Refresh = nil; v.Managed {
			p.setRefresh(v.Path, nil)
			r.Refresh = p.refreshBehindExtractor(v)
		} else if n.Refresh == nil {
			p.setRefresh(v.Path, &refresh{Force: r.Force}) // It is a retry by hand.
		}
	}
	r.HideCursor = !v.Managed && n.Refresh != nil && n.Refresh.Generation == 0
}

// refreshBehindExtractor guards a table that adds up what a staging table holds, where that may be only an extractor's latest rows.
func (p *Planner) refreshBehindExtractor(v *vertex) (guard *jobs.Refresh) {
	if v.Replaces {
		return nil
	}
	for queue, seen := []*vertex{v}, map[*vertex]bool{}; len(queue) > 0; queue = queue[1:] {
		for _, producer := range queue[0].producers {
			switch n := p.Nodes[producer.Path]; {
			case seen[producer] || n == nil:
			case producer.Replaces:
				seen[producer], queue = true, append(queue, producer)
			case !producer.Managed:
				keep := jobs.KeepRows
				if guard == nil && n.Cursor == nil && !producer.hasVolume() && !v.followsObjects() {
					keep = jobs.KeepUndeletedRows
				}
				guard = &jobs.Refresh{Keep: keep, Restarted: n.Cursor != nil || guard != nil && guard.Restarted}
				seen[producer] = true
			}
		}
	}
	return guard
}

// noteRefreshProgress is called before a run of a full refresh stores a cursor, or reports a write. Its refresh must then be finished.
func (p *Planner) noteRefreshProgress(r *run) {
	v, n := p.graph.vertices[r.Script], p.node(r.Script)
	if !r.FullRefresh || v == nil {
		return
	}
	if r.HideCursor && n.Refresh != nil {
		n.Refresh.Generation, n.Refresh.OldCursor = p.Position, n.Cursor
	}
	p.markBegun(v)
}

// markBegun keeps the refresh of all that follows from a node, and of the other extractors of the loaders among those.
func (p *Planner) markBegun(from *vertex) {
	for queue := append([]*vertex{from}, from.children...); len(queue) > 0; queue = queue[1:] {
		if v, state := queue[0], p.refreshOf(queue[0].Path); state != nil && !state.Begun {
			state.Begun, queue = true, slices.Concat(queue, v.children, v.feeders())
		}
	}
}

// refreshOfPages describes the pages that a run of a full refresh lands.
func (p *Planner) refreshOfPages(r *run) *jobs.Refresh {
	n := p.node(r.Script)
	if n.Refresh != nil {
		n.Refresh.Landed = true
	}
	if r.Refresh != nil {
		return r.Refresh
	}
	pages := &jobs.Refresh{Generation: cmp.Or(n.Refresh, &refresh{}).Generation, Restarted: n.Cursor != nil}
	// A script that has no cursor for the refresh to clear, or that has a volume, may have kept its place and landed only what is new.
	if v := p.graph.vertices[r.Script]; v == nil || v.hasVolume() {
		pages.Keep = jobs.KeepRows
	} else if !pages.Restarted {
		pages.Keep = jobs.KeepUndeletedRows
	}
	return pages
}

// collectPage keeps a landed version back for a loader's full refresh, and reports whether it has.
func (p *Planner) collectPage(r *run, v *vertex, item *work) bool {
	n := p.node(v.Path)
	item.Refresh = &jobs.Refresh{}
	if r.FullRefresh {
		item.Refresh = p.refreshOfPages(r)
	}
	switch producer := p.refreshOf(r.Script); {
	case r.FullRefresh && !v.Managed:
		// A script that passes pages on takes each in a run of its own, and those runs are its refresh.
		item.FullRefresh = true
		n.cancelOwnRefreshRun()
		return false
	case r.FullRefresh && n.Refresh == nil && item.Refresh.Restarted && !v.Replaces && !v.Mirrors:
		p.setRefresh(v.Path, &refresh{Keep: jobs.KeepRows})
	case r.FullRefresh && n.Refresh != nil:
	case v.Managed && n.Refresh != nil && len(n.Refresh.Pages) > 0 && r.Script != "" && (producer == nil || producer.Generation > 0):
		// It follows pages that have been collected.
	default:
		item.Refresh = nil
		return false
	}
	state := n.Refresh
	state.Pages = slices.DeleteFunc(state.Pages, func(page *work) bool {
		return page.Trigger.Producer == r.Script && page.Refresh.Generation < item.Refresh.Generation
	})
	if first := p.combinable(v, state.Pages, item); first != nil {
		first.With = append(first.With, *item.Version)
	} else {
		item.Requests, state.Pages = nil, append(state.Pages, item)
	}
	p.markBegun(v)
	return true
}

// cancelOwnRefreshRun leaves the node's refresh to an inbox item.
func (n *node) cancelOwnRefreshRun() {
	for _, pending := range n.PendingRuns {
		if pending.FullRefresh {
			pending.FullRefresh, pending.Force, pending.Reason = false, false, ""
		}
	}
}

// endRefresh ends the part of a script that is not managed, once a run of its full refresh has succeeded.
func (p *Planner) endRefresh(r *run, n *node) {
	state, v := n.Refresh, p.graph.vertices[r.Script]
	if state == nil || v == nil || v.Managed || !r.FullRefresh {
		return
	}
	p.setRefresh(v.Path, nil)
	if state.Landed || len(r.Produced) > 0 || r.Force || r.Version != nil {
		return
	}
	for _, loader := range v.subscribers {
		if !loader.followsObjects() {
			continue
		}
		// The loader's table still has the rows up to the old cursor.
		if n.Cursor = state.OldCursor; p.refreshOf(loader.Path) != nil {
			p.refreshOf(loader.Path).Keep = jobs.KeepRows
		}
	}
}

// awaitedFeeders gives, for each unfinished full refresh, the scripts that have yet to land pages for it. A refresh can pass to another node, and so is the key.
func (p *Planner) awaitedFeeders() map[*refresh][]string {
	awaited := map[*refresh][]string{}
	for _, v := range p.graph.ranked {
		if state := p.refreshOf(v.Path); state != nil {
			for _, feeder := range v.feeders() {
				if p.refreshOf(feeder.Path) != nil {
					awaited[state] = append(awaited[state], feeder.Path)
				}
			}
		}
	}
	return awaited
}

// keepAwaiting follows a change to the graph, after which a loader would otherwise publish the pages that it has so far.
// It gives back each edge from an awaited script. Where the rest cannot come, the loader refuses pages that lack keys of its table.
func (p *Planner) keepAwaiting(awaited map[*refresh][]string) {
	learned := false
	for _, v := range p.graph.ranked {
		state := p.refreshOf(v.Path)
		for _, script := range awaited[state] {
			switch feeder := p.graph.vertices[script]; {
			case feeder == nil || feeder.Managed || !v.followsObjects():
				state.Keep, state.Force = jobs.KeepRows, false
			case !slices.Contains(v.feeders(), feeder):
				p.LearnedEdges[script], learned = append(p.LearnedEdges[script], v.Path), true
			}
		}
	}
	if learned {
		p.rebuildGraph()
	}
}

// noteSuperseded remembers, once a table has been rebuilt from an extractor's pages, when the first of them landed in each of its globs.
func (p *Planner) noteSuperseded(r *run, n *node) {
	v := p.graph.vertices[r.Script]
	if v == nil || v.Replaces || len(r.Pages()) == 0 || r.Refresh.Keep == jobs.KeepInputs {
		return
	}
	first := map[assets.Asset]time.Time{}
	for _, page := range r.Pages() {
		for _, version := range append([]jobs.Version{page.Version}, page.With...) {
			if glob := v.triggerOf(version.Asset); glob.IsPattern() && !version.At.IsZero() {
				first[glob] = earliest(first[glob], version.At)
			}
		}
	}
	for glob, at := range first {
		ensureMap(&n.Superseded)
		n.Superseded[glob] = at
	}
}

// releasePages gives each loader whose extractors have all finished its pages. cause is the run that has ended, or stands for another event.
func (p *Planner) releasePages(cause *run) {
	for _, script := range sortedKeys(p.refreshing) {
		v, n := p.graph.vertices[script], p.Nodes[script]
		if v == nil || len(n.Refresh.Pages) == 0 || p.unfinishedFeeder(v) != nil {
			continue
		}
		item := p.refreshItem(v, n.Refresh)
		p.setRefresh(script, nil)
		p.addRequests(&item.Requests, p.requestsReaching(cause, script)...)
		n.cancelOwnRefreshRun()

		// The item takes the place of the versions that wait, even of one that has failed.
		if n.BlockedBy != nil && n.Inbox[0].batch() == nil {
			p.unblock(n, "a full refresh took its place")
		}
		taken := p.firstWaiting(n)
		var superseded []*work
		waiting := slices.DeleteFunc(n.Inbox[taken:], func(w *work) bool {
			if w.batch() == nil && w.Continues == nil {
				p.addRequests(&item.Requests, w.Requests...)
				p.setRequests(&w.Requests, nil)
				superseded = append(superseded, w)
			}
			return w.batch() == nil && w.Continues == nil
		})
		if item.Refresh.Keep != "" {
			item.Fallback = append(superseded, item.Fallback...)
		}
		if n.Inbox = append(append(n.Inbox[:taken], waiting...), item); n.BlockedBy != nil {
			p.setRequests(&item.Requests, nil)
		}
		p.markDirty(script)
	}
}

// refreshItem makes one inbox item of a loader's pages.
func (p *Planner) refreshItem(v *vertex, state *refresh) *work {
	last, whole := state.Pages[len(state.Pages)-1], &jobs.Refresh{Keep: state.Keep}
	item := p.newWork(work{Since: p.Position, Root: p.Position, OrderingKey: last.OrderingKey, Inputs: last.Inputs})
	for _, page := range state.Pages {
		if v.Replaces {
			whole.Pages = slices.DeleteFunc(whole.Pages, func(earlier jobs.Page) bool { return v.orderingKey(earlier.Partition) == page.OrderingKey })
		}
		whole.Pages, item.Root = append(whole.Pages, page.Page()), min(item.Root, page.Root)
		whole.Restarted, whole.Keep = whole.Restarted || page.Refresh.Restarted, cmp.Or(whole.Keep, page.Refresh.Keep)
		addPartitions(&item.Inputs, page.Partitions)
	}
	// The rows that one extractor gives again say nothing of another's cursor.
	if whole.Keep == jobs.KeepUndeletedRows && len(v.extractors()) > 1 {
		whole.Keep = jobs.KeepRows
	}
	// A replace loses nothing that its next run would have kept.
	if v.Replaces {
		whole.Keep = ""
	}
	if whole.Keep != "" && !whole.Restarted {
		for _, page := range state.Pages {
			page.Refresh = nil
			item.Fallback = append(item.Fallback, p.newWork(*page))
		}
	}
	item.Partition, item.FullRefresh, item.Force, item.Refresh = last.Partition, true, state.Force, whole
	return item
}

// leaveToRefresh drops the first inbox item, which has failed, if a full refresh behind it lands its rows again. It reports whether one does.
func (p *Planner) leaveToRefresh(n *node) bool {
	head := n.Inbox[0]
	i := slices.IndexFunc(n.Inbox[1:], func(w *work) bool { return len(w.Pages()) > 0 && w.Refresh.Keep != jobs.KeepInputs })
	if i < 0 || head.batch() != nil {
		return false
	}
	if later := n.Inbox[1+i]; later.Refresh.Keep != "" {
		later.Fallback = slices.Insert(later.Fallback, 0, head)
	}
	p.dropItem(n)
	return true
}

// skipItem drops the first inbox item. If that is a full refresh, what would have been loaded without it takes its place.
func (p *Planner) skipItem(n *node) {
	fallback := n.Inbox[0].Fallback
	p.dropItem(n)
	n.Inbox = slices.Concat(fallback, n.Inbox)
}

// wasRefused reports whether a run found that its inputs lack rows of the table, and that they repeat none, so that they can be loaded as usual.
func (r *run) wasRefused() bool {
	return r.Refresh != nil && r.Refresh.Keep != "" && !r.Refresh.Restarted && r.Status == jobs.StatusFailed && r.Failure != nil && r.Failure.Code == diagnostic.Refused
}

// refuseRefresh gives up a loader's full refresh. Whoever asked may yet force it, so an extractor's pages are not loaded in its place until the node is next due.
func (p *Planner) refuseRefresh(r *run, n *node) {
	if r.Version == nil {
		// The extractor's next run would overwrite the staged rows, so they cannot wait.
		p.requeueChange(n, work{Since: p.Position, Root: r.Root, OrderingKey: r.OrderingKey})
		if pending := n.findPending(r.OrderingKey, (*work).isOnlyChange); pending != nil {
			p.addRequests(&pending.Requests, r.Requests...)
		}
		return
	}
	if p.skipItem(n); r.Refresh.Keep == jobs.KeepInputs {
		return
	}
	p.withdrawRequest(n, func(w *work) bool { return w.Owner != "" && !w.Independent })
	for _, w := range n.waiting() {
		if !w.Independent {
			p.setRequests(&w.Requests, nil)
		}
	}
	n.Suspended = len(n.Inbox) > 0
}

// checkSkip refuses to skip a full refresh whose extractor has moved its cursor past rows that only those pages have.
func checkSkip(script string, item *work) error {
	if len(item.Pages()) > 0 && item.Refresh.Restarted && item.Refresh.Keep == "" {
		return diagnostic.Refused.Errorf("this run is a full refresh of %s, and skipping it would lose the new rows in its %d pages", script, len(item.Pages())).
			WithFixf("correct the script and retry the run, or correct the source and run %s", diagnostic.FullRefresh.On(path.Dir(script)))
	}
	return nil
}

// abandonRefreshes forgets each refresh whose request has ended before anything was changed.
func (p *Planner) abandonRefreshes() {
	for _, script := range sortedKeys(p.refreshing) {
		v, n := p.graph.vertices[script], p.Nodes[script]
		// A run that outlives its request may have committed, or may yet.
		if v != nil && p.Requests[n.Refresh.Request] == nil && slices.ContainsFunc(p.runsOf(n), func(r *run) bool { return r.FullRefresh }) {
			p.markBegun(v)
		}
	}
	for _, r := range p.Runs {
		if v := p.graph.vertices[r.Script]; v != nil && v.Managed && r.FullRefresh && r.Unreported {
			p.markBegun(v)
		}
	}
	for script := range p.refreshing {
		// Only the partition that was asked for may rebuild a partitioned table.
		v, state := p.graph.vertices[script], p.Nodes[script].Refresh
		onePartition := v != nil && v.Managed && v.Partitioned != nil && !v.followsObjects()
		if p.Requests[state.Request] == nil && (!state.Begun || onePartition) {
			p.setRefresh(script, nil)
		}
	}
}

// allInputs lists what some work, and any work that it stands for, would load.
func (w *work) allInputs() []jobs.Inputs {
	inputs := []jobs.Inputs{w.Inputs}
	for _, other := range w.Fallback {
		inputs = append(inputs, other.allInputs()...)
	}
	return inputs
}

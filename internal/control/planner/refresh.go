package planner

import (
	"cmp"
	"encoding/json"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/pkg/assets"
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

	// FirstPage is when the extractor wrote the first version that it has landed since.
	FirstPage time.Time `json:"first_page,omitzero"`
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
			r.Refresh = p.refreshBehindExtractor(v, r)
		} else if n.Refresh == nil {
			p.setRefresh(v.Path, &refresh{Force: r.Force}) // It is a retry by hand.
		}
	}
	r.HideCursor = !v.Managed && n.Refresh != nil && n.Refresh.Generation == 0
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
	p.supersedePages(v, state, events.Superseded{Before: state.FirstPage})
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

// readsAllThatWaits reports whether a loader's own full refresh finds in its globs each object that waits in its inbox.
// It can then go first, since the table may refuse those objects until it has been rebuilt.
func (p *Planner) readsAllThatWaits(v *vertex, n *node) bool {
	seen := map[assets.Asset]bool{}
	for _, item := range n.Inbox {
		for _, version := range append([]jobs.Version{*item.Version}, item.With...) {
			if version.ByScript() || seen[version.Asset] || item.FullRefresh {
				return false
			}
			seen[version.Asset] = true
		}
	}
	return len(seen) > 0 && v.LoadsOnlyGlobs && v.Partitioned == nil && len(v.feeders()) == 0 && p.loading(n) == nil
}

// refreshFromLatest rebuilds a table that has loaded no kept version of its key: from the first that waits, or else from the object as it is.
func (p *Planner) refreshFromLatest(e *events.Requested, v *vertex, wanted events.RequestedNode) {
	if n := p.node(v.Path); len(n.Inbox) > 0 && len(n.Inbox[0].Pages()) == 0 {
		p.replay(e, v, &events.Replay{Inputs: []jobs.Inputs{n.Inbox[0].Inputs}})
	} else {
		p.requestNode(e, v, wanted)
	}
}

package planner

import (
	"cmp"
	"path"
	"slices"
	"time"

	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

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
	case r.FullRefresh && n.Refresh == nil && item.Refresh.Restarted && (!v.Replaces || v.Partitioned == nil && v.triggerOf(item.Version.Asset).IsPattern()) && !v.Mirrors:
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
	hidesPages := false
	for _, page := range state.Pages {
		if v.Replaces {
			hidesPages = hidesPages || page.Refresh.Keep == jobs.KeepUndeletedRows && v.Partitioned == nil && v.triggerOf(page.Version.Asset).IsPattern()
			whole.Pages = slices.DeleteFunc(whole.Pages, func(earlier jobs.Page) bool { return v.orderingKey(earlier.Partition) == page.OrderingKey })
		}
		whole.Pages, item.Root = append(whole.Pages, page.Page()), min(item.Root, page.Root)
		// A merge is not harmed by rows that come again.
		whole.Restarted = whole.Restarted || page.Refresh.Restarted && !v.Merges
		if whole.Keep != jobs.KeepRows {
			whole.Keep = cmp.Or(page.Refresh.Keep, whole.Keep)
		}
		addPartitions(&item.Inputs, page.Partitions)
	}
	// A replace loses nothing that its next run would have kept, unless its glob leaves out the earlier pages from here on.
	if hidesPages {
		whole.Keep = jobs.KeepUndeletedRows
	} else if v.Replaces {
		whole.Keep = ""
	}
	// The rows that one extractor gives again say nothing of another's cursor.
	if whole.Keep == jobs.KeepUndeletedRows && len(v.extractors()) > 1 {
		whole.Keep = jobs.KeepRows
	}
	// A table that lacks files cannot be read.
	if whole.Keep == jobs.KeepUndeletedRows && LacksFiles(p.Losses[v.Target]) {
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
// Only one that was refused can be given up, since its source may never give the table's rows again.
func checkSkip(script string, item *work, failure *jobs.Failure) error {
	if len(item.Pages()) > 0 && item.Refresh.Restarted && (failure == nil || failure.Code != diagnostic.Refused) {
		return diagnostic.Refused.Errorf("this run is a full refresh of %s, and skipping it would lose the new rows in its %d pages", script, len(item.Pages())).
			WithFixf("correct the script and retry the run, or correct the source and run %s", diagnostic.FullRefresh.On(path.Dir(script)))
	}
	return nil
}

// allInputs lists what some work, and any work that it stands for, would load.
func (w *work) allInputs() []jobs.Inputs {
	inputs := []jobs.Inputs{w.Inputs}
	for _, other := range w.Fallback {
		inputs = append(inputs, other.allInputs()...)
	}
	return inputs
}

package planner

import (
	"fmt"
	"slices"

	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/status"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
)

// handOver gives a table's loader, if it has one again, what was kept and it can take, in the order in which that came.
func (p *Planner) handOver(table assets.Asset) {
	k, kept := p.Kept[table], p.node(table.String())
	loader := loaderIn(p.Plan, table, k.Loader.Path)
	if loader == nil || loader.Broken {
		return
	}
	v, n := p.graph.vertices[loader.Path], p.node(loader.Path)
	if holder := p.graph.vertices[table.String()]; !holder.isPartitionedAs(v) {
		holder.Partitioned, k.Loader.Partitioned = v.Partitioned, v.Partitioned
		p.repartition(holder)
	}
	takes := func(w *work) bool { return canTake(p.Plan, loader, k, w) }
	var items, webhooks []*work
	kept.Inbox = slices.DeleteFunc(kept.Inbox, func(w *work) bool {
		if takes(w) {
			items = append(items, w)
		}
		return takes(w)
	})
	n.GivenSince = n.givenSince(v.Triggers)
	n.addGiven(kept.GivenSince)
	if p.mergeIntoInbox(n, items); kept.Refresh != nil {
		n.Refresh, kept.Refresh = kept.Refresh, nil
	}
	kept.PendingRuns = slices.DeleteFunc(kept.PendingRuns, func(w *work) bool {
		switch {
		case !takes(w):
			// A change to a table that the loader neither follows nor reads is of no use to it.
			return w.Call == nil && !missesInput(loader, w.Trigger.Asset)
		case w.Call == nil:
			p.addChange(v.Path, w)
			n.Suspended = false
		default:
			webhooks = append(webhooks, w)
		}
		return true
	})
	p.mergeWebhooks(v, n, webhooks)
	p.markDirty(v.Path)

	incomplete := []assets.Asset{table}
	if table.IsForEachTable() {
		incomplete = slices.DeleteFunc(slices.Clone(v.Writes), func(own assets.Asset) bool { return !table.MayName(own) })
	}
	for _, own := range incomplete {
		if k.Missed > 0 {
			p.blockTable(own, fmt.Sprintf("%d inputs came while it had no loader, and were more than is kept", k.Missed))
		}
	}
	k.Loader.Path, k.Unloaded, k.TriggerFiles, k.Missed = loader.Path, false, nil, 0
	k.Loader.Triggers = slices.DeleteFunc(slices.Clone(k.Loader.Triggers), func(t assets.Asset) bool { return !missesInput(loader, t) })
	if len(k.Loader.Triggers)+len(kept.waiting()) == 0 {
		delete(p.Kept, table)
		delete(p.Nodes, table.String())
	}
}

// missesInput reports whether a loader has stopped following an input without taking up another in its place.
func missesInput(loader *events.Node, input assets.Asset) bool {
	return !follows(loader, input) && (slices.ContainsFunc(loader.Reads, input.Overlaps) || len(loader.Triggers) == 0 && !loader.NeedsEvent)
}

// canTake reports whether a plan's loader is one for a piece of kept work.
func canTake(plan events.Plan, loader *events.Node, k *keptTable, w *work) bool {
	switch {
	case w.Call != nil || w.batch() != nil:
		return loader.Path == k.Loader.Path || loader.NeedsEvent || loader.ReadsBatches ||
			slices.ContainsFunc(plan.TriggerFiles, func(f events.TriggerFile) bool { return f.Script == loader.Path })
	case w.Version != nil:
		return subscribes(*loader, w.Version.Asset)
	}
	return subscribes(*loader, w.Trigger.Asset)
}

// holdsInputOf gives a test of whether some work is for a version or a batch that the items have.
func holdsInputOf(items []*work) func(*work) bool {
	type input struct {
		asset assets.Asset
		stamp string
	}
	held := map[input]bool{}
	for _, w := range items {
		for _, version := range append([]jobs.Version{*w.Version}, w.With...) {
			held[input{version.Asset, version.Stamp}] = true
		}
	}
	return func(w *work) bool { return w.Version != nil && held[input{w.Version.Asset, w.Version.Stamp}] }
}

// mergeIntoInbox adds kept items to an inbox, in place of those that the script was given of the same inputs.
func (p *Planner) mergeIntoInbox(n *node, items []*work) {
	if len(items) == 0 {
		return
	}
	repeated := holdsInputOf(items)
	p.unblock(n, handedOverNote)
	if r := p.loading(n); r != nil && repeated(n.Inbox[0]) {
		// This run may not be the loader's, so its end must not use the input up.
		r.Item, r.Version, r.With, r.Call, r.Retry, r.Missed = 0, nil, nil, nil, nil, assets.Asset{}
		if r.Status != jobs.StatusRunning {
			p.cancel(r)
		}
	}
	loading := p.firstWaiting(n)
	// Each list keeps its own order, in which a replayed input comes before others that fell due earlier.
	var waiting []*work
	for _, own := range p.withoutWork(n.Inbox[loading:], repeated) {
		for len(items) > 0 && items[0].Since <= own.Since {
			waiting, items = append(waiting, items[0]), items[1:]
		}
		waiting = append(waiting, own)
	}
	waiting = append(waiting, items...)
	n.Inbox, n.AwaitingInputs, n.Suspended = append(n.Inbox[:loading], waiting...), p.withoutWork(n.AwaitingInputs, repeated), false
}

// KeptInputs describes what is kept for each table, and which of that a loader in the plan would take.
func (p *Planner) KeptInputs(plan events.Plan, r events.Renames) (all []status.Kept) {
	for _, table := range p.keptTables() {
		k := *p.Kept[table]
		k.Loader.Path = r.Script(k.Loader.Path)
		s := status.Kept{Table: table, Script: k.Loader.Path, Missed: k.Missed, Snapshot: k.Snapshot}
		loader := loaderIn(plan, table, k.Loader.Path)
		if s.HasLoader = loader != nil; s.HasLoader {
			s.Script = loader.Path
		}
		for _, w := range p.Nodes[table.String()].waiting() {
			switch {
			case loader != nil && canTake(plan, loader, &k, w):
				s.Due++
			case w.Version != nil || w.Call != nil:
				s.Inputs++
			}
		}
		s.Retargeted = slices.ContainsFunc(plan.Nodes, func(n events.Node) bool { return n.Path == k.Loader.Path && n.Managed && n.Target != table })
		all = append(all, s)
	}
	return all
}

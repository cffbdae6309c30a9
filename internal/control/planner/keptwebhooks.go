package planner

import (
	"cmp"
	"slices"
	"time"

	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
)

// webhookAgain is the work that runs a webhook under its own run id, which its receipt names.
func (p *Planner) webhookAgain(r jobs.Run, orderingKey string) *work {
	r.Requests = nil
	return p.newWork(work{Since: p.Position, Root: r.Cascade, OrderingKey: orderingKey, Reason: r.Reason, Independent: true, Inputs: r.Inputs, Continues: &r})
}

// missedTable is the table that a run of the script would have loaded, had the script not errors, or lost its materialize line.
func (p *Planner) missedTable(v *vertex) assets.Asset {
	if v.Broken && v.Managed {
		return v.Target
	}
	for _, table := range p.keptTables() {
		if k := p.Kept[table]; k.Unloaded && k.Loader.Path == v.Path {
			return table
		}
	}
	return assets.Asset{}
}

// keepWebhook keeps an ended run's webhook for the table that missed it, or hands it to the loader that has come meanwhile.
func (p *Planner) keepWebhook(r *run) {
	table := r.Missed
	// One that an edit has refused waits in its script's inbox instead.
	if table == (assets.Asset{}) || r.Cancelling || r.Version != nil || hasTableConflict(&r.Run) {
		return
	}
	loader := loaderIn(p.Plan, table, r.Script)
	if loader == nil && p.Kept[table] == nil {
		return
	}
	if p.Kept[table] == nil {
		last := *loader
		last.Triggers = nil
		p.keepFor(table, last)
		p.rebuildGraph()
	}
	kept := p.node(table.String())
	kept.PendingRuns = slices.DeleteFunc(kept.PendingRuns, func(w *work) bool { return w.Continues != nil && w.Continues.ID == r.ID })
	kept.PendingRuns = append(kept.PendingRuns, p.webhookAgain(r.Run, ""))
	if p.markDirty(table.String()); loader != nil && !loader.Broken {
		p.handOver(table)
		p.rebuildGraph()
	}
}

// mergeWebhooks queues kept webhooks for a loader, ahead of those that came after them.
func (p *Planner) mergeWebhooks(v *vertex, n *node, webhooks []*work) {
	waiting := set{}
	for _, w := range n.PendingRuns {
		if w.Call != nil && w.Continues != nil {
			waiting[w.Continues.ID] = true
		}
	}
	for _, w := range webhooks {
		// One that is being retried by hand is loaded by that run, or kept again when it ends.
		if again := w.Continues; p.Runs[again.ID] == nil && !waiting[again.ID] {
			again.Script, again.Status, again.Note, again.Failure, again.Result, again.FinishedAt = v.Path, jobs.StatusQueued, "it was kept for its table", nil, nil, time.Time{}
			p.record(again)
			n.PendingRuns = append(n.PendingRuns, w)
		}
	}
	var places []int
	var all []*work
	for i, w := range n.PendingRuns {
		if w.Call != nil && w.Continues != nil {
			places, all = append(places, i), append(all, w)
		}
	}
	slices.SortStableFunc(all, func(a, b *work) int { return cmp.Compare(a.Continues.Cascade, b.Continues.Cascade) })
	for i, w := range all {
		// A script that is not managed runs webhooks side by side. A loader takes them one at a time.
		if n.PendingRuns[places[i]] = w; v.Managed {
			causes := w.Partitions
			if w.Partition == "" && v.Partitioned != nil {
				causes = v.partitionsFromArgs(w.Args, w.Continues.QueuedAt)
			}
			*w = *v.splitByPartition(*w, causes, p.now)[0]
		}
	}
}

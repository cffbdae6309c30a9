package planner

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

const redoReason = "the catalog lost its commit"

// ErrCommittedSince refuses a list of lost commits that may lack the latest ones.
var ErrCommittedSince = diagnostic.CommittedSince.New("a script has committed since the catalog was compared")

// recoverCommits queues again the runs whose commits a catalog has lost, in their order and before all later work.
// It blocks each table whose rows that cannot restore. through is the log position of the comparison.
func (p *Planner) recoverCommits(lake string, e *events.CatalogLoss, through uint64) error {
	affected := set{}
	for _, commit := range e.Commits {
		if n := p.Nodes[commit.Script]; n != nil && n.LastEnded > through {
			return ErrCommittedSince
		}
		affected[commit.Script] = true
	}
	if slices.ContainsFunc(p.Lakes[lake].Reported, func(c events.Commit) bool { return c.Position > through && affected[c.Script] }) {
		return ErrCommittedSince
	}
	redo, taken := map[string][]jobs.Run{}, set{}
	for _, commit := range e.Commits {
		old, known := e.Runs[commit.Snapshot.Run]
		if unfinished := p.Runs[commit.Snapshot.Run]; !known && unfinished != nil {
			old, known = unfinished.Run, true
		}
		v := p.graph.vertices[commit.Script]
		cause := ""
		switch {
		case commit.Snapshot.ID == 0 && old.Version == nil && (v == nil || !v.Managed):
			continue // Only a managed table's webhook can have been loaded by another run's commit.
		case commit.Script == "" || !known:
			cause = "which was made by hand"
		case v == nil:
			cause = "whose script is gone"
		case !v.canRedo(old):
			cause = "whose input was not kept"
		case old.NewTable && !v.Replaces && slices.Contains(e.Tables, commit.Table) && v.writes(commit.Table):
			cause = "and the drop of the table before it"
		case !taken[old.ID]:
			taken[old.ID] = true
			redo[v.Path] = append(redo[v.Path], old)
		}
		if cause != "" {
			p.rebuildOrBlock(commit.Table, redo, fmt.Sprintf("the catalog lost the commit of run %.8s, %s", commit.Snapshot.Run, cause))
		}
		p.blockCopiesInOtherLakes(commit)
	}
	for table := range p.graph.writers {
		if e.BeyondJournal && lakeOf(table) == lake {
			p.rebuildOrBlock(table, redo, "the catalog went back further than the runs that are kept")
		}
	}
	for _, script := range sortedKeys(redo) {
		p.redo(p.graph.vertices[script], redo[script])
	}
	// The catalog will reuse these snapshot ids.
	maps.DeleteFunc(p.Snapshots, func(table assets.Asset, _ int64) bool { return lakeOf(table) == lake })
	return nil
}

// blockCopiesInOtherLakes blocks the append tables of other lakes that may have copied a lost
// commit's rows, since they would append them again when the commit is redone.
func (p *Planner) blockCopiesInOtherLakes(lost events.Commit) {
	for _, v := range p.graph.ranked {
		n := p.Nodes[v.Path]
		if n == nil || n.LastEnded < lost.Position || v.Replaces || v.Merges || !slices.Contains(v.Reads, lost.Table) {
			continue
		}
		for _, table := range v.Writes {
			if table.Kind == assets.Lake && lakeOf(table) != lakeOf(lost.Table) {
				p.blockTable(table, fmt.Sprintf("it has read a commit to %s that the catalog has since lost", lost.Table))
			}
		}
	}
}

// makesWholeTable reports whether any one run of the script gives all of its table.
func (v *vertex) makesWholeTable() bool { return v.Replaces && v.Partitioned == nil && !v.NeedsEvent }

// canRedo reports whether running the script again restores what an earlier run wrote.
func (v *vertex) canRedo(old jobs.Run) bool {
	switch {
	case v.Replaces, old.Version != nil, old.Call != nil, v.NeedsEvent && len(old.Args) > 0:
		return true
	case !v.Versioned || v.Stateful:
		return false
	}
	// Changes to a triggering table may be coalesced into one run anyway, and a merge of tables depends on no earlier run.
	onlyTables := !slices.ContainsFunc(v.Reads, func(a assets.Asset) bool { return a.Kind != assets.Lake })
	return onlyTables && (v.Merges || old.Trigger != nil && old.Trigger.Asset.Kind == assets.Lake)
}

// rebuildOrBlock adds to redo a run that rebuilds the whole table, if its script can, and otherwise blocks the table.
func (p *Planner) rebuildOrBlock(table assets.Asset, redo map[string][]jobs.Run, why string) {
	for _, v := range p.graph.writers[table] {
		if v.makesWholeTable() {
			redo[v.Path] = append(redo[v.Path], jobs.Run{})
			return
		}
	}
	p.blockTable(table, why)
}

// itemKey identifies an inbox item.
type itemKey struct{ stamp, partition string }

func (p *Planner) redo(v *vertex, runs []jobs.Run) {
	n := p.node(v.Path)
	for _, r := range p.runsOf(n) {
		p.returnToWork(v, n, r)
	}
	p.unblock(n, handedOverNote)
	root := p.Position
	waiting, continued := map[itemKey]*work{}, set{}
	for _, w := range n.waiting() {
		if root = min(root, w.Root); w.Version != nil {
			waiting[itemKey{w.Version.Stamp, w.Partition}] = w
		}
		if w.Continues != nil {
			continued[w.Continues.ID] = true
		}
	}
	var items, pendingRuns []*work
	for _, old := range runs {
		again := work{Since: p.Position, Root: root, OrderingKey: v.orderingKey(old.Partition), Reason: redoReason, Inputs: old.Inputs}
		again.Trigger, again.Parent, again.Schedule = nil, "", ""
		switch {
		case old.Version != nil:
			items = append(items, p.redoItems(again, waiting)...)
		case continued[old.ID]:
		case old.Call != nil:
			// A webhook's receipt names its run, so it keeps its id.
			old.Status, old.Note, old.Failure, old.Requests, old.FinishedAt = jobs.StatusQueued, redoReason, nil, nil, time.Time{}
			again.Independent, again.Continues = true, &old
			p.record(&old)
			pendingRuns = append(pendingRuns, p.newWork(again))
		case v.NeedsEvent:
			again.Independent = true
			pendingRuns = append(pendingRuns, p.newWork(again))
		default:
			// Such a run reads its inputs as they are now, so one for each partition is enough.
			pendingRuns = slices.DeleteFunc(pendingRuns, func(w *work) bool {
				coalesces := !w.Independent && w.OrderingKey == again.OrderingKey
				again.FullRefresh = again.FullRefresh || coalesces && w.FullRefresh
				return coalesces
			})
			pendingRuns = append(pendingRuns, p.newWork(again))
		}
	}
	n.Inbox, n.PendingRuns, n.Suspended = append(items, n.Inbox...), append(pendingRuns, n.PendingRuns...), false
	p.markDirty(v.Path)
}

// redoItems gives an inbox item for a lost run's version, or for each of its batches, from the first record.
func (p *Planner) redoItems(again work, waiting map[itemKey]*work) (items []*work) {
	versions := again.Batches()
	if versions == nil {
		versions = []jobs.Version{*again.Version}
	} else {
		again.With = nil
	}
	for _, version := range versions {
		if b := version.Batch; b != nil && !b.Only {
			version.Batch = &jobs.Batch{Batch: b.Batch, Kind: b.Kind, Uploads: b.Uploads}
		}
		key := itemKey{version.Stamp, again.Partition}
		if same := waiting[key]; same != nil {
			same.Version = &version
			continue
		}
		again.Version = &version
		waiting[key] = p.newWork(again)
		items, again.FullRefresh = append(items, waiting[key]), false
	}
	return items
}

// returnToWork turns an unfinished run back into waiting work, so that the lost commits are redone first. If its attempt
// came after a lost commit it can no longer commit. Otherwise it may, and the next attempt then finds its receipt.
func (p *Planner) returnToWork(v *vertex, n *node, r *run) {
	if r.Status == jobs.StatusRunning && r.Ended == "" {
		p.effects.Stops = append(p.effects.Stops, r.attempt())
	}
	if r.Cancelling {
		_ = p.runEnded(&events.RunEnded{Run: r.ID, Status: jobs.StatusCancelled}) // The run is unfinished, so this cannot be refused.
		return
	}
	p.cancelChildren(r)
	r.Status, r.Note = jobs.StatusQueued, "waits for the commits that the catalog lost"
	p.record(&r.Run)
	old := r.Run
	old.Requests = nil
	again := p.newWork(work{Since: p.Position, Root: r.Root, OrderingKey: r.OrderingKey, Backfill: r.Backfill, Independent: r.Call != nil || r.Parent != "", Inputs: r.Inputs})
	if r.Item != 0 {
		again = n.Inbox[0]
	} else {
		n.PendingRuns = slices.Insert(n.PendingRuns, 0, again)
	}
	again.Reason, again.Continues = r.Reason, &old
	p.addRequests(&again.Requests, r.Requests...)
	p.setRequests(&r.Requests, nil)
	delete(p.Runs, r.ID)
	delete(p.undecided, r.ID)
	delete(n.Active, r.OrderingKey)
	p.releaseLimits(v, r)
}

// recovering counts a node's work and runs that redo lost commits.
func (p *Planner) recovering(n *node) (count int) {
	if n == nil {
		return 0
	}
	for _, w := range n.waiting() {
		if w.Reason == redoReason {
			count++
		}
	}
	for _, r := range p.runsOf(n) {
		if r.Reason == redoReason && r.Item == 0 {
			count++
		}
	}
	return count
}

package planner

import (
	"maps"
	"slices"

	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

// intervened remembers a table that has lost rows which its stream will not send again, since later batches do not bring them back.
func (p *Planner) intervened(e events.Intervention) {
	if e.RenamedTo != (assets.Asset{}) {
		p.tableRenamed(e.Table, e.RenamedTo)
		return
	}
	if earlier, behind := p.Behind[e.Table]; behind && e.RestoredTo >= earlier.Snapshot {
		return
	}
	// A restore to before an earlier intervention undoes that.
	delete(p.Behind, e.Table)
	if e.FirstRun != "" && p.isStreamed(e.Table) {
		p.Behind[e.Table] = e
	}
}

// isStreamed reports whether a stream feeds a table's loader, or fed the one that it has lost.
func (p *Planner) isStreamed(table assets.Asset) bool {
	for name, k := range p.Kept {
		if (name == table || name.MayName(table)) && k.Unloaded && k.Loader.Streamed {
			return true
		}
	}
	return slices.ContainsFunc(p.graph.writers[table], func(v *vertex) bool { return v.Managed && v.Streamed })
}

// tableRenamed moves what is known of a table to its new name, and lets the inputs that waited for the rename load.
func (p *Planner) tableRenamed(from, to assets.Asset) {
	if e, behind := p.Behind[from]; behind {
		e.Table = to
		p.Behind[to] = e
		delete(p.Behind, from)
	}
	if loss := p.Losses[from]; loss != "" {
		p.blockTable(to, loss)
		delete(p.Losses, from)
	}
	p.moveKept(from, to)
	for _, v := range p.graph.writers[to] {
		if n := p.Nodes[v.Path]; n != nil && n.BlockedBy != nil && hasTableConflict(n.BlockedBy) {
			p.unblock(n, handedOverNote)
			p.markDirty(v.Path)
		}
	}
}

func hasTableConflict(r *jobs.Run) bool {
	return r.Status == jobs.StatusFailed && r.Failure != nil && r.Failure.Code == diagnostic.TableConflict
}

// noteCaughtUp forgets that a script's table was behind, once a run has made all of it.
func (p *Planner) noteCaughtUp(v *vertex, r *run) {
	copied := r.Version != nil && r.Version.Batch != nil && r.Version.Batch.Whole
	switch {
	case r.Status != jobs.StatusSucceeded:
	case v.Target.IsForEachTable():
		p.noteCopies(v, r)
	case r.FullRefresh || copied || v.Replaces && v.Partitioned == nil:
		maps.DeleteFunc(p.Behind, func(table assets.Asset, _ events.Intervention) bool { return v.writes(table) })
	}
}

func (p *Planner) lossAccepted(e *events.LossAccepted) {
	if delete(p.Behind, e.Table); !e.Reloaded {
		delete(p.Losses, e.Table)
	}
}

// Rereading lists the losses of the tables whose trigger has been resynced, and so may be sending their rows again.
// An emptied table is left out: it still has its positions, and so skips those rows.
func (p *Planner) Rereading() (losses []events.Intervention) {
	for _, table := range slices.SortedFunc(maps.Keys(p.Behind), assets.Compare) {
		if !p.Behind[table].Emptied && slices.ContainsFunc(p.Plan.TriggerFiles, func(file events.TriggerFile) bool {
			v := p.graph.vertices[file.Script]
			return v != nil && v.writes(table) && p.Sources[file.Source].Resyncs[file.Name] > 0
		}) {
			losses = append(losses, p.Behind[table])
		}
	}
	return losses
}

// behind gives the intervention that left a script's table behind its stream, or nil.
func (p *Planner) behind(v *vertex) *events.Intervention {
	for _, table := range v.sharedWrites() {
		if e, behind := p.Behind[table]; behind && v.Streamed {
			return &e
		}
	}
	return nil
}

// keepRefusedWebhook puts a webhook that an edit kept from its table in the inbox, where it waits until the edit is mended.
func (p *Planner) keepRefusedWebhook(r *run, n *node) {
	inputs := r.Inputs
	inputs.Version = &jobs.Version{Stamp: r.ID, Batch: r.Call}
	n.Inbox = append(n.Inbox, p.newWork(work{Since: p.Position, Root: r.Root, OrderingKey: r.OrderingKey, Inputs: inputs}))
	r.Note = "its request waits in the inbox of " + r.Script
}

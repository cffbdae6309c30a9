package planner

import (
	"slices"

	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
	"github.com/millrace/millrace/pkg/triggers"
)

// One run takes at most this much of an inbox.
const (
	maxGroupBatches = 100
	maxGroupBytes   = 64 << 20
	// eachTableFactor raises both for a script that writes each of its trigger's tables, since every run has a cost for each.
	eachTableFactor = 4
)

func (w *work) batch() *jobs.Batch {
	if w.Version == nil {
		return nil
	}
	return w.Version.Batch
}

// enqueueBatch puts a batch in its script's inbox, even if the script has been removed.
func (p *Planner) enqueueBatch(delivery events.Delivery) {
	n, v := p.node(delivery.Script), p.graph.vertices[delivery.Script]
	item := work{Since: p.Position, Root: p.Position, Inputs: jobs.Inputs{Version: &jobs.Version{Stamp: delivery.Stamp, Batch: &delivery.Batch}}}
	if v != nil {
		// The first piece is the present period. A lookback would load the records several times.
		item = *v.splitByPartition(item, nil, p.now)[0]
		// A full copy of the source replaces earlier batches. An SCD type 2 table still needs them, unless one blocks its inbox.
		if delivery.Batch.Whole && (v.Merges || n.BlockedBy != nil) {
			p.dropBefore(n, delivery.Batch.Trigger)
		}
	}
	n.promoteInbox()
	n.Inbox, n.Suspended = append(n.Inbox, p.newWork(item)), false
	p.markDirty(delivery.Script)
}

// dropBefore drops a trigger's waiting batches, before a full copy of its source is queued.
func (p *Planner) dropBefore(n *node, file string) {
	if n.BlockedBy != nil && n.BlockedBy.TriggerFile() == file {
		p.unblock(n, "a new copy of the source took its place")
	}
	taken := p.firstWaiting(n)
	n.Inbox = append(n.Inbox[:taken], slices.DeleteFunc(n.Inbox[taken:], func(w *work) bool {
		needless := w.TriggerFile() == file && w.Continues == nil
		if needless {
			p.setRequests(&w.Requests, nil)
		}
		return needless
	})...)
}

// groupBatches adds to a new run the following batches that it can read together with its first.
// A retried run gets none, because its earlier receipt would make them look loaded.
func (p *Planner) groupBatches(v *vertex, n *node, r *run) {
	head := n.Inbox[0]
	if head.Retry.Tried, head.Retry.TableLeft = 0, false; v.triesAllBatches(n) && r.Attempts == 0 {
		p.groupAllBatches(n, r)
		return
	}
	first := head.batch()
	if first == nil || first.Shape == "" || head.Call != nil || !v.ReadsBatches || head.Ungrouped || r.Attempts > 0 || head.FullRefresh || first.From > 0 || first.Only {
		return
	}
	size, factor := first.Bytes, 1
	if v.Target.IsForEachTable() {
		factor = eachTableFactor
	}
	for _, w := range n.Inbox[1:min(len(n.Inbox), factor*maxGroupBatches)] {
		b := w.batch()
		if b == nil || b.Trigger != first.Trigger || b.Shape != first.Shape || b.Whole || b.From > 0 || b.Only ||
			w.Ungrouped || w.Call != nil || w.Continues != nil || w.OrderingKey != head.OrderingKey || w.Force != head.Force || w.FullRefresh {
			return
		}
		if size += b.Bytes; size > int64(factor)*maxGroupBytes {
			return
		}
		r.With = append(r.With, *w.Version)
		p.addRequests(&r.Requests, w.Requests...)
	}
}

// ungroupBatches leaves a run that has several batches with the first, and has the others run one at a time.
// It halves a group of objects or of webhooks.
func (p *Planner) ungroupBatches(r *run) bool {
	if len(r.Group) > 0 {
		p.halveWebhooks(r)
		return true
	}
	count := len(r.Batches())
	if count < 2 {
		return p.halveGroup(r)
	}
	if p.graph.vertices[r.Script].triesAllBatches(p.Nodes[r.Script]) {
		return false // The first alone is known to fail.
	}
	for _, w := range p.Nodes[r.Script].Inbox[:count] {
		w.Ungrouped = true
	}
	r.With = nil
	return true
}

// noteProgress records how many records of its batch a run has processed.
func (p *Planner) noteProgress(r *run, done int64, recordFailed bool) {
	if len(r.Batches()) != 1 {
		return
	}
	batch := *r.Version.Batch
	if done > batch.From {
		// Each record has the whole retry budget.
		r.Failures = 0
	}
	batch.From, batch.RecordFailed = max(batch.From, done), recordFailed
	r.Version = withBatch(r.Version, batch)
	p.Nodes[r.Script].Inbox[0].Version = r.Version
}

func withBatch(version *jobs.Version, batch jobs.Batch) *jobs.Version {
	return &jobs.Version{Stamp: version.Stamp, Batch: &batch}
}

// skipFailedRecord leaves the blocking run with only the record that it failed on, and the
// first inbox item with the records after it. It reports whether there are any.
func (n *node) skipFailedRecord() bool {
	head := n.Inbox[0]
	batch := head.batch()
	if batch == nil || !batch.RecordFailed || batch.Only {
		return false
	}
	skipped, rest := *batch, *batch
	skipped.Only, rest.From, rest.RecordFailed = true, batch.From+1, false
	n.BlockedBy.Version, head.Version, head.HasFailed = withBatch(head.Version, skipped), withBatch(head.Version, rest), false
	return rest.From < rest.Records
}

// checkRetry refuses to apply old CDC changes over newer ones.
// Nor may an old full refresh take the place of rows that were loaded after it.
func checkRetry(v *vertex, old jobs.Run) error {
	if len(old.Pages()) > 0 {
		return diagnostic.Refused.Errorf("run %s was a full refresh, whose pages may be out of date", old.ID).WithFix("ask for a new one")
	}
	if batches := old.Batches(); len(batches) > 0 && !triggers.HoldsRecords(batches[0].Batch.Shape) && v.Mirrors {
		return diagnostic.Refused.Errorf("the changes of run %s would overwrite later ones", old.ID).
			WithFixf("a later run has loaded them, or a copy took their place; if the table differs from its source, run %s", diagnostic.Resync.On(old.TriggerFile()))
	}
	return nil
}

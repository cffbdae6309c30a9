package planner

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/status"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
)

// At most this much is kept for one table. What arrives beyond that is counted, and leaves the table blocked.
const (
	maxKeptInputs = 10_000
	maxKeptBytes  = 4 << 30
)

// keptTable is a managed table that has lost its loader, or some of its loader's inputs. It stands in the graph as a
// vertex that never runs, named by its URI, so inputs reach it as they reach a script. They wait there for the next loader.
type keptTable struct {
	// Loader is the last one, with only those of its triggers that are kept.
	Loader events.Node `json:"loader"`
	// Unloaded is set while the table has no loader at all. The webhooks and batches of the last one's path, and of TriggerFiles, are then kept too.
	Unloaded     bool     `json:"unloaded,omitempty"`
	TriggerFiles []string `json:"trigger_files,omitempty"`
	// Began is the log position at which the table last lost something, and Snapshot the last that the log knew of when the keeping began.
	Began    uint64 `json:"began"`
	Snapshot int64  `json:"snapshot,omitempty"`
	// Missed counts the inputs that were over the limit.
	Missed int `json:"missed,omitempty"`
}

// scriptPath is the vertex's own path, or for a kept table that of its last loader.
func (v *vertex) scriptPath() string {
	if v.kept != nil {
		return v.kept.Loader.Path
	}
	return v.Path
}

func (p *Planner) keptTables() []assets.Asset {
	return slices.SortedFunc(maps.Keys(p.Kept), assets.Compare)
}

// withKeptTables adds their vertices to the plan.
func (p *Planner) withKeptTables() events.Plan {
	plan := p.Plan
	for _, table := range p.keptTables() {
		l := p.Kept[table].Loader
		plan.Nodes = append(slices.Clip(plan.Nodes), events.Node{
			Path: table.String(), Managed: true, Triggers: l.Triggers, Partitioned: l.Partitioned, JoinsAll: l.JoinsAll, Replaces: l.Replaces, Merges: l.Merges, Mirrors: l.Mirrors,
		})
	}
	return plan
}

// loaderIn finds a table's loader: the script that materializes it, or else its last loader, if that writes it with statements of its own.
func loaderIn(plan events.Plan, table assets.Asset, last string) (loader *events.Node) {
	for i, n := range plan.Nodes {
		if n.Target == table && (loader == nil || n.Path == last) || loader == nil && n.Path == last && slices.Contains(n.Writes, table) {
			loader = &plan.Nodes[i]
		}
	}
	return loader
}

func follows(n *events.Node, trigger assets.Asset) bool {
	return slices.ContainsFunc(n.Triggers, trigger.Overlaps)
}

// keepFor starts, or widens, the keeping of a table's inputs.
func (p *Planner) keepFor(table assets.Asset, loader events.Node) *keptTable {
	ensureMap(&p.Kept)
	if p.Kept[table] == nil {
		p.Kept[table] = &keptTable{Snapshot: max(p.Lakes[lakeOf(table)].Last(), p.Observed[lakeOf(table)])}
	}
	k := p.Kept[table]
	loader.Triggers = unionOf(loader.Triggers, k.Loader.Triggers)
	k.Loader, k.Began = loader, p.Position
	p.node(table.String())
	return k
}

// keepInputsOfTables keeps what each managed table would miss under the next plan. It must be called before the plan is replaced.
func (p *Planner) keepInputsOfTables(next events.Plan) {
	for _, old := range p.Plan.Nodes {
		table := targetOf(old)
		if !old.Managed || table == (assets.Asset{}) {
			continue
		}
		loader := loaderIn(next, table, old.Path)
		stays := loader != nil && loader.Path == old.Path
		if stays && !slices.ContainsFunc(old.Triggers, func(t assets.Asset) bool { return !follows(loader, t) }) {
			continue
		}
		k := p.keepFor(table, old)
		if !stays {
			// A webhook is one run, and so is kept for one table.
			for _, other := range p.Kept {
				other.Unloaded = other.Unloaded && other.Loader.Path != old.Path
			}
			k.Unloaded = true
			for _, file := range p.Plan.TriggerFiles {
				if file.Script == old.Path && !slices.Contains(k.TriggerFiles, file.Name) {
					k.TriggerFiles = append(k.TriggerFiles, file.Name)
				}
			}
		}
		var heir *events.Node
		if i := slices.IndexFunc(next.Nodes, func(n events.Node) bool { return n.Path == old.Path }); i >= 0 {
			heir = &next.Nodes[i]
		}
		p.keepWaitingWork(p.node(old.Path), table, heir, loader)
	}
}

// keepWaitingWork copies a loader's waiting work to its table. heir is the next script at its path, which still gets what it follows.
func (p *Planner) keepWaitingWork(n *node, table assets.Asset, heir, loader *events.Node) {
	kept, stays := p.node(table.String()), heir != nil && heir == loader
	if !stays && n.Refresh != nil {
		kept.Refresh, n.Refresh = n.Refresh, nil
	}
	heirTakes := func(w *work) bool { return heir != nil && (w.batch() != nil || subscribes(*heir, w.Version.Asset)) }
	if n.BlockedBy != nil && !heirTakes(n.Inbox[0]) {
		p.unblock(n, "its input is kept for "+table.String())
	}
	isKept := holdsInputOf(kept.Inbox)
	for _, w := range slices.Concat(n.AwaitingInputs, n.Inbox) {
		if w.Version != nil && !isKept(w) && (!stays || !heirTakes(w)) {
			item := p.newWork(*w)
			item.Requests, item.Continues, item.HasFailed, item.NotBefore = nil, nil, false, time.Time{}
			kept.Inbox = append(kept.Inbox, item)
		}
	}
	left := func(w *work) bool { return w.Version != nil && !heirTakes(w) }
	loading := p.firstWaiting(n)
	n.Inbox, n.AwaitingInputs = append(n.Inbox[:loading], p.withoutWork(n.Inbox[loading:], left)...), p.withoutWork(n.AwaitingInputs, left)

	changes := slices.Concat(n.AwaitingInputs, n.PendingRuns)
	for _, key := range sortedKeys(n.PendingChanges) {
		changes = append(changes, &work{Since: p.Position, Root: p.Position, OrderingKey: key, Inputs: *n.PendingChanges[key]})
	}
	for _, w := range changes {
		if w.Version == nil && w.Trigger != nil && !w.Independent && !w.isScan() && (!stays || !subscribes(*heir, w.Trigger.Asset)) {
			p.addChange(table.String(), &work{Since: w.Since, Root: w.Root, OrderingKey: w.OrderingKey, Inputs: w.Inputs})
		}
	}

	// A script that stays runs its webhooks, and each is kept as it ends.
	if heir == nil || loader != nil && !stays {
		n.PendingRuns = p.withoutWork(n.PendingRuns, func(w *work) bool {
			if w.Call != nil && w.Continues != nil {
				kept.PendingRuns = append(kept.PendingRuns, p.webhookAgain(*w.Continues, w.OrderingKey))
			}
			return w.Call != nil && w.Continues != nil
		})
	}
}

// withoutWork removes the chosen work from a list, so that no request waits for it.
func (p *Planner) withoutWork(list []*work, chosen func(*work) bool) []*work {
	return slices.DeleteFunc(list, func(w *work) bool {
		if !chosen(w) {
			return false
		}
		p.setRequests(&w.Requests, nil)
		return true
	})
}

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

// keepBatch gives a copy of a batch to each table that would have loaded it.
func (p *Planner) keepBatch(delivery events.Delivery) {
	script := delivery.Script
	for _, table := range p.keptTables() {
		if k := p.Kept[table]; k.Unloaded && (k.Loader.Path == script || slices.Contains(k.TriggerFiles, delivery.Batch.Trigger)) {
			delivery.Script = table.String()
			p.enqueueBatch(delivery)
		}
	}
}

// trimKept follows each change to a table's kept work. No command waits for that, and it stays within its limits.
func (p *Planner) trimKept(v *vertex) {
	n := p.node(v.Path)
	for _, w := range n.waiting() {
		p.setRequests(&w.Requests, nil)
		w.Backfill = backfill{}
	}
	if last := len(n.Inbox) - 1; v.Replaces && last > 0 && n.Inbox[last].batch() == nil {
		// Under replace, an object's newest version is all that counts.
		newest := n.Inbox[last]
		n.Inbox = slices.DeleteFunc(n.Inbox, func(w *work) bool {
			return w != newest && w.OrderingKey == newest.OrderingKey && len(w.With) == 0 && newest.loads(*w.Version)
		})
	}
	if v.kept.Began == p.Position {
		// What was waiting when the loader went is never given up.
		return
	}
	count, bytes := 0, int64(0)
	isOver := func(w *work) bool {
		if b := cmp.Or(w.batch(), w.Call); b != nil {
			bytes += b.Bytes
		}
		count++
		return count > maxKeptInputs || bytes > maxKeptBytes
	}
	var newest []*work
	for _, w := range n.waiting() {
		if w.Since == p.Position {
			newest = append(newest, w)
		} else {
			isOver(w)
		}
	}
	if first := slices.IndexFunc(newest, isOver); first >= 0 {
		missed := func(w *work) bool { return slices.Contains(newest[first:], w) }
		n.Inbox, n.PendingRuns = slices.DeleteFunc(n.Inbox, missed), slices.DeleteFunc(n.PendingRuns, missed)
		v.kept.Missed += len(newest) - first
	}
}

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

	if k.Missed > 0 {
		p.blockTable(table, fmt.Sprintf("%d inputs came while it had no loader, and were more than is kept", k.Missed))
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

// takeKept ends the keeping of a table's inputs, and gives what was kept.
func (p *Planner) takeKept(table assets.Asset) (*keptTable, *node) {
	k, n := p.Kept[table], p.Nodes[table.String()]
	delete(p.Kept, table)
	delete(p.Nodes, table.String())
	return k, n
}

func (p *Planner) released(e *events.Released) {
	k, n := p.takeKept(e.Table)
	if k == nil {
		return
	}
	for _, w := range n.PendingRuns {
		if r := w.Continues; r != nil && !r.Status.Final() {
			r.Status, r.Note, r.FinishedAt = jobs.StatusCancelled, e.Table.String()+" was released or dropped", p.now
			p.record(r)
		}
	}
	p.rebuildGraph()
	p.followAssets()
}

// moveKept has what is kept for a table follow it to a new name.
func (p *Planner) moveKept(from, to assets.Asset) {
	if p.Kept[from] == nil || p.Kept[to] != nil {
		return
	}
	awaited := p.awaitedFeeders()
	p.Kept[to], p.Nodes[to.String()] = p.takeKept(from)
	p.rebuildGraph()
	p.handOver(to)
	p.rebuildGraph()
	p.keepAwaiting(awaited)
}

// keptTriggers lists what is kept for any table, which a deployment does not show.
func (p *Planner) keptTriggers() (triggers []assets.Asset) {
	for _, k := range p.Kept {
		triggers = unionOf(triggers, k.Loader.Triggers)
	}
	return triggers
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

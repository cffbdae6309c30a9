package planner

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/protocol/events"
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
	kept.addGiven(n.GivenSince)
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
			item.Requests, item.Continues, item.HasFailed, item.Retry, item.NotBefore = nil, nil, false, mirrorRetry{}, time.Time{}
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
	if k.Loader.MirrorsSource {
		p.resyncIfReturning(n.Inbox)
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

package planner

import (
	"maps"
	"slices"

	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/status"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
)

// scanKey is the ordering key, which no partition can have, of a scan: work that starts no
// run, and ends when the leader has logged which partitions the changed rows touch.
const scanKey = "\x00scan"

func (w *work) isScan() bool { return w.OrderingKey == scanKey }

// mayBeNeedless reports whether a request's work is skipped unless an input has changed, which only a scan can tell.
func (w *work) mayBeNeedless() bool {
	return w.Reason == "" && w.Trigger == nil && w.Version == nil && !w.FullRefresh
}

// scanFor turns the work that a table's change gives a script into a scan. It returns the causes that make
// partitions due whatever the rows: those that were named, and all of them before a first success or under lookback=.
func (p *Planner) scanFor(v *vertex, change work, causes []jobs.Partition) (direct []jobs.Partition) {
	if len(causes) == 0 {
		causes = partitionsAt(p.now)
	}
	n := p.node(v.Path)
	var times []jobs.Partition
	for _, cause := range causes {
		if cause.Key != "" || n.RanHash == "" || v.Partitioned.Lookback > 0 {
			direct = append(direct, cause)
		} else {
			times = append(times, cause)
		}
	}
	// The leader may be working on the first scan. With a second beside it, a steady stream of changes does not keep that from ending.
	var scan *work
	if scans := n.scans(); len(scans) > 0 {
		if last := scans[len(scans)-1]; len(scans) > 1 || last.Root == change.Root || last.NotBefore.After(p.now) {
			scan = last
		}
	}
	if scan == nil {
		scan = p.addPending(n, work{Since: change.Since, Root: change.Root, OrderingKey: scanKey, Backfill: change.Backfill})
	}
	scan.Root, scan.Trigger, scan.Changed = min(scan.Root, change.Root), change.Trigger, p.Position
	if !change.Backfill.isSet() {
		scan.promote(change.Since)
	}
	scan.extendDebounce(&change)
	addPartitions(&scan.Inputs, times)
	p.addRequests(&scan.Requests, change.Requests...)
	p.markDirty(v.Path)
	return direct
}

func (n *node) scans() (scans []*work) {
	for _, w := range n.PendingRuns {
		if w.isScan() {
			scans = append(scans, w)
		}
	}
	return scans
}

// waitsForScan orders a node's scans and its other work. A scan lets the runs that will
// happen anyway go first, so that it finds the change in their provenance and does not repeat them.
func (a *admission) waitsForScan(w *work) bool {
	if !w.isScan() {
		return w.mayBeNeedless() && slices.ContainsFunc(a.n.PendingRuns, func(scan *work) bool { return scan.isScan() && scan.Root <= w.Since && !scan.Backfill.isSet() })
	}
	precedes := func(root uint64, b backfill) bool { return root <= w.Since && (w.Backfill.isSet() || !b.isSet()) }
	for other := range a.n.due() {
		if !other.isScan() && !other.Independent && !other.mayBeNeedless() && precedes(other.Root, other.Backfill) {
			return true
		}
	}
	return slices.ContainsFunc(a.runsOf(a.n), func(r *run) bool { return precedes(r.Root, r.Backfill) })
}

// HasReadyScans reports whether ReadyScans may list any.
func (p *Planner) HasReadyScans() bool { return len(p.scanReady) > 0 }

// Scan is a script whose tables the leader is to look at.
type Scan struct {
	Script string
	// Awaited is set if the script has work that only the report ends.
	Awaited bool
	// Busy is set if a partition may be made during the scan, from any snapshot.
	Busy     bool
	Progress map[assets.Asset]events.TableProgress
}

// ReadyScans lists the scans that wait for nothing.
func (p *Planner) ReadyScans() []Scan {
	return p.scansWhere(func(v *vertex, n *node) bool { return p.scanReady[v.Path] && len(n.scans()) > 0 })
}

// IdleScans lists the scripts for which no scan will become ready, although their tables may have changed.
func (p *Planner) IdleScans(mode status.Mode) []Scan {
	return p.scansWhere(func(v *vertex, n *node) bool {
		if !mode.Start || n.Suspended || p.scanReady[v.Path] {
			return len(v.Scans)+len(n.scans()) > 0
		}
		return len(v.Scans) > 0 && len(n.scans())+len(n.Active) == 0 && len(p.changingInputs(v)) == 0
	})
}

func (p *Planner) scansWhere(chosen func(*vertex, *node) bool) (scans []Scan) {
	for _, v := range p.graph.ranked {
		n := p.Nodes[v.Path]
		if n == nil {
			n = &node{}
		}
		if chosen(v, n) {
			starts := func(w *work) bool { return !w.isScan() && !w.mayBeNeedless() }
			scans = append(scans, Scan{
				Script: v.Path, Awaited: len(n.scans()) > 0, Busy: len(n.Active) > 0 || slices.ContainsFunc(n.waiting(), starts), Progress: maps.Clone(n.Scanned),
			})
		}
	}
	return scans
}

func (p *Planner) changesScanned(e *events.ChangesScanned) {
	for _, found := range e.Nodes {
		v := p.graph.vertices[found.Script]
		// If the path was renamed during the scan, another script may have it.
		if v == nil || slices.ContainsFunc(p.RenamesSince(e.AsOf), func(r events.Renamed) bool { return r.Scripts[found.Script] != "" }) {
			continue
		}
		n := p.node(v.Path)
		delete(p.scanReady, v.Path)
		scans := n.scans()
		change := p.causeOfScans(v, e.Watching, found, scans)
		for _, table := range slices.SortedFunc(maps.Keys(found.Tables), assets.Compare) {
			n.noteScanned(table, found.Tables[table])
			p.rerun(v, change, table, found.Tables[table].Rerun)
		}
		maps.DeleteFunc(n.Scanned, func(table assets.Asset, _ events.TableProgress) bool { return !slices.Contains(v.Scans, table) })
		for _, scan := range scans {
			if found.Present && len(scan.Partitions) > 0 {
				for _, piece := range v.splitByPartition(change, scan.Partitions, p.now) {
					p.addChange(v.Path, piece)
				}
			}
			if scan.Changed <= e.AsOf {
				p.dropPending(n, scan)
			}
		}
		p.markDirty(v.Path)
	}
}

// causeOfScans is the work that the reruns take after. Without a scan, the change was one that nobody reported.
func (p *Planner) causeOfScans(v *vertex, watching events.Watching, found events.ScannedNode, scans []*work) work {
	if len(scans) == 0 {
		if slices.ContainsFunc(slices.Collect(maps.Values(found.Tables)), func(t events.ScannedTable) bool { return len(t.Rerun) > 0 }) {
			p.requestsReaching(p.outsideWriter(watching), v.Path)
		}
		return work{Since: p.Position, Root: p.Position}
	}
	first := scans[0]
	change := work{Since: first.Since, Root: first.Root, Backfill: first.Backfill, NotBefore: first.NotBefore, Deadline: first.Deadline}
	for _, scan := range scans {
		change.Root, change.Trigger, change.Requests = min(change.Root, scan.Root), scan.Trigger, slices.Concat(change.Requests, scan.Requests)
		if !scan.Backfill.isSet() {
			change.Backfill = backfill{}
		}
	}
	return change
}

func (p *Planner) rerun(v *vertex, change work, table assets.Asset, keys []string) {
	if change.Trigger == nil || change.Trigger.Asset != table {
		change.Trigger = &jobs.Trigger{Asset: table}
	}
	for _, key := range keys {
		if partition, valid := v.partitionNamed(key); valid && v.Partitioned != nil {
			piece := change
			piece.OrderingKey, piece.Partitions = key, []jobs.Partition{partition}
			p.addChange(v.Path, &piece)
		}
	}
}

// noteScanned replaces the map of stale partitions, since views share it.
func (n *node) noteScanned(table assets.Asset, found events.ScannedTable) {
	stale := maps.Clone(n.Scanned[table].Stale)
	if len(found.Stale)+len(found.Mended) > 0 {
		ensureMap(&stale)
		for _, key := range found.Mended {
			delete(stale, key)
		}
		maps.Copy(stale, found.Stale)
	}
	if found.Stale = stale; len(stale) == 0 {
		found.Stale = nil
	}
	ensureMap(&n.Scanned)
	n.Scanned[table] = found.TableProgress
}

// startScanning has a script that has never been scanned start just before a change. Partitions without provenance have no other start.
func (p *Planner) startScanning(v *vertex, output events.Output) {
	n := p.node(v.Path)
	if _, started := n.Scanned[output.Asset]; !started && output.Snapshot > 0 && slices.Contains(v.Scans, output.Asset) {
		ensureMap(&n.Scanned)
		n.Scanned[output.Asset] = events.TableProgress{FirstChange: output.Snapshot}
	}
}

// rewindScans is for a catalog that has lost the snapshots after newest, and will reuse their ids.
func (p *Planner) rewindScans(lake string, newest int64) {
	for _, n := range p.Nodes {
		for table, progress := range n.Scanned {
			if lakeOf(table) != lake {
				continue
			}
			progress.Through, progress.All.Snapshot, progress.Failed = min(progress.Through, newest), min(progress.All.Snapshot, newest), events.Unread{}
			progress.Stale = maps.Clone(progress.Stale)
			for key, unread := range progress.Stale {
				progress.Stale[key] = events.Unread{Snapshot: min(unread.Snapshot, newest), Cause: unread.Cause}
			}
			n.Scanned[table] = progress
		}
	}
}

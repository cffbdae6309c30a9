package planner

import (
	"slices"

	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/pkg/jobs"
)

// outsideWriter stands for another program, in the place of the run that made a change.
func (p *Planner) outsideWriter(watching events.Watching) *run {
	return &run{Root: p.Position, Interrupted: !watching.Starts, startsOnly: watching.Prefix}
}

func (p *Planner) tablesObserved(e *events.TablesObserved) {
	p.Observed[e.Lake] = e.Through
	for _, intervention := range e.Interventions {
		p.intervened(intervention)
	}
	writer := p.outsideWriter(e.Watching)
	for _, output := range e.Written {
		// The subscribers have heard of any later commit, and so read this one too. A view of another lake has no snapshot to tell that by.
		if output.Snapshot == 0 || output.Snapshot > p.Snapshots[output.Asset] {
			p.noteProduced(writer, output.Asset)
			p.notifySubscribers(writer, output)
		}
	}
}

// assignOutsideChanges gives the partitions that a command names to the changes by other programs that have
// waited for one. They would otherwise also run the period in which they were noticed, and add rows to an append unasked.
func (p *Planner) assignOutsideChanges(v *vertex, n *node, named []jobs.Partition) {
	if !n.Suspended || len(named) == 0 {
		return
	}
	for _, w := range n.waiting() {
		if w.Trigger == nil || w.Trigger.Run != "" || w.Call != nil || w.batch() != nil || w.Continues != nil || w.isScan() || !w.isOnlyChange() {
			continue
		}
		isNamed := slices.ContainsFunc(named, func(partition jobs.Partition) bool { return partition.Key == w.OrderingKey })
		switch {
		case v.Partitioned == nil:
			w.Partitions = slices.DeleteFunc(slices.Clone(w.Partitions), func(partition jobs.Partition) bool { return partition.Key == "" })
			addPartitions(&w.Inputs, named)
		case !isNamed && w.Version == nil && v.hasPeriods() && !v.Replaces && len(v.Scans) == 0:
			if n.Materialized.overlaps(v.partitionOf(&w.Inputs)) {
				n.keepChange(w)
			}
			p.dropPending(n, w)
		}
	}
}

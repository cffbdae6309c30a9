package planner

import (
	"maps"
	"slices"
	"time"

	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
)

// MaxPartitions bounds the partitions that one cause can make due: over a year of hours.
const MaxPartitions = 10_000

// zoneStep divides every period of every time zone, so times within one step are in the same partitions.
const zoneStep = 15 * time.Minute

// partitionsAt stands for whichever period holds a time. It is for work that names no partition.
func partitionsAt(intended time.Time) []jobs.Partition {
	return []jobs.Partition{{From: intended.UTC().Truncate(zoneStep)}}
}

// PartitionOf converts a period to the form in which it passes from one script to the next.
func PartitionOf(period assets.Period, explicit bool) jobs.Partition {
	return jobs.Partition{Key: period.Key, From: period.From, To: period.To, Explicit: explicit}
}

func (v *vertex) hasPeriods() bool { return v.Partitioned != nil && !v.Partitioned.IsDynamic() }

// failures gives a node's failed runs by ordering key, but for those of partitions before start=, which cannot run again.
func (v *vertex) failures(n *node) map[string]failure {
	if v.Partitioned == nil || v.Partitioned.Start == "" {
		return n.Failed
	}
	failed := maps.Clone(n.Failed)
	maps.DeleteFunc(failed, func(key string, _ failure) bool { return v.Partitioned.IsBeforeStart(key) })
	return failed
}

func (v *vertex) orderingKey(partition string) string {
	if v.Partitioned == nil {
		return ""
	}
	return partition
}

// partitionOf is the part of the node's output that some work makes.
func (v *vertex) partitionOf(inputs *jobs.Inputs) jobs.Partition {
	if v.Partitioned == nil || len(inputs.Partitions) == 0 {
		return jobs.Partition{}
	}
	return inputs.Partitions[0]
}

// partitionNamed is the partition with the given key, if the node has one.
func (v *vertex) partitionNamed(key string) (jobs.Partition, bool) {
	if !v.hasPeriods() {
		return jobs.Partition{Key: key, Explicit: true}, true
	}
	period, err := v.Partitioned.Period(key)
	return PartitionOf(period, true), err == nil
}

// triggerOf is the first of the node's triggers that stands for the asset.
func (v *vertex) triggerOf(asset assets.Asset) assets.Asset {
	if i := slices.IndexFunc(v.Triggers, func(t assets.Asset) bool { return t.Matches(asset) }); i >= 0 && !slices.Contains(v.Triggers, asset) {
		return v.Triggers[i]
	}
	return asset
}

// changedPartitions returns the partition in the asset's own name, if any, or else those that its producer passed on.
func (v *vertex) changedPartitions(asset assets.Asset, passed []jobs.Partition) []jobs.Partition {
	key, found := v.triggerOf(asset).PartitionIn(asset)
	if partition, valid := v.partitionNamed(key); found && valid && (v.hasPeriods() || len(passed) != 1 || passed[0].Key != key) {
		return []jobs.Partition{partition}
	}
	return passed
}

// partitionsFromArgs returns the partition that the arguments name, or else the one that holds the time.
func (v *vertex) partitionsFromArgs(args jobs.Args, intended time.Time) []jobs.Partition {
	if v.Partitioned != nil {
		if key, err := v.Partitioned.KeyIn(args); err == nil {
			partition, _ := v.partitionNamed(key)
			return []jobs.Partition{partition}
		}
	}
	return partitionsAt(intended)
}

// splitByPartition copies some work once for each of the node's partitions that the causes overlap. If they
// overlap none, it returns one piece without a key, so that a skipped or failed run shows the problem.
func (v *vertex) splitByPartition(w work, causes []jobs.Partition, now time.Time) (pieces []*work) {
	if len(causes) == 0 {
		causes = partitionsAt(now)
	}
	w.OrderingKey, w.Partition, w.Partitions = "", "", nil
	if v.Partitioned == nil {
		addPartitions(&w.Inputs, causes)
		return []*work{&w}
	}
	for _, partition := range v.partitions(causes, now, v.Partitioned.Lookback) {
		piece := w
		piece.OrderingKey, piece.Partition, piece.Partitions = partition.Key, partition.Key, []jobs.Partition{partition}
		pieces = append(pieces, &piece)
	}
	if len(pieces) == 0 {
		return []*work{&w}
	}
	return pieces
}

// partitions converts the partitions that changed to the node's own grain, and adds the lookback of each.
func (v *vertex) partitions(causes []jobs.Partition, now time.Time, lookback int) (found []jobs.Partition) {
	seen := set{}
	add := func(partition jobs.Partition) {
		if !seen[partition.Key] && partition.Key != "" {
			seen[partition.Key] = true
			found = append(found, partition)
		}
	}
	for _, cause := range causes {
		if !v.hasPeriods() {
			add(cause)
			continue
		}
		periods := Periods(*v.Partitioned, cause, now)
		for _, period := range periods {
			add(PartitionOf(period, cause.Explicit || lookback == 0 && v.Partitioned.Lookback > 0))
		}
		if cause.Explicit || len(periods) == 0 {
			continue
		}
		for period, left := periods[0], lookback; left > 0 && period.From.After(v.Partitioned.Begins()); left-- {
			period = v.Partitioned.PeriodAt(period.From.Add(-time.Nanosecond))
			add(PartitionOf(period, true))
		}
	}
	return found
}

// Periods lists the periods that a partition of any grain overlaps. Of a longer one, it leaves out those that have not begun.
func Periods(p assets.Partitioned, partition jobs.Partition, now time.Time) []assets.Period {
	from, to := partition.From, partition.To
	if from.IsZero() || partition.Unzoned {
		if period, err := p.Period(partition.Key); err == nil {
			from, to = period.From, period.To
		} else if from.IsZero() {
			from = now
		}
	}
	if to = earliest(to, now); partition.To.IsZero() || !to.After(from) {
		to = from.Add(time.Nanosecond)
	}
	return p.Between(from, to, MaxPartitions)
}

// addPartitions adds to the partitions that a run passes on. The list is shared, so it is replaced and never changed.
func addPartitions(inputs *jobs.Inputs, more []jobs.Partition) {
	all := slices.Clip(inputs.Partitions)
	for _, partition := range more {
		i := slices.IndexFunc(all, func(s jobs.Partition) bool { return s.Key == partition.Key && s.From.Equal(partition.From) })
		switch {
		case i < 0:
			all = append(all, partition)
		case all[i].Explicit && !partition.Explicit:
			all = slices.Clone(all)
			all[i].Explicit = false
		}
	}
	inputs.Partitions, inputs.Partition = all, ""
	if len(all) == 1 {
		inputs.Partition = all[0].Key
	}
}

func (v *vertex) isPartitionedAs(other *vertex) bool {
	a, b := v.Partitioned, other.Partitioned
	if a == nil || b == nil {
		return a == b
	}
	return a.Kind == b.Kind && a.Timezone == b.Timezone && a.Layout() == b.Layout()
}

// repartition moves a node's waiting work to the partitions of its new grain.
func (p *Planner) repartition(v *vertex) {
	n := p.Nodes[v.Path]
	move := func(list []*work) (moved []*work) {
		for _, w := range list {
			if w.isScan() {
				moved = append(moved, w)
				continue
			}
			for i, piece := range v.splitByPartition(*w, w.Partitions, p.now) {
				if i > 0 && (w.Call != nil || w.batch() != nil) {
					break
				} else if i > 0 {
					piece = p.newWork(*piece)
					piece.Continues = nil
					p.retain(piece.Requests)
				}
				moved = append(moved, piece)
			}
		}
		return moved
	}
	kept := p.firstWaiting(n)
	n.Inbox, n.PendingRuns, n.AwaitingInputs = append(n.Inbox[:kept:kept], move(n.Inbox[kept:])...), move(n.PendingRuns), move(n.AwaitingInputs)
	n.Failed, n.Materialized = nil, coverage{}
	if v.Partitioned != nil || n.PendingChanges[""] == nil {
		n.PendingChanges = nil
	}
	p.markDirty(v.Path)
}

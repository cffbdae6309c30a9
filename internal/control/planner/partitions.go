package planner

import (
	"slices"
	"time"

	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
)

// MaxPartitions bounds the partitions that one cause can make due: over a year of hours.
const MaxPartitions = 10_000

// zoneStep divides every period of every time zone, so times within one step are in the same partitions.
const zoneStep = 15 * time.Minute

// byTheClock is the cause of work that names no partition.
func byTheClock(intended time.Time) []jobs.Partition {
	return []jobs.Partition{{From: intended.UTC().Truncate(zoneStep)}}
}

// SliceOf is a period as it passes from one script to the next.
func SliceOf(period assets.Period, explicit bool) jobs.Partition {
	return jobs.Partition{Key: period.Key, From: period.From, To: period.To, Explicit: explicit}
}

func (v *vertex) hasPeriods() bool { return v.Partitioned != nil && !v.Partitioned.IsDynamic() }

func (v *vertex) lane(partition string) string {
	if v.Partitioned == nil {
		return ""
	}
	return partition
}

// slice is the part of the node's output that some work makes.
func (v *vertex) slice(inputs *jobs.Inputs) jobs.Partition {
	if v.Partitioned == nil || len(inputs.Partitions) == 0 {
		return jobs.Partition{}
	}
	return inputs.Partitions[0]
}

// named is the partition with the given key, if the node has one.
func (v *vertex) named(key string) (jobs.Partition, bool) {
	if !v.hasPeriods() {
		return jobs.Partition{Key: key, Explicit: true}, true
	}
	period, err := v.Partitioned.Period(key)
	return jobs.Partition{Key: key, From: period.From, To: period.To, Explicit: true}, err == nil
}

// triggerOf is the first of the node's triggers that stands for the asset.
func (v *vertex) triggerOf(asset assets.Asset) assets.Asset {
	if i := slices.IndexFunc(v.Triggers, func(t assets.Asset) bool { return t.Matches(asset) }); i >= 0 && !slices.Contains(v.Triggers, asset) {
		return v.Triggers[i]
	}
	return asset
}

// causes prefers the partition that an asset's own name gives to those that its producer passes on.
func (v *vertex) causes(asset assets.Asset, passed []jobs.Partition) []jobs.Partition {
	key, found := v.triggerOf(asset).PartitionIn(asset)
	if slice, valid := v.named(key); found && valid && (v.hasPeriods() || len(passed) != 1 || passed[0].Key != key) {
		return []jobs.Partition{slice}
	}
	return passed
}

// causesIn prefers the partition that arguments name to the clock.
func (v *vertex) causesIn(args jobs.Args, intended time.Time) []jobs.Partition {
	if v.Partitioned != nil {
		if key, err := v.Partitioned.KeyIn(args); err == nil {
			slice, _ := v.named(key)
			return []jobs.Partition{slice}
		}
	}
	return byTheClock(intended)
}

// spread copies some work once for each partition that its causes touch. If they touch
// none, there is one piece without a key, which is skipped or fails in plain sight.
func (v *vertex) spread(w work, causes []jobs.Partition, now time.Time) (pieces []*work) {
	if len(causes) == 0 {
		causes = byTheClock(now)
	}
	w.Lane, w.Partition, w.Partitions = "", "", nil
	if v.Partitioned == nil {
		addSlices(&w.Inputs, causes)
		return []*work{&w}
	}
	for _, slice := range v.partitions(causes, now, v.Partitioned.Lookback) {
		piece := w
		piece.Lane, piece.Partition, piece.Partitions = slice.Key, slice.Key, []jobs.Partition{slice}
		pieces = append(pieces, &piece)
	}
	if len(pieces) == 0 {
		return []*work{&w}
	}
	return pieces
}

// partitions converts causes to the node's own grain, each followed by its lookback.
func (v *vertex) partitions(causes []jobs.Partition, now time.Time, lookback int) (found []jobs.Partition) {
	seen := set{}
	add := func(slice jobs.Partition) {
		if _, again := seen[slice.Key]; !again && slice.Key != "" {
			seen.add(slice.Key)
			found = append(found, slice)
		}
	}
	for _, cause := range causes {
		if !v.hasPeriods() {
			add(cause)
			continue
		}
		periods := Periods(*v.Partitioned, cause, now)
		for _, period := range periods {
			add(SliceOf(period, cause.Explicit || lookback == 0 && v.Partitioned.Lookback > 0))
		}
		if cause.Explicit || len(periods) == 0 {
			continue
		}
		for period, left := periods[0], lookback; left > 0 && period.From.After(v.Partitioned.Begins()); left-- {
			period = v.Partitioned.PeriodAt(period.From.Add(-time.Nanosecond))
			add(SliceOf(period, true))
		}
	}
	return found
}

// Periods lists the periods that a slice overlaps. Of a longer slice, it leaves out those that have not begun.
func Periods(p assets.Partitioned, slice jobs.Partition, now time.Time) []assets.Period {
	from, to := slice.From, slice.To
	if from.IsZero() || slice.Unzoned {
		if period, err := p.Period(slice.Key); err == nil {
			from, to = period.From, period.To
		} else if from.IsZero() {
			from = now
		}
	}
	if to = sooner(to, now); slice.To.IsZero() || !to.After(from) {
		to = from.Add(time.Nanosecond)
	}
	return p.Between(from, to, MaxPartitions)
}

// addSlices widens what a run passes on. The list is shared, so it is replaced and never changed.
func addSlices(inputs *jobs.Inputs, more []jobs.Partition) {
	all := slices.Clip(inputs.Partitions)
	for _, slice := range more {
		i := slices.IndexFunc(all, func(s jobs.Partition) bool { return s.Key == slice.Key && s.From.Equal(slice.From) })
		switch {
		case i < 0:
			all = append(all, slice)
		case all[i].Explicit && !slice.Explicit:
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

// repartition moves a node's waiting work to the lanes of its new grain.
func (p *Planner) repartition(v *vertex) {
	n := p.Nodes[v.Path]
	move := func(list []*work) (moved []*work) {
		for _, w := range list {
			for i, piece := range v.spread(*w, w.Partitions, p.now) {
				if i > 0 && (w.Call != nil || w.batch() != nil) {
					break
				} else if i > 0 {
					piece = p.number(*piece)
					piece.Revives = nil
					p.retain(piece.Requests)
				}
				moved = append(moved, piece)
			}
		}
		return moved
	}
	kept := p.firstFree(n)
	n.Inbox, n.Marks, n.Joining = append(n.Inbox[:kept:kept], move(n.Inbox[kept:])...), move(n.Marks), move(n.Joining)
	n.Failed, n.Made = nil, coverage{}
	if v.Partitioned != nil || n.Owed[""] == nil {
		n.Owed = nil
	}
	p.touch(v.Path)
}

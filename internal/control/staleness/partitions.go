package staleness

import (
	"maps"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/control/planner"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/pkg/jobs"
)

// Reason says why a partition is out of date.
type Reason string

// The reasons, in the order in which they are looked for.
const (
	UpToDate      Reason = ""
	Missing       Reason = "the partition is missing"
	Failed        Reason = "its last run failed"
	InputChanged  Reason = "an input changed after its last success"
	ScriptChanged Reason = "its script changed"
)

// Partition says why the partition with that key must run again, if it must.
func (f Facts) Partition(key string) Reason {
	partition, hasRun := f.Partitions[key]
	m := f.Script.Annotations.Materialize
	_, inputChanged := slices.BinarySearch(f.Planner.StalePartitions, key)
	switch {
	case !hasRun, partition.Status == jobs.StatusSucceeded && f.tableMissing():
		return Missing
	case partition.Status == jobs.StatusFailed:
		return Failed
	case inputChanged:
		return InputChanged
	case m != nil && m.Strategy.Properties().Appends:
		// An append that ran again would keep the old rows too.
	case partition.Hash != f.Script.Hash:
		return ScriptChanged
	case f.Planner.UnpartitionedChange.Truncate(time.Microsecond).After(partition.StartedAt):
		// History keeps times to the microsecond.
		return InputChanged
	}
	return UpToDate
}

// summary counts a period as missing once it has ended, from start= or else from the first that has run.
func (f Facts) summary(now time.Time) *api.PartitionStatus {
	summary := &api.PartitionStatus{Missing: []string{}, Failed: []string{}, Stale: []string{}}
	p := f.Script.Annotations.Partitioned
	from := p.Begins()
	for _, key := range slices.Sorted(maps.Keys(f.Partitions)) {
		if f.Partition(key) == Missing {
			continue
		}
		if !p.IsDynamic() {
			period, err := p.Period(key)
			if err != nil {
				// It is a key of an earlier grain or format.
				continue
			}
			if p.Start == "" && (from.IsZero() || period.From.Before(from)) {
				from = period.From
			}
		}
		switch f.Partition(key) {
		case Failed:
			summary.Failed = append(summary.Failed, key)
			continue
		case InputChanged, ScriptChanged:
			summary.Stale = append(summary.Stale, key)
		}
		summary.Made++
	}
	if from.IsZero() {
		return summary
	}
	for _, period := range p.Between(from, p.PeriodAt(now).From, 10*planner.MaxPartitions) {
		if f.Partition(period.Key) == Missing {
			summary.Missing = append(summary.Missing, period.Key)
		}
	}
	return summary
}

package staleness

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/catalog/provenance"
	"github.com/millrace/millrace/internal/control/planner"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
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
	differs, recorded := f.differences(key)
	if !recorded || f.RanSince {
		differs = provenance.Differences{Definition: partition.Hash != f.Script.Hash}
	}
	switch {
	case !hasRun && !recorded, partition.Status == jobs.StatusSucceeded && f.tableMissing():
		return Missing
	case partition.Status == jobs.StatusFailed && !f.ignoresDeletion(key):
		return Failed
	case inputChanged && !f.ignoresDeletion(key), f.changedObject(key) != "":
		return InputChanged
	case m != nil && m.Strategy.Properties().Appends:
		// An append that ran again would keep the old rows too.
	case differs.Definition, differs.Shape, differs.Arguments && !f.Made[key].ByHand:
		return ScriptChanged
	case f.unread(key) != "":
		return InputChanged
	}
	return UpToDate
}

// keys lists, in order, the partitions that have run or that the table has, from start= on.
func (f Facts) keys() []string {
	keys := slices.AppendSeq(slices.Collect(maps.Keys(f.Partitions)), maps.Keys(f.Made))
	slices.Sort(keys)
	return slices.DeleteFunc(slices.Compact(keys), func(key string) bool { return key == "" || f.Script.Annotations.Partitioned.IsBeforeStart(key) })
}

// partitionCauses groups the partitions that are out of date by their reason. One command mends all that a backfill can.
func (f Facts) partitionCauses(summary *api.PartitionStatus) (causes []cause) {
	unread := f.unreadByCause(summary)
	left := slices.Concat(slices.Collect(maps.Values(unread))...)
	due := slices.DeleteFunc(slices.Clone(f.Planner.StalePartitions), func(key string) bool {
		return f.Script.Annotations.Partitioned.IsBeforeStart(key) || f.ignoresDeletion(key)
	})
	all := slices.Concat(summary.Failed, summary.Stale, due, left)
	if len(all) == 0 {
		return nil
	}
	slices.Sort(all)
	var mendable, deleted []string
	for _, key := range slices.Compact(all) {
		if _, gone := f.deletedObject(key); gone {
			deleted = append(deleted, key)
		} else {
			mendable = append(mendable, key)
		}
	}
	fix := f.remake(mendable, deleted)
	add := func(format string, keys []string) {
		if len(keys) > 0 {
			causes = append(causes, cause{fmt.Sprintf(format, describeKeys(keys)), fix})
		}
	}
	with := func(reason Reason) []string {
		return slices.DeleteFunc(slices.Clone(summary.Stale), func(key string) bool { return f.Partition(key) != reason })
	}
	add("the last run of %s failed", summary.Failed)
	add("an input of %s changed after its last success", slices.DeleteFunc(due, func(key string) bool { return slices.Contains(summary.Failed, key) }))
	for _, reason := range slices.Sorted(maps.Keys(unread)) {
		causes = append(causes, cause{fmt.Sprintf("%s may be out of date, since %s", describeKeys(unread[reason]), reason), fix})
	}
	if !f.Script.NeedsEvent {
		add("its script changed after it made %s", with(ScriptChanged))
	}
	for _, reason := range f.objectReasons(summary.Stale, deleted) {
		causes = append(causes, cause{reason, fix})
	}
	return causes
}

// remake is the command that makes some partitions again, if there are any. A backfill ends before one whose files are deleted, since that would fail.
func (f Facts) remake(keys, deleted []string) diagnostic.Action {
	p := f.Script.Annotations.Partitioned
	if len(keys) == 0 {
		return diagnostic.Action{}
	} else if p.IsDynamic() || f.Script.NeedsEvent {
		return f.runFrom().With("--partition", keys[0])
	}
	byStart := func(a, b string) int {
		first, _ := p.Period(a) // These keys have been read before.
		second, _ := p.Period(b)
		return first.From.Compare(second.From)
	}
	start := slices.MinFunc(keys, byStart)
	for _, gone := range deleted {
		if byStart(gone, start) > 0 {
			keys = slices.DeleteFunc(keys, func(key string) bool { return byStart(key, gone) > 0 })
		}
	}
	return diagnostic.Backfill.On(f.Script.Path).With("--start", start, "--end", slices.MaxFunc(keys, byStart))
}

// summary counts a period as missing once it has ended, from start= or else from the first that has run.
func (f Facts) summary(now time.Time) *api.PartitionStatus {
	summary := &api.PartitionStatus{Missing: []string{}, Failed: []string{}, Stale: []string{}}
	p := f.Script.Annotations.Partitioned
	from := p.Begins()
	for _, key := range f.keys() {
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
		summary.Materialized++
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

const (
	// dynamicCells is how many keys of a script with dynamic partitions make a page.
	dynamicCells = 400
	day          = 24 * time.Hour
)

// gridPages gives, for each grain, the span of a page and how its rows are named.
var gridPages = map[string]struct {
	span time.Duration
	row  string
}{"hourly": {14 * day, time.DateOnly}, "daily": {366 * day, "2006-01"}, "weekly": {4 * 366 * day, "2006"}, "monthly": {10 * 366 * day, "2006"}}

// Grid gives one page of partitions with their states, up to the key end or else up to the present.
// running gives the unfinished run of each partition that has one.
func (f Facts) Grid(end string, now time.Time, running map[string]string) (api.Grid, error) {
	grid, err := f.page(end, now)
	for i := range grid.Cells {
		cell := &grid.Cells[i]
		reason, last := f.Partition(cell.Key), f.Partitions[cell.Key]
		cell.Reason, cell.Run, cell.At = string(reason), last.Run, last.StartedAt
		cell.State = cmp.Or(map[Reason]string{UpToDate: "made", Missing: "missing", Failed: "failed"}[reason], "stale")
		if run := running[cell.Key]; run != "" {
			cell.State, cell.Run, cell.Reason = "running", run, ""
		}
	}
	return grid, err
}

// page lists the keys up to end, or else up to the present.
func (f Facts) page(end string, now time.Time) (api.Grid, error) {
	p := f.Script.Annotations.Partitioned
	grid := api.Grid{Grain: p.Kind, Cells: []api.Cell{}}
	if p.IsDynamic() {
		keys := slices.DeleteFunc(f.keys(), func(key string) bool { return end != "" && key > end })
		if len(keys) > dynamicCells {
			grid.Earlier, keys = keys[len(keys)-dynamicCells-1], keys[len(keys)-dynamicCells:]
		}
		for _, key := range keys {
			grid.Cells = append(grid.Cells, api.Cell{Key: key})
		}
		return grid, nil
	}
	last, page := p.PeriodAt(now), gridPages[p.Kind]
	if end != "" {
		var err error
		if last, err = p.Period(end); err != nil {
			return grid, err
		}
	}
	zone, _ := time.LoadLocation(p.Timezone) // The annotation has been checked.
	rowOf := func(period assets.Period) string { return period.From.In(zone).Format(page.row) }
	periods := p.Between(last.From.Add(-page.span), last.To, 1000)
	// The first row would be a part of one, unless it holds the very first partition.
	if before := last.From.Add(-page.span); len(periods) > 0 && p.Begins().Before(before) {
		partial := rowOf(periods[0])
		for len(periods) > 1 && rowOf(periods[0]) == partial {
			grid.Earlier, periods = periods[0].Key, periods[1:]
		}
	}
	for _, period := range periods {
		if !period.From.After(last.From) && period.To.After(p.Begins()) {
			grid.Cells = append(grid.Cells, api.Cell{Key: period.Key, Group: rowOf(period)})
		}
	}
	return grid, nil
}

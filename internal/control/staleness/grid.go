package staleness

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/pkg/assets"
)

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
		keys := slices.DeleteFunc(slices.Sorted(maps.Keys(f.Partitions)), func(key string) bool { return end != "" && key > end })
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

package httpapi

import (
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/control/history"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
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

func (s *Server) showPartitions(r *http.Request) (any, error) {
	ctx, query := r.Context(), r.URL.Query()
	d, err := s.current(ctx)
	if err != nil {
		return nil, err
	}
	script, err := d.FindScript("", query.Get("script"))
	if err != nil {
		return nil, diagnostic.NotFound.Wrap(err)
	} else if script.Annotations.Partitioned == nil {
		return nil, diagnostic.InvalidArgument.Errorf("%s is not partitioned", script.Path)
	}
	standings, _, err := s.standings(ctx, script)
	if err != nil {
		return nil, err
	}
	ledger, err := s.partitionsOf(ctx, script, standings[script.Path], nil)
	if err != nil {
		return nil, err
	}
	grid, err := ledger.page(query.Get("end"), time.Now())
	if err != nil {
		return nil, diagnostic.InvalidArgument.Wrap(err)
	}
	unfinished := map[string]string{}
	for _, status := range []jobs.Status{jobs.StatusQueued, jobs.StatusRunning, jobs.StatusRetrying} {
		runs, err := s.History.List(ctx, history.Filter{Script: script.Path, Exact: true, Status: status})
		if err != nil {
			return nil, err
		}
		for _, run := range runs {
			unfinished[run.Partition] = run.ID
		}
	}
	for i := range grid.Cells {
		cell := &grid.Cells[i]
		cell.Reason, cell.Run, cell.At = ledger.fault(cell.Key), ledger.made[cell.Key].Run, ledger.made[cell.Key].StartedAt
		cell.State = map[string]string{"": "made", partitionMissing: "missing", partitionFailed: "failed", partitionEdited: "stale", partitionBehind: "stale"}[cell.Reason]
		if run := unfinished[cell.Key]; run != "" {
			cell.State, cell.Run, cell.Reason = "running", run, ""
		}
	}
	return grid, nil
}

// page lists the keys up to end, or else up to the present.
func (l partitionLedger) page(end string, now time.Time) (api.Grid, error) {
	p := l.script.Annotations.Partitioned
	grid := api.Grid{Grain: p.Kind, Cells: []api.Cell{}}
	if p.IsDynamic() {
		keys := slices.DeleteFunc(slices.Sorted(maps.Keys(l.made)), func(key string) bool { return end != "" && key > end })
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

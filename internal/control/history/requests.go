package history

import (
	"context"
	"slices"

	"github.com/millrace/millrace/pkg/jobs"
)

// UnloadedRequests returns, by script, the failed runs of the requests that its table lacks, in the order in which those came.
func (h *History) UnloadedRequests(ctx context.Context) (map[string][]jobs.Run, error) {
	found := map[string][]jobs.Run{}
	err := h.scanRuns(ctx, func(r jobs.Run) {
		// The text may also be among a run's arguments.
		if r.Unloaded {
			found[r.Script] = append(found[r.Script], r)
		}
	}, `AND status = 'failed' AND record LIKE '%"unloaded":true%'`)
	for _, runs := range found {
		slices.SortFunc(runs, CompareLoads)
	}
	return found, err
}

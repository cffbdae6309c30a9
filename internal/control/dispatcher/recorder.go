package dispatcher

import (
	"context"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/millrace/millrace/internal/control/history"
	"github.com/millrace/millrace/internal/control/planner"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/pkg/jobs"
)

// recordAfter gathers changes into one transaction. Readers flush first, so they never see the delay.
const recordAfter = 250 * time.Millisecond

// recorder writes the run history in the background, so that it does not delay runs.
type recorder struct {
	history *history.History
	logger  *zap.Logger
	added   chan struct{}

	// flushing makes a flush wait for the one before it, whose records it must cover.
	flushing sync.Mutex
	mu       sync.Mutex
	runs     []jobs.Run
	requests []string
	renames  []events.Renamed
}

func (r *recorder) add(effects planner.Effects) {
	r.mu.Lock()
	r.runs, r.requests = append(r.runs, effects.Runs...), append(r.requests, effects.Opened...)
	r.renames = append(r.renames, effects.Renames...)
	r.mu.Unlock()
	signal(r.added)
}

// pending finds a run that history may not have yet.
func (r *recorder) pending(id string) (jobs.Run, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if i := slices.IndexFunc(r.runs, func(run jobs.Run) bool { return run.ID == id }); i >= 0 {
		return r.runs[i], true
	}
	return jobs.Run{}, false
}

func (r *recorder) flush(ctx context.Context) error {
	r.flushing.Lock()
	defer r.flushing.Unlock()
	r.mu.Lock()
	runs, requests, renames := r.runs, r.requests, r.renames
	r.mu.Unlock()
	if len(runs)+len(requests)+len(renames) == 0 {
		return nil
	}
	if err := r.history.Write(ctx, runs, requests, renames...); err != nil {
		return err
	}
	r.mu.Lock()
	r.runs, r.requests, r.renames = r.runs[len(runs):], r.requests[len(requests):], r.renames[len(renames):]
	r.mu.Unlock()
	return nil
}

func (r *recorder) run(ctx context.Context) {
	onSignal(ctx, r.added, recordAfter, r.flush, r.logger, "history is behind the log")
}

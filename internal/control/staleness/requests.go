package staleness

import (
	"fmt"
	"slices"
	"time"

	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

// Requests are those that were accepted for a table, whose runs failed, and that nobody has skipped.
type Requests struct {
	// Failed is in order of arrival.
	Failed []jobs.Run
	// KeptSince is the time from which all inputs are kept.
	KeptSince time.Time
}

// IsBeyondOrder reports whether an old input can no longer be loaded in its turn: it would overwrite later ones, which may not be kept.
func (f Facts) IsBeyondOrder(r jobs.Run) bool {
	return f.Script.LastInputWins() && r.QueuedAt.Before(f.Requests.KeptSince) && f.Planner.Succeeded.After(r.QueuedAt)
}

// LoadableRequests are the failed requests that a replay can load in their turn.
func (f Facts) LoadableRequests() []jobs.Run {
	return slices.DeleteFunc(slices.Clone(f.Requests.Failed), f.IsBeyondOrder)
}

func (f Facts) requestCauses() (causes []cause) {
	// Under replace, a later input takes the place of one that failed before an edit of the strategy.
	if f.Script.Managed() == nil || f.Script.Recomputes() {
		return nil
	}
	load, skip := diagnostic.Replay.On(f.Script.Path).With("--failed"), diagnostic.Skip.On(f.Script.Path).With("--all")
	loadable := f.LoadableRequests()
	if len(loadable) > 0 {
		causes = append(causes, cause{fmt.Sprintf("%s; correct the script and load what failed, or give that up with %s", describeFailed(loadable), skip), load})
	}
	// Those that are beyond order are the oldest.
	if old := f.Requests.Failed[:len(f.Requests.Failed)-len(loadable)]; len(old) > 0 {
		causes = append(causes, cause{
			fmt.Sprintf("%s, and later inputs are no longer kept; give up what failed, or let it overwrite newer rows with %s", describeFailed(old), load.With("--force")), skip,
		})
	}
	return causes
}

func describeFailed(requests []jobs.Run) string {
	if len(requests) == 1 {
		return fmt.Sprintf("it lacks 1 accepted request, which failed in run %.8s", requests[0].ID)
	}
	return fmt.Sprintf("it lacks %d accepted requests, of which the first failed in run %.8s", len(requests), requests[0].ID)
}

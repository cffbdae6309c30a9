package executor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/api"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/upkeep"
	"github.com/millrace/millrace/pkg/jobs"
)

// clockMargin allows for the clocks of the machines that write a lake, and for a short write by another program.
const clockMargin = 10 * time.Minute

// runUpkeep tends each lake, or the one that was asked for.
func (a *attempt) runUpkeep(ctx context.Context) (json.RawMessage, error) {
	var only, depth string
	_, _ = json.Unmarshal(a.Args[jobs.UpkeepLake], &only), json.Unmarshal(a.Args[jobs.UpkeepDepth], &depth)
	overview, err := a.Leader.Overview(ctx)
	if err != nil {
		return nil, err
	}
	// Nothing that is under way began before this.
	quietSince := a.QueuedAt
	if oldest := overview.OldestWork; !oldest.IsZero() && oldest.Before(quietSince) {
		quietSince = oldest
	}
	done := map[string]*api.Maintained{}
	var notes []string
	for _, name := range slices.Sorted(maps.Keys(a.Site.Settings.Lakes)) {
		if only != "" && name != only {
			continue
		}
		err = errors.Join(err, upkeep.With(ctx, a.Site, a.Engines, name, func(l upkeep.Lake) (err error) {
			m := &api.Maintained{}
			done[name] = m
			doubt, err := a.tend(ctx, name, l, depth, quietSince.Add(-clockMargin), m)
			notes = append(notes, fmt.Sprintf("%s: %d files became %d, %d snapshots expired, %d files removed", name, m.Replaced, m.Written, m.Expired, m.Removed+m.Orphans))
			if doubt != "" {
				notes = append(notes, fmt.Sprintf("the orphan files of %s were left, because %s", name, doubt))
			}
			return err
		}))
	}
	if a.outcome.Note = strings.Join(notes, "; "); err != nil {
		return nil, &jobs.Failure{Message: err.Error(), Fix: "`millrace ducklake verify` shows whether files are damaged"}
	}
	return json.Marshal(done)
}

func (a *attempt) tend(ctx context.Context, name string, l upkeep.Lake, depth string, floor time.Time, done *api.Maintained) (doubt string, err error) {
	ago := func(age time.Duration) time.Time {
		return slices.MinFunc([]time.Time{time.Now().Add(-age), floor}, time.Time.Compare)
	}
	retention, task := a.Site.Settings.Retention, &engine.Upkeep{Lake: name, Thorough: depth == jobs.UpkeepThorough}
	if depth != jobs.UpkeepQuick {
		task.ExpireBefore = ago(retention.Snapshots)
	}
	result, failure := a.Engines.Run(ctx, engine.Request{RunID: a.Run, Attempt: a.Number, Upkeep: task})
	done.Compaction, done.Expired = result.Compaction, result.Expired
	if done.Removed, err = l.RemoveDiscarded(ctx, ago(retention.Files)); err == nil && depth != jobs.UpkeepQuick {
		done.Orphans, doubt, err = l.RemoveOrphans(ctx, ago(upkeep.OrphanGrace))
	}
	return doubt, errors.Join(failure, err)
}

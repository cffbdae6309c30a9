package executor

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/engine/upkeep"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/leader"
	"github.com/millrace/millrace/internal/storage/ownership"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
	"github.com/millrace/millrace/pkg/lake"
)

// clockMargin allows for the clocks of the machines that write a lake, and for a short write by another program.
const clockMargin = 10 * time.Minute

// runUpkeep tends each lake, or the one that was asked for.
func (a *attempt) runUpkeep(ctx context.Context) (json.RawMessage, error) {
	var only, depth string
	_, _ = json.Unmarshal(a.Args[events.MaintenanceLake], &only), json.Unmarshal(a.Args[events.MaintenanceDepth], &depth)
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
	for _, name := range slices.Sorted(maps.Keys(a.Storage.Settings.Lakes)) {
		if only != "" && name != only {
			continue
		}
		err = errors.Join(err, upkeep.With(ctx, a.lakes(), name, func(l upkeep.Lake) (err error) {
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
		if refusal, is := jobs.AsFailure(err); is && refusal.Permanent {
			return nil, refusal
		}
		return nil, diagnostic.ScriptError.New(err.Error()).WithFix("`millrace ducklake verify` shows whether files are damaged")
	}
	return json.Marshal(done)
}

func (a *attempt) tend(ctx context.Context, name string, l upkeep.Lake, depth string, floor time.Time, done *api.Maintained) (doubt string, err error) {
	ago := func(age time.Duration) time.Time {
		return slices.MinFunc([]time.Time{time.Now().Add(-age), floor}, time.Time.Compare)
	}
	retention, task := a.Storage.Settings.Retention, &engine.Upkeep{Lake: name, Thorough: depth == events.MaintenanceThorough}
	if depth != events.MaintenanceQuick {
		task.ExpireBefore = ago(retention.Snapshots)
	}
	if _, err := a.checkOwned(ctx, name); err != nil {
		return "", err
	}
	result, failure := a.Engines.Run(ctx, engine.Request{RunID: a.Run, Attempt: a.Number, Upkeep: task, Requires: a.RequiredSnapshots})
	done.Compaction, done.Expired = result.Compaction, result.Expired
	// Compaction may have taken long.
	whole, err := a.checkOwned(ctx, name)
	if err == nil {
		done.Removed, err = l.RemoveDiscarded(ctx, ago(retention.Files))
	}
	switch {
	case err != nil || depth == events.MaintenanceQuick:
	case whole:
		done.Orphans, doubt, err = l.RemoveOrphans(ctx, ago(upkeep.OrphanGrace))
	default:
		doubt = "its catalog has lost commits, of whose rows they may be the only copy"
	}
	return doubt, errors.Join(failure, err)
}

func (e *Executor) lakes() *ownership.Lakes {
	return &ownership.Lakes{Settings: e.Storage.Settings, Stores: e.Storage.Stores, ReadCatalog: e.Engines.ReadCatalog}
}

// checkOwned fails unless the catalog that this worker reaches is the one that the lake's folder belongs to, with all
// its commits. whole is false while an earlier loss has not been made good.
func (a *attempt) checkOwned(ctx context.Context, name string) (whole bool, err error) {
	reply, err := a.Leader.Call(ctx, leader.Call{Lakes: true})
	if err != nil {
		return false, err
	}
	found, err := a.lakes().Inspect(ctx, name, a.RequiredSnapshots[name])
	if err == nil && !found.Chain.HasAll(a.RequiredSnapshots[name]) {
		err = lake.ErrRewound
	}
	status := reply.Lakes[name]
	return status.Recovering+len(status.Losses) == 0, cmp.Or(err, found.CheckWritable())
}

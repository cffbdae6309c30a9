// Package maintenance compacts a lake's files, expires its snapshots, deletes the files that
// nothing needs, and verifies the rest. The planner decides when a run is due.
package maintenance

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/catalog/commit"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/leader"
	"github.com/millrace/millrace/internal/storage"
	"github.com/millrace/millrace/internal/storage/ownership"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

// clockMargin allows for the clocks of the machines that write a lake, and for a short write by another program.
const clockMargin = 10 * time.Minute

// Task is the part of a lake's maintenance that needs DuckDB.
type Task struct {
	Lake     string
	Thorough bool
	// ExpireBefore is zero if no snapshot is to be expired.
	ExpireBefore time.Time
	// Needed are snapshots from which all stay, however old.
	Needed []int64
}

// Run expires snapshots and then compacts, on a connection that has the lake attached.
func (t Task) Run(ctx context.Context, l *commit.Lake, conn *sql.Conn, origin catalog.Origin) (done api.Maintained, err error) {
	var expiry error
	if !t.ExpireBefore.IsZero() {
		done.Expired, expiry = Expire(ctx, l, conn, origin, t.ExpireBefore, t.Needed...)
	}
	done.Compaction, err = Compact(ctx, l, conn, origin, t.Thorough)
	return done, errors.Join(expiry, err)
}

// Job is one attempt of the maintenance script, on a worker.
type Job struct {
	Lakes  *ownership.Lakes
	Leader *leader.Client
	// RequiredSnapshots are those that each lake's catalog must have before anything is deleted.
	RequiredSnapshots map[string][]jobs.Snapshot
	// HasWriter reports whether a deployed script writes a table: the one that last did, or another.
	HasWriter func(script string, table assets.Asset) bool
	// InEngine calls a task's Run in an engine.
	InEngine func(context.Context, Task) (api.Maintained, error)
}

// Run maintains each lake, or the one that the arguments name. The note is valid beside an error too.
func (j Job) Run(ctx context.Context, args jobs.Args, queuedAt time.Time) (result json.RawMessage, note string, err error) {
	var only, depth string
	_, _ = json.Unmarshal(args[events.MaintenanceLake], &only), json.Unmarshal(args[events.MaintenanceDepth], &depth)
	overview, err := j.Leader.Overview(ctx)
	if err != nil {
		return nil, "", err
	}
	began := queuedAt
	if !overview.OldestWork.IsZero() {
		began = earlier(began, overview.OldestWork)
	}
	all := map[string]api.Maintained{}
	var notes []string
	for _, name := range j.Lakes.Names() {
		if only != "" && name != only {
			continue
		}
		err = errors.Join(err, withLake(ctx, j.Lakes, name, func(c *catalog.Catalog, folder storage.Folder) error {
			done, skipped, err := j.maintain(ctx, name, c, folder, depth, began)
			all[name] = done
			notes = append(notes, fmt.Sprintf("%s: %d files became %d, %d snapshots expired, %d files removed", name, done.Replaced, done.Written, done.Expired, done.Removed+done.Orphans))
			if skipped != "" {
				notes = append(notes, fmt.Sprintf("the orphan files of %s were left, because %s", name, skipped))
			}
			return err
		}))
	}
	if note = strings.Join(notes, "; "); err != nil {
		if refusal, is := jobs.AsFailure(err); is && refusal.Permanent {
			return nil, note, refusal
		}
		return nil, note, diagnostic.ScriptError.New(err.Error()).WithFix("`millrace ducklake verify` shows whether files are damaged")
	}
	result, err = json.Marshal(all)
	return result, note, err
}

// maintain takes one lake through the steps, in order. No write that is under way began before the time began.
// skipped says why orphan files were left, if they were.
func (j Job) maintain(ctx context.Context, name string, c *catalog.Catalog, folder storage.Folder, depth string, began time.Time) (done api.Maintained, skipped string, err error) {
	ago := func(age time.Duration) time.Time { return earlier(time.Now().Add(-age), began.Add(-clockMargin)) }
	retention, task := j.Lakes.Settings.Retention, Task{Lake: name, Thorough: depth == events.MaintenanceThorough}
	if _, err := j.checkOwned(ctx, name); err != nil {
		return done, "", err
	}
	if err := j.planExpiry(ctx, c, &task, depth == events.MaintenanceQuick, began); err != nil {
		return done, "", err
	}
	done, failure := j.InEngine(ctx, task)
	// The lake may have changed hands during a long compaction.
	complete, err := j.checkOwned(ctx, name)
	if err == nil {
		done.Removed, err = c.DeleteScheduledFiles(ctx, ago(retention.Files), func(paths []string) error { return deleteFiles(ctx, folder, paths) })
	}
	switch {
	case err != nil || depth == events.MaintenanceQuick:
	case complete:
		done.Orphans, skipped, err = deleteOrphans(ctx, c, folder, ago(orphanGrace))
	default:
		skipped = "its catalog has lost commits, of whose rows they may be the only copy"
	}
	return done, skipped, errors.Join(failure, err)
}

// checkOwned fails unless the catalog that this worker reaches is the one that the lake's folder belongs to, with
// the required snapshots. complete is false while commits that it lost earlier have not been made again.
func (j Job) checkOwned(ctx context.Context, name string) (complete bool, err error) {
	reply, err := j.Leader.Call(ctx, leader.Call{Lakes: true})
	if err != nil {
		return false, err
	}
	found, err := j.Lakes.Inspect(ctx, name, j.RequiredSnapshots[name])
	if err == nil && !found.Chain.HasAll(j.RequiredSnapshots[name]) {
		err = catalog.ErrLostCommits
	}
	status := reply.Lakes[name]
	return status.Recovering+len(status.Losses) == 0, cmp.Or(err, found.CheckWritable())
}

// withLake calls use if the lake has been created.
func withLake(ctx context.Context, lakes *ownership.Lakes, name string, use func(*catalog.Catalog, storage.Folder) error) error {
	return lakes.ReadCatalog(ctx, name, func(c *catalog.Catalog) error {
		folder, err := lakes.Folder(ctx, name)
		if err != nil {
			return err
		}
		return use(c, folder)
	})
}

func earlier(a, b time.Time) time.Time { return slices.MinFunc([]time.Time{a, b}, time.Time.Compare) }

package dispatcher

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	smithytime "github.com/aws/smithy-go/time"
	"go.uber.org/zap"

	"github.com/millrace/millrace/internal/control/planner"
	"github.com/millrace/millrace/internal/storage"
	"github.com/millrace/millrace/internal/storage/ownership"
	"github.com/millrace/millrace/pkg/jobs"
)

const (
	sweepEvery = 24 * time.Hour
	// sweptMarker is an object whose age tells a short-lived local process whether a sweep is due.
	sweptMarker = "swept"
	// objectGrace protects objects that a running script has written and not yet reported.
	objectGrace = 24 * time.Hour
)

func (t *term) sweepWhenDue(ctx context.Context) {
	folder := t.Folders.Checkpoints
	for {
		marker, err := folder.Store.Stat(ctx, folder.Prefix+sweptMarker)
		if errors.Is(err, storage.ErrNotFound) || err == nil && time.Since(marker.Modified) > min(sweepEvery, t.Retention) {
			if err = t.sweep(ctx, time.Now()); err == nil {
				err = folder.Write(ctx, sweptMarker, nil)
			}
		}
		if err != nil && ctx.Err() == nil {
			t.Logger.Warn("old runs were not removed", zap.Error(err))
		}
		if smithytime.SleepWithContext(ctx, min(max(t.Retention, time.Minute), time.Hour)) != nil {
			return
		}
	}
}

// sweep removes runs and objects older than the retention, unless live state or a kept run refers to them.
func (t *term) sweep(ctx context.Context, now time.Time) error {
	var live planner.References
	if err := t.read(func() { live = t.planner.References() }); err != nil {
		return err
	}
	if _, err := t.checkOwner(ctx); err != nil {
		return err
	}
	if err := t.recorder.flush(ctx); err != nil {
		return err
	}
	old, err := t.oldObjects(ctx, now)
	if err != nil {
		return err
	}
	if err := t.History.EachBefore(ctx, now.Add(-t.Retention), old.expire); err != nil {
		return err
	}
	if err := t.History.Expire(ctx, now.Add(-t.Retention), live.Runs); err != nil {
		return err
	}
	needed, err := t.sweepInventory(ctx, now)
	if err != nil || len(old.keys)+len(old.runs) == 0 {
		return err
	}
	for _, key := range needed {
		old.keep(key)
	}
	old.keepLive(live)
	if err := t.History.Each(ctx, old.keepRun); err != nil {
		return err
	}
	for key := range old.keys {
		if strings.HasPrefix(key, t.Folders.Uploads.Prefix) {
			if marker, err := t.Folders.Uploads.Store.Stat(ctx, strings.TrimSuffix(key, storage.ReuploadSuffix)+storage.ReuploadSuffix); err == nil && now.Sub(marker.Modified) < objectGrace {
				continue
			}
		}
		if err := t.Folders.Logs.Store.Delete(ctx, key); err != nil {
			return err
		}
	}
	return t.pruneReceipts(ctx, old)
}

// expiredObjects holds the keys in the default storage to delete. It starts with all the old ones, and those
// still in use are taken out, so it stays small however many runs are kept.
type expiredObjects struct {
	folders storage.SystemFolders
	keys    map[string]bool
	// runs has the batches of each run that is removed.
	runs map[string][]jobs.Version
}

func (t *term) oldObjects(ctx context.Context, now time.Time) (expiredObjects, error) {
	s := t.Folders
	old := expiredObjects{folders: s, keys: map[string]bool{}, runs: map[string][]jobs.Version{}}
	for _, folder := range []storage.Folder{s.Bodies, s.Deployments, s.Logs, s.Uploads, s.Versions, s.Batches, s.UnreferencedVersions, s.Partial, s.Checkpoints, s.Journal, s.Inventory, s.MessageIDs} {
		cutoff, prefixes := now.Add(-max(t.Retention, objectGrace)), []string{""}
		switch folder.Prefix {
		case s.UnreferencedVersions.Prefix, s.Partial.Prefix, s.Inventory.Prefix:
			cutoff = now.Add(-objectGrace)
		case s.Batches.Prefix:
			prefixes = daysUpTo(cutoff)
		case s.MessageIDs.Prefix:
			// Each is named by the day on which it expires.
			cutoff, prefixes = now, daysUpTo(now.Add(-2*objectGrace))
		}
		for _, prefix := range prefixes {
			found, err := folder.List(ctx, prefix)
			if err != nil {
				return old, err
			}
			for _, info := range found {
				ownCheckpoint := folder.Prefix == s.Checkpoints.Prefix && (strings.HasPrefix(info.Key, t.checkpoints.log.String()) || info.Key == ownership.OwnerName)
				if !info.Modified.After(cutoff) && !ownCheckpoint {
					old.keys[folder.Prefix+info.Key] = true
				}
			}
		}
	}
	return old, nil
}

// daysUpTo gives prefixes that cover the names which begin with a date of the ten years up to a time.
func daysUpTo(last time.Time) (prefixes []string) {
	year, month, day := last.UTC().Date()
	for y := year - 10; y < year; y++ {
		prefixes = append(prefixes, fmt.Sprintf("%d-", y))
	}
	for m := time.January; m < month; m++ {
		prefixes = append(prefixes, fmt.Sprintf("%d-%02d-", year, m))
	}
	for d := 1; d <= day; d++ {
		prefixes = append(prefixes, fmt.Sprintf("%d-%02d-%02d", year, month, d))
	}
	return prefixes
}

func (k expiredObjects) keep(key string) { delete(k.keys, key) }

func (k expiredObjects) keepLive(live planner.References) {
	for _, id := range live.Deployments {
		k.keep(k.folders.Deployments.Prefix + id)
	}
	for _, inputs := range live.Inputs {
		k.keepInputs(inputs)
	}
	for _, id := range live.Runs {
		delete(k.runs, id)
	}
}

func (k expiredObjects) keepRun(r jobs.Run) {
	delete(k.runs, r.ID)
	k.keep(k.folders.Deployments.Prefix + r.Deployment)
	for attempt := 1; attempt <= r.Attempts; attempt++ {
		k.keep(k.folders.Logs.Prefix + storage.LogName(r.ID, attempt))
	}
	k.keepInputs(r.Inputs)
}

func (k expiredObjects) keepInputs(inputs jobs.Inputs) {
	for _, page := range inputs.Pages() {
		k.keepInputs(page.Inputs())
	}
	batches := []*jobs.Batch{inputs.Call}
	for _, version := range inputs.Batches() {
		batches = append(batches, version.Batch)
	}
	for _, batch := range batches {
		for i := 0; batch != nil && i < len(batch.Parts); i++ {
			k.keep(k.folders.Batches.Prefix + batch.Parts[i])
		}
	}
	for i := 0; inputs.Call != nil && i < len(inputs.Call.Uploads); i++ {
		k.keep(inputs.Call.Uploads[i])
	}
	if inputs.Version != nil {
		k.keep(inputs.Version.Copy)
	}
	for _, version := range inputs.With {
		k.keep(version.Copy)
	}
	for _, arg := range inputs.Args {
		var upload struct{ S3 string }
		if json.Unmarshal(arg, &upload) == nil {
			k.keep(upload.S3)
		}
	}
}

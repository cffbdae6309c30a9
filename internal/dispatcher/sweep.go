package dispatcher

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/millrace/millrace/internal/planner"
	"github.com/millrace/millrace/internal/storage"
	"github.com/millrace/millrace/pkg/jobs"
)

const (
	sweepEvery = 24 * time.Hour
	// sweptMarker is an object whose age tells a short-lived local process whether a sweep is due.
	sweptMarker = "swept"
	// objectGrace protects objects that a running script has written and not yet reported.
	objectGrace = 24 * time.Hour
)

func (t *term) keepTidy(ctx context.Context) {
	shelf := t.Shelves.Checkpoints
	for {
		marker, err := shelf.Store.Stat(ctx, shelf.Prefix+sweptMarker)
		if errors.Is(err, storage.ErrNotFound) || err == nil && time.Since(marker.Modified) > min(sweepEvery, t.Retention) {
			if err = t.sweep(ctx, time.Now()); err == nil {
				err = shelf.Write(ctx, sweptMarker, nil)
			}
		}
		if err != nil && ctx.Err() == nil {
			t.Logger.Warn("old runs were not removed", zap.Error(err))
		}
		if !pause(ctx, time.Hour) {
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
	if err := t.recorder.flush(ctx); err != nil {
		return err
	}
	if err := t.History.Expire(ctx, now.Add(-t.Retention), live.Runs); err != nil {
		return err
	}
	kept := keptObjects{shelves: t.Shelves, keys: map[string]bool{}}
	for _, id := range live.Deployments {
		kept.keys[t.Shelves.Deployments.Prefix+id] = true
	}
	for _, inputs := range live.Inputs {
		kept.addInputs(inputs)
	}
	if err := t.History.Each(ctx, kept.addRun); err != nil {
		return err
	}
	s := t.Shelves
	for _, shelf := range []storage.Shelf{s.Bodies, s.Deployments, s.Logs, s.Uploads, s.Versions, s.Batches, s.Spares, s.Partial, s.Checkpoints} {
		cutoff := now.Add(-max(t.Retention, objectGrace))
		if shelf.Prefix == s.Spares.Prefix || shelf.Prefix == s.Partial.Prefix {
			cutoff = now.Add(-objectGrace)
		}
		found, err := shelf.List(ctx, "")
		if err != nil {
			return err
		}
		for _, info := range found {
			ownCheckpoint := shelf.Prefix == s.Checkpoints.Prefix && strings.HasPrefix(info.Key, t.checkpoints.log.String())
			if info.Modified.After(cutoff) || kept.keys[shelf.Prefix+info.Key] || ownCheckpoint {
				continue
			}
			if err := shelf.Delete(ctx, info.Key); err != nil {
				return err
			}
		}
	}
	return nil
}

// keptObjects collects keys of the default storage.
type keptObjects struct {
	shelves storage.Shelves
	keys    map[string]bool
}

func (k keptObjects) addRun(r jobs.Run) {
	k.keys[k.shelves.Deployments.Prefix+r.Deployment] = true
	for attempt := 1; attempt <= r.Attempts; attempt++ {
		k.keys[k.shelves.Logs.Prefix+storage.LogName(r.ID, attempt)] = true
	}
	k.addInputs(r.Inputs)
}

func (k keptObjects) addInputs(inputs jobs.Inputs) {
	batches := []*jobs.Batch{inputs.Call}
	for _, version := range inputs.Batches() {
		batches = append(batches, version.Batch)
	}
	for _, batch := range batches {
		for i := 0; batch != nil && i < len(batch.Parts); i++ {
			k.keys[k.shelves.Batches.Prefix+batch.Parts[i]] = true
		}
	}
	for i := 0; inputs.Call != nil && i < len(inputs.Call.Uploads); i++ {
		k.keys[inputs.Call.Uploads[i]] = true
	}
	if inputs.Version != nil {
		k.keys[inputs.Version.Copy] = true
	}
	for _, version := range inputs.With {
		k.keys[version.Copy] = true
	}
	for _, arg := range inputs.Args {
		var upload struct{ S3 string }
		if json.Unmarshal(arg, &upload) == nil {
			k.keys[upload.S3] = true
		}
	}
}

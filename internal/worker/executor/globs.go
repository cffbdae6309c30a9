package executor

import (
	"context"
	"errors"
	"slices"

	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/storage"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
)

// followedGlobs returns the objects to read in place of each glob that the script both reads and is triggered by: the
// inbox item, or for an append without one, all that match. Under replace, globs are read whole.
func (a *attempt) followedGlobs(ctx context.Context, strategy assets.Strategy) ([]engine.Glob, error) {
	var patterns []assets.Asset
	for _, read := range a.script.Reads {
		followed := func(trigger assets.Asset) bool { return trigger.IsPattern() && trigger.Overlaps(read) }
		if !strategy.Properties().Replaces && read.Kind == assets.Object && read.IsPattern() && slices.ContainsFunc(a.script.Triggers, followed) {
			patterns = append(patterns, a.ownPartition().Resolve(read))
		}
	}
	globs := a.inboxItemIn(patterns)
	if len(globs) > 0 || !strategy.Properties().Appends {
		return globs, nil
	}
	for _, pattern := range patterns {
		objects, err := a.objectsOf(ctx, pattern)
		if err != nil {
			return nil, err
		}
		globs = append(globs, engine.Glob{Pattern: pattern, Objects: objects})
	}
	return globs, nil
}

func (a *attempt) inboxItemIn(patterns []assets.Asset) (globs []engine.Glob) {
	if a.Version == nil {
		return nil
	}
	for _, pattern := range patterns {
		glob := engine.Glob{Pattern: pattern}
		for _, version := range append([]jobs.Version{*a.Version}, a.With...) {
			if pattern.Matches(version.Asset) {
				glob.Objects = append(glob.Objects, engine.GlobObject{Asset: version.Asset, Stamp: version.Stamp})
			}
		}
		if len(glob.Objects) > 0 {
			globs = append(globs, glob)
		}
	}
	return globs
}

// objectsOf lists a glob's objects. It looks each up for the stamp that it would have in an inbox, which a bucket's listing lacks.
func (a *attempt) objectsOf(ctx context.Context, pattern assets.Asset) (objects []engine.GlobObject, err error) {
	name, _ := pattern.Object()
	store, err := a.Storage.Stores.Store(ctx, name)
	if err != nil {
		return nil, err
	}
	listed, err := a.session.Objects.Matches(ctx, pattern)
	if err != nil {
		return nil, err
	}
	for _, version := range listed {
		_, key := version.Asset.Object()
		info, err := store.Stat(ctx, key)
		if errors.Is(err, storage.ErrNotFound) {
			continue
		}
		object := engine.GlobObject{Asset: version.Asset, Stamp: info.Stamp}
		// An inbox item goes to one partition, and the others may want its rows too.
		if err == nil && a.ownPartition() == nil {
			object.ViaInbox, err = a.Storage.WrittenByRun(ctx, info)
		}
		if err != nil {
			return nil, err
		}
		objects = append(objects, object)
	}
	return objects, nil
}

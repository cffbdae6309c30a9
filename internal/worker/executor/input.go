package executor

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/engine/batches"
	"github.com/millrace/millrace/internal/storage"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

func isPlainObject(a assets.Asset) bool { return a.Kind == assets.Object && !a.IsPattern() }

// pinInputs fixes the versions that the script reads: its inbox item, and the current version of each other object that triggers it.
func (a *attempt) pinInputs(ctx context.Context) error {
	a.inputs = map[assets.Asset]currentObject{}
	if a.Version != nil && a.Version.Batch == nil {
		for _, version := range append([]jobs.Version{*a.Version}, a.With...) {
			a.inputs[version.Asset] = currentObject{Version: version, landed: true}
		}
	}
	for object := range a.Landings {
		found, err := a.currentVersion(ctx, object)
		if err != nil {
			return err
		}
		a.inputs[object] = found
	}
	for _, input := range a.inputs {
		a.session.Objects.Pin(input.Version)
	}
	return nil
}

// currentObject is the version of an object that a run should read. It has no stamp if the object does not exist.
type currentObject struct {
	jobs.Version
	// landed is set if a run wrote it.
	landed bool
}

// currentVersion ignores a version that a run has written but that no checkpoint or success has confirmed.
func (a *attempt) currentVersion(ctx context.Context, object assets.Asset) (currentObject, error) {
	if pinned, ok := a.inputs[object]; ok {
		return pinned, nil
	}
	name, key := object.Object()
	store, err := a.Storage.Stores.Store(ctx, name)
	if err != nil {
		return currentObject{}, err
	}
	info, err := store.Stat(ctx, key)
	found := currentObject{Version: jobs.Version{Asset: object, Stamp: info.Stamp}}
	if errors.Is(err, storage.ErrNotFound) || errors.Is(err, storage.ErrBadKey) {
		return found, nil
	}
	landing, followed := a.Landings[object]
	if err != nil || !followed {
		return found, err
	}
	if found.landed, err = a.Storage.WrittenByRun(ctx, info); err != nil {
		return found, err
	}
	switch {
	case landing.Latest != nil && (found.landed || landing.Latest.Stamp == info.Stamp):
		found.Version, found.landed = *landing.Latest, true
	case found.landed && info.Modified.After(landing.Since):
		return found, diagnostic.ScriptError.Errorf("%s has not landed: the run that wrote it has neither set its state nor succeeded", object).
			WithFix("run its producer, which lands it again")
	}
	return found, nil
}

func versionIdentity(v jobs.Version) string { return v.Asset.String() + " " + v.Stamp }

// identifyInput names the input of a managed write, which makes the write idempotent.
// It leaves the name empty where the run's id is the only identity.
func (a *attempt) identifyInput(ctx context.Context, write *engine.Managed) (err error) {
	// An append that reads globs object by object has a receipt for each object instead.
	if appends := write.Strategy.Properties().Appends; appends && len(write.Globs) > 0 || !appends && a.Version == nil {
		return nil
	}
	// What was read goes in Versions, so that a retry finds its own earlier write whatever has changed since.
	switch landings := a.landingsIdentity(); {
	case landings != "":
		write.Input, write.Versions = "objects", landings
	case len(a.objectArguments()) > 0 || !a.script.Unversioned:
		write.Input, write.InputSnapshots = engine.SourcesInput, len(a.objectArguments()) == 0
		write.Versions, err = a.sourcesIdentity(ctx)
	}
	return err
}

// identifyEvent is identifyInput for a run that a trigger started. One that reads whole batches has a receipt for each.
func (a *attempt) identifyEvent(ctx context.Context, write *engine.Managed, args jobs.Args) error {
	switch {
	case a.calls == nil:
	case a.Call == nil:
		write.Input, write.Position = a.calls.identity(), batches.PositionOf(a.calls.batch.PositionsKey(), a.calls.position)
	default:
		// Two webhooks are two events, however alike. A file is the same input however it was sent.
		if a.Args = args; len(a.objectArguments()) > 0 {
			return a.identifyInput(ctx, write)
		}
		// A replay has a run of its own, and names the one that took the request.
		write.Input = "run:" + a.batches[0].stamp
	}
	return nil
}

// landingsIdentity is the same for an inbox item and for a later manual run on the same objects.
// If the script has other triggers too, a file that no run landed is taken for a lookup table, and left out.
func (a *attempt) landingsIdentity() string {
	var landed, placed []string
	for _, input := range a.inputs {
		if input.landed {
			landed = append(landed, versionIdentity(input.Version))
		} else if input.Stamp != "" && len(a.Landings) == len(a.script.Triggers) {
			placed = append(placed, versionIdentity(input.Version))
		}
	}
	if len(landed) == 0 {
		landed = placed
	}
	slices.Sort(landed)
	return strings.Join(landed, ", ")
}

// sourcesIdentity covers the arguments and every object that the script reads.
func (a *attempt) sourcesIdentity(ctx context.Context) (string, error) {
	sum := sha256.New()
	args := maps.Clone(a.Args)
	if a.ownPartition() != nil {
		delete(args, "partition") // A receipt names it, however the run came by it.
	}
	if len(args) > 0 {
		if err := json.NewEncoder(sum).Encode(args); err != nil {
			return "", err
		}
	}
	for _, source := range slices.Concat(a.reads(), a.objectArguments()) {
		switch {
		case isPlainObject(source):
			found, err := a.currentVersion(ctx, source)
			if err != nil {
				return "", err
			}
			fmt.Fprintln(sum, versionIdentity(found.Version))
		case source.Kind == assets.Object:
			found, err := a.session.Objects.Matches(ctx, source)
			if err != nil {
				return "", err
			}
			for _, version := range found {
				fmt.Fprintln(sum, versionIdentity(version))
			}
		}
	}
	return fmt.Sprintf("%x ", sum.Sum(nil)), nil
}

func (a *attempt) objectArguments() (objects []assets.Asset) {
	for _, param := range a.script.Params {
		var uri string
		var object struct{ S3, Storage string }
		switch value := a.Args[param.Name]; {
		case !param.Object:
		case json.Unmarshal(value, &uri) == nil:
			if parsed, err := assets.Parse(uri); err == nil {
				objects = append(objects, parsed)
			}
		case json.Unmarshal(value, &object) == nil:
			objects = append(objects, assets.NewObject(object.Storage, strings.TrimLeft(object.S3, "/")))
		}
	}
	return objects
}

// triggerGlobs returns the objects to read in place of each glob that the script both reads and is triggered by: the
// inbox item, or for an append without one, all that match. Under replace, globs are read whole.
func (a *attempt) triggerGlobs(ctx context.Context, strategy assets.Strategy) ([]engine.Glob, error) {
	if strategy.Properties().Replaces {
		return nil, nil
	}
	patterns := a.followedGlobs()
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

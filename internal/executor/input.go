package executor

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/storage"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
)

func isPlainObject(a assets.Asset) bool { return a.Kind == assets.Object && !a.IsPattern() }

// pinInputs makes the script read its inbox item, and never what a failed run left in an input's place.
func (a *attempt) pinInputs(ctx context.Context) error {
	if len(a.Rollbacks) > 0 {
		for _, trigger := range a.script.Triggers {
			if !isPlainObject(trigger) {
				continue
			}
			version, _, err := a.currentVersion(ctx, trigger)
			if err != nil {
				return err
			}
			a.session.Objects.Pin(version)
		}
	}
	if a.Version != nil {
		a.session.Objects.Pin(*a.Version)
	}
	return nil
}

// currentVersion is the version of an object that counts. It has no stamp if there is none.
func (a *attempt) currentVersion(ctx context.Context, object assets.Asset) (jobs.Version, storage.Info, error) {
	name, key := object.Object()
	store, err := a.Site.Stores.Store(ctx, name)
	if err != nil {
		return jobs.Version{}, storage.Info{}, err
	}
	info, err := store.Stat(ctx, key)
	if errors.Is(err, storage.ErrNotFound) || errors.Is(err, storage.ErrBadKey) {
		err = nil
	}
	if earlier, abandoned := a.Rollbacks[info.Stamp]; abandoned {
		return earlier, info, err
	}
	return jobs.Version{Asset: object, Stamp: info.Stamp}, info, err
}

func versionIdentity(v jobs.Version) string { return v.Asset.String() + " " + v.Stamp }

// identifyInput names what a managed write loads, so that the table takes it once.
// It leaves the name empty where the input is the run itself.
func (a *attempt) identifyInput(ctx context.Context, write *engine.Managed) (err error) {
	triggers := a.script.Triggers
	loadsObjects := len(triggers) > 0 && !slices.ContainsFunc(triggers, func(t assets.Asset) bool { return !isPlainObject(t) })
	switch {
	case a.Version != nil && write.Strategy == assets.Append && !slices.Contains(triggers, a.Version.Asset) && slices.ContainsFunc(triggers, assets.Asset.IsPattern):
		// The query would read every object of the glob again, and so double the earlier ones.
		return &jobs.Failure{
			Message: fmt.Sprintf("an append that follows a glob is not supported yet, and %s has landed", a.Version.Asset),
			Fix:     "use key=, or land every batch under one key", Permanent: true,
		}
	case a.Version != nil:
		write.Input = versionIdentity(*a.Version)
	case a.Force || write.Strategy != assets.Append:
	case loadsObjects:
		write.Input, err = a.latestLanding(ctx)
	case len(a.objectArguments()) > 0:
		write.Input, err = a.sourcesIdentity(ctx)
	case !a.script.Unversioned:
		write.InputSnapshots = true
		write.Input, err = a.sourcesIdentity(ctx)
	}
	return err
}

// latestLanding gives a loader that is run by hand the identity that the inbox gave, or would give, its input.
func (a *attempt) latestLanding(ctx context.Context) (identity string, err error) {
	var latest storage.Info
	for _, trigger := range a.script.Triggers {
		version, info, err := a.currentVersion(ctx, trigger)
		if err != nil {
			return "", err
		}
		if version.Stamp != "" && !info.Modified.Before(latest.Modified) {
			identity, latest = versionIdentity(version), info
		}
	}
	return identity, nil
}

// sourcesIdentity covers the arguments and every object that the script reads.
func (a *attempt) sourcesIdentity(ctx context.Context) (string, error) {
	sum := sha256.New()
	if len(a.Args) > 0 {
		if err := json.NewEncoder(sum).Encode(a.Args); err != nil {
			return "", err
		}
	}
	for _, source := range slices.Concat(a.script.Reads, a.objectArguments()) {
		switch {
		case isPlainObject(source):
			version, _, err := a.currentVersion(ctx, source)
			if err != nil {
				return "", err
			}
			fmt.Fprintln(sum, versionIdentity(version))
		case source.Kind == assets.Object:
			name, pattern := source.Object()
			found, err := a.session.Objects.List(ctx, name, pattern[:strings.IndexAny(pattern+"*", "*?[{")])
			if err != nil {
				return "", err
			}
			for _, info := range found {
				if object := assets.NewObject(name, info.Key); source.Matches(object) {
					fmt.Fprintln(sum, versionIdentity(jobs.Version{Asset: object, Stamp: info.Stamp}))
				}
			}
		}
	}
	return fmt.Sprintf("sources %x", sum.Sum(nil)), nil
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

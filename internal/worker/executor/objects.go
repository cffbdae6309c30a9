package executor

import (
	"context"
	"slices"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/protocol/leader"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

// listObjects asks the leader what some keys and globs stand for. The first answer holds for the whole attempt.
func (a *attempt) listObjects(ctx context.Context, patterns ...assets.Asset) error {
	patterns = slices.DeleteFunc(deploy.AssetSet(patterns), func(pattern assets.Asset) bool {
		_, listed := a.listed[pattern]
		_, pinned := a.inputs[pattern]
		return listed || pinned && a.inputs[pattern].Stamp != "" && !pattern.IsPattern() || pattern.Kind != assets.Object
	})
	found, err := leader.ObjectsQuery{Patterns: patterns}.Ask(ctx, a.Leader.Call)
	if err != nil {
		return err
	}
	if a.listed == nil {
		a.listed = map[assets.Asset][]leader.Object{}
	}
	for _, pattern := range patterns {
		a.listed[pattern] = found[pattern]
	}
	return nil
}

func notLandedError(object leader.Object) error {
	if object.State == leader.Writing {
		return diagnostic.ScriptError.Errorf("%s is still being written", object.Asset).WithFix("run the pipeline again once its writer has closed it")
	}
	return diagnostic.ScriptError.Errorf("%s has not landed: the run that wrote it has neither set its state nor succeeded", object.Asset).
		WithFix("run its producer, which lands it again")
}

// globOf gives the objects of a glob that count. One that is unconfirmed or being written is read as it was before. If that
// version has not been kept, it is left out, unless the query needs all, which is then an error.
func (a *attempt) globOf(ctx context.Context, pattern assets.Asset, needsAll bool) (engine.Glob, error) {
	glob := engine.Glob{Pattern: pattern}
	if err := a.listObjects(ctx, pattern); err != nil {
		return glob, err
	}
	followed := a.script.Follows(pattern)
	objects, listed := a.listed[pattern]
	if !listed {
		objects = []leader.Object{{Version: a.inputs[pattern].Version}}
	}
	for _, object := range objects {
		version, counts := object.Counted()
		pinned, isPinned := a.inputs[object.Asset]
		switch {
		case isPinned && pinned.Copy != "":
			version, counts = pinned.Version, true
		case object.State == leader.Unconfirmed && a.Parent != "":
			// A parent starts its child to load what it has written.
			version, counts = object.Version, true
		case object.Earlier == nil:
		case version.Copy != "":
			a.session.Objects.Pin(version)
		case needsAll:
			return glob, notLandedError(object)
		default:
			counts = false
		}
		if !counts || version.ByScript() && version.At.Before(a.supersededUntil(object.Asset)) {
			glob.Partial = true
			continue
		}
		// An inbox item goes to one partition, and the others may want its rows too.
		viaInbox := followed && a.ownPartition() == nil && a.wasGiven(object, version)
		glob.Objects = append(glob.Objects, engine.GlobObject{Version: version, ViaInbox: viaInbox, Queued: followed && object.Unreported || a.isQueued(object.Asset)})
	}
	return glob, nil
}

// follows reports whether the script is triggered by a glob that it reads.
func (a *attempt) follows(read assets.Asset) bool {
	return read.Kind == assets.Object && read.IsPattern() && a.script.Follows(read)
}

func (a *attempt) inboxItemIn(pattern assets.Asset) (objects []engine.GlobObject) {
	if a.Version == nil {
		return nil
	}
	for _, version := range append([]jobs.Version{*a.Version}, a.With...) {
		if pattern.Matches(version.Asset) {
			objects = append(objects, engine.GlobObject{Version: version, Given: true})
		}
	}
	return objects
}

// versionsRead gives what the query reads of a key, or of all of a glob.
func (a *attempt) versionsRead(ctx context.Context, read assets.Asset, globs []engine.Glob) (versions []jobs.Version, err error) {
	i := slices.IndexFunc(globs, func(glob engine.Glob) bool { return glob.Pattern == read })
	if i < 0 && !read.IsPattern() {
		found, err := a.currentVersion(ctx, read)
		if found.Stamp != "" {
			versions = append(versions, found.Version)
		}
		return versions, err
	}
	var glob engine.Glob
	if i >= 0 {
		glob = globs[i]
	} else if glob, err = a.globOf(ctx, read, false); err != nil {
		return nil, err
	}
	for _, object := range glob.Objects {
		versions = append(versions, object.Version)
	}
	return versions, nil
}

// recordObjects puts the contents that the query reads in the write's provenance. A load of only some objects has its receipts instead.
func (a *attempt) recordObjects(ctx context.Context, write *engine.Managed) error {
	if write.Input != engine.SourcesInput && (write.ReadsSome() || a.Version != nil && !write.Strategy.Properties().Replaces) {
		return nil
	}
	if err := a.listObjects(ctx, write.Reads...); err != nil {
		return err
	}
	write.Provenance.Objects = map[assets.Asset]string{}
	for _, read := range write.Reads {
		if read.Kind != assets.Object || !a.supersededUntil(read).IsZero() {
			continue
		}
		versions, err := a.versionsRead(ctx, read, write.Globs)
		if err != nil {
			return err
		}
		// A version that release 0.1 landed has no hash to compare.
		if !slices.ContainsFunc(versions, func(v jobs.Version) bool { return v.Content == "" }) {
			write.Provenance.Objects[read] = leader.Digest(versions)
		}
	}
	return nil
}

// maySkipQuery reports whether the same objects would give a replace over a glob the same rows, test results and receipts as at its last success.
func (a *attempt) maySkipQuery(write *engine.Managed) bool {
	// recordObjects has an entry for each read only if they are all objects.
	onlyObjects := len(write.Globs) > 0 && len(write.Provenance.Objects) == len(write.Reads) && !a.script.Volatile && len(a.script.Params) == 0
	unchanged := a.RanHash == a.script.Hash && a.Trigger == nil && !a.Force && !a.FullRefresh
	reports := write.Quarantine.Limit.IsSet() || slices.ContainsFunc(a.script.Annotations.DataTests, func(test assets.DataTest) bool {
		return test.Warn || test.Script != "" || test.To != assets.Column{}
	})
	return a.script.Recomputes() && a.ownPartition() == nil && onlyObjects && unchanged && !reports
}

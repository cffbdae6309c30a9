package executor

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/protocol/leader"
	"github.com/millrace/millrace/internal/sql/filters"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

// chooseObjects gives the write the objects of each input, and of each glob that is read whole.
func (a *attempt) chooseObjects(ctx context.Context, in deploy.Inputs, write *engine.Managed) error {
	inputs, err := a.presentInputs(ctx, in)
	if err != nil {
		return err
	}
	write.InOrder = write.Strategy.Properties().Keyed && len(inputs) > 0
	// A rebuild, or a forced run by hand, reads all of every glob at once.
	write.JoinsGlobs = a.appends() && len(inputs) > 1 && !a.FullRefresh && (a.Version != nil || !a.Force) &&
		slices.Contains(slices.Collect(maps.Values(in.Joined)), filters.Joined)
	for _, read := range a.script.Reads {
		pattern, followed := a.ownPartition().Resolve(read), a.script.Follows(read)
		glob, isInput, ofPartition := engine.Glob{Pattern: pattern}, slices.Contains(inputs, read), pattern != read
		if followed {
			glob.Objects = a.inboxItemIn(pattern)
		}
		switch {
		case read.Kind != assets.Object, !isInput && !read.IsPattern() && !slices.Contains(in.Paired, read):
			continue
		case !isInput && !read.IsPattern():
			glob, err = a.inputOf(ctx, pattern, true)
			glob.Whole, glob.Paired = true, true
		case !isInput:
			glob, err = a.globOf(ctx, pattern, true)
			glob.Whole = true
		case len(glob.Objects) == 0 && in.Joined[read] == filters.FullyJoined && a.appends() && a.Version != nil && len(inputs) > 1:
			err = diagnostic.ScriptError.Errorf("%s has nothing new, so the full join with it would append its rows again", pattern).
				WithFix("load each glob into a table of its own, and join those in a replace").WithoutRetry()
		case len(glob.Objects) == 0 && a.Version != nil && (a.Force || a.shadow != nil && followed && read.IsPattern()):
			glob, err = a.waitingInput(ctx, pattern)
		case len(glob.Objects) == 0:
			glob, err = a.inputOf(ctx, pattern, a.FullRefresh)
		case !pattern.IsPattern() || a.shadow != nil || a.Force:
		// Only a new or an edited script, or a partition, can have objects for which no run will come.
		case ofPartition || a.RanHash != a.script.Hash && (a.ownPartition() == nil || a.Version.Outside):
			err = a.addOtherObjects(ctx, &glob, true)
		default:
			write.Unlisted = true
		}
		if err != nil {
			return err
		}
		if isInput && len(a.inboxItemIn(pattern)) > 0 && followed && pattern.IsPattern() && a.shadow == nil && !a.Force && a.RanHash != "" {
			write.MayBeDropped = write.MayBeDropped || a.ownPartition() == nil || ofPartition && !a.script.Managed().Target.IsPattern()
		}
		glob.Unfollowed = !followed
		write.Globs = append(write.Globs, glob)
		// The script may become an append, which must not load these again. Partitions that each read all of a glob would each name it all.
		if glob.Paired || glob.Whole && len(inputs) == 0 && (followed || !a.appends()) && (a.ownPartition() == nil || ofPartition) {
			for _, object := range glob.Objects {
				write.Aliases = append(write.Aliases, object.Identities()...)
			}
		}
	}
	if !write.InOrder || a.Force && a.Version != nil {
		return nil
	}
	write.Provenance.Lookups, err = a.identifyLookups(ctx, in, write)
	return err
}

// presentInputs leaves out a key that is missing, which DuckDB reports, and one that is all that an append follows, which is known by its input's name.
func (a *attempt) presentInputs(ctx context.Context, in deploy.Inputs) (inputs []assets.Asset, err error) {
	for _, read := range in.Once {
		if !read.IsPattern() {
			if a.appends() && len(in.Once) == 1 && len(in.Lookups(a.script)) == 0 {
				continue
			}
			if found, err := a.currentVersion(ctx, read); err != nil {
				return nil, err
			} else if found.Stamp == "" {
				continue
			}
		}
		inputs = append(inputs, read)
	}
	return inputs, nil
}

// identifyLookups covers all that a keyed loader follows besides its inputs, which are merged again when that changes. It is empty if there is nothing of the kind,
// and where a glob supplies the rows: its old objects would undo newer ones that have gone, and writes by hand.
func (a *attempt) identifyLookups(ctx context.Context, in deploy.Inputs, write *engine.Managed) (string, error) {
	// A run that no object started may have other arguments, or rows from a source that it does not follow.
	unfollowed := in.TableLeads && (a.script.Unversioned || len(a.script.Annotations.Events) > 0) || len(a.objectArguments()) > 0
	onlyKeys := !slices.ContainsFunc(write.Globs, func(glob engine.Glob) bool { return !glob.Whole && glob.Pattern.IsPattern() })
	switch {
	case a.Version == nil && (unfollowed || onlyKeys && (in.TableLeads || len(a.script.Params) > 0)):
		return a.Run, nil
	case unfollowed, !onlyKeys && (!in.TableLeads || !slices.ContainsFunc(in.Lookups(a.script), func(read assets.Asset) bool { return read.Kind != assets.Object })):
		return "", nil
	}
	var parts []string
	for _, read := range in.Lookups(a.script) {
		if read.Kind != assets.Object {
			parts = append(parts, read.String()+" "+a.TablesChanged.UTC().Format(time.RFC3339Nano))
			continue
		}
		versions, err := a.versionsRead(ctx, a.ownPartition().Resolve(read), write.Globs)
		if err != nil {
			return "", err
		}
		parts = append(parts, leader.Digest(versions))
	}
	if len(parts) == 0 {
		return "", nil
	}
	return fmt.Sprintf("%.16x", sha256.Sum256([]byte(strings.Join(parts, "\n")))), nil
}

// inputOf gives the objects of a glob, or the current version of a key.
func (a *attempt) inputOf(ctx context.Context, pattern assets.Asset, needsAll bool) (engine.Glob, error) {
	if !a.isFixedKey(pattern) {
		return a.globOf(ctx, pattern, needsAll)
	}
	found, err := a.currentVersion(ctx, pattern)
	queued := a.isQueued(pattern)
	object := engine.GlobObject{Version: found.Version, ViaInbox: queued, Queued: queued, Given: len(a.inboxItemIn(pattern)) > 0}
	return engine.Glob{Pattern: pattern, Objects: []engine.GlobObject{object}}, err
}

func (a *attempt) isFixedKey(read assets.Asset) bool {
	return !read.IsPattern() && slices.Contains(a.script.Reads, read)
}

// isQueued reports whether a version of an object is in the script's inbox.
func (a *attempt) isQueued(object assets.Asset) bool {
	_, found := slices.BinarySearchFunc(a.Queued, object, assets.Compare)
	return found
}

// wasGiven reports whether an object has been put in the script's own inbox. It has then been loaded, skipped or discarded, or is waiting.
func (a *attempt) wasGiven(object leader.Object, version jobs.Version) bool {
	for trigger, since := range a.GivenSince {
		if object.Landed && !version.At.Before(since) && trigger.Matches(object.Asset) {
			return true
		}
	}
	return false
}

// addAllObjects completes each glob that holds the inbox item for a table that was dropped, which has forgotten what its inbox gave it.
func (a *attempt) addAllObjects(ctx context.Context, write *engine.Managed) error {
	write.MayBeDropped, write.Unlisted = false, false
	for i := range write.Globs {
		glob := &write.Globs[i]
		given := a.inboxItemIn(glob.Pattern)
		if glob.Whole || glob.Unfollowed || len(given) == 0 || !glob.Pattern.IsPattern() {
			continue
		}
		glob.Objects = given
		if err := a.addOtherObjects(ctx, glob, true); err != nil {
			return err
		}
		// What reached the inbox after this item has its own run to come.
		for j, object := range glob.Objects {
			glob.Objects[j].Waits = object.Queued || object.Waits && object.At.After(a.Version.At)
		}
	}
	return nil
}

// addOtherObjects completes a glob that holds only the inbox item. With loadsMissed, the write also loads those that the inbox has never had.
func (a *attempt) addOtherObjects(ctx context.Context, glob *engine.Glob, loadsMissed bool) error {
	all, err := a.globOf(ctx, glob.Pattern, false)
	skipped, given := map[assets.Asset]bool{}, map[assets.Asset]bool{}
	for _, object := range glob.Objects {
		skipped[object.Asset] = true
	}
	for _, object := range a.listed[glob.Pattern] {
		version, _ := object.Counted()
		given[object.Asset] = object.Unreported || a.wasGiven(object, version)
	}
	others := slices.DeleteFunc(all.Objects, func(object engine.GlobObject) bool { return skipped[object.Asset] })
	for i := range others {
		others[i].Waits = !loadsMissed || given[others[i].Asset]
	}
	glob.Objects = append(others, glob.Objects...)
	return err
}

package executor

import (
	"context"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/protocol/leader"
	"github.com/millrace/millrace/internal/sql/filters"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// objectRead is a key or a glob that the query reads.
type objectRead struct {
	pattern assets.Asset
	role    filters.Role
	// followed says that it triggers the script, and ownPartition that its name holds the run's partition.
	followed, ownPartition bool
	// isGlob is also true of a key with {partition} in it.
	isGlob bool
	// item holds the objects of the inbox item that it matches.
	item []engine.GlobObject
}

func (r objectRead) isJoined() bool {
	return r.followed && (r.role == filters.Joined || r.role == filters.FullyJoined)
}

// chooseObjects decides which keys and globs are inputs, of which a loader takes each object once. All others are read whole.
func (a *attempt) chooseObjects(ctx context.Context, write *engine.Managed) error {
	reads, tableLeads := a.objectReads()
	inputs, err := a.inputsAmong(ctx, reads, tableLeads, write)
	if err != nil {
		return err
	}
	for _, read := range reads {
		var glob engine.Glob
		switch isInput := slices.ContainsFunc(inputs, func(input objectRead) bool { return input.pattern == read.pattern }); {
		case !isInput && !read.isGlob:
			continue
		case !isInput:
			glob, err = a.globOf(ctx, read.pattern, true)
			glob.Whole = true
		case len(read.item) > 0:
			glob, write.Unlisted = engine.Glob{Pattern: read.pattern, Objects: read.item}, write.Unlisted || write.InOrder && read.pattern.IsPattern()
			if a.takesBaseline(read) {
				err = a.addBaseline(ctx, &glob, func(object leader.Object) bool { return object.Outside })
			}
		case read.role == filters.FullyJoined && a.appends() && a.Version != nil && len(inputs) > 1:
			err = diagnostic.ScriptError.Errorf("%s has nothing new, so the full join with it would append its rows again", read.pattern).
				WithFix("load each glob into a table of its own, and join those in a replace").WithoutRetry()
		case a.Version != nil && (a.Force || a.shadow != nil && read.followed && read.isGlob):
			glob, err = a.waitingInput(ctx, read.pattern)
		default:
			glob, err = a.inputOf(ctx, read.pattern, a.FullRefresh)
		}
		if err != nil {
			return err
		}
		write.Globs = append(write.Globs, glob)
		// The script may become an append, which must not load these again. Partitions that each read all of a glob would each name it all.
		if glob.Whole && len(inputs) == 0 && read.followed && (a.ownPartition() == nil || read.ownPartition) {
			for _, object := range glob.Objects {
				write.Aliases = append(write.Aliases, object.Identities()...)
			}
		}
	}
	// A rebuild, or a forced run by hand, reads all of every glob at once.
	write.JoinsGlobs = a.appends() && len(inputs) > 1 && !a.FullRefresh && (a.Version != nil || !a.Force) &&
		slices.ContainsFunc(inputs, func(r objectRead) bool { return r.role == filters.Joined })
	return nil
}

// objectReads also reports whether a source other than a file leads the query, or a branch of it.
func (a *attempt) objectReads() (reads []objectRead, tableLeads bool) {
	for _, read := range a.script.Reads {
		if read.Kind != assets.Object {
			continue
		}
		r := objectRead{pattern: a.ownPartition().Resolve(read), isGlob: read.IsPattern(), ownPartition: a.ownPartition() != nil && strings.Contains(read.Path, assets.PartitionToken)}
		if r.followed = a.follows(read) || !r.isGlob && slices.ContainsFunc(a.script.Triggers, read.Overlaps); r.followed {
			r.item = a.inboxItemIn(r.pattern)
		}
		reads = append(reads, r)
	}
	if len(reads) == 0 || a.script.Managed().Strategy.Properties().Replaces {
		return reads, false
	}
	source := a.deployment.Source(a.script)
	if a.ownPartition() != nil {
		source = sqltext.WithPartition(source, a.Partition)
	}
	sources := filters.FindSources(source)
	roles := sources.Roles()
	for i := range reads {
		reads[i].role = roles[reads[i].pattern]
	}
	return reads, sources.TableLeads()
}

// inputsAmong picks the inputs, and says in the write whether they are merged in order.
func (a *attempt) inputsAmong(ctx context.Context, reads []objectRead, tableLeads bool, write *engine.Managed) (inputs []objectRead, err error) {
	strategy := write.Strategy.Properties()
	if strategy.Replaces {
		return nil, nil
	}
	count := func(matches func(objectRead) bool) int {
		return len(slices.DeleteFunc(slices.Clone(reads), func(r objectRead) bool { return !matches(r) }))
	}
	leading := count(func(r objectRead) bool { return r.role == filters.Leads })
	fileLeads := count(func(r objectRead) bool { return r.followed && r.role == filters.Leads }) > 0
	// Rows may come from a table, an upload or a URL, for which the files are only looked up.
	onlyFiles := !a.script.Unversioned && !slices.ContainsFunc(a.script.Triggers, func(t assets.Asset) bool { return t.Kind != assets.Object })
	filesSupply := len(a.objectArguments()) == 0 && (fileLeads || onlyFiles)
	// deletes=close needs all the branches of a union, since it closes the keys that they lack.
	needsAll := write.Rules.CloseDeletes && (leading > 1 || leading > 0 && tableLeads)
	write.InOrder = strategy.Keyed && !needsAll && (filesSupply || count(func(r objectRead) bool { return r.isGlob && len(r.item) > 0 }) > 0)
	// An object that a run lands is loaded with whatever it is joined to.
	otherLanded := count(func(r objectRead) bool {
		return r.role != filters.Leads && r.role != filters.Untraced && len(r.item) > 0 && !r.item[0].Outside
	}) > 0
	for _, r := range reads {
		var isInput bool
		switch {
		case strategy.Keyed && !write.InOrder:
			isInput = r.isGlob && len(r.item) > 0
		case r.role == filters.Leads && fileLeads && leading > 1 && (strategy.Keyed || !otherLanded || r.isGlob):
			isInput = true
		case !r.followed, fileLeads && r.role == filters.LookedUp:
		case r.isGlob:
			isInput = strategy.Appends || len(r.item) > 0 || filesSupply && (!fileLeads || !r.isJoined())
		case otherLanded, strategy.Keyed && len(a.script.Params) > 0:
		case r.role == filters.Leads:
			// An append of one file is known by its input's name.
			isInput = count(objectRead.isJoined) == 0 && (strategy.Keyed || count(func(r objectRead) bool { return r.followed }) > 1)
		default:
			isInput = strategy.Keyed && filesSupply && len(reads) == 1
		}
		if isInput && !r.isGlob {
			found, err := a.currentVersion(ctx, r.pattern)
			if err != nil {
				return nil, err
			}
			isInput = found.Stamp != "" // DuckDB says that it is missing.
		}
		if isInput {
			inputs = append(inputs, r)
		}
	}
	write.InOrder = write.InOrder && len(inputs) > 0
	return inputs, nil
}

// inputOf gives the objects of a glob, or the current version of a key.
func (a *attempt) inputOf(ctx context.Context, pattern assets.Asset, needsAll bool) (engine.Glob, error) {
	if !a.isFixedKey(pattern) {
		return a.globOf(ctx, pattern, needsAll)
	}
	found, err := a.currentVersion(ctx, pattern)
	queued := a.isQueued(pattern)
	return engine.Glob{Pattern: pattern, Objects: []engine.GlobObject{{Version: found.Version, ViaInbox: queued, Queued: queued}}}, err
}

func (a *attempt) isFixedKey(read assets.Asset) bool {
	return !read.IsPattern() && slices.Contains(a.script.Reads, read)
}

// isQueued reports whether a version of an object is in the script's inbox.
func (a *attempt) isQueued(object assets.Asset) bool {
	_, found := slices.BinarySearchFunc(a.Queued, object, assets.Compare)
	return found
}

// takesBaseline reports whether a run for an inbox item also takes the objects that started no run.
func (a *attempt) takesBaseline(read objectRead) bool {
	return read.pattern.IsPattern() && a.shadow == nil && !a.Force && (read.ownPartition || a.Version.Outside && a.RanHash != a.script.Hash)
}

// addBaseline adds the objects that were there before the script took the glob object by object, if counts accepts them.
func (a *attempt) addBaseline(ctx context.Context, glob *engine.Glob, counts func(leader.Object) bool) error {
	err := a.listObjects(ctx, glob.Pattern)
	given := map[assets.Asset]bool{}
	for _, object := range glob.Objects {
		given[object.Asset] = true
	}
	var baseline []engine.GlobObject
	for _, object := range a.listed[glob.Pattern] {
		missed := !object.Landed || a.Replaced && object.At.Before(a.Version.At)
		if counts(object) && object.State == "" && missed && !object.Unreported && !given[object.Asset] {
			baseline = append(baseline, engine.GlobObject{Version: object.Version})
		}
	}
	glob.Objects = append(baseline, glob.Objects...)
	return err
}

// addUnnamed lists the objects before the inbox item, for a table that has taken some without naming them.
func (a *attempt) addUnnamed(ctx context.Context, write *engine.Managed) error {
	write.Unlisted = false
	for i := range write.Globs {
		if glob := &write.Globs[i]; glob.Pattern.IsPattern() && slices.ContainsFunc(glob.Objects, func(object engine.GlobObject) bool { return object.Given }) {
			if err := a.addBaseline(ctx, glob, func(object leader.Object) bool { return object.At.Before(a.Version.At) }); err != nil {
				return err
			}
		}
	}
	return nil
}

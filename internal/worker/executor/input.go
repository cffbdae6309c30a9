package executor

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/engine/batches"
	"github.com/millrace/millrace/internal/protocol/leader"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
)

func (a *attempt) appends() bool {
	m := a.script.Managed()
	return m != nil && m.Strategy.Properties().Appends
}

// pinInputs fixes the versions that the script reads: its inbox item, and the current version of each other object that triggers it.
func (a *attempt) pinInputs(ctx context.Context) error {
	a.inputs = map[assets.Asset]currentObject{}
	if a.Version != nil && a.Version.Batch == nil {
		for _, version := range append([]jobs.Version{*a.Version}, a.With...) {
			_, byKey := a.Landings[version.Asset]
			a.inputs[version.Asset] = currentObject{Version: version, landed: !version.Outside || !byKey || !a.appends()}
		}
	}
	if err := a.listObjects(ctx, slices.Collect(maps.Keys(a.Landings))...); err != nil {
		return err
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
	// landed is set if a run wrote it, or it is the inbox item. For an append, another program's file under a fixed key may be a lookup table.
	landed bool
}

// currentVersion ignores a version of a trigger that is being written, or that no checkpoint or success has confirmed.
func (a *attempt) currentVersion(ctx context.Context, object assets.Asset) (currentObject, error) {
	if pinned, ok := a.inputs[object]; ok {
		return pinned, nil
	}
	if err := a.listObjects(ctx, object); err != nil || len(a.listed[object]) == 0 {
		return currentObject{Version: jobs.Version{Asset: object}}, err
	}
	found := a.listed[object][0]
	landing, followed := a.Landings[object]
	if !followed {
		return currentObject{Version: found.Version}, nil
	}
	version, counts := found.Counted()
	switch latest := landing.Latest; {
	case latest != nil && latest.Stamp == version.Stamp:
		version.Copy = latest.Copy
	case latest != nil && found.State != leader.Writing && !found.Outside:
		version = *latest
	case found.State == leader.Ignored:
		return currentObject{Version: jobs.Version{Asset: object}}, nil
	case !counts, found.Earlier != nil && version.Copy == "", found.Landed && !version.Outside && version.At.After(landing.Since):
		return currentObject{}, notLandedError(found)
	}
	return currentObject{Version: version, landed: !version.Outside}, nil
}

// identifyInput names the input of a managed write, which makes the write idempotent.
// It leaves the name empty where the run's id is the only identity.
func (a *attempt) identifyInput(ctx context.Context, in deploy.Inputs, write *engine.Managed) error {
	// An append that reads globs object by object has a receipt for each object instead. On keys it has both, where the name below tells their versions apart.
	if a.appends() && slices.ContainsFunc(write.Globs, func(glob engine.Glob) bool {
		return !glob.Whole && (!a.isFixedKey(glob.Pattern) || a.Version != nil && (len(in.Once) > 1 || glob.Objects[0].Given && glob.Objects[0].Outside))
	}) {
		return nil
	}
	once, versions := a.appends() || a.Version != nil, a.identifyingVersions()
	switch {
	case write.InOrder && a.Version != nil:
		// The other objects may have runs of their own to come.
		versions = append([]jobs.Version{*a.Version}, a.With...)
	case in.OnlyLookups && !a.script.Unversioned && len(a.objectArguments()) == 0 && !slices.ContainsFunc(versions, func(v jobs.Version) bool { return !v.Outside }):
		// Its tables supply the rows, so it takes each of their versions once, whatever another program's files hold.
		versions, write.TablesAlone = nil, len(a.script.Params) == 0 || a.Version != nil
		defer func() { write.Equivalents = append(write.Equivalents, "tables "+write.Provenance.Arguments) }()
	}
	// What was read goes in Versions, so that a retry finds its own earlier write whatever has changed since.
	switch {
	case len(versions) > 0:
		stamps, contents := identities(versions, engine.StampIdentity), identities(versions, engine.ContentIdentity)
		if nameInput(write, versions, stamps, contents); once {
			write.Input, write.Versions = "objects", stamps
		}
	case once && (len(a.objectArguments()) > 0 || !a.script.Unversioned):
		write.Input, write.InputSnapshots = engine.SourcesInput, len(a.objectArguments()) == 0
		return a.identifySources(ctx, write)
	case write.Strategy.Properties().Keyed && len(a.objectArguments()) > 0:
		// A merge loads an upload whenever it is sent. It names it all the same, in case the script becomes an append.
		err := a.identifySources(ctx, write)
		write.Versions = ""
		return err
	case len(a.objectArguments()) > 0:
		// A replace keeps only the last, so that is in its provenance and in no receipt.
		named := *write
		err := a.identifySources(ctx, &named)
		if names := slices.Concat(named.Equivalents, named.Aliases[len(write.Aliases):]); len(names) > 0 {
			write.Provenance.Upload = names[len(names)-1]
		}
		return err
	}
	return nil
}

// nameInput gives the write the names of its input by stamps and by contents. Each version that a run landed is an input of its own, whatever it holds.
func nameInput(write *engine.Managed, versions []jobs.Version, stamps, contents string) {
	write.Equivalents = []string{stamps}
	switch {
	case slices.ContainsFunc(versions, func(v jobs.Version) bool { return v.Content == "" }):
	case slices.ContainsFunc(versions, func(v jobs.Version) bool { return !v.Outside }):
		write.Aliases = append(write.Aliases, contents)
	default:
		write.Equivalents = append(write.Equivalents, contents)
	}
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
			return a.identifyInput(ctx, deploy.Inputs{}, write)
		}
		// A replay has a run of its own, and names the one that took the request.
		write.Input = "run:" + a.batches[0].stamp
	}
	return nil
}

// identifyingVersions are the same for an inbox item and for a later manual run on the same objects.
// If the script has other triggers too, a file that no run landed is taken for a lookup table, and left out.
func (a *attempt) identifyingVersions() (landed []jobs.Version) {
	var placed []jobs.Version
	for _, input := range a.inputs {
		if input.landed {
			landed = append(landed, input.Version)
		} else if input.Stamp != "" && len(a.Landings) == len(a.script.Triggers) {
			placed = append(placed, input.Version)
		}
	}
	if len(landed) == 0 {
		return placed
	}
	return landed
}

func identities(versions []jobs.Version, identity func(jobs.Version) string) string {
	names := make([]string, len(versions))
	for i, version := range versions {
		names[i] = identity(version)
	}
	slices.Sort(names)
	return strings.Join(names, ", ")
}

// identifySources covers the arguments and every object that the script reads.
func (a *attempt) identifySources(ctx context.Context, write *engine.Managed) error {
	stamps, contents := sha256.New(), sha256.New()
	args := maps.Clone(a.Args)
	if a.ownPartition() != nil {
		delete(args, "partition") // A receipt names it, however the run came by it.
	}
	if len(args) > 0 {
		if err := json.NewEncoder(io.MultiWriter(stamps, contents)).Encode(args); err != nil {
			return err
		}
	}
	sources := slices.DeleteFunc(slices.Concat(a.reads(), a.objectArguments()), func(source assets.Asset) bool { return source.Kind != assets.Object })
	if err := a.listObjects(ctx, sources...); err != nil {
		return err
	}
	var all []jobs.Version
	for _, source := range sources {
		versions, err := a.versionsRead(ctx, source, write.Globs)
		if err != nil {
			return err
		}
		all = append(all, versions...)
		if len(versions) == 0 && !source.IsPattern() {
			versions = []jobs.Version{{Asset: source}}
		}
		// Receipts name the objects of a glob by the stamps of its listing.
		etags := map[assets.Asset]string{}
		for _, object := range a.listed[source] {
			if source.IsPattern() && object.State == "" {
				etags[object.Asset] = object.ETag
			}
		}
		for _, version := range versions {
			version.Stamp = cmp.Or(etags[version.Asset], version.Stamp)
			fmt.Fprintln(stamps, engine.StampIdentity(version))
			fmt.Fprintln(contents, engine.ContentIdentity(version))
		}
	}
	if write.Versions = fmt.Sprintf("%x ", stamps.Sum(nil)); len(all) > 0 {
		nameInput(write, all, write.Versions, fmt.Sprintf("%x ", contents.Sum(nil)))
	}
	return nil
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

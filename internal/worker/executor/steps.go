package executor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

// manyObjects is the number above which a plain merge tries objects together, since a commit for each would take long.
const manyObjects = 100

// errDropped ends a load before its first commit, so that it starts again with all the objects.
var errDropped = errors.New("the table was dropped")

// loadManaged makes a managed write.
func (a *attempt) loadManaged(ctx context.Context, request engine.Request) (json.RawMessage, error) {
	value, err := a.loadInSteps(ctx, request)
	if !errors.Is(err, errDropped) {
		return value, err
	}
	if err := a.addAllObjects(ctx, request.Managed); err != nil {
		return nil, err
	}
	return a.loadInSteps(ctx, request)
}

// loadInSteps makes several commits where one would give other rows than its objects do one after another.
func (a *attempt) loadInSteps(ctx context.Context, request engine.Request) (json.RawMessage, error) {
	if request.Managed.JoinsGlobs {
		return a.loadEachGlob(ctx, request)
	}
	result, err := a.write(ctx, request)
	if err == nil && result.Order != nil && result.Order.NeedsListing {
		request.Managed.Unlisted = false
		for i := range request.Managed.Globs {
			if glob := &request.Managed.Globs[i]; len(glob.Objects) > 0 && !slices.ContainsFunc(glob.Objects, func(object engine.GlobObject) bool { return !object.Given }) {
				if err := a.addOtherObjects(ctx, glob, false); err != nil {
					return nil, err
				}
			}
		}
		result, err = a.write(ctx, request)
	}
	if err != nil || result.Order == nil {
		return result.Value, err
	}
	whole := *request.Managed
	request.Managed, whole.InOrder, whole.Aliases = &whole, false, append(slices.Clip(whole.Aliases), result.Order.Unnamed...)
	if !whole.Rules.Rebuild {
		return a.merge(ctx, request, *result.Order)
	}
	whole.Rules.Rebuild = false
	defer func() { a.shadow = nil }()
	return a.rebuild(ctx, whole.Rules.Force, whole.Rules.Keep, func() error {
		_, err := a.loadInOrder(ctx, request, result.Order.Objects, true)
		return err
	})
}

// write makes one commit, to the shadow table if there is one.
func (a *attempt) write(ctx context.Context, request engine.Request) (engine.Result, error) {
	if a.shadow != nil {
		return a.writeShadow(ctx, request)
	}
	result, err := a.runManaged(ctx, request)
	if err == nil && result.Order != nil && result.Order.Dropped {
		return result, errDropped
	}
	return result, err
}

// merge loads objects into the table itself. Of an indivisible load, only the last commit names the objects and the lookups.
func (a *attempt) merge(ctx context.Context, request engine.Request, order engine.LoadOrder) (json.RawMessage, error) {
	m, objects := request.Managed, order.Objects
	if m.Unfinished = order.Indivisible; m.Unfinished {
		for _, version := range objects {
			m.Aliases = append(m.Aliases, engine.GlobObject{Version: version}.Identities()...)
		}
	}
	switch {
	case order.Again && m.Rules.CloseDeletes:
		objects = objects[len(objects)-1:] // Each is the whole source.
	case order.Again && m.Rules.OrderBy == "" && m.Strategy.Properties().KeepsHistory:
		// Older rows on top would be versions of their own in a history.
		return a.loadObjects(ctx, request, objects, true)
	}
	return a.loadInOrder(ctx, request, objects, true)
}

// loadInOrder merges objects one after another. The last write of all has the name of the run's input.
func (a *attempt) loadInOrder(ctx context.Context, request engine.Request, objects []jobs.Version, last bool) (value json.RawMessage, err error) {
	m, size := request.Managed, 1
	if (len(objects) > manyObjects || m.Unfinished && m.Strategy.Properties().Upserts && len(objects) > 1) && m.Rules.OrderBy == "" && !m.Rules.CloseDeletes && !m.Quarantine.Limit.IsSet() {
		// A merge refuses a key that they repeat, and changes nothing.
		value, err = a.loadObjects(ctx, request, objects, last)
		if err == nil || a.failure(err).Code != diagnostic.InvalidData {
			return value, err
		}
		size = (len(objects) + 1) / 2
	}
	for i := 0; i < len(objects) && (i == 0 || err == nil); i += size {
		end := min(i+size, len(objects))
		if size > 1 {
			value, err = a.loadInOrder(ctx, request, objects[i:end], last && end == len(objects))
		} else if value, err = a.loadObjects(ctx, request, objects[i:end], last && end == len(objects)); err != nil {
			failure := a.failure(err)
			failure.Message = fmt.Sprintf("loading %s: %s", objects[i].Asset, failure.Message)
			return value, failure
		}
	}
	return value, err
}

func (a *attempt) loadObjects(ctx context.Context, request engine.Request, objects []jobs.Version, last bool) (json.RawMessage, error) {
	name := fmt.Sprintf("%d from %s", len(objects), engine.StampIdentity(objects[0]))
	return a.loadStep(ctx, request, name, last, func(glob engine.Glob) (own []engine.GlobObject) {
		for _, version := range objects {
			if glob.Pattern.Matches(version.Asset) {
				own = append(own, engine.GlobObject{Version: version})
			}
		}
		return own
	})
}

// loadEachGlob joins the new objects of one glob at a time to what the table has taken of the others, so that each pair of rows meets once.
func (a *attempt) loadEachGlob(ctx context.Context, request engine.Request) (value json.RawMessage, err error) {
	inputs := slices.DeleteFunc(slices.Clone(request.Managed.Globs), func(glob engine.Glob) bool { return glob.Whole || glob.Waits || len(glob.Objects) == 0 })
	if len(inputs) == 0 {
		result, err := a.write(ctx, request)
		return result.Value, err
	}
	for i := 0; i < len(inputs) && err == nil; i++ {
		value, err = a.loadStep(ctx, request, inputs[i].Pattern.String(), i == len(inputs)-1, func(glob engine.Glob) []engine.GlobObject {
			if glob.Pattern == inputs[i].Pattern {
				return glob.Objects
			}
			return nil
		})
	}
	return value, err
}

// loadStep loads the objects that pick gives for each input. An input for which it gives none waits.
func (a *attempt) loadStep(ctx context.Context, request engine.Request, name string, last bool, pick func(engine.Glob) []engine.GlobObject) (value json.RawMessage, err error) {
	step := *request.Managed
	request.Managed, step.Globs = &step, slices.Clone(step.Globs)
	if step.Unfinished = step.Unfinished && !last; step.Unfinished {
		record := *step.Provenance
		record.Lookups, step.Provenance = engine.UnfinishedMerge, &record
	}
	if !last {
		step.Input, step.Versions, step.Equivalents = fmt.Sprintf("run:%s %s", a.Run, name), "", nil
		if a.shadow != nil {
			step.Input = "" // Each write to a shadow table is a run of its own.
		}
	}
	for i := range step.Globs {
		glob := &step.Globs[i]
		if glob.Whole || glob.Waits {
			continue
		}
		if own := pick(*glob); len(own) > 0 {
			glob.Objects = own
		} else if *glob, err = a.waitingInput(ctx, glob.Pattern); err != nil {
			return nil, err
		}
	}
	result, err := a.write(ctx, request)
	return result.Value, err
}

// waitingInput gives all of an input whose new objects another write loads.
func (a *attempt) waitingInput(ctx context.Context, pattern assets.Asset) (engine.Glob, error) {
	glob, err := a.inputOf(ctx, pattern, false)
	glob.Waits = true
	return glob, err
}

package session

import (
	"context"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/catalog/provenance"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/engine/instance"
	"github.com/millrace/millrace/pkg/lake"
)

// takenObjects is what a table, or a partition, has taken of the globs that a write reads.
type takenObjects struct {
	// all has every object loaded, whatever was taken. byStamp has a merge load a given object whose content it has had before.
	all, byStamp bool
	// begun says that it has taken any object at all.
	begun bool
	// lacking holds, in order, the identities that it has not taken.
	lacking []string
	// unnamedUntil is the last write to a table of release 0.1 that names no objects, and is taken to have the earlier ones.
	unnamedUntil time.Time
	// undated says that the snapshot of that write has expired, so that only its rows tell what an append took of a glob that it does not follow.
	undated bool
	// lookupsChanged says that what a keyed query joins to the objects has changed since they were merged, or that a merge of them stopped halfway.
	lookupsChanged bool
}

func (t takenObjects) hasIdentity(identity string) bool {
	_, lacks := slices.BinarySearch(t.lacking, identity)
	return !lacks
}

func (t takenObjects) has(object engine.GlobObject) bool {
	switch {
	case t.all:
		return false
	case object.Given && t.byStamp:
		return t.hasIdentity(engine.StampIdentity(object.Version))
	}
	return object.At.Before(t.unnamedUntil) && !t.unnamedUntil.IsZero() || slices.ContainsFunc(object.Equivalents(), t.hasIdentity)
}

// wants reports whether the write should load an object.
func (t takenObjects) wants(object engine.GlobObject) bool {
	return t.all || !object.Waits && (!object.ViaInbox || !t.begun) && !t.has(object)
}

// unnamed identifies the objects of some inputs that the table is taken to have, so that its next write names them.
func (t takenObjects) unnamed(globs []engine.Glob) (identities []string) {
	for _, glob := range globs {
		for _, object := range glob.Objects {
			if !glob.Whole && !object.Given && !object.Queued && !t.unnamedUntil.IsZero() && object.At.Before(t.unnamedUntil) {
				identities = append(identities, object.Identities()[0])
			}
		}
	}
	return identities
}

func (s *session) takenObjects(ctx context.Context, target *instance.Lake, write lake.Write) (t takenObjects, err error) {
	m := s.Managed
	if write.Reloads() || !m.InOrder && (!write.Strategy.Properties().Appends || !m.ReadsSome()) {
		return takenObjects{all: true}, nil
	}
	for _, glob := range m.Globs {
		for _, object := range glob.Objects {
			write.Objects = append(write.Objects, object.Equivalents()...)
		}
	}
	t.byStamp = m.InOrder
	// Release 0.1 named each object that an append took of a followed glob, and each that a run landed, but no other key.
	unfollowed := slices.ContainsFunc(m.Globs, func(glob engine.Glob) bool { return !glob.Whole && glob.Unfollowed && glob.Pattern.IsPattern() }) &&
		!slices.ContainsFunc(m.Globs, func(glob engine.Glob) bool { return !glob.Whole && !glob.Unfollowed })
	mayBeUnnamed := m.InOrder || unfollowed || !slices.ContainsFunc(m.Globs, func(glob engine.Glob) bool {
		return !glob.Whole && (glob.Pattern.IsPattern() || slices.ContainsFunc(glob.Objects, func(object engine.GlobObject) bool { return !object.Outside }))
	})
	t.lacking, t.begun, err = target.Writer().Unloaded(ctx, write)
	// One key with no lookups is never merged again, which spares most small merges a query.
	mayMergeAgain := m.InOrder && m.Provenance != nil && m.Shadow == nil && (m.Provenance.Lookups != "" || len(m.Globs) > 1 || m.Globs[0].Pattern.IsPattern())
	if slices.Sort(t.lacking); err != nil || t.begun && !mayMergeAgain || !mayBeUnnamed {
		return t, err
	}
	before, err := target.Catalog.PartitionRecord(ctx, write.Table, write.Partition)
	t.lookupsChanged = mayMergeAgain && (before.Lookups == engine.UnfinishedMerge || m.Provenance.Lookups != "" && before.Lookups != m.Provenance.Lookups)
	if err != nil || t.begun || before.Script != "" && !before.Assumed {
		return t, err
	}
	// Without order_by, a history could not take several files that repeat a key, and nothing says that a lookup has changed.
	if write.Strategy.Properties().KeepsHistory && write.OrderBy == "" && !write.CloseDeletes && slices.ContainsFunc(m.Globs, func(glob engine.Glob) bool {
		return !glob.Whole && slices.ContainsFunc(glob.Objects, func(object engine.GlobObject) bool { return object.Given })
	}) {
		t.lookupsChanged = false
	}
	outcome, err := target.Writer().Unchanged(ctx, s.conn, write)
	if err != nil || outcome.LastChange == 0 || outcome.Size == 0 {
		return t, err
	}
	t.unnamedUntil, err = target.Catalog.TimeOf(ctx, outcome.LastChange)
	t.begun, t.undated = !t.unnamedUntil.IsZero(), t.unnamedUntil.IsZero() && unfollowed
	for _, glob := range m.Globs {
		for _, object := range glob.Objects {
			// What came after the inbox item is still waiting.
			if object.Given && object.At.Before(t.unnamedUntil) {
				t.unnamedUntil = object.At
			}
		}
	}
	return t, err
}

// loadOrder gives the objects that a keyed write merges, by time and then by key, with its inbox item last. Those that the
// table has taken are merged again if the lookups have changed, or if they come after one that it has missed.
func (s *session) loadOrder(taken takenObjects) (order engine.LoadOrder) {
	var objects []engine.GlobObject
	for _, glob := range s.Managed.Globs {
		if !glob.Whole && !glob.Waits {
			objects = append(objects, glob.Objects...)
		}
	}
	slices.SortStableFunc(objects, func(a, b engine.GlobObject) int { return a.At.Compare(b.At) })
	given := slices.DeleteFunc(slices.Clone(objects), func(object engine.GlobObject) bool { return !object.Given })
	again, listed := taken.lookupsChanged, map[string]bool{}
	for _, object := range append(slices.DeleteFunc(objects, func(object engine.GlobObject) bool { return object.Given }), given...) {
		stamp, has := engine.StampIdentity(object.Version), taken.has(object)
		if !listed[stamp] && (taken.wants(object) || has && again) {
			listed[stamp], order.Objects, order.Again = true, append(order.Objects, object.Version), order.Again || has
			order.Indivisible = order.Indivisible || has || taken.all || object.ViaInbox
			again = again || !object.Given && !object.Queued
		}
	}
	order.Unnamed = taken.unnamed(s.Managed.Globs)
	order.NeedsListing = s.Managed.Unlisted && taken.begun && (taken.lookupsChanged || !taken.unnamedUntil.IsZero())
	return order
}

// hasOtherProvenance reports whether a keyed write with nothing to load must still be made: an edit may change the
// table's shape or columns, and a partition is fresh only if it has seen the tables that it joins.
func (s *session) hasOtherProvenance(ctx context.Context, target *instance.Lake, write lake.Write) (bool, error) {
	next := s.Managed.Provenance
	if next == nil || s.Managed.Shadow != nil {
		return false, nil
	}
	before, err := target.Catalog.PartitionRecord(ctx, write.Table, write.Partition)
	d := provenance.Compare(s.Managed.Target, provenance.Stored{Record: before.Record}, provenance.Present{Definition: next.Definition, Arguments: []string{next.Arguments}, Shape: next.Shape})
	return d.Definition || d.Arguments || d.Shape || before.Script != next.Script || write.Partition != "" && len(before.Tables) > 0, err
}

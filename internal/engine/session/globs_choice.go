package session

import (
	"context"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/catalog/provenance"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/engine/instance"
	"github.com/millrace/millrace/pkg/jobs"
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
	// unnamedUntil is the last write to a keyed table of release 0.1, which names no objects, and is taken to have the earlier ones.
	unnamedUntil time.Time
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
	return t.all || (!object.ViaInbox || !t.begun) && !t.has(object)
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
	t.lacking, t.begun, err = target.Writer().Unloaded(ctx, write)
	if slices.Sort(t.lacking); err != nil || t.begun || !m.InOrder {
		return t, err
	}
	before, err := target.Catalog.PartitionRecord(ctx, write.Table, write.Partition)
	if err != nil || before.Script != "" && !before.Assumed {
		return t, err
	}
	outcome, err := target.Writer().Unchanged(ctx, s.conn, write)
	if err != nil || outcome.LastChange == 0 || outcome.Size == 0 {
		return t, err
	}
	t.unnamedUntil, err = target.Catalog.TimeOf(ctx, outcome.LastChange)
	t.begun = !t.unnamedUntil.IsZero()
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

// loadOrder gives the objects that a keyed write wants, by time and then by key, and the identities of those that its table has without naming them.
func (s *session) loadOrder(taken takenObjects) (order engine.LoadOrder) {
	listed := map[string]bool{}
	for _, glob := range s.Managed.Globs {
		for _, object := range glob.Objects {
			switch stamp := engine.StampIdentity(object.Version); {
			case glob.Whole || glob.Waits || listed[stamp]:
			case taken.wants(object):
				listed[stamp], order.Objects = true, append(order.Objects, object.Version)
			case !object.Given && !object.ViaInbox && object.At.Before(taken.unnamedUntil):
				order.Unnamed = append(order.Unnamed, object.Identities()[0])
			}
		}
	}
	slices.SortStableFunc(order.Objects, func(a, b jobs.Version) int { return a.At.Compare(b.At) })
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

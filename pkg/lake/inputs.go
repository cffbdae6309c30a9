package lake

import (
	"context"
	"slices"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/triggers"
)

// positionLookup is what LoadedRanges saw of the table, by which Write tells whether that has changed.
type positionLookup struct {
	tableID  string
	sequence int64
	ranges   int
}

// LoadedRanges gives the ranges that the table has taken, in any partition, and that may share positions with the write's.
// The caller leaves those records out of the staged rows, and then passes w to Write.
func (l *Lake) LoadedRanges(ctx context.Context, w *Write) ([]triggers.Range, error) {
	tableID, sequence, err := l.catalog().Latest(ctx, w.Table)
	if err != nil {
		return nil, err
	}
	taken, err := l.catalog().Overlapping(ctx, tableID, w.Ranges)
	w.lookup = positionLookup{tableID: tableID, sequence: sequence, ranges: len(taken)}
	return taken, err
}

// refuseLoadedPositions stops a write whose rows were staged before another run took some of their positions, or before the table forgot some.
func (l *Lake) refuseLoadedPositions(ctx context.Context, w Write, now catalog.TableState) error {
	same := now.TableID == w.lookup.tableID
	if len(w.Ranges) == 0 || w.Reloads() || same && now.Sequence == w.lookup.sequence {
		return nil
	}
	taken, err := l.catalog().Overlapping(ctx, now.TableID, w.Ranges)
	if err != nil || len(taken) <= w.lookup.ranges && (same || w.lookup.ranges == 0) {
		return err
	}
	return diagnostic.InvalidData.Errorf("another run has meanwhile changed which of these records %s has taken", w.Table).
		WithFix("retry this run, which then loads only those that the table lacks")
}

// Unloaded gives those of the write's Objects that its table, or its partition, has not taken.
// It reports whether that has taken any object at all.
func (l *Lake) Unloaded(ctx context.Context, w Write) (objects []string, begun bool, err error) {
	return l.catalog().Unloaded(ctx, w.Table, w.Partition, w.Objects)
}

// UnloadedOfEach gives, for each write, those of its Objects that it must load: all if it Reloads, and otherwise those that its table has not taken.
func (l *Lake) UnloadedOfEach(ctx context.Context, writes []Write) ([][]string, error) {
	var loads []catalog.Load
	var asked []int
	objects := make([][]string, len(writes))
	for i, w := range writes {
		if objects[i] = w.Objects; len(w.Objects) > 0 && !w.Reloads() {
			loads, asked = append(loads, catalog.Load{Table: w.Table, Partition: w.Partition, Objects: w.Objects}), append(asked, i)
		}
	}
	unloaded, err := l.catalog().UnloadedOfEach(ctx, loads)
	for i, some := range unloaded {
		objects[asked[i]] = some
	}
	return objects, err
}

// refuseLoadedObjects stops writes whose rows were staged before another run loaded some of them.
func (l *Lake) refuseLoadedObjects(ctx context.Context, tables []*tableWrite) error {
	writes := make([]Write, len(tables))
	for i, table := range tables {
		writes[i] = table.Write
	}
	unloaded, err := l.UnloadedOfEach(ctx, writes)
	for i := 0; i < len(tables) && err == nil; i++ {
		if !slices.Equal(unloaded[i], writes[i].Objects) {
			err = diagnostic.InvalidData.Errorf("another run has meanwhile loaded some of these objects into %s", writes[i].Table).
				WithFix("retry this run, which then loads only the others")
		}
	}
	return err
}

// addedObjects gives the objects of a write's receipt, less the aliases that the table has. A replace names the same ones at every run.
// One that follows another strategy in its partition names them all, since it has the earlier ones forgotten.
func (l *Lake) addedObjects(ctx context.Context, w Write, state catalog.TableState) (digests []string, err error) {
	if w.Strategy.Properties().Replaces && w.Partition != "" && w.Provenance != nil && state.TableID != "" {
		before, err := l.catalog().PartitionRecord(ctx, w.Table, w.Partition)
		if err != nil || !before.Shape.Strategy.Properties().Replaces {
			w.Aliases = append(slices.Clip(w.Aliases), catalog.ReplaceMark)
			return w.load().Receipt().Objects, err
		}
	}
	if len(w.Aliases) > 0 && state.TableID != "" {
		w.Aliases, _, err = l.catalog().Unloaded(ctx, w.Table, w.Partition, w.Aliases)
	}
	return w.load().Receipt().Objects, err
}

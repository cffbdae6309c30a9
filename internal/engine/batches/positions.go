package batches

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/millrace/millrace/internal/cdc"
	"github.com/millrace/millrace/pkg/lake"
	"github.com/millrace/millrace/pkg/triggers"
)

// PositionLoaded notes in the write the one record that a script is called for. It reports whether the table has loaded that.
func PositionLoaded(ctx context.Context, target *lake.Lake, write *lake.Write, p triggers.Position) (bool, error) {
	if p.History == "" {
		return false, nil
	}
	if write.Ranges = []triggers.Range{p.Range()}; write.Reloads() {
		return false, nil
	}
	taken, err := target.LoadedRanges(ctx, write)
	return triggers.Within(taken)(p), err
}

// SkipLoaded removes the batches that the table has loaded, and notes the others in the write. It then leaves out of those the
// records that the table has loaded in other batches, or that an earlier batch holds, and counts them. New parts go in dir.
func (e *Events) SkipLoaded(ctx context.Context, target *lake.Lake, write *lake.Write, dir string) (skipped int, err error) {
	if err := findLoaded(ctx, target, []*Events{e}, []*lake.Write{write}); err != nil {
		return 0, err
	}
	for i, b := range e.Batches {
		if b.loaded == nil {
			continue
		}
		count, err := e.Batches[i].dropLoaded(b.loaded, e.Changes, filepath.Join(dir, fmt.Sprint(i)))
		if err != nil {
			return 0, fmt.Errorf("read the trigger's batch: %w", err)
		}
		skipped += count
	}
	e.Batches = slices.DeleteFunc(e.Batches, func(b Batch) bool { return b.loaded != nil && len(b.Files) == 0 })
	return skipped, nil
}

// findLoaded is SkipLoaded for several writes, each with its batches, but only marks the batches that have records to leave out.
func findLoaded(ctx context.Context, target *lake.Lake, events []*Events, writes []*lake.Write) error {
	asked := make([]lake.Write, len(writes))
	for i, write := range writes {
		asked[i] = *write
		asked[i].Objects = events[i].Identities()
	}
	unloaded, err := target.UnloadedOfEach(ctx, asked)
	for i := 0; i < len(writes) && err == nil; i++ {
		e, write := events[i], writes[i]
		if len(unloaded[i]) < len(e.Batches) {
			e.Batches = slices.DeleteFunc(e.Batches, func(b Batch) bool { return !slices.Contains(unloaded[i], b.Identity()) })
		}
		// A mirror ends up the same however often it is given a change.
		if write.Objects = append(write.Objects, unloaded[i]...); len(e.Batches) > 0 && (!e.Changes || !write.Strategy.Properties().Upserts) {
			err = e.findLoadedPositions(ctx, target, write)
		}
	}
	return err
}

func (e *Events) findLoadedPositions(ctx context.Context, target *lake.Lake, write *lake.Write) (err error) {
	var all triggers.Ranges
	own := make([][]triggers.Range, len(e.Batches))
	for i, b := range e.Batches {
		if own[i], err = b.ranges(e.Changes); err != nil {
			return err
		}
		for _, r := range own[i] {
			all.Add(r)
		}
	}
	if write.Ranges = all.List; len(all.List) == 0 || write.Reloads() {
		return nil
	}
	taken, err := target.LoadedRanges(ctx, write)
	if err != nil || len(taken) == 0 && !all.Repeats() {
		return err
	}
	for i := range e.Batches {
		if len(own[i]) > 0 {
			e.Batches[i].loaded, taken = triggers.Within(taken), append(taken, own[i]...)
		}
	}
	return nil
}

// PositionOf keeps one trigger's positions apart from another's, which may read a log of the same name for the same table.
func PositionOf(trigger string, p triggers.Position) triggers.Position {
	if p.History != "" {
		p.History = trigger + " " + p.History
	}
	return p
}

// wants reports whether the run takes the record with that index. All changes are taken.
func (b Batch) wants(index int64, isChanges bool) bool {
	return isChanges || index == b.From || index > b.From && !b.Only
}

// ranges gives the positions of the records that the run takes.
func (b Batch) ranges(isChanges bool) ([]triggers.Range, error) {
	if b.positions != nil {
		return b.positions()
	}
	var found triggers.Ranges
	var index int64
	for _, file := range b.Files {
		var err error
		switch {
		case b.Unlogged:
		case isChanges:
			err = addChangeRange(&found, file)
		case b.From == 0 && !b.Only:
			err = addStoredRanges(&found, file)
		default:
			err = visitRecords(file, func(p triggers.Position) {
				if index++; p.History != "" && b.wants(index-1, false) {
					found.AddPosition(p)
				}
			})
		}
		if err != nil {
			return nil, fmt.Errorf("read the trigger's batch: %w", err)
		}
		// The first part shows a source that keeps no log.
		if len(found.List) == 0 && b.From == 0 && !isChanges {
			break
		}
	}
	for i, r := range found.List {
		found.List[i].History = PositionOf(b.Trigger, triggers.Position{History: r.History}).History
	}
	return found.List, nil
}

// dropLoaded gives the batch new parts in dir, without the records that are taken, and counts those.
func (b *Batch) dropLoaded(taken func(triggers.Position) bool, isChanges bool, dir string) (left int, err error) {
	filter := filterRecords
	if isChanges {
		filter = cdc.FilterChanges
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return 0, err
	}
	var index int64
	keep := func(p triggers.Position) bool {
		if index++; !b.wants(index-1, isChanges) {
			return false
		}
		if taken(PositionOf(b.Trigger, p)) {
			left++
			return false
		}
		return true
	}
	var files []string
	for i, file := range b.Files {
		part, err := os.ReadFile(file)
		if err == nil {
			part, err = filter(part, keep)
		}
		if err == nil && part != nil {
			files = append(files, filepath.Join(dir, fmt.Sprint(i)))
			err = os.WriteFile(files[len(files)-1], part, 0o600)
		}
		if err != nil {
			return 0, err
		}
	}
	b.Files, b.From, b.Only = files, 0, false
	return left, nil
}

// addChangeRange keeps one interval, since a batch holds every commit between its first and its last.
func addChangeRange(found *triggers.Ranges, file string) error {
	if header, err := readHeader(file); err != nil || !header.CopiedAt.IsZero() {
		return err
	}
	part, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	return cdc.ReadPositions(part, func(p triggers.Position) {
		if len(found.List) > 0 {
			r := &found.List[0]
			r.Intervals[0].Last, r.Since, r.Until = p.Offset, min(r.Since, p.Time), max(r.Until, p.Time)
		} else if p.History != "" {
			found.AddPosition(p)
		}
	})
}

func addStoredRanges(found *triggers.Ranges, file string) error {
	part, err := os.Open(file)
	if err != nil {
		return err
	}
	defer part.Close()
	size, err := part.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	ranges, err := triggers.StoredRanges(part, size)
	for _, r := range ranges {
		found.Add(r)
	}
	return err
}

func visitRecords(file string, visit func(triggers.Position)) error {
	part, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	for r, err := range triggers.ReadRecords(bytes.NewReader(part)) {
		if err != nil {
			return err
		}
		visit(r.Position())
	}
	return nil
}

// filterRecords gives a part with only the records that keep accepts, or nil if it accepts none.
func filterRecords(part []byte, keep func(triggers.Position) bool) ([]byte, error) {
	var kept []triggers.Record
	for r, err := range triggers.ReadRecords(bytes.NewReader(part)) {
		if err != nil {
			return nil, err
		}
		if keep(r.Position()) {
			kept = append(kept, r)
		}
	}
	if len(kept) == 0 {
		return nil, nil
	}
	var filtered partBuffer
	_, err := triggers.StoreRecords(context.Background(), &filtered, "", kept)
	return filtered.Bytes(), err
}

// partBuffer stores one part in memory.
type partBuffer struct{ bytes.Buffer }

func (b *partBuffer) Store(_ context.Context, part io.Reader) (string, error) {
	_, err := b.ReadFrom(part)
	return "", err
}

package engine

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/millrace/millrace/internal/cdc/postgres"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/lake"
	"github.com/millrace/millrace/pkg/triggers"
)

// narrowPosition notes in the write the one record that the script is called for. It reports whether the table has taken that.
func (s *session) narrowPosition(ctx context.Context, target *openLake, write *lake.Write) (loaded bool, err error) {
	p := s.Managed.Position
	if p.History == "" {
		return false, nil
	}
	if write.Ranges = []triggers.Range{p.Range()}; write.Repeats() {
		return false, nil
	}
	taken, err := target.Taken(ctx, write)
	return triggers.Within(taken)(p), err
}

// narrowPositions notes the batches' positions in the write, and leaves out the records that the table has
// taken in other batches, or that an earlier batch of this run holds. It reports whether none is left.
func (s *session) narrowPositions(ctx context.Context, target *openLake, write *lake.Write) (loaded bool, err error) {
	batches, isChanges := s.Events.Batches, s.Events.Kind == postgresKind
	// A mirror ends up the same however often it is given a change.
	if isChanges && write.Strategy == assets.Merge {
		return false, nil
	}
	var all triggers.Ranges
	own := make([][]triggers.Range, len(batches))
	for i, b := range batches {
		if own[i], err = b.ranges(isChanges); err != nil {
			return false, err
		}
		for _, r := range own[i] {
			all.Add(r)
		}
	}
	if write.Ranges = all.List; len(all.List) == 0 || write.Repeats() {
		return false, nil
	}
	taken, err := target.Taken(ctx, write)
	if err != nil || len(taken) == 0 && !all.Repeats() {
		return false, err
	}
	var left int
	for i := range batches {
		if len(own[i]) == 0 {
			continue
		}
		count, err := batches[i].leaveOut(triggers.Within(taken), isChanges, filepath.Join(s.narrowedDir(), fmt.Sprint(i)))
		if err != nil {
			return false, fmt.Errorf("read the trigger's batch: %w", err)
		}
		left, taken = left+count, append(taken, own[i]...)
	}
	if left > 0 {
		s.notes = append(s.notes, fmt.Sprintf("records left out because the table takes each position once: %d", left))
	}
	s.Events.Batches = slices.DeleteFunc(batches, func(b Batch) bool { return len(b.Files) == 0 })
	return len(s.Events.Batches) == 0, nil
}

// narrowedDir holds the parts from which records have been left out, until the write ends.
func (s *session) narrowedDir() string { return filepath.Join(s.setup.Dir, "spill", "narrowed") }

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

func (b Batch) ranges(isChanges bool) ([]triggers.Range, error) {
	var found triggers.Ranges
	var index int64
	read, visit := triggers.ReadPositions, func(p triggers.Position) {
		if index++; p.History != "" && b.wants(index-1, isChanges) {
			found.AddPosition(p)
		}
	}
	if isChanges {
		// A batch holds every commit between its first and its last, so one interval names them.
		read, visit = postgres.ReadPositions, func(p triggers.Position) {
			if len(found.List) > 0 {
				r := &found.List[0]
				r.Intervals[0].Last, r.Since, r.Until = p.Offset, min(r.Since, p.Time), max(r.Until, p.Time)
			} else if p.History != "" {
				found.AddPosition(p)
			}
		}
	}
	for _, file := range b.Files {
		part, err := os.ReadFile(file)
		if err == nil {
			err = read(part, visit)
		}
		if err != nil {
			return nil, fmt.Errorf("read the trigger's batch: %w", err)
		}
		// The first part shows a copy, or a source that keeps no log.
		if len(found.List) == 0 && b.From == 0 {
			break
		}
	}
	for i, r := range found.List {
		found.List[i].History = PositionOf(b.Trigger, triggers.Position{History: r.History}).History
	}
	return found.List, nil
}

// leaveOut gives the batch new parts in dir, without the records that are taken, and counts those.
func (b *Batch) leaveOut(taken func(triggers.Position) bool, isChanges bool, dir string) (left int, err error) {
	filter := triggers.FilterRecords
	if isChanges {
		filter = postgres.FilterChanges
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

package session

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/engine/instance"
	"github.com/millrace/millrace/pkg/lake"
	"github.com/millrace/millrace/pkg/triggers"
)

// narrowPosition notes in the write the one record that the script is called for. It reports whether the table has taken that.
func (s *session) narrowPosition(ctx context.Context, target *instance.Lake, write *lake.Write) (loaded bool, err error) {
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
func (s *session) narrowPositions(ctx context.Context, target *instance.Lake, write *lake.Write) (loaded bool, err error) {
	batches, isChanges := s.Events.Batches, s.Events.Kind == postgresKind
	// A mirror ends up the same however often it is given a change.
	if isChanges && write.Strategy.Properties().Upserts {
		return false, nil
	}
	var all triggers.Ranges
	own := make([][]triggers.Range, len(batches))
	for i, b := range batches {
		if own[i], err = b.Ranges(isChanges); err != nil {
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
		count, err := batches[i].LeaveOut(triggers.Within(taken), isChanges, filepath.Join(s.narrowedDir(), fmt.Sprint(i)))
		if err != nil {
			return false, fmt.Errorf("read the trigger's batch: %w", err)
		}
		left, taken = left+count, append(taken, own[i]...)
	}
	if left > 0 {
		s.notes = append(s.notes, fmt.Sprintf("records left out because the table takes each position once: %d", left))
	}
	s.Events.Batches = slices.DeleteFunc(batches, func(b engine.Batch) bool { return len(b.Files) == 0 })
	return len(s.Events.Batches) == 0, nil
}

// narrowedDir holds the parts from which records have been left out, until the write ends.
func (s *session) narrowedDir() string {
	return filepath.Join(s.Config.Dir, "spill", "narrowed")
}

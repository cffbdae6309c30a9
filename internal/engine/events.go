package engine

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/millrace/millrace/internal/cdc/postgres"
	"github.com/millrace/millrace/pkg/triggers"
)

// Events are the batches that a script reads as trigger_events.
type Events struct {
	// Kind may be empty if there is no batch.
	Kind    string
	Batches []Batch
}

// Batch is one batch of a trigger.
type Batch struct {
	Stamp string
	// Trigger is the name of the trigger that read it.
	Trigger string
	// Files are its parts, on this machine.
	Files []string
	// From is the first record that is wanted, and Only says that no other is. A batch with either set comes alone.
	From int64
	Only bool
}

func (b Batch) Identity() string {
	if b.From > 0 || b.Only {
		return fmt.Sprintf("batch %s from %d %t", b.Stamp, b.From, b.Only)
	}
	return "batch " + b.Stamp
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

func (b Batch) Ranges(isChanges bool) ([]triggers.Range, error) {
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

// LeaveOut gives the batch new parts in dir, without the records that are taken, and counts those.
func (b *Batch) LeaveOut(taken func(triggers.Position) bool, isChanges bool, dir string) (left int, err error) {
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

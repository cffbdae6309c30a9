package dispatcher

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/millrace/millrace/internal/storage"
	"github.com/millrace/millrace/internal/storage/ownership"
)

// checkpointAfter bounds what a restart replays, and what a lost log costs.
const checkpointAfter = 5 * time.Second

// checkpoints are one log's saved planner states, named by the last sequence that each covers.
type checkpoints struct {
	folder storage.Folder
	log    uuid.UUID
}

func (c checkpoints) name(sequence uint64) string {
	return fmt.Sprintf("%s.%020d.json", c.log, sequence)
}

// list returns the sequences, oldest first.
func (c checkpoints) list(ctx context.Context) ([]uint64, error) {
	prefix := c.log.String() + "."
	found, err := c.folder.List(ctx, prefix)
	if err != nil {
		return nil, fmt.Errorf("list checkpoints: %w", err)
	}
	var sequences []uint64
	for _, info := range found {
		if sequence, err := strconv.ParseUint(strings.TrimSuffix(strings.TrimPrefix(info.Key, prefix), ".json"), 10, 64); err == nil {
			sequences = append(sequences, sequence)
		}
	}
	return sequences, nil
}

func (c checkpoints) read(ctx context.Context, sequence uint64) ([]byte, error) {
	return c.folder.Get(ctx, c.name(sequence))
}

func (c checkpoints) remove(ctx context.Context, sequences []uint64) error {
	for _, sequence := range sequences {
		if err := c.folder.Delete(ctx, c.name(sequence)); err != nil {
			return err
		}
	}
	return nil
}

// newest returns the owner's last checkpoint, or else the furthest of any log, or nil.
// It goes by what each holds, since a restored object's time is that of the copy.
func (c checkpoints) newest(ctx context.Context, owner *ownership.Owner) (newest []byte, err error) {
	if owner != nil {
		c.log = owner.Log
		saved, err := c.list(ctx)
		if err != nil {
			return nil, err
		}
		if len(saved) > 0 {
			return c.read(ctx, saved[len(saved)-1])
		}
	}
	found, err := c.folder.List(ctx, "")
	if err != nil {
		return nil, err
	}
	var furthest uint64
	for _, info := range found {
		if !strings.HasSuffix(info.Key, ".json") {
			continue
		}
		data, err := c.folder.Get(ctx, info.Key)
		if err != nil {
			return nil, err
		}
		var saved struct{ Position uint64 }
		if _ = json.Unmarshal(data, &saved); saved.Position >= furthest { // One that is damaged comes last.
			newest, furthest = data, saved.Position
		}
	}
	return newest, nil
}

// sealInventory locks mu, and has the planner name the inventory as it stands at the end of the log.
func (t *term) sealInventory(ctx context.Context) error {
	for {
		if err := t.objects.Prepare(ctx); err != nil {
			return err
		}
		t.mu.Lock()
		if names, ok := t.objects.Seal(); ok {
			t.unsaved, t.planner.Inventory = t.unsaved || !slices.Equal(names, t.planner.Inventory), names
			return nil
		}
		t.mu.Unlock()
	}
}

// save writes a checkpoint, if the log or the inventory has moved since the last.
func (t *term) save(ctx context.Context) error {
	t.saving.Lock()
	defer t.saving.Unlock()
	if t.ReadOnly {
		return nil
	} else if err := t.sealInventory(ctx); err != nil {
		return err
	}
	if !t.unsaved || t.diverged {
		t.mu.Unlock()
		return nil
	}
	sequence, lakes, pending := t.last, maps.Clone(t.planner.Lakes), t.journal
	head := pending.nextName(t.planner.Position)
	data, err := t.planner.Checkpoint(head)
	t.mu.Unlock()
	if err != nil {
		return err
	}
	// History, the journal and the inventory come first: nothing behind a checkpoint is replayed into them again.
	if err := t.recorder.flush(ctx); err != nil {
		return err
	}
	if err := pending.write(ctx, t.Folders.Journal, head); err != nil {
		return err
	}
	if err := t.objects.Write(ctx); err != nil {
		return err
	}
	if err := t.checkpoints.folder.Write(ctx, t.checkpoints.name(sequence), data); err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.unsaved, t.untrimmed = t.last > sequence, true
	t.journal.advance(pending, head, lakes)
	return nil
}

// checkpoint saves the planner's state, and trims the log behind the last two checkpoints.
func (t *term) checkpoint(ctx context.Context) error {
	if err := t.save(ctx); err != nil {
		return err
	}
	t.saving.Lock()
	defer t.saving.Unlock()
	if !t.untrimmed {
		return nil
	}
	saved, err := t.checkOwner(ctx)
	if err == nil {
		err = t.objects.DeleteMarkers(ctx)
	}
	if t.untrimmed = err != nil; err != nil || len(saved) < 2 {
		return err
	}
	oldestKept := len(saved) - 2
	if err := t.checkpoints.remove(ctx, saved[:oldestKept]); err != nil {
		return err
	}
	return t.log.Trim(ctx, saved[oldestKept]+1)
}

func (t *term) keepCheckpoints(ctx context.Context) {
	onSignal(ctx, t.appended, checkpointAfter, t.checkpoint, t.Logger, "checkpoint failed; the log is kept until one succeeds")
}

package sources

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/control/planner"
	"github.com/millrace/millrace/internal/faults"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/leader"
	"github.com/millrace/millrace/internal/storage"
	"github.com/millrace/millrace/pkg/jobs"
	"github.com/millrace/millrace/pkg/triggers"
)

// PartStore keeps the parts of batches.
type PartStore struct{ storage.Folder }

// Store implements triggers.Store.
func (s PartStore) Store(ctx context.Context, part io.Reader) (string, error) {
	name := partName(time.Now())
	_, err := s.put(ctx, name, part)
	return name, err
}

// partName puts an hour's parts in one folder, which keeps each small.
func partName(now time.Time) string { return now.UTC().Format("2006-01-02T15") + "/" + rand.Text() }

func (s PartStore) put(ctx context.Context, name string, part io.Reader) (size int64, err error) {
	stored, err := s.Folder.Store.Put(ctx, s.Prefix+name, part, time.Now())
	if err != nil {
		return 0, fmt.Errorf("store a batch: %w", err)
	}
	return stored.Size, nil
}

// DeliveryOf addresses a batch to its trigger's script.
func DeliveryOf(t deploy.Trigger, batch triggers.Batch) events.Delivery {
	return events.Delivery{Script: t.Script, Stamp: rand.Text(), Batch: jobs.Batch{Batch: batch, Kind: t.Kind}}
}

// Progress implements triggers.Sink.
func (s *source) Progress(context.Context) (progress triggers.Progress, err error) {
	var moved bool
	_, err = s.set.log.Read(func(p *planner.Planner) {
		progress = p.Progress(s.name)
		moved = slices.ContainsFunc(s.spec.Triggers, func(t deploy.Trigger) bool { return p.HasMoved(t.TriggerFile, s.spec.asOf) })
	})
	if moved {
		// With no progress under its old name, it would start from nothing before it is stopped.
		return progress, errors.New("the trigger has been renamed or removed")
	}
	s.sequence, s.resyncs, s.connectedAt = progress.Sequence, progress.Resyncs, time.Time{}
	return progress, err
}

// HandOff implements triggers.Sink.
func (s *source) HandOff(ctx context.Context, step triggers.Step, batches ...triggers.Batch) error {
	event := &events.Delivered{Source: s.name, NamesAsOf: s.spec.asOf, After: s.sequence, Step: step}
	for _, batch := range batches {
		i := slices.IndexFunc(s.spec.Triggers, func(t deploy.Trigger) bool { return t.Name == batch.Trigger })
		if i < 0 {
			return fmt.Errorf("the source has no trigger %s", batch.Trigger)
		}
		event.Items = append(event.Items, DeliveryOf(s.spec.Triggers[i], batch))
	}
	if len(batches) > 0 {
		// From here on only the log can tell whether the parts are needed.
		s.endStaging()
		faults.Pass(faults.BeforeHandOff)
	}
	if err := s.set.log.Submit(ctx, events.Event{Delivered: event}); err != nil {
		return fmt.Errorf("log a batch: %w", err)
	}
	if len(batches) > 0 {
		faults.Pass(faults.AfterHandOff)
	}
	s.update(func(*leader.SourceState) { s.stoppedAtRecord = false })
	if s.sequence++; len(step.IDs) > 0 {
		s.set.ArchiveIDs(ctx, s.name)
	}
	for _, notice := range step.Notices {
		s.set.Logger.Warn(notice, zap.String("trigger", s.spec.Triggers[0].Name))
	}
	return nil
}

// AwaitRoom implements triggers.Sink.
func (s *source) AwaitRoom(ctx context.Context) error {
	for ctx.Err() == nil {
		var room bool
		changed, err := s.set.log.Read(func(p *planner.Planner) { room = p.HasRoom(s.name) })
		if err != nil || room {
			return err
		}
		select {
		case <-ctx.Done():
		case <-changed:
		}
	}
	return ctx.Err()
}

const (
	// largeBatch is the size from which the log is told of a batch that goes on growing, so that not even a crash leaves it behind.
	largeBatch = 1 << 20
	// cleanupTimeout bounds how long a source that is stopping deletes parts. The next to run deletes the rest.
	cleanupTimeout = 5 * time.Second
)

// staging is the parts that have been stored since the last hand-off of batches.
type staging struct {
	prefix string
	bytes  int64
	logged bool
}

// Store implements triggers.Sink.
func (s *source) Store(ctx context.Context, part io.Reader) (string, error) {
	prefix, err := s.stage(ctx)
	if err != nil {
		return "", err
	}
	name := prefix + rand.Text()[:8]
	size, err := PartStore{s.set.Batches}.put(ctx, name, part)
	s.storing.Lock()
	defer s.storing.Unlock()
	s.staging.bytes += size
	return name, err
}

// stage gives the prefix of the next part. Several parts may be stored at once.
func (s *source) stage(ctx context.Context) (prefix string, err error) {
	s.storing.Lock()
	defer s.storing.Unlock()
	if s.staging.prefix == "" {
		s.staging.prefix = partName(time.Now()) + "-"
	}
	if s.staging.bytes >= largeBatch && !s.staging.logged {
		if err := s.set.log.Submit(ctx, events.Event{Staged: &events.Staged{Source: s.name, Prefix: s.staging.prefix}}); err != nil {
			return "", fmt.Errorf("log a batch: %w", err)
		}
		s.staging.logged = true
	}
	return s.staging.prefix, nil
}

// endStaging gives the prefix of the parts so far, and starts afresh.
func (s *source) endStaging() (prefix string) {
	s.storing.Lock()
	defer s.storing.Unlock()
	prefix, s.staging = s.staging.prefix, staging{}
	return prefix
}

// discardStaged deletes the parts that a connection stored and never tried to hand off.
func (s *source) discardStaged(ctx context.Context) {
	if prefix := s.endStaging(); prefix != "" {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
		defer cancel()
		s.deleteParts(ctx, prefix)
	}
}

// discardAbandoned deletes the parts that the log knows were never delivered.
func (s *source) discardAbandoned(ctx context.Context) {
	var prefix string
	if _, err := s.set.log.Read(func(p *planner.Planner) { prefix = p.Staged(s.name) }); err == nil && prefix != "" && s.deleteParts(ctx, prefix) {
		_ = s.set.log.Submit(ctx, events.Event{Staged: &events.Staged{Source: s.name}}) // Otherwise they are looked for once more.
	}
}

func (s *source) deleteParts(ctx context.Context, prefix string) (deleted bool) {
	parts, err := s.set.Batches.List(ctx, prefix)
	for i := 0; err == nil && i < len(parts); i++ {
		err = s.set.Batches.Delete(ctx, parts[i].Key)
	}
	if err != nil && ctx.Err() == nil {
		s.set.Logger.Warn("the parts of an abandoned batch were not deleted", zap.String("trigger", s.spec.Triggers[0].Name), zap.Error(err))
	}
	return err == nil
}

package dispatcher

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/millrace/millrace/internal/control/planner"
	"github.com/millrace/millrace/internal/protocol/eventlog"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/storage/ownership"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
	"github.com/millrace/millrace/pkg/jobs/queue"
)

// ErrEmptyLog refuses to start on an empty log when the lake holds data, since inputs could be loaded twice.
var ErrEmptyLog = diagnostic.EmptyLog.New("the event log is empty, but the lake or the storage has been used, so cursors and inboxes may have been lost").
	WithFix("point --nats at the server that holds the log, or start once with --accept-empty-log to carry on from the last checkpoint")

// recover rebuilds the planner, and writes to no store that another may share. The storage's owner record says whether
// this log holds the workspace's state. If it does not, or has lost its last records, the planner is the last checkpoint's.
func (d *Dispatcher) recover(ctx context.Context) (*term, error) {
	log, err := eventlog.Open(ctx, d.JetStream, d.Queue.Workspace, d.Folders.Bodies)
	if err != nil {
		return nil, err
	}
	jobQueue, err := queue.Open(ctx, d.JetStream, d.Queue)
	if err != nil {
		return nil, err
	}
	t := newTerm(d, log, jobQueue)
	if t.owner, err = ownership.ReadOwner(ctx, d.Folders.Checkpoints); err != nil {
		return nil, err
	}
	// The checkpoints are listed first: a leader that has not yet noticed its loss may still add to both.
	saved, err := t.checkpoints.list(ctx)
	if err != nil {
		return nil, err
	}
	if t.last, err = log.Last(ctx); err != nil {
		return nil, err
	}
	var checkpoint []byte
	switch named := t.owner == nil || t.owner.Log == t.checkpoints.log; {
	case named && len(saved) > 0 && saved[len(saved)-1] > t.last:
		t.origin = truncatedLog
		checkpoint, err = t.checkpoints.read(ctx, saved[len(saved)-1])
	case named && (len(saved) > 0 || t.last > 0):
		t.origin = ownLog
		// The storage may have been restored without the local log, which is then trimmed past the storage's checkpoints.
		if err = t.replay(ctx, saved); !errors.Is(err, eventlog.ErrTrimmed) || !d.SingleProcess || len(saved) == 0 {
			return t, err
		}
		t.origin = otherLog
		checkpoint, err = t.checkpoints.read(ctx, saved[len(saved)-1])
	default:
		if t.origin = otherLog; t.last == 0 {
			t.origin = emptyLog
		}
		checkpoint, err = t.checkpoints.newest(ctx, t.owner)
	}
	defer t.openInventory()
	if t.planner = planner.New(log.ID()); err != nil || checkpoint == nil {
		return t, err
	}
	restored, err := planner.Restore(checkpoint)
	if err != nil {
		return nil, fatalError{err}
	}
	t.planner = restored
	t.journal.reset(t.planner)
	return t, nil
}

// origin says where a term's planner came from.
type origin int

const (
	// ownLog is the usual case: the log is the one that the storage names, and is whole.
	ownLog origin = iota
	// truncatedLog is that log without its last records, or a copy of it.
	truncatedLog
	emptyLog
	// otherLog is a log that another has replaced as the owner.
	otherLog
)

func (t *term) replay(ctx context.Context, saved []uint64) error {
	t.planner = planner.New(t.log.ID())
	from := uint64(0)
	var damage error
	for i := len(saved) - 1; i >= 0; i-- {
		data, err := t.checkpoints.read(ctx, saved[i])
		if err != nil {
			return err
		}
		restored, err := planner.Restore(data)
		if err == nil {
			t.planner, from = restored, saved[i]
			t.journal.reset(restored)
			break
		}
		// An older checkpoint could be read, but continuing from it would overwrite this one.
		if errors.Is(err, diagnostic.NewerFormat) {
			return err
		}
		damage = errors.Join(damage, err)
		t.Logger.Warn("skipping a checkpoint that cannot be read", zap.Uint64("sequence", saved[i]), zap.Error(err))
	}
	for sequence := from + 1; sequence <= t.last; sequence++ {
		record, err := t.log.Read(ctx, sequence)
		if errors.Is(err, eventlog.ErrTrimmed) {
			if now, listErr := t.checkpoints.list(ctx); listErr != nil || !slices.Equal(now, saved) {
				// Another leader has moved on meanwhile.
				return errors.Join(err, listErr)
			}
			return fatalError{errors.Join(damage, diagnostic.DamagedLog.Errorf("%w, and no checkpoint covers it", err).
				WithFixf("restore %s in the default storage, or start on an empty NATS with --accept-empty-log", t.Folders.Checkpoints.Prefix))}
		} else if err != nil {
			return err
		}
		for _, event := range record.Events {
			if err := t.planner.Apply(record.Time, event); err != nil {
				return fatalError{fmt.Errorf("replay record %d of the event log: %w", sequence, err)}
			}
		}
	}
	t.unsaved = t.last > from
	t.openInventory()
	t.recordEffects(t.planner.TakeEffects())
	return nil
}

// resume appends to the log, which fences any earlier leader, and publishes again the jobs that it may not have published.
func (t *term) resume(ctx context.Context, workersGone bool) error {
	t.publisher.addTags(t.planner.Tags())
	t.publisher.add(t.planner.Jobs(jobs.StatusQueued))
	record := events.Record{Time: time.Now().UTC()}
	if workersGone {
		for _, job := range t.planner.Jobs(jobs.StatusRunning) {
			event := events.Event{Lost: &events.Lost{Attempt: job.Attempt, Infrastructure: true}}
			if err := t.planner.Apply(record.Time, event); err != nil {
				return err
			}
			record.Events = append(record.Events, event)
		}
	}
	if t.ReadOnly || t.SingleProcess && t.last > 0 && len(record.Events) == 0 {
		return nil
	}
	return t.append(ctx, record)
}

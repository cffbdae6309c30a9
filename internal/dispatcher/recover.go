package dispatcher

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/google/uuid"
	"go.uber.org/zap"

	"github.com/millrace/millrace/internal/planner"
	"github.com/millrace/millrace/pkg/jobs"
	"github.com/millrace/millrace/pkg/jobs/queue"
)

// ErrEmptyLog refuses to start without the memory of what the lake already holds.
var ErrEmptyLog = errors.New("the event log is empty, but the lake or the storage has been used, so cursors and inboxes may have been lost\n" +
	"  fix: point --nats at the server that holds the log, or start once with --accept-empty-log to carry on from the last checkpoint")

// recover rebuilds the planner from the last checkpoint and the log after it.
func (d *Dispatcher) recover(ctx context.Context, workersGone bool) (*term, error) {
	log, err := queue.OpenLog(ctx, d.JetStream, d.Queue.Workspace, d.Shelves.Bodies)
	if err != nil {
		return nil, err
	}
	jobQueue, err := queue.Open(ctx, d.JetStream, d.Queue)
	if err != nil {
		return nil, err
	}
	t := newTerm(d, log, jobQueue)
	// The checkpoints are listed first: a leader that has not yet noticed its loss may still add to both.
	saved, err := t.checkpoints.list(ctx)
	if err != nil {
		return nil, err
	}
	if t.last, err = log.Last(ctx); err != nil {
		return nil, err
	}
	switch {
	case len(saved) == 0 && t.last == 0:
		err, workersGone = t.startEmpty(ctx), true
	case len(saved) > 0 && saved[len(saved)-1] > t.last:
		err, workersGone = t.startAhead(ctx, saved), true
	default:
		err = t.replay(ctx, saved)
	}
	if err != nil {
		return nil, err
	}
	return t, t.takeOver(ctx, workersGone)
}

func isNewer(err error) bool { return errors.As(err, new(*jobs.FormatError)) }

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
			break
		}
		// An older checkpoint would do, but carrying on from it would overwrite this one.
		if isNewer(err) {
			return err
		}
		damage = errors.Join(damage, err)
		t.Logger.Warn("passing over a checkpoint that cannot be read", zap.Uint64("sequence", saved[i]), zap.Error(err))
	}
	for sequence := from + 1; sequence <= t.last; sequence++ {
		record, err := t.log.Read(ctx, sequence)
		if errors.Is(err, queue.ErrTrimmed) {
			if now, listErr := t.checkpoints.list(ctx); listErr != nil || !slices.Equal(now, saved) {
				// Another leader has moved on meanwhile.
				return errors.Join(err, listErr)
			}
			return fatalError{errors.Join(damage, fmt.Errorf("%w, and no checkpoint covers it\n  fix: restore %s in the default storage",
				err, t.Shelves.Checkpoints.Prefix))}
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
	t.recorder.add(t.planner.TakeEffects())
	return nil
}

// startEmpty begins a new log. It carries on from an earlier log's last checkpoint,
// unless the lake that the checkpoint's pipelines wrote has been emptied too.
func (t *term) startEmpty(ctx context.Context) error {
	t.planner = planner.New(t.log.ID())
	used, err := t.LakeUsed(ctx)
	if err != nil {
		return err
	}
	data, err := t.checkpoints.newestOfOtherLogs(ctx)
	if err != nil {
		return err
	}
	if earlier, err := planner.Restore(data); isNewer(err) {
		return err
	} else if err == nil && earlier.HasStateBeyondLakes() {
		used = true
	}
	switch {
	case !used:
		return nil
	case !t.AcceptEmptyLog:
		return fatalError{ErrEmptyLog}
	case data == nil:
		t.Logger.Warn("the event log is empty beside a used lake, and there is no checkpoint: scripts start without their cursors")
		return nil
	}
	t.Logger.Warn("the event log is empty beside a used lake or storage: carrying on from the last checkpoint")
	return t.rebase(ctx, data, t.log.ID())
}

// startAhead copes with a server that lost records which it had acknowledged.
func (t *term) startAhead(ctx context.Context, saved []uint64) error {
	// The log's end may have come from a server that is behind, and then this is refused.
	fencing, cancel := context.WithTimeout(ctx, appendTimeout)
	defer cancel()
	if err := t.log.Append(fencing, jobs.Record{Time: time.Now().UTC()}, t.last); err != nil {
		return err
	}
	t.last++
	newest := saved[len(saved)-1]
	t.Logger.Warn("the event log has lost its tail: carrying on from the last checkpoint; set sync_interval to always on the NATS servers",
		zap.Uint64("log", t.last), zap.Uint64("checkpoint", newest))
	data, err := t.checkpoints.read(ctx, newest)
	if err != nil {
		return err
	}
	if err := t.rebase(ctx, data, uuid.New()); err != nil {
		return err
	}
	return t.checkpoints.remove(ctx, saved, func(sequence uint64) bool { return sequence != t.last })
}

func (t *term) rebase(ctx context.Context, checkpoint []byte, id [16]byte) (err error) {
	if t.planner, err = planner.Restore(checkpoint); err != nil {
		return fatalError{err}
	}
	t.planner.Rebase(id, time.Now())
	if checkpoint, err = t.planner.Checkpoint(); err != nil {
		return err
	}
	return t.checkpoints.write(ctx, t.last, checkpoint)
}

// takeOver fences any earlier leader, and offers again the jobs that it may not have published.
func (t *term) takeOver(ctx context.Context, workersGone bool) error {
	t.publisher.addTags(t.planner.Tags())
	t.publisher.add(t.planner.Jobs(jobs.StatusQueued))
	record := jobs.Record{Time: time.Now().UTC()}
	if workersGone {
		for _, job := range t.planner.Jobs(jobs.StatusRunning) {
			event := jobs.Event{Lost: &jobs.Lost{Attempt: job.Attempt, Blameless: true}}
			if err := t.planner.Apply(record.Time, event); err != nil {
				return err
			}
			record.Events = append(record.Events, event)
		}
	}
	if t.Sole && t.last > 0 && len(record.Events) == 0 {
		return nil
	}
	return t.append(ctx, record)
}

package dispatcher

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	smithytime "github.com/aws/smithy-go/time"
	"github.com/google/uuid"

	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/storage/ownership"
)

var errNotOwner = errors.New("another event log has become the owner of the storage")

// begin starts a term. It writes to no shared store until all of them are known to belong to this
// log, or are being taken over. release is never nil, and releases the lease on the storage.
func (d *Dispatcher) begin(ctx context.Context, first bool) (t *term, release func(), err error) {
	release = func() {}
	s, err := d.runPreflight(ctx, first)
	if err != nil && d.CheckoutLease != nil {
		// The checkout that holds the lease may have committed between the reading of its checkpoint and of its catalog.
		s, err = d.runPreflight(ctx, first)
	}
	// A NATS server that is behind, or a leader that has not noticed its loss, makes a whole log look short for a moment.
	for try := 1; err != nil && s != nil && s.hasCursorFault() && !d.SingleProcess && try < preflightTries && smithytime.SleepWithContext(ctx, retryPause) == nil; try++ {
		s, err = d.runPreflight(ctx, first)
	}
	if err != nil {
		return nil, release, err
	}
	if lease := s.leaseToTake(); lease != nil {
		if err := s.awaitLease(ctx, lease); err != nil {
			return nil, release, err
		}
		release = d.keepLease(ctx, lease)
		// The last holder of the lease may have written since the first preflight.
		if d.SingleProcess || s.origin != ownLog {
			if s, err = d.runPreflight(ctx, first); err != nil {
				return nil, release, err
			}
		}
	}
	// A restored log would otherwise give out the ids of runs whose receipts the catalog still has.
	s.planner.SeedRunIDs(uuid.New())
	if !d.ReadOnly {
		err = s.takeOwnership(ctx)
	}
	// A term's first step is an append, so no later checkpoint would empty a log that has filled up.
	if err == nil && !d.ReadOnly && s.log.IsHalfFull() {
		if err = s.save(ctx); err == nil {
			err = s.log.Trim(ctx, s.last+1)
		}
	}
	if err == nil {
		err = s.resume(ctx, s.origin == ownLog && d.SingleProcess && first || s.origin != ownLog && !d.ReadOnly)
	}
	for _, found := range s.lakes {
		if err == nil {
			err = s.reconcile(ctx, found, s.logged[found.Name], s.shouldCheckFiles(found))
		}
	}
	return s.term, release, err
}

// takeOwnership records this log as the owner of the stores. The record is written last, so a crash leaves the earlier owner in place.
func (s *preflight) takeOwnership(ctx context.Context) error {
	if s.origin == truncatedLog || s.origin == otherLog {
		// The last sequence may have been read from a NATS server that is behind. This append then fails.
		fencing, cancel := context.WithTimeout(ctx, appendTimeout)
		defer cancel()
		if err := s.log.Append(fencing, events.Record{Time: time.Now().UTC()}, s.last); err != nil {
			return err
		}
		s.last++
	}
	if s.warning != "" {
		s.Logger.Warn(s.warning)
	}
	if err := s.History.Migrate(ctx); err != nil {
		return err
	}
	next := ownership.Owner{Log: s.checkpoints.log, Fleet: !s.SingleProcess, Lakes: map[string]ownership.Binding{}}
	if s.owner != nil {
		maps.Copy(next.Lakes, s.owner.Lakes)
	}
	for _, found := range s.lakes {
		if s.takesOver {
			found.ForgetLoaders()
		}
		if err := s.repairLake(ctx, found); err != nil {
			return err
		}
		next.Lakes[found.Name] = found.Binding
	}
	// A checkout's log gets a new id whenever it takes the lease, so that of two copies only the one that ran last is ever continued.
	if s.origin != ownLog || s.CheckoutLease != nil {
		if err := s.restartLog(ctx); err != nil {
			return err
		}
		next.Log = s.checkpoints.log
	}
	earlier := s.owner
	if earlier != nil && earlier.Log == next.Log && earlier.Fleet == next.Fleet && maps.EqualFunc(earlier.Lakes, next.Lakes, ownership.Binding.Same) {
		return nil
	}
	if err := next.Write(ctx, s.Folders.Checkpoints); err != nil {
		return err
	}
	if earlier != nil && s.log.Follows(earlier.Log) {
		if err := s.log.Rename(ctx, next.Log, uuid.Nil); err != nil {
			return err
		}
	}
	if s.owner = &next; earlier == nil || earlier.Log == next.Log || earlier.Fleet || s.CheckoutLease == nil || s.wasReset {
		return nil
	}
	// The previous checkout's checkpoints would otherwise pile up until the sweep.
	last := checkpoints{folder: s.Folders.Checkpoints, log: earlier.Log}
	saved, err := last.list(ctx)
	return errors.Join(err, last.remove(ctx, saved))
}

// repairLake migrates a lake that this term owns, restores its catalog's SQL triggers, and records where it is.
func (t *term) repairLake(ctx context.Context, found ownership.Lake) error {
	if !found.Condition.Writable() {
		if damage := found.Damage(); damage != "" {
			t.Logger.Warn(damage + "; repairing it")
		}
		if err := t.Lakes.Repair(ctx, found.Name); err != nil {
			return err
		}
	}
	t.comparisons.setLake(found)
	return t.Lakes.Bind(ctx, found)
}

// restartLog makes the planner's state the start of the log, under an id that no checkpoint has.
func (s *preflight) restartLog(ctx context.Context) error {
	if s.origin != emptyLog || s.owner != nil && s.owner.Log == s.checkpoints.log {
		s.checkpoints.log = uuid.New()
	}
	if s.origin != ownLog {
		s.planner.Rebase(s.checkpoints.log, time.Now())
	}
	s.unsaved = true
	if err := s.save(ctx); err != nil || s.checkpoints.log == s.log.ID() {
		return err
	}
	var follows uuid.UUID
	if s.owner != nil && !s.SingleProcess {
		follows = s.owner.Log
	}
	if err := s.log.Rename(ctx, s.checkpoints.log, follows); err != nil {
		return err
	}
	return s.log.Trim(ctx, s.last+1)
}

// checkOwner ends the term unless the storage still names this log, and has no checkpoint that a copy of the log
// has written. It returns the log's checkpoints.
func (t *term) checkOwner(ctx context.Context) ([]uint64, error) {
	owner, err := ownership.ReadOwner(ctx, t.Folders.Checkpoints)
	if err != nil {
		return nil, err
	}
	saved, err := t.checkpoints.list(ctx)
	if err != nil {
		return nil, err
	}
	var last uint64
	if err := t.read(func() { last = t.last }); err != nil {
		return nil, err
	}
	if owner == nil || owner.Log != t.checkpoints.log || len(saved) > 0 && slices.Max(saved) > last || t.CheckoutLease != nil && !t.CheckoutLease.Held() {
		t.end(errNotOwner)
		return nil, errNotOwner
	}
	return saved, nil
}

package dispatcher

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	smithytime "github.com/aws/smithy-go/time"
	"github.com/nats-io/nats.go/jetstream"
	"go.uber.org/zap"

	"github.com/millrace/millrace/internal/protocol/lease"
	"github.com/millrace/millrace/internal/protocol/streams"
	"github.com/millrace/millrace/internal/storage/ownership"
	"github.com/millrace/millrace/pkg/diagnostic"
)

const (
	leaseKey   = "leader"
	leaseTTL   = 5 * time.Second
	leaseRenew = leaseTTL / 5
	leasePoll  = 250 * time.Millisecond
	// leaseTimeout bounds one request, so that a lost one leaves time for another.
	leaseTimeout = 1500 * time.Millisecond
)

// leaderLease is the right to lead. Appends are safe without it, since each names the sequence that it expects.
// Answers that need no append are not, so they check it.
type leaderLease struct {
	lease.Lease
	// held ends when the lease is lost, or the dispatcher is asked to stop. Renewals go on until release.
	held    context.Context
	release func()
	// renewed is when the last renewal that succeeded was sent.
	renewed atomic.Pointer[time.Time]
}

// isCurrent is false once another dispatcher may have taken over, as after a pause. A nil lease never ends.
func (l *leaderLease) isCurrent() bool { return l == nil || time.Since(*l.renewed.Load()) < leaseTTL }

func openLeases(ctx context.Context, js jetstream.JetStream, workspace string) (jetstream.KeyValue, error) {
	// A server that has just gone leaves a request unanswered.
	ctx, cancel := context.WithTimeout(ctx, 2*leaseTimeout)
	defer cancel()
	return streams.OpenBucket(ctx, js, jetstream.KeyValueConfig{Bucket: streams.Name(workspace, "lease"), TTL: leaseTTL})
}

// acquireLease waits for the leader lease. A process always uses the same holder id, so a new term need not wait for its last lease to expire.
func acquireLease(ctx context.Context, bucket jetstream.KeyValue, holder string, logger *zap.Logger) (*leaderLease, error) {
	l := &leaderLease{Lease: lease.Lease{Bucket: bucket, Key: leaseKey, Holder: []byte(holder)}}
	err := l.write(ctx, l.Take)
	if errors.Is(err, lease.ErrTaken) {
		logger.Info("standing by: another dispatcher holds the lease")
	}
	for errors.Is(err, lease.ErrTaken) && smithytime.SleepWithContext(ctx, leasePoll) == nil {
		err = l.write(ctx, l.Take)
	}
	if err != nil {
		return nil, fmt.Errorf("take the leader lease: %w", err)
	}
	held, lose := context.WithCancelCause(ctx)
	renewing, stop := context.WithCancel(context.WithoutCancel(ctx))
	released := make(chan struct{})
	l.held, l.release = held, func() { stop(); <-released }
	go func() {
		defer close(released)
		lose(l.keep(renewing))
		if !l.isCurrent() {
			return
		}
		shutdown, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		if err := l.Release(shutdown); err != nil {
			logger.Info("the lease is left to expire", zap.Error(err))
		}
	}()
	return l, nil
}

// keep renews the lease until ctx ends, or the lease has lapsed.
func (l *leaderLease) keep(ctx context.Context) error {
	for wait := leaseRenew; smithytime.SleepWithContext(ctx, wait) == nil; {
		if !l.isCurrent() {
			return errors.New("the leader lease was not renewed in time")
		}
		// A renewal is not cut short by release, which needs its revision.
		if wait = leaseRenew; l.write(context.WithoutCancel(ctx), l.Renew) != nil {
			wait = leasePoll
		}
	}
	return nil
}

// write takes or renews the lease.
func (l *leaderLease) write(ctx context.Context, how func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, leaseTimeout)
	defer cancel()
	sent := time.Now()
	err := how(ctx)
	if err == nil {
		l.renewed.Store(&sent)
	}
	return err
}

// leaseToTake is nil if no other program can be writing the storage, or this one will not.
func (s *preflight) leaseToTake() *ownership.Lease {
	switch {
	case s.ReadOnly:
		return nil
	case s.SingleProcess:
		return s.CheckoutLease
	}
	return ownership.FleetLease(s.Folders.Checkpoints)
}

// awaitLease takes the lease on the storage. One checkout waits for another without limit. A fleet, or a take-over, waits only until a lease would expire.
func (s *preflight) awaitLease(ctx context.Context, lease *ownership.Lease) error {
	if !s.SingleProcess && s.origin == ownLog {
		_ = lease.Renew(ctx) // It is tried again soon, and must not keep a fleet without a leader.
		return nil
	}
	began, told := time.Now(), false
	return lease.Acquire(ctx, s.SingleProcess, func(holder string) error {
		if !told && s.OnWait != nil {
			s.OnWait(holder)
		}
		if told = true; (s.takesOver || !s.SingleProcess) && time.Since(began) > ownership.LeaseTTL+ownership.RenewEvery {
			return diagnostic.NotOwner.Errorf("%s is running on the same default storage", holder).WithFix("stop it first, or give each a storage or a workspace id of its own")
		}
		return nil
	})
}

func (d *Dispatcher) keepLease(ctx context.Context, lease *ownership.Lease) (release func()) {
	renewing, stop := context.WithCancel(context.WithoutCancel(ctx))
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		for smithytime.SleepWithContext(renewing, ownership.RenewEvery) == nil {
			// Once a checkout's lease has expired, another checkout may hold it.
			if d.SingleProcess && !lease.Held() {
				return
			}
			if err := lease.Renew(renewing); err != nil && renewing.Err() == nil {
				d.Logger.Info("the lease on the storage was not renewed", zap.Error(err))
			}
		}
	}()
	return func() {
		stop()
		<-stopped
		shutdown, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		if err := lease.Release(shutdown); err != nil {
			d.Logger.Info("the lease on the storage is left to lapse", zap.Error(err))
		}
	}
}

// saveForOtherCheckouts writes a checkpoint before any call is answered and any attempt starts.
// If this process is killed, the next to run may be a checkout that cannot read this log.
func (t *term) saveForOtherCheckouts(ctx context.Context) error {
	if t.CheckoutLease == nil || !t.mustSave.Swap(false) {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), appendTimeout)
	defer cancel()
	if err := t.save(ctx); err != nil {
		return fmt.Errorf("save the workspace's state in the storage: %w", err)
	}
	if !t.CheckoutLease.Held() {
		return errNotOwner
	}
	return nil
}

package dispatcher

import (
	"context"
	"fmt"
	"time"

	smithytime "github.com/aws/smithy-go/time"
	"go.uber.org/zap"

	"github.com/millrace/millrace/internal/storage/ownership"
	"github.com/millrace/millrace/pkg/diagnostic"
)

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

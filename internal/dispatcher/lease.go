package dispatcher

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
	"github.com/nats-io/nats.go/jetstream"
	"go.uber.org/zap"

	"github.com/millrace/millrace/pkg/jobs/queue"
)

const (
	leaseKey = "leader"
	// leaseTTL is set on the bucket, because updating a key drops a TTL of its own.
	leaseTTL   = 5 * time.Second
	leaseRenew = leaseTTL / 4
	leasePoll  = 250 * time.Millisecond
)

// lease is the right to lead. Writes are safe without it, by the expected sequence
// of each append. Answers that need no append are not, so they check it.
type lease struct {
	// held ends when the lease is lost.
	held    context.Context
	release func()
	// renewed is when the last renewal that succeeded was sent.
	renewed atomic.Pointer[time.Time]
}

// isCurrent is false once another dispatcher may have taken over, as after a pause. A nil lease never ends.
func (l *lease) isCurrent() bool { return l == nil || time.Since(*l.renewed.Load()) < leaseTTL }

// acquireLease waits for the workspace's lease.
func acquireLease(ctx context.Context, js jetstream.JetStream, workspace string, logger *zap.Logger) (*lease, error) {
	bucket, err := js.CreateOrUpdateKeyValue(ctx, jetstream.KeyValueConfig{
		Bucket: queue.Name(workspace, "lease"), TTL: leaseTTL, Replicas: queue.Replicas(js),
	})
	if err != nil {
		return nil, fmt.Errorf("open the leader lease: %w", err)
	}
	holder := []byte(uuid.NewString())
	sent := time.Now()
	revision, err := bucket.Create(ctx, leaseKey, holder)
	if errors.Is(err, jetstream.ErrKeyExists) {
		logger.Info("standing by: another dispatcher holds the lease")
	}
	for errors.Is(err, jetstream.ErrKeyExists) && pause(ctx, leasePoll) {
		sent = time.Now()
		revision, err = bucket.Create(ctx, leaseKey, holder)
	}
	if err != nil {
		return nil, fmt.Errorf("take the leader lease: %w", err)
	}

	held, lose := context.WithCancelCause(ctx)
	released := make(chan struct{})
	l := &lease{held: held, release: func() { lose(nil); <-released }}
	l.renewed.Store(&sent)
	go func() {
		defer close(released)
		for pause(held, leaseRenew) {
			// A renewal is not cut short by release, which needs its revision.
			renewal, cancel := context.WithTimeout(context.WithoutCancel(ctx), leaseTTL/2)
			sent := time.Now()
			next, err := bucket.Update(renewal, leaseKey, holder, revision)
			cancel()
			if err != nil {
				lose(fmt.Errorf("renew the leader lease: %w", err))
				return
			}
			revision = next
			l.renewed.Store(&sent)
		}
		farewell, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		if err := bucket.Delete(farewell, leaseKey, jetstream.LastRevision(revision)); err != nil {
			logger.Info("the lease is left to expire", zap.Error(err))
		}
	}()
	return l, nil
}

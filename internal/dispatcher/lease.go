package dispatcher

import (
	"context"
	"errors"
	"fmt"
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

// acquireLease waits for the workspace's lease. The returned context ends when
// the lease is lost. The lease only keeps dispatchers from deposing each other
// in turn: safety comes from the expected sequence of each append.
func acquireLease(ctx context.Context, js jetstream.JetStream, workspace string, logger *zap.Logger) (held context.Context, release func(), err error) {
	bucket, err := js.CreateOrUpdateKeyValue(ctx, jetstream.KeyValueConfig{
		Bucket: queue.Name(workspace, "lease"), TTL: leaseTTL, Replicas: queue.Replicas(js),
	})
	if err != nil {
		return nil, nil, fmt.Errorf("open the leader lease: %w", err)
	}
	holder := []byte(uuid.NewString())
	revision, err := bucket.Create(ctx, leaseKey, holder)
	if errors.Is(err, jetstream.ErrKeyExists) {
		logger.Info("standing by: another dispatcher holds the lease")
	}
	for errors.Is(err, jetstream.ErrKeyExists) && pause(ctx, leasePoll) {
		revision, err = bucket.Create(ctx, leaseKey, holder)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("take the leader lease: %w", err)
	}

	held, lose := context.WithCancelCause(ctx)
	released := make(chan struct{})
	go func() {
		defer close(released)
		for pause(held, leaseRenew) {
			// A renewal is not cut short by release, which needs its revision.
			renewal, cancel := context.WithTimeout(context.WithoutCancel(ctx), leaseTTL/2)
			next, err := bucket.Update(renewal, leaseKey, holder, revision)
			cancel()
			if err != nil {
				lose(fmt.Errorf("renew the leader lease: %w", err))
				return
			}
			revision = next
		}
		farewell, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		if err := bucket.Delete(farewell, leaseKey, jetstream.LastRevision(revision)); err != nil {
			logger.Info("the lease is left to expire", zap.Error(err))
		}
	}()
	return held, func() { lose(nil); <-released }, nil
}

package volume

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/pkg/jobs/queue"
)

const (
	// leaseTTL is how long a dead worker keeps a volume from other runs.
	leaseTTL   = 30 * time.Second
	leaseRenew = leaseTTL / 6
	leasePoll  = 100 * time.Millisecond
)

// Lease is one run's right to change a volume.
type Lease struct {
	bucket   jetstream.KeyValue
	key      string
	holder   []byte
	stop     context.CancelFunc
	renewing sync.WaitGroup

	mu       sync.Mutex
	revision uint64
}

// Acquire waits for a volume's lease, and calls waiting once if another run holds it.
func Acquire(ctx context.Context, js jetstream.JetStream, workspace, name, run string, waiting func(holder string)) (*Lease, error) {
	// In memory, so that a local process that was killed leaves no lease behind.
	bucket, err := js.CreateOrUpdateKeyValue(ctx, jetstream.KeyValueConfig{
		Bucket: queue.Name(workspace, "volumes"), TTL: leaseTTL, Storage: jetstream.MemoryStorage, Replicas: queue.Replicas(js),
	})
	if err != nil {
		return nil, err
	}
	// A name may hold two dots in a row, and a key may not.
	sum := sha256.Sum256([]byte(name))
	l := &Lease{bucket: bucket, key: hex.EncodeToString(sum[:]), holder: []byte(run)}
	for told := false; ; {
		if l.revision, err = bucket.Create(ctx, l.key, l.holder); !errors.Is(err, jetstream.ErrKeyExists) {
			break
		}
		if !told {
			if held, err := bucket.Get(ctx, l.key); err == nil {
				told = true
				waiting(string(held.Value()))
			}
		}
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-time.After(leasePoll):
		}
	}
	if err != nil {
		return nil, err
	}
	ctx, l.stop = context.WithCancel(ctx)
	l.renewing.Go(func() { l.keep(ctx) })
	return l, nil
}

func (l *Lease) keep(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(leaseRenew):
			// A lease that is lost shows when it is renewed for the commit.
			_ = l.Renew(ctx)
		}
	}
}

// Renew fails if the lease has lapsed.
func (l *Lease) Renew(ctx context.Context) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	// A renewal is not cut short by a cancel, since Release needs its revision.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), leaseRenew)
	defer cancel()
	revision, err := l.bucket.Update(ctx, l.key, l.holder, l.revision)
	if err != nil {
		return fmt.Errorf("its lease was lost, so another run may have changed it: %w", err)
	}
	l.revision = revision
	return nil
}

// Release lets the next run in. If it cannot, the lease lapses.
func (l *Lease) Release(ctx context.Context) {
	l.stop()
	l.renewing.Wait()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), leaseRenew)
	defer cancel()
	_ = l.bucket.Delete(ctx, l.key, jetstream.LastRevision(l.revision))
}

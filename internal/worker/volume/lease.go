package volume

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"

	smithytime "github.com/aws/smithy-go/time"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/internal/protocol/lease"
	"github.com/millrace/millrace/internal/protocol/streams"
)

const (
	// leaseTTL is how long a dead worker keeps a volume from other runs.
	leaseTTL   = 30 * time.Second
	leaseRenew = leaseTTL / 6
	leasePoll  = 100 * time.Millisecond
)

// Lease is one attempt's right to change a volume.
type Lease struct {
	stop     context.CancelFunc
	renewing sync.WaitGroup

	mu  sync.Mutex
	key lease.Lease
}

// Acquire waits for a volume's lease, and for NATS if that is unreachable. It calls waiting once if another run holds the lease.
func Acquire(ctx context.Context, js jetstream.JetStream, workspace, name, run string, waiting func(holder string)) (*Lease, error) {
	// A name may hold two dots in a row, and a key may not.
	sum := sha256.Sum256([]byte(name))
	l := &Lease{key: lease.Lease{Key: hex.EncodeToString(sum[:]), Holder: []byte(run + " " + rand.Text())}}
	for told := false; ; {
		err := l.take(ctx, js, workspace)
		if err == nil {
			break
		}
		if isPermanent(err) {
			return nil, err
		}
		if !told && errors.Is(err, lease.ErrTaken) {
			if held, err := l.key.Bucket.Get(ctx, l.key.Key); err == nil {
				holder, _, _ := strings.Cut(string(held.Value()), " ")
				told = true
				waiting(holder)
			}
		}
		if smithytime.SleepWithContext(ctx, leasePoll) != nil {
			return nil, context.Cause(ctx)
		}
	}
	ctx, l.stop = context.WithCancel(ctx)
	l.renewing.Go(func() { l.keepAlive(ctx) })
	return l, nil
}

func (l *Lease) take(ctx context.Context, js jetstream.JetStream, workspace string) error {
	ctx, cancel := context.WithTimeout(ctx, leaseRenew)
	defer cancel()
	if l.key.Bucket == nil {
		// In memory, so that a local process that was killed leaves no lease behind.
		bucket, err := streams.OpenBucket(ctx, js, jetstream.KeyValueConfig{
			Bucket: streams.Name(workspace, "volumes"), TTL: leaseTTL, Storage: jetstream.MemoryStorage,
		})
		if err != nil {
			return err
		}
		l.key.Bucket = bucket
	}
	err := l.key.Take(ctx)
	if err != nil && !errors.Is(err, lease.ErrTaken) {
		l.key.Bucket = nil // The servers may have lost it.
	}
	return err
}

// isPermanent is true of an error that no retry will fix, such as a limit of the account.
func isPermanent(err error) bool {
	// This is the code of "no suitable peers", which lasts while a server of the cluster is unreachable.
	const tooFewServers = 10005
	refusal, refused := errors.AsType[*jetstream.APIError](err)
	return refused && refusal.Code != http.StatusServiceUnavailable && refusal.ErrorCode != tooFewServers
}

func (l *Lease) keepAlive(ctx context.Context) {
	for smithytime.SleepWithContext(ctx, leaseRenew) == nil {
		// A lease that is lost shows when it is renewed for the commit.
		_ = l.renewOnce(ctx)
	}
}

// Renew fails if the lease has lapsed. It waits for NATS for as long as a lease can last.
func (l *Lease) Renew(ctx context.Context) error {
	for deadline := time.Now().Add(leaseTTL); ; time.Sleep(leasePoll) {
		err := l.renewOnce(ctx)
		if err == nil {
			return nil
		}
		if errors.Is(err, lease.ErrTaken) || ctx.Err() != nil || time.Now().After(deadline) {
			return fmt.Errorf("its lease was lost, so another run may have changed it: %w", err)
		}
	}
}

func (l *Lease) renewOnce(ctx context.Context) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	// A renewal is not cut short by a cancel, since Release needs its revision.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), leaseRenew)
	defer cancel()
	return l.key.Renew(ctx)
}

// Release lets the next run in. If it cannot, the lease lapses.
func (l *Lease) Release(ctx context.Context) {
	l.stop()
	l.renewing.Wait()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), leaseRenew)
	defer cancel()
	_ = l.key.Release(ctx)
}

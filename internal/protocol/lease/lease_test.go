package lease_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/internal/protocol/lease"
	"github.com/millrace/millrace/internal/testenv"
)

func newBucket(t *testing.T, js jetstream.JetStream, replicas int, ttl time.Duration) (bucket jetstream.KeyValue) {
	testenv.Eventually(t, "the bucket is made", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		var err error
		bucket, err = js.CreateOrUpdateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "leases", TTL: ttl, Replicas: replicas})
		return err == nil
	})
	return bucket
}

func contender(bucket jetstream.KeyValue, name any) *lease.Lease {
	return &lease.Lease{Bucket: bucket, Key: "key", Holder: fmt.Append(nil, name)}
}

func expect(t *testing.T, what string, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("%s gave %v, want %v", what, err, want)
	}
}

func TestARenewedLeaseStillLapsesWhenItsHolderDies(t *testing.T) {
	t.Parallel()
	bucket := newBucket(t, testenv.JetStream(t), 1, time.Second)
	dead, heir := contender(bucket, "dead"), contender(bucket, "heir")
	testenv.Eventually(t, "the lease is taken and renewed", func() bool { return dead.Take(t.Context()) == nil && dead.Renew(t.Context()) == nil })
	testenv.Eventually(t, "another takes it", func() bool { return heir.Take(t.Context()) == nil })
	expect(t, "a late renewal", dead.Renew(t.Context()), lease.ErrTaken)
}

func TestOneOfTwentyContendersOnAClusterHoldsTheLease(t *testing.T) {
	t.Parallel()
	var buckets []jetstream.KeyValue
	for _, node := range testenv.NATSCluster(t) {
		buckets = append(buckets, newBucket(t, testenv.ConnectJetStream(t, node.Address), 3, time.Hour))
	}
	var holders atomic.Int32
	var contending sync.WaitGroup
	for i := range 20 {
		contending.Go(func() {
			l := contender(buckets[i%3], i)
			err := l.Take(t.Context())
			for err != nil && !errors.Is(err, lease.ErrTaken) {
				err = l.Take(t.Context())
			}
			if err == nil {
				holders.Add(1)
			}
		})
	}
	if contending.Wait(); holders.Load() != 1 {
		t.Errorf("%d hold the lease", holders.Load())
	}
}

// unsteady is a bucket as it looks through a bad network.
type unsteady struct {
	jetstream.KeyValue
	losesAnswers bool
	// stale, if set, is what every read gives.
	stale jetstream.KeyValueEntry
}

func (u *unsteady) Update(ctx context.Context, key string, value []byte, last uint64) (uint64, error) {
	revision, err := u.KeyValue.Update(ctx, key, value, last)
	if u.losesAnswers {
		return 0, context.DeadlineExceeded
	}
	return revision, err
}

func (u *unsteady) Get(ctx context.Context, key string) (jetstream.KeyValueEntry, error) {
	if u.stale != nil {
		return u.stale, nil
	}
	return u.KeyValue.Get(ctx, key)
}

func TestALostAnswerCostsNoLeaseAndAStaleReadWinsNone(t *testing.T) {
	t.Parallel()
	ctx, bucket := t.Context(), newBucket(t, testenv.JetStream(t), 1, time.Hour)
	view := &unsteady{KeyValue: bucket, losesAnswers: true}
	first, second := contender(view, "first"), contender(bucket, "second")
	expect(t, "taking", first.Take(ctx), nil)
	expect(t, "the renewal whose answer is lost", first.Renew(ctx), context.DeadlineExceeded)
	view.losesAnswers = false
	expect(t, "the next renewal", first.Renew(ctx), nil)
	expect(t, "taking what is held", second.Take(ctx), lease.ErrTaken)

	entry, err := bucket.Get(ctx, "key")
	expect(t, "the change of hands", errors.Join(err, first.Release(ctx), second.Take(ctx)), nil)
	view.stale = entry
	expect(t, "a renewal on a stale read", first.Renew(ctx), lease.ErrTaken)
	expect(t, "taking on a stale read", first.Take(ctx), lease.ErrTaken)
	expect(t, "the holder's renewal", second.Renew(ctx), nil)
}

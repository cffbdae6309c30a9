// Package lease holds a key of a NATS bucket for one holder at a time.
// Only a conditional write decides, because a read may come from a server that is behind.
package lease

import (
	"bytes"
	"context"
	"errors"

	"github.com/nats-io/nats.go/jetstream"
)

// ErrTaken says that the key is not this holder's.
var ErrTaken = errors.New("the lease has lapsed, or another holds it")

// Lease is one holder's view of a key. Its methods must not overlap.
type Lease struct {
	// Bucket needs a TTL, since a key's own is dropped by its first renewal.
	Bucket jetstream.KeyValue
	Key    string
	// Holder must be unique among those who contend.
	Holder   []byte
	revision uint64
}

// Take makes a vacant key this holder's, or renews one that is already.
func (l *Lease) Take(ctx context.Context) error {
	revision, err := l.Bucket.Create(ctx, l.Key, l.Holder)
	return l.recordWrite(ctx, revision, err)
}

// Renew never takes a vacant key, which another may have held meanwhile.
func (l *Lease) Renew(ctx context.Context) error {
	revision, err := l.Bucket.Update(ctx, l.Key, l.Holder, l.revision)
	return l.recordWrite(ctx, revision, err)
}

// recordWrite records the result of a write. A conflict may come from an earlier write of this holder whose reply was lost, so it reads the key to tell.
func (l *Lease) recordWrite(ctx context.Context, revision uint64, err error) error {
	if isRefusal(err) {
		switch entry, readErr := l.Bucket.Get(ctx, l.Key); {
		case readErr == nil && bytes.Equal(entry.Value(), l.Holder):
			revision, err = l.Bucket.Update(ctx, l.Key, l.Holder, entry.Revision())
		case readErr != nil && !errors.Is(readErr, jetstream.ErrKeyNotFound):
			return readErr
		}
	}
	if isRefusal(err) {
		return ErrTaken
	}
	if err == nil {
		l.revision = revision
	}
	return err
}

// Release vacates the key, unless it has changed hands.
func (l *Lease) Release(ctx context.Context) error {
	return l.Bucket.Delete(ctx, l.Key, jetstream.LastRevision(l.revision))
}

func isRefusal(err error) bool {
	refusal, refused := errors.AsType[*jetstream.APIError](err)
	return errors.Is(err, jetstream.ErrKeyExists) || refused && refusal.ErrorCode == jetstream.JSErrCodeStreamWrongLastSequenceConstant
}

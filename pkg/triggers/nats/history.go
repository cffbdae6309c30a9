package nats

import (
	"context"
	"errors"
	"fmt"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/triggers"
	"github.com/millrace/millrace/pkg/triggers/internal/adapter"
)

// checkHistory stops the trigger at a stream that was restored, or that is a copy of the one that was read.
// last holds the newest message that was read of each stream. A stream has no id, so only its messages can tell.
func (c *consumer) checkHistory(ctx context.Context, last map[string]triggers.Fingerprint) error {
	// A consumer needs none of these requests, so they have their own connection, which a refusal may end.
	link, err := c.dial(&adapter.Feed{})
	if err != nil {
		return err
	}
	defer link.Close()
	ctx, cancel := context.WithTimeout(ctx, adapter.DialTimeout)
	defer cancel()
	link.SetErrorHandler(func(*natsgo.Conn, *natsgo.Subscription, error) { cancel() })
	js, err := jetstream.New(link)
	if err != nil {
		return err
	}
	err = c.compare(ctx, js, last)
	if errors.Is(link.LastError(), natsgo.ErrPermissionViolation) {
		return diagnostic.TriggerError.Errorf("the user may not look at the stream %q, so a restore of it would go unnoticed", c.trigger.Stream).WithField(ResourceField).
			WithFixf("allow the user $JS.API.STREAM.INFO.%s, $JS.API.STREAM.MSG.GET.%[1]s and $JS.API.DIRECT.GET.%[1]s", c.trigger.Stream)
	}
	return err
}

func (c *consumer) compare(ctx context.Context, js jetstream.JetStream, last map[string]triggers.Fingerprint) error {
	name := c.trigger.Stream
	stream, err := js.Stream(ctx, name)
	if err != nil {
		return err
	}
	if len(last) == 0 {
		// Nothing has been read yet. This finds out whether the next connection will be able to compare.
		_, err := c.fingerprintAt(ctx, stream, 1)
		return err
	}
	read, known := last[name]
	if !known {
		for other, read := range last {
			if now, err := c.fingerprintAt(ctx, stream, read.Offset); err != nil {
				return err
			} else if now != nil && *now == read {
				return c.needsResync("the stream %q is a copy of %q, which was read up to sequence %d", name, other, read.Offset)
			}
		}
		return nil
	}
	state := stream.CachedInfo().State
	now, err := c.fingerprintAt(ctx, stream, read.Offset)
	// A message that has been removed proves nothing.
	if err != nil || int64(state.LastSeq) >= read.Offset && (now == nil || *now == read) {
		return err
	}
	existing, err := js.Consumer(ctx, name, c.trigger.Consumer)
	if err != nil && !errors.Is(err, jetstream.ErrConsumerNotFound) {
		return err
	}
	hasPosition := err == nil && (existing.CachedInfo().AckFloor.Consumer > 0 || existing.CachedInfo().Config.DeliverPolicy != jetstream.DeliverAllPolicy)
	if hasPosition || state.Msgs > 0 && state.FirstTime.UnixMicro() <= read.Time {
		return c.needsResync("the stream %q no longer has the message that was read at sequence %d: it was restored, or made again", name, read.Offset)
	}
	c.Gap(fmt.Sprintf("the stream %q was deleted and made again; it is read from its start, and what was unread before is gone", name))
	return nil
}

// fingerprintAt is nil if the stream has no message with that sequence.
func (c *consumer) fingerprintAt(ctx context.Context, stream jetstream.Stream, sequence int64) (*triggers.Fingerprint, error) {
	m, err := stream.GetMsg(ctx, uint64(sequence)) //nolint:gosec // It was a sequence.
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return new(c.stored(c.record(m.Subject, nil, m.Data), m.Sequence, m.Time).Fingerprint()), nil
}

func (c *consumer) needsResync(format string, args ...any) error {
	return adapter.NeedsResync(c.name, fmt.Sprintf(format, args...), "the consumer's position")
}

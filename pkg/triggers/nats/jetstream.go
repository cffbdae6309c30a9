package nats

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	natsgo "github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/triggers"
	"github.com/millrace/millrace/pkg/triggers/internal/adapter"
)

const (
	// ackWait and window are those of a consumer that the trigger makes. A crash delays messages by ackWait.
	ackWait = 10 * time.Second
	window  = 20_000
	// A pull asks for this much, or for the server's largest message if that is more.
	pullRecords = 1000
	pullBytes   = 8 << 20
	pullExpiry  = 10 * time.Second
)

// consumer reads a stream through a durable pull consumer.
type consumer struct {
	adapter.Leases
	*Broker
	link     *natsgo.Conn
	durable  jetstream.Consumer
	messages jetstream.MessagesContext
}

func (b *Broker) consume(ctx context.Context, from triggers.Progress) (_ triggers.Conn, err error) {
	c := &consumer{Broker: b}
	if err := c.checkHistory(ctx, from.Last); err != nil {
		return nil, c.explainStream(err)
	}
	if c.link, err = b.dial(&c.Feed); err != nil {
		return nil, err
	}
	if err := c.open(ctx, from.FromStart); err != nil {
		defer c.link.Close()
		// A forbidden request is never answered, and the refusal arrives apart.
		if refusal := c.link.LastError(); refusal != nil {
			err = refusal
		}
		return nil, c.explainStream(err)
	}
	c.Start()
	return c, nil
}

func (c *consumer) open(ctx context.Context, fromStart bool) error {
	ctx, cancel := context.WithTimeout(ctx, adapter.DialTimeout)
	defer cancel()
	js, err := jetstream.New(c.link)
	if err != nil {
		return err
	}
	if c.durable, err = c.ensure(ctx, js, fromStart); err != nil {
		return err
	}
	config := c.durable.CachedInfo().Config
	c.Queue, c.Duration, c.Pulls, c.PerCall, c.Window = c, max(config.AckWait, 100*time.Millisecond), 1, window, config.MaxAckPending
	records, size, expiry := pullRecords, max(pullBytes, 2*int(c.link.MaxPayload())), pullExpiry
	if config.MaxRequestBatch > 0 {
		records = min(records, config.MaxRequestBatch)
	}
	if config.MaxRequestMaxBytes > 0 {
		size = min(size, config.MaxRequestMaxBytes)
	}
	if config.MaxRequestExpires > 0 {
		expiry = min(expiry, config.MaxRequestExpires)
	}
	c.messages, err = c.durable.Messages(jetstream.PullMaxMessagesWithBytesLimit(records, size), jetstream.PullExpiry(expiry))
	return err
}

// ensure makes the consumer if it is missing. Of an existing one it changes only the subjects, unless it is to start again.
func (c *consumer) ensure(ctx context.Context, js jetstream.JetStream, fromStart bool) (jetstream.Consumer, error) {
	t := c.trigger
	config := jetstream.ConsumerConfig{Durable: t.Consumer, AckPolicy: jetstream.AckExplicitPolicy, AckWait: ackWait, MaxAckPending: window}
	existing, err := js.Consumer(ctx, t.Stream, t.Consumer)
	if err == nil {
		config = existing.CachedInfo().Config
		if config.AckPolicy != jetstream.AckExplicitPolicy {
			return nil, jetstream.ErrNotPullConsumer
		}
		if fromStart {
			// A consumer's start cannot be changed.
			config.DeliverPolicy, config.OptStartSeq, config.OptStartTime = jetstream.DeliverAllPolicy, 0, nil
			if err := js.DeleteConsumer(ctx, t.Stream, t.Consumer); err != nil {
				return nil, err
			}
		} else if slices.Equal(t.Subjects, []string{config.FilterSubject}) || slices.Equal(t.Subjects, slices.Sorted(slices.Values(config.FilterSubjects))) {
			return existing, nil
		}
	} else if !errors.Is(err, jetstream.ErrConsumerNotFound) {
		return nil, err
	}
	// Servers before 2.10 know only a single filter.
	if config.FilterSubject, config.FilterSubjects = "", t.Subjects; len(t.Subjects) == 1 {
		config.FilterSubject, config.FilterSubjects = t.Subjects[0], nil
	}
	return js.CreateOrUpdateConsumer(ctx, t.Stream, config)
}

func (c *consumer) Pull(ctx context.Context) ([]triggers.Record, error) {
	m, err := c.messages.Next(jetstream.NextContext(ctx))
	if err != nil {
		return nil, c.explainStream(err)
	}
	about, err := m.Metadata()
	if err != nil {
		return nil, err
	}
	r := c.stored(c.record(m.Subject(), m.Headers(), m.Data()), about.Sequence.Stream, about.Timestamp)
	r.Handle = m
	return []triggers.Record{r}, nil
}

// stored gives a record its place in the stream.
func (c *consumer) stored(r triggers.Record, sequence uint64, at time.Time) triggers.Record {
	// A message that is sent again comes after later ones, so the sequence is no stream partition. With the time beside it,
	// it also differs from the same sequence of a stream that was deleted and made again.
	r.ID = fmt.Sprintf("%d@%d", sequence, at.UnixNano())
	r.History, r.Offset, r.Time = c.trigger.Stream, new(int64(sequence)), at
	return r
}

func (c *consumer) Extend(_ context.Context, records []triggers.Record, lease time.Duration) error {
	tell := jetstream.Msg.InProgress
	if lease == 0 {
		tell = jetstream.Msg.Nak
	}
	for _, r := range records {
		if err := tell(r.Handle.(jetstream.Msg)); err != nil && !errors.Is(err, jetstream.ErrMsgAlreadyAckd) {
			return err
		}
	}
	return nil
}

// Acknowledge awaits the reply to the last only, since the server takes them in order.
func (c *consumer) Acknowledge(ctx context.Context, records []triggers.Record) error {
	last := len(records) - 1
	for _, r := range records[:last] {
		if err := r.Handle.(jetstream.Msg).Ack(); err != nil {
			return c.explain(err)
		}
	}
	if err := records[last].Handle.(jetstream.Msg).DoubleAck(ctx); err != nil {
		return c.explain(err)
	}
	return nil
}

func (c *consumer) Status(ctx context.Context) triggers.Status {
	status := c.Leases.Status(ctx)
	if info, err := c.durable.Info(ctx); err == nil {
		status.Position = fmt.Sprintf("sequence %d", info.AckFloor.Stream)
		status.Lag = new(int64(info.NumPending) + int64(info.NumAckPending))
		if info.Config.MaxDeliver > 0 {
			status.Warnings = append(slices.Clip(status.Warnings), "the consumer has a limit on deliveries, so repeated crashes can lose a message")
		}
	}
	return status
}

func (c *consumer) Close() error {
	defer c.link.Close()
	// With the pull gone, what is given back goes to the next connection and not to this one.
	c.messages.Stop()
	return errors.Join(c.Leases.Close(), c.link.FlushTimeout(time.Second))
}

func (c *consumer) explainStream(err error) error {
	if fault, ok := diagnostic.As(err, diagnostic.TriggerError, diagnostic.NeedsResync); ok {
		return fault
	}
	t := c.trigger
	switch {
	case errors.Is(err, jetstream.ErrStreamNotFound):
		return diagnostic.TriggerError.Errorf("the stream %q does not exist", t.Stream).WithField("stream_name").WithFix("create the stream, or correct stream_name")
	case errors.Is(err, jetstream.ErrNotPullConsumer):
		return diagnostic.TriggerError.Errorf("%q is not a pull consumer with explicit acknowledgements", t.Consumer).WithField("consumer_name").
			WithFix("choose a consumer_name that is not in use")
	case errors.Is(err, jetstream.ErrConsumerDeleted):
		return fmt.Errorf("the consumer %q or its stream was deleted", t.Consumer)
	case errors.Is(err, natsgo.ErrNoResponders), errors.Is(err, jetstream.ErrJetStreamNotEnabled), errors.Is(err, jetstream.ErrJetStreamNotEnabledForAccount):
		return diagnostic.TriggerError.New("JetStream does not answer on this server, or for this account").WithField("use_jetstream").WithFix("enable JetStream, or set use_jetstream to false")
	}
	if refusal, ok := errors.AsType[*jetstream.APIError](err); ok {
		return diagnostic.TriggerError.New("JetStream refused the consumer: " + refusal.Description).WithField("subjects").WithFix("list subjects of the stream that do not overlap, and check the stream's limits")
	}
	return c.explain(err)
}

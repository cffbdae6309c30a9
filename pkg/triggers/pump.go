package triggers

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	smithytime "github.com/aws/smithy-go/time"
)

const (
	// shutdownTimeout bounds the hand-off of what was gathered when a source is stopped or cut off.
	shutdownTimeout = 10 * time.Second
	// callTimeout bounds connecting and acknowledging, so that a broker that has gone silent shows as an error.
	callTimeout = time.Minute
	// statusEvery is how often a broker is asked how far behind the source is.
	statusEvery = 2 * time.Second
)

// Broker is the adapter of a kind whose messages are records.
type Broker interface {
	// Connect subscribes, to go on from the progress, which it must not change. A broker that keeps a log checks that
	// this is still the one that was read. The context bounds only the call: the connection lasts until it is closed.
	Connect(ctx context.Context, from Progress) (Conn, error)
}

// Conn is one connection to a broker. Only Status is called beside another method.
type Conn interface {
	// Receive waits for something to return. If the context ends first, it loses nothing.
	// Any other error ends the connection. The next call may reuse the list of records.
	Receive(ctx context.Context) (Poll, error)
	// Ack acknowledges all records received since the last Ack, repeats included, in order.
	// There is at least one. It returns once the broker has taken that in.
	Ack(ctx context.Context, records []Record) error
	Status(ctx context.Context) Status
	// Close gives what has not been acknowledged back to the broker.
	Close() error
}

// Poll is what a broker had ready.
type Poll struct {
	Records []Record
	// Gaps describe records that are gone unread, or that could not be decoded.
	Gaps []string
	// State, if set, is what the next connection is to find in its progress.
	State json.RawMessage
	// Full says that the broker sends no more until it is acknowledged.
	Full bool
}

// Pump is the source of a trigger that reads from a broker.
type Pump struct {
	Trigger string
	Broker  Broker
	Limits  Limits
}

// Run implements Source.
func (p Pump) Run(ctx context.Context, from Progress, to Sink) error {
	defaults := DefaultLimits()
	p.Limits.MaxRecords, p.Limits.MaxBytes = cmp.Or(p.Limits.MaxRecords, defaults.MaxRecords), cmp.Or(p.Limits.MaxBytes, defaults.MaxBytes)
	connecting, cancel := context.WithTimeout(ctx, callTimeout)
	conn, err := p.Broker.Connect(connecting, from)
	cancel()
	if err != nil {
		return err
	}
	watching, stopWatching := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	watcher.Go(func() { reportStatus(watching, conn, to) })
	flow := pumpRun{Pump: p, conn: conn, sink: to, seen: newDeduplicator(from), loggedState: from.State}
	for err == nil {
		if err = to.AwaitRoom(ctx); err == nil {
			err = flow.round(ctx)
		}
	}
	stopWatching()
	watcher.Wait()
	// The cause of the end says more than a failure to close after it.
	_ = conn.Close()
	return err
}

func reportStatus(ctx context.Context, conn Conn, to Sink) {
	to.Report(Status{})
	for ctx.Err() == nil {
		asking, cancel := context.WithTimeout(ctx, 5*statusEvery)
		if status := conn.Status(asking); asking.Err() == nil {
			to.Report(status)
		}
		cancel()
		_ = smithytime.SleepWithContext(ctx, statusEvery)
	}
}

// pumpRun is a pump with a connection.
type pumpRun struct {
	Pump
	conn Conn
	sink Sink
	seen *deduplicator
	// handedOff is set once the last step is this connection's. It has then been acknowledged, or the connection would have ended.
	handedOff bool
	// buffer is the emptied list of the round before.
	buffer []Record
	// state is the latest of the polls, and loggedState that of the progress.
	state, loggedState json.RawMessage
}

// round takes records from receipt to acknowledgement.
func (r *pumpRun) round(ctx context.Context) error {
	got, ended := r.gather(ctx)
	r.buffer = got.Records
	defer clear(r.buffer)
	if len(got.Records)+len(got.Gaps) == 0 {
		return ended
	}
	// Some brokers cannot send a record again, so what has been received is handed off whatever happens.
	finishing, cancel := withGracePeriod(ctx, shutdownTimeout)
	defer cancel()
	if err := r.handOff(finishing, got); err != nil {
		return err
	}
	if ended != nil && ctx.Err() == nil || len(got.Records) == 0 {
		return ended
	}
	acknowledging, cancel := context.WithTimeout(finishing, callTimeout)
	defer cancel()
	if err := r.conn.Ack(acknowledging, got.Records); err != nil {
		return fmt.Errorf("acknowledge: %w", err)
	}
	return ended
}

// gather waits for a first record, and then for the limits. It returns what it has beside any error.
func (r *pumpRun) gather(ctx context.Context) (got Poll, err error) {
	waiting, size := ctx, int64(0)
	got.Records = r.buffer[:0]
	// Near the limit it skips a poll that might not fit, since the few records too many would be a batch of their own.
	for margin := 1; len(got.Records)+margin <= r.Limits.MaxRecords && size < r.Limits.MaxBytes && !got.Full && len(got.Gaps) == 0; {
		poll, err := r.conn.Receive(waiting)
		got = Poll{Records: append(got.Records, poll.Records...), Gaps: poll.Gaps, Full: poll.Full}
		if poll.State != nil {
			r.state = poll.State
		}
		margin = max(margin, min(len(poll.Records), r.Limits.MaxRecords/10))
		for i := range poll.Records {
			size += poll.Records[i].size()
		}
		if ctx.Err() != nil || waiting.Err() != nil && (err == nil || errors.Is(err, context.DeadlineExceeded)) {
			return got, ctx.Err()
		}
		if err != nil {
			return got, err
		}
		if waiting == ctx && len(got.Records) > 0 {
			var cancel context.CancelFunc
			waiting, cancel = context.WithTimeout(ctx, r.Limits.MaxWait)
			defer cancel()
		}
	}
	return got, nil
}

func (r *Record) size() int64 {
	size := len(r.Payload) + len(r.Key)
	if r.Decoded != nil {
		size += len(r.Decoded.JSON) + len(r.Decoded.Value)
	}
	for name, value := range r.Headers {
		size += len(name) + len(value)
	}
	return int64(size)
}

func (r *pumpRun) handOff(ctx context.Context, got Poll) error {
	step := Step{Offsets: map[string]int64{}, Last: map[string]Fingerprint{}, Notices: got.Gaps, Confirms: r.handedOff}
	if err := r.searchArchive(ctx, got.Records); err != nil {
		return err
	}
	fresh := r.seen.newRecords(got.Records, &step)
	if len(step.IDs) > 0 {
		step.Span = SpanOf(got.Records...)
	}
	if len(fresh)+len(step.Offsets)+len(step.Notices) == 0 {
		return nil
	}
	var batches []Batch
	for len(fresh) > 0 {
		count := r.Limits.fit(fresh)
		batch, err := StoreRecords(ctx, r.sink, r.Trigger, fresh[:count])
		if err != nil {
			return err
		}
		batches, fresh = append(batches, batch), fresh[count:]
	}
	if r.handedOff = true; r.state != nil && !bytes.Equal(r.state, r.loggedState) {
		step.State, r.loggedState = r.state, r.state
	}
	return r.sink.HandOff(ctx, step, batches...)
}

func (r *pumpRun) searchArchive(ctx context.Context, records []Record) (err error) {
	var messages []Message
	for i := range records {
		if record := &records[i]; record.RepeatsFor > 0 && record.ID != "" {
			messages = append(messages, Message{Digest: MessageDigest(record.Digest()), Sent: record.Sent})
		}
	}
	if archive, kept := r.sink.(Archive); kept && len(messages) > 0 {
		r.seen.archived, err = archive.Repeats(ctx, messages)
	}
	return err
}

// fit is how many of the records make one batch. A record over the limit makes one alone.
func (l Limits) fit(records []Record) (count int) {
	for size := int64(0); count < min(len(records), l.MaxRecords); count++ {
		if size += records[count].size(); size > l.MaxBytes && count > 0 {
			break
		}
	}
	return count
}

// withGracePeriod returns a context that ends some time after its parent does.
func withGracePeriod(parent context.Context, by time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(parent))
	stop := context.AfterFunc(parent, func() {
		_ = smithytime.SleepWithContext(ctx, by)
		cancel()
	})
	return ctx, func() {
		stop()
		cancel()
	}
}

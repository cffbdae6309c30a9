package queue

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/google/uuid"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/pkg/jobs"
)

const (
	logIDKey = "millrace.log_id"
	// appendHeader lets a writer know its own record when the acknowledgement was lost.
	appendHeader = "Millrace-Append"
	// ackPatience is how long an append waits before it is sent again.
	ackPatience = 2 * time.Second
	appendPause = 100 * time.Millisecond
)

// ErrDeposed says that someone else has appended since the writer last read the log.
var ErrDeposed = errors.New("another dispatcher has written to the log")

// ErrTrimmed says that a record has been removed from the log.
var ErrTrimmed = errors.New("the record has been trimmed")

// Log is a workspace's event log.
type Log struct {
	js      jetstream.JetStream
	stream  jetstream.Stream
	subject string
	bodies  Bodies
	id      uuid.UUID
}

// OpenLog opens the workspace's log, and makes it if there is none.
func OpenLog(ctx context.Context, js jetstream.JetStream, workspace string, bodies Bodies) (*Log, error) {
	name, subject := Name(workspace, "log"), Subject(workspace, "log")
	stream, err := js.Stream(ctx, name)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		stream, err = placeStream(ctx, js, jetstream.StreamConfig{
			Name: name, Subjects: []string{subject}, Storage: jetstream.FileStorage,
			Discard: jetstream.DiscardNew, Metadata: map[string]string{logIDKey: uuid.NewString()},
		}, js.CreateStream)
	}
	if errors.Is(err, jetstream.ErrStreamNameAlreadyInUse) {
		stream, err = js.Stream(ctx, name)
	}
	if err != nil {
		return nil, fmt.Errorf("open the event log: %w", err)
	}
	id, err := uuid.Parse(stream.CachedInfo().Config.Metadata[logIDKey])
	if err != nil {
		return nil, fmt.Errorf("stream %s is not a Millrace log: %w", name, err)
	}
	return &Log{js: js, stream: stream, subject: subject, bodies: bodies, id: id}, nil
}

// ID is random, and made with the log.
func (l *Log) ID() [16]byte { return l.id }

// Last is the sequence of the newest record; 0 means that there never was one.
// A server that has just stopped leading may give an older one, which only an append shows.
func (l *Log) Last(ctx context.Context) (uint64, error) {
	info, err := l.stream.Info(ctx)
	if err != nil {
		return 0, fmt.Errorf("read the event log: %w", err)
	}
	return info.State.LastSeq, nil
}

// IsHalfFull reports whether the log had used half of its max_bytes when Last was called.
func (l *Log) IsHalfFull() bool {
	info := l.stream.CachedInfo()
	return info.Config.MaxBytes > 0 && info.State.Bytes > uint64(info.Config.MaxBytes/2)
}

// Read returns the record with the given sequence.
func (l *Log) Read(ctx context.Context, sequence uint64) (events.Record, error) {
	var record events.Record
	msg, err := l.stream.GetMsg(ctx, sequence)
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		// A server that has fallen behind lacks the newest records, and not the oldest.
		if info, infoErr := l.stream.Info(ctx); infoErr == nil && sequence < info.State.FirstSeq {
			err = ErrTrimmed
		}
	}
	var data json.RawMessage
	if err == nil {
		err = Unpack(ctx, l.bodies, msg.Header, msg.Data, &data)
	}
	if err == nil {
		err = jobs.Decode(data, jobs.RecordFormat, &record)
	}
	if err != nil {
		return events.Record{}, fmt.Errorf("read record %d of the event log: %w", sequence, err)
	}
	return record, nil
}

// Append adds a record if last is still the newest sequence. It keeps trying through an election
// among the servers, until ctx ends. After any error but ErrDeposed the record may or may not be in the log.
func (l *Log) Append(ctx context.Context, record events.Record, last uint64) error {
	record.Format = jobs.RecordFormat
	msg, err := Pack(ctx, l.bodies, l.subject, record)
	if err != nil {
		return err
	}
	msg.Header.Set(appendHeader, uuid.NewString())
	for repeated := false; ; repeated = true {
		settled, err := l.offer(ctx, msg, last, repeated)
		if settled {
			return err
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("append to the event log: %w", err)
		case <-time.After(appendPause):
		}
	}
}

// offer sends a record once, and reports whether another try is pointless.
func (l *Log) offer(ctx context.Context, msg *nats.Msg, last uint64, repeated bool) (settled bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, ackPatience)
	defer cancel()
	_, err = l.js.PublishMsg(ctx, msg, jetstream.WithExpectLastSequence(last))
	refusal, refused := errors.AsType[*jetstream.APIError](err)
	switch {
	case err == nil:
		return true, nil
	case !refused && !l.js.Conn().IsClosed():
		return false, err
	case refused && refusal.Description == fullStream:
		if err := grow(ctx, l.js, l.stream.CachedInfo().Config.Name); err != nil {
			return true, fmt.Errorf("append to the event log: %w", err)
		}
		return false, err
	case !refused || refusal.ErrorCode != jetstream.JSErrCodeStreamWrongLastSequence && refusal.ErrorCode != jetstream.JSErrCodeStreamWrongLastSequenceConstant:
		return true, fmt.Errorf("append to the event log: %w", err)
	case !repeated:
		return true, ErrDeposed
	}
	next, err := l.stream.GetMsg(ctx, last+1)
	if err == nil && next.Header.Get(appendHeader) != msg.Header.Get(appendHeader) {
		return true, ErrDeposed
	}
	return err == nil, err
}

// Trim removes the records before the given sequence.
func (l *Log) Trim(ctx context.Context, before uint64) error {
	// To the server, a purge with no bound means everything.
	if before <= 1 {
		return nil
	}
	if err := l.stream.Purge(ctx, jetstream.WithPurgeSequence(before)); err != nil {
		return fmt.Errorf("trim the event log: %w", err)
	}
	return nil
}

// Package eventlog keeps a workspace's event log on NATS JetStream. An append names the
// sequence that it follows, so a dispatcher that has been replaced as leader cannot write.
package eventlog

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"time"

	smithytime "github.com/aws/smithy-go/time"
	"github.com/google/uuid"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/streams"
	"github.com/millrace/millrace/pkg/jobs"
)

const (
	logIDKey   = "millrace.log_id"
	followsKey = "millrace.follows"
	// appendHeader lets a writer know its own record when the acknowledgement was lost.
	appendHeader = "Millrace-Append"
	// ackTimeout is how long an append waits before it is sent again.
	ackTimeout  = 2 * time.Second
	appendPause = 100 * time.Millisecond
	// fullStream is matched by its text, since the server gives every failed store the same code.
	fullStream = "maximum bytes exceeded"
)

// ErrFenced says that someone else has appended since the writer last read the log.
var ErrFenced = errors.New("another dispatcher has written to the log")

// ErrTrimmed says that a record has been removed from the log.
var ErrTrimmed = errors.New("the record has been trimmed")

// Log is a workspace's event log.
type Log struct {
	js      jetstream.JetStream
	stream  jetstream.Stream
	subject string
	bodies  streams.Bodies
	id      uuid.UUID
}

// Open opens the workspace's log, and makes it if there is none.
func Open(ctx context.Context, js jetstream.JetStream, workspace string, bodies streams.Bodies) (*Log, error) {
	name, subject := streams.Name(workspace, "log"), streams.Subject(workspace, "log")
	stream, err := js.Stream(ctx, name)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		stream, err = streams.Create(ctx, js, jetstream.StreamConfig{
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
		err = streams.Unpack(ctx, l.bodies, msg.Header, msg.Data, &data)
	}
	if err == nil {
		err = jobs.Decode(data, events.RecordFormat, &record)
	}
	if err != nil {
		return events.Record{}, fmt.Errorf("read record %d of the event log: %w", sequence, err)
	}
	return record, nil
}

// Append adds a record if last is still the newest sequence. It keeps trying through an election
// among the servers, until ctx ends. After any error but ErrFenced the record may or may not be in the log.
func (l *Log) Append(ctx context.Context, record events.Record, last uint64) error {
	record.Format = events.RecordFormat
	msg, err := streams.Pack(ctx, l.bodies, l.subject, record)
	if err != nil {
		return err
	}
	msg.Header.Set(appendHeader, uuid.NewString())
	for repeated := false; ; repeated = true {
		settled, err := l.tryAppend(ctx, msg, last, repeated)
		if settled {
			return err
		}
		if smithytime.SleepWithContext(ctx, appendPause) != nil {
			return fmt.Errorf("append to the event log: %w", err)
		}
	}
}

// tryAppend sends a record once, and reports whether another try is pointless.
func (l *Log) tryAppend(ctx context.Context, msg *nats.Msg, last uint64, repeated bool) (settled bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, ackTimeout)
	defer cancel()
	_, err = l.js.PublishMsg(ctx, msg, jetstream.WithExpectLastSequence(last))
	refusal, refused := errors.AsType[*jetstream.APIError](err)
	switch {
	case err == nil:
		return true, nil
	case !refused && !l.js.Conn().IsClosed():
		return false, err
	case refused && refusal.Description == fullStream:
		if err := streams.Grow(ctx, l.js, l.stream.CachedInfo().Config.Name); err != nil {
			return true, fmt.Errorf("append to the event log: %w", err)
		}
		return false, err
	case !refused || refusal.ErrorCode != jetstream.JSErrCodeStreamWrongLastSequence && refusal.ErrorCode != jetstream.JSErrCodeStreamWrongLastSequenceConstant:
		return true, fmt.Errorf("append to the event log: %w", err)
	case !repeated:
		return true, ErrFenced
	}
	next, err := l.stream.GetMsg(ctx, last+1)
	if err == nil && next.Header.Get(appendHeader) != msg.Header.Get(appendHeader) {
		return true, ErrFenced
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

// Follows reports whether the log was last renamed in order to take the place of the given one.
func (l *Log) Follows(earlier uuid.UUID) bool {
	return l.stream.CachedInfo().Config.Metadata[followsKey] == earlier.String()
}

// Rename gives the log an id, which no copy of it has if it is new, and notes the log that it is to follow.
func (l *Log) Rename(ctx context.Context, id, follows uuid.UUID) error {
	config := l.stream.CachedInfo().Config
	config.Metadata = maps.Clone(config.Metadata)
	config.Metadata[logIDKey], config.Metadata[followsKey] = id.String(), follows.String()
	stream, err := l.js.UpdateStream(ctx, config)
	if err != nil {
		return fmt.Errorf("give the event log a new id: %w", err)
	}
	l.stream, l.id = stream, id
	return nil
}

package queue

import (
	"context"
	"errors"
	"fmt"

	"github.com/google/uuid"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/pkg/jobs"
)

const logIDKey = "millrace.log_id"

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
		stream, err = js.CreateStream(ctx, jetstream.StreamConfig{
			Name: name, Subjects: []string{subject}, Storage: jetstream.FileStorage, Replicas: Replicas(js),
			Discard: jetstream.DiscardNew, Metadata: map[string]string{logIDKey: uuid.NewString()},
		})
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
func (l *Log) Last(ctx context.Context) (uint64, error) {
	info, err := l.stream.Info(ctx)
	if err != nil {
		return 0, fmt.Errorf("read the event log: %w", err)
	}
	return info.State.LastSeq, nil
}

// Read returns the record with the given sequence.
func (l *Log) Read(ctx context.Context, sequence uint64) (jobs.Record, error) {
	var record jobs.Record
	msg, err := l.stream.GetMsg(ctx, sequence)
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		err = ErrTrimmed
	}
	if err == nil {
		err = Unpack(ctx, l.bodies, msg.Header, msg.Data, &record)
	}
	if err == nil && record.Format != jobs.Format {
		err = fmt.Errorf("it has format %d, and this version reads format %d: upgrade Millrace", record.Format, jobs.Format)
	}
	if err != nil {
		return jobs.Record{}, fmt.Errorf("read record %d of the event log: %w", sequence, err)
	}
	return record, nil
}

// Append adds a record if last is still the newest sequence. After any error
// but ErrDeposed the record may or may not be in the log.
func (l *Log) Append(ctx context.Context, record jobs.Record, last uint64) error {
	record.Format = jobs.Format
	msg, err := Pack(ctx, l.bodies, l.subject, record)
	if err != nil {
		return err
	}
	_, err = l.js.PublishMsg(ctx, msg, jetstream.WithExpectLastSequence(last))
	var refusal *jetstream.APIError
	if errors.As(err, &refusal) && refusal.ErrorCode == jetstream.JSErrCodeStreamWrongLastSequence {
		return ErrDeposed
	}
	if err != nil {
		return fmt.Errorf("append to the event log: %w", err)
	}
	return nil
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

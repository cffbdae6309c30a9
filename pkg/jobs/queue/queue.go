// Package queue keeps a workspace's job queues on NATS JetStream, one for each tag.
package queue

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/internal/protocol/streams"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

// DefaultLostAfter stands in for a Config.LostAfter of zero.
const DefaultLostAfter = 15 * time.Second

const defaultCapacity = 1_000_000

// pullHeartbeat detects a pull that the server has silently dropped, as it does when it restarts or stops leading.
const pullHeartbeat = time.Second

// Config shapes a workspace's job queues.
type Config struct {
	Workspace string
	// Capacity is how many jobs may wait, by default a million. A full queue refuses new ones and drops none.
	Capacity int64
	// LostAfter is how long a worker may be silent before its job is delivered again.
	LostAfter time.Duration
	// InMemory suits a server that lives and dies with its dispatcher, which
	// publishes waiting jobs again from the log when it starts.
	InMemory bool
}

// Queue is the dispatcher's end of the job queues.
type Queue struct {
	js     jetstream.JetStream
	stream jetstream.Stream
	config Config
}

// Open makes or updates the stream that holds the jobs of every tag.
func Open(ctx context.Context, js jetstream.JetStream, config Config) (*Queue, error) {
	storage := jetstream.FileStorage
	if config.InMemory {
		storage = jetstream.MemoryStorage
	}
	stream, err := streams.Create(ctx, js, jetstream.StreamConfig{
		Name: streams.Name(config.Workspace, "jobs"), Subjects: []string{streams.Subject(config.Workspace, "jobs") + ".*"},
		Retention: jetstream.WorkQueuePolicy, Storage: storage,
		MaxMsgs: cmp.Or(config.Capacity, defaultCapacity), Discard: jetstream.DiscardNew,
	}, js.CreateOrUpdateStream)
	if err != nil {
		return nil, fmt.Errorf("open the job queue: %w", err)
	}
	return &Queue{js: js, stream: stream, config: config}, nil
}

// AddTag makes the tag's consumer, so that its depth shows before any worker serves it.
func (q *Queue) AddTag(ctx context.Context, tag string) error {
	// Deliveries are unlimited and there is no back-off: the planner counts attempts and keeps the waits.
	_, err := q.stream.CreateOrUpdateConsumer(ctx, jetstream.ConsumerConfig{
		Durable: consumerName(tag), FilterSubject: streams.Subject(q.config.Workspace, "jobs", tag),
		AckPolicy: jetstream.AckExplicitPolicy, AckWait: cmp.Or(q.config.LostAfter, DefaultLostAfter),
		MaxDeliver: -1, MaxAckPending: -1, MaxWaiting: 65536,
	})
	if err != nil {
		return fmt.Errorf("add tag %q: %w", tag, err)
	}
	return nil
}

func consumerName(tag string) string { return "tag_" + streams.Escape(tag) }

// Publish offers a job. Doing so twice is harmless, since only one claim on an attempt is accepted.
func (q *Queue) Publish(ctx context.Context, job jobs.Job) error {
	data, err := json.Marshal(job)
	if err == nil {
		_, err = q.js.Publish(ctx, streams.Subject(q.config.Workspace, "jobs", job.Tag), data, jetstream.WithMsgID(job.String()))
	}
	if err != nil {
		return fmt.Errorf("publish job %s: %w", job, err)
	}
	return nil
}

// ErrNoTag says that no dispatcher has added the tag yet.
var ErrNoTag = errors.New("the tag has no queue yet")

// Source is a worker's end of one tag's queue.
type Source struct {
	consumer jetstream.Consumer
}

// OpenSource joins the workers of a tag.
func OpenSource(ctx context.Context, js jetstream.JetStream, workspace, tag string) (*Source, error) {
	consumer, err := js.Consumer(ctx, streams.Name(workspace, "jobs"), consumerName(tag))
	if errors.Is(err, jetstream.ErrConsumerNotFound) || errors.Is(err, jetstream.ErrStreamNotFound) {
		err = ErrNoTag
	}
	if err != nil {
		return nil, fmt.Errorf("open the queue of tag %q: %w", tag, err)
	}
	return &Source{consumer: consumer}, nil
}

// Next waits for one job, and fetches none ahead. It returns nil if none came in time.
func (s *Source) Next(ctx context.Context, wait time.Duration) (*Delivery, error) {
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	options := []jetstream.FetchOpt{jetstream.FetchContext(ctx)}
	if wait > 4*pullHeartbeat {
		options = append(options, jetstream.FetchHeartbeat(pullHeartbeat))
	}
	batch, err := s.consumer.Fetch(1, options...)
	if err != nil {
		return nil, fmt.Errorf("pull a job: %w", err)
	}
	for msg := range batch.Messages() {
		return s.delivery(msg)
	}
	if err := batch.Error(); err != nil && ctx.Err() == nil {
		return nil, fmt.Errorf("pull a job: %w", err)
	}
	return nil, nil
}

func (s *Source) delivery(msg jetstream.Msg) (*Delivery, error) {
	meta, err := msg.Metadata()
	if err != nil {
		return nil, fmt.Errorf("read a job: %w", err)
	}
	d := &Delivery{
		Message: meta.Sequence.Stream, Redelivered: meta.NumDelivered > 1,
		ProgressEvery: s.consumer.CachedInfo().Config.AckWait / 3, msg: msg,
	}
	if err := jobs.Decode(msg.Data(), jobs.Format, &d.Job); err != nil {
		// A later format is left for a worker that can read it.
		if !errors.Is(err, diagnostic.NewerFormat) {
			err = errors.Join(err, msg.Term())
		}
		return nil, fmt.Errorf("read job message %d: %w", d.Message, err)
	}
	return d, nil
}

// Delivery is a job that a worker has fetched.
type Delivery struct {
	Job jobs.Job
	// Message is the job's sequence in the queue.
	Message uint64
	// Redelivered is set if another worker had the message before.
	Redelivered bool
	// ProgressEvery is how often Progress must be called.
	ProgressEvery time.Duration

	msg jetstream.Msg
}

// Progress keeps the job from being delivered again.
func (d *Delivery) Progress() error { return d.msg.InProgress() }

// Done removes the job from the queue.
func (d *Delivery) Done() error { return d.msg.Ack() }

// Return gives back a job that was not claimed.
func (d *Delivery) Return() error { return d.msg.Nak() }

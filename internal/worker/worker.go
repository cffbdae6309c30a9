// Package worker pulls the jobs of its tags, one for each free slot, and runs
// them in child processes. It decides nothing: it claims, runs and reports.
package worker

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	smithytime "github.com/aws/smithy-go/time"
	"github.com/nats-io/nats.go/jetstream"
	"go.uber.org/zap"

	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/leader"
	"github.com/millrace/millrace/pkg/jobs"
	"github.com/millrace/millrace/pkg/jobs/queue"
)

const (
	pullWait   = 10 * time.Second
	retryPause = 250 * time.Millisecond
)

// Why an attempt is stopped.
var (
	errCancelled = errors.New("the run was cancelled")
	errAborted   = errors.New("the worker is stopping")
)

// Executor runs a claimed attempt to its end. The outcome names what was written, even after a cancel.
type Executor interface {
	Execute(ctx context.Context, assignment events.Assignment) events.Finished
}

// Config wires a worker.
type Config struct {
	Name      string
	Workspace string
	Tags      []string
	Slots     int

	JetStream    jetstream.JetStream
	Leader       *leader.Client
	Installation leader.Installation
	Executor     Executor
	Logger       *zap.Logger
}

// Worker serves some tags of one workspace.
type Worker struct {
	Config
	// slots holds a token for each job that the worker has taken.
	slots chan struct{}
	// tagsChanged wakes Run to start a puller.
	tagsChanged chan struct{}
	// attemptsCtx outlives Run's context, so that running jobs can finish.
	attemptsCtx context.Context
	abort       context.CancelCauseFunc

	mu      sync.Mutex
	tags    map[string]bool
	running map[jobs.Attempt]context.CancelCauseFunc
	// notReady is why the worker takes no jobs. The channel ready is closed while it is nil.
	notReady error
	ready    chan struct{}
}

// New returns a worker that has not started.
func New(config Config) *Worker {
	w := &Worker{
		Config: config, slots: make(chan struct{}, config.Slots), tagsChanged: make(chan struct{}, 1),
		tags: map[string]bool{}, running: map[jobs.Attempt]context.CancelCauseFunc{},
		notReady: leader.ErrUnreachable, ready: make(chan struct{}),
	}
	w.attemptsCtx, w.abort = context.WithCancelCause(context.Background())
	for _, tag := range config.Tags {
		w.AddTag(tag)
	}
	return w
}

// AddTag makes the worker serve one more tag.
func (w *Worker) AddTag(tag string) {
	w.mu.Lock()
	w.tags[tag] = true
	w.mu.Unlock()
	select {
	case w.tagsChanged <- struct{}{}:
	default:
	}
}

func (w *Worker) servedTags() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Sorted(maps.Keys(w.tags))
}

// Abort stops the running attempts. The planner queues them again, and they do not count against the retries.
func (w *Worker) Abort() { w.abort(errAborted) }

// Run takes jobs until the context ends, and returns when the running ones have ended too.
func (w *Worker) Run(ctx context.Context) error {
	unsubscribe, err := w.Leader.OnStop(w.stop)
	if err != nil {
		return err
	}
	defer func() { _ = unsubscribe() }()

	beating, stopBeating := context.WithCancel(context.WithoutCancel(ctx))
	var heartbeat, work sync.WaitGroup
	heartbeat.Go(func() { w.sendHeartbeats(beating, ctx) })
	for pulled := map[string]bool{}; ctx.Err() == nil; {
		for _, tag := range w.servedTags() {
			if !pulled[tag] {
				pulled[tag] = true
				work.Go(func() { w.pull(ctx, tag, &work) })
			}
		}
		select {
		case <-ctx.Done():
		case <-w.tagsChanged:
		}
	}
	work.Wait()
	stopBeating()
	heartbeat.Wait()
	return nil
}

// pull asks for one job of the tag whenever a slot is free.
func (w *Worker) pull(ctx context.Context, tag string, work *sync.WaitGroup) {
	var source *queue.Source
	for w.awaitReady(ctx) && w.awaitFreeSlot(ctx) {
		var delivery *queue.Delivery
		var err error
		if source == nil {
			source, err = queue.OpenSource(ctx, w.JetStream, w.Workspace, tag)
		}
		if err == nil {
			delivery, err = source.Next(ctx, pullWait)
		}
		if err != nil && ctx.Err() == nil {
			w.Logger.Warn("cannot pull jobs", zap.String("tag", tag), zap.Error(err))
			source = nil
			_ = smithytime.SleepWithContext(ctx, retryPause)
		}
		if delivery == nil {
			continue
		}
		if ctx.Err() != nil || w.Ready() != nil || !w.takeSlot() {
			// Another tag's pull took the slot. An unclaimed job loses nothing by going back.
			w.warn(delivery.Return(), "the job returns when its delivery lapses")
			continue
		}
		work.Go(func() {
			slot := &Slot{slots: w.slots, pulling: ctx}
			defer slot.Free()
			w.handle(delivery, slot)
		})
	}
}

func (w *Worker) awaitFreeSlot(ctx context.Context) bool {
	select {
	case w.slots <- struct{}{}:
		<-w.slots
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}

func (w *Worker) takeSlot() bool {
	select {
	case w.slots <- struct{}{}:
		return true
	default:
		return false
	}
}

func (w *Worker) stop(attempt jobs.Attempt) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if cancel := w.running[attempt]; cancel != nil {
		cancel(errCancelled)
	}
}

func (w *Worker) warn(err error, consequence string) {
	if err != nil {
		w.Logger.Warn(consequence, zap.Error(err))
	}
}

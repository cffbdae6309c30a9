// Package dispatcher is the service around the planner. While it leads, it turns
// calls into log records, and logged decisions into jobs, history and checkpoints.
package dispatcher

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"time"

	smithytime "github.com/aws/smithy-go/time"
	"github.com/nats-io/nats.go/jetstream"
	"go.uber.org/zap"

	"github.com/millrace/millrace/internal/control/alerts"
	"github.com/millrace/millrace/internal/control/history"
	"github.com/millrace/millrace/internal/control/observer"
	"github.com/millrace/millrace/internal/control/sources"
	"github.com/millrace/millrace/internal/protocol/leader"
	"github.com/millrace/millrace/internal/protocol/status"
	"github.com/millrace/millrace/internal/storage"
	"github.com/millrace/millrace/internal/storage/landing"
	"github.com/millrace/millrace/internal/storage/ownership"
	"github.com/millrace/millrace/pkg/jobs"
	"github.com/millrace/millrace/pkg/jobs/queue"
)

// retryPause is the wait before leading again after an outage.
const retryPause = 500 * time.Millisecond

// Config wires a dispatcher.
type Config struct {
	JetStream    jetstream.JetStream
	Queue        queue.Config
	Installation leader.Installation
	Folders      storage.SystemFolders
	History      *history.History
	Sources      sources.Config
	Alerts       []alerts.Receiver
	// OnRun, if set, is told of each change to a run, and must not wait.
	OnRun func(jobs.Run)
	// Retention is how long past runs and their objects are kept.
	Retention time.Duration
	Logger    *zap.Logger
	// Metrics may be nil.
	Metrics *Metrics

	// Mode is the planner's mode until SetMode is called.
	Mode status.Mode
	// SingleProcess says that the dispatcher, its one worker and its NATS server share a
	// process. It then needs no leader lease, and no attempt outlives a restart.
	SingleProcess bool
	// AcceptEmptyLog allows a start on an empty log beside a used lake.
	AcceptEmptyLog bool
	// Storage has the objects that scripts follow and read.
	Storage landing.Storage
	// Lakes are compared with the log, and may be nil.
	Lakes *ownership.Lakes
	// Engines read the changes to the inputs of partitioned scripts.
	Engines observer.Engines
	// CheckoutLease is set for a checkout whose storage others may use. Only its holder writes.
	CheckoutLease *ownership.Lease
	// OnWait, if set, is told who holds the lease on the storage while this dispatcher waits for it.
	OnWait func(holder string)
	// TakeOver makes the first term the owner of the stores, whoever has them.
	TakeOver bool
	// ReadOnly answers questions from what the stores hold, and changes none of them.
	ReadOnly bool
	// OnTag, if set, is called once a tag has its queue.
	OnTag func(tag string)
}

// Dispatcher leads a workspace whenever it holds the lease.
type Dispatcher struct {
	Config
	id string

	mu          sync.Mutex
	modeChanged chan struct{}
	leading     chan struct{}
}

// New returns a dispatcher that has not started.
func New(config Config) *Dispatcher {
	return &Dispatcher{Config: config, id: rand.Text(), modeChanged: make(chan struct{}, 1), leading: make(chan struct{})}
}

// SetMode changes what the planner may decide. Events submitted after it returns meet the new mode.
func (d *Dispatcher) SetMode(mode status.Mode) {
	d.mu.Lock()
	d.Mode = mode
	d.mu.Unlock()
	signal(d.modeChanged)
}

func (d *Dispatcher) mode() status.Mode {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.Mode
}

// Leading is closed when the dispatcher first takes calls.
func (d *Dispatcher) Leading() <-chan struct{} { return d.leading }

// Run leads or stands by until the context ends. It returns early only for an error that waiting cannot fix.
func (d *Dispatcher) Run(ctx context.Context) error {
	for hasLed := false; ; {
		err := d.lead(ctx, hasLed, func() {
			if !hasLed {
				hasLed = true
				close(d.leading)
			}
		})
		if ctx.Err() != nil {
			return nil
		}
		var fatal fatalError
		if errors.As(err, &fatal) || ownership.IsRefusal(err) || d.SingleProcess && !hasLed {
			return err
		}
		d.Logger.Warn("not leading; will try again", zap.Error(err))
		if smithytime.SleepWithContext(ctx, retryPause) != nil {
			return nil
		}
	}
}

// lead is one term: from taking the lease to losing it, or to the first append whose outcome is unknown.
func (d *Dispatcher) lead(ctx context.Context, hasLed bool, onLeading func()) (err error) {
	var l *leaderLease
	if !d.SingleProcess {
		bucket, err := openLeases(ctx, d.JetStream, d.Queue.Workspace)
		if err != nil {
			return fmt.Errorf("open the leader lease: %w", err)
		}
		if l, err = acquireLease(ctx, bucket, d.id, d.Logger); err != nil {
			return err
		}
		defer l.release()
		ctx = l.held
	}
	t, release, err := d.begin(ctx, !hasLed)
	defer release()
	if err != nil {
		return err
	}
	t.lease = l
	return t.serve(ctx, onLeading)
}

// fatalError is an error that only the operator can fix.
type fatalError struct{ error }

func (e fatalError) Unwrap() error { return e.error }

// signal wakes whoever waits on a channel of capacity one.
func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// onSignal does some work after each signal, until ctx ends. The delay lets one go at the work cover several
// signals. Work that fails is logged with the warning, and tried again.
func onSignal(ctx context.Context, c chan struct{}, delay time.Duration, work func(context.Context) error, logger *zap.Logger, warning string) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-c:
		}
		if delay > 0 && smithytime.SleepWithContext(ctx, delay) != nil {
			return
		}
		if err := work(ctx); err != nil && ctx.Err() == nil {
			logger.Warn(warning, zap.Error(err))
			_ = smithytime.SleepWithContext(ctx, retryPause)
			signal(c)
		}
	}
}

package worker

import (
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	smithytime "github.com/aws/smithy-go/time"
	"go.uber.org/zap"

	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/leader"
	"github.com/millrace/millrace/internal/protocol/status"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
	"github.com/millrace/millrace/pkg/jobs/queue"
)

// abortedReportTimeout is how long an aborted worker goes on trying to report.
const abortedReportTimeout = 2 * time.Second

// handle claims, runs and reports a job. The job is acknowledged last, so after a crash at
// any point it is delivered again, and the attempt is logged as lost.
func (w *Worker) handle(delivery *queue.Delivery, slot *Slot) {
	defer w.keepInProgress(delivery)()
	attempt := delivery.Job.Attempt
	if delivery.Redelivered {
		// If the attempt was never claimed this is refused, and the claim below goes ahead.
		err := w.Leader.Submit(w.attemptsCtx, events.Event{Lost: &events.Lost{Attempt: attempt, Message: delivery.Message}})
		if !leader.IsRefusal(err) {
			w.acknowledge(delivery, err)
			return
		}
	}
	ctx, cancel := context.WithCancelCause(w.attemptsCtx)
	defer cancel(nil)
	claim := &events.Started{Attempt: attempt, Worker: w.Name, Claim: rand.Text(), Message: delivery.Message}
	reply, err := w.Leader.Call(ctx, leader.Call{Event: &events.Event{Started: claim}})
	if err != nil {
		w.acknowledge(delivery, err)
		return
	}
	w.track(attempt, cancel)
	defer w.track(attempt, nil)

	logger := w.Logger.With(zap.String("run", attempt.Run), zap.Int("attempt", attempt.Number), zap.String("script", reply.Assignment.Script))
	logger.Info("attempt started")
	outcome := w.Executor.Execute(context.WithValue(ctx, slotKey{}, slot), *reply.Assignment)
	event := events.Event{Finished: &outcome}
	if outcome.Failure != nil && (outcome.Failure.Infrastructure || errors.Is(context.Cause(ctx), errAborted)) {
		event = events.Event{Lost: &events.Lost{Attempt: attempt, Infrastructure: true}}
	}
	logger.Info("attempt ended", zap.Bool("succeeded", outcome.Failure == nil))
	err = w.report(event)
	if leader.IsRefusal(err) && !errors.Is(err, status.ErrStale) {
		outcome.Result, outcome.Failure = nil, jobs.NewFailure(diagnostic.ScriptError.New("the result cannot be stored: "+err.Error()).WithoutRetry())
		err = w.report(event)
	}
	w.acknowledge(delivery, err)
}

// report waits out an outage of the leader, unless the worker is aborted.
func (w *Worker) report(event events.Event) error {
	err := w.Leader.Submit(w.attemptsCtx, event)
	if errors.Is(err, leader.ErrUnreachable) {
		ctx, cancel := context.WithTimeout(context.Background(), abortedReportTimeout)
		defer cancel()
		err = w.Leader.Submit(ctx, event)
	}
	return err
}

// acknowledge removes the job from the queue if the leader has logged the report, or the attempt is no longer current.
// A job that another worker is running stays, since only its redelivery would show that worker's loss.
func (w *Worker) acknowledge(delivery *queue.Delivery, report error) {
	switch {
	case report == nil || errors.Is(report, status.ErrStale):
		w.warn(delivery.Done(), "the job will come again, and be dropped as stale")
	case !errors.Is(report, status.ErrTaken):
		w.warn(report, "the job is left to be delivered again")
	}
}

// keepInProgress keeps the job from being delivered again, until stop is called.
func (w *Worker) keepInProgress(delivery *queue.Delivery) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var reporting sync.WaitGroup
	reporting.Go(func() {
		for smithytime.SleepWithContext(ctx, delivery.ProgressEvery) == nil {
			if err := delivery.Progress(); err != nil {
				w.Logger.Debug("progress was not reported", zap.Error(err))
			}
		}
	})
	return func() { cancel(); reporting.Wait() }
}

// track notes a claimed attempt, or with nil forgets it.
func (w *Worker) track(attempt jobs.Attempt, cancel context.CancelCauseFunc) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.running[attempt] = cancel; cancel == nil {
		delete(w.running, attempt)
	}
}

func (w *Worker) claimed() []jobs.Attempt {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Collect(maps.Keys(w.running))
}

package worker

import (
	"context"
	"time"

	smithytime "github.com/aws/smithy-go/time"
	"go.uber.org/zap"

	"github.com/millrace/millrace/internal/protocol/leader"
)

const shutdownTimeout = time.Second

// Ready is nil while the worker takes jobs, and otherwise says why it does not.
func (w *Worker) Ready() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.notReady
}

func (w *Worker) awaitReady(ctx context.Context) bool {
	w.mu.Lock()
	ready := w.ready
	w.mu.Unlock()
	select {
	case <-ready:
		return true
	case <-ctx.Done():
		return false
	}
}

// sendHeartbeats runs until ctx ends. The leader checks the worker's settings in each, and replies with any cancels that the worker missed.
func (w *Worker) sendHeartbeats(ctx, pulling context.Context) {
	beat := leader.Heartbeat{Worker: w.Name, Installation: w.Installation, Slots: w.Slots}
	for {
		beat.Tags, beat.Running, beat.Draining = w.servedTags(), w.claimed(), pulling.Err() != nil
		bounded, cancel := context.WithTimeout(ctx, 3*leader.HeartbeatEvery)
		reply, err := w.Leader.Call(bounded, leader.Call{Heartbeat: &beat})
		cancel()
		switch {
		case err == nil || leader.IsRefusal(err):
			w.setNotReady(err)
		case ctx.Err() == nil:
			w.Logger.Warn("waiting for a dispatcher", zap.Error(err))
			continue
		}
		for _, attempt := range reply.Stop {
			w.stop(attempt)
		}
		if smithytime.SleepWithContext(ctx, leader.HeartbeatEvery) != nil {
			break
		}
	}
	shutdown, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownTimeout)
	defer cancel()
	beat.Leaving, beat.Running = true, nil
	if _, err := w.Leader.Call(shutdown, leader.Call{Heartbeat: &beat}); err != nil {
		w.Logger.Debug("the leader will notice that the worker has left", zap.Error(err))
	}
}

func (w *Worker) setNotReady(reason error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case reason == nil && w.notReady != nil:
		close(w.ready)
		w.Logger.Info("taking jobs", zap.Strings("tags", w.Tags), zap.Int("slots", w.Slots))
	case reason != nil && w.notReady == nil:
		w.ready = make(chan struct{})
	}
	if reason != nil && (w.notReady == nil || w.notReady.Error() != reason.Error()) {
		w.Logger.Error("taking no jobs, because this worker's settings differ from the dispatcher's", zap.Error(reason))
	}
	w.notReady = reason
}

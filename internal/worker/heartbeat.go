package worker

import (
	"context"
	"time"

	smithytime "github.com/aws/smithy-go/time"
	"go.uber.org/zap"

	"github.com/millrace/millrace/internal/protocol/leader"
)

const farewellTimeout = time.Second

// Ready is nil while the worker takes jobs, and otherwise says why it does not.
func (w *Worker) Ready() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.objection
}

func (w *Worker) awaitAdmission(ctx context.Context) bool {
	w.mu.Lock()
	admitted := w.admitted
	w.mu.Unlock()
	select {
	case <-admitted:
		return true
	case <-ctx.Done():
		return false
	}
}

// keepHeartbeat has the leader check the worker's settings, and hears of cancels whose announcement was missed.
func (w *Worker) keepHeartbeat(ctx, pulling context.Context) {
	beat := leader.Heartbeat{Worker: w.Name, Installation: w.Installation, Slots: w.Slots}
	for {
		beat.Tags, beat.Running, beat.Draining = w.servedTags(), w.claimed(), pulling.Err() != nil
		bounded, cancel := context.WithTimeout(ctx, 3*leader.HeartbeatEvery)
		reply, err := w.Leader.Call(bounded, leader.Call{Heartbeat: &beat})
		cancel()
		switch {
		case err == nil || leader.IsRefusal(err):
			w.setObjection(err)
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
	farewell, cancel := context.WithTimeout(context.WithoutCancel(ctx), farewellTimeout)
	defer cancel()
	beat.Leaving, beat.Running = true, nil
	if _, err := w.Leader.Call(farewell, leader.Call{Heartbeat: &beat}); err != nil {
		w.Logger.Debug("the leader will notice that the worker has left", zap.Error(err))
	}
}

func (w *Worker) setObjection(objection error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case objection == nil && w.objection != nil:
		close(w.admitted)
		w.Logger.Info("taking jobs", zap.Strings("tags", w.Tags), zap.Int("slots", w.Slots))
	case objection != nil && w.objection == nil:
		w.admitted = make(chan struct{})
	}
	if objection != nil && (w.objection == nil || w.objection.Error() != objection.Error()) {
		w.Logger.Error("taking no jobs, because this worker's settings differ from the dispatcher's", zap.Error(objection))
	}
	w.objection = objection
}

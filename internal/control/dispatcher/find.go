package dispatcher

import (
	"context"
	"errors"

	"github.com/millrace/millrace/internal/control/history"
	"github.com/millrace/millrace/internal/protocol/leader"
	"github.com/millrace/millrace/pkg/jobs"
)

// find reads history for workers, which have no connection to it.
func (t *term) find(ctx context.Context, f leader.Find) (reply leader.Reply, err error) {
	if err := t.recorder.flush(ctx); err != nil {
		return reply, err
	}
	switch {
	case f.Request != "":
		reply.Runs, err = t.History.Changed(ctx, f.Request, 0)
	case f.RunningOf != "":
		reply.Runs, err = t.History.List(ctx, history.Filter{Script: f.RunningOf, Status: jobs.StatusRunning})
	default:
		var run jobs.Run
		if run, err = t.History.Find(ctx, f.Run); errors.Is(err, history.ErrNoRun) {
			return reply, nil
		} else if run.ID == f.Run {
			reply.Runs = []jobs.Run{run}
		}
	}
	return reply, err
}

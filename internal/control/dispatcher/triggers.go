package dispatcher

import (
	"cmp"
	"context"
	"errors"

	"github.com/millrace/millrace/internal/control/history"
	"github.com/millrace/millrace/internal/control/planner"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/leader"
	"github.com/millrace/millrace/internal/protocol/status"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// sourceLog gives the sources and the alerts access to a term's log.
type sourceLog struct {
	term *term
	// open ends when the term takes no more events.
	open context.Context
}

func (l sourceLog) Mode() status.Mode { return l.term.mode() }

func (l sourceLog) Read(look func(*planner.Planner)) (changed <-chan struct{}, err error) {
	err = l.term.read(func() {
		look(l.term.planner)
		changed = l.term.advanced
	})
	return changed, err
}

func (l sourceLog) Submit(ctx context.Context, event events.Event) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	// A source must know the outcome before it reads its progress again, so only the end of the term cuts the wait short.
	reply, err := l.term.submit(l.open, event)
	return cmp.Or(reply.Err(), err)
}

// acceptWebhook logs a webhook, unless its run exists. The planner remembers only the latest, and history the rest.
func (t *term) acceptWebhook(ctx context.Context, event events.Event) (reply leader.Reply, err error) {
	earlier, pending := t.recorder.pending(event.Called.Run)
	if !pending {
		earlier, err = t.History.Find(ctx, event.Called.Run)
	}
	switch {
	case errors.Is(err, history.ErrNoRun):
		return t.submit(ctx, event)
	case err == nil && earlier.Script != event.Called.Script:
		reply.Refusal = diagnostic.Refused.New("a run of another script has that id")
	}
	return reply, err
}

package dispatcher

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"go.uber.org/zap"

	"github.com/millrace/millrace/internal/control/history"
	"github.com/millrace/millrace/internal/control/planner"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/leader"
	"github.com/millrace/millrace/internal/protocol/status"
	"github.com/millrace/millrace/internal/protocol/streams"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/triggers"
)

var errTermOver = errors.New("the dispatcher has stopped leading")

func (t *term) answerCalls(ctx context.Context, calls <-chan *nats.Msg) {
	var answering sync.WaitGroup
	defer answering.Wait()
	for {
		select {
		case <-ctx.Done():
			return
		case msg := <-calls:
			answering.Go(func() { t.answerMessage(ctx, msg) })
		}
	}
}

func (t *term) answerMessage(ctx context.Context, msg *nats.Msg) {
	var call leader.Call
	var reply leader.Reply
	err := streams.Unpack(ctx, t.Folders.Bodies, msg.Header, msg.Data, &call)
	if err == nil {
		reply, err = t.answer(ctx, call)
	}
	if err != nil {
		reply = leader.Reply{Unavailable: err.Error()}
	}
	answer, err := streams.Pack(ctx, t.Folders.Bodies, msg.Reply, reply)
	if err == nil && t.lease.isCurrent() {
		err = msg.RespondMsg(answer)
	}
	if err != nil && ctx.Err() == nil {
		t.Logger.Warn("a call went unanswered, and will be repeated", zap.Error(err))
	}
}

func (t *term) answer(ctx context.Context, call leader.Call) (reply leader.Reply, err error) {
	switch {
	case call.Event != nil && call.Event.Called != nil:
		return t.acceptWebhook(ctx, *call.Event)
	case call.Event != nil && call.Event.Delivered != nil && call.Event.Delivered.Pushed != nil:
		return t.acceptPushed(ctx, *call.Event)
	case call.Event != nil && call.Event.Lost != nil && t.mayBeAlive(*call.Event.Lost):
		return leader.Refuse(status.ErrTaken), nil
	case call.Fleet:
		return t.describeFleet()
	case call.Triggers:
		return t.describeTriggers(ctx)
	case call.PreviewOf != nil:
		reply.Preview, err = t.preview(ctx, *call.PreviewOf)
		return reply, err
	case call.Objects != nil:
		return t.answerObjects(ctx, *call.Objects)
	case call.Lakes:
		reply.Lakes, err = t.describeLakes(ctx)
		return reply, err
	case len(call.StatusOf) > 0:
		reply.Nodes, err = t.describeNodes(ctx, call.StatusOf)
		return reply, err
	case call.Event != nil && call.Event.ManualWriteStarted != nil:
		// A manual write requires no snapshots, so only this keeps it from committing before lost commits are noticed.
		t.awaitComparison(ctx)
		return t.submit(ctx, *call.Event)
	case call.Event != nil && call.Event.Deployed != nil:
		return t.deploy(ctx, *call.Event)
	case call.Event != nil:
		return t.submit(ctx, *call.Event)
	case call.Find != nil:
		return t.find(ctx, *call.Find)
	case call.Heartbeat != nil:
		return t.heartbeat(ctx, *call.Heartbeat)
	case call.Watch != nil:
		return t.watch(ctx, *call.Watch)
	}
	err = t.read(func() {
		switch {
		case call.FirstPathOf != "":
			reply.FirstPath = t.planner.FirstPath(call.FirstPathOf)
		case call.CursorOf != "":
			var known bool
			if reply.Cursor, known = t.planner.Cursor(call.CursorOf); !known {
				reply.Refusal = diagnostic.Refused.New(call.CursorOf + " has not been deployed")
			}
		default:
			reply.Overview = t.overview()
			reply.Overview.Backlog, reply.Overview.OldestWork = t.planner.Backlog(), t.planner.OldestWork()
			if earlier := t.planner.PreviousDeployments; len(earlier) > 0 {
				reply.Overview.Previous = earlier[len(earlier)-1]
			}
			reply.Overview.ManualWrites = maps.Clone(t.planner.ManualWrites)
		}
	})
	return reply, err
}

// read looks at the planner's durable state.
func (t *term) read(look func()) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.diverged {
		return errTermOver
	}
	look()
	return nil
}

func (t *term) overview() *leader.Overview {
	return &leader.Overview{Deployment: t.planner.Deployment(), Position: t.planner.Position}
}

func (t *term) submit(ctx context.Context, event events.Event) (leader.Reply, error) {
	s := submission{event: event, reply: make(chan leader.Reply, 1)}
	select {
	case t.submissions <- s:
	case <-ctx.Done():
		return leader.Reply{}, errTermOver
	}
	select {
	case reply := <-s.reply:
		return reply, nil
	case <-ctx.Done():
		return leader.Reply{}, errTermOver
	}
}

func (t *term) heartbeat(ctx context.Context, beat leader.Heartbeat) (reply leader.Reply, err error) {
	if differences := t.Installation.Differences(beat.Installation, "the dispatcher"); len(differences) > 0 {
		reply.Refusal = diagnostic.Refused.New(strings.Join(differences, "; ")).
			WithFix("give the worker and the dispatcher the same millrace.yaml; across hosts, a lake needs a Postgres catalog")
		t.workers.noteHeartbeat(beat, reply.Refusal.Error())
		return reply, nil
	}
	for _, tag := range beat.Tags {
		if err := t.publisher.ensureTag(ctx, tag); err != nil {
			return reply, err
		}
	}
	t.workers.noteHeartbeat(beat, "")
	err = t.read(func() {
		for _, attempt := range beat.Running {
			if !t.planner.IsAttemptWanted(attempt) {
				reply.Stop = append(reply.Stop, attempt)
			}
		}
	})
	return reply, err
}

func (t *term) watch(ctx context.Context, w leader.Watch) (leader.Reply, error) {
	timeout := time.NewTimer(w.Wait)
	defer timeout.Stop()
	for waiting := w.Wait > 0; ; {
		var overview *leader.Overview
		var advanced <-chan struct{}
		if err := t.read(func() {
			overview, advanced = t.overview(), t.advanced
			overview.Open = t.planner.IsOpen(w.Request) || w.Run != "" && t.planner.IsUnfinished(w.Script, w.Run)
		}); err != nil {
			return leader.Reply{}, err
		}
		if quiet := w.Request+w.Run == "" && overview.Position <= w.After; !waiting || !overview.Open && !quiet {
			if !t.SingleProcess {
				overview.Unserved = t.workers.unserved(t.publisher.knownTags())
			}
			return leader.Reply{Overview: overview}, t.recorder.flush(ctx)
		}
		select {
		case <-advanced:
		case <-timeout.C:
			waiting = false
		case <-ctx.Done():
			return leader.Reply{}, errTermOver
		}
	}
}

// termLog gives the sources and the alerts access to a term's log.
type termLog struct {
	term *term
	// open ends when the term takes no more events.
	open context.Context
}

func (l termLog) Mode() status.Mode { return l.term.mode() }

func (l termLog) Read(look func(*planner.Planner)) (changed <-chan struct{}, err error) {
	err = l.term.read(func() {
		look(l.term.planner)
		changed = l.term.advanced
	})
	return changed, err
}

func (l termLog) Submit(ctx context.Context, event events.Event) error {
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
	if err == nil && earlier.Script != event.Called.Script {
		// The history may not have followed a rename yet.
		if err = t.recorder.flush(ctx); err == nil {
			earlier, err = t.History.Find(ctx, event.Called.Run)
		}
	}
	switch {
	case errors.Is(err, history.ErrNoRun):
		return t.submit(ctx, event)
	case err == nil && earlier.Script != event.Called.Script:
		reply.Refusal = diagnostic.Refused.New("a run of another script has that id")
	}
	return reply, err
}

// acceptPushed logs a message that was sent to the API, unless it is a repeat. The planner remembers only the latest, and the storage the rest.
func (t *term) acceptPushed(ctx context.Context, event events.Event) (leader.Reply, error) {
	pushed := triggers.Message{Sent: event.Delivered.Sent}
	copy(pushed.Digest[:], event.Delivered.Pushed)
	if repeats, err := t.sources.Repeats(ctx, event.Delivered.Source, pushed); err != nil || len(repeats) > 0 {
		return leader.Reply{}, err
	}
	reply, err := t.submit(ctx, event)
	if err == nil && reply.Err() == nil {
		t.sources.ArchiveIDs(ctx, event.Delivered.Source)
	}
	return reply, err
}

package dispatcher

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"go.uber.org/zap"

	"github.com/millrace/millrace/internal/control/planner"
	"github.com/millrace/millrace/internal/control/sources"
	"github.com/millrace/millrace/internal/protocol/eventlog"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/leader"
	"github.com/millrace/millrace/internal/storage/ownership"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
	"github.com/millrace/millrace/pkg/jobs/queue"
)

const (
	// batchLimit bounds the events that share one append, and so one sync.
	batchLimit    = 256
	appendTimeout = 20 * time.Second
	// shutdownTimeout bounds the last checkpoint of a term.
	shutdownTimeout = 5 * time.Second
)

// term is one period of leadership, from taking the leader lease to losing it.
type term struct {
	*Dispatcher
	lease       *leaderLease
	log         *eventlog.Log
	checkpoints checkpoints
	publisher   *publisher
	recorder    *recorder
	workers     *workerRegistry
	sources     *sources.Set
	submissions chan submission
	appended    chan struct{}
	// eventLogged wakes the loop after logEvent, which bypasses it.
	eventLogged chan struct{}
	// end stops the term, with a cause.
	end context.CancelCauseFunc

	origin origin
	// owner is the storage's record, and nil if it has none.
	owner        *ownership.Owner
	comparisons  comparisons
	observations observations
	objects      objectWatch
	scans        scans
	scanDue      chan struct{}

	// saving keeps checkpoints in order, and guards untrimmed, which says that the log has not been trimmed since the last.
	saving    sync.Mutex
	untrimmed bool
	// mustSave is set by any event but Started, since another checkout treats a running attempt as lost anyway.
	mustSave atomic.Bool

	// mu is held from the first Apply of a batch until its append has returned, so
	// that a reader never sees what is not durable.
	mu      sync.Mutex
	planner *planner.Planner
	last    uint64
	// journal holds what has happened since the last checkpoint.
	journal segment
	// unsaved is set while the log is ahead of the last checkpoint.
	unsaved bool
	// diverged is set when the planner may be ahead of the log. The term is then over.
	diverged bool
	// advanced is closed and replaced at every append.
	advanced chan struct{}
}

type submission struct {
	event events.Event
	reply chan leader.Reply
}

func newTerm(d *Dispatcher, log *eventlog.Log, jobQueue *queue.Queue) *term {
	return &term{
		Dispatcher: d, log: log,
		checkpoints: checkpoints{folder: d.Folders.Checkpoints, log: log.ID()},
		publisher:   &publisher{queue: jobQueue, logger: d.Logger, onTag: d.OnTag, added: make(chan struct{}, 1), tags: map[string]bool{}},
		recorder:    &recorder{history: d.History, logger: d.Logger, added: make(chan struct{}, 1)},
		workers:     newWorkerRegistry(),
		submissions: make(chan submission, batchLimit), appended: make(chan struct{}, 1), advanced: make(chan struct{}),
		eventLogged: make(chan struct{}, 1), end: func(error) {}, comparisons: newComparisons(),
		objects: objectWatch{answers: map[string]*objectsAnswer{}},
		scans:   scans{settled: map[string]string{}, failing: map[string]scanFailure{}}, scanDue: make(chan struct{}, 1),
	}
}

func (t *term) serve(leading context.Context, onLeading func()) error {
	// The log stays open until the sources have handed off what they have read.
	ctx, stop := context.WithCancel(context.WithoutCancel(leading))
	leading, t.end = context.WithCancelCause(leading)
	t.sources = sources.New(t.Sources, termLog{t, ctx})
	var tasks sync.WaitGroup
	defer func() {
		stop()
		t.end(nil)
		tasks.Wait()
		t.objects.tasks.Wait()
		shutdown, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownTimeout)
		defer cancel()
		t.compareLast(shutdown)
		if err := t.checkpoint(shutdown); err != nil {
			t.Logger.Warn("no last checkpoint; the next start replays the log", zap.Error(err))
		}
	}()

	calls := make(chan *nats.Msg, 4096)
	subscription, err := t.JetStream.Conn().ChanSubscribe(leader.CallSubject(t.Queue.Workspace), calls)
	if err != nil {
		return err
	}
	defer func() { _ = subscription.Unsubscribe() }()
	tasks.Go(func() { t.answerCalls(ctx, calls) })
	if t.ReadOnly {
		onLeading()
		t.refuseEvents(leading)
		return nil
	}
	for _, task := range []func(context.Context){t.publisher.run, t.recorder.run, t.keepCheckpoints, t.sweepWhenDue, t.watchHeartbeats, t.watchHealth, t.watchStores, t.watchOutside, t.watchObjects, t.scanWhenDue} {
		tasks.Go(func() { task(ctx) })
	}
	tasks.Go(func() {
		defer stop()
		var outside sync.WaitGroup
		outside.Go(func() { t.sendAlerts(ctx, leading) })
		t.sources.Run(leading)
		outside.Wait()
	})
	t.Logger.Info("leading", zap.Uint64("sequence", t.last))
	t.Metrics.setTerm(t)
	defer t.Metrics.setTerm(nil)
	onLeading()
	return cmp.Or(t.loop(ctx), context.Cause(leading))
}

func (t *term) refuseEvents(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case s := <-t.submissions:
			s.reply <- leader.Reply{Refusal: diagnostic.Refused.New("the workspace is open for reading only")}
		}
	}
}

func (t *term) loop(ctx context.Context) error {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		var batch []submission
		select {
		case <-ctx.Done():
			return nil
		case first := <-t.submissions:
			for batch = append(batch, first); len(batch) < batchLimit && len(t.submissions) > 0; {
				batch = append(batch, <-t.submissions)
			}
		case <-timer.C:
		case <-t.eventLogged:
		case <-t.modeChanged:
			t.sources.Refresh()
		}
		replies, wake, err := t.commit(ctx, batch)
		if err == nil {
			err = t.saveForOtherCheckouts(ctx)
		}
		if err != nil {
			return err
		}
		for i, s := range batch {
			s.reply <- replies[i]
		}
		if timer.Stop(); !wake.IsZero() {
			// Timers stand still while a laptop sleeps, so the clock is read again now and then.
			timer.Reset(min(time.Until(wake), time.Minute))
		}
	}
}

// commit applies a batch, and logs it with the decisions that follow.
func (t *term) commit(ctx context.Context, batch []submission) (replies []leader.Reply, wake time.Time, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.diverged {
		return nil, wake, errTermOver
	}
	record := events.Record{Time: time.Now().UTC()}
	replies = make([]leader.Reply, len(batch))
	for i, s := range batch {
		var err error
		if s.event.Deployed != nil {
			s.event.Deployed.Renames = t.planner.RenamesOf(s.event.Deployed.Plan)
			err = t.comparisons.checkDeploy(s.event.Deployed)
		}
		if err == nil {
			err = t.planner.Apply(record.Time, s.event)
		}
		if err != nil {
			replies[i].Refusal = diagnostic.From(err, diagnostic.Refused)
			continue
		}
		record.Events = append(record.Events, s.event)
		if started := s.event.Started; started != nil {
			assignment, err := t.planner.Assignment(started.Attempt)
			if err != nil {
				t.diverged = true
				return nil, wake, err
			}
			replies[i].Assignment = &assignment
		}
	}
	mode := t.mode()
	decisions, err := t.planner.Decide(record.Time, mode)
	if err != nil {
		t.diverged = true
		return nil, wake, err
	}
	if record.Events = append(record.Events, decisions...); len(record.Events) > 0 {
		if err := t.append(ctx, record); err != nil {
			return nil, wake, err
		}
	}
	if t.planner.HasReadyScans() {
		signal(t.scanDue)
	}
	return replies, t.planner.NextWake(mode), nil
}

// logEvent logs one of the leader's own events, and works whether or not the loop runs. A read-only term only applies it.
func (t *term) logEvent(ctx context.Context, event events.Event) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.diverged {
		return errTermOver
	}
	record := events.Record{Time: time.Now().UTC(), Events: []events.Event{event}}
	if err := t.planner.Apply(record.Time, event); err != nil {
		return err
	} else if t.ReadOnly {
		t.objects.Record(t.planner.TakeEffects().Objects)
		return nil
	}
	defer signal(t.eventLogged)
	return t.append(ctx, record)
}

// recordEffects passes effects on to history, the journal and the inventory.
func (t *term) recordEffects(effects planner.Effects) {
	t.objects.Record(effects.Objects)
	t.objects.Supersede(effects.Superseded)
	if t.journal.add(effects); !t.ReadOnly {
		t.recorder.add(effects)
	}
}

// append makes applied events durable, and then acts on them. A crash in between
// loses nothing: the next leader derives the same effects from the log.
func (t *term) append(ctx context.Context, record events.Record) error {
	// A shutdown lets the append finish, so that the term can end with a checkpoint.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), appendTimeout)
	defer cancel()
	if err := t.log.Append(ctx, record, t.last); err != nil {
		t.diverged = true
		return err
	}
	t.last++
	t.unsaved = true
	signal(t.appended)

	effects := t.planner.TakeEffects()
	t.publisher.add(effects.Jobs)
	for _, event := range record.Events {
		if event.Started == nil {
			t.mustSave.Store(true)
		}
		if t.Metrics.countCommit(event.Finished); event.Deployed != nil {
			t.publisher.addTags(t.planner.Tags())
		}
		if event.Deployed != nil || event.TriggerAction != nil {
			t.sources.Refresh()
		}
	}
	t.recordEffects(effects)
	t.reportRuns(effects.Runs)
	for _, attempt := range effects.Stops {
		data, err := json.Marshal(attempt)
		if err = errors.Join(err, t.JetStream.Conn().Publish(leader.StopSubject(t.Queue.Workspace), data)); err != nil {
			t.Logger.Warn("the worker will hear of the cancel with its next heartbeat", zap.Error(err))
		}
	}
	close(t.advanced)
	t.advanced = make(chan struct{})
	return nil
}

func (t *term) reportRuns(runs []jobs.Run) {
	for _, r := range runs {
		if t.OnRun != nil {
			t.OnRun(r)
		}
		if r.Status.Final() {
			t.Metrics.countRun(r)
			t.Logger.Info("run ended", zap.String("run", r.ID), zap.String("script", r.Script), zap.String("status", string(r.Status)))
		}
	}
}

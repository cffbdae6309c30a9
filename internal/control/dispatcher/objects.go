package dispatcher

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	smithytime "github.com/aws/smithy-go/time"
	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/internal/control/observer"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/leader"
	"github.com/millrace/millrace/pkg/assets"
)

const (
	// A look at the storages follows the last after observeEvery, or after soonAgain if that found something.
	// Large listings are further apart, up to longestPause, so that they take a fiftieth of the time.
	soonAgain    = 2 * time.Second
	longestPause = 30 * time.Second
	// A file in a folder counts once nothing has written to it for this long. Someone waits for a command, so it allows less.
	liveQuiet, commandQuiet = 5 * time.Second, time.Second
	// pageWait is well within the time for which a caller waits, and a page of pageObjects fits in a message.
	pageWait    = 2 * time.Second
	pageObjects = 500
	// answerKept is how long an answer waits for a caller that may have gone.
	answerKept = time.Minute
)

// objectWatch is a term's work on the objects in storage.
type objectWatch struct {
	*observer.Inventory
	// looking has a lock for each storage. It is held for a whole look, so that no change is logged twice.
	looking map[string]*sync.Mutex
	// tasks outlast the calls that started them.
	tasks sync.WaitGroup

	mu sync.Mutex
	// faults says why the last look failed, for each trigger for which it did.
	faults  map[assets.Asset]error
	answers map[string]*objectsAnswer
}

// objectsAnswer is ready once done is closed.
type objectsAnswer struct {
	done    chan struct{}
	objects []leader.Object
	err     error
}

func (t *term) openInventory() {
	stores := t.Storage
	stores.Folders = t.Folders
	t.objects.Inventory = observer.NewInventory(stores, t.planner.Inventory, t.Logger)
	t.objects.looking, t.objects.faults = map[string]*sync.Mutex{}, map[assets.Asset]error{}
	for name := range stores.Settings.Storages {
		t.objects.looking[name] = new(sync.Mutex)
	}
}

// eachStorage calls do for all storages at once, so that one which is slow or unreachable delays no other.
func (t *term) eachStorage(do func(name string) error) error {
	var calls errgroup.Group
	for name := range t.objects.looking {
		calls.Go(func() error { return do(name) })
	}
	return calls.Wait()
}

// triggersIn lists the keys and globs of a storage that trigger scripts.
func (t *term) triggersIn(storage string) (triggers []assets.Asset, err error) {
	err = t.read(func() { triggers, _ = t.planner.Objects() })
	return slices.DeleteFunc(triggers, func(trigger assets.Asset) bool { name, _ := trigger.Object(); return name != storage }), err
}

func (t *term) quietPeriod() time.Duration {
	if t.mode().Schedules {
		return liveQuiet
	}
	return commandQuiet
}

// watchObjects looks at the storages for as long as the term lasts. A single command does so only when it is asked to.
func (t *term) watchObjects(ctx context.Context) {
	_ = t.eachStorage(func(name string) error {
		t.watchStorage(ctx, name)
		return nil
	})
}

func (t *term) watchStorage(ctx context.Context, name string) {
	for pause := time.Duration(0); smithytime.SleepWithContext(ctx, pause) == nil; {
		if pause = soonAgain; !t.mode().Schedules {
			continue
		}
		found, err := t.observeObjects(ctx, name, nil)
		if err != nil && ctx.Err() == nil {
			t.Logger.Warn("objects from other programs cannot be looked for", zap.Error(err))
		}
		if len(found.Changes) == 0 {
			pause = observeEvery
		}
		pause = min(max(pause, 50*found.Listing), longestPause)
	}
}

// followObjects notes what is in storage for each new trigger, and gives those that can be looked at.
func (t *term) followObjects(ctx context.Context, triggers []assets.Asset) (listed []assets.Asset, faults map[assets.Asset]error, err error) {
	added, faults, err := t.objects.Follow(ctx, triggers)
	if err == nil && added {
		// After a crash, what had come meanwhile would be taken for having been there before.
		err = t.save(ctx)
	}
	return slices.DeleteFunc(slices.Clone(triggers), func(trigger assets.Asset) bool { return faults[trigger] != nil }), faults, err
}

// observeObjects logs what other programs have done to the objects of a storage that trigger scripts. Unless only is nil, it looks
// at just those triggers. One that cannot be read blocks its followers, and keeps no other object from counting.
func (t *term) observeObjects(ctx context.Context, storage string, only map[assets.Asset]bool) (found observer.Findings, err error) {
	triggers, err := t.triggersIn(storage)
	triggers = slices.DeleteFunc(triggers, func(trigger assets.Asset) bool { return only != nil && !only[trigger] })
	if err != nil || len(triggers) == 0 {
		return found, err
	}
	t.objects.looking[storage].Lock()
	defer t.objects.looking[storage].Unlock()
	listed, faults, err := t.followObjects(ctx, triggers)
	if err != nil {
		return found, err
	}
	found, err = t.objects.Look(ctx, listed, t.quietPeriod(), func(object assets.Asset) (needed bool) {
		return !t.ReadOnly && t.read(func() { needed = t.planner.NeedsCopy(object) }) == nil && needed
	})
	if err != nil {
		return found, err
	}
	maps.Copy(faults, found.Faults)
	t.objects.mu.Lock()
	for _, trigger := range triggers {
		if faults[trigger] != nil && t.objects.faults[trigger] == nil {
			t.Logger.Warn("new objects cannot be looked for", zap.Stringer("trigger", trigger), zap.Error(faults[trigger]))
		}
		t.objects.faults[trigger] = faults[trigger]
	}
	t.objects.mu.Unlock()
	if t.saveReadings(); len(found.Changes) == 0 {
		return found, nil
	}
	return found, t.logEvent(ctx, events.Event{ObjectsObserved: &events.ObjectsObserved{Watching: t.watching(), Objects: found.Changes}})
}

// observeTriggers looks at some triggers, in whichever storages they are.
func (t *term) observeTriggers(ctx context.Context, triggers []assets.Asset) error {
	only := map[assets.Asset]bool{}
	for _, trigger := range triggers {
		only[trigger] = true
	}
	return t.eachStorage(func(name string) error {
		_, err := t.observeObjects(ctx, name, only)
		return err
	})
}

// saveReadings asks for a checkpoint if objects have been read, so that the next term need not read them again.
func (t *term) saveReadings() {
	if t.objects.Unsaved() {
		signal(t.appended)
	}
}

// objectFaults says why the objects of some of the triggers cannot be looked for.
func (t *term) objectFaults(triggers []assets.Asset) (reasons []string) {
	t.objects.mu.Lock()
	defer t.objects.mu.Unlock()
	for _, trigger := range triggers {
		if fault := t.objects.faults[trigger]; fault != nil {
			reasons = append(reasons, leader.DescribeFault(trigger, fault))
		}
	}
	return reasons
}

// deploy notes what is in storage before it replies, unless that takes long, so that a file which is put there next counts as new.
func (t *term) deploy(ctx context.Context, event events.Event) (leader.Reply, error) {
	reply, err := t.submit(ctx, event)
	if err == nil && reply.Refusal == nil {
		done := make(chan struct{})
		t.objects.tasks.Go(func() {
			defer close(done)
			// The next look tries again, and reports any error.
			_ = t.eachStorage(func(name string) error {
				triggers, err := t.triggersIn(name)
				if err == nil {
					_, _, err = t.followObjects(ctx, triggers)
				}
				return err
			})
		})
		awaitBriefly(done)
	}
	return reply, err
}

func awaitBriefly(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	case <-time.After(pageWait):
		return false
	}
}

// answerObjects starts to work out the answer at a query's first call, and gives a page of it once it is ready.
func (t *term) answerObjects(ctx context.Context, q leader.ObjectsQuery) (leader.Reply, error) {
	w := &t.objects
	forget := func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.answers, q.ID)
	}
	w.mu.Lock()
	answer := w.answers[q.ID]
	if answer == nil && q.Offset == 0 {
		answer = &objectsAnswer{done: make(chan struct{})}
		w.answers[q.ID] = answer
		w.tasks.Go(func() {
			defer close(answer.done)
			defer func() { time.AfterFunc(answerKept, forget) }()
			if q.Observe {
				answer.err = t.observeForCommand(ctx, q.Patterns)
				return
			}
			inventory := w.Inventory
			if q.Forget {
				if inventory, answer.err = w.Scratch(ctx); answer.err != nil {
					return
				}
			}
			answer.objects, answer.err = inventory.List(ctx, q.Patterns, t.quietPeriod())
			t.saveReadings()
		})
	}
	w.mu.Unlock()
	if answer == nil || !awaitBriefly(answer.done) {
		return leader.Reply{Objects: &leader.ObjectsPage{More: true, Restart: answer == nil}}, nil
	}
	end := min(q.Offset+pageObjects, len(answer.objects))
	if end == len(answer.objects) {
		forget()
	}
	if answer.err != nil && ctx.Err() == nil && !errors.Is(answer.err, errTermOver) {
		return leader.Refuse(answer.err), nil
	}
	return leader.Reply{Objects: &leader.ObjectsPage{Objects: answer.objects[min(q.Offset, end):end], More: end < len(answer.objects)}}, answer.err
}

// sweepInventory forgets what no script needs, and gives the keys in the default storage that the inventory still does.
func (t *term) sweepInventory(ctx context.Context, now time.Time) (keep []string, err error) {
	if keep, err = t.objects.SweepMarkers(ctx, now.Add(-objectGrace)); err != nil {
		return nil, err
	}
	t.saving.Lock()
	defer t.saving.Unlock()
	defer t.saveReadings()
	err = t.read(func() {
		triggers, reads := t.planner.Objects()
		t.objects.Sweep(triggers, reads, now, now.Add(-max(t.Retention, objectGrace)))
		for _, name := range t.planner.Inventory {
			keep = append(keep, t.Folders.Inventory.Prefix+name)
		}
	})
	return keep, err
}

package dispatcher

import (
	"context"
	"errors"
	"math"
	"sync"
	"time"

	smithytime "github.com/aws/smithy-go/time"
	"go.uber.org/zap"

	"github.com/millrace/millrace/internal/control/observer"
	"github.com/millrace/millrace/internal/faults"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/pkg/assets"
)

const (
	// observeEvery is how often a fleet or `pipeline dev` looks for what other programs have changed.
	observeEvery = 10 * time.Second
	// unloggedSnapshots bounds those that the next term has to read again, although no other program made them.
	unloggedSnapshots = 1000
)

// observations is how far a term has looked for other programs' changes.
type observations struct {
	// mu is held for a whole look, so that no change is logged twice.
	mu sync.Mutex
}

// watchOutside observes for as long as the term lasts. A single command does so only when it is asked to.
func (t *term) watchOutside(ctx context.Context) {
	for smithytime.SleepWithContext(ctx, observeEvery) == nil {
		if !t.mode().Schedules {
			continue
		}
		if err := t.observe(ctx, true); err != nil && ctx.Err() == nil {
			t.Logger.Info("changes by other programs cannot be looked for", zap.Error(err))
		}
	}
}

// observe logs what other programs have changed, which makes the nodes that follow it due. backOff is as for scanIdle.
func (t *term) observe(ctx context.Context, backOff bool) error {
	if faults.Armed() == faults.NoComparison {
		return nil
	}
	t.observations.mu.Lock()
	defer t.observations.mu.Unlock()
	var errs []error
	for _, name := range t.Lakes.Names() {
		errs = append(errs, t.observeLake(ctx, name))
	}
	// A scan would wait long for a catalog that does not answer, and then leave its partitions stale.
	if err := errors.Join(append(errs, t.releaseDropped(ctx), t.unblockReloaded(ctx))...); err != nil {
		return err
	}
	return t.scanIdle(ctx, backOff)
}

// observeForCommand looks at the lakes, and at some triggers' objects. It takes as long as their changes do to read, so its caller polls.
func (t *term) observeForCommand(ctx context.Context, triggers []assets.Asset) error {
	if t.Lakes != nil {
		t.awaitComparison(ctx)
		if err := t.observe(ctx, false); err != nil {
			return err
		}
	}
	return t.observeTriggers(ctx, triggers)
}

func (t *term) observeLake(ctx context.Context, name string) error {
	var after int64
	var known bool
	if err := t.read(func() { after, known = t.planner.Observed[name] }); err != nil {
		return err
	}
	if !known {
		// What was there before the first look starts nothing.
		after = math.MaxInt64
	}
	reading, cancel := context.WithTimeout(ctx, inspectTimeout)
	defer cancel()
	written, newest, err := observer.OutsideWrites(reading, t.Lakes, name, after)
	if err != nil {
		return err
	}
	interventions, err := observer.Interventions(reading, t.Lakes, name, after, newest)
	if err != nil || len(written)+len(interventions) == 0 && after <= newest && newest-after < unloggedSnapshots {
		return err
	}
	return t.logEvent(ctx, events.Event{TablesObserved: &events.TablesObserved{Watching: t.watching(), Lake: name, Through: newest, Written: written, Interventions: interventions}})
}

// unblockReloaded unblocks each table whose trigger has sent again all that it had lost.
func (t *term) unblockReloaded(ctx context.Context) error {
	var losses []events.Intervention
	if err := t.read(func() { losses = t.planner.Rereading() }); err != nil {
		return err
	}
	reading, cancel := context.WithTimeout(ctx, inspectTimeout)
	defer cancel()
	for _, loss := range losses {
		reloaded, err := observer.HasReloaded(reading, t.Lakes, loss)
		if err == nil && reloaded {
			err = t.logEvent(ctx, events.Event{LossAccepted: &events.LossAccepted{Table: loss.Table, Reloaded: true}})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (t *term) watching() events.Watching {
	mode := t.mode()
	return events.Watching{Starts: mode.Schedules, Prefix: mode.Prefix}
}

package dispatcher

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/millrace/millrace/internal/control/planner"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/storage/ownership"
	"github.com/millrace/millrace/pkg/assets"
)

const (
	// The stores are compared with the log often while there are events, and seldom while there are none.
	compareBusy = 2 * time.Second
	compareIdle = 20 * time.Second
	// compareRecent is the age up to which a comparison is reused for a call that asks for one.
	compareRecent = 250 * time.Millisecond
	// compareTimeout bounds how long such a call waits, and inspectTimeout the reading of one lake.
	compareTimeout = 3 * time.Second
	inspectTimeout = 10 * time.Second
)

// comparisons holds what comparing the lakes' catalogs with the log has found.
type comparisons struct {
	// wanted takes a channel to close after the next comparison.
	wanted chan chan struct{}
	// damaged holds the lakes whose catalogs lacked one of Millrace's SQL triggers at the last comparison.
	damaged map[string]bool

	mu     sync.Mutex
	faults map[string]string
	// lakes are as they were last found.
	lakes map[string]ownership.Lake
}

func newComparisons() comparisons {
	return comparisons{wanted: make(chan chan struct{}), damaged: map[string]bool{}, faults: map[string]string{}, lakes: map[string]ownership.Lake{}}
}

// setFault reports whether the fault has changed.
func (c *comparisons) setFault(lake, fault string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	isNew := c.faults[lake] != fault
	c.faults[lake] = fault
	return isNew
}

func (c *comparisons) fault(lake string) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.faults[lake]
}

func (c *comparisons) setLake(found ownership.Lake) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lakes[found.Name] = found
}

// checkDeploy refuses a plan that would write a table which another workspace loads from its own cursors.
func (c *comparisons) checkDeploy(e *events.Deployed) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, found := range c.lakes {
		if err := found.CheckWrites(e.Plan.Writes()); err != nil {
			return err
		}
	}
	return nil
}

// loggedLake is what the log knew of a lake at one position.
type loggedLake struct {
	planner.Lake
	position uint64
	journal  segment
	// cursorFault is set if the catalog holds rows from a later position, so that the cursors are out of date.
	cursorFault error
}

func (t *term) inspect(ctx context.Context, name string) (found ownership.Lake, known loggedLake, err error) {
	var loaded []assets.Asset
	var lastLoad uint64
	err = t.read(func() {
		known = loggedLake{Lake: t.planner.Lakes[name], position: t.planner.Position, journal: t.journal}
		loaded, lastLoad = t.planner.CursorTables(name)
	})
	if err != nil {
		return found, known, err
	}
	ctx, cancel := context.WithTimeout(ctx, inspectTimeout)
	defer cancel()
	found, err = t.Lakes.Inspect(ctx, name, known.Snapshots())
	known.cursorFault = found.CheckCursors(known.position, !t.SingleProcess)
	found.SetLoaded(loaded, lastLoad)
	return found, known, err
}

// watchStores compares the stores with the log for as long as the term lasts, since any may be restored or fail over meanwhile.
func (t *term) watchStores(ctx context.Context) {
	var position uint64
	ticker := time.NewTicker(compareBusy)
	defer ticker.Stop()
	for compared := time.Now(); ; {
		done, due := make(chan struct{}), false
		select {
		case <-ctx.Done():
			return
		case done = <-t.comparisons.wanted:
			due = time.Since(compared) > compareRecent
		case <-ticker.C:
			_ = t.read(func() { due, position = t.planner.Position != position, t.planner.Position })
			due = due || time.Since(compared) > compareIdle || len(t.comparisons.damaged) > 0
		}
		if due {
			compared = time.Now()
			t.compareAll(ctx)
		}
		close(done)
	}
}

// awaitComparison waits for a fresh comparison, so that an answer reflects a restore that has just happened.
// It gives up on a store that is unreachable.
func (t *term) awaitComparison(ctx context.Context) {
	if t.ReadOnly {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, compareTimeout)
	defer cancel()
	done := make(chan struct{})
	select {
	case t.comparisons.wanted <- done:
	case <-ctx.Done():
	}
	select {
	case <-done:
	case <-ctx.Done():
	}
}

func (t *term) compareAll(ctx context.Context) {
	bounded, cancel := context.WithTimeout(ctx, inspectTimeout)
	defer cancel()
	if _, err := t.checkOwner(bounded); err != nil {
		t.Logger.Debug("the storage's owner cannot be read", zap.Error(err))
		return
	}
	for _, name := range t.Lakes.Names() {
		err := t.compare(ctx, name)
		for errors.Is(err, planner.ErrCommittedSince) {
			err = t.compare(ctx, name)
		}
		if ownership.IsRefusal(err) {
			t.end(err)
		} else if err != nil && ctx.Err() == nil {
			t.Logger.Info("a lake cannot be compared with the log", zap.String("lake", name), zap.Error(err))
		}
	}
}

// compareLast compares once more as a term ends, since a short command may not have lasted until a periodic comparison.
func (t *term) compareLast(ctx context.Context) {
	var written bool
	_ = t.read(func() {
		written = slices.ContainsFunc(t.Lakes.Names(), func(name string) bool { return len(t.planner.Lakes[name].Reported) > 0 })
	})
	if written && t.SingleProcess && !t.ReadOnly {
		t.compareAll(ctx)
	}
}

func (t *term) compare(ctx context.Context, name string) error {
	found, known, err := t.inspect(ctx, name)
	if err != nil {
		return err
	}
	if known.Catalog != "" && known.Catalog != found.ID {
		// A restore may be under way, so another catalog is accepted only at the start of a term.
		fault := fmt.Sprintf("the catalog %s of the lake %s has been emptied or replaced; restore it, or to load the kept inputs into it, start Millrace again, and a fleet with --take-over", found.Catalog, name)
		if t.comparisons.setFault(name, fault) {
			t.Logger.Warn(fault)
		}
		return nil
	}
	t.comparisons.setFault(name, "")
	recorded := t.owner.Lakes[name]
	if err := found.CheckWritable(); err != nil && (t.SingleProcess || !found.StillBound(recorded)) {
		return err
	}
	// A restore creates the SQL triggers last, so they are repaired only if the next comparison misses them too.
	if found.Damage() != "" && !t.comparisons.damaged[name] {
		t.comparisons.damaged[name] = true
		return nil
	}
	delete(t.comparisons.damaged, name)
	if err := t.repairLake(ctx, found); err != nil {
		return err
	}
	if !recorded.Same(found.Binding) {
		next := *t.owner
		next.Lakes = map[string]ownership.Binding{}
		maps.Copy(next.Lakes, t.owner.Lakes)
		next.Lakes[name] = found.Binding
		if err := next.Write(ctx, t.Folders.Checkpoints); err != nil {
			return err
		}
		t.owner = &next
	}
	return t.reconcile(ctx, found, known, false)
}

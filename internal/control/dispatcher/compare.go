package dispatcher

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/control/history"
	"github.com/millrace/millrace/internal/control/planner"
	"github.com/millrace/millrace/internal/engine/maintenance"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/status"
	"github.com/millrace/millrace/internal/storage"
	"github.com/millrace/millrace/internal/storage/ownership"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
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
		if err := found.CheckWriters(e.Plan); err != nil {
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
	if !t.SingleProcess {
		lastLoad = 0
	}
	known.cursorFault = found.CheckCursors(known.position)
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
	if err := found.CheckWritable(); err != nil && (t.SingleProcess || !found.HeldBy(recorded)) {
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

// reconcile logs the result of a comparison. If the catalog has lost commits, the planner redoes them.
func (t *term) reconcile(ctx context.Context, found ownership.Lake, known loggedLake, checkFiles bool) (err error) {
	replaced := known.Catalog != "" && known.Catalog != found.ID
	has := func(chain catalog.Chain) catalog.Chain {
		if replaced {
			// What another catalog has expired says nothing about this one's commits.
			chain.Oldest = 0
		}
		return chain
	}
	event := &events.CatalogCompared{Lake: found.Name, Through: known.position, Catalog: found.ID, Newest: found.Chain.Newest}
	if !has(found.Chain).HasAll(known.Snapshots()) {
		finder := lossFinder{folder: t.Folders.Journal, lake: found.Name, base: known.Base, has: func(wanted []jobs.Snapshot) (func(jobs.Snapshot) bool, error) {
			var chain catalog.Chain
			err := t.Lakes.ReadCatalog(ctx, found.Name, func(c *catalog.Catalog) (err error) {
				chain, err = c.Chain(ctx, wanted)
				return err
			})
			return has(chain).Has, err
		}}
		if event.Loss, err = t.findLoss(ctx, finder, known.journal); err == nil && !replaced && found.ID != "" {
			event.Loss.Tables, err = t.Lakes.Tables(ctx, found.Name)
		}
	}
	if err == nil && found.ID != "" && (checkFiles || event.Loss != nil && !t.ReadOnly) {
		event.Damaged, err = t.missingFiles(ctx, found.Name)
	}
	unchanged := known.Compared && known.Catalog == found.ID && known.Newest.ID == event.Newest.ID && len(known.Reported) == 0
	if err != nil || unchanged && event.Loss == nil && len(event.Damaged) == 0 {
		return err
	}
	if err := t.logEvent(ctx, events.Event{CatalogCompared: event}); err != nil {
		return err
	}
	if event.Loss != nil && !t.ReadOnly {
		t.Logger.Warn(fmt.Sprintf("the catalog of the lake %s has lost commits (%d of them Millrace's): their kept inputs are loaded again, and a table whose inputs were not kept is blocked",
			found.Name, len(event.Loss.Commits)))
	}
	return nil
}

// findLoss lists the lost commits. It also writes their runs to the run history, which may have been restored with the catalog.
func (t *term) findLoss(ctx context.Context, finder lossFinder, journal segment) (*events.CatalogLoss, error) {
	loss, runs, unread, err := finder.find(ctx, journal)
	if err != nil || t.ReadOnly {
		return loss, err
	}
	// The run history may also lack earlier runs, whose commits were lost and redone once before.
	for unread != "" {
		s, err := finder.read(ctx, unread)
		if errors.Is(err, storage.ErrNotFound) {
			break
		} else if err != nil {
			return nil, err
		}
		runs, unread = slices.Concat(s.Runs, runs), s.Previous
		if len(s.Runs) == 0 {
			continue
		}
		if _, err := t.History.Find(ctx, s.Runs[0].ID); err == nil {
			break
		} else if !errors.Is(err, history.ErrNoRun) {
			return nil, err
		}
	}
	t.recorder.flushing.Lock()
	defer t.recorder.flushing.Unlock()
	return loss, t.History.Write(ctx, runs, nil)
}

// missingFiles finds the tables whose files maintenance has removed since the catalog's backup, or that the storage never had.
func (t *term) missingFiles(ctx context.Context, name string) (map[assets.Asset]string, error) {
	tables, err := t.Lakes.Tables(ctx, name)
	if err != nil {
		return nil, err
	}
	missing := map[assets.Asset]string{}
	report, err := maintenance.Verify(ctx, t.Lakes, name)
	for _, table := range tables {
		_, schema, tableName := table.Table()
		isLive := func(d api.DamagedFile) bool { return d.Live && strings.EqualFold(d.Table, schema+"."+tableName) }
		if i := slices.IndexFunc(report.Damaged, isLive); i >= 0 {
			missing[table] = report.Damaged[i].File
		}
	}
	return missing, err
}

// describeLakes answers `pipeline status` and `ducklake verify`.
func (t *term) describeLakes(ctx context.Context) (lakes map[string]status.Lake, err error) {
	t.awaitComparison(ctx)
	lakes = map[string]status.Lake{}
	err = t.read(func() {
		for _, name := range t.Lakes.Names() {
			status := t.planner.LakeStatus(name)
			status.Fault = t.comparisons.fault(name)
			lakes[name] = status
		}
	})
	return lakes, err
}

// describeNodes blocks the writers of a lake that has a fault.
func (t *term) describeNodes(ctx context.Context, scripts []string) (statuses map[string]status.Node, err error) {
	t.awaitComparison(ctx)
	err = t.read(func() {
		statuses = t.planner.Statuses(scripts, time.Now())
		for _, name := range t.Lakes.Names() {
			fault := diagnostic.OneLine(t.comparisons.fault(name))
			if fault == "" {
				continue
			}
			for _, script := range t.planner.WritersOf(name) {
				if node, asked := statuses[script]; asked {
					node.Blocked = append(node.Blocked, fault)
					statuses[script] = node
				}
			}
		}
	})
	return statuses, err
}

package dispatcher

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/millrace/millrace/internal/control/observer"
	"github.com/millrace/millrace/internal/control/planner"
	"github.com/millrace/millrace/internal/protocol/events"
)

// scans is a term's search for the partitions that changed rows touch.
type scans struct {
	// mu is held for a whole search, so that no change is matched twice.
	mu sync.Mutex
	// settled holds, for each script, the deployment and the snapshots at which there was last nothing more to find.
	settled map[string]string
	// failing holds the scripts whose last scan failed.
	failing map[string]scanFailure
}

// longestScanPause bounds the wait before a scan that keeps failing is tried again unasked.
const longestScanPause = 10 * time.Minute

// scanFailure is the last of a script's failed scans in a row.
type scanFailure struct {
	deployment string
	at         time.Time
	pause      time.Duration
}

// again doubles the pause, unless a deploy has come between the two failures.
func (f scanFailure) again(deployment string, now time.Time) scanFailure {
	if f.deployment != deployment {
		f.pause = observeEvery
	}
	return scanFailure{deployment, now, min(2*f.pause, longestScanPause)}
}

// backsOff reports whether it is too early to try again. A deploy may have corrected the script.
func (f scanFailure) backsOff(deployment string, now time.Time) bool {
	return f.deployment == deployment && now.Before(f.at.Add(f.pause))
}

// scanWhenDue does the scans that the planner waits for.
func (t *term) scanWhenDue(ctx context.Context) {
	onSignal(ctx, t.scanDue, 0, func(ctx context.Context) error {
		return t.scan(ctx, false, func() []planner.Scan { return t.planner.ReadyScans() })
	}, t.Logger, "the changes to tables cannot be matched with partitions; will try again")
}

// scanIdle finds the changes of which the planner has not heard, and those that it will not get to while nothing runs.
// With backOff, it leaves out the scripts whose scans have lately failed.
func (t *term) scanIdle(ctx context.Context, backOff bool) error {
	mode := t.mode()
	return t.scan(ctx, backOff, func() []planner.Scan { return t.planner.IdleScans(mode) })
}

func (t *term) scan(ctx context.Context, backOff bool, choose func() []planner.Scan) error {
	t.scans.mu.Lock()
	defer t.scans.mu.Unlock()
	var chosen []planner.Scan
	var deployment string
	event := events.ChangesScanned{Watching: t.watching()}
	if err := t.read(func() { chosen, deployment, event.AsOf = choose(), t.planner.Deployment(), t.planner.Position }); err != nil || len(chosen) == 0 {
		return err
	}
	chains, err := observer.ReadChains(ctx, t.Lakes)
	if err != nil {
		return err
	}
	state := deployment
	for _, lake := range t.Lakes.Names() {
		state += fmt.Sprint(" ", chains[lake].Newest)
	}
	chosen = slices.DeleteFunc(chosen, func(s planner.Scan) bool {
		return !s.Awaited && (t.scans.settled[s.Script] == state || backOff && t.scans.failing[s.Script].backsOff(deployment, time.Now()))
	})
	if len(chosen) == 0 {
		return nil
	}
	scanner := observer.Scanner{Lakes: t.Lakes, Engines: t.Engines, History: t.History, Chains: chains, Now: time.Now()}
	if scanner.Tables, err = observer.ReadTables(ctx, t.Lakes); err != nil {
		return err
	}
	if scanner.Deployment, err = t.Sources.Deployments.Load(ctx, deployment); err != nil {
		return err
	}
	var settled []string
	for _, scan := range chosen {
		found, err := scanner.Scan(ctx, scan)
		if err != nil || hasFailed(scan, found) {
			t.scans.failing[scan.Script] = t.scans.failing[scan.Script].again(deployment, time.Now())
		} else {
			delete(t.scans.failing, scan.Script)
			settled = append(settled, scan.Script)
		}
		if err != nil {
			return err
		}
		if scan.Awaited || len(found.Tables) > 0 {
			event.Nodes = append(event.Nodes, found)
		}
	}
	if len(event.Nodes) > 0 {
		if err := t.logEvent(ctx, events.Event{ChangesScanned: &event}); err != nil {
			return err
		}
	}
	for _, script := range settled {
		t.scans.settled[script] = state
	}
	return nil
}

// hasFailed reports whether the changes to one of a script's tables are still unread.
func hasFailed(scan planner.Scan, found events.ScannedNode) bool {
	for table, next := range found.Tables {
		if delete(scan.Progress, table); next.Failed.Snapshot > 0 {
			return true
		}
	}
	for _, unchanged := range scan.Progress {
		if unchanged.Failed.Snapshot > 0 {
			return true
		}
	}
	return false
}

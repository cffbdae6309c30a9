package planner

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/big"
	"regexp"
	"slices"
	"time"

	"github.com/millrace/millrace/pkg/jobs"
)

// maxLivePartitions bounds the partitions of one script that run at once outside a
// backfill, so that a change to a whole month does not fill the queue.
const maxLivePartitions = 8

// backfill is the backfill that some work belongs to. It is zero for live work, which is all the rest.
type backfill struct {
	ID       string `json:"backfill"`
	Parallel int    `json:"parallel"`
}

func (p backfill) isSet() bool { return p.ID != "" }

// wait is why a piece of work cannot start yet.
type wait struct {
	kind waitKind
	// on is the ancestor, backfill or concurrency key that is awaited.
	on    string
	until time.Time
}

type waitKind int

const (
	forItself waitKind = iota
	forDebounce
	forAncestor
	forBackfill
	forLimit
	forSender
)

func (w wait) String() string {
	switch w.kind {
	case forDebounce:
		return "its debounce to end, at " + w.until.UTC().Format(time.RFC3339)
	case forAncestor:
		return w.on
	case forBackfill:
		return "its turn in a backfill"
	case forLimit:
		return fmt.Sprintf("the concurrency limit %q", w.on)
	case forSender:
		return "another object, which would show that it does not start itself, or else " + w.until.UTC().Format(time.RFC3339)
	default:
		return "its own earlier work"
	}
}

// await arranges for a node to be looked at again when the wait may have ended.
func (p *Planner) await(script string, w wait) {
	if !w.until.IsZero() {
		p.wakeAt[script] = earliest(p.wakeAt[script], w.until)
	}
	if w.on != "" {
		if p.waiters[w.on] == nil {
			p.waiters[w.on] = set{}
		}
		p.waiters[w.on][script] = true
	}
}

// admission decides, for one node at one moment, which of its work may start. v is its place in the graph, and n its state.
type admission struct {
	*Planner
	v   *vertex
	n   *node
	now time.Time
	// backfillRuns counts the unfinished runs of each backfill. It is filled on first use.
	backfillRuns map[string]int
	// refresh is the first full refresh that is due. Later work must not start before it.
	refresh *work
}

func (p *Planner) admissionFor(v *vertex, now time.Time) *admission {
	a := &admission{Planner: p, v: v, n: p.Nodes[v.Path], now: now}
	for w := range a.n.due() {
		if w.FullRefresh && (a.refresh == nil || a.refresh.Version != nil) {
			a.refresh = w
		}
	}
	return a
}

// waitOf finds what the work waits for, trying the cheapest tests first.
func (a *admission) waitOf(w *work) (wait, bool) {
	if w.Backfill.isSet() && a.runsInBackfill(w.Backfill.ID) >= w.Backfill.Parallel {
		return wait{kind: forBackfill, on: w.Backfill.ID}, true
	}
	if loader := a.backloggedLoader(w); loader != nil {
		return wait{kind: forBackfill, on: loader.Path}, true
	}
	if a.overlapsItself(w) {
		return wait{kind: forItself}, true
	}
	if w.NotBefore.After(a.now) {
		return wait{kind: forDebounce, until: w.NotBefore}, true
	}
	if held := a.arrivalsAt(a.v); held != nil && held.HeldUntil.After(a.now) && w.Trigger != nil && len(w.Requests) == 0 {
		return wait{kind: forSender, until: held.HeldUntil}, true
	}
	if ancestor := a.busyAncestor(w); ancestor != nil {
		return wait{kind: forAncestor, on: ancestor.Path}, true
	}
	if waits := a.waitsForScan(w); waits || w.isScan() {
		return wait{kind: forItself}, waits
	}
	return a.limited(w)
}

func (a *admission) runsInBackfill(backfill string) int {
	if a.backfillRuns == nil {
		a.backfillRuns = map[string]int{}
		for _, r := range a.Runs {
			a.backfillRuns[r.Backfill.ID]++
		}
	}
	return a.backfillRuns[backfill]
}

// backloggedLoader is a subscriber whose inbox is already full of a backfill's batches. More would delay the next live batch.
func (a *admission) backloggedLoader(w *work) *vertex {
	for _, child := range a.v.subscribers {
		if n := a.Nodes[child.Path]; w.Backfill.isSet() && n != nil && len(n.Inbox) > w.Backfill.Parallel && a.loading(n) != nil {
			return child
		}
	}
	return nil
}

func (a *admission) overlapsItself(w *work) bool {
	n := a.n
	if n.Active[w.OrderingKey] != "" || a.refresh != nil && a.refresh.ID < w.ID && w.Version == nil && !w.Independent {
		return true
	}
	// A pending run waits for the inbox items of its ordering key, whose runs may make it needless.
	if w.Version == nil && !w.Independent && !w.precedesInbox() && n.BlockedBy == nil && !n.Suspended && slices.ContainsFunc(n.Inbox, func(item *work) bool { return item.OrderingKey == w.OrderingKey }) {
		return true
	}
	live := 0
	for _, id := range n.Active {
		r := a.Runs[id]
		if a.v.Stateful || n.Cursor != nil || w.FullRefresh || r.FullRefresh || r.Item == w.ID {
			return true
		}
		if !r.Backfill.isSet() {
			live++
		}
	}
	return live >= maxLivePartitions && !w.Independent && !w.Backfill.isSet()
}

// busyAncestor is the nearest ancestor with work on an overlapping partition, in a cascade that began
// no later than this work fell due. Live work does not wait for a backfill.
func (a *admission) busyAncestor(w *work) *vertex {
	if w.Independent {
		return nil
	}
	since, mine := w.Since, a.v.partitionOf(&w.Inputs)
	if w.Version != nil {
		if pending := a.n.pendingServedBy(w); pending != nil {
			since = max(since, pending.Since)
		}
		// The refresh may make the item needless.
		if a.refresh != nil {
			since = max(since, a.refresh.Since)
		}
		if state := a.n.Refresh; state != nil && len(state.Pages) > 0 {
			since = max(since, state.Pages[len(state.Pages)-1].Since)
		}
	}
	// Inbox items are never coalesced, so an unpartitioned loader gains nothing by waiting for the rest of a backfill.
	waitsForBackfills := w.Backfill.isSet() && (w.Version == nil || a.v.Partitioned != nil || a.v.JoinsAll)
	busy := new(big.Int).And(&a.v.ancestors, &a.busy)
	for busy.Sign() != 0 {
		rank := busy.BitLen() - 1
		ancestor := a.graph.ranked[rank]
		precedes := func(root uint64, b backfill, theirs jobs.Partition) bool {
			return root <= since && (waitsForBackfills || !b.isSet()) && mine.Overlaps(theirs)
		}
		if a.hasWork(ancestor, precedes) {
			return ancestor
		}
		busy.SetBit(busy, rank, 0)
	}
	return nil
}

func (p *Planner) hasWork(v *vertex, fits func(root uint64, b backfill, partition jobs.Partition) bool) bool {
	n := p.Nodes[v.Path]
	for _, id := range n.Active {
		if r := p.Runs[id]; fits(r.Root, r.Backfill, v.partitionOf(&r.Inputs)) {
			return true
		}
	}
	for w := range n.due() {
		if fits(w.Root, w.Backfill, v.partitionOf(&w.Inputs)) {
			return true
		}
	}
	// The first inbox item has the earliest Root of all, but those behind it may be for other partitions.
	return v.Partitioned != nil && !n.Suspended && n.BlockedBy == nil &&
		slices.ContainsFunc(n.Inbox, func(w *work) bool { return fits(w.Root, w.Backfill, v.partitionOf(&w.Inputs)) })
}

var argumentReference = regexp.MustCompile(`\$args\[([^\]]+)\]`)

// limitKey is empty for a script without a concurrency limit.
func (v *vertex) limitKey(args jobs.Args) string {
	if v.Limit.Count == 0 {
		return ""
	}
	return argumentReference.ReplaceAllStringFunc(v.Limit.Key, func(reference string) string {
		value := args[argumentReference.FindStringSubmatch(reference)[1]]
		text := string(value)
		_ = json.Unmarshal(value, &text)
		return text
	})
}

func (a *admission) limited(w *work) (wait, bool) {
	key := a.v.limitKey(w.Args)
	if key == "" {
		return wait{}, false
	}
	limit, count := wait{kind: forLimit, on: key}, 0
	for _, r := range a.Runs {
		if r.LimitKey == key {
			count++
		}
	}
	for _, until := range a.LimitWindows[key] {
		if until.After(a.now) {
			count, limit.until = count+1, earliest(limit.until, until)
		}
	}
	return limit, count >= a.v.Limit.Count
}

// releaseLimits frees an ended run's place in its backfill and under its limit.
func (p *Planner) releaseLimits(v *vertex, r *run) {
	p.wakeWaiters(r.Backfill.ID)
	p.wakeWaiters(r.LimitKey)
	if r.LimitKey == "" || v.Limit.Window == 0 {
		return
	}
	over := func(until time.Time) bool { return !until.After(p.now) }
	maps.DeleteFunc(p.LimitWindows, func(_ string, times []time.Time) bool { return over(slices.MaxFunc(times, time.Time.Compare)) })
	p.LimitWindows[r.LimitKey] = append(slices.DeleteFunc(p.LimitWindows[r.LimitKey], over), p.now.Add(v.Limit.Window))
}

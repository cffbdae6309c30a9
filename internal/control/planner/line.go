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

// liveLanes bounds the partitions of one script that run at once outside a
// backfill, so that a change to a whole month does not fill the queue.
const liveLanes = 8

// pace marks the work of a backfill. The zero pace is live work.
type pace struct {
	Backfill string `json:"backfill"`
	Parallel int    `json:"parallel"`
}

func (p pace) isBackfill() bool { return p.Backfill != "" }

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
	forQuiet
	forAncestor
	forBackfill
	forLimit
)

func (w wait) String() string {
	switch w.kind {
	case forQuiet:
		return "its inputs to be quiet, until " + w.until.UTC().Format(time.RFC3339)
	case forAncestor:
		return w.on
	case forBackfill:
		return "its turn in a backfill"
	case forLimit:
		return fmt.Sprintf("the concurrency limit %q", w.on)
	default:
		return "its own earlier work"
	}
}

// await arranges for a node to be looked at again when the wait may have ended.
func (p *Planner) await(script string, w wait) {
	if !w.until.IsZero() {
		p.alarms[script] = sooner(p.alarms[script], w.until)
	}
	if w.on != "" {
		if p.waiters[w.on] == nil {
			p.waiters[w.on] = set{}
		}
		p.waiters[w.on].add(script)
	}
}

// line answers, for one node at one moment, whose turn it is.
type line struct {
	*Planner
	v   *vertex
	n   *node
	now time.Time
	// out counts the unfinished runs of each backfill, once it is needed.
	out map[string]int
	// refresh is the first due work that rebuilds the table, which nothing later may overtake.
	refresh *work
}

func (p *Planner) lineOf(v *vertex, now time.Time) *line {
	l := &line{Planner: p, v: v, n: p.Nodes[v.Path], now: now}
	for w := range l.n.due() {
		if w.FullRefresh {
			l.refresh = w
			break
		}
	}
	return l
}

// obstacle finds what the work waits for, trying the cheapest tests first.
func (l *line) obstacle(w *work) (wait, bool) {
	if w.Pace.isBackfill() && l.runsOut(w.Pace.Backfill) >= w.Pace.Parallel {
		return wait{kind: forBackfill, on: w.Pace.Backfill}, true
	}
	if loader := l.loaderBehind(w); loader != nil {
		return wait{kind: forBackfill, on: loader.Path}, true
	}
	if l.overlapsItself(w) {
		return wait{kind: forItself}, true
	}
	if w.NotBefore.After(l.now) {
		return wait{kind: forQuiet, until: w.NotBefore}, true
	}
	if ancestor := l.blocker(w); ancestor != nil {
		return wait{kind: forAncestor, on: ancestor.Path}, true
	}
	return l.limited(w)
}

func (l *line) runsOut(backfill string) int {
	if l.out == nil {
		l.out = map[string]int{}
		for _, r := range l.Runs {
			l.out[r.Pace.Backfill]++
		}
	}
	return l.out[backfill]
}

// loaderBehind is a child that has enough of a backfill's batches to load. More would stand in the way of the next live one.
func (l *line) loaderBehind(w *work) *vertex {
	for _, child := range l.v.fires {
		if n := l.Nodes[child.Path]; w.Pace.isBackfill() && n != nil && len(n.Inbox) > w.Pace.Parallel && l.loading(n) != nil {
			return child
		}
	}
	return nil
}

func (l *line) overlapsItself(w *work) bool {
	n := l.n
	if n.Active[w.Lane] != "" || l.refresh != nil && l.refresh.ID < w.ID && w.Version == nil && !w.Detached {
		return true
	}
	// A mark is served with the next item of its lane, or after it.
	if w.Version == nil && !w.Detached && n.Held == nil && !n.Parked && slices.ContainsFunc(n.Inbox, func(item *work) bool { return item.Lane == w.Lane }) {
		return true
	}
	live := 0
	for _, id := range n.Active {
		r := l.Runs[id]
		if l.v.Stateful || n.Cursor != nil || w.FullRefresh || r.FullRefresh || r.Item == w.ID {
			return true
		}
		if !r.Pace.isBackfill() {
			live++
		}
	}
	return live >= liveLanes && !w.Detached && !w.Pace.isBackfill()
}

// blocker is the nearest ancestor with work on an overlapping partition whose root
// cause is no later than this work. Live work does not wait for a backfill.
func (l *line) blocker(w *work) *vertex {
	if w.Detached {
		return nil
	}
	since, mine := w.Since, l.v.slice(&w.Inputs)
	if w.Version != nil {
		if mark := l.n.companion(w); mark != nil {
			since = max(since, mark.Since)
		}
	}
	// Items never fold, so an unpartitioned loader gains nothing by waiting for the rest of a backfill.
	patient := w.Pace.isBackfill() && (w.Version == nil || l.v.Partitioned != nil || l.v.JoinsAll)
	busy := new(big.Int).And(&l.v.ancestors, &l.busy)
	for busy.Sign() != 0 {
		rank := busy.BitLen() - 1
		ancestor := l.graph.ranked[rank]
		precedes := func(root uint64, pace pace, theirs jobs.Partition) bool {
			return root <= since && (patient || !pace.isBackfill()) && mine.Overlaps(theirs)
		}
		if l.hasWork(ancestor, precedes) {
			return ancestor
		}
		busy.SetBit(busy, rank, 0)
	}
	return nil
}

func (p *Planner) hasWork(v *vertex, fits func(root uint64, pace pace, slice jobs.Partition) bool) bool {
	n := p.Nodes[v.Path]
	for _, id := range n.Active {
		if r := p.Runs[id]; fits(r.Root, r.Pace, v.slice(&r.Inputs)) {
			return true
		}
	}
	for w := range n.due() {
		if fits(w.Root, w.Pace, v.slice(&w.Inputs)) {
			return true
		}
	}
	// The head of an inbox speaks for the roots behind it, but not for their partitions.
	return v.Partitioned != nil && !n.Parked && n.Held == nil &&
		slices.ContainsFunc(n.Inbox, func(w *work) bool { return fits(w.Root, w.Pace, v.slice(&w.Inputs)) })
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

func (l *line) limited(w *work) (wait, bool) {
	key := l.v.limitKey(w.Args)
	if key == "" {
		return wait{}, false
	}
	limit, count := wait{kind: forLimit, on: key}, 0
	for _, r := range l.Runs {
		if r.LimitKey == key {
			count++
		}
	}
	for _, until := range l.Cooling[key] {
		if until.After(l.now) {
			count, limit.until = count+1, sooner(limit.until, until)
		}
	}
	return limit, count >= l.v.Limit.Count
}

// leaveLine frees an ended run's place in its backfill and under its limit.
func (p *Planner) leaveLine(v *vertex, r *run) {
	p.rouse(r.Pace.Backfill)
	p.rouse(r.LimitKey)
	if r.LimitKey == "" || v.Limit.Window == 0 {
		return
	}
	over := func(until time.Time) bool { return !until.After(p.now) }
	maps.DeleteFunc(p.Cooling, func(_ string, times []time.Time) bool { return over(slices.MaxFunc(times, time.Time.Compare)) })
	p.Cooling[r.LimitKey] = append(slices.DeleteFunc(p.Cooling[r.LimitKey], over), p.now.Add(v.Limit.Window))
}

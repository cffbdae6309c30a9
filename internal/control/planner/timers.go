package planner

import (
	"fmt"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/status"
	"github.com/millrace/millrace/pkg/jobs"
)

// NextWake is the next time at which Decide has work without a new event, or zero if there is none.
func (p *Planner) NextWake(mode status.Mode) time.Time {
	wake := earliest(p.nextTick(mode), p.nextMaintenance(mode))
	if mode.Start {
		for _, r := range p.Runs {
			wake = earliest(wake, r.RetryAt)
		}
		for _, at := range p.wakeAt {
			wake = earliest(wake, at)
		}
	}
	for _, v := range p.graph.withFreshness {
		wake = earliest(wake, p.expiry(v, mode))
	}
	for _, v := range p.graph.mirrors {
		wake = earliest(wake, p.nextMirrorTry(v, mode))
	}
	return wake
}

// earliest treats the zero time as never.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

func isDue(t, now time.Time) bool { return !t.IsZero() && !t.After(now) }

func (p *Planner) nextTick(mode status.Mode) time.Time {
	if !p.tickKnown || p.tickMode != mode {
		p.tick, p.tickKnown, p.tickMode = time.Time{}, true, mode
		for _, s := range p.graph.schedules {
			if mode.AllowsSchedules(s.Script) {
				p.tick = earliest(p.tick, s.times.Next(p.tickedUntil(s)))
			}
		}
	}
	return p.tick
}

func (p *Planner) tickedUntil(s *schedule) time.Time {
	if s.PausedUntil.After(p.Ticks[s.Path]) {
		return s.PausedUntil
	}
	return p.Ticks[s.Path]
}

func (p *Planner) timersDue(now time.Time, mode status.Mode) (due []events.Event) {
	if !isDue(p.NextWake(mode), now) {
		return nil
	}
	for script, at := range p.wakeAt {
		if isDue(at, now) {
			p.candidates[script] = true
		}
	}
	for _, id := range sortedKeys(p.Runs) {
		if mode.Start && isDue(p.Runs[id].RetryAt, now) {
			due = append(due, events.Event{Requeued: &events.Requeued{Run: id}})
		}
	}
	for _, path := range sortedKeys(p.graph.schedules) {
		if s := p.graph.schedules[path]; mode.AllowsSchedules(s.Script) {
			for _, at := range p.ticksDue(s, now) {
				due = append(due, events.Event{Ticked: &events.Ticked{Schedule: path, At: at.UTC()}})
			}
		}
	}
	for _, v := range p.graph.withFreshness {
		if isDue(p.expiry(v, mode), now) {
			due = append(due, events.Event{FreshnessExpired: &events.FreshnessExpired{Script: v.Path}})
		}
	}
	for _, v := range p.graph.mirrors {
		if isDue(p.nextMirrorTry(v, mode), now) {
			due = append(due, events.Event{MirrorRetried: &events.MirrorRetried{Script: v.Path}})
		}
	}
	if isDue(p.nextMaintenance(mode), now) {
		due = append(due, events.Event{MaintenanceDue: &events.MaintenanceDue{Full: now.Sub(p.Maintenance.LastFull) >= fullMaintenanceEvery}})
	}
	return due
}

// ticksDue is the last tick that has passed, or for a partitioned script the last of each period.
func (p *Planner) ticksDue(s *schedule, now time.Time) (ticks []time.Time) {
	v := p.graph.vertices[s.Script]
	for served := p.tickedUntil(s); isDue(s.times.Next(served), now) && len(ticks) < MaxPartitions; {
		end := now
		if v != nil && v.hasPeriods() {
			end = earliest(now, v.Partitioned.PeriodAt(s.times.Next(served)).To.Add(-time.Nanosecond))
		}
		served = s.latest(served, end)
		ticks = append(ticks, served)
	}
	return ticks
}

// latest is the last tick in (after, now], so that downtime costs one run. It
// looks back in doubling steps, since a year holds millions of ticks.
func (s *schedule) latest(after, now time.Time) (last time.Time) {
	for span := time.Second; last.IsZero(); span *= 2 {
		from := now.Add(-span)
		reachedStart := !from.After(after) || span > 100*365*24*time.Hour
		if reachedStart {
			from = after
		}
		for t := s.times.Next(from); !t.IsZero() && !t.After(now); t = s.times.Next(t) {
			last = t
		}
		if reachedStart {
			break
		}
	}
	return last
}

func (p *Planner) ticked(e *events.Ticked) error {
	s := p.graph.schedules[e.Schedule]
	if s == nil {
		return fmt.Errorf("schedule %s is not deployed", e.Schedule)
	}
	p.Ticks[e.Schedule], p.tickKnown = e.At, false
	v := p.graph.vertices[s.Script]
	overlaps := func(r *run) bool { return r.Schedule == e.Schedule }
	if v == nil || s.NoOverlap && slices.ContainsFunc(p.runsOf(p.Nodes[s.Script]), overlaps) {
		return nil
	}
	// Ticks that pass while the script is busy are coalesced into one run for each partition.
	for _, pending := range p.requireRun(v, "schedule "+e.Schedule, s.Args, e.At) {
		pending.Schedule, pending.ScheduledFor = e.Schedule, e.At
	}
	return nil
}

// requireRun makes a node run for the given time, whether or not an input changed.
func (p *Planner) requireRun(v *vertex, reason string, args jobs.Args, at time.Time) (pendingRuns []*work) {
	n := p.node(v.Path)
	n.Suspended = false
	n.promoteInbox()
	for _, piece := range v.splitByPartition(work{}, v.partitionsFromArgs(args, at), p.now) {
		pending := n.findPending(piece.OrderingKey, func(w *work) bool { return w.Continues == nil && (w.Reason == reason || w.isOnlyChange()) })
		if pending == nil {
			pending = p.addPending(n, work{Since: p.Position, Root: p.Position, OrderingKey: piece.OrderingKey})
		}
		pending.promote(p.Position)
		pending.Reason, pending.Args, pending.NotBefore = reason, args, time.Time{}
		addPartitions(&pending.Inputs, piece.Partitions)
		pendingRuns = append(pendingRuns, pending)
	}
	p.markDirty(v.Path)
	return pendingRuns
}

// firstExpiryPause is the wait before a node that stays stale is tried again. It doubles, up to the freshness itself.
const firstExpiryPause = time.Minute

// longAgo is due at any time, and is not the zero time, which means never.
var longAgo = time.Unix(1, 0)

// expiry is when a node should run for freshness, or zero while it should not.
func (p *Planner) expiry(v *vertex, mode status.Mode) time.Time {
	n := p.Nodes[v.Path]
	if n == nil {
		n = &node{}
	}
	neverRan := func(producer *vertex) bool {
		return p.Nodes[producer.Path] == nil || p.Nodes[producer.Path].RanHash == ""
	}
	switch {
	case !mode.AllowsSchedules(v.Path) || n.BlockedBy != nil || p.hasLiveWork(v):
		return time.Time{}
	case n.Expiries > 0:
		return n.Expired.Add(min(v.Freshness, firstExpiryPause<<min(n.Expiries-1, 20)))
	case n.RanHash != "":
		return n.Succeeded.Add(v.Freshness)
	case slices.ContainsFunc(v.producers, neverRan):
		return time.Time{}
	}
	return longAgo
}

func (p *Planner) hasLiveWork(v *vertex) bool {
	return p.Nodes[v.Path] != nil && p.hasWork(v, func(_ uint64, b backfill, _ jobs.Partition) bool { return !b.isSet() })
}

func (p *Planner) freshnessExpired(e *events.FreshnessExpired) error {
	v := p.graph.vertices[e.Script]
	if v == nil {
		return notDeployed(e.Script)
	}
	n := p.node(v.Path)
	n.Expiries, n.Expired = n.Expiries+1, p.now
	p.requireRun(v, fmt.Sprintf("stale: no success within %s", v.Freshness), p.Plan.DefaultArgs(v.Path), p.now)
	return nil
}

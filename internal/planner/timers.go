package planner

import (
	"fmt"
	"slices"
	"time"

	"github.com/millrace/millrace/pkg/jobs"
)

// Wake is the next time at which Decide has work without a new event, or zero if there is none.
func (p *Planner) Wake(mode Mode) time.Time {
	if p.wakeKnown && p.wakeMode == mode {
		return p.wake
	}
	p.wake, p.wakeKnown, p.wakeMode = time.Time{}, true, mode
	consider := func(t time.Time) {
		if !t.IsZero() && (p.wake.IsZero() || t.Before(p.wake)) {
			p.wake = t
		}
	}
	if mode.Start {
		for _, r := range p.Runs {
			consider(r.RetryAt)
		}
	}
	for _, s := range p.graph.schedules {
		if mode.ticks(s) {
			consider(s.times.Next(p.servedUntil(s)))
		}
	}
	return p.wake
}

func (p *Planner) servedUntil(s *schedule) time.Time {
	if s.PausedUntil.After(p.Ticks[s.Path]) {
		return s.PausedUntil
	}
	return p.Ticks[s.Path]
}

func (p *Planner) timersDue(now time.Time, mode Mode) (due []jobs.Event) {
	p.wakeKnown = false
	for _, id := range sortedKeys(p.Runs) {
		if at := p.Runs[id].RetryAt; mode.Start && !at.IsZero() && !at.After(now) {
			due = append(due, jobs.Event{Requeued: &jobs.Requeued{Run: id}})
		}
	}
	for _, path := range sortedKeys(p.graph.schedules) {
		s := p.graph.schedules[path]
		if at := s.latest(p.servedUntil(s), now); mode.ticks(s) && !at.IsZero() {
			due = append(due, jobs.Event{Ticked: &jobs.Ticked{Schedule: path, At: at.UTC()}})
		}
	}
	return due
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

func (p *Planner) ticked(e *jobs.Ticked) error {
	s := p.graph.schedules[e.Schedule]
	if s == nil {
		return fmt.Errorf("schedule %s is not deployed", e.Schedule)
	}
	p.Ticks[e.Schedule], p.wakeKnown = e.At, false
	if p.graph.vertices[s.Script] == nil {
		return nil
	}
	n := p.node(s.Script)
	n.Parked = false
	// Ticks that pass while the script is busy fold into one run.
	i := slices.IndexFunc(n.Marks, func(w *work) bool { return w.Revives == nil && (w.Schedule == e.Schedule || w.onlyChange()) })
	if i < 0 {
		i, n.Marks = len(n.Marks), append(n.Marks, &work{Since: p.Position, Root: p.Position})
	}
	mark := n.Marks[i]
	mark.Must, mark.Args, mark.Schedule, mark.ScheduledFor = "schedule "+e.Schedule, s.Args, e.Schedule, e.At
	p.touch(s.Script)
	return nil
}

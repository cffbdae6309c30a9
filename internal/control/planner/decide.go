package planner

import (
	"cmp"
	"fmt"
	"hash/fnv"
	"math"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/status"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
)

// maxLosses is how many attempts in a row may lose their worker before the run fails.
const maxLosses = 5

// Decide applies every decision that is due at the given time, and returns them for the log.
func (p *Planner) Decide(now time.Time, mode status.Mode) ([]events.Event, error) {
	var made []events.Event
	var refusal error
	decide := func(e events.Event) {
		if err := p.Apply(now, e); err != nil {
			refusal = fmt.Errorf("the planner refused its own decision: %w", err)
		}
		made = append(made, e)
	}
	for _, id := range sortedKeys(p.undecided) {
		if e, ok := p.afterAttempt(p.Runs[id], now, mode); ok {
			decide(e)
		}
	}
	for _, e := range p.timersDue(now, mode) {
		decide(e)
	}
	for mode.Start && len(p.candidates) > 0 && refusal == nil {
		for _, v := range p.takeCandidates() {
			if e, ok := p.next(v, now); ok {
				decide(e)
			}
		}
	}
	return made, refusal
}

// takeCandidates puts ancestors first, so that a skip unblocks their descendants in the same pass. Loaders of
// a backfill's batches come before all, or the extractor would use up the backfill's parallel runs.
func (p *Planner) takeCandidates() []*vertex {
	taken := make([]*vertex, 0, len(p.candidates))
	for script := range p.candidates {
		taken = append(taken, p.graph.vertices[script])
	}
	p.candidates = set{}
	place := func(v *vertex) int {
		if n := p.Nodes[v.Path]; n != nil && n.nextItem() != nil && n.nextItem().Backfill.isSet() {
			return -1 - v.rank
		}
		return v.rank
	}
	slices.SortFunc(taken, func(a, b *vertex) int { return place(a) - place(b) })
	return taken
}

// afterAttempt decides whether a run whose attempt has ended is retried, or ends.
func (p *Planner) afterAttempt(r *run, now time.Time, mode status.Mode) (events.Event, bool) {
	settle := func(status jobs.Status) (events.Event, bool) {
		return events.Event{RunEnded: &events.RunEnded{Run: r.ID, Status: status}}, true
	}
	switch {
	case r.Ended == endedSucceeded:
		return settle(jobs.StatusSucceeded)
	case r.Cancelling:
		return settle(jobs.StatusCancelled)
	case r.Ended == endedSplit, r.Ended == endedLost && r.Losses < maxLosses:
		return events.Event{Requeued: &events.Requeued{Run: r.ID}}, mode.Start
	case r.Ended == endedFailed && r.Retry != nil && r.Failures <= r.Retry.Count && !r.Failure.Permanent:
		return events.Event{RetryScheduled: &events.RetryScheduled{Run: r.ID, Until: now.Add(backoff(*r.Retry, r.Failures, r.attempt()))}}, true
	}
	return settle(jobs.StatusFailed)
}

// backoff is the wait after the given number of failures. Jitter adds up to a
// fifth; it comes from the attempt's name, so that a simulation repeats.
func backoff(retry assets.Retry, failures int, attempt jobs.Attempt) time.Duration {
	hash := fnv.New32a()
	_, _ = hash.Write([]byte(attempt.String()))
	jitter := 1 + float64(hash.Sum32()%1000)/5000
	wait := float64(retry.Delay) * math.Pow(retry.Backoff, float64(failures-1)) * jitter
	if retry.Delay == 0 {
		return 0
	}
	return time.Duration(min(wait, float64(max(retry.Max, retry.Delay))))
}

// next queues or skips the first piece of a node's work that waits for nothing.
func (p *Planner) next(v *vertex, now time.Time) (events.Event, bool) {
	delete(p.wakeAt, v.Path)
	n := p.Nodes[v.Path]
	if n == nil {
		return events.Event{}, false
	}
	admit := p.admissionFor(v, now)
	// Work that waits for an ancestor also holds back later work with its ordering key.
	stalled := map[string]bool{}
	for w := range n.inOrder() {
		if stalled[w.OrderingKey] && !w.Independent {
			continue
		}
		if wait, waits := admit.waitOf(w); waits {
			if p.await(v.Path, wait); wait.kind == forAncestor {
				stalled[w.OrderingKey] = true
			}
			continue
		}
		id := p.runID(p.RunCount + 1)
		if skip := p.skipReason(v, n, w); skip.Reason != "" {
			skip.Run, skip.Script, skip.Work = id, v.Path, w.ID
			return events.Event{Skipped: &skip}, true
		}
		reason := p.runReason(v, n, w)
		if w.Continues != nil {
			id, reason = w.Continues.ID, cmp.Or(w.Reason, "retried by hand")
		}
		if w.Call != nil {
			reason = w.Reason
		}
		return events.Event{Queued: &events.Queued{Run: id, Script: v.Path, Work: w.ID, Reason: reason}}, true
	}
	return events.Event{}, false
}

package planner

import (
	"fmt"
	"hash/fnv"
	"math"
	"math/big"
	"slices"
	"strings"
	"time"

	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
)

// maxLosses is how many attempts in a row may be lost before the job is blamed.
const maxLosses = 5

// Mode says what the planner may decide. Ended attempts are always settled.
type Mode struct {
	// Start allows runs and attempts to begin.
	Start bool
	// Schedules allows cron ticks, for the scripts whose paths start with Prefix.
	Schedules bool
	Prefix    string
}

func (m Mode) ticks(s *schedule) bool { return m.Schedules && strings.HasPrefix(s.Script, m.Prefix) }

// Decide applies every decision that is due at the given time, and returns them for the log.
func (p *Planner) Decide(now time.Time, mode Mode) ([]jobs.Event, error) {
	var made []jobs.Event
	var refusal error
	decide := func(e jobs.Event) {
		if err := p.Apply(now, e); err != nil {
			refusal = fmt.Errorf("the planner refused its own decision: %w", err)
		}
		made = append(made, e)
	}
	for _, id := range sortedKeys(p.undecided) {
		if e, ok := p.verdict(p.Runs[id], now, mode); ok {
			decide(e)
		}
	}
	if wake := p.Wake(mode); !wake.IsZero() && !wake.After(now) {
		for _, e := range p.timersDue(now, mode) {
			decide(e)
		}
	}
	for mode.Start && len(p.candidates) > 0 && refusal == nil {
		for _, v := range p.takeCandidates() {
			if e, ok := p.next(v); ok {
				decide(e)
			}
		}
	}
	return made, refusal
}

// takeCandidates gives ancestors first, so that a skip releases its descendants in the same pass.
func (p *Planner) takeCandidates() []*vertex {
	taken := make([]*vertex, 0, len(p.candidates))
	for script := range p.candidates {
		taken = append(taken, p.graph.vertices[script])
	}
	p.candidates = set{}
	slices.SortFunc(taken, func(a, b *vertex) int { return a.rank - b.rank })
	return taken
}

// verdict says what follows an ended attempt.
func (p *Planner) verdict(r *run, now time.Time, mode Mode) (jobs.Event, bool) {
	settle := func(status jobs.Status) (jobs.Event, bool) {
		return jobs.Event{Settled: &jobs.Settled{Run: r.ID, Status: status}}, true
	}
	switch {
	case r.Ended == endedWell:
		return settle(jobs.StatusSucceeded)
	case r.Cancelling:
		return settle(jobs.StatusCancelled)
	case r.Ended == endedLost && r.Losses < maxLosses:
		return jobs.Event{Requeued: &jobs.Requeued{Run: r.ID}}, mode.Start
	case r.Ended == endedBadly && r.Retry != nil && r.Failures <= r.Retry.Count && !r.Failure.Permanent:
		return jobs.Event{Deferred: &jobs.Deferred{Run: r.ID, Until: now.Add(backoff(*r.Retry, r.Failures, r.attempt()))}}, true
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

// next decides about a node's next piece of work, if its turn has come.
func (p *Planner) next(v *vertex) (jobs.Event, bool) {
	n := p.Nodes[v.Path]
	if n == nil || n.Active != "" || n.Parked {
		return jobs.Event{}, false
	}
	item, mark := n.next()
	if item == nil && mark == nil {
		return jobs.Event{}, false
	}
	if blocker := p.blocker(v, dueSince(item, mark)); blocker != nil {
		if p.waiters[blocker.Path] == nil {
			p.waiters[blocker.Path] = set{}
		}
		p.waiters[blocker.Path].add(v.Path)
		return jobs.Event{}, false
	}
	id := p.runID(p.RunCount + 1)
	w := item
	if w == nil {
		w = mark
		if reason, culprit := p.whyNot(v, n, mark); reason != "" {
			return jobs.Event{Skipped: &jobs.Skipped{Run: id, Script: v.Path, Reason: reason, Blame: culprit}}, true
		}
	}
	reason := p.why(v, n, w)
	if w.Revives != nil {
		id, reason = w.Revives.ID, "retried by hand"
	}
	return jobs.Event{Queued: &jobs.Queued{Run: id, Script: v.Path, Reason: reason}}, true
}

// next is the work that one run would serve: an inbox item, a mark, or both,
// since a run that loads an item also sees every changed table.
func (n *node) next() (item, mark *work) {
	item = n.nextItem()
	if len(n.Marks) > 0 {
		mark = n.Marks[0]
	}
	if item != nil && mark != nil && (mark.Revives != nil || mark.Schedule != "") {
		mark = nil
	}
	return item, mark
}

func dueSince(item, mark *work) (since uint64) {
	for _, w := range []*work{item, mark} {
		if w != nil {
			since = max(since, w.Since)
		}
	}
	return since
}

// blocker is the nearest ancestor with work whose root cause is at or before since.
func (p *Planner) blocker(v *vertex, since uint64) *vertex {
	busy := new(big.Int).And(&v.ancestors, &p.busy)
	for busy.Sign() != 0 {
		rank := busy.BitLen() - 1
		ancestor := p.graph.ranked[rank]
		if root, _ := p.earliestRoot(ancestor.Path); root <= since {
			return ancestor
		}
		busy.SetBit(busy, rank, 0)
	}
	return nil
}

// whyNot is the reason to skip a mark, if there is one, and the failed script behind it.
func (p *Planner) whyNot(v *vertex, n *node, mark *work) (reason, culprit string) {
	if n.Held != nil {
		return fmt.Sprintf("held behind run %s, which failed: retry or skip it", n.Held.ID), v.Path
	}
	if mark.Must != "" || mark.Trigger != nil {
		return "", ""
	}
	req := p.Requests[mark.Owner]
	for _, parent := range v.parents {
		if culprit := req.Blame[parent.Path]; culprit != "" {
			return fmt.Sprintf("upstream %s failed", culprit), culprit
		}
	}
	for _, input := range v.Triggers {
		if req.Absent[input] {
			return fmt.Sprintf("%s does not exist yet", input), ""
		}
	}
	if p.why(v, n, mark) == "" {
		return "no input changed", ""
	}
	return "", ""
}

// why is the reason to run, or empty if there is none.
func (p *Planner) why(v *vertex, n *node, w *work) string {
	switch {
	case w.Version != nil:
		return fmt.Sprintf("%s landed", w.Version.Asset)
	case w.Must != "":
		return w.Must
	case w.Trigger != nil:
		return fmt.Sprintf("%s changed", w.Trigger.Asset)
	case w.Force:
		return "forced"
	case w.Given:
		return "it was given arguments"
	case n.RanHash == "":
		return "it has not succeeded before"
	case n.RanHash != v.Hash:
		return "its script changed"
	case n.Owed != nil:
		return "an input changed after its last success"
	}
	for _, output := range v.Writes {
		if output.Kind == assets.Lake && p.Requests[w.Owner].Absent[output] {
			return fmt.Sprintf("%s is missing", output)
		}
	}
	return ""
}

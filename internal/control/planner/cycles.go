package planner

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/protocol/events"
)

// A script that writes to a storage with a client of its own looks like another program, and so can start itself for ever. All that shows is
// the time: each new object was written during a run that the one before had caused. A busy sender looks the same at first. So from
// suspectedRounds on, the script waits for long enough that a steady sender's next object would come, and any that does clears it.
const (
	suspectedRounds = 3
	cycleRounds     = 5
	longestHold     = time.Hour
	// stepsKept and spansKept bound the state.
	stepsKept, spansKept = 8, 64
)

// arrivals is what is remembered of the outside objects that one version of a script was given.
type arrivals struct {
	Hash string `json:"hash"`
	// Steps has an entry for each change of the chain, and Last is the log position of the latest arrival.
	Steps     []step    `json:"steps"`
	Last      uint64    `json:"last"`
	HeldUntil time.Time `json:"held_until,omitzero"`
	// At is when the latest was written, and Gap the longest time between two since the chain began.
	At  time.Time     `json:"at,omitzero"`
	Gap time.Duration `json:"gap,omitempty"`
}

// step gives the scripts that seem to have started each other, up to the arrivals from a log position on.
type step struct {
	Position uint64   `json:"position"`
	Chain    []string `json:"chain"`
}

// span is a time in which a script ran because of an outside object. The script is the last of its chain.
type span struct {
	From  time.Time `json:"from"`
	To    time.Time `json:"to"`
	Chain []string  `json:"chain"`
}

func (s span) holds(at time.Time) bool {
	// A bucket may keep only whole seconds.
	if at.Nanosecond() == 0 {
		s.From = s.From.Truncate(time.Second)
	}
	return !at.Before(s.From) && !at.After(s.To)
}

func rounds(chain []string, script string) (count int) {
	for _, member := range chain {
		if member == script {
			count++
		}
	}
	return count
}

// arrivalsAt is nil if the script has had none since it was last edited.
func (p *Planner) arrivalsAt(v *vertex) *arrivals {
	if v == nil || p.Arrivals[v.Path] == nil || p.Arrivals[v.Path].Hash != v.Hash {
		return nil
	}
	return p.Arrivals[v.Path]
}

// spanOf has no chain unless an outside object led to the run, and its script can write unseen.
func (p *Planner) spanOf(r *run) span {
	s, v := span{From: r.StartedAt, To: p.now}, p.graph.vertices[r.Script]
	if v == nil || v.Managed || r.Trigger == nil || r.StartedAt.IsZero() {
		return s
	}
	for _, script := range sortedKeys(p.Arrivals) {
		follower := p.graph.vertices[script]
		a := p.arrivalsAt(follower)
		if a == nil || r.Root > a.Last || follower != v && v.ancestors.Bit(follower.rank) == 0 {
			continue
		}
		var chain []string
		for _, step := range a.Steps {
			if step.Position <= r.Root {
				chain = step.Chain
			}
		}
		if chain != nil && follower != v {
			chain = append(slices.Clip(chain), v.Path)
		}
		if len(chain) > len(s.Chain) {
			s.Chain = chain
		}
	}
	return s
}

// noteSpan remembers an ended run. Those that follow each other closely share a span, so that a full inbox pushes out no other.
func (p *Planner) noteSpan(r *run) {
	s := p.spanOf(r)
	if s.Chain == nil {
		return
	}
	if i := slices.IndexFunc(p.Spans, func(old span) bool { return slices.Equal(old.Chain, s.Chain) && s.From.Sub(old.To) < time.Second }); i >= 0 {
		s.From = earliest(s.From, p.Spans[i].From)
		p.Spans = slices.Delete(p.Spans, i, i+1)
	}
	p.Spans = append(p.Spans[max(0, len(p.Spans)+1-spansKept):], s)
}

// traceArrival works out what may have written a script's new objects, and holds or blocks the script if that is itself.
func (p *Planner) traceArrival(v *vertex, changes []events.ObjectChange) {
	spans := slices.Clone(p.Spans)
	for _, id := range sortedKeys(p.Runs) {
		if s := p.spanOf(p.Runs[id]); s.Chain != nil {
			spans = append(spans, s)
		}
	}
	// One object that the script cannot have caused shows that there is a sender.
	var cause *span
	var written time.Time
	for _, change := range changes {
		if change.Deleted || change.Returned {
			continue
		} else if change.At.After(written) {
			written = change.At
		}
		var likeliest span
		for _, s := range spans {
			if s.holds(change.At) && (likeliest.Chain == nil || rounds(s.Chain, v.Path) >= rounds(likeliest.Chain, v.Path)) {
				likeliest = s
			}
		}
		count := rounds(likeliest.Chain, v.Path)
		if cause == nil || count == 0 || count > rounds(cause.Chain, v.Path) {
			cause = &likeliest
		}
		if count == 0 {
			break
		}
	}
	if cause != nil {
		p.addStep(v, *cause, written)
	}
	if n := p.node(v.Path); p.cycleOf(v) != "" {
		n.Suspended = true
	}
}

func (p *Planner) addStep(v *vertex, cause span, written time.Time) {
	maps.DeleteFunc(p.Arrivals, func(script string, _ *arrivals) bool { return p.arrivalsAt(p.graph.vertices[script]) == nil })
	if ensureMap(&p.Arrivals); p.Arrivals[v.Path] == nil {
		p.Arrivals[v.Path] = &arrivals{Hash: v.Hash}
	}
	a, chain := p.Arrivals[v.Path], append(slices.Clip(cause.Chain), v.Path)
	var before []string
	if len(a.Steps) > 0 {
		before = a.Steps[len(a.Steps)-1].Chain
	}
	// What an earlier round wrote may be found late.
	if count := rounds(chain, v.Path); count > 1 && count < rounds(before, v.Path) || count > cycleRounds && rounds(before, v.Path) == cycleRounds {
		chain = before
	}
	if rounds(chain, v.Path) == 1 && before != nil {
		// There is a sender, so the objects that still wait were not the script's own either.
		a.Steps = []step{{a.Steps[0].Position, chain}}
	} else if !slices.Equal(chain, before) {
		a.Steps = append(a.Steps[max(0, len(a.Steps)+1-stepsKept):], step{p.Position, chain})
	}
	if before == nil || rounds(chain, v.Path) == 1 {
		a.Gap = 0
	} else {
		a.Gap = max(a.Gap, written.Sub(a.At))
	}
	if a.At, a.Last, a.HeldUntil = written, p.Position, (time.Time{}); rounds(chain, v.Path) >= suspectedRounds {
		a.HeldUntil = p.now.Add(max(min(4*cause.To.Sub(cause.From), longestHold), 2*a.Gap))
	}
}

// cycleOf describes the cycle that blocks a script's waiting work, if one does.
func (p *Planner) cycleOf(v *vertex) string {
	a, n := p.arrivalsAt(v), p.Nodes[v.Path]
	if a == nil || n == nil || len(n.Inbox)+len(n.PendingRuns) == 0 {
		return ""
	}
	chain := a.Steps[len(a.Steps)-1].Chain
	if rounds(chain, v.Path) < cycleRounds {
		return ""
	}
	start := len(chain) - 2
	for chain[start] != v.Path {
		start--
	}
	return fmt.Sprintf("it starts itself in a cycle, %s: %d times in a row, its new objects were written while %s ran; write them to a key that it does not follow",
		strings.Join(chain[start:], " -> "), cycleRounds-1, chain[len(chain)-2])
}

// Cycles says, for each script that is blocked because it starts itself, how it does.
func (p *Planner) Cycles() map[string]string {
	cycles := map[string]string{}
	for script := range p.Arrivals {
		if v := p.graph.vertices[script]; v != nil && p.cycleOf(v) != "" {
			cycles[script] = p.cycleOf(v)
		}
	}
	return cycles
}

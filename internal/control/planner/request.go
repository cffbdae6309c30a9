package planner

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
)

const handedOn = "its input was handed to a later run"

// closedRequestsKept need only cover the time until history knows a request.
const closedRequestsKept = 256

func (p *Planner) requested(e *events.Requested) error {
	if p.knows(e.ID) {
		return nil
	}
	for _, n := range e.Nodes {
		if p.graph.vertices[n.Script] == nil {
			return notDeployed(n.Script)
		}
		if err := cmp.Or(p.checkChild(e, n), p.checkReplay(n)); err != nil {
			return err
		}
	}
	req := p.open(e.ID)
	req.Bounded = e.Bounded
	for _, asset := range e.Absent {
		req.Absent[asset] = true
	}
	if e.Adopt {
		p.adopt(e.ID)
	}
	for _, wanted := range e.Nodes {
		req.Args[wanted.Script] = wanted.Args
		switch v := p.graph.vertices[wanted.Script]; {
		case e.Parent != "":
			p.spawn(e, v, wanted)
		case e.Parallel > 0:
			p.backfill(e, v, wanted)
		case wanted.Replay != nil:
			p.replay(e, v, wanted.Replay)
		default:
			p.ask(e, v, wanted)
		}
	}
	return nil
}

func notDeployed(script string) error {
	return fmt.Errorf("%s is not in the current deployment", script)
}

func (p *Planner) knows(id string) bool {
	return p.Requests[id] != nil || slices.Contains(p.Closed, id)
}

func (p *Planner) open(id string) *request {
	req := &request{Args: map[string]jobs.Args{}, Absent: map[assets.Asset]bool{}}
	p.Requests[id] = req
	p.references[id] = 0
	p.effects.Opened = append(p.effects.Opened, id)
	return req
}

// ask marks one requested node. It also gives a held item another try: whoever
// runs the pipeline again expects to see the item load, or fail once more.
func (p *Planner) ask(e *events.Requested, v *vertex, wanted events.RequestedNode) {
	n := p.node(v.Path)
	p.takeInbox(e, n)
	if v.JoinsAll {
		p.noteAbsent(v, p.Requests[e.ID].Absent)
		p.rejoin(v, []string{e.ID})
	}
	// A node that a run was seen to feed has a producer, although inference found none.
	if wanted.Root && !wanted.HasArgs && slices.ContainsFunc(v.feeders, func(feeder *vertex) bool { return asks(e, feeder.Path) }) {
		wanted.Root = false
	}
	causes := wanted.Partitions
	if len(causes) == 0 {
		causes = byTheClock(p.now)
	}
	if v.hasPeriods() && (!wanted.Root || e.FullRefresh) {
		causes = v.partitions(causes, p.now, 0)
	}
	for i, piece := range v.spread(work{}, causes, p.now) {
		mark := n.findMark(piece.Lane, (*work).onlyChange)
		if mark == nil {
			mark = p.addMark(n, work{Root: p.Position, Lane: piece.Lane})
		}
		mark.Since, mark.Owner, mark.Pace, mark.NotBefore = p.Position, e.ID, pace{}, time.Time{}
		mark.Args, mark.Force, mark.FullRefresh, mark.Stale = wanted.Args, e.Force, e.FullRefresh && i == 0, wanted.Stale[piece.Partition]
		if mark.Given = wanted.HasArgs; wanted.Root {
			mark.Must = "requested"
		}
		// A node that only follows passes on the partitions of what it follows.
		if wanted.Root || v.Partitioned != nil || len(wanted.Partitions) > 0 {
			addSlices(&mark.Inputs, piece.Partitions)
		}
		p.join(&mark.Requests, e.ID)
	}
	for _, mark := range n.Marks {
		if mark.onlyChange() && !mark.Pace.isBackfill() {
			mark.NotBefore = time.Time{}
			p.join(&mark.Requests, e.ID)
		}
	}
	p.touch(v.Path)
}

func asks(e *events.Requested, script string) bool {
	return slices.ContainsFunc(e.Nodes, func(n events.RequestedNode) bool { return n.Script == script })
}

// takeInbox makes a request wait for all of a node's items, the held one included.
func (p *Planner) takeInbox(e *events.Requested, n *node) {
	p.release(n, handedOn)
	n.Parked = false
	n.hastenInbox()
	for _, item := range n.Inbox {
		item.NotBefore = time.Time{}
		item.Force = item.Force || item.FullRefresh && e.FullRefresh && e.Force
		p.join(&item.Requests, e.ID)
	}
	if r := p.loading(n); r != nil {
		p.joinRun(r, e.ID)
	}
}

// adopt moves all unfinished work to one request.
func (p *Planner) adopt(id string) {
	only := []string{id}
	for _, script := range sortedKeys(p.Nodes) {
		n := p.Nodes[script]
		for _, r := range p.runsOf(n) {
			p.assign(&r.Requests, only)
			p.record(&r.Run)
		}
		if n.Parked || p.graph.vertices[script] == nil {
			continue
		}
		// A root's arguments may be an acknowledged upload, so such a mark is kept.
		p.disown(n, func(w *work) bool { return w.Owner != "" && w.Revives == nil && (w.Must == "" || !w.Given) })
		for _, w := range n.waiting() {
			if w.Version == nil || n.Held == nil {
				p.assign(&w.Requests, only)
			}
		}
		p.touch(script)
	}
}

// disown withdraws what a request wanted of the chosen marks. Changed inputs stay due.
func (p *Planner) disown(n *node, chosen func(*work) bool) {
	n.Marks = slices.DeleteFunc(n.Marks, func(w *work) bool {
		if !chosen(w) {
			return false
		}
		if w.Trigger == nil {
			p.assign(&w.Requests, nil)
			return true
		}
		*w = w.bareChange()
		return false
	})
}

func (p *Planner) retain(requests []string) {
	for _, id := range requests {
		p.references[id]++
	}
}

// assign sets which requests wait for a piece of work.
func (p *Planner) assign(field *[]string, requests []string) {
	p.retain(requests)
	for _, id := range *field {
		p.references[id]--
	}
	*field = requests
}

func (p *Planner) join(field *[]string, requests ...string) {
	joined := slices.Clip(*field)
	for _, id := range requests {
		if !slices.Contains(joined, id) {
			joined = append(joined, id)
		}
	}
	p.assign(field, joined)
}

func (p *Planner) joinRun(r *run, id string) {
	p.join(&r.Requests, id)
	p.record(&r.Run)
}

func (p *Planner) leave(field *[]string, id string) {
	p.assign(field, slices.DeleteFunc(slices.Clone(*field), func(other string) bool { return other == id }))
}

func (p *Planner) closeIdleRequests() {
	var idle []string
	for id, count := range p.references {
		if count == 0 {
			idle = append(idle, id)
		}
	}
	slices.Sort(idle)
	for _, id := range idle {
		delete(p.references, id)
		delete(p.Requests, id)
	}
	p.Closed = append(p.Closed, idle...)
	p.Closed = p.Closed[max(0, len(p.Closed)-closedRequestsKept):]
}

// blame notes, for the requests that wait for a node, that it did not deliver.
func (p *Planner) blame(requests []string, script, culprit string) {
	for _, id := range requests {
		req := p.Requests[id]
		fill(&req.Blame)
		req.Blame[script] = culprit
	}
}

// names reports whether one of the requests asked for the script by name.
func (p *Planner) names(requests []string, script string) bool {
	return slices.ContainsFunc(requests, func(id string) bool {
		_, requested := p.Requests[id].Args[script]
		return requested
	})
}

// reaches reports whether a change made for these requests may start the script.
func (p *Planner) reaches(requests []string, script string) bool {
	return len(requests) == 0 || p.names(requests, script) || slices.ContainsFunc(requests, func(id string) bool { return !p.Requests[id].Bounded })
}

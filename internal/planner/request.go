package planner

import (
	"fmt"
	"slices"

	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
)

const handedOn = "its input was handed to a later run"

// closedRequestsKept need only cover the time until history knows a request.
const closedRequestsKept = 256

func (p *Planner) requested(e *jobs.Requested) error {
	if p.knows(e.ID) {
		return nil
	}
	for _, n := range e.Nodes {
		if p.graph.vertices[n.Script] == nil {
			return notDeployed(n.Script)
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
		p.ask(e, wanted)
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
func (p *Planner) ask(e *jobs.Requested, wanted jobs.RequestedNode) {
	n := p.node(wanted.Script)
	p.release(n, handedOn)
	n.Parked = false
	for _, item := range n.Inbox {
		p.join(&item.Requests, e.ID)
	}
	if n.Active != "" && p.Runs[n.Active].Version != nil {
		p.joinRun(p.Runs[n.Active], e.ID)
	}
	i := slices.IndexFunc(n.Marks, (*work).onlyChange)
	if i < 0 {
		i, n.Marks = len(n.Marks), append(n.Marks, &work{Root: p.Position})
	}
	mark := n.Marks[i]
	mark.Since, mark.Owner, mark.Args, mark.Force = p.Position, e.ID, wanted.Args, e.Force
	if mark.Given = wanted.Given; wanted.Root {
		mark.Must = "requested"
	}
	p.join(&mark.Requests, e.ID)
	p.touch(wanted.Script)
}

// onlyChange reports whether the mark stands for changed inputs and nothing else.
func (w *work) onlyChange() bool { return w.Owner == "" && w.Must == "" }

// adopt moves all unfinished work to one request.
func (p *Planner) adopt(id string) {
	only := []string{id}
	for _, script := range sortedKeys(p.Nodes) {
		n := p.Nodes[script]
		if n.Active != "" {
			r := p.Runs[n.Active]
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
		*w = work{Since: w.Since, Root: w.Root, Requests: w.Requests, Inputs: jobs.Inputs{Trigger: w.Trigger}}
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

// reaches reports whether a change made for these requests may start the script.
func (p *Planner) reaches(requests []string, script string) bool {
	return len(requests) == 0 || slices.ContainsFunc(requests, func(id string) bool {
		_, requested := p.Requests[id].Args[script]
		return requested || !p.Requests[id].Bounded
	})
}

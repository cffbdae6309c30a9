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

const handedOverNote = "its input was handed to a later run"

// closedRequestsKept need only cover the moments until a request is in the run history.
const closedRequestsKept = 256

func (p *Planner) requested(e *events.Requested) error {
	if p.isKnownRequest(e.ID) {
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
	req := p.openRequest(e.ID)
	req.Bounded = e.Bounded
	for _, asset := range e.Absent {
		req.Absent[asset] = true
	}
	if e.FullRefresh {
		p.recallFeeders()
	}
	if e.Adopt {
		p.adopt(e.ID)
	}
	for _, wanted := range e.Nodes {
		req.Args[wanted.Script] = wanted.Args
		switch v := p.graph.vertices[wanted.Script]; {
		case e.Parent != "":
			p.startChild(e, v, wanted)
		case e.Parallel > 0:
			p.startBackfill(e, v, wanted)
		case wanted.Replay != nil && wanted.Root:
			p.refreshFromLatest(e, v, wanted)
		case wanted.Replay != nil:
			p.replay(e, v, wanted.Replay)
		default:
			p.requestNode(e, v, wanted)
		}
	}
	return nil
}

func notDeployed(script string) error {
	return fmt.Errorf("%s is not in the current deployment", script)
}

func (p *Planner) isKnownRequest(id string) bool {
	return p.Requests[id] != nil || slices.Contains(p.Closed, id)
}

func (p *Planner) openRequest(id string) *request {
	req := &request{Args: map[string]jobs.Args{}, Absent: map[assets.Asset]bool{}}
	p.Requests[id] = req
	p.references[id] = 0
	p.effects.Opened = append(p.effects.Opened, id)
	return req
}

// requestNode adds a pending run for one node of a request. It also retries an item that blocks the inbox:
// whoever runs the pipeline again expects to see the item load, or fail once more.
func (p *Planner) requestNode(e *events.Requested, v *vertex, wanted events.RequestedNode) {
	n := p.node(v.Path)
	p.assignOutsideChanges(v, n, wanted.Partitions)
	p.awaitInbox(e, n)
	refreshes := e.FullRefresh && p.requestRefresh(e, v)
	if v.JoinsAll {
		p.noteAbsent(v, p.Requests[e.ID].Absent)
		p.resumeAwaiting(v, []string{e.ID})
	}
	// A node with a learned edge into it is no root, although inference found no producer.
	if wanted.Root && !wanted.HasArgs && slices.ContainsFunc(v.producers, func(producer *vertex) bool { return requestsScript(e, producer.Path) }) {
		wanted.Root = false
	}
	causes := wanted.Partitions
	if len(causes) == 0 {
		causes = partitionsAt(p.now)
	}
	if v.hasPeriods() && (!wanted.Root || e.FullRefresh) {
		causes = v.partitions(causes, p.now, 0)
	}
	for i, piece := range v.splitByPartition(work{}, causes, p.now) {
		pending := n.findPending(piece.OrderingKey, (*work).isOnlyChange)
		if pending == nil {
			pending = p.addPending(n, work{Root: p.Position, OrderingKey: piece.OrderingKey})
		}
		pending.Since, pending.Owner, pending.Backfill, pending.NotBefore = p.Position, e.ID, backfill{}, time.Time{}
		pending.Args, pending.Force, pending.FullRefresh, pending.Stale = wanted.Args, e.Force, refreshes && i == 0, wanted.Stale[piece.OrderingKey]
		pending.BeforeInbox = pending.FullRefresh && p.readsAllThatWaits(v, n)
		if pending.HasArgs = wanted.HasArgs; wanted.Root {
			pending.Reason = "requested"
		}
		// An unpartitioned node that is no root gets its partitions from the changes that reach it.
		if wanted.Root || v.Partitioned != nil || len(wanted.Partitions) > 0 {
			addPartitions(&pending.Inputs, piece.Partitions)
		}
		p.addRequests(&pending.Requests, e.ID)
	}
	for _, pending := range n.PendingRuns {
		if pending.isOnlyChange() && !pending.Backfill.isSet() {
			// A partition that late rows made due waits for what the request changes upstream, so that it runs once.
			if pending.NotBefore = (time.Time{}); len(v.Scans) > 0 {
				pending.Since = p.Position
			}
			p.addRequests(&pending.Requests, e.ID)
		}
	}
	p.markDirty(v.Path)
}

func requestsScript(e *events.Requested, script string) bool {
	return slices.ContainsFunc(e.Nodes, func(n events.RequestedNode) bool { return n.Script == script })
}

// awaitInbox unblocks a node's inbox, and makes a request wait for all of its items.
func (p *Planner) awaitInbox(e *events.Requested, n *node) {
	p.unblock(n, handedOverNote)
	n.Suspended = false
	n.promoteInbox()
	for _, item := range n.Inbox {
		item.NotBefore = time.Time{}
		item.Force = item.Force || item.FullRefresh && e.FullRefresh && e.Force
		p.addRequests(&item.Requests, e.ID)
	}
	if r := p.loading(n); r != nil {
		p.addRequestToRun(r, e.ID)
	}
}

// adopt moves all unfinished work to one request.
func (p *Planner) adopt(id string) {
	only := []string{id}
	for _, script := range sortedKeys(p.Nodes) {
		n := p.Nodes[script]
		for _, r := range p.runsOf(n) {
			p.setRequests(&r.Requests, only)
			p.record(&r.Run)
		}
		if n.Suspended || p.graph.vertices[script] == nil {
			continue
		}
		// A root's arguments may name an upload that was already acknowledged, so such a pending run is kept.
		p.withdrawRequest(n, func(w *work) bool { return w.Owner != "" && w.Continues == nil && (w.Reason == "" || !w.HasArgs) })
		for _, w := range n.waiting() {
			if w.Version == nil || n.BlockedBy == nil {
				p.setRequests(&w.Requests, only)
			}
		}
		p.markDirty(script)
	}
}

// withdrawRequest removes the chosen pending runs. One whose inputs have changed stays, without the request's options.
func (p *Planner) withdrawRequest(n *node, chosen func(*work) bool) {
	n.PendingRuns = slices.DeleteFunc(n.PendingRuns, func(w *work) bool {
		if !chosen(w) {
			return false
		}
		if w.Trigger == nil {
			p.setRequests(&w.Requests, nil)
			return true
		}
		*w = w.changeOnly()
		return false
	})
}

func (p *Planner) retain(requests []string) {
	for _, id := range requests {
		p.references[id]++
	}
}

// setRequests sets which requests wait for a piece of work.
func (p *Planner) setRequests(field *[]string, requests []string) {
	p.retain(requests)
	for _, id := range *field {
		p.references[id]--
	}
	*field = requests
}

func (p *Planner) addRequests(field *[]string, requests ...string) {
	joined := slices.Clip(*field)
	for _, id := range requests {
		if !slices.Contains(joined, id) {
			joined = append(joined, id)
		}
	}
	p.setRequests(field, joined)
}

func (p *Planner) addRequestToRun(r *run, id string) {
	p.addRequests(&r.Requests, id)
	p.record(&r.Run)
}

func (p *Planner) removeRequest(field *[]string, id string) {
	p.setRequests(field, slices.DeleteFunc(slices.Clone(*field), func(other string) bool { return other == id }))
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
	if len(idle) > 0 && len(p.refreshing) > 0 {
		p.abandonRefreshes()
	}
	p.Closed = append(p.Closed, idle...)
	p.Closed = p.Closed[max(0, len(p.Closed)-closedRequestsKept):]
}

// noteFailure tells the requests that wait for a script that it failed, or was skipped because failedScript did.
func (p *Planner) noteFailure(requests []string, script, failedScript string) {
	for _, id := range requests {
		req := p.Requests[id]
		ensureMap(&req.FailedUpstream)
		req.FailedUpstream[script] = failedScript
	}
}

// isRequested reports whether one of the requests asked for the script by name.
func (p *Planner) isRequested(requests []string, script string) bool {
	return slices.ContainsFunc(requests, func(id string) bool {
		_, requested := p.Requests[id].Args[script]
		return requested
	})
}

// reaches reports whether a change made for these requests may start the script.
func (p *Planner) reaches(requests []string, script string) bool {
	return len(requests) == 0 || p.isRequested(requests, script) || slices.ContainsFunc(requests, func(id string) bool { return !p.Requests[id].Bounded })
}

package planner

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/pkg/jobs"
)

// addIndependentRun adds a pending run that is never coalesced. Unless the script writes a managed table,
// the run gets an ordering key of its own, which no partition can have, so that it runs beside others.
func (p *Planner) addIndependentRun(v *vertex, reason string, args jobs.Args, causes []jobs.Partition) *work {
	if v.Partitioned != nil {
		if named := v.partitionsFromArgs(args, p.now); named[0].Key != "" {
			causes = named
		}
	}
	piece := v.splitByPartition(work{Since: p.Position, Root: p.Position, Reason: reason, Independent: true, Inputs: jobs.Inputs{Args: args}}, causes, p.now)[0]
	pending := p.addPending(p.node(v.Path), *piece)
	if !v.Managed {
		pending.OrderingKey = "\x00" + strconv.FormatUint(pending.ID, 10)
	}
	p.markDirty(v.Path)
	return pending
}

// checkChild refuses a child that could never start, because it would wait for a run that waits for it.
func (p *Planner) checkChild(e *events.Requested, wanted events.RequestedNode) error {
	if e.Parent == "" {
		return nil
	}
	if parent := p.Runs[e.Parent]; parent == nil || parent.Cancelling {
		return fmt.Errorf("run %s is over, and can start no other", e.Parent)
	}
	v, n := p.graph.vertices[wanted.Script], p.Nodes[wanted.Script]
	key, sharing := v.limitKey(wanted.Args), 0
	for r := p.Runs[e.Parent]; r != nil; r = p.Runs[r.Parent] {
		if r.LimitKey == key {
			sharing++
		}
		if r.Script == v.Path && (v.Stateful || n.Cursor != nil) {
			return fmt.Errorf("%s keeps state, so it never overlaps itself and cannot be its own child", v.Path)
		}
	}
	if key != "" && sharing >= v.Limit.Count {
		return fmt.Errorf("%s would wait for ever: the runs that start it use up the concurrency limit %q", v.Path, key)
	}
	return nil
}

// startChild starts a child run, for which its parent's commands wait too.
func (p *Planner) startChild(e *events.Requested, v *vertex, wanted events.RequestedNode) {
	parent := p.Runs[e.Parent]
	pending := p.addIndependentRun(v, "started by "+parent.Script, wanted.Args, parent.Partitions)
	pending.Parent, pending.Root, pending.Owner = parent.ID, parent.Root, e.ID
	if pending.Overrides = wanted.Overrides; pending.Overrides.Delay > 0 {
		pending.NotBefore = p.now.Add(pending.Overrides.Delay)
	}
	p.Requests[e.ID].Bounded = len(parent.Requests) > 0
	p.addRequests(&pending.Requests, append([]string{e.ID}, parent.Requests...)...)
}

func (p *Planner) cancelChildren(parent *run) {
	for _, id := range sortedKeys(p.Runs) {
		if r := p.Runs[id]; r.Parent == parent.ID && !r.Cancelling {
			p.cancel(r)
		}
	}
	isChild := func(w *work) bool { return w.Parent == parent.ID }
	for script, n := range p.Nodes {
		if slices.ContainsFunc(n.PendingRuns, isChild) {
			p.withdrawRequest(n, isChild)
			p.markDirty(script)
		}
	}
}

// streak is how a schedule's latest runs ended.
type streak struct {
	Failures  int `json:"failures,omitempty"`
	Successes int `json:"successes,omitempty"`
	// Error is the last failure, until it has been reported as recovered.
	Error   *handledError `json:"error,omitempty"`
	ErrorAt time.Time     `json:"error_at,omitzero"`
}

// handledError has the shape of Windmill's errors.
type handledError struct {
	Name    string `json:"name"`
	Message string `json:"message"`
	Stack   string `json:"stack"`
}

func errorOf(r *run) *handledError {
	return &handledError{Name: "Error", Message: r.Failure.Error(), Stack: r.Failure.Stack}
}

// callHandlers starts a schedule's handlers after one of its runs, with the arguments that Windmill gives them.
func (p *Planner) callHandlers(r *run) {
	s := p.graph.schedules[r.Schedule]
	if s == nil || s.OnFailure == nil && s.OnRecovery == nil && s.OnSuccess == nil || r.Status == jobs.StatusCancelled {
		return
	}
	now := p.Streaks[s.Path]
	if r.Status == jobs.StatusFailed {
		now = streak{Failures: now.Failures + 1, ErrorAt: r.StartedAt, Error: errorOf(r)}
		if h := s.OnFailure; h != nil && (now.Failures == h.Times || now.Failures > h.Times && !h.Exact) {
			p.runHandler(h, "on_failure of schedule "+s.Path, r, map[string]any{"error": now.Error, "failed_times": now.Failures, "started_at": r.StartedAt})
		}
		p.Streaks[s.Path] = now
		return
	}
	now.Failures, now.Successes = 0, now.Successes+1
	fields := map[string]any{"success_result": cursor(r.Result), "success_started_at": r.StartedAt}
	if s.OnSuccess != nil {
		p.runHandler(s.OnSuccess, "on_success of schedule "+s.Path, r, fields)
	}
	if h := s.OnRecovery; h != nil && now.Error != nil && now.Successes >= h.Times {
		fields["error"], fields["error_started_at"], fields["success_times"] = now.Error, now.ErrorAt, now.Successes
		p.runHandler(h, "on_recovery of schedule "+s.Path, r, fields)
		now.Error, now.ErrorAt = nil, time.Time{}
	}
	p.Streaks[s.Path] = now
}

func (p *Planner) runHandler(h *events.Handler, reason string, r *run, fields map[string]any) {
	v := p.graph.vertices[h.Script]
	if v == nil {
		return
	}
	fields["path"], fields["is_flow"], fields["schedule_path"], fields["job_id"] = r.Script, false, r.Schedule, r.ID
	args := jobs.Args{}
	for name, value := range fields {
		// Each is text, a number, a time, or JSON that came through the log.
		args[name], _ = json.Marshal(value)
	}
	maps.Copy(args, h.Args)
	p.addIndependentRun(v, reason, args, nil)
}

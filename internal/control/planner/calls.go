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

// call adds detached work. Unless it writes a managed table it has a lane of its own, named as no partition can be.
func (p *Planner) call(v *vertex, reason string, args jobs.Args, causes []jobs.Partition) *work {
	if v.Partitioned != nil {
		if named := v.causesIn(args, p.now); named[0].Key != "" {
			causes = named
		}
	}
	piece := v.spread(work{Since: p.Position, Root: p.Position, Must: reason, Detached: true, Inputs: jobs.Inputs{Args: args}}, causes, p.now)[0]
	mark := p.addMark(p.node(v.Path), *piece)
	if !v.Managed {
		mark.Lane = "\x00" + strconv.FormatUint(mark.ID, 10)
	}
	p.touch(v.Path)
	return mark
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

// spawn starts a child run, for which its parent's commands wait too.
func (p *Planner) spawn(e *events.Requested, v *vertex, wanted events.RequestedNode) {
	parent := p.Runs[e.Parent]
	mark := p.call(v, "started by "+parent.Script, wanted.Args, parent.Partitions)
	mark.Parent, mark.Root, mark.Owner = parent.ID, parent.Root, e.ID
	if mark.Overrides = wanted.Overrides; mark.Overrides.Delay > 0 {
		mark.NotBefore = p.now.Add(mark.Overrides.Delay)
	}
	p.Requests[e.ID].Bounded = len(parent.Requests) > 0
	p.join(&mark.Requests, append([]string{e.ID}, parent.Requests...)...)
}

func (p *Planner) cancelChildren(parent *run) {
	for _, id := range sortedKeys(p.Runs) {
		if r := p.Runs[id]; r.Parent == parent.ID && !r.Cancelling {
			p.cancel(r)
		}
	}
	isChild := func(w *work) bool { return w.Parent == parent.ID }
	for script, n := range p.Nodes {
		if slices.ContainsFunc(n.Marks, isChild) {
			p.disown(n, isChild)
			p.touch(script)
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

// callHandlers follows the end of a scheduled run, with the arguments that Windmill gives its handlers.
func (p *Planner) callHandlers(r *run) {
	s := p.graph.schedules[r.Schedule]
	if s == nil || s.OnFailure == nil && s.OnRecovery == nil && s.OnSuccess == nil || r.Status == jobs.StatusCancelled {
		return
	}
	now := p.Streaks[s.Path]
	if r.Status == jobs.StatusFailed {
		now = streak{Failures: now.Failures + 1, ErrorAt: r.StartedAt, Error: errorOf(r)}
		if h := s.OnFailure; h != nil && (now.Failures == h.Times || now.Failures > h.Times && !h.Exact) {
			p.handle(h, "on_failure of schedule "+s.Path, r, map[string]any{"error": now.Error, "failed_times": now.Failures, "started_at": r.StartedAt})
		}
		p.Streaks[s.Path] = now
		return
	}
	now.Failures, now.Successes = 0, now.Successes+1
	told := map[string]any{"success_result": cursor(r.Result), "success_started_at": r.StartedAt}
	if s.OnSuccess != nil {
		p.handle(s.OnSuccess, "on_success of schedule "+s.Path, r, told)
	}
	if h := s.OnRecovery; h != nil && now.Error != nil && now.Successes >= h.Times {
		told["error"], told["error_started_at"], told["success_times"] = now.Error, now.ErrorAt, now.Successes
		p.handle(h, "on_recovery of schedule "+s.Path, r, told)
		now.Error, now.ErrorAt = nil, time.Time{}
	}
	p.Streaks[s.Path] = now
}

func (p *Planner) handle(h *events.Handler, reason string, r *run, told map[string]any) {
	v := p.graph.vertices[h.Script]
	if v == nil {
		return
	}
	told["path"], told["is_flow"], told["schedule_path"], told["job_id"] = r.Script, false, r.Schedule, r.ID
	args := jobs.Args{}
	for name, value := range told {
		// Each is text, a number, a time, or JSON that came through the log.
		args[name], _ = json.Marshal(value)
	}
	maps.Copy(args, h.Args)
	p.call(v, reason, args, nil)
}

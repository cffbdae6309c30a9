package planner

import (
	"encoding/json"
	"maps"
	"time"

	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/pkg/jobs"
)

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
	fields := map[string]any{"success_result": nilIfNull(r.Result), "success_started_at": r.StartedAt}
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

// callErrorHandler starts a trigger's error handler after a failed run, with the arguments that Windmill gives it.
func (p *Planner) callErrorHandler(r *run) {
	if file := p.graph.triggerFiles[r.TriggerFile()]; file != nil && file.OnError != nil && r.Status == jobs.StatusFailed && !r.Unasked {
		p.runHandler(file.OnError, "error handler of the trigger "+file.Name, r, map[string]any{
			"error": errorOf(r), "started_at": r.StartedAt, "trigger_path": file.Name,
		})
	}
}

package scriptapi

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/compile/values"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
)

// Jobs is how a script reaches runs, its own included. An unknown id is values.ErrNotFound.
type Jobs interface {
	// Start returns the id of a new child run.
	Start(ctx context.Context, child Child) (string, error)
	// Poll returns the record of a run that the script may be waiting for.
	Poll(ctx context.Context, id string) (jobs.Run, error)
	// Ancestry returns the id, and then those of the run's ancestors.
	Ancestry(ctx context.Context, id string) ([]string, error)
	Running(ctx context.Context, script string) ([]jobs.Run, error)
	Cancel(ctx context.Context, id string) error
	Progress(ctx context.Context, id string) (percent *int, err error)
	SetProgress(ctx context.Context, id string, percent int) error
	Draining() bool
}

// Child is a script to run, named by its path or its hash.
type Child struct {
	Path, Hash string
	Args       jobs.Args
	Overrides  jobs.Overrides
}

func (s *Session) startChild(w http.ResponseWriter, r *http.Request) error {
	child := Child{Path: r.PathValue("path"), Hash: r.PathValue("hash")}
	var err error
	if child.Overrides, err = ReadOverrides(r.URL.Query()); err == nil {
		err = readJSON(w, r, valueLimit, &child.Args)
	}
	var id string
	if err == nil {
		id, err = s.Jobs.Start(r.Context(), child)
	}
	if err != nil {
		// TypeScript does not look at the status, and takes the message for an id.
		s.Run.Log(fmt.Sprintf("starting %s failed: %v", child.Path+child.Hash, err))
		return err
	}
	w.Header().Set("Content-Type", "text/plain")
	_, _ = io.WriteString(w, id)
	return nil
}

// showRun answers with one view of the run that the path names.
func showRun(view func(jobs.Run) (any, error)) handler {
	return withJSON(func(s *Session, r *http.Request) (any, error) {
		run, err := s.Jobs.Poll(r.Context(), r.PathValue("id"))
		if err != nil {
			return nil, err
		}
		return view(run)
	})
}

func (s *Session) getRootJob(r *http.Request) (any, error) {
	ids, err := s.Jobs.Ancestry(r.Context(), r.PathValue("id"))
	if err != nil {
		return nil, err
	}
	return ids[len(ids)-1], nil
}

func (s *Session) listRunning(r *http.Request) (any, error) {
	query := r.URL.Query()
	if query.Get("running") != "true" || query.Get("script_path_exact") == "" {
		return nil, fmt.Errorf("%w: a script can list only the running runs of one script, with running=true and script_path_exact", errBadRequest)
	}
	runs, err := s.Jobs.Running(r.Context(), query.Get("script_path_exact"))
	if err != nil {
		return nil, err
	}
	listed := []map[string]any{}
	for _, run := range runs {
		listed = append(listed, describe(run))
	}
	return listed, nil
}

func (s *Session) cancelJob(_ http.ResponseWriter, r *http.Request) error {
	return s.Jobs.Cancel(r.Context(), r.PathValue("id"))
}

func (s *Session) getProgress(r *http.Request) (any, error) {
	return s.Jobs.Progress(r.Context(), r.PathValue("id"))
}

func (s *Session) setProgress(w http.ResponseWriter, r *http.Request) error {
	var body struct{ Percent float64 }
	if err := readJSON(w, r, valueLimit, &body); err != nil {
		return err
	}
	return s.Jobs.SetProgress(r.Context(), r.PathValue("id"), int(min(max(body.Percent, 0), 100)))
}

func (s *Session) isDraining(_ *http.Request) (any, error) {
	return s.Jobs.Draining(), nil
}

// recordMaterialization only logs what a partition helper reports, since the run's commits tell what it produced.
func (s *Session) recordMaterialization(w http.ResponseWriter, r *http.Request) error {
	var body struct {
		Path              string      `json:"asset_path"`
		Rows              json.Number `json:"row_count"`
		Partition, Status string
	}
	if err := readJSON(w, r, valueLimit, &body); err != nil {
		return err
	}
	line := body.Status + " ducklake://" + body.Path
	if body.Partition != "" {
		line += ", partition " + body.Partition
	}
	if body.Rows != "" {
		line += ", rows: " + body.Rows.String()
	}
	s.Run.Log(line)
	return nil
}

// ResultOf gives a run that did not succeed the result that Windmill's clients expect of one.
func ResultOf(run jobs.Run) any {
	if run.Status == jobs.StatusSucceeded || !run.Status.Final() {
		return run.Result
	}
	cause := map[string]string{"name": "Canceled", "message": "the run was " + string(run.Status)}
	if run.Status == jobs.StatusFailed && run.Failure != nil {
		cause = map[string]string{"name": "ExecutionErr", "message": run.Failure.Error(), "stack": run.Failure.Stack}
	}
	return map[string]any{"error": cause}
}

// ResultSoFar is the answer to get_result_maybe.
func ResultSoFar(run jobs.Run) (any, error) {
	return map[string]any{
		"started": !run.StartedAt.IsZero(), "completed": run.Status.Final(), "success": run.Status == jobs.StatusSucceeded, "result": ResultOf(run),
	}, nil
}

// FinalResult is the answer to get_result.
func FinalResult(run jobs.Run) (any, error) {
	if !run.Status.Final() {
		return nil, fmt.Errorf("the result of the run %s %w yet", run.ID, values.ErrNotFound)
	}
	return ResultOf(run), nil
}

// DescribeRun is the answer to get.
func DescribeRun(run jobs.Run) (any, error) { return describe(run), nil }

func describe(run jobs.Run) map[string]any {
	job := map[string]any{
		"type": "QueuedJob", "id": run.ID, "job_kind": "script", "script_path": run.Script, "script_hash": run.Hash, "tag": run.Tag,
		"args": run.Args, "created_at": run.QueuedAt, "running": run.Status == jobs.StatusRunning, "canceled": run.Status == jobs.StatusCancelled,
	}
	if run.Parent != "" {
		job["parent_job"] = run.Parent
	}
	if !run.StartedAt.IsZero() {
		job["started_at"] = run.StartedAt
	}
	if run.Status.Final() {
		job["type"], job["success"], job["result"] = "CompletedJob", run.Status == jobs.StatusSucceeded, ResultOf(run)
	}
	return job
}

// ReadOverrides reads the options with which a client starts a run.
func ReadOverrides(query url.Values) (o jobs.Overrides, err error) {
	if o.Tag = query.Get("tag"); o.Tag != "" {
		if err := assets.CheckTag(o.Tag); err != nil {
			return o, fmt.Errorf("%w: %w", errBadRequest, err)
		}
	}
	if text := query.Get("scheduled_in_secs"); text != "" {
		seconds, err := strconv.ParseUint(text, 10, 31)
		if err != nil {
			return o, fmt.Errorf("%w: scheduled_in_secs is %q, and not a whole number of seconds", errBadRequest, text)
		}
		o.Delay = time.Duration(seconds) * time.Second
	}
	if text := query.Get("scheduled_for"); text != "" {
		// A plus that was not escaped arrives as a space.
		at, err := time.Parse(time.RFC3339, strings.ReplaceAll(text, " ", "+"))
		if err != nil {
			return o, fmt.Errorf("%w: scheduled_for is %q, and not a time like 2026-05-16T09:00:00Z", errBadRequest, text)
		}
		o.Delay = max(0, time.Until(at))
	}
	if text := query.Get("retry"); text != "" {
		o.Retry, err = readRetry(text)
	}
	return o, err
}

// readRetry gives the policy that a schedule with the same retry has.
func readRetry(text string) (*assets.Retry, error) {
	var policy struct {
		Constant, Exponential struct{ Attempts, Seconds, Multiplier uint16 }
	}
	if err := json.Unmarshal([]byte(text), &policy); err != nil {
		return nil, fmt.Errorf(`%w: retry must be like {"constant": {"attempts": 3, "seconds": 10}}`, errBadRequest)
	}
	constant, exponential := policy.Constant, policy.Exponential
	delay, backoff := time.Duration(constant.Seconds), uint16(1)
	if constant.Attempts == 0 {
		backoff = max(exponential.Seconds, 1)
		delay = time.Duration(max(exponential.Multiplier, 1)) * time.Duration(backoff)
	}
	retry := assets.NewRetry(int(constant.Attempts)+int(exponential.Attempts), delay*time.Second)
	retry.Backoff = float64(backoff)
	return retry, nil
}

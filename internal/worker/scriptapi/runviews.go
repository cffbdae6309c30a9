package scriptapi

import (
	"fmt"

	"github.com/millrace/millrace/internal/compile/values"
	"github.com/millrace/millrace/pkg/jobs"
)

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

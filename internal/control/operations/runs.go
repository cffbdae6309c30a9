package operations

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/control/history"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/leader"
	"github.com/millrace/millrace/internal/storage"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

const longestWait = 30 * time.Second

// noteUnservedTags says of each queued run if no worker serves its tag.
func noteUnservedTags(runs []jobs.Run, overview *leader.Overview) []jobs.Run {
	for i, run := range runs {
		if run.Status == jobs.StatusQueued && slices.Contains(overview.Unserved, run.Tag) {
			runs[i].Note = fmt.Sprintf("no worker serves the tag %q; start one with --tags %s", run.Tag, run.Tag)
		}
	}
	return runs
}

// Changes is a long poll on one request's runs, or on all. Without listRuns it gives only the log's position.
func (s *Service) Changes(ctx context.Context, watch leader.Watch, listRuns bool) (api.Changes, error) {
	watch.Wait = min(watch.Wait, longestWait)
	overview, err := s.syncHistory(ctx, watch)
	if err != nil {
		return api.Changes{}, err
	}
	changes := api.Changes{Runs: []jobs.Run{}, Position: overview.Position, Open: overview.Open, Deployment: overview.Deployment}
	if !listRuns {
		return changes, nil
	}
	if watch.Request != "" && len(overview.Unserved) > 0 {
		// A tag loses its last worker without any run changing.
		watch.After = 0
	}
	runs, err := s.History.Changed(ctx, watch.Request, watch.After)
	changes.Runs = noteUnservedTags(runs, overview)
	return changes, err
}

// RunQuery chooses runs.
type RunQuery struct {
	// Script names a script or a folder, and Before is the id of the last run of the previous page.
	Script, Before string
	Status         jobs.Status
	Limit          int
	Cascade        uint64
	// Brief leaves out results, arguments and logs.
	Brief bool
}

// Runs lists runs, newest first.
func (s *Service) Runs(ctx context.Context, query RunQuery) (api.Runs, error) {
	filter := history.Filter{Status: query.Status, Limit: query.Limit, Cascade: query.Cascade}
	if id := query.Before; id != "" {
		last, err := s.History.Find(ctx, id)
		if err != nil {
			return api.Runs{}, err
		}
		filter.Before = &last
	}
	if filter.Status != "" && !slices.Contains(jobs.Statuses(), filter.Status) {
		return api.Runs{}, diagnostic.InvalidArgument.Errorf("%q is not a status", filter.Status).WithFixf("use one of %v", jobs.Statuses())
	}
	if name := query.Script; name != "" {
		d, err := s.CurrentOrEmpty(ctx)
		if err != nil {
			return api.Runs{}, err
		}
		filter.Script = deploy.FolderPath(name)
		if script, err := d.FindScript("", name); err == nil && d.CheckFolder(name) != nil {
			filter.Script, filter.Exact = script.Path, true
		}
	}
	overview, err := s.syncHistory(ctx, leader.Watch{})
	if err != nil {
		return api.Runs{}, err
	}
	runs, err := s.History.List(ctx, filter)
	if query.Brief {
		dropLargeFields(runs)
	}
	return api.Runs{Runs: noteUnservedTags(runs, overview)}, err
}

// dropLargeFields leaves out what may be large, and no list shows.
func dropLargeFields(runs []jobs.Run) {
	for i := range runs {
		run := &runs[i]
		if run.Result, run.Inputs = nil, (jobs.Inputs{Partition: run.Partition}); run.Failure != nil {
			run.Failure.Stack, run.Failure.LogTail = "", nil
		}
	}
}

// LatestRuns gives the newest run of each of a folder's nodes that has one.
func (s *Service) LatestRuns(ctx context.Context, folder string) (api.Runs, error) {
	d, err := s.CurrentOrEmpty(ctx)
	if err != nil {
		return api.Runs{}, err
	}
	overview, err := s.syncHistory(ctx, leader.Watch{})
	if err != nil {
		return api.Runs{}, err
	}
	var scripts []string
	for _, node := range d.NodesIn(folder) {
		scripts = append(scripts, node.Path)
	}
	runs, err := s.History.Latest(ctx, scripts)
	dropLargeFields(runs)
	return api.Runs{Runs: noteUnservedTags(runs, overview)}, err
}

// FindRun returns the one run whose id starts with the given text.
func (s *Service) FindRun(ctx context.Context, id string) (jobs.Run, error) {
	overview, err := s.syncHistory(ctx, leader.Watch{})
	if err != nil {
		return jobs.Run{}, err
	}
	run, err := s.History.Find(ctx, id)
	return noteUnservedTags([]jobs.Run{run}, overview)[0], err
}

// Logs gives what each of a run's attempts printed.
func (s *Service) Logs(ctx context.Context, id string) (api.Logs, error) {
	run, err := s.FindRun(ctx, id)
	if err != nil {
		return api.Logs{}, err
	}
	logs := api.Logs{ID: run.ID, Attempts: []api.AttemptLog{}}
	for attempt := 1; attempt <= run.Attempts; attempt++ {
		text, err := s.Storage.Folders.Logs.Get(ctx, storage.LogName(run.ID, attempt))
		if err != nil && !errors.Is(err, storage.ErrNotFound) {
			return api.Logs{}, err
		}
		logs.Attempts = append(logs.Attempts, api.AttemptLog{Attempt: attempt, Text: strings.ToValidUTF8(string(text), "\uFFFD")})
	}
	return logs, nil
}

// submitForRun submits an event about a run, and returns the run in its new state.
func (s *Service) submitForRun(ctx context.Context, id string, event func(jobs.Run) events.Event) (jobs.Run, error) {
	run, err := s.FindRun(ctx, id)
	if err == nil {
		err = s.submit(ctx, event(run))
	}
	if err != nil {
		return run, err
	}
	return s.FindRun(ctx, id)
}

// CancelRun stops a run.
func (s *Service) CancelRun(ctx context.Context, id string) (jobs.Run, error) {
	return s.submitForRun(ctx, id, func(run jobs.Run) events.Event { return events.Event{Cancelled: &events.Cancelled{Run: run.ID}} })
}

// SkipRun gives up on the input of a failed run, so that those behind it can load, or its table is fresh without it.
func (s *Service) SkipRun(ctx context.Context, id string) (jobs.Run, error) {
	return s.submitForRun(ctx, id, func(run jobs.Run) events.Event {
		skipped := &events.InputSkipped{Run: run.ID}
		if run.Call != nil && run.Version == nil && run.Status == jobs.StatusFailed {
			skipped.Requests = []jobs.Run{run}
		}
		return events.Event{InputSkipped: skipped}
	})
}

// CancelRequest stops a request's runs.
func (s *Service) CancelRequest(ctx context.Context, id string) (struct{}, error) {
	return struct{}{}, s.submit(ctx, events.Event{Cancelled: &events.Cancelled{Request: id}})
}

// RetryRun gives a run another attempt, on the current deployment.
func (s *Service) RetryRun(ctx context.Context, id string, request api.RetryRequest) (api.Accepted, error) {
	run, err := s.FindRun(ctx, id)
	if err != nil {
		return api.Accepted{}, err
	}
	repeated, err := s.History.HasRequest(ctx, request.ID)
	if err != nil {
		return api.Accepted{}, err
	}
	if run.Status == jobs.StatusSucceeded && !repeated {
		return api.Accepted{}, diagnostic.Conflict.Errorf("run %s succeeded", run.ID).WithFixf("to run the script again, use `millrace pipeline run` with --from %s", run.Script)
	}
	if !repeated {
		if err := s.checkRetryOrder(ctx, run); err != nil {
			return api.Accepted{}, err
		}
	}
	return s.start(ctx, request.ID, acceptedFor(run.Script), func(request string, adopt bool) events.Event {
		return events.Event{Retried: &events.Retried{Request: request, Run: run, Adopt: adopt}}
	})
}

// AwaitRun returns the run, for its sender, once it has ended, and calls ping at intervals until it has.
func (s *Service) AwaitRun(ctx context.Context, script, id string, pingEvery time.Duration, ping func()) (jobs.Run, error) {
	for {
		reply, err := s.call(ctx, leader.Call{Watch: &leader.Watch{Script: script, Run: id, Wait: pingEvery}})
		if err != nil {
			return jobs.Run{}, fmt.Errorf("the run %s was accepted, but its outcome is not known: %w", id, err)
		}
		if !reply.Overview.Open {
			run, err := s.History.Find(ctx, id)
			s.noteRefused(ctx, run)
			return run, err
		}
		ping()
	}
}

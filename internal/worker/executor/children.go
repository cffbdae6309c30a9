package executor

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/millrace/millrace/internal/compile/values"
	"github.com/millrace/millrace/internal/config/spelling"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/leader"
	"github.com/millrace/millrace/internal/storage"
	"github.com/millrace/millrace/internal/worker"
	"github.com/millrace/millrace/internal/worker/scriptapi"
	"github.com/millrace/millrace/pkg/jobs"
)

const (
	// childRequest starts the id of a child's request, and the parent's id follows.
	// A child that is not queued at once has no run id yet, so the request's id stands for it.
	childRequest = "child:"
	// maxDepth stops a script that starts itself without end, since a waiting parent holds no slot.
	maxDepth = 20
)

// runClient lets a script start, look up and cancel other runs.
type runClient struct {
	attempt *attempt
	slot    *worker.Slot
}

var _ scriptapi.Jobs = runClient{}

// Start requests a child run, and returns its id.
func (r runClient) Start(ctx context.Context, child scriptapi.Child) (string, error) {
	a := r.attempt
	script, err := r.scriptOf(child)
	if err != nil {
		return "", err
	}
	if ancestors, err := r.Ancestry(ctx, a.Run); err != nil {
		return "", err
	} else if len(ancestors) > maxDepth {
		return "", fmt.Errorf("child runs are nested more than %d deep; does %s start itself?", maxDepth, script)
	}
	request := &events.Requested{
		ID: childRequest + a.Run + ":" + rand.Text(), Parent: a.Run,
		Nodes: []events.RequestedNode{{Script: script, Root: true, Args: child.Args, Overrides: child.Overrides}},
	}
	if err := a.Leader.Submit(ctx, events.Event{Requested: request}); err != nil {
		return "", err
	}
	run, err := r.Find(ctx, request.ID)
	if err == nil {
		a.Log(fmt.Sprintf("started %s as %s", script, run.ID))
	}
	return run.ID, err
}

func (r runClient) scriptOf(child scriptapi.Child) (string, error) {
	scripts := r.attempt.deployment.Scripts
	for path, script := range scripts {
		if path == child.Path || script.Hash == child.Hash {
			return path, nil
		}
	}
	err := fmt.Errorf("script %s %w", child.Path+child.Hash, values.ErrNotFound)
	if nearest, ok := spelling.Nearest(child.Path, slices.Collect(maps.Keys(scripts))); ok {
		err = fmt.Errorf("%w; did you mean %s?", err, nearest)
	}
	return "", err
}

// Find returns a run's record.
func (r runClient) Find(ctx context.Context, id string) (jobs.Run, error) {
	if strings.HasPrefix(id, childRequest) {
		return r.findRequested(ctx, id)
	}
	runs, err := r.attempt.Leader.Find(ctx, leader.Find{Run: id})
	if err == nil && len(runs) == 0 {
		err = fmt.Errorf("run %s %w", id, values.ErrNotFound)
	}
	if err != nil {
		return jobs.Run{}, err
	}
	return runs[0], nil
}

// findRequested makes up a record, under the request's id, for a child that has not been queued.
func (r runClient) findRequested(ctx context.Context, request string) (jobs.Run, error) {
	// This comes first, so that a request that has ended with no run was surely cancelled.
	overview, err := r.attempt.Leader.Watch(ctx, leader.Watch{Request: request})
	if err != nil {
		return jobs.Run{}, err
	}
	parent, _, _ := strings.Cut(strings.TrimPrefix(request, childRequest), ":")
	runs, err := r.attempt.Leader.Find(ctx, leader.Find{Request: request})
	if i := slices.IndexFunc(runs, func(run jobs.Run) bool { return run.Parent == parent }); i >= 0 {
		return runs[i], nil
	}
	run := jobs.Run{ID: request, Status: jobs.StatusCancelled, Inputs: jobs.Inputs{Parent: parent}}
	if overview.Open {
		run.Status = jobs.StatusQueued
	}
	return run, err
}

// Poll is Find, and frees the script's slot while the other run has not ended, so that the other can start.
func (r runClient) Poll(ctx context.Context, id string) (jobs.Run, error) {
	run, err := r.Find(ctx, id)
	switch {
	case err != nil, id == r.attempt.Run:
	case run.Status.Final():
		r.slot.Retake()
	default:
		r.slot.Free()
	}
	return run, err
}

// Ancestry returns the id, and then those of the run's parent, grandparent and so on.
func (r runClient) Ancestry(ctx context.Context, id string) (ancestors []string, err error) {
	for id != "" {
		run, err := r.Find(ctx, id)
		if err != nil {
			return nil, err
		}
		ancestors, id = append(ancestors, run.ID), run.Parent
	}
	return ancestors, nil
}

// Running lists the running runs of a script.
func (r runClient) Running(ctx context.Context, script string) ([]jobs.Run, error) {
	runs, err := r.attempt.Leader.Find(ctx, leader.Find{RunningOf: script})
	return slices.DeleteFunc(runs, func(run jobs.Run) bool { return run.Script != script }), err
}

// Cancel does nothing to a run that has ended.
func (r runClient) Cancel(ctx context.Context, id string) error {
	run, err := r.Find(ctx, id)
	if err == nil && strings.HasPrefix(run.ID, childRequest) {
		// The child may be queued meanwhile, and is then cancelled as any run is.
		if err = r.attempt.Leader.Submit(ctx, events.Event{Cancelled: &events.Cancelled{Request: run.ID}}); err == nil {
			run, err = r.Find(ctx, id)
		}
	}
	if err != nil || run.Status.Final() {
		return err
	}
	err = r.attempt.Leader.Submit(ctx, events.Event{Cancelled: &events.Cancelled{Run: run.ID}})
	if leader.IsRefusal(err) {
		if run, findErr := r.Find(ctx, id); findErr == nil && run.Status.Final() {
			return nil
		}
	}
	return err
}

// progressName is beside the run's logs, where any worker can read it.
func progressName(run string) string { return run + ".progress" }

// Progress returns nil for a run that has reported none.
func (r runClient) Progress(ctx context.Context, id string) (*int, error) {
	if id != r.attempt.Run {
		run, err := r.Poll(ctx, id)
		if err != nil {
			return nil, err
		}
		id = run.ID
	}
	text, err := r.attempt.Storage.Folders.Logs.Get(ctx, progressName(id))
	if errors.Is(err, storage.ErrNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	percent, err := strconv.Atoi(string(text))
	return &percent, err
}

// SetProgress also notes a change of the script's own progress in its log.
func (r runClient) SetProgress(ctx context.Context, id string, percent int) error {
	if old, err := r.Progress(ctx, id); err != nil || old != nil && *old == percent {
		return err
	}
	if id == r.attempt.Run {
		r.attempt.Log(fmt.Sprintf("progress %d%%", percent))
	}
	return r.attempt.Storage.Folders.Logs.Write(ctx, progressName(id), []byte(strconv.Itoa(percent)))
}

// Draining reports whether the worker has been asked to stop.
func (r runClient) Draining() bool { return r.slot.Draining() }

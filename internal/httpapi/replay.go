package httpapi

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/control/planner"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/leader"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

// replayTries is how often a replay is worked out again because its script ran meanwhile.
const replayTries = 20

func (s *Server) replay(r *http.Request) (any, error) {
	ctx := r.Context()
	request, err := readJSON[api.ReplayRequest](r)
	if err != nil {
		return nil, err
	}
	d, script, err := s.scriptFor(ctx, request.ScriptRequest)
	if err != nil {
		return nil, err
	}
	replay := &events.Replay{}
	scripts, accepted := []*deploy.Script{script}, acceptedFor(script.Path)
	event := events.Requested{Force: request.Force, FullRefresh: request.FullRefresh, Nodes: []events.RequestedNode{{Script: script.Path, Replay: replay}}}
	s.prepare(d, scripts)
	if event.Absent, err = s.absent(ctx, scripts, event.Nodes); err == nil {
		err = checkRefresh(d, event, scripts)
	}
	if err == nil && request.Files != nil {
		err = s.installFor(ctx, d, &accepted)
	}
	if err != nil {
		return nil, err
	}
	for range replayTries {
		if *replay, err = s.keptInputs(ctx, script, request); err != nil {
			return nil, err
		}
		accepted.Steps = len(replay.Inputs)
		accepted.Notice = fmt.Sprintf("%s: %d kept versions since %s.", script.Path, accepted.Steps, request.Since.Format(time.RFC3339))
		if err = s.request(r, request.ID, &accepted, event); !errors.Is(err, planner.ErrRanSince) {
			break
		}
	}
	return accepted, err
}

// keptInputs lists what the script was given since the request's time, each once, in the order of its landing.
func (s *Server) keptInputs(ctx context.Context, script *deploy.Script, request api.ReplayRequest) (events.Replay, error) {
	reply, err := s.call(ctx, leader.Call{Watch: &leader.Watch{}})
	if err != nil {
		return events.Replay{}, err
	}
	// All of history is read, since an earlier replay has given old versions new runs.
	loads, err := s.History.Loads(ctx, script.Path)
	if err != nil {
		return events.Replay{}, err
	}
	replay, m := events.Replay{AsOf: reply.Overview.Position}, script.Annotations.Materialize
	type identity struct{ stamp, partition string }
	seen, before := map[identity]bool{}, 0
	for _, load := range oneBatchEach(loads) {
		id := identity{load.Version.Stamp, load.Partition}
		if seen[id] {
			continue
		}
		if seen[id] = true; load.QueuedAt.Before(request.Since) {
			before++
			continue
		}
		inputs := load.Inputs
		// An append or a history is harmed by an input that it has loaded, unless its table starts again.
		inputs.FullRefresh, inputs.Force = false, request.Force || request.FullRefresh || m == nil || m.Strategy.Properties().Idempotent
		if m != nil && !m.Manual && !m.Strategy.Properties().Replaces && request.FullRefresh && inputs.Version.Batch != nil {
			// Batches that were read twice share records, which the new table is to take once.
			inputs.Force = false
		}
		if m != nil && !m.Manual && m.Strategy.Properties().Replaces && inputs.Version.Batch == nil {
			replay.Inputs = slices.DeleteFunc(replay.Inputs, func(earlier jobs.Inputs) bool {
				return earlier.Version.Asset == inputs.Version.Asset && earlier.Partition == inputs.Partition
			})
		}
		replay.Inputs = append(replay.Inputs, inputs)
	}
	switch {
	case len(replay.Inputs) == 0:
		return replay, diagnostic.Conflict.Errorf("%s has no kept version since %s", script.Path, request.Since.Format(time.RFC3339)).
			WithFix("give an earlier --since; versions are kept as long as runs are")
	case request.FullRefresh && before > 0 && !request.Force:
		return replay, diagnostic.Conflict.Errorf("a full refresh would discard the %d versions before --since", before).
			WithFix("give an earlier --since, or pass --force")
	case request.FullRefresh:
		replay.Inputs[0].Force = request.Force
	}
	return replay, nil
}

// oneBatchEach gives each of a trigger's batches a load of its own, from its first record.
func oneBatchEach(loads []jobs.Run) (each []jobs.Run) {
	for _, load := range loads {
		if load.Version.Batch == nil {
			each = append(each, load)
		}
		for _, version := range load.Batches() {
			version.Batch = &jobs.Batch{Batch: version.Batch.Batch, Kind: version.Batch.Kind}
			load.Version, load.With = &version, nil
			each = append(each, load)
		}
	}
	return each
}

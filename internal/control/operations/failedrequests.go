package operations

import (
	"context"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/control/history"
	"github.com/millrace/millrace/internal/control/staleness"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/leader"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

// skipsPerEvent bounds the runs whose records one event carries.
const skipsPerEvent = 200

func (s *Service) requestsOf(failed []jobs.Run) staleness.Requests {
	return staleness.Requests{Failed: failed, KeptSince: time.Now().Add(-s.Storage.Settings.Retention.Runs)}
}

// requestFacts gives the facts that say which of a script's failed requests can be loaded.
func (s *Service) requestFacts(ctx context.Context, script *deploy.Script) (staleness.Facts, error) {
	failed, err := s.History.UnloadedRequests(ctx)
	if err != nil {
		return staleness.Facts{}, err
	}
	reply, err := s.call(ctx, leader.Call{StatusOf: []string{script.Path}})
	return staleness.Facts{Script: script, Planner: reply.Nodes[script.Path], Requests: s.requestsOf(failed[script.Path])}, err
}

// SkipRequests gives up on all the failed requests that a script's table lacks.
func (s *Service) SkipRequests(ctx context.Context, request api.SkipRequest) (skipped api.Skipped, err error) {
	d, err := s.Current(ctx)
	if err != nil {
		return skipped, err
	}
	script, err := d.FindScript("", request.Script)
	if err != nil {
		return skipped, diagnostic.NotFound.Wrap(err)
	}
	if _, err := s.syncHistory(ctx, leader.Watch{}); err != nil {
		return skipped, err
	}
	failed, err := s.History.UnloadedRequests(ctx)
	if err != nil {
		return skipped, err
	}
	for some := range slices.Chunk(failed[script.Path], skipsPerEvent) {
		if err := s.submit(ctx, events.Event{InputSkipped: &events.InputSkipped{Requests: some}}); err != nil {
			return skipped, err
		}
	}
	return api.Skipped{Script: script.Path, Requests: len(failed[script.Path])}, nil
}

// noteRefused is called just before a waiting sender is given its run's outcome. A failure is then the sender's to deal with.
func (s *Service) noteRefused(ctx context.Context, run jobs.Run) {
	if run.Unloaded && ctx.Err() == nil {
		// If this fails, status goes on naming the request.
		_ = s.submit(ctx, events.Event{InputSkipped: &events.InputSkipped{Requests: []jobs.Run{run}, Refused: true}})
	}
}

// planReplayWithFailed is planReplay with the failed requests since the request's time, or with only those.
func planReplayWithFailed(facts staleness.Facts, loads []jobs.Run, request api.ReplayRequest) (replay events.Replay, err error) {
	script, failed := facts.Script, facts.LoadableRequests()
	if request.Failed && request.Force {
		failed = slices.Clone(facts.Requests.Failed)
	}
	failed = slices.DeleteFunc(failed, func(r jobs.Run) bool { return r.QueuedAt.Before(request.Since) || script.Recomputes() })
	switch {
	case !request.Failed:
		if replay, err = planReplay(script, loads, request); len(failed) == 0 || err != nil && len(replay.Inputs) > 0 {
			return replay, err
		} else if err != nil && request.FullRefresh && len(loads) > 0 {
			return replay, err
		}
	case len(failed) > 0:
	case slices.ContainsFunc(facts.Requests.Failed, facts.IsBeyondOrder):
		return replay, beyondOrderError(script, facts.Requests.Failed[0]).
			WithFixf("give up what failed with %s, or pass --force", diagnostic.Skip.On(script.Path).With("--all"))
	default:
		return replay, diagnostic.NotFound.Errorf("%s has no failed request to load", script.Path).WithFix("`millrace pipeline status` says what its table lacks")
	}
	last, err := inTurn(script, loads, failed)
	// A full refresh would fail whole for one bad request, so they follow it.
	if replay.Failed = failed; request.FullRefresh && len(replay.Inputs) > 0 {
		replay.AfterRefresh = last
		return replay, err
	}
	stamps := map[string]bool{}
	for _, inputs := range last {
		stamps[inputs.Version.Stamp] = true
	}
	replay.Inputs = append(slices.DeleteFunc(replay.Inputs, func(inputs jobs.Inputs) bool { return stamps[inputs.Version.Stamp] }), last...)
	return replay, err
}

// inTurn gives the inputs that load some failed requests as if in their turn. Where the last input wins, the later ones follow again.
func inTurn(script *deploy.Script, loads, failed []jobs.Run) ([]jobs.Inputs, error) {
	var all []jobs.Run
	if script.LastInputWins() {
		all = slices.DeleteFunc(slices.Clone(loads), func(r jobs.Run) bool { return r.Status.Final() && r.Status != jobs.StatusSucceeded })
	}
	for _, r := range failed {
		r.Version = &jobs.Version{Stamp: r.ID, Batch: r.Call}
		all = append(all, r)
	}
	slices.SortFunc(all, history.CompareLoads)
	replay, err := planReplay(script, all, api.ReplayRequest{ScriptRequest: api.ScriptRequest{Force: script.LastInputWins()}, Since: failed[0].QueuedAt})
	return replay.Inputs, err
}

func beyondOrderError(script *deploy.Script, run jobs.Run) *diagnostic.Diagnostic {
	return diagnostic.Conflict.Errorf("the input of run %.8s could overwrite newer rows of %s, whose inputs are no longer kept", run.ID, script.Managed().Target)
}

// checkRetryOrder refuses a retry that would load an old input over newer ones.
func (s *Service) checkRetryOrder(ctx context.Context, run jobs.Run) error {
	d, err := s.CurrentOrEmpty(ctx)
	if err != nil {
		return err
	}
	script, isEvent := d.Scripts[run.Script], run.Call != nil || len(run.Batches()) > 0
	// The planner has rules of its own for a mirror, a full refresh, and a replace of an object.
	if script == nil || !script.LastInputWins() || d.IsMirror(script) || run.Blocking || !run.Status.Final() || len(run.Pages()) > 0 ||
		!isEvent && (run.Version == nil || script.Recomputes()) {
		return nil
	}
	facts, err := s.requestFacts(ctx, script)
	if err != nil {
		return err
	}
	loads, err := s.loadsOf(ctx, d, script)
	if err != nil {
		return err
	}
	return checkOvertaken(facts, loads, run)
}

// checkOvertaken looks among a script's loads for an input that came after a run's.
func checkOvertaken(facts staleness.Facts, loads []jobs.Run, run jobs.Run) error {
	script, earlier, overtaken := facts.Script, map[string]bool{}, false
	for _, load := range loads {
		switch {
		case history.CompareLoads(load, run) < 0:
			earlier[load.Version.Stamp] = true
		case load.Status != jobs.StatusSucceeded || earlier[load.Version.Stamp]:
		case run.Version != nil && load.Version.Stamp == run.Version.Stamp && !run.Force && (run.Version.Batch == nil || !run.Version.Batch.Only):
			return nil // Another run has loaded the input, so its receipt keeps the retry from writing.
		case script.Annotations.Partitioned == nil || load.Partition == run.Partition:
			overtaken = true
		}
	}
	const sendAgain = "if its rows are still right, send it again"
	if facts.IsBeyondOrder(run) {
		return beyondOrderError(script, run).WithFix(sendAgain)
	} else if !overtaken {
		return nil
	}
	refusal := diagnostic.Conflict.Errorf("the input of run %.8s would overwrite newer rows of %s", run.ID, script.Managed().Target)
	replay := diagnostic.Replay.On(script.Path)
	switch {
	case script.Recomputes(), run.Version == nil && !run.Unloaded:
		return refusal.WithFix(sendAgain)
	case run.Unloaded:
		replay = replay.With("--failed")
	case script.Managed().Strategy.Properties().KeepsHistory:
		replay = replay.With("--since", run.QueuedAt.UTC().Format(time.RFC3339Nano), "--force")
	default:
		replay = replay.With("--since", run.QueuedAt.UTC().Format(time.RFC3339Nano))
	}
	return refusal.WithFixf("load it, and the later inputs after it, with %s", replay)
}

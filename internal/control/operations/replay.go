package operations

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/compile/deploystore"
	"github.com/millrace/millrace/internal/control/planner"
	"github.com/millrace/millrace/internal/control/staleness"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/leader"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

// replayTries is how often a replay is worked out again because its script ran meanwhile.
const replayTries = 20

// Replay has a script load again the versions and batches that it was given since some time.
func (s *Service) Replay(ctx context.Context, request api.ReplayRequest) (accepted api.Accepted, err error) {
	p, err := s.planScript(ctx, request.ScriptRequest)
	if err != nil {
		return accepted, err
	}
	if request.Failed && request.FullRefresh {
		return accepted, diagnostic.InvalidArgument.New("a full refresh needs more than the failed requests").WithFix("give --since in place of --failed, which loads those too")
	}
	script, replay := p.scripts[0], &events.Replay{}
	p.event.FullRefresh, p.event.Nodes[0].Replay = request.FullRefresh, replay
	if err = s.checkEdits(ctx, p); err == nil {
		err = s.prepare(ctx, p)
	}
	if err == nil {
		err = s.installWorkingTree(ctx, p, request.Files)
	}
	var behind staleness.Facts
	if err == nil {
		behind, err = s.behindBeforeReplay(ctx, p)
	}
	if err != nil {
		return accepted, err
	}
	for try := 1; ; try++ {
		overview, err := s.syncHistory(ctx, leader.Watch{})
		if err != nil {
			return accepted, err
		}
		// All of history is read, since an earlier replay has given old versions new runs.
		loads, err := s.loadsOf(ctx, p.deployment, script)
		if err == nil {
			err = s.checkUndoneRefresh(ctx, p, loads)
		}
		var facts staleness.Facts
		if err == nil {
			facts, err = s.requestFacts(ctx, script)
		}
		if err != nil {
			return accepted, err
		}
		*replay, err = planReplayWithFailed(facts, p.sinceLastCopy(loads), request)
		switch {
		case errors.Is(err, diagnostic.Conflict) && len(replay.Inputs) == 0 && request.FullRefresh && request.Force && p.deployment.LoadsDeliveredKey(script):
			// The table has had no version but the one that was there first, so the node runs as a root, on the object as it is.
			p.event.Nodes[0].Root, p.event.Nodes[0].Args = true, deploystore.WithDefaults(p.deployment, script.Path, nil)
		case err != nil && len(loads) == 0 && !request.Failed:
			return accepted, noneKeptError(p, facts)
		case err != nil:
			return accepted, err
		case len(loads) == 0:
			p.event.FullRefresh = false // There are only failed requests, each of which is loaded by its own run.
		}
		replay.AsOf, p.accepted.Steps = overview.Position, len(replay.Inputs)
		p.accepted.Notice = fmt.Sprintf("%s: %d kept versions since %s.", script.Path, p.accepted.Steps, request.Since.Format(time.RFC3339))
		if p.event.FullRefresh && script.Managed() != nil {
			p.accepted.Steps = 1 + len(replay.AfterRefresh) // One run loads them all.
		}
		if request.Failed {
			p.accepted.Notice = fmt.Sprintf("%s: %d failed requests, and %d later inputs to load again.", script.Path, len(replay.Failed), len(replay.Inputs)-len(replay.Failed))
			if !script.LastInputWins() {
				// What has been loaded meanwhile makes no difference, so a busy script does not hold this up.
				p.accepted.Notice, replay.AsOf = fmt.Sprintf("%s: %d failed requests.", script.Path, len(replay.Failed)), math.MaxInt64
			}
		}
		if accepted, err = s.submitPlan(ctx, request.ID, p); err == nil && behind.IsMendedBy(request) {
			err = s.submit(ctx, events.Event{LossAccepted: &events.LossAccepted{Table: behind.Planner.Behind.Table, Reloaded: true}})
		}
		if try == replayTries || !errors.Is(err, planner.ErrRanSince) {
			return accepted, err
		}
	}
}

// noneKeptError names the way on for a script that no replay can help, whatever its time.
func noneKeptError(p *plan, facts staleness.Facts) error {
	node, fix := facts.Planner, "versions are kept as long as runs are, so send the inputs again"
	switch {
	case node.Behind != nil:
		fix += fmt.Sprintf("; %s keeps the table as it is", diagnostic.AcceptLoss.On(node.Behind.Table.String()))
	case node.Loss != "":
		fix += fmt.Sprintf("; %s keeps the table as it is", diagnostic.AcceptLoss.On(node.Incomplete.String()))
	case p.conflicts[facts.Script.Path] != nil:
		fix = "versions are kept as long as runs are, so undo the edit, or drop the table and send its inputs again"
	}
	return diagnostic.Conflict.Errorf("%s has no kept version", facts.Script.Path).WithFix(fix)
}

// planReplay picks from a script's past loads the inputs since the request's time, each once, in the order in which they landed.
func planReplay(script *deploy.Script, loads []jobs.Run, request api.ReplayRequest) (replay events.Replay, err error) {
	m := script.Annotations.Materialize
	type identity struct{ stamp, partition string }
	seen, before := map[identity]bool{}, 0
	for _, load := range inOwnPartitions(script, oneBatchEach(onePageEach(script, loads, request.FullRefresh))) {
		id := identity{load.Version.Stamp, load.Partition}
		if seen[id] {
			continue
		}
		if seen[id] = true; load.QueuedAt.Before(request.Since) {
			before++
			continue
		}
		inputs := load.Inputs
		// A table that builds on its earlier rows is harmed by an input that it has loaded.
		harmless := m == nil || m.Strategy.Properties().Idempotent && !script.ReadsOwnTable()
		inputs.FullRefresh, inputs.Refresh, inputs.Force = false, nil, request.Force || harmless || m.Manual && request.FullRefresh
		if script.Recomputes() && inputs.Version.Batch == nil {
			replay.Inputs = slices.DeleteFunc(replay.Inputs, func(earlier jobs.Inputs) bool {
				return earlier.Version.Asset == inputs.Version.Asset && earlier.Partition == inputs.Partition
			})
		}
		replay.Inputs = append(replay.Inputs, inputs)
	}
	switch {
	case len(replay.Inputs) == 0:
		return replay, diagnostic.Conflict.Errorf("%s has no kept version since %s", script.Path, request.Since.Format(time.RFC3339)).
			WithFix("give an earlier --since; versions are kept as long as runs are, and an upload has to be sent again")
	case request.FullRefresh && before > 0 && !request.Force:
		return replay, diagnostic.Conflict.Errorf("a full refresh would discard the %d versions before --since", before).
			WithFix("give an earlier --since, or pass --force")
	}
	return replay, nil
}

// landedAgain reports whether a load is a full refresh from pages that an extractor has landed again.
func landedAgain(load jobs.Run) bool {
	return len(load.Pages()) > 0 && load.Refresh.Keep != jobs.KeepInputs
}

// isSuperseded reports whether the pages of a full refresh hold the rows of an earlier version: it is of the same object, or a script landed it in the same glob.
func isSuperseded(script *deploy.Script, earlier jobs.Version, pages []jobs.Page) bool {
	return earlier.Batch == nil && slices.ContainsFunc(pages, func(page jobs.Page) bool {
		return page.Version.Asset == earlier.Asset || earlier.ByScript() && slices.ContainsFunc(script.Triggers, func(t assets.Asset) bool {
			return t.Matches(earlier.Asset) && t.Matches(page.Version.Asset)
		})
	})
}

// onePageEach gives each page of a full refresh a load of its own, and leaves out the inputs whose rows those pages have landed again.
// For a rebuild it keeps only what the table has taken: not an input that failed, nor any from before such a refresh.
func onePageEach(script *deploy.Script, loads []jobs.Run, rebuilds bool) (each []jobs.Run) {
	for _, load := range loads {
		pages, failed := load.Pages(), slices.Contains([]jobs.Status{jobs.StatusFailed, jobs.StatusCancelled, jobs.StatusSkipped}, load.Status)
		if failed && (rebuilds || len(pages) > 0) {
			continue
		}
		if len(pages) == 0 {
			each = append(each, load)
		} else if landedAgain(load) {
			each = slices.DeleteFunc(each, func(earlier jobs.Run) bool { return rebuilds || isSuperseded(script, *earlier.Version, pages) })
		}
		partitions := load.Partitions
		for _, page := range pages {
			load.Inputs = page.Inputs()
			load.Partitions = slices.DeleteFunc(slices.Clone(partitions), func(p jobs.Partition) bool { return p.Key != page.Partition })
			each = append(each, load)
		}
	}
	return each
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

package operations

import (
	"context"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/compile/analysis"
	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/control/history"
	"github.com/millrace/millrace/internal/control/staleness"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/leader"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

// facts gathers, for each script, what the leader and the run history say about its staleness.
func (s *Service) facts(ctx context.Context, scripts ...*deploy.Script) ([]staleness.Facts, error) {
	overview, err := s.syncHistory(ctx, leader.Watch{})
	if err != nil {
		return nil, err
	}
	var call leader.Call
	for _, script := range scripts {
		call.StatusOf = append(call.StatusOf, script.Path)
	}
	reply, err := s.call(ctx, call)
	all := make([]staleness.Facts, len(scripts))
	for i, script := range scripts {
		all[i] = staleness.Facts{Script: script, Planner: reply.Nodes[script.Path], NoWorker: slices.Contains(overview.Unserved, script.Tag)}
		if err == nil && script.Annotations.Partitioned != nil {
			all[i].Partitions, err = s.History.Partitions(ctx, script.Path)
		}
	}
	return all, err
}

// markStale tells the planner which of the requested partitions are out of date, and why.
func (s *Service) markStale(ctx context.Context, p *plan, absent []assets.Asset) error {
	partitioned := slices.DeleteFunc(slices.Clone(p.scripts), func(script *deploy.Script) bool { return script.Annotations.Partitioned == nil })
	if len(partitioned) == 0 {
		return nil
	}
	all, err := s.facts(ctx, partitioned...)
	for _, facts := range all {
		node := &p.event.Nodes[slices.Index(p.scripts, facts.Script)]
		node.Stale, facts.Absent = map[string]string{}, absent
		for _, partition := range node.Partitions {
			if reason := facts.Partition(partition.Key); reason != staleness.UpToDate {
				node.Stale[partition.Key] = string(reason)
			}
		}
	}
	return err
}

// Status says of each asset of a folder whether it is fresh.
func (s *Service) Status(ctx context.Context, request api.StatusRequest) (api.Status, error) {
	d, err := s.deploymentFor(ctx, request.Files)
	if err == nil {
		err = analysis.CheckFolder(d, request.Folder)
	}
	if err != nil {
		return api.Status{}, err
	}
	scripts := slices.DeleteFunc(d.NodesIn(request.Folder), func(script *deploy.Script) bool { return script.Library != nil })
	all, err := s.facts(ctx, scripts...)
	if err != nil {
		return api.Status{}, err
	}
	// The tables are listed second, so that one whose run has just succeeded is not taken for missing.
	valid := slices.DeleteFunc(scripts, func(script *deploy.Script) bool { return len(script.Errors) > 0 })
	absent, err := s.missingAssets(ctx, valid, make([]events.RequestedNode, len(valid)))
	if err != nil {
		return api.Status{}, err
	}
	entries := []api.AssetStatus{}
	for _, facts := range all {
		facts.Absent = absent
		entry := facts.Status(time.Now())
		if len(facts.Script.Writes) == 0 {
			entries = append(entries, entry)
		}
		for _, asset := range facts.Script.Writes {
			entry.Asset, entry.LastChange = &asset, api.TimeOrNull(facts.Planner.Changes[asset].At)
			entries = append(entries, entry)
		}
	}
	slots, err := s.slotStatuses(ctx, d)
	entries = append(entries, slots...)
	return api.Status{OK: !slices.ContainsFunc(entries, func(entry api.AssetStatus) bool { return len(entry.Reasons) > 0 }), Assets: entries}, err
}

// PartitionGrid gives the states of a script's partitions, up to the key end.
func (s *Service) PartitionGrid(ctx context.Context, name, end string) (api.Grid, error) {
	d, err := s.Current(ctx)
	if err != nil {
		return api.Grid{}, err
	}
	script, err := d.FindScript("", name)
	if err != nil {
		return api.Grid{}, diagnostic.NotFound.Wrap(err)
	} else if script.Annotations.Partitioned == nil {
		return api.Grid{}, diagnostic.InvalidArgument.Errorf("%s is not partitioned", script.Path)
	}
	facts, err := s.facts(ctx, script)
	if err != nil {
		return api.Grid{}, err
	}
	unfinished := map[string]string{}
	for _, status := range []jobs.Status{jobs.StatusQueued, jobs.StatusRunning, jobs.StatusRetrying} {
		runs, err := s.History.List(ctx, history.Filter{Script: script.Path, Exact: true, Status: status})
		if err != nil {
			return api.Grid{}, err
		}
		for _, run := range runs {
			unfinished[run.Partition] = run.ID
		}
	}
	grid, err := facts[0].Grid(end, time.Now(), unfinished)
	if err != nil {
		return grid, diagnostic.InvalidArgument.Wrap(err)
	}
	return grid, nil
}

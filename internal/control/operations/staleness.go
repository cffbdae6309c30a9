package operations

import (
	"context"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/compile/analysis"
	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/control/history"
	"github.com/millrace/millrace/internal/control/observer"
	"github.com/millrace/millrace/internal/control/staleness"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/leader"
	"github.com/millrace/millrace/internal/protocol/status"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

// observe has the leader log what other programs have changed, so that the planner knows of it: any table, but only
// the objects that trigger the given scripts, since it may take long to list and read the others.
func (s *Service) observe(ctx context.Context, scripts ...*deploy.Script) error {
	var triggers []assets.Asset
	for _, script := range scripts {
		triggers = append(triggers, objectsAmong(script.Triggers)...)
	}
	_, err := leader.ObjectsQuery{Observe: true, Patterns: deploy.AssetSet(triggers)}.Ask(ctx, s.call)
	return err
}

// facts gathers, for each script, what the catalogs, the leader and the run history say about its staleness.
func (s *Service) facts(ctx context.Context, d *deploy.Deployment, scripts ...*deploy.Script) ([]staleness.Facts, error) {
	overview, err := s.syncHistory(ctx, leader.Watch{})
	if err != nil {
		return nil, err
	}
	// The leader is asked last, so that it knows of each run that has left its mark in a catalog.
	tables, err := observer.ReadTables(ctx, s.Lakes)
	if err != nil {
		return nil, err
	}
	objects, err := s.presentObjects(ctx, d, scripts, tables)
	if err != nil {
		return nil, err
	}
	var preview status.Preview
	if d.ID != overview.Deployment {
		if preview, err = s.preview(ctx, d, overview.Deployment); err != nil {
			return nil, err
		}
	}
	failed, err := s.History.UnloadedRequests(ctx)
	if err != nil {
		return nil, err
	}
	call := leader.Call{StatusOf: deployedPaths(scripts, preview.Renames)}
	reply, err := s.call(ctx, call)
	all := make([]staleness.Facts, len(scripts))
	for i, script := range scripts {
		node := reply.Nodes[call.StatusOf[i]]
		all[i] = staleness.Facts{Script: script, Planner: node, NoWorker: slices.Contains(overview.Unserved, script.Tag), RanSince: node.LastEnded > overview.Position}
		if all[i].Unreadable = node.Unreadable; len(node.Unreadable) == 0 {
			all[i].Unreadable = objects[script].unreadable
		}
		if m := script.Managed(); m != nil {
			all[i].Requests = s.requestsOf(failed[call.StatusOf[i]])
			all[i].Made, all[i].Present, all[i].Views = tables.MadeAs(m.Target), d.Present(script), tables.Views
			all[i].Present.LastChange, all[i].Present.Objects, all[i].Filtered = tables.LastChange, objects[script].present, objects[script].filtered
		}
		if err == nil && script.Annotations.Partitioned != nil {
			all[i].Partitions, err = s.History.Partitions(ctx, call.StatusOf[i])
		}
	}
	return all, err
}

// markStale tells the planner which of the requested tables and partitions are out of date, and why. The plan's deployment must be the current one.
func (s *Service) markStale(ctx context.Context, p *plan, absent []assets.Asset) error {
	if err := s.observe(ctx, p.scripts...); err != nil {
		return err
	}
	all, err := s.facts(ctx, p.deployment, p.scripts...)
	for i, facts := range all {
		node, keys := &p.event.Nodes[i], []string{""}
		if facts.Absent = absent; facts.Script.Annotations.Partitioned != nil {
			keys = nil
			for _, partition := range node.Partitions {
				keys = append(keys, partition.Key)
			}
		}
		node.Stale = map[string]string{}
		for _, key := range keys {
			reason := facts.RunReason(key, node.Args)
			if p.event.Parallel > 0 {
				reason = string(facts.Partition(key))
			}
			if reason != "" {
				node.Stale[key] = reason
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
	if err == nil {
		err = s.observe(ctx, d.NodesIn(request.Folder)...)
	}
	if err != nil {
		return api.Status{}, err
	}
	// The triggers are asked for first, so that the planner has the batch of each table that they show as copied.
	known, preview, err := s.triggersAsIn(ctx, d)
	if err != nil {
		return api.Status{}, err
	}
	sources := staleness.SourceTables(d, known.Files)
	d = s.withTables(ctx, d, sources)
	nodes := slices.DeleteFunc(d.NodesIn(request.Folder), func(script *deploy.Script) bool { return script.Library != nil })
	all, err := s.facts(ctx, d, nodes...)
	if err != nil {
		return api.Status{}, err
	}
	written, _, err := s.lastWrites(ctx, d)
	if err != nil {
		return api.Status{}, err
	}
	// The tables are listed second, so that one whose run has just succeeded is not taken for missing.
	valid := slices.DeleteFunc(slices.Clone(nodes), func(script *deploy.Script) bool { return len(script.Errors) > 0 })
	absent, err := s.missingAssets(ctx, valid, make([]events.RequestedNode, len(valid)))
	if err != nil {
		return api.Status{}, err
	}
	renameLastLoaders(written, preview.Kept)
	upstream, err := s.stoppedUpstream(ctx, d, sources, preview.Renames)
	if err != nil {
		return api.Status{}, err
	}
	entries := []api.AssetStatus{}
	for _, facts := range all {
		facts.Absent, facts.Planner.Fix = absent, fixFor(d, sources, facts.Planner)
		facts.Sources, facts.Upstream = sources[facts.Script.Path], upstream[facts.Script.Path]
		for _, t := range d.Triggers {
			if t.Script == facts.Script.Path {
				facts.Triggers = append(facts.Triggers, describeTrigger(d, t, known))
			}
		}
		if facts.Edits, err = s.editsOf(ctx, d, facts, written); err != nil {
			return api.Status{}, err
		}
		if i := slices.Index(nodes, d.TestsNode(facts.Script)); i >= 0 {
			facts.DeferredTests = &all[i]
		}
		if facts.Script.WritesEachTable() && len(facts.Sources) > 0 {
			entries = append(entries, tableStatuses(facts, time.Now())...)
			continue
		}
		entry := facts.Status(time.Now())
		if deferred := d.DescribeDeferredTests(facts.Script); deferred != "" {
			entry.Notes = append(entry.Notes, deferred)
		}
		if note, err := s.describeDiscarded(ctx, d, facts.Script); err != nil {
			return api.Status{}, err
		} else if note != "" {
			entry.Notes = append(entry.Notes, note)
		}
		if len(facts.Script.Writes) == 0 {
			entries = append(entries, entry)
		}
		for _, asset := range facts.Script.Writes {
			entry.Asset, entry.LastChange = &asset, api.TimeOrNull(facts.Planner.Changes[asset].At)
			entries = append(entries, entry)
		}
	}
	if err := s.countQuarantined(ctx, d, entries); err != nil {
		return api.Status{}, err
	}
	entries = append(append(entries, staleness.Orphans(d, request.Folder, written)...), slotStatuses(d, known)...)
	entries = staleness.WithKept(entries, d, request.Folder, preview)
	return api.Status{OK: !slices.ContainsFunc(entries, func(entry api.AssetStatus) bool { return len(entry.Reasons) > 0 }), Assets: entries}, nil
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
	facts, err := s.facts(ctx, d, script)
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

package planner

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/config/cron"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/status"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// rollbacksKept is how many deploys in a row can be undone.
const rollbacksKept = 10

// ErrDeployedSince refuses a deploy that was worked out from one which is no longer current.
var ErrDeployedSince = diagnostic.DeployedSince.New("someone else has deployed meanwhile")

func (p *Planner) deployed(e *events.Deployed) error {
	switch current := p.Plan.Deployment; {
	case current == e.Plan.Deployment && current != "":
		return nil
	case cmp.Or(e.RollsBack, e.IfCurrent, current) != current:
		return ErrDeployedSince
	}
	for _, s := range e.Plan.Schedules {
		if _, err := cron.Parse(s.Cron, s.Timezone); err != nil {
			return fmt.Errorf("schedule %s: %w", s.Path, err)
		}
	}
	renames := *cmp.Or(e.Renames, &events.Renames{})
	if orphans := p.Orphans(e.Plan, renames); len(orphans) > 0 && !e.Force {
		return OrphansError(orphans)
	}
	if e.RollsBack != "" {
		p.PreviousDeployments = p.PreviousDeployments[:max(0, len(p.PreviousDeployments)-1)]
	} else if p.Plan.Deployment != "" && !e.Recompiled {
		p.PreviousDeployments = append(p.PreviousDeployments[max(0, len(p.PreviousDeployments)+1-rollbacksKept):], p.Plan.Deployment)
	}
	p.rename(renames, e.Plan.Deployment)
	next, awaited := p.withLastValidEdges(e.Plan), p.awaitedFeeders()
	// The decisions that follow a record of format 1 were made without these.
	if e.Renames != nil {
		p.moveSlots(next)
		p.keepInputsOfTables(next)
	}
	p.noteRemoved(next)
	p.noteRemovedSlots(next)
	p.blockAbandoned(e.Plan)
	before := p.graph
	if p.Plan = next; p.Maintenance.LastFull.IsZero() {
		p.Maintenance.LastFull = p.now
	}
	hashes := map[string]string{}
	for _, n := range e.Plan.Nodes {
		hashes[n.Path] = n.Hash
	}
	for _, v := range before.ranked {
		switch hash, kept := hashes[v.Path]; {
		case v.kept != nil:
		case !kept:
			p.removeScript(v)
			delete(p.Health.Incidents, v.Path)
		case hash != v.Hash:
			delete(p.LearnedEdges, v.Path)
			p.unblock(p.node(v.Path), handedOverNote)
		}
	}
	p.rebuildGraph()
	p.startSchedules(before)
	for _, asset := range e.Existing {
		p.Existing[asset] = p.now
	}
	for _, v := range p.graph.ranked {
		if old := before.vertices[v.Path]; p.Nodes[v.Path] != nil && v.kept == nil {
			if old == nil || !old.isPartitionedAs(v) {
				p.repartition(v)
			}
			p.resumeAwaiting(v, nil)
		}
	}
	if len(p.Kept) > 0 {
		for _, table := range p.keptTables() {
			p.handOver(table)
		}
		p.rebuildGraph()
	}
	p.keepAwaiting(awaited)
	p.followAssets()
	p.releasePages(&run{})
	return nil
}

// withLastValidEdges adds to each broken node the edges that it had before, so that what lands meanwhile still reaches its inbox.
func (p *Planner) withLastValidEdges(plan events.Plan) events.Plan {
	plan.Nodes = slices.Clone(plan.Nodes)
	for i, n := range plan.Nodes {
		if old := p.graph.vertices[n.Path]; old != nil && n.Broken {
			n.Triggers, n.Reads, n.Writes, n.Replaces = unionOf(n.Triggers, old.Triggers), unionOf(n.Reads, old.Reads), unionOf(n.Writes, old.Writes), old.Replaces
			n.Partitioned, n.JoinsAll, n.Merges, n.Mirrors, n.MirrorsSource = old.Partitioned, old.JoinsAll, old.Merges, old.Mirrors, old.MirrorsSource
			if old.Managed && n.Text != "" {
				n.Managed, n.Target, n.Streamed = true, targetOf(old.Node), n.Streamed || old.Streamed
			}
			plan.Nodes[i] = n
		}
	}
	return plan
}

func unionOf(a, b []assets.Asset) []assets.Asset {
	return slices.Compact(slices.SortedFunc(slices.Values(slices.Concat(a, b)), assets.Compare))
}

// followAssets starts and stops keeping track of assets as triggers come and go.
func (p *Planner) followAssets() {
	maps.DeleteFunc(p.Snapshots, func(a assets.Asset, _ int64) bool { return p.graph.exact[a] == nil })
	maps.DeleteFunc(p.Landings, func(a assets.Asset, _ events.Landing) bool { return p.graph.exact[a] == nil })
	maps.DeleteFunc(p.Changes, func(a assets.Asset, _ status.Change) bool {
		return p.graph.exact[a] == nil && p.graph.writers[a] == nil
	})
	for asset := range p.graph.exact {
		if _, known := p.Landings[asset]; !known && asset.Kind == assets.Object && !asset.IsPattern() {
			p.Landings[asset] = events.Landing{Since: p.now}
		}
	}
}

// removeScript keeps a removed script's cursor, inbox and webhooks, in case it comes back.
func (p *Planner) removeScript(v *vertex) {
	delete(p.LearnedEdges, v.Path)
	n := p.Nodes[v.Path]
	if n == nil {
		return
	}
	for _, w := range n.waiting() {
		p.setRequests(&w.Requests, nil)
		n.keepChange(w)
	}
	n.PendingRuns = slices.DeleteFunc(n.PendingRuns, func(w *work) bool { return w.Call == nil })
	p.unblock(n, "its input is kept, though the script was removed")
	// Unless its table keeps count of what changes meanwhile, a script that comes back has to run again.
	if !n.hasLiveState() && p.Kept[targetOf(v.Node)] == nil {
		delete(p.Nodes, v.Path)
	}
}

// startSchedules makes a new or changed schedule start from now, so that it has no missed ticks.
func (p *Planner) startSchedules(before *graph) {
	maps.DeleteFunc(p.Ticks, func(path string, _ time.Time) bool { return p.graph.schedules[path] == nil })
	maps.DeleteFunc(p.Streaks, func(path string, _ streak) bool { return p.graph.schedules[path] == nil })
	for path, s := range p.graph.schedules {
		if old := before.schedules[path]; old == nil || old.Cron != s.Cron || old.Timezone != s.Timezone {
			p.Ticks[path] = p.now
		}
	}
}

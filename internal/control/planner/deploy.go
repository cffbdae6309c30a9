package planner

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/config/cron"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/status"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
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
	if orphans := p.Orphans(e.Plan); len(orphans) > 0 && !e.Force {
		return OrphansError(orphans)
	}
	if e.RollsBack != "" {
		p.PreviousDeployments = p.PreviousDeployments[:max(0, len(p.PreviousDeployments)-1)]
	} else if p.Plan.Deployment != "" && !e.Recompiled {
		p.PreviousDeployments = append(p.PreviousDeployments[max(0, len(p.PreviousDeployments)+1-rollbacksKept):], p.Plan.Deployment)
	}
	p.noteRemovedSlots(e.Plan)
	p.blockAbandoned(e.Plan)
	before := p.graph
	if p.Plan = p.withLastValidEdges(e.Plan); p.Maintenance.LastFull.IsZero() {
		p.Maintenance.LastFull = p.now
	}
	hashes := map[string]string{}
	for _, n := range e.Plan.Nodes {
		hashes[n.Path] = n.Hash
	}
	for _, v := range before.ranked {
		switch hash, kept := hashes[v.Path]; {
		case !kept:
			p.removeScript(v.Path)
			delete(p.Health.Incidents, v.Path)
		case hash != v.Hash:
			delete(p.LearnedEdges, v.Path)
			p.unblock(p.node(v.Path), handedOverNote)
		}
	}
	p.rebuildGraph()
	p.startSchedules(before)
	p.followAssets()
	for _, asset := range e.Existing {
		p.Existing[asset] = p.now
	}
	for _, v := range p.graph.ranked {
		if old := before.vertices[v.Path]; p.Nodes[v.Path] != nil {
			if old == nil || !old.isPartitionedAs(v) {
				p.repartition(v)
			}
			p.resumeAwaiting(v, nil)
		}
	}
	return nil
}

// OrphansError refuses a deploy for what Orphans found.
func OrphansError(orphans []string) error {
	return diagnostic.Refused.Errorf("the deploy would orphan live state:\n  %s", strings.Join(orphans, "\n  ")).
		WithFix("restore the script, empty its inbox or clear its state; or deploy with --force")
}

// withLastValidEdges adds to each broken node the edges that it had before, so that what lands meanwhile still reaches its inbox.
func (p *Planner) withLastValidEdges(plan events.Plan) events.Plan {
	plan.Nodes = slices.Clone(plan.Nodes)
	union := func(a, b []assets.Asset) []assets.Asset {
		return slices.Compact(slices.SortedFunc(slices.Values(slices.Concat(a, b)), assets.Compare))
	}
	for i, n := range plan.Nodes {
		if old := p.graph.vertices[n.Path]; old != nil && n.Broken {
			n.Triggers, n.Reads, n.Writes, n.Replaces = union(n.Triggers, old.Triggers), union(n.Reads, old.Reads), union(n.Writes, old.Writes), old.Replaces
			n.Partitioned, n.JoinsAll, n.Merges, n.Mirrors = old.Partitioned, old.JoinsAll, old.Merges, old.Mirrors
			plan.Nodes[i] = n
		}
	}
	return plan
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

// removeScript keeps a removed script's cursor and inbox, in case it comes back.
func (p *Planner) removeScript(script string) {
	delete(p.LearnedEdges, script)
	n := p.Nodes[script]
	if n == nil {
		return
	}
	p.endWaitingWebhooks(n, jobs.StatusCancelled, "its script was removed; a retry runs it once the script is back", func(string) bool { return true })
	for _, w := range n.waiting() {
		p.setRequests(&w.Requests, nil)
		n.keepChange(w)
	}
	n.PendingRuns = nil
	p.unblock(n, "its input is kept, though the script was removed")
	if n.Cursor == nil && len(n.Inbox)+len(n.AwaitingInputs)+len(n.Active) == 0 {
		delete(p.Nodes, script)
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

// Orphans describes each cursor and inbox that the plan would leave without a script.
func (p *Planner) Orphans(plan events.Plan) []string {
	next := map[string]events.Node{}
	for _, n := range p.withLastValidEdges(plan).Nodes {
		next[n.Path] = n
	}
	var orphans []string
	for _, script := range sortedKeys(p.Nodes) {
		n, current := p.Nodes[script], p.graph.vertices[script]
		if current == nil {
			continue
		}
		successor, kept := next[script]
		if !kept && n.Cursor != nil {
			orphans = append(orphans, script+" is gone, and has a cursor")
		}
		if !kept && slices.ContainsFunc(n.waiting(), func(w *work) bool { return w.Call != nil || w.batch() != nil }) {
			orphans = append(orphans, script+" is gone, and events wait for it")
		}
		stranded := func(w *work) bool {
			return w.Version != nil && current.subscribes(w.Version.Asset) && !subscribes(successor, w.Version.Asset)
		}
		items := slices.Concat(n.Inbox, n.AwaitingInputs)
		if i := slices.IndexFunc(items, stranded); i >= 0 {
			orphans = append(orphans, fmt.Sprintf("%s no longer loads %s, which waits in its inbox", script, items[i].Version.Asset))
		}
	}
	return orphans
}

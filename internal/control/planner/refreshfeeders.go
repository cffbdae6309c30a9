package planner

import (
	"cmp"
	"slices"

	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
)

func (v *vertex) followsObjects() bool {
	return slices.ContainsFunc(v.Triggers, func(t assets.Asset) bool { return t.Kind == assets.Object })
}

func (v *vertex) hasVolume() bool {
	return slices.ContainsFunc(v.Writes, func(a assets.Asset) bool { return a.Kind == assets.Volume })
}

// extractors are the feeders that take no pages themselves.
func (v *vertex) extractors() []*vertex {
	return slices.DeleteFunc(v.feeders(), func(feeder *vertex) bool { return len(feeder.feeders()) > 0 })
}

// feeders are the scripts that may land a node's pages, directly or through one another.
func (v *vertex) feeders() (found []*vertex) {
	for queue := []*vertex{v}; len(queue) > 0; queue = queue[1:] {
		for _, producer := range queue[0].producers {
			if queue[0].followsObjects() && !producer.Managed && !slices.Contains(found, producer) {
				found, queue = append(found, producer), append(queue, producer)
			}
		}
	}
	return found
}

func (p *Planner) unfinishedFeeder(v *vertex) *vertex {
	return p.unfinishedAmong(v.feeders(), func(*vertex) bool { return true })
}

// refreshBehindExtractor guards a table that adds up what a staging table holds, where that may be only an extractor's latest rows.
func (p *Planner) refreshBehindExtractor(v *vertex) (guard *jobs.Refresh) {
	if v.Replaces {
		return nil
	}
	for queue, seen := []*vertex{v}, map[*vertex]bool{}; len(queue) > 0; queue = queue[1:] {
		for _, producer := range queue[0].producers {
			switch n := p.Nodes[producer.Path]; {
			case seen[producer] || n == nil:
			case producer.Replaces:
				seen[producer], queue = true, append(queue, producer)
			case !producer.Managed:
				keep := jobs.KeepRows
				if guard == nil && n.Cursor == nil && !producer.hasVolume() && !v.followsObjects() {
					keep = jobs.KeepUndeletedRows
				}
				guard = &jobs.Refresh{Keep: keep, Restarted: n.Cursor != nil || guard != nil && guard.Restarted}
				seen[producer] = true
			}
		}
	}
	return guard
}

// refreshOfPages describes the pages that a run of a full refresh lands.
func (p *Planner) refreshOfPages(r *run) *jobs.Refresh {
	n := p.node(r.Script)
	if n.Refresh != nil {
		n.Refresh.Landed = true
	}
	if r.Refresh != nil {
		return r.Refresh
	}
	pages := &jobs.Refresh{Generation: cmp.Or(n.Refresh, &refresh{}).Generation, Restarted: n.Cursor != nil}
	// A script that has no cursor for the refresh to clear, or that has a volume, may have kept its place and landed only what is new.
	if v := p.graph.vertices[r.Script]; v == nil || v.hasVolume() {
		pages.Keep = jobs.KeepRows
	} else if !pages.Restarted {
		pages.Keep = jobs.KeepUndeletedRows
	}
	return pages
}

// awaitedFeeders gives, for each unfinished full refresh, the scripts that have yet to land pages for it. A refresh can pass to another node, and so is the key.
func (p *Planner) awaitedFeeders() map[*refresh][]string {
	awaited := map[*refresh][]string{}
	for _, v := range p.graph.ranked {
		if state := p.refreshOf(v.Path); state != nil {
			for _, feeder := range v.feeders() {
				if p.refreshOf(feeder.Path) != nil {
					awaited[state] = append(awaited[state], feeder.Path)
				}
			}
		}
	}
	return awaited
}

// keepAwaiting follows a change to the graph, after which a loader would otherwise publish the pages that it has so far.
// It gives back each edge from an awaited script. Where the rest cannot come, the loader refuses pages that lack keys of its table.
func (p *Planner) keepAwaiting(awaited map[*refresh][]string) {
	learned := false
	for _, v := range p.graph.ranked {
		state := p.refreshOf(v.Path)
		for _, script := range awaited[state] {
			switch feeder := p.graph.vertices[script]; {
			case feeder == nil || feeder.Managed || !v.followsObjects():
				state.Keep, state.Force = jobs.KeepRows, false
			case !slices.Contains(v.feeders(), feeder):
				p.LearnedEdges[script], learned = append(p.LearnedEdges[script], v.Path), true
			}
		}
	}
	if learned {
		p.rebuildGraph()
	}
}

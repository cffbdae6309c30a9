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

// restart says what a full refresh has done to the cursor of an extractor that it has run. Its pages may lack rows of a table
// only if it reads its state and has no volume, in which it might keep a cursor that no refresh clears.
func (p *Planner) restart(script string) *jobs.Refresh {
	v, pages := p.graph.vertices[script], &jobs.Refresh{Keep: jobs.KeepRows, Restarted: p.node(script).Cursor != nil}
	switch {
	case v == nil:
	case v.ReadsNoState:
		pages.Restarted = pages.Restarted && !v.Stateful
	case pages.Restarted && !v.hasVolume():
		pages.Keep = jobs.KeepUndeletedRows
	}
	return pages
}

// refreshBehindExtractor guards a table that adds up what a staging table holds, where that may be only an extractor's latest rows.
func (p *Planner) refreshBehindExtractor(v *vertex, r *run) (guard *jobs.Refresh) {
	if v.Replaces {
		return nil
	}
	for queue, seen := []*vertex{v}, map[*vertex]bool{}; len(queue) > 0; queue = queue[1:] {
		for _, producer := range queue[0].producers {
			switch {
			case seen[producer] || p.Nodes[producer.Path] == nil:
			case producer.Replaces:
				seen[producer], queue = true, append(queue, producer)
			case !producer.Managed:
				next := p.restart(producer.Path)
				if guard != nil || v.followsObjects() || !p.isRequested(r.Requests, producer.Path) {
					next.Keep, next.Restarted = jobs.KeepRows, next.Restarted || guard != nil && guard.Restarted
				}
				guard, seen[producer] = next, true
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
	pages := p.restart(r.Script)
	pages.Generation = cmp.Or(n.Refresh, &refresh{}).Generation
	return pages
}

// computedKept bounds the objects with computed names that are remembered of a script.
const computedKept = 64

// noteComputedName remembers an object that inference does not know the run's script to write.
func (p *Planner) noteComputedName(r *run, object assets.Asset) {
	if v := p.graph.vertices[r.Script]; v != nil && !v.writes(object) {
		n := p.node(v.Path)
		n.Computed = append(slices.DeleteFunc(n.Computed, func(earlier assets.Asset) bool { return earlier == object }), object)
		n.Computed = n.Computed[max(0, len(n.Computed)-computedKept):]
	}
}

// recallFeeders learns the edges from those objects' writers. A loader that was added since they landed, or whose extractor has been edited, would otherwise be refreshed alone.
func (p *Planner) recallFeeders() {
	for _, script := range sortedKeys(p.Nodes) {
		for _, object := range p.Nodes[script].Computed {
			p.scriptsTriggeredBy(&run{Run: jobs.Run{Script: script}}, object)
		}
	}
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
// It gives back each edge from an awaited script. The rest may then land under other keys, or never, so the loader refuses pages that lack rows of its table.
func (p *Planner) keepAwaiting(awaited map[*refresh][]string) {
	learned := false
	for _, v := range p.graph.ranked {
		state := p.refreshOf(v.Path)
		if state == nil {
			continue
		}
		// The loader could not read a page under a key that it has stopped following.
		collected := len(state.Pages)
		state.Pages = slices.DeleteFunc(state.Pages, func(page *work) bool { return v.kept == nil && v.followsObjects() && !v.subscribes(page.Version.Asset) })
		broken := len(state.Pages) < collected
		for _, script := range awaited[state] {
			feeder := p.graph.vertices[script]
			if slices.Contains(v.feeders(), feeder) {
				continue
			}
			if broken = true; feeder != nil && !feeder.Managed && v.followsObjects() {
				p.LearnedEdges[script], learned = append(p.LearnedEdges[script], v.Path), true
			}
		}
		if broken {
			state.Keep, state.Force = jobs.KeepRows, false
		}
	}
	if learned {
		p.rebuildGraph()
	}
}

package planner

import (
	"math/big"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/config/cron"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/pkg/assets"
)

// graph indexes a plan for the questions that the planner asks on every event.
type graph struct {
	vertices map[string]*vertex
	// ranked is in topological order.
	ranked       []*vertex
	exact        map[assets.Asset][]*vertex
	patterned    []*vertex
	schedules    map[string]*schedule
	triggerFiles map[string]*events.TriggerFile
	// writers holds the vertices that are known to write each asset or pattern.
	writers map[assets.Asset][]*vertex
	// withFreshness are the vertices that run again when their freshness has passed.
	withFreshness []*vertex
	// mirrors are the vertices that mirror a source by CDC.
	mirrors []*vertex
}

// vertex is a deployed script with its edges. What is remembered about the script is in its node.
type vertex struct {
	events.Node
	// kept is set for the vertex that holds a table's inputs while it has no loader.
	kept *keptTable
	rank int
	// subscribers are the vertices that this one's writes trigger.
	subscribers []*vertex
	// producers are the vertices whose writes trigger this one.
	producers []*vertex
	// parents and children also hold the edges of plain reads, which order runs and trigger none.
	parents, children []*vertex
	// ancestors has a bit for each ancestor's rank.
	ancestors big.Int
}

type schedule struct {
	events.Schedule
	times cron.Schedule
}

func newGraph(plan events.Plan, learned map[string][]string) *graph {
	g := &graph{vertices: map[string]*vertex{}, exact: map[assets.Asset][]*vertex{}, schedules: map[string]*schedule{}}
	all := make([]*vertex, len(plan.Nodes))
	for i, n := range plan.Nodes {
		v := &vertex{Node: n}
		all[i], g.vertices[n.Path] = v, v
		for _, trigger := range n.Triggers {
			g.exact[trigger] = append(g.exact[trigger], v)
		}
		if slices.ContainsFunc(n.Triggers, assets.Asset.IsPattern) {
			g.patterned = append(g.patterned, v)
		}
		if n.MirrorsSource {
			g.mirrors = append(g.mirrors, v)
		}
		if n.Freshness > 0 && !n.Broken && !n.NeedsEvent && (n.Partitioned == nil || v.hasPeriods()) {
			g.withFreshness = append(g.withFreshness, v)
		}
	}
	for _, s := range plan.Schedules {
		if times, err := cron.Parse(s.Cron, s.Timezone); err == nil {
			g.schedules[s.Path] = &schedule{Schedule: s, times: times}
		}
	}
	g.triggerFiles = map[string]*events.TriggerFile{}
	for _, file := range plan.TriggerFiles {
		g.triggerFiles[file.Name] = &file
	}
	triggering, ordering := g.edges(all, learned)
	if !g.link(all, triggering, ordering, false) {
		g.link(all, triggering, ordering, true)
	}
	return g
}

type edge struct{ from, to *vertex }

// edges lists the edges that trigger a run, inferred ones first, and those that only order runs.
func (g *graph) edges(all []*vertex, learned map[string][]string) (triggering, ordering []edge) {
	g.writers = map[assets.Asset][]*vertex{}
	var patternWriters []*vertex
	for _, v := range all {
		for _, asset := range v.Writes {
			g.writers[asset] = append(g.writers[asset], v)
		}
		if slices.ContainsFunc(v.Writes, assets.Asset.IsPattern) {
			patternWriters = append(patternWriters, v)
		}
	}
	producers := func(asset assets.Asset) []*vertex {
		searched := patternWriters
		if asset.IsPattern() {
			searched = all
		}
		return append(slices.DeleteFunc(slices.Clone(searched), func(v *vertex) bool { return !v.writes(asset) }), g.writers[asset]...)
	}
	for _, v := range all {
		for _, asset := range v.Triggers {
			for _, producer := range producers(asset) {
				triggering = append(triggering, edge{producer, v})
			}
		}
	}
	for _, v := range all {
		for _, path := range learned[v.Path] {
			if subscriber := g.vertices[path]; subscriber != nil {
				triggering = append(triggering, edge{v, subscriber})
			}
		}
		for _, asset := range v.Reads {
			for _, producer := range producers(asset) {
				ordering = append(ordering, edge{producer, v})
			}
		}
	}
	return triggering, ordering
}

// link adds the edges and ranks the vertices, and reports whether they form no
// cycle. With breakCycles it leaves out each edge that would close one.
func (g *graph) link(all []*vertex, triggering, ordering []edge, breakCycles bool) bool {
	for _, v := range all {
		v.subscribers, v.producers, v.parents, v.children = nil, nil, nil, nil
	}
	linked := map[edge]bool{}
	children := func(v *vertex) []*vertex { return v.children }
	for i, e := range slices.Concat(triggering, ordering) {
		if e.from == e.to || linked[e] || breakCycles && findPath(e.to, e.from, children) != nil {
			continue
		}
		linked[e] = true
		e.from.children = append(e.from.children, e.to)
		e.to.parents = append(e.to.parents, e.from)
		if i < len(triggering) {
			e.from.subscribers, e.to.producers = append(e.from.subscribers, e.to), append(e.to.producers, e.from)
		}
	}
	return g.rank(all)
}

func (g *graph) rank(all []*vertex) bool {
	unranked := make(map[*vertex]int, len(all))
	g.ranked = nil
	for _, v := range all {
		if unranked[v] = len(v.parents); len(v.parents) == 0 {
			g.ranked = append(g.ranked, v)
		}
	}
	for rank := 0; rank < len(g.ranked); rank++ {
		v := g.ranked[rank]
		v.rank, v.ancestors = rank, big.Int{}
		for _, parent := range v.parents {
			v.ancestors.Or(&v.ancestors, &parent.ancestors).SetBit(&v.ancestors, parent.rank, 1)
		}
		for _, child := range v.children {
			if unranked[child]--; unranked[child] == 0 {
				g.ranked = append(g.ranked, child)
			}
		}
	}
	return len(g.ranked) == len(all)
}

// subscribers are the vertices that a change to the asset makes due.
func (g *graph) subscribers(asset assets.Asset) []*vertex {
	found := slices.Clip(g.exact[asset])
	for _, v := range g.patterned {
		if !slices.Contains(found, v) && v.subscribes(asset) {
			found = append(found, v)
		}
	}
	return found
}

func (v *vertex) writes(asset assets.Asset) bool {
	return slices.ContainsFunc(v.Writes, asset.Overlaps)
}

func (v *vertex) subscribes(asset assets.Asset) bool { return subscribes(v.Node, asset) }

func subscribes(n events.Node, asset assets.Asset) bool {
	return slices.ContainsFunc(n.Triggers, func(t assets.Asset) bool { return t.Matches(asset) })
}

// cycleThrough prints the cycle that an edge from producer to subscriber would close, if any.
func cycleThrough(producer, subscriber *vertex) string {
	if producer == nil || producer == subscriber || slices.Contains(producer.subscribers, subscriber) {
		return ""
	}
	back := findPath(subscriber, producer, func(v *vertex) []*vertex { return v.subscribers })
	if back == nil {
		return ""
	}
	return producer.Path + " -> " + strings.Join(back, " -> ")
}

// findPath is a path between two vertices, ends included, or nil.
func findPath(from, to *vertex, next func(*vertex) []*vertex) []string {
	cameFrom := map[*vertex]*vertex{from: nil}
	for queue := []*vertex{from}; len(queue) > 0; queue = queue[1:] {
		v := queue[0]
		if v == to {
			var path []string
			for ; v != nil; v = cameFrom[v] {
				path = append(path, v.Path)
			}
			slices.Reverse(path)
			return path
		}
		for _, child := range next(v) {
			if _, seen := cameFrom[child]; !seen {
				cameFrom[child] = v
				queue = append(queue, child)
			}
		}
	}
	return nil
}

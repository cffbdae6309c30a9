package assets

import (
	"slices"
)

// Node is a script as the graph sees it.
type Node struct {
	Path   string
	Writes []Asset
	// Triggers may hold patterns.
	Triggers []Asset
}

// Graph joins the scripts that write an asset to those that it triggers. A script is never joined
// to itself. Lists of scripts are sorted unless said otherwise, and callers must not change them.
type Graph struct {
	paths       []string
	writers     index
	subscribers index
	parents     map[string][]string
	children    map[string][]string
}

// NewGraph builds a graph in time proportional to its edges, plus one pass over the assets for each pattern.
func NewGraph(nodes []Node) *Graph {
	g := &Graph{parents: map[string][]string{}, children: map[string][]string{}}
	for _, node := range nodes {
		g.paths = append(g.paths, node.Path)
		g.writers.add(node.Path, node.Writes)
		g.subscribers.add(node.Path, node.Triggers)
	}
	slices.Sort(g.paths)
	for _, node := range nodes {
		var parents []string
		for _, trigger := range node.Triggers {
			parents = append(parents, g.Producers(trigger)...)
		}
		g.parents[node.Path] = slices.DeleteFunc(sortedSet(parents), func(path string) bool { return path == node.Path })
	}
	for _, path := range g.paths {
		for _, parent := range g.parents[path] {
			g.children[parent] = append(g.children[parent], path)
		}
	}
	return g
}

// Producers returns the scripts that write the asset, or anything that it matches.
func (g *Graph) Producers(asset Asset) []string { return g.writers.find(asset) }

// Subscribers returns the scripts that a change of the asset triggers.
func (g *Graph) Subscribers(asset Asset) []string { return g.subscribers.find(asset) }

// Parents returns the scripts whose writes trigger the script.
func (g *Graph) Parents(path string) []string { return g.parents[path] }

// Ancestors returns the given scripts and all that lead to them.
func (g *Graph) Ancestors(paths ...string) map[string]bool { return reach(g.parents, paths) }

// Descendants returns the given scripts and all that they lead to.
func (g *Graph) Descendants(paths ...string) map[string]bool { return reach(g.children, paths) }

func reach(edges map[string][]string, from []string) map[string]bool {
	reached := map[string]bool{}
	for queue := slices.Clone(from); len(queue) > 0; queue = queue[1:] {
		if path := queue[0]; !reached[path] {
			reached[path] = true
			queue = append(queue, edges[path]...)
		}
	}
	return reached
}

// Order returns every script, each after its parents as far as cycles allow.
func (g *Graph) Order() []string { return slices.Concat(g.components()...) }

// Cycles returns enough cycles to take in every script that lies on one. In each, a script
// triggers the next, and the last triggers the first.
func (g *Graph) Cycles() [][]string {
	var cycles [][]string
	for _, component := range g.components() {
		if len(component) == 1 {
			continue
		}
		covered := make(map[string]bool, len(component))
		for _, path := range component {
			if covered[path] {
				continue
			}
			cycle := g.shortestCycle(path)
			for _, member := range cycle {
				covered[member] = true
			}
			cycles = append(cycles, cycle)
		}
	}
	return cycles
}

// shortestCycle searches breadth first for the way back to start.
func (g *Graph) shortestCycle(start string) []string {
	cameFrom := map[string]string{}
	for queue := []string{start}; len(queue) > 0 && cameFrom[start] == ""; queue = queue[1:] {
		for _, child := range g.children[queue[0]] {
			if _, seen := cameFrom[child]; !seen {
				cameFrom[child] = queue[0]
				queue = append(queue, child)
			}
		}
	}
	var cycle []string
	for path := cameFrom[start]; path != start; path = cameFrom[path] {
		cycle = append(cycle, path)
	}
	cycle = append(cycle, start)
	slices.Reverse(cycle)
	return cycle
}

// components is Tarjan's search for strongly connected components. It follows edges upstream,
// so a component comes out after all that feed it.
func (g *Graph) components() [][]string {
	var (
		components [][]string
		stack      []string
		number     = make(map[string]int, len(g.paths))
		placed     = make(map[string]bool, len(g.paths))
		visit      func(path string) (lowest int)
	)
	visit = func(path string) int {
		number[path] = len(number) + 1
		lowest, base := number[path], len(stack)
		stack = append(stack, path)
		for _, parent := range g.parents[path] {
			if number[parent] == 0 {
				lowest = min(lowest, visit(parent))
			} else if !placed[parent] {
				lowest = min(lowest, number[parent])
			}
		}
		if lowest == number[path] {
			component := slices.Sorted(slices.Values(stack[base:]))
			for _, member := range component {
				placed[member] = true
			}
			components, stack = append(components, component), stack[:base]
		}
		return lowest
	}
	for _, path := range g.paths {
		if number[path] == 0 {
			visit(path)
		}
	}
	return components
}

// index finds scripts by asset. Patterns are kept apart, so that the usual lookup scans only those.
type index struct {
	exact, patterns map[Asset][]string
}

func (x *index) add(path string, assets []Asset) {
	if x.exact == nil {
		x.exact, x.patterns = map[Asset][]string{}, map[Asset][]string{}
	}
	for _, asset := range assets {
		if asset.IsPattern() {
			x.patterns[asset] = append(x.patterns[asset], path)
		} else {
			x.exact[asset] = append(x.exact[asset], path)
		}
	}
}

func (x *index) find(asset Asset) []string {
	found := slices.Clone(x.exact[asset])
	for pattern, paths := range x.patterns {
		if pattern.Overlaps(asset) {
			found = append(found, paths...)
		}
	}
	if asset.IsPattern() {
		for concrete, paths := range x.exact {
			if asset.Matches(concrete) {
				found = append(found, paths...)
			}
		}
	}
	return sortedSet(found)
}

func sortedSet(paths []string) []string {
	slices.Sort(paths)
	return slices.Compact(paths)
}

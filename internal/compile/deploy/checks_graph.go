package deploy

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/config/spelling"
	"github.com/millrace/millrace/pkg/assets"
)

// checkGraph reports cycles, and edges that the author probably meant and did not get.
func (c *compiler) checkGraph() {
	graph := c.Graph()
	nodes := map[string]*unit{}
	var written []assets.Asset
	for _, u := range c.units {
		if u.Node {
			nodes[u.Path], written = u, append(written, u.Writes...)
		}
	}
	for _, u := range c.units {
		if u.Node && u.Library == nil {
			c.checkInputs(u, graph, written)
			c.checkReads(u, graph)
			c.checkTarget(u, graph, nodes)
		}
	}
	reported := map[string]bool{}
	for _, cycle := range graph.Cycles() {
		for i, path := range cycle {
			if !reported[path] {
				reported[path] = true
				c.reportCycle(nodes[path], cycle, i, graph)
			}
		}
	}
}

func (c *compiler) checkInputs(u *unit, graph *assets.Graph, written []assets.Asset) {
	for _, input := range u.Annotations.On {
		asset := input.Asset
		if asset.Kind == assets.Volume {
			asset = storeOf(asset)
		}
		switch {
		case asset.Kind != assets.Volume && slices.Contains(u.Writes, input.Asset):
			c.warn(u, input.Line, fmt.Sprintf("the script writes %s itself, and a script never triggers itself", asset), "remove the line")
		case asset.Kind == assets.Relation:
			c.checkDBTInput(u, input, graph)
		case asset.IsForEachTable():
			glob := strings.NewReplacer(assets.TableToken, "*", assets.SchemaToken, "*").Replace(asset.String())
			c.fail(u, input.Line, assets.TableToken+" has a meaning only in a materialize line", fmt.Sprintf("name one table, or follow them all with `on %s`", glob))
		case asset.IsPattern() && slices.ContainsFunc(written, func(target assets.Asset) bool { return target.MayName(asset) }):
		case len(graph.Producers(asset)) == 0:
			others := slices.DeleteFunc(slices.Clone(written), func(other assets.Asset) bool { return slices.Contains(u.Writes, other) })
			if fix := suggestAsset(asset, others); fix != "" {
				c.warn(u, input.Line, fmt.Sprintf("%s has no producer: no node is known to write it", input.Asset), fix)
			}
		}
	}
	for _, mute := range u.Annotations.Mute {
		if !slices.ContainsFunc(u.Reads, mute.Asset.Matches) {
			c.warn(u, mute.Line, fmt.Sprintf("mute has no effect, because the script is not seen to read %s", mute.Asset), "correct the name, or remove the line")
		}
	}
}

// suggestAsset is empty for an object whose name is like none that a node writes, since another program will put it there.
func suggestAsset(asset assets.Asset, written []assets.Asset) string {
	if slashed := assets.NewObject("", asset.Path); asset.Kind == assets.Object && slices.Contains(written, slashed) {
		return fmt.Sprintf("a slash is missing: write %s", slashed)
	}
	if asset.Kind == assets.Object {
		return suggestNearest(asset, written, "")
	}
	return suggestNearest(asset, written, "add a node that writes it, or correct the name; a write to a computed name is not seen here, but still triggers this script")
}

// suggestNearest is spelling.Suggest for assets. The same path in another kind of store counts as nearest.
func suggestNearest(asset assets.Asset, candidates []assets.Asset, fallback string) string {
	var paths []string
	for _, candidate := range candidates {
		if candidate.Kind == asset.Kind {
			paths = append(paths, candidate.Path)
		} else if candidate.Path == asset.Path {
			return fmt.Sprintf("did you mean %s?", candidate)
		}
	}
	if path, ok := spelling.Nearest(asset.Path, paths); ok {
		return fmt.Sprintf("did you mean %s?", assets.Asset{Kind: asset.Kind, Path: path})
	}
	return fallback
}

// checkReads warns where Windmill, in which every read triggers, would have an edge that is missing here.
func (c *compiler) checkReads(u *unit, graph *assets.Graph) {
	for _, read := range u.followableReads() {
		if slices.ContainsFunc(u.Triggers, func(trigger assets.Asset) bool { return trigger.Matches(read.Asset) || read.Asset.Matches(trigger) }) {
			continue
		}
		if slices.ContainsFunc(graph.Producers(read.Asset), func(producer string) bool { return producer != u.Path }) {
			c.warn(u, read.Line,
				fmt.Sprintf("%s is read but does not trigger this script, because its on lines decide; in Windmill it would", read.Asset),
				fmt.Sprintf("add `on %s` to follow it, or `mute %[1]s` to confirm this; reads_trigger: true in millrace.yaml makes every read a trigger", read.Asset))
		}
	}
}

// checkTarget warns when two scripts manage one table and one of them would wipe the other's rows.
func (c *compiler) checkTarget(u *unit, graph *assets.Graph, nodes map[string]*unit) {
	m := u.Annotations.Materialize
	if m == nil || m.Manual || !m.Strategy.Properties().Replaces || u.Annotations.Partitioned != nil {
		return
	}
	for _, path := range graph.Producers(m.Target) {
		if other := nodes[path].Annotations.Materialize; path != u.Path && other != nil && other.Target == m.Target {
			c.warn(u, m.Line, fmt.Sprintf("%s also materializes %s, and each run of this script replaces its rows", path, m.Target),
				"give each script its own table, or use append or key= in both")
			return
		}
	}
}

// reportCycle points at the line through which the script before u in the cycle triggers it.
func (c *compiler) reportCycle(u *unit, cycle []string, position int, graph *assets.Graph) {
	parent := cycle[(position+len(cycle)-1)%len(cycle)]
	trigger := u.Triggers[slices.IndexFunc(u.Triggers, func(asset assets.Asset) bool { return slices.Contains(graph.Producers(asset), parent) })]
	fix := fmt.Sprintf("break it at one script; here, add `mute %s`", trigger)
	if slices.ContainsFunc(u.Annotations.On, func(input assets.Input) bool { return input.Asset == trigger }) {
		fix = fmt.Sprintf("break it at one script; here, replace `on %s` with `mute %[1]s`", trigger)
	}
	if trigger.Kind == assets.Volume {
		fix = "a script that mounts a volume may write it; where it only reads, write volume:ro"
	}
	c.fail(u, u.triggerLines[trigger], "scripts trigger each other in a cycle: "+describeCycle(cycle, position), fix)
}

// describeCycle goes once around from the given position. A very long cycle is cut short, as each member prints it.
func describeCycle(cycle []string, position int) string {
	const maxShown = 50
	var steps []string
	for i := range min(len(cycle), maxShown) {
		steps = append(steps, cycle[(position+i)%len(cycle)])
	}
	if len(cycle) > maxShown {
		steps = append(steps, fmt.Sprintf("(%d more)", len(cycle)-maxShown))
	}
	return strings.Join(append(steps, cycle[position]), " -> ")
}

// checkTriggerLines finds lines about when a script runs that cannot do what they say.
func (c *compiler) checkTriggerLines(u *unit) {
	a := u.Annotations
	if !u.Node {
		return
	}
	if a.TriggerAll && len(u.Triggers) < 2 {
		c.warn(u, a.TriggerLine, "trigger all has no effect, because the script has fewer than two inputs", "add an on line for each input, or remove the line")
	}
	if a.Debounce.Line > 0 && len(u.Triggers) == 0 {
		c.warn(u, a.Debounce.Line, "debounce has no effect, because no asset triggers the script", "add an on line, or remove the line")
	}
	p := a.Partitioned
	if a.Freshness.Line > 0 && (u.NeedsEvent || p != nil && p.IsDynamic()) {
		c.warn(u, a.Freshness.Line, "this script cannot be run again without an event or a partition, so freshness only shows in `pipeline status`",
			"keep the line if that is enough")
	}
	for _, schedule := range c.Schedules {
		if schedule.Script != u.Path || p == nil {
			continue
		}
		if _, err := p.KeyIn(schedule.Args); err != nil && (p.IsDynamic() || !errors.Is(err, assets.ErrNoKey)) {
			c.fail(u, p.Line, fmt.Sprintf("the schedule %s: %v", schedule.Path, err), "name a partition of this script in the schedule's args")
		}
	}
}

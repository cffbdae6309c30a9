package deploystore

import (
	"maps"
	"slices"

	"github.com/millrace/millrace/internal/deploy"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
)

// Plan is what the planner needs of a deployment. Broken nodes are in it, so
// that a cascade that reaches one fails visibly and keeps its input.
func Plan(d *deploy.Deployment) jobs.Plan {
	plan := jobs.Plan{Deployment: d.ID}
	for _, path := range slices.Sorted(maps.Keys(d.Scripts)) {
		s := d.Scripts[path]
		node := jobs.Node{Path: path, Hash: s.Hash, Tag: s.Tag, Retry: s.Annotations.Retry, Broken: len(s.Errors) > 0}
		if s.Node {
			node.Triggers, node.Reads, node.Writes = s.Triggers, s.Reads, s.Writes
		}
		if m := s.Annotations.Materialize; m != nil {
			node.Replaces = m.Strategy == assets.Replace && !m.Manual
		}
		plan.Nodes = append(plan.Nodes, node)
	}
	for _, s := range d.Schedules {
		if s.Enabled && d.Scripts[s.Script] != nil {
			plan.Schedules = append(plan.Schedules, jobs.Schedule{
				Path: s.Path, Script: s.Script, Cron: s.Cron, Timezone: s.Timezone, PausedUntil: s.PausedUntil,
				Args: s.Args, Tag: s.Tag, Retry: s.Retry,
			})
		}
	}
	return plan
}

package planner

import "github.com/millrace/millrace/pkg/assets"

// notifyTests makes due the deferred tests that follow a table which a run has left as it was. The table has caught up all the same.
func (p *Planner) notifyTests(r *run, table assets.Asset) {
	for _, v := range p.graph.subscribers(table) {
		if !v.RunsTests {
			continue
		}
		for _, change := range p.workForChange(r, v, table) {
			p.addChange(v.Path, change)
		}
	}
}

package operations

import (
	"fmt"
	"slices"

	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// checkRefresh refuses, before any cursor is cleared, a full refresh that would lose what no run can make again.
func (p *plan) checkRefresh() error {
	d, event, scripts := p.deployment, p.event, p.scripts
	if !event.FullRefresh || event.Force {
		return nil
	}
	var problems []diagnostic.Diagnostic
	graph := d.Graph()
	chosen := func(path string) bool { return slices.Contains(scripts, d.Scripts[path]) }
	for i, script := range scripts {
		m := script.Annotations.Materialize
		if m == nil || m.Manual || slices.Contains(event.Absent, m.Target) {
			continue
		}
		landedElsewhere := func(t assets.Asset) bool {
			producers := graph.Producers(t)
			return t.Kind == assets.Object && !t.IsPattern() && len(producers) > 0 && !slices.ContainsFunc(producers, chosen)
		}
		loss, fix := "", "leave the node out with --from or --to, or pass --force"
		switch {
		case m.Strategy.Properties().KeepsHistory:
			loss = "its history"
		case script.Annotations.Partitioned != nil:
			loss, fix = "its other partitions", "rebuild them with `pipeline backfill --force`, or pass --force"
		case !m.Strategy.Properties().Replaces && event.Nodes[i].Replay == nil && slices.ContainsFunc(script.Triggers, landedElsewhere):
			loss, fix = "all batches but the last", "refresh its extractor too, or use `pipeline replay --full-refresh`, or pass --force"
		default:
			continue
		}
		problems = append(problems, diagnostic.Diagnostic{
			Code: diagnostic.Conflict, File: script.File, Line: m.Line, Severity: diagnostic.Error, Script: script.Path,
			Message: fmt.Sprintf("a full refresh of %s would discard %s", m.Target, loss), Fix: fix,
		})
	}
	if len(problems) > 0 {
		return diagnostic.Conflict.New("nothing was run, because of the errors above").WithCause(diagnostic.List(problems))
	}
	return nil
}

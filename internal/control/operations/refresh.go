package operations

import (
	"fmt"
	"maps"
	"path"
	"slices"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/compile/deploystore"
	"github.com/millrace/millrace/internal/control/planner"
	"github.com/millrace/millrace/internal/control/staleness"
	"github.com/millrace/millrace/internal/protocol/status"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// checkRefresh refuses, before any cursor is cleared, a full refresh that would lose what no run can make again.
func (p *plan) checkRefresh() error {
	if err := p.checkEachTable(); err != nil || !p.event.FullRefresh || p.event.Force {
		return err
	}
	var problems []diagnostic.Diagnostic
	graph := p.deployment.Graph()
	for _, name := range slices.Sorted(maps.Keys(p.deployment.Scripts)) {
		script := p.deployment.Scripts[name]
		m := script.Managed()
		if m == nil || slices.Contains(p.event.Absent, m.Target) {
			continue
		}
		check := p.lossInOthers
		if slices.Contains(p.scripts, script) {
			check = p.lossInChosen
		}
		if harm, fix := check(script, p.extractorsOf(graph, script)); harm != "" {
			problems = append(problems, diagnostic.Diagnostic{
				Code: diagnostic.Conflict, File: script.File, Line: m.Line, Severity: diagnostic.Error, Script: script.Path, Message: harm, Fix: fix,
			})
		}
	}
	if len(problems) > 0 {
		return diagnostic.Conflict.New("nothing was run, because of the errors above").WithCause(diagnostic.List(problems))
	}
	return nil
}

// extractors are the scripts that land a loader's objects, directly or through one another.
type extractors struct{ chosen, others []*deploy.Script }

func (p *plan) extractorsOf(graph *assets.Graph, loader *deploy.Script) (found extractors) {
	for all := []*deploy.Script{loader}; len(all) > 0; all = all[1:] {
		for _, trigger := range all[0].Triggers {
			for _, producer := range graph.Producers(trigger) {
				script := p.deployment.Scripts[producer]
				switch {
				case trigger.Kind != assets.Object || slices.Contains(found.chosen, script) || slices.Contains(found.others, script):
					continue
				case slices.Contains(p.scripts, script):
					found.chosen = append(found.chosen, script)
				default:
					found.others = append(found.others, script)
				}
				all = append(all, script)
			}
		}
	}
	return found
}

// lossInChosen says what the refresh of a chosen script's table would discard, if anything.
func (p *plan) lossInChosen(script *deploy.Script, from extractors) (harm, fix string) {
	m := script.Managed()
	discards := fmt.Sprintf("a full refresh of %s would discard ", m.Target)
	// A volume is where a script keeps a cursor that a refresh cannot clear, unless it uses its state for that.
	ownCursor := slices.IndexFunc(from.chosen, func(extractor *deploy.Script) bool {
		return slices.ContainsFunc(extractor.Writes, func(a assets.Asset) bool { return a.Kind == assets.Volume }) && !deploystore.KeepsState(p.deployment, extractor)
	})
	switch {
	case m.Strategy.Properties().KeepsHistory:
		return discards + "its history", "leave the node out with --from or --to, or pass --force"
	case script.Annotations.Partitioned != nil && !p.repartitions(script):
		return discards + "its other partitions", "rebuild them with `pipeline backfill --force`, or pass --force"
	case script.Recomputes() || p.event.Nodes[0].Replay != nil:
	case len(from.chosen) > 0 && len(from.others) > 0:
		return discards + "the batches of " + from.others[0].Path + ", which would not run", "refresh all its extractors at once, or use `pipeline replay --full-refresh`, or pass --force"
	case len(from.others) > 0 && slices.ContainsFunc(script.Triggers, func(t assets.Asset) bool { return t.Kind == assets.Object && !t.IsPattern() }):
		return discards + "all batches but the last", "refresh its extractor too, or use `pipeline replay --full-refresh`, or pass --force"
	case slices.ContainsFunc(p.deployment.Triggers, func(t deploy.Trigger) bool { return t.Script == script.Path }):
		return discards + "the batches of its trigger", "use `pipeline replay --full-refresh`, or pass --force"
	case ownCursor >= 0:
		return discards + "its rows if " + from.chosen[ownCursor].Path + " keeps a cursor in its volume, which a refresh does not clear",
			"make that script start again, as by emptying the volume, and pass --force; or use `pipeline replay --full-refresh`"
	}
	return "", ""
}

// lossInOthers says why a loader that was not chosen can neither take again the pages of an extractor that starts again, nor be rebuilt from them.
func (p *plan) lossInOthers(script *deploy.Script, from extractors) (harm, fix string) {
	m := script.Managed()
	restarted := slices.IndexFunc(from.chosen, func(extractor *deploy.Script) bool { return deploystore.KeepsState(p.deployment, extractor) })
	var loss string
	switch {
	case restarted < 0 || script.Recomputes() || m.Strategy.Properties().Upserts:
		return "", ""
	case m.Strategy.Properties().KeepsHistory:
		loss = "its history"
	case script.Annotations.Partitioned != nil:
		loss = "partitions that get no page"
	case len(from.others) > 0:
		loss = "the batches of " + from.others[0].Path
	default:
		return "", ""
	}
	return fmt.Sprintf("a full refresh of %s would land again the rows that %s has, and rebuilding that table would discard %s", from.chosen[restarted].Path, m.Target, loss),
		"rebuild the chosen tables with `pipeline replay --full-refresh`, which runs no extractor; or pass --force"
}

// fixFor is the planner's command for a node, except that a blocked table which a script makes is rebuilt, rather than kept as it is.
func fixFor(d *deploy.Deployment, sources map[string][]staleness.SourceTable, node status.Node) diagnostic.Action {
	writer := d.WriterOf(node.Incomplete)
	if node.Fix.Kind != diagnostic.AcceptLoss || writer == nil {
		return node.Fix
	} else if source, found := sourceOf(sources, node.Incomplete); found {
		return source.Resync()
	}
	withAncestors, m := diagnostic.FullRefresh.On(path.Dir(writer.Path)).With("--to", writer.Path), writer.Managed()
	if m == nil {
		return withAncestors
	}
	// The objects of a glob may have been lost too, so its extractors land them again.
	action := d.RefreshAction(writer, false)
	if action.Kind == diagnostic.FullRefresh && !writer.NeedsEvent && slices.ContainsFunc(objectsAmong(writer.Triggers), assets.Asset.IsPattern) {
		action = withAncestors
	}
	if m.Strategy.Properties().KeepsHistory || writer.Annotations.Partitioned != nil || planner.LacksFiles(node.Loss) {
		action = action.With("--force")
	}
	return action
}

package planner

import (
	"fmt"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/status"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// OrphansFix gives the ways on from what Orphans found.
const OrphansFix = "restore the file, or if it was renamed, add the line `renamed_from <old path>` to the new one; to go on without it and keep its state " +
	"in case it returns, pass --allow-orphans to `millrace pipeline run`, `pipeline dev` or `deploy`, which also takes --force"

// OrphansError refuses a deploy for what Orphans found.
func OrphansError(orphans []status.Orphan) error {
	var reasons []string
	for _, orphan := range orphans {
		reasons = append(reasons, orphan.Reason)
	}
	return diagnostic.Orphans.Errorf("the deploy would orphan live state:\n  %s", strings.Join(reasons, "\n  ")).WithFix(OrphansFix)
}

// Orphans describes each cursor, inbox and source position that the plan would leave without its script or trigger file.
func (p *Planner) Orphans(plan events.Plan, r events.Renames) (orphans []status.Orphan) {
	next := map[string]events.Node{}
	for _, n := range plan.Nodes {
		next[n.Path] = n
	}
	var added []identity
	sources := r.Reversed()
	for _, n := range plan.Nodes {
		if old := p.graph.vertices[n.Path]; sources.Scripts[n.Path] == "" && (old == nil || old.RenamedFrom != n.RenamedFrom) {
			added = append(added, scriptIdentity(n))
		}
	}
	spent := declaredNames(scriptIdentities(p.Plan))
	for _, current := range p.Plan.Nodes {
		n, script := p.Nodes[current.Path], current.Path
		if n == nil {
			continue
		}
		heir, kept := next[r.Script(script)]
		if !kept && n.Cursor != nil {
			orphans = append(orphans, status.Orphan{Path: script, Reason: script + " is gone, and has a cursor"})
		}
		for _, id := range added {
			// The new script would start without the cursor, and load again all that the old one has.
			old := scriptIdentity(current)
			if kept && n.Cursor != nil && r.Scripts[script] == "" && id.name != script &&
				(id.renamedFrom == script && !spent[script] || old.sameText(id) && !old.resembles(scriptIdentity(heir))) {
				orphans = append(orphans, status.Orphan{Path: script, Reason: fmt.Sprintf("%s seems to have become %s, but is still there, and has a cursor", script, id.name)})
			}
		}
		// The inputs of a managed table go to its next loader, or are kept for it.
		if table := targetOf(current); current.Managed && table != (assets.Asset{}) {
			if loader := loaderIn(plan, table, r.Script(script)); kept && loader == nil || loader != nil && loader.Path != heir.Path {
				continue
			}
		}
		if !kept && slices.ContainsFunc(n.waiting(), func(w *work) bool { return w.Call != nil || w.batch() != nil }) {
			orphans = append(orphans, status.Orphan{Path: script, Reason: script + " is gone, and events wait for it"})
		}
		stranded := func(w *work) bool {
			return w.Version != nil && subscribes(current, w.Version.Asset) && !subscribes(heir, w.Version.Asset)
		}
		// A script that has errors keeps its edges, and a loader that has lost only its `pipeline` or `on` line has its inputs kept.
		items := slices.Concat(n.Inbox, n.AwaitingInputs)
		if i := slices.IndexFunc(items, stranded); i >= 0 && !heir.Broken && (!heir.Managed || !missesInput(&heir, items[i].Version.Asset)) {
			orphans = append(orphans, status.Orphan{Path: script, Reason: fmt.Sprintf("%s no longer loads %s, which waits in its inbox", script, items[i].Version.Asset)})
		}
	}
	return append(orphans, p.orphanedPositions(plan, r)...)
}

// orphanedPositions finds each trigger file that is gone, where a new one may be meant to carry on from it. One that is only removed harms nothing.
func (p *Planner) orphanedPositions(plan events.Plan, r events.Renames) (orphans []status.Orphan) {
	next, sources := triggerIdentities(plan, events.Renames{}), r.Reversed()
	for i, old := range triggerIdentities(p.Plan, r) {
		if _, hasRead := p.Sources[p.Plan.TriggerFiles[i].Source]; !hasRead || slices.ContainsFunc(next, func(id identity) bool { return id.name == r.Trigger(old.name) }) {
			continue
		}
		for _, id := range next {
			if p.graph.triggerFiles[id.name] == nil && sources.Triggers[id.name] == "" && old.resembles(id) {
				orphans = append(orphans, status.Orphan{Path: old.name, Reason: fmt.Sprintf("the trigger %s is gone, and has a position that %s would not carry on from", old.name, id.name)})
				break
			}
		}
	}
	return orphans
}

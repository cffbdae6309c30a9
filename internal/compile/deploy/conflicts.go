package deploy

import (
	"fmt"
	"maps"
	"path"
	"slices"

	"github.com/millrace/millrace/internal/catalog/provenance"
	"github.com/millrace/millrace/internal/compile/workspace"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// LastWrites holds the latest managed write to each table of every lake.
type LastWrites = map[assets.Asset]provenance.LastWrite

// Conflict is an edit of a script that does not fit the rows which it has stored.
type Conflict struct {
	provenance.Conflict
	// Problem places it in the script, and has the command that mends it.
	Problem diagnostic.Diagnostic
}

// ConflictOf gives the conflict that keeps a script from writing its table, or nil.
func (d *Deployment) ConflictOf(s *Script, tables LastWrites) *Conflict {
	m := s.Managed()
	switch {
	case m == nil || len(s.Errors) > 0:
		return nil
	case s.WritesEachTable():
		return d.conflictOfEachTable(s, tables)
	case m.Target.IsPattern():
		return nil
	}
	next := *d.Provenance(s, "", nil)
	c := &Conflict{Conflict: tables[m.Target].ConflictWith(next)}
	var problem *diagnostic.Diagnostic
	if c.Reason != "" {
		problem = diagnostic.TableConflict.Errorf("%s %s", m.Target, c.Reason).WithFixf("undo the edit, or rebuild the table with %s", d.RefreshAction(s, c.LosesHistory))
	} else if former, found := d.formerTarget(s, next, tables); found {
		problem = targetConflict(former, m.Target, tables, d.RefreshAction(s, tables[m.Target].KeepsHistory()))
	} else {
		return nil
	}
	problem.File, problem.Line, problem.Script, problem.Permanent = s.File, m.Line, s.Path, true
	if p := s.Annotations.Partitioned; c.Repartitions && p != nil {
		problem.Line = p.Line
	}
	c.Problem = *problem
	return c
}

// Conflicts lists the problems of those of the scripts that have a conflict.
func (d *Deployment) Conflicts(scripts []*Script, tables LastWrites) (problems []diagnostic.Diagnostic) {
	for _, s := range scripts {
		if c := d.ConflictOf(s, tables); c != nil {
			problems = append(problems, c.Problem)
		}
	}
	return problems
}

func (d *Deployment) formerTarget(s *Script, next provenance.Record, tables LastWrites) (assets.Asset, bool) {
	target := s.Managed().Target
	formerPath, _ := workspace.CutScriptSuffix(s.Annotations.RenamedFrom)
	if _, exists := tables[target]; !exists && next.Accumulates() {
		if _, found := provenance.FormerTarget(tables, target, next, formerPath); !found {
			formerPath = d.formerPath(s, tables)
		}
	}
	if _, found := provenance.FormerTarget(tables, target, next, formerPath); !found {
		return assets.Asset{}, false
	}
	last, exists := tables[target]
	tables = maps.Clone(tables)
	maps.DeleteFunc(tables, func(table assets.Asset, _ provenance.LastWrite) bool {
		// The script that had this path may go on under another, and the snapshots of two lakes cannot be compared.
		writer := d.WriterOf(table)
		return table != target && (writer != nil && (exists || writer.Managed() != nil) || last.Script == s.Path && storeOf(table) != storeOf(target))
	})
	return provenance.FormerTarget(tables, target, next, formerPath)
}

// formerPath finds, for a script that has no table yet, the one like it that is gone and has left a table.
// It goes by the catalogs, since a check has no event log.
func (d *Deployment) formerPath(script *Script, tables LastWrites) string {
	gone, added := map[string][2]string{}, map[string][2]string{}
	// A script that has had several tables is known by the last.
	newest := map[string]int64{}
	for table, last := range tables {
		if last.Script != "" && d.Scripts[last.Script] == nil && last.Snapshot >= newest[last.Script] && d.WriterOf(table) == nil {
			gone[last.Script], newest[last.Script] = last.Likeness(), last.Snapshot
		}
	}
	if len(gone) == 0 {
		return ""
	}
	for _, s := range d.Scripts {
		if m := s.Managed(); m != nil && len(s.Errors) == 0 && tables[m.Target].Script == "" {
			declared, _ := workspace.CutScriptSuffix(s.Annotations.RenamedFrom)
			if _, isGone := gone[declared]; isGone {
				delete(gone, declared)
			} else {
				added[s.Path] = d.Provenance(s, "", nil).Likeness()
			}
		}
	}
	for old, path := range provenance.PairByLikeness(gone, added) {
		if path == script.Path {
			return old
		}
	}
	return ""
}

func targetConflict(former, target assets.Asset, tables LastWrites, refresh diagnostic.Action) *diagnostic.Diagnostic {
	problem := diagnostic.TableConflict.Errorf("the script's target is %s, but the rows that it has loaded are in %s", target, former)
	_, exists := tables[target]
	if exists || storeOf(former) != storeOf(target) {
		return problem.WithFixf("name %s on the materialize line, or start again with %s", former, refresh)
	}
	return problem.WithFixf("name %s on the materialize line, or move them with %s, or start again with %s",
		former, diagnostic.Rename.On(former.String()).With(target.String()), refresh)
}

// Writes reports whether there is a script at a path that is known to write a table.
func (d *Deployment) Writes(script string, table assets.Asset) bool {
	return d.Scripts[script] != nil && slices.ContainsFunc(d.Scripts[script].Writes, table.Overlaps)
}

// WriterOf gives a script that is known to write a table, or nil.
func (d *Deployment) WriterOf(table assets.Asset) *Script {
	for _, path := range slices.Sorted(maps.Keys(d.Scripts)) {
		if slices.ContainsFunc(d.Scripts[path].Writes, table.Overlaps) {
			return d.Scripts[path]
		}
	}
	return nil
}

// RefreshAction is the full refresh that rebuilds one script's table, and as few others as it can.
func (d *Deployment) RefreshAction(s *Script, force bool) diagnostic.Action {
	folder, graph := path.Dir(s.Path), d.Graph()
	var extractors []string
	for _, trigger := range s.Triggers {
		// Each version of such an object overwrites the last, so the script alone could load only one.
		if trigger.Kind == assets.Object && !trigger.IsPattern() && !s.Managed().Strategy.Properties().Replaces {
			extractors = append(extractors, graph.Producers(trigger)...)
		}
	}
	action := diagnostic.FullRefresh.On(folder).With("--from", s.Path, "--to", s.Path)
	switch {
	case s.NeedsEvent && !d.IsStreamed(s):
		action = action.With(s.UploadFlag()...)
	case s.NeedsEvent, slices.ContainsFunc(extractors, func(extractor string) bool { return !InFolder(folder, extractor) }):
		action = s.ReplayAction().With("--full-refresh")
	case len(extractors) > 0:
		action = diagnostic.FullRefresh.On(folder).With("--to", s.Path)
	case d.LoadsDeliveredKey(s):
		// No script can land the versions again, and the one that was there before the key was followed is not kept.
		if force = true; s.Annotations.Partitioned == nil {
			action = s.ReplayAction().With("--full-refresh")
		}
	}
	if p := s.Annotations.Partitioned; p != nil && p.IsDynamic() && action.Kind == diagnostic.FullRefresh {
		action = action.With("--partition", "<key>")
	}
	if force {
		action = action.With("--force")
	}
	return action
}

// LoadsDeliveredKey reports whether a table builds up from the versions of a key that no script is known to write.
func (d *Deployment) LoadsDeliveredKey(s *Script) bool {
	return s.Managed() != nil && !s.Managed().Strategy.Properties().Replaces && !d.LoadsOnlyGlobs(s) &&
		slices.ContainsFunc(s.Triggers, func(t assets.Asset) bool { return t.Kind == assets.Object && !t.IsPattern() && !d.isLanded(t) })
}

// ReplayAction is the command that loads all of a script's kept inputs again.
func (s *Script) ReplayAction() diagnostic.Action {
	return diagnostic.Replay.On(s.Path).With("--since", "1970-01-01")
}

// UploadFlag is the flag of `pipeline run` that gives the script a file.
func (s *Script) UploadFlag() []string { return []string{"--upload", fmt.Sprintf("%s=<file>", s.Path)} }

// IsStreamed reports whether a trigger or a webhook feeds the script.
func (d *Deployment) IsStreamed(s *Script) bool {
	return slices.ContainsFunc(s.Annotations.Events, func(e assets.Event) bool { return e.Kind != assets.OnSchedule && e.Kind != assets.OnUpload }) ||
		slices.ContainsFunc(d.Triggers, func(t Trigger) bool { return t.Script == s.Path })
}

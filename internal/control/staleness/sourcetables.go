package staleness

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/protocol/status"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/triggers"
)

// SourceTable is a table that a CDC trigger follows.
type SourceTable struct {
	triggers.Table
	Trigger, Script string
	// Asset is its lake table. It is zero if the script has none, or if the name is that of another table.
	Asset assets.Asset
	// Alone is set if the script has {table}, so that the table has a status and a resync of its own.
	Alone bool
	// TriggerResync is set while the whole trigger needs a resync.
	TriggerResync *status.Resync
}

// SourceTables lists the source tables of a deployment's triggers, by script. files is what the log says of each trigger.
func SourceTables(d *deploy.Deployment, files map[string]status.Trigger) map[string][]SourceTable {
	all := map[string][]SourceTable{}
	for _, t := range d.Triggers {
		script, file := d.Scripts[t.Script], files[t.Name]
		// A disabled trigger may be one that another has replaced.
		replaced := !t.Enabled && slices.ContainsFunc(d.Triggers, func(other deploy.Trigger) bool { return other.Enabled && other.Script == t.Script })
		if script == nil || replaced {
			continue
		}
		taken, copied := d.TakenNames(script), map[assets.Asset]bool{}
		var tables []SourceTable
		for _, table := range file.Tables {
			source := SourceTable{Table: table, Trigger: t.Name, Script: t.Script, Alone: script.WritesEachTable(), TriggerResync: file.Resync}
			if m := script.Managed(); m != nil {
				source.Asset = m.Target.ForTable(table.Schema, table.Name)
			}
			tables, copied[source.Asset] = append(tables, source), copied[source.Asset] || table.Copied
		}
		for i, source := range tables {
			if source.Alone && (taken[source.Asset] != "" || copied[source.Asset] && !source.Copied) {
				tables[i].Asset = assets.Asset{}
			}
		}
		all[t.Script] = append(all[t.Script], tables...)
	}
	return all
}

// LakeTables gives the lake tables of each script's source tables.
func LakeTables(sources map[string][]SourceTable) map[string][]assets.Asset {
	all := map[string][]assets.Asset{}
	for script, tables := range sources {
		for _, source := range tables {
			if source.Asset != (assets.Asset{}) {
				all[script] = append(all[script], source.Asset)
			}
		}
	}
	return all
}

// Resync is the command that copies the table again.
func (t SourceTable) Resync() diagnostic.Action {
	if !t.Alone {
		return diagnostic.Resync.On(t.Trigger)
	}
	return diagnostic.Resync.On(t.Trigger).With("--table", t.String())
}

// cause says why the table does not follow its source, apart from any fault of its whole trigger. A first copy is no fault.
func (t SourceTable) cause() (c cause, found bool) {
	switch {
	case t.ResyncRequested, t.State == triggers.Copying && t.Copied:
		return cause{reason: fmt.Sprintf("the resync of %s has not ended; a fleet or `millrace pipeline dev` carries it out", t)}, true
	case t.State != triggers.Stopped:
		return c, false
	case t.Fault == nil:
		return cause{fmt.Sprintf("%s is stopped", t), t.Resync()}, true
	}
	c.reason = fmt.Sprintf("%s is stopped: %s", t, diagnostic.OneLine(t.Fault.Error()))
	if c.fix = t.Fault.Action; c.fix.Kind == diagnostic.Resync {
		// The trigger may have been renamed since the fault was logged.
		c.fix = t.Resync()
	}
	return c, true
}

// sourceCauses gives those of the script's source tables: what blocks the stopped ones, and what leaves the others stale.
func (f Facts) sourceCauses() (blocked, stale []cause) {
	for _, source := range f.Sources {
		switch c, found := source.cause(); {
		case !found || source.TriggerResync != nil:
		case source.State == triggers.Stopped && !source.ResyncRequested:
			blocked = append(blocked, c)
		default:
			stale = append(stale, c)
		}
	}
	return blocked, stale
}

// ForTable narrows the facts of a script with {table} to one source table, as if it were the script's only one.
func (f Facts) ForTable(source SourceTable) Facts {
	script, m := *f.Script, *f.Script.Managed()
	m.Target, script.Annotations.Materialize = source.Asset, &m
	f.Script, f.Sources = &script, []SourceTable{source}
	loss := f.Planner.TableLosses[source.Asset]
	f.Planner.Behind, f.Edits.Mirror = loss.Behind, true
	if loss.Commits != "" {
		f.Planner.Blocked = append([]string{fmt.Sprintf("%s is incomplete: %s", source.Asset, loss.Commits)}, f.Planner.Blocked...)
		f.Planner.Fix = source.Resync()
	}
	if source.State == triggers.Copying && !source.Copied {
		f.Planner.Waiting = append(slices.Clip(f.Planner.Waiting), "the first copy of "+source.String())
	}
	return f
}

// Upstream is a mirrored table that does not follow its source, with the cause.
type Upstream struct {
	table assets.Asset
	cause
}

// lossCause says what the lake table lacks that its source will not send again. node is the status of its script.
func (t SourceTable) lossCause(node status.Node) (c cause, found bool) {
	loss, fix := node.TableLosses[t.Asset], t.Resync()
	switch {
	case t.Alone:
	case node.Behind != nil:
		loss.Behind = node.Behind
	case node.Incomplete == t.Asset:
		loss.Commits, fix = node.Loss, cmp.Or(node.Fix, fix)
	}
	if loss.Behind != nil {
		return cause{loss.Behind.String(), fix}, true
	}
	return cause{"that is incomplete: " + loss.Commits, fix}, loss.Commits != ""
}

// StoppedUpstream gives, for each script, the mirrored tables that it is built from and that are stopped or need a resync.
// mirrors holds the status of the scripts that write them.
func StoppedUpstream(d *deploy.Deployment, sources map[string][]SourceTable, mirrors map[string]status.Node) map[string][]Upstream {
	found, flow := map[string][]Upstream{}, sync.OnceValue(d.DataFlow)
	for _, script := range slices.Sorted(maps.Keys(sources)) {
		for _, source := range sources[script] {
			c, stopped := source.cause()
			if resync := source.TriggerResync; resync != nil && !resync.Requested {
				c, stopped = cause{fmt.Sprintf("the trigger %s needs a resync", source.Trigger), diagnostic.Resync.On(source.Trigger)}, true
			} else if !stopped {
				c, stopped = source.lossCause(mirrors[script])
			}
			if !stopped || !source.Copied || source.Asset == (assets.Asset{}) {
				continue
			}
			readers := slices.Concat(flow().Subscribers(source.Asset), flow().Subscribers(source.Asset.CurrentView()))
			for path := range flow().Descendants(slices.DeleteFunc(readers, func(reader string) bool { return reader == script })...) {
				found[path] = append(found[path], Upstream{source.Asset, c})
			}
		}
	}
	return found
}

// upstreamCauses names the first such table, and counts the others.
func (f Facts) upstreamCauses() []cause {
	if len(f.Upstream) == 0 {
		return nil
	}
	first := f.Upstream[0]
	reason := fmt.Sprintf("it is built from %s, and %s", first.table, first.reason)
	if len(f.Upstream) > 1 {
		reason += fmt.Sprintf("; %d more of its tables do not follow their source", len(f.Upstream)-1)
	}
	return []cause{{reason, first.fix}}
}

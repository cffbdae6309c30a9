package planner

import (
	"fmt"
	"maps"
	"slices"

	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/status"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/triggers"
)

// The plan has only some tables of a script whose target has {table}. The others come from its trigger's list of source tables.

// sourceTables lists a trigger's tables in order, without what only their source needs.
func (p *Planner) sourceTables(file events.TriggerFile) (tables []triggers.Table) {
	all := p.Sources[file.Source].Tables[file.Name]
	for _, name := range sortedKeys(all) {
		table := all[name]
		table.Detail, table.Rows = nil, nil
		tables = append(tables, table)
	}
	return tables
}

// withSourceTables gives each such script, in the place of its target, the lake tables that its source has copied.
func (p *Planner) withSourceTables(plan events.Plan) events.Plan {
	if !slices.ContainsFunc(plan.Nodes, func(n events.Node) bool { return n.Target.IsForEachTable() }) {
		return plan
	}
	taken := slices.DeleteFunc(plan.Writes(), assets.Asset.IsForEachTable)
	plan.Nodes = mapped(plan.Nodes, func(n events.Node) events.Node {
		if !n.Target.IsForEachTable() {
			return n
		}
		var copied []assets.Asset
		for _, file := range plan.TriggerFiles {
			for _, source := range p.Sources[file.Source].Tables[file.Name] {
				if table := n.Target.ForTable(source.Schema, source.Name); file.Script == n.Path && source.Copied && !slices.Contains(taken, table) {
					if copied = append(copied, table); n.Mirrors && !n.Merges {
						copied = append(copied, table.CurrentView())
					}
				}
			}
		}
		n.Writes = slices.DeleteFunc(unionOf(n.Writes, copied), assets.Asset.IsForEachTable)
		return n
	})
	return plan
}

// changesCopiedTables reports whether a step adds a table to those that have been copied, or removes one.
func changesCopiedTables(before triggers.Progress, step triggers.Step) bool {
	for trigger, tables := range step.Tables {
		for name, table := range tables {
			if before.Tables[trigger][name].Copied != (table != nil && table.Copied) {
				return true
			}
		}
	}
	return false
}

// resyncTable asks for a new copy of one table of a trigger.
func (p *Planner) resyncTable(file *events.TriggerFile, table string) error {
	progress, known := p.Sources[file.Source].TableResynced(file.Name, table)
	if !known {
		return diagnostic.Refused.Errorf("the trigger %s has no table %s", file.Name, table).WithFixf("%s shows its tables", diagnostic.ListTriggers.Action().With("--tables"))
	}
	p.Sources[file.Source] = progress
	return nil
}

// noteCopies follows a successful run of a script with {table}. Each table that it has copied again has lost nothing.
func (p *Planner) noteCopies(v *vertex, r *run) {
	file := p.graph.triggerFiles[r.TriggerFile()]
	if file == nil || !v.Target.IsForEachTable() {
		return
	}
	for _, version := range r.Batches() {
		for _, name := range version.Batch.Copies {
			source, listed := p.Sources[file.Source].Tables[file.Name][name]
			if table := v.Target.ForTable(source.Schema, source.Name); listed {
				delete(p.Behind, table)
				delete(p.Losses, table)
				delete(p.Losses, table.CurrentView())
				// What was kept for an earlier script of the table is in the copy.
				p.released(&events.Released{Table: table})
			}
		}
	}
}

// tableLosses gives what each table of a script with {table} has lost. It is nil for any other script, which has one state for all.
func (p *Planner) tableLosses(v *vertex) (losses map[assets.Asset]status.TableLoss) {
	if !v.Target.IsForEachTable() {
		return nil
	}
	for _, table := range v.Writes {
		loss := status.TableLoss{Commits: p.Losses[table]}
		if LacksFiles(loss.Commits) {
			// A copy is compared with the table's rows, which cannot be read.
			loss.Commits += ", so drop the table before the resync"
		}
		if e, behind := p.Behind[table]; behind {
			loss.Behind = &e
		}
		if loss != (status.TableLoss{}) {
			ensureMap(&losses)
			losses[table] = loss
		}
	}
	return losses
}

// blockedTables says why each stopped or incomplete source table is so. The key is the name
// that its alert has: its lake table for a script with {table}, and otherwise its script.
func (p *Planner) blockedTables() map[string]string {
	blocked := map[string]string{}
	for _, file := range p.Plan.TriggerFiles {
		v := p.graph.vertices[file.Script]
		if v == nil {
			continue
		}
		losses := p.tableLosses(v)
		for _, source := range p.sourceTables(file) {
			name, detail := v.Path, ""
			if v.Target.IsForEachTable() {
				table := v.Target.ForTable(source.Schema, source.Name)
				if name = table.String(); losses[table].String() != "" {
					detail = diagnostic.Text(fmt.Sprintf("%s is incomplete: %s", table, losses[table]), "run "+diagnostic.Resync.On(file.Name).With("--table", source.String()).String())
				}
			}
			if source.State == triggers.Stopped && source.Fault != nil {
				detail = fmt.Sprintf("the trigger %s has stopped %s: %s", file.Name, source, source.Fault)
			}
			if detail != "" && blocked[name] == "" {
				blocked[name] = detail
			}
		}
	}
	return blocked
}

// tableConditionChanges is ConditionChanges for the tables of scripts with {table}, which are no vertices.
func (p *Planner) tableConditionChanges(blocked map[string]string) (changes []events.Event) {
	names := slices.AppendSeq(sortedKeys(blocked), maps.Keys(p.Health.Incidents))
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		if assets.IsURI(name) && p.graph.vertices[name] == nil && p.HasCondition(name, events.Blocked) != (blocked[name] != "") {
			changes = append(changes, events.Event{ConditionChanged: &events.ConditionChanged{Script: name, Condition: events.Blocked, Detail: blocked[name]}})
		}
	}
	return changes
}

// sharedWrites are those whose losses block the script as a whole. With {table} there are none, since each table has its own state.
func (v *vertex) sharedWrites() []assets.Asset {
	if v.Target.IsForEachTable() {
		return nil
	}
	return v.Writes
}

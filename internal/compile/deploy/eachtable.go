package deploy

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/millrace/millrace/internal/compile/kinds"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// A script whose target has {table} writes a lake table for each table of its source. Its Writes hold that target,
// which matches no other asset, and those of its tables that are known: at first the ones that other scripts name.

// WritesEachTable reports whether the script's target has {table}.
func (s *Script) WritesEachTable() bool {
	return s.Managed() != nil && s.Managed().Target.IsForEachTable()
}

// mayName reports whether a table, or a view of current rows, may be one of those that the script writes for its source's.
func (s *Script) mayName(table assets.Asset) bool {
	m := s.Managed()
	return m != nil && !table.IsPattern() && (m.Target.MayName(table) || m.Strategy.Properties().KeepsHistory && m.Target.CurrentView().MayName(table))
}

// HasEachTableScript reports whether any script's target has {table}.
func (d *Deployment) HasEachTableScript() bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(d.Scripts)), (*Script).WritesEachTable)
}

// WithTables gives a copy of the deployment in which the Writes of each such script are the tables given for its path, if there are any.
func (d *Deployment) WithTables(tables map[string][]assets.Asset) *Deployment {
	listed := *d
	listed.Scripts = maps.Clone(d.Scripts)
	for path, own := range tables {
		if script := d.Scripts[path]; script != nil && script.WritesEachTable() && len(own) > 0 {
			whole := *script
			if whole.Writes = slices.Clone(own); script.Managed().Strategy.Properties().KeepsHistory {
				for _, table := range own {
					whole.Writes = append(whole.Writes, table.CurrentView())
				}
			}
			whole.Writes, listed.Scripts[path] = AssetSet(whole.Writes), &whole
		}
	}
	return &listed
}

// MadeTables gives, by path, the tables in the lakes that each such script has made, under whatever path, and that are not released.
func (d *Deployment) MadeTables(written LastWrites) map[string][]assets.Asset {
	made := map[string][]assets.Asset{}
	for path, script := range d.Scripts {
		if !script.WritesEachTable() {
			continue
		}
		taken := d.TakenNames(script)
		for table, last := range written {
			if last.Source != "" && last.Script != "" && script.mayName(table) && taken[table] == "" {
				made[path] = append(made[path], table)
			}
		}
	}
	return made
}

// conflictOfEachTable is ConflictOf for such a script. It looks at each mirror that the target may name, whichever script made it.
func (d *Deployment) conflictOfEachTable(s *Script, written LastWrites) *Conflict {
	m, next, taken := s.Managed(), *d.Provenance(s, "", nil), d.TakenNames(s)
	for _, table := range slices.SortedFunc(maps.Keys(written), assets.Compare) {
		last := written[table]
		if !last.Mirror || last.Script == "" || !m.Target.MayName(table) || taken[table] != "" {
			continue
		}
		if conflict := last.ConflictWith(next); conflict.Reason != "" {
			problem := diagnostic.TableConflict.Errorf("%s %s", table, conflict.Reason).
				WithFix("keep `history` on the materialize line, or name another target, or drop that table")
			problem.File, problem.Line, problem.Script, problem.Permanent = s.File, m.Line, s.Path, true
			return &Conflict{Conflict: conflict, Problem: *problem}
		}
	}
	return nil
}

// TakenNames gives the script that writes each table which a target with {table} may name too. No source table may be written there.
func (d *Deployment) TakenNames(s *Script) (taken map[assets.Asset]string) {
	if !s.WritesEachTable() {
		return nil
	}
	taken = map[assets.Asset]string{}
	for _, path := range slices.Sorted(maps.Keys(d.Scripts)) {
		for _, table := range d.Scripts[path].Writes {
			if !d.Scripts[path].WritesEachTable() && s.mayName(table) {
				taken[table] = cmp.Or(taken[table], path)
			}
		}
	}
	return taken
}

// linkSourceTables makes a script whose target has {table} the producer of each such table that a script names and no other writes.
func (c *compiler) linkSourceTables() {
	scripts := slices.DeleteFunc(slices.Clone(c.units), func(u *unit) bool { return !u.WritesEachTable() })
	if len(scripts) == 0 {
		return
	}
	var named []assets.Asset
	for _, u := range c.units {
		named = slices.Concat(named, u.Reads, u.Triggers)
		for _, test := range u.Annotations.DataTests {
			named = append(named, test.To.Asset)
		}
	}
	named = only(AssetSet(named), func(table assets.Asset) bool { return c.WriterOf(table) == nil })
	for _, u := range scripts {
		u.Writes = AssetSet(u.Writes, only(named, u.mayName))
	}
}

// checkEachTableScripts refuses a target with {table} that nothing could fill in, or whose tables something else could start or write.
func (c *compiler) checkEachTableScripts() {
	var earlier []*unit
	for _, u := range c.units {
		if !u.WritesEachTable() || u.Language != DuckDB || !u.readable {
			continue
		}
		m, a := u.Managed(), u.Annotations
		switch {
		case !c.HasCDCTrigger(u.Script):
			c.fail(u, m.Line, assets.TableToken+" stands for each table of a source database, and the script has no CDC trigger",
				"add `on postgres` or `on mysql` and its trigger file, or name one table")
			continue
		case !u.ReadsBatches():
			c.fail(u, m.Line, "with "+assets.TableToken+", the query runs on each table's changes, and this one does not read them", "write FROM "+TriggerEvents)
		}
		c.checkOnlyCDCStarts(u)
		for _, metric := range slices.Concat(a.Measures, a.Dimensions) {
			c.fail(u, metric.Line, metric.Name+" belongs to one table, and the script writes many", "move the line to a node that reads that table")
		}
		for _, column := range a.Columns {
			c.fail(u, column.Line, "the column "+column.Name+" belongs to one table, and the script writes many", "remove the line")
		}
		for _, other := range earlier {
			if slices.ContainsFunc(u.Writes, func(own assets.Asset) bool { return slices.ContainsFunc(other.Writes, own.MayName) }) {
				const fix = "give each script a schema or a prefix of its own, as in shop.{table} and crm.{table}"
				c.fail(u, m.Line, fmt.Sprintf("%s and %s, the target of %s, may name the same table", m.Target, other.Managed().Target, other.Path), fix)
			}
		}
		earlier = append(earlier, u)
	}
}

// checkOnlyCDCStarts refuses whatever would run a script with no changes, and so with no table to write.
func (c *compiler) checkOnlyCDCStarts(u *unit) {
	fail := func(line int, cause string) {
		c.fail(u, line, fmt.Sprintf("with %s, only a CDC trigger can start the script, but %s does too", assets.TableToken, cause), "have that start another script")
	}
	for _, trigger := range u.Triggers {
		fail(u.triggerLines[trigger], trigger.String())
	}
	for _, event := range u.Annotations.Events {
		if kinds.All[event.Kind].CDC == nil {
			fail(event.Line, "`on "+event.Kind+"`")
		}
	}
	for _, t := range c.Triggers {
		if t.Script == u.Path && kinds.All[t.Kind].CDC == nil {
			fail(u.Managed().Line, t.File)
		}
	}
	for _, schedule := range c.Schedules {
		if schedule.Script == u.Path {
			fail(u.Managed().Line, "the schedule "+schedule.Path)
		}
	}
}

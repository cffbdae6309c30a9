package deploy

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/millrace/millrace/internal/compile/kinds"
	"github.com/millrace/millrace/pkg/assets"
)

// A script whose target has {table} writes a lake table for each table of its source. Its Writes hold that target,
// which matches no other asset, and those of its tables that are known: at first the ones that other scripts name.

// WritesEachTable reports whether the script's target has {table}.
func (s *Script) WritesEachTable() bool {
	return s.Managed() != nil && s.Managed().Target.IsForEachTable()
}

// mayName reports whether a table, or a view of current rows, may be one of those that the script writes for its source's.
func (s *Script) mayName(table assets.Asset) bool {
	return !table.IsPattern() && slices.ContainsFunc(s.Writes, func(target assets.Asset) bool { return target.MayName(table) })
}

// TakenNames gives the script that writes each table which a target with {table} may name too. No source table may be written there.
func (d *Deployment) TakenNames(s *Script) (taken map[assets.Asset]string) {
	if !s.WritesEachTable() {
		return nil
	}
	taken = map[assets.Asset]string{}
	for _, other := range d.NodesIn("") {
		for _, table := range other.Writes {
			if !other.WritesEachTable() && s.mayName(table) {
				taken[table] = cmp.Or(taken[table], other.Path)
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

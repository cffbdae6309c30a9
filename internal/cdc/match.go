package cdc

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// Found is a table that a trigger selects, as the database's catalog has it now.
type Found struct {
	Schema, Name string
	// Key is a mirror's. For a script of each table, the adapter keeps the one that the table has been followed by while that is valid.
	Key []string
	// Columns names all of its columns, and Excluded those of them that are left out.
	Columns, Excluded []string
	// Fault says why it cannot be followed. Missing is set as well if the trigger file names it and there is no such table.
	Fault   *diagnostic.Diagnostic
	Missing bool
}

func (f Found) String() string { return f.Schema + "." + f.Name }

// TablesFault is a fault in what a trigger file selects.
func TablesFault(fix, format string, args ...any) *diagnostic.Diagnostic {
	return diagnostic.TriggerError.Errorf(format, args...).WithField("tables").WithFix(fix)
}

// Takes reports whether one of the trigger's patterns takes a table.
func (t Trigger) Takes(schema, table string) bool {
	return t.Matches(t.DefaultSchema, schema, table, t.Written)
}

// Reserves reports whether a table is one that no pattern takes.
func (t Trigger) Reserves(schema, table string) bool {
	return !Selection{Tables: []string{"*.*"}}.Matches(t.DefaultSchema, schema, table, t.Written)
}

// Selects reports whether the trigger would follow a table of this name, if there were one.
func (t Trigger) Selects(schema, table string) bool {
	named := func(entry string) bool { return matchesTable(entry, t.DefaultSchema, schema, table) }
	return t.Takes(schema, table) || !t.ExcludesTable(schema, table) && (len(t.Tables) == 0 || slices.ContainsFunc(t.Names(), named))
}

// isolatesTables reports whether a table's fault is its own. A script that has named each of its tables gets all of them or none.
func (m *Member[T]) isolatesTables() bool {
	return m.HasEachTable() || m.HasPattern() && !m.hasOneTable()
}

// Match brings the member's tables in line with those that it selects now, and sets its Fault and Warnings.
// The adapter then compares what it knows of each table that is Following with the catalog, and calls Stop for a drift.
func (m *Member[T]) Match(found []Found) {
	m.Warnings = nil
	if m.Fault = m.checkSelection(found); m.Fault != nil {
		return
	}
	if m.hasOneTable() && len(m.Tables) == 1 && m.Tables[found[0].String()] == nil {
		// Its lake table does not go by the source's name, so the adapter decides whether this is the same table.
		t := m.SortedTables()[0]
		t.Schema, t.Name = found[0].Schema, found[0].Name
		m.Tables = map[string]*Followed[T]{t.String(): t}
	}
	present := map[string]bool{}
	for _, f := range found {
		present[f.String()] = !f.Missing
	}
	for name, t := range m.Tables {
		if t.Gone, t.Fault, t.unsaved = !present[name], nil, true; t.Gone && (t.From == 0 || !m.HasEachTable() || !m.Selects(t.Schema, t.Name)) {
			delete(m.Tables, name)
		}
	}
	for _, f := range found {
		if !f.Missing || !slices.ContainsFunc(slices.Collect(maps.Keys(m.Tables)), func(name string) bool { return strings.EqualFold(name, f.String()) }) {
			m.matchTable(f)
		}
	}
	m.Unlisted = false
	m.refuseSharedTargets()
	for _, t := range m.Tables {
		m.noteMissedChanges(t)
	}
}

func (m *Member[T]) checkSelection(found []Found) *diagnostic.Diagnostic {
	if m.hasOneTable() && len(found) != 1 {
		return TablesFault("put {table} in the script's target, as in ducklake://main/raw.{table}, or name one table, as in tables: [public.orders]",
			"trigger_events is one table, but this trigger has %d", len(found))
	}
	if i := slices.IndexFunc(found, func(f Found) bool { return f.Fault != nil }); i >= 0 && !m.isolatesTables() {
		return found[i].Fault
	}
	if len(found) == 0 && len(m.Selection.Tables) > 0 {
		m.Warnings = append(m.Warnings, "no table matches "+strings.Join(m.Selection.Tables, ", "))
	}
	for _, entry := range m.ExcludeColumns {
		if IsPattern(entry) || slices.ContainsFunc(found, func(f Found) bool {
			return slices.ContainsFunc(f.Columns, func(column string) bool { return matchesColumn(entry, f.Schema, f.Name, column) })
		}) {
			continue
		}
		// A misspelling would store the column. But once the trigger runs, the column may simply have been dropped.
		fault := diagnostic.TriggerError.Errorf("exclude_columns names %s, which is no column of the trigger's tables", entry).WithField("exclude_columns").
			WithFix("correct it, or put * in it if the column is yet to come")
		if m.From == 0 && !m.Resyncing && len(m.Tables) == 0 {
			return fault
		}
		m.Warnings = append(m.Warnings, fault.Message)
	}
	return nil
}

func (m *Member[T]) matchTable(f Found) {
	t := m.Tables[f.String()]
	if t == nil {
		t = &Followed[T]{Schema: f.Schema, Name: f.Name, unsaved: true}
		if m.Tables[f.String()] = t; f.Fault == nil && (!m.CopiesNewTables() || m.Unlisted && !m.HasPattern() && !m.HasEachTable()) {
			t.From, t.everCopied = m.From, m.Unlisted && !m.PerMessage
		}
	}
	if t.Fault = f.Fault; f.Fault != nil {
		return
	}
	exclusions := ""
	if len(m.ExcludeColumns) > 0 {
		exclusions = Digest(m.ExcludeColumns)
	}
	switch {
	case m.Mirror == nil || t.From == 0:
	case exclusions != t.Exclusions && !slices.Equal(f.Excluded, t.Excluded):
		t.Restart()
	case t.Key != nil && !slices.Equal(t.Key, f.Key):
		m.Stop(t, "the key of "+t.String()+" has changed from "+strings.Join(t.Key, ",")+" to "+strings.Join(f.Key, ","))
	}
	t.Key, t.Excluded, t.Exclusions = f.Key, f.Excluded, exclusions
}

// refuseSharedTargets leaves a lake table to the source table that had it first. Of two that are new, neither gets it.
func (m *Member[T]) refuseSharedTargets() {
	if !m.HasEachTable() {
		return
	}
	writers := map[assets.Asset][]*Followed[T]{}
	var targets []assets.Asset
	for _, t := range m.SortedTables() {
		if t.Fault != nil && !t.everCopied {
			continue
		}
		own := []assets.Asset{m.EachTable.ForTable(t.Schema, t.Name)}
		if m.KeepsHistory {
			own = append(own, own[0].CurrentView())
		}
		for _, target := range own {
			if script := m.Taken[target]; script != "" {
				t.Fault = cmp.Or(t.Fault, TablesFault("add it to exclude_tables, or change one of the two targets", "%s would be written to %s, which %s writes", t, target, script))
			}
			writers[target], targets = append(writers[target], t), append(targets, target)
		}
	}
	for _, target := range targets {
		for _, t := range writers[target] {
			if i := slices.IndexFunc(writers[target], func(other *Followed[T]) bool { return other != t && (other.everCopied || !t.everCopied) }); i >= 0 {
				t.Fault = cmp.Or(t.Fault, TablesFault(`put {schema} in the script's target, or add one of them to exclude_tables, in "double quotes" if they differ only in case`,
					"%s and %s would both be written to %s", t, writers[target][i], target))
			}
		}
	}
}

// noteMissedChanges is for a table without which the stream is about to move on. A mirror copies it again once it fits.
func (m *Member[T]) noteMissedChanges(t *Followed[T]) {
	switch {
	case t.Fault == nil || t.From == 0 || t.Stopped != "":
	case m.Mirror != nil:
		t.Restart()
	default:
		t.Stopped = t.String() + " could not be followed for a time"
	}
}

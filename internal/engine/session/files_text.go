package session

import (
	"context"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/catalog/sqltype"
	"github.com/millrace/millrace/internal/engine/intake"
	"github.com/millrace/millrace/internal/engine/lineage"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/lake"
)

// markText finds which of a read's columns a statement uses only as text, or writes to a text column.
// It is for a script that is not managed.
func (s *session) markText(ctx context.Context, statement sqltext.Statement, site callSite, columns []*intake.Column) error {
	macros, err := s.scriptMacros(ctx)
	if err != nil {
		return err
	}
	var typed, written []*intake.Column
	for _, a := range assignmentsOf(statement) {
		t := &fileTargets{session: s, standIns: map[callSite]standIn{}, macros: macros}
		if err := t.parse(ctx, statement, a.query); err != nil {
			return err
		}
		tracer := t.tracer(site, columns)
		tracer.Describe = func([]string) []lineage.Column { return nil }
		tracer.Computes = func(c *intake.Column) { typed = append(typed, c) }
		result := tracer.Trace(t.statements)
		for _, column := range result {
			typed = append(typed, column.Held()...)
		}
		if a.table != "" {
			stored, err := t.columnsOf(ctx, a.table)
			if err != nil {
				return err
			}
			written = append(written, a.writtenAsText(result, stored)...)
		}
	}
	keepGuesses(columns, typed)
	for _, column := range written {
		column.Target.AsText = true
	}
	return nil
}

// writtenAsText gives the files' columns whose values go from the query's result to a text column among those that are stored.
func (a assignment) writtenAsText(result []lineage.Column, stored []lake.Column) (written []*intake.Column) {
	for i, column := range result {
		switch {
		case a.byName:
		case column.Name == "":
			return written // The places of the rest are not known.
		case a.names != nil && i < len(a.names):
			column.Name = a.names[i]
		case i < len(stored):
			column.Name = stored[i].Name
		}
		for _, source := range column.Sources {
			if typeIn(stored, column.Name) == "VARCHAR" && source.Path != lineage.Computed && !source.Ordered {
				written = append(written, source.Column)
			}
		}
	}
	return written
}

// keepGuesses takes back the use as text of each column that is among typed, or has a part that is. It reports whether there was one.
func keepGuesses(columns, typed []*intake.Column) (found bool) {
	for _, c := range columns {
		if c != nil && (keepGuesses(append(slices.Clip(c.Fields), c.Element), typed) || slices.Contains(typed, c)) {
			c.Target.AsText, c.Target.AsJSON, found = false, false, true
		}
	}
	return found
}

func typeIn(columns []lake.Column, name string) string {
	if i := slices.IndexFunc(columns, func(c lake.Column) bool { return catalog.SameName(c.Name, name) }); i >= 0 {
		return columns[i].Type
	}
	return ""
}

// refuseRespelled keeps out of text columns the values whose guessed types would not give their files' text back.
func (t *fileTargets) refuseRespelled(ctx context.Context, result []lineage.Column) error {
	var read []*intake.Column
	for _, plan := range t.session.files.plans {
		read = append(read, plan.Columns...)
	}
	if respelled(read) == nil {
		return nil
	}
	staged, err := t.session.files.describe(ctx, stagingTable)
	for _, column := range staged {
		from := lineage.Lookup(result, column.Name)
		var suspects []*intake.Column
		if column.Type == "VARCHAR" || column.Type == "JSON" {
			suspects = slices.Clone(from.Printed)
		}
		becomes := !t.retypes() && becomesText(sqltype.Parse(column.Type), sqltype.Parse(typeIn(t.columns, column.Name)))
		for _, source := range from.Sources {
			if becomes || column.Type == "VARCHAR" && source.Path <= lineage.Chosen {
				suspects = append(suspects, source.Column)
			}
		}
		if becomes {
			suspects = append(suspects, from.Hidden...)
		}
		if names := respelled(suspects); names != nil {
			if slices.Contains(names, column.Name) {
				names = []string{column.Name}
			}
			for i, name := range names {
				names[i] = sqltext.QuoteString(name) + ": 'VARCHAR'"
			}
			return diagnostic.InvalidData.Errorf("column %q is text, but may get values of a file whose type was guessed, which would change how they are written", column.Name).
				WithFixf("declare the type in the read, as in types = {%s} to keep the text, or with DOUBLE or TIMESTAMP to calculate with it; read_json takes columns for types", strings.Join(names, ", "))
		}
	}
	return err
}

// refuseSortedAsText refuses a least or a greatest value that was chosen among numbers or dates by their text.
func refuseSortedAsText(result []lineage.Column) error {
	for _, column := range result {
		for _, source := range column.Sources {
			if source.Ordered && source.SortsAsText {
				return diagnostic.InvalidData.Errorf("column %q would compare the values of %q as text, since the script also makes text of them", column.Name, source.Name).
					WithFixf("cast them where they are compared, as in max(%s::DOUBLE), or declare their type in the read", sqltext.QuoteName(source.Name))
			}
		}
	}
	return nil
}

// respelled gives the sorted names of the columns in which a guess changes the spelling of some value, at any depth.
func respelled(columns []*intake.Column) (names []string) {
	for _, c := range columns {
		if c != nil && (c.Respelled || respelled(append(slices.Clip(c.Fields), c.Element)) != nil) {
			names = append(names, c.Name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// becomesText reports whether a cast from one type to another makes text of any part that is not.
func becomesText(from, to sqltype.Type) bool {
	for i, part := range from.Fields {
		for j, stored := range to.Fields {
			if strings.EqualFold(part.Name, stored.Name) && (part.Name != "" || i == j) && becomesText(part.Type, stored.Type) {
				return true
			}
		}
	}
	return to.Name == "VARCHAR" && from.Name != "VARCHAR" && from.Name != "JSON"
}

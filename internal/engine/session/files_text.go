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

// insertion is where an INSERT puts the rows of its query.
type insertion struct {
	table string
	// names are the columns that it lists, if any.
	names  []string
	byName bool
	// around leaves only the query.
	around []sqltext.Edit
}

// insertionOf gives the zero value for any other statement.
func insertionOf(statement sqltext.Statement) (in insertion) {
	tokens := statement.Tokens
	into := slices.IndexFunc(tokens, func(t sqltext.Token) bool { return t.Is("INTO") })
	if !tokens[0].Is("INSERT") || into < 0 {
		return in
	}
	name, at := tokens.Name(into + 1)
	if name == nil {
		return in
	}
	if tokens.At(at).Is("AS") {
		at += 2
	}
	if tokens.At(at).Is("BY") {
		in.byName, at = tokens.At(at+1).Is("NAME"), at+2
	}
	if tokens.At(at).Is("(") && !tokens.At(at+1).Is("SELECT", "FROM", "WITH", "(") {
		for _, column := range tokens.Inside(at).SplitCommas() {
			in.names = append(in.names, column.At(0).Value())
		}
		at = tokens.Skip(at)
	}
	in.table, in.around = sqltext.QuoteName(name...), []sqltext.Edit{tokens[:min(at, len(tokens))].Replace("")}
	for ; at < len(tokens); at++ {
		if tokens[at].Is("RETURNING") || tokens[at].Is("ON") && tokens.At(at+1).Is("CONFLICT") {
			in.around = append(in.around, tokens[at:].Replace(""))
			break
		}
	}
	return in
}

// markText finds which of a read's columns a statement uses only as text, or inserts into a text column.
// It is for a script that is not managed.
func (s *session) markText(ctx context.Context, statement sqltext.Statement, site callSite, columns []*intake.Column) error {
	t, in := &fileTargets{session: s, standIns: map[callSite]standIn{}}, insertionOf(statement)
	if err := t.parse(ctx, statement, in.around); err != nil {
		return err
	}
	var typed []*intake.Column
	tracer := t.tracer(site, columns)
	tracer.Describe = func([]string) []string { return nil }
	tracer.Computes = func(c *intake.Column) { typed = append(typed, c) }
	result := tracer.Trace(t.statements)
	for _, column := range result {
		typed = append(typed, column.Held()...)
	}
	keepGuesses(columns, typed)
	if in.table == "" {
		return nil
	}
	stored, err := t.columnsOf(ctx, in.table)
	for i, column := range result {
		switch {
		case in.byName:
		case column.Name == "":
			return err // The places of the rest are not known.
		case in.names != nil && i < len(in.names):
			column.Name = in.names[i]
		case i < len(stored):
			column.Name = stored[i].Name
		}
		for _, source := range column.Sources {
			source.Target.AsText = source.Target.AsText || typeIn(stored, column.Name) == "VARCHAR" && source.Path != lineage.Computed
		}
	}
	return err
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
				WithFixf("declare the type in the read, as in types = {%s} to keep the text; read_json takes columns for types", strings.Join(names, ", "))
		}
	}
	return err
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

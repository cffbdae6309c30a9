package intake

import (
	"context"
	"slices"
)

// output is a column of a read of tables.
type output struct {
	conversion
	// at holds its index in each table, or -1.
	at []int
}

func (o *output) in(tables []*table, i int) *tableColumn {
	if o.at[i] < 0 {
		return nil
	}
	return tables[i].columns[o.at[i]]
}

// planTables gives the table expression that reads CSV files or worksheets, each column in one type.
func (r *reading) planTables(ctx context.Context, tables []*table) (string, error) {
	formats, err := formatsOf(r.options)
	if err != nil {
		return "", err
	}
	isSheet, nulls := tables[0].columnName != nil, r.options.texts("nullstr")
	if nulls == nil || isSheet {
		nulls = append([]string{""}, nulls...)
	}
	r.ignoresErrors = r.ignoresErrors && !isSheet
	err = r.each(func(i int) error {
		tables[i].options, tables[i].formats, tables[i].nulls = r.options, formats, nulls
		return tables[i].survey()
	})
	if err != nil {
		return "", err
	}
	if tables, err = withoutEmpty(r, tables, func(t *table) bool { return t.columns == nil }); r.Empty {
		return "", err
	}
	for _, t := range tables {
		if t.hasHeader != tables[0].hasHeader {
			return "", t.file.failure("pass header = true or header = false to "+r.call.function, "and %s do not both seem to have a header", tables[0].file.Name)
		}
		if r.options.isOff("strict_mode") && t.faults+min(t.exact, t.ragged) > 0 {
			return "", errLeftAlone
		}
		r.Rows += int64(t.count)
		r.noteLayout(t)
	}
	r.NoRows = r.Rows == 0
	outputs, err := r.nameOutputs(ctx, tables)
	if err != nil {
		return "", err
	}
	asWritten, err := r.chooseTypes(ctx, tables, outputs)
	if err != nil {
		return "", err
	}
	return r.readTables(ctx, tables, outputs, asWritten)
}

func (r *reading) noteLayout(t *table) {
	r.noteWrapping(t.file, t.csv.wrapping)
	if t.titles {
		r.note(t.file, "the table starts on line %d, and what is above was left out; skip = 0 keeps it", t.firstLine)
	}
	if !t.hasHeader && !r.options.has("header", "names", "columns") {
		r.note(t.file, "line %d was read as data; if it holds names, pass header = true", t.firstLine)
	}
	if t.hasHeader && !r.options.has("header") && slices.ContainsFunc(t.columns, func(c *tableColumn) bool { return isValue([]byte(c.header)) }) {
		r.note(t.file, "line %d was read as the header; if it is data, pass header = false", t.firstLine)
	}
	if t.blankRows > 0 {
		r.note(t.file, "left out %s", counted(t.blankRows, "empty row"))
	}
	if t.columnName == nil && (t.width > len(t.columns) || slices.ContainsFunc(t.columns, t.isUnnamedAndEmpty)) {
		r.note(t.file, "left out the columns that have neither a name nor a value")
	}
	if t.spaced {
		r.note(t.file, "left out the spaces after each delimiter")
	}
	if t.total > 0 {
		r.note(t.file, "left out line %d, which is the total of the rows above it", t.total)
	} else if t.last != nil {
		r.note(t.file, "warning: line %d looks like a total, but does not hold the columns' sums, and was read as a row", t.last.line)
	}
}

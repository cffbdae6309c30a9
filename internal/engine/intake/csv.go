package intake

import (
	"bufio"
	"context"
	"slices"
	"strings"
)

func (r *reading) planCSV(ctx context.Context) error {
	// With these, the script has described the file itself, or wants DuckDB's account of its faults.
	if r.options.isOff("auto_detect") || r.options.text("comment") != "" || r.options.isOn("store_rejects") || r.options.has("rejects_table", "rejects_scan") {
		return errLeftAlone
	}
	tables := make([]*table, len(r.files))
	err := r.each(func(i int) (err error) {
		tables[i], err = surveyCSV(ctx, r.files[i], r.call.options)
		return err
	})
	if err != nil {
		return err
	}
	if tables = withoutEmpty(r, tables, func(t *table) bool { return t.columns == nil }); r.Empty {
		if r.options.has("columns") {
			return errLeftAlone
		}
		return nil
	}
	var columns []*column
	for _, t := range tables {
		columns = append(columns, t.columns...)
	}
	everywhere := conventionsOf(columns)
	for _, t := range tables {
		if t.hasHeader != tables[0].hasHeader {
			return t.file.failure("pass header = true or header = false to read_csv", "and %s do not both seem to have a header", tables[0].file.Name)
		}
		r.noteLayout(t)
		if err := r.chooseRewrites(t, everywhere); err != nil {
			return err
		}
	}
	if err := r.fixDialect(ctx, tables); err != nil {
		return err
	}
	r.NoRows = !slices.ContainsFunc(tables, func(t *table) bool { return t.rows > 0 })
	return r.fixTypes(ctx, tables)
}

func (r *reading) noteLayout(t *table) {
	r.noteWrapping(t.file, t.wrapping)
	if t.legacyLine > 0 {
		r.note(t.file, "read as Windows-1252, because line %d is not UTF-8; if its letters look wrong, pass encoding", t.legacyLine)
	}
	if t.skip > 0 && !r.options.has("skip") {
		r.note(t.file, "the table starts on line %d, and what is above was left out; skip = 0 keeps it", t.firstLine)
	}
	if !t.hasHeader && !r.options.has("header", "names", "columns") {
		r.note(t.file, "line %d was read as data; if it holds names, pass header = true", t.firstLine)
	}
	if t.blankRows > 0 {
		r.note(t.file, "left out %s", counted(t.blankRows, "empty row"))
	}
	if t.width > len(t.columns) || slices.ContainsFunc(t.columns, t.isUnnamedAndEmpty) {
		r.note(t.file, "left out the columns that have neither a name nor a value")
	}
	if t.spaced {
		r.note(t.file, "left out the spaces after each delimiter")
	}
	if t.total > 0 && t.rows > 1 {
		r.note(t.file, "warning: line %d looks like a total, and was read as a row; remove it, or leave it out with WHERE", t.total)
	}
}

// fixDialect leaves DuckDB nothing to guess about where rows and fields are.
func (r *reading) fixDialect(ctx context.Context, tables []*table) error {
	d := tables[0].dialect
	if slices.ContainsFunc(tables, func(t *table) bool { return t.needsCopy() || t.dialect != d }) {
		applied := []string{"delim", "quote", "escape", "new_line", "skip", "encoding", "compression"}
		if r.configuredMark() != 0 {
			applied = append(applied, "decimal_separator", "thousands")
		}
		d = standard
		err := r.copyFiles(
			func(i int) bool {
				return tables[i].needsCopy() || tables[i].dialect != d || r.options.has("compression")
			},
			func(i int, to *bufio.Writer) error { return tables[i].writeCopy(ctx, to) })
		if err != nil {
			return err
		}
		r.removeOptions(applied...)
	}
	for name, mark := range map[string]byte{"delim": d.delimiter, "quote": d.quote, "escape": d.escape, "comment": 0} {
		r.setDefault(name, strings.Trim(string([]byte{mark}), "\x00"))
	}
	r.setDefault("skip", int64(0))
	r.setDefault("header", tables[0].hasHeader)
	return nil
}

// fixTypes corrects the types that DuckDB would guess wrongly from the first rows, or from any.
func (r *reading) fixTypes(ctx context.Context, tables []*table) error {
	var all []*column
	fixed := map[int]string{}
	for _, t := range tables {
		for _, c := range slices.DeleteFunc(slices.Clone(t.columns), t.isUnnamedAndEmpty) {
			i := slices.IndexFunc(all, func(other *column) bool { return strings.EqualFold(other.name, c.name) })
			if i < 0 || t == tables[0] {
				if t != tables[0] && t.hasHeader && !r.options.has("union_by_name", "names", "columns") {
					r.setDefault("union_by_name", true) // DuckDB would drop the column.
					r.note(t.file, "the column %q is not in %s, and is NULL in its rows", c.name, tables[0].file.Name)
				}
				i, all = len(all), append(all, &column{name: c.name, declared: c.declared, sampled: c.sampled})
			}
			all[i].kinds |= c.kinds
			if c.dateLike && !r.options.has("dateformat", "timestampformat") || c.onlyLooksBoolean() || otherBase.MatchString(c.first.value) {
				fixed[i] = "VARCHAR"
			}
		}
	}
	for i, c := range all {
		if r.Header = append(r.Header, c.name); c.declared != "" {
			delete(fixed, i)
			continue
		}
		if c.kinds.isRounded() {
			r.note(tables[0].file, roundedNote, c.name)
		}
		switch {
		case c.kinds == 0:
			r.Blank = append(r.Blank, c.name)
		case c.kinds.exactType() != "":
			fixed[i] = c.kinds.exactType()
			r.note(tables[0].file, "the whole numbers in the column %q are too long for BIGINT, and were read with every digit", c.name)
		case fixed[i] != "", c.kinds&padded != 0 && c.kinds&^(numbers|padded) == 0:
			fixed[i] = "VARCHAR"
		case c.kinds == isoDate|isoTimestamp && !r.options.has("dateformat", "timestampformat"):
			fixed[i] = "TIMESTAMP"
		case (c.sampled&text == 0 || len(tables) > 1) && !c.sampled.covers(c.kinds) && !r.options.has("sample_size"):
			r.setDefault("sample_size", int64(-1))
			r.setDefault("files_to_sniff", int64(-1))
			r.note(tables[0].file, "types were detected from every row, because later ones differ from the first in the column %q", c.name)
		}
	}
	if len(fixed) == 0 || r.options.has("auto_type_candidates") {
		return nil
	}
	// DuckDB has its own names for columns that have none, or the same.
	named, err := r.Describe(ctx, r.callSQL())
	if err != nil {
		return err
	}
	types, isStructure := r.options["types"].(structure)
	types = slices.Clone(types)
	for i, column := range named[:min(len(named), len(all))] {
		if !isStructure && all[i].declared != "" && fixed[i] == "" {
			fixed[i] = all[i].declared
		}
		if fixed[i] != "" {
			types = append(types, member{column.Name, fixed[i]})
		}
	}
	r.options["types"] = types
	return nil
}

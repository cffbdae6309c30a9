package intake

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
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
	if tables = withoutEmpty(r, tables, func(t *table) bool { return t.columns == nil }); r.Empty {
		if r.options.has("columns") {
			return "", errLeftAlone
		}
		return "", nil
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
	return r.readTables(tables, outputs, asWritten)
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

// isUnnamedAndEmpty is true of a column with neither a name nor a value, which a delimiter at the edge of each row makes.
func (t *table) isUnnamedAndEmpty(c *tableColumn) bool {
	return c.header == "" && c.count == 0 && (t.hasHeader || t.columnName != nil) && !t.options.has("columns", "names")
}

// names gives the columns the names that DuckDB would, and none to those that are left out.
func (t *table) names() []string {
	given, names, taken := t.options.texts("names"), make([]string, len(t.columns)), map[string]int{}
	declared, _ := t.options["columns"].(structure)
	kept, n := len(slices.DeleteFunc(slices.Clone(t.columns), t.isUnnamedAndEmpty)), 0
	for i, c := range t.columns {
		name := c.header
		switch {
		case t.isUnnamedAndEmpty(c):
			continue
		case i < len(declared):
			name = declared[i].name
		case i < len(given):
			name = given[i]
		case name == "" && t.columnName != nil && t.hasHeader:
			name = fmt.Sprint("C", n)
		case name == "" && t.columnName != nil:
			name = t.columnName(i)
		case name == "":
			name = fmt.Sprintf("column%0*d", len(strconv.Itoa(kept-1)), n)
		}
		for key := strings.ToLower(name); taken[key] > 0; key = strings.ToLower(name) {
			name = fmt.Sprint(name, "_", taken[key])
			taken[key]++
		}
		names[i], taken[strings.ToLower(name)], n = name, 1, n+1
	}
	return names
}

// nameOutputs matches the files' columns by name.
func (r *reading) nameOutputs(ctx context.Context, tables []*table) (outputs []*output, err error) {
	byName := map[string]*output{}
	for i, t := range tables {
		declared, _ := r.options["columns"].(structure)
		if declared != nil && len(declared) != len(t.columns) || len(r.options.texts("names")) > len(t.columns) {
			return nil, errLeftAlone
		}
		for at, name := range t.names() {
			if name == "" {
				continue
			}
			o := byName[strings.ToLower(name)]
			if o == nil {
				o = &output{conversion{Column: &Column{Name: name}}, slices.Repeat([]int{-1}, len(tables))}
				outputs, byName[strings.ToLower(name)] = append(outputs, o), o
			}
			o.at[i] = at
		}
	}
	for _, o := range outputs {
		if i := slices.Index(o.at, -1); i >= 0 && (r.options.isOff("union_by_name") || !tables[0].hasHeader) && !r.options.isOn("union_by_name") {
			return nil, tables[i].file.failure("pass union_by_name = true to "+r.call.function, "lacks the column %q, which other files have", o.Name)
		} else if i >= 0 && !r.options.has("union_by_name") {
			r.note(tables[i].file, "the column %q is not in this file, and is NULL in its rows", o.Name)
		}
	}
	if r.options.isOn("normalize_names") && !r.options.has("columns", "names") {
		return outputs, r.normalizeNames(ctx, outputs)
	}
	return outputs, nil
}

func headerOf(outputs []*output) []byte {
	names := make(row, len(outputs))
	for i, o := range outputs {
		names[i] = []byte(o.Name)
	}
	return append(appendRow(nil, names), '\n')
}

// normalizeNames has DuckDB read the header alone.
func (r *reading) normalizeNames(ctx context.Context, outputs []*output) error {
	path, err := r.placeFor(File{})
	if err == nil {
		err = os.WriteFile(path, headerOf(outputs), 0o600)
	}
	if err != nil {
		return err
	}
	o := standard.options()
	o["normalize_names"], o["header"] = true, true
	columns, err := r.Describe(ctx, callSQL(readCSV, []File{{Path: path}}, o))
	for i, column := range columns[:min(len(columns), len(outputs))] {
		outputs[i].Name = column.Name
	}
	return err
}

// declaredTypes gives the types that the call names, by the index of the column.
func (r *reading) declaredTypes(outputs []*output) (map[int]string, error) {
	types := map[int]string{}
	for i := range outputs {
		if r.options.isOn("all_varchar") {
			types[i] = "VARCHAR"
		}
	}
	named, byName := r.options["columns"].(structure)
	if !byName {
		named, byName = r.options["types"].(structure)
	}
	for _, m := range named {
		types[slices.IndexFunc(outputs, func(o *output) bool { return strings.EqualFold(o.Name, m.name) })] = fmt.Sprint(m.value)
	}
	for i, name := range r.options.texts("types") {
		if !byName {
			types[i] = name
		}
	}
	if types[-1] != "" || types[len(outputs)] != "" {
		return nil, errLeftAlone // DuckDB says which column is missing.
	}
	return types, nil
}

// chooseTypes decides each column's type and spelling, and reports which tables DuckDB can read as they are written.
func (r *reading) chooseTypes(ctx context.Context, tables []*table, outputs []*output) ([]bool, error) {
	columns := make([]*Column, len(outputs))
	for i, o := range outputs {
		columns[i], o.lenient = o.Column, r.Targets == nil
	}
	declared, err := r.declaredTypes(outputs)
	if err == nil {
		err = r.findTargets(ctx, columns, declared)
	}
	if err != nil {
		return nil, err
	}
	for _, o := range outputs {
		var profiles []*profile
		for i := range tables {
			if c := o.in(tables, i); c != nil {
				profiles = append(profiles, &c.profile)
			}
		}
		o.chooseClass(profiles)
	}
	var everywhere conventions
	usual, asWritten := make([]conventions, len(tables)), slices.Repeat([]bool{true}, len(tables))
	for i := range tables {
		usual[i] = conventionsOf(tables, i, outputs)
		everywhere = conventions{everywhere.marks | usual[i].marks, everywhere.layouts | usual[i].layouts}
	}
	for _, o := range outputs {
		for i, t := range tables {
			c := o.in(tables, i)
			if c == nil {
				continue
			}
			// Where a file leaves a doubt, the read's other files may lift it.
			if err := r.chooseSpelling(t, &o.conversion, c, conventions{cmp.Or(usual[i].marks, everywhere.marks), cmp.Or(usual[i].layouts, everywhere.layouts)}); err != nil {
				return nil, err
			}
			asWritten[i] = o.take(&c.profile, c.spelling) && (!c.untidy || o.class == asText) && asWritten[i]
			if c.storedValue && o.isNew() && o.class == asNumber {
				o.seen.kinds |= fraction // A worksheet has no type for whole numbers.
			}
		}
		if err := r.settleType(&o.conversion, true); err != nil {
			return nil, err
		}
	}
	return asWritten, nil
}

// conventions is how columns write numbers and dates, where that is beyond doubt.
type conventions struct {
	marks   marks
	layouts layouts
}

func conventionsOf(tables []*table, i int, outputs []*output) (found conventions) {
	for _, o := range outputs {
		switch c := o.in(tables, i); {
		case c == nil:
		case o.class == asNumber && c.likelyMarks() != eitherMark:
			found.marks |= c.likelyMarks()
		case o.class == asTime && c.layouts.count() == 1:
			found.layouts |= c.layouts
		}
	}
	return found
}

func (r *reading) chooseSpelling(t *table, o *conversion, c *tableColumn, usual conventions) (err error) {
	switch c.formats = t.formats; {
	case o.class == asNumber && c.marked > 0:
		err = r.chooseMark(t, o, c, usual)
	case o.class == asTime:
		c.layout, err = r.chooseLayout(t.file, o, &c.profile, usual.layouts)
	case o.class == asBoolean && o.isNew() && c.plain.any(yesNo):
		r.note(t.file, "the column %q was read as true and false, from %s; pass %s", o.Name, c.first, r.keepText(o.Name))
	case o.class == asText && o.isNew() && c.words > 0 && c.words*2 <= c.count && (c.has(asNumber) || c.has(asTime)):
		r.note(t.file, "the column %q is text, because of %s", o.Name, c.word)
	}
	if o.class != asText && c.untidy && len(t.nulls[0]) == 0 {
		r.note(t.file, "the spaces around the values of the column %q were left out", o.Name)
	}
	return err
}

// chooseMark decides whether a column's numbers have a decimal point or a decimal comma.
func (r *reading) chooseMark(t *table, o *conversion, c *tableColumn, usual conventions) error {
	chosen, told := c.likelyMarks(), r.configuredMark()
	// Where semicolons part the fields, or points the dates, a point may as well set thousands apart.
	continental := t.csv.delimiter == ';' || t.csv.delimiter != ',' && usual.layouts&dottedLayouts != 0
	switch {
	case told != 0:
		chosen = told
	case chosen != eitherMark:
	case c.doubtfulNumber.value == "":
		chosen = 1 << point
	case usual.marks.settled():
		chosen = usual.marks
	case !c.grouped && !continental:
		chosen = 1 << point
	case o.Target.Type.IsInteger() && c.byMark[point].scale == 0 && c.grouped:
		chosen = 1 << point
	case o.Target.Type.IsInteger() && c.byMark[comma].scale == 0 && !c.grouped:
		chosen = 1 << comma
	default:
		return t.file.failure(fmt.Sprintf("pass decimal_separator = ',' or decimal_separator = '.' to %s, or %s", r.call.function, r.keepText(o.Name)),
			"has numbers in the column %q that can be read in two ways, such as %s", o.Name, c.doubtfulNumber)
	}
	if chosen == 1<<comma {
		c.mark = comma
	}
	shown := cmp.Or(c.doubtfulNumber, c.first)
	switch {
	case o.isNew() && c.byMark[c.mark].count < c.marked:
		o.class = asText
	case told != 0:
	case o.isNew() && c.mark == comma && t.csv.delimiter == ',' && c.oddComma:
		o.class = asText
		r.note(t.file, "the column %q is text, since %s may be a list; if it is a number, pass decimal_separator = ','", o.Name, shown)
	case c.mark == comma || c.grouped:
		r.note(t.file, "the column %q was read as numbers: %s is %s", o.Name, shown, appendNumber(nil, []byte(shown.value), c.mark))
	}
	return nil
}

// configuredMark is the decimal mark that the script's options give or imply.
func (r *reading) configuredMark() marks {
	switch decimal, thousands := r.options.text("decimal_separator"), r.options.text("thousands"); {
	case decimal == ",", decimal == "" && thousands == ".":
		return 1 << comma
	case decimal == ".", thousands == ",":
		return 1 << point
	}
	return 0
}

// readTables leaves DuckDB nothing to guess. It reads a copy of each table that it would misread even so.
func (r *reading) readTables(tables []*table, outputs []*output, asWritten []bool) (string, error) {
	for i, t := range tables {
		asWritten[i] = asWritten[i] && t.isTidy() && len(t.columns) == len(outputs)
		for at, o := range outputs {
			asWritten[i] = asWritten[i] && o.at[i] == at
		}
	}
	d := tables[0].csv.dialect
	if slices.Contains(asWritten, false) || slices.ContainsFunc(tables, func(t *table) bool { return t.csv.dialect != d }) {
		d = standard
	}
	err := r.copyFiles(func(i int) bool { return !asWritten[i] || tables[i].csv.dialect != d }, func(i int, to *bufio.Writer) error {
		if tables[i].hasHeader {
			_, _ = to.Write(headerOf(outputs)) // The writer keeps any error for its Flush.
		}
		return r.convertRows(tables[i], i, outputs, func(rec *record, fields row, p problem) error {
			if p.reason != "" {
				r.reject(i, rec.line, rec.text(), p)
				return nil
			}
			_, err := to.Write(append(appendRow(to.AvailableBuffer(), fields), '\n'))
			return err
		})
	})
	if err != nil {
		return "", err
	}
	r.Walk = func(_ context.Context, visit func(file string, line int, text []byte) error) (err error) {
		for i := 0; i < len(tables) && err == nil; i++ {
			err = r.convertRows(tables[i], i, outputs, func(rec *record, _ row, p problem) error {
				if p.reason != "" {
					return nil
				}
				return visit(tables[i].file.Name, rec.line, rec.text())
			})
		}
		return err
	}
	var columns structure
	for _, o := range outputs {
		columns, r.Header = append(columns, member{o.Name, o.sqlType}), append(r.Header, o.Name)
	}
	given := d.options()
	given["auto_detect"], given["header"], given["columns"] = false, tables[0].hasHeader, columns
	if r.options.has("nullstr") {
		given["nullstr"] = anyList(tables[0].nulls)
	}
	if tables[0].columnName != nil {
		r.options = options{"hive_partitioning": false}
	}
	r.options.remove("names", "types", "all_varchar", "normalize_names", "union_by_name", "skip", "encoding", "compression", "comment", "null_padding",
		"decimal_separator", "thousands", "dateformat", "timestampformat", "sample_size", "files_to_sniff")
	maps.Copy(r.options, given)
	return r.tableSQL(readCSV, nil)
}

// isTidy is true of a CSV file that holds its table alone, with every row whole.
func (t *table) isTidy() bool {
	return t.columnName == nil && !t.csv.needsCopy() && !t.csv.untidy && !t.spaced && t.firstLine == 1 && t.exact == t.count && t.blankRows+t.total == 0
}

// convertRows visits each row of data with its values as DuckDB spells them, or with what is wrong with it.
func (r *reading) convertRows(t *table, i int, outputs []*output, visit func(*record, row, problem) error) error {
	fields, null := make(row, len(outputs)), []byte(t.nulls[0])
	if len(null) == 0 {
		null = nil
	}
	nullsMisfits := t.columnName != nil && t.options.isOn("ignore_errors")
	var converted []byte
	return t.rows(func(rec *record) error {
		if !t.isData(rec) {
			return nil
		}
		p := t.faultOf(rec)
		converted = converted[:0]
		for n := 0; n < len(outputs) && p.reason == ""; n++ {
			o, at := outputs[n], outputs[n].at[i]
			switch fields[n] = null; {
			case at < 0 || at >= len(rec.fields):
			case o.class == asText:
				fields[n] = rec.fields[at]
			case !t.isNull(rec.fields[at]) && len(trim(rec.fields[at])) > 0:
				start, fits := len(converted), false
				if converted, fits = o.convert(converted, trim(rec.fields[at]), rec.kind(at), t.columns[at].spelling); fits {
					fields[n] = converted[start:]
				} else if !nullsMisfits {
					p = o.misfit(trim(rec.fields[at]), r.call.function)
				}
			}
		}
		return visit(rec, fields, p)
	})
}

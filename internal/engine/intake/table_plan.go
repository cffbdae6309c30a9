package intake

import (
	"cmp"
	"context"
	"iter"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// amount is a number with a sign of a currency or of a percentage.
var amount = regexp.MustCompile(`^[-(]?\p{Sc} ?-?[\d.,]+\)?$|^-?[\d.,]+\pZ?[\p{Sc}%]$`)

// output is a column of a read of tables.
type output struct {
	conversion
	// at holds its index in each table, or -1.
	at []int
	// isEmpty says that it has no value in any.
	isEmpty bool
}

// in gives the column in each table that has it, with the table's index.
func (o *output) in(tables []*table) iter.Seq2[int, *tableColumn] {
	return func(yield func(int, *tableColumn) bool) {
		for i, at := range o.at {
			if at >= 0 && !yield(i, &tables[i].columns[at]) {
				return
			}
		}
	}
}

// planTables gives the table expression that reads CSV files or worksheets, and leaves DuckDB nothing to guess. open sets a table's read.
func (r *reading) planTables(ctx context.Context, open func(*table) error) (string, error) {
	tables, nulls := make([]*table, len(r.sources)), r.options.texts("nullstr")
	if nulls == nil || r.call.function == readXLSX {
		nulls = append([]string{""}, nulls...)
	}
	var known []string
	if r.Known != nil {
		var err error
		if known, err = r.Known(ctx); err != nil {
			return "", err
		}
	}
	err := r.each(len(tables), func(i int) error {
		tables[i] = &table{source: r.sources[i], options: r.call.options, notation: &r.notation, nulls: nulls, known: known}
		if err := open(tables[i]); err != nil {
			return err
		}
		return tables[i].survey(ctx)
	})
	if err != nil {
		return "", err
	}
	if markMessages(tables); r.dropEmpty() {
		return "", nil
	}
	tables = slices.DeleteFunc(tables, func(t *table) bool { return t.rows < 0 })
	outputs, err := r.nameOutputs(ctx, tables)
	if err == nil {
		err = r.chooseConversions(ctx, tables, outputs)
	}
	if err != nil {
		return "", err
	}
	var header []byte
	if tables[0].hasHeader {
		header = headerOf(outputs)
	}
	paths, d, err := r.prepare(ctx, standardCSV, header, func(ctx context.Context, i int, visit rowVisitor) error {
		return r.convertRows(ctx, tables[i], i, outputs, visit)
	})
	var columns structure
	for _, o := range outputs {
		chosen, typeErr := r.settleType(&o.conversion)
		columns, r.Header, err = append(columns, o.Name, chosen), append(r.Header, o.Name), cmp.Or(err, typeErr)
		if !o.isEmpty {
			o.Type = chosen
		}
	}
	if err != nil {
		return "", err
	}
	if tables[0].isSheet() {
		r.options = options{"hive_partitioning": false}
	}
	r.options.remove("names", "types", "all_varchar", "normalize_names", "union_by_name", "skip", "encoding", "compression", "comment", "null_padding",
		"decimal_separator", "thousands", "dateformat", "timestampformat", "sample_size", "files_to_sniff")
	mark := func(c byte) string { return strings.Trim(string([]byte{c}), "\x00") }
	maps.Copy(r.options, options{
		"auto_detect": false, "header": header != nil, "columns": columns, "nullstr": nulls, "delim": mark(d.delimiter), "quote": mark(d.quote), "escape": mark(d.escape), "new_line": d.framing,
	})
	return r.tableSQL(readCSV, paths, nil)
}

// chooseConversions decides each column's class, and its spelling in each table. A table that needs any conversion is untidy.
func (r *reading) chooseConversions(ctx context.Context, tables []*table, outputs []*output) error {
	columns := make([]*Column, len(outputs))
	for i, o := range outputs {
		columns[i] = o.Column
	}
	declared, err := r.declaredTypes(outputs)
	if err == nil {
		err = r.findTargets(ctx, columns, declared)
	}
	// These are the spellings that are beyond doubt in each table, and in any with some delimiter.
	usual, alike := make([]spellings, len(tables)), map[byte]spellings{}
	for _, o := range outputs {
		var profiles []profile
		for _, c := range o.in(tables) {
			profiles = append(profiles, c.profile)
		}
		o.isEmpty = slices.Concat(profiles...) == nil
		o.takeEarlier(o.isEmpty)
		if o.chooseClass(profiles...); o.isNew() && r.options.is("empty_as_varchar", false) && o.isEmpty {
			o.class = asNumber
		}
		for i, c := range o.in(tables) {
			if likeliest, _ := c.profile.likeliest(o.class); likeliest.count() == 1 && !r.mayBeList(tables[i], &o.conversion, c.profile, likeliest) {
				usual[i] |= likeliest
				alike[tables[i].dialect.delimiter] |= likeliest
			}
		}
	}
	for at, o := range outputs {
		for i, c := range o.in(tables) {
			if err != nil {
				break
			}
			// Other files only settle what would be refused, so that no value depends on which files come together.
			if c.spelling, err = r.chooseSpelling(tables[i].source, &o.conversion, c.profile, usual[i]); err != nil {
				c.spelling, err = r.chooseSpelling(tables[i].source, &o.conversion, c.profile, usual[i], alike[tables[i].dialect.delimiter])
			}
			r.reviewGuess(tables[i], &o.conversion, c)
		}
		for i, t := range tables {
			t.untidy = t.untidy || o.at[i] != at || len(t.columns) != len(outputs)
		}
		for i, c := range o.in(tables) {
			tables[i].untidy = !o.takeAsWritten(c.profile, c.spelling) || c.untidy && o.class != asText || tables[i].untidy
		}
		o.seen.kinds |= fraction.when(tables[0].isSheet() && o.isNew() && o.class == asNumber) // A worksheet has no type for whole numbers.
	}
	return err
}

// mayBeList is true of a new column of values such as "1,2" between commas, which say nothing of the file's decimal mark.
func (r *reading) mayBeList(t *table, o *conversion, p profile, s spellings) bool {
	return (o.isNew() || o.staysText) && r.notation.mark == 0 && s == comma && t.dialect.delimiter == ',' && p.all().any(listLike)
}

// reviewGuess keeps as text the numbers that may be something else, and notes what was not plain.
func (r *reading) reviewGuess(t *table, o *conversion, c *tableColumn) {
	all, spelled := c.profile.all(), c.profile.where(func(v values) bool { return v.spellings&marks != 0 })
	words := c.profile.where(func(v values) bool { return v.any(word|padded|uuid) && v.spellings == 0 })
	// As numbers, 1.1 and 1.10 are one key, and the two may come in different batches.
	dottedKey := o.Target.Key && c.spelling == point && spelled.count > 0 && !spelled.any(word)
	o.Target.Fixed = o.Target.Fixed || dottedKey && o.Target.Type.IsInteger()
	switch guessed := o.isNew() && o.class == asNumber; {
	case guessed && c.profile.countOf(asNumber, c.spelling) < all.count:
		o.class = asText
	case guessed && dottedKey:
		o.class = asText
		t.note("the key %q is text, so that 1.1 and 1.10 stay apart; if it is a number, pass types = {%s: 'DOUBLE'}", o.Name, sqlOf(o.Name))
	case (guessed || o.staysText) && r.mayBeList(t, o, c.profile, c.spelling):
		o.class = asText
		t.note("the column %q is text, since %s may be a list; if it is a number, pass decimal_separator = ','", o.Name, spelled.first)
	case o.class == asNumber && r.notation.mark == 0 && (c.spelling == comma || spelled.any(word)):
		t.note("the column %q was read as numbers: %s is %s", o.Name, spelled.first, r.notation.respell(spelled.first.value, c.spelling))
	case o.isNew() && o.class == asBoolean && all.any(yes|no):
		t.note("the column %q was read as true and false, from %s; pass %s", o.Name, all.first, r.keepText(o.Name))
	case o.isNew() && o.class == asText && words.count > 0 && (words.count*2 <= all.count || amount.MatchString(words.first.value)):
		t.note("the column %q is text, because of %s", o.Name, words.first)
	}
	if o.class != asText && c.untidy && t.nulls[0] == "" {
		t.note("the spaces around the values of the column %q were left out", o.Name)
	}
}

// convertRows visits each row of the table at an index, with its values as DuckDB spells them or with what is wrong with it.
func (r *reading) convertRows(ctx context.Context, t *table, i int, outputs []*output, visit rowVisitor) error {
	cells, nullsMisfits := make([]cell, len(outputs)), t.isSheet() && t.options.is("ignore_errors", true)
	var line []byte
	return t.read(ctx, func(from *record) error {
		if !t.isData(from) {
			return nil
		}
		p := t.faultOf(from)
		for n := 0; n < len(outputs) && p.reason == ""; n++ {
			o, at := outputs[n], outputs[n].at[i]
			switch cells[n] = (cell{Text: t.nulls[0]}); {
			case at < 0 || at >= len(from.Cells):
			case o.class == asText:
				cells[n] = from.Cells[at]
			case from.Cells[at].isFilled() && !slices.Contains(t.nulls, from.Cells[at].Text):
				if text, fits := o.convert(from.Cells[at].trimmed(), t.notation, t.columns[at].spelling); fits {
					cells[n].Text = text
				} else if !nullsMisfits {
					p = r.misfit(&o.conversion, from.Cells[at].trimmed().Text)
				}
			}
		}
		if line = appendRow(line[:0], cells); t.isSheet() {
			return visit(from.Line, strings.TrimRight(string(appendRow(nil, from.Cells)), ",\n"), line, p)
		}
		return visit(from.Line, from.raw, line, p)
	})
}

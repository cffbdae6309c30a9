package intake

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
)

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
		columns[i], o.lenient = o.Column, r.Known == nil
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
		if r.options.isOff("empty_as_varchar") && o.isNew() && !slices.ContainsFunc(profiles, func(p *profile) bool { return p.count > 0 }) {
			o.class, o.seen.kinds = asNumber, fraction
		}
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
	// As numbers, 1.1 and 1.10 are one key, and the two may come in different batches.
	dottedKey := o.Target.Key && c.mark == point && !c.grouped
	if dottedKey && o.Target.Type.IsInteger() {
		o.Target.Fixed = true
	}
	shown := cmp.Or(c.doubtfulNumber, c.first)
	switch {
	case o.isNew() && c.byMark[c.mark].count < c.marked:
		o.class = asText
	case o.isNew() && dottedKey:
		o.class = asText
		r.note(t.file, "the key %q is text, so that 1.1 and 1.10 stay apart; if it is a number, pass types = {%s: 'DOUBLE'}", o.Name, sqlOf(o.Name))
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

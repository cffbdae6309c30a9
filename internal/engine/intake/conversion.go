package intake

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/catalog/sqltype"
)

// Column is a column of a read, or a part of one.
type Column struct {
	Name string
	// Fields are those of a struct, and Element is that of a list.
	Fields  []*Column
	Element *Column
	// Declared says that the call gives the type. Respelled says that a cast of the type that was guessed would not give the file's text back.
	Declared, Respelled bool
	// Target is for Inspector.Targets to set.
	Target Target
}

// Target is what a script does with a column's values.
type Target struct {
	// Type is that of the table's column that gets them, if there is one.
	Type sqltype.Type
	// Fixed says that the type never widens, and Replaced that the write may give the column another.
	Fixed, Replaced bool
	// AsText says that the script makes text of them, and AsJSON that it makes JSON.
	AsText, AsJSON bool
	// Key says that they tell the table's rows apart.
	Key bool
	// Retypable says that the type is text only because of the files that the write replaces.
	Retypable bool
}

// class is a family of types, within which a column may widen.
type class int

const (
	asText class = iota
	asNumber
	asBoolean
	asTime
	asClock
	asUUID
	// The values of the classes from here on are not checked before DuckDB reads them.
	asInterval
	asOther
)

var (
	classKinds = [...]kinds{
		asText: ^kinds(0), asNumber: numbers | code, asBoolean: boolean | yesNo, asTime: times, asClock: clock, asUUID: uuid, asInterval: ^kinds(0), asOther: ^kinds(0),
	}
	classTypes = [...]string{asText: "VARCHAR", asBoolean: "BOOLEAN", asClock: "TIME", asUUID: "UUID", asInterval: "INTERVAL", asOther: "VARCHAR"}
	// castable has what DuckDB reads as a type that the call declares, though nobody would guess that type from it.
	castable = map[class]*regexp.Regexp{
		asNumber:  regexp.MustCompile(`^(0[xX][[:xdigit:]]+|0[bB][01]+|-?\d+(_\d+)+)$`),
		asBoolean: regexp.MustCompile(`^[01yYnN]$`),
		asTime:    regexp.MustCompile(`^(-?infinity|epoch|\d{4}-\d\d-\d\d[ T][\d:.]+ [A-Z]+)$`),
	}
)

func classOf(t sqltype.Type) class {
	switch {
	case t.IsNumber():
		return asNumber
	case t.Name == "DATE", strings.HasPrefix(t.Name, "TIMESTAMP"):
		return asTime
	}
	if i := slices.Index(classTypes[:], t.Name); i >= 0 && t.Name != "" {
		return class(i)
	}
	return asOther
}

// conversion is how one column's values become those of its type.
type conversion struct {
	*Column
	class class
	// seen has the values of the class in all the files, and sqlType is the type in which DuckDB reads them.
	seen    values
	sqlType string
	read    sqltype.Type
	// lenient lets the type that the call declares round a fraction to a whole number.
	lenient bool
	// former is the type that the table has, if a replace gives the column another.
	former string
}

// spelling is how one file writes a column's numbers or dates.
type spelling struct {
	mark    mark
	layout  layouts
	formats dateFormats
}

// chooseClass keeps the class that the table's column has. It guesses only for a new column, or for one that a replace has outgrown.
func (c *conversion) chooseClass(profiles []*profile) {
	profiles = slices.DeleteFunc(slices.Clone(profiles), func(p *profile) bool { return p.count == 0 })
	if c.class = classOf(c.Target.Type); c.Target.Type.Name != "" {
		if c.Declared && c.class > asTime {
			c.class = asOther
		}
		if !c.Target.Replaced || len(profiles) == 0 || c.class != asOther && slices.ContainsFunc(profiles, func(p *profile) bool { return p.has(c.class) }) || c.class == asText {
			return
		}
	}
	c.former, c.Target.Type, c.Target.Fixed, c.class = cmp.Or(c.former, c.Target.Type.Text), sqltype.Type{}, false, asText
	for i, p := range profiles {
		if guess := p.guess(); i == 0 {
			c.class = guess
		} else if guess != c.class {
			c.class = asText
		}
		c.Respelled = c.Respelled || !p.printsAsWritten()
	}
	if c.Respelled && (c.Target.AsText || c.Target.AsJSON) {
		c.class = asText
	}
}

// isNew reports whether the column's class is a guess.
func (c *conversion) isNew() bool { return c.Target.Type.Name == "" }

// take adds one file's values, and reports whether DuckDB can read them all as they are written.
func (c *conversion) take(p *profile, s spelling) (asWritten bool) {
	v := p.plain
	asWritten = p.marked+p.dates.count+p.formatted.count == 0
	switch c.class {
	case asText, asInterval, asOther:
		return true
	case asNumber:
		v.add(p.byMark[s.mark].values)
		asWritten = asWritten || p.dates.count+p.formatted.count == 0 && s.mark == point && !p.grouped
	case asTime:
		v.add(p.dates.values)
		v.add(p.formatted.values)
	}
	asWritten = asWritten && c.accepts(v)
	v.kinds &= classKinds[c.class]
	c.seen.add(v)
	return asWritten
}

// accepts reports whether the column can hold the values, if need be by widening.
func (c *conversion) accepts(v values) bool {
	t := c.Target.Type
	if c.Declared {
		// Whoever names a type with fewer decimals, or a date for a timestamp, means it.
		if v.kinds &^= padded | inexact | timed | offset | nanos; c.lenient || !t.IsInteger() {
			v.scale = 0
		}
		return v.only(classKinds[c.class]) && (t.Name == "FLOAT" || v.fit(t))
	}
	switch {
	case !v.only(classKinds[c.class]), c.Target.Fixed && !v.fit(t):
		return false
	case c.class == asNumber:
		return v.numberType() != "" || t.Name == "DOUBLE" && v.fit(t)
	}
	return !v.any(nanos) || !v.any(offset) && t.Name != sqltype.TimestampTZ
}

// chooseType gives the table's own type if that holds every value, and otherwise the one that does. It fails if there is none.
// utcIsZoned says that a new column of times which end in Z has a zone.
func (c *conversion) chooseType(utcIsZoned bool) bool {
	v, t := c.seen, c.Target.Type
	switch {
	case c.Declared, v.kinds == 0 && !c.isNew() && (c.class != asOther || c.Target.Replaced):
		c.sqlType = t.Text
	case c.class == asNumber && !c.isNew() && (c.Target.Fixed || v.fit(t)):
		c.sqlType = t.Text
	case c.class == asNumber:
		c.sqlType = v.numberType()
	case c.class != asTime:
		c.sqlType = classTypes[c.class]
	case v.any(nanos) && v.any(offset) && c.isNew():
	case v.any(offset), t.Name == sqltype.TimestampTZ, v.any(zoned) && !v.any(nanos) && utcIsZoned && c.isNew():
		c.sqlType = sqltype.TimestampTZ // A cast to TIMESTAMP would drop the offset.
	case v.any(nanos), t.Name == "TIMESTAMP_NS":
		c.sqlType = "TIMESTAMP_NS"
	case v.any(timestamp), strings.HasPrefix(t.Name, "TIMESTAMP"):
		c.sqlType = "TIMESTAMP"
	default:
		c.sqlType = "DATE"
	}
	if c.sqlType == "" && c.isNew() {
		c.class, c.sqlType = asText, "VARCHAR"
	}
	c.read, c.Respelled = sqltype.Parse(c.sqlType), c.Respelled && c.class != asText
	return c.sqlType != ""
}

// convert appends a value as DuckDB spells it, and reports whether the column can hold it.
func (c *conversion) convert(to, cell []byte, kind cellKind, s spelling) ([]byte, bool) {
	start, v := len(to), classify(cell)
	var respelled []byte
	switch {
	case kind == valueCell, len(cell) == 0:
	case c.class == asNumber && kind != jsonString && (v.any(text) || v.any(fraction) && s.mark == comma):
		if v.kinds = text; numberPatterns[s.mark].Match(cell) {
			respelled = appendNumber(to, cell, s.mark)
		}
	case c.class == asTime:
		if respelled = s.formats.appendISO(to, cell); respelled == nil && v.any(text) {
			if d := readDate(cell, s.layout); d.layouts != 0 && !s.formats.covers(d) {
				respelled = d.appendISO(to)
			}
		}
	}
	if respelled != nil {
		to, v = respelled, classify(respelled[start:])
	} else {
		to = append(to, cell...)
	}
	if c.Declared {
		return to, c.accepts(v) || castable[c.class] != nil && castable[c.class].Match(cell)
	}
	// The survey looks less closely at a column that is mostly words, so the type may not allow for this value.
	return to, c.accepts(v) && (c.class != asNumber && c.class != asTime || v.fit(c.read))
}

// misfit words why a value was not converted.
func (c *conversion) misfit(cell []byte, function string) problem {
	var value example
	value.note(0, cell)
	fix := fmt.Sprintf("correct the value; or pass nullstr = %s to %s if it means NULL", sqlOf(value.value), function)
	if v := classify(cell); c.Target.Fixed && c.Target.Key && c.Target.Type.IsInteger() && v.any(fraction) {
		fix = "correct the value, since a key of whole numbers does not widen to fractions, of which 1.1 and 1.10 would be one key"
	} else if c.Target.Fixed && v.only(classKinds[c.class]) {
		fix = "correct the value, or declare a wider type; one that a cast, types, columns or DDL gave never widens"
	} else if function != readCSV && function != readXLSX {
		fix = "correct the value"
	}
	if !c.Declared {
		fix += "; to change the column's type, name the new one in the query and run with --full-refresh"
	}
	return problem{fmt.Sprintf("has %s in the column %q, which is %s", value, c.Name, cmp.Or(c.Target.Type.Text, c.sqlType)), fix}
}

// keepText is the option that keeps a column as it is written.
func (r *reading) keepText(name string) string {
	if r.call.function == readCSV || r.call.function == readXLSX {
		return fmt.Sprintf("types = {%s: 'VARCHAR'} to keep the text", sqlOf(name))
	}
	return fmt.Sprintf("columns = {%s: 'VARCHAR', …} to keep the text", sqlOf(name))
}

// chooseLayout decides how a file writes a column's dates. usual has the layouts that other columns put beyond doubt.
func (r *reading) chooseLayout(file File, c *conversion, p *profile, usual layouts) (layouts, error) {
	chosen, option := p.layouts, "dateformat"
	if p.clock != "" {
		option = "timestampformat"
	}
	if (chosen & usual).count() == 1 {
		chosen &= usual
	}
	offer := func(among layouts) string {
		var choices []string
		for ; among != 0; among &= among - 1 {
			choices = append(choices, option+" = "+sqlOf(dateLayouts[among.first()].format+p.clock))
		}
		return fmt.Sprintf("pass %s to %s; or %s", strings.Join(choices, " or "), r.call.function, r.keepText(c.Name))
	}
	switch {
	case chosen == 0:
		return 0, nil
	case chosen.swapped()&p.otherLayouts != 0:
		return 0, file.failure(offer(chosen|chosen.swapped()), "has dates in the column %q of which some have the day first, and some the month", c.Name)
	case chosen.count() > 1 && p.doubtfulDay.value != "":
		return 0, file.failure(offer(chosen), "has dates in the column %q that may have the day or the month first, such as %s", c.Name, p.doubtfulDay)
	case p.doubtfulYear.value != "":
		return 0, file.failure("write the years with four digits; or, if 00 to 68 are 2000 to 2068, "+offer(chosen&-chosen),
			"has dates in the column %q that may be in either of two centuries, such as %s", c.Name, p.doubtfulYear)
	}
	if d := readDate([]byte(p.first.value), chosen&-chosen); d.layouts != 0 {
		r.note(file, "the column %q was read as dates: %s is %s", c.Name, p.first, d.appendISO(nil))
	}
	return chosen & -chosen, nil
}

// settleType chooses the type once every file's values have been taken.
func (r *reading) settleType(c *conversion, utcIsZoned bool) error {
	guessed := c.class
	switch {
	case !c.chooseType(utcIsZoned):
		return r.files[0].failure("declare the column DOUBLE in the call if its numbers may be rounded",
			"has numbers in the column %q that no type holds exactly, since they need more than %d digits", c.Name, decimalDigits)
	case c.former != "" && c.former != c.sqlType:
		r.note(r.files[0], "the column %q was %s, but has no value of that type, and is read as %s", c.Name, c.former, c.sqlType)
	case c.class != guessed:
		r.note(r.files[0], "the column %q is text, since no other type holds every digit of its values", c.Name)
	case c.isNew() && c.seen.any(huge|inexact) && c.sqlType != "DOUBLE" && c.sqlType != "BIGINT":
		r.note(r.files[0], "the column %q is %s, which keeps every digit", c.Name, c.sqlType)
	}
	return nil
}

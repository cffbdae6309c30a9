package intake

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/millrace/millrace/internal/catalog/sqltype"
)

// class is a family of types, within which a column may widen.
type class int

const (
	asText class = iota
	asNumber
	asBoolean
	asTime
	asClock
	asUUID
	asInterval
	asOther

	anything = ^kinds(0)
)

// classes has the values that each class takes. One that takes anything leaves it to DuckDB to check them.
var classes = [...]struct {
	sqlType   string
	kinds     kinds
	spellings spellings
	// castable is what DuckDB also reads as a type that the call declares, though nobody would guess that type from it.
	castable *regexp.Regexp
}{
	asText:     {sqlType: "VARCHAR", kinds: anything},
	asNumber:   {kinds: numbers | code, spellings: marks, castable: regexp.MustCompile(`^(0[xX][[:xdigit:]]+|0[bB][01]+|-?\d+(_\d+)+)$`)},
	asBoolean:  {sqlType: "BOOLEAN", kinds: booleans, castable: regexp.MustCompile(`^[01yYnN]$`)},
	asTime:     {kinds: times, spellings: formatted | layouts, castable: regexp.MustCompile(`^(-?infinity|epoch|\d{4}-\d\d-\d\d[ T][\d:.]+ [A-Z]+)$`)},
	asClock:    {sqlType: "TIME", kinds: clock},
	asUUID:     {sqlType: "UUID", kinds: uuid},
	asInterval: {sqlType: "INTERVAL", kinds: anything},
	asOther:    {sqlType: "VARCHAR", kinds: anything},
}

func classOf(t sqltype.Type) (c class) {
	switch {
	case t.IsNumber():
		return asNumber
	case t.Name == "DATE", strings.HasPrefix(t.Name, "TIMESTAMP"):
		return asTime
	}
	for c < asOther && (t.Name == "" || classes[c].sqlType != t.Name) {
		c++
	}
	return c
}

// conversion is how one column's values become those of its type.
type conversion struct {
	*Column
	class class
	// lenient lets the type that the call declares round a fraction to a whole number.
	lenient bool
	// isEarlier says that the type is Target.Earlier.
	isEarlier bool
	// staysText leaves the values for the script to cast: those of the class are spelled as DuckDB spells them, and the others as they are written.
	staysText bool
	// former is the type that the table has, if a replace gives the column another.
	former string
	// seen has the values that the column has taken, from all the files.
	mu   sync.Mutex
	seen values
}

// isNew reports whether the column's class is a guess.
func (c *conversion) isNew() bool { return c.Target.Type.Name == "" }

// takeEarlier keeps a column that has no type in the table from being guessed afresh in each batch.
func (c *conversion) takeEarlier(isEmpty bool) {
	t := &c.Target
	if c.isNew() && t.Earlier.Name != "" && t.Earlier.Name != "JSON" && (isEmpty || t.Computed && t.Earlier.Fields == nil && !t.AsText && !t.AsJSON && !t.MatchesText) {
		t.Type, c.isEarlier = t.Earlier, true
	}
}

// chooseClass keeps the class that the table's column has. It guesses only for a new column, or for one that a replace has outgrown.
func (c *conversion) chooseClass(files ...profile) {
	var merged profile
	for _, p := range files {
		merged.merge(p)
	}
	if c.class = classOf(c.Target.Type); c.Declared && c.class > asTime {
		c.class = asOther
	}
	_, fitting := merged.likeliest(c.class)
	if c.isNew() || c.Target.Replaced && merged != nil && (fitting == 0 || c.class == asOther) {
		c.former, c.Target.Type, c.Target.Fixed, c.class = cmp.Or(c.former, c.Target.Type.Text), sqltype.Type{}, false, guess(merged, files...)
	} else if !c.isEarlier {
		return
	}
	v, cast, asWritten := merged.all(), classOf(c.Target.Cast), c.Target.AsText || c.Target.AsJSON
	if c.Respelled = v.spellings != 0 || !v.only(whole|inexact) && !v.only(date); c.Respelled && asWritten || c.Target.MatchesText && c.class == asNumber {
		c.SortsAsText, c.class = c.class == asNumber || c.class == asTime && v.spellings != 0, asText
	}
	// One word among numbers or dates must not change what a cast makes of the others.
	misread := merged.where(func(v values) bool {
		return v.spellings&classes[cast].spellings != 0 && (cast == asTime || v.any(word|doubtful))
	})
	if c.class == asText && !asWritten && !c.Target.MatchesText && misread.count > 0 {
		c.class, c.Target.Type, c.staysText, c.Respelled = cast, sqltype.Parse("VARCHAR"), true, false
	}
}

// isKeyWithExponent is true of values that a key of whole numbers refuses: a spreadsheet makes 1.23457E+15 of a long key, and 12E3 may be a code.
func (c *conversion) isKeyWithExponent(v values) bool {
	return c.Target.Key && c.Target.Type.IsInteger() && v.any(scientific)
}

// accepts reports whether the column can hold the values, if need be by widening.
func (c *conversion) accepts(v values) bool {
	t, allowed := c.Target.Type, classes[c.class].kinds
	switch {
	case allowed == anything:
		return true
	case c.Declared:
		// Whoever names a type with fewer decimals, or a date for a timestamp, means it.
		if v.kinds &^= padded | inexact | timed | offset | nanos; c.lenient || !t.IsInteger() {
			v.scale = 0
		}
		return v.only(allowed) && (t.Name == "FLOAT" || v.fit(t))
	case !v.only(allowed), c.Target.Fixed && !v.fit(t), c.isKeyWithExponent(v):
		return false
	case c.class == asNumber:
		return v.numberType() != ""
	}
	return !v.any(nanos) || !v.any(offset) && t.Name != sqltype.TimestampTZ
}

// takeAsWritten takes those of a file's values that need no conversion, and reports whether that is all of them.
func (c *conversion) takeAsWritten(p profile, s spellings) bool {
	plain := p.where(func(v values) bool {
		own := v.spellings & classes[c.class].spellings
		return (own == 0 || own&s == point) && c.accepts(v)
	})
	c.seen.add(plain.values)
	return plain.count == p.all().count
}

// convert gives a value as DuckDB spells it, and takes it if the column can hold it.
func (c *conversion) convert(from cell, n *notation, s spellings) (text string, fits bool) {
	text, v := from.Text, classify(from.Text)
	if from.Kind != valueCell && (s != point || v.any(word)) {
		if plain := n.respell(text, s); plain != "" {
			text, v = plain, classify(plain)
		} else if s == comma && v.any(fraction) {
			return text, c.staysText
		}
	}
	if castable := classes[c.class].castable; c.staysText {
		return text, true
	} else if !c.accepts(v) {
		return text, c.Declared && castable != nil && castable.MatchString(text)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.seen.add(v)
	return text, true
}

// sqlType gives the table's own type if that holds every value that was taken, and otherwise the one that does, if there is one.
// utcIsZoned says that a new column of times which end in Z has a zone.
func (c *conversion) sqlType(utcIsZoned bool) string {
	switch v, t := c.seen, c.Target.Type; {
	case c.Declared, c.staysText, !c.isNew() && v.kinds == 0 && (c.class != asOther || c.Target.Replaced), !c.isNew() && c.class == asNumber && (c.Target.Fixed || v.fit(t)):
		return t.Text
	case c.class == asNumber:
		return v.numberType()
	case c.class != asTime:
		return classes[c.class].sqlType
	case v.any(nanos) && v.any(offset):
		return ""
	case v.any(offset), t.Name == sqltype.TimestampTZ, v.any(zoned) && !v.any(nanos) && utcIsZoned && c.isNew():
		return sqltype.TimestampTZ // A cast to TIMESTAMP would drop the offset.
	case v.any(nanos), t.Name == "TIMESTAMP_NS":
		return "TIMESTAMP_NS"
	case v.any(timestamp), strings.HasPrefix(t.Name, "TIMESTAMP"):
		return "TIMESTAMP"
	}
	return "DATE"
}

// settleType gives a column's type once every value has been taken.
func (r *reading) settleType(c *conversion) (string, error) {
	chosen, first := c.sqlType(r.takesTypes()), r.sources[0]
	switch c.Respelled = c.Respelled && c.class != asText; {
	case chosen == "":
		return "", first.failure("declare the column's type in the call if its values may be rounded", "has values in the column %q of which no type holds every digit", c.Name)
	case c.former != "" && c.former != chosen:
		first.note("the column %q was %s, but has no value of that type, and is read as %s", c.Name, c.former, chosen)
	case c.isNew() && c.class == asNumber && chosen != "DOUBLE" && chosen != "BIGINT":
		first.note("the column %q is %s, which keeps every digit", c.Name, chosen)
	}
	return chosen, nil
}

// misfit words why a value was not converted.
func (r *reading) misfit(c *conversion, text string) problem {
	fix := "correct the value"
	switch v := classify(text); {
	case c.isKeyWithExponent(v):
		fix += ", since a key with an exponent is a code, or has lost digits in a spreadsheet"
	case v.any(nanos) && c.Target.Type.Name == sqltype.TimestampTZ:
		fix += ", which is finer than the microseconds that a time with a zone holds; or declare TIMESTAMPTZ in the call, which rounds it"
	case c.Target.Fixed && c.Target.Key && c.Target.Type.IsInteger() && v.any(fraction):
		fix += ", since a key of whole numbers does not widen to fractions, of which 1.1 and 1.10 would be one key"
	case c.Target.Fixed && v.only(classes[c.class].kinds):
		fix += ", or declare a wider type; one that a cast, types, columns or DDL gave never widens"
	case r.takesTypes():
		fix += fmt.Sprintf("; or pass nullstr = %.42s to %s if it means NULL", sqlOf(text), r.call.function)
	}
	if !c.Declared {
		fix += "; to change the column's type, name the new one in the query and run with --full-refresh"
	}
	return problem{fmt.Sprintf("has %s in the column %q, which is %s", example{value: text}, c.Name, cmp.Or(c.Target.Type.Text, "of another type")), fix}
}

// takesTypes is true of the readers of tables, which have the option types.
func (r *reading) takesTypes() bool { return r.call.function == readCSV || r.call.function == readXLSX }

// keepText is the option that keeps a column as it is written.
func (r *reading) keepText(name string) string {
	if r.takesTypes() {
		return fmt.Sprintf("types = {%s: 'VARCHAR'} to keep the text", sqlOf(name))
	}
	return fmt.Sprintf("columns = {%s: 'VARCHAR', …} to keep the text", sqlOf(name))
}

// chooseSpelling decides how a file writes a column's numbers or dates. Each of usual has those that some other columns put beyond doubt.
func (r *reading) chooseSpelling(file *source, c *conversion, p profile, usual ...spellings) (spellings, error) {
	chosen, _ := p.likeliest(c.class)
	if i := slices.IndexFunc(usual, func(s spellings) bool { return s&classes[c.class].spellings != 0 }); i >= 0 && (chosen&usual[i]).count() == 1 {
		chosen &= usual[i]
	}
	doubt := p.where(func(v values) bool { return v.any(doubtful) && (v.spellings&chosen).count() > 1 })
	if c.class == asTime {
		return chosen.first(), r.checkLayout(file, c.Name, p, chosen, doubt)
	}
	// Where semicolons part the fields, or points the dates, a point may as well set thousands apart.
	continental := file.dialect.delimiter == ';' || file.dialect.delimiter != ',' && cmp.Or(usual...)&dotted != 0
	switch isWhole := c.Target.Type.IsInteger(); {
	case c.class == asNumber && r.notation.mark != 0:
		return r.notation.mark, nil
	case doubt.count == 0, !doubt.any(word) && !continental, isWhole && !doubt.any(fraction) && !continental:
		return chosen.first(), nil
	case isWhole && !doubt.any(word):
		return comma, nil
	}
	return 0, file.failure(fmt.Sprintf("pass decimal_separator = ',' or decimal_separator = '.' to %s, or %s", r.call.function, r.keepText(c.Name)),
		"has numbers in the column %q that can be read in two ways, such as %s", c.Name, doubt.first)
}

// checkLayout refuses dates that may be read in two ways.
func (r *reading) checkLayout(file *source, name string, p profile, chosen spellings, doubt group) error {
	offer := func(among spellings, shown example) string {
		option, choices := "dateformat", []string{}
		if clockOf(shown.value) != "" {
			option = "timestampformat"
		}
		for among &= layouts; among != 0; among &^= among.first() {
			choices = append(choices, option+" = "+sqlOf(toFormat.Replace(among.layout()+clockOf(shown.value))))
		}
		return fmt.Sprintf("pass %s to %s; or %s", strings.Join(choices, " or "), r.call.function, r.keepText(name))
	}
	swapped := p.where(func(v values) bool { return v.spellings&chosen.first() == 0 && v.spellings&chosen.swapped() != 0 })
	switch century := p.where(func(v values) bool { return v.twoCenturies&chosen != 0 }); {
	case swapped.count > 0:
		return file.failure(offer(chosen|chosen.swapped(), swapped.first), "has dates in the column %q of which some have the day first and some the month, such as %s", name, swapped.first)
	case doubt.count > 0:
		return file.failure(offer(chosen, doubt.first), "has dates in the column %q that may have the day or the month first, such as %s", name, doubt.first)
	case century.count > 0:
		return file.failure("write the years with four digits; or, if 00 to 68 are 2000 to 2068, "+offer(chosen.first(), century.first),
			"has dates in the column %q that may be in either of two centuries, such as %s", name, century.first)
	}
	if shown := p.where(func(v values) bool { return v.spellings&chosen&layouts != 0 }); shown.count > 0 {
		file.note("the column %q was read as dates: %s is %s", name, shown.first, r.notation.respell(shown.first.value, chosen.first()))
	}
	return nil
}

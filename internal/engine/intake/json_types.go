package intake

import (
	"bytes"
	"cmp"
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/catalog/sqltype"
)

// shortDate is such as 12-11-10, which may as well be a code.
var shortDate = regexp.MustCompile(`^\d\d?-\d\d?-(\d\d|\d{4})$`)

// containerOf says what JSON has for each nested type.
var containerOf = map[string]kinds{sqltype.Struct: object, sqltype.Map: object, sqltype.List: array}

// jsonTyper decides the type of each place in a read's records.
type jsonTyper struct {
	*reading
	formats dateFormats
	// rewrites is set once it is found that DuckDB would refuse or change some value as it is written.
	rewrites bool
	err      error
}

// typeOf gives a place's type, and the one in which DuckDB reads it, which has VARCHAR for what it would round or refuse.
func (j *jsonTyper) typeOf(s *shape, depth int) (final, read sqltype.Type) {
	t, deepest := &s.Target, j.options.numberOr("maximum_depth", -1)
	nested := containerOf[t.Type.Name]
	if t.Replaced && s.count > 0 && (nested != 0 && !s.plain.any(nested) || nested == 0 && s.plain.only(containers) && s.plain.any(containers)) {
		t.Type, nested = sqltype.Type{}, 0
	}
	isNew := t.Type.Name == ""
	s.class = asOther
	switch {
	case s.count == 0 && !isNew:
		return t.Type, t.Type
	case t.Type.Name == "JSON", isNew && (s.count == 0 || deepest >= 0 && float64(depth) >= deepest):
	case nested != 0:
		s.container = nested
	case !isNew || !s.plain.any(containers):
		return j.scalarType(s)
	case s.dates.count+s.formatted.count == 0 && (s.plain.kinds == object || s.plain.kinds == array):
		s.container = s.plain.kinds
	}
	if s.container == 0 {
		if s.verbatim = s.anywhere(inexact); s.verbatim {
			j.rewrites = true
			return sqltype.Parse("JSON"), sqltype.Parse("VARCHAR")
		}
		return sqltype.Parse("JSON"), sqltype.Parse("JSON")
	}
	j.rewrites = j.rewrites || s.plain.kinds != s.container || s.dates.count+s.formatted.count > 0
	return j.nestedType(s, depth)
}

func (j *jsonTyper) nestedType(s *shape, depth int) (final, read sqltype.Type) {
	t, name := s.Target.Type, sqltype.Struct
	var finals, reads []sqltype.Field
	add := func(part *shape, name string, own sqltype.Type) {
		if part.Declared = s.Declared; own.Name != "" {
			part.Target = Target{Type: own, Fixed: s.Target.Fixed, Replaced: s.Target.Replaced}
		}
		part.Target.AsText, part.Target.AsJSON = part.Target.AsText || s.Target.AsText, part.Target.AsJSON || s.Target.AsJSON
		final, read := j.typeOf(part, depth+1)
		finals, reads = append(finals, sqltype.Field{Name: name, Type: final}), append(reads, sqltype.Field{Name: name, Type: read})
	}
	var inner sqltype.Type
	if len(t.Fields) > 0 {
		inner = t.Fields[len(t.Fields)-1].Type
	}
	switch {
	case s.container == array:
		s.element = cmp.Or(s.element, &shape{conversion: conversion{Column: &Column{}}})
		name = sqltype.List
		add(s.element, "", inner)
	case t.Name == sqltype.Map, t.Name == "" && s.keysAreData(j.options, false), s.anyKey != nil:
		key := sqltype.Field{Type: sqltype.Parse("VARCHAR")}
		if name = sqltype.Map; t.Name == name {
			key = t.Fields[0]
		} else {
			inner = sqltype.Type{}
		}
		// A map's values have one type, so all are text if those of one key are.
		for _, field := range s.fields {
			s.Target.AsText = s.Target.AsText || field.Column != nil && (field.Target.AsText || field.Target.Type.Name == "VARCHAR")
		}
		s.foldKeys(new(int))
		s.anyKey.describe(s.Name, nil)
		finals, reads = []sqltype.Field{key}, []sqltype.Field{key}
		add(s.anyKey, "", inner)
	default:
		var known []string
		for _, field := range t.Fields {
			known = append(known, field.Name)
		}
		if s.Declared {
			s.keepFields(known)
		}
		for i, name := range s.fieldNames(known) {
			s.fields[i].Name, j.rewrites = name, j.rewrites || name != s.fields[i].name
		}
		// The table's fields come first, and are there even if no record has them.
		rest := slices.Clone(s.fields)
		for _, field := range t.Fields {
			if i := slices.IndexFunc(rest, func(s *shape) bool { return strings.EqualFold(s.Name, field.Name) }); i >= 0 {
				add(rest[i], rest[i].Name, field.Type)
				rest = slices.Delete(rest, i, i+1)
			} else if !s.Target.Replaced || len(s.fields) == 0 {
				add(&shape{conversion: conversion{Column: &Column{}}}, field.Name, field.Type)
			}
		}
		for _, field := range rest {
			add(field, field.Name, sqltype.Type{})
		}
	}
	return sqltype.Type{Name: name}.With(finals), sqltype.Type{Name: name}.With(reads)
}

// keepFields passes over the keys that the call's columns do not name.
func (s *shape) keepFields(names []string) {
	s.fields = slices.DeleteFunc(s.fields, func(field *shape) bool { return !slices.Contains(names, field.name) })
	clear(s.byName)
	for i, field := range s.fields {
		field.position, s.byName[field.name] = i, field
	}
}

func (j *jsonTyper) scalarType(s *shape) (final, read sqltype.Type) {
	var err error
	s.lenient, s.formats = j.Known == nil, j.formats
	// Unlike CSV, JSON says which of its values are text.
	if guess := s.guess(); guess == asNumber || guess == asBoolean {
		if s.Target.AsJSON = false; s.Target.Retypable {
			s.former, s.Target.Type = s.Target.Type.Text, sqltype.Type{}
		}
	}
	if s.chooseClass([]*profile{&s.profile}); s.class == asTime {
		s.layout, err = j.chooseLayout(j.files[0], &s.conversion, &s.profile, 0)
	}
	asWritten := s.take(&s.profile, s.spelling)
	j.err = cmp.Or(j.err, err, j.settleType(&s.conversion, false))
	t := sqltype.Parse(s.sqlType)
	// DuckDB reads a number with a fraction as a DOUBLE, whatever it then makes of it.
	s.verbatim = s.class == asText && s.anywhere(fraction|nonFinite)
	rounds := s.class == asNumber && s.plain.any(fraction) && (t.Name == "DECIMAL" || s.plain.any(inexact))
	j.rewrites = j.rewrites || s.verbatim || rounds || !asWritten && s.class != asText
	if s.isNew() && s.class == asText && shortDate.MatchString(s.first.value) {
		j.note(j.files[0], "%q was read as text; if it holds dates, pass dateformat", s.Name)
	}
	// read_json takes neither "2.0" for an integer nor "+2" for any number, as a cast does.
	if s.class == asNumber && (s.storedText || t.IsInteger() && s.plain.any(fraction)) {
		j.rewrites = true
		return t, sqltype.Parse("VARCHAR")
	}
	return t, t
}

// jsonConverter writes a record again, on one line, with each value spelled for its type.
type jsonConverter struct {
	function string
	// nullsMisfits is what ignore_errors does in DuckDB.
	nullsMisfits bool
	// from is the record, of which to has the part before done.
	from, to []byte
	done     int
	fault    problem
}

func (c *jsonConverter) descends(first byte, at *shape) bool {
	return first == '{' && at.container == object || first == '[' && at.container == array
}

// cut leaves from[start:end] out, for something else to be appended in its place.
func (c *jsonConverter) cut(start, end int) {
	c.to, c.done = append(c.to, c.from[c.done:start]...), end
}

func (c *jsonConverter) quote(start, end int, text string) {
	quoted, _ := json.Marshal(text) // A string always has a JSON form.
	c.cut(start, end)
	c.to = append(c.to, quoted...)
}

func (c *jsonConverter) rename(start, end int, field *shape) {
	if field.Name != field.name {
		c.quote(start, end, field.Name)
	}
}

// convert puts a number in quotes, from where DuckDB casts it with every digit.
func (c *jsonConverter) convert(start, end int, at *shape) {
	value, kind, fits := c.from[start:end], valueCell, at.container == 0
	if value[0] == '"' {
		kind = jsonString
	}
	before := len(c.to) + start - c.done
	switch {
	case value[0] == 'n':
		return
	case at.verbatim && (kind != jsonString || at.class != asText):
		c.quote(start, end, string(value))
	case fits && at.class != asText && at.class < asInterval:
		if kind == jsonString {
			value = unquoted(value)
		} else if at.class == asTime && at.formats.date != nil {
			kind = jsonString
		}
		c.cut(start, end)
		c.to, fits = at.convert(append(c.to, '"'), value, kind, at.spelling)
		c.to = append(c.to, '"')
	}
	if !fits && c.nullsMisfits {
		c.cut(end, end)
		c.to = append(c.to[:before], "null"...)
	} else if !fits && c.fault.reason == "" {
		c.fault = at.misfit(value, c.function)
	}
}

// rewrite gives a record that is known to be well formed, or the first of its values that does not fit.
func (c *jsonConverter) rewrite(record []byte, root *shape) ([]byte, problem) {
	if root.Name == "" && record[0] != '{' && record[0] != 'n' {
		return nil, problem{"is not a JSON object, as other records are", "remove it, or pass records = false to " + c.function}
	}
	// The line end tells the scanner that a number is complete.
	c.from, c.to, c.done, c.fault = append(append(c.from[:0], record...), '\n'), c.to[:0], 0, problem{}
	(&jsonScanner{converter: c}).value(c.from, 0, root, 0)
	c.cut(len(record), len(record))
	if bytes.IndexByte(c.to, '\n') >= 0 {
		c.to = bytes.ReplaceAll(c.to, []byte("\n"), []byte(" "))
	}
	return append(c.to, '\n'), c.fault
}

package intake

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/catalog/sqltype"
)

// shortDate is such as 12-11-10, which may as well be a code.
var shortDate = regexp.MustCompile(`^\d\d?-\d\d?-(\d\d|\d{4})$`)

// jsonPlanner decides how each place in a read's records is converted.
type jsonPlanner struct {
	*reading
	// rewrites is set once it is found that DuckDB would refuse or change some value as it is written.
	rewrites bool
	err      error
}

func (j *jsonPlanner) plan(s *shape, depth float64) {
	t, all, deepest := &s.Target, s.profile.all(), j.options.number("maximum_depth", -1)
	s.takeEarlier(all.count == 0 || all.only(object) && s.fields == nil && s.anyKey == nil && t.Earlier.Name == sqltype.Struct)
	s.class, s.container = asOther, map[string]kinds{sqltype.Struct: object, sqltype.Map: object, sqltype.List: array}[t.Type.Name]
	if t.Replaced && all.count > 0 && (s.container != 0 && !all.any(s.container) || s.container == 0 && all.only(containers)) {
		t.Type, s.container = sqltype.Type{}, 0
	}
	switch isJSON := t.Type.Name == "JSON" || s.isNew() && deepest >= 0 && depth >= deepest; {
	case all.count == 0:
		s.container = 0
	case s.container != 0:
	case !isJSON && (!s.isNew() || !all.any(containers)):
		j.planScalar(s)
	case !isJSON && (all.kinds == object || all.kinds == array):
		s.container = all.kinds
	default:
		t.Type, s.quoted = sqltype.Parse("JSON"), s.anywhere(inexact)
	}
	j.rewrites = j.rewrites || s.quoted || s.container != 0 && all.kinds != s.container
	if s.container != 0 {
		j.findParts(s)
	}
	for _, part := range s.parts {
		part.Declared, part.Target.AsText, part.Target.AsJSON = s.Declared, part.Target.AsText || t.AsText, part.Target.AsJSON || t.AsJSON
		if part.Target.Earlier, _ = t.Earlier.Field(part.Name); t.Earlier.Name == sqltype.List && part == s.element {
			part.Target.Earlier = t.Earlier.Fields[0].Type
		}
		j.plan(part, depth+1)
	}
}

// findParts gives each place within a list, a map or a struct the type that it has in the table.
func (j *jsonPlanner) findParts(s *shape) {
	t := s.Target.Type
	add := func(part *shape, own sqltype.Type) {
		if s.parts = append(s.parts, part); own.Name != "" {
			part.Target = Target{Type: own, Fixed: s.Target.Fixed, Replaced: s.Target.Replaced}
		}
	}
	var known []string
	var last sqltype.Type
	for _, field := range t.Fields {
		known, last = append(known, field.Name), field.Type
	}
	switch {
	case s.container == array:
		if s.element == nil {
			s.element = &shape{conversion: conversion{Column: &Column{}}}
		}
		add(s.element, last)
	case t.Name == sqltype.Map, t.Name == "" && s.keysAreData(j.options, false), s.anyKey != nil:
		// A map's values have one type, so all are text if those of one key are.
		for _, field := range s.fields {
			s.Target.AsText = s.Target.AsText || field.Target.AsText || field.Target.Type.Name == "VARCHAR"
		}
		s.foldKeys()
		if s.anyKey.describe(s.Name, nil); t.Name != sqltype.Map {
			last = sqltype.Type{}
		}
		add(s.anyKey, last)
	default:
		for i, name := range s.fieldNames(known) {
			s.fields[i].Name, j.rewrites = name, j.rewrites || name != s.fields[i].name
		}
		// The table's fields come first, and are there even if no record has them.
		for _, field := range t.Fields {
			if i := slices.IndexFunc(s.fields, func(s *shape) bool { return strings.EqualFold(s.Name, field.Name) }); i >= 0 {
				add(s.fields[i], field.Type)
			} else if !s.Target.Replaced || len(s.fields) == 0 {
				add(&shape{conversion: conversion{Column: &Column{Name: field.Name}}}, field.Type)
			}
		}
		for _, field := range s.fields {
			if !s.Declared && !slices.Contains(s.parts, field) {
				add(field, sqltype.Type{})
			}
		}
	}
}

func (j *jsonPlanner) planScalar(s *shape) {
	// Unlike CSV, JSON says which of its values are text.
	if guessed := guess(s.profile, s.profile); guessed == asNumber || guessed == asBoolean {
		if s.Target.AsJSON = false; s.Target.Retypable {
			s.former, s.Target.Type = s.Target.Type.Text, sqltype.Type{}
		}
	}
	s.chooseClass(s.profile)
	spelling, err := j.chooseSpelling(j.sources[0], &s.conversion, s.profile)
	s.spelling, s.lenient, j.err = spelling, j.Known == nil, cmp.Or(j.err, err)
	// DuckDB reads a number with a fraction as a DOUBLE, and -0 as 0, whatever it then makes of it.
	switch all := s.profile.all(); {
	case !s.takeAsWritten(s.profile, s.spelling):
		s.quoted = true
	case s.class == asNumber, s.class == asBoolean:
		s.quoted = all.any(storedText) || all.any(fraction) && s.sqlType(false) != "DOUBLE"
	case s.class == asText:
		if s.quoted = s.anywhere(fraction | nonFinite | negative); s.isNew() && shortDate.MatchString(all.first.value) {
			j.sources[0].note("%q was read as text; if it holds dates, pass dateformat", s.Name)
		}
	}
}

// typeOf gives a place's type, and the one in which DuckDB reads it.
func (j *jsonPlanner) typeOf(s *shape) (final, read sqltype.Type) {
	var finals, reads []sqltype.Field
	nested := sqltype.Type{Name: sqltype.Struct}
	switch {
	case s.container == array:
		nested.Name = sqltype.List
	case s.container == object && s.anyKey != nil:
		nested.Name, finals = sqltype.Map, []sqltype.Field{{Type: sqltype.Parse("VARCHAR")}}
		if s.Target.Type.Name == sqltype.Map {
			finals[0] = s.Target.Type.Fields[0]
		}
		reads = slices.Clone(finals)
	case s.container == 0:
		chosen, err := j.settleType(&s.conversion)
		if j.err = cmp.Or(j.err, err); s.class == asOther {
			chosen = cmp.Or(s.Target.Type.Text, "JSON")
		}
		if s.quoted {
			return sqltype.Parse(chosen), sqltype.Parse("VARCHAR")
		}
		return sqltype.Parse(chosen), sqltype.Parse(chosen)
	}
	for _, part := range s.parts {
		final, read := j.typeOf(part)
		finals, reads = append(finals, sqltype.Field{Name: part.Name, Type: final}), append(reads, sqltype.Field{Name: part.Name, Type: read})
	}
	return nested.With(finals), nested.With(reads)
}

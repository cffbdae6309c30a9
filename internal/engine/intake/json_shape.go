package intake

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/parquet-go/jsonlite"
)

// mostFields bounds the memory for an object whose keys are data.
const mostFields = 5_000

// shape is what has been found at one place in JSON records, and then how that is converted.
type shape struct {
	profile profile
	// appearances counts its values, null among them.
	appearances int
	// name is that of a field, key is the name in quotes, and position is its index among the fields.
	name, key string
	position  int
	fields    []*shape
	byName    map[string]*shape
	// anyKey stands for every field of an object whose keys are data.
	element, anyKey *shape

	conversion
	spelling spellings
	// container is object or array where the type is nested, and parts are then the places within it.
	container kinds
	parts     []*shape
	// quoted says that a copy has its values as strings, which are cast, since DuckDB would round or refuse them as they are.
	quoted bool
}

// field finds the shape under a key, and adds one if it may.
func (s *shape) field(name string, adds bool) *shape {
	if adds && len(s.fields) > mostFields {
		s.foldKeys()
	}
	if found := cmp.Or(s.anyKey, s.byName[name]); found != nil || !adds {
		return found
	} else if s.byName == nil {
		s.byName = map[string]*shape{}
	}
	added := &shape{name: strings.Clone(name), key: jsonlite.Quote(name), position: len(s.fields)}
	s.fields, s.byName[added.name] = append(s.fields, added), added
	return added
}

// foldKeys makes one shape of all the fields.
func (s *shape) foldKeys() {
	s.anyKey = cmp.Or(s.anyKey, &shape{})
	for _, field := range s.fields {
		s.anyKey.merge(field)
	}
	s.fields, s.byName = nil, nil
}

// merge adds another shape.
func (s *shape) merge(other *shape) {
	s.profile.merge(other.profile)
	if s.appearances += other.appearances; other.anyKey != nil {
		s.foldKeys()
		s.anyKey.merge(other.anyKey)
	}
	for _, field := range other.fields {
		s.field(field.name, true).merge(field)
	}
	if other.element != nil {
		s.element = cmp.Or(s.element, &shape{})
		s.element.merge(other.element)
	}
}

// describe gives each place its Column. known has the names that the table has for the fields.
func (s *shape) describe(name string, known []string) *Column {
	s.Column = &Column{Name: name}
	for i, name := range s.fieldNames(known) {
		s.Fields = append(s.Fields, s.fields[i].describe(name, nil))
	}
	if s.element != nil {
		s.Element = s.element.describe(name, nil)
	}
	return s.Column
}

// fieldNames tells apart keys that differ only by case, which SQL does not. The order of the keys has no say in it:
// a key keeps the name that the table knows it by, and of the others, that with the most lower case comes first.
func (s *shape) fieldNames(known []string) []string {
	names, taken := make([]string, len(s.fields)), map[string]bool{}
	take := func(field *shape, name string, may bool) {
		if may && names[field.position] == "" && !taken[strings.ToLower(name)] {
			names[field.position], taken[strings.ToLower(name)] = name, true
		}
	}
	isKnown := func(name string) bool {
		return slices.ContainsFunc(known, func(other string) bool { return strings.EqualFold(other, name) })
	}
	sorted := slices.SortedFunc(slices.Values(s.fields), func(a, b *shape) int { return strings.Compare(b.name, a.name) })
	for _, field := range sorted {
		for n, name := 1, field.name; isKnown(name); n, name = n+1, fmt.Sprint(field.name, "_", n) {
			take(field, name, slices.Contains(known, name) && cmp.Or(s.byName[name], field) == field)
		}
	}
	for _, field := range sorted {
		take(field, cmp.Or(field.name, fmt.Sprint("C", field.position)), true)
	}
	for _, field := range sorted {
		for n := 1; names[field.position] == ""; n++ {
			name := fmt.Sprint(field.name, "_", n)
			take(field, name, !isKnown(name))
		}
	}
	return names
}

// keysAreData follows DuckDB in taking an object for a map: it has very many keys with values of one sort, or each is rare.
func (s *shape) keysAreData(o options, isRecord bool) bool {
	all := &shape{}
	for _, field := range s.fields {
		all.merge(field)
	}
	v, keys, limit := all.profile.all(), float64(len(s.fields)), o.number("map_inference_threshold", 200)
	alike := !v.any(storedText) && (v.only(numbers) || v.only(boolean)) || v.only(object) || v.only(array) || !v.any(numbers|boolean|containers)
	return keys == 0 || limit >= 0 && keys > limit && alike ||
		!isRecord && float64(all.appearances) < o.number("field_appearance_threshold", 0.1)*keys*float64(s.profile.all().count)
}

// anywhere reports whether some value at this place, or within it, has one of the kinds.
func (s *shape) anywhere(wanted kinds) bool {
	return s != nil && (s.profile.all().any(wanted) || slices.ContainsFunc(append([]*shape{s.element, s.anyKey}, s.fields...), func(part *shape) bool { return part.anywhere(wanted) }))
}

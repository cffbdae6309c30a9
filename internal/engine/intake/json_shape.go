package intake

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
)

const (
	// mapKeys is how many keys an object may have before DuckDB takes them for data.
	mapKeys = 200
	// mostShapes bounds the memory for such objects.
	mostShapes = 20_000
)

// shape is what has been found at one place in JSON records, and then how that is converted. null adds nothing to it.
type shape struct {
	profile
	conversion
	spelling
	// key is spelled as in the file, quotes included, and name is what it spells.
	key, name string
	// position is its index among its object's fields, and rank orders them across files.
	position, rank int
	// objects counts those that were met here. appearances counts those that had this field, of which lastObject is the latest.
	objects, appearances, lastObject int
	fields                           []*shape
	byName                           map[string]*shape
	// anyKey stands for every field of an object whose keys are data.
	element, anyKey *shape
	// container is object or array where the type is nested. verbatim says that values are read as the text that the file has.
	container kinds
	verbatim  bool
}

// open notes the start of an object or an array.
func (s *shape) open(bracket byte, count *int) {
	if s.count++; bracket == '{' {
		s.plain.kinds, s.objects = s.plain.kinds|object, s.objects+1
		if len(s.fields) > mapKeys && *count > mostShapes {
			s.foldKeys(count)
		}
	} else if s.plain.kinds |= array; s.element == nil {
		s.element = &shape{}
	}
}

// field finds the shape under a key. If it may, it adds one, and counts that.
func (s *shape) field(key []byte, adds bool, count *int) *shape {
	if s.anyKey != nil {
		return s.anyKey
	}
	name := key[1 : len(key)-1]
	if slices.Contains(name, '\\') {
		name = unescaped(key)
	}
	if found := s.byName[string(name)]; found != nil || !adds {
		return found
	}
	if len(s.fields) > mostShapes {
		s.foldKeys(count)
		return s.anyKey
	}
	if s.byName == nil {
		s.byName = map[string]*shape{}
	}
	added := &shape{key: string(key), name: string(name), position: len(s.fields), rank: math.MaxInt}
	s.fields, s.byName[added.name] = append(s.fields, added), added
	*count++
	return added
}

// foldKeys makes one shape of all the fields.
func (s *shape) foldKeys(count *int) {
	s.anyKey = cmp.Or(s.anyKey, &shape{})
	for _, field := range s.fields {
		s.anyKey.merge(field, 0, count)
	}
	s.fields, s.byName = nil, nil
}

// merge adds another shape. part counts the files, and the sections of each, that come before the other's.
func (s *shape) merge(other *shape, part int, count *int) {
	s.profile.merge(&other.profile)
	s.objects, s.appearances = s.objects+other.objects, s.appearances+other.appearances
	if other.anyKey != nil {
		s.foldKeys(count)
		s.anyKey.merge(other.anyKey, part, count)
	}
	for _, field := range other.fields {
		own := s.field([]byte(field.key), true, count)
		own.rank = min(own.rank, part*2*mostShapes+field.position)
		own.merge(field, part, count)
	}
	if other.element != nil {
		s.element = cmp.Or(s.element, &shape{})
		s.element.merge(other.element, part, count)
	}
}

// describe gives each place its Column. known has the names that the table has for the fields.
func (s *shape) describe(name string, known []string) *Column {
	s.Column = &Column{Name: name}
	slices.SortStableFunc(s.fields, func(a, b *shape) int { return cmp.Compare(a.rank, b.rank) })
	for i, name := range s.fieldNames(known) {
		s.fields[i].position, s.Fields = i, append(s.Fields, s.fields[i].describe(name, nil))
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
	isKnown, caseOf := map[string]bool{}, map[string]string{}
	for _, name := range known {
		isKnown[name], caseOf[strings.ToLower(name)] = true, name
	}
	take := func(i int, name string) {
		if names[i] == "" && !taken[strings.ToLower(name)] {
			names[i], taken[strings.ToLower(name)] = name, true
		}
	}
	order := make([]int, len(s.fields))
	for i, field := range s.fields {
		if order[i] = i; isKnown[field.name] {
			take(i, field.name)
		}
		for n := 1; caseOf[strings.ToLower(field.name)] != "" && n <= len(known); n++ {
			name := fmt.Sprint(field.name, "_", n)
			if caseOf[strings.ToLower(name)] == "" {
				break
			} else if isKnown[name] && s.byName[name] == nil {
				take(i, name)
			}
		}
	}
	slices.SortFunc(order, func(a, b int) int { return strings.Compare(s.fields[b].name, s.fields[a].name) })
	for _, i := range order {
		take(i, cmp.Or(s.fields[i].name, fmt.Sprint("C", i)))
	}
	for _, i := range order {
		for n := 1; names[i] == ""; n++ {
			if name := fmt.Sprint(s.fields[i].name, "_", n); caseOf[strings.ToLower(name)] == "" {
				take(i, name)
			}
		}
	}
	return names
}

// keysAreData follows DuckDB in taking an object for a map: it has very many keys with values of one sort, or each is rare.
func (s *shape) keysAreData(o options, isRecord bool) bool {
	if s.anyKey != nil || len(s.fields) == 0 {
		return true
	}
	var all values
	appearances := 0
	for _, field := range s.fields {
		appearances += field.appearances
		if all.add(field.plain); field.storedText {
			all.kinds |= text
		}
	}
	limit := o.numberOr("map_inference_threshold", mapKeys)
	alike := all.only(numbers) || all.only(boolean) || all.only(object) || all.only(array) || !all.any(numbers|boolean|containers)
	return limit >= 0 && float64(len(s.fields)) > limit && alike ||
		!isRecord && float64(appearances) < o.numberOr("field_appearance_threshold", 0.1)*float64(len(s.fields)*s.objects)
}

// anywhere reports whether some value at this place, or within it, has one of the kinds.
func (s *shape) anywhere(wanted kinds) bool {
	return s != nil && (s.plain.any(wanted) || s.element.anywhere(wanted) || s.anyKey.anywhere(wanted) ||
		slices.ContainsFunc(s.fields, func(field *shape) bool { return field.anywhere(wanted) }))
}

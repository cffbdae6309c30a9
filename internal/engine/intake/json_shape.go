package intake

import (
	"encoding/json"
	"strings"

	"github.com/millrace/millrace/internal/catalog/sqltype"
	"github.com/millrace/millrace/internal/sql/sqltext"
)

// otherKeys stands for every key that is met once there are too many shapes. No real key is spelled so.
const otherKeys = `"\*"`

// shape is what has been found at one place in JSON records. null adds nothing to it.
type shape struct {
	kinds  kinds
	styles timeStyles
	// key is spelled as in the file, quotes included, and position is its index among its object's fields.
	key      string
	position int
	fields   []*shape
	byKey    map[string]*shape
	element  *shape
}

// field finds or adds the shape under a key, and counts those that it adds.
func (s *shape) field(key []byte, count *int) *shape {
	if found := s.byKey[string(key)]; found != nil {
		return found
	}
	if *count >= mostShapes && string(key) != otherKeys {
		return s.field([]byte(otherKeys), count)
	}
	if s.byKey == nil {
		s.byKey = map[string]*shape{}
	}
	added := &shape{key: string(key), position: len(s.fields)}
	s.fields, s.byKey[added.key] = append(s.fields, added), added
	*count++
	return added
}

func (s *shape) name() string {
	name := "*"
	_ = json.Unmarshal([]byte(s.key), &name) // Only otherKeys fails.
	return name
}

func (s *shape) merge(other *shape, count *int) {
	s.kinds, s.styles = s.kinds|other.kinds, s.styles|other.styles
	for _, field := range other.fields {
		s.field([]byte(field.key), count).merge(field, count)
	}
	if other.element != nil {
		if s.element == nil {
			s.element = &shape{}
		}
		s.element.merge(other.element, count)
	}
}

// find gives the path of the first place that matches. sample is the same place in another shape, or nil.
func (s *shape) find(sample *shape, match func(at, sample *shape) bool) (path []string, found bool) {
	if match(s, sample) {
		return nil, true
	}
	if sample == nil {
		sample = &shape{}
	}
	for _, field := range s.fields {
		if path, found := field.find(sample.byKey[field.key], match); found {
			return append([]string{field.name()}, path...), true
		}
	}
	if s.element == nil {
		return nil, false
	}
	return s.element.find(sample.element, match)
}

// within merges the shapes of the fields that match.
func (s *shape) within(match func(name string) bool) *shape {
	merged := &shape{}
	for _, field := range s.fields {
		if match(field.name()) {
			merged.merge(field, new(int))
		}
	}
	return merged
}

func (s *shape) named(name string) *shape {
	return s.within(func(key string) bool { return key == name })
}

// exact gives a type that DuckDB detected, corrected where it would round whole numbers or misread times.
func (s *shape) exact(t sqltype.Type) string {
	switch {
	case s == nil:
	case t.Name == "DOUBLE" && s.kinds.exactType() != "":
		return s.kinds.exactType()
	case t.Name == "DATE" && s.kinds&shortDate != 0:
		return "VARCHAR"
	case t.Name == "TIMESTAMP", s.hasMixedTimes() && (t.Name == "VARCHAR" || t.Name == "DATE"):
		return s.timeType()
	case t.Name == sqltype.List:
		return s.element.exact(t.Fields[0].Type) + "[]"
	case t.Name == sqltype.Map:
		return "MAP(VARCHAR, " + s.within(func(string) bool { return true }).exact(t.Fields[1].Type) + ")"
	case t.Name == sqltype.Struct:
		var fields []string
		for _, field := range t.Fields {
			fields = append(fields, sqltext.QuoteName(field.Name)+" "+s.named(field.Name).exact(field.Type))
		}
		return "STRUCT(" + strings.Join(fields, ", ") + ")"
	}
	return t.Text
}

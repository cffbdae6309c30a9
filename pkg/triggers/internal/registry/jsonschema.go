package registry

import (
	"encoding/json"
	"math"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/parquet-go/jsonlite"

	"github.com/millrace/millrace/pkg/triggers"
)

// jsonSchema is read only for its types. The parser keeps the order of properties.
type jsonSchema struct {
	// documents are by the names of their references.
	documents map[string]*jsonlite.Value
	expansion
}

func compileJSONSchema(sources []source) (_ schema, err error) {
	s, root := &jsonSchema{documents: map[string]*jsonlite.Value{}}, sources[len(sources)-1].name
	for _, source := range sources {
		if s.documents[source.name], err = jsonlite.Parse(source.text); err != nil {
			return nil, err
		}
	}
	valueType := s.member(s.documents[root], root)
	return &format{valueType: valueType, write: func(w *writer, body []byte) {
		document, err := jsonlite.Parse(string(body))
		if err != nil || !isValidJSON(body) {
			w.fail("it is not JSON")
			return
		}
		w.text = append(w.text, body...)
		// Serializers need not validate, and DuckDB would make a NULL of what does not fit.
		if where, as := misfit(document, valueType); as != nil {
			w.doesNotFit("$%s is no %s", where, as.Name)
		}
	}}, nil
}

func isValidJSON(text []byte) bool { return json.Valid(text) && utf8.Valid(text) }

// lookup gives nil for what is missing, or is no object.
func lookup(object *jsonlite.Value, key string) *jsonlite.Value {
	if object == nil || object.Kind() != jsonlite.Object {
		return nil
	}
	return object.Lookup(key)
}

// listed gives an array's elements, or else the value alone.
func listed(value *jsonlite.Value) []*jsonlite.Value {
	switch {
	case value == nil:
		return nil
	case value.Kind() == jsonlite.Array:
		return slices.Collect(value.Array)
	}
	return []*jsonlite.Value{value}
}

// member is typeOf for a place that may hold anything if its schema says nothing.
func (s *jsonSchema) member(node *jsonlite.Value, document string) *triggers.ValueType {
	if valueType := s.typeOf(node, document); valueType != nil {
		return valueType
	}
	return named(triggers.JSONType)
}

// typeOf is nil for a schema that says nothing of a type.
func (s *jsonSchema) typeOf(node *jsonlite.Value, document string) (valueType *triggers.ValueType) {
	if reference := lookup(node, "$ref"); reference != nil {
		valueType = s.follow(reference.String(), document)
	}
	for _, name := range listed(lookup(node, "type")) {
		valueType = valueType.Widened(s.typeNamed(name.String(), node, document))
	}
	if lookup(node, "type") == nil {
		if lookup(node, "properties") != nil {
			valueType = valueType.Widened(s.typeNamed("object", node, document))
		}
		for _, constant := range slices.Concat(listed(lookup(node, "enum")), listed(lookup(node, "const"))) {
			valueType = valueType.Widened(constantType(constant))
		}
	}
	for _, combination := range []string{"allOf", "anyOf", "oneOf"} {
		for _, choice := range listed(lookup(node, combination)) {
			valueType = valueType.Widened(s.typeOf(choice, document))
		}
	}
	return valueType
}

func (s *jsonSchema) typeNamed(name string, node *jsonlite.Value, document string) *triggers.ValueType {
	switch name {
	case "null":
		return named(triggers.NullType)
	case "boolean":
		return named(triggers.BooleanType)
	case "integer":
		return named(triggers.BigintType)
	case "number":
		return named(triggers.DoubleType)
	case "string":
		if format := lookup(node, "format"); format != nil && format.String() == "date-time" {
			return named(triggers.TimestampTZType)
		} else if format != nil && format.String() == "date" {
			return named(triggers.DateType)
		}
		return named(triggers.TextType)
	case "array":
		if lookup(node, "prefixItems") == nil {
			return &triggers.ValueType{Name: triggers.ListType, Element: s.member(lookup(node, "items"), document)}
		}
	case "object":
		object := named(triggers.StructType)
		if properties := lookup(node, "properties"); properties != nil && properties.Kind() == jsonlite.Object {
			for name, property := range properties.Object {
				object.Fields = append(object.Fields, triggers.Field{Name: name, Type: s.member(property, document)})
			}
		}
		if values := s.typeOf(lookup(node, "additionalProperties"), document); values != nil && len(object.Fields) == 0 {
			return &triggers.ValueType{Name: triggers.MapType, Element: values}
		}
		return object
	}
	return named(triggers.JSONType)
}

func constantType(constant *jsonlite.Value) *triggers.ValueType {
	switch constant.Kind() {
	case jsonlite.Null:
		return named(triggers.NullType)
	case jsonlite.True, jsonlite.False:
		return named(triggers.BooleanType)
	case jsonlite.String:
		return named(triggers.TextType)
	case jsonlite.Number:
		if isBigint(constant.String()) {
			return named(triggers.BigintType)
		}
		return named(triggers.DoubleType)
	}
	return named(triggers.JSONType)
}

// follow finds a reference only among the registry's documents, and fetches nothing.
func (s *jsonSchema) follow(reference, document string) *triggers.ValueType {
	name, pointer, _ := strings.Cut(reference, "#")
	if name != "" {
		document = s.documentNamed(name)
	}
	node := s.documents[document]
	steps := strings.Split(pointer, "/")
	for _, step := range steps[1:] {
		step, _ = url.PathUnescape(step)
		if i, err := strconv.Atoi(step); err == nil && node != nil && node.Kind() == jsonlite.Array && 0 <= i && i < node.Len() {
			node = node.Index(i)
		} else {
			node = lookup(node, strings.NewReplacer("~1", "/", "~0", "~").Replace(step))
		}
	}
	if node == nil || steps[0] != "" {
		return named(triggers.JSONType)
	}
	return s.expand(document+"#"+pointer, func() *triggers.ValueType { return s.typeOf(node, document) })
}

// documentNamed also takes a document's $id, or a name that is relative to that of the reference.
func (s *jsonSchema) documentNamed(name string) (found string) {
	for other, document := range s.documents {
		if id := lookup(document, "$id"); other == name {
			return other
		} else if (id != nil && id.String() == name || path.Base(other) == path.Base(name)) && other > found {
			found = other
		}
	}
	return found
}

// isBigint also takes 3.0, as JSON Schema does.
func isBigint(number string) bool {
	if _, err := strconv.ParseInt(number, 10, 64); err == nil {
		return true
	}
	f, err := strconv.ParseFloat(number, 64)
	return err == nil && f == math.Trunc(f) && math.Abs(f) < 1<<53
}

// isTime takes no comma before a fraction, which Go reads and DuckDB does not.
func isTime(value *jsonlite.Value, layouts ...string) bool {
	return value.Kind() == jsonlite.String && !strings.Contains(value.String(), ",") && slices.ContainsFunc(layouts, func(layout string) bool {
		_, err := time.Parse(layout, value.String())
		return err == nil
	})
}

// misfit finds a value that its type does not hold, and gives its path and that type.
func misfit(value *jsonlite.Value, t *triggers.ValueType) (where string, as *triggers.ValueType) {
	if value == nil || value.Kind() == jsonlite.Null {
		return "", nil
	}
	fits := true
	switch kind := value.Kind(); t.Name {
	case triggers.BooleanType:
		fits = kind == jsonlite.True || kind == jsonlite.False
	case triggers.BigintType:
		fits = kind == jsonlite.Number && isBigint(value.String())
	case triggers.DoubleType:
		fits = kind == jsonlite.Number
	case triggers.DateType:
		fits = isTime(value, time.DateOnly)
	case triggers.TimestampTZType:
		fits = isTime(value, time.RFC3339, "2006-01-02T15:04:05", "2006-01-02T15:04:05Z0700", "2006-01-02 15:04:05Z07:00", time.DateTime, time.DateOnly)
	case triggers.ListType:
		if fits = kind == jsonlite.Array; fits {
			for element := range value.Array {
				if where, as := misfit(element, t.Element); as != nil {
					return "[*]" + where, as
				}
			}
		}
	case triggers.MapType:
		if fits = kind == jsonlite.Object; fits {
			for _, entry := range value.Object {
				if where, as := misfit(entry, t.Element); as != nil {
					return ".*" + where, as
				}
			}
		}
	case triggers.StructType:
		fits = kind == jsonlite.Object
		for _, field := range t.Fields {
			if where, as := misfit(lookup(value, field.Name), field.Type); as != nil {
				return "." + field.Name + where, as
			}
		}
	}
	if !fits {
		return "", t
	}
	return "", nil
}

package kafka

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"

	"github.com/millrace/millrace/pkg/triggers"
)

// filter judges a decoded payload, which is nil if it is not JSON.
type filter func(document any) bool

type filterEntry struct {
	Key    *string         `json:"key"`
	Path   *string         `json:"path"`
	Value  json.RawMessage `json:"value"`
	AnyOf  []filterEntry   `json:"any_of"`
	AllOf  []filterEntry   `json:"all_of"`
	NoneOf []filterEntry   `json:"none_of"`
}

func compileAll(entries []filterEntry, problems *triggers.Problems) (filters []filter) {
	for _, e := range entries {
		var forms []filter
		if e.Key != nil && e.Value != nil {
			forms = append(forms, field([]string{*e.Key}, decode(e.Value)))
		}
		if e.Path != nil && e.Value != nil {
			forms = append(forms, field(strings.Split(*e.Path, "."), decode(e.Value)))
		}
		if len(e.AnyOf) > 0 {
			forms = append(forms, anyOf(compileAll(e.AnyOf, problems)))
		}
		if len(e.AllOf) > 0 {
			forms = append(forms, allOf(compileAll(e.AllOf, problems)))
		}
		if len(e.NoneOf) > 0 {
			some := anyOf(compileAll(e.NoneOf, problems))
			forms = append(forms, func(document any) bool { return !some(document) })
		}
		if len(forms) != 1 {
			problems.Add("filters", "a filter is incomplete, or mixes two forms", "write {key, value}, {path, value}, or one of any_of, all_of and none_of with a list of filters")
		}
		filters = append(filters, forms...)
	}
	return filters
}

func anyOf(filters []filter) filter {
	return func(document any) bool {
		return slices.ContainsFunc(filters, func(f filter) bool { return f(document) })
	}
}

func allOf(filters []filter) filter {
	return func(document any) bool {
		return !slices.ContainsFunc(filters, func(f filter) bool { return !f(document) })
	}
}

func field(path []string, want any) filter {
	for _, name := range slices.Backward(path) {
		want = map[string]any{name: want}
	}
	return func(document any) bool { return covers(document, want) }
}

// covers is equality, except that an object may have further keys and an array further elements.
func covers(got, want any) bool {
	switch want := want.(type) {
	case map[string]any:
		object, ok := got.(map[string]any)
		for name, wanted := range want {
			if value, present := object[name]; !present || !covers(value, wanted) {
				return false
			}
		}
		return ok
	case []any:
		array, ok := got.([]any)
		for _, wanted := range want {
			if !slices.ContainsFunc(array, func(element any) bool { return covers(element, wanted) }) {
				return false
			}
		}
		return ok
	case json.Number:
		number, ok := got.(json.Number)
		// Whole numbers are compared as text, since long ids differ beyond a float's precision.
		if !ok || !strings.ContainsAny(string(number+want), ".eE") {
			return number == want
		}
		a, _ := number.Float64()
		b, _ := want.Float64()
		return a == b
	}
	return got == want
}

func decode(text []byte) (document any) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	if decoder.Decode(&document) != nil || len(bytes.TrimSpace(text[decoder.InputOffset():])) > 0 {
		return nil
	}
	return document
}

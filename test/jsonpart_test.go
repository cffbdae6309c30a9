package test

import (
	"encoding/json"
	"maps"
	"strings"
	"testing"
)

// jsonPart is any part of a JSON document, such as a Kubernetes object. A part that is missing is empty.
type jsonPart struct{ value any }

func parseJSONPart(text []byte) (v jsonPart) {
	must(0, json.Unmarshal(text, &v.value))
	return v
}

// at follows keys that are joined by dots.
func (v jsonPart) at(path string) jsonPart {
	for key := range strings.SplitSeq(path, ".") {
		fields, _ := v.value.(map[string]any)
		v = jsonPart{fields[key]}
	}
	return v
}

// String gives text as it is, and anything else as JSON.
func (v jsonPart) String() string {
	if text, isText := v.value.(string); isText || v.value == nil {
		return text
	}
	return asJSON(v.value)
}

func (v jsonPart) text(path string) string { return v.at(path).String() }

func (v jsonPart) list(path string) (items []jsonPart) {
	values, _ := v.at(path).value.([]any)
	for _, value := range values {
		items = append(items, jsonPart{value})
	}
	return items
}

func (v jsonPart) words(path string) (words []string) {
	for _, item := range v.list(path) {
		words = append(words, item.String())
	}
	return words
}

func (v jsonPart) texts(path string) map[string]string {
	texts := map[string]string{}
	fields, _ := v.at(path).value.(map[string]any)
	for key, value := range fields {
		texts[key] = jsonPart{value}.String()
	}
	return texts
}

func (v jsonPart) named(path, name string) jsonPart {
	for _, item := range v.list(path) {
		if item.text("name") == name {
			return item
		}
	}
	return jsonPart{}
}

func (v jsonPart) hasLabels(selector map[string]string) bool {
	labels := v.texts("metadata.labels")
	wanted := maps.Clone(labels)
	maps.Copy(wanted, selector)
	return len(selector) > 0 && maps.Equal(labels, wanted)
}

func (v jsonPart) expect(t *testing.T, path, want string) {
	t.Helper()
	if got := v.text(path); got != want {
		t.Errorf("%s of %s is %s, want %s", path, v.text("metadata.name"), got, want)
	}
}

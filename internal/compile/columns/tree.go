package columns

import (
	"maps"
	"slices"
)

// tree is a node of the syntax tree that DuckDB's json_serialize_sql gives. A missing one is nil, and has no parts.
type tree map[string]any

func (t tree) text(key string) string {
	text, _ := t[key].(string)
	return text
}

func (t tree) part(path ...string) tree {
	for _, key := range path {
		t, _ = t[key].(map[string]any)
	}
	return t
}

func listOf[T any](value any) (items []T) {
	list, _ := value.([]any)
	for _, item := range list {
		if typed, fits := item.(T); fits {
			items = append(items, typed)
		}
	}
	return items
}

func (t tree) texts(key string) []string { return listOf[string](t[key]) }

func (t tree) parts(key string) (parts []tree) {
	for _, part := range listOf[map[string]any](t[key]) {
		parts = append(parts, part)
	}
	return parts
}

// children are the nodes just below, in a fixed order.
func (t tree) children() (children []tree) {
	for _, key := range slices.Sorted(maps.Keys(t)) {
		if part := t.part(key); part != nil {
			children = append(children, part)
		}
		children = append(children, t.parts(key)...)
	}
	return children
}

// Package syntax reads the syntax trees that DuckDB's json_serialize_sql gives.
package syntax

import (
	"encoding/json"
	"maps"
	"slices"
)

// Tree is a node of a syntax tree. A missing one is nil, and has no parts.
type Tree map[string]any

// Parse reads the tree of one query. It is nil for a statement that DuckDB cannot serialize.
func Parse(serialized string) Tree {
	var parsed struct{ Statements []struct{ Node Tree } }
	if json.Unmarshal([]byte(serialized), &parsed) != nil || len(parsed.Statements) == 0 {
		return nil
	}
	return parsed.Statements[0].Node
}

// Text gives the string under a key.
func (t Tree) Text(key string) string {
	text, _ := t[key].(string)
	return text
}

// Part gives the node at the end of a path of keys.
func (t Tree) Part(path ...string) Tree {
	for _, key := range path {
		t, _ = t[key].(map[string]any)
	}
	return t
}

// Texts gives the strings of the list under a key.
func (t Tree) Texts(key string) []string { return listOf[string](t[key]) }

// Parts gives the nodes of the list under a key.
func (t Tree) Parts(key string) (parts []Tree) {
	for _, part := range listOf[map[string]any](t[key]) {
		parts = append(parts, part)
	}
	return parts
}

// Children gives the nodes just below, in a fixed order.
func (t Tree) Children() (children []Tree) {
	for _, key := range slices.Sorted(maps.Keys(t)) {
		if part := t.Part(key); part != nil {
			children = append(children, part)
		}
		children = append(children, t.Parts(key)...)
	}
	return children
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

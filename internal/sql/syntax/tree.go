// Package syntax reads the trees that DuckDB's json_serialize_sql and json_serialize_plan give.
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

// Is reports whether a key holds true.
func (t Tree) Is(key string) bool { return t[key] == true }

// Int gives the whole number under a key, in a tree whose numbers were decoded as json.Number. It is 0 if there is none, and -1 if it is too large.
func (t Tree) Int(key string) int { return intOf(t[key]) }

// Ints gives the numbers of the list under a key.
func (t Tree) Ints(key string) []int { return intsOf(t[key]) }

// Lists gives the lists of numbers in the list under a key.
func (t Tree) Lists(key string) (lists [][]int) {
	for _, list := range listOf[[]any](t[key]) {
		lists = append(lists, intsOf(list))
	}
	return lists
}

func intsOf(list any) (numbers []int) {
	for _, number := range listOf[json.Number](list) {
		numbers = append(numbers, intOf(number))
	}
	return numbers
}

func intOf(value any) int {
	number, isNumber := value.(json.Number)
	whole, err := number.Int64()
	if isNumber && err != nil {
		return -1
	}
	return int(whole)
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

package lineage

import (
	"encoding/json"
	"maps"
	"slices"
)

// Tree is a node of a syntax tree. A missing one is nil, and has no parts.
type Tree map[string]any

// ParseTree reads what json_serialize_sql gives for one query. It is nil for a statement that DuckDB cannot serialize.
func ParseTree(serialized string) Tree {
	var parsed struct{ Statements []struct{ Node Tree } }
	if json.Unmarshal([]byte(serialized), &parsed) != nil || len(parsed.Statements) != 1 {
		return nil
	}
	return parsed.Statements[0].Node
}

func (t Tree) text(key string) string {
	text, _ := t[key].(string)
	return text
}

func (t Tree) part(path ...string) Tree {
	for _, key := range path {
		t, _ = t[key].(map[string]any)
	}
	return t
}

func (t Tree) texts(key string) (texts []string) {
	list, _ := t[key].([]any)
	for _, item := range list {
		text, _ := item.(string)
		texts = append(texts, text)
	}
	return texts
}

// parts gives the nodes under a key, be they one or a list.
func (t Tree) parts(key string) (parts []Tree) {
	list, isList := t[key].([]any)
	if !isList {
		list = []any{t[key]}
	}
	for _, item := range list {
		if part, is := item.(map[string]any); is {
			parts = append(parts, part)
		}
	}
	return parts
}

func (t Tree) children() (children []Tree) {
	for _, key := range slices.Sorted(maps.Keys(t)) {
		children = append(children, t.parts(key)...)
	}
	return children
}

// hasStar is true of an expression that stands for several columns.
func (t Tree) hasStar() bool {
	return t.text("class") == "STAR" || t.text("class") != "SUBQUERY" && slices.ContainsFunc(t.children(), Tree.hasStar)
}

// Package sqltype takes apart the names of types as DuckDB prints them.
package sqltype

import (
	"slices"
	"strings"
)

// The names of the types that hold others.
const (
	List   = "LIST"
	Struct = "STRUCT"
	Map    = "MAP"
	Union  = "UNION"
)

// Type is a DuckDB type.
type Type struct {
	// Name has no parameters, as in DECIMAL or ENUM. An array of a fixed size is a List.
	Name string
	// Text is the whole type, as DuckDB printed it.
	Text string
	// Fields holds a list's element, a map's key and value, or the members of a struct or a union.
	Fields []Field
}

// Field is a part of a nested type. Only the members of structs and unions have names.
type Field struct {
	Name string
	Type Type
}

// Parse reads a type that DuckDB printed. What it does not know is a type without fields.
func Parse(text string) Type {
	text = strings.TrimSpace(text)
	if open := strings.LastIndexByte(text, '['); open >= 0 && strings.HasSuffix(text, "]") {
		return Type{Name: List, Text: text, Fields: []Field{{Type: Parse(text[:open])}}}
	}
	name, inner, _ := strings.Cut(text, "(")
	t := Type{Name: name, Text: text}
	if name != Struct && name != Map && name != Union {
		return t
	}
	for rest := strings.TrimSuffix(inner, ")"); rest != ""; {
		var entry string
		entry, rest = cutOutside(rest, ',')
		field := Field{Type: Parse(entry)}
		if fieldName, fieldType := cutOutside(strings.TrimSpace(entry), ' '); name != Map && fieldType != "" {
			field = Field{Name: unquote(fieldName), Type: Parse(fieldType)}
		}
		t.Fields = append(t.Fields, field)
	}
	return t
}

// Contains reports whether match is true of t or of any type within it.
func (t Type) Contains(match func(Type) bool) bool {
	return slices.ContainsFunc(t.Fields, func(f Field) bool { return f.Type.Contains(match) }) || match(t)
}

// cutOutside cuts at the first separator that is in neither quotes nor parentheses.
func cutOutside(text string, separator byte) (before, after string) {
	var quote byte
	depth := 0
	for i := range len(text) {
		switch c := text[i]; {
		case quote != 0:
			if c == quote {
				quote = 0
			}
		case c == '"' || c == '\'':
			quote = c
		case c == '(':
			depth++
		case c == ')':
			depth--
		case c == separator && depth == 0:
			return text[:i], text[i+1:]
		}
	}
	return text, ""
}

func unquote(name string) string {
	if len(name) < 2 || name[0] != '"' {
		return name
	}
	return strings.ReplaceAll(name[1:len(name)-1], `""`, `"`)
}

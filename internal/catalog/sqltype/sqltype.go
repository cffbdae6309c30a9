// Package sqltype takes apart the names of types as DuckDB prints them.
package sqltype

import (
	"fmt"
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

// TimestampTZ is DuckDB's own name for TIMESTAMPTZ.
const TimestampTZ = "TIMESTAMP WITH TIME ZONE"

// Type is a DuckDB type.
type Type struct {
	// Name has no parameters, as in DECIMAL or ENUM. An array of a fixed size is a List.
	Name string
	// Text is the whole type, as DuckDB printed it.
	Text string
	// Fields holds a list's element, a map's key and value, or the members of a struct or a union.
	Fields []Field
	// Precision and Scale are those of a DECIMAL.
	Precision, Scale int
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
	if name == "DECIMAL" {
		_, _ = fmt.Sscanf(inner, "%d,%d", &t.Precision, &t.Scale) // DuckDB prints both.
	}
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

// IsInteger reports whether t is a type of whole numbers, other than a DECIMAL.
func (t Type) IsInteger() bool {
	return strings.HasSuffix(t.Name, "INT") || strings.HasSuffix(t.Name, "INTEGER")
}

// IsFloat reports whether t is FLOAT or DOUBLE.
func (t Type) IsFloat() bool { return t.Name == "FLOAT" || t.Name == "DOUBLE" }

// IsNumber reports whether t is a numeric type.
func (t Type) IsNumber() bool { return t.IsInteger() || t.IsFloat() || t.Name == "DECIMAL" }

// Field finds a struct's member by its name, in any case.
func (t Type) Field(name string) (Type, bool) {
	for _, field := range t.Fields {
		if t.Name == Struct && strings.EqualFold(field.Name, name) {
			return field.Type, true
		}
	}
	return Type{}, false
}

// With gives a list, a map or a struct of other fields.
func (t Type) With(fields []Field) Type {
	if t.Name == List {
		return Parse(fields[0].Type.Text + "[]")
	}
	parts := make([]string, len(fields))
	for i, field := range fields {
		if parts[i] = field.Type.Text; t.Name == Struct {
			parts[i] = `"` + strings.ReplaceAll(field.Name, `"`, `""`) + `" ` + parts[i]
		}
	}
	return Type{Name: t.Name, Text: t.Name + "(" + strings.Join(parts, ", ") + ")", Fields: fields}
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

// Distinguish gives the SQL, if any is needed, that tells apart values of a type which are equal and not the same: 0.0 and -0.0, or 30 days and a month.
// An empty type may be any.
func Distinguish(value, text string) []string {
	isFloat := func(t Type) bool { return t.Name == "FLOAT" || t.Name == "DOUBLE" }
	switch t := Parse(text); {
	case isFloat(t):
		return []string{fmt.Sprintf("(%s = 0 AND signbit(%[1]s))", value)}
	case text == "", t.Contains(func(part Type) bool { return isFloat(part) || part.Name == "INTERVAL" }):
		return []string{"CAST(" + value + " AS VARCHAR)"}
	}
	return nil
}

package assets

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
)

// NewTable returns a table of a lake or a data table. An empty store or schema means the default one,
// and an empty table means the whole store. Schema and table names are folded to lower case.
func NewTable(kind Kind, store, schema, table string) Asset {
	path := cmp.Or(store, DefaultStore)
	if table == "" {
		return Asset{kind, path}
	}
	path += "/"
	if schema = foldName(schema); schema != "" && schema != defaultSchema(kind) {
		path += quotePart(schema) + "."
	}
	return Asset{kind, path + quotePart(foldName(table))}
}

// Table returns the parts of a table's name, with the default schema filled in.
// The table is empty when the asset is a whole store.
func (a Asset) Table() (store, schema, table string) {
	store, name, _ := strings.Cut(a.Path, "/")
	schema, table, _ = splitName(name)
	return store, cmp.Or(schema, defaultSchema(a.Kind)), table
}

func defaultSchema(kind Kind) string {
	if kind == DataTable {
		return "public"
	}
	return "main"
}

func parseTable(kind Kind, path string) (Asset, error) {
	store, name, _ := strings.Cut(path, "/")
	if store == "" && name != "" {
		return Asset{}, fmt.Errorf("has a slash too many; write %s://%s/<table>", kind, DefaultStore)
	}
	if name == "" {
		return NewTable(kind, store, "", ""), nil
	}
	schema, table, ok := splitName(name)
	if !ok {
		return Asset{}, errors.New("must end in /<table> or /<schema>.<table>")
	}
	return NewTable(kind, store, schema, table), nil
}

// foldName lowers ASCII letters only, because those are the ones that DuckDB treats as equal.
func foldName(name string) string {
	folded := []byte(name)
	for i, c := range folded {
		if 'A' <= c && c <= 'Z' {
			folded[i] = c + 'a' - 'A'
		}
	}
	return string(folded)
}

// quotePart quotes a name that would otherwise be read as several.
func quotePart(name string) string {
	if !strings.ContainsAny(name, `./"`) {
		return name
	}
	return `"` + strings.ReplaceAll(name, `"`, `""`) + `"`
}

// splitName reads table or schema.table, where either part may be in double quotes.
func splitName(name string) (schema, table string, ok bool) {
	first, rest := cutPart(name)
	if rest == "" {
		return "", first, first != ""
	}
	if rest[0] != '.' {
		return "", name, false
	}
	second, rest := cutPart(rest[1:])
	return first, second, first != "" && second != "" && rest == ""
}

func cutPart(s string) (part, rest string) {
	if !strings.HasPrefix(s, `"`) {
		if end := strings.IndexAny(s, `./"`); end >= 0 {
			return s[:end], s[end:]
		}
		return s, ""
	}
	for i := 1; i < len(s); i++ {
		if s[i] != '"' {
			continue
		}
		if i++; i == len(s) || s[i] != '"' {
			return strings.ReplaceAll(s[1:i-1], `""`, `"`), s[i:]
		}
	}
	return "", s
}

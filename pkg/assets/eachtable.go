package assets

import "strings"

// In the target of a script that mirrors several tables, these stand for the name and the schema of each source table.
const (
	TableToken  = "{table}"
	SchemaToken = "{schema}"
)

// IsForEachTable reports whether the asset is a target that gives each source table a lake table of its own.
func (a Asset) IsForEachTable() bool { return a.Kind == Lake && strings.Contains(a.Path, TableToken) }

// ForTable gives the lake table that a target has for a source table. A lake ignores case, and a target may lack {schema},
// so two source tables may get the same one.
func (a Asset) ForTable(sourceSchema, sourceTable string) Asset {
	// The target is taken apart first, since a source's name may hold a dot, a slash or a quote.
	store, schema, table := a.Table()
	fill := strings.NewReplacer(SchemaToken, sourceSchema, TableToken, sourceTable).Replace
	return NewTable(a.Kind, store, fill(schema), fill(table))
}

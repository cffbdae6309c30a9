// Package assets names the things that scripts read and write, parses the
// annotations that wire scripts together, and orders scripts into a graph.
// It does no I/O.
package assets

// Kind is a family of assets. The values are Windmill's.
type Kind string

// The kinds of asset.
const (
	Object    Kind = "s3object"
	Lake      Kind = "ducklake"
	DataTable Kind = "datatable"
	Resource  Kind = "resource"
	Volume    Kind = "volume"
	Relation  Kind = "dbt"
)

package postgres

import (
	"maps"
	"slices"

	"github.com/millrace/millrace/internal/cdc"
)

// known is a source table as a trigger last saw it. It holds nothing of an excluded column but its name.
type known struct {
	OID uint32 `json:"oid,omitempty"`
	// Entry and Via are those of its publishedTable.
	Entry   string  `json:"entry,omitempty"`
	Via     string  `json:"via,omitempty"`
	Options options `json:"options,omitzero"`
	// Added says that Millrace has put it in the publication.
	Added    bool              `json:"added,omitempty"`
	Excluded map[int][3]string `json:"excluded,omitempty"`
	// ExcludedIn are the partitions, if any column is excluded.
	ExcludedIn []uint32 `json:"excluded_in,omitempty"`
	// WasGone says that the catalog has lacked the table at some time since its copy.
	WasGone bool `json:"was_gone,omitempty"`

	// The rest is a mirror's. Table has the columns at the stream's position, and Pending those that the catalog has besides.
	Table   cdc.Table       `json:"table,omitzero"`
	Pending []pendingColumn `json:"pending,omitempty"`
	// Numbers are the columns' in the catalog. They tell a column from a later one of the same name. Last is the highest of any column.
	Numbers map[string]int `json:"numbers,omitempty"`
	Last    int            `json:"last,omitempty"`
	// Definitions change when a column is altered.
	Definitions map[string]definition `json:"definitions,omitempty"`
	Spellings   map[uint32]spelling   `json:"spellings,omitempty"`
	Leaves      []knownLeaf           `json:"leaves,omitempty"`

	// Files and Partitions are what format 1 had in the place of Leaves.
	Files      string   `json:"files,omitempty"`
	Partitions []uint32 `json:"partitions,omitempty"`
}

// options are a publication's. A change of Rest explains one of Altered.
type options struct {
	Altered string `json:"altered"`
	Publish string `json:"publish"`
	Rest    string `json:"rest"`
}

type pendingColumn struct {
	cdc.Column
	// RewrittenBy is set if an ALTER TABLE may have replaced its values. Only what a later transaction writes in it holds.
	RewrittenBy uint32 `json:"rewritten_by,omitempty"`
}

type definition struct {
	Type     uint32 `json:"type"`
	Modifier int32  `json:"modifier"`
	Altered  string `json:"altered,omitempty"`
}

func (d definition) hasType(oid uint32, modifier int32) bool {
	return d.Type == oid && d.Modifier == modifier
}

// knownLeaf has only an OID if it is a partition that the stream has shown and the catalog has not.
type knownLeaf struct {
	OID      uint32 `json:"oid"`
	File     uint32 `json:"file,omitempty"`
	Attached string `json:"attached,omitempty"`
}

func (k *known) leaf(oid uint32) (knownLeaf, bool) {
	i := slices.IndexFunc(k.Leaves, func(l knownLeaf) bool { return l.OID == oid && l.File != 0 })
	if i < 0 {
		return knownLeaf{}, false
	}
	return k.Leaves[i], true
}

func (k *known) column(name string) (cdc.Column, bool) {
	if i := k.Table.Index(name); i >= 0 {
		return k.Table.Columns[i], true
	}
	i := slices.IndexFunc(k.Pending, func(c pendingColumn) bool { return c.Name == name })
	if i < 0 {
		return cdc.Column{}, false
	}
	return k.Pending[i].Column, true
}

func (k *known) columnNames() (names []string) {
	for _, c := range k.Table.Columns {
		names = append(names, c.Name)
	}
	return names
}

// definedNames gives the columns as the last audit saw them.
func (k *known) definedNames() []string {
	return slices.SortedFunc(maps.Keys(k.Definitions), func(a, b string) int { return k.Numbers[a] - k.Numbers[b] })
}

func (k *known) lastNumber() int {
	last := k.Last
	for _, number := range k.Numbers {
		last = max(last, number)
	}
	return last
}

package provenance

import "github.com/millrace/millrace/pkg/assets"

// Seen is the snapshot up to which a partition of target has the changes to a table, or 0 if that is not known.
// The table is one of its inputs, or target itself.
func (s Stored) Seen(target, table assets.Asset) int64 {
	if table == target {
		return s.Snapshot
	}
	return s.Tables[table]
}

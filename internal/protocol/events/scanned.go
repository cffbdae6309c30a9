package events

import "github.com/millrace/millrace/pkg/assets"

// ChangesScanned reports which partitions the changes to some tables have touched.
type ChangesScanned struct {
	Watching
	// AsOf is the log position up to which every reported change was read.
	AsOf  uint64        `json:"as_of"`
	Nodes []ScannedNode `json:"nodes"`
}

// ScannedNode is what was found for one script.
type ScannedNode struct {
	Script string `json:"script"`
	// Tables has an entry for each table of which there is something new to know.
	Tables map[assets.Asset]ScannedTable `json:"tables,omitempty"`
	// Present says that the changes make due the period in which they happened, whatever they touched.
	Present bool `json:"present,omitempty"`
}

// ScannedTable updates a TableProgress.
type ScannedTable struct {
	// TableProgress replaces the earlier one, except that its Stale adds to that.
	TableProgress
	// Rerun are the partitions that become due, and Mended those that are no longer stale.
	Rerun  []string `json:"rerun,omitempty"`
	Mended []string `json:"mended,omitempty"`
}

// TableProgress is how far the changes to a table have been matched with a script's partitions.
type TableProgress struct {
	// Through is the last snapshot that has been looked at.
	Through int64 `json:"through,omitempty"`
	// FirstChange is the snapshot of the first change that was reported, until there is a Through.
	FirstChange int64 `json:"first_change,omitempty"`
	// Whole says that the script reads the table whatever the partition.
	Whole bool `json:"whole,omitempty"`
	// Stale holds the partitions that a change touched and did not make due. All is such a change to any partition.
	Stale map[string]Unread `json:"stale,omitempty"`
	All   Unread            `json:"all,omitzero"`
	// Failed is like All for changes that could not be read, which are tried again.
	Failed Unread `json:"failed,omitzero"`
}

// Unread is a change that a partition lacks until it is made from that snapshot or a later one.
type Unread struct {
	Snapshot int64 `json:"snapshot"`
	// Cause says why the partition did not run by itself.
	Cause string `json:"cause"`
	// OnlyDeletes says that the partition only lost rows, so that deletes= decides.
	OnlyDeletes bool `json:"only_deletes,omitempty"`
}

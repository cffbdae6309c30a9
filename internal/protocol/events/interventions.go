package events

import "github.com/millrace/millrace/pkg/assets"

// Intervention is a commit that took a managed table's rows or its name away, and that was no managed write.
type Intervention struct {
	Table    assets.Asset `json:"table"`
	Snapshot int64        `json:"snapshot"`
	// One of these is set.
	Dropped    bool         `json:"dropped,omitempty"`
	Emptied    bool         `json:"emptied,omitempty"`
	RestoredTo int64        `json:"restored_to,omitempty"`
	RenamedTo  assets.Asset `json:"renamed_to,omitzero"`
	// FirstRun is the earliest run whose rows are gone, if there is one.
	FirstRun string `json:"first_run,omitempty"`
}

// String says what became of a table that lost rows.
func (i Intervention) String() string {
	switch {
	case i.Dropped:
		return "it was dropped behind its stream"
	case i.Emptied:
		return "it was emptied behind its stream"
	}
	return "it was restored behind its stream"
}

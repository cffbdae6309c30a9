package events

// ResyncNeeded says that a trigger needs a resync, or with no detail that it no longer does.
type ResyncNeeded struct {
	Source  string `json:"source"`
	Trigger string `json:"feed"`
	// Detail gives the cause and the command that fixes it.
	Detail string `json:"detail,omitempty"`
	// Resyncs is how many had been asked for when the source connected.
	Resyncs int `json:"resyncs,omitempty"`
}

// Staged says that a source is storing a large batch in parts, so that they can be deleted if it is never delivered.
type Staged struct {
	Source string `json:"source"`
	// Prefix starts the names of the parts. It is empty once they have been deleted.
	Prefix string `json:"prefix,omitempty"`
}

// SlotReleased says that a source's replication slot has been dropped, or left to another reader.
type SlotReleased struct {
	Source string `json:"source"`
	// Sequence is that of the source's progress. If that moves on, the slot counts again.
	Sequence uint64 `json:"sequence"`
}

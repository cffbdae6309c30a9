package events

// UpkeepScript is the path of the runs that look after the lakes. No file can have it.
const UpkeepScript = "millrace/upkeep"

// The arguments of such a run.
const (
	UpkeepLake  = "lake"
	UpkeepDepth = "depth"
)

// The depths. A quick run only compacts, and removes what earlier runs discarded.
const (
	UpkeepQuick    = "quick"
	UpkeepFull     = "full"
	UpkeepThorough = "thorough"
)

// Tended makes upkeep due.
type Tended struct {
	Full bool `json:"full,omitempty"`
}

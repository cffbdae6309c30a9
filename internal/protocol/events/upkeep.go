package events

// MaintenanceScript is the path of the runs that look after the lakes. No file can have it.
const MaintenanceScript = "millrace/upkeep"

// The arguments of such a run.
const (
	MaintenanceLake  = "lake"
	MaintenanceDepth = "depth"
)

// The depths. A quick run only compacts, and removes what earlier runs discarded.
const (
	MaintenanceQuick    = "quick"
	MaintenanceFull     = "full"
	MaintenanceThorough = "thorough"
)

// MaintenanceDue makes upkeep due.
type MaintenanceDue struct {
	Full bool `json:"full,omitempty"`
}

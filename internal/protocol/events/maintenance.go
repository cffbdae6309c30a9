package events

// MaintenanceScript is the path of the runs that maintain the lakes. No file can have it.
const MaintenanceScript = "millrace/upkeep"

// The arguments of such a run.
const (
	MaintenanceLake  = "lake"
	MaintenanceDepth = "depth"
)

// The depths. A quick run only compacts, and removes the files that earlier runs scheduled for deletion.
const (
	MaintenanceQuick    = "quick"
	MaintenanceFull     = "full"
	MaintenanceThorough = "thorough"
)

// MaintenanceDue starts a run of MaintenanceScript.
type MaintenanceDue struct {
	Full bool `json:"full,omitempty"`
}

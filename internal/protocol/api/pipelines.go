package api

import (
	"time"

	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// Metrics is what is declared about one table.
type Metrics struct {
	Table      assets.Asset    `json:"table"`
	Measures   []assets.Metric `json:"measures"`
	Dimensions []assets.Metric `json:"dimensions"`
}

// Folder is one pipeline.
type Folder struct {
	// Name is etl for f/etl. The folders of users and groups keep their u/ or g/.
	Name  string `json:"folder"`
	Nodes int    `json:"script_count"`
}

// Docs is a folder's description.
type Docs struct {
	Folder   string `json:"folder"`
	Markdown string `json:"markdown"`
}

// MetricsRequest is `metrics query`.
type MetricsRequest struct {
	// Files, if set, give the definitions. They are not deployed.
	Files    map[string][]byte `json:"files,omitzero"`
	Table    string            `json:"table"`
	Measures []string          `json:"measures"`
	By       []string          `json:"by,omitempty"`
	// Where holds SQL conditions, all of which a row must meet.
	Where []string `json:"where,omitempty"`
	// Limit and Format are as in QueryRequest.
	Limit  int    `json:"limit,omitempty"`
	Format string `json:"format,omitempty"`
}

// ScriptRequest is what the requests about one script share. Its fields are as in RunRequest.
type ScriptRequest struct {
	ID     string            `json:"id,omitempty"`
	Files  map[string][]byte `json:"files,omitzero"`
	Script string            `json:"script"`
	Force  bool              `json:"force,omitempty"`
}

// BackfillRequest is `pipeline backfill`.
type BackfillRequest struct {
	ScriptRequest
	// Start and End are partition keys or dates, both included.
	Start    string `json:"start"`
	End      string `json:"end"`
	Parallel int    `json:"parallel"`
}

// ReplayRequest is `pipeline replay`.
type ReplayRequest struct {
	ScriptRequest
	Since       time.Time `json:"since"`
	FullRefresh bool      `json:"full_refresh,omitempty"`
	// Failed loads the requests that have failed, and no other input but those that they would overwrite.
	Failed bool `json:"failed,omitempty"`
}

// StatusRequest is `pipeline status`.
type StatusRequest struct {
	Folder string `json:"folder"`
	// Files, if set, are compared with what has run. They are not deployed.
	Files map[string][]byte `json:"files,omitzero"`
}

// Status is the status of the assets of a folder.
type Status struct {
	// OK is false if anything is stale or blocked.
	OK     bool          `json:"ok"`
	Assets []AssetStatus `json:"assets"`
}

// The states of an asset, from worst to best.
const (
	Blocked = "blocked"
	Stale   = "stale"
	Running = "running"
	Waiting = "waiting"
	Fresh   = "fresh"
)

// AssetStatus is the status of one output of a script. Asset is null for a script with no known output.
type AssetStatus struct {
	Asset  *assets.Asset `json:"asset"`
	Script string        `json:"script"`
	State  string        `json:"state"`
	// Source is the source table of an asset whose script has {table}, as <schema>.<table>.
	Source string `json:"source,omitempty"`
	// Reasons say why it is stale or blocked.
	Reasons []string `json:"reasons"`
	// Fix is the command that mends the first of them, and Action the same for a program.
	Fix    string            `json:"fix,omitempty"`
	Action diagnostic.Action `json:"action,omitzero"`
	// Notes say what is worth knowing, and is no fault.
	Notes       []string   `json:"notes"`
	WaitingOn   []string   `json:"waiting_on"`
	LastChange  *time.Time `json:"last_change"`
	LastSuccess *time.Time `json:"last_success"`
	// Quarantined counts the rows in the script's quarantine table.
	Quarantined int64 `json:"quarantined,omitempty"`
	// Partitions is set for a partitioned script.
	Partitions *PartitionStatus `json:"partitions,omitempty"`
}

// PartitionStatus lists keys in order.
type PartitionStatus struct {
	Materialized int      `json:"made"`
	Missing      []string `json:"missing"`
	Failed       []string `json:"failed"`
	Stale        []string `json:"stale"`
}

// TimeOrNull gives nil for the zero time.
func TimeOrNull(t time.Time) *time.Time {
	if t.IsZero() {
		return nil
	}
	return &t
}

package events

import (
	"encoding/json"
	"time"

	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
)

// Assignment is all that a worker needs to run an attempt.
type Assignment struct {
	jobs.Attempt
	Script     string    `json:"script"`
	Deployment string    `json:"deployment"`
	QueuedAt   time.Time `json:"queued_at"`
	jobs.Inputs
	// State is the script's cursor as of the claim.
	State json.RawMessage `json:"state,omitempty"`
	// Landings has an entry for each object that triggers the script.
	Landings map[assets.Asset]Landing `json:"landings,omitempty"`
	// RequiredSnapshots holds, by lake, the snapshots that its catalog must still have when the attempt commits.
	RequiredSnapshots map[string][]jobs.Snapshot `json:"requires,omitempty"`
}

// Landing is the latest landed version of an object. Anything else that a run has written
// there after Since was confirmed by no checkpoint or success, and is ignored.
type Landing struct {
	Since  time.Time     `json:"since"`
	Latest *jobs.Version `json:"latest,omitempty"`
}

// Output is an asset, other than an object, that a run wrote.
type Output struct {
	Asset assets.Asset `json:"asset"`
	// Snapshot is set for a lake table.
	Snapshot int64 `json:"snapshot,omitempty"`
}

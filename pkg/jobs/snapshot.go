package jobs

import "time"

// Snapshot identifies a commit of a lake. A catalog that has lost its last commits gives their
// numbers out again, so a number counts only with the run that made the commit, or else with its time.
type Snapshot struct {
	ID   int64     `json:"id"`
	Run  string    `json:"run,omitempty"`
	Time time.Time `json:"time,omitzero"`
}

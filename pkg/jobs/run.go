package jobs

import (
	"encoding/json"
	"time"

	"github.com/millrace/millrace/pkg/assets"
)

// Status is the state of a run.
type Status string

// The statuses of a run. The last four are final, short of a retry by hand.
const (
	StatusQueued    Status = "queued"
	StatusRunning   Status = "running"
	StatusRetrying  Status = "retrying"
	StatusSucceeded Status = "succeeded"
	StatusFailed    Status = "failed"
	StatusCancelled Status = "cancelled"
	StatusSkipped   Status = "skipped"
)

// Statuses lists every status.
func Statuses() []Status {
	return []Status{StatusQueued, StatusRunning, StatusRetrying, StatusSucceeded, StatusFailed, StatusCancelled, StatusSkipped}
}

// Final reports whether the run has ended.
func (s Status) Final() bool {
	return s != StatusQueued && s != StatusRunning && s != StatusRetrying
}

// Run is the record of one run of a script, over all its attempts.
type Run struct {
	ID         string `json:"id"`
	Script     string `json:"script"`
	Deployment string `json:"deployment"`
	// Hash is that of the script as it was run.
	Hash   string `json:"hash,omitempty"`
	Tag    string `json:"tag,omitempty"`
	Status Status `json:"status"`
	// Reason says why the run was started or skipped.
	Reason string `json:"reason"`
	// Note says what the run waits for, or what is notable about its outcome.
	Note string `json:"note,omitempty"`
	// Blocking is set while the run's failure keeps the rest of its script's inbox waiting.
	Blocking bool `json:"holds,omitempty"`
	// Unloaded is set while a table lacks the request of this failed run, which blocks no other.
	Unloaded bool `json:"unloaded,omitempty"`
	// NoSkip says that its input cannot be skipped, as a mirror's changes cannot.
	NoSkip   bool   `json:"no_skip,omitempty"`
	Attempts int    `json:"attempts"`
	Worker   string `json:"worker,omitempty"`
	Inputs

	QueuedAt time.Time `json:"queued_at"`
	// StartedAt is the start of the first attempt.
	StartedAt  time.Time `json:"started_at,omitzero"`
	FinishedAt time.Time `json:"finished_at,omitzero"`

	Result   json.RawMessage `json:"result,omitempty"`
	Failure  *Failure        `json:"failure,omitempty"`
	Produced []assets.Asset  `json:"produced,omitempty"`
	Rows     Rows            `json:"rows"`
	// NewTable says that the run made its script's table, so that what earlier runs wrote is gone.
	NewTable bool `json:"new_table,omitempty"`

	// Requests are the commands that wait for this run.
	Requests []string `json:"requests,omitempty"`
	// Cascade is the same for all the runs that have one root cause.
	Cascade uint64 `json:"cascade,omitempty"`
	// Position is the log position of the record's last change.
	Position uint64 `json:"position"`
}

// Snapshot identifies a commit of a lake. A catalog that has lost its last commits gives their
// numbers out again, so a number counts only with the run that made the commit, or else with its time.
type Snapshot struct {
	ID   int64     `json:"id"`
	Run  string    `json:"run,omitempty"`
	Time time.Time `json:"time,omitzero"`
}

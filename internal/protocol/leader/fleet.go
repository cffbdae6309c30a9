package leader

import (
	"time"

	"github.com/millrace/millrace/internal/protocol/status"
)

// Fleet is who serves which tag, and how much each tag has to do.
type Fleet struct {
	Workers []Worker `json:"workers"`
	Tags    []Tag    `json:"tags"`
}

// Worker is one that the leader has heard from lately.
type Worker struct {
	Name    string   `json:"name"`
	Tags    []string `json:"tags"`
	Slots   int      `json:"slots"`
	Running int      `json:"running"`
	// State is ready, draining or refused. Reason says why it was refused.
	State  string    `json:"state"`
	Reason string    `json:"reason,omitempty"`
	SeenAt time.Time `json:"seen_at"`
}

// The states of a worker.
const (
	Ready    = "ready"
	Draining = "draining"
	Refused  = "refused"
)

// Tag counts a tag's runs, and the workers that are ready for them.
type Tag struct {
	Name string `json:"tag"`
	status.Load
	Workers int `json:"workers"`
	Slots   int `json:"slots"`
}

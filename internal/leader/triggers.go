package leader

import (
	"time"

	"github.com/millrace/millrace/internal/planner"
	"github.com/millrace/millrace/pkg/triggers"
)

// Triggers is what the leader knows of a deployment's triggers.
type Triggers struct {
	Deployment string                          `json:"deployment"`
	Feeds      map[string]planner.FeedStanding `json:"feeds"`
	// Sources has an entry for each one that is running, or trying to.
	Sources map[string]SourceState `json:"sources"`
	// Mode says which may run.
	Mode planner.Mode `json:"mode"`
}

// SourceState is how a running source stands.
type SourceState struct {
	triggers.Status
	Connected bool `json:"connected,omitempty"`
	// Withheld is the host that keeps the source from starting on a laptop.
	Withheld string `json:"withheld,omitempty"`
	// Error is the latest, and stays once the source has connected again.
	Error       string    `json:"error,omitempty"`
	ErrorAt     time.Time `json:"error_at,omitzero"`
	NeedsResync bool      `json:"needs_resync,omitempty"`
}

// For gives the state as it is for one trigger, which a shared source may have stopped while it serves the others.
func (s SourceState) For(trigger string) SourceState {
	if fault := s.Faults[trigger]; fault != nil {
		s.Connected, s.Error, s.NeedsResync = false, fault.Error(), fault.NeedsResync
	}
	return s
}

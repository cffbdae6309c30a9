package leader

import (
	"cmp"
	"time"

	"github.com/millrace/millrace/internal/cdc"
	"github.com/millrace/millrace/internal/protocol/status"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/triggers"
)

// Triggers is what the leader knows of a deployment's triggers.
type Triggers struct {
	Deployment string                    `json:"deployment"`
	Files      map[string]status.Trigger `json:"feeds"`
	// Sources has an entry for each one that is running, or trying to.
	Sources map[string]SourceState `json:"sources"`
	// Slots holds the replication slots that the log knows of, by source, whether or not a trigger reads them.
	Slots map[string]Slot `json:"slots,omitempty"`
	// Positions says how far each CDC source has handed off.
	Positions map[string]uint64 `json:"positions,omitempty"`
	// Mode says which may run.
	Mode status.Mode `json:"mode"`
}

// Slot is a replication slot that a source has made or read.
type Slot struct {
	cdc.Slot
	Source string `json:"source"`
	// Sequence is that of the source's progress.
	Sequence uint64 `json:"sequence"`
	// Deployments may have its resource.
	Deployments []string `json:"deployments"`
	// Measured says that its server was just queried, which is done unless a running stream reports on the slot. Status, Gone and Error are the result.
	Measured bool            `json:"measured,omitempty"`
	Status   triggers.Status `json:"status"`
	Gone     bool            `json:"gone,omitempty"`
	Error    string          `json:"error,omitempty"`
	// Unconfirmed is set for a slot of the first format that no server has been seen to have. It may be long gone.
	Unconfirmed bool `json:"unconfirmed,omitempty"`
	// BrokenFiles are the CDC trigger files with errors. Any of them may be meant to read the slot.
	BrokenFiles []string `json:"broken_files,omitempty"`
}

// Source gives a source's state, with the current lag and retained WAL of its slot even if it does not run.
func (t *Triggers) Source(name string) (state SourceState, runs bool) {
	state, runs = t.Sources[name]
	if slot := t.Slots[name]; slot.Measured {
		state.Position, state.LagBytes, state.RetainedBytes = cmp.Or(slot.Status.Position, state.Position), slot.Status.LagBytes, slot.Status.RetainedBytes
	}
	return state, runs
}

// SourceState is the status of a running source.
type SourceState struct {
	triggers.Status
	Connected bool `json:"connected,omitempty"`
	// RemoteHost is set if the source was not started because this host is not on loopback, and remote sources are not allowed.
	RemoteHost string `json:"withheld,omitempty"`
	// Error is the latest, and stays once the source has connected again.
	Error       string    `json:"error,omitempty"`
	ErrorAt     time.Time `json:"error_at,omitzero"`
	NeedsResync bool      `json:"needs_resync,omitempty"`
}

// For gives the state as it is for one trigger, which a shared source may have stopped while it serves the others.
func (s SourceState) For(trigger string) SourceState {
	if fault := s.Faults[trigger]; fault != nil {
		s.Connected, s.Error, s.NeedsResync = false, fault.Error(), fault.Code == diagnostic.NeedsResync
	}
	return s
}

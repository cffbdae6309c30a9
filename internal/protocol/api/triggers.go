package api

import (
	"time"

	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/triggers"
)

// Triggers is `triggers list`.
type Triggers struct {
	Triggers []Trigger `json:"triggers"`
}

// TriggerState names the state of a trigger.
type TriggerState string

// The states of a trigger.
const (
	TriggerRunning      TriggerState = "running"
	TriggerConnecting   TriggerState = "connecting"
	TriggerFailing      TriggerState = "failing"
	TriggerNeedsResync  TriggerState = "needs_resync"
	TriggerBlocked      TriggerState = "held"
	TriggerBackpressure TriggerState = "full"
	TriggerPausing      TriggerState = "pausing"
	TriggerPaused       TriggerState = "paused"
	TriggerDisabled     TriggerState = "disabled"
	TriggerStopped      TriggerState = "stopped"
	// TriggerRemoved is that of a trigger whose file is gone, and whose replication slot is not.
	TriggerRemoved TriggerState = "removed"
)

// Trigger is the status of one trigger.
type Trigger struct {
	Path   string       `json:"path"`
	Kind   string       `json:"kind"`
	Script string       `json:"script"`
	State  TriggerState `json:"state"`
	// Reason explains the state, and says what to do.
	Reason string `json:"reason"`
	// Actions are the commands that Reason names.
	Actions  []diagnostic.Action `json:"actions,omitempty"`
	Position string              `json:"position"`
	// Lag counts records, and LagBytes bytes, that the source has yet to send. Like RetainedBytes, they are null where it cannot tell.
	Lag           *int64 `json:"lag"`
	LagBytes      *int64 `json:"lag_bytes"`
	RetainedBytes *int64 `json:"retained_bytes"`
	// Slot is the replication slot of a Postgres trigger.
	Slot string `json:"slot,omitempty"`
	// Waiting counts the records in the script's inbox.
	Waiting     int64      `json:"waiting"`
	BlockedBy   string     `json:"held_by,omitempty"`
	LastError   string     `json:"last_error"`
	LastErrorAt *time.Time `json:"last_error_at"`
	Warnings    []string   `json:"warnings"`
	// Tables are the source tables of a CDC trigger.
	Tables []SourceTable `json:"tables,omitempty"`
}

// SourceTable is the status of one table of a CDC trigger.
type SourceTable struct {
	// Name is <schema>.<table>, and Table its lake table, if it has one.
	Name  string              `json:"name"`
	Table assets.Asset        `json:"table,omitzero"`
	State triggers.TableState `json:"state"`
	// Reason says why it is stopped, and what to do. Action is the command that Reason names, if any.
	Reason string            `json:"reason,omitempty"`
	Action diagnostic.Action `json:"action,omitzero"`
}

// TriggerActionRequest is `triggers pause`, `resume` or `resync`.
type TriggerActionRequest struct {
	// ID makes the request safe to repeat.
	ID      string        `json:"id,omitempty"`
	Trigger string        `json:"trigger"`
	Action  events.Action `json:"action"`
	// Table limits a resync to one source table.
	Table string `json:"table,omitempty"`
}

// DropSlotRequest is `triggers drop-slot`.
type DropSlotRequest struct {
	// Slot is the slot's name, or <resource>:<name> if several servers have one of that name.
	Slot string `json:"slot"`
	// Forget leaves the slot as it is, and only stops listing it.
	Forget bool `json:"forget,omitempty"`
}

package events

import (
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
	"github.com/millrace/millrace/pkg/triggers"
)

// TriggerFile is a trigger file, as the planner sees it.
type TriggerFile struct {
	// Name is the file's path and kind, as in f/shop/orders.kafka.
	Name   string `json:"name"`
	Script string `json:"script"`
	// Source names the connection and its stored position, which several trigger files may share.
	Source string `json:"source"`
	// Settings is a hash of the file without its script, and RenamedFrom the name that it says it had.
	Settings    string `json:"settings,omitempty"`
	RenamedFrom string `json:"renamed_from,omitempty"`
	// InboxBytes is how much may wait for the script before the source pauses.
	InboxBytes int64 `json:"inbox_bytes"`
	// Retry, when set, replaces the script's.
	Retry   *assets.Retry `json:"retry,omitempty"`
	OnError *Handler      `json:"on_error,omitempty"`
}

// Delivered puts batches in inboxes and advances their source's position, in one event.
type Delivered struct {
	Source string `json:"source"`
	// NamesAsOf is the log position at which the sender read the names of its triggers and their scripts.
	NamesAsOf uint64 `json:"names_as_of,omitempty"`
	// After is the sequence of the progress that the step follows.
	After uint64        `json:"after,omitempty"`
	Step  triggers.Step `json:"step,omitzero"`
	// Pushed is set in place of a step for a message that was sent to the API. It is
	// the message's digest, and a repeat is ignored.
	Pushed []byte `json:"pushed,omitempty"`
	// Sent is that of the pushed message, whose span is the step's.
	Sent  triggers.Interval `json:"sent,omitzero"`
	Items []Delivery        `json:"items,omitempty"`
}

// Delivery is one batch for a script's inbox.
type Delivery struct {
	Script string `json:"script"`
	// Stamp tells the batch from every other.
	Stamp string     `json:"stamp"`
	Batch jobs.Batch `json:"batch"`
}

// Action is something that an operator does to a trigger.
type Action string

// The actions.
const (
	Pause  Action = "pause"
	Resume Action = "resume"
	Resync Action = "resync"
	// ResyncFromStart has a broker that keeps a log send all of it.
	ResyncFromStart Action = "resync_from_start"
)

// TriggerAction pauses, resumes or resyncs a trigger.
type TriggerAction struct {
	// ID makes the event safe to repeat.
	ID      string `json:"id"`
	Trigger string `json:"feed"`
	Action  Action `json:"action"`
	// Table, if set, is the one source table of a resync, as <schema>.<table>.
	Table string `json:"table,omitempty"`
}

// Called accepts a webhook or an upload, whose run has its id from the start. A repeated Run is ignored.
type Called struct {
	Run    string `json:"run"`
	Script string `json:"script"`
	// Batch holds the request, as one record. Args repeat its arguments if they are small.
	Batch     jobs.Batch     `json:"batch"`
	Args      jobs.Args      `json:"args,omitempty"`
	Partition string         `json:"partition,omitempty"`
	Overrides jobs.Overrides `json:"overrides,omitzero"`
}

// ResyncNeeded says that a trigger needs a resync, or with no detail that it no longer does.
type ResyncNeeded struct {
	Source  string `json:"source"`
	Trigger string `json:"feed"`
	// Detail gives the cause and the command that fixes it.
	Detail string `json:"detail,omitempty"`
	// Resyncs is how many had been asked for when the source connected.
	Resyncs int `json:"resyncs,omitempty"`
}

// Staged says that a source is storing a large batch in parts, so that they can be deleted if it is never delivered.
type Staged struct {
	Source string `json:"source"`
	// Prefix starts the names of the parts. It is empty once they have been deleted.
	Prefix string `json:"prefix,omitempty"`
}

// IDsArchived says that a segment of a source's message ids has been stored.
type IDsArchived struct {
	Source  string           `json:"source"`
	Segment triggers.Segment `json:"segment"`
	// Replaces is that of the segment's draft.
	Replaces string `json:"replaces"`
}

// SlotReleased says that a source's replication slot has been dropped, or left to another reader.
type SlotReleased struct {
	Source string `json:"source"`
	// Sequence is that of the source's progress. If that moves on, the slot counts again.
	Sequence uint64 `json:"sequence"`
}

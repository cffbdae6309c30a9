package jobs

import (
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/triggers"
)

// Feed is a trigger file, as the planner sees it.
type Feed struct {
	// Name is the file's path and kind, as in f/shop/orders.kafka.
	Name   string `json:"name"`
	Script string `json:"script"`
	// Source names the progress, which several feeds may share.
	Source string `json:"source"`
	// InboxBytes is how much may wait for the script before the source pauses.
	InboxBytes int64 `json:"inbox_bytes"`
	// Retry, when set, replaces the script's.
	Retry   *assets.Retry `json:"retry,omitempty"`
	OnError *Handler      `json:"on_error,omitempty"`
}

// Batch is stored records that wait for a script. It is never changed, only replaced.
type Batch struct {
	triggers.Batch
	Kind string `json:"kind"`
	// From is the first record that a script which is called for each has yet to get.
	From int64 `json:"from,omitempty"`
	// Stuck says that the call for that record failed. Only says that no later one is wanted.
	Stuck bool `json:"stuck,omitempty"`
	Only  bool `json:"only,omitempty"`
	// Uploads are the keys of the files that came with a request.
	Uploads []string `json:"uploads,omitempty"`
}

// Delivered hands batches off, and moves their source's progress on.
type Delivered struct {
	Source string `json:"source"`
	// After is the sequence of the progress that the step follows.
	After uint64        `json:"after,omitempty"`
	Step  triggers.Step `json:"step,omitzero"`
	// Pushed is set in place of a step for a message that was sent to the API. It is
	// the message's digest, and a repeat is ignored.
	Pushed []byte     `json:"pushed,omitempty"`
	Items  []Delivery `json:"items,omitempty"`
}

// Delivery is one batch for a script's inbox.
type Delivery struct {
	Script string `json:"script"`
	// Stamp tells the batch from every other.
	Stamp string `json:"stamp"`
	Batch Batch  `json:"batch"`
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

// Steered applies an action to a feed.
type Steered struct {
	// ID makes the event safe to repeat.
	ID     string `json:"id"`
	Feed   string `json:"feed"`
	Action Action `json:"action"`
}

// Called accepts a webhook or an upload, whose run has its id from the start. A repeated Run is ignored.
type Called struct {
	Run    string `json:"run"`
	Script string `json:"script"`
	// Batch holds the request, as one record. Args repeat its arguments if they are small.
	Batch     Batch     `json:"batch"`
	Args      Args      `json:"args,omitempty"`
	Partition string    `json:"partition,omitempty"`
	Overrides Overrides `json:"overrides,omitzero"`
}

// Batches lists the inbox items that a run takes from a trigger.
func (i Inputs) Batches() []Version {
	if i.Version == nil || i.Version.Batch == nil {
		return nil
	}
	return append([]Version{*i.Version}, i.With...)
}

// Feed names the trigger file that started the run, if one did.
func (i Inputs) Feed() string {
	switch {
	case i.Call != nil:
		return i.Call.Trigger
	case i.Version != nil && i.Version.Batch != nil:
		return i.Version.Batch.Trigger
	}
	return ""
}

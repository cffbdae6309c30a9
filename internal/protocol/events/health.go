package events

import "time"

// Condition is something about a script that its owners may want to hear of.
type Condition string

// The conditions. Recovered is the end of all the others.
const (
	Failed    Condition = "failed"
	Blocked   Condition = "blocked"
	Stale     Condition = "stale"
	Recovered Condition = "recovered"
)

// ConditionChanged says that a condition has begun, or with no detail that it has ended. A run's own failure needs no such event.
type ConditionChanged struct {
	Script    string    `json:"script"`
	Condition Condition `json:"condition"`
	Detail    string    `json:"detail,omitempty"`
}

// Alert is a change in a script's health.
type Alert struct {
	// Number rises with each alert.
	Number uint64    `json:"number"`
	At     time.Time `json:"at"`
	Script string    `json:"script"`
	// Conditions are those that began. Ended are those that a recovery follows.
	Conditions []Condition `json:"conditions"`
	Ended      []Condition `json:"ended,omitempty"`
	Run        string      `json:"run,omitempty"`
	Detail     string      `json:"detail,omitempty"`
}

// Alerted says that a receiver has been sent all alerts up to a number.
type Alerted struct {
	Receiver string `json:"receiver"`
	Through  uint64 `json:"through"`
}

package events

import (
	"time"

	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
)

// Watching says which of the nodes that another program's change makes due start by themselves: those whose
// paths begin with Prefix, if Starts is set. The others wait for a command that asks for them.
type Watching struct {
	Starts bool   `json:"starts,omitempty"`
	Prefix string `json:"prefix,omitempty"`
}

// TablesObserved reports what other programs have written to a lake, up to the snapshot Through.
type TablesObserved struct {
	Watching
	Lake    string   `json:"lake"`
	Through int64    `json:"through"`
	Written []Output `json:"written,omitempty"`
	// Interventions are in order, whoever made them.
	Interventions []Intervention `json:"interventions,omitempty"`
}

// ObjectsObserved reports what other programs have done to the objects that trigger scripts, oldest first.
type ObjectsObserved struct {
	Watching
	Objects []ObjectChange `json:"objects"`
}

// ObjectChange is a new version of an object, unless a flag is set. The version has a copy only if a subscriber needs one.
type ObjectChange struct {
	jobs.Version
	// Deleted says that the object is gone, and Returned that it is back with the content that it had.
	Deleted  bool `json:"deleted,omitempty"`
	Returned bool `json:"returned,omitempty"`
	// Writer stands for the script that landed it, under any name. The planner sets it, so it is not logged.
	Writer uint64 `json:"-"`
}

// Superseded says that a full refresh has landed again the rows that were written before some time: by a Writer,
// or into a Glob by a script that is not known, as under release 0.1.
type Superseded struct {
	Writer uint64       `json:"writer,omitempty"`
	Glob   assets.Asset `json:"glob,omitzero"`
	Before time.Time    `json:"before,omitzero"`
	// Unfinished is the time of the first page of a refresh that has not ended. Until it has, the pages before that count, and not its own.
	Unfinished time.Time `json:"unfinished,omitzero"`
}

package events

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

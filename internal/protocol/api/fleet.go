package api

// Resealed is `secrets reseal`.
type Resealed struct {
	Resealed int `json:"resealed"`
	// Changing counts the values that were being set meanwhile, and were left.
	Changing int `json:"changing"`
}

// Difference is one thing that a deploy changes.
type Difference struct {
	// Kind is script, schedule, trigger, variable, resource or file. Change is added, changed or removed.
	Kind   string `json:"kind"`
	Path   string `json:"path"`
	Change string `json:"change"`
}

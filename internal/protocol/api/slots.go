package api

// DropSlotRequest is `triggers drop-slot`.
type DropSlotRequest struct {
	// Slot is the slot's name, or <resource>:<name> if several servers have one of that name.
	Slot string `json:"slot"`
	// Forget leaves the slot as it is, and only stops listing it.
	Forget bool `json:"forget,omitempty"`
}

package observer

import (
	"context"
	"maps"
)

// Scratch gives a copy of the inventory, which is never stored. What is read through it is forgotten.
func (inv *Inventory) Scratch(ctx context.Context) (*Inventory, error) {
	if err := inv.load(ctx); err != nil {
		return nil, err
	}
	scratch := NewInventory(inv.storage, nil, inv.logger)
	inv.mu.Lock()
	defer inv.mu.Unlock()
	scratch.clock, scratch.followed = inv.clock, maps.Clone(inv.followed)
	for object, e := range inv.entries {
		copied := *e
		scratch.entries[object] = &copied
	}
	return scratch, nil
}

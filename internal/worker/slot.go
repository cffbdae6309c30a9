package worker

import (
	"context"
	"sync"
)

// Slot is a job's share of its worker. A nil Slot belongs to no worker.
type Slot struct {
	slots chan struct{}
	// pulling ends when the worker stops taking jobs.
	pulling context.Context

	mu    sync.Mutex
	freed bool
}

type slotKey struct{}

// SlotOf returns the slot of the attempt that was given the context.
func SlotOf(ctx context.Context) *Slot {
	slot, _ := ctx.Value(slotKey{}).(*Slot)
	return slot
}

// Free lets the worker take another job while this one waits.
func (s *Slot) Free() {
	if s == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.freed {
		s.freed = true
		<-s.slots
	}
}

// Retake undoes Free if a slot is vacant. It never waits, since the job that has the slot may need this one to go on.
func (s *Slot) Retake() {
	if s == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.freed {
		select {
		case s.slots <- struct{}{}:
			s.freed = false
		default:
		}
	}
}

// Draining reports whether the worker has been asked to stop.
func (s *Slot) Draining() bool { return s != nil && s.pulling.Err() != nil }

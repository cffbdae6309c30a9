package sources

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/cdc"
	"github.com/millrace/millrace/internal/control/planner"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/leader"
	"github.com/millrace/millrace/pkg/triggers"
)

const (
	// measureWait is how long a caller waits for a server, which is well within the time that a leader has to answer.
	measureWait    = 3 * time.Second
	measureTimeout = 20 * time.Second
	// removedEvery is how often a slot with no trigger is measured in the background, to see whether it has been dropped by hand.
	removedEvery = 10 * time.Second
)

// measurement is one query of a slot. Callers that come meanwhile share it.
type measurement struct {
	began time.Time
	// failedBefore is the error of the last one, if that was slow to come. This one is then not worth a wait.
	failedBefore string
	done         chan struct{}
	slot         leader.Slot
	slow         bool
}

// Slots describes the replication slots that the log knows of, by source. It measures those that no stream is reporting on.
func (s *Set) Slots(ctx context.Context) (map[string]leader.Slot, error) {
	slots, deployed, err := s.loggedSlots(ctx)
	states := s.States()
	var unread []leader.Slot
	for source, slot := range slots {
		if state := states[source]; !state.Connected || state.Activity != "" {
			unread = append(unread, slot)
		}
	}
	s.measure(ctx, slots, unread, deployed, 0)
	return slots, err
}

// RemovedSlots gives the slots that no deployed trigger reads.
func (s *Set) RemovedSlots(ctx context.Context) ([]leader.Slot, error) {
	slots, deployed, err := s.loggedSlots(ctx)
	s.measure(ctx, slots, FilterRemoved(slots, deployed), deployed, removedEvery)
	return FilterRemoved(slots, deployed), err
}

func (s *Set) loggedSlots(ctx context.Context) (slots map[string]leader.Slot, deployed []string, err error) {
	var current string
	slots = map[string]leader.Slot{}
	_, err = s.log.Read(func(p *planner.Planner) {
		current = p.Deployment()
		for source, deployments := range p.SlotDeployments() {
			if slot, exists := slotOf(source, p.Progress(source)); exists {
				slots[source] = leader.Slot{Slot: slot, Source: source, Sequence: p.Progress(source).Sequence, Deployments: deployments}
			}
		}
		for _, file := range p.Plan.TriggerFiles {
			deployed = append(deployed, file.Source)
		}
	})
	for _, slot := range FilterRemoved(slots, deployed) {
		// A deployment that cannot be read shows in the slot's measurement.
		if d, err := s.Deployments.Load(ctx, current); err == nil {
			slot.BrokenFiles = d.BrokenCDCFiles()
			slots[slot.Source] = slot
		}
	}
	return slots, deployed, err
}

// measure brings the chosen slots up to date in all, and releases those that are gone and have no trigger.
func (s *Set) measure(ctx context.Context, all map[string]leader.Slot, chosen []leader.Slot, deployed []string, maxAge time.Duration) {
	started := make([]*measurement, len(chosen))
	for i, slot := range chosen {
		started[i] = s.startMeasurement(ctx, slot, maxAge)
	}
	for i, slot := range chosen {
		if slot = started[i].await(ctx, slot); slot.Gone && !slices.Contains(deployed, slot.Source) {
			// If this fails, the next measurement finds the same.
			_ = s.log.Submit(ctx, events.Event{SlotReleased: &events.SlotReleased{Source: slot.Source, Sequence: slot.Sequence}})
		}
		slot.Unconfirmed = slot.FirstFormat && !s.wasFound(slot)
		all[slot.Source] = slot
	}
}

// wasFound reports whether this or an earlier measurement has found the slot, so that an outage does not pass for a recovery.
func (s *Set) wasFound(measured leader.Slot) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if measured.Error == "" {
		s.found[measured.Source] = !measured.Gone
	}
	return s.found[measured.Source]
}

func (s *Set) startMeasurement(ctx context.Context, slot leader.Slot, maxAge time.Duration) *measurement {
	remote := s.log.Mode().Remote
	s.mu.Lock()
	defer s.mu.Unlock()
	m := &measurement{began: time.Now(), done: make(chan struct{}), slot: slot}
	if last := s.measurements[slot.Source]; last != nil {
		if !last.ended() || time.Since(last.began) < maxAge {
			return last
		}
		if last.slow {
			m.failedBefore = last.slot.Error
		}
	}
	s.measurements[slot.Source] = m
	go func() {
		defer close(m.done)
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), measureTimeout)
		defer cancel()
		gone, err := s.withResource(ctx, slot, func(adapter cdc.Adapter, resource triggers.Spec) error {
			host, err := adapter.Host(resource)
			if err == nil && isRemote(host) && !remote {
				return fmt.Errorf("%s is not on this machine, so the slot is measured only by `millrace pipeline dev --live`", host)
			} else if err == nil {
				m.slot.Status, err = adapter.Measure(ctx, slot.Slot, resource)
			}
			return err
		})
		if m.slot.Gone = gone; err != nil {
			m.slot.Error, m.slow = err.Error(), time.Since(m.began) > measureWait
		}
	}()
	return m
}

func (m *measurement) ended() bool {
	select {
	case <-m.done:
		return true
	default:
		return false
	}
}

// await gives the slot with what was measured of it, or else with the reason why nothing was.
func (m *measurement) await(ctx context.Context, slot leader.Slot) leader.Slot {
	if m.failedBefore == "" {
		ctx, cancel := context.WithDeadline(ctx, m.began.Add(measureWait))
		defer cancel()
		select {
		case <-m.done:
		case <-ctx.Done():
		}
	}
	if slot.Measured, slot.Error = true, cmp.Or(m.failedBefore, "the server has not answered yet"); m.ended() {
		slot.Status, slot.Error = m.slot.Status, m.slot.Error
		// The source may have made the slot since.
		slot.Gone = m.slot.Gone && m.slot.Sequence == slot.Sequence
	}
	return slot
}

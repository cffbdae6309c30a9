package sources

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/cdc"
	"github.com/millrace/millrace/internal/compile/kinds"
	"github.com/millrace/millrace/internal/compile/values"
	"github.com/millrace/millrace/internal/control/planner"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/leader"
	"github.com/millrace/millrace/internal/secrets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/triggers"
)

// slotOf reports false for a source that has no slot, or none yet.
func slotOf(source string, progress triggers.Progress) (cdc.Slot, bool) {
	kind, _, name := kinds.SlotOf(source)
	if kind == "" {
		return cdc.Slot{}, false
	}
	return kinds.All[kind].Slots.Slot(name, progress)
}

// Positions says how far each CDC source has handed off.
func Positions(p *planner.Planner) map[string]uint64 {
	positions := map[string]uint64{}
	for _, file := range p.Plan.TriggerFiles {
		// A trigger's name ends with its kind.
		if adapter := kinds.All[file.Name[strings.LastIndexByte(file.Name, '.')+1:]].CDC; adapter != nil {
			positions[file.Source] = adapter.Position(p.Progress(file.Source))
		}
	}
	return positions
}

// brokenReader finds, among the trigger files with errors, one whose trigger has read the source's slot. The
// deployment lacks that trigger, so if the others went on, the database would discard changes that it has not had.
func brokenReader(source string, progress triggers.Progress, broken []string) string {
	for _, file := range broken {
		slot, _ := slotOf(source, progress)
		if slices.ContainsFunc(slot.Triggers, func(name string) bool { return strings.HasPrefix(file, name+"_trigger.") }) {
			return file
		}
	}
	return ""
}

// FilterRemoved gives the slots that none of the sources reads, not even under another resource's name.
// One that has BrokenFiles is unread, but its trigger may still be there, so it must not be dropped.
func FilterRemoved(slots map[string]leader.Slot, sources []string) (removed []leader.Slot) {
	for _, source := range slices.Sorted(maps.Keys(slots)) {
		slot := slots[source]
		ownKind, _, _ := kinds.SlotOf(source)
		reads := func(other string) bool {
			kind, _, name := kinds.SlotOf(other)
			theirs, hasConnected := slots[other]
			return kind == ownKind && name == slot.Name && (!hasConnected || theirs.System == slot.System)
		}
		if !slot.Gone && !slot.Unconfirmed && !slices.ContainsFunc(sources, reads) {
			removed = append(removed, slot)
		}
	}
	return removed
}

// DescribeRemoved says what is wrong with a slot that FilterRemoved gives, and how to fix it.
func DescribeRemoved(slot leader.Slot) string {
	kind, resource, _ := kinds.SlotOf(slot.Source)
	fix := fmt.Sprintf("run %s, or bring the trigger back", diagnostic.DropSlot.On(slot.Name))
	if len(slot.BrokenFiles) > 0 {
		fix = "correct the errors that `millrace pipeline check` shows in " + strings.Join(slot.BrokenFiles, " and ")
	}
	return fmt.Sprintf("no trigger reads the replication slot %s of %s, so %s for it until its disk is full; %s", slot.Name, resource, kinds.All[kind].Slots.Retention(), fix)
}

// DropSlot succeeds if the slot is gone already.
func (c Config) DropSlot(ctx context.Context, slot leader.Slot) error {
	_, err := c.withResource(ctx, slot, func(kind kinds.Kind, resource triggers.Spec) error { return kind.Slots.Drop(ctx, slot.Slot, resource) })
	return err
}

// withResource tries the slot's resource as each deployment has it, since the current one may have changed or removed it.
func (c Config) withResource(ctx context.Context, slot leader.Slot, do func(kinds.Kind, triggers.Spec) error) (gone bool, err error) {
	kind, path, _ := kinds.SlotOf(slot.Source)
	var mask secrets.Mask
	var tried triggers.Spec
	var failure error
	for _, id := range slot.Deployments {
		var resource triggers.Spec
		d, err := c.Deployments.Load(ctx, id)
		if err == nil {
			resource, err = values.View{Store: c.Values, Deployment: d, Mask: &mask}.Resource(ctx, path)
		}
		if err != nil && tried == nil {
			failure = err
		}
		if err != nil || slices.Equal(resource, tried) {
			continue
		}
		if err = do(kinds.All[kind], resource); err == nil || errors.Is(err, cdc.ErrSlotGone) {
			return err != nil, nil
		}
		if tried == nil || errors.Is(failure, cdc.ErrOtherCluster) {
			failure = err
		}
		tried = resource
	}
	return false, errors.New(mask.Text(failure.Error()))
}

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
		gone, err := s.withResource(ctx, slot, func(kind kinds.Kind, resource triggers.Spec) error {
			host, err := kind.CDC.Host(resource)
			if err == nil && isRemote(host) && !remote {
				return fmt.Errorf("%s is not on this machine, so the slot is measured only by `millrace pipeline dev --live`", host)
			} else if err == nil {
				m.slot.Status, err = kind.Slots.Measure(ctx, slot.Slot, resource)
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

package operations

import (
	"cmp"
	"context"
	"errors"
	"path"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/compile/kinds"
	"github.com/millrace/millrace/internal/control/sources"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/leader"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// removedSlots gives the replication slots that none of a deployment's triggers reads.
func removedSlots(d *deploy.Deployment, known *leader.Triggers) []leader.Slot {
	var read []string
	for _, t := range d.Triggers {
		read = append(read, t.Source)
	}
	return sources.FilterRemoved(known.Slots, read)
}

// lastReader names a trigger that the slot had. One that never finished its first copy is not known.
func lastReader(slot leader.Slot) string {
	if len(slot.Triggers) == 0 {
		return slot.Name
	}
	return slot.Triggers[0]
}

func describeRemovedSlot(slot leader.Slot) api.Trigger {
	kind, _, _ := kinds.SlotOf(slot.Source)
	described := api.Trigger{
		Path: strings.TrimSuffix(lastReader(slot), "."+kind), Kind: kind, Slot: slot.Name,
		State: api.TriggerRemoved, Reason: sources.DescribeRemoved(slot), Warnings: []string{},
		Position: slot.Status.Position, LagBytes: slot.Status.LagBytes, RetainedBytes: slot.Status.RetainedBytes,
	}
	if len(slot.BrokenFiles) > 0 {
		described.State = api.TriggerFailing
	}
	if slot.Error != "" {
		described.Warnings = append(described.Warnings, "the slot cannot be measured: "+slot.Error)
	}
	return described
}

// slotStatuses go with every folder, since that of a removed trigger may be gone too.
func slotStatuses(d *deploy.Deployment, known *leader.Triggers) (entries []api.AssetStatus) {
	for _, slot := range removedSlots(d, known) {
		entry := api.AssetStatus{Script: lastReader(slot), State: api.Blocked, Reasons: []string{sources.DescribeRemoved(slot)}, WaitingOn: []string{}, Notes: []string{}}
		if entry.Action = diagnostic.DropSlot.On(slot.Name); len(slot.BrokenFiles) > 0 {
			entry.Action = diagnostic.Check.On(path.Dir(slot.BrokenFiles[0]))
		}
		entry.Fix = entry.Action.Command()
		entries = append(entries, entry)
	}
	return entries
}

// DropSlot drops the replication slot that a removed trigger has left.
func (s *Service) DropSlot(ctx context.Context, request api.DropSlotRequest) (api.Triggers, error) {
	d, err := s.Current(ctx)
	if err != nil {
		return api.Triggers{}, err
	}
	if broken := d.BrokenCDCFiles(); len(broken) > 0 {
		return api.Triggers{}, diagnostic.Conflict.Errorf("%s has errors, and may be meant to read the slot %s", broken[0], request.Slot).
			WithFix("correct what `millrace pipeline check` shows, or remove the file")
	}
	reply, err := s.call(ctx, leader.Call{Triggers: true})
	if err != nil {
		return api.Triggers{}, err
	}
	slots, err := findRemovedSlot(d, reply.Triggers, request.Slot)
	if err != nil {
		return api.Triggers{}, err
	}
	if len(slots) > 0 && !request.Forget {
		latest := slices.MaxFunc(slots, func(a, b leader.Slot) int { return cmp.Compare(a.Position, b.Position) })
		if err := (sources.Config{Deployments: s.Deployments, Values: s.Values}).DropSlot(ctx, latest); err != nil {
			if !errors.Is(err, diagnostic.SlotInUse) {
				err = diagnostic.Conflict.Errorf("the slot %s was not dropped: %w", latest.Name, err).WithFix("if its server is gone for good, pass --forget, which only stops listing it")
			}
			return api.Triggers{}, diagnostic.Conflict.Wrap(err)
		}
	}
	for _, slot := range slots {
		if err := s.submit(ctx, events.Event{SlotReleased: &events.SlotReleased{Source: slot.Source, Sequence: slot.Sequence}}); err != nil {
			return api.Triggers{}, err
		}
	}
	return s.Triggers(ctx)
}

// findRemovedSlot gives one slot, under each resource's name by which it was read. It gives none if the slot has just been found gone.
func findRemovedSlot(d *deploy.Deployment, known *leader.Triggers, name string) ([]leader.Slot, error) {
	named := func(source string) bool {
		_, resource, slot := kinds.SlotOf(source)
		return slot != "" && (name == slot || name == resource+":"+slot)
	}
	found := slices.DeleteFunc(removedSlots(d, known), func(slot leader.Slot) bool { return !named(slot.Source) })
	if i := slices.IndexFunc(found, func(slot leader.Slot) bool { return slot.System != found[0].System }); i >= 0 {
		_, one, _ := kinds.SlotOf(found[0].Source)
		_, other, _ := kinds.SlotOf(found[i].Source)
		return nil, diagnostic.Conflict.Errorf("several servers have a slot %s", name).WithFixf("write %s:%s or %s:%[2]s", one, name, other)
	} else if len(found) > 0 {
		return found, nil
	}
	if i := slices.IndexFunc(d.Triggers, func(t deploy.Trigger) bool { return named(t.Source) }); i >= 0 {
		return nil, diagnostic.Conflict.Errorf("the slot %s is in use by the trigger %s", name, d.Triggers[i].Path).WithFixf("remove %s, and deploy", d.Triggers[i].File)
	}
	for source, slot := range known.Slots {
		if named(source) && slot.Gone {
			return nil, nil
		}
	}
	return nil, diagnostic.NotFound.Errorf("no removed trigger has left a slot %q", name).WithFix("`millrace triggers list` shows those that have")
}

package sources

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/cdc"
	"github.com/millrace/millrace/internal/compile/kinds"
	"github.com/millrace/millrace/internal/compile/values"
	"github.com/millrace/millrace/internal/protocol/leader"
	"github.com/millrace/millrace/internal/secrets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/triggers"
)

// slotOf reports false for a source that is not CDC, or that has no slot yet.
func slotOf(source string, progress triggers.Progress) (cdc.Slot, bool) {
	kind, _, name := kinds.SlotOf(source)
	if kind == "" {
		return cdc.Slot{}, false
	}
	return kinds.All[kind].CDC.Slot(name, progress)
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
	return fmt.Sprintf("no trigger reads the replication slot %s of %s, so %s for it until its disk is full; %s", slot.Name, resource, kinds.All[kind].CDC.Retention(), fix)
}

// DropSlot succeeds if the slot is gone already.
func (c Config) DropSlot(ctx context.Context, slot leader.Slot) error {
	_, err := c.withResource(ctx, slot, func(adapter cdc.Adapter, resource triggers.Spec) error { return adapter.Drop(ctx, slot.Slot, resource) })
	return err
}

// withResource tries the slot's resource as each deployment has it, since the current one may have changed or removed it.
func (c Config) withResource(ctx context.Context, slot leader.Slot, do func(cdc.Adapter, triggers.Spec) error) (gone bool, err error) {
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
		if err = do(kinds.All[kind].CDC, resource); err == nil || errors.Is(err, cdc.ErrSlotGone) {
			return err != nil, nil
		}
		if tried == nil || errors.Is(failure, cdc.ErrOtherCluster) {
			failure = err
		}
		tried = resource
	}
	return false, errors.New(mask.Text(failure.Error()))
}

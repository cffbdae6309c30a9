package kafka

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/triggers"
)

// chooseStart runs before the member joins, while the group still takes commits from outside.
func (c *conn) chooseStart(ctx context.Context, from triggers.Progress) error {
	committed, err := c.admin.FetchOffsets(ctx, c.trigger.Group)
	if err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return err
	}
	extents, err := c.extents(ctx)
	if err != nil {
		return err
	}
	if from.FromStart {
		return c.resetGroup(ctx, extents)
	}
	inUse := map[string]bool{}
	for p, e := range extents {
		if offset, found := committed.Lookup(p.topic, p.number); found && offset.At >= 0 {
			e.committed, inUse[p.topic] = offset.At, true
			extents[p] = e
		}
	}
	if err := c.checkHistory(ctx, extents, inUse, from.Last); err != nil {
		return err
	}
	var starts kadm.Offsets
	for p, e := range extents {
		// After a crash, a starting offset in a topic that was made again would pass for a mirrored offset.
		if e.committed != unknown || c.hasNewID(p.topic) {
			continue
		}
		startAt := c.trigger.StartAt
		if len(from.Resyncs) > 0 && inUse[p.topic] {
			startAt = "earliest" // The group has read nothing of this partition.
		}
		_, next, _ := resume(streamPartition{partition: p, id: c.ids[p.topic]}, e, c.logged, startAt)
		starts.AddOffset(p.topic, p.number, next, -1)
	}
	return c.commitStart(ctx, starts)
}

// commitStart commits where a first start begins, before the trigger is shown as connected. Otherwise a crash before
// the first hand-off would let `latest` choose again, and skip what had come since.
func (c *conn) commitStart(ctx context.Context, offsets kadm.Offsets) error {
	if len(offsets) == 0 {
		return nil
	}
	// A group that has members takes commits only from them. The marks of assign then do this job.
	if err := c.admin.CommitAllOffsets(ctx, c.trigger.Group, offsets); !errors.Is(err, kerr.UnknownMemberID) {
		return err
	}
	return nil
}

// resetGroup moves the group to the first record of each partition.
func (c *conn) resetGroup(ctx context.Context, extents map[partition]extent) error {
	var starts kadm.Offsets
	for p, e := range extents {
		starts.AddOffset(p.topic, p.number, e.first, -1)
	}
	// A process of ours that was killed is still a member. If it cannot be removed, the commit says so.
	_ = c.leave("")
	err := c.admin.CommitAllOffsets(ctx, c.trigger.Group, starts)
	if errors.Is(err, kerr.UnknownMemberID) {
		return diagnostic.TriggerError.Errorf("the group %s cannot be moved to the start while it has members", c.trigger.Group).WithField("group_id").
			WithFix("stop the group's other consumers; one that was killed leaves within a minute")
	}
	return err
}

package kafka

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/triggers"
	"github.com/millrace/millrace/pkg/triggers/internal/adapter"
)

// chooseStart runs before the member joins, while the group still takes commits from outside.
func (c *conn) chooseStart(ctx context.Context, from triggers.Progress) error {
	committed, err := c.admin.FetchOffsets(ctx, c.trigger.Group)
	if err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return err
	}
	bounds, err := c.fetchWatermarks(ctx)
	if err != nil {
		return err
	}
	if from.FromStart {
		return c.resetGroup(ctx, bounds)
	}
	inUse := map[string]bool{}
	for p, e := range bounds {
		if offset, found := committed.Lookup(p.topic, p.number); found && offset.At >= 0 {
			e.committed, inUse[p.topic] = offset.At, true
			bounds[p] = e
		}
	}
	if err := c.checkHistory(ctx, bounds, inUse, from.Last); err != nil {
		return err
	}
	var starts kadm.Offsets
	for p, e := range bounds {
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
func (c *conn) resetGroup(ctx context.Context, bounds map[partition]watermarks) error {
	var starts kadm.Offsets
	for p, e := range bounds {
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

// probeBytes is how much of a partition is fetched to see one record.
const probeBytes = 16 << 10

// checkHistory stops the trigger where going on could double records or pass over some: at a topic that may be
// a copy of the one that was read, and at a log that was cut back. inUse holds the topics in which the group has offsets.
func (c *conn) checkHistory(ctx context.Context, bounds map[partition]watermarks, inUse map[string]bool, last map[string]triggers.Fingerprint) error {
	wanted := map[partition]int64{}
	for p, e := range bounds {
		sp, _ := streamPartition{partition: p, id: c.ids[p.topic]}.latest(c.logged)
		read, known := last[sp.name()]
		switch isNew := c.hasNewID(p.topic); {
		case isNew && inUse[p.topic]:
			return c.needsResync("the topic %q has a new id, and the group %s has offsets in it, as after a move to a mirrored cluster", p.topic, c.trigger.Group)
		case isNew && e.first < e.end:
			wanted[p] = e.first
		case known && e.first <= read.Offset && read.Offset < e.end:
			wanted[p] = read.Offset
		}
		if err := c.checkEnd(p, e); err != nil {
			return err
		}
	}
	found, err := c.recordsAt(ctx, wanted)
	if err != nil {
		return err
	}
	for p, k := range found {
		sp, _ := streamPartition{partition: p, id: c.ids[p.topic]}.latest(c.logged)
		now := c.record("", "", nil, k).Fingerprint()
		if !c.hasNewID(p.topic) {
			// Compaction may have removed the record, which proves nothing.
			if read := last[sp.name()]; now.Offset == read.Offset && now != read {
				return c.needsResync("%s has another record at offset %d than the one that was read: its log was cut back and written again", p, read.Offset)
			}
			continue
		}
		for name, read := range last {
			if strings.HasPrefix(name, p.topic+"/") && now.Time <= read.Time {
				return c.needsResync("the topic %q has a new id, and records as old as those that were read, as a mirrored copy has; the group %s has no offsets in it yet", p.topic, c.trigger.Group)
			}
		}
	}
	return nil
}

// checkEnd refuses a partition that ends before the logged position. Nothing tells at which offset its new records begin.
func (c *conn) checkEnd(p partition, e watermarks) error {
	sp, next := streamPartition{partition: p, id: c.ids[p.topic]}.latest(c.logged)
	// Where a cluster gives topics no ids, this is how one looks that was made again.
	if next <= e.end || sp.id == [16]byte{} && e.committed == unknown {
		return nil
	}
	return c.needsResync("%s was read up to offset %d, and now ends before it: its log was cut back, as by a restore or an unclean election", p, next-1)
}

// hasNewID reports whether the topic has been read, but only under other ids.
func (c *conn) hasNewID(topic string) (read bool) {
	id := fmt.Sprintf("/%x/", c.ids[topic])
	for name := range c.logged {
		if rest, ours := strings.CutPrefix(name, topic+"/"); ours {
			if read = true; strings.Contains(rest, id) {
				return false
			}
		}
	}
	return read
}

func (c *conn) needsResync(format string, args ...any) error {
	return adapter.NeedsResync(c.name, fmt.Sprintf(format, args...), "the group's offsets")
}

// recordsAt gives each partition's first record at or after an offset, if it has one.
func (c *conn) recordsAt(ctx context.Context, offsets map[partition]int64) (map[partition]*kgo.Record, error) {
	found, starts := map[partition]*kgo.Record{}, map[string]map[int32]kgo.Offset{}
	if len(offsets) == 0 {
		return found, nil
	}
	for p, offset := range offsets {
		if starts[p.topic] == nil {
			starts[p.topic] = map[int32]kgo.Offset{}
		}
		starts[p.topic][p.number] = kgo.NewOffset().At(offset)
	}
	reader, err := kgo.NewClient(append(c.common, kgo.ConsumePartitions(starts), kgo.KeepControlRecords(), kgo.FetchMaxPartitionBytes(probeBytes), kgo.FetchMaxWait(fetchWait))...)
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	for len(found) < len(offsets) {
		waiting, cancel := context.WithTimeout(ctx, retryFor)
		fetched := reader.PollFetches(waiting)
		cancel()
		if err := fetched.Err(); errors.Is(err, context.DeadlineExceeded) {
			// If the leaders answer, then compaction has left no record to send.
			_, err := c.fetchWatermarks(ctx)
			return found, err
		} else if err != nil {
			return nil, fmt.Errorf("compare the topics with what was read: %w", err)
		}
		for k := range fetched.RecordsAll() {
			if p := (partition{k.Topic, k.Partition}); found[p] == nil {
				found[p] = k
				reader.PauseFetchPartitions(map[string][]int32{p.topic: {p.number}})
			}
		}
	}
	return found, nil
}

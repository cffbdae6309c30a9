package kafka

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace/millrace/pkg/triggers"
	"github.com/millrace/millrace/pkg/triggers/internal/adapter"
)

// probeBytes is how much of a partition is fetched to see one record.
const probeBytes = 16 << 10

// checkHistory stops the trigger where going on could double records or pass over some: at a topic that may be
// a copy of the one that was read, and at a log that was cut back. inUse holds the topics in which the group has offsets.
func (c *conn) checkHistory(ctx context.Context, extents map[partition]extent, inUse map[string]bool, last map[string]triggers.Fingerprint) error {
	wanted := map[partition]int64{}
	for p, e := range extents {
		l, _ := streamPartition{partition: p, id: c.ids[p.topic]}.latest(c.logged)
		read, known := last[l.name()]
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
		l, _ := streamPartition{partition: p, id: c.ids[p.topic]}.latest(c.logged)
		now := c.record("", "", nil, k).Fingerprint()
		if !c.hasNewID(p.topic) {
			// Compaction may have removed the record, which proves nothing.
			if read := last[l.name()]; now.Offset == read.Offset && now != read {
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
func (c *conn) checkEnd(p partition, e extent) error {
	l, next := streamPartition{partition: p, id: c.ids[p.topic]}.latest(c.logged)
	// Where a cluster gives topics no ids, this is how one looks that was made again.
	if next <= e.end || l.id == [16]byte{} && e.committed == unknown {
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
			_, err := c.extents(ctx)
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

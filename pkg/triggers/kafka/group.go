package kafka

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	smithytime "github.com/aws/smithy-go/time"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace/pkg/triggers"
)

const (
	watchEvery   = 3 * time.Second
	leaveTimeout = 3 * time.Second
)

// topics asks the cluster itself, never the library's cache, for each topic's id.
func (c *conn) topics(ctx context.Context) (map[string][16]byte, error) {
	request := kmsg.NewPtrMetadataRequest()
	for _, topic := range c.trigger.Topics {
		request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &topic})
	}
	reply, err := request.RequestWith(ctx, c.plain)
	if err != nil {
		return nil, c.explain("", err)
	}
	ids := map[string][16]byte{}
	for _, topic := range reply.Topics {
		if err := kerr.ErrorForCode(topic.ErrorCode); err != nil {
			return nil, c.explain(*topic.Topic, err)
		}
		ids[*topic.Topic] = topic.TopicID
	}
	return ids, nil
}

// watch ends the connection for what the library would wait out in silence: a cluster or a topic that is gone.
func (c *conn) watch(ctx context.Context) {
	for smithytime.SleepWithContext(ctx, watchEvery) == nil {
		ids, err := c.topics(ctx)
		if err == nil && !maps.Equal(ids, c.ids) {
			err = errors.New("a topic was deleted and made again")
		}
		if err != nil {
			c.mu.Lock()
			defer c.mu.Unlock()
			c.err = err
			return
		}
	}
}

// fetchWatermarks measures every partition, and leaves the group's offsets unknown.
func (c *conn) fetchWatermarks(ctx context.Context) (map[partition]watermarks, error) {
	var lists [3]kadm.ListedOffsets
	for i, list := range []func(context.Context, ...string) (kadm.ListedOffsets, error){c.admin.ListStartOffsets, c.admin.ListCommittedOffsets, c.admin.ListEndOffsets} {
		var err error
		if lists[i], err = list(ctx, c.trigger.Topics...); err == nil {
			err = lists[i].Error()
		}
		if err != nil {
			return nil, fmt.Errorf("list the topics' offsets: %w", err)
		}
	}
	bounds := map[partition]watermarks{}
	lists[0].Each(func(first kadm.ListedOffset) {
		stable, _ := lists[1].Lookup(first.Topic, first.Partition)
		end, _ := lists[2].Lookup(first.Topic, first.Partition)
		bounds[partition{first.Topic, first.Partition}] = watermarks{first: first.Offset, stable: stable.Offset, end: end.Offset, committed: unknown}
	})
	return bounds, nil
}

// assign replaces the group's offsets for newly assigned partitions with those to resume from.
func (c *conn) assign(ctx context.Context, offsets map[string]map[int32]kgo.Offset) (map[string]map[int32]kgo.Offset, error) {
	bounds, err := c.fetchWatermarks(ctx)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	// Marks count as logged only afterwards, or the first partition of a new topic would make the rest look added.
	logged := maps.Clone(c.logged)
	for topic, partitions := range offsets {
		for number, committed := range partitions {
			p := partition{topic, number}
			e, measured := bounds[p]
			if !measured {
				return nil, fmt.Errorf("%s is too new to have offsets", p)
			}
			e.committed = max(committed.EpochOffset().Offset, unknown)
			if err := c.checkEnd(p, e); err != nil {
				return nil, err
			}
			sp, next, gaps := resume(streamPartition{partition: p, id: c.ids[topic]}, e, logged, c.trigger.StartAt)
			c.assigned[p], c.pending.Gaps = sp, append(c.pending.Gaps, gaps...)
			if last, known := logged[sp.name()]; !known || last != next-1 || next != e.committed {
				c.mark(sp, next)
			}
			// The group's own offset is kept where it agrees, for its leader epoch shows a log that has diverged.
			if next != e.committed {
				partitions[number] = kgo.NewOffset().At(next)
			}
		}
	}
	return offsets, nil
}

// mark makes a position durable, in the log and then in the group, with a record that reaches no script. It needs the lock.
func (c *conn) mark(sp streamPartition, next int64) {
	c.logged[sp.name()] = next - 1
	c.pending.Records = append(c.pending.Records, triggers.Record{
		StreamPartition: sp.name(), Offset: new(next - 1), Filtered: true,
		Handle: &kgo.Record{Topic: sp.topic, Partition: sp.number, Offset: next - 1, LeaderEpoch: -1},
	})
}

func (c *conn) release(_ context.Context, _ *kgo.Client, revoked map[string][]int32) {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.assigned, func(p partition, _ streamPartition) bool { return slices.Contains(revoked[p.topic], p.number) })
}

// leave gives up the membership, which a member with an instance id would otherwise keep until its session ran out.
func (c *conn) leave(member string) error {
	ctx, cancel := context.WithTimeout(context.Background(), leaveTimeout)
	defer cancel()
	request := kmsg.NewPtrLeaveGroupRequest()
	request.Group, request.MemberID = c.trigger.Group, member
	request.Members = []kmsg.LeaveGroupRequestMember{{MemberID: member, InstanceID: &c.instance}}
	_, err := request.RequestWith(ctx, c.plain)
	return err
}

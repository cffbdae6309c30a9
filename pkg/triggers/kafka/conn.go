package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace/millrace/pkg/triggers"
	"github.com/millrace/millrace/pkg/triggers/internal/adapter"
	"github.com/millrace/millrace/pkg/triggers/internal/registry"
)

const (
	// At most this many fetches of this size wait, before decompression. A larger record still comes, alone.
	fetches        = 4
	fetchBytes     = 4 << 20
	partitionBytes = 1 << 20
	fetchWait      = 250 * time.Millisecond
	pollRecords    = 1000
	// pollSlice is how long a poll keeps Receive from what the callbacks have left for it.
	pollSlice = 100 * time.Millisecond
	// retryFor is how long a question is asked again before its failure is shown.
	retryFor = 5 * time.Second
	// newPartitionsEvery is how often added partitions are looked for.
	newPartitionsEvery = 30 * time.Second
	shownPositions     = 4
)

type conn struct {
	*Broker
	// plain is a client that is outside the group, and member the one that reads.
	plain, member *kgo.Client
	// common are the options of every client.
	common  []kgo.Opt
	admin   *kadm.Client
	ids     map[string][16]byte
	stop    context.CancelFunc
	watcher sync.WaitGroup
	// schemas is nil without a schema registry.
	schemas *registry.Registry
	decoder *registry.Decoder
	// uncommitted is set from the receipt of a record to its commit. A rebalance waits for that, and sets rebalancing.
	uncommitted bool
	rebalancing atomic.Bool

	mu sync.Mutex
	// logged is the last offset of each stream partition that has been handed off, or will be before anything later.
	logged map[string]int64
	// assigned holds the partitions that the group has given this member.
	assigned map[partition]streamPartition
	pending  triggers.Poll
	// polled is the list that each poll fills.
	polled []triggers.Record
	err    error
}

// Connect implements triggers.Broker.
func (b *Broker) Connect(ctx context.Context, from triggers.Progress) (_ triggers.Conn, err error) {
	c := &conn{Broker: b, logged: map[string]int64{}, assigned: map[partition]streamPartition{}}
	maps.Copy(c.logged, from.Offsets)
	if c.schemas, err = b.openRegistry(); err != nil {
		return nil, err
	}
	c.decoder = registry.NewDecoder(c.schemas, b.trigger.Topics, from)
	c.common = slices.Clip(append([]kgo.Opt{
		kgo.SeedBrokers(b.seeds...), kgo.ClientID("millrace"), kgo.DialTimeout(adapter.DialTimeout),
		kgo.MetadataMinAge(250 * time.Millisecond), kgo.DisableClientMetrics(),
	}, b.security...))
	if c.plain, err = kgo.NewClient(append(c.common, kgo.RetryTimeout(retryFor))...); err != nil {
		return nil, err
	}
	c.admin = kadm.NewClient(c.plain)
	if c.ids, err = c.topics(ctx); err == nil {
		err = c.chooseStart(ctx, from)
	}
	if err == nil {
		c.member, err = kgo.NewClient(append(c.common, c.memberOptions()...)...)
	}
	if err != nil {
		c.plain.Close()
		return nil, b.explain(strings.Join(b.trigger.Topics, ", "), err)
	}
	watching, stop := context.WithCancel(context.Background())
	c.stop = stop
	c.watcher.Go(func() { c.watch(watching) })
	return c, nil
}

func (c *conn) memberOptions() []kgo.Opt {
	return []kgo.Opt{
		kgo.ConsumerGroup(c.trigger.Group), kgo.InstanceID(c.instance), kgo.ConsumeTopics(c.trigger.Topics...), kgo.MetadataMaxAge(newPartitionsEvery),
		// The second is for a group that another library's clients are in.
		kgo.Balancers(kgo.CooperativeStickyBalancer(), kgo.RangeBalancer()),
		kgo.DisableAutoCommit(), kgo.BlockRebalanceOnPoll(),
		kgo.OnPartitionsCallbackBlocked(func(context.Context, *kgo.Client) { c.rebalancing.Store(true) }),
		kgo.AdjustFetchOffsetsFn(c.assign), kgo.OnPartitionsRevoked(c.release), kgo.OnPartitionsLost(c.release),
		// An offset that is out of range ends the connection, so that the next one measures the gap.
		kgo.ConsumeResetOffset(kgo.NoResetOffset()),
		// A transaction's marker has an offset too. Unless it is committed, it shows as lag, and later as a gap.
		kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords(),
		kgo.MaxConcurrentFetches(fetches), kgo.FetchMaxBytes(fetchBytes), kgo.FetchMaxPartitionBytes(partitionBytes), kgo.FetchMaxWait(fetchWait),
	}
}

func (c *conn) Receive(ctx context.Context) (triggers.Poll, error) {
	for ctx.Err() == nil {
		if !c.uncommitted {
			c.member.AllowRebalance()
		}
		slice, cancel := context.WithTimeout(ctx, pollSlice)
		poll, err := c.toPoll(c.member.PollRecords(slice, pollRecords))
		cancel()
		err = cmp.Or(c.decode(ctx, &poll), err)
		c.uncommitted = c.uncommitted || len(poll.Records) > 0
		if poll.Full = c.rebalancing.Swap(false) && c.uncommitted; err != nil || poll.Full || len(poll.Records)+len(poll.Gaps) > 0 {
			return poll, err
		}
	}
	if !c.uncommitted {
		c.member.AllowRebalance()
	}
	return triggers.Poll{}, ctx.Err()
}

// toPoll puts what the callbacks have left before the records, which follow it.
func (c *conn) toPoll(fetched kgo.Fetches) (triggers.Poll, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	fetched.EachError(func(topic string, number int32, err error) {
		p := partition{topic, number}
		if loss, ok := errors.AsType[*kgo.ErrDataLoss](err); ok {
			sp := c.assigned[p]
			sp.generation++
			c.assigned[p], c.pending.Gaps = sp, append(c.pending.Gaps, rewound(sp, loss.ConsumedTo, loss.ResetTo))
			c.mark(sp, loss.ResetTo)
		} else if err != context.DeadlineExceeded && err != context.Canceled && c.err == nil { //nolint:errorlint // Wrapped, these are a request's and not the poll's.
			c.err = c.explain(topic, err)
		}
	})
	poll := c.pending
	c.polled = slices.Grow(c.polled[:0], len(poll.Records)+fetched.NumRecords())
	c.pending, poll.Records = triggers.Poll{}, append(c.polled, poll.Records...)
	for _, fetch := range fetched {
		for _, topic := range fetch.Topics {
			for _, part := range topic.Partitions {
				if len(part.Records) == 0 {
					continue
				}
				sp, assigned := c.assigned[partition{topic.Topic, part.Partition}]
				if !assigned || topic.TopicID != [16]byte{} && topic.TopicID != sp.id {
					return poll, fmt.Errorf("the topic %q changed while it was being read", topic.Topic)
				}
				name, number := sp.name(), int64(part.Partition)
				var history string
				for i, r := range part.Records {
					if i == 0 || r.LeaderEpoch != part.Records[i-1].LeaderEpoch {
						history = sp.history(r.LeaderEpoch)
					}
					poll.Records = append(poll.Records, c.record(name, history, &number, r))
				}
				c.logged[name] = part.Records[len(part.Records)-1].Offset
			}
		}
	}
	return poll, c.err
}

func (c *conn) record(name, history string, partition *int64, k *kgo.Record) triggers.Record {
	r := triggers.Record{
		Payload: k.Value, Key: k.Key, Source: k.Topic, Partition: partition, Offset: &k.Offset, Time: k.Timestamp, StreamPartition: name, History: history, Handle: k,
		Filtered: k.Attrs.IsControl(), Extras: c.extras[k.Topic],
	}
	if len(k.Headers) > 0 {
		r.Headers = make(map[string]string, len(k.Headers))
	}
	for _, header := range k.Headers {
		r.Headers[header.Key] = string(header.Value)
	}
	return r
}

// Ack commits. A crash before it costs nothing, since the next connection starts from the log's offsets.
func (c *conn) Ack(ctx context.Context, records []triggers.Record) error {
	last := map[partition]*kgo.Record{}
	for i := range records {
		// Records come in runs of one stream partition.
		if i == len(records)-1 || records[i].StreamPartition != records[i+1].StreamPartition {
			k := records[i].Handle.(*kgo.Record)
			last[partition{k.Topic, k.Partition}] = k
		}
	}
	err := c.member.CommitRecords(ctx, slices.Collect(maps.Values(last))...)
	c.uncommitted = false
	c.member.AllowRebalance()
	if err != nil {
		return c.explain(strings.Join(c.trigger.Topics, ", "), err)
	}
	return nil
}

func (c *conn) Status(ctx context.Context) (status triggers.Status) {
	ends, err := c.admin.ListCommittedOffsets(ctx, c.trigger.Topics...)
	c.mu.Lock()
	defer c.mu.Unlock()
	var positions []string
	var lag int64
	for p, sp := range c.assigned {
		next := c.logged[sp.name()] + 1
		end, _ := ends.Lookup(p.topic, p.number)
		positions, lag = append(positions, fmt.Sprintf("%s/%d@%d", p.topic, p.number, next)), lag+max(0, end.Offset-next)
	}
	if slices.Sort(positions); len(positions) > shownPositions {
		positions = append(positions[:shownPositions], fmt.Sprintf("and %d more", len(positions)-shownPositions))
	}
	status.Position = strings.Join(positions, " ")
	if len(c.assigned) == 0 {
		status.Activity = "waiting for the group to assign partitions"
	} else if err == nil && ends.Error() == nil {
		status.Lag = &lag
	}
	return status
}

func (c *conn) Close() error {
	c.stop()
	c.watcher.Wait()
	defer c.plain.Close()
	if c.schemas != nil {
		c.schemas.Close()
	}
	member, _ := c.member.GroupMetadata()
	if c.member.CloseAllowingRebalance(); member == "" {
		return nil
	}
	return c.leave(member)
}

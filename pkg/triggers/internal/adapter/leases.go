package adapter

import (
	"context"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/pkg/triggers"
)

const (
	// parallelCalls bounds the requests that acknowledge or extend one batch.
	parallelCalls  = 32
	releaseTimeout = 3 * time.Second
)

// Queue is a broker that hides a message for a lease once it is pulled, and sends it again unless it is acknowledged by then.
type Queue interface {
	// Pull may return nothing, after a wait.
	Pull(ctx context.Context) ([]triggers.Record, error)
	// Extend starts a new lease for the records. A lease of 0 gives them back.
	Extend(ctx context.Context, records []triggers.Record, lease time.Duration) error
	Acknowledge(ctx context.Context, records []triggers.Record) error
}

// Leases is most of a triggers.Conn for a queue. It pulls ahead, and extends each lease until the acknowledgement.
type Leases struct {
	Feed
	Queue    Queue
	Duration time.Duration
	// Pulls is the most that are under way at once. A quiet queue has one.
	Pulls int
	// PerCall is the most records that the queue extends or acknowledges at a time.
	PerCall int

	stop    context.CancelFunc
	workers sync.WaitGroup
	warning atomic.Pointer[[]string]
}

// Start pulls until Close.
func (l *Leases) Start() {
	ctx, stop := context.WithCancel(context.Background())
	l.stop = stop
	busy := make(chan struct{})
	l.workers.Go(func() { l.extend(ctx) })
	l.workers.Go(func() {
		for l.pullUntilEmpty(ctx, busy) {
		}
	})
	for range l.Pulls - 1 {
		l.workers.Go(func() {
			for alive := true; alive; {
				select {
				case <-busy:
					alive = l.pullUntilEmpty(ctx, busy)
				case <-ctx.Done():
					return
				}
			}
		})
	}
}

// pullUntilEmpty wakes another puller each time that it finds several records. It is false once the connection has ended.
func (l *Leases) pullUntilEmpty(ctx context.Context, busy chan<- struct{}) bool {
	for l.AwaitRoom(ctx) {
		records, err := l.Queue.Pull(ctx)
		if err != nil {
			l.Fail(err)
			return false
		}
		if len(records) == 0 {
			return true
		}
		if l.Put(records...); len(records) > 1 {
			select {
			case busy <- struct{}{}:
			default:
			}
		}
	}
	return false
}

// extend renews the records that were already here at its last turn, so that a fast stream costs no such calls.
func (l *Leases) extend(ctx context.Context) {
	turns := time.NewTicker(l.Duration / 4)
	defer turns.Stop()
	for total := 0; ; {
		select {
		case <-turns.C:
		case <-ctx.Done():
			return
		}
		var old []triggers.Record
		if old, total = l.unsettled(total); len(old) == 0 {
			continue
		}
		// A failure costs only a repeat, which the pump recognises.
		var warnings []string
		if err := l.extendBy(ctx, old, l.Duration); err != nil {
			warnings = []string{"waiting messages may be sent again, because their deadline was not extended: " + err.Error()}
		}
		l.warning.Store(&warnings)
	}
}

func (l *Leases) extendBy(ctx context.Context, records []triggers.Record, lease time.Duration) error {
	return l.inChunks(records, func(some []triggers.Record) error { return l.Queue.Extend(ctx, some, lease) })
}

// inChunks drops all but the last copy of each message, since only the newest receipt is sure to be honoured.
func (l *Leases) inChunks(records []triggers.Record, call func([]triggers.Record) error) error {
	places := make(map[string]int, len(records))
	var newest []triggers.Record
	for _, r := range records {
		if place, repeated := places[r.ID]; repeated {
			newest[place] = r
		} else {
			places[r.ID], newest = len(newest), append(newest, r)
		}
	}
	var calls errgroup.Group
	calls.SetLimit(parallelCalls)
	for some := range slices.Chunk(newest, l.PerCall) {
		calls.Go(func() error { return call(some) })
	}
	return calls.Wait()
}

// Ack implements triggers.Conn.
func (l *Leases) Ack(ctx context.Context, records []triggers.Record) error {
	err := l.inChunks(records, func(some []triggers.Record) error { return l.Queue.Acknowledge(ctx, some) })
	if err == nil {
		l.Settle()
	}
	return err
}

// Status implements triggers.Conn.
func (l *Leases) Status(context.Context) (status triggers.Status) {
	if warnings := l.warning.Load(); warnings != nil {
		status.Warnings = *warnings
	}
	return status
}

// Close implements triggers.Conn. What it fails to give back returns at the end of its lease.
func (l *Leases) Close() error {
	l.stop()
	l.workers.Wait()
	ctx, cancel := context.WithTimeout(context.Background(), releaseTimeout)
	defer cancel()
	records, _ := l.unsettled(math.MaxInt)
	return l.extendBy(ctx, records, 0)
}

package adapter

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/millrace/millrace/pkg/triggers"
)

const (
	// A feed has room while it is under both of these.
	aheadRecords = 5_000
	aheadBytes   = 16 << 20
	// overflowBytes is how much may wait of the records that a broker sends unasked. Each also counts for recordCost.
	overflowBytes = 128 << 20
	recordCost    = 512
	// smallestWindow is the fewest unacknowledged records at which a broker is likely to stop sending.
	smallestWindow = 10
)

// Feed holds records from when a library's goroutines get them until they are acknowledged.
type Feed struct {
	// Window is how many unacknowledged records the broker allows, if that is known.
	Window int
	// IdleAfter, if set, is the silence after which a broker with an unknown window is taken to have reached it.
	IdleAfter time.Duration

	mu sync.Mutex
	// held have been received, and waiting have not.
	held, waiting []triggers.Record
	waitingBytes  int
	settled       int
	dropped       int
	gaps          []string
	err           error
	changed       chan struct{}
}

// next returns a channel that is closed at the next change. It needs the lock, as does notify.
func (f *Feed) next() <-chan struct{} {
	if f.changed == nil {
		f.changed = make(chan struct{})
	}
	return f.changed
}

func (f *Feed) notify() {
	if f.changed != nil {
		close(f.changed)
		f.changed = nil
	}
}

// Put adds records without waiting. The caller bounds them, by AwaitRoom or by the broker's window.
func (f *Feed) Put(records ...triggers.Record) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, r := range records {
		f.waiting, f.waitingBytes = append(f.waiting, r), f.waitingBytes+len(r.Payload)
	}
	f.notify()
}

// Offer is Put for a broker that cannot be slowed down. It drops the record, and reports that, if too much waits.
func (f *Feed) Offer(record triggers.Record) {
	f.mu.Lock()
	overflows := f.waitingBytes+recordCost*len(f.waiting) >= overflowBytes
	if overflows {
		f.dropped++
	}
	f.mu.Unlock()
	if !overflows {
		f.Put(record)
	}
}

// Gap reports records that are gone.
func (f *Feed) Gap(text string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.gaps = append(f.gaps, text)
	f.notify()
}

// Fail ends the feed. Receive returns the first such error, beside the records that still wait.
func (f *Feed) Fail(err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.err == nil {
		f.err = err
	}
	f.notify()
}

// AwaitRoom waits until little is left to receive. It is false if the context ends first.
func (f *Feed) AwaitRoom(ctx context.Context) bool {
	for ctx.Err() == nil {
		f.mu.Lock()
		if len(f.waiting) < aheadRecords && f.waitingBytes < aheadBytes {
			f.mu.Unlock()
			return true
		}
		changed := f.next()
		f.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
	return false
}

// Receive implements triggers.Conn.
func (f *Feed) Receive(ctx context.Context) (triggers.Poll, error) {
	var idle <-chan time.Time
	for {
		f.mu.Lock()
		if len(f.waiting)+len(f.gaps) > 0 || f.err != nil {
			defer f.mu.Unlock()
			return f.take(), f.err
		}
		if idle == nil && f.IdleAfter > 0 && len(f.held) >= smallestWindow {
			idle = time.After(f.IdleAfter)
		}
		changed := f.next()
		f.mu.Unlock()
		select {
		case <-changed:
		case <-idle:
			return triggers.Poll{Full: true}, nil
		case <-ctx.Done():
			return triggers.Poll{}, ctx.Err()
		}
	}
}

func (f *Feed) take() triggers.Poll {
	if f.dropped > 0 {
		f.gaps = append(f.gaps, fmt.Sprintf("%d messages were dropped, because they came faster than they were loaded and the broker does not keep them", f.dropped))
	}
	f.held = append(f.held, f.waiting...)
	poll := triggers.Poll{Records: f.waiting, Gaps: f.gaps, Full: f.Window > 0 && len(f.held) >= f.Window}
	f.waiting, f.waitingBytes, f.gaps, f.dropped = nil, 0, nil, 0
	f.notify()
	return poll
}

// Status implements triggers.Conn, for a broker that tells nothing.
func (*Feed) Status(context.Context) triggers.Status { return triggers.Status{} }

// Settle forgets the records that have been received. Ack calls it.
func (f *Feed) Settle() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.settled, f.held = f.settled+len(f.held), nil
}

// unsettled returns what is not yet acknowledged of the first so many records, and how many there have been in all.
func (f *Feed) unsettled(first int) (records []triggers.Record, total int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	records = slices.Concat(f.held, f.waiting)
	return records[:min(len(records), max(0, first-f.settled))], f.settled + len(records)
}

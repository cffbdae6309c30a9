package adapter

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millrace/millrace/pkg/triggers"
)

func TestAFeedDropsOnlyWhatItCannotSlowDownAndSaysHowMany(t *testing.T) {
	var f Feed
	large := triggers.Record{Payload: make([]byte, overflowBytes/2)}
	for range 5 {
		f.Offer(large)
	}
	f.Put(large)
	f.Fail(io.EOF)
	poll, err := f.Receive(t.Context())
	if len(poll.Records) != 3 || len(poll.Gaps) != 1 || !strings.HasPrefix(poll.Gaps[0], "3 messages were dropped") || !errors.Is(err, io.EOF) {
		t.Errorf("%d records, the gaps %q and the error %v", len(poll.Records), poll.Gaps, err)
	}
}

// lender has some records for its first pull, or endless ones, and notes the other calls.
type lender struct {
	mu      sync.Mutex
	records []triggers.Record
	endless bool
	calls   []string
}

func (l *lender) Pull(ctx context.Context) ([]triggers.Record, error) {
	l.mu.Lock()
	records := l.records
	if !l.endless {
		l.records = nil
	}
	l.mu.Unlock()
	if records == nil {
		<-ctx.Done()
	}
	return records, ctx.Err()
}

func (l *lender) Extend(_ context.Context, records []triggers.Record, lease time.Duration) error {
	return l.note(lease.String(), records)
}

func (l *lender) Acknowledge(_ context.Context, records []triggers.Record) error {
	return l.note("ack", records)
}

func (l *lender) note(call string, records []triggers.Record) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, r := range records {
		call += fmt.Sprint(" ", r.Handle)
	}
	l.calls = append(l.calls, call)
	return nil
}

func (l *lender) expect(t *testing.T, want ...string) {
	t.Helper()
	synctest.Wait()
	if slices.Sort(l.calls); !slices.Equal(l.calls, want) {
		t.Errorf("the calls are %q, want %q", l.calls, want)
	}
	l.calls = nil
}

func TestLeasesAreExtendedAndAcknowledgedByTheirNewestReceipts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		broker := &lender{records: []triggers.Record{{ID: "a", Handle: "stale"}, {ID: "b", Handle: "b"}, {ID: "a", Handle: "a"}, {ID: "c", Handle: "c"}}}
		l := &Leases{Queue: broker, Duration: 4 * time.Second, Pulls: 2, PerCall: 2}
		l.Start()
		poll, _ := l.Receive(t.Context())
		time.Sleep(time.Second)
		broker.expect(t)
		time.Sleep(time.Second)
		broker.expect(t, "4s a b", "4s c")

		l.Put(triggers.Record{ID: "d", Handle: "d"})
		if err := errors.Join(l.Ack(t.Context(), poll.Records), l.Close()); err != nil {
			t.Fatal(err)
		}
		broker.expect(t, "0s d", "ack a b", "ack c")
	})
}

func TestLeasesStopPullingWhileNothingIsReceived(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := &Leases{Queue: &lender{records: make([]triggers.Record, 100), endless: true}, Duration: time.Minute, Pulls: 4, PerCall: 10}
		l.Start()
		defer l.Close()
		for range 2 {
			synctest.Wait()
			if poll, _ := l.Receive(t.Context()); len(poll.Records) < aheadRecords || len(poll.Records) >= aheadRecords+400 {
				t.Errorf("%d records were pulled ahead", len(poll.Records))
			}
		}
	})
}

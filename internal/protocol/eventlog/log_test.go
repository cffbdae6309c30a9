package eventlog_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/protocol/eventlog"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/streams"
	"github.com/millrace/millrace/internal/testenv"
)

type bodies map[string][]byte

func (b bodies) Put(_ context.Context, body []byte) (string, error) {
	name := fmt.Sprint(len(b))
	b[name] = body
	return name, nil
}

func (b bodies) Get(_ context.Context, name string) ([]byte, error) { return b[name], nil }

func TestTheLogRefusesADeposedWriterAndHoldsLargeRecords(t *testing.T) {
	t.Parallel()
	ctx, js, kept := t.Context(), testenv.JetStream(t), bodies{}
	first, second := testenv.Must(eventlog.Open(ctx, js, "w", kept)), testenv.Must(eventlog.Open(ctx, js, "w", kept))
	if other := testenv.Must(eventlog.Open(ctx, js, "other", kept)); first.ID() != second.ID() || first.ID() == other.ID() {
		t.Error("a log's id must be its own, and last")
	}
	state := json.RawMessage(`"` + strings.Repeat("x", 5<<20) + `"`)
	large := events.Record{Events: []events.Event{{StateSet: &events.StateSet{Value: state}}}}
	testenv.Check(t, errors.Join(first.Append(ctx, events.Record{}, 0), second.Append(ctx, large, 1)))
	if err := first.Append(ctx, events.Record{}, 1); !errors.Is(err, eventlog.ErrFenced) {
		t.Errorf("a stale append gave %v", err)
	}
	testenv.Check(t, errors.Join(first.Trim(ctx, 0), first.Trim(ctx, 2)))
	if _, err := first.Read(ctx, 1); !errors.Is(err, eventlog.ErrTrimmed) {
		t.Errorf("a trimmed record gave %v", err)
	}
	if got := testenv.Must(first.Read(ctx, 2)); string(got.Events[0].StateSet.Value) != string(state) || testenv.Must(first.Last(ctx)) != 2 {
		t.Error("the large record did not come back whole")
	}
	testenv.Must(js.Publish(ctx, streams.Subject("w", "log"), []byte(`{"format": 99, "events": "of another shape"}`)))
	if _, err := first.Read(ctx, 3); err == nil || !strings.Contains(err.Error(), "upgrade") {
		t.Errorf("a newer format gave %v", err)
	}
}

func TestAFullLogGrowsAsFarAsItsAccountAllowsAndDropsNothing(t *testing.T) {
	ctx, js := t.Context(), testenv.StrictJetStream(t, "1MB")
	log := testenv.Must(eventlog.Open(ctx, js, "w", nil))
	record := events.Record{Events: []events.Event{{Called: &events.Called{Script: strings.Repeat("a", 20<<10)}}}}
	var last uint64
	err := log.Append(ctx, record, last)
	for ; err == nil && last < 100; err = log.Append(ctx, record, last) {
		last++
	}
	// Six records fit at first.
	if last < 24 || last == 100 {
		t.Errorf("the log took %d records, and then said %v", last, err)
	}
	if testenv.Must(log.Last(ctx)) != last || len(testenv.Must(log.Read(ctx, 1)).Events) != 1 {
		t.Errorf("the log does not hold its %d records", last)
	}
}

package triggers

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"
)

func TestASpanCoversEachOfItsMessagesInAFewIntervals(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var span Span
		steps := rapid.SliceOf(rapid.SliceOf(rapid.Int64Range(1, 500))).Draw(t, "times")
		for _, times := range steps {
			records := make([]Record, len(times))
			for i, sent := range times {
				records[i].ID = "m"
				records[i].SentAt(time.Unix(sent, 0), time.Hour)
			}
			span = span.with(SpanOf(records...))
		}
		for _, sent := range slices.Concat(steps...) {
			if !span.Overlaps(Interval{sent, sent}) || len(span.Sent) > spanIntervals {
				t.Fatalf("%v is no span for %d", span.Sent, sent)
			}
		}
	})
}

// archivingWorld has one message in its archive.
type archivingWorld struct {
	*world
	archived Record
}

func (w archivingWorld) Repeats(context.Context, []Message) (map[MessageDigest]bool, error) {
	if w.fail("search") {
		return nil, errCut
	}
	return map[MessageDigest]bool{MessageDigest(w.archived.Digest()): true}, nil
}

func TestAPumpAcknowledgesNothingUntilItHasAskedTheArchive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		old, fresh := Record{ID: "1", Payload: []byte("old")}, Record{ID: "2", Payload: []byte("new")}
		old.SentAt(time.Now().Add(-time.Minute), time.Hour)
		fresh.SentAt(time.Now(), time.Hour)
		w := archivingWorld{newWorld(old, fresh), old}
		for _, failing := range []string{"search", ""} {
			w.fail = func(point string) bool { return point == failing }
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			_ = Pump{Broker: w, Limits: Limits{MaxRecords: 2, MaxWait: time.Second}}.Run(ctx, w.progress, w)
			cancel()
		}
		if w.expectStory(t, "hand off [1] at 0s, ack 2 at 0s"); !slices.Equal(w.loaded(), []string{"new"}) || !w.steps[0].Span.Overlaps(fresh.Sent) {
			t.Errorf("%v were loaded, in the steps %+v", w.loaded(), w.steps)
		}
	})
}

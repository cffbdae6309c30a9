package triggers

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

type sourceFunc func(ctx context.Context, from Progress) error

func (f sourceFunc) Run(ctx context.Context, from Progress, _ Sink) error { return f(ctx, from) }

func TestKeepWaitsLongerAfterEachFailureUntilAConnectionLasts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, stop := context.WithCancel(t.Context())
		w, ended, reported := newWorld(), time.Now(), 0
		var waits []time.Duration
		Keep(ctx, sourceFunc(func(_ context.Context, from Progress) error {
			if from.Sequence != uint64(len(waits)) {
				t.Errorf("connection %d starts from step %d", len(waits), from.Sequence)
			}
			w.progress.Sequence++
			switch waits = append(waits, time.Since(ended)); len(waits) {
			case 12:
				time.Sleep(time.Minute)
			case 13:
				stop()
			}
			ended = time.Now()
			return errCut
		}), w, func(error) { reported++ })

		if reported != 12 {
			t.Errorf("%d failures were reported; being stopped is none", reported)
		}
		for i, milliseconds := range []time.Duration{0, 100, 200, 400, 800, 1600, 3200, 6400, 12800, 15000, 15000, 15000, 100} {
			if longest := milliseconds * time.Millisecond; waits[i] < longest/2 || waits[i] > longest {
				t.Errorf("wait %d is %s, want half to all of %s", i, waits[i], longest)
			}
		}
	})
}

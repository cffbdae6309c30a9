package triggers

import (
	"context"
	"math/rand/v2"
	"time"

	smithytime "github.com/aws/smithy-go/time"
)

const (
	firstBackoff   = 100 * time.Millisecond
	longestBackoff = 15 * time.Second
)

// Keep runs a source until the context ends. It tells failed of each error, and connects again after a wait that doubles.
func Keep(ctx context.Context, source Source, sink Sink, failed func(error)) {
	for backoff := firstBackoff; ctx.Err() == nil; backoff = min(2*backoff, longestBackoff) {
		began := time.Now()
		progress, err := sink.Progress(ctx)
		if err == nil {
			err = source.Run(ctx, progress, sink)
		}
		if ctx.Err() != nil {
			return
		}
		if err != nil {
			failed(err)
		}
		if time.Since(began) > 2*longestBackoff {
			backoff = firstBackoff
		}
		_ = smithytime.SleepWithContext(ctx, backoff/2+rand.N(backoff/2)) //nolint:gosec // Jitter needs no secrecy.
	}
}

package engine

import (
	"context"
	"time"

	"github.com/millrace/millrace/pkg/diagnostic"
)

const (
	// resultRoom is for the copies of the largest result, beyond the engine's own limit.
	resultRoom = 6 * maxResultBytes
	watchEvery = 50 * time.Millisecond
)

func resultTooLarge() error {
	return diagnostic.ScriptError.Errorf("the result is too large: the limit is %d rows and %d MiB", maxResultRows, maxResultBytes>>20).
		WithFix("add a LIMIT or aggregate the rows, or write them to a table or with COPY to a file")
}

// collectWithin stops a query of wide rows, which DuckDB gathers outside its memory limit before any can be measured.
func (c *collector) collectWithin(ctx context.Context, s *session, q query) error {
	if !q.isSelect {
		return c.collect(ctx, s.conn, q)
	}
	watched, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	go func() {
		for ticks := time.Tick(watchEvery); ; {
			select {
			case <-watched.Done():
				return
			case <-ticks:
				if residentMemory() > s.Limits.Memory+resultRoom {
					stop(resultTooLarge())
				}
			}
		}
	}()
	err := c.collect(watched, s.conn, q)
	if err != nil && watched.Err() != nil && ctx.Err() == nil {
		return context.Cause(watched)
	}
	return err
}

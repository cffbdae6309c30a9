package results

import (
	"context"
	"database/sql"
	"time"

	"github.com/millrace/millrace/internal/engine/instance"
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

// Collect runs a statement and keeps its rows. It stops a query whose result outgrows the engine's memory,
// since DuckDB gathers the rows outside its own limit before any can be measured.
func (c *Collector) Collect(ctx context.Context, conn *sql.Conn, q Query, memoryLimit int64) error {
	if !q.IsSelect {
		return c.collect(ctx, conn, q)
	}
	watched, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	go func() {
		for ticks := time.Tick(watchEvery); ; {
			select {
			case <-watched.Done():
				return
			case <-ticks:
				if instance.ResidentMemory() > memoryLimit+resultRoom {
					stop(resultTooLarge())
				}
			}
		}
	}()
	err := c.collect(watched, conn, q)
	if err != nil && watched.Err() != nil && ctx.Err() == nil {
		return context.Cause(watched)
	}
	return err
}

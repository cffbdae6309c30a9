package session

import (
	"context"
	"fmt"
	"os"
	"slices"

	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/engine/batches"
	"github.com/millrace/millrace/internal/engine/instance"
	"github.com/millrace/millrace/internal/sql/duckerr"
)

// manyChanges is the size of stored changes from which a write spills to disk. Only one transaction, or a copy, is ever larger.
const manyChanges = 64 << 20

func loadsManyChanges(r engine.Request) bool {
	if r.Managed == nil || r.Events == nil || !r.Events.Changes || len(r.Events.Batches) != 1 {
		return false
	}
	var size int64
	for _, file := range r.Events.Batches[0].Files {
		// DuckDB says what is wrong with a file that cannot be read.
		if info, err := os.Stat(file); err == nil {
			size += info.Size()
		}
	}
	return size > manyChanges
}

// runWithLowMemory keeps the engine's memory from growing with the source's transactions, by giving the write as little as one
// thread needs. Rows that are too wide for that get twice as much at each try, since a managed write is safe to repeat.
func runWithLowMemory(ctx context.Context, duck *instance.Instance, request engine.Request, announce func([]engine.Commit)) (engine.Result, error) {
	limit := func(memory int64, threads int) error {
		return duck.DiscardOnError(duck.Exec(fmt.Sprintf("SET threads = %d", threads), fmt.Sprintf("SET memory_limit = '%dB'", memory)))
	}
	for memory := int64(instance.ThreadMemory); memory < duck.Limits.Memory; memory *= 2 {
		if err := limit(memory, 1); err != nil {
			return engine.Result{}, err
		}
		try := request
		try.Events = &batches.Events{Changes: true, Batches: slices.Clone(request.Events.Batches)}
		result, err := runSession(ctx, duck, try, announce)
		if limit(duck.Limits.Memory, duck.Limits.Threads) != nil || err == nil || !duckerr.OutOfMemory.In(err.Error()) {
			return result, err
		}
	}
	return runSession(ctx, duck, request, announce)
}

package engine

import (
	"context"
	"fmt"
	"slices"
	"strings"
)

const (
	// manyChanges is the size of stored changes from which a write spills to disk. Only one transaction, or a copy, is ever larger.
	manyChanges = 64 << 20
	// changesMemory is what DuckDB may use for such a write.
	changesMemory  = 128 << 20
	changesThreads = 2
)

func (r Request) loadsManyChanges() bool {
	if r.Managed == nil || r.Events == nil || r.Events.Kind != postgresKind || len(r.Events.Batches) != 1 {
		return false
	}
	var size int64
	for _, file := range r.Events.Batches[0].Files {
		size += sizeOf(file)
	}
	return size > manyChanges
}

// runFrugally keeps the engine's memory from growing with the source's transactions.
// Rows that are too wide for that get the engine's whole share, since a managed write is safe to repeat.
func (duck *instance) runFrugally(ctx context.Context, request Request) (Result, error) {
	limit := func(memory int64, threads int) error {
		return duck.exec(fmt.Sprintf("SET threads = %d", threads), fmt.Sprintf("SET memory_limit = '%dB'", memory))
	}
	if err := limit(changesMemory, min(duck.Limits.Threads, changesThreads)); err != nil {
		return Result{}, duck.orSpent(err)
	}
	first := request
	first.Events = &Events{Kind: postgresKind, Batches: slices.Clone(request.Events.Batches)}
	result, err := duck.runSession(ctx, first)
	if duck.orSpent(limit(duck.Limits.Memory, duck.Limits.Threads)) == nil && err != nil && isOutOfMemory(err) {
		return duck.runSession(ctx, request)
	}
	return result, err
}

func isOutOfMemory(err error) bool {
	return strings.Contains(strings.ToLower(err.Error()), "out of memory")
}

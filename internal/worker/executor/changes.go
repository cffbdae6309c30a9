package executor

import (
	"fmt"
	"iter"
	"maps"
	"os"
	"time"

	"github.com/jackc/pglogrepl"

	"github.com/millrace/millrace/internal/cdc/postgres"
)

// changesOf reads a batch of a Postgres trigger.
func changesOf(b batch) iter.Seq2[event, error] {
	return func(yield func(event, error) bool) {
		for _, path := range b.files {
			if !yieldChanges(path, yield) {
				return
			}
		}
	}
}

func yieldChanges(path string, yield func(event, error) bool) bool {
	file, err := os.Open(path)
	if err != nil {
		yield(event{}, err)
		return false
	}
	defer file.Close()
	for change, err := range postgres.ReadChanges(file) {
		if !yield(changeEvent(change), err) || err != nil {
			return false
		}
	}
	return true
}

func changeEvent(c postgres.Change) event {
	args := map[string]any{"transaction_type": c.Op, "schema_name": c.Schema, "table_name": c.Table, "row": c.Row, "old_row": c.Old}
	row := map[string]any{
		"_op": c.Op, "_lsn": c.LSN, "_committed_at": c.CommittedAt.Format(time.RFC3339Nano), "_ordinal": c.Ordinal,
		"_unchanged": c.Unchanged, "_table": c.Schema + "." + c.Table,
	}
	maps.Copy(row, c.Row)
	return event{
		name: fmt.Sprintf("%s.%s %s, change %d of the commit at %s", c.Schema, c.Table, c.Op, c.Ordinal, pglogrepl.LSN(c.LSN)),
		args: args, payload: args, extras: map[string]any{}, row: row, position: c.Position(),
	}
}

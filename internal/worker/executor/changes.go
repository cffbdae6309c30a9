package executor

import (
	"fmt"
	"maps"
	"time"

	"github.com/millrace/millrace/internal/cdc"
)

// changeEvent gives a CDC change the arguments that Windmill passes, and its row of trigger_events.
func changeEvent(adapter cdc.Adapter, c cdc.Change) event {
	args := map[string]any{"transaction_type": c.Op, "schema_name": c.Schema, "table_name": c.Table, "row": c.Row, "old_row": c.Old}
	row := map[string]any{
		"_op": c.Op, "_lsn": c.LSN, "_committed_at": c.CommittedAt.Format(time.RFC3339Nano), "_ordinal": c.Ordinal,
		"_unchanged": c.Unchanged, "_table": c.Schema + "." + c.Table,
	}
	maps.Copy(row, c.Row)
	return event{
		name: fmt.Sprintf("%s.%s %s, change %d of the commit at %s", c.Schema, c.Table, c.Op, c.Ordinal, adapter.FormatLSN(c.LSN)),
		args: args, payload: args, extras: map[string]any{}, row: row, position: c.Position(),
	}
}

package executor

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/triggers"
)

// quarantine gives a write its limit. Where the script is called for each record, that holds for the batch.
func (a *attempt) quarantine(limit assets.Quarantine) engine.Quarantine {
	if !limit.IsSet() {
		return engine.Quarantine{}
	}
	q := engine.Quarantine{Limit: limit, Secrets: a.mask.Secrets()}
	if a.calls != nil && a.calls.record != nil && a.Call == nil {
		q.Record, q.Records, q.Earlier = recordSource(*a.calls.record), a.calls.batch.Records, a.outcome.Rows.Quarantined
	}
	return q
}

// recordSource is the SQL of a struct with the columns that a quarantine table has for a record.
func recordSource(record triggers.Record) string {
	row := rowOf(record)
	if row.Payload == nil && row.Bytes != nil {
		row.Payload = new(keyText(row.Bytes))
	}
	values, _ := json.Marshal(map[string]any{ // They are text and numbers.
		"text": row.Payload, "source": row.Source, "partition": row.Partition, "offset": row.Offset, "id": row.ID, "key": row.Key, "headers": row.Headers,
	})
	return fmt.Sprintf(`CAST(CAST(%s AS JSON) AS STRUCT(text VARCHAR, source VARCHAR, "partition" INTEGER, "offset" BIGINT, id VARCHAR, "key" VARCHAR, headers MAP(VARCHAR, VARCHAR)))`,
		sqltext.QuoteString(string(values)))
}

// reportQuarantine gives the run's notes on its bad rows.
func (a *attempt) reportQuarantine(result engine.Result) (notes []string) {
	last := result.Write.Quarantine
	if last.Snapshot != 0 && !slices.Contains(result.Commits, last) {
		a.outcome.Unchanged = append(slices.DeleteFunc(a.outcome.Unchanged, func(o events.Output) bool { return o.Asset == last.Table }),
			events.Output{Asset: last.Table, Snapshot: last.Snapshot})
	}
	if count := a.outcome.Rows.Quarantined; count > 0 {
		notes = append(notes, fmt.Sprintf("bad rows in %s: %d", last.Table, count))
	}
	if open := result.Write.KeptOpen; open > 0 {
		notes = append(notes, fmt.Sprintf("keys that stay open, since a bad row may have them: %d", open))
	}
	return notes
}

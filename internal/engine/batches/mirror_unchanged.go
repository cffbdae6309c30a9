package batches

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// tracedTable says of each step which earlier one last had the value of column i, as sent<i>.
// If none did, the mirror has it, under the key with which the row first appears: first<i>.
const tracedTable = "temp.main._millrace_traced"

// traceUnchanged finds the values that updates left out, such as Postgres's TOAST values, and gives the positions of their columns.
//
// A span is the run of steps that a row has under one key, and its number is that of its first step. A change of
// key ends one span and starts the next in the following step, so each row's spans can be chained to its first.
func (r reduction) traceUnchanged(ctx context.Context) (omitted []int, err error) {
	table := r.table()
	var sent []string
	for i, c := range table.Columns {
		if slices.Contains(r.Unchanged, c.Name) {
			omitted = append(omitted, i)
			sent = append(sent, fmt.Sprintf("max(step) FILTER (step %% 2 = 0 AND list_contains(unchanged, %s) IS NOT true) OVER so_far AS sent%d", sqltext.QuoteString(c.Name), i))
		}
	}
	if len(omitted) == 0 {
		return nil, nil
	}
	if err := r.exec(ctx, `CREATE TEMP TABLE %[1]s AS
		WITH RECURSIVE spans AS MATERIALIZED (
			SELECT *, coalesce(max(step) FILTER (arrives) OVER under_key, min(step) OVER under_key) AS span FROM (%[2]s)
			WINDOW under_key AS (PARTITION BY %[3]s ORDER BY step)),
		moves AS MATERIALIZED (SELECT span AS left_span, step + 1 AS next_span FROM spans WHERE step %% 2 = 1),
		chains AS (
			SELECT next_span AS span, left_span AS first_span FROM moves WHERE left_span NOT IN (SELECT next_span FROM moves)
			UNION ALL SELECT next_span, first_span FROM chains JOIN moves ON left_span = span)
		FROM (
			SELECT step, %[4]s, %[5]s FROM spans LEFT JOIN chains USING (span)
			WINDOW so_far AS (PARTITION BY coalesce(first_span, span) ORDER BY step))
		SEMI JOIN %[6]s USING (step)`,
		tracedTable, r.steps(), r.eachKey("k%d"), strings.Join(sent, ", "), r.eachKey("first_value(k%d) OVER so_far AS first%d"), lastTable); err != nil {
		return nil, err
	}
	for _, i := range omitted {
		if err := r.checkComputable(ctx, i); err != nil {
			return nil, err
		}
	}
	return omitted, nil
}

// checkComputable catches what the check at the start cannot: a short value that a very wide row has pushed out, or an identity that has changed since.
func (r reduction) checkComputable(ctx context.Context, column int) error {
	table := r.table()
	name, lacking := table.Columns[column].Name, false
	if !r.query.Computes(name) {
		return nil
	}
	err := r.conn.QueryRowContext(ctx, fmt.Sprintf("SELECT EXISTS (FROM %s WHERE step %% 2 = 0 AND sent%d IS NULL)", tracedTable, column)).Scan(&lacking)
	if err != nil || !lacking {
		return err
	}
	return diagnostic.ScriptError.Errorf("the query computes from %s.%s, and an update came without that value", table, name).
		WithFixf("compute it in a second node that reads the table; until then, %s gets past this update", diagnostic.Resync.Action()).WithoutRetry()
}

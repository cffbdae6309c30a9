package session

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// tracedTable says of each step which earlier one last had the value of column i, as sent<i>.
// If none did, the mirror has it, under the key with which the row was first touched: first<i>.
const tracedTable = "temp.main._millrace_traced"

// traceUnchanged finds the large values that updates left out, and gives the positions of their columns.
//
// A stay is a row's time under one key, and is named by its first step. A change of key ends one
// stay and starts the next in the following step, so each row's stays can be chained to its first.
func (r reduction) traceUnchanged(ctx context.Context) (large []int, err error) {
	table := r.table()
	var sent []string
	for i, c := range table.Columns {
		if slices.Contains(r.Unchanged, c.Name) {
			large = append(large, i)
			sent = append(sent, fmt.Sprintf("max(step) FILTER (step %% 2 = 0 AND list_contains(unchanged, %s) IS NOT true) OVER so_far AS sent%d", sqltext.QuoteString(c.Name), i))
		}
	}
	if len(large) == 0 {
		return nil, nil
	}
	if err := r.exec(ctx, `CREATE TEMP TABLE %[1]s AS
		WITH RECURSIVE stays AS MATERIALIZED (
			SELECT *, coalesce(max(step) FILTER (arrives) OVER under_key, min(step) OVER under_key) AS stay FROM (%[2]s)
			WINDOW under_key AS (PARTITION BY %[3]s ORDER BY step)),
		moves AS MATERIALIZED (SELECT stay AS left_stay, step + 1 AS next_stay FROM stays WHERE step %% 2 = 1),
		chains AS (
			SELECT next_stay AS stay, left_stay AS first_stay FROM moves WHERE left_stay NOT IN (SELECT next_stay FROM moves)
			UNION ALL SELECT next_stay, first_stay FROM chains JOIN moves ON left_stay = stay)
		FROM (
			SELECT step, %[4]s, %[5]s FROM stays LEFT JOIN chains USING (stay)
			WINDOW so_far AS (PARTITION BY coalesce(first_stay, stay) ORDER BY step))
		SEMI JOIN %[6]s USING (step)`,
		tracedTable, r.touches(), r.eachKey("k%d"), strings.Join(sent, ", "), r.eachKey("first_value(k%d) OVER so_far AS first%d"), lastTable); err != nil {
		return nil, err
	}
	for _, i := range large {
		if err := r.checkComputable(ctx, i); err != nil {
			return nil, err
		}
	}
	return large, nil
}

// checkComputable catches what the check at the start cannot: a short value that a very wide row has pushed out, or an identity that has changed since.
func (r reduction) checkComputable(ctx context.Context, column int) error {
	table := r.table()
	name, lacking := table.Columns[column].Name, false
	if !r.query.Computes(name) {
		return nil
	}
	err := r.session.conn.QueryRowContext(ctx, fmt.Sprintf("SELECT EXISTS (FROM %s WHERE step %% 2 = 0 AND sent%d IS NULL)", tracedTable, column)).Scan(&lacking)
	if err != nil || !lacking {
		return err
	}
	return diagnostic.ScriptError.Errorf("the query computes from %s.%s, and an update came without that value", table, name).
		WithFixf("compute it in a second node that reads the table; until then, %s gets past this update", diagnostic.Resync.Action()).WithoutRetry()
}

package catalog

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/millrace/millrace/pkg/triggers"
)

const (
	// mergeStep is about how many rows one transaction merges.
	mergeStep = 10_000
	// A merged range takes no more once it has mergedIntervals, and one whose gaps are as long as mergedGaps is left alone.
	mergedIntervals = 500
	mergedGaps      = 1000
)

var errRowsChanged = errors.New("the rows changed while they were merged")

// MergePositions joins the ranges whose snapshots have expired, since no restore can return to a point
// between them. It deletes those of tables that no snapshot has.
func (c *Catalog) MergePositions(ctx context.Context) error {
	old := fmt.Sprintf("snapshot_id <= (SELECT min(snapshot_id) FROM %s)", c.qualify("ducklake_snapshot"))
	histories, err := c.query(ctx, fmt.Sprintf(`SELECT table_id, history, max(snapshot_id) AS newest, CASE WHEN table_id IN (SELECT table_id FROM %[1]s) THEN 1 END AS kept
		FROM %[2]s WHERE %[3]s GROUP BY table_id, history HAVING count(*) > 1 OR table_id NOT IN (SELECT table_id FROM %[1]s)`, c.qualify("ducklake_table"), c.qualify("millrace_positions"), old))
	for i := 0; err == nil && i < len(histories); i++ {
		h := histories[i]
		ours := fmt.Sprintf("table_id = %s AND history = %s AND snapshot_id <= %s", h[0], Literal(h[1]), h[2])
		if h[3] == "" {
			err = c.change(ctx, fmt.Sprintf("DELETE FROM %s WHERE %s", c.writable("millrace_positions"), ours))
			continue
		}
		for after, more := int64(-1), true; more && err == nil; {
			after, more, err = c.mergeSome(ctx, h[0], ours, after)
		}
	}
	if err != nil {
		return fmt.Errorf("merge the positions that tables have taken: %w", err)
	}
	return nil
}

// mergeSome merges the next rows that end after an offset, and gives the last offset that it reached.
func (c *Catalog) mergeSome(ctx context.Context, tableID, ours string, after int64) (reached int64, more bool, err error) {
	unlock, err := c.LockWriters(ctx, Retries{})
	if err != nil {
		return 0, false, err
	}
	defer unlock()
	table := c.qualify("millrace_positions")
	ours += fmt.Sprintf(" AND last_offset > %d AND length(gaps) < %d", after, mergedGaps)
	rows, err := c.query(ctx, fmt.Sprintf(`SELECT %[1]s, snapshot_id FROM %[2]s WHERE %[3]s AND last_offset <=
		(SELECT max(last_offset) FROM (SELECT last_offset FROM %[2]s WHERE %[3]s ORDER BY last_offset LIMIT %[4]d) AS page) ORDER BY snapshot_id, first_offset`,
		rangeColumns, table, ours, mergeStep))
	if err != nil || len(rows) == 0 {
		return 0, false, err
	}
	var merged []triggers.Range
	var open triggers.Ranges
	for _, found := range rows {
		open.Add(rangeOf(found))
		if reached = max(reached, found.Int(2)); len(open.List[len(open.List)-1].Intervals) >= mergedIntervals {
			merged, open = append(merged, open.List...), triggers.Ranges{}
		}
	}
	if merged = append(merged, open.List...); len(merged) < len(rows) {
		err = c.transact(ctx, func(tx *sql.Tx) error {
			deleted, err := tx.ExecContext(ctx, fmt.Sprintf("DELETE FROM %s WHERE %s AND last_offset <= %d", c.writable("millrace_positions"), ours, reached))
			if err != nil {
				return err
			}
			// A write that changes no row may have added one since they were read.
			if count, err := deleted.RowsAffected(); err != nil || count != int64(len(rows)) {
				return cmp.Or(err, errRowsChanged)
			}
			_, err = tx.ExecContext(ctx, c.insertPositions(tableID, rows[len(rows)-1].Int(6), storedRanges(merged)))
			return err
		})
	}
	if errors.Is(err, errRowsChanged) {
		err = nil // The next maintenance merges them.
	}
	return reached, len(rows) >= mergeStep, err
}

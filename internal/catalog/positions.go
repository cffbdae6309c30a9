package catalog

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/millrace/millrace/pkg/triggers"
)

const (
	// rangeColumns are those of millrace_positions that a storedRange fills, and also its names in a commit's info.
	rangeColumns = "history, first_offset, last_offset, gaps, first_time, last_time"
	// rangesPerQuery keeps within SQLite's limit on the parts of a UNION.
	rangesPerQuery = 200
)

// storedRange is a range of source positions, as a receipt names it.
type storedRange struct {
	History string `json:"history"`
	First   int64  `json:"first_offset"`
	Last    int64  `json:"last_offset"`
	// Gaps counts in turn, from First, the offsets that were taken and those that were not. The rest were taken.
	Gaps  string `json:"gaps"`
	Since int64  `json:"first_time"`
	Until int64  `json:"last_time"`
}

func storedRanges(ranges []triggers.Range) (stored []storedRange) {
	for _, r := range ranges {
		var gaps []byte
		for i, next := range r.Intervals[1:] {
			before := r.Intervals[i]
			gaps = fmt.Appendf(gaps, " %d %d", before.Last-before.First+1, next.First-before.Last-1)
		}
		stored = append(stored, storedRange{indexable(r.History), r.Bounds().First, r.Bounds().Last, strings.TrimSpace(string(gaps)), r.Since, r.Until})
	}
	return stored
}

// rangeOf reads a row that begins with rangeColumns.
func rangeOf(r Row) triggers.Range {
	var intervals []triggers.Interval
	first, counts := r.Int(1), Row(strings.Fields(r[3]))
	for ; len(counts) > 1; counts = counts[2:] {
		intervals = append(intervals, triggers.Interval{First: first, Last: first + counts.Int(0) - 1})
		first += counts.Int(0) + counts.Int(1)
	}
	return triggers.Range{History: r[0], Intervals: append(intervals, triggers.Interval{First: first, Last: r.Int(2)}), Since: r.Int(4), Until: r.Int(5)}
}

// Latest gives a table's id, which is empty if there is no such table, and the sequence number of its last receipt.
func (c *Catalog) Latest(ctx context.Context, table Table) (tableID string, sequence int64, err error) {
	rows, err := c.query(ctx, fmt.Sprintf("SELECT (%s) AS table_id, (SELECT max(sequence) FROM %s WHERE target = %s) AS last_sequence",
		c.tableIDQuery(Literal(table.Schema), Literal(table.Name)), c.qualify("millrace_receipts"), Literal(Identifier(table.Schema, table.Name))))
	if err != nil {
		return "", 0, fmt.Errorf("read the receipts of %s: %w", table, err)
	}
	return rows[0][0], rows[0].Int(1), nil
}

// Overlapping gives the ranges that a table has taken, and that may share positions with the given ones.
// The width of the table's widest range bounds the search, so its cost does not grow with the table.
func (c *Catalog) Overlapping(ctx context.Context, tableID string, ranges []triggers.Range) (taken []triggers.Range, err error) {
	if tableID == "" {
		return nil, nil
	}
	for some := range slices.Chunk(ranges, rangesPerQuery) {
		selects, histories := make([]string, len(some)), map[string]string{}
		for i, r := range some {
			histories[indexable(r.History)] = r.History
			ours := fmt.Sprintf("FROM %s WHERE table_id = %s AND history = %s", c.qualify("millrace_positions"), tableID, Literal(indexable(r.History)))
			selects[i] = fmt.Sprintf("SELECT %s %s AND last_offset BETWEEN %d AND %d + (SELECT width %[2]s ORDER BY width DESC LIMIT 1) AND first_offset <= %[4]d",
				rangeColumns, ours, r.Bounds().First, r.Bounds().Last)
		}
		rows, err := c.query(ctx, strings.Join(selects, " UNION ALL "))
		if err != nil {
			return nil, fmt.Errorf("read the positions that the table has taken: %w", err)
		}
		for _, found := range rows {
			found[0] = histories[found[0]]
			taken = append(taken, rangeOf(found))
		}
	}
	return taken, nil
}

func intoPositions(table string) string {
	return fmt.Sprintf("INSERT INTO %s (table_id, snapshot_id, width, %s)", table, rangeColumns)
}

// insertPositions is the statement that records ranges outside a commit of the lake.
func (c *Catalog) insertPositions(tableID string, snapshot int64, ranges []storedRange) string {
	values := make([]string, len(ranges))
	for i, r := range ranges {
		values[i] = fmt.Sprintf("(%s, %d, %d, %s, %d, %d, %s, %d, %d)", tableID, snapshot, r.Last-r.First, Literal(r.History), r.First, r.Last, Literal(r.Gaps), r.Since, r.Until)
	}
	return intoPositions(c.writable("millrace_positions")) + " VALUES " + strings.Join(values, ", ")
}

// copyPositions is the statement by which a trigger notes the ranges that a commit's info lists, which are the values of elements.
func (c *Catalog) copyPositions(field func(name string) string, elements string) string {
	number := func(name string) string { return "CAST(" + c.elementField(name) + " AS BIGINT)" }
	return fmt.Sprintf("%s SELECT (%s), NEW.snapshot_id, %[4]s - %[3]s, %[5]s, %[3]s, %[4]s, %[6]s, %[7]s, %[8]s FROM %[9]s",
		intoPositions(c.qualify("millrace_positions")), c.tableIDQuery(field("schema"), field("table")),
		number("first_offset"), number("last_offset"), c.elementField("history"), c.elementField("gaps"), number("first_time"), number("last_time"), elements)
}

// copyRestoredPositions is the statement by which a trigger gives a restored table the positions that its rows came from.
func (c *Catalog) copyRestoredPositions(field func(name string) string) string {
	return fmt.Sprintf("%s SELECT (%s), snapshot_id, width, %s FROM %s WHERE table_id = CAST(%s AS BIGINT) AND snapshot_id <= CAST(%s AS BIGINT)",
		intoPositions(c.qualify("millrace_positions")), c.tableIDQuery(field("schema"), field("table")), rangeColumns,
		c.qualify("millrace_positions"), field("restored_table"), field("restored_snapshot"))
}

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
			err = c.exec(ctx, fmt.Sprintf("DELETE FROM %s WHERE %s", c.writable("millrace_positions"), ours))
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

package catalog

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sort"
	"strings"

	"github.com/millrace/millrace/pkg/triggers"
)

// Intervention is a commit that took a managed table's rows or its name away, and that was no managed write.
type Intervention struct {
	Table    Table
	Snapshot int64
	// One of these is set.
	Dropped, Emptied bool
	RestoredTo       int64
	RenamedTo        Table
	// FirstRun is the earliest run whose rows are gone, if there is one.
	FirstRun string
}

// Interventions lists those after one snapshot and up to another, in order.
func (c *Catalog) Interventions(ctx context.Context, after, through int64) (found []Intervention, err error) {
	rows, err := c.query(ctx, fmt.Sprintf(`SELECT snapshot_id, changes_made, commit_extra_info FROM %s WHERE snapshot_id > %d AND snapshot_id <= %d AND CASE
		WHEN %s THEN %s WHEN %s THEN false ELSE changes_made LIKE '%%dropped_table%%' OR changes_made LIKE '%%deleted_from_table%%' END ORDER BY snapshot_id`,
		c.qualify("ducklake_snapshot_changes"), after, through,
		strings.ReplaceAll(isManagedCommit, "NEW.", ""), isRestoreOrRename, strings.ReplaceAll(isRewrite, "NEW.", "")))
	for i := 0; err == nil && i < len(rows); i++ {
		var some []Intervention
		if info, unread := parseCommitInfo(rows[i][2]); unread == nil && info.Format > 0 && info.Sequence > 0 {
			some, err = c.restoreOrRename(ctx, rows[i].Int(0), *info.Receipt)
		} else {
			some, err = c.dropsAndDeletes(ctx, rows[i].Int(0), rows[i][1])
		}
		found = append(found, some...)
	}
	if err != nil {
		return nil, fmt.Errorf("look for dropped and restored tables: %w", err)
	}
	return found, nil
}

const isRestoreOrRename = `(commit_extra_info LIKE '%"restored_table":%' OR commit_extra_info LIKE '%"renamed_to":%')`

func (c *Catalog) restoreOrRename(ctx context.Context, snapshot int64, r Receipt) ([]Intervention, error) {
	one := Intervention{Table: Table{Schema: r.Schema, Name: r.Table}, Snapshot: snapshot}
	if r.NewTarget != "" {
		one.Table, one.RenamedTo = Table{Schema: r.OldSchema, Name: r.OldName}, one.Table
		return []Intervention{one}, nil
	}
	rows, err := c.query(ctx, fmt.Sprintf(`SELECT r.run FROM %s r JOIN %s c ON c.snapshot_id = r.snapshot_id
		WHERE r.target = %s AND r.snapshot_id > %d AND r.snapshot_id < %d AND NOT %s ORDER BY r.sequence LIMIT 1`,
		c.qualify("millrace_receipts"), c.qualify("ducklake_snapshot_changes"), Literal(r.Target), r.Snapshot, snapshot, isRestoreOrRename))
	if one.RestoredTo = r.Snapshot; len(rows) > 0 {
		one.FirstRun = rows[0][0]
	}
	return []Intervention{one}, err
}

// dropsAndDeletes finds the tables that a snapshot left without a data file. DuckLake ends a file when its last row is deleted.
func (c *Catalog) dropsAndDeletes(ctx context.Context, snapshot int64, changesMade string) (found []Intervention, err error) {
	for _, entry := range changeEntry.FindAllStringSubmatch(changesMade, -1) {
		one := Intervention{Snapshot: snapshot, Dropped: entry[1] == "dropped_table", Emptied: entry[1] == "deleted_from_table"}
		if !one.Dropped && !one.Emptied {
			continue
		}
		rows, err := c.query(ctx, fmt.Sprintf(`
			SELECT s.schema_name, t.table_name, (SELECT run FROM %[3]s WHERE target = %[7]s AND snapshot_id < %[6]d ORDER BY sequence LIMIT 1) AS first_run
			FROM %[1]s t JOIN %[2]s s ON s.schema_id = t.schema_id
			WHERE t.table_id = %[5]s AND t.begin_snapshot < %[6]d AND (t.end_snapshot IS NULL OR t.end_snapshot >= %[6]d) AND (%[8]t OR NOT EXISTS (
				SELECT 1 FROM %[4]s f WHERE f.table_id = t.table_id AND f.begin_snapshot <= %[6]d AND (f.end_snapshot IS NULL OR f.end_snapshot > %[6]d)))`,
			c.qualify("ducklake_table"), c.qualify("ducklake_schema"), c.qualify("millrace_receipts"), c.qualify("ducklake_data_file"), entry[2], snapshot, targetOfRow, one.Dropped))
		if err != nil {
			return nil, err
		}
		if len(rows) > 0 && rows[0][2] != "" {
			one.Table, one.FirstRun = Table{Schema: rows[0][0], Name: rows[0][1]}, rows[0][2]
			found = append(found, one)
		}
	}
	return found, nil
}

// HasReloaded reports whether an append has again taken every source position that it took before it was dropped or
// restored to a snapshot. It is false if a lost write had no positions, as a webhook has none, or if its snapshot has expired.
func (c *Catalog) HasReloaded(ctx context.Context, table Table, restoredTo int64) (bool, error) {
	state, err := c.ReadState(ctx, Load{Table: table})
	if err != nil || state.TableID == "" {
		return false, err
	}
	// Under any other strategy, the records that came again would have overwritten later ones.
	if last, err := c.LastWrite(ctx, table, state); err != nil || !last.Shape.Strategy.Properties().Appends {
		return false, err
	}
	positions := c.qualify("millrace_positions")
	earlier := fmt.Sprintf("FROM %s r WHERE r.target = %s AND r.table_id <> %s AND r.snapshot_id > %d",
		c.qualify("millrace_receipts"), Literal(Identifier(table.Schema, table.Name)), state.TableID, restoredTo)
	others, err := c.query(ctx, fmt.Sprintf(`SELECT r.run %s AND r.inserted > 0 AND r.snapshot_id NOT IN (SELECT snapshot_id FROM %s
		UNION ALL SELECT snapshot_id FROM %s WHERE %s) LIMIT 1`, earlier, positions, c.qualify("ducklake_snapshot_changes"), isRestoreOrRename))
	if err != nil || len(others) > 0 {
		return false, err
	}
	rows, err := c.query(ctx, fmt.Sprintf("SELECT %s, table_id FROM %s WHERE table_id = %s OR table_id IN (SELECT r.table_id %s)", rangeColumns, positions, state.TableID, earlier))
	var before, now []triggers.Range
	for _, r := range rows {
		if r[6] == state.TableID {
			now = append(now, rangeOf(r))
		} else {
			before = append(before, rangeOf(r))
		}
	}
	return len(before) > 0 && covers(now, before), err
}

// covers reports whether the taken ranges hold every offset of the wanted ones.
func covers(taken, wanted []triggers.Range) bool {
	held := map[string][]triggers.Interval{}
	for _, r := range taken {
		held[r.History] = append(held[r.History], r.Intervals...)
	}
	for history, intervals := range held {
		slices.SortFunc(intervals, func(a, b triggers.Interval) int { return cmp.Compare(a.First, b.First) })
		joined := []triggers.Interval{intervals[0]}
		for _, next := range intervals[1:] {
			if last := &joined[len(joined)-1]; next.First <= last.Last+1 {
				last.Last = max(last.Last, next.Last)
			} else {
				joined = append(joined, next)
			}
		}
		held[history] = joined
	}
	return !slices.ContainsFunc(wanted, func(r triggers.Range) bool {
		joined := held[r.History]
		return slices.ContainsFunc(r.Intervals, func(want triggers.Interval) bool {
			i := sort.Search(len(joined), func(i int) bool { return joined[i].Last >= want.Last })
			return i == len(joined) || joined[i].First > want.First
		})
	})
}

package catalog

import (
	"context"
	"fmt"
	"slices"
	"strings"
)

// DuckLake passes no filter on to SQLite, so each commit reads every row that the catalog has for the
// snapshots and the files of all tables. What is in this file keeps those rows few, whatever the retention.

// ThinnableSnapshots lists the snapshots that a SQLite catalog does without, once they are older than its newest few. Where a table had
// several managed writes of rows in an hour, they are its writes and compactions before the last. The snapshot before any other commit stays,
// for a restore. It gives none unless there are a tenth as many as newest.
func (c *Catalog) ThinnableSnapshots(ctx context.Context, newest int) (ids []int64, err error) {
	if c.postgres {
		return nil, nil
	}
	rows, err := c.query(ctx, fmt.Sprintf(`
		WITH old AS MATERIALIZED (
			SELECT s.snapshot_id, substr(s.snapshot_time, 1, 13) AS hour, CAST(substr(c.changes_made, instr(c.changes_made, ':') + 1) AS INTEGER) AS table_id,
				c.commit_extra_info LIKE '%%"table_unchanged":%%' AS only_quarantines,
				c.author = %[1]s AND (c.changes_made LIKE 'merge_adjacent:%%' OR c.changes_made LIKE 'rewrite_delete:%%') AS compacts,
				%[4]s AND c.changes_made NOT LIKE '%%created%%' AND c.changes_made NOT LIKE '%%dropped%%' AND c.changes_made NOT LIKE '%%altered%%' AS writes
			FROM ducklake_snapshot s CROSS JOIN ducklake_snapshot_changes c ON c.snapshot_id = s.snapshot_id
			WHERE s.snapshot_id <= (SELECT max(snapshot_id) FROM ducklake_snapshot) - %[2]d
			AND (SELECT count(*) FROM ducklake_snapshot) > %[2]d + %[3]d),
		busy AS MATERIALIZED (SELECT hour, table_id, only_quarantines, max(snapshot_id) AS last_write FROM old WHERE writes GROUP BY 1, 2, 3 HAVING count(*) > 1),
		kept AS MATERIALIZED (SELECT snapshot_id FROM old EXCEPT
			SELECT snapshot_id FROM old JOIN busy USING (hour, table_id, only_quarantines) WHERE (writes OR compacts) AND snapshot_id < last_write)
		SELECT snapshot_id FROM old WHERE snapshot_id > (SELECT min(snapshot_id) FROM old)
		EXCEPT SELECT snapshot_id FROM kept EXCEPT SELECT snapshot_id - 1 FROM kept ORDER BY 1`, Literal(Author), newest, newest/10,
		strings.ReplaceAll(isManagedCommit, "NEW.", "c.")))
	if err != nil {
		return nil, fmt.Errorf("read snapshots: %w", err)
	}
	for i := 0; i < len(rows) && len(rows) >= newest/10; i++ {
		ids = append(ids, rows[i].Int(0))
	}
	return ids, nil
}

// keepChangesTrigger keeps the record of a commit whose snapshot expires before an older one. The commits to other
// tables are then still known to be all there are. DuckLake deletes the snapshot first.
func keepChangesTrigger() schemaObject {
	const name = "millrace_keep_changes"
	const definition = "CREATE TRIGGER " + name + ` BEFORE DELETE ON ducklake_snapshot_changes
		WHEN OLD.snapshot_id > (SELECT min(snapshot_id) FROM ducklake_snapshot) AND NOT EXISTS (SELECT 1 FROM ducklake_snapshot WHERE snapshot_id = OLD.snapshot_id)
		BEGIN SELECT RAISE(IGNORE); END`
	return schemaObject{name, definition, "DROP TRIGGER IF EXISTS " + name + "; " + definition}
}

// PruneChanges deletes those records once every older snapshot has expired too.
func (c *Catalog) PruneChanges(ctx context.Context) error {
	if c.postgres {
		return nil
	}
	oldest, err := c.query(ctx, "SELECT id FROM (SELECT min(snapshot_id) AS id FROM ducklake_snapshot) WHERE id > (SELECT min(snapshot_id) FROM ducklake_snapshot_changes)")
	if err != nil || len(oldest) == 0 {
		return err
	}
	return c.exec(ctx, fmt.Sprintf("DELETE FROM %s WHERE snapshot_id < %d", c.writable("ducklake_snapshot_changes"), oldest[0].Int(0)))
}

// PruneFileStatistics deletes from a SQLite catalog the statistics, a row for each column, of the small files that none of its newest
// snapshots reads. A read of an older one then opens them all. Files of partitions keep theirs, since that would be too many.
func (c *Catalog) PruneFileStatistics(ctx context.Context, newest int, smallerThan int64) error {
	if c.postgres {
		return nil
	}
	rows, err := c.query(ctx, fmt.Sprintf(`SELECT data_file_id FROM ducklake_data_file WHERE data_file_id IN (SELECT data_file_id FROM ducklake_file_column_stats)
		AND end_snapshot <= (SELECT max(snapshot_id) FROM ducklake_snapshot) - %d AND partition_id IS NULL AND file_size_bytes < %d`, newest, smallerThan))
	if err != nil || len(rows) == 0 {
		return err
	}
	return c.exec(ctx, fmt.Sprintf("DELETE FROM %s WHERE data_file_id IN (%s)", c.writable("ducklake_file_column_stats"), strings.Join(slices.Concat(rows...), ", ")))
}

// LastKept gives the last snapshot, up to the given one, that has not expired. It is that one itself if there is none.
func (c *Catalog) LastKept(ctx context.Context, snapshot int64) (int64, error) {
	rows, err := c.query(ctx, fmt.Sprintf("SELECT coalesce(max(snapshot_id), %d) FROM %s WHERE snapshot_id <= %[1]d", snapshot, c.qualify("ducklake_snapshot")))
	if err != nil {
		return 0, fmt.Errorf("read snapshots: %w", err)
	}
	return rows[0].Int(0), nil
}

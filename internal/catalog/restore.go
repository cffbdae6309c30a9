package catalog

import (
	"context"
	"fmt"
	"slices"

	"github.com/millrace/millrace/pkg/diagnostic"
)

// RestorePoint is a table as one snapshot had it. In a commit's info, it has the
// catalog give the restored table the inputs that it had taken by then.
type RestorePoint struct {
	TableID     int64 `json:"restored_table,omitempty"`
	Snapshot    int64 `json:"restored_snapshot,omitempty"`
	Partitioned bool  `json:"-"`
}

// PointBefore finds a table as it was just before a run first changed it.
func (c *Catalog) PointBefore(ctx context.Context, table Table, run string) (RestorePoint, error) {
	const seeSnapshots = "`millrace ducklake snapshots` lists the runs that changed a table"
	changes, _, err := c.changesWithPrefix(ctx, "0", runPrefix(run))
	if err != nil {
		return RestorePoint{}, err
	}
	first := slices.IndexFunc(changes, func(change Change) bool { return change.Table.is(table) })
	if first < 0 {
		return RestorePoint{}, diagnostic.InvalidData.Errorf("no snapshot that is kept has a change to %s by the run %s", table, run).WithFix(seeSnapshots)
	}
	point := RestorePoint{Snapshot: changes[first].Snapshot - 1}
	then := fmt.Sprintf("begin_snapshot <= %d AND (end_snapshot IS NULL OR end_snapshot > %[1]d)", point.Snapshot)
	rows, err := c.query(ctx, fmt.Sprintf(`
		WITH past AS (SELECT table_id FROM %[1]s WHERE table_id IN (%[2]s) AND lower(table_name) = lower(%[3]s) AND %[4]s)
		SELECT (SELECT count(*) FROM %[5]s WHERE snapshot_id = %[6]d) AS kept, (SELECT table_id FROM past) AS table_id,
			(SELECT count(*) FROM %[7]s WHERE table_id IN (SELECT table_id FROM past) AND %[4]s) AS partitioned`,
		c.qualify("ducklake_table"), c.everyIDQuery("table", table), Literal(table.Name), then,
		c.qualify("ducklake_snapshot"), point.Snapshot, c.qualify("ducklake_partition_info")))
	switch {
	case err != nil:
		return RestorePoint{}, fmt.Errorf("find %s in snapshot %d: %w", table, point.Snapshot, err)
	case rows[0].Int(0) == 0:
		return RestorePoint{}, diagnostic.InvalidData.Errorf("snapshot %d, the last before the run %s, has expired", point.Snapshot, run).WithFix(seeSnapshots)
	case rows[0][1] == "":
		return RestorePoint{}, diagnostic.InvalidData.Errorf("there was no table %s before the run %s", table, run).
			WithFix("name a later run, or drop the table with `millrace query --write`")
	}
	point.TableID, point.Partitioned = rows[0].Int(1), rows[0].Int(2) > 0
	return point, nil
}

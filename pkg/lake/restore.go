package lake

import (
	"context"
	"database/sql"
	"fmt"
	"slices"

	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// restoring is the strategy of a restore, which no script can ask for.
const restoring assets.Strategy = "restore"

// restoredTable stages the rows that a restore brings back.
const restoredTable = "_millrace_restored"

// restorePoint is a table as one snapshot had it. In a commit's stamp, it has the
// catalog give the restored table the inputs that it had taken by then.
type restorePoint struct {
	TableID     int64 `json:"restored_table,omitempty"`
	Snapshot    int64 `json:"restored_snapshot,omitempty"`
	partitioned bool
}

// Restore gives a table the rows and columns that it had before a run first changed it, in a new commit.
// conn must have no open transaction.
func (l *Lake) Restore(ctx context.Context, conn *sql.Conn, origin Origin, table Table, before string) (Outcome, error) {
	point, err := l.Catalog.pointBefore(ctx, table, before)
	if err != nil {
		return Outcome{}, err
	}
	err = WhileBusy(ctx, func() error {
		_, err := conn.ExecContext(ctx, fmt.Sprintf("CREATE OR REPLACE TEMP TABLE %s AS FROM %s AT (VERSION => %d)",
			restoredTable, identifier(l.Alias, table.Schema, table.Name), point.Snapshot))
		return err
	})
	if err != nil {
		return Outcome{}, err
	}
	return l.Write(ctx, conn, Write{Origin: origin, Table: table, Strategy: restoring, Staged: restoredTable, Rules: Rules{Force: true}, restores: point})
}

func restoreRows(ctx context.Context, t *target, b batch) (effect, error) {
	if slices.Equal(t.columns, b.shape()) && t.size == b.size {
		if same, err := t.sameRows(ctx, b.query(), t.sql()); err != nil || same {
			return effect{}, err
		}
	}
	return t.rebuild(ctx, b)
}

func (c *Catalog) pointBefore(ctx context.Context, table Table, run string) (restorePoint, error) {
	const seeSnapshots = "`millrace ducklake snapshots` lists the runs that changed a table"
	changes, _, err := c.changesStamped(ctx, "0", runPrefix(run))
	if err != nil {
		return restorePoint{}, err
	}
	first := slices.IndexFunc(changes, func(change Change) bool { return change.Table.is(table) })
	if first < 0 {
		return restorePoint{}, diagnostic.InvalidData.Errorf("no snapshot that is kept has a change to %s by the run %s", table, run).WithFix(seeSnapshots)
	}
	point := restorePoint{Snapshot: changes[first].Snapshot - 1}
	then := fmt.Sprintf("begin_snapshot <= %d AND (end_snapshot IS NULL OR end_snapshot > %[1]d)", point.Snapshot)
	rows, err := c.query(ctx, fmt.Sprintf(`
		WITH past AS (SELECT table_id FROM %[1]s WHERE table_id IN (%[2]s) AND lower(table_name) = lower(%[3]s) AND %[4]s)
		SELECT (SELECT count(*) FROM %[5]s WHERE snapshot_id = %[6]d) AS kept, (SELECT table_id FROM past) AS table_id,
			(SELECT count(*) FROM %[7]s WHERE table_id IN (SELECT table_id FROM past) AND %[4]s) AS partitioned`,
		c.qualify("ducklake_table"), c.everyIDQuery("table", table), literal(table.Name), then,
		c.qualify("ducklake_snapshot"), point.Snapshot, c.qualify("ducklake_partition_info")))
	switch {
	case err != nil:
		return restorePoint{}, fmt.Errorf("find %s in snapshot %d: %w", table, point.Snapshot, err)
	case rows[0].number(0) == 0:
		return restorePoint{}, diagnostic.InvalidData.Errorf("snapshot %d, the last before the run %s, has expired", point.Snapshot, run).WithFix(seeSnapshots)
	case rows[0][1] == "":
		return restorePoint{}, diagnostic.InvalidData.Errorf("there was no table %s before the run %s", table, run).
			WithFix("name a later run, or drop the table with `millrace query --write`")
	}
	point.TableID, point.partitioned = rows[0].number(1), rows[0].number(2) > 0
	return point, nil
}

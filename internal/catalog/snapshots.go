package catalog

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

// Snapshot is one commit that changed a table.
type Snapshot struct {
	ID   int64     `json:"snapshot_id"`
	Time time.Time `json:"time"`
	// Run is empty for a commit that another program made.
	Run string `json:"run,omitempty"`
	// Changes holds any of created, dropped, altered, inserted and deleted, or else renamed.
	Changes []string `json:"changes"`
	Message string   `json:"message,omitempty"`
	// Partition and Rows are known of a managed write.
	Partition string     `json:"partition,omitempty"`
	Rows      *jobs.Rows `json:"rows,omitempty"`
}

// changeWords names the entries of changes_made that alter what a reader sees, which compaction does not.
var changeWords = map[string]string{
	"created_table": "created", "created_view": "created", "dropped_table": "dropped", "dropped_view": "dropped",
	"altered_table": "altered", "altered_view": "altered",
	"inserted_into_table": "inserted", "inlined_insert": "inserted", "deleted_from_table": "deleted", "inlined_delete": "deleted",
}

// Snapshots lists, newest first, the kept snapshots that changed a table or a view, or an earlier one of its name.
// It reports whether the lake knows the name. A table without a name stands for all.
func (c *Catalog) Snapshots(ctx context.Context, table Table) (snapshots []Snapshot, known bool, err error) {
	former, err := c.formerIDsQuery(ctx, table)
	if err != nil {
		return nil, false, err
	}
	found, err := c.query(ctx, c.everyIDQuery("table", table)+" UNION "+c.everyIDQuery("view", table)+former)
	all := table.Name == ""
	if err != nil || len(found) == 0 && !all {
		return nil, false, err
	}
	ids := map[string]bool{}
	for _, r := range found {
		ids[r[0]] = true
	}
	rows, err := c.query(ctx, fmt.Sprintf(`
		SELECT s.snapshot_id, s.snapshot_time, c.changes_made, c.commit_message, c.commit_extra_info
		FROM %s s JOIN %s c ON c.snapshot_id = s.snapshot_id ORDER BY s.snapshot_id DESC`,
		c.qualify("ducklake_snapshot"), c.qualify("ducklake_snapshot_changes")))
	if err != nil {
		return nil, true, fmt.Errorf("read snapshots: %w", err)
	}
	for _, r := range rows {
		snapshot := Snapshot{ID: r.Int(0), Message: r[3]}
		for _, entry := range changeEntry.FindAllStringSubmatch(r[2], -1) {
			if word := changeWords[entry[1]]; word != "" && !slices.Contains(snapshot.Changes, word) && (all || ids[entry[2]] || createdIn(entry).is(table)) {
				snapshot.Changes = append(snapshot.Changes, word)
			}
		}
		if len(snapshot.Changes) == 0 {
			continue
		}
		snapshot.Time = parseTime(r[1])
		if info, err := parseCommitInfo(r[4]); err == nil && info.Format > 0 {
			if snapshot.Run = info.Run; info.NewTarget != "" {
				snapshot.Changes = []string{"renamed"}
			} else {
				snapshot.Partition, snapshot.Rows = info.Part, info.rowsOf(table)
			}
		}
		snapshots = append(snapshots, snapshot)
	}
	return snapshots, true, nil
}

// rowsOf gives what a managed write changed in a table, or in all if that has no name. It is nil if that is not known.
func (s CommitInfo) rowsOf(table Table) (rows *jobs.Rows) {
	receipts := s.receipts()
	for _, r := range receipts {
		// A table may have been renamed since.
		if len(receipts) == 1 || table.Name == "" || table.is(Table{Schema: r.Schema, Name: r.Table}) {
			rows = new(r.Plus(*cmp.Or(rows, &jobs.Rows{})))
		}
	}
	return rows
}

// everyIDQuery selects the id of each table, or each view, that has had a name.
func (c *Catalog) everyIDQuery(kind string, table Table) string {
	return fmt.Sprintf(`SELECT o.%[1]s_id FROM %[2]s o JOIN %[3]s s ON s.schema_id = o.schema_id
		WHERE lower(s.schema_name) = lower(%[4]s) AND lower(o.%[1]s_name) = lower(%[5]s)`,
		kind, c.qualify("ducklake_"+kind), c.qualify("ducklake_schema"), Literal(table.Schema), Literal(table.Name))
}

// parseTime reads an instant as Postgres's driver gives it, or as DuckDB writes it to SQLite.
func parseTime(text string) time.Time {
	for _, layout := range []string{time.RFC3339Nano, "2006-01-02T15:04:05.999999Z07"} {
		if t, err := time.Parse(layout, strings.Replace(text, " ", "T", 1)); err == nil {
			return t.UTC()
		}
	}
	return time.Time{}
}

// SnapshotAt gives the snapshot that was current at a time, or 0 if that has expired.
func (c *Catalog) SnapshotAt(ctx context.Context, at time.Time) (int64, error) {
	rows, err := c.query(ctx, "SELECT "+c.snapshotAt(at)+" AS snapshot_id")
	if err != nil {
		return 0, fmt.Errorf("read snapshots: %w", err)
	}
	return rows[0].Int(0), nil
}

// SnapshotsBelow lists the kept snapshots that came before one.
func (c *Catalog) SnapshotsBelow(ctx context.Context, snapshot int64) (ids []int64, err error) {
	rows, err := c.query(ctx, fmt.Sprintf("SELECT snapshot_id FROM %s WHERE snapshot_id < %d ORDER BY 1", c.qualify("ducklake_snapshot"), snapshot))
	for _, r := range rows {
		ids = append(ids, r.Int(0))
	}
	return ids, err
}

// CountSnapshots counts those up to the first that was made at a time or later, and all that are kept.
func (c *Catalog) CountSnapshots(ctx context.Context, at time.Time) (before, all int64, err error) {
	rows, err := c.query(ctx, fmt.Sprintf(`SELECT count(*) AS kept, (SELECT count(*) FROM %[1]s WHERE snapshot_id < coalesce(
		(SELECT snapshot_id FROM %[1]s WHERE NOT %[2]s ORDER BY snapshot_id LIMIT 1), %[3]d)) AS old FROM %[1]s`, c.qualify("ducklake_snapshot"), c.before("snapshot_time", at), math.MaxInt64))
	if err != nil {
		return 0, 0, fmt.Errorf("read snapshots: %w", err)
	}
	return rows[0].Int(1), rows[0].Int(0), nil
}

// snapshotAt is the SQL for the last snapshot made before a time, or 0.
func (c *Catalog) snapshotAt(at time.Time) string {
	return fmt.Sprintf("coalesce((SELECT snapshot_id FROM %s WHERE %s ORDER BY snapshot_id DESC LIMIT 1), 0)", c.qualify("ducklake_snapshot"), c.before("snapshot_time", at))
}

// before is the SQL that compares one of DuckLake's times. SQLite has them as text, in the zone of whoever committed.
func (c *Catalog) before(column string, at time.Time) string {
	limit := Literal(at.UTC().Format("2006-01-02 15:04:05.000") + "+00:00")
	if c.postgres {
		return column + " < " + limit
	}
	return fmt.Sprintf("coalesce(julianday(%[1]s || ':00'), julianday(%[1]s)) < julianday(%[2]s)", column, limit)
}

// RestorePoint is a table as one snapshot had it. In a commit's info, it has the
// catalog give the restored table the inputs that it had taken by then.
type RestorePoint struct {
	TableID     int64 `json:"restored_table,omitempty"`
	Snapshot    int64 `json:"restored_snapshot,omitempty"`
	Partitioned bool  `json:"-"`
	// NamedThen is the table's name in that snapshot.
	NamedThen Table `json:"-"`
}

// RestorePointBefore finds a table as it was just before a run first changed it.
func (c *Catalog) RestorePointBefore(ctx context.Context, table Table, run string) (RestorePoint, error) {
	const seeSnapshots = "`millrace ducklake snapshots` lists the runs that changed a table"
	table, err := c.nameDuring(ctx, table, run)
	if err != nil {
		return RestorePoint{}, err
	}
	changes, _, err := c.changesWithPrefix(ctx, "0", runPrefix(run))
	if err != nil {
		return RestorePoint{}, err
	}
	first := slices.IndexFunc(changes, func(change Change) bool { return change.Table.is(table) })
	if first < 0 {
		return RestorePoint{}, diagnostic.InvalidData.Errorf("no snapshot that is kept has a change to %s by the run %s", table, run).WithFix(seeSnapshots)
	}
	point := RestorePoint{Snapshot: changes[first].Snapshot - 1, NamedThen: table}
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

// LastKept gives the last snapshot, up to the given one, that has not expired. It is that one itself if there is none.
func (c *Catalog) LastKept(ctx context.Context, snapshot int64) (int64, error) {
	rows, err := c.query(ctx, fmt.Sprintf("SELECT coalesce(max(snapshot_id), %d) FROM %s WHERE snapshot_id <= %[1]d", snapshot, c.qualify("ducklake_snapshot")))
	if err != nil {
		return 0, fmt.Errorf("read snapshots: %w", err)
	}
	return rows[0].Int(0), nil
}

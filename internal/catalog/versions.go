package catalog

import (
	"context"
	"fmt"
	"math"
	"strings"
)

// TableVersion says that a table's last change was at Version, whichever snapshots its files name.
type TableVersion struct {
	Table   int64 `json:"table"`
	Version int64 `json:"version"`
}

// Version gives the last snapshot, up to the given one, that changed a table.
// For a view, whose rows may change with any table, it gives that snapshot itself.
func (c *Catalog) Version(ctx context.Context, table Table, upTo int64) (int64, error) {
	rows, err := c.query(ctx, c.versionsQuery(c.tableIDQuery(Literal(table.Schema), Literal(table.Name)), upTo))
	if err != nil {
		return 0, fmt.Errorf("find the last change of %s: %w", table, err)
	}
	if len(rows) == 0 {
		return upTo, nil
	}
	return min(rows[0].Int(1), upTo), nil
}

// versionsQuery selects the table_id and the version of each table whose id the query ids gives.
func (c *Catalog) versionsQuery(ids string, upTo int64) string {
	var sources []string
	add := func(snapshot, source string) {
		sources = append(sources, fmt.Sprintf("SELECT table_id, max(%s) AS snapshot FROM %s WHERE table_id IN (SELECT table_id FROM live) AND begin_snapshot <= %d GROUP BY table_id",
			snapshot, c.qualify(source), upTo))
	}
	// Expiry removes a snapshot's list of changes, but not its number on the rows of files and columns.
	for _, source := range []string{"ducklake_data_file", "ducklake_delete_file", "ducklake_column"} {
		add(fmt.Sprintf("CASE WHEN end_snapshot <= %d THEN end_snapshot ELSE begin_snapshot END", upTo), source)
	}
	// A later delete from the same file is recorded only in partial_max, and so is the last of the files that were merged into one.
	add("partial_max", "ducklake_data_file")
	add("partial_max", "ducklake_delete_file")
	// Maintenance changes those numbers though no row has changed, so it records the true version, which holds up to the snapshot `through`.
	return fmt.Sprintf(`WITH live AS (%s), newest AS (SELECT table_id, max(snapshot) AS snapshot FROM (%s) AS sources GROUP BY table_id)
		SELECT table_id, coalesce((SELECT max(version) FROM %s v WHERE v.table_id = newest.table_id AND (through >= newest.snapshot OR through >= %[4]d) AND version <= %[4]d), snapshot) AS version
		FROM newest`, ids, strings.Join(sources, " UNION ALL "), c.qualify("millrace_versions"), upTo)
}

func (c *Catalog) liveTableIDs() string {
	return "SELECT table_id FROM " + c.qualify("ducklake_table") + " WHERE end_snapshot IS NULL"
}

// LastChanges says when each table was changed, and when each name of a table or a view was given or taken away. A name may come several times.
func (c *Catalog) LastChanges(ctx context.Context) ([]Change, error) {
	rows, err := c.query(ctx, fmt.Sprintf(`
		SELECT s.schema_name, o.name, o.snapshot FROM (
			SELECT t.schema_id, t.table_name AS name, v.version AS snapshot FROM (%[1]s) v JOIN %[2]s t ON t.table_id = v.table_id AND t.end_snapshot IS NULL
			UNION ALL SELECT schema_id, table_name, max(coalesce(end_snapshot, begin_snapshot)) FROM %[2]s GROUP BY schema_id, table_name
			UNION ALL SELECT schema_id, view_name, max(coalesce(end_snapshot, begin_snapshot)) FROM %[3]s GROUP BY schema_id, view_name
		) o JOIN %[4]s s ON s.schema_id = o.schema_id`,
		c.versionsQuery(c.liveTableIDs(), math.MaxInt64), c.qualify("ducklake_table"), c.qualify("ducklake_view"), c.qualify("ducklake_schema")))
	if err != nil {
		return nil, fmt.Errorf("find the tables' last changes: %w", err)
	}
	changes := make([]Change, len(rows))
	for i, r := range rows {
		changes[i] = Change{Table: Table{Schema: r[0], Name: r[1]}, Snapshot: r.Int(2)}
	}
	return changes, nil
}

// PartitionVersion is like Version, but for a table to which managed writes have given the
// partition it gives the last of those. Writes to other partitions then make no new version.
func (c *Catalog) PartitionVersion(ctx context.Context, table Table, partition string, upTo int64) (int64, error) {
	_, version, err := c.FirstNameAndVersion(ctx, table, partition, upTo)
	return version, err
}

// FirstNameAndVersion gives FirstName and PartitionVersion in one query. Together they identify a table as an append's input.
func (c *Catalog) FirstNameAndVersion(ctx context.Context, table Table, partition string, upTo int64) (Table, int64, error) {
	id, ofPartition := c.tableIDQuery(Literal(table.Schema), Literal(table.Name)), "NULL"
	if partition != "" {
		ofPartition = fmt.Sprintf("(SELECT max(snapshot_id) FROM %s WHERE target = %s AND part <> '' AND part = %s AND snapshot_id <= %d AND table_id IN (%s))",
			c.qualify("millrace_receipts"), Literal(Identifier(table.Schema, table.Name)), Literal(indexable(partition)), upTo, id)
	}
	rows, err := c.query(ctx, fmt.Sprintf("SELECT (%s) AS first_name, coalesce(%s, (SELECT version FROM (%s) AS whole), %d) AS version",
		c.firstNameQuery(table), ofPartition, c.versionsQuery(id, upTo), upTo))
	if err != nil {
		return table, 0, fmt.Errorf("find the last change of %s: %w", table, err)
	}
	return parseFirstName(table, rows[0][0]), min(rows[0].Int(1), upTo), nil
}

// RecordVersions notes each table's version in the snapshot that is to be the oldest, since expiry may remove the only file that names it.
func (c *Catalog) RecordVersions(ctx context.Context, oldest int64) error {
	rows, err := c.query(ctx, c.versionsQuery(c.liveTableIDs(), oldest))
	if err != nil || len(rows) == 0 {
		return err
	}
	values := make([]string, len(rows))
	for i, r := range rows {
		values[i] = fmt.Sprintf("(%d, %d, %d)", r.Int(0), oldest, min(r.Int(1), oldest))
	}
	return c.exec(ctx, fmt.Sprintf("INSERT INTO %[1]s VALUES %[2]s; DELETE FROM %[1]s WHERE through < %[3]d",
		c.writable("millrace_versions"), strings.Join(values, ", "), oldest))
}

func (c *Catalog) newestSnapshot(ctx context.Context) (int64, error) {
	rows, err := c.query(ctx, "SELECT max(snapshot_id) FROM "+c.qualify("ducklake_snapshot"))
	if err != nil {
		return 0, fmt.Errorf("read snapshots: %w", err)
	}
	return rows[0].Int(0), nil
}

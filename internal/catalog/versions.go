package catalog

import (
	"context"
	"fmt"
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
	// Expiry removes a snapshot's list of changes, but not its number on the rows of files and columns.
	var sources []string
	for _, source := range []string{"ducklake_data_file", "ducklake_delete_file", "ducklake_column"} {
		sources = append(sources, fmt.Sprintf(
			`SELECT max(CASE WHEN end_snapshot <= %[2]d THEN end_snapshot ELSE begin_snapshot END) AS snapshot
			FROM %[1]s WHERE table_id IN (SELECT table_id FROM live) AND begin_snapshot <= %[2]d`, c.qualify(source), upTo))
	}
	// A later delete from the same file is recorded only in partial_max, and so is the last of the files that were merged into one.
	for _, source := range []string{"ducklake_data_file", "ducklake_delete_file"} {
		sources = append(sources, fmt.Sprintf(
			"SELECT max(partial_max) FROM %s WHERE table_id IN (SELECT table_id FROM live) AND begin_snapshot <= %d", c.qualify(source), upTo))
	}
	// Maintenance changes those numbers though no row has changed, so it records the true version, which holds up to the snapshot `through`.
	rows, err := c.query(ctx, fmt.Sprintf(`WITH live AS (%s), newest AS (SELECT max(snapshot) AS snapshot FROM (%s) AS sources)
		SELECT coalesce((SELECT max(version) FROM %s WHERE table_id IN (SELECT table_id FROM live) AND through >= newest.snapshot AND version <= %d), snapshot) AS version
		FROM newest`, c.tableIDQuery(Literal(table.Schema), Literal(table.Name)), strings.Join(sources, " UNION ALL "), c.qualify("millrace_versions"), upTo))
	if err != nil {
		return 0, fmt.Errorf("find the last change of %s: %w", table, err)
	}
	if rows[0][0] == "" {
		return upTo, nil
	}
	return min(rows[0].Int(0), upTo), nil
}

// PartitionVersion is like Version, but for a table to which managed writes have given the
// partition it gives the last of those. Writes to other partitions then make no new version.
func (c *Catalog) PartitionVersion(ctx context.Context, table Table, partition string, upTo int64) (int64, error) {
	if partition == "" {
		return c.Version(ctx, table, upTo)
	}
	rows, err := c.query(ctx, fmt.Sprintf(
		"SELECT max(snapshot_id) FROM %s WHERE target = %s AND part <> '' AND part = %s AND snapshot_id <= %d AND table_id IN (%s)",
		c.qualify("millrace_receipts"), Literal(Identifier(table.Schema, table.Name)), Literal(indexable(partition)), upTo,
		c.tableIDQuery(Literal(table.Schema), Literal(table.Name))))
	switch {
	case err != nil:
		return 0, fmt.Errorf("find the last change of %s: %w", table, err)
	case rows[0][0] == "":
		return c.Version(ctx, table, upTo)
	}
	return rows[0].Int(0), nil
}

// RecordVersions notes each table's last change, since expiry may remove the only file that names that snapshot.
func (c *Catalog) RecordVersions(ctx context.Context) error {
	rows, err := c.query(ctx, fmt.Sprintf(`
		SELECT t.table_id, s.schema_name, t.table_name, (SELECT max(snapshot_id) FROM %s) AS latest
		FROM %s t JOIN %s s ON s.schema_id = t.schema_id AND s.end_snapshot IS NULL WHERE t.end_snapshot IS NULL`,
		c.qualify("ducklake_snapshot"), c.qualify("ducklake_table"), c.qualify("ducklake_schema")))
	if err != nil || len(rows) == 0 {
		return err
	}
	latest, values := rows[0].Int(3), make([]string, len(rows))
	for i, r := range rows {
		version, err := c.Version(ctx, Table{Schema: r[1], Name: r[2]}, latest)
		if err != nil {
			return err
		}
		values[i] = fmt.Sprintf("(%d, %d, %d)", r.Int(0), latest, version)
	}
	return c.exec(ctx, fmt.Sprintf("INSERT INTO %[1]s VALUES %[2]s; DELETE FROM %[1]s WHERE through < %[3]d",
		c.writable("millrace_versions"), strings.Join(values, ", "), latest))
}

package catalog

import (
	"context"
	"database/sql"
	"fmt"
	"unicode/utf8"

	"github.com/millrace/millrace/pkg/jobs"
)

const quarantineSuffix = "_quarantine"

// Quarantine names the table that holds a table's bad rows.
func (t Table) Quarantine() Table { return Table{Schema: t.Schema, Name: t.Name + quarantineSuffix} }

// KindOf says what has a name: "table", "view" or nothing.
func (c *Catalog) KindOf(ctx context.Context, name Table) (string, error) {
	rows, err := c.query(ctx, "SELECT "+c.kindOf(name)+" AS kind")
	if err != nil {
		return "", fmt.Errorf("look for %s: %w", name, err)
	}
	return rows[0][0], nil
}

func (c *Catalog) kindOf(name Table) string {
	return fmt.Sprintf("CASE WHEN EXISTS (%s AND o.end_snapshot IS NULL) THEN 'view' WHEN EXISTS (%s AND o.end_snapshot IS NULL) THEN 'table' END",
		c.everyIDQuery("view", name), c.everyIDQuery("table", name))
}

// Quarantined gives the counts of rows, with the bad ones, in the commit that carried a load's earlier receipt,
// and that commit's snapshot if it changed the quarantine table.
func (c *Catalog) Quarantined(ctx context.Context, load Load, earlier EarlierWrite) (counts jobs.Rows, snapshot int64, err error) {
	prefix := runPrefix(earlier.Run)
	rows, err := c.query(ctx, fmt.Sprintf("SELECT snapshot_id, commit_extra_info FROM %s WHERE substr(commit_extra_info, 1, %d) = %s",
		c.qualify("ducklake_snapshot_changes"), utf8.RuneCountInString(prefix), Literal(prefix)))
	if err != nil {
		return jobs.Rows{}, 0, fmt.Errorf("read snapshots: %w", err)
	}
	counts, target := earlier.Rows, load.Receipt().Target
	for _, r := range rows {
		if info, err := parseCommitInfo(r[1]); err == nil && info.Target == target && info.Sequence == earlier.Sequence {
			if counts = info.Rows; info.QuarantineChanged {
				snapshot = r.Int(0)
			}
		}
	}
	return counts, snapshot, nil
}

// QuarantineSizes counts the rows of each table that is named as a quarantine table is.
func (c *Catalog) QuarantineSizes(ctx context.Context) (map[Table]int64, error) {
	rows, err := c.query(ctx, fmt.Sprintf(`
		SELECT s.schema_name, t.table_name, CAST(sum(f.record_count - coalesce(d.delete_count, 0)) AS BIGINT) AS size
		FROM %s t JOIN %s s ON s.schema_id = t.schema_id AND s.end_snapshot IS NULL
		JOIN %s f ON f.table_id = t.table_id AND f.end_snapshot IS NULL
		LEFT JOIN %s d ON d.data_file_id = f.data_file_id AND d.end_snapshot IS NULL
		WHERE t.end_snapshot IS NULL AND lower(t.table_name) LIKE %s GROUP BY 1, 2`,
		c.qualify("ducklake_table"), c.qualify("ducklake_schema"), c.qualify("ducklake_data_file"), c.qualify("ducklake_delete_file"), Literal("%"+quarantineSuffix)))
	if err != nil {
		return nil, fmt.Errorf("count the quarantined rows: %w", err)
	}
	sizes := map[Table]int64{}
	for _, r := range rows {
		sizes[Table{Schema: r[0], Name: r[1]}] = r.Int(2)
	}
	return sizes, nil
}

// copyQuarantinedInput is the statement by which a trigger notes the input of a commit that changed only the
// quarantine table. Its receipt names no snapshot, so a restore would forget the input and keep its bad rows.
func (c *Catalog) copyQuarantinedInput(field func(name string) string) string {
	return fmt.Sprintf("INSERT INTO %s SELECT (%s), %s, %s, %s, NEW.snapshot_id WHERE %s IS NOT NULL AND %[4]s NOT LIKE 'run:%%'",
		c.qualify("millrace_inputs"), c.tableIDQuery(field("schema"), field("table")), field("part"), field("input"), field("versions"), field("table_unchanged"))
}

// hasReceipt looks for the receipt of a table that its commit did not change, which its snapshot cannot find.
func (c *Catalog) hasReceipt(ctx context.Context, tx *sql.Tx, info CommitInfo) (bool, error) {
	rows, err := QueryRows(ctx, tx, fmt.Sprintf("SELECT 1 FROM %s WHERE run = %s AND target = %s AND part = %s AND input = %s LIMIT 1",
		c.qualify("millrace_receipts"), Literal(info.Run), Literal(info.Target), Literal(info.Part), Literal(info.Input)))
	return len(rows) > 0, err
}

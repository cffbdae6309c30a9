package catalog

import (
	"context"
	"fmt"
	"strings"
)

// handInput is the input of each row of millrace_inputs that stands for a write by hand which the table's own snapshots do not show.
const handInput = "by hand"

// isHandWrite is true of a row of ducklake_snapshot_changes in which anything but a managed write or compaction added or deleted rows of a table.
func isHandWrite(row, tableID string) string {
	var changes []string
	for _, change := range []string{"inserted_into_table", "deleted_from_table", "inlined_insert", "inlined_delete"} {
		changes = append(changes, fmt.Sprintf("(',' || %s.changes_made || ',') LIKE ('%%,%s:' || %s || ',%%')", row, change, tableID))
	}
	return fmt.Sprintf("%s AND (%s)", isUnmanaged(row), strings.Join(changes, " OR "))
}

func isUnmanaged(row string) string {
	return strings.ReplaceAll(fmt.Sprintf("NOT coalesce(%s OR %s, false)", isManagedCommit, isRewrite), "NEW.", row+".")
}

// LastHandWrite gives the last snapshot in which a table's rows were written by hand, or 0.
func (c *Catalog) LastHandWrite(ctx context.Context, table Table) (int64, error) {
	rows, err := c.query(ctx, fmt.Sprintf(`SELECT max(snapshot_id) FROM (SELECT w.snapshot_id FROM %s w, (%s) AS live WHERE %s
		UNION ALL SELECT snapshot_id FROM %s WHERE table_id IN (%[2]s) AND part = '' AND input = '%[5]s') AS writes`,
		c.qualify("ducklake_snapshot_changes"), c.tableIDQuery(Literal(table.Schema), Literal(table.Name)), isHandWrite("w", "live.table_id"),
		c.qualify("millrace_inputs"), handInput))
	if err != nil {
		return 0, fmt.Errorf("read the snapshots of %s: %w", table, err)
	}
	return rows[0].Int(0), nil
}

// copyRestoredHandWrites is the statement by which a trigger gives a restored table the writes by hand that it gets back.
func (c *Catalog) copyRestoredHandWrites(field func(name string) string) string {
	return fmt.Sprintf("INSERT INTO %s SELECT (%s), '', '%s', '', w.snapshot_id FROM %s w WHERE w.snapshot_id <= CAST(%s AS BIGINT) AND %s",
		c.qualify("millrace_inputs"), c.tableIDQuery(field("schema"), field("table")), handInput, c.qualify("ducklake_snapshot_changes"),
		field("restored_snapshot"), isHandWrite("w", field("restored_table")))
}

// handWriteTrigger remembers a write by hand to a managed table when its snapshot expires, whichever program expires it.
func (c *Catalog) handWriteTrigger() schemaObject {
	const name, changes = "millrace_hand_write", "ducklake_snapshot_changes"
	remember := fmt.Sprintf(`INSERT INTO %s SELECT DISTINCT t.table_id, '', '%s', '', OLD.snapshot_id FROM %s t JOIN %s s ON s.schema_id = t.schema_id
		WHERE %s AND EXISTS (SELECT 1 FROM %s WHERE target = %s)`,
		c.qualify("millrace_inputs"), handInput, c.qualify("ducklake_table"), c.qualify("ducklake_schema"), isHandWrite("OLD", "t.table_id"), c.qualify("millrace_receipts"), targetOfRow)
	if c.postgres {
		return postgresTrigger(name, "AFTER DELETE", changes, isUnmanaged("OLD"), "BEGIN "+remember+"; RETURN NULL; END")
	}
	return sqliteTrigger(name, "DELETE", changes, isUnmanaged("OLD"), remember)
}

package catalog

import (
	"context"
	"fmt"
)

// RenameInput is the input of a rename's receipt. Its versions are the name that the table had at first.
const RenameInput = "renamed"

// Renamed is the part of a commit's info that has the catalog give a table's receipts to its new name. The commit's own receipt is
// numbered under the old name, so that it defeats a concurrent writer of that.
type Renamed struct {
	// NewTarget is the new name, as receipts spell it.
	NewTarget string `json:"renamed_to,omitempty"`
	OldSchema string `json:"old_schema,omitempty"`
	OldName   string `json:"old_table,omitempty"`
	// DataVersion is the snapshot that last changed the rows, which a copy to another schema would hide.
	DataVersion int64 `json:"data_version,omitempty"`
}

// copyRenamed gives the statements by which a trigger does that. The copies follow any receipts of an earlier table of the new name.
func (c *Catalog) copyRenamed(field func(name string) string) string {
	return fmt.Sprintf(`INSERT INTO %[1]s (%[2]s)
		SELECT table_id, snapshot_id, %[3]s, part, input, versions, run, sequence + (SELECT coalesce(max(sequence), 0) FROM %[1]s WHERE target = %[3]s),
			attempt, inserted, updated, deleted FROM %[1]s WHERE %[3]s IS NOT NULL AND target = %[4]s;
		INSERT INTO %[5]s SELECT (%[6]s), NEW.snapshot_id, CAST(%[7]s AS BIGINT) WHERE %[7]s IS NOT NULL`,
		c.qualify("millrace_receipts"), receiptColumns, field("renamed_to"), field("target"),
		c.qualify("millrace_versions"), c.tableIDQuery(field("schema"), field("table")), field("data_version"))
}

// FirstName is the name under which other tables' receipts know a table, however it has been renamed since.
func (c *Catalog) FirstName(ctx context.Context, table Table) (Table, error) {
	rows, err := c.query(ctx, c.firstNameQuery(table))
	if err != nil || len(rows) == 0 {
		return table, err
	}
	return parseFirstName(table, rows[0][0]), nil
}

func (c *Catalog) firstNameQuery(table Table) string {
	return fmt.Sprintf("SELECT versions FROM %s WHERE target = %s AND part = '' AND input = %s AND table_id IN (%s) ORDER BY versions LIMIT 1",
		c.qualify("millrace_receipts"), Literal(Identifier(table.Schema, table.Name)), Literal(RenameInput), c.tableIDQuery(Literal(table.Schema), Literal(table.Name)))
}

// parseFirstName gives the table's present name if it has had no other, or if that was too long for a receipt, and so is hashed.
func parseFirstName(table Table, stored string) Table {
	if entry := changeEntry.FindStringSubmatch("table:" + stored); stored != "" && entry != nil {
		return createdIn(entry)
	}
	return table
}

// nameDuring is the name that a table had when a run wrote it.
func (c *Catalog) nameDuring(ctx context.Context, table Table, run string) (Table, error) {
	rows, err := c.query(ctx, fmt.Sprintf(`SELECT s.schema_name, t.table_name FROM %s r
		JOIN %s t ON t.table_id = r.table_id AND t.begin_snapshot <= r.snapshot_id AND (t.end_snapshot IS NULL OR t.end_snapshot > r.snapshot_id)
		JOIN %s s ON s.schema_id = t.schema_id WHERE r.run = %s AND r.target = %s ORDER BY r.sequence LIMIT 1`,
		c.qualify("millrace_receipts"), c.qualify("ducklake_table"), c.qualify("ducklake_schema"), Literal(run), Literal(Identifier(table.Schema, table.Name))))
	if err != nil || len(rows) == 0 {
		return table, err
	}
	return Table{Schema: rows[0][0], Name: rows[0][1]}, nil
}

// formerIDsQuery continues a query of table ids with those that a table had under other names.
func (c *Catalog) formerIDsQuery(ctx context.Context, table Table) (string, error) {
	if ready, err := c.Ready(ctx); !ready {
		return "", err
	}
	return fmt.Sprintf(" UNION SELECT table_id FROM %s WHERE target = %s", c.qualify("millrace_receipts"), Literal(Identifier(table.Schema, table.Name))), nil
}

package catalog

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"

	"github.com/millrace/millrace/internal/catalog/provenance"
)

// targetOfRow is the SQL for how receipts spell the table t of the schema s.
const targetOfRow = `'"' || replace(s.schema_name, '"', '""') || '"."' || replace(t.table_name, '"', '""') || '"'`

// lastRecord is the SQL for a column of the latest provenance of the table whose id an expression gives.
func (c *Catalog) lastRecord(column, tableID string) string {
	return fmt.Sprintf("(SELECT p.%s FROM %s p WHERE p.table_id = %s ORDER BY p.sequence DESC, p.part DESC LIMIT 1)", column, c.qualify("millrace_provenance"), tableID)
}

// LastWrites describes the latest managed write to each table that has had one.
func (c *Catalog) LastWrites(ctx context.Context) (map[Table]provenance.LastWrite, error) {
	found, err := c.format(ctx)
	if err != nil || found == 0 {
		return nil, err
	}
	recorded := "NULL AS record, NULL AS run, NULL AS snapshot_id"
	if found > 1 {
		const id = "t.table_id"
		recorded = fmt.Sprintf("%s AS record, %s AS run, %s AS snapshot_id", c.lastRecord("record", id), c.lastRecord("run", id), c.lastRecord("snapshot_id", id))
	}
	rows, err := c.query(ctx, fmt.Sprintf(`SELECT s.schema_name, t.table_name, %s FROM %s t JOIN %s s ON s.schema_id = t.schema_id
		WHERE t.end_snapshot IS NULL AND s.end_snapshot IS NULL`, recorded, c.qualify("ducklake_table"), c.qualify("ducklake_schema")))
	if err != nil {
		return nil, fmt.Errorf("read the tables' provenance: %w", err)
	}
	all := map[Table]provenance.LastWrite{}
	for _, r := range rows {
		table := Table{Schema: r[0], Name: r[1]}
		last, err := parseLastWrite(table, r[2])
		if err != nil {
			return nil, err
		}
		last.Run, last.Snapshot = r[3], r.Int(4)
		all[table] = last
	}
	if err := c.addReceipts(ctx, all, "true"); err != nil {
		return nil, err
	}
	for table, last := range all {
		if last.Run == "" {
			delete(all, table)
		}
	}
	return all, nil
}

// LastWrite is LastWrites for the table whose state has been read. It leaves out the run and the snapshot of a record.
func (c *Catalog) LastWrite(ctx context.Context, table Table, state TableState) (provenance.LastWrite, error) {
	last, err := parseLastWrite(table, state.lastRecord)
	if err != nil || state.TableID == "" || last.Shape.Strategy != "" {
		return last, err
	}
	one := map[Table]provenance.LastWrite{table: last}
	err = c.addReceipts(ctx, one, "t.table_id = "+state.TableID)
	return one[table], err
}

func parseLastWrite(table Table, record string) (last provenance.LastWrite, err error) {
	if last.Recorded = record != ""; last.Recorded {
		if err := json.Unmarshal([]byte(record), &last.Record); err != nil {
			return last, fmt.Errorf("read the provenance of %s: %w", table, err)
		}
	}
	return last, nil
}

// addReceipts gives each table whose shape is not recorded what its last receipt and its columns tell of it.
func (c *Catalog) addReceipts(ctx context.Context, tables map[Table]provenance.LastWrite, condition string) error {
	known := true
	for _, last := range tables {
		known = known && last.Shape.Strategy != ""
	}
	if known {
		return nil
	}
	rows, err := c.query(ctx, fmt.Sprintf(`
		SELECT o.schema_name, o.table_name, r.run, r.part, CASE WHEN EXISTS (
			SELECT 1 FROM %[4]s v WHERE v.schema_id = o.schema_id AND v.end_snapshot IS NULL AND lower(v.view_name) = lower(o.table_name || '_current')
		) AND 3 = (
			SELECT count(*) FROM %[5]s k WHERE k.table_id = o.table_id AND k.end_snapshot IS NULL AND k.parent_column IS NULL
			AND lower(k.column_name) IN ('valid_from', 'valid_to', 'is_current')
		) THEN 1 END AS has_history
		FROM (SELECT s.schema_name, t.table_name, t.schema_id, t.table_id, %[7]s AS target
			FROM %[1]s t JOIN %[2]s s ON s.schema_id = t.schema_id WHERE t.end_snapshot IS NULL AND s.end_snapshot IS NULL AND %[6]s) o
		JOIN %[3]s r ON r.target = o.target AND r.table_id = o.table_id AND r.sequence = (SELECT max(sequence) FROM %[3]s WHERE target = o.target)`,
		c.qualify("ducklake_table"), c.qualify("ducklake_schema"), c.qualify("millrace_receipts"), c.qualify("ducklake_view"), c.qualify("ducklake_column"),
		condition, targetOfRow))
	if err != nil {
		return fmt.Errorf("read the tables' last receipts: %w", err)
	}
	for _, r := range rows {
		table := Table{Schema: r[0], Name: r[1]}
		if last, wanted := tables[table]; wanted && last.Shape.Strategy == "" {
			last.Partition, last.HasHistory, last.Run = r[3], r[4] != "", cmp.Or(last.Run, r[2])
			tables[table] = last
		}
	}
	return nil
}

// Amend stores a record in the place of that of a table's last write, unless another write has come since that was read.
func (c *Catalog) Amend(ctx context.Context, table Table, last provenance.LastWrite) error {
	record, _ := json.Marshal(last.Record) // It holds only text, numbers and times.
	id := "(" + c.tableIDQuery(Literal(table.Schema), Literal(table.Name)) + ")"
	// A table without a record gets one with the sequence number 0, which any write's follows, and the snapshot 0, which no restore leaves out.
	statement := fmt.Sprintf(`UPDATE %[1]s SET record = %[4]s WHERE table_id = %[2]s AND run = %[3]s AND sequence = %[5]s AND part = %[6]s;
		INSERT INTO %[1]s (table_id, part, sequence, snapshot_id, run, record)
		SELECT %[2]s, '', 0, 0, %[3]s, %[4]s WHERE %[2]s IS NOT NULL AND NOT EXISTS (SELECT 1 FROM %[1]s WHERE table_id = %[2]s)`,
		c.qualify("millrace_provenance"), id, Literal(last.Run), Literal(string(record)), c.lastRecord("sequence", id), c.lastRecord("part", id))
	if err := c.exec(ctx, statement); err != nil {
		return fmt.Errorf("store the provenance of %s: %w", table, err)
	}
	return nil
}

// PartitionRecord gives the latest record of one partition of a table, or of the whole table, if there is one.
func (c *Catalog) PartitionRecord(ctx context.Context, table Table, partition string) (provenance.LastWrite, error) {
	rows, err := c.query(ctx, fmt.Sprintf("SELECT record FROM %s WHERE table_id = (%s) AND part = %s ORDER BY sequence DESC LIMIT 1",
		c.qualify("millrace_provenance"), c.tableIDQuery(Literal(table.Schema), Literal(table.Name)), Literal(indexable(partition))))
	if err != nil || len(rows) == 0 {
		return provenance.LastWrite{}, err
	}
	return parseLastWrite(table, rows[0][0])
}

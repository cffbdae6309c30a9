package catalog

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/millrace/millrace/internal/catalog/provenance"
)

// Provenance gives the latest record of each partition of each table, or of the whole table under the
// empty key. A table that version 0.1 or a script's own statements wrote has none.
func (c *Catalog) Provenance(ctx context.Context) (map[Table]map[string]provenance.Stored, error) {
	if found, err := c.has(ctx, "millrace_provenance"); !found {
		return nil, err
	}
	rows, err := c.query(ctx, fmt.Sprintf(`
		SELECT s.schema_name, t.table_name, p.run, p.snapshot_id, p.record
		FROM %[1]s t JOIN %[2]s s ON s.schema_id = t.schema_id AND s.end_snapshot IS NULL
		JOIN (SELECT table_id, part, max(sequence) AS sequence FROM %[3]s GROUP BY table_id, part) latest ON latest.table_id = t.table_id
		JOIN %[3]s p ON p.table_id = latest.table_id AND p.part = latest.part AND p.sequence = latest.sequence
		WHERE t.end_snapshot IS NULL ORDER BY p.sequence`, c.qualify("ducklake_table"), c.qualify("ducklake_schema"), c.qualify("millrace_provenance")))
	if err != nil {
		return nil, fmt.Errorf("read the tables' provenance: %w", err)
	}
	all := map[Table]map[string]provenance.Stored{}
	for _, r := range rows {
		table, stored := Table{Schema: r[0], Name: r[1]}, provenance.Stored{Run: r[2], Snapshot: r.Int(3)}
		if err := json.Unmarshal([]byte(r[4]), &stored.Record); err != nil {
			return nil, fmt.Errorf("read the provenance of %s: %w", table, err)
		}
		if stored.Assumed {
			continue
		}
		// A write of the whole table supersedes the partitions that it once had.
		if all[table] == nil || stored.Partition == "" {
			all[table] = map[string]provenance.Stored{}
		}
		all[table][stored.Partition] = stored
	}
	return all, nil
}

// copyProvenance is the statement by which a trigger stores the record in a commit's info, if it has one.
func (c *Catalog) copyProvenance(field func(name string) string) string {
	return fmt.Sprintf("INSERT INTO %s SELECT (%s), %s, CAST(%s AS BIGINT), NEW.snapshot_id, %s, %s WHERE %[6]s IS NOT NULL",
		c.qualify("millrace_provenance"), c.tableIDQuery(field("schema"), field("table")), field("part"), field("sequence"), field("run"), field("provenance"))
}

// copyRestoredProvenance is the statement by which a trigger gives a restored table the records of the rows that it gets back.
func (c *Catalog) copyRestoredProvenance(field func(name string) string) string {
	return fmt.Sprintf("INSERT INTO %[1]s SELECT (%[2]s), part, sequence, snapshot_id, run, record FROM %[1]s WHERE table_id = CAST(%[3]s AS BIGINT) AND snapshot_id <= CAST(%[4]s AS BIGINT)",
		c.qualify("millrace_provenance"), c.tableIDQuery(field("schema"), field("table")), field("restored_table"), field("restored_snapshot"))
}

// insertProvenance is the statement that stores the record of a write which found its rows in the table already.
func (c *Catalog) insertProvenance(tableID string, snapshot int64, run string, r Receipt) string {
	record, _ := json.Marshal(r.Provenance) // It holds only text and numbers.
	return fmt.Sprintf("INSERT INTO %s VALUES (%s, %s, %d, %d, %s, %s)",
		c.writable("millrace_provenance"), tableID, Literal(r.Part), r.Sequence, snapshot, Literal(run), Literal(string(record)))
}

// PruneProvenance deletes the records to which no restore can go back. The partitions of a full refresh share one sequence number.
func (c *Catalog) PruneProvenance(ctx context.Context) error {
	// Joined by OR, the two conditions could have Postgres search the second list once for each record.
	return c.exec(ctx, fmt.Sprintf(`DELETE FROM %[1]s WHERE table_id NOT IN (SELECT table_id FROM %[2]s);
		DELETE FROM %[1]s WHERE (table_id, part, sequence) IN (SELECT p.table_id, p.part, p.sequence FROM %[1]s p JOIN (
			SELECT table_id, part, max(sequence) AS sequence FROM %[1]s WHERE snapshot_id <= (SELECT min(snapshot_id) FROM %[3]s) GROUP BY table_id, part
		) oldest ON oldest.table_id = p.table_id AND oldest.part = p.part AND p.sequence < oldest.sequence)`,
		c.writable("millrace_provenance"), c.writable("ducklake_table"), c.writable("ducklake_snapshot")))
}

// ProvenanceAt gives the record of a table's last managed write up to a snapshot, in any partition. It is zero if there is none.
func (c *Catalog) ProvenanceAt(ctx context.Context, table Table, upTo int64) (stored provenance.Stored, err error) {
	rows, err := c.query(ctx, fmt.Sprintf("SELECT run, snapshot_id, record FROM %s WHERE table_id IN (%s) AND snapshot_id <= %d ORDER BY sequence DESC LIMIT 1",
		c.qualify("millrace_provenance"), c.tableIDQuery(Literal(table.Schema), Literal(table.Name)), upTo))
	if err != nil || len(rows) == 0 {
		return stored, err
	}
	stored.Run, stored.Snapshot = rows[0][0], rows[0].Int(1)
	return stored, json.Unmarshal([]byte(rows[0][2]), &stored.Record)
}

package catalog

import (
	"context"
	"encoding/json"
	"fmt"
	"math/big"

	"github.com/millrace/millrace/pkg/jobs"
)

// PartitionColumn holds each row's key in a partitioned table, whose files are split by it.
const PartitionColumn = "_wm_partition"

// TableState is what the catalog knows of a table at one moment.
type TableState struct {
	// TableID is empty when there is no such table.
	TableID    string
	Sequence   int64
	LastChange int64
	// Size is that of the write's partition, if it has one, and negative if only the rows can tell.
	Size int64
	// MinHash is that of the table's rows, if the commit that wrote them all recorded it.
	MinHash string
	// GreatestKey is a number that no value of Load.Key exceeds, or nil if none is known.
	GreatestKey *big.Int
	// NoRows is set beside Load.Key if the table is sure to be empty. Size leaves out rows that are inlined in the catalog.
	NoRows bool
	// CurrentView says what has the name of the table's view of current rows: "view", "table" or nothing.
	CurrentView string
	// Earlier is the receipt that makes this write needless, if there is one.
	Earlier *EarlierWrite

	// lastRecord is the table's latest provenance, which LastWrite reads.
	lastRecord string
}

// EarlierWrite is what a receipt says of the write that left it.
type EarlierWrite struct {
	Run      string
	Attempt  int
	Sequence int64
	Snapshot int64
	Rows     jobs.Rows
}

// ReadState uses one statement, so that the sequence number and the search for
// a receipt see the same commits.
func (c *Catalog) ReadState(ctx context.Context, load Load) (TableState, error) {
	states, err := c.ReadStates(ctx, []Load{load})
	if err != nil {
		return TableState{}, err
	}
	return states[0], nil
}

// ReadStates is ReadState for several tables.
func (c *Catalog) ReadStates(ctx context.Context, loads []Load) ([]TableState, error) {
	queries, states := make([]string, len(loads)), make([]TableState, len(loads))
	for i, load := range loads {
		queries[i] = c.stateQuery(load)
	}
	results, err := c.queryEach(ctx, queries)
	if err != nil {
		return nil, fmt.Errorf("read the receipts of %s: %w", Identifier(loads[0].Table.Schema, loads[0].Table.Name), err)
	}
	for i, rows := range results {
		states[i] = stateOf(rows[0])
	}
	return states, nil
}

func (c *Catalog) stateQuery(load Load) string {
	r := load.Receipt()
	samePart := ""
	if r.Part != "" {
		samePart = "AND part <> '' AND part = " + Literal(r.Part) // The first condition is that of an index.
	}
	return fmt.Sprintf(`
		WITH live AS (%[1]s), earlier AS (%[2]s),
		latest AS (SELECT snapshot_id, table_id FROM %[3]s WHERE target = %[4]s %[5]s AND snapshot_id IS NOT NULL ORDER BY sequence DESC LIMIT 1)
		SELECT (SELECT table_id FROM live) AS table_id,
			(SELECT max(sequence) FROM %[3]s WHERE target = %[4]s) AS last_sequence,
			(SELECT snapshot_id FROM latest) AS last_change,
			e.sequence, e.run, e.snapshot_id, e.inserted, e.updated, e.deleted, %[6]s AS current_view, %[7]s, %[9]s, e.attempt, %[8]s AS last_record
		FROM (SELECT 1) AS one LEFT JOIN earlier e ON true`,
		c.tableIDQuery(Literal(r.Schema), Literal(r.Table)), c.earlierQuery(load, r), c.qualify("millrace_receipts"), Literal(r.Target), samePart,
		c.currentViewKind(load), c.contentsOf(load), c.lastRecord("record", "(SELECT table_id FROM live)"), c.keyBounds(load.Key))
}

// keyBounds is the SQL for the bound that the statistics of the table live give a column of whole numbers, on which DuckDB relies too,
// and for whether the table has no inlined rows.
func (c *Catalog) keyBounds(column string) string {
	if column == "" {
		return "NULL AS greatest_key, 0 AS none_inlined"
	}
	const isLive = "table_id = (SELECT table_id FROM live)"
	return fmt.Sprintf(`(SELECT max(max_value) FROM %s WHERE %s AND column_id = (SELECT column_id FROM %s WHERE %[2]s AND column_name = %[4]s
		AND end_snapshot IS NULL AND parent_column IS NULL AND column_type IN ('int16', 'int32', 'int64', 'uint16', 'uint32', 'uint64'))) AS greatest_key,
		CASE WHEN EXISTS (SELECT 1 FROM %[5]s WHERE %[2]s) THEN 0 ELSE 1 END AS none_inlined`,
		c.qualify("ducklake_table_column_stats"), isLive, c.qualify("ducklake_column"), Literal(column), c.qualify("ducklake_inlined_data_tables"))
}

func stateOf(got Row) TableState {
	state := TableState{TableID: got[0], Sequence: got.Int(1), LastChange: got.Int(2), CurrentView: got[9], Size: got.Int(10) - got.Int(11)}
	state.lastRecord = got[len(got)-1]
	state.GreatestKey, _ = new(big.Int).SetString(got[13], 10)
	state.NoRows = got.Int(10) == 0 && got.Int(14) == 1
	// With no file added and no column altered since that commit, any other change has left fewer rows.
	var last Receipt
	if json.Unmarshal([]byte(got[12]), &last) == nil && last.Inserted == state.Size {
		state.MinHash = last.MinHash
	}
	if got[3] != "" {
		state.Earlier = &EarlierWrite{
			Run:      got[4],
			Attempt:  int(got.Int(15)),
			Sequence: got.Int(3),
			Snapshot: got.Int(5),
			Rows:     jobs.Rows{Inserted: got.Int(6), Updated: got.Int(7), Deleted: got.Int(8)},
		}
	}
	return state
}

// earlierQuery selects the receipt that makes a write needless. One counts if this
// run made it: from the same input whatever has happened since, or in a later attempt.
// So does one that names the input and the present table, or that a restore has copied to it.
func (c *Catalog) earlierQuery(load Load, r Receipt) string {
	const isLive = "table_id IN (SELECT table_id FROM live)"
	receipts := fmt.Sprintf("SELECT sequence, run, attempt, snapshot_id, inserted, updated, deleted FROM %s WHERE target = %s AND part = %s",
		c.qualify("millrace_receipts"), Literal(r.Target), Literal(r.Part))
	query := fmt.Sprintf("%s AND run = %s AND (input = %s OR attempt > %d) AND EXISTS (SELECT 1 FROM live)", receipts, Literal(load.Origin.Run), Literal(r.Input), load.Origin.Attempt)
	if load.Input != "" && !load.Reloads {
		input := fmt.Sprintf("input = %s AND versions = %s AND %s", Literal(r.Input), Literal(r.Versions), isLive)
		written, copied := input, input
		if r.Part != "" {
			replaced := c.replacedAt(isLive, r.Part)
			// The receipt of a write that changed nothing has no snapshot.
			written += fmt.Sprintf(" AND coalesce(snapshot_id >= %s, sequence > (SELECT coalesce(max(sequence), 0) FROM %s WHERE target = %s AND part = %s AND snapshot_id <= %[1]s))",
				replaced, c.qualify("millrace_receipts"), Literal(r.Target), Literal(r.Part))
			copied += " AND snapshot_id >= " + replaced
		}
		query += fmt.Sprintf(" UNION ALL %s AND %s UNION ALL SELECT 0, '', 0, NULL, 0, 0, 0 FROM %s WHERE part = %s AND %s",
			receipts, written, c.qualify("millrace_inputs"), Literal(r.Part), copied)
	}
	return fmt.Sprintf("SELECT * FROM (%s) AS found ORDER BY sequence DESC LIMIT 1", query)
}

// currentViewKind is the SQL for TableState.CurrentView.
func (c *Catalog) currentViewKind(load Load) string {
	if !load.MayHaveView {
		return "NULL"
	}
	return c.kindOf(load.Table.Current())
}

// contentsOf is the SQL for the rows that a whole table's files hold, those deleted from
// them, and the commit info of its last managed change if that may still describe them.
// A delete file stays listed when its data file has gone.
func (c *Catalog) contentsOf(load Load) string {
	if load.Partition != "" {
		return c.partitionSize(load.Partition) + " AS stored, 0 AS removed, NULL AS last_info"
	}
	return fmt.Sprintf(`
		(SELECT sum(record_count) FROM %[1]s WHERE table_id IN (SELECT table_id FROM live) AND end_snapshot IS NULL) AS stored,
		(SELECT sum(d.delete_count) FROM %[2]s d JOIN %[1]s f ON f.data_file_id = d.data_file_id
			WHERE d.table_id IN (SELECT table_id FROM live) AND d.end_snapshot IS NULL AND f.end_snapshot IS NULL) AS removed,
		(SELECT commit_extra_info FROM %[3]s c JOIN latest l ON l.snapshot_id = c.snapshot_id
			WHERE %[5]t AND l.table_id IN (SELECT table_id FROM live)
			AND NOT EXISTS (SELECT 1 FROM %[1]s WHERE table_id = l.table_id AND coalesce(partial_max, begin_snapshot) > l.snapshot_id)
			AND NOT EXISTS (SELECT 1 FROM %[4]s WHERE table_id = l.table_id AND coalesce(end_snapshot, begin_snapshot) > l.snapshot_id)) AS last_info`,
		c.qualify("ducklake_data_file"), c.qualify("ducklake_delete_file"), c.qualify("ducklake_snapshot_changes"), c.qualify("ducklake_column"), load.Replaces)
}

// partitionSize is the SQL for the number of rows in a partition of the table live, which costs far less than
// a scan. It gives -1 if a hand edit has left a file with several keys, or rows in the catalog itself.
func (c *Catalog) partitionSize(key string) string {
	const isLive = "table_id IN (SELECT table_id FROM live)"
	return fmt.Sprintf(`(
		SELECT CASE WHEN count(*) = (SELECT count(*) FROM %[1]s WHERE %[2]s AND end_snapshot IS NULL) AND NOT EXISTS (SELECT 1 FROM %[3]s WHERE %[2]s)
			THEN coalesce(sum(CASE WHEN s.min_value = %[4]s THEN f.record_count - coalesce(
				(SELECT sum(delete_count) FROM %[5]s d WHERE d.data_file_id = f.data_file_id AND d.end_snapshot IS NULL), 0) END), 0)
			ELSE -1 END
		FROM %[6]s s JOIN %[1]s f ON f.data_file_id = s.data_file_id
		WHERE s.%[2]s AND f.end_snapshot IS NULL AND s.min_value = s.max_value AND s.null_count = 0 AND s.column_id IN (
			SELECT column_id FROM %[7]s WHERE %[2]s AND end_snapshot IS NULL AND parent_column IS NULL AND column_name = %[8]s))`,
		c.qualify("ducklake_data_file"), isLive, c.qualify("ducklake_inlined_data_tables"), Literal(key), c.qualify("ducklake_delete_file"),
		c.qualify("ducklake_file_column_stats"), c.qualify("ducklake_column"), Literal(PartitionColumn))
}

package lake

import (
	"context"
	"crypto/sha256"
	"database/sql"
	"encoding/json"
	"fmt"
	"strings"
	"unicode"

	"github.com/millrace/millrace/pkg/jobs"
)

const (
	// stampFormat is the version of the JSON in a commit's extra info. Commits keep theirs when the catalog is migrated.
	stampFormat    = 1
	commitAuthor   = "millrace"
	receiptColumns = "table_id, snapshot_id, target, part, input, versions, run, sequence, attempt, inserted, updated, deleted"
	maxInputLength = 256
)

// Origin says which attempt of which run makes a commit.
type Origin struct {
	Run     string `json:"run"`
	Attempt int    `json:"attempt"`
}

// stamp is the extra info of a commit. Format and the run stay first, so that a
// run's commits can be found by a prefix.
type stamp struct {
	Format int `json:"format"`
	Origin
	// Token tells the commits of a script's own statements apart.
	Token string `json:"token,omitempty"`
	// Keeps is set by upkeep.
	Keeps *keptVersion `json:"keeps,omitempty"`
	*receipt
}

// receipt records that a table has taken an input.
type receipt struct {
	Target   string `json:"target"`
	Sequence int64  `json:"sequence"`
	Schema   string `json:"schema"`
	Table    string `json:"table"`
	// Part is the partition, and empty for a table that has none.
	Part     string `json:"part"`
	Input    string `json:"input"`
	Versions string `json:"versions"`
	jobs.Rows
	// Checksum is that of the rows with which a replace filled the whole table.
	Checksum string `json:"checksum,omitempty"`
	// Objects are digests of the objects of a glob that the write took.
	Objects []string `json:"objects,omitempty"`
	// Positions are the ranges of source positions that it took.
	Positions []storedRange `json:"positions,omitempty"`
	restorePoint
}

func (s stamp) String() string {
	s.Format = stampFormat
	text, _ := json.Marshal(s) // It holds only strings and integers.
	return string(text)
}

// parseStamp reads a commit's extra info. The receipt is empty if the commit has none.
func parseStamp(text string) (stamp, error) {
	s := stamp{receipt: &receipt{}}
	err := json.Unmarshal([]byte(text), &s)
	return s, err
}

// runPrefix is how every stamp of a run begins.
func runPrefix(run string) string {
	quoted, _ := json.Marshal(run) // A string always has a JSON form.
	return fmt.Sprintf(`{"format":%d,"run":%s,`, stampFormat, quoted)
}

// storable keeps an identity readable if it can, and short enough to index.
func storable(identity string) string {
	awkward := func(r rune) bool { return r == unicode.ReplacementChar || r == '\\' || !unicode.IsPrint(r) }
	if len(identity) <= maxInputLength && !strings.ContainsFunc(identity, awkward) {
		return identity
	}
	return fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(identity)))
}

// ledger is what the catalog knows of a table at one moment.
type ledger struct {
	// tableID is empty when there is no such table.
	tableID    string
	sequence   int64
	lastChange int64
	// size is that of the write's partition, if it has one, and negative if only the rows can tell.
	size int64
	// checksum is that of the table's rows, if the commit that wrote them all recorded it.
	checksum string
	// companion says what has the name of the table's view of current rows: "view", "table" or nothing.
	companion string
	// earlier is the receipt that makes this write needless, if there is one.
	earlier *earlierWrite
}

type earlierWrite struct {
	run      string
	snapshot int64
	rows     jobs.Rows
}

// readLedger uses one statement, so that the sequence number and the search for
// a receipt see the same commits.
func (c *Catalog) readLedger(ctx context.Context, w Write) (ledger, error) {
	r := w.receipt()
	samePart := ""
	if r.Part != "" {
		samePart = "AND part <> '' AND part = " + literal(r.Part) // The first condition is that of an index.
	}
	rows, err := c.query(ctx, fmt.Sprintf(`
		WITH live AS (%[1]s), earlier AS (%[2]s),
		latest AS (SELECT snapshot_id, table_id FROM %[3]s WHERE target = %[4]s %[5]s AND snapshot_id IS NOT NULL ORDER BY sequence DESC LIMIT 1)
		SELECT (SELECT table_id FROM live) AS table_id,
			(SELECT max(sequence) FROM %[3]s WHERE target = %[4]s) AS last_sequence,
			(SELECT snapshot_id FROM latest) AS last_change,
			e.sequence, e.run, e.snapshot_id, e.inserted, e.updated, e.deleted, %[6]s AS companion, %[7]s
		FROM (SELECT 1) AS one LEFT JOIN earlier e ON true`,
		c.tableIDQuery(literal(r.Schema), literal(r.Table)), c.earlierQuery(w, r), c.qualify("millrace_receipts"), literal(r.Target), samePart,
		c.companionOf(w), c.contentsOf(w)))
	if err != nil {
		return ledger{}, fmt.Errorf("read the receipts of %s: %w", r.Target, err)
	}
	got := rows[0]
	l := ledger{tableID: got[0], sequence: got.number(1), lastChange: got.number(2), companion: got[9], size: got.number(10) - got.number(11)}
	// With no file added and no column altered since that commit, any other change has left fewer rows.
	var last receipt
	if json.Unmarshal([]byte(got[12]), &last) == nil && last.Inserted == l.size {
		l.checksum = last.Checksum
	}
	if got[3] != "" {
		l.earlier = &earlierWrite{
			run:      got[4],
			snapshot: got.number(5),
			rows:     jobs.Rows{Inserted: got.number(6), Updated: got.number(7), Deleted: got.number(8)},
		}
	}
	return l, nil
}

// earlierQuery selects the receipt that makes a write needless. One counts if this
// run made it: from the same input whatever has happened since, or in a later attempt.
// So does one that names the input and the present table, or that a restore has handed on to it.
func (c *Catalog) earlierQuery(w Write, r receipt) string {
	const isLive = "table_id IN (SELECT table_id FROM live)"
	receipts := fmt.Sprintf("SELECT sequence, run, snapshot_id, inserted, updated, deleted FROM %s WHERE target = %s AND part = %s",
		c.qualify("millrace_receipts"), literal(r.Target), literal(r.Part))
	query := fmt.Sprintf("%s AND run = %s AND (input = %s OR attempt > %d) AND EXISTS (SELECT 1 FROM live)", receipts, literal(w.Origin.Run), literal(r.Input), w.Origin.Attempt)
	if w.Input != "" && !w.Repeats() {
		input := fmt.Sprintf("input = %s AND versions = %s AND %s", literal(r.Input), literal(r.Versions), isLive)
		query += fmt.Sprintf(" UNION ALL %s AND %s UNION ALL SELECT 0, '', NULL, 0, 0, 0 FROM %s WHERE part = %s AND %[2]s",
			receipts, input, c.qualify("millrace_inputs"), literal(r.Part))
	}
	return fmt.Sprintf("SELECT * FROM (%s) AS found ORDER BY sequence DESC LIMIT 1", query)
}

// companionOf is the SQL for a ledger's companion, where that matters.
func (c *Catalog) companionOf(w Write) string {
	if !w.Strategy.Properties().KeepsHistory && w.Strategy != restoring {
		return "NULL"
	}
	view := w.Table.Current()
	return fmt.Sprintf("CASE WHEN EXISTS (%s AND o.end_snapshot IS NULL) THEN 'view' WHEN EXISTS (%s AND o.end_snapshot IS NULL) THEN 'table' END",
		c.everyIDQuery("view", view), c.everyIDQuery("table", view))
}

// contentsOf is the SQL for the rows that a whole table's files hold, those deleted from
// them, and the stamp of its last managed change if that may still describe them.
// A delete file stays listed when its data file has gone.
func (c *Catalog) contentsOf(w Write) string {
	if w.Partition != "" {
		return c.partitionSize(w.Partition) + " AS stored, 0 AS removed, NULL AS last_stamp"
	}
	return fmt.Sprintf(`
		(SELECT sum(record_count) FROM %[1]s WHERE table_id IN (SELECT table_id FROM live) AND end_snapshot IS NULL) AS stored,
		(SELECT sum(d.delete_count) FROM %[2]s d JOIN %[1]s f ON f.data_file_id = d.data_file_id
			WHERE d.table_id IN (SELECT table_id FROM live) AND d.end_snapshot IS NULL AND f.end_snapshot IS NULL) AS removed,
		(SELECT commit_extra_info FROM %[3]s c JOIN latest l ON l.snapshot_id = c.snapshot_id
			WHERE l.table_id IN (SELECT table_id FROM live)
			AND NOT EXISTS (SELECT 1 FROM %[1]s WHERE table_id = l.table_id AND coalesce(partial_max, begin_snapshot) > l.snapshot_id)
			AND NOT EXISTS (SELECT 1 FROM %[4]s WHERE table_id = l.table_id AND coalesce(end_snapshot, begin_snapshot) > l.snapshot_id)) AS last_stamp`,
		c.qualify("ducklake_data_file"), c.qualify("ducklake_delete_file"), c.qualify("ducklake_snapshot_changes"), c.qualify("ducklake_column"))
}

// insertReceipt records a write that changed nothing, and so has no commit to
// carry its receipt. Without one, a stale attempt could later undo newer rows.
func (c *Catalog) insertReceipt(ctx context.Context, state ledger, origin Origin, r receipt) error {
	insert := fmt.Sprintf("INSERT INTO %s (%s) VALUES (%s, NULL, %s, %s, %s, %s, %s, %d, %d, 0, 0, 0)",
		c.writable("millrace_receipts"), receiptColumns, state.tableID, literal(r.Target), literal(r.Part), literal(r.Input), literal(r.Versions),
		literal(origin.Run), r.Sequence, origin.Attempt)
	if len(r.Positions) == 0 {
		_, err := c.db.ExecContext(ctx, insert)
		return err
	}
	// The rows that made it needless are those of the last change, so a restore to before that forgets these positions too.
	return c.transact(ctx, func(tx *sql.Tx) error {
		_, err := tx.ExecContext(ctx, insert+"; "+c.insertPositions(state.tableID, state.lastChange, r.Positions))
		return err
	})
}

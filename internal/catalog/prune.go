package catalog

import (
	"context"
	"database/sql"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

const (
	// SourcesInput is the input of a write that is known by its arguments and by all that it reads.
	// Its versions are a hash of the arguments and the objects, a space, and the version of each table.
	SourcesInput = "sources"
	// expiredAttempt replaces the attempt in a receipt whose run has expired.
	expiredAttempt = -1
	// expiredInputs are the versions of a row of millrace_inputs that stands for all the inputs whose records were pruned.
	expiredInputs = "expired"
	// pruneStep bounds the runs or the receipts of one transaction, for which other writers may wait.
	pruneStep = 1000
)

// ExpiredRun is a run that nothing can start again, and whose batches are gone from the storage.
type ExpiredRun struct {
	ID string
	// Batches identifies each, as a write's objects do.
	Batches []string
}

// IsExpired reports whether this stands for any number of inputs that cannot be loaded again.
func (i Input) IsExpired() bool { return i.Versions == expiredInputs }

// PruneReceipts forgets the batches of runs that have expired. It deletes their receipts, and those of earlier such
// runs, once their snapshots have expired too. The catalog must not be one that is reached through DuckDB.
func (c *Catalog) PruneReceipts(ctx context.Context, runs []ExpiredRun) (err error) {
	for some := range slices.Chunk(runs, pruneStep) {
		if err == nil {
			err = c.execAtomically(ctx, c.expireRuns(some))
		}
	}
	var rows []Row
	if err == nil {
		rows, err = c.query(ctx, c.prunableQuery())
		rows = withoutLastSources(rows)
	}
	for err == nil && len(rows) > 0 {
		count := 1
		for count < min(len(rows), pruneStep) && slices.Equal(rows[count][:3], rows[0][:3]) {
			count++
		}
		err = c.execAtomically(ctx, c.deleteReceipts(rows[:count]))
		rows = rows[count:]
	}
	if err != nil {
		return fmt.Errorf("prune receipts: %w", err)
	}
	return nil
}

func (c *Catalog) execAtomically(ctx context.Context, statements string) error {
	unlock, err := c.LockWriters(ctx, Retries{})
	if err != nil {
		return err
	}
	defer unlock()
	return c.transact(ctx, func(tx *sql.Tx) error {
		_, err := tx.ExecContext(ctx, statements)
		return err
	})
}

func (c *Catalog) expireRuns(runs []ExpiredRun) string {
	ids, batches := []string{}, []string{"''"}
	for _, run := range runs {
		ids = append(ids, Literal(run.ID))
		for _, digest := range objectDigests(run.Batches) {
			batches = append(batches, Literal(digest))
		}
	}
	receipts, inputs := c.qualify("millrace_receipts"), c.qualify("millrace_inputs")
	ours := "run IN (" + strings.Join(ids, ", ") + ")"
	taken := fmt.Sprintf(`FROM %[1]s WHERE table_id IN (SELECT table_id FROM %[2]s t WHERE EXISTS (SELECT 1 FROM %[1]s i WHERE i.table_id = t.table_id))
		AND part IN (SELECT '' UNION SELECT part FROM %[3]s WHERE %[4]s) AND input = %[5]s AND versions IN (%[6]s)`,
		inputs, c.qualify("ducklake_table"), receipts, ours, Literal(objectInput), strings.Join(batches, ", "))
	return fmt.Sprintf("UPDATE %s SET attempt = %d WHERE %s; %s; DELETE %s", receipts, expiredAttempt, ours, c.noteExpired(objectInput, taken), taken)
}

// noteExpired is the statement that leaves one row for the inputs that a FROM clause selects, unless their table or partition has it.
// A full refresh then still knows that it lacks something, also after a restore.
func (c *Catalog) noteExpired(input, from string) string {
	return fmt.Sprintf(`INSERT INTO %[1]s SELECT table_id, part, %[2]s, %[3]s, snapshot_id FROM (SELECT table_id, part, min(snapshot_id) AS snapshot_id %[4]s GROUP BY table_id, part) AS gone
		WHERE NOT EXISTS (SELECT 1 FROM %[1]s i WHERE i.table_id = gone.table_id AND i.part = gone.part AND i.input = %[2]s AND i.versions = %[3]s)`,
		c.qualify("millrace_inputs"), Literal(input), Literal(expiredInputs), from)
}

// prunableQuery selects the target, table, partition, sequence number and inserted rows of each receipt that nothing reads any more,
// and for SourcesInput its versions.
//
// Its input must be one that cannot come again: the run itself, a request, one record of a batch, or versions of tables,
// which withoutLastSources judges. These stay all the same:
//   - a partition's first and its first with rows, which tell how the table began, and its last, which holds the sequence number;
//   - its last change up to the oldest snapshot, which is its version there;
//   - one with a ReplaceMark, which tells the earlier receipts without a snapshot from the later;
//   - one that defined a column, which would otherwise count as declared;
//   - one that may be of a kept commit to the quarantine table alone, which a repair of the triggers would take for lost.
func (c *Catalog) prunableQuery() string {
	return fmt.Sprintf(`
		WITH ends AS (
			SELECT target, table_id, part, min(sequence) AS first_write, max(sequence) AS last_write, min(CASE WHEN inserted > 0 THEN sequence END) AS first_load,
				max(CASE WHEN snapshot_id <= %[2]s THEN sequence ELSE 0 END) AS old_change
			FROM %[1]s GROUP BY target, table_id, part)
		SELECT r.target, r.table_id, r.part, r.sequence, r.inserted, CASE WHEN r.input = %[4]s THEN r.versions END AS sources
		FROM %[1]s r JOIN ends e ON e.target = r.target AND e.table_id = r.table_id AND e.part = r.part
		WHERE r.attempt = %[3]d AND r.sequence NOT IN (e.first_write, coalesce(e.first_load, 0), e.last_write, e.old_change)
		AND (r.input LIKE 'run:%%' OR r.input LIKE '%% #%%' OR r.input = %[4]s)
		AND NOT EXISTS (SELECT 1 FROM %[10]s i WHERE i.table_id = r.table_id AND i.part = r.part AND i.input = %[11]s AND i.versions = %[12]s AND i.snapshot_id = r.snapshot_id)
		AND coalesce(r.snapshot_id, -1) NOT IN (SELECT begin_snapshot FROM %[5]s)
		AND (r.sequence < e.old_change OR r.snapshot_id IS NULL
			AND substr(r.target, 1, length(r.target) - 1) || '%[6]s"' NOT IN (SELECT %[7]s FROM %[8]s t JOIN %[9]s s ON s.schema_id = t.schema_id))
		ORDER BY 1, 2, 3, 4`,
		c.qualify("millrace_receipts"), "(SELECT min(snapshot_id) FROM "+c.qualify("ducklake_snapshot")+")", expiredAttempt, Literal(SourcesInput),
		c.qualify("ducklake_column"), quarantineSuffix, targetOfRow, c.qualify("ducklake_table"), c.qualify("ducklake_schema"),
		c.qualify("millrace_inputs"), Literal(objectInput), Literal(objectDigests([]string{ReplaceMark})[0]))
}

// tableVersion matches the snapshot that follows each table's name in the versions of SourcesInput.
var tableVersion = regexp.MustCompile(`@\d+(,|$)`)

// withoutLastSources leaves out of prunableQuery's rows the last for each set of arguments, objects and tables.
// Those tables may not have changed since, whatever else has been appended.
func withoutLastSources(rows []Row) (prunable []Row) {
	followed := map[[4]string]bool{}
	for _, r := range slices.Backward(rows) {
		sources := [4]string{r[0], r[1], r[2], tableVersion.ReplaceAllString(r[5], ",")}
		if r[5] == "" || followed[sources] {
			prunable = append(prunable, r)
		}
		followed[sources] = true
	}
	slices.Reverse(prunable)
	return prunable
}

// deleteReceipts takes rows of prunableQuery for one partition. The last that inserted rows stays, and counts those of them all.
func (c *Catalog) deleteReceipts(rows []Row) string {
	sequences, heir := []string{"0"}, "0"
	for _, r := range rows {
		if r.Int(4) > 0 {
			r[3], heir = heir, r[3]
		}
		sequences = append(sequences, r[3])
	}
	receipts, target := c.qualify("millrace_receipts"), Literal(rows[0][0])
	gone := fmt.Sprintf("FROM %s WHERE target = %s AND sequence IN (%s)", receipts, target, strings.Join(sequences, ", "))
	// As in Taken, a run is no input if its commit names others. That search reads all the table's inputs, so it is made only until one has expired.
	ofTable := fmt.Sprintf("FROM %s WHERE table_id = %s", c.qualify("millrace_inputs"), rows[0][1])
	inputs := fmt.Sprintf(`%[1]s AND NOT EXISTS (SELECT 1 %[2]s AND part = %[3]s AND input = %[4]s) AND inserted + updated + deleted > 0
		AND (input NOT LIKE 'run:%%' OR snapshot_id NOT IN (SELECT snapshot_id %[2]s AND input NOT LIKE 'run:%%' AND snapshot_id IN (SELECT snapshot_id %[1]s)))`,
		gone, ofTable, Literal(rows[0][2]), Literal(expiredInputs))
	return fmt.Sprintf("%s; UPDATE %s SET inserted = inserted + (SELECT coalesce(sum(inserted), 0) %s) WHERE target = %s AND sequence = %s; DELETE %[3]s",
		c.noteExpired(expiredInputs, inputs), receipts, gone, target, heir)
}

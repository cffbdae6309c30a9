package lake

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
)

const (
	// crowd is how many needless files make a step worth its commit.
	crowd = 8
	// One step reads at most about this much, so that its memory and its hold on the lake stay bounded.
	stepFiles = 1000
	stepBytes = 256 << 20
	// stepLimit ends the work on a table whose writers keep up with it.
	stepLimit = 200
	// leastRewrite is the size from which deleted rows alone are worth a commit.
	leastRewrite = 1 << 20
	// wasteFactor is how many bytes are rewritten to be rid of one that was deleted.
	wasteFactor = 5
)

// tiers are the sizes among which files are merged, so that a row is rewritten only a few times.
var tiers = [][2]int64{{0, 1 << 20}, {1 << 20, 8 << 20}, {8 << 20, 64 << 20}}

// Compaction counts the files that were merged or rewritten, and those that took their place.
type Compaction struct {
	Replaced int64 `json:"files_replaced"`
	Written  int64 `json:"files_written"`
}

// Compact merges small files, and rewrites those with many deleted rows, a table and a bounded step at a time.
// It changes no row of any snapshot. Unless thorough, it leaves a few small files as they are.
func (l *Lake) Compact(ctx context.Context, conn *sql.Conn, origin Origin, thorough bool) (Compaction, error) {
	c := &compactor{lake: l, conn: conn, origin: origin, crowd: crowd}
	if thorough {
		c.crowd = 1
	}
	rows, err := l.Catalog.query(ctx, fmt.Sprintf(`
		SELECT t.table_id, s.schema_name, t.table_name FROM %[1]s t JOIN %[2]s s ON s.schema_id = t.schema_id AND s.end_snapshot IS NULL
		WHERE t.end_snapshot IS NULL AND t.table_id IN (
			SELECT table_id FROM %[3]s WHERE end_snapshot IS NULL GROUP BY table_id HAVING count(*) > %[5]d
			UNION SELECT table_id FROM %[4]s WHERE end_snapshot IS NULL)
		ORDER BY 2, 3`, l.Catalog.qualify("ducklake_table"), l.Catalog.qualify("ducklake_schema"),
		l.Catalog.qualify("ducklake_data_file"), l.Catalog.qualify("ducklake_delete_file"), c.crowd))
	for _, r := range rows {
		c.id, c.table = r.number(0), Table{Schema: r[1], Name: r[2]}
		// One damaged table does not stop the care of the others.
		if failure := c.compactTable(ctx); failure != nil && ctx.Err() == nil {
			err = errors.Join(err, fmt.Errorf("compact %s: %w", c.table, failure))
		}
	}
	return c.done, cmp.Or(ctx.Err(), err)
}

type compactor struct {
	lake   *Lake
	conn   *sql.Conn
	origin Origin
	crowd  int
	done   Compaction

	id    int64
	table Table
}

type liveFile struct {
	size, rows, deleted int64
	partition           string
}

func (f liveFile) waste() float64 { return float64(f.deleted) / float64(max(f.rows, 1)) }

// step is one call of DuckLake's.
type step struct {
	function, options string
	targetSize        int64
	rewrites          bool
}

func (c *compactor) compactTable(ctx context.Context) error {
	plans := []func([]liveFile) *step{c.planRewrite}
	for _, tier := range tiers {
		plans = append(plans, func(files []liveFile) *step { return c.planMerge(files, tier) })
	}
	files, err := c.liveFiles(ctx)
	for _, plan := range plans {
		for range stepLimit {
			next := plan(files)
			if err != nil || next == nil {
				break
			}
			made, failure := c.take(ctx, *next)
			if failure != nil {
				return failure
			}
			c.done.Replaced, c.done.Written = c.done.Replaced+made.Replaced, c.done.Written+made.Written
			// What is left after a small step has come since, and can wait for more.
			if files, err = c.liveFiles(ctx); made.Replaced <= crowd && !next.rewrites || made.Replaced == 0 {
				break
			}
		}
	}
	return err
}

func (c *compactor) liveFiles(ctx context.Context) (files []liveFile, err error) {
	catalog := c.lake.Catalog
	rows, err := catalog.query(ctx, fmt.Sprintf(`
		SELECT f.file_size_bytes, f.record_count, d.delete_count, p.partition_value FROM %[1]s f
		LEFT JOIN %[2]s d ON d.data_file_id = f.data_file_id AND d.end_snapshot IS NULL
		LEFT JOIN %[3]s p ON p.data_file_id = f.data_file_id AND p.partition_key_index = 0
		WHERE f.table_id = %[4]d AND f.end_snapshot IS NULL`,
		catalog.qualify("ducklake_data_file"), catalog.qualify("ducklake_delete_file"), catalog.qualify("ducklake_file_partition_value"), c.id))
	for _, r := range rows {
		files = append(files, liveFile{size: r.number(0), rows: r.number(1), deleted: r.number(2), partition: r[3]})
	}
	return files, err
}

// tier is the index of the file's tier, or -1 if it is large enough to stay.
func (f liveFile) tier() int {
	return slices.IndexFunc(tiers, func(tier [2]int64) bool { return f.size < tier[1] })
}

// planRewrite can choose files only by their share of deleted rows. It takes those whose rewriting gains the most beyond its cost.
// So a stream's small files do not pay for rewriting the large one that its last rewrite made.
func (c *compactor) planRewrite(files []liveFile) *step {
	files = slices.DeleteFunc(slices.Clone(files), func(f liveFile) bool { return f.deleted == 0 })
	slices.SortFunc(files, func(a, b liveFile) int { return cmp.Compare(b.waste(), a.waste()) })
	inTier := map[int]int{}
	for _, f := range files {
		inTier[f.tier()]++
	}
	var cost, gain, best, threshold float64
	crowded := false
	for i, f := range files {
		if cost += float64(f.size); (cost > stepBytes || i >= stepFiles) && threshold > 0 {
			break
		}
		gain += wasteFactor * f.waste() * float64(f.size)
		// Merging passes over files with deleted rows, so a tier that they crowd is rewritten.
		if tier := f.tier(); tier >= 0 && inTier[tier] >= c.crowd {
			gain, crowded = gain+float64(tiers[tier][1]), true
		}
		if gain-cost >= best && (crowded || cost >= leastRewrite) {
			best, threshold = gain-cost, f.waste()
		}
	}
	if threshold == 0 {
		return nil
	}
	// The margin allows for rounding on the way through SQL.
	return &step{function: "ducklake_rewrite_data_files", options: fmt.Sprintf("delete_threshold => %e", threshold*0.9999), targetSize: stepBytes, rewrites: true}
}

func (c *compactor) planMerge(files []liveFile, tier [2]int64) *step {
	var count, bytes int64
	partitions := map[string]int64{}
	for _, f := range files {
		if f.deleted == 0 && f.size >= tier[0] && f.size < tier[1] {
			count, bytes, partitions[f.partition] = count+1, bytes+f.size, partitions[f.partition]+1
		}
	}
	fullest := int64(0)
	for _, held := range partitions {
		fullest = max(fullest, held)
	}
	if fullest <= int64(c.crowd) {
		return nil
	}
	target := min(max(bytes/count*stepFiles, tier[1]), stepBytes)
	outputs := max(1, min(stepFiles/fullest, stepBytes/(bytes/count*fullest+1)))
	return &step{
		function: "ducklake_merge_adjacent_files", targetSize: target,
		options: fmt.Sprintf("min_file_size => %d, max_file_size => %d, max_compacted_files => %d", tier[0], tier[1], outputs),
	}
}

func (c *compactor) take(ctx context.Context, s step) (made Compaction, err error) {
	if _, err := c.conn.ExecContext(ctx, fmt.Sprintf("SET SESSION ducklake_target_file_size = '%d bytes'", s.targetSize)); err != nil {
		return made, err
	}
	defer func() {
		_, reset := c.conn.ExecContext(context.WithoutCancel(ctx), "RESET SESSION ducklake_target_file_size")
		err = errors.Join(err, reset)
	}()
	run := transactionRun{Transaction: Transaction{Origin: c.origin, Lakes: []*Lake{c.lake}, Deletes: s.rewrites, Repeatable: true}, conn: c.conn, table: c.table}
	run.Body = func(ctx context.Context) error {
		if s.rewrites {
			// A rewrite leaves marks like those of a change, so its commit says which change was the last.
			version, err := c.lake.Catalog.Version(ctx, c.table, run.snapshots[c.lake.Catalog])
			if err != nil {
				return err
			}
			run.stamp.Keeps = &keptVersion{Table: c.id, Version: version}
		}
		r, err := queryRow(ctx, c.conn, fmt.Sprintf("SELECT sum(files_processed)::BIGINT, sum(files_created)::BIGINT FROM %s(%s, %s, schema => %s, %s)",
			s.function, literal(c.lake.Alias), literal(c.table.Name), literal(c.table.Schema), s.options))
		if err == nil {
			made = Compaction{Replaced: r.number(0), Written: r.number(1)}
		}
		return err
	}
	_, err = run.run(ctx)
	return made, err
}

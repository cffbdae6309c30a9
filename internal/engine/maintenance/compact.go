package maintenance

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/catalog/commit"
	"github.com/millrace/millrace/internal/protocol/api"
)

const (
	// usualMinFiles is how many small files make a step worth its commit, unless compaction is thorough.
	usualMinFiles = 8
	// One step reads at most about this much, so that its memory and the time for which it locks the lake stay bounded.
	stepFiles = 1000
	stepBytes = 256 << 20
	// stepLimit ends the work on a table whose writers keep up with it.
	stepLimit = 200
	// minRewriteBytes is the size from which deleted rows alone are worth a commit.
	minRewriteBytes = 1 << 20
	// writeAmplification is how many bytes are rewritten to be rid of one that was deleted.
	writeAmplification = 5
)

// tiers are the sizes among which files are merged, so that a row is rewritten only a few times.
var tiers = [][2]int64{{0, 1 << 20}, {1 << 20, 8 << 20}, {8 << 20, 64 << 20}}

// Compact merges small files, and rewrites those with many deleted rows, a table and a bounded step at a time.
// It changes no row of any snapshot. Unless thorough, it leaves a few small files as they are.
func Compact(ctx context.Context, l *commit.Lake, conn *sql.Conn, origin catalog.Origin, thorough bool) (api.Compaction, error) {
	c := &compactor{lake: l, conn: conn, origin: origin, minFiles: usualMinFiles}
	if thorough {
		c.minFiles = 1
	}
	stats, err := l.Catalog.Stats(ctx)
	for _, table := range stats.Tables {
		if table.DataFiles <= int64(c.minFiles) && table.DeleteFiles == 0 {
			continue
		}
		c.id, c.table = table.ID, table.Table
		// One damaged table does not stop the compaction of the others.
		if failure := c.compactTable(ctx); failure != nil && ctx.Err() == nil {
			err = errors.Join(err, fmt.Errorf("compact %s: %w", c.table, failure))
		}
	}
	return c.done, cmp.Or(ctx.Err(), err)
}

type compactor struct {
	lake     *commit.Lake
	conn     *sql.Conn
	origin   catalog.Origin
	minFiles int
	done     api.Compaction

	id    int64
	table catalog.Table
}

// step is one call of a DuckLake function that compacts.
type step struct {
	function, options string
	targetSize        int64
	rewrites          bool
}

func (c *compactor) compactTable(ctx context.Context) error {
	plans := []func([]catalog.LiveFile) *step{c.planRewrite}
	for _, tier := range tiers {
		plans = append(plans, func(files []catalog.LiveFile) *step { return c.planMerge(files, tier) })
	}
	files, err := c.lake.Catalog.LiveFiles(ctx, c.id)
	for _, plan := range plans {
		for range stepLimit {
			next := plan(files)
			if err != nil || next == nil {
				break
			}
			made, failure := c.run(ctx, *next)
			if failure != nil {
				return failure
			}
			c.done.Replaced, c.done.Written = c.done.Replaced+made.Replaced, c.done.Written+made.Written
			// After a small merge, only files that were written meanwhile are left. They wait for the next run.
			if files, err = c.lake.Catalog.LiveFiles(ctx, c.id); made.Replaced <= usualMinFiles && !next.rewrites || made.Replaced == 0 {
				break
			}
		}
	}
	return err
}

// tierOf is the index of the file's tier, or -1 if it is large enough to stay.
func tierOf(f catalog.LiveFile) int {
	return slices.IndexFunc(tiers, func(tier [2]int64) bool { return f.Size < tier[1] })
}

// planRewrite can choose files only by their share of deleted rows. It takes those whose rewriting gains the most beyond its cost.
// So a stream's small files do not pay for rewriting the large one that its last rewrite made.
func (c *compactor) planRewrite(files []catalog.LiveFile) *step {
	files = slices.DeleteFunc(slices.Clone(files), func(f catalog.LiveFile) bool { return f.Deleted == 0 })
	slices.SortFunc(files, func(a, b catalog.LiveFile) int { return cmp.Compare(b.DeletedShare(), a.DeletedShare()) })
	inTier := map[int]int{}
	for _, f := range files {
		inTier[tierOf(f)]++
	}
	var cost, gain, best, threshold float64
	manyInTier := false
	for i, f := range files {
		if cost += float64(f.Size); (cost > stepBytes || i >= stepFiles) && threshold > 0 {
			break
		}
		gain += writeAmplification * f.DeletedShare() * float64(f.Size)
		// Merging skips files with deleted rows, so a tier that has many of them is rewritten.
		if tier := tierOf(f); tier >= 0 && inTier[tier] >= c.minFiles {
			gain, manyInTier = gain+float64(tiers[tier][1]), true
		}
		if gain-cost >= best && (manyInTier || cost >= minRewriteBytes) {
			best, threshold = gain-cost, f.DeletedShare()
		}
	}
	if threshold == 0 {
		return nil
	}
	// The margin allows for rounding on the way through SQL.
	return &step{function: "ducklake_rewrite_data_files", options: fmt.Sprintf("delete_threshold => %e", threshold*0.9999), targetSize: stepBytes, rewrites: true}
}

func (c *compactor) planMerge(files []catalog.LiveFile, tier [2]int64) *step {
	var count, bytes, fullest int64
	partitions := map[string]int64{}
	for _, f := range files {
		if f.Deleted == 0 && f.Size >= tier[0] && f.Size < tier[1] {
			count, bytes, partitions[f.Partition] = count+1, bytes+f.Size, partitions[f.Partition]+1
			fullest = max(fullest, partitions[f.Partition])
		}
	}
	if fullest <= int64(c.minFiles) {
		return nil
	}
	target := min(max(bytes/count*stepFiles, tier[1]), stepBytes)
	outputs := max(1, min(stepFiles/fullest, stepBytes/(bytes/count*fullest+1)))
	return &step{
		function: "ducklake_merge_adjacent_files", targetSize: target,
		options: fmt.Sprintf("min_file_size => %d, max_file_size => %d, max_compacted_files => %d", tier[0], tier[1], outputs),
	}
}

func (c *compactor) run(ctx context.Context, s step) (made api.Compaction, err error) {
	if _, err := c.conn.ExecContext(ctx, fmt.Sprintf("SET SESSION ducklake_target_file_size = '%d bytes'", s.targetSize)); err != nil {
		return made, err
	}
	defer func() {
		_, reset := c.conn.ExecContext(context.WithoutCancel(ctx), "RESET SESSION ducklake_target_file_size")
		err = errors.Join(err, reset)
	}()
	tx := commit.Transaction{Origin: c.origin, Lakes: []*commit.Lake{c.lake}, Table: c.table, Deletes: s.rewrites, Repeatable: true}
	if s.rewrites {
		// In the catalog a rewrite looks like a change of rows, so its commit says which snapshot last changed them.
		tx.DataVersion = &catalog.TableVersion{Table: c.id}
	}
	tx.Body = func(ctx context.Context) error {
		if s.rewrites {
			snapshot, err := c.lake.Snapshot(ctx, c.conn)
			if err != nil {
				return err
			}
			if tx.DataVersion.Version, err = c.lake.Catalog.Version(ctx, c.table, snapshot); err != nil {
				return err
			}
		}
		r, err := catalog.QueryRow(ctx, c.conn, fmt.Sprintf("SELECT sum(files_processed)::BIGINT, sum(files_created)::BIGINT FROM %s(%s, %s, schema => %s, %s)",
			s.function, catalog.Literal(c.lake.Alias), catalog.Literal(c.table.Name), catalog.Literal(c.table.Schema), s.options))
		if err == nil {
			made = api.Compaction{Replaced: r.Int(0), Written: r.Int(1)}
		}
		return err
	}
	_, err = tx.Run(ctx, c.conn)
	return made, err
}

package history

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/millrace/millrace/pkg/jobs"
)

// Partition is the latest outcome of a script for one key. It outlives the retention of runs.
type Partition struct {
	// Status is succeeded or failed.
	Status jobs.Status
	Run    string
	// Hash is that of the script as it ran.
	Hash      string
	StartedAt time.Time
}

// eachPartition gives a full refresh that has succeeded once for each partition that its pages filled.
func eachPartition(runs []jobs.Run) (each []jobs.Run) {
	for _, r := range runs {
		each = append(each, r)
		seen := map[string]bool{r.Partition: true}
		for _, page := range r.Pages() {
			if r.Status == jobs.StatusSucceeded && !seen[page.Partition] {
				r.Partition, seen[page.Partition] = page.Partition, true
				each = append(each, r)
			}
		}
	}
	return each
}

func (h *History) writePartitions(ctx context.Context, tx *sql.Tx, runs []jobs.Run) error {
	for _, r := range eachPartition(runs) {
		// A request that is not loaded has a status of its own, which a skip ends.
		if r.Partition == "" || r.Unloaded || r.Status != jobs.StatusSucceeded && r.Status != jobs.StatusFailed {
			continue
		}
		if r.FullRefresh && r.Status == jobs.StatusSucceeded {
			const forget = `DELETE FROM millrace_partitions WHERE workspace = $1 AND script = $2 AND position < $3`
			if _, err := tx.ExecContext(ctx, forget, h.workspace, r.Script, int64(r.Position)); err != nil {
				return err
			}
		}
		if r.NewTable {
			// A run that overlapped this one may have ended first, and still have written to the new table.
			const forget = `DELETE FROM millrace_partitions WHERE workspace = $1 AND script = $2 AND status = $3 AND finished_at < $4`
			if _, err := tx.ExecContext(ctx, forget, h.workspace, r.Script, string(jobs.StatusSucceeded), r.StartedAt.UnixMicro()); err != nil {
				return err
			}
		}
		if _, err := tx.ExecContext(ctx, `INSERT INTO millrace_partitions VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)
			ON CONFLICT (workspace, script, name) DO UPDATE SET status = excluded.status, run = excluded.run, hash = excluded.hash,
				position = excluded.position, started_at = excluded.started_at, finished_at = excluded.finished_at
			WHERE excluded.position >= millrace_partitions.position`,
			h.workspace, r.Script, r.Partition, string(r.Status), r.ID, r.Hash, int64(r.Position), r.StartedAt.UnixMicro(), r.FinishedAt.UnixMicro()); err != nil {
			return err
		}
	}
	return nil
}

// Partitions returns a script's partitions by key.
func (h *History) Partitions(ctx context.Context, script string) (map[string]Partition, error) {
	if exists, err := h.exists(ctx); !exists {
		return map[string]Partition{}, err
	}
	rows, err := h.db.QueryContext(ctx, `SELECT name, status, run, hash, started_at FROM millrace_partitions WHERE workspace = $1 AND script = $2`, h.workspace, script)
	if err != nil {
		return nil, fmt.Errorf("read partitions: %w", err)
	}
	defer rows.Close()
	found := map[string]Partition{}
	for rows.Next() {
		var key string
		var p Partition
		var started int64
		if err := rows.Scan(&key, &p.Status, &p.Run, &p.Hash, &started); err != nil {
			return nil, fmt.Errorf("read partitions: %w", err)
		}
		p.StartedAt = time.UnixMicro(started)
		found[key] = p
	}
	return found, rows.Err()
}

// idsPerQuery keeps a statement within each database's limit on parameters.
const idsPerQuery = 500

// RunsWithVersions returns those of a script's runs, and of the others with the given ids, that were given a landed version or a batch, oldest first.
// A webhook's request that was loaded counts as a batch, which is named after its run.
func (h *History) RunsWithVersions(ctx context.Context, script string, others ...string) (loads []jobs.Run, err error) {
	// hashes holds, for each other script, those with which it has loaded webhooks.
	seen, hashes := map[string]bool{}, map[string]map[string]bool{}
	visit := func(r jobs.Run) {
		if r.Version == nil && r.Call != nil && r.Status == jobs.StatusSucceeded {
			r.Version = &jobs.Version{Stamp: r.ID, Batch: r.Call}
			if r.Script != script && hashes[r.Script] == nil {
				hashes[r.Script] = map[string]bool{}
			}
			if r.Script != script {
				hashes[r.Script][r.Hash] = true
			}
		}
		if seen[r.ID] = true; r.Version != nil {
			loads = append(loads, r)
		}
	}
	if err := h.scanRuns(ctx, visit, `AND script = $2`, script); err != nil {
		return nil, err
	}
	for ids := range slices.Chunk(slices.DeleteFunc(slices.Clone(others), func(id string) bool { return seen[id] }), idsPerQuery) {
		marks, args := make([]string, len(ids)), make([]any, len(ids))
		for i, id := range ids {
			marks[i], args[i] = fmt.Sprint("$", i+2), id
		}
		if err := h.scanRuns(ctx, visit, "AND id IN ("+strings.Join(marks, ", ")+")", args...); err != nil {
			return nil, err
		}
	}
	// Of a batch of webhooks, only the first has its run in a receipt. The same script has loaded the others into the same table.
	for other, loading := range hashes {
		err := h.scanRuns(ctx, func(r jobs.Run) {
			if !seen[r.ID] && r.Call != nil && r.Status == jobs.StatusSucceeded && loading[r.Hash] {
				visit(r)
			}
		}, `AND script = $2`, other)
		if err != nil {
			return nil, err
		}
	}
	slices.SortFunc(loads, CompareLoads)
	return loads, nil
}

// CompareLoads orders runs as their inputs came.
func CompareLoads(a, b jobs.Run) int {
	return cmp.Or(cmp.Compare(a.QueuedAt.UnixMicro(), b.QueuedAt.UnixMicro()), cmp.Compare(a.Cascade, b.Cascade), cmp.Compare(a.ID, b.ID))
}

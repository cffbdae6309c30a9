package history

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

// ErrNoRun says that an id names no single run.
var ErrNoRun = diagnostic.RunNotFound.New("no such run")

// Filter chooses runs. An empty field matches all.
type Filter struct {
	// Script is a script's path, or a folder's.
	Script string
	// Exact says that it is a script's, which an index serves.
	Exact   bool
	Status  jobs.Status
	Cascade uint64
	// Before is the last run of the page before.
	Before *jobs.Run
	Limit  int
}

// List returns runs, newest first.
func (h *History) List(ctx context.Context, f Filter) ([]jobs.Run, error) {
	var clause string
	var args []any
	next := func(value any) string {
		args = append(args, value)
		return fmt.Sprintf("$%d", len(args)+1)
	}
	if f.Exact {
		clause += " AND script = " + next(f.Script)
	} else if f.Script != "" {
		folder := f.Script + "/"
		clause += fmt.Sprintf(" AND (script = %s OR substr(script, 1, %d) = %s)", next(f.Script), len([]rune(folder)), next(folder))
	}
	if f.Status != "" {
		clause += " AND status = " + next(string(f.Status))
	}
	if f.Cascade != 0 {
		clause += " AND root = " + next(int64(f.Cascade))
	}
	if f.Before != nil {
		clause += fmt.Sprintf(" AND (queued_at, id) < (%s, %s)", next(f.Before.QueuedAt.UnixNano()), next(f.Before.ID))
	}
	clause += " ORDER BY queued_at DESC, id DESC"
	if f.Limit > 0 {
		clause += " LIMIT " + next(f.Limit)
	}
	return h.selectRuns(ctx, clause, args...)
}

// Latest returns the newest run of each script that has one.
func (h *History) Latest(ctx context.Context, scripts []string) ([]jobs.Run, error) {
	runs := []jobs.Run{}
	for chunk := range slices.Chunk(scripts, 500) {
		var values []string
		var args []any
		for i, script := range chunk {
			values, args = append(values, fmt.Sprintf("(CAST($%d AS TEXT))", i+2)), append(args, script)
		}
		err := h.scanRuns(ctx, func(r jobs.Run) { runs = append(runs, r) }, `AND id IN (
			SELECT (SELECT id FROM millrace_runs WHERE workspace = $1 AND script = wanted.column1 ORDER BY queued_at DESC, id DESC LIMIT 1)
			FROM (VALUES `+strings.Join(values, ", ")+`) AS wanted)`, args...)
		if err != nil {
			return nil, err
		}
	}
	return runs, nil
}

// Find returns the one run whose id starts with prefix.
func (h *History) Find(ctx context.Context, prefix string) (jobs.Run, error) {
	runs, err := h.selectRuns(ctx, `AND id >= $2 AND id < $3 AND substr(id, 1, length($2)) = $2 LIMIT 2`, prefix, prefix+"z")
	switch {
	case err != nil:
		return jobs.Run{}, err
	case len(runs) == 0:
		return jobs.Run{}, diagnostic.RunNotFound.Errorf("%w: %s", ErrNoRun, prefix).WithFix("`millrace runs list` shows the ids")
	case len(runs) > 1:
		return jobs.Run{}, diagnostic.RunNotFound.Errorf("%w: %s begins several ids", ErrNoRun, prefix).WithFix("give more of the id")
	}
	return runs[0], nil
}

// Changed returns the runs that changed after a log position, oldest first: those of one request, or with none named, all.
func (h *History) Changed(ctx context.Context, request string, after uint64) ([]jobs.Run, error) {
	if request == "" {
		return h.selectRuns(ctx, `AND position > $2 ORDER BY position`, int64(after))
	}
	return h.selectRuns(ctx, `AND position > $3 AND id IN (SELECT run FROM millrace_request_runs WHERE workspace = $1 AND request = $2)
		ORDER BY queued_at, id`, request, int64(after))
}

// HasRequest reports whether a request was made within the retention time.
func (h *History) HasRequest(ctx context.Context, id string) (found bool, err error) {
	if exists, err := h.exists(ctx); !exists {
		return false, err
	}
	const query = `SELECT EXISTS (SELECT 1 FROM millrace_requests WHERE workspace = $1 AND id = $2)`
	if err := h.db.QueryRowContext(ctx, query, h.workspace, id).Scan(&found); err != nil {
		return false, fmt.Errorf("read run history: %w", err)
	}
	return found, nil
}

// Each visits every run, without holding them all in memory.
func (h *History) Each(ctx context.Context, visit func(jobs.Run)) error {
	return h.scanRuns(ctx, visit, "")
}

// EachBefore visits the runs that were queued before a time.
func (h *History) EachBefore(ctx context.Context, cutoff time.Time, visit func(jobs.Run)) error {
	return h.scanRuns(ctx, visit, "AND queued_at < $2", cutoff.UnixNano())
}

func (h *History) selectRuns(ctx context.Context, clause string, args ...any) ([]jobs.Run, error) {
	runs := []jobs.Run{}
	err := h.scanRuns(ctx, func(r jobs.Run) { runs = append(runs, r) }, clause, args...)
	return runs, err
}

// scanRuns numbers the clause's arguments from $2.
func (h *History) scanRuns(ctx context.Context, visit func(jobs.Run), clause string, args ...any) error {
	if exists, err := h.exists(ctx); !exists {
		return err
	}
	rows, err := h.db.QueryContext(ctx, `SELECT record, script FROM millrace_runs WHERE workspace = $1 `+clause, append([]any{h.workspace}, args...)...)
	if err != nil {
		return fmt.Errorf("read run history: %w", err)
	}
	defer rows.Close()
	for rows.Next() {
		var record []byte
		var script string
		var run jobs.Run
		if err := errors.Join(rows.Scan(&record, &script), json.Unmarshal(record, &run)); err != nil {
			return fmt.Errorf("read run history: %w", err)
		}
		// A rename changes only the column.
		run.Script = script
		visit(run)
	}
	return rows.Err()
}

package history

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/pkg/jobs"
)

// Write stores run records and the ids of requests, and follows renames. It is idempotent, and an
// older record never replaces a newer one, so the log can be replayed into it.
func (h *History) Write(ctx context.Context, runs []jobs.Run, requests []string, renames ...events.Renamed) error {
	runs = underLaterNames(runs, renames)
	err := h.transact(ctx, func(tx *sql.Tx) error {
		for _, r := range renames {
			if err := h.rename(ctx, tx, r); err != nil {
				return err
			}
		}
		for _, id := range requests {
			const insert = `INSERT INTO millrace_requests VALUES ($1, $2, $3) ON CONFLICT DO NOTHING`
			if _, err := tx.ExecContext(ctx, insert, h.workspace, id, time.Now().UnixNano()); err != nil {
				return err
			}
		}
		if err := h.writePartitions(ctx, tx, runs); err != nil {
			return err
		}
		return h.writeRuns(ctx, tx, runs)
	})
	if err != nil {
		return fmt.Errorf("write run history: %w", err)
	}
	return nil
}

func (h *History) writeRuns(ctx context.Context, tx *sql.Tx, runs []jobs.Run) error {
	// These are not prepared, since a pooler would hand a prepared statement on to its next client.
	const upsert = `INSERT INTO millrace_runs VALUES ($1, $2, $3, $4, $5, $6, $7, $8)
		ON CONFLICT (workspace, id) DO UPDATE SET script = excluded.script, status = excluded.status, position = excluded.position, record = excluded.record, root = excluded.root
		WHERE excluded.position >= millrace_runs.position`
	const link = `INSERT INTO millrace_request_runs VALUES ($1, $2, $3) ON CONFLICT DO NOTHING`

	// Only a run's latest record is worth writing, but any of them may name a request.
	written, linked := map[string]bool{}, map[[2]string]bool{}
	for _, r := range slices.Backward(runs) {
		for _, request := range r.Requests {
			if pair := [2]string{request, r.ID}; !linked[pair] {
				linked[pair] = true
				if _, err := tx.ExecContext(ctx, link, h.workspace, request, r.ID); err != nil {
					return err
				}
			}
		}
		if written[r.ID] {
			continue
		}
		written[r.ID] = true
		record, err := json.Marshal(r)
		if err != nil {
			return err
		}
		text := strings.ToValidUTF8(string(record), "\uFFFD")
		if _, err := tx.ExecContext(ctx, upsert, h.workspace, r.ID, r.Script, string(r.Status), r.QueuedAt.UnixNano(), int64(r.Position), text, int64(r.Cascade)); err != nil {
			return err
		}
	}
	return nil
}

// unresolved matches a failed run whose script has not succeeded since, or that holds a webhook's request, which no other run loads.
const unresolved = `status = 'failed' AND (record LIKE '%"call":{%' OR NOT EXISTS (
	SELECT 1 FROM millrace_runs later WHERE later.workspace = millrace_runs.workspace
	AND later.script = millrace_runs.script AND later.queued_at > millrace_runs.queued_at AND later.status = 'succeeded'))`

// Expire removes what ended before the cut-off, except unresolved failures and the runs in keep.
func (h *History) Expire(ctx context.Context, cutoff time.Time, keep []string) error {
	// An old run may have been retried since. The time of its end has no column, but positions rise with it.
	recent := uint64(math.MaxInt64)
	if err := h.EachBefore(ctx, cutoff, func(r jobs.Run) {
		if r.FinishedAt.After(cutoff) {
			recent = min(recent, r.Position)
		}
	}); err != nil {
		return err
	}
	err := h.transact(ctx, func(tx *sql.Tx) error {
		args := []any{h.workspace, cutoff.UnixNano(), int64(recent)}
		kept := "''"
		for _, id := range keep {
			args = append(args, id)
			kept += fmt.Sprintf(", $%d", len(args))
		}
		if _, err := tx.ExecContext(ctx, `DELETE FROM millrace_runs WHERE workspace = $1 AND queued_at < $2 AND position < $3
			AND id NOT IN (`+kept+`) AND NOT (`+unresolved+`)`, args...); err != nil {
			return err
		}
		const old = `FROM millrace_requests WHERE workspace = $1 AND made_at < $2`
		if _, err := tx.ExecContext(ctx, `DELETE FROM millrace_request_runs WHERE workspace = $1 AND request IN (SELECT id `+old+`)`, args[:2]...); err != nil {
			return err
		}
		_, err := tx.ExecContext(ctx, `DELETE `+old, args[:2]...)
		return err
	})
	if err != nil {
		return fmt.Errorf("expire run history: %w", err)
	}
	return nil
}

package history

import (
	"context"
	"database/sql"
	"fmt"
	"math"
	"slices"

	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/pkg/jobs"
)

// underLaterNames gives each record the path that its script has after the renames.
func underLaterNames(runs []jobs.Run, renames []events.Renamed) []jobs.Run {
	if len(renames) > 0 {
		runs = slices.Clone(runs)
	}
	for _, r := range renames {
		for i, run := range runs {
			if run.Position < r.Position {
				runs[i].Script = r.Script(run.Script)
			}
		}
	}
	return runs
}

// rename moves the runs and partitions from before a rename to the new paths.
func (h *History) rename(ctx context.Context, tx *sql.Tx, r events.Renamed) error {
	// The log may be replayed, and a swap that is made twice is undone. So each rename is noted as a request that never expires.
	noted, err := tx.ExecContext(ctx, `INSERT INTO millrace_requests VALUES ($1, $2, $3) ON CONFLICT DO NOTHING`,
		h.workspace, fmt.Sprint("rename ", r.Position), int64(math.MaxInt64))
	if err != nil {
		return err
	}
	if count, err := noted.RowsAffected(); err != nil || count == 0 {
		return err
	}
	move := func(from, to string) error {
		for _, statement := range []string{
			`UPDATE millrace_runs SET script = $3 WHERE workspace = $1 AND script = $2 AND position < $4`,
			`DELETE FROM millrace_partitions WHERE workspace = $1 AND script = $3 AND script <> $2 AND position < $4`,
			`UPDATE millrace_partitions SET script = $3 WHERE workspace = $1 AND script = $2 AND position < $4
				AND name NOT IN (SELECT name FROM millrace_partitions WHERE workspace = $1 AND script = $3)`,
		} {
			if _, err := tx.ExecContext(ctx, statement, h.workspace, from, to, int64(r.Position)); err != nil {
				return err
			}
		}
		return nil
	}
	// Each goes by way of a name that no script can have, so that two may be swapped.
	const moving = "/"
	for old, path := range r.Scripts {
		if err := move(old, moving+path); err != nil {
			return err
		}
	}
	for _, path := range r.Scripts {
		if err := move(moving+path, path); err != nil {
			return err
		}
	}
	return nil
}

// Package history keeps past runs in SQL tables: SQLite on one machine, Postgres
// in a fleet. The leader writes them from the log, and the planner never reads them.
package history

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"sync/atomic"

	_ "modernc.org/sqlite" // The driver "sqlite".

	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/sql/pgclient"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// History is one workspace's past runs.
type History struct {
	db        *sql.DB
	workspace string
	// file is the path of a SQLite database.
	file string
	// found is the tables' format, once they are known to exist.
	found atomic.Int32
}

// Open connects to a postgres:// URL or a SQLite file. It writes nothing, so Migrate must come before Write.
func Open(ctx context.Context, location, workspace string) (*History, error) {
	h := &History{workspace: workspace}
	var err error
	if settings.IsPostgres(location) {
		h.db, err = pgclient.Open(location)
	} else {
		h.file = location
		options := "_pragma=busy_timeout(10000)&_pragma=journal_mode(wal)&_pragma=synchronous(full)&_txlock=immediate"
		h.db, err = sql.Open("sqlite", (&url.URL{Scheme: "file", Path: location, RawQuery: options}).String())
	}
	if err != nil {
		return nil, fmt.Errorf("open run history: %w", err)
	}
	h.db.SetMaxOpenConns(4)
	if _, err := h.exists(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("open run history: %w", err), h.db.Close())
	}
	return h, nil
}

func (h *History) transact(ctx context.Context, body func(*sql.Tx) error) error {
	tx, err := h.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	if err := body(tx); err != nil {
		_ = tx.Rollback()
		return err
	}
	return tx.Commit()
}

// Close releases the connections.
func (h *History) Close() error { return h.db.Close() }

// migrationLock keeps two dispatchers from migrating the tables at once on Postgres.
const migrationLock = 0x6d696c6c68697374

// migrations[n] takes the tables from format n to the next. New tables go through them all, and a released one is never edited.
var migrations = [][]string{firstFormat}

var firstFormat = []string{
	`CREATE TABLE IF NOT EXISTS millrace_history_format (format INTEGER PRIMARY KEY)`,
	`CREATE TABLE IF NOT EXISTS millrace_runs (
		workspace TEXT NOT NULL, id TEXT NOT NULL, script TEXT NOT NULL, status TEXT NOT NULL,
		queued_at BIGINT NOT NULL, position BIGINT NOT NULL, record TEXT NOT NULL, root BIGINT NOT NULL, PRIMARY KEY (workspace, id))`,
	`CREATE INDEX IF NOT EXISTS millrace_runs_by_time ON millrace_runs (workspace, queued_at, id)`,
	`CREATE INDEX IF NOT EXISTS millrace_runs_by_script ON millrace_runs (workspace, script, queued_at, id)`,
	`CREATE INDEX IF NOT EXISTS millrace_runs_by_status ON millrace_runs (workspace, status, queued_at, id)`,
	`CREATE INDEX IF NOT EXISTS millrace_runs_by_cascade ON millrace_runs (workspace, root, queued_at, id)`,
	`CREATE INDEX IF NOT EXISTS millrace_runs_by_change ON millrace_runs (workspace, position)`,
	`CREATE TABLE IF NOT EXISTS millrace_requests (
		workspace TEXT NOT NULL, id TEXT NOT NULL, made_at BIGINT NOT NULL, PRIMARY KEY (workspace, id))`,
	`CREATE TABLE IF NOT EXISTS millrace_request_runs (
		workspace TEXT NOT NULL, request TEXT NOT NULL, run TEXT NOT NULL, PRIMARY KEY (workspace, request, run))`,
	`CREATE TABLE IF NOT EXISTS millrace_partitions (
		workspace TEXT NOT NULL, script TEXT NOT NULL, name TEXT NOT NULL, status TEXT NOT NULL,
		run TEXT NOT NULL, hash TEXT NOT NULL, position BIGINT NOT NULL,
		started_at BIGINT NOT NULL, finished_at BIGINT NOT NULL, PRIMARY KEY (workspace, script, name))`,
}

// Migrate makes the tables, or brings them up to date, in one transaction.
func (h *History) Migrate(ctx context.Context) error {
	if int(h.found.Load()) == len(migrations) {
		return nil
	}
	return h.migrate(ctx, migrations)
}

func (h *History) migrate(ctx context.Context, steps [][]string) error {
	if h.file != "" {
		if err := os.MkdirAll(filepath.Dir(h.file), 0o755); err != nil {
			return fmt.Errorf("open run history: %w", err)
		}
	}
	found, err := h.format(ctx, h.db, len(steps))
	if err == nil && found < len(steps) {
		err = h.transact(ctx, func(tx *sql.Tx) error { return h.applySteps(ctx, tx, steps) })
	}
	if err != nil {
		return fmt.Errorf("open run history: %w", err)
	}
	h.found.Store(int32(len(steps)))
	return nil
}

func (h *History) applySteps(ctx context.Context, tx *sql.Tx, steps [][]string) error {
	if h.file == "" {
		if _, err := tx.ExecContext(ctx, fmt.Sprintf(`SELECT pg_advisory_xact_lock(%d)`, migrationLock)); err != nil {
			return err
		}
	}
	// Another process may have migrated them meanwhile.
	found, err := h.format(ctx, tx, len(steps))
	if err != nil {
		return err
	}
	for i, step := range steps[found:] {
		for _, statement := range step {
			if _, err := tx.ExecContext(ctx, statement); err != nil {
				return fmt.Errorf("migrate to format %d: %w", found+i+1, err)
			}
		}
	}
	_, err = tx.ExecContext(ctx, fmt.Sprintf(`DELETE FROM millrace_history_format; INSERT INTO millrace_history_format VALUES (%d)`, len(steps)))
	return err
}

type rowQuerier interface {
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
}

// format is 0 if there are no tables. It refuses one that is later than known.
func (h *History) format(ctx context.Context, db rowQuerier, known int) (found int, err error) {
	tables := `SELECT count(*) FROM pg_tables WHERE tablename = 'millrace_history_format' AND schemaname = ANY (current_schemas(false))`
	if h.file != "" {
		tables = `SELECT count(*) FROM sqlite_master WHERE name = 'millrace_history_format'`
	}
	if err := db.QueryRowContext(ctx, tables).Scan(&found); err != nil || found == 0 {
		return 0, err
	}
	if err := db.QueryRowContext(ctx, `SELECT max(format) FROM millrace_history_format`).Scan(&found); err != nil {
		return 0, err
	}
	if found > known {
		return 0, diagnostic.NewerFormatError(found, known)
	}
	return found, nil
}

// exists lets a reader take missing tables for empty ones, since only the owner of the workspace makes them.
func (h *History) exists(ctx context.Context) (bool, error) {
	if h.found.Load() > 0 {
		return true, nil
	}
	if _, err := os.Stat(h.file); h.file != "" && errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	found, err := h.format(ctx, h.db, len(migrations))
	if found > 0 {
		h.found.CompareAndSwap(0, int32(found))
	}
	return found > 0, err
}

// Package history keeps past runs in SQL tables: SQLite on one machine, Postgres
// in a fleet. The leader writes them from the log, and the planner never reads them.
package history

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"

	_ "modernc.org/sqlite" // the "sqlite" driver

	"github.com/millrace/millrace/internal/pgclient"
	"github.com/millrace/millrace/internal/settings"
	"github.com/millrace/millrace/pkg/jobs"
)

// format is the version of the tables.
const format = 1

// createLock keeps two dispatchers from creating the tables at once on Postgres.
const createLock = 0x6d696c6c68697374

var schema = []string{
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

// History is one workspace's past runs.
type History struct {
	db        *sql.DB
	workspace string
}

// Open connects to a postgres:// URL or a SQLite file, and makes the tables if they are missing.
func Open(ctx context.Context, location, workspace string) (*History, error) {
	driver, source := "pgx", location
	if !settings.IsPostgres(location) {
		if err := os.MkdirAll(filepath.Dir(location), 0o755); err != nil {
			return nil, fmt.Errorf("open run history: %w", err)
		}
		options := "_pragma=busy_timeout(10000)&_pragma=journal_mode(wal)&_pragma=synchronous(full)&_txlock=immediate"
		driver, source = "sqlite", (&url.URL{Scheme: "file", Path: location, RawQuery: options}).String()
	}
	db, err := openDatabase(driver, source)
	if err != nil {
		return nil, fmt.Errorf("open run history: %w", err)
	}
	db.SetMaxOpenConns(4)
	h := &History{db: db, workspace: workspace}
	if err := h.prepare(ctx, driver); err != nil {
		return nil, errors.Join(fmt.Errorf("open run history: %w", err), db.Close())
	}
	return h, nil
}

func openDatabase(driver, source string) (*sql.DB, error) {
	if driver == "pgx" {
		return pgclient.Open(source)
	}
	return sql.Open(driver, source)
}

func (h *History) prepare(ctx context.Context, driver string) error {
	var found int
	if err := h.db.QueryRowContext(ctx, `SELECT max(format) FROM millrace_history_format`).Scan(&found); err == nil {
		if found > format {
			return &jobs.FormatError{Found: found, Known: format}
		}
		return nil
	}
	return h.transact(ctx, func(tx *sql.Tx) error {
		if driver == "pgx" {
			if _, err := tx.ExecContext(ctx, `SELECT pg_advisory_xact_lock($1)`, createLock); err != nil {
				return err
			}
		}
		for _, statement := range schema {
			if _, err := tx.ExecContext(ctx, statement); err != nil {
				return err
			}
		}
		_, err := tx.ExecContext(ctx, `INSERT INTO millrace_history_format VALUES ($1) ON CONFLICT DO NOTHING`, format)
		return err
	})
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

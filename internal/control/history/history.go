// Package history keeps past runs in SQL tables: SQLite on one machine, Postgres
// in a fleet. The leader writes them from the log, and the planner never reads them.
package history

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"sync/atomic"

	_ "modernc.org/sqlite" // the "sqlite" driver

	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/sql/pgclient"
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
	var db *sql.DB
	var err error
	if settings.IsPostgres(location) {
		db, err = pgclient.Open(location)
	} else {
		h.file = location
		options := "_pragma=busy_timeout(10000)&_pragma=journal_mode(wal)&_pragma=synchronous(full)&_txlock=immediate"
		db, err = sql.Open("sqlite", (&url.URL{Scheme: "file", Path: location, RawQuery: options}).String())
	}
	if err != nil {
		return nil, fmt.Errorf("open run history: %w", err)
	}
	db.SetMaxOpenConns(4)
	h.db = db
	if _, err := h.exists(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("open run history: %w", err), db.Close())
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

// Package commit ends DuckDB transactions on a lake, so that a crash or a lost reply
// never leaves the catalog listing a file that is missing or empty.
package commit

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/catalog"
)

// appendRetries is how often DuckLake itself retries a commit that only adds,
// which avoids writing its files again. Its waits add up to under a second.
const appendRetries = 10

// Lake is a DuckLake as one DuckDB has it attached. The fields are those of lake.Lake, which explains them.
type Lake struct {
	Alias   string
	Catalog *catalog.Catalog
	Folder  string
	CutOff  func() (restore func() error, err error)
}

// Request describes the commit of an open transaction.
type Request struct {
	// Lakes are those that the transaction may have written. DuckDB lets it write only one.
	Lakes   []*Lake
	Info    catalog.CommitInfo
	Message string
	// Files holds what the transaction has written to each lake's folder.
	Files []*NewFiles
	// Deletes turns DuckLake's own retry off. When that retry renumbers a snapshot,
	// a delete keeps its old number, and time travel shows it at the wrong moment.
	Deletes bool
	Retries catalog.Retries
}

// Commit ends the transaction on conn. Once COMMIT is sent it is not cancelled.
func (r Request) Commit(ctx context.Context, conn *sql.Conn) (err error) {
	for _, statement := range r.preparation() {
		if _, err := conn.ExecContext(ctx, statement); err != nil {
			return err
		}
	}
	for _, files := range r.Files {
		if err := files.sync(); err != nil {
			return fmt.Errorf("sync the lake's files: %w", err)
		}
	}
	for _, c := range catalogsOf(r.Lakes) {
		if err := c.CheckRequired(ctx); err != nil {
			return err
		}
		defer c.LockCommit(ctx, r.Retries)()
	}
	for _, l := range r.Lakes {
		if l.CutOff == nil {
			continue
		}
		restore, cutErr := l.CutOff()
		if cutErr != nil {
			return fmt.Errorf("guard the lake's files: %w", cutErr)
		}
		defer func() { err = errors.Join(err, restore()) }()
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	// A crash from here on leaves either the whole commit with its receipt, or orphan files.
	if _, err := conn.ExecContext(context.WithoutCancel(ctx), "COMMIT"); err != nil {
		return catalog.CommitError{Cause: err}
	}
	return nil
}

func (r Request) preparation() []string {
	retries := appendRetries
	if r.Deletes {
		retries = 0
	}
	statements := []string{fmt.Sprintf("SET SESSION ducklake_max_retry_count = %d", retries)}
	if retries > 0 && slices.ContainsFunc(r.Lakes, func(l *Lake) bool { return l.Catalog.File() == "" }) {
		statements = append(statements, "SET SESSION ducklake_retry_wait_ms = 10", "SET SESSION ducklake_retry_backoff = 1.3")
	}
	for _, l := range r.Lakes {
		statements = append(statements, fmt.Sprintf("CALL ducklake_set_commit_message(%s, %s, %s, extra_info => %s)",
			catalog.Literal(l.Alias), catalog.Literal(catalog.Author), catalog.Literal(r.Message), catalog.Literal(r.Info.String())))
	}
	return statements
}

// catalogsOf gives each catalog once, in the order in which every process locks them.
func catalogsOf(lakes []*Lake) []*catalog.Catalog {
	var catalogs []*catalog.Catalog
	for _, l := range lakes {
		if !slices.Contains(catalogs, l.Catalog) {
			catalogs = append(catalogs, l.Catalog)
		}
	}
	slices.SortStableFunc(catalogs, func(a, b *catalog.Catalog) int { return strings.Compare(a.File(), b.File()) })
	return catalogs
}

// Rollback ends the transaction on conn, if a commit has not. It can fail only
// when there is none, or when DuckDB is beyond use, which the next statement reports.
func Rollback(ctx context.Context, conn *sql.Conn) {
	_, _ = conn.ExecContext(context.WithoutCancel(ctx), "ROLLBACK")
}

// Snapshot gives the snapshot that the open transaction on conn reads, and pins it if no read has yet.
func (l *Lake) Snapshot(ctx context.Context, conn *sql.Conn) (int64, error) {
	r, err := catalog.QueryRow(ctx, conn, "FROM ducklake_current_snapshot("+catalog.Literal(l.Alias)+")")
	if err != nil {
		return 0, err
	}
	return r.Int(0), nil
}

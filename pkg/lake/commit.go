package lake

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// appendRetries is how often DuckLake itself retries a commit that only adds,
// which spares the rewriting of its files. Its waits add up to under a second.
const appendRetries = 10

// Lake is a DuckLake as one DuckDB has it attached.
type Lake struct {
	// Alias is the name of the attached database.
	Alias   string
	Catalog *Catalog
	// Folder holds the lake's files if they are on disk. New ones are synced before each commit.
	Folder string
	// CutOff makes the lake's files unreachable for this DuckDB until restore is called.
	//
	// When the catalog's reply to a commit is lost, DuckLake takes the commit for
	// failed and deletes its files, though the catalog may now list them. Cut off,
	// it cannot. The price is that a commit which did fail leaves orphan files.
	CutOff func() (restore func() error, err error)
}

// commitError is a COMMIT that returned an error, and may have happened all the same.
type commitError struct{ cause error }

// Error leaves out the SQL that DuckLake quotes, which holds values from the rows.
func (e commitError) Error() string {
	text := e.cause.Error()
	if before, quoted, found := strings.Cut(text, `Failed to execute query "`); found {
		reason := ""
		if end := strings.LastIndex(quoted, `": `); end >= 0 {
			reason, _, _ = strings.Cut(quoted[end+len(`": `):], "\n")
		}
		text = before + reason
	}
	text, _, _ = strings.Cut(text, "\nLINE ")
	return strings.Join(strings.Fields(text), " ")
}

func isCommitError(err error) bool { return errors.As(err, new(commitError)) }

// ending describes the commit of an open transaction.
type ending struct {
	// lakes are those that the transaction may have written. DuckDB lets it write only one.
	lakes   []*Lake
	stamp   stamp
	message string
	// added holds what the transaction has written to each lake's folder.
	added []*additions
	// deletes turns DuckLake's own retry off. When that retry renumbers a snapshot,
	// a delete keeps its old number, and time travel shows it at the wrong moment.
	deletes bool
	contest contest
}

// commit ends the transaction on conn. Once COMMIT is sent it is not cancelled.
func (e ending) commit(ctx context.Context, conn *sql.Conn) (err error) {
	for _, statement := range e.preparation() {
		if _, err := conn.ExecContext(ctx, statement); err != nil {
			return err
		}
	}
	for _, files := range e.added {
		if err := files.sync(); err != nil {
			return fmt.Errorf("sync the lake's files: %w", err)
		}
	}
	for _, catalog := range catalogsOf(e.lakes) {
		if err := catalog.checkRequired(ctx); err != nil {
			return err
		}
		defer catalog.lockCommit(ctx, e.contest)()
	}
	for _, l := range e.lakes {
		restore, cutErr := l.CutOff()
		if cutErr != nil {
			return fmt.Errorf("guard the lake's files: %w", cutErr)
		}
		defer func() { err = errors.Join(err, restore()) }()
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	// A crash from here on leaves either the whole commit with its stamp, or orphan files.
	if _, err := conn.ExecContext(context.WithoutCancel(ctx), "COMMIT"); err != nil {
		return commitError{err}
	}
	return nil
}

func (e ending) preparation() []string {
	retries := appendRetries
	if e.deletes {
		retries = 0
	}
	statements := []string{fmt.Sprintf("SET SESSION ducklake_max_retry_count = %d", retries)}
	if retries > 0 && slices.ContainsFunc(e.lakes, func(l *Lake) bool { return l.Catalog.postgres }) {
		statements = append(statements, "SET SESSION ducklake_retry_wait_ms = 10", "SET SESSION ducklake_retry_backoff = 1.3")
	}
	for _, l := range e.lakes {
		statements = append(statements, fmt.Sprintf("CALL ducklake_set_commit_message(%s, %s, %s, extra_info => %s)",
			literal(l.Alias), literal(commitAuthor), literal(e.message), literal(e.stamp.String())))
	}
	return statements
}

// catalogsOf gives each catalog once, in the order in which every process locks them.
func catalogsOf(lakes []*Lake) []*Catalog {
	var catalogs []*Catalog
	for _, l := range lakes {
		if !slices.Contains(catalogs, l.Catalog) {
			catalogs = append(catalogs, l.Catalog)
		}
	}
	slices.SortStableFunc(catalogs, func(a, b *Catalog) int { return strings.Compare(a.file, b.file) })
	return catalogs
}

// rollback ends the transaction on conn, if a commit has not. It can fail only
// when there is none, or when DuckDB is beyond use, which the next statement reports.
func rollback(ctx context.Context, conn *sql.Conn) {
	_, _ = conn.ExecContext(context.WithoutCancel(ctx), "ROLLBACK")
}

// Snapshot gives the snapshot that the open transaction on conn reads, and fixes it if nothing has yet.
func (l *Lake) Snapshot(ctx context.Context, conn *sql.Conn) (int64, error) {
	r, err := queryRow(ctx, conn, "FROM ducklake_current_snapshot("+literal(l.Alias)+")")
	if err != nil {
		return 0, err
	}
	return r.number(0), nil
}

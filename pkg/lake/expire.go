package lake

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
	"time"
)

// expiryStep bounds the snapshots that one transaction removes.
const expiryStep = 20_000

// keptVersion says that a table's last change was at Version, whatever marks its files have.
type keptVersion struct {
	Table   int64 `json:"table"`
	Version int64 `json:"version"`
}

// Expire removes the snapshots before the one that was current at the floor, and returns how many there were.
//
// The floor must lie before the start of every open transaction. A writer whose next snapshot
// has come and gone would commit into the past, and its deletes would be lost.
func (l *Lake) Expire(ctx context.Context, conn *sql.Conn, origin Origin, floor time.Time) (expired int64, err error) {
	c := l.Catalog
	// Snapshots are named by number, because on SQLite DuckLake compares times as text.
	old := fmt.Sprintf("SELECT snapshot_id FROM %s WHERE snapshot_id < %s ORDER BY 1 LIMIT %d", c.qualify("ducklake_snapshot"), c.snapshotAt(floor), expiryStep)
	for {
		rows, err := c.query(ctx, old)
		if err == nil && len(rows) > 0 && expired == 0 {
			err = c.keepVersions(ctx)
		}
		if err != nil {
			return expired, err
		}
		if len(rows) == 0 {
			return expired, c.mergePositions(ctx)
		}
		ids := make([]string, len(rows))
		for i, r := range rows {
			ids[i] = r[0]
		}
		_, err = Transaction{Origin: origin, Lakes: []*Lake{l}, Repeatable: true, Body: func(ctx context.Context) error {
			_, err := conn.ExecContext(ctx, fmt.Sprintf("CALL ducklake_expire_snapshots(%s, versions => [%s])", literal(l.Alias), strings.Join(ids, ", ")))
			return err
		}}.Run(ctx, conn)
		if err != nil {
			return expired, fmt.Errorf("expire snapshots: %w", err)
		}
		if expired += int64(len(rows)); len(rows) < expiryStep {
			return expired, c.mergePositions(ctx)
		}
	}
}

// snapshotAt is the SQL for the last snapshot made before a time, or 0.
func (c *Catalog) snapshotAt(at time.Time) string {
	return fmt.Sprintf("coalesce((SELECT snapshot_id FROM %s WHERE %s ORDER BY snapshot_id DESC LIMIT 1), 0)", c.qualify("ducklake_snapshot"), c.before("snapshot_time", at))
}

// before is the SQL that compares one of DuckLake's times. SQLite has them as text, in the zone of whoever committed.
func (c *Catalog) before(column string, at time.Time) string {
	limit := literal(at.UTC().Format("2006-01-02 15:04:05.000") + "+00:00")
	if c.postgres {
		return column + " < " + limit
	}
	return fmt.Sprintf("coalesce(julianday(%[1]s || ':00'), julianday(%[1]s)) < julianday(%[2]s)", column, limit)
}

// keepVersions notes each table's last change, since expiry may remove the only file that has its mark.
func (c *Catalog) keepVersions(ctx context.Context) error {
	rows, err := c.query(ctx, fmt.Sprintf(`
		SELECT t.table_id, s.schema_name, t.table_name, (SELECT max(snapshot_id) FROM %s) AS latest
		FROM %s t JOIN %s s ON s.schema_id = t.schema_id AND s.end_snapshot IS NULL WHERE t.end_snapshot IS NULL`,
		c.qualify("ducklake_snapshot"), c.qualify("ducklake_table"), c.qualify("ducklake_schema")))
	if err != nil || len(rows) == 0 {
		return err
	}
	latest, values := rows[0].number(3), make([]string, len(rows))
	for i, r := range rows {
		version, err := c.Version(ctx, Table{Schema: r[1], Name: r[2]}, latest)
		if err != nil {
			return err
		}
		values[i] = fmt.Sprintf("(%d, %d, %d)", r.number(0), latest, version)
	}
	return c.change(ctx, fmt.Sprintf("INSERT INTO %[1]s VALUES %[2]s; DELETE FROM %[1]s WHERE through < %[3]d",
		c.writable("millrace_versions"), strings.Join(values, ", "), latest))
}

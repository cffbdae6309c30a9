// Package lake writes DuckLake tables so that each input takes effect once,
// whatever is killed, paused or cut off. docs/lake.md explains the protocol.
//
// The package opens no connection. It is given one to DuckDB, with the lake
// attached, and a way to reach the lake's catalog.
package lake

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/millrace/millrace/pkg/jobs"
)

// Table names a table or a view within a lake.
type Table struct {
	Schema, Name string
}

// String gives schema.name.
func (t Table) String() string { return t.Schema + "." + t.Name }

func (t Table) is(other Table) bool {
	return sameName(t.Schema, other.Schema) && sameName(t.Name, other.Name)
}

// querier is a database, a connection or a transaction.
type querier interface {
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

// Catalog is the database in which a lake keeps its snapshots and Millrace its receipts.
type Catalog struct {
	db       *sql.DB
	postgres bool
	// file is a SQLite catalog's path.
	file string
	// attachedAs is DuckDB's name for a SQLite catalog that is reached through DuckDB.
	attachedAs string
	// required are the snapshots that Require was given.
	required []jobs.Snapshot
}

// PostgresCatalog is the catalog in the public schema of db.
func PostgresCatalog(db *sql.DB) *Catalog {
	return &Catalog{db: db, postgres: true}
}

// SQLiteCatalog is the catalog in file, which db has open.
//
// Two copies of SQLite in one process break each other's file locks, so a
// process in which DuckDB has the lake attached must use AttachedSQLiteCatalog.
func SQLiteCatalog(db *sql.DB, file string) *Catalog {
	return &Catalog{db: db, file: file}
}

// AttachedSQLiteCatalog is the catalog in file of the lake that duckdb first attached as alias.
func AttachedSQLiteCatalog(duckdb *sql.DB, alias, file string) *Catalog {
	return &Catalog{db: duckdb, file: file, attachedAs: "__ducklake_metadata_" + alias}
}

// Tables lists the lake's tables and views.
func (c *Catalog) Tables(ctx context.Context) ([]Table, error) {
	rows, err := c.query(ctx, `
		SELECT s.schema_name, o.name
		FROM (SELECT schema_id, table_name AS name FROM `+c.qualify("ducklake_table")+` WHERE end_snapshot IS NULL
		      UNION ALL
		      SELECT schema_id, view_name FROM `+c.qualify("ducklake_view")+` WHERE end_snapshot IS NULL) o
		JOIN `+c.qualify("ducklake_schema")+` s ON s.schema_id = o.schema_id AND s.end_snapshot IS NULL
		ORDER BY 1, 2`)
	if err != nil {
		return nil, fmt.Errorf("list tables: %w", err)
	}
	tables := make([]Table, len(rows))
	for i, r := range rows {
		tables[i] = Table{Schema: r[0], Name: r[1]}
	}
	return tables, nil
}

// query runs SQL in the dialect that SQLite and Postgres share. It takes no
// parameters, because DuckDB cannot pass them on to SQLite.
func (c *Catalog) query(ctx context.Context, query string) (rows []row, err error) {
	err = WhileBusy(ctx, func() error {
		if c.attachedAs != "" {
			rows, err = c.queryAttached(ctx, query)
			return err
		}
		rows, err = queryRows(ctx, c.db, query)
		// Just after a failover, each idle connection of the pool is dead, and fails once.
		for idle := c.db.Stats().Idle + 1; err != nil && c.postgres && idle > 0 && ctx.Err() == nil; idle-- {
			rows, err = queryRows(ctx, c.db, query)
		}
		return err
	})
	return rows, err
}

// queryAttached needs its transaction. sqlite_query keeps the SQLite handle with
// which it was prepared, and without one that handle is closed before it runs.
func (c *Catalog) queryAttached(ctx context.Context, query string) ([]row, error) {
	tx, err := c.db.BeginTx(ctx, nil)
	if err != nil {
		return nil, err
	}
	rows, err := queryRows(ctx, tx, fmt.Sprintf("FROM sqlite_query(%s, %s)", literal(c.attachedAs), literal(query)))
	if err != nil {
		return nil, errors.Join(err, tx.Rollback())
	}
	return rows, tx.Commit()
}

func (c *Catalog) qualify(table string) string {
	if c.postgres {
		return "public." + table
	}
	return table
}

// writable names a table in a statement that changes it.
func (c *Catalog) writable(table string) string {
	if c.attachedAs != "" {
		return identifier(c.attachedAs, "main", table)
	}
	return c.qualify(table)
}

// change runs statements outside any commit of the lake. On SQLite that would fail an open write, so it waits its turn.
func (c *Catalog) change(ctx context.Context, statements string) error {
	unlock, err := c.lockWriters(ctx, contest{})
	if err != nil {
		return err
	}
	defer unlock()
	_, err = c.db.ExecContext(ctx, statements)
	return err
}

// tableIDQuery selects the id of the live table whose schema and name the two expressions give.
func (c *Catalog) tableIDQuery(schema, name string) string {
	return fmt.Sprintf(`SELECT t.table_id FROM %s t JOIN %s s ON s.schema_id = t.schema_id
		WHERE t.end_snapshot IS NULL AND s.end_snapshot IS NULL
		AND lower(s.schema_name) = lower(%s) AND lower(t.table_name) = lower(%s)`,
		c.qualify("ducklake_table"), c.qualify("ducklake_schema"), schema, name)
}

// row is a result row as text. NULL is empty.
type row []string

// number reads a column that holds a whole number. NULL is 0.
func (r row) number(i int) int64 {
	n, _ := strconv.ParseInt(r[i], 10, 64)
	return n
}

func queryRows(ctx context.Context, db querier, query string, args ...any) ([]row, error) {
	rows, err := db.QueryContext(ctx, query, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	names, err := rows.Columns()
	if err != nil {
		return nil, err
	}
	values := make([]sql.NullString, len(names))
	targets := make([]any, len(names))
	for i := range values {
		targets[i] = &values[i]
	}
	var result []row
	for rows.Next() {
		if err := rows.Scan(targets...); err != nil {
			return nil, err
		}
		r := make(row, len(values))
		for i, value := range values {
			r[i] = value.String
		}
		result = append(result, r)
	}
	return result, rows.Err()
}

// queryRow runs a query that gives exactly one row.
func queryRow(ctx context.Context, db querier, query string) (row, error) {
	rows, err := queryRows(ctx, db, query)
	if err != nil {
		return nil, err
	}
	if len(rows) != 1 {
		return nil, fmt.Errorf("got %d rows where one was expected", len(rows))
	}
	return rows[0], nil
}

func literal(text string) string {
	return "'" + strings.ReplaceAll(text, "'", "''") + "'"
}

func identifier(parts ...string) string {
	quoted := make([]string, len(parts))
	for i, part := range parts {
		quoted[i] = `"` + strings.ReplaceAll(part, `"`, `""`) + `"`
	}
	return strings.Join(quoted, ".")
}

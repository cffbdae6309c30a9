// Package catalog holds all SQL on a lake's catalog: DuckLake's own tables, and the
// receipts that Millrace keeps beside them. The catalog is in SQLite or Postgres.
package catalog

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strings"

	"github.com/millrace/millrace/pkg/jobs"
)

// metadataPrefix begins the name under which DuckDB attaches a lake's catalog. The lake's alias follows.
const metadataPrefix = "__ducklake_metadata_"

// Table names a table or a view within a lake.
type Table struct {
	Schema, Name string
}

// String gives schema.name.
func (t Table) String() string { return t.Schema + "." + t.Name }

// Current names the view that holds the current rows of a history table.
func (t Table) Current() Table { return Table{Schema: t.Schema, Name: t.Name + "_current"} }

func (t Table) is(other Table) bool {
	return SameName(t.Schema, other.Schema) && SameName(t.Name, other.Name)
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
	// tx is set within ReadTogether.
	tx *sql.Tx
}

// Postgres is the catalog in the public schema of db.
func Postgres(db *sql.DB) *Catalog {
	return &Catalog{db: db, postgres: true}
}

// SQLite is the catalog in file, which db has open.
//
// Two copies of SQLite in one process break each other's file locks, so a
// process in which DuckDB has the lake attached must use AttachedSQLite.
func SQLite(db *sql.DB, file string) *Catalog {
	return &Catalog{db: db, file: file}
}

// AttachedSQLite is the catalog in file of the lake that duckdb first attached as alias.
func AttachedSQLite(duckdb *sql.DB, alias, file string) *Catalog {
	return &Catalog{db: duckdb, file: file, attachedAs: metadataPrefix + alias}
}

// File is the path of a SQLite catalog, and empty for one in Postgres.
func (c *Catalog) File() string { return c.file }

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

// Views gives the query of each view.
func (c *Catalog) Views(ctx context.Context) (map[Table]string, error) {
	rows, err := c.query(ctx, fmt.Sprintf(`SELECT s.schema_name, v.view_name, v.sql FROM %s v JOIN %s s ON s.schema_id = v.schema_id
		WHERE v.end_snapshot IS NULL AND s.end_snapshot IS NULL`, c.qualify("ducklake_view"), c.qualify("ducklake_schema")))
	if err != nil {
		return nil, fmt.Errorf("list views: %w", err)
	}
	views := map[Table]string{}
	for _, r := range rows {
		views[Table{Schema: r[0], Name: r[1]}] = r[2]
	}
	return views, nil
}

// query runs SQL in the dialect that SQLite and Postgres share. It takes no
// parameters, because DuckDB cannot pass them on to SQLite.
func (c *Catalog) query(ctx context.Context, query string) (rows []Row, err error) {
	if c.attachedAs != "" {
		// sqlite_query keeps the SQLite handle with which it was prepared, and without a transaction that handle is closed before it runs.
		err = c.ReadTogether(ctx, func(c *Catalog) (err error) {
			rows, err = QueryRows(ctx, c.tx, fmt.Sprintf("FROM sqlite_query(%s, %s)", Literal(c.attachedAs), Literal(query)))
			return err
		})
		return rows, err
	}
	err = RetryOnBusy(ctx, func() error {
		rows, err = QueryRows(ctx, c.db, query)
		// Just after a failover, each idle connection of the pool is dead, and fails once.
		for idle := c.db.Stats().Idle + 1; err != nil && c.postgres && idle > 0 && ctx.Err() == nil; idle-- {
			rows, err = QueryRows(ctx, c.db, query)
		}
		return err
	})
	return rows, err
}

// queriesAtOnce keeps a statement well below the cost from which Postgres would compile it.
const queriesAtOnce = 20

// queryEach runs queries that have the same columns in few statements, and gives the rows of each.
func (c *Catalog) queryEach(ctx context.Context, queries []string) (results [][]Row, err error) {
	if len(queries) == 1 {
		rows, err := c.query(ctx, queries[0])
		return [][]Row{rows}, err
	}
	numbered := make([]string, len(queries))
	for i, query := range queries {
		numbered[i] = fmt.Sprintf("SELECT %d AS query_number, q.* FROM (%s) AS q", i, query)
	}
	results = make([][]Row, len(queries))
	for some := range slices.Chunk(numbered, queriesAtOnce) {
		rows, err := c.query(ctx, strings.Join(some, " UNION ALL "))
		if err != nil {
			return nil, err
		}
		for _, r := range rows {
			results[r.Int(0)] = append(results[r.Int(0)], r[1:])
		}
	}
	return results, nil
}

// ReadTogether gives read a catalog whose queries share one SQLite handle, which DuckDB would otherwise open for each.
// read must write nothing, and may be called again.
func (c *Catalog) ReadTogether(ctx context.Context, read func(*Catalog) error) error {
	if c.attachedAs == "" || c.tx != nil {
		return read(c)
	}
	return RetryOnBusy(ctx, func() error {
		return c.transact(ctx, func(tx *sql.Tx) error {
			shared := *c
			shared.tx = tx
			return read(&shared)
		})
	})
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
		return Identifier(c.attachedAs, "main", table)
	}
	return c.qualify(table)
}

// exec runs statements outside any commit of the lake. On SQLite that would fail an open write, so it waits its turn.
func (c *Catalog) exec(ctx context.Context, statements string) error {
	unlock, err := c.LockWriters(ctx, Retries{})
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

// Package lake writes DuckLake tables so that each input takes effect once,
// whatever is killed, paused or cut off. docs/lake.md explains the protocol.
//
// The package opens no connection. It is given one to DuckDB, with the lake
// attached, and a way to reach the lake's catalog.
package lake

import (
	"context"
	"database/sql"

	"github.com/millrace/millrace/internal/catalog"
)

type (
	// Table has the Schema and the Name of a table within a lake.
	Table = catalog.Table
	// Column has a column's Name and its DuckDB Type.
	Column = catalog.Column
	// Origin says which Attempt of which Run makes a commit.
	Origin = catalog.Origin
)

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
	// It may be nil for a SQLite catalog, which sends no reply that could be lost.
	CutOff func() (restore func() error, err error)
}

func (l *Lake) catalog() *catalog.Catalog { return (*catalog.Catalog)(l.Catalog) }

// ReadTogether gives read a Lake on which many look-ups cost less. read must write nothing, and may be called again.
func (l *Lake) ReadTogether(ctx context.Context, read func(*Lake) error) error {
	return l.catalog().ReadTogether(ctx, func(c *catalog.Catalog) error {
		shared := *l
		shared.Catalog = (*Catalog)(c)
		return read(&shared)
	})
}

// Columns lists a table's columns from the catalog alone, and none if there is no such table.
func (l *Lake) Columns(ctx context.Context, table Table) ([]Column, error) {
	return l.catalog().ColumnsOf(ctx, table)
}

// Catalog is the database in which a lake keeps its snapshots and Millrace its receipts.
type Catalog catalog.Catalog

// PostgresCatalog is the catalog in the public schema of db.
func PostgresCatalog(db *sql.DB) *Catalog { return (*Catalog)(catalog.Postgres(db)) }

// SQLiteCatalog is the catalog in file, which db has open.
//
// Two copies of SQLite in one process break each other's file locks, so a
// process in which DuckDB has the lake attached must use AttachedSQLiteCatalog.
func SQLiteCatalog(db *sql.DB, file string) *Catalog { return (*Catalog)(catalog.SQLite(db, file)) }

// AttachedSQLiteCatalog is the catalog in file of the lake that duckdb first attached as alias.
func AttachedSQLiteCatalog(duckdb *sql.DB, alias, file string) *Catalog {
	return (*Catalog)(catalog.AttachedSQLite(duckdb, alias, file))
}

// SetUp makes the lake ready to be written, however many processes call it. For a
// new lake it first calls create, which must have DuckDB attach the lake, and so make it.
func (c *Catalog) SetUp(ctx context.Context, create func(context.Context) error) error {
	return (*catalog.Catalog)(c).SetUp(ctx, create)
}

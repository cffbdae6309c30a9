package lake

import (
	"context"
	"database/sql"
	"fmt"
	"math/big"
	"slices"

	"github.com/millrace/millrace/internal/catalog"
)

// target is the table being written. Its columns and size follow the write.
type target struct {
	Table
	conn    *sql.Conn
	catalog *catalog.Catalog
	alias   string
	request Write
	columns []Column
	// size counts the rows of the partition, if the write has one.
	size int64
	// minHash is that of the rows before the write, if it is known without reading them.
	minHash string
	// greatestKey and noRows are as in catalog.TableState.
	greatestKey *big.Int
	noRows      bool
	drift       Drift
	// rewritten is set when rows were deleted that the write's counts leave out.
	rewritten bool
	// open counts the keys that stay open for a bad row's sake.
	open int64
	// created is set once the write has made the table anew, which then has no inputs.
	created bool
	// snapshot, if set, is the one in which tests read the table.
	snapshot int64
}

func (l *Lake) target(conn *sql.Conn, w Write, state catalog.TableState) *target {
	return &target{Table: w.Table, conn: conn, catalog: l.catalog(), alias: l.Alias, request: w, size: state.Size, minHash: state.MinHash, greatestKey: state.GreatestKey, noRows: state.NoRows}
}

func (t *target) sql() string { return catalog.Identifier(t.alias, t.Schema, t.Name) }

// shortName is how a query of the lake names the table.
func (t *target) shortName() string {
	if t.Schema == "main" {
		return t.Name
	}
	return t.String()
}

func (t *target) keepsHistory() bool { return t.request.Strategy.Properties().KeepsHistory }

func (t *target) has(column string) bool {
	return slices.ContainsFunc(t.columns, func(c Column) bool { return catalog.SameName(c.Name, column) })
}

func (t *target) isKey(column string) bool {
	return slices.ContainsFunc(t.request.Keys, func(key string) bool { return catalog.SameName(key, column) })
}

// isGenerated is true of the columns that the write fills, and not the query.
func (t *target) isGenerated(c Column) bool {
	return t.request.Generates(c)
}

// tracks is true of the columns in which a difference counts as a change.
func (t *target) tracks(c Column) bool {
	named := slices.ContainsFunc(t.request.Track, func(name string) bool { return catalog.SameName(name, c.Name) })
	return (named || len(t.request.Track) == 0) && !t.isGenerated(c)
}

// inScope is true of the rows that the write matches and tests.
func (t *target) inScope() string {
	switch {
	case t.request.Partition != "":
		return catalog.Identifier(catalog.PartitionColumn) + " = " + catalog.Literal(t.request.Partition)
	case t.keepsHistory():
		return isCurrent.Name
	}
	return "true"
}

// scope is the partition being written, the current rows of a history table, or else the whole table.
func (t *target) scope() string {
	if t.request.Partition == "" && !t.keepsHistory() && t.snapshot == 0 {
		return t.sql()
	}
	return fmt.Sprintf("(FROM %s WHERE %s)", t.at(t.snapshot), t.inScope())
}

// inspect learns the columns of a table that exists, and the size of the write's partition.
func (t *target) inspect(ctx context.Context) (err error) {
	if t.columns, err = describe(ctx, t.conn, t.sql()); err != nil || t.request.Partition == "" || t.request.Rebuild && !t.has(catalog.PartitionColumn) {
		return err
	}
	return t.measurePartition(ctx)
}

// describe completes an outcome with the table as it now is.
func (t *target) describe(outcome Outcome) Outcome {
	outcome.Size, outcome.Columns, outcome.Drift = t.size, t.columns, t.drift
	if t.request.Partition != "" {
		outcome.Columns = slices.DeleteFunc(slices.Clone(t.columns), isPartitionColumn)
	}
	return outcome
}

func (t *target) exec(ctx context.Context, statements ...string) error {
	for _, statement := range statements {
		if _, err := t.conn.ExecContext(ctx, statement); err != nil {
			return err
		}
	}
	return nil
}

func (t *target) alter(ctx context.Context, clauses ...string) error {
	for _, clause := range clauses {
		if err := t.exec(ctx, "ALTER TABLE "+t.sql()+" "+clause); err != nil {
			return err
		}
	}
	return nil
}

func (t *target) insert(ctx context.Context, query string) (int64, error) {
	if err := t.checkIntervals(ctx, query, t.sql()); err != nil {
		return 0, err
	}
	rows, err := t.change(ctx, fmt.Sprintf("INSERT INTO %s %s", t.sql(), query))
	t.size += rows
	return rows, err
}

// deleteWhere deletes the rows t that meet a condition, which may join them to a relation.
//
// DuckDB plans a statement when it is prepared and again when it runs, and each plan of a DELETE
// reads the catalog's whole list of files. A parameter of unknown type skips the first.
func (t *target) deleteWhere(ctx context.Context, using, condition string) (int64, error) {
	if using != "" {
		using = " USING " + using
	}
	rows, err := t.change(ctx, fmt.Sprintf("DELETE FROM %s AS t%s WHERE %s AND $1 IS NULL", t.sql(), using, condition), nil)
	t.size -= rows
	return rows, err
}

// change runs an INSERT or a DELETE, and counts its rows.
func (t *target) change(ctx context.Context, statement string, parameters ...any) (int64, error) {
	result, err := t.conn.ExecContext(ctx, statement, parameters...)
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

package lake

import (
	"context"
	"database/sql"
	"fmt"
	"slices"

	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
)

// strategy brings a batch into a table that exists, within an open transaction.
type strategy func(ctx context.Context, t *target, b batch) (effect, error)

var strategies = map[assets.Strategy]strategy{
	assets.Replace: replaceRows,
	assets.Append:  appendRows,
	assets.Merge:   mergeRows,
}

// effect is what a strategy did. The zero effect is no change at all.
type effect struct {
	rows     jobs.Rows
	reshaped bool
}

// target is the table being written. Its columns and size follow the write.
type target struct {
	Table
	conn  *sql.Conn
	alias string
	// partition is the key of the rows that may be touched, and size counts only those.
	partition string
	columns   []Column
	size      int64
	// checksum is that of the rows before the write, if it is known without reading them.
	checksum string
}

func (t *target) sql() string { return identifier(t.alias, t.Schema, t.Name) }

// shortName is how a query of the lake names the table.
func (t *target) shortName() string {
	if t.Schema == "main" {
		return t.Name
	}
	return t.String()
}

// survey learns what the ledger does not say of a table that exists.
func (t *target) survey(ctx context.Context) (err error) {
	if t.columns, err = describe(ctx, t.conn, t.sql()); err != nil || t.partition == "" {
		return err
	}
	return t.measurePartition(ctx)
}

// write issues DDL only when something differs, because each DDL makes every
// reader of the lake load its whole catalog again.
func (t *target) write(ctx context.Context, exists bool, b batch, apply strategy) (done effect, err error) {
	if exists {
		if err = t.survey(ctx); err == nil {
			done, err = apply(ctx, t, b)
		}
	} else {
		if _, err = t.conn.ExecContext(ctx, "CREATE SCHEMA IF NOT EXISTS "+identifier(t.alias, t.Schema)); err == nil {
			done, err = t.create(ctx, "CREATE TABLE", b)
		}
	}
	t.size += done.rows.Inserted - done.rows.Deleted
	return done, err
}

func (t *target) create(ctx context.Context, verb string, b batch) (done effect, err error) {
	if t.partition != "" {
		_, err = t.createPartitioned(ctx, verb, b)
	} else {
		_, err = t.conn.ExecContext(ctx, fmt.Sprintf("%s %s AS %s", verb, t.sql(), b.query()))
	}
	t.columns = b.shape()
	return effect{rows: jobs.Rows{Inserted: b.size}, reshaped: true}, err
}

func (t *target) insert(ctx context.Context, query string) (int64, error) {
	return t.change(ctx, fmt.Sprintf("INSERT INTO %s %s", t.sql(), query))
}

// change runs an INSERT or a DELETE, and counts its rows.
func (t *target) change(ctx context.Context, statement string) (int64, error) {
	result, err := t.conn.ExecContext(ctx, statement)
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

func appendRows(ctx context.Context, t *target, b batch) (done effect, err error) {
	if b, done.reshaped, err = t.fit(ctx, b); err != nil {
		return effect{}, err
	}
	done.rows.Inserted, err = t.insert(ctx, b.query())
	return done, err
}

// replaceRows lets the columns of a whole table change. Those of a partition are shared with the others.
func replaceRows(ctx context.Context, t *target, b batch) (done effect, err error) {
	switch {
	case t.partition != "":
		if b, done.reshaped, err = t.fit(ctx, b); err != nil {
			return effect{}, err
		}
	case !slices.Equal(t.columns, b.shape()):
		done, err = t.create(ctx, "CREATE OR REPLACE TABLE", b)
		done.rows.Deleted = t.size
		return done, err
	}
	if same, err := t.holdsExactly(ctx, b); err != nil || same {
		return done, err
	}
	if t.size > 0 || t.partition == "" {
		if t.size, err = t.change(ctx, fmt.Sprintf("DELETE FROM %s WHERE %s", t.sql(), t.inScope())); err != nil {
			return effect{}, err
		}
	}
	done.rows.Deleted = t.size
	done.rows.Inserted, err = t.insert(ctx, b.query())
	return done, err
}

// holdsExactly reports whether the table, or its partition, has the batch's rows and no others.
// A count or a checksum that differs settles it cheaply. Only the rows can prove them equal.
func (t *target) holdsExactly(ctx context.Context, b batch) (bool, error) {
	if b.size != t.size {
		return false, nil
	}
	if t.checksum == "" && b.checksum != "" {
		var err error
		if _, t.checksum, err = measure(ctx, t.conn, t.sql(), true); err != nil {
			return false, err
		}
	}
	if t.checksum != b.checksum {
		return false, nil
	}
	return t.sameRows(ctx, b.query(), t.scope())
}

// sameRows compares a query's rows with a relation's, repeats included.
func (t *target) sameRows(ctx context.Context, query, relation string) (bool, error) {
	differing, err := queryRows(ctx, t.conn, fmt.Sprintf(`
		SELECT 1 FROM (SELECT *, 1 AS _millrace_side FROM (%s) UNION ALL SELECT *, -1 FROM %s)
		GROUP BY %s HAVING sum(_millrace_side) <> 0 LIMIT 1`, query, relation, columnList(t.columns)))
	return len(differing) == 0, err
}

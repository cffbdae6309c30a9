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
	conn    *sql.Conn
	alias   string
	columns []Column
	size    int64
	// checksum is that of the rows before the write, if it is known without reading them.
	checksum string
}

func (t *target) sql() string { return identifier(t.alias, t.Schema, t.Name) }

// write issues DDL only when something differs, because each DDL makes every
// reader of the lake load its whole catalog again.
func (t *target) write(ctx context.Context, exists bool, b batch, apply strategy) (done effect, err error) {
	if exists {
		if t.columns, err = describe(ctx, t.conn, t.sql()); err == nil {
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

func (t *target) create(ctx context.Context, verb string, b batch) (effect, error) {
	count, err := queryRow(ctx, t.conn, fmt.Sprintf("%s %s AS %s", verb, t.sql(), b.query()))
	if err != nil {
		return effect{}, err
	}
	t.columns = b.shape()
	return effect{rows: jobs.Rows{Inserted: count.number(0)}, reshaped: true}, nil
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
	done.rows.Inserted, err = t.change(ctx, fmt.Sprintf("INSERT INTO %s %s", t.sql(), b.query()))
	return done, err
}

func replaceRows(ctx context.Context, t *target, b batch) (done effect, err error) {
	if !slices.Equal(t.columns, b.shape()) {
		done, err = t.create(ctx, "CREATE OR REPLACE TABLE", b)
		done.rows.Deleted = t.size
		return done, err
	}
	if same, err := t.holdsExactly(ctx, b); err != nil || same {
		return effect{}, err
	}
	if done.rows.Deleted, err = t.change(ctx, "DELETE FROM "+t.sql()); err != nil {
		return effect{}, err
	}
	t.size = done.rows.Deleted
	done.rows.Inserted, err = t.change(ctx, fmt.Sprintf("INSERT INTO %s %s", t.sql(), b.query()))
	return done, err
}

// holdsExactly reports whether the table has the batch's rows and no others.
// A count or a checksum that differs settles it cheaply. Equal ones prove nothing.
func (t *target) holdsExactly(ctx context.Context, b batch) (bool, error) {
	if b.size != t.size {
		return false, nil
	}
	if t.checksum == "" {
		var err error
		if _, t.checksum, err = measure(ctx, t.conn, t.sql(), true); err != nil {
			return false, err
		}
	}
	if t.checksum != b.checksum {
		return false, nil
	}
	extra, err := queryRows(ctx, t.conn, fmt.Sprintf("SELECT 1 FROM (%s EXCEPT ALL FROM %s) LIMIT 1", b.query(), t.sql()))
	return len(extra) == 0, err
}

package changes

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/catalog/commit"
	"github.com/millrace/millrace/internal/catalog/sqltype"
)

// Delta is the changes to a table that its files show. It is read in three steps, each dearer than the last, so that a caller can give up on a large one.
type Delta struct {
	// Rows is about how many rows were added or removed, as far as the steps so far tell.
	Rows int64
	// Spread is about how many rows lie in the row groups from which some were removed. Locate sets it.
	Spread int64

	reader     *reader
	pieces     []piece
	selections []selection
}

// Delta asks the catalog what has changed, and gives nil if nothing has. The rows will be staged in a temporary table named into.
// The table must have no column for which IsVirtualColumn is true.
func (r Range) Delta(ctx context.Context, l *commit.Lake, conn *sql.Conn, into string) (*Delta, error) {
	d := &Delta{reader: &reader{Range: r, lake: l, conn: conn, into: into, inTransaction: true}}
	commits, err := d.reader.commits(ctx)
	switch {
	case err != nil || !slices.ContainsFunc(commits, catalog.TableCommit.ChangesRows):
		return nil, err
	case slices.ContainsFunc(commits, hidesChanges):
		return nil, ErrRedefined
	case l.Catalog.File() == "" && slices.ContainsFunc(commits, func(c catalog.TableCommit) bool { return c.Outside && c.Deletes }):
		return nil, ErrMisfiled // On Postgres its commit may have been retried, and nothing need show that.
	}
	d.pieces, err = d.reader.pieces(ctx, d.reader.After, commits)
	for _, p := range d.pieces {
		d.Rows += p.Rows
	}
	return d, err
}

// Locate reads the delete files.
func (d *Delta) Locate(ctx context.Context) error {
	for i, p := range d.pieces {
		selections, spans, err := d.reader.selections(ctx, p, fmt.Sprint(d.reader.into, "_positions", i))
		if err != nil {
			return err
		}
		d.selections = append(d.selections, selections...)
		for _, s := range spans {
			// A small file costs only its own rows.
			d.Rows, d.Spread = d.Rows+s.count, d.Spread+min(s.last+1, RowGroup)
		}
	}
	return nil
}

// Stage reads some columns of the rows, and keeps each combination of their values that the table now has more or less often. It counts those.
func (d *Delta) Stage(ctx context.Context, columns []catalog.Column) (int64, error) {
	if len(d.selections) == 0 {
		return 0, nil
	}
	selected, grouped := []string{"1 AS _millrace_any"}, []string{"_millrace_any"}
	for _, c := range columns {
		name := catalog.Identifier(c.Name)
		selected, grouped = append(selected, name), slices.Concat(grouped, []string{name}, sqltype.Distinguish(name, c.Type))
	}
	signed := make([]string, len(d.selections))
	for i, s := range d.selections {
		signed[i] = fmt.Sprintf("SELECT %s, %d AS %s %s", strings.Join(selected, ", "), s.sign, Copies, s.rows)
	}
	selected[0] = grouped[0]
	count, err := catalog.QueryRow(ctx, d.reader.conn, fmt.Sprintf("CREATE OR REPLACE TEMP TABLE %s AS SELECT %s FROM (%s) GROUP BY %s HAVING sum(%s) <> 0",
		catalog.Identifier(d.reader.into), strings.Join(selected, ", "), strings.Join(signed, " UNION ALL "), strings.Join(grouped, ", "), Copies))
	if err != nil {
		return 0, err
	}
	return count.Int(0), nil
}

// Package changes reads exactly how a lake's table changed between two snapshots, and finds the partitions that this touches.
//
// It reads the table itself at both snapshots. DuckLake's change feed reports a rewrite as an update of every
// row, reports nothing of a table that was made anew, and costs as much as the files that ever had a delete.
package changes

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/catalog/commit"
	"github.com/millrace/millrace/internal/catalog/sqltype"
)

// The columns that come before the table's own in the changed rows.
const (
	// Snapshot is the end of the interval in which the row changed.
	Snapshot = "_millrace_snapshot"
	// Copies is how many copies of the row were added. It is negative if they were removed.
	Copies = "_millrace_copies"
	// RowID is DuckLake's id of the row, which an UPDATE keeps. It is NULL where ids cannot be compared.
	RowID = "_millrace_rowid"
)

const (
	// signedTable holds one interval's rows before they are netted.
	signedTable = "temp.main._millrace_signed"
)

// Reasons why the changes cannot be known. The caller must take every row as changed.
var (
	ErrExpired  = errors.New("the snapshots in which it changed have expired")
	ErrMisfiled = errors.New("the catalog does not say which rows another program deleted")
	ErrNoTable  = errors.New("it does not exist")
	// ErrRedefined is only for a Delta.
	ErrRedefined = errors.New("it was made anew or altered")
)

// Range is the changes to a table or a view from the snapshot After up to Through.
type Range struct {
	Table          catalog.Table
	After, Through int64
	// Cuts are the snapshots at which one interval ends and the next begins. A row that comes and goes within an interval is no change.
	Cuts []int64
	// EachCommit cuts after every commit.
	EachCommit bool
}

// Stage makes a temporary table, named into, of the rows that were added or removed in each interval. They have the
// columns of the snapshot Through. Rows stay in DuckDB, which spills them to disk. conn must have no open transaction.
func (r Range) Stage(ctx context.Context, l *commit.Lake, conn *sql.Conn, into string) error {
	rd := &reader{Range: r, lake: l, conn: conn, into: catalog.Identifier("temp", "main", into)}
	kind, err := l.Catalog.KindAt(ctx, r.Table, r.Through)
	if err != nil {
		return err
	} else if kind == "" {
		return ErrNoTable
	}
	commits, err := rd.commits(ctx)
	if err == nil {
		rd.columns, err = Columns(ctx, conn, rd.at(r.Through))
	}
	if err != nil {
		return err
	}
	err = rd.exec(ctx, "CREATE OR REPLACE TEMP TABLE %s AS SELECT 0::BIGINT AS %s, 0::BIGINT AS %s, 0::BIGINT AS %s, * FROM %s LIMIT 0",
		rd.into, Snapshot, Copies, RowID, rd.at(r.Through))
	from := rd.After
	for _, to := range rd.ends(commits, kind == "view") {
		within := slices.DeleteFunc(slices.Clone(commits), func(c catalog.TableCommit) bool { return c.Snapshot <= from || c.Snapshot > to })
		if err == nil && (len(within) > 0 || kind == "view") {
			err = rd.stageInterval(ctx, from, to, within)
		}
		from = to
	}
	return err
}

// Columns describes a relation without reading it.
func Columns(ctx context.Context, conn *sql.Conn, relation string) (columns []catalog.Column, err error) {
	err = catalog.RetryOnBusy(ctx, func() error {
		rows, err := catalog.QueryRows(ctx, conn, "DESCRIBE FROM "+relation)
		for _, r := range rows {
			columns = append(columns, catalog.Column{Name: r[0], Type: r[1]})
		}
		return err
	})
	return columns, err
}

type reader struct {
	Range
	lake    *commit.Lake
	conn    *sql.Conn
	into    string
	columns []catalog.Column
	// then are the columns that the table had in the interval that is being read.
	then []catalog.Column
	// inTransaction says that a statement which fails cannot be tried again by itself.
	inTransaction bool
}

func (r *reader) exec(ctx context.Context, format string, args ...any) error {
	_, err := r.query(ctx, format, args...)
	return err
}

func (r *reader) query(ctx context.Context, format string, args ...any) (rows []catalog.Row, err error) {
	run := func() error {
		rows, err = catalog.QueryRows(ctx, r.conn, fmt.Sprintf(format, args...))
		return err
	}
	if r.inTransaction {
		err = run()
	} else {
		err = catalog.RetryOnBusy(ctx, run)
	}
	return rows, err
}

// at names the table in a snapshot.
func (r *reader) at(snapshot int64) string {
	return fmt.Sprintf("%s AT (VERSION => %d)", catalog.Identifier(r.lake.Alias, r.Table.Schema, r.Table.Name), snapshot)
}

// commits moves After to the oldest snapshot that is kept, if it has expired and the table is the same in both.
func (r *reader) commits(ctx context.Context) ([]catalog.TableCommit, error) {
	c := r.lake.Catalog
	commits, complete, err := c.TableCommits(ctx, r.Table, r.After, r.Through)
	if err != nil || complete {
		return commits, err
	}
	chain, err := c.Chain(ctx, nil)
	if err != nil {
		return nil, err
	}
	if r.After < chain.Oldest {
		version, err := c.Version(ctx, r.Table, chain.Oldest)
		if err != nil {
			return nil, err
		} else if version <= r.After {
			r.After = chain.Oldest
		}
	}
	if commits, complete, err = c.TableCommits(ctx, r.Table, r.After, r.Through); err == nil && !complete {
		err = ErrExpired
	}
	return commits, err
}

// ends lists the last snapshot of each interval. The rows of a view change with commits to other tables.
func (r *reader) ends(commits []catalog.TableCommit, isView bool) []int64 {
	ends := append(slices.Clone(r.Cuts), r.Through)
	for _, c := range commits {
		if r.EachCommit {
			ends = append(ends, c.Snapshot)
		}
	}
	for snapshot := r.After; r.EachCommit && isView && snapshot < r.Through; snapshot++ {
		ends = append(ends, snapshot)
	}
	slices.Sort(ends)
	return slices.DeleteFunc(slices.Compact(ends), func(end int64) bool { return end <= r.After || end > r.Through })
}

func (r *reader) stageInterval(ctx context.Context, from, to int64, commits []catalog.TableCommit) error {
	err := r.exec(ctx, "CREATE OR REPLACE TEMP TABLE %s AS SELECT * EXCLUDE (%s), NULL::VARCHAR AS _millrace_text FROM %s LIMIT 0", signedTable, Snapshot, r.into)
	if err != nil {
		return err
	}
	byFiles, err := r.canCompareFiles(ctx, to, commits)
	if err != nil {
		return err
	}
	if !byFiles {
		if err = r.addAll(ctx, from, -1); err == nil {
			err = r.addAll(ctx, to, 1)
		}
	} else {
		err = r.addSelected(ctx, from, commits)
	}
	if err != nil {
		return err
	}
	// A replace writes every row again, so only all the columns tell which have changed.
	var names []string
	for _, c := range r.columns {
		names = append(names, catalog.Identifier(c.Name))
	}
	return r.exec(ctx, `INSERT INTO %[1]s SELECT %[2]d, sum(%[3]s), CASE WHEN count(*) = 1 THEN min(%[4]s) END, %[5]s FROM %[6]s
		GROUP BY %[5]s, _millrace_text HAVING sum(%[3]s) <> 0; DROP TABLE %[6]s`, r.into, to, Copies, RowID, strings.Join(names, ", "), signedTable)
}

// canCompareFiles reports whether the rows that changed in an interval can be told by their files. If not, all are read at both ends.
func (r *reader) canCompareFiles(ctx context.Context, to int64, commits []catalog.TableCommit) (bool, error) {
	if slices.ContainsFunc(commits, hidesChanges) {
		return false, nil
	}
	kind, err := r.lake.Catalog.KindAt(ctx, r.Table, to)
	if err != nil || kind != "table" {
		return false, err
	}
	r.then, err = Columns(ctx, r.conn, r.at(to))
	return !slices.ContainsFunc(r.then, func(c catalog.Column) bool { return IsVirtualColumn(c.Name) }), err
}

// addAll adds every row of a snapshot, in which the table may have had other columns, or not have been there.
func (r *reader) addAll(ctx context.Context, snapshot int64, sign int) error {
	kind, err := r.lake.Catalog.KindAt(ctx, r.Table, snapshot)
	if err != nil || kind == "" {
		return err
	}
	then, err := Columns(ctx, r.conn, r.at(snapshot))
	if err != nil {
		return err
	}
	return r.exec(ctx, "INSERT INTO %s SELECT %d, NULL, %s FROM %s", signedTable, sign, r.values(then), r.at(snapshot))
}

// values converts the columns that the table once had to its present ones. The last
// value tells apart the rows that are then equal, or that GROUP BY would take for equal.
func (r *reader) values(then []catalog.Column) string {
	values, texts := []string{}, []string{"''"}
	for _, c := range r.columns {
		name := catalog.Identifier(c.Name)
		i := slices.IndexFunc(then, func(old catalog.Column) bool { return catalog.SameName(old.Name, c.Name) })
		if i < 0 {
			values = append(values, "NULL")
			continue
		}
		value := name
		if then[i].Type != c.Type {
			value = fmt.Sprintf("TRY_CAST(%s AS %s)", name, c.Type)
			texts = append(texts, fmt.Sprintf("CASE WHEN TRY_CAST(%s AS %s) IS DISTINCT FROM %s THEN 'converted' END", value, then[i].Type, name))
		}
		values, texts = append(values, value), append(texts, sqltype.Distinguish(value, c.Type)...)
	}
	return fmt.Sprintf("%s, concat(%s)", strings.Join(values, ", "), strings.Join(texts, ", "))
}

// addSelected adds the rows that the commits' files show to have changed.
func (r *reader) addSelected(ctx context.Context, from int64, commits []catalog.TableCommit) error {
	pieces, err := r.pieces(ctx, from, commits)
	if err != nil {
		return err
	}
	for _, p := range pieces {
		selections, _, err := r.selections(ctx, p, "_millrace_positions")
		for i := 0; err == nil && i < len(selections); i++ {
			err = r.exec(ctx, "INSERT INTO %s SELECT %d, rowid, %s %s", signedTable, selections[i].sign, r.values(r.then), selections[i].rows)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

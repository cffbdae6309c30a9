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
	"strconv"
	"strings"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/catalog/commit"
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
	// signedTable holds one interval's rows before they are netted, and positionsTable the places of those that were deleted.
	signedTable    = "temp.main._millrace_signed"
	positionsTable = "temp.main._millrace_positions"
	// candidatesTable holds the rows among which the deleted ones are.
	candidatesTable = "temp.main._millrace_candidates"
	// mostLiterals bounds the positions that are written into a query, which lets DuckDB skip row groups.
	mostLiterals = 2000
)

// virtualColumns are DuckLake's, which a table's own columns of those names hide.
var virtualColumns = []string{"rowid", "snapshot_id", "filename", "file_row_number"}

// Reasons why the changes cannot be known. The caller must take every row as changed.
var (
	ErrExpired  = errors.New("the snapshots in which it changed have expired")
	ErrMisfiled = errors.New("the catalog does not say which rows another program deleted")
	ErrNoTable  = errors.New("it does not exist")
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
}

func (r *reader) exec(ctx context.Context, format string, args ...any) error {
	return catalog.RetryOnBusy(ctx, func() error {
		_, err := r.conn.ExecContext(ctx, fmt.Sprintf(format, args...))
		return err
	})
}

// at names the table in a snapshot. No query may filter or group by its columns, since a
// rewrite narrows the statistics that DuckDB then trusts for old snapshots too.
func (r *reader) at(snapshot int64) string {
	return fmt.Sprintf("%s AT (VERSION => %d)", catalog.Identifier(r.lake.Alias, r.Table.Schema, r.Table.Name), snapshot)
}

// commits moves After to the oldest snapshot that is kept, if it has expired and the table is the same in both.
func (r *reader) commits(ctx context.Context) ([]catalog.TableCommit, error) {
	c := r.lake.Catalog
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
	} else if r.After, err = c.LastKept(ctx, r.After); err != nil {
		return nil, err
	}
	commits, complete, err := c.TableCommits(ctx, r.Table, r.After, r.Through)
	if err == nil && !complete {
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
		err = r.addBetweenMoves(ctx, from, commits)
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
	if slices.ContainsFunc(commits, func(c catalog.TableCommit) bool { return c.Redefines || c.Moves && (c.Inserts || c.Deletes) }) {
		return false, nil
	}
	kind, err := r.lake.Catalog.KindAt(ctx, r.Table, to)
	if err != nil || kind != "table" {
		return false, err
	}
	r.then, err = Columns(ctx, r.conn, r.at(to))
	return !slices.ContainsFunc(r.then, func(c catalog.Column) bool { return slices.Contains(virtualColumns, strings.ToLower(c.Name)) }), err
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
		if values = append(values, value); strings.Contains(c.Type, "INTERVAL") {
			texts = append(texts, "CAST("+value+" AS VARCHAR)") // 30 days equal a month.
		}
	}
	return fmt.Sprintf("%s, concat(%s)", strings.Join(values, ", "), strings.Join(texts, ", "))
}

// addBetweenMoves leaves out the commits that only moved rows, which would look like changes to all of them.
func (r *reader) addBetweenMoves(ctx context.Context, from int64, commits []catalog.TableCommit) error {
	for len(commits) > 0 {
		count := slices.IndexFunc(commits, func(c catalog.TableCommit) bool { return c.Moves })
		if count == 0 {
			from, commits = commits[0].Snapshot, commits[1:]
			continue
		} else if count < 0 {
			count = len(commits)
		}
		to := commits[count-1].Snapshot
		if slices.ContainsFunc(commits[:count], func(c catalog.TableCommit) bool { return c.Inserts }) {
			if err := r.add(ctx, to, 1, fmt.Sprint("snapshot_id > ", from)); err != nil {
				return err
			}
		}
		if err := r.addDeleted(ctx, from, to, commits[:count]); err != nil {
			return err
		}
		commits = commits[count:]
	}
	return nil
}

func (r *reader) add(ctx context.Context, snapshot int64, sign int, condition string) error {
	return r.exec(ctx, "INSERT INTO %s SELECT %d, rowid, %s FROM %s WHERE %s", signedTable, sign, r.values(r.then), r.at(snapshot), condition)
}

// addDeleted adds the rows that from has and to lacks. It reads only the files that lost some.
func (r *reader) addDeleted(ctx context.Context, from, to int64, commits []catalog.TableCommit) error {
	if !slices.ContainsFunc(commits, func(c catalog.TableCommit) bool { return c.Deletes }) {
		return nil
	}
	ended, thinned, err := r.lake.Catalog.FilesWithDeletes(ctx, r.Table, from, to)
	if err == nil && len(ended) > 0 {
		err = r.add(ctx, from, -1, inFiles(ended))
	}
	var positions []string
	if err == nil && len(thinned) > 0 {
		positions, err = r.deletedPositions(ctx, from, to, thinned)
	}
	switch {
	case err != nil:
		return err
	case len(positions) == 0:
		// DuckLake files a delete that it had to commit again under an earlier snapshot.
		lostNone := len(ended) == 0 && (len(thinned) == 0 || len(commits) == 1)
		if lostNone && slices.ContainsFunc(commits, func(c catalog.TableCommit) bool { return c.Deletes && c.Outside && (!c.Inserts || len(thinned) == 0) }) {
			return ErrMisfiled
		}
		return nil
	}
	condition := inFiles(thinned)
	if len(positions) <= mostLiterals {
		condition += " AND file_row_number IN (" + strings.Join(positions, ", ") + ")"
	}
	// The rows are copied first, since a join would trust the statistics too.
	err = r.exec(ctx, "CREATE OR REPLACE TEMP TABLE %s AS SELECT filename, file_row_number, rowid AS %s, * FROM %s WHERE %s", candidatesTable, RowID, r.at(from), condition)
	if err != nil {
		return err
	}
	return r.exec(ctx, "INSERT INTO %s SELECT -1, %s, %s FROM %s SEMI JOIN %s USING (filename, file_row_number); DROP TABLE %[4]s",
		signedTable, RowID, r.values(r.then), candidatesTable, positionsTable)
}

// deletedPositions fills positionsTable, and gives its row numbers, up to one more than mostLiterals.
func (r *reader) deletedPositions(ctx context.Context, from, to int64, files []string) ([]string, error) {
	err := r.exec(ctx, `CREATE OR REPLACE TEMP TABLE %[1]s AS FROM (SELECT filename, file_row_number FROM %[2]s WHERE %[4]s)
		ANTI JOIN (SELECT filename, file_row_number FROM %[3]s WHERE %[4]s) USING (filename, file_row_number)`, positionsTable, r.at(from), r.at(to), inFiles(files))
	if err != nil {
		return nil, err
	}
	return catalog.QueryColumn(ctx, r.conn, "SELECT file_row_number FROM "+positionsTable+" LIMIT "+strconv.Itoa(mostLiterals+1))
}

func inFiles(names []string) string {
	literals := make([]string, len(names))
	for i, name := range names {
		literals[i] = catalog.Literal(name)
	}
	return "parse_filename(filename, 'forward_slash') IN (" + strings.Join(literals, ", ") + ")"
}

package changes

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/sql/sqltext"
)

const (
	// RowGroup is the number of rows that DuckDB reads, or skips, together.
	RowGroup = 122_880
	// mostGaps bounds the conditions by which row groups are skipped.
	mostGaps = 16
	fileName = "parse_filename(filename, 'forward_slash')"
)

// IsVirtualColumn reports whether a table's column would hide one of DuckLake's, by which its changes are read.
func IsVirtualColumn(name string) bool {
	return slices.Contains([]string{"rowid", "snapshot_id", "filename", "file_row_number"}, strings.ToLower(name))
}

// hidesChanges is true of a commit whose files do not show which rows it changed.
func hidesChanges(c catalog.TableCommit) bool { return c.Redefines || c.Moves && c.ChangesRows() }

// piece is a run of commits, none of which only moved rows. One that did would look like a change to all of them.
type piece struct {
	from, to int64
	commits  []catalog.TableCommit
	catalog.FileChanges
}

func (r *reader) pieces(ctx context.Context, from int64, commits []catalog.TableCommit) (pieces []piece, err error) {
	for len(commits) > 0 {
		count := slices.IndexFunc(commits, func(c catalog.TableCommit) bool { return c.Moves })
		if count == 0 {
			from, commits = commits[0].Snapshot, commits[1:]
			continue
		} else if count < 0 {
			count = len(commits)
		}
		p := piece{from: from, to: commits[count-1].Snapshot, commits: commits[:count]}
		if p.FileChanges, err = r.lake.Catalog.FileChanges(ctx, r.Table, p.from, p.to); err != nil {
			return nil, err
		} else if p.Expired {
			return nil, ErrExpired
		} else if slices.ContainsFunc(slices.Concat(p.Ended, p.Thinned), func(name string) bool { return !strings.HasPrefix(name, "ducklake-") }) {
			return nil, ErrMisfiled // Files are told apart by name, and those that a program has added itself may share one.
		}
		pieces, commits = append(pieces, p), commits[count:]
	}
	return pieces, nil
}

// selection is the FROM and the WHERE of rows that were added, or with a negative sign removed.
type selection struct {
	sign int
	rows string
}

// span is the deleted rows of one file that lie within a row group's length.
type span struct {
	file               string
	first, last, count int64
}

// selections finds the changes of a piece. They read the temporary table named positions, which spans describe.
func (r *reader) selections(ctx context.Context, p piece, positions string) (selections []selection, spans []span, err error) {
	add := func(sign int, snapshot int64, condition string) {
		selections = append(selections, selection{sign, fmt.Sprintf("FROM %s WHERE %s", r.at(snapshot), condition)})
	}
	if slices.ContainsFunc(p.commits, func(c catalog.TableCommit) bool { return c.Inserts }) {
		add(1, p.to, fmt.Sprint("snapshot_id > ", p.from))
	}
	if !slices.ContainsFunc(p.commits, func(c catalog.TableCommit) bool { return c.Deletes }) {
		return selections, nil, nil
	}
	if len(p.Ended) > 0 {
		add(-1, p.from, inFiles(p.Ended))
	}
	positions = catalog.Identifier("temp", "main", positions)
	if len(p.Thinned) > 0 {
		if spans, err = r.findDeleted(ctx, p, positions); err != nil {
			return nil, nil, err
		}
	}
	// DuckLake files a delete that it had to commit again under an earlier snapshot.
	if len(spans) == 0 && len(p.Ended) == 0 && (len(p.Thinned) == 0 || len(p.commits) == 1) &&
		slices.ContainsFunc(p.commits, func(c catalog.TableCommit) bool { return c.Deletes && c.Outside && (!c.Inserts || len(p.Thinned) == 0) }) {
		return nil, nil, ErrMisfiled
	}
	// One condition serves all the files of a read, so the places in small files would have each large one's first row group read.
	for _, early := range []bool{true, false} {
		if some := slices.DeleteFunc(slices.Clone(spans), func(s span) bool { return s.first < RowGroup != early }); len(some) > 0 {
			selections = append(selections, selection{-1, fmt.Sprintf("FROM %s SEMI JOIN %s ON _millrace_file = %s AND _millrace_position = file_row_number WHERE %s",
				r.at(p.from), positions, fileName, inSpans(some))})
		}
	}
	return selections, spans, nil
}

// findDeleted fills a table with the places of the rows that the piece deleted, and perhaps of others that were not there before it.
func (r *reader) findDeleted(ctx context.Context, p piece, positions string) (spans []span, err error) {
	listed, err := r.query(ctx, "SELECT delete_file, delete_file_encryption_key IS NULL AND delete_file LIKE '%%.parquet' FROM (SELECT data_file AS filename, * FROM "+
		"ducklake_list_files(%s, %s, schema => %s, snapshot_version => %d)) WHERE delete_file IS NOT NULL AND %s",
		catalog.Literal(r.lake.Alias), catalog.Literal(r.Table.Name), catalog.Literal(r.Table.Schema), p.to, inFiles(p.Thinned))
	if err != nil || len(listed) == 0 {
		return nil, err
	}
	var files []string
	for _, file := range listed {
		if file[1] == "true" {
			files = append(files, catalog.Literal(sqltext.LiteralPath(file[0])))
		}
	}
	// A file that holds the deletes of several commits has the snapshot of each.
	deleted := fmt.Sprintf(`SELECT file_path AS filename, pos AS file_row_number FROM (FROM read_parquet([%s], union_by_name = true, hive_partitioning = false)
		UNION ALL BY NAME SELECT NULL::BIGINT AS _ducklake_internal_snapshot_id WHERE false)
		WHERE _ducklake_internal_snapshot_id IS NULL OR _ducklake_internal_snapshot_id BETWEEN %d AND %d`, strings.Join(files, ", "), p.from+1, p.to)
	if len(files) < len(listed) {
		// Only DuckLake can read the others, and this costs as much as the files that they delete from.
		deleted = fmt.Sprintf("SELECT filename, file_row_number FROM %s WHERE %[3]s EXCEPT SELECT filename, file_row_number FROM %[2]s WHERE %[3]s", r.at(p.from), r.at(p.to), inFiles(p.Thinned))
	}
	if err := r.exec(ctx, "CREATE OR REPLACE TEMP TABLE %s AS SELECT %s AS _millrace_file, file_row_number AS _millrace_position FROM (%s)", positions, fileName, deleted); err != nil {
		return nil, err
	}
	rows, err := r.query(ctx, "SELECT _millrace_file, min(_millrace_position), max(_millrace_position), count(*) FROM %s GROUP BY 1, _millrace_position // %d ORDER BY 2 ASC", positions, RowGroup)
	for _, found := range rows {
		spans = append(spans, span{found[0], found.Int(1), found.Int(2), found.Int(3)})
	}
	return spans, err
}

func inFiles(names []string) string {
	literals := make([]string, len(names))
	for i, name := range names {
		literals[i] = catalog.Literal(name)
	}
	return fileName + " IN (" + strings.Join(literals, ", ") + ")"
}

// inSpans is true of their rows, and of few others. They are in order of their first rows.
func inSpans(spans []span) string {
	var files []string
	var ends [][2]int64
	for _, s := range spans {
		files, ends = append(files, s.file), append(ends, [2]int64{s.first, s.last})
	}
	slices.Sort(files)
	return inFiles(slices.Compact(files)) + " AND " + Within("file_row_number", Clusters(ends))
}

// Clusters joins ranges of whole numbers, in order of their starts, until only a few wide gaps are left between them.
func Clusters(ranges [][2]int64) (clusters [][2]string) {
	last := slices.MaxFunc(ranges, func(a, b [2]int64) int { return cmp.Compare(a[1], b[1]) })[1]
	wide := max(RowGroup, (float64(last)-float64(ranges[0][0]))/mostGaps)
	open := ranges[0]
	for _, next := range ranges[1:] {
		if float64(next[0])-float64(open[1]) > wide {
			clusters, open = append(clusters, [2]string{fmt.Sprint(open[0]), fmt.Sprint(open[1])}), next
		}
		open[1] = max(open[1], next[1])
	}
	return append(clusters, [2]string{fmt.Sprint(open[0]), fmt.Sprint(open[1])})
}

// Within is true where a column lies in one of some ranges, which are SQL and in order. It names
// the gaps between them, since DuckDB skips row groups by that, and not by a choice of ranges.
func Within(column string, ranges [][2]string) string {
	conditions := []string{fmt.Sprintf("%s BETWEEN %s AND %s", column, ranges[0][0], ranges[len(ranges)-1][1])}
	for i, next := range ranges[1:] {
		conditions = append(conditions, fmt.Sprintf("(%s <= %s OR %[1]s >= %[3]s)", column, ranges[i][1], next[0]))
	}
	return strings.Join(conditions, " AND ")
}

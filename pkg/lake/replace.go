package lake

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/catalog/commit"
	"github.com/millrace/millrace/internal/catalog/sqltype"
	"github.com/millrace/millrace/pkg/jobs"
)

// Slice is the part of a table that a replace has computed again.
type Slice struct {
	// Condition is true of those rows, and of all the staged ones.
	Condition string
	// Since is the snapshot that has the table's other rows as they should be.
	Since int64
}

// ErrSliceOutdated refuses a Slice of a table that something else has written. Nothing has changed, and a whole replace will do.
var ErrSliceOutdated = errors.New("something else has written its table")

// errSharedIDs says that a delete by ids took other rows too, as it does once two programs have updated one row at the same time.
var errSharedIDs = errors.New("some rows share an id")

const (
	// minHash is an aggregate that samples rows by their hashes, so that two tables with much the same rows give much the same sample.
	minHash = "array_to_string(list_transform(min(hash(*COLUMNS(*)), 32), lambda h: hex(h % 16777216)), ' ')"
	// fewestShared is the share of rows that must stay for only the others to be written.
	fewestShared = 0.75
	// earlyRows is how many a small file may have. The rows to delete are most often in such files, and at the end of a large one.
	earlyRows = 100_000
	// differenceTable has each row of which the staged rows have more or fewer copies than the table, and surplusTable the ids of the rows to delete.
	differenceTable = "temp.main._millrace_difference"
	surplusTable    = "temp.main._millrace_surplus"
)

// replaceRows lets the columns of a whole table change. Those of a partition are shared with the others.
func replaceRows(ctx context.Context, t *target, b batch) (done effect, err error) {
	switch {
	case t.request.Slice != nil:
		return replaceSlice(ctx, t, b)
	case t.request.Partition != "":
		if b, done.altered, err = t.conform(ctx, b); err != nil {
			return effect{}, err
		}
	// A table that is made anew forgets the inputs that another strategy took. A mirror keeps its own, and its past.
	case !slices.Equal(t.columns, b.schema()), t.request.Mirror == nil && !t.request.last.Shape.Strategy.Properties().Replaces:
		before := t.size
		done, err = t.create(ctx, "CREATE OR REPLACE TABLE", b)
		done.rows.Deleted = before
		return done, err
	}
	shared, err := t.sharedRows(ctx, b)
	whole := t.request.Ordered || t.hidesRowIDs()
	switch {
	case err != nil:
		return effect{}, err
	case !whole && shared >= fewestShared:
		if done.rows, err = t.writeDifference(ctx, b, t.inScope()); !errors.Is(err, errSharedIDs) {
			t.size = b.size // The catalog's count leaves out rows that are inlined.
			return done, err
		}
	case shared == 1 && !t.hasNewOrder():
		if same, err := t.sameRows(ctx, b.query(), t.scope()); err != nil || same {
			return done, err
		}
	}
	if t.size > 0 || t.request.Partition == "" {
		deleted, err := t.deleteWhere(ctx, "", t.inScope())
		if done.rows.Deleted += deleted; err != nil {
			return effect{}, err
		}
	}
	t.size = 0
	done.rows.Inserted, err = t.insert(ctx, b.query())
	return done, err
}

// HidesRowIDs reports whether a column has the name of one of DuckLake's own, by which single rows are deleted.
func HidesRowIDs(column string) bool {
	return catalog.SameName(column, "rowid") || catalog.SameName(column, "file_row_number")
}

func (t *target) hidesRowIDs() bool {
	return slices.ContainsFunc(t.columns, func(c Column) bool { return HidesRowIDs(c.Name) })
}

// hasNewOrder reports whether an edit may have given the same rows another order.
func (t *target) hasNewOrder() bool {
	last, next := t.request.last, t.request.Provenance
	return t.request.Ordered && next != nil && last.Definition != "" && last.Definition != next.Definition && t.request.Partition == ""
}

func replaceSlice(ctx context.Context, t *target, b batch) (done effect, err error) {
	now, err := (&commit.Lake{Alias: t.alias}).Snapshot(ctx, t.conn)
	if err != nil {
		return effect{}, err
	}
	if changed, err := t.catalog.ChangedBetween(ctx, t.Table, t.request.Slice.Since, now); err != nil {
		return effect{}, err
	} else if changed || !slices.Equal(t.columns, b.schema()) || t.hidesRowIDs() {
		return effect{}, ErrSliceOutdated
	}
	if done.rows, err = t.writeDifference(ctx, b, t.request.Slice.Condition); errors.Is(err, errSharedIDs) {
		err = ErrSliceOutdated
	}
	return done, err
}

// sharedRows estimates the share of rows that the batch and the table, or its partition, have in common. It is 1 if they are the same.
func (t *target) sharedRows(ctx context.Context, b batch) (shared float64, err error) {
	if b.size == 0 && t.size == 0 {
		return 1, nil
	}
	if shared = float64(min(b.size, t.size)) / float64(max(b.size, t.size)); shared < fewestShared || t.request.Ordered && shared < 1 {
		return 0, nil
	}
	if b.minHash == "" {
		_, b.minHash, err = summariseRows(ctx, t.conn, "("+b.query()+")", minHash)
	}
	if err == nil && t.minHash == "" {
		_, t.minHash, err = summariseRows(ctx, t.conn, t.scope(), minHash)
	}
	ours, theirs := strings.Fields(b.minHash), strings.Fields(t.minHash)
	sampled := max(len(ours), len(theirs), 1)
	ours = slices.DeleteFunc(ours, func(hash string) bool {
		i := slices.Index(theirs, hash)
		if i >= 0 {
			theirs = slices.Delete(theirs, i, i+1)
		}
		return i < 0
	})
	return min(shared, float64(len(ours))/float64(sampled)), err
}

// exactValues are equal in two rows only if those are the same. The columns alone may be equal by a collation, or as 0.0 and -0.0 are.
func exactValues(alias string, columns []Column) []string {
	values := withTextsHashed(alias, columns)
	for _, c := range columns {
		values = append(values, sqltype.Distinguish(alias+"."+catalog.Identifier(c.Name), c.Type)...)
	}
	return values
}

// withTextsHashed gives the columns, and a hash of those of text, which no collation that the script has set takes for equal.
func withTextsHashed(alias string, columns []Column) (values []string) {
	var texts []string
	for _, c := range columns {
		name := alias + "." + catalog.Identifier(c.Name)
		if values = append(values, name); c.Type == "VARCHAR" || c.Type == "JSON" {
			texts = append(texts, name)
		}
	}
	if len(texts) > 0 {
		values = append(values, "hash("+strings.Join(texts, ", ")+")")
	}
	return values
}

// writeDifference makes the rows that meet a condition equal the batch, and touches none that are right already.
func (t *target) writeDifference(ctx context.Context, b batch, condition string) (rows jobs.Rows, err error) {
	list := columnList(t.columns)
	ours, alike := exactValues("t", t.columns), exactValues("d", t.columns)
	for i := range alike {
		alike[i] += " IS NOT DISTINCT FROM " + ours[i]
	}
	stored := fmt.Sprintf("(SELECT %s, rowid AS _millrace_row, file_row_number AS _millrace_position FROM %s WHERE %s)", list, t.sql(), condition)
	b.columns = append(slices.Clip(b.columns), batchColumn{Column{Name: "_millrace_place"}, "rowid"})
	err = t.exec(ctx, fmt.Sprintf(`CREATE OR REPLACE TEMP TABLE %s AS SELECT %s, max(_millrace_place) AS _millrace_place, max(_millrace_row) AS _millrace_row,
		min(_millrace_position) AS _millrace_first, max(_millrace_position) AS _millrace_last, count(_millrace_place) - count(_millrace_row) AS _millrace_copies FROM (%s UNION ALL BY NAME FROM %s) AS t GROUP BY %s HAVING _millrace_copies <> 0`,
		differenceTable, list, b.query(), stored, strings.Join(ours, ", ")))
	if err != nil {
		return rows, err
	}
	counts, err := catalog.QueryRow(ctx, t.conn, fmt.Sprintf(`SELECT CAST(sum(greatest(_millrace_copies, 0)) AS BIGINT), CAST(sum(greatest(-_millrace_copies, 0)) AS BIGINT),
		min(_millrace_copies), max(_millrace_last) FILTER (_millrace_first < %[1]d), min(_millrace_first) FILTER (_millrace_first >= %[1]d), max(_millrace_last) FROM %[2]s`, earlyRows, differenceTable))
	if err != nil {
		return rows, err
	}
	surplus := "SELECT _millrace_row FROM " + differenceTable + " WHERE _millrace_copies < 0"
	if counts.Int(2) < -1 {
		// Only one id of each row was kept.
		err = t.exec(ctx, fmt.Sprintf(`CREATE OR REPLACE TEMP TABLE %s AS SELECT t._millrace_row FROM %s AS t JOIN (FROM %s WHERE _millrace_copies < 0) AS d ON %s
			QUALIFY row_number() OVER (PARTITION BY d._millrace_row ORDER BY t._millrace_row DESC) <= -d._millrace_copies`, surplusTable, stored, differenceTable, strings.Join(alike, " AND ")))
		surplus = "FROM " + surplusTable
	}
	if err == nil && counts.Int(1) > 0 {
		// By these DuckDB skips row groups, and reads no column.
		places := fmt.Sprintf("file_row_number <= %d AND (file_row_number <= %d OR file_row_number >= %d)", counts.Int(5), counts.Int(3), cmp.Or(counts.Int(4), counts.Int(5)))
		if counts[3] == "" {
			places = fmt.Sprintf("file_row_number BETWEEN %d AND %d", counts.Int(4), counts.Int(5))
		}
		if rows.Deleted, err = t.deleteWhere(ctx, "", fmt.Sprintf("%s AND %s AND rowid IN (%s)", t.inScope(), places, surplus)); err == nil && rows.Deleted != counts.Int(1) {
			err = errSharedIDs
		}
	}
	if err == nil && counts.Int(0) > 0 {
		// The staged order is kept, since later reads skip row groups by it.
		rows.Inserted, err = t.insert(ctx, fmt.Sprintf("SELECT %s FROM (SELECT *, unnest(range(_millrace_copies)) AS _millrace_copy FROM %s) ORDER BY _millrace_place", list, differenceTable))
	}
	return rows, err
}

package lake

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/sql/duckerr"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/jobs"
)

// checkKept refuses a rebuild that lacks what its Keep says the table must not lose. The refusal has the code diagnostic.Refused.
func (t *target) checkKept(ctx context.Context, b batch, rows int64) error {
	if t.request.Keep == "" {
		return nil
	}
	lacking, err := t.inputsLacking(ctx, rows)
	if err != nil || lacking == "" {
		return err
	}
	fix := "load those again first, or add --force if they are meant to go"
	if t.request.Keep != jobs.KeepInputs {
		if lacking, err = t.rowsLacking(ctx, b); err != nil && duckerr.FileGone.In(err.Error()) {
			lacking = "any rows that did not come again, which cannot be told since some of its files are gone"
		} else if err != nil || lacking == "" {
			return err
		}
		fix = "if an extractor keeps a cursor of its own, reset that; or add --force if those rows are meant to go"
	}
	return diagnostic.Refused.Errorf("a full refresh of %s would discard %s, so the table is as it was", t.shortName(), lacking).WithFix(fix).WithoutRetry()
}

// inputsLacking describes what the table has taken and the write does not give again, if anything.
func (t *target) inputsLacking(ctx context.Context, rows int64) (string, error) {
	taken, err := t.catalog.Taken(ctx, t.Table)
	if err != nil {
		return "", err
	}
	given := map[catalog.Input]bool{}
	for _, input := range t.request.load().Inputs() {
		given[t.inAnyPartition(input)] = true
	}
	missing := slices.DeleteFunc(taken.Inputs, func(input catalog.Input) bool { return given[t.inAnyPartition(input)] })
	if slices.ContainsFunc(missing, catalog.Input.IsExpired) {
		return "the rows of inputs that it has taken and that are past their retention", nil
	}
	if count := int64(len(missing)); count > 0 {
		return "the rows of " + counted(count, "input") + " that it has taken and that the refresh does not load", nil
	}
	// The count also shows an insert whose snapshot has expired.
	if last, err := t.catalog.LastHandWrite(ctx, t.Table); err != nil || last == 0 && rows <= taken.Inserted {
		return "", err
	}
	return "what was written to it by hand", nil
}

// rowsLacking describes the keys that the table has and the batch lacks, if any.
func (t *target) rowsLacking(ctx context.Context, b batch) (string, error) {
	shared := slices.DeleteFunc(slices.Clone(t.columns), func(c Column) bool {
		_, given := b.column(c.Name)
		return !given || t.isGenerated(c)
	})
	if len(shared) == 0 {
		return "rows that have no column in common with the new ones", nil
	}
	keys, err := t.identifyingColumns(ctx, shared)
	if err != nil {
		return "", err
	}
	count, err := countRows(ctx, t.conn, fmt.Sprintf("(SELECT %s FROM %s EXCEPT %s)", columnList(keys), t.sql(), b.queryAs(keys)))
	if err != nil || count == 0 {
		return "", err
	}
	if t.request.Keep == jobs.KeepUndeletedRows {
		if deleted, err := t.wereDeleted(ctx, b, shared, keys, count); err != nil || deleted {
			return "", err
		}
	}
	return fmt.Sprintf("the rows with %s of %s that did not come again", counted(count, "value"), quotedNames(keys)), nil
}

// queryAs selects some of the batch's columns in the given types. A value that does not fit is NULL.
func (b batch) queryAs(columns []Column) string {
	values := make([]string, len(columns))
	for i, wanted := range columns {
		column, _ := b.column(wanted.Name)
		if values[i] = column.value; column.Type != wanted.Type {
			values[i] = fmt.Sprintf("TRY_CAST(CAST(%s AS VARCHAR) AS %s)", column.value, wanted.Type)
		}
		values[i] += " AS " + catalog.Identifier(wanted.Name)
	}
	return fmt.Sprintf("SELECT %s FROM %s", strings.Join(values, ", "), b.table)
}

// wereDeleted tells keys that the source has deleted from keys that a cursor has left out. A cursor gives no row again
// unchanged, but for those in a lookback window, and the rows that it leaves out all come before those in some column.
func (t *target) wereDeleted(ctx context.Context, b batch, shared, keys []Column, lacking int64) (bool, error) {
	var sameKey, comeBefore []string
	for _, key := range keys {
		sameKey = append(sameKey, fmt.Sprintf("stored.%s IS NOT DISTINCT FROM given.%[1]s", catalog.Identifier(key.Name)))
	}
	for _, column := range shared {
		comeBefore = append(comeBefore, fmt.Sprintf("max(%s) FILTER (_millrace_lacking) < min(%[1]s) FILTER (NOT _millrace_lacking)", catalog.Identifier(column.Name)))
	}
	stored := fmt.Sprintf("SELECT %s FROM %s", columnList(shared), t.sql())
	found, err := catalog.QueryRow(ctx, t.conn, fmt.Sprintf(`SELECT count(*) FILTER (NOT _millrace_lacking), CAST(coalesce(%s, false) AS INTEGER) FROM (
		SELECT *, false AS _millrace_lacking FROM (%s INTERSECT %s)
		UNION ALL SELECT stored.*, true FROM (%[2]s) AS stored ANTI JOIN (%[4]s) AS given ON %[5]s)`,
		strings.Join(comeBefore, " OR "), stored, b.queryAs(shared), b.queryAs(keys), strings.Join(sameKey, " AND ")))
	if err != nil {
		return false, err
	}
	unchanged, mayBeCursor := found.Int(0), found.Int(1) == 1
	return unchanged >= lacking && !mayBeCursor, nil
}

// identifyingColumns are the keys, or else as few of the columns as tell the table's rows apart, those with the most values first.
// Whole rows cannot be compared, since the query may have been edited.
func (t *target) identifyingColumns(ctx context.Context, columns []Column) ([]Column, error) {
	keys := slices.DeleteFunc(slices.Clone(columns), func(c Column) bool {
		return !slices.ContainsFunc(t.request.Keys, func(key string) bool { return catalog.SameName(key, c.Name) })
	})
	if len(keys) > 0 {
		return keys, nil
	}
	counts, err := catalog.QueryRow(ctx, t.conn, fmt.Sprintf("SELECT count(DISTINCT COLUMNS(*)) FROM (SELECT %s FROM %s)", columnList(columns), t.sql()))
	if err != nil {
		return nil, err
	}
	values := map[string]int64{}
	for i, column := range columns {
		values[column.Name] = counts.Int(i)
	}
	countDistinct := func(columns []Column) (int64, error) {
		count, err := countRows(ctx, t.conn, fmt.Sprintf("(SELECT DISTINCT %s FROM %s)", columnList(columns), t.sql()))
		return count, err
	}
	rows, err := countDistinct(columns)
	if err != nil {
		return nil, err
	}
	columns = slices.SortedStableFunc(slices.Values(columns), func(a, b Column) int { return cmp.Compare(values[b.Name], values[a.Name]) })
	for i, distinct := 0, int64(0); i < len(columns) && distinct < rows; i++ {
		wider := append(slices.Clip(keys), columns[i])
		count, err := countDistinct(wider)
		if err != nil {
			return nil, err
		} else if count > distinct {
			keys, distinct = wider, count
		}
	}
	return keys, nil
}

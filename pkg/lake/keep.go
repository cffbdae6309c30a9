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
	if count, exact := taken.Count(missing); count > 0 {
		inputs := counted(count, "input")
		if !exact {
			inputs = "at least " + inputs
		}
		return "the rows of " + inputs + " that it has taken and that the refresh does not load", nil
	}
	// The count also shows an insert whose snapshot has expired.
	if last, err := t.catalog.LastHandWrite(ctx, t.Table); err != nil || last == 0 && rows <= taken.Inserted {
		return "", err
	}
	return "what was written to it by hand", nil
}

// rowsLacking describes the rows that the table has and the batch lacks, unless there are none or they may go.
func (t *target) rowsLacking(ctx context.Context, b batch) (string, error) {
	shared := slices.DeleteFunc(slices.Clone(t.columns), func(c Column) bool {
		_, given := b.column(c.Name)
		return !given || t.isGenerated(c)
	})
	if len(shared) == 0 {
		return "rows that have no column in common with the new ones", nil
	}
	keys := slices.DeleteFunc(slices.Clone(shared), func(c Column) bool { return !t.isKey(c.Name) })
	// A key counts once, but a row without one as often as the table has it.
	selection := "DISTINCT "
	if len(keys) == 0 || len(keys) < len(t.request.Keys) {
		var err error
		if keys, err = t.identifyingColumns(ctx, shared); err != nil {
			return "", err
		}
		selection = ""
	}
	compare := func(limit string) (all, lacking int64, err error) {
		stored := fmt.Sprintf("SELECT %s* FROM (SELECT %s FROM %s %s)", selection, columnList(keys), t.sql(), limit)
		counts, err := catalog.QueryRow(ctx, t.conn, fmt.Sprintf("SELECT (SELECT count(*) FROM (%s)), count(*) FROM (%[1]s EXCEPT ALL %s)", stored, b.queryAs(keys)))
		if err != nil {
			return 0, 0, err
		}
		return counts.Int(0), counts.Int(1), nil
	}
	_, lacking, err := compare("")
	if err != nil || lacking == 0 {
		return "", err
	}
	if t.request.Keep == jobs.KeepUndeletedRows {
		if restarted, err := t.firstLoadCameAgain(ctx, compare); err != nil || restarted {
			return "", err
		}
	}
	return fmt.Sprintf("the rows with %s of %s that did not come again", counted(lacking, "value"), quotedNames(keys)), nil
}

// firstLoadCameAgain reports whether the source was read from its beginning: whatever else a cursor leaves out, it leaves out the oldest rows.
// compare counts the rows that a clause picks, and those of them that the batch lacks.
func (t *target) firstLoadCameAgain(ctx context.Context, compare func(limit string) (all, lacking int64, err error)) (bool, error) {
	rows, snapshot, err := t.catalog.FirstLoad(ctx, t.Table)
	if err != nil {
		return false, err
	}
	// Compaction may give a row another snapshot_id, but never another rowid.
	oldest := fmt.Sprintf("ORDER BY rowid LIMIT %d", rows)
	if rows == 0 || t.has("rowid") {
		oldest = ""
	}
	all, lacking, err := compare(oldest)
	if err != nil {
		return false, err
	}
	then, err := t.catalog.ProvenanceAt(ctx, t.Table, snapshot)
	before, now := cmp.Or(then.Definition, t.request.last.Definition), t.request.Provenance
	if before != "" && now != nil && now.Definition != before {
		// An edited query may itself leave rows out.
		return all-lacking >= (all+3)/4, err
	}
	const few = 5
	return lacking <= all/10 || lacking <= few && 2*lacking < all, err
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

// identifyingColumns are as few of the columns as tell the table's rows apart, those with the most values first.
// Whole rows cannot be compared, since the source may have changed them, or the query may have been edited.
func (t *target) identifyingColumns(ctx context.Context, columns []Column) (keys []Column, err error) {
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

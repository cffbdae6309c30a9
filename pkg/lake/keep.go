package lake

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/catalog"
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
	if t.request.Keep == jobs.KeepRows {
		if lacking, err = t.rowsLacking(ctx, b); err != nil || lacking == "" {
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
	keys, err := t.identifyingColumns(ctx, b)
	if err != nil || len(keys) == 0 {
		return "rows that have no column in common with the new ones", err
	}
	values := make([]string, len(keys))
	for i, key := range keys {
		column, _ := b.column(key.Name)
		if values[i] = column.value; column.Type != key.Type {
			values[i] = fmt.Sprintf("TRY_CAST(CAST(%s AS VARCHAR) AS %s)", column.value, key.Type)
		}
	}
	count, _, err := countRows(ctx, t.conn, fmt.Sprintf("(SELECT %s FROM %s EXCEPT SELECT %s FROM %s)", columnList(keys), t.sql(), strings.Join(values, ", "), b.table), false)
	if err != nil || count == 0 {
		return "", err
	}
	return fmt.Sprintf("the rows with %s of %s that did not come again", counted(count, "value"), quotedNames(keys)), nil
}

// identifyingColumns are the keys, or else the column with the most values. Whole rows cannot be compared, since the query may have been edited.
func (t *target) identifyingColumns(ctx context.Context, b batch) ([]Column, error) {
	shared := slices.DeleteFunc(slices.Clone(t.columns), func(c Column) bool {
		_, given := b.column(c.Name)
		return !given || t.isGenerated(c)
	})
	keys := slices.DeleteFunc(slices.Clone(shared), func(c Column) bool {
		return !slices.ContainsFunc(t.request.Keys, func(key string) bool { return catalog.SameName(key, c.Name) })
	})
	if len(keys) > 0 || len(shared) == 0 {
		return keys, nil
	}
	counts, err := catalog.QueryRow(ctx, t.conn, fmt.Sprintf("SELECT count(DISTINCT COLUMNS(*)) FROM (SELECT %s FROM %s)", columnList(shared), t.sql()))
	if err != nil {
		return nil, err
	}
	most := 0
	for i := range shared {
		if counts.Int(i) > counts.Int(most) {
			most = i
		}
	}
	return shared[most : most+1], nil
}

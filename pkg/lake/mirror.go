package lake

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// StepColumn is the staged column that ties a row to one of a mirror's steps. It is not stored.
const StepColumn = "_millrace_step"

const (
	// toastTable has the values that steps take from the table, and filledTable the batch with those in it.
	toastTable  = "temp.main._millrace_toast"
	filledTable = "temp.main._millrace_filled"
)

// Mirror makes a Merge or a History follow a source table by CDC, deletes included.
type Mirror struct {
	// Copy says that the staged rows are all that the source has. Nothing else makes the table.
	Copy bool
	// Truncated says that the source was emptied before the staged rows came.
	Truncated bool
	// At is when the source was copied, or first emptied.
	At time.Time
	// Steps names a temporary table with a row for each key that changed, and for History one for each time that it did.
	// A key whose step has no staged row is gone. Only a copy, or a Merge of new rows, can do without it. Its columns are:
	//
	//	step       a number that rises with time
	//	at         the TIMESTAMP of the change
	//	key<i>     the key
	//	kept       a list of the columns whose values the source did not send
	//	origin<i>  the key of the table's row that has those
	Steps string
	// UnchangedColumns names every column that is in some step's kept list.
	UnchangedColumns []string
	// AddedDefaults holds, for a column that the table may lack, the SQL of the value that its older rows have.
	AddedDefaults map[string]string
	// Added names the columns that the source gained among these changes. One that the table has is an earlier column of that name.
	Added []string
}

func (m *Mirror) steps() string { return catalog.Identifier("temp", "main", m.Steps) }

func inSteps(prefix string) keyExpr {
	return func(i int, _ key) string { return fmt.Sprintf("s.%s%d", prefix, i) }
}

// queryWithSteps is the batch's query, with each row's step.
func (b batch) queryWithSteps() string {
	b.columns = append(slices.Clone(b.columns), batchColumn{Column{Name: StepColumn}, StepColumn})
	return b.query()
}

func (t *target) missingTableError() error {
	return diagnostic.InvalidData.Errorf("%s does not exist, and these changes are only part of what it should hold", t.shortName()).
		WithFixf("run %s, which copies the source table again", t.request.Resync()).WithoutRetry()
}

// Resync is the command that copies the write's source table again.
func (w Write) Resync() diagnostic.Action {
	if w.hasSource() {
		return diagnostic.Resync.Action().With("--table", w.Provenance.Source)
	}
	return diagnostic.Resync.Action()
}

func mirrorRows(ctx context.Context, t *target, b batch) (done effect, err error) {
	m := t.request.Mirror
	switch {
	case m.Copy && t.keepsHistory():
		t.request.CloseDeletes = true
		return keepHistory(ctx, t, b)
	case m.Copy && t.syncs():
		return replaceRows(ctx, t, b)
	}
	b, altered, err := t.conform(ctx, b)
	if err == nil && !m.Copy {
		err = t.fillAdded(ctx)
		altered = altered || t.rewritten
	}
	if err == nil && len(m.UnchangedColumns) > 0 {
		b, err = t.fillUnchanged(ctx, b)
	}
	switch {
	case err != nil:
	case t.keepsHistory():
		done, err = t.addVersions(ctx, b)
	case m.Copy || m.Truncated:
		done, err = replaceRows(ctx, t, b)
	default:
		done, err = t.mergeSteps(ctx, b)
	}
	done.altered = done.altered || altered
	return done, err
}

// fillAdded backfills a new column with the source's default, for which CDC sends no changes.
func (t *target) fillAdded(ctx context.Context) error {
	m := t.request.Mirror
	var values []string
	for _, column := range t.columns {
		value, isNew := m.AddedDefaults[column.Name], slices.Contains(t.drift.Added, column.Name)
		if isNew && value != "" || !isNew && slices.Contains(m.Added, column.Name) {
			values = append(values, catalog.Identifier(column.Name)+" = "+cmp.Or(value, "NULL"))
		}
	}
	if len(values) == 0 {
		return nil
	}
	t.rewritten = true
	return t.exec(ctx, fmt.Sprintf("UPDATE %s SET %s WHERE %s", t.sql(), strings.Join(values, ", "), t.inScope()))
}

// fillUnchanged takes from the table the TOAST values that updates did not change, before any row leaves it.
func (t *target) fillUnchanged(ctx context.Context, b batch) (batch, error) {
	m := t.request.Mirror
	held, values := []string{"s.step", "s.kept"}, []string{"b." + StepColumn}
	b.columns = slices.Clone(b.columns)
	stepped := b.queryWithSteps()
	for i, column := range b.columns {
		name := catalog.Identifier(column.Name)
		value := "b." + name
		if at := slices.IndexFunc(m.UnchangedColumns, func(kept string) bool { return catalog.SameName(kept, column.Name) }); at >= 0 {
			held = append(held, fmt.Sprintf("t.%s AS value%d", name, i))
			value = fmt.Sprintf("CASE WHEN list_contains(h.kept, %s) THEN h.value%d ELSE %s END", catalog.Literal(m.UnchangedColumns[at]), i, value)
		}
		values, b.columns[i].value = append(values, value+" AS "+name), name
	}
	if err := t.exec(ctx, fmt.Sprintf("CREATE TEMP TABLE %s AS SELECT %s FROM %s AS t JOIN (FROM %s WHERE len(kept) > 0) AS s ON %s",
		toastTable, strings.Join(held, ", "), t.scope(), m.steps(), b.sameKey(inTable("t"), inSteps("origin")))); err != nil {
		return batch{}, err
	}
	lacking, err := catalog.QueryRows(ctx, t.conn, fmt.Sprintf(
		"SELECT kept[1], left(CAST(key0 AS VARCHAR), %d) FROM %s WHERE len(kept) > 0 AND step IN (SELECT %s FROM %s) AND step NOT IN (SELECT step FROM %s) LIMIT 1",
		exampleLength, m.steps(), StepColumn, b.table, toastTable))
	if err != nil {
		return batch{}, err
	}
	if len(lacking) > 0 {
		return batch{}, diagnostic.InvalidData.Errorf("an update of the row with %s = %s came without its TOAST value of %q, and %s has no such row to take it from, as when a row enters the query's filter", b.keys[0].name, lacking[0][1], lacking[0][0], t.shortName()).
			WithFixf("follow the warning in `millrace triggers list`, or filter in a second node; then run %s", t.request.Resync()).WithoutRetry()
	}
	b.table = filledTable
	return b, t.exec(ctx, fmt.Sprintf("CREATE OR REPLACE TEMP TABLE %s AS SELECT %s FROM (%s) AS b LEFT JOIN %s AS h ON h.step = b.%s",
		filledTable, strings.Join(values, ", "), stepped, toastTable, StepColumn), "DROP TABLE "+toastTable)
}

// mergeSteps removes the keys that were deleted, changed or filtered out, and merges the rest.
func (t *target) mergeSteps(ctx context.Context, b batch) (done effect, err error) {
	var deleted int64
	if m := t.request.Mirror; m.Steps != "" && !t.noRows {
		gone := fmt.Sprintf("FROM %s ANTI JOIN %s AS b ON step = b.%s", m.steps(), b.table, StepColumn)
		count, err := countRows(ctx, t.conn, "("+gone+")")
		if err == nil && count > 0 {
			deleted, err = t.deleteWhere(ctx, "("+gone+") AS s", b.sameKey(inTable("t"), inSteps("key")))
		}
		if err != nil {
			return effect{}, err
		}
	}
	switch {
	case b.size == 0:
	case t.noRows, b.leastKey != nil && t.greatestKey != nil && b.leastKey.Cmp(t.greatestKey) > 0 && !t.rewritten:
		// Rising keys are the usual inserts, and to scan even an empty table costs more than to write them.
		done.rows.Inserted, err = t.insert(ctx, b.query())
	default:
		done, err = mergeRows(ctx, t, b)
	}
	done.rows.Deleted += deleted
	return done, err
}

package lake

import (
	"context"
	"fmt"
	"slices"

	"github.com/millrace/millrace/internal/catalog"
)

// retypedTable holds a table's rows while one of its columns is made anew.
const retypedTable = "temp.main._millrace_retyped"

// Drift names the columns in which a batch differed from its table, where on_schema_change allowed that.
type Drift struct {
	Added   []string `json:"added,omitempty"`
	Removed []string `json:"removed,omitempty"`
	Retyped []string `json:"retyped,omitempty"`
	// Ignored were left out of the batch, and Filled were missing from it and so are NULL in its rows.
	Ignored []string `json:"ignored,omitempty"`
	Filled  []string `json:"filled,omitempty"`
}

// plus names each column once.
func (d Drift) plus(next Drift) Drift {
	union := func(names, more []string) []string {
		for _, name := range more {
			if !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
		return names
	}
	return Drift{
		union(d.Added, next.Added), union(d.Removed, next.Removed), union(d.Retyped, next.Retyped),
		union(d.Ignored, next.Ignored), union(d.Filled, next.Filled),
	}
}

// syncs is never true of a history table, whose closed versions would lose their values.
func (t *target) syncs() bool { return t.request.OnSchemaChange == "sync" && !t.keepsHistory() }

// evolve brings the names of the batch's columns and the table's together, as far as on_schema_change lets it.
func (t *target) evolve(ctx context.Context, b batch) (evolved batch, altered bool, err error) {
	var clauses []string
	policy, staged := t.request.OnSchemaChange, b.columns
	b.columns = nil
	for _, column := range staged {
		switch {
		case t.has(column.Name):
		case policy == "ignore" && !b.isKey(column.Name) && !catalog.SameName(column.Name, t.request.OrderBy):
			t.drift.Ignored = append(t.drift.Ignored, column.Name)
			continue
		case policy == "add" || t.syncs():
			t.drift.Added, t.columns = append(t.drift.Added, column.Name), append(t.columns, column.Column)
			clauses = append(clauses, "ADD COLUMN "+catalog.Identifier(column.Name)+" "+column.Type)
		}
		b.columns = append(b.columns, column)
	}
	for _, column := range slices.Clone(t.columns) {
		switch _, given := b.column(column.Name); {
		case given:
		case policy == "add":
			t.drift.Filled = append(t.drift.Filled, column.Name)
			b.columns = append(b.columns, batchColumn{column, "CAST(NULL AS " + column.Type + ")"})
		case t.syncs():
			t.drift.Removed, t.columns = append(t.drift.Removed, column.Name), without(t.columns, column)
			clauses = append(clauses, "DROP COLUMN "+catalog.Identifier(column.Name))
		}
	}
	return b, len(clauses) > 0, t.alter(ctx, clauses...)
}

// syncTypes gives a column the batch's type where the batch's values do not fit it, but the table's fit the batch's.
func (t *target) syncTypes(ctx context.Context, b batch) (altered bool, err error) {
	for _, column := range slices.Clone(t.columns) {
		staged, _ := b.column(column.Name)
		_, loss, err := t.convert(ctx, b.table, staged, column.Type)
		if err != nil {
			return false, err
		}
		if loss == "" {
			continue
		}
		retyped, err := t.retype(ctx, column, staged.Type)
		if err != nil {
			return false, err
		}
		if retyped {
			t.drift.Retyped, altered = append(t.drift.Retyped, column.Name), true
		}
	}
	return altered, nil
}

// integerWidths are the types that DuckLake can widen to any later one, without touching a file.
var integerWidths = []string{"TINYINT", "SMALLINT", "INTEGER", "BIGINT"}

func (t *target) retype(ctx context.Context, column Column, to string) (retyped bool, err error) {
	name := catalog.Identifier(column.Name)
	if from := slices.Index(integerWidths, column.Type); from >= 0 && slices.Index(integerWidths, to) > from {
		t.columns[slices.Index(t.columns, column)].Type = to
		return true, t.alter(ctx, "ALTER COLUMN "+name+" TYPE "+to)
	}
	value, loss, err := t.convert(ctx, t.sql(), batchColumn{column, name}, to)
	if err != nil || loss != "" || len(t.columns) == 1 {
		return false, err
	}
	t.columns, t.rewritten = append(without(t.columns, column), Column{Name: column.Name, Type: to}), true
	return true, t.exec(ctx,
		fmt.Sprintf("CREATE TEMP TABLE %s AS SELECT * EXCLUDE (%s), CAST(%s AS %s) AS %[2]s FROM %[5]s", retypedTable, name, value, to, t.sql()),
		"DELETE FROM "+t.sql(),
		fmt.Sprintf("ALTER TABLE %s DROP COLUMN %s", t.sql(), name),
		fmt.Sprintf("ALTER TABLE %s ADD COLUMN %s %s", t.sql(), name, to),
		fmt.Sprintf("INSERT INTO %s FROM %s", t.sql(), retypedTable),
		"DROP TABLE "+retypedTable)
}

func without(columns []Column, column Column) []Column {
	return slices.DeleteFunc(columns, func(c Column) bool { return c == column })
}

package incremental

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/engine/changes"
	"github.com/millrace/millrace/internal/sql/logicalplan"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/lake"
)

// keyTable is a temporary table with some columns of the rows that one change reaches.
type keyTable struct {
	name      string
	positions []int
}

// slice gives a condition that holds in every row which the changes add to the query's result or take from it.
func (r Refresh) slice(ctx context.Context, plan *logicalplan.Plan, inputs []*input) (condition string, narrowed map[assets.Asset]string, err error) {
	columns, err := catalog.QueryRows(ctx, r.Conn, "DESCRIBE "+catalog.Identifier(r.Target.Alias, r.Table.Schema, r.Table.Name))
	if err != nil {
		return "", nil, err
	}
	var stored []catalog.Column
	for _, c := range columns {
		if stored = append(stored, catalog.Column{Name: c[0], Type: c[1]}); lake.HidesRowIDs(c[0]) {
			return "", nil, rebuildf("its column %s hides DuckLake's", c[0])
		}
	}
	if len(stored) != len(plan.Types) {
		return "", nil, rebuild("its table has been altered")
	}
	tables, err := r.stageKeys(ctx, plan, inputs, stored)
	if err != nil || len(tables) == 0 {
		return "false", nil, err
	}
	bounded, err := r.boundKeys(ctx, tables, stored)
	if err != nil {
		return "", nil, err
	}
	var conditions, matches []string
	for _, c := range bounded {
		conditions = append(conditions, c.within())
	}
	narrowed, more := narrow(plan, inputs, bounded)
	if len(tables) == 1 && len(tables[0].positions) == 1 && len(bounded) == 1 && bounded[0].listed {
		return conditions[0], narrowed, nil
	}
	// A hash takes NULLs and any number of columns alike, and a row that only shares one is computed again to no harm.
	for _, t := range tables {
		var names, keys []string
		for _, position := range t.positions {
			names, keys = append(names, catalog.Identifier(stored[position].Name)), append(keys, logicalplan.KeyName(position))
		}
		matches = append(matches, fmt.Sprintf("hash(%s) IN (SELECT hash(%s) FROM %s)", strings.Join(names, ", "), strings.Join(keys, ", "), t.name))
	}
	return strings.Join(slices.Concat(conditions, more, []string{"(" + strings.Join(matches, " OR ") + ")"}), " AND "), narrowed, nil
}

// stageKeys gives a table for each read of a changed input, but for those whose changes reach no row.
func (r Refresh) stageKeys(ctx context.Context, plan *logicalplan.Plan, inputs []*input, stored []catalog.Column) (tables []keyTable, err error) {
	for _, in := range inputs {
		for i := 0; in.changed > 0 && i < len(in.Keys); i++ {
			t := keyTable{name: fmt.Sprint("temp.main._millrace_keys", len(tables))}
			var selected []string
			for _, position := range in.Keys[i].Positions {
				// The condition must mean the same for the query's rows and for the table's.
				if plan.Types[position] == stored[position].Type {
					t.positions = append(t.positions, position)
					selected = append(selected, fmt.Sprintf("CAST(%s AS %s) AS %[1]s", logicalplan.KeyName(position), plan.Types[position]))
				}
			}
			if len(selected) == 0 {
				return nil, rebuild("the columns that tell which rows a change reaches are stored in other types")
			}
			query := in.Keys[i].Query
			count, err := catalog.QueryRow(ctx, r.Conn, fmt.Sprintf("CREATE OR REPLACE TEMP TABLE %s AS %s SELECT %s FROM (%s)", t.name, withAllRows(query, inputs), strings.Join(selected, ", "), query))
			if err != nil {
				return nil, err
			} else if count.Int(0) > 0 {
				tables = append(tables, t)
			}
		}
	}
	return tables, nil
}

// withAllRows is the WITH clause, if any is needed, for the tables in which a query of keys looks rows up.
func withAllRows(query string, inputs []*input) string {
	var defined []string
	for _, in := range inputs {
		if !strings.Contains(query, in.AllRows) {
			continue
		}
		selected := "SELECT 1"
		for _, c := range in.Columns {
			selected += ", " + catalog.Identifier(c.Name)
		}
		rows := selected + " FROM " + in.sql()
		if in.changed > 0 {
			rows += " UNION ALL " + selected + " FROM " + in.ChangedRows
		}
		defined = append(defined, fmt.Sprintf("%s AS NOT MATERIALIZED (%s)", in.AllRows, rows))
	}
	if len(defined) == 0 {
		return ""
	}
	return "WITH " + strings.Join(defined, ", ")
}

// narrow filters an input where DuckDB would not take the slice's condition to it: by the time that a key is a truncation of,
// and below a grouping by many keys. The conditions that it gives keep the slice to the rows for which those filters leave all.
func narrow(plan *logicalplan.Plan, inputs []*input, bounded []keyColumn) (narrowed map[assets.Asset]string, conditions []string) {
	narrowed = map[assets.Asset]string{}
	for _, in := range inputs {
		var filters []string
		var most *keyColumn
		for i, c := range bounded {
			switch source, found := in.Sources[c.position]; {
			case source.IsTruncated():
				ranges := slices.Clone(c.ranges)
				for j, ends := range ranges {
					ranges[j][0], ranges[j][1] = source.Bounds(ends[0], ends[1])
				}
				filters = append(filters, changes.Within(catalog.Identifier(source.Column), ranges))
			case found && plan.Groups && !c.listed && (most == nil || c.distinct > most.distinct):
				most = &bounded[i]
			}
		}
		if most != nil {
			filters = append(filters, fmt.Sprintf("%s IN (%s)", catalog.Identifier(in.Sources[most.position].Column), most.values))
			conditions = append(conditions, fmt.Sprintf("%s IN (%s)", catalog.Identifier(most.Name), most.values))
		}
		if len(filters) > 0 {
			narrowed[in.asset] = fmt.Sprintf("FROM %s WHERE %s", in.sql(), strings.Join(filters, " AND "))
		}
	}
	return narrowed, conditions
}

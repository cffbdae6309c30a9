package incremental

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/engine/changes"
	"github.com/millrace/millrace/internal/sql/logicalplan"
	"github.com/millrace/millrace/pkg/assets"
)

const (
	// mostBounded is how many columns get bounds, by any of which DuckDB may skip files and row groups.
	mostBounded = 6
	// mostListed is how many values of a column are written out, since DuckDB is slow to plan a long list.
	mostListed = 32
	// mostClustered is how many whole numbers are searched for wide gaps.
	mostClustered = 20_000
	longestBound  = 200
)

// keyTable is a temporary table with some columns of the rows that one change reaches.
type keyTable struct {
	name      string
	positions []int
}

// keyColumn is what all the changes have in one of the table's columns.
type keyColumn struct {
	catalog.Column
	position int
	// values is a query for them.
	values string
	// ranges hold them all, as SQL. Where listed is set, each is one value.
	ranges   [][2]string
	listed   bool
	distinct int64
}

// slice gives a condition that holds in every row which the changes add to the query's result or take from it.
func (r Refresh) slice(ctx context.Context, plan *logicalplan.Plan, inputs []*input) (condition string, narrowed map[assets.Asset]string, err error) {
	columns, err := catalog.QueryRows(ctx, r.Conn, "DESCRIBE "+catalog.Identifier(r.Target.Alias, r.Table.Schema, r.Table.Name))
	if err != nil {
		return "", nil, err
	}
	var stored []catalog.Column
	for _, c := range columns {
		if stored = append(stored, catalog.Column{Name: c[0], Type: c[1]}); catalog.SameName(c[0], "rowid") {
			return "", nil, rebuild("its column rowid hides DuckLake's")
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

// boundKeys describes the columns that all the tables have, and that can be bounded: those with no NULL, whose values survive being written as text.
func (r Refresh) boundKeys(ctx context.Context, tables []keyTable, stored []catalog.Column) (bounded []keyColumn, err error) {
	for position, column := range stored {
		if logicalplan.IsOrdered(column.Type) && !slices.ContainsFunc(tables, func(t keyTable) bool { return !slices.Contains(t.positions, position) }) {
			bounded = append(bounded, keyColumn{Column: column, position: position})
		}
	}
	// Rows are most often stored in the order of a time or an id.
	rank := func(c keyColumn) int {
		return slices.Index([]bool{logicalplan.IsTemporal(c.Type), logicalplan.IsInteger(c.Type), true}, true)
	}
	slices.SortStableFunc(bounded, func(a, b keyColumn) int {
		return cmp.Compare(min(a.position, 1)*(1+rank(a)), min(b.position, 1)*(1+rank(b)))
	})
	if bounded = bounded[:min(len(bounded), mostBounded)]; len(bounded) == 0 {
		return nil, nil
	}
	var keys, lists, shown, described []string
	for i, c := range bounded {
		key, most := logicalplan.KeyName(c.position), mostListed
		if logicalplan.IsInteger(c.Type) {
			most = mostClustered
		}
		keys, bounded[i].values = append(keys, key), selectFromAll(key, tables)
		lists = append(lists, fmt.Sprintf("list_sort(list_distinct(list(%s))) AS all_%[1]s, count(%[1]s) = count(*) AS full_%[1]s", key))
		shown = append(shown, fmt.Sprintf("CASE WHEN len(all_%[1]s) <= %[2]d THEN all_%[1]s ELSE [all_%[1]s[1], all_%[1]s[-1]] END AS shown_%[1]s", key, most))
		described = append(described, fmt.Sprintf(
			"len(all_%[1]s), CASE WHEN full_%[1]s AND TRY_CAST(CAST(shown_%[1]s AS VARCHAR[]) AS %[2]s[]) = shown_%[1]s THEN CAST(to_json(CAST(shown_%[1]s AS VARCHAR[])) AS VARCHAR) END", key, c.Type))
	}
	found, err := catalog.QueryRow(ctx, r.Conn, fmt.Sprintf("SELECT %s FROM (SELECT *, %s FROM (SELECT %s FROM (%s)))",
		strings.Join(described, ", "), strings.Join(shown, ", "), strings.Join(lists, ", "), selectFromAll(strings.Join(keys, ", "), tables)))
	if err != nil {
		return nil, err
	}
	for i := range bounded {
		var values []string
		if json.Unmarshal([]byte(found[2*i+1]), &values) == nil {
			bounded[i].bound(found.Int(2*i), values)
		}
	}
	return slices.DeleteFunc(bounded, func(c keyColumn) bool { return len(c.ranges) == 0 }), nil
}

func selectFromAll(columns string, tables []keyTable) string {
	selects := make([]string, len(tables))
	for i, t := range tables {
		selects[i] = fmt.Sprintf("SELECT %s FROM %s", columns, t.name)
	}
	return strings.Join(selects, " UNION ALL ")
}

// bound takes the column's values in order: all of them, or else the least and the greatest.
func (c *keyColumn) bound(distinct int64, values []string) {
	if slices.ContainsFunc(values, func(v string) bool { return len(v) > longestBound || strings.ContainsRune(v, 0) }) {
		return
	}
	var numbers [][2]int64
	for _, v := range values {
		if n, err := strconv.ParseInt(v, 10, 64); err == nil && logicalplan.IsInteger(c.Type) {
			numbers = append(numbers, [2]int64{n, n})
		}
	}
	ranges := [][2]string{{values[0], values[len(values)-1]}}
	if c.distinct, c.listed = distinct, distinct <= mostListed; c.listed {
		ranges = nil
		for _, v := range values {
			ranges = append(ranges, [2]string{v, v})
		}
	} else if int64(len(numbers)) == distinct {
		ranges = changes.Clusters(numbers)
	}
	literal := func(text string) string { return fmt.Sprintf("CAST(%s AS %s)", catalog.Literal(text), c.Type) }
	for _, ends := range ranges {
		c.ranges = append(c.ranges, [2]string{literal(ends[0]), literal(ends[1])})
	}
}

func (c keyColumn) within() string {
	name := catalog.Identifier(c.Name)
	if !c.listed {
		return changes.Within(name, c.ranges)
	}
	values := make([]string, len(c.ranges))
	for i, ends := range c.ranges {
		values[i] = ends[0]
	}
	return fmt.Sprintf("%s IN (%s)", name, strings.Join(values, ", "))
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

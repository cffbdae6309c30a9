package incremental

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/engine/changes"
	"github.com/millrace/millrace/internal/sql/logicalplan"
)

const (
	// mostBounded is how many columns get bounds, by which DuckDB skips files and row groups. Each costs every scan a query of the catalog.
	mostBounded = 2
	// mostTried is how many are looked at to find those.
	mostTried = 6
	// mostListed is how many values of a column are written out, since DuckDB is slow to plan a long list.
	mostListed = 32
	// mostClustered is how many whole numbers are searched for wide gaps.
	mostClustered = 20_000
	longestBound  = 200
)

// keyColumn is what all the changes have in one of the table's columns.
type keyColumn struct {
	catalog.Column
	position int
	// values is a query for them, and distinct about how many they are.
	values   string
	distinct int64
	// ranges hold them all, as SQL. Where listed is set, each is one value.
	ranges [][2]string
	listed bool
}

// boundKeys bounds the columns in whose order the rows are most likely stored: the first, and then times and whole numbers.
func (r Refresh) boundKeys(ctx context.Context, tables []keyTable, stored []catalog.Column) (bounded []keyColumn, err error) {
	var tried []keyColumn
	for position, column := range stored {
		if logicalplan.IsOrdered(column.Type) && !slices.ContainsFunc(tables, func(t keyTable) bool { return !slices.Contains(t.positions, position) }) {
			tried = append(tried, keyColumn{Column: column, position: position, values: selectFromAll(logicalplan.KeyName(position), tables)})
		}
	}
	rank := func(c keyColumn) int {
		return slices.Index([]bool{c.position == 0, logicalplan.IsTemporal(c.Type), logicalplan.IsInteger(c.Type), true}, true)
	}
	slices.SortStableFunc(tried, func(a, b keyColumn) int { return cmp.Compare(rank(a), rank(b)) })
	if tried = tried[:min(len(tried), mostTried)]; len(tried) == 0 {
		return nil, nil
	}
	var keys, described []string
	for _, c := range tried {
		key := logicalplan.KeyName(c.position)
		keys = append(keys, key)
		described = append(described, fmt.Sprintf("approx_count_distinct(%[1]s), bool_and(%[2]s), CAST(min(%[1]s) AS VARCHAR), CAST(max(%[1]s) AS VARCHAR)", key, c.fitsInSQL()))
	}
	found, err := catalog.QueryRow(ctx, r.Conn, fmt.Sprintf("SELECT %s FROM (%s)", strings.Join(described, ", "), selectFromAll(strings.Join(keys, ", "), tables)))
	for i := 0; err == nil && i < len(tried) && len(bounded) < mostBounded; i++ {
		if c, row := tried[i], found[4*i:]; row[1] == "true" {
			c.distinct = row.Int(0)
			err = c.bound(ctx, r.Conn, row[2], row[3])
			bounded = append(bounded, c)
		}
	}
	return bounded, err
}

// fitsInSQL is true of a value that a short literal gives back. NULL is not one, and nor is a time from before its zone had whole minutes.
func (c keyColumn) fitsInSQL() string {
	key := logicalplan.KeyName(c.position)
	switch {
	case c.Type == "VARCHAR" || c.Type == "BLOB":
		return fmt.Sprintf("coalesce(strlen(CAST(%s AS VARCHAR)) <= %d AND NOT contains(CAST(%[1]s AS VARCHAR), chr(0)), false)", key, longestBound)
	case logicalplan.IsTemporal(c.Type):
		return fmt.Sprintf("coalesce(TRY_CAST(CAST(%s AS VARCHAR) AS %s) = %[1]s, false)", key, c.Type)
	}
	return key + " IS NOT NULL"
}

func selectFromAll(columns string, tables []keyTable) string {
	selects := make([]string, len(tables))
	for i, t := range tables {
		selects[i] = fmt.Sprintf("SELECT %s FROM %s", columns, t.name)
	}
	return strings.Join(selects, " UNION ALL ")
}

// bound lists a few values, and leaves out the wide gaps between whole numbers, so that one old row among recent ones does not have all between them read.
func (c *keyColumn) bound(ctx context.Context, conn catalog.Querier, least, greatest string) (err error) {
	low, lowErr := strconv.ParseInt(least, 10, 64)
	high, highErr := strconv.ParseInt(greatest, 10, 64)
	mayHaveGaps := logicalplan.IsInteger(c.Type) && lowErr == nil && highErr == nil && float64(high)-float64(low) > changes.RowGroup && c.distinct <= mostClustered
	values := []string{least}
	if least != greatest && (c.distinct <= mostListed || mayHaveGaps) {
		values, err = catalog.QueryColumn(ctx, conn, fmt.Sprintf("SELECT CAST(value AS VARCHAR) FROM (SELECT DISTINCT * FROM (%s)) AS keys(value) ORDER BY value ASC", c.values))
	}
	var ranges [][2]string
	switch c.listed = least == greatest || c.distinct <= mostListed; {
	case err != nil:
		return err
	case c.listed:
		for _, v := range values {
			ranges = append(ranges, [2]string{v, v})
		}
	case mayHaveGaps:
		numbers := make([][2]int64, len(values))
		for i := range values {
			n := catalog.Row(values).Int(i)
			numbers[i] = [2]int64{n, n}
		}
		ranges = changes.Clusters(numbers)
	default:
		ranges = [][2]string{{least, greatest}}
	}
	literal := func(text string) string { return fmt.Sprintf("CAST(%s AS %s)", catalog.Literal(text), c.Type) }
	for _, ends := range ranges {
		c.ranges = append(c.ranges, [2]string{literal(ends[0]), literal(ends[1])})
	}
	return nil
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

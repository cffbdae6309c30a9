package changes

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/sql/filters"
)

// isDetail tells a table such as the lines of orders from a dimension, which a query joins
// in the same way. A dimension has one row for each key of some join, or keeps their history.
// A step that does not join the rows leaves what was found before it.
func (s *scanner) isDetail(ctx context.Context, step filters.Step, rows string, before bool) bool {
	detail := before
	ownedBy := func(expression string) bool {
		return s.needs(ctx, tie{rows: rows, condition: "(" + expression + ") IS NULL"})
	}
	for _, join := range step.Joins {
		var keys []string
		joined := false
		for _, equality := range join {
			for _, sides := range [][2]string{{equality.Left, equality.Right}, {equality.Right, equality.Left}} {
				if ownedBy(sides[0]) {
					keys = append(keys, "("+sides[0]+")")
					joined = joined || !s.binds(ctx, tie{rows: rows, condition: "(" + sides[1] + ") IS NULL"})
				}
			}
		}
		if !joined {
			continue
		}
		query := fmt.Sprintf("SELECT 1 FROM %s WHERE %s IS NOT NULL GROUP BY %s HAVING count(*) > 1 LIMIT 1",
			strings.Replace(rows, rowsTable, "("+s.presentRows+")", 1), keys[0], strings.Join(keys, ", "))
		var repeated []string
		err := catalog.RetryOnBusy(ctx, func() (err error) {
			repeated, err = catalog.QueryColumn(ctx, s.conn, query)
			return err
		})
		if err == nil && len(repeated) == 0 {
			return false
		}
		detail = true
	}
	return detail
}

// tieThroughParent gives rows the partitions of the rows that they join. It reads the
// parent as it is now, since a change to that is matched with partitions by its own scan.
func (s *scanner) tieThroughParent(ctx context.Context, step filters.Step, rows string) bool {
	for _, parent := range step.Parents {
		lake, schema, name := parent.Table.Table()
		if lake != s.Lake {
			continue
		}
		other := catalog.Identifier(s.lakeAlias, schema, name) + " AS " + catalog.Identifier(parent.Alias)
		both := rows + ", " + other
		fitting := func(conditions []string) []string {
			return slices.DeleteFunc(slices.Clone(conditions), func(c string) bool { return !s.needs(ctx, tie{rows: both, condition: c}) })
		}
		links := slices.DeleteFunc(fitting(parent.Links), func(link string) bool {
			return s.binds(ctx, tie{rows: rows, condition: link}) || s.binds(ctx, tie{rows: noColumns + ", " + other, condition: link})
		})
		if conditions := fitting(parent.Conditions); len(links) > 0 && len(conditions) > 0 {
			s.ties = append(s.ties, tie{rows: both, condition: "(" + strings.Join(slices.Concat(links, conditions), ") AND (") + ")"})
			return true
		}
	}
	return false
}

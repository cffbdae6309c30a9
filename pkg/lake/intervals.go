package lake

import (
	"context"
	"fmt"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/catalog/sqltype"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// checkIntervals refuses rows that would leave a column with intervals which are equal and not the same, such as a month and 30 days.
// DuckDB's Parquet writer stores one of them for all, in this write or in a later compaction. beside is the relation that the rows join, if any.
func (t *target) checkIntervals(ctx context.Context, query, beside string) error {
	for i, column := range t.columns {
		stored := sqltype.Parse(column.Type)
		if !stored.Contains(isInterval) {
			continue
		}
		rows := fmt.Sprintf("SELECT CAST(#%d AS %s) AS v, true AS added FROM (%s)", i+1, column.Type, query)
		if beside != "" {
			rows += fmt.Sprintf(" UNION ALL SELECT %s, false FROM %s", catalog.Identifier(column.Name), beside)
		}
		for _, intervals := range intervalsIn(stored, rows) {
			pairs, err := catalog.QueryRows(ctx, t.conn, "SELECT min(CAST(v AS VARCHAR)) AS one, max(CAST(v AS VARCHAR)) AS other FROM ("+intervals+
				") GROUP BY v HAVING one <> other AND bool_or(added) LIMIT 1")
			if err != nil {
				return err
			} else if len(pairs) > 0 {
				return diagnostic.InvalidData.Errorf("column %q would have the intervals %s and %s, which a lake cannot keep apart", column.Name, pairs[0][0], pairs[0][1]).
					WithFix("cast it to VARCHAR, or spell them alike with normalized_interval(<column>)")
			}
		}
	}
	return nil
}

// intervalsIn takes a query with the columns v and added, and gives one like it for each place where the type of v has an interval.
func intervalsIn(t sqltype.Type, rows string) (queries []string) {
	if isInterval(t) {
		return []string{rows}
	}
	for i, field := range t.Fields {
		part := "unnest(v)"
		switch t.Name {
		case sqltype.Struct:
			part = member("v", field.Name)
		case sqltype.Map:
			part = fmt.Sprintf("unnest(%s(v))", []string{"map_keys", "map_values"}[i])
		}
		queries = append(queries, intervalsIn(field.Type, fmt.Sprintf("SELECT %s AS v, added FROM (%s)", part, rows))...)
	}
	return queries
}

func isInterval(t sqltype.Type) bool { return t.Name == "INTERVAL" }

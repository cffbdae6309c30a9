package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"
)

const backfillDays = 365

// backfill fills a new table with a year of daily partitions of 100 rows.
func backfill(ctx context.Context, w workspace) (comparison, error) {
	const query = "SELECT %s::DATE AS day, n AS id, n * 7 AS value FROM range(100) t(n)"
	first := time.Date(2025, 1, 1, 0, 0, 0, 0, time.UTC)
	day := func(i int) string { return first.AddDate(0, 0, i).Format(time.DateOnly) }

	var script strings.Builder
	fmt.Fprintf(&script, "CREATE TABLE lake.days AS SELECT *, '' AS _wm_partition FROM ("+query+") LIMIT 0;\n", "NULL")
	script.WriteString("ALTER TABLE lake.days SET PARTITIONED BY (_wm_partition);\n")
	for i := range backfillDays {
		// Deleting first is what lets a partition be written again.
		key := "'" + day(i) + "'"
		fmt.Fprintf(&script, "BEGIN; DELETE FROM lake.days WHERE _wm_partition = %s; INSERT INTO lake.days SELECT *, %[1]s FROM (%s); COMMIT;\n", key, fmt.Sprintf(query, key))
	}

	const total = "SELECT sum(value * dayofyear(day))::TEXT FROM days WHERE day::TEXT = _wm_partition"
	return comparison{name: "A backfill of 365 days of 100 rows", before: func(int) error {
		return errors.Join(os.RemoveAll(w.dir), w.write("days.sql", "-- pipeline\n-- partitioned daily\n-- materialize ducklake://main/days\n"+fmt.Sprintf(query, "{partition}")))
	}, contenders: []*contender{
		{name: "Millrace", work: func(t *trial) (string, error) {
			_, err := t.run(w.millrace("pipeline", "backfill", "days", "--start", day(0), "--end", day(backfillDays-1)))
			return resultOf(err, w.value, total)
		}},
		{name: "bare DuckDB", maxSlowdown: 2, work: func(t *trial) (string, error) {
			b, err := w.bareLake(ctx, "bare")
			if err == nil {
				err = b.run(t, script.String())
			}
			return resultOf(err, b.value, total)
		}},
	}}, nil
}

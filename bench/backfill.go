package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"
)

const backfillDays = 365

// backfill fills a new table with a year of daily partitions of 100 rows.
func backfill(ctx context.Context, all workspace) (comparison, error) {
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

	return comparison{name: "a backfill of 365 days of 100 rows", baseline: "bare DuckDB", limit: 2, round: func(n int) (time.Duration, time.Duration, error) {
		w := workspace{program: all.program, dir: filepath.Join(all.dir, fmt.Sprint(n))}
		defer os.RemoveAll(w.dir)
		if err := w.write("days.sql", "-- pipeline\n-- partitioned daily\n-- materialize ducklake://main/days\n"+fmt.Sprintf(query, "{partition}")); err != nil {
			return 0, 0, err
		}
		bare, err := w.bareLake(ctx)
		if err != nil {
			return 0, 0, err
		}
		_, ours, err := w.millrace("pipeline", "backfill", "days", "--start", day(0), "--end", day(backfillDays-1))
		if err != nil {
			return 0, 0, err
		}
		_, theirs, err := bare(script.String(), "SELECT ''")
		if err != nil {
			return 0, 0, err
		}
		return ours, theirs, w.agrees(bare, "SELECT sum(value * dayofyear(day))::TEXT AS total FROM %s.days WHERE day::TEXT = _wm_partition")
	}}, nil
}

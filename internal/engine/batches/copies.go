package batches

import (
	"context"
	"database/sql"
	"fmt"
	"reflect"
	"strings"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/cdc"
)

const inFlightTable = "_millrace_in_flight"

// DefineCopies makes trigger_events from one copy of a source table, or from the rows that have the same version in two.
// With two it also makes a temporary table of the other rows' keys, as key<i>, and gives its name and its size.
func DefineCopies(ctx context.Context, conn *sql.Conn, to *Destination, copies [][]string) (inFlight string, count int64, err error) {
	var r reduction
	var scans []string
	for _, parts := range copies {
		c, err := readChanges([]Batch{{Files: parts}})
		if err != nil {
			return "", 0, err
		}
		if len(scans) > 0 && !reflect.DeepEqual(c.table, r.table) {
			return "", 0, fmt.Errorf("the columns of %s changed while it was read", c.table)
		}
		r, scans = reduction{changes: c, conn: conn}, append(scans, cdc.Scan(parts, c.Longest, 0, c.table))
	}
	table := r.table
	if table.Columns, err = to.typeColumns(ctx, conn, table.Columns, storedColumn, "("+strings.Join(scans, " UNION ALL ")+") AS stored"); err != nil {
		return "", 0, err
	}
	rows := fmt.Sprintf("SELECT %s FROM (%s) AS stored", castColumns(table.Columns, storedColumn), scans[0])
	if len(scans) == 1 {
		return "", 0, defineView(ctx, conn, rows)
	}
	key := r.eachKey("c%c")
	var typed []string
	for i, name := range r.Key {
		typed = append(typed, fmt.Sprintf("%s AS key%d", table.Columns[table.Index(name)].Cast(fmt.Sprintf("c%d", table.Index(name))), i))
	}
	// In such a copy, lsn holds the row's version.
	made, err := catalog.QueryRow(ctx, conn, fmt.Sprintf(`CREATE TEMP TABLE %[1]s AS SELECT %[2]s, %[3]s
		FROM (SELECT %[2]s, lsn FROM (%[4]s) UNION ALL SELECT %[2]s, lsn FROM (%[5]s)) GROUP BY %[2]s HAVING count(*) = 1 OR min(lsn) <> max(lsn)`,
		inFlightTable, key, strings.Join(typed, ", "), scans[0], scans[1]))
	if err != nil {
		return "", 0, err
	}
	return inFlightTable, made.Int(0), defineView(ctx, conn, fmt.Sprintf("%s ANTI JOIN temp.main.%s USING (%s)", rows, inFlightTable, key))
}

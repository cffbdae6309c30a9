package test

import (
	"encoding/json"
	"strings"
	"testing"
)

type refreshResult struct {
	Mode, Reason      string
	Inserted, Deleted int
}

// refresh is zero unless the run was a replace's.
func (r run) refresh() refreshResult {
	var rows []struct{ Refresh refreshResult }
	if json.Unmarshal(r.Result, &rows) != nil || len(rows) == 0 {
		return refreshResult{}
	}
	return rows[0].Refresh
}

func (r runs) expectRefreshes(want map[string]refreshResult) {
	r.t.Helper()
	for name, wanted := range want {
		found := r.only(name)
		got := found.refresh()
		if got.Mode != wanted.Mode || !strings.Contains(got.Reason, wanted.Reason) || got.Inserted != wanted.Inserted || got.Deleted != wanted.Deleted ||
			found.Rows.Inserted != wanted.Inserted || found.Rows.Deleted != wanted.Deleted {
			r.t.Errorf("%s: got %+v and the counts %+v, want %+v", name, got, found.Rows, wanted)
		}
	}
}

func TestPlainSelectsAreRefreshedAtTheCostOfTheChange(t *testing.T) {
	t.Parallel()
	const orders = " FROM ducklake.main.orders"
	w := newWorkspace(t, files{
		"f/p/lib.sql":    "-- macros\nCREATE MACRO gross(net) AS net * 2; CREATE MACRO paid_orders() AS TABLE" + orders + " WHERE paid;",
		"f/p/paid.sql":   table("paid", "\n-- data_test unique id", "SELECT id, day, customer, gross(net) AS gross FROM paid_orders()"),
		"f/p/daily.sql":  table("daily", "", "SELECT day, sum(gross) AS gross FROM ducklake.main.paid GROUP BY day"),
		"f/p/named.sql":  table("named", "", "SELECT o.id, c.name FROM ducklake.main.paid o LEFT JOIN ducklake.main.customers c USING (customer)"),
		"f/p/vips.sql":   table("vips", "", "SELECT id"+orders+" WHERE customer IN (SELECT customer FROM ducklake.main.customers WHERE name = 'c7')"),
		"f/p/share.sql":  table("share", "", "SELECT id, net, min(net) OVER () AS least"+orders),
		"f/p/reader.sql": table("reader", "", "FROM ducklake.main.share WHERE net > 0"),
		"f/p/sorted.sql": table("sorted", "", "SELECT id, net"+orders+" WHERE id >= 59990 ORDER BY id DESC"),
		"f/p/whole.sql":  table("whole", "refresh=full", "SELECT id, net"+orders),
		"f/p/small.sql":  table("small", "", "FROM ducklake.main.customers"),
	})
	w.ok("query", "--write", `CREATE TABLE orders AS SELECT i AS id, DATE '2026-01-01' + (i // 1000)::INT AS day, i % 100 AS customer, 1 AS net, true AS paid FROM range(60000) r(i);
		CREATE TABLE customers AS SELECT i AS customer, 'c' || i AS name FROM range(100) r(i)`)
	contains(t, strings.Join(strings.Fields(w.ok("pipeline", "show", "p")), " "), "f/p/paid incremental", "f/p/daily incremental", "f/p/named incremental",
		"f/p/vips incremental: except when ducklake://main/customers changes, since a subquery reads the table",
		"f/p/share full: it has a window over all rows", "f/p/sorted full: its query has ORDER BY", "f/p/whole full: it has refresh=full")
	w.run().expectRefreshes(map[string]refreshResult{"paid": {"full", "no earlier run", 60000, 0}})

	w.ok("query", "--write", "UPDATE orders SET net = 5 WHERE id >= 59998; DELETE FROM orders WHERE id = 3; UPDATE customers SET name = 'new' WHERE customer = 1")
	w.run().expectRefreshes(map[string]refreshResult{
		"paid": {"incremental", "5 of ducklake://main/orders", 2, 3}, "daily": {"incremental", "", 2, 2}, "named": {"incremental", "", 600, 601},
		"vips": {"full", "a subquery", 0, 0}, "share": {"full", "a window", 2, 3}, "reader": {"incremental", "", 2, 3},
		"sorted": {"full", "ORDER BY", 10, 10}, "whole": {"full", "refresh=full", 2, 3}, "small": {"full", "small", 1, 1},
	})
	w.expectRows("SELECT (SELECT count(*) FROM (DESCRIBE paid)), (SELECT id FROM sorted LIMIT 1), (SELECT sum(gross) FROM daily)", "4,59999,120014")

	// A failed test leaves the table as it was, and the next run takes both changes.
	w.ok("query", "--write", "INSERT INTO orders SELECT * REPLACE (2 AS net) FROM orders WHERE id = 5")
	contains(t, w.runFails().only("paid").Error, "unique(id)")
	w.ok("query", "--write", "DELETE FROM orders WHERE id = 5 AND net = 1")
	w.write(files{"f/p/daily.sql": table("daily", "", "SELECT day, sum(gross) AS gross FROM ducklake.main.paid WHERE id <> 59000 GROUP BY day")})
	w.run().expectRefreshes(map[string]refreshResult{"paid": {"incremental", "2 of", 1, 1}, "daily": {"full", "edited", 2, 2}})
	w.verifies(0, "paid equal", "daily equal", "named equal", "vips equal", "reader equal")
}

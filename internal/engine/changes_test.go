package engine_test

import (
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/catalog"
	"github.com/millrace/millrace/internal/catalog/commit"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/engine/catalogs"
	"github.com/millrace/millrace/internal/engine/changes"
	"github.com/millrace/millrace/internal/sql/filters"
	"github.com/millrace/millrace/internal/sql/pgclient"
	"github.com/millrace/millrace/internal/sql/resolve"
	"github.com/millrace/millrace/internal/testenv"
	"github.com/millrace/millrace/pkg/assets"
)

// otherClient attaches the fixture's lake, as l, to a stock DuckDB.
func (f *fixture) otherClient(t *testing.T) (*commit.Lake, *sql.Conn) {
	db, where := stockDuckDB(t), testenv.Must(catalogs.Locate(f.config.Settings, "main"))
	db.SetMaxOpenConns(0)
	testenv.Must(db.Exec(where.AttachSQL("l", where.DataPath())))
	l := &commit.Lake{Alias: "l", Catalog: catalog.AttachedSQLite(db, "l", where.Catalog)}
	if where.OnPostgres() {
		server := testenv.Must(pgclient.Open(where.Catalog))
		t.Cleanup(func() { server.Close() })
		l.Catalog = catalog.Postgres(server)
	}
	conn := testenv.Must(db.Conn(t.Context()))
	t.Cleanup(func() { conn.Close() })
	return l, conn
}

func TestTheChangesAreTheDifferenceOfTwoSnapshots(t *testing.T) {
	onBothCatalogs(t, func(t *testing.T, option option) {
		ctx, random := t.Context(), rand.New(rand.NewPCG(1, 2))
		l, conn := setUp(t, option).otherClient(t)
		exec := func(format string, args ...any) {
			t.Helper()
			if _, err := conn.ExecContext(ctx, fmt.Sprintf(format, args...)); err != nil {
				t.Fatalf("%s: %v", fmt.Sprintf(format, args...), err)
			}
		}
		// Each state is recorded while it is the present one, which no later rewrite can falsify.
		var snapshots []int64
		record := func() {
			snapshots = append(snapshots, testenv.Must(l.Snapshot(ctx, conn)))
			exec("INSERT INTO states SELECT %d, id, n FROM l.t", len(snapshots)-1)
		}
		exec("CREATE TEMP TABLE states (state INT, id BIGINT, n BIGINT); CREATE TABLE l.t AS SELECT i AS id, nullif(i %% 3, 0) AS n FROM range(5000) r(i)")
		record()
		// ? is a random number.
		steps := []string{
			"INSERT INTO l.t (id, n) SELECT ? + i // 2, NULL FROM range(30) r(i)",
			"UPDATE l.t SET n = ? WHERE id % 7 = ? % 7",
			"UPDATE l.t SET n = n WHERE id % 50 = ?",
			"DELETE FROM l.t WHERE id % 100 = ?",
			"DELETE FROM l.t WHERE id < 60 * ?; INSERT INTO l.t (id, n) SELECT 5000 + i, ? FROM range(3000) r(i)",
			"BEGIN; CREATE OR REPLACE TEMP TABLE kept AS FROM l.t WHERE id <> ?; DELETE FROM l.t; INSERT INTO l.t FROM kept; COMMIT",
			"BEGIN; CALL ducklake_rewrite_data_files('l', 't', delete_threshold => 0.001); COMMIT",
			"INSERT INTO l.t (id) VALUES (?); INSERT INTO l.t (id) VALUES (?); BEGIN; CALL ducklake_merge_adjacent_files('l'); COMMIT",
			"CREATE OR REPLACE TABLE l.t AS FROM l.t WHERE id % 90 <> ?",
			"ALTER TABLE l.t ADD COLUMN IF NOT EXISTS extra? INT",
			"CALL l.set_option('data_inlining_row_limit', 10); INSERT INTO l.t (id, n) VALUES (-1, ?), (-2, 1); DELETE FROM l.t WHERE id IN (-2, 5000 + ?); CALL l.set_option('data_inlining_row_limit', 0)",
			"BEGIN; CALL ducklake_flush_inlined_data('l'); COMMIT",
		}
		var played []string
		order := slices.Concat(random.Perm(len(steps)), random.Perm(8))
		if !testenv.Long() {
			order = order[:len(steps)]
		}
		for _, i := range order {
			played = append(played, strings.ReplaceAll(steps[i], "?", fmt.Sprint(random.IntN(50))))
			exec("%s", played[len(played)-1])
			record()
		}
		for from := range len(snapshots) - 1 {
			for _, to := range slices.Compact([]int{from + 1, min(from+1+random.IntN(5), len(snapshots)-1)}) {
				r := changes.Range{Table: catalog.Table{Schema: "main", Name: "t"}, After: snapshots[from], Through: snapshots[to], EachCommit: to-from == 3}
				if err := r.Stage(ctx, l, conn, "found"); err != nil {
					t.Fatalf("after %q: %v", played[from:to], err)
				}
				wrong := testenv.Must(catalog.QueryRows(ctx, conn, fmt.Sprintf(`SELECT id, n, sum(copies)::INT FROM (
					SELECT id, n, if(state = %[2]d, 1, -1) AS copies FROM states WHERE state IN (%[1]d, %[2]d) UNION ALL SELECT id, n, -%[3]s FROM found
				) GROUP BY ALL HAVING sum(copies) <> 0 LIMIT 3`, from, to, changes.Copies)))
				unnetted := testenv.Must(catalog.QueryRows(ctx, conn, "SELECT id FROM found GROUP BY id, n, "+changes.Snapshot+" HAVING count(*) > 1 LIMIT 3"))
				if len(wrong)+len(unnetted) > 0 {
					t.Errorf("after %q these rows are wrong: %v %v", played[from:to], wrong, unnetted)
				}
			}
		}

		// An expired start does not matter unless the table changed before the oldest snapshot that is kept.
		last := snapshots[len(snapshots)-1]
		exec("CREATE TABLE l.quiet AS SELECT 1 AS id; CREATE TABLE l.other AS SELECT 1; INSERT INTO l.quiet VALUES (2); INSERT INTO l.t (id) VALUES (2)")
		exec("BEGIN; CALL ducklake_expire_snapshots('l', versions => range(%d)); COMMIT", last+2)
		quiet := changes.Range{Table: catalog.Table{Schema: "main", Name: "quiet"}, After: last + 1, Through: last + 4}
		testenv.Check(t, quiet.Stage(ctx, l, conn, "found"))
		if ids := testenv.Must(catalog.QueryColumn(ctx, conn, "SELECT id FROM found")); !slices.Equal(ids, []string{"2"}) {
			t.Errorf("got the rows %v", ids)
		}
		if quiet.Table.Name, quiet.After = "t", snapshots[0]; !errors.Is(quiet.Stage(ctx, l, conn, "found"), changes.ErrExpired) {
			t.Error("changes were read from an expired snapshot")
		}
	})
}

// scan gives the days of March 2026 that a table's changes touch. A day that only lost rows has a minus sign.
func (f *fixture) scan(source, name string, after, through int64, adjust func(*changes.Scan)) string {
	f.Helper()
	found := filters.Find(resolve.Scope{Lakes: []string{"main"}}, nil, "USE ducklake.main;\n"+source)
	scan := &changes.Scan{
		Lake: "main", Range: changes.Range{Table: catalog.Table{Schema: "main", Name: name}, After: after, Through: through},
		Reads: found.Reads[table(name)], Seen: map[string]int64{},
	}
	for day := 1; day <= 6; day++ {
		scan.Seen[fmt.Sprint("2026-03-0", day)] = after
	}
	if adjust != nil {
		adjust(scan)
	}
	touched := f.run(engine.Request{SQL: strings.Join(found.Setup, ";"), Scan: scan, Partition: &engine.Partition{Scheme: assets.Partitioned{Kind: "daily"}}}).Touched
	words := touched.Changed
	for _, key := range touched.Reduced {
		words = append(words, "-"+key)
	}
	if touched.Whole {
		words = append(words, "whole")
	}
	if touched.Unknown != "" {
		words = append(words, "unknown")
	}
	return strings.ReplaceAll(strings.Join(words, " "), "2026-03-0", "")
}

// commit runs statements in the lake, and gives the snapshot of the last.
func (f *fixture) commit(statements string) int64 {
	f.Helper()
	commits := f.run(script("USE ducklake.main; " + statements)).Commits
	return commits[len(commits)-1].Snapshot
}

func TestAFilterTiesRowsToPartitionsOrIsNotUnderstood(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	after := f.commit("CREATE TABLE e (id INT, ts TIMESTAMP, instant TIMESTAMPTZ, day DATE, _wm_partition VARCHAR)")
	through := f.commit("INSERT INTO e VALUES (1, '2026-03-03 23:00', '2026-03-03 23:00:00+00', '2026-03-03', '2026-03-03')")
	for source, want := range map[string]string{
		"FROM e WHERE wm_partition(ts) = {partition}":                                                                             "3",
		"FROM e WHERE id > 0 AND ($partition = ts::DATE)":                                                                         "3",
		"FROM e WHERE _wm_partition = '{partition}' GROUP BY ALL":                                                                 "3",
		"FROM e WHERE date_trunc('day', ts) = DATE {partition}":                                                                   "3",
		"FROM e WHERE strftime(ts, '%Y-%m-%d') = {partition} ORDER BY id LIMIT 1":                                                 "3",
		"FROM e WHERE ts >= {partition} AND ts < {partition}::DATE + 1":                                                           "3",
		"FROM e x WHERE x.ts BETWEEN '{partition} 00:00:00' AND '{partition} 23:59:59'":                                           "3",
		"FROM e WHERE day BETWEEN {partition}::DATE - INTERVAL 2 DAY AND {partition}::DATE":                                       "3 4 5",
		"FROM e WHERE day <= {partition}::DATE":                                                                                   "3 4 5 6",
		"FROM e WHERE day = {partition} OR day + 2 = {partition}":                                                                 "3 5",
		"SELECT ts::DATE AS d, count(*) FROM e WHERE d = {partition} GROUP BY d":                                                  "3",
		"SELECT day, count(*) FROM e GROUP BY day HAVING day = {partition}":                                                       "3",
		"SET TimeZone = 'Asia/Tokyo'; FROM e WHERE e.instant::DATE = {partition}":                                                 "4",
		"CREATE TEMP MACRO due(t) AS t::DATE + 1; FROM e WHERE due(ts) = {partition}":                                             "4",
		"CREATE TEMP VIEW v AS FROM e; FROM v WHERE day = {partition}":                                                            "3",
		"WITH a AS (SELECT * FROM e), b AS (SELECT ts AS t FROM a) FROM b WHERE wm_partition(t) = {partition}":                    "3",
		"FROM (SELECT day + 1 AS day, sum(id) FROM e GROUP BY 1) WHERE day = {partition}":                                         "4",
		"FROM d JOIN e USING (id) WHERE wm_partition(ts) = {partition} AND d.since <= {partition}":                                "3",
		"FROM d LEFT JOIN e ON e.id = d.id AND e.day = {partition}":                                                               "3",
		"FROM d LEFT JOIN e ON e.ts::DATE = d.day WHERE d.day = {partition}":                                                      "3",
		"FROM d JOIN e USING (day) WHERE d.day = {partition}":                                                                     "3",
		"FROM d WHERE id IN (SELECT id FROM e WHERE day = {partition})":                                                           "3",
		"FROM e WHERE day = {partition} UNION ALL FROM e WHERE day = {partition}::DATE - 1":                                       "3 4",
		"SELECT id / (SELECT max(id) FROM e) FROM e WHERE day = {partition}":                                                      "3 whole",
		"SELECT {partition}::DATE AS day, count(*) FROM e":                                                                        "whole",
		"FROM e LEFT JOIN d ON d.id = e.id AND d.day = {partition}":                                                               "whole",
		"WITH l AS (FROM e QUALIFY rank() OVER (ORDER BY ts) = 1) FROM l WHERE day = {partition}":                                 "unknown",
		"FROM (SELECT id, min(day) AS day FROM e GROUP BY id) WHERE day = {partition}":                                            "unknown",
		"FROM (FROM e LIMIT 5) WHERE day = {partition}":                                                                           "unknown",
		"WITH r(a, day) AS (SELECT day, day + 1 FROM e) FROM r WHERE day = {partition}":                                           "unknown",
		"FROM e LEFT JOIN d ON e.day = {partition}":                                                                               "unknown",
		"FROM d LEFT JOIN e USING (id) WHERE e.day = {partition} OR e.day IS NULL":                                                "unknown",
		"FROM d ASOF JOIN e ON d.ts >= e.ts WHERE e.day = {partition}":                                                            "unknown",
		"FROM e, d WHERE e.day + d.delay = {partition}":                                                                           "unknown",
		"FROM e WHERE day + $delay = {partition}":                                                                                 "unknown",
		"FROM e WHERE least(day, current_date) = {partition}":                                                                     "unknown",
		"SELECT count(*) FILTER (WHERE day = {partition}) FROM e":                                                                 "unknown",
		"WITH b AS (SELECT {partition}::DATE AS wanted) FROM e, b WHERE e.day = b.wanted":                                         "3",
		"WITH b AS (SELECT {partition}::DATE - 1 AS lo, lo + 2 AS hi) FROM e JOIN b ON ts >= lo AND ts < b.hi":                    "3 4",
		"WITH b AS (SELECT {partition}::DATE AS day) FROM e WHERE day = (SELECT day FROM b)":                                      "3",
		"WITH b AS (SELECT {partition}::DATE AS day) FROM e JOIN b USING (day)":                                                   "3",
		"WITH b AS (SELECT {partition}::DATE + n AS lo FROM d) FROM e, b WHERE day = lo":                                          "unknown",
		"SET VARIABLE a = (SELECT {partition}::DATE); SET VARIABLE b = getvariable('a') - 1; FROM e WHERE day = getvariable('b')": "4",
		"SET VARIABLE v = {partition}; SET VARIABLE v = 'x'; FROM e WHERE day::VARCHAR = getvariable('v')":                        "unknown",
		"SET VARIABLE v = {partition}; FROM e WHERE day::VARCHAR = getvariable('v')":                                              "3",
		"FROM query_table('e') WHERE day = {partition}":                                                                           "unknown",
		"FROM e WHERE _wm_partition::INT = {partition}":                                                                           "unknown",
	} {
		if got := f.scan(source, "e", after, through, nil); got != want {
			t.Errorf("%s\ntouches %q, want %q", source, got, want)
		}
	}
}

func TestJoinsCarryTheFilterToFactsAndToADimensionsNewRows(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	// Order n is of day n + 1, and has customer n + 10 and a line of product n + 20. Every table has one row for each key of its joins.
	after := f.commit(`CREATE TABLE orders AS SELECT i AS id, DATE '2026-03-01' + i::INT AS day, i + 10 AS customer FROM range(4) r(i);
		CREATE TABLE lines AS SELECT id, id + 20 AS product FROM orders;
		CREATE TABLE paid AS SELECT id, 1 AS n FROM orders WHERE id <> 2; CREATE TABLE customers AS SELECT customer, 1 AS n FROM orders WHERE id <> 2;
		CREATE TABLE products AS SELECT product, 1 AS n FROM lines WHERE id <> 2`)
	// In each, the row of the first day changes, and that of the third comes late.
	through := f.commit(`BEGIN; UPDATE paid SET n = 2 WHERE id = 0; INSERT INTO paid VALUES (2, 1); UPDATE customers SET n = 2 WHERE customer = 10;
		INSERT INTO customers VALUES (12, 1); UPDATE products SET n = 2 WHERE product = 20; INSERT INTO products VALUES (22, 1); COMMIT`)
	const fact, dimension, ofDay = "1 3", "3 whole", "WITH o AS (FROM orders WHERE day = {partition}) "
	for name, cases := range map[string][][2]string{
		"paid": {
			{"FROM orders JOIN paid USING (id) WHERE day = {partition}", fact},
			{"FROM orders o LEFT JOIN paid p ON p.id = o.id JOIN x ON x.id = o.customer WHERE o.day = {partition}", fact},
			{"FROM orders o LEFT JOIN paid p ON p.id = o.id WHERE o.day = {partition} AND p.id IS NULL", fact},
			{"FROM orders ANTI JOIN paid USING (id) WHERE day = {partition}", fact},
			{"FROM paid p, orders o WHERE p.id = o.id AND wm_partition(day) = {partition}", fact},
			{"FROM orders JOIN lines USING (id) JOIN paid USING (id) WHERE day = {partition}", fact},
			{"FROM orders o JOIN paid p ON p.id = o.id AND p.n < o.id WHERE day = {partition}", "3"},
			{"WITH t AS (SELECT id, count(*) FROM paid GROUP BY id) FROM orders JOIN t USING (id) WHERE day = {partition}", fact},
			{ofDay + "FROM o JOIN paid USING (id)", fact},
			{ofDay + ", top AS (FROM o ORDER BY id LIMIT 1) FROM top t JOIN paid USING (id)", fact},
			{"FROM (SELECT day, id FROM orders WHERE wm_partition(day) = $partition) JOIN paid USING (id)", fact},
			{"WITH j AS (FROM orders JOIN paid USING (id)) FROM j WHERE day = {partition}", fact},
			{"WITH j AS (SELECT o.day, p.n FROM orders o LEFT JOIN paid p USING (id)) FROM j WHERE day = {partition}", fact},
			{"FROM paid WHERE id IN (SELECT id FROM orders WHERE day = {partition})", fact},
			{ofDay + "FROM paid p WHERE EXISTS (FROM o WHERE o.id = p.id)", fact},
			{"FROM orders WHERE day = {partition} AND id NOT IN (SELECT id FROM paid)", fact},
			{"FROM orders o WHERE day = {partition} AND NOT EXISTS (FROM paid p WHERE p.id = o.id)", fact},
			{"SELECT (SELECT sum(n) FROM paid p WHERE p.id = o.id) FROM orders o WHERE day = {partition}", fact},
			{"FROM orders FULL JOIN paid USING (id) WHERE day = {partition}", "unknown"},
			{"FROM orders NATURAL JOIN paid WHERE day = {partition}", "unknown"},
			{"FROM paid LEFT JOIN orders o USING (id) WHERE o.day = {partition}", "unknown"},
			{"FROM 's3:///orders.csv' o JOIN paid USING (id) WHERE o.day = {partition}", "unknown"},
			{"FROM orders WHERE day = {partition} AND (id = 0 OR id IN (SELECT id FROM paid))", "unknown"},
			{"WITH o AS (FROM orders WHERE day = {partition} AND id > $least) FROM o JOIN paid USING (id)", "unknown"},
			{"WITH l AS (FROM paid QUALIFY rank() OVER (ORDER BY n) = 1) FROM orders JOIN l USING (id) WHERE day = {partition}", "unknown"},
			{"WITH j AS (FROM orders JOIN paid USING (id) LIMIT 2) FROM j WHERE day = {partition}", "unknown"},
			{"FROM orders o LEFT JOIN lines l USING (id) JOIN paid p ON p.id = coalesce(l.id, 0) WHERE day = {partition}", "unknown"},
			{"FROM orders, paid WHERE day = {partition} AND n > 0", "whole"},
			{"SELECT id / (SELECT sum(n) FROM paid HAVING sum(n) > 0) FROM orders WHERE day = {partition}", "whole"},
			{"FROM paid JOIN lines USING (id) LEFT JOIN orders o ON o.id = paid.id AND o.day = {partition}", "whole"},
			{"FROM orders o ASOF JOIN paid p ON p.id = o.id AND o.id >= p.n WHERE day = {partition}", "whole"},
			{"SELECT {partition} AS taken, count(*) FROM orders JOIN paid USING (id)", "whole"},
		},
		"customers": {
			{"FROM orders JOIN customers USING (customer) WHERE day = {partition}", dimension},
			{"WITH c AS (SELECT customer AS who FROM customers) FROM orders LEFT JOIN c ON who = customer WHERE day = {partition}", dimension},
			{"WITH s AS (SELECT customer, count(*) FROM orders WHERE day = {partition} GROUP BY 1) FROM s JOIN customers USING (customer)", dimension},
			{"WITH j AS (SELECT day, n FROM orders LEFT JOIN customers USING (customer)) FROM j WHERE day = {partition}", dimension},
			{"FROM orders WHERE day = {partition} AND customer IN (SELECT customer FROM customers)", dimension},
			{"WITH l AS (FROM customers QUALIFY rank() OVER (ORDER BY n) = 1) FROM orders JOIN l USING (customer) WHERE day = {partition}", "whole"},
		},
		"products": {
			{"FROM orders JOIN lines USING (id) JOIN products USING (product) WHERE day = {partition}", dimension},
			{ofDay + "FROM o LEFT JOIN lines l ON l.id = o.id LEFT JOIN products p ON p.product = l.product", dimension},
		},
	} {
		for _, c := range cases {
			if got := f.scan(c[0], name, after, through, nil); got != c[1] {
				t.Errorf("%s\ntouches %q, want %q", c[0], got, c[1])
			}
		}
	}
	if got := f.scan("FROM orders JOIN paid USING (id) WHERE day = {partition}", "paid", after, through, func(s *changes.Scan) { s.History = true }); got != dimension {
		t.Errorf("a table with history touches %q", got)
	}
	keyed := func(s *changes.Scan) { s.OtherKeys = map[assets.Asset][]string{table("orders"): {"customer"}} }
	if got := f.scan("FROM orders JOIN customers USING (customer) WHERE day = {partition}", "customers", after, through, keyed); got != fact {
		t.Errorf("a table that is joined by the other's key touches %q", got)
	}
}

func TestAPartitionIsTouchedByWhatItHasNotSeen(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	const source = "FROM e WHERE day = {partition}"
	now := f.commit(`CREATE TABLE e AS SELECT i AS id, DATE '2026-03-01' + i::INT AS day, 0 AS n FROM range(4) r(i); CREATE VIEW v AS FROM e`)
	for _, c := range [][2]string{
		{"UPDATE e SET n = 1 WHERE id = 0", "1"},
		{"UPDATE e SET id = 10, day = day + 4 WHERE id = 0", "1 5"},
		{"DELETE FROM e WHERE id = 10", "-5"},
		{"CREATE OR REPLACE TABLE e AS SELECT id::INT AS id, if(id = 1, day + 4, day) AS day, n FROM e WHERE id <> 2", "2 6 -3"},
		{"CREATE TEMP TABLE kept AS FROM e; DELETE FROM e; INSERT INTO e FROM kept; ALTER TABLE e ADD COLUMN filename VARCHAR", ""},
		{"INSERT INTO e VALUES (3, '2026-03-01', 0, 'a'), (3, '2026-03-02', 0, 'b')", "1 2"},
		{"DELETE FROM e WHERE day = '2026-03-01'; INSERT INTO e VALUES (3, '2026-03-03', 0, 'a')", "3 -1"},
	} {
		before := now
		now = f.commit(c[0])
		if got := f.scan(source, "e", before, now, nil); got != c[1] {
			t.Errorf("%s\ntouches %q, want %q", c[0], got, c[1])
		}
	}
	came := f.commit("INSERT INTO e (id, day) VALUES (20, '2026-03-01'), (21, '2026-03-02')")
	went := f.commit("DELETE FROM e WHERE id >= 20")
	for want, adjust := range map[string]func(*changes.Scan){
		"":    nil,
		"-2":  func(s *changes.Scan) { s.Seen["2026-03-02"], s.Cuts = came, []int64{came} },
		"1 2": func(s *changes.Scan) { s.EachCommit = true },
	} {
		if got := f.scan(source, "e", now, went, adjust); got != want {
			t.Errorf("rows that came and went touch %q, want %q", got, want)
		}
	}
	if got := f.scan("FROM v WHERE day = {partition}", "v", now, came, nil); got != "1 2" {
		t.Errorf("the rows of a view touch %q", got)
	}
	// A fleet's leader has only confined engines.
	config := f.config
	config.Confined = true
	const prelude = "SET TimeZone = 'Asia/Tokyo'; CREATE TEMP MACRO due(t) AS t + 1; "
	if got := newPool(t, config).scan(prelude+"FROM e WHERE wm_partition(due(day)) = {partition}", "e", came, went, nil); got != "-2 -3" {
		t.Errorf("in a confined engine the rows touch %q", got)
	}
}

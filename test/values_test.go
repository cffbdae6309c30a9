package test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
)

func TestOldSnapshotsNaNsAndLargeSumsReadBackRightly(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, files{"f/p/own.sql": `-- pipeline
		USE ducklake.main;
		CREATE TABLE t AS SELECT range AS id FROM range(100);
		DELETE FROM t WHERE id < 50;
		CREATE TABLE floats AS SELECT unnest(['0', 'nan']::DOUBLE[]) AS x;
		CREATE TABLE total AS SELECT sum(9007199254740995::BIGINT) AS n;`})
	w.run()
	w.exits(0, "ducklake", "maintain").says("1 files became 1")
	w.expectRows("SELECT (SELECT count(*) FROM t AT (VERSION => 1) WHERE id < 10), (SELECT count(*) FROM floats WHERE x <> 0), (FROM total)", "10,1,9007199254740995")
}

func TestATestOnATableBuiltFromItsOwnRunsOnceThatHasCaughtUp(t *testing.T) {
	t.Parallel()
	orders := func(ids string) files {
		return files{"f/p/orders.sql": "-- data_test relationships id -> ducklake://main/customers.id\n-- data_test f/p/all_counted\n-- data_test not_null id\n" +
			table("orders", "", "SELECT unnest(["+ids+"]) AS id")}
	}
	w := newWorkspace(t, files{
		"f/p/paid.sql":        table("paid", "", "FROM ducklake.main.orders WHERE id < 100"),
		"f/p/customers.sql":   table("customers", "", "SELECT CASE id WHEN 13 THEN error('unlucky') ELSE id END AS id FROM ducklake.main.paid"),
		"f/p/all_counted.sql": "FROM _wm_target.orders ANTI JOIN _wm_target.paid USING (id) WHERE id < 100",
	})
	w.write(orders("1, 2"))
	const when = "f/p/orders:tests runs relationships(id -> main/customers.id), custom(f/p/all_counted) once ducklake://main/customers and ducklake://main/paid have caught up"
	w.exits(0, "pipeline", "check").says(when, "0 errors, 0 warnings")
	first := w.run().expect("orders:succeeded paid:succeeded customers:succeeded orders:tests:succeeded")
	contains(t, first.only("orders").Reason, when)

	// No table between changes, and the test still runs.
	w.write(orders("1, 2, 100"))
	contains(t, w.runFails().only("orders:tests").Error, "f/p/orders.sql:1", "found 1 bad row", `{"id":100}`)
	w.exits(1, "pipeline", "status", "p").says(when, "its deferred tests failed in f/p/orders:tests")
	w.runFails()

	w.write(orders("1, 13"))
	w.runFails().expect("orders:succeeded paid:succeeded customers:failed orders:tests:skipped")

	// The run ends between the table and its target, and the next takes the test up.
	w.write(orders("1, 2, 3"))
	w.run("--to", "paid").expect("orders:succeeded paid:succeeded")
	w.exits(1, "pipeline", "status", "p")
	w.run("--from", "customers").expect("customers:succeeded orders:tests:succeeded")
	w.ok("pipeline", "status", "p")
}

func TestADeferredTestOutlivesAKillAndBlamesNoRowThatItsTargetHasNotSeen(t *testing.T) {
	t.Parallel()
	reached, release := make(chan struct{}, 1), make(chan struct{})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		select {
		case reached <- struct{}{}:
		default:
		}
		<-release
		fmt.Fprintln(w, "open")
	}))
	defer server.Close()
	open := sync.OnceFunc(func() { close(release) })
	defer open()
	w := newWorkspace(t, files{
		"f/p/orders.sql":    "-- data_test relationships id -> ducklake://main/customers.id\n" + table("orders", "key=id", "SELECT unnest([1, 200]) AS id"),
		"f/p/customers.sql": table("customers", "", "SELECT id FROM ducklake.main.orders, read_text('"+server.URL+"/gate') WHERE id < 100", "orders"),
	})
	killed := w.startRun()
	<-reached
	killed.kill()
	open()
	contains(t, w.runFails().only("orders:tests").Error, `{"id":200}`)

	w.ok("query", "--write", "DELETE FROM orders WHERE id = 200")
	w.run("--from", "customers").expect("customers:succeeded orders:tests:succeeded")
	w.write(files{"f/p/customers.sql": "-- mute all\n" + table("customers", "", "SELECT id FROM ducklake.main.orders")})
	w.run("--from", "customers")
	w.ok("query", "--write", "INSERT INTO orders VALUES (5)")
	contains(t, w.run("--from", "orders:tests").only("orders:tests").Reason, "is tested once the tables built from it have caught up")
}

func TestCheckCountsWhatItCannotBindAndFindsMissingTablesAndBrokenReaders(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, files{
		"f/p/orders.sql": table("orders", "", "SELECT 1 AS id, 2 AS total"),
		"f/p/file.sql":   table("file", "", "FROM 's3:///in.csv'"),
		"f/p/stored.sql": table("stored", "", "FROM ducklake.main.by_hand, ducklake.main.viewed"),
		"f/q/all.sql":    table("everything", "", "FROM ducklake.main.orders"),
		"f/q/report.sql": table("report", "", "SELECT amount FROM ducklake.main.everything"),
		"f/q/typo.sql":   table("typo", "", "FROM ducklake.main.ordrs"),
		"f/q/own.sql":    table("own", "", "SELECT nothing"),
	})
	w.ok("query", "--write", "CREATE TABLE ducklake.main.by_hand (n INT); CREATE VIEW ducklake.main.viewed AS SELECT 1 AS m")
	w.exits(1, "pipeline", "check", "p").says("f/q/report.sql:3", `"amount" not found`, "3 nodes: 1 error, 0 warnings; 2 nodes could not be bound",
		"f/p/file.sql was not bound: the columns of s3:///in.csv are not known")
	w.exits(1, "pipeline", "check", "--json").says(`"unbound": 3`, "no script makes ducklake://main/ordrs, and the lake has no such table", "did you mean main/orders?")
}

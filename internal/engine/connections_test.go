package engine_test

import (
	"database/sql"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/millrace/millrace/internal/testenv"
	"github.com/millrace/millrace/pkg/assets"
)

func TestRunsOnALakeOfManyTablesKeepToABudgetOfConnections(t *testing.T) {
	t.Parallel()
	// DuckDB's pool keeps four, and the one that reads receipts two.
	const budget = 6
	tables, runs := 60, 3
	if testenv.Long() {
		tables, runs = 200, 20
	}
	f := setUp(t, postgresCatalog)
	var create strings.Builder
	for i := range tables {
		fmt.Fprintf(&create, "CREATE TABLE t%d AS SELECT 1 AS n;", i)
	}
	f.run(script(clientPreamble + "BEGIN;" + create.String() + "COMMIT"))

	var running sync.WaitGroup
	for i := range runs {
		running.Go(func() {
			listing := fmt.Sprintf("SELECT count(*) AS n FROM ducklake.main.t%d, information_schema.columns WHERE column_name = 'n' AND table_name SIMILAR TO 't\\d+'", i)
			if _, err := f.Run(t.Context(), managed(fmt.Sprint("listed", i), assets.Replace, listing)); err != nil {
				t.Error(err)
			}
		})
	}
	running.Wait()
	f.scalar("FROM ducklake.main.listed0", fmt.Sprint(tables))
	f.scalar("SELECT [current_setting('pg_pool_max_connections'), current_setting('pg_pool_idle_timeout_millis')] FROM ducklake.main.t0", "[4,60000]")

	db, err := sql.Open("pgx", f.config.Settings.Lakes["main"].Catalog)
	f.check(err)
	defer db.Close()
	open := func() (count int) {
		f.check(db.QueryRow("SELECT count(*) - 1 FROM pg_stat_activity WHERE datname = current_database() AND backend_type = 'client backend'").Scan(&count))
		return count
	}
	if count := open(); count > budget*len(f.engines()) {
		t.Errorf("%d engines hold %d connections", len(f.engines()), count)
	}
	if testenv.Long() {
		testenv.Eventually(t, "the idle connections are closed", func() bool { return open() == 0 })
	}
}

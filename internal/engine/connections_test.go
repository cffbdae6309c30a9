package engine_test

import (
	"database/sql"
	"fmt"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/engine/pool"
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

// cutter drops connections to Postgres as they commit a snapshot.
type cutter struct {
	// replies and commits count how many more of each to lose.
	replies, commits atomic.Int32
}

func (c *cutter) option(t testing.TB, config *pool.Config) {
	catalog := testenv.Must(url.Parse(config.Settings.Lakes["main"].Catalog))
	catalog.Host = testenv.NewCatalogRelay(t, catalog.Host, func(testenv.Commit) testenv.Fate {
		switch {
		case take(&c.commits):
			return testenv.LoseCommit
		case take(&c.replies):
			return testenv.LoseReply
		}
		return testenv.Deliver
	}).Address
	changeLake(config, func(l *settings.Lake) { l.Catalog = catalog.String() })
}

func take(count *atomic.Int32) bool {
	return count.Load() > 0 && count.Add(-1) >= 0
}

func TestAConnectionCutAtCommitLeavesTheRowsOnceAndReadable(t *testing.T) {
	t.Parallel()
	for name, storage := range map[string]option{"folder": func(testing.TB, *pool.Config) {}, "s3": s3Storage, "azure": cloudStorage(testenv.Azure), "gcs": cloudStorage(testenv.GCS)} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			proxy := &cutter{}
			f := setUp(t, postgresCatalog, storage, proxy.option)
			for tableName, lose := range map[string]*atomic.Int32{"lost_reply": &proxy.replies, "lost_commit": &proxy.commits} {
				// DuckLake retries a commit whose error quotes a word such as "conflict".
				for _, request := range []engine.Request{
					managed(tableName, assets.Append, "SELECT range AS id, 'conflict' AS note FROM range(100)"),
					managed(tableName, assets.Append, "SELECT range AS id, 'conflict' AS note FROM range(100, 200)"),
					managed(tableName, assets.Merge, "SELECT range AS id, 'merged' AS note FROM range(150, 300)", "id"),
					script(clientPreamble + "INSERT INTO " + tableName + " SELECT range, 'conflict' FROM range(300, 400)"),
					script(clientPreamble + "BEGIN; UPDATE " + tableName + " SET id = id + 1000 WHERE id < 10; COMMIT"),
				} {
					lose.Store(1)
					if result := f.run(request); len(result.Commits) != 1 || lose.Load() != 0 {
						t.Errorf("%s: %s gave the commits %v, with %d cuts to go", tableName, request.SQL, result.Commits, lose.Load())
					}
				}
				reader := newPool(t, f.config)
				reader.scalar("SELECT [count(*), count(DISTINCT id), max(id), count(*) FILTER (note = 'merged')] FROM ducklake.main."+tableName, "[400,400,1009,150]")
			}
		})
	}
}

package engine_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/engine/catalogs"
	"github.com/millrace/millrace/internal/engine/pool"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
)

func untimed(result engine.Result) engine.WriteOutcome {
	outcome := *result.Write
	outcome.CommitTime = 0
	return outcome
}

func TestManagedWritesReportWhatTheyDid(t *testing.T) {
	onBothCatalogs(t, func(t *testing.T, catalog option) {
		f := setUp(t, catalog)
		start := time.Now()
		load := managed("raw.orders", assets.Merge, "FROM (VALUES (1, 'a'), (2, 'b')) v(id, name)", "id")
		result := f.run(load)
		if want := `[{"materialized":"ducklake://main/raw.orders","rows":2,"snapshot_id":1,` +
			`"output_schema":[{"name":"id","type":"INTEGER"},{"name":"name","type":"VARCHAR"}]}]`; string(result.Value) != want {
			t.Errorf("summary = %s", result.Value)
		}
		want := []engine.Commit{{Table: table("raw.orders"), Snapshot: 1}}
		recorded, err := f.CommitsOf(t.Context(), load.RunID, start)
		if err != nil || !slices.Equal(result.Commits, want) || !slices.Equal(recorded, want) {
			t.Errorf("commits = %v, and in the catalog %v, %v", result.Commits, recorded, err)
		}

		result = f.run(managed("raw.orders", assets.Merge, "FROM (VALUES (2, 'c'), (3, 'd')) v(id, name)", "id"))
		if want := (engine.WriteOutcome{Rows: jobs.Rows{Inserted: 1, Updated: 1}, Changed: true, LastChange: 2}); untimed(result) != want {
			t.Errorf("merge = %+v", result.Write)
		}
		rollUp := "CREATE TEMP TABLE names AS SELECT name FROM ducklake.main.raw.orders;\nSELECT string_agg(name, '' ORDER BY name) AS names FROM names -- done"
		f.run(managed("rollup", assets.Replace, rollUp))
		f.scalar("FROM ducklake.main.rollup", `"acd"`)
		if again := f.run(managed("rollup", assets.Replace, rollUp)); len(again.Commits) > 0 || untimed(again) != (engine.WriteOutcome{LastChange: 3}) {
			t.Errorf("an identical replace gave %v, %+v", again.Commits, again.Write)
		}
		if tables, err := f.Tables(t.Context(), "main"); err != nil || !slices.Equal(tables, []assets.Asset{table("rollup"), table("raw.orders")}) {
			t.Errorf("tables = %v, %v", tables, err)
		}
	})
}

func TestAnInputIsLoadedOnce(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	f.putObject("in/a.jsonl", `{"id": 1}`)
	load := managed("events", assets.Append, "FROM read_json_auto('s3:///in/a.jsonl')")
	load.Managed.Input = "version 1"
	first := f.run(load)

	load.RunID = "another"
	if other := f.run(load); len(other.Commits) > 0 || untimed(other) != (engine.WriteOutcome{AlreadyLoaded: true, LastChange: 1}) {
		t.Errorf("another run gave %v, %+v", other.Commits, other.Write)
	}
	load.Managed.Input = "version 2"
	second := f.run(load)
	f.check(os.RemoveAll(filepath.Join(f.config.Settings.Storages["default"].Path, "in")))
	load.Attempt = 2
	if retry := f.run(load); !slices.Equal(retry.Commits, second.Commits) || untimed(retry) != untimed(second) || slices.Equal(retry.Commits, first.Commits) {
		t.Errorf("a retry gave %v, %+v; want the outcome of its first attempt", retry.Commits, retry.Write)
	}
	f.scalar("SELECT count(*) FROM ducklake.main.events", "2")
}

func TestAnAppendFromLakeTablesFollowsTheirChanges(t *testing.T) {
	onBothCatalogs(t, func(t *testing.T, catalog option) {
		f := setUp(t, catalog)
		count := func() engine.Request {
			request := managed("counts", assets.Append, "SELECT count(*) AS n FROM ducklake.main.source")
			request.Managed.Input, request.Managed.InputSnapshots, request.Managed.Reads = "script 1", true, []assets.Asset{table("source")}
			return request
		}
		for _, change := range []string{
			"CREATE TABLE source AS SELECT range AS id FROM range(10)",
			"DELETE FROM source WHERE id = 1",
			"DELETE FROM source WHERE id = 2",
			"INSERT INTO source VALUES (1), (2), (3)",
			"DELETE FROM source",
		} {
			f.run(script("USE ducklake.main; " + change))
			f.run(count())
			f.run(script("CREATE OR REPLACE TABLE ducklake.main.unrelated AS SELECT 1"))
			if again := f.run(count()); !again.Write.AlreadyLoaded {
				t.Errorf("after %s, a second run gave %+v", change, again.Write)
			}
		}
		f.scalar("SELECT list(n ORDER BY n) FROM ducklake.main.counts", "[0,8,9,10,11]")
	})
}

func TestAManagedRunReadsOneSnapshot(t *testing.T) {
	onBothCatalogs(t, func(t *testing.T, catalog option) {
		f := setUp(t, catalog)
		f.run(managed("source", assets.Append, "SELECT 1 AS id"))
		gate := newGate(t)
		request := managed("seen", assets.Replace, fmt.Sprintf(`
			ATTACH 'ducklake://main' AS dl; ATTACH 'ducklake://main' AS again (READ_ONLY);
			CREATE TEMP TABLE early AS SELECT count(*) AS n FROM dl.source;
			CREATE TEMP TABLE paused AS %s;
			SELECT n AS early, (SELECT count(*) FROM ducklake.main.source) AS late, (SELECT count(*) FROM again.source) AS other FROM early`, gate.query()))
		var result engine.Result
		var err error
		var running sync.WaitGroup
		running.Go(func() { result, err = f.Run(t.Context(), request) })
		gate.reached()
		f.run(managed("source", assets.Append, "SELECT 2 AS id"))
		gate.open()
		running.Wait()
		f.check(err)
		f.gives(script("FROM ducklake.main.seen"), `[{"early":1,"late":1,"other":1}]`)
		if !strings.Contains(string(result.Value), `"input_snapshots":{"main":1}`) {
			t.Errorf("result = %s", result.Value)
		}
	})
}

func TestConcurrentRunsAllLandAndKnowTheirOwnSnapshots(t *testing.T) {
	onBothCatalogs(t, func(t *testing.T, catalog option) {
		f := setUp(t, catalog)
		const writers, rounds = 8, 3
		var mu sync.Mutex
		runOf := map[int64]string{}
		var group sync.WaitGroup
		for writer := range writers {
			group.Go(func() {
				for round := range rounds {
					request := managed(fmt.Sprint("t", writer%4), assets.Merge, fmt.Sprintf("SELECT %d AS id, %d AS round", writer, round), "id")
					if writer == 0 && round > 0 {
						request = script("UPDATE ducklake.main.t0 SET round = round + 1 WHERE id = 0")
					}
					result, err := f.Run(t.Context(), request)
					if err != nil || len(result.Commits) != 1 {
						t.Errorf("%s gave %v, %v", request.SQL, result.Commits, err)
						return
					}
					mu.Lock()
					runOf[result.Commits[0].Snapshot] = request.RunID
					mu.Unlock()
				}
			})
		}
		group.Wait()
		if len(runOf) != writers*rounds {
			t.Fatalf("%d commits have %d snapshots", writers*rounds, len(runOf))
		}
		for snapshot, run := range runOf {
			f.scalar(fmt.Sprintf("SELECT commit_extra_info ->> 'run' FROM ducklake.main.snapshots() WHERE snapshot_id = %d", snapshot), `"`+run+`"`)
		}
		f.scalar("USE ducklake.main; SELECT [count(*), min(round)] FROM (FROM t0 UNION ALL FROM t1 UNION ALL FROM t2 UNION ALL FROM t3)", "[8,2]")
	})
}

func TestALakeIsCreatedOnceAndOnlyOnPurpose(t *testing.T) {
	onBothCatalogs(t, func(t *testing.T, catalog option) {
		config := newConfig(t, catalog)
		f := newPool(t, config)
		f.fails(managed("t", assets.Replace, "SELECT 1"), "the lake main has not been created", "millrace.yaml")
		if tables, err := f.Tables(t.Context(), "main"); err != nil || len(tables) > 0 {
			t.Errorf("tables = %v, %v", tables, err)
		}
		if file := config.Settings.Lakes["main"].Catalog; !settings.IsPostgres(file) {
			if _, err := os.Stat(file); err == nil {
				t.Error("a run made the catalog's file")
			}
		}

		pools := make([]*fixture, 10)
		var group sync.WaitGroup
		for i := range pools {
			pools[i] = newPool(t, config)
			group.Go(func() {
				if err := pools[i].EnsureLake(t.Context(), "main"); err != nil {
					t.Error(err)
				}
			})
		}
		group.Wait()
		creators := 0
		for _, pool := range pools {
			creators += len(pool.engines())
		}
		if creators != 1 {
			t.Errorf("%d pools set about creating the lake", creators)
		}
		f.scalar("SELECT count(*) FROM ducklake.main.snapshots()", "1")
	})
}

func TestAStockDuckDBReadsTheLake(t *testing.T) {
	t.Parallel()
	for name, options := range map[string][]option{"sqlite and a folder": nil, "postgres and s3": {postgresCatalog, s3Storage}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := setUp(t, options...)
			f.run(managed("orders", assets.Merge, "SELECT range AS id, 1 AS amount FROM range(100)", "id"))
			f.run(managed("orders", assets.Merge, "SELECT 7 AS id, 11 AS amount", "id"))
			f.run(script("ATTACH 'ducklake' AS dl; CREATE VIEW dl.total AS SELECT sum(amount)::INT AS amount FROM ducklake.main.orders"))
			f.check(f.Close())

			attach, err := catalogs.AttachSQL(f.config.Settings, "main")
			f.check(err)
			db := stockDuckDB(t)
			_, err = db.Exec(attach)
			f.check(err)
			var rows, amount int
			f.check(db.QueryRow("SELECT (SELECT count(*) FROM orders), amount FROM total").Scan(&rows, &amount))
			if rows != 100 || amount != 110 {
				t.Errorf("read %d rows and the amount %d", rows, amount)
			}
		})
	}
}

func TestALakeOnS3UsesTheUsualCredentialsWhenNoKeyIsSet(t *testing.T) {
	f := setUp(t, s3Storage, func(_ testing.TB, config *pool.Config) {
		storage := config.Settings.Storages["bucket"]
		t.Setenv("AWS_ACCESS_KEY_ID", storage.AccessKey)
		t.Setenv("AWS_SECRET_ACCESS_KEY", storage.SecretKey)
		t.Setenv("AWS_CONFIG_FILE", os.DevNull)
		t.Setenv("AWS_SHARED_CREDENTIALS_FILE", os.DevNull)
		storage.AccessKey, storage.SecretKey = "", ""
		config.Settings.Storages["bucket"] = storage
	})
	f.run(managed("t", assets.Replace, "SELECT 42"))
	f.scalar("FROM ducklake.main.t", "42")
}

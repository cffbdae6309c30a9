package engine_test

import (
	"database/sql"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/engine/pool"
	"github.com/millrace/millrace/internal/testenv"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
)

func TestAScriptMayOutlastTheCatalogsLimitOnIdleTransactions(t *testing.T) {
	t.Parallel()
	config := newConfig(t, postgresCatalog)
	db := testenv.Must(sql.Open("pgx", config.Settings.Lakes["main"].Catalog))
	defer db.Close()
	f := newPool(t, config)
	f.check(f.EnsureLake(t.Context(), "main"))
	f.run(managed("up", assets.Append, "SELECT 1 AS n"))
	_, err := db.Exec(`DO $$ BEGIN EXECUTE format('ALTER DATABASE %I SET idle_in_transaction_session_timeout = 200', current_database()); END $$`)
	f.check(err)

	slowScript := func() error {
		gate := newGate(t)
		done := newPool(t, config).start(t.Context(), managed("down", assets.Replace, "CREATE TEMP TABLE paused AS "+gate.query()+"; FROM ducklake.main.up"))
		gate.reached()
		time.Sleep(time.Second)
		gate.open()
		return <-done
	}
	f.check(slowScript())
	f.scalar("SELECT count(*) FROM ducklake.main.down", "1")

	// A URL with options of its own is left to the server's limit.
	changeLake(&config, func(l *settings.Lake) { l.Catalog += "&options=" })
	if slowScript() == nil {
		t.Error("the limit never applied")
	}
}

func TestDataTestsReachOtherStoresAndTheUncommittedRows(t *testing.T) {
	t.Parallel()
	f := setUp(t, func(t testing.TB, config *pool.Config) {
		config.Settings.DataTables["main"] = settings.Database{URL: testenv.Postgres(t)}
	})
	f.run(script("ATTACH 'datatable://main' AS pg; CREATE TABLE pg.users AS SELECT 1 AS id"))
	load := func(user int, test engine.Test) engine.Request {
		request := managed("raw.t", assets.Replace, fmt.Sprintf("ATTACH 'ducklake://main' AS dl;\nSELECT %d AS id, TIMESTAMP '2027-03-09 10:00' AS seen", user))
		test.Line = 7
		request.Managed.Tests = []engine.Test{test}
		return inPartition(request, "2027-03-09", assets.Partitioned{Kind: "daily"})
	}
	refersTo := func(table string) engine.Test {
		to := assets.Column{Asset: assets.NewTable(assets.DataTable, "main", "", table), Name: "id"}
		return engine.Test{DataTest: assets.DataTest{Type: "relationships", Columns: []string{"id"}, To: to}}
	}
	custom := func(query string) engine.Test {
		return engine.Test{DataTest: assets.DataTest{Type: "custom", Script: "f/shop/check"}, SQL: query}
	}
	f.fails(load(2, refersTo("users")), "step.sql:7: the data test relationships(id -> main/users.id) found 1 bad row", `{"id":2,`)
	f.fails(load(2, refersTo("absent")), "step.sql:7: the data test relationships(id -> main/absent.id) cannot run")
	f.run(load(1, refersTo("users")))

	big := custom("FROM _wm_target.raw.t WHERE id > 1 AND wm_partition(seen) = {partition} AND _wm_partition = $partition; -- done")
	result, err := f.Run(t.Context(), load(2, big))
	var outcomes []struct {
		Tests []struct {
			Test   string
			Sample []struct{ ID int }
		} `json:"data_tests"`
	}
	f.check(json.Unmarshal(result.Value, &outcomes))
	if err == nil || len(result.Commits) > 0 || fmt.Sprint(outcomes) != "[{[{custom(f/shop/check) [{2}]}]}]" {
		t.Errorf("got %s and %v", result.Value, err)
	}
	f.fails(load(2, custom("\n\nSELECT typo FROM ducklake.main.raw.t")), "step.sql:7: the data test custom(f/shop/check) cannot run", "typo")
	f.run(load(0, big))
	f.scalar("SELECT list(id) FROM ducklake.main.raw.t", "[0]")
}

func TestAGlobIsNarrowedHoweverItIsRead(t *testing.T) {
	t.Parallel()
	f := setUp(t)
	var objects []engine.GlobObject
	for i := range 4 {
		key := fmt.Sprintf("in/p/it's %d.csv", i)
		f.putObject(key, fmt.Sprintf("n\n%d\n", i))
		objects = append(objects, engine.GlobObject{Version: jobs.Version{Asset: assets.NewObject("", key), Stamp: "1"}, ViaInbox: i == 3})
	}
	load := func(table, from string, objects []engine.GlobObject) engine.Request {
		request := inPartition(managed(table, assets.Append, "FROM "+from), "p", assets.Partitioned{Kind: "dynamic"})
		request.Managed.Globs = []engine.Glob{{Pattern: assets.NewObject("", "in/p/*.csv"), Objects: objects}}
		return request
	}
	for i, from := range []string{"'s3:///in/p/*.csv'", "read_csv(['s3:///in/{partition}/*.csv'])", "read_csv('s3:///in/' || {partition} || '/*.csv')"} {
		name := fmt.Sprint("t", i)
		f.run(load(name, from, objects[:1]))
		f.run(load(name, from, objects))
		if again := f.run(load(name, from, objects[:3])); !again.Write.AlreadyLoaded {
			t.Errorf("%s again gave %+v", from, again.Write)
		}
		if again := f.run(load(name, from, objects)); again.Write.Changed || !strings.Contains(strings.Join(again.Notes, " "), "lacks 1 of the objects") {
			t.Errorf("%s, with an object that its inbox brings, gave %+v and %q", from, again.Write, again.Notes)
		}
		replay := load(name, from, objects[1:2])
		replay.Managed.Rules.Force = true
		f.run(replay)
		f.scalar("SELECT list(n ORDER BY n) FROM ducklake.main."+name, "[0,1,1,2]")
	}
	f.fails(load("parts", "read_csv(concat('s3:///in/', 'p/*.csv'))", objects), "write the URI as one string")
}

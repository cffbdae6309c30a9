package test

import (
	"encoding/base64"
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/testenv"
)

// postgresResource describes the database of a URL.
func postgresResource(database string, more jsonMap) string {
	address := must(url.Parse(database))
	password, _ := address.User.Password()
	value := jsonMap{"host": address.Hostname(), "port": address.Port(), "dbname": address.Path[1:], "user": address.User.Username(), "password": password}
	return jsonMap{"resource_type": "postgresql", "value": value.with(more)}.String()
}

// everyPostgresUse reaches a data table and a resource from PostgreSQL and from DuckDB, and writes the lake.
func everyPostgresUse(resource string) files {
	return files{
		"f/p/db.resource.yaml": resource,
		"f/p/one.pg.sql":       "-- pipeline\n-- database f/p/db\nSELECT 1 AS n",
		"f/p/fill.pg.sql": `-- pipeline
-- database datatable://main:shop
-- $1 last (int) = 3
CREATE SCHEMA IF NOT EXISTS shop;
CREATE TEMP TABLE wanted AS SELECT generate_series(1, 9) AS id;
CREATE TABLE IF NOT EXISTS users (id int PRIMARY KEY);
INSERT INTO users SELECT id FROM wanted WHERE id <= $1 ON CONFLICT DO NOTHING`,
		"f/p/users.duckdb.sql": table("users", "key=id", `ATTACH 'datatable://main' AS app; ATTACH '$res:f/p/db' AS db (TYPE postgres);
SELECT id, (SELECT count(*) FROM db.shop.users) AS total FROM app.shop.users`, "datatable://main/shop.users"),
		"f/p/back.duckdb.sql": `-- pipeline
-- on ducklake://main/users
ATTACH '$res:f/p/db' AS db (TYPE postgres);
CREATE OR REPLACE TABLE db.public.back AS FROM ducklake.main.users;
UPDATE db.public.back SET id = 10 * id;
SELECT sum(id)::INT AS n FROM db.public.back`,
	}
}

func (w *workspace) expectEveryPostgresUse() {
	w.t.Helper()
	const all = "one:succeeded fill:succeeded users:succeeded back:succeeded"
	w.run().expect(all).only("one").expectResult(w.t, `[{"n": 1}]`)
	w.run("--arg", "fill:last=4").expect(all).only("back").expectResult(w.t, `[{"n": 100}]`)
	w.expectRows("FROM users ORDER BY id", "1,4 2,4 3,4 4,4")
	w.history().expect(all + " " + all)
}

func TestALocalRunReachesEveryDatabaseThroughPgBouncer(t *testing.T) {
	t.Parallel()
	for name, parameters := range map[string]string{"plain": "", "empty options": "&options="} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			catalog, app := testenv.PgBouncer(t, testenv.Postgres(t), 4), testenv.PgBouncer(t, testenv.Postgres(t), 4)
			w := newWorkspace(t, everyPostgresUse(postgresResource(app, nil)))
			w.write(files{"millrace.yaml": fmt.Sprintf("lakes: {main: {catalog: %q}}\ndatatables: {main: {url: %q}}\n", catalog+parameters, app+parameters)})
			w.ok("doctor")
			w.expectEveryPostgresUse()
			w.ok("ducklake", "maintain")
			w.ok("pipeline", "status", "p")
			w.ok("doctor")
		})
	}
}

func TestAFleetReachesEveryDatabaseThroughPgBouncer(t *testing.T) {
	f := newFleet(t, nil)
	catalog, app := testenv.PgBouncer(t, testenv.Postgres(t), 4), testenv.PgBouncer(t, testenv.Postgres(t), 4)
	f.config = fmt.Sprintf("storages: {default: %s}\nlakes: {main: {catalog: %q}}\ndatatables: {main: {url: %q}, locked: {url: %q}}\n",
		storageYAML(testenv.S3(t)), catalog, app, strings.Replace(app, ":pooled@", ":wrong@", 1))
	f.write(everyPostgresUse(postgresResource(app, nil)))
	f.programEnv = []string{"MILLRACE_SECRET_KEYS=" + base64.StdEncoding.EncodeToString(make([]byte, 32))}
	f.dispatcher()
	f.worker("a", "default")
	f.worker("b", "default")
	f.ok("deploy")
	f.expectEveryPostgresUse()

	// As many writers as the pool has connections each hold one, and want another for their advisory lock.
	g := newGate(t)
	for i := range 4 {
		f.write(files{fmt.Sprintf("f/many/t%d.duckdb.sql", i): fmt.Sprintf("-- pipeline\nCREATE TABLE ducklake.main.t%d AS SELECT n + %[1]d AS n %s", i, g.query(t))})
	}
	f.write(files{"f/wrong/denied.pg.sql": "-- pipeline\n-- database datatable://locked\nSELECT * FROM t"})
	f.ok("deploy")
	command := f.start("pipeline", "run", "many")
	g.await(t, 4)
	g.open()
	command.expectExit(0)
	f.expectRows("FROM t0, t1, t2, t3", "7,8,9,10")

	// PgBouncer's refusal has the code of its outages, which a run would wait out.
	f.exits(1, "pipeline", "run", "wrong").says("authentication failed")
}

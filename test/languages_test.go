package test

import (
	"fmt"
	"net/url"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/millrace/millrace/internal/testenv"
)

// awkwardText would break out of any command, query or string that it was spliced into.
const awkwardText = "Zoë's \"x\" $(y) `z`; -- \\ *\n2"

// database is a real Postgres database, and the settings that make it the data table main.
type database struct {
	t    *testing.T
	url  string
	conn *pgx.Conn
}

func newDatabase(t *testing.T, setup string) *database {
	d := &database{t: t, url: testenv.Postgres(t)}
	d.conn = must(pgx.Connect(t.Context(), d.url))
	t.Cleanup(func() { _ = d.conn.Close(t.Context()) })
	must(d.conn.Exec(t.Context(), setup))
	return d
}

func (d *database) settings() string { return fmt.Sprintf("datatables:\n  main: {url: %q}\n", d.url) }

func (d *database) resource(password string) string {
	address := must(url.Parse(d.url))
	return fmt.Sprintf("resource_type: postgresql\nvalue: {host: %s, port: %s, user: %s, password: %q, dbname: %s, sslmode: disable}\n",
		address.Hostname(), address.Port(), address.User.Username(), password, address.Path[1:])
}

func (d *database) expect(query, want string) {
	d.t.Helper()
	var got string
	if err := d.conn.QueryRow(d.t.Context(), query).Scan(&got); err != nil || got != want {
		d.t.Fatalf("%s\n got %s (%v)\nwant %s", query, got, err, want)
	}
}

// contracts holds the same three scripts in each language. The first logs, and returns its arguments and what
// it sees of the worker's environment. The second fails on its line 4, and the third runs until it is stopped.
var contracts = []struct{ suffix, echo, fail, endless string }{
	{
		".py", `
# pipeline
import os, time
def main(text: str, count: int, fallback: str = "unset"):
    print("the script speaks")
    return [{"text": text, "next": count + 1, "fallback": fallback, "leak": os.environ.get("WORKER_SECRET", ""), "zone": time.tzname[0]}]`,
		"# pipeline\ndef main():\n    pass\n    raise ValueError('out of tea')",
		"# pipeline\nimport time\ndef main():\n    time.sleep(3600)",
	},
	{
		".ts", `
// pipeline
export function main(text: string, count: number, fallback = "unset") {
  console.log("the script speaks")
  return [{ text, next: count + 1, fallback, leak: process.env.WORKER_SECRET ?? "", zone: Intl.DateTimeFormat().resolvedOptions().timeZone }]
}`,
		"// pipeline\nexport function main() {\n\n  throw new Error('out of tea')\n}",
		"// pipeline\nexport const main = () => Bun.sleep(3_600_000)",
	},
	{
		".sh", `
# pipeline
text="$1"
count="$2"
fallback="${3:-unset}"
echo "the script speaks" >&2
text=${text//\\/\\\\}; text=${text//\"/\\\"}; text=${text//$'\n'/\\n}
printf '[{"text": "%s", "next": %d, "fallback": "%s", "leak": "%s", "zone": "%s"}]' \
  "$text" $((count + 1)) "$fallback" "$WORKER_SECRET" "$(date +%Z)" > result.json`,
		"# pipeline\necho fine\n\ntest -d 'out of tea'\necho unreached",
		"# pipeline\nsleep 3600",
	},
	{
		".pg.sql", `
-- pipeline
-- database f/p/db
-- $1 text
-- $2 count (int)
-- $3 fallback = 'unset'
DO $$ BEGIN RAISE NOTICE 'the script speaks'; END $$;
SELECT $1 AS text, $2 + 1 AS next, $3 AS fallback, coalesce(current_setting('worker.secret', true), '') AS leak, current_setting('TimeZone') AS zone`,
		"-- pipeline\n-- database f/p/db\nSELECT 1;\nSELECT 'out of tea'::int",
		"-- pipeline\n-- database f/p/db\nSELECT pg_sleep(3600)",
	},
	{
		".duckdb.sql", `
-- pipeline
-- $text (text)
-- $count (int)
-- $fallback (text) = 'unset'
COPY (SELECT 1) TO 's3:///loads-the-extension-that-reads-aws-variables.csv';
SELECT $text AS text, $count + 1 AS next, $fallback AS fallback, current_setting('TimeZone') AS zone,
  (SELECT coalesce(max(value), '') FROM duckdb_settings() WHERE value = 'leaked') AS leak`,
		"-- pipeline\nSELECT 1;\n\nSELECT error('out of tea')",
		"-- pipeline\nSELECT sum(hash(n)) FROM range(1000000000000000) t(n)",
	},
}

func TestEveryLanguageKeepsOneContract(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, "SELECT")
	for _, c := range contracts {
		t.Run(c.suffix[1:], func(t *testing.T) {
			t.Parallel()
			w := newWorkspace(t, files{
				"f/p/echo" + c.suffix: c.echo, "f/p/fail" + c.suffix: c.fail, "f/p/endless" + c.suffix: c.endless, "f/p/db.resource.yaml": db.resource(""),
			})
			w.env = []string{"WORKER_SECRET=leaked", "AWS_SESSION_TOKEN=leaked", "PGOPTIONS=-c worker.secret=leaked", "TZ=Asia/Tokyo", "PGTZ=Asia/Tokyo"}
			text := asJSON(awkwardText)
			p := w.startRun("--arg", "echo:text="+text, "--arg", "echo:count=41")
			p.awaitOutput("f/p/fail failed")
			w.ok("runs", "cancel", w.await("endless", "running").ID)
			done := p.expectExit(1).runs().expect("echo:succeeded fail:failed endless:cancelled")
			echo, fail := done.only("echo"), done.only("fail")

			echo.expectResult(t, `[{"text": `+text+`, "next": 42, "fallback": "unset", "leak": "", "zone": "UTC"}]`)
			contains(t, fail.Error, "f/p/fail"+c.suffix+":4: ", "out of tea")
			contains(t, w.ok("runs", "logs", fail.ID), "out of tea")
			// DuckDB has no statement that prints.
			if c.suffix != ".duckdb.sql" {
				contains(t, w.ok("runs", "logs", echo.ID), "the script speaks")
			}
		})
	}
}

func TestPostgreSQLScriptsReadAndWriteAssets(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, "CREATE SCHEMA crm; CREATE TABLE crm.people (id int PRIMARY KEY, name text, owes numeric(20, 2)); CREATE TABLE audit (n bigint)")
	w := newWorkspace(t, files{
		"millrace.yaml":        db.settings() + "storages:\n  cold: {path: ./cold}\n",
		"people.csv":           "id,name\n1,O'Hara\n2,Zoë\n",
		"f/p/db.resource.yaml": db.resource(""),
		"f/p/load.pg.sql": `
-- pipeline
-- on data_upload
-- database datatable://main:crm
-- $1 file (s3object)
INSERT INTO people SELECT *, 123456789012345678.91 FROM jsonb_to_recordset($1) AS r(id int, name text)`,
		"f/p/export.pg.sql": "-- pipeline\n-- on datatable://main/crm.people\n-- database datatable://main\n-- s3 storage=cold prefix=people format=parquet\nTABLE crm.people",
		"f/p/nobody.pg.sql": "-- pipeline\n-- database datatable://main\n-- s3 format=csv\nSELECT * FROM crm.people WHERE false",
		"f/p/count.pg.sql": "-- pipeline\n-- on datatable://main/crm.people\n-- result_collection=last_statement_first_row_scalar\n" +
			"INSERT INTO audit SELECT count(*) FROM crm.people RETURNING n",
		"f/p/count.schedule.yaml": schedule("f/p/count", "0 0 0 1 1 *") + "args: {database: '$res:f/p/db'}\n",
		"f/p/audited.sql":         table("audited", "", "ATTACH '$res:f/p/db' AS db (TYPE postgres);\nFROM db.audit", "res://f/p/db?table=audit"),
	})
	done := w.run("--upload", "load=people.csv").expect("load:succeeded export:succeeded nobody:succeeded count:succeeded audited:succeeded")
	if csv := w.read(".millrace/storage/wmill_datalake/f/p/nobody/" + done.only("nobody").ID + ".csv"); csv != "id,name,owes\n" {
		t.Errorf("no rows are exported as %q", csv)
	}
	done.only("count").expectResult(t, "2")
	done.only("export").expectResult(t, fmt.Sprintf(`{"s3": "people/%s.parquet", "storage": "cold"}`, done.only("export").ID))
	w.expectRows("FROM 's3://cold/people/*.parquet' ORDER BY id", "1,O'Hara,123456789012345678.91 2,Zoë,123456789012345678.91")
	w.expectRows("FROM audited", "2")

	failed := w.runFails("--upload", "load=people.csv").only("load")
	if contains(t, failed.Error, "f/p/load.pg.sql:5: duplicate key"); len(failed.Produced) > 0 {
		t.Errorf("a failed run produced %v", failed.Produced)
	}
	other := w.run("--from", "count", "--arg", "count:database=datatable://main").only("count")
	if fmt.Sprint(other.Produced) != "[datatable://main/audit]" {
		t.Errorf("on the data table, the script produced %v", other.Produced)
	}
	contains(t, w.runFails("--from", "count", "--arg", "count:database=$res:f/p/none").only("count").Error, "resource f/p/none does not exist")
	contains(t, w.runFails("--from", "count", "--arg", "count:database=null").only("count").Error, "names no database", "-- database")
}

func TestWritesToPostgresFireFromEveryLanguage(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, "CREATE TABLE a (n int); CREATE TABLE b (n int); CREATE TABLE c (n int)")
	w := newWorkspace(t, files{
		"millrace.yaml": db.settings(), "f/p/db.resource.yaml": db.resource(""),
		"f/p/computed.py":  "# pipeline\nimport wmill\ndef main(table='a'):\n    wmill.datatable().query(f'INSERT INTO {table} VALUES (1)').execute()",
		"f/p/attached.sql": "-- pipeline\n-- on datatable://main/a\nATTACH 'datatable://main' AS app;\nINSERT INTO app.b SELECT n + 1 FROM app.a",
		"f/p/resource.sql": "-- pipeline\n-- on datatable://main/public.B\nATTACH '$res:f/p/db' AS db (TYPE postgres);\nINSERT INTO db.c SELECT n + 1 FROM db.b",
		"f/p/last.sh":      "# pipeline\n# on $res:f/p/db?table=c\ntrigger=\"$1\"\necho \"$trigger\" > result.json",
	})
	done := w.run("--from", "computed").expect("computed:succeeded attached:succeeded resource:succeeded last:succeeded")
	contains(t, string(done.only("last").Result), "f/p/db?table=c")
	db.expect("SELECT string_agg(n::text, ' ') FROM c", "3")
}

func TestBashAndPostgreSQLGetTheirPartition(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, "CREATE TABLE seen (n serial, key text)")
	w := newWorkspace(t, files{
		"millrace.yaml": db.settings(),
		"f/p/note.pg.sql": `
-- pipeline
-- partitioned dynamic
-- database datatable://main
INSERT INTO seen (key) VALUES ({partition}), ('<{partition}>');
DO $$ BEGIN INSERT INTO seen (key) VALUES ('{partition}'); END $$`,
		"f/p/echo.sh": "# pipeline\n# on datatable://main/seen\n# partitioned dynamic\npartition=\"$1\"\necho \"$partition\"",
	})
	w.run("--partition", "it's $$").only("echo").expectResult(t, `"it's $$"`)
	db.expect("SELECT string_agg(key, '|' ORDER BY n) FROM seen", "it's $$|<it's $$>|it's $$")
}

func TestAWarehouseRelationFiresItsFollowers(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, "CREATE SCHEMA raw; CREATE TABLE raw.visits (n int CHECK (n > 0))")
	w := newWorkspace(t, files{
		"millrace.yaml":   fmt.Sprintf("warehouses:\n  dwh: {url: %q}\n", db.url),
		"f/p/load.pg.sql": "-- pipeline\n-- materialize manual dbt://dwh/RAW/\"Visits\"\n-- $1 n (int) = 1\nINSERT INTO raw.visits VALUES ($1)",
		"f/p/after.py":    "# pipeline\n# on dbt://dwh/raw/visits\ndef main(trigger: dict):\n    return [trigger['asset_kind'], trigger['asset_path']]",
	})
	w.run().expect("load:succeeded after:succeeded").only("after").expectResult(t, `["dbt", "dwh/raw/visits"]`)
	w.runFails("--arg", "load:n=0").expect("load:failed after:skipped")
	db.expect("SELECT count(*)::text FROM raw.visits", "1")
}

func TestAScriptInAnotherLanguageIsToldWhichOnesRun(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, files{"f/p/step.go": "// pipeline\npackage inner\n"})
	for _, command := range []string{"check", "run"} {
		w.exits(1, "pipeline", command, "p").says("f/p/step.go:1: Millrace does not run go scripts; it runs DuckDB, PostgreSQL, Python, TypeScript on Bun, and Bash")
	}
}

package test

import (
	"database/sql"
	"fmt"
	"os"
	"testing"

	_ "github.com/duckdb/duckdb-go/v2"
	"github.com/jackc/pgx/v5"

	"github.com/millrace/millrace/internal/engine/extensions"
	"github.com/millrace/millrace/internal/testenv"
)

func TestFetchLoopAndDltExtractorsLoadOnlyWhatIsNew(t *testing.T) {
	t.Parallel()
	api := newSource(t, 25)
	w := newWorkspace(t, files{
		"millrace.yaml": "variables:\n  f/p/api: ${READINGS_API}\n",
		"f/p/by_fetch.ts": `
// pipeline
// on schedule
import { getState, getVariable, setState, writeS3File } from "npm:windmill-client@1";

export async function main() {
  const seen: number = (await getState()) ?? 0;
  const fresh: { id: number }[] = [];
  for (let page = 0, size = 1; size > 0; page++) {
    const readings = await (await fetch((await getVariable("f/p/api")) + "/readings?page=" + page)).json();
    fresh.push(...readings.filter((reading) => reading.id > seen));
    size = readings.length;
  }
  if (fresh.length > 0) {
    await writeS3File({ s3: "in/fetched.jsonl" }, fresh.map((reading) => JSON.stringify(reading)).join("\n"));
    await setState(fresh.at(-1)!.id);
  }
  return fresh.length;
}`,
		"f/p/by_dlt.py": `
# pipeline
# on schedule
import json

import wmill
from dlt.sources.helpers.rest_client import RESTClient

def main():
    seen = wmill.get_state() or 0
    pages = RESTClient(base_url=wmill.get_variable("f/p/api")).paginate("/readings")
    fresh = [reading for page in pages for reading in page if reading["id"] > seen]
    if fresh:
        wmill.write_s3_file(wmill.S3Object(s3="in/paged.jsonl"), "\n".join(map(json.dumps, fresh)).encode())
        wmill.set_state(fresh[-1]["id"])
    return len(fresh)
`,
		"f/p/fetched.sql": table("fetched", "append", "FROM read_json_auto('s3:///in/fetched.jsonl')", "s3:///in/fetched.jsonl"),
		"f/p/paged.sql":   table("paged", "key=id", "FROM read_json_auto('s3:///in/paged.jsonl')", "s3:///in/paged.jsonl"),
	})
	w.env = []string{"READINGS_API=" + api.URL}
	const loaded = "by_fetch:succeeded by_dlt:succeeded fetched:succeeded paged:succeeded"
	w.run().expect(loaded)
	w.run().expect("by_fetch:succeeded by_dlt:succeeded fetched:skipped paged:skipped")
	api.count.Store(32)
	third := w.run().expect(loaded)
	third.only("by_fetch").expectResult(t, "7")
	third.only("by_dlt").expectResult(t, "7")
	w.expectRows("SELECT count(*), sum(id) FROM fetched UNION ALL SELECT count(*), sum(id) FROM paged", "32,528 32,528")
	api.count.Store(24)
	w.run("--full-refresh")
	w.expectRows("SELECT count(*) FROM fetched UNION ALL SELECT count(*) FROM paged", "24 24")
}

func TestScriptsWriteTheLakeThroughTheClients(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, files{
		"f/p/from_python.py": `
# pipeline
import wmill

def main():
    lake = wmill.ducklake()
    lake.query("""CREATE OR REPLACE TABLE tides AS
        SELECT unnest(from_json($rows, '[{"port":"VARCHAR","cm":"BIGINT"}]'), recursive := true)""",
        rows=[{"port": "it's; --", "cm": 410}, {"port": "$var:f/p/x", "cm": 2}]).fetch()
    return lake.query("SELECT port FROM tides WHERE cm < $cm", cm=10).fetch_one_scalar()
`,
		"f/p/from_bun.ts": "// pipeline\nimport * as wmill from 'windmill-client'\nexport async function main() {\n  const lake = wmill.ducklake()\n" +
			"  await lake`CREATE TABLE IF NOT EXISTS winds (knots BIGINT)`.fetch()\n" +
			"  await lake`INSERT INTO winds SELECT unnest(from_json(${[{ knots: 12 }]}, '[{\"knots\":\"BIGINT\"}]'), recursive := true)`.fetch()\n" +
			"  return await lake`SELECT knots FROM winds WHERE knots > ${3}`.fetchOne()\n}",
		"f/p/both.sql": table("both", "", "SELECT sum(cm + knots) AS n FROM ducklake.main.tides, ducklake.main.winds", "tides", "winds"),
	})
	done := w.run().expect("from_python:succeeded from_bun:succeeded both:succeeded")
	done.only("from_python").expectResult(t, `"$var:f/p/x"`)
	done.only("from_bun").expectResult(t, `{"knots": 12}`)
	w.expectRows(`FROM "both"`, "436")
}

func TestDataTablesOnARealPostgres(t *testing.T) {
	t.Parallel()
	url := testenv.Postgres(t)
	db := must(pgx.Connect(t.Context(), url))
	defer db.Close(t.Context())
	must(db.Exec(t.Context(), `CREATE TABLE members (id bigint PRIMARY KEY, name text, joined date, tags text[])`))
	w := newWorkspace(t, files{
		"millrace.yaml": fmt.Sprintf("datatables:\n  main: {url: %q}\n", url),
		"f/p/from_python.py": `
# pipeline
import wmill

def main():
    db = wmill.datatable()
    db.query("INSERT INTO members VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING", 1, "O'Hara", "2026-02-03", ["a", 'b"c']).execute()
    return db.query("SELECT * FROM members WHERE id = $1", 1).fetch_one()
`,
		"f/p/from_bun.ts": "// pipeline\nimport * as wmill from 'windmill-client'\nexport async function main() {\n  const db = wmill.datatable()\n" +
			"  await db`INSERT INTO members (id, name) VALUES (${2}, ${'Zoë'}) ON CONFLICT DO NOTHING`.execute()\n" +
			"  return await db`SELECT name FROM members WHERE id = ANY(${[2, 3]})`.fetch()\n}",
		"f/p/mirror.sql": table("mirror", "key=id", "ATTACH 'datatable://main' AS app;\nSELECT id, name FROM app.members", "datatable://main/members"),
	})
	done := w.run().expect("from_python:succeeded from_bun:succeeded mirror:succeeded")
	done.only("from_python").expectResult(t, `{"id": 1, "name": "O'Hara", "joined": "2026-02-03", "tags": ["a", "b\"c"]}`)
	done.only("from_bun").expectResult(t, `[{"name": "Zoë"}]`)
	must(db.Exec(t.Context(), `UPDATE members SET name = 'Ann' WHERE id = 1`))
	if rows := w.run().only("mirror").Rows; rows.Updated != 1 || rows.Inserted != 0 {
		t.Errorf("the mirror changed %+v", rows)
	}
	w.expectRows("FROM mirror ORDER BY id", "1,Ann 2,Zoë")
}

func TestReferencesAreResolvedOnlyInWhatAuthorsWrote(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, files{
		"f/p/key.variable.yaml":  "value: hunter2-of-the-workspace\nis_secret: true\n",
		"f/p/api.resource.yaml":  "resource_type: api\nvalue: {key: '$var:f/p/key', port: 80}\n",
		"f/p/tick.schedule.yaml": schedule("f/p/a", "0 0 0 1 1 *") + "args: {authored: '$res:f/p/api'}\n",
		"f/p/a.py": `
# pipeline
# on schedule
import wmill

def main(authored: dict, given: str):
    wmill.set_resource("f/p/saved", {"text": given}, "note")
    wmill.set_variable("f/p/made", "hunter2-" + "of-the-script", is_secret=True)
    return [len(authored["key"]), given, wmill.get_resource("f/p/saved"), len(wmill.get_variable("f/p/made"))]
`,
		"f/p/b.py": "# pipeline\n# on $res:f/p/saved\ndef main(trigger: dict):\n    return trigger['producer_path']\n",
	})
	done := w.run("--arg", "a:given=$var:f/p/key")
	done.only("a").expectResult(t, `[24, "$var:f/p/key", {"text": "$var:f/p/key"}, 21]`)
	done.only("b").expectResult(t, `"f/p/a"`)
	w.expectNoPlainText("hunter2-of")
}

func TestNamedStoragesAndComputedPaths(t *testing.T) {
	t.Parallel()
	bucket := testenv.S3(t)
	w := newWorkspace(t, files{
		"millrace.yaml": fmt.Sprintf("storages:\n  default: {path: ./data}\n  cold: %s\n", storageYAML(bucket)),
		"f/p/archive.sql": "-- pipeline\nCOPY (SELECT n, n % 2 AS odd FROM range(6) t(n)) TO 's3://cold/by odd' (FORMAT parquet, PARTITION_BY odd, OVERWRITE_OR_IGNORE);\n" +
			"COPY (SELECT md5(n::TEXT) AS hash FROM range(300000) t(n)) TO 's3:///big.csv'",
		"f/p/odd.sql": table("odd", "", "SELECT sum(n) AS n, any_value(filename) AS file FROM read_parquet('s3://cold/by odd/' || '*/*.parquet', filename = true)\n"+
			"WHERE odd = 1", "s3:///big.csv"),
	})
	w.run().expect("archive:succeeded odd:succeeded")
	w.expectRows("SELECT n, file LIKE 's3://cold/by odd/odd=1/%' FROM odd", "9,true")
	w.expectRows("SELECT count(DISTINCT hash) FROM 's3:///big.csv'", "300000")
	if _, err := os.Stat(w.path("data/big.csv")); err != nil {
		t.Error(err)
	}
}

// stockQuery reads one value through the printed SQL, with the plain driver and none of Millrace's lake code.
func stockQuery(t *testing.T, attach, query string) (value string) {
	t.Helper()
	db := stockLake(t, attach)
	defer db.Close()
	noError(t, db.QueryRow(query).Scan(&value))
	return value
}

func stockLake(t *testing.T, attach string) *sql.DB {
	t.Helper()
	paths := must(extensions.FromEnvironment(nil).Ensure(t.Context(), extensions.DuckLake, extensions.SQLite, extensions.Postgres, extensions.HTTPFS))
	db := must(sql.Open("duckdb", "?autoinstall_known_extensions=false&allow_unsigned_extensions=true&threads=1"))
	db.SetMaxOpenConns(1)
	for _, path := range paths {
		must(db.Exec("LOAD '" + path + "'"))
	}
	if _, err := db.Exec(attach); err != nil {
		t.Fatalf("%v\n%s", err, attach)
	}
	return db
}

func TestAStockDuckDBReadsTheLake(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, files{"f/p/t.sql": table("sales.t", "key=id", "SELECT n AS id FROM range(4) r(n)")})
	w.run()
	if got := stockQuery(t, w.ok("ducklake", "attach"), "SELECT sum(id)::TEXT FROM sales.t"); got != "6" {
		t.Errorf("the sum is %s", got)
	}
}

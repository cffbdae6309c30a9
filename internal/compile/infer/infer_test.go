package infer_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/millrace/millrace/internal/compile/infer"
	"github.com/millrace/millrace/internal/sql/resolve"
	"github.com/millrace/millrace/internal/testenv"
	"github.com/millrace/millrace/pkg/assets"
)

// summary lists reads and writes as r:uri and w:uri, with the main lake's prefix dropped, and ? for an opaque read.
func summary(facts infer.Facts) string {
	var parts []string
	for _, use := range facts.Uses {
		if letter := map[infer.Access]string{infer.Read: "r:", infer.Write: "w:"}[use.Access]; letter != "" {
			parts = append(parts, letter+strings.TrimPrefix(use.Asset.String(), "ducklake://main/"))
		}
	}
	if facts.ReadsUnknown {
		parts = append(parts, "?")
	}
	for _, problem := range facts.Problems {
		parts = append(parts, "!"+string(problem.Severity))
	}
	slices.Sort(parts)
	return strings.Join(slices.Compact(parts), " ")
}

func checkSummaries(t *testing.T, read func(string) infer.Facts, prelude string, tests [][2]string) {
	t.Helper()
	for _, test := range tests {
		if got := summary(read(prelude + test[0])); got != test[1] {
			t.Errorf("%s\n got: %s\nwant: %s", test[0], got, test[1])
		}
	}
}

func TestDuckDBNames(t *testing.T) {
	checkSummaries(t, duckDB, "", [][2]string{
		{`FROM ducklake.main.A, DuckLake.cold.stg."b c"`, "r:a r:ducklake://cold/stg.b c"},
		{"ATTACH 'ducklake' AS L; FROM l.a JOIN l.main.b USING (id) JOIN l.s.c ON true", "r:a r:b r:s.c"},
		{"ATTACH 'ducklake://x' AS ducklake; FROM ducklake.main.a", "r:ducklake://x/a"},
		{"ATTACH 'datatable' AS pg; FROM pg.public.a", "r:datatable://main/a"},
		{"ATTACH '$res:f/a/db' AS db (TYPE postgres); FROM db.t", "r:$res:f/a/db?table=t"},
		{"ATTACH 'ducklake' AS l; USE l.s; FROM a, main.b; USE memory; FROM c", "? r:b r:s.a"},
		{"ATTACH 'ducklake' AS l; DETACH l; FROM l.a", "?"},
		{"ATTACH 'local.db' AS l; FROM l.a", "?"},
		{"ATTACH 'ducklake'; SELECT 1", "!error"},
		{"CREATE TABLE a AS FROM range(3); FROM a", ""},
		{"FROM trigger_events", ""},
		{"USE ducklake.main; INSERT INTO a FROM trigger_events", "w:a"},
		{"FROM ducklake.main.trigger_events", "r:trigger_events"},
		{"FROM read_csv(['s3:///a.csv', 's3://cold/*.csv'], delim = ';'), 's3:///b.json'", "r:s3:///a.csv r:s3:///b.json r:s3://cold/*.csv"},
		{"FROM read_csv('s3:///in/' || {partition} || '.csv')", "r:s3:///in/{partition}.csv"},
		{"-- $day (text)\nFROM read_csv('s3:///in/' || $day)", "?"},
		{"SELECT $undeclared", "!warning"},
		{"FROM read_json_auto('http://127.0.0.1/a.json')", "?"},
		{"FROM read_csv('s3://a.csv')", "!error"},
		{"SELECT 's3://label/only' -- FROM ducklake.main.a", ""},
	})
}

func TestDuckDBStatements(t *testing.T) {
	checkSummaries(t, duckDB, "ATTACH 'ducklake://main' AS dl; USE dl;", [][2]string{
		{"WITH a AS (FROM a), b AS (FROM a, c) SELECT * FROM b UNION ALL SELECT * FROM d", "r:a r:c r:d"},
		{"WITH RECURSIVE n(i) AS (SELECT 1 UNION SELECT i + 1 FROM n) FROM n", ""},
		{"FROM (WITH a AS (SELECT 1) FROM a), a", "r:a"},
		{"SELECT (SELECT max(x) FROM a), y FROM b WHERE z IN (FROM c) ORDER BY y, z", "r:a r:b r:c"},
		{"SELECT extract(year FROM ts), trim(FROM s), x IS DISTINCT FROM y, t.from FROM a t GROUP BY x, y", "r:a"},
		{"SELECT now()::TIMESTAMP WITH TIME ZONE FROM (a JOIN b ON a.x = b.x), LATERAL (FROM c), unnest(l) u(v)", "r:a r:b r:c"},
		{"FROM a SELECT x, y", "r:a"},
		{"FROM x: a AT (VERSION => 3), (VALUES (1), (2)) v(n)", "r:a"},
		{"PIVOT a ON k USING sum(v), count(v)", "r:a"},
		{"FROM a PIVOT (sum(v) FOR k IN (1, 2))", "r:a"},
		{"CREATE OR REPLACE TABLE a AS SELECT * FROM b", "r:b w:a"},
		{"CREATE TABLE IF NOT EXISTS s.a (id INT, name TEXT)", "w:s.a"},
		{"CREATE TEMP TABLE a AS FROM a; INSERT INTO a FROM b; CREATE VIEW v AS TABLE a", "r:a r:b w:v"},
		{"INSERT OR REPLACE INTO a (x, y) SELECT x, y FROM b ON CONFLICT DO UPDATE SET x = 1, y = 2", "r:b w:a"},
		{"WITH n AS (FROM b) INSERT INTO a BY NAME FROM n", "r:b w:a"},
		{"UPDATE a SET x = 1, y = 2 FROM b, c WHERE true", "r:b r:c w:a"},
		{"DELETE FROM a USING b, c WHERE x IN (FROM d)", "r:b r:c r:d w:a"},
		{"MERGE INTO a USING (FROM b) s USING (id) WHEN MATCHED THEN UPDATE SET x = 1, y = 2 WHEN NOT MATCHED THEN INSERT", "r:b w:a"},
		{"DROP TABLE IF EXISTS a; TRUNCATE b; ALTER TABLE c RENAME TO d; DROP SCHEMA e", "w:a w:b w:c w:d"},
		{"COPY (FROM a) TO 's3:///a.parquet'; COPY b (x) FROM 's3:///b.csv'", "r:a r:s3:///b.csv w:b w:s3:///a.parquet"},
		{"COPY a TO 's3:///p/' (FORMAT parquet, PARTITION_BY (day)); COPY a TO 's3://cold/q' (PER_THREAD_OUTPUT)", "r:a w:s3:///p/** w:s3://cold/q/**"},
		{"FROM information_schema.tables", "?"},
	})
}

func readPostgreSQL(source string) infer.Facts { return infer.PostgreSQL("", source) }

func TestPostgreSQL(t *testing.T) {
	const body = "-- $2 cap (int)\n-- $1 day\nWITH gone AS (DELETE FROM a RETURNING *) INSERT INTO s.b SELECT * FROM gone, c FOR UPDATE"
	checkSummaries(t, readPostgreSQL, "", [][2]string{
		{"-- database datatable://crm\n" + body, "r:datatable://crm/c w:datatable://crm/a w:datatable://crm/s.b"},
		{body, "?"},
		{"-- database f/a/db\nDO $$ BEGIN IF true THEN DELETE FROM a; ELSE TRUNCATE b; END IF; PERFORM 1 FOR UPDATE; END $$", "w:$res:f/a/db?table=a w:$res:f/a/db?table=b"},
	})
	if diff := cmp.Diff([]infer.Param{{Name: "day"}, {Name: "cap", Type: "int"}, {Name: "database"}}, readPostgreSQL(body).Params); diff != "" {
		t.Error(diff)
	}
}

func TestPython(t *testing.T) {
	checkSummaries(t, infer.Python, "import wmill\n", [][2]string{
		{`wmill.write_s3_file("s3:///a", wmill.load_s3_file({"s3": "b", "storage": "cold"}))`, "r:s3://cold/b w:s3:///a"},
		{`wmill.write_s3_file(file_content=b"", s3object=wmill.S3Object(s3="a" "b", storage=None))`, "w:s3:///ab"},
		{"from wmill import write_s3_file as put, S3Object\nput(S3Object(s3='a'), b'')", "w:s3:///a"},
		{"import wmill as w\nROOT = 's3:///in'\ndef main():\n  w.write_s3_file(f'{ROOT}/' + 'a', b'')", "w:s3:///in/a"},
		{"key = 's3:///a'\ndef main(key):\n  wmill.write_s3_file(key, b'')", ""},
		{"key = 's3:///a'\nkey += 'b'\nwmill.load_s3_file(key)", "?"},
		{"for n in range(3):\n  wmill.write_s3_file(f's3:///{n}', b'')", ""},
		{"a = b + a\nb = a\nwmill.load_s3_file(a)", "?"},
		{`wmill.write_s3_file("s3:///a", b"", "f/own/bucket")`, ""},
		{`wmill.write_s3_file("a.csv", b"")`, "!warning"},
		{`other.write_s3_file("s3:///a") # wmill.write_s3_file("s3:///b")`, ""},
		{"def main():\n  lake = wmill.ducklake()\n  lake.query('''INSERT INTO a\n FROM b''', x=1).fetch()", "r:b w:a"},
		{`wmill.ducklake("cold").query("DELETE FROM \"A\" -- x\nUSING dl.b").execute()`, "r:ducklake://cold/b w:ducklake://cold/a"},
		{"def f():\n  db = wmill.ducklake()\ndef g():\n  db = wmill.datatable('crm:s')\n  db.query('UPDATE a SET x = $1', 1)", "w:datatable://crm/s.a"},
		{"def main(t):\n  wmill.ducklake().query(f'INSERT INTO a FROM raw_{t}')", "? w:a"},
		{"def main(name):\n  wmill.ducklake(name).query('DROP TABLE a')", ""},
		{`wmill.set_resource(path="f/a/b", value=1)`, "w:$res:f/a/b"},
		{"type Pair[T] = tuple[T, T]\nmatch x:\n  case [1, *_]: print(f'{d['k']!r:>{w}}')", ""},
		{"def main(:\n  pass", "!warning"},
	})
}

func TestTypeScript(t *testing.T) {
	checkSummaries(t, infer.TypeScript, "import * as wmill from 'windmill-client'\n", [][2]string{
		{"await wmill.writeS3File('s3:///a', await wmill.loadS3File({ 's3': `b`, storage: 'cold' }))", "r:s3://cold/b w:s3:///a"},
		{"import { writeS3File as put } from 'windmill-client'\nconst s3 = 'a'\nawait put({ s3 } as S3Object, '')", "w:s3:///a"},
		{"let key = 's3:///a'\nkey = other()\nawait wmill.loadS3File(key)", "?"},
		{"for (const n of [1]) await wmill.writeS3File(`s3:///${n}`, '')", ""},
		{"const sql = wmill.ducklake()\nawait sql`INSERT INTO a SELECT ${x}, '${y}' FROM b`.fetch()", "r:b w:a"},
		{"const sql = wmill.ducklake()\nconst rows = await sql<Row>`FROM b`.fetch()", "r:b"},
		{"await wmill.ducklake('main:s')`DELETE FROM a`.execute()", "w:s.a"},
		{"const sql = wmill.ducklake()\nawait sql`INSERT INTO t_${sql.raw(n)} FROM b`.fetch()", "r:b"},
		{"const db = wmill.datatable()\nawait db.query('INSERT INTO a VALUES ($1)', 1).fetch()", "w:datatable://main/a"},
		{"await wmill.setResource({}, 'f/a/b')", "w:$res:f/a/b"},
		{"const c = { a: 1 } satisfies C; using r = open(); html`FROM a`", ""},
		{"export function main( {", "!warning"},
	})
}

func TestParams(t *testing.T) {
	want := []infer.Param{{Name: "file", Type: "wmill.S3Object", Object: true}, {Name: "day"}, {Name: "cap", Type: "int"}}
	for source, read := range map[string]func(string) infer.Facts{
		"def other(x): pass\n@wrap\nasync def main(file: wmill.S3Object, day='x', *, cap: int = 3, **rest): pass": infer.Python,
		"export async function main(\n file: wmill.S3Object, // the upload\n day = f(1, 2), cap?: int) {}":        infer.TypeScript,
		"export const main = async (file: wmill.S3Object, day, cap: int = 3) => 1":                                infer.TypeScript,
		"function run(file: wmill.S3Object, day, cap: int) {}\nexport { run as main }":                            infer.TypeScript,
	} {
		facts := read(source)
		if diff := cmp.Diff(want, facts.Params); diff != "" || !facts.HasMain {
			t.Errorf("%s: HasMain is %v\n%s", source, facts.HasMain, diff)
		}
	}
	if infer.TypeScript("function main() {}").HasMain || infer.Python("class A:\n  def main(self): pass").HasMain {
		t.Error("found a main that cannot be called")
	}
}

func TestEmbeddedSQLHasTheScriptsLine(t *testing.T) {
	facts := infer.Python("import wmill\nwmill.ducklake().query('''\nSELECT '\\n'\nFROM a''')")
	if i := slices.IndexFunc(facts.Uses, func(use infer.Use) bool { return use.Access == infer.Read }); facts.Uses[i].Line != 4 {
		t.Errorf("got %+v, want the read on line 4", facts.Uses)
	}
}

func TestPackages(t *testing.T) {
	var got []string
	for _, imported := range infer.Python(`from __future__ import annotations
import os.path, yaml as y
from dlt.sources.helpers import requests
from google.cloud import bigquery, pubsub_v1
from azure.storage.blob import BlobClient
import rich # pin: rich==13.0
def main():
    from PIL import Image`).Imports {
		got = append(got, infer.PyPIPackages(imported)...)
	}
	for _, imported := range infer.TypeScript(`import fs from "fs/promises"; import "node:os"; import { $ } from "bun"; import "bun:sqlite"
import type { T } from "types-only"; import a from "npm:a@1"; import b from "@s/b@^2/deep"; export * from "c/d"; import "./e"; import "/f/g/h"
const i = require("i"), j = await import("j")`).Imports {
		if name, version, ok := infer.NPMPackage(imported.Module); ok {
			got = append(got, name+"@"+version)
		}
	}
	want := strings.Fields("pyyaml dlt google-cloud-bigquery google-cloud-pubsub azure-storage-blob rich==13.0 Pillow a@1 @s/b@^2 c@ i@ j@")
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestCheckSyntax(t *testing.T) {
	marker := filepath.Join(t.TempDir(), "ran.csv")
	tests := []struct {
		source string
		lines  []int
	}{
		{"ATTACH 'ducklake' AS dl; FROM ducklake.main.s.t WHERE d = {partition} AND x = $x // 2; PIVOT t ON k", nil},
		{"COPY (SELECT 1) TO '" + marker + "'; SELECT no_such_function() FROM nowhere", nil},
		{"-- pipeline\nSELECT 1;\n\nSELEC 2;\nINSERT INTO t\nVALUES (1,,2)", []int{4, 6}},
		{"SELECT '" + strings.Repeat("é", 30) + "',\n1 2 FROM\nt\nWHERE\ntrue", []int{2}},
		{"SELECT (1,\n2\n-- the end\n", []int{2}},
		{"SELECT 1\nFROM t\nWHERE\nWHERE x", []int{4}},
	}
	var sources []string
	for _, test := range tests {
		sources = append(sources, test.source)
	}
	problems := testenv.Must(infer.CheckSyntax(sources))
	for i, test := range tests {
		var lines []int
		for _, problem := range problems[i] {
			lines = append(lines, problem.Line)
		}
		if !slices.Equal(lines, test.lines) {
			t.Errorf("%s: got %v, want errors on lines %v", test.source, problems[i], test.lines)
		}
	}
	if _, err := os.Stat(marker); err == nil {
		t.Error("checking a script ran it")
	}
}

func TestBrokenScriptsYieldOnlyCanonicalAssets(t *testing.T) {
	word := rapid.SampledFrom(append(strings.Fields(`SELECT FROM JOIN WITH AS ( ) [ ] , ; . : a dl ducklake.main.t USE COPY TO CREATE TABLE DROP
		INSERT INTO MERGE USING SET ATTACH 'ducklake' read_csv 's3:///a' {partition} wmill.ducklake() .query( wmill.writeS3File( wmill.load_s3_file(
		import def export function main = { } " f" ${ +`), "`", "\n"))
	rapid.Check(t, func(t *rapid.T) {
		source := strings.Join(rapid.SliceOfN(word, 0, 14).Draw(t, "words"), " ")
		for _, use := range slices.Concat(duckDB(source).Uses, infer.Python(source).Uses, infer.TypeScript(source).Uses) {
			if parsed, err := assets.Parse(use.Asset.String()); err != nil || parsed != use.Asset {
				t.Fatalf("%s is read back as %s, %v", use.Asset, parsed, err)
			}
		}
	})
}

func duckDB(source string) infer.Facts { return infer.DuckDB(source, resolve.Scope{}) }

package infer_test

import (
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/compile/infer"
	"github.com/millrace/millrace/internal/testenv/seed"
)

func TestMain(m *testing.M) {
	seed.Fix()
	m.Run()
}

func fuzzFacts(f *testing.F, read func(string) infer.Facts, seeds ...string) {
	for _, seed := range seeds {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, source string) {
		facts := read(source)
		for _, p := range facts.Problems {
			if p.Line < 1 || p.Message == "" || p.Fix == "" {
				t.Fatalf("%+v", p)
			}
		}
		for _, use := range facts.Uses {
			if use.Line < 1 || use.Asset.Kind == "" {
				t.Fatalf("%+v", use)
			}
		}
	})
}

func FuzzDuckDB(f *testing.F) {
	fuzzFacts(f, duckDB,
		"ATTACH 'ducklake://main' AS dl; USE dl.s; SET VARIABLE v = 's3:///a'; WITH c AS (FROM t) MERGE INTO u USING c ON true; DETACH dl",
		"COPY (FROM read_csv(['s3:///a', 's3:///' || {partition}]) JOIN (a, b)) TO 's3:///b' (PARTITION_BY x); COPY t FROM ('s3:///c')",
		"CREATE OR REPLACE TEMP TABLE t AS SELECT extract(a FROM b), $x FROM ducklake.main.t; ALTER TABLE a RENAME TO b; DROP TABLE a, b; INSERT OR REPLACE INTO t TABLE u")
}

func FuzzPostgreSQL(f *testing.F) {
	fuzzFacts(f, readPostgreSQL, "-- database datatable://main:s\n-- $1 a (int) = 2\nSET search_path = a, b; DO $$ BEGIN DELETE FROM t USING u; TRUNCATE v; END $$")
}

func FuzzPython(f *testing.F) {
	fuzzFacts(f, infer.Python, `import wmill, a.b as c  # pin: a==1
from wmill import load_s3_file as load, S3Object
key = f"s3:///{partition}" + r'\n' "\x41"
def main(file: S3Object, n=1, **rest):
    global key
    wmill.write_s3_file({"s3": key}, load(S3Object(s3="a")))
    wmill.ducklake("main").query("FROM t")`)
}

func FuzzTypeScript(f *testing.F) {
	fuzzFacts(f, infer.TypeScript, "import * as wmill from 'windmill-client'\nimport { loadS3File as load } from './x'\nconst sql = wmill.ducklake('main'), key = `s3:///${partition}` + 'a'\n"+
		"export async function main(file: S3Object, {a}, ...r) { await load({s3: key} as any); sql`FROM ${sql.raw('t')} WHERE ${a}`; await import('z') }\nexport { main as preprocessor }")
}

func FuzzBash(f *testing.F) {
	fuzzFacts(f, infer.Bash, "a=\"$1\"\nb=\"${3:-x}\" # c\r\n")
}

func FuzzExportLine(f *testing.F) {
	f.Add("-- database f/p/db\n-- s3 prefix=/a/ storage=b format=csv\r\nSELECT 1")
	f.Fuzz(func(t *testing.T, source string) {
		export, fault := infer.ParseExport(source)
		if fault != nil && (fault.Line < 1 || fault.Fix == "") || export != nil && !strings.Contains(strings.Split(source, "\n")[export.Line-1], "s3") {
			t.Fatalf("%+v, %+v", export, fault)
		}
	})
}

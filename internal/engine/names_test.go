package engine_test

import (
	"strconv"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/sql/resolve"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/assets"
)

// withNamedTables makes lake tables whose one row holds the table's own name.
func withNamedTables(t *testing.T) *fixture {
	t.Parallel()
	f := setUp(t)
	for _, name := range []string{"t", "u", "raw.t"} {
		f.run(managed(name, assets.Replace, "SELECT '"+name+"' AS name"))
	}
	return f
}

func TestTheResolverNamesTheTableThatARunReads(t *testing.T) {
	f := withNamedTables(t)
	const attach, local = "ATTACH 'ducklake' AS dl; ", " AS SELECT 'local' AS name; "
	for _, text := range []string{
		"FROM DuckLake.MAIN.T",
		"ATTACH 'ducklake://Main' AS dl; FROM dl.raw.t",
		"ATTACH 'ducklake://main:raw' AS dl; FROM dl.t",
		"ATTACH 'ducklake://main:raw' AS dl; USE dl; FROM dl.t",
		"ATTACH 'ducklake://main:raw' AS dl; ATTACH IF NOT EXISTS 'ducklake' AS dl; USE dl; FROM t",
		"USE ducklake.main.raw; FROM ducklake.main.t",
		"USE ducklake.main.raw; " + attach + "FROM dl.t",
		attach + "USE dl.raw; FROM ducklake.main.t",
		attach + "ATTACH 'ducklake' AS b; USE dl.raw; FROM b.t",
		attach + "USE dl; USE raw; FROM t",
		attach + "SET search_path = 'dl.raw'; FROM t",
		attach + "SET schema 'dl'; FROM t",
		attach + "CREATE TABLE t" + local + "USE dl; FROM t",
		attach + "CREATE TABLE t" + local + "USE dl; RESET search_path; FROM t",
		attach + "USE dl; CREATE TABLE memory.t" + local + "FROM memory.t",
		attach + "USE dl; CREATE TEMP TABLE t" + local + "FROM main.t",
		attach + "USE dl; CREATE TEMP TABLE t" + local + "FROM dl.t",
		attach + "USE dl; CREATE TEMP TABLE t" + local + "DROP TABLE t; FROM t",
		attach + "USE dl; CREATE TEMP TABLE x" + local + "ALTER TABLE x RENAME TO t; FROM t",
	} {
		statements, err := sqltext.Split(text)
		f.check(err)
		names, want := resolve.Scope{Lakes: []string{"main"}}.New(statements), "local"
		for _, statement := range statements {
			for _, ref := range names.Follow(statement) {
				if asset, _ := ref.Table.Asset(); statement.IsQuery() {
					want = strings.TrimPrefix(asset.Path, "main/")
				}
			}
		}
		f.scalar(text, strconv.Quote(want))
	}
}

func TestASubstituteIsReadInItsTablesPlace(t *testing.T) {
	f := withNamedTables(t)
	substituted := func(request engine.Request) engine.Request {
		request.Collect, request.UseLake = "last_statement_first_row_scalar", "main"
		request.Prelude = []sqltext.Snippet{{Line: 1, SQL: "CREATE TEMP MACRO from_macro() AS TABLE FROM ducklake.main.t"}}
		request.Substitutes = map[assets.Asset]string{
			table("t"):       "SELECT name || '*' AS name -- reads the real one\nFROM ducklake.main.t;",
			table("missing"): "FROM ducklake.main.u",
			table("wrong"):   "DELETE FROM ducklake.main.u",
		}
		return request
	}
	for want, texts := range map[string][]string{
		`"t*"`: {
			"FROM t", "TABLE t", "SELECT t.name FROM ducklake.main.t JOIN u ON true", "SELECT ducklake.main.t.name FROM ducklake.main.t",
			"SELECT x.name FROM main.t x", "SELECT x.name FROM t AS x", "SELECT x.name FROM x: t", "ATTACH 'ducklake' AS dl; SELECT (FROM dl.t WHERE true)",
			"SELECT min FROM (SUMMARIZE t)", "COPY t TO 'a.csv'; FROM read_csv('a.csv', header = true)", "CREATE TEMP VIEW v AS FROM t; FROM v", "FROM from_macro()",
		},
		`"u"`:     {"FROM missing", "WITH t AS (FROM u) FROM t", "CREATE TEMP TABLE t AS FROM u; FROM t"},
		`"raw.t"`: {"FROM raw.t"},
		`"t"`:     {"CREATE VIEW kept AS FROM main.t; FROM kept"},
	} {
		for _, text := range texts {
			f.gives(substituted(script(text)), want)
		}
	}
	f.fails(substituted(script("FROM t\nWHERE nope")), "step.sql:2: Binder Error")
	f.fails(substituted(script("\nFROM wrong")), "step.sql:2:", "not one query")
	f.fails(substituted(script("FROM t AT (VERSION => 1)")), "no earlier versions")
	f.run(substituted(managed("copy", assets.Replace, "FROM _wm_target.t")))
	f.run(substituted(script("INSERT INTO t FROM t")))
	f.scalar("SELECT [(FROM ducklake.main.copy), string_agg(name ORDER BY name)] FROM ducklake.main.t", `["t*","t,t*"]`)
}

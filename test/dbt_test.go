package test

import (
	"fmt"
	"strings"
	"testing"
)

func TestADbtProjectRunsAfterTheNodeThatWritesItsSource(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, "CREATE SCHEMA raw; CREATE TABLE raw.visits (n int)")
	w := newWorkspace(t, files{
		"millrace.yaml":                        fmt.Sprintf("warehouses:\n  dwh: {url: %q}\n", db.url),
		"f/p/load.pg.sql":                      "-- pipeline\n-- materialize manual dbt://dwh/raw/visits\n-- $1 n (int)\nINSERT INTO raw.visits VALUES ($1)",
		"f/p/marts__dbt/dbt_project.yml":       "# Tag your models below.\nname: marts\nprofile: anything\n",
		"f/p/marts__dbt/wm_dbt.yaml":           "# tag heavy\nprofile: {schema: mart}\nvars: {factor: 10}\n",
		"f/p/marts__dbt/models/staged.sql":     "{{ config(materialized='ephemeral') }} select n from {{ source('site', 'hits') }}",
		"f/p/marts__dbt/models/total.sql":      "{{ config(materialized='table', alias='visit_total') }} select sum(n) * {{ var('factor') }} as n from {{ ref('staged') }}",
		"f/p/marts__dbt/target/compiled/x.sql": "not a model",
		"f/p/marts__dbt/models/sources.yml": `
version: 2
sources:
  - name: site
    schema: RAW
    quoting: {schema: false}
    tables: [{name: hits, identifier: visits, columns: [{name: n, data_tests: [not_null]}]}]`,
	})
	graph := strings.Join(strings.Fields(w.ok("pipeline", "show", "p", "--json")), "")
	contains(t, graph, `"assets":[{"kind":"dbt","path":"dwh/mart/visit_total"},{"kind":"dbt","path":"dwh/raw/visits"}]`, `"tag":"heavy"`)

	built := w.run("--arg", "load:n=4").expect("load:succeeded marts:succeeded").only("marts")
	contains(t, built.Reason, "dbt://dwh/raw/visits changed")
	contains(t, string(built.Result), `"model.marts.total"`)
	db.expect("SELECT n::text FROM mart.visit_total", "40")
	contains(t, w.runFails().only("marts").Error, "f/p/marts__dbt/models/sources.yml", "source_not_null_site_hits_n failed")

	w.write(files{"f/p/after.py": "# pipeline\n# on dbt://dwh/mart/visit_total\ndef main(): pass"})
	w.exits(1, "pipeline", "check").says("f/p/after.py:2", "made only by the dbt project f/p/marts")
	w.write(files{"f/p/marts__dbt/models/total.sql": "select * from {{ ref('nowhere') }}", "f/p/marts__dbt/wm_dbt.yaml": "# materialize manual dbt://dwh/a/b\nthreads: 1"})
	w.exits(1, "pipeline", "check").says("f/p/marts__dbt/models/total.sql:1", "nowhere", "wm_dbt.yaml:1: a dbt project cannot materialize")
}

func TestADbtDescriptorTakesTheRunsArgumentsAndIgnoresNoKeySilently(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, "SELECT 1")
	const descriptor = "f/p/marts__dbt/wm_dbt.yaml"
	w := newWorkspace(t, files{
		"millrace.yaml":                  fmt.Sprintf("warehouses:\n  main: {url: %q}\n", db.url),
		"f/p/marts__dbt/dbt_project.yml": "name: marts\nprofile: anything\n",
		"f/p/marts__dbt/selectors.yml":   "selectors: [{name: nightly, definition: {method: fqn, value: days}}]",
		descriptor: `
engine: dbt-core-1x
selector: nightly
test_behavior: after_all
env: {FOLDER: "in/{{ day }}"}
vars:
  run_date: "{{ day }}"
  strict: "{{ exact }}"
  note: "<{{note}}> for {{ target.name }}"
  nested: {days: ["from {{ day }}"]}`,
		"f/p/marts__dbt/models/days.sql": `select concat_ws('|', '{{ var("run_date") }}', '{{ "strict" if var("strict") else "lax" }}', '{{ var("note") }}',
			'{{ var("nested").days[0] }}', '{{ env_var("FOLDER") }}') as line`,
		"f/p/marts__dbt/models/days.yml":     "version: 2\nmodels: [{name: days, columns: [{name: line, data_tests: [not_null]}]}]",
		"f/p/marts__dbt/models/unwanted.sql": "select 1 as n",
	})
	contains(t, w.runFails("--arg", "marts:exact=false", "--arg", "marts:note=x").only("marts").Error, descriptor, "needs the argument day")
	built := w.run("--arg", "marts:day=2026-03-01", "--arg", "marts:exact=false", "--arg", "marts:note=a {{ 6 * 7 }}").only("marts")
	db.expect("SELECT line FROM days", "2026-03-01|lax|<a {{ 6 * 7 }}> for millrace|from 2026-03-01|in/2026-03-01")
	db.expect("SELECT (to_regclass('unwanted') IS NULL)::text", "true")
	contains(t, string(built.Result), `"model.marts.days"`, `"test.marts.not_null_days_line`)

	w.write(files{descriptor: `engine: fusion
profile: {profiles_yml: mine.yml, schema: "{{ tenant }}"}
retry_failed_nodes: {attempts: 2}
selector: nightly
select: [{tag: daily}, days]
test_behavior: never
vars: {run_date: "{{ day | upper }}", nested: {days: [1]}}
env: {FOLDER: in}`})
	w.exits(1, "pipeline", "check").says("ignores engine", "ignores profile.profiles_yml", "profile.schema cannot come from an argument", "ignores retry_failed_nodes",
		"wm_dbt.yaml:4: dbt ignores select and exclude", "each entry of select", `test_behavior is "never"`, "wm_dbt.yaml:7: run_date computes from day")
}

func TestArgumentsChooseWhatDbtBuilds(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, "SELECT 1")
	const descriptor, built = "f/p/marts__dbt/wm_dbt.yaml", "SELECT string_agg(viewname, ' ' ORDER BY viewname) FROM pg_views WHERE schemaname = 'public'"
	w := newWorkspace(t, files{
		"millrace.yaml":                  fmt.Sprintf("warehouses:\n  main: {url: %q}\n", db.url),
		"f/p/marts__dbt/dbt_project.yml": "name: marts\nprofile: anything\n",
		"f/p/marts__dbt/selectors.yml":   "selectors: [{name: only_c, definition: {method: fqn, value: c}}]",
		"f/p/marts__dbt/models/a.sql":    "{{ config(tags=['monday']) }} select 1 as n",
		"f/p/marts__dbt/models/b.sql":    "{{ config(tags=['monday']) }} select 1 as n",
		"f/p/marts__dbt/models/c.sql":    "select 1 as n",
		descriptor:                       `{select: "tag:{{ day }}", exclude: ["{{ skip }}"]}`,
	})
	w.run("--arg", "marts:day=monday", "--arg", "marts:skip=b")
	db.expect(built, "a")
	w.write(files{descriptor: `selector: "only_{{ model_name }}"`})
	w.run("--arg", "marts:model_name=c")
	db.expect(built, "a c")
}

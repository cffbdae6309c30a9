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

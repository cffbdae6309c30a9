package lineage

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/testenv"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
	"github.com/millrace/millrace/pkg/lake"
)

func TestEachKindOfAssetHasANamespaceAndAName(t *testing.T) {
	d := describer{settings: &settings.Settings{
		Storages:   map[string]settings.Storage{"default": {Path: "/data"}, "cold": {Bucket: "old", Prefix: "raw"}},
		DataTables: map[string]settings.Database{"main": {URL: "postgres://db.example/app"}},
	}}
	for uri, want := range map[string][2]string{
		"ducklake://main/t":        {"ducklake://main", "main.t"},
		"datatable://main/t":       {"postgres://db.example:5432", "app.public.t"},
		"s3:///in/a.csv":           {"file", "/data/in/a.csv"},
		"s3://cold/a.csv":          {"s3://old", "raw/a.csv"},
		"$res:f/shop/db?table=t":   {"res", "f/shop/db?table=t"},
		"volume://cache":           {"volume", "cache"},
		"dbt://warehouse/public/t": {"dbt", "warehouse/public/t"},
	} {
		asset := testenv.Must(assets.Parse(uri))
		if got := d.dataset(asset); got["namespace"] != want[0] || got["name"] != want[1] {
			t.Errorf("%s is %v, want %q", uri, got, want)
		}
	}
}

func TestDeferredTestsAreAssertionsAboutTheirOwnTable(t *testing.T) {
	orders, customers := assets.NewTable(assets.Lake, "main", "main", "orders"), assets.NewTable(assets.Lake, "main", "main", "customers")
	d := describer{settings: &settings.Settings{}, Deployment: &deploy.Deployment{Scripts: map[string]*deploy.Script{
		"f/p/orders":       {Annotations: assets.Annotations{Materialize: &assets.Materialize{Target: orders}}},
		"f/p/orders:tests": {TestsOf: "f/p/orders", Reads: []assets.Asset{customers, orders}},
	}}}
	result := testenv.Must(json.Marshal([]written{{Tests: []lake.TestOutcome{{Test: "relationships", Violating: 1}}}}))
	inputs, _ := d.event(jobs.Run{Script: "f/p/orders:tests", Status: jobs.StatusFailed, Result: result})["inputs"].([]object)
	if len(inputs) != 2 || inputs[0]["inputFacets"] != nil || !strings.Contains(string(testenv.Must(json.Marshal(inputs[1]))), `{"assertion":"relationships","success":false}`) {
		t.Errorf("got %v", inputs)
	}
}

func TestEachMirroredTableHasItsOwnSchemaAndRows(t *testing.T) {
	m := &assets.Materialize{Target: testenv.Must(assets.Parse("ducklake://main/raw.{table}")), Strategy: assets.Merge}
	d := describer{settings: &settings.Settings{}, Deployment: &deploy.Deployment{Scripts: map[string]*deploy.Script{
		"f/p/raw": {Language: deploy.DuckDB, Annotations: assets.Annotations{Materialize: m}},
	}}}
	outputs, _ := d.event(jobs.Run{Script: "f/p/raw", Status: jobs.StatusSucceeded, Rows: jobs.Rows{Inserted: 3, Updated: 2}, Result: []byte(`[
		{"materialized": "ducklake://main/raw.orders", "written": {"inserted": 1, "updated": 2}, "output_schema": [{"name": "total"}]},
		{"materialized": "ducklake://main/raw.lines", "written": {"inserted": 2}, "output_schema": [{"name": "item"}]}]`)})["outputs"].([]object)
	if len(outputs) != 2 {
		t.Fatalf("got %v", outputs)
	}
	for i, parts := range [][]string{{`"raw.lines"`, `"item"`, `"rowCount":2`}, {`"raw.orders"`, `"total"`, `"rowCount":3`}} {
		for _, part := range parts {
			if got := string(testenv.Must(json.Marshal(outputs[i]))); !strings.Contains(got, part) {
				t.Errorf("%s lacks %s", got, part)
			}
		}
	}
}

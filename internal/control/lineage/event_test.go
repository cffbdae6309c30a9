package lineage

import (
	"testing"

	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/testenv"
	"github.com/millrace/millrace/pkg/assets"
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

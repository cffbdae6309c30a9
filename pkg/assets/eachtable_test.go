package assets_test

import (
	"testing"

	"github.com/millrace/millrace/pkg/assets"
)

func TestSourceNamesStayTextInATarget(t *testing.T) {
	for _, c := range []struct{ target, schema, table, wantSchema, wantTable string }{
		{"raw.{table}", "public", "Orders", "raw", "orders"},
		{"{schema}.{table}", "Sales", "orders", "sales", "orders"},
		{"{schema}__{table}_v1", "sales", "orders", "main", "sales__orders_v1"},
		{"{table}", "public", `a.b/"c`, "main", `a.b/"c`},
		{"{schema}.{table}", "{table}", "{schema}", "{table}", "{schema}"},
	} {
		target := assets.Asset{Kind: assets.Lake, Path: "main/" + c.target}
		if _, schema, table := target.ForTable(c.schema, c.table).Table(); schema != c.wantSchema || table != c.wantTable || !target.IsForEachTable() {
			t.Errorf("%s gives %q.%q the table %q.%q", c.target, c.schema, c.table, schema, table)
		}
	}
}

func TestWhichTablesATargetMayName(t *testing.T) {
	lake := func(path string) assets.Asset { return assets.Asset{Kind: assets.Lake, Path: path} }
	for _, c := range []struct {
		target, other string
		want          bool
	}{
		{"main/raw.{table}", "main/raw.orders", true},
		{"main/raw.{table}", `main/raw."a.b"`, true},
		{"main/raw.{table}", "main/orders", false},
		{"main/raw.{table}", "other/raw.orders", false},
		{"main/{table}", "main/raw.orders", false},
		{"main/{table}", "main", false},
		{"main/{schema}.{table}", "main/orders", true},
		{"main/{schema}_{table}", "main/a_b_c", true},
		{"main/{schema}_{table}", "main/_b", false},
		{"main/{schema}_{table}", "main/a_", false},
		{"main/x{table}x", "main/xx", false},
		{"main/raw.{table}", "main/raw.crm_{table}", true},
		{"main/raw.{table}_v1", "main/raw.crm_{table}", true},
		{"main/raw.shop_{table}", "main/raw.crm_{table}", false},
		{"main/raw.{table}_a", "main/raw.{table}_b", false},
		{"main/{schema}.{table}", "main/raw.{table}", true},
		{"main/raw.orders", "main/raw.orders", false},
	} {
		target, other := lake(c.target), lake(c.other)
		if target.MayName(other) != c.want || target != other && target.Matches(other) {
			t.Errorf("%s and %s: want %v, and no match", c.target, c.other, c.want)
		}
	}
}

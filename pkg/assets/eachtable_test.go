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

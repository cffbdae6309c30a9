package columns_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/compile/columns"
	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/testenv"
	"github.com/millrace/millrace/pkg/assets"
)

func table(name string) assets.Asset { return assets.NewTable(assets.Lake, "main", "", name) }

// analyse makes each script the node that materializes the table of its name. The text follows the name on the materialize line.
func analyse(t *testing.T, scripts map[string]string) columns.Analysis {
	t.Helper()
	s := testenv.Must(settings.Load(t.TempDir(), ""))
	files := map[string][]byte{"f/p/lib.sql": []byte("-- macros\nCREATE MACRO cents(x) AS x * 100;")}
	for name, text := range scripts {
		if !strings.HasPrefix(text, "-- pipeline") {
			text = "-- pipeline\n-- materialize ducklake://main/" + name + " " + text
		}
		files["f/p/"+name+".sql"] = []byte(text)
	}
	d := deploy.Compile(files, s)
	if len(d.Errors()) > 0 {
		t.Fatal(d.Errors())
	}
	analysis, err := columns.Analyse(t.Context(), d, columns.Schemas{
		table("sales"): {{Name: "id", Type: "BIGINT"}, {Name: "shop", Type: "BIGINT"}, {Name: "amount", Type: "DOUBLE"}, {Name: "tags", Type: "VARCHAR[]"}},
		table("shops"): {{Name: "shop", Type: "BIGINT"}, {Name: "the city", Type: "VARCHAR"}},
	}, nil, nil)
	testenv.Check(t, err)
	return analysis
}

func TestLineage(t *testing.T) {
	const sales, shops = " ducklake.main.sales ", " ducklake.main.shops "
	cases := map[string]string{
		"SELECT id, cents(amount) AS c, c + shop AS later, 1 AS one FROM" + sales:                                  "id<sales.id c<sales.amount later<sales.amount,sales.shop",
		"WITH a(k, v) AS (SELECT id, amount FROM" + sales + "), b AS (FROM a) SELECT * FROM (FROM b) x":            "k<sales.id v<sales.amount",
		"SELECT * EXCLUDE (tags) REPLACE (amount + id AS amount) RENAME (id AS n) FROM" + sales:                    "n<sales.id shop<sales.shop amount<sales.amount,sales.id",
		"SELECT * EXCLUDE (tags, amount, id) FROM" + sales + "JOIN" + shops + "USING (shop)":                       "shop<sales.shop,shops.shop the city<shops.the city",
		"SELECT s.*, (SELECT sum(amount) FROM" + sales + "x WHERE x.shop = s.shop) AS total FROM" + shops + "s":    "shop<shops.shop the city<shops.the city total<sales.amount",
		"SELECT id FROM" + sales + "UNION ALL SELECT shop FROM" + shops:                                            "id<sales.id,shops.shop",
		"SELECT tag, list_transform(tags, lambda id: id || shop) AS l FROM" + sales + ", unnest(tags) u(tag)":      "tag<sales.tags l<sales.shop,sales.tags",
		"WITH RECURSIVE r AS (SELECT id FROM" + sales + "UNION SELECT shop FROM r," + shops + ") FROM r":           "id<sales.id,shops.shop",
		"ATTACH 'ducklake' AS dl; USE dl; CREATE TEMP VIEW v AS SELECT COLUMNS('^a') FROM sales; SELECT * FROM v":  "amount<sales.amount",
		"SELECT ducklake.id FROM _wm_target.sales AS ducklake":                                                     "id<sales.id",
		"ATTACH 'ducklake://MAIN' AS dl; SET search_path = 'dl'; SELECT id FROM sales":                             "id<sales.id",
		"SELECT upper(name) AS name FROM read_csv('s3:///in/a.csv')":                                               "name<in/a.csv.name",
		"-- column b <- ducklake://main/shops.shop\nSELECT id AS a, id AS b FROM" + sales:                          "a<sales.id b<shops.shop",
		"SELECT sum(amount) OVER (PARTITION BY shop) AS w, CASE WHEN id > 1 THEN 'x' END AS c FROM" + sales:        "c<sales.id w<sales.amount,sales.shop",
		"-- pipeline\nCREATE OR REPLACE TABLE ducklake.main.own AS SELECT \"the city\" AS city FROM" + shops + ";": "city<shops.the city",
	}
	scripts, names := map[string]string{}, map[string]string{}
	for query := range cases {
		names[query] = fmt.Sprint("t", len(names))
		if scripts[names[query]] = "\n" + query; strings.HasPrefix(query, "-- pipeline") {
			scripts[names[query]] = query
		}
	}
	analysis := analyse(t, scripts)
	if len(analysis.Problems) > 0 {
		t.Error(analysis.Problems)
	}
	for query, want := range cases {
		var got []string
		for _, lineage := range analysis.Lineage["f/p/"+names[query]] {
			var from []string
			for _, c := range lineage.From {
				_, name, _ := strings.Cut(c.Asset.Path, "/")
				from = append(from, name+"."+c.Name)
			}
			got = append(got, lineage.Name+"<"+strings.Join(slices.Sorted(slices.Values(from)), ","))
		}
		if !slices.Equal(slices.Sorted(slices.Values(strings.Fields(strings.Join(got, " ")))), slices.Sorted(slices.Values(strings.Fields(want)))) {
			t.Errorf("%s\n got %s\nwant %s", query, got, want)
		}
	}
}

func TestBindingFindsWrongNames(t *testing.T) {
	const sales = " ducklake.main.sales"
	for _, c := range []struct{ script, want string }{
		{"\nSELECT id,\n  amuont\nFROM" + sales, `x.sql:4: Binder Error: Referenced column "amuont" not found in FROM clause` + "\n  fix: did you mean \"amount\"?"},
		{"\nSELECT price FROM _wm_target.sales", `"price" not found`},
		{"\nSELECT s.price FROM" + sales + " s", `does not have a column named "price"`},
		{"\nSELECT shop FROM ducklake.main.narrow", `"shop" not found`},
		{"\nSELECT label FROM ducklake.main.loaded", `"label" not found`},
		{"\nSELECT shop, sum(amount) AS n FROM" + sales, "must appear in the GROUP BY"},
		{"\nSELECT centz(amount) AS n FROM" + sales, "centz does not exist"},
		{"key=idd\nFROM" + sales, `x.sql:2: the query has no column "idd"`},
		{"\n-- data_test not_null price\nFROM" + sales, `x.sql:3: ducklake://main/x has no column "price"`},
		{"\n-- measure m = sum(price) where id > 0\nFROM" + sales, `x.sql:3: warning: m: Binder Error: Referenced column "price"`},
		{"\n-- measure m = abs(amount)\nFROM" + sales, "warning: the measure m is not an aggregate"},
		{"\n-- dimension d = sum(amount)\nFROM" + sales, "warning: the dimension d is an aggregate"},
		{"-- pipeline\nATTACH 'ducklake' AS dl;\nINSERT INTO dl.shops SELECT shop, town FROM dl.sales;", `x.sql:3: Binder Error: Referenced column "town"`},
		{"key=id history\nSELECT id AS valid_from, id FROM" + sales, `x.sql:2: the query has a column "valid_from"`},
		{"-- pipeline\nCOPY (\nSELECT town FROM" + sales + ") TO 's3:///a.csv' (HEADER)", `x.sql:3: Binder Error: Referenced column "town"`},

		{"\nSELECT \"7\" AS seventh FROM ducklake.main.wide", ""},
		{"\nWITH w AS (PIVOT" + sales + " ON shop USING sum(amount)) SELECT \"7\" AS seventh FROM w", ""},
		{"\n-- partitioned daily\n-- $least (double) = 1\nSELECT rowid, snapshot_id FROM" + sales + " WHERE amount > $least AND wm_partition(now()) = {partition}", ""},
		{"\nSELECT _wm_partition AS day, id FROM ducklake.main.narrow", ""},
		{"\nSELECT name + 1 AS n FROM ducklake.main.loaded", ""},
		{"\nSELECT anything FROM read_csv('s3:///a.csv'), ducklake.main.unknown", ""},
		{"\nLOAD spatial; SELECT st_point(id, id) AS p FROM" + sales, ""},
		{"\nCREATE TEMP TABLE big AS FROM range(1000000000000); SELECT range FROM big", ""},
		{"\nPIVOT" + sales + " ON shop USING sum(amount)", ""},
	} {
		problems := analyse(t, map[string]string{
			"x": c.script, "narrow": "\n-- partitioned daily\nSELECT id FROM" + sales, "loaded": "\nSELECT name FROM read_csv('s3:///a.csv')",
			"wide": "\nPIVOT" + sales + " ON shop USING sum(amount)",
		}).Problems
		if c.want == "" && len(problems) > 0 || c.want != "" && (len(problems) != 1 || !strings.Contains(problems[0].String(), c.want)) {
			t.Errorf("%s\n got %v\nwant %s", c.script, problems, c.want)
		}
	}
}

package test

import (
	"os"
	"strings"
	"testing"
)

func TestMacrosMetricsLineageAndDocs(t *testing.T) {
	t.Parallel()
	const library = `
-- macros
CREATE MACRO rate() AS 100;
CREATE MACRO cents(amount) AS (amount * rate())::INT;
CREATE MACRO kept() AS TABLE FROM ducklake.main.sales WHERE NOT refund;`
	w := newWorkspace(t, files{
		"f/shared/money.sql": library,
		"f/p/sales.sql": `
-- pipeline
-- materialize ducklake://main/sales
-- measure revenue = sum(cents(amount)) where not refund
-- measure größe = count(*)
-- dimension town = "the town"
-- dimension month = strftime(day, '%Y-%m')
SELECT * FROM read_csv('s3:///sales.csv')`,
		"f/p/paid.sql": `
-- pipeline
-- materialize ducklake://main/paid
ATTACH 'ducklake://main' AS dl;
CREATE TEMP MACRO rate() AS 10;
SELECT sum(cents(amount))::INT AS n FROM kept()`,
		"f/p/towns.sql": `
-- pipeline
-- use f/shared/money
-- materialize ducklake://main/towns
WITH all_sales AS (SELECT * FROM ducklake.main.sales)
SELECT "the town" AS town, sum(amount) AS total FROM all_sales GROUP BY 1`,
	})
	w.store(files{"sales.csv": "day,the town,amount,refund\n2026-01-01,L'Aquila,1.5,false\n2026-01-02,L'Aquila,2,true\n2026-02-01,St. 東; --,4,false\n"})
	w.run().expect("sales:succeeded paid:succeeded towns:succeeded")
	w.expectRows("SELECT n, cents(2) FROM paid", "55,200")

	contains(t, w.ok("metrics", "list"), "ducklake://main/sales", "revenue", "sum(cents(amount)) where not refund")
	measure := func(status int, flags ...string) *process {
		return w.exits(status, append([]string{"metrics", "query", "sales", "--measure", "revenue"}, flags...)...)
	}
	for want, flags := range map[string][]string{
		`[{"month":"2026-01","revenue":150,"größe":2},{"month":"2026-02","revenue":400,"größe":1}]`: {"--measure", "größe", "--by", "month"},
		`[{"revenue":150}]`: {"--where", "town = 'L''Aquila'", "--where", "extract(month FROM day) = 1 -- January"},
		`[{"revenue":400}]`: {"--where", `"the town" = 'St. 東; --'`},
	} {
		if got := strings.Join(strings.Fields(measure(0, append(flags, "--json")...).stdout.String()), ""); got != want {
			t.Errorf("%q\n got %s\nwant %s", flags, got, want)
		}
	}
	measure(2, "--by", "week").says(`no dimension "week"`, "town, month")
	measure(2, "--where", "true); DROP TABLE sales; SELECT (1").says("is not one condition")
	w.exits(2, "metrics", "query", "main/towns", "--measure", "n").says("has no measures")

	contains(t, strings.Join(strings.Fields(w.ok("pipeline", "show", "p", "--json")), ""),
		`{"column":"total","inputs":[{"from_kind":"ducklake","from_path":"main/sales","from_column":"amount"}]}`, `"lib_path":"f/shared/money"`)
	w.exits(2, "pipeline", "show", "absent").says("there is no pipeline in f/absent")
	docs := w.ok("pipeline", "docs", "p")
	contains(t, docs, "| `town` | `VARCHAR` | `ducklake://main/sales.the town` |", "| `refund` | `BOOLEAN` | `s3:///sales.csv.refund` |", "FILTER (WHERE not refund)")
	if saved := must(os.ReadFile(w.path("f/p/PIPELINE.md"))); strings.TrimSpace(string(saved)) != docs {
		t.Errorf("the file holds %s", saved)
	}

	w.write(files{"f/shared/money.sql": strings.Replace(library, "NOT refund", "NOT refunded", 1)})
	contains(t, w.runFails().only("paid").Error, "refunded")
	w.write(files{"f/shared/money.sql": strings.Replace(library, "NOT refund", "true", 1)})
	w.run()
	w.expectRows("FROM paid", "75")
}

func TestCheckAndDeployFindAMisspeltOrRemovedColumn(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, files{
		"f/p/raw.sql":   valueNode("raw", "*, {'a': [id]} AS nested FROM read_csv('s3:///raw.csv')"),
		"f/p/clean.sql": valueNode("clean", "id, amount, nested.a[1] + 1 AS next FROM ducklake.main.raw"),
		"f/p/total.sql": valueNode("total", "sum(amount) AS n FROM ducklake.main.clean"),
	})
	w.ok("pipeline", "check")
	if _, err := os.Stat(w.path(".millrace")); err == nil {
		t.Fatal("a check made the workspace's data folder")
	}
	w.store(files{"raw.csv": "id,amount\n1,2\n"})
	w.run()
	contains(t, w.ok("pipeline", "check"), "0 errors, 0 warnings")
	w.write(files{"f/p/clean.sql": valueNode("clean", "id,\n amuont FROM ducklake.main.raw")})
	w.exits(1, "pipeline", "check").says("f/p/clean.sql:4", `"amuont" not found`, `did you mean "amount"`)
	w.write(files{"f/p/clean.sql": valueNode("clean", "id FROM ducklake.main.raw")})
	w.exits(1, "pipeline", "check", "p").says("f/p/total.sql:3", `"amount" not found`)
	w.exits(1, "deploy").says("f/p/total.sql:3", "nothing was deployed")
	w.ok("deploy", "--force")
	w.write(files{"f/p/clean.sql": valueNode("clean", "id FROM ducklake.main.raw", "use f/p/gone")})
	w.startRun().expectExit(1).says("f/p/clean.sql:3", "there is no macro library f/p/gone")
}

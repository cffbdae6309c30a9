package deploy_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/catalog/provenance"
	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/pkg/assets"
)

func eachTable(target string, lines ...string) string {
	return "-- pipeline\n-- materialize ducklake://main/" + target + "\n-- " + strings.Join(append(lines, "on postgres"), "\n-- ") + "\nFROM trigger_events"
}

func withDatabase(texts files) files {
	texts["f/p/db.resource.yaml"] = "resource_type: postgresql\nvalue: {host: localhost, dbname: shop}"
	texts["f/p/x.postgres_trigger.yaml"] = "script_path: f/p/x\npostgres_resource_path: f/p/db\npublication_name: a\nreplication_slot_name: a\ntables: [public.*]"
	return texts
}

func TestRulesOfATargetWithTable(t *testing.T) {
	for _, test := range []struct {
		source, other string
		line          int
		// want is in the first error, and empty if there must be no problem.
		want string
	}{
		{source: eachTable("raw.{table}", "data_test not_null id")},
		{source: eachTable("{schema}.{table} history")},
		{source: eachTable("raw.{Schema}_{TABLE} append")},
		{source: eachTable("raw.{table}", "data_test f/p/a"), other: "FROM ducklake.main.raw.orders WHERE total < 0"},
		{source: eachTable("raw.{table}"), other: "-- pipeline\n-- on ducklake://main/raw.ord*\nSELECT 1"},

		{source: eachTable("raw.{table} key=id"), line: 2, want: "its own key"},
		{source: eachTable("raw.{table} history track=a"), line: 2, want: "remove track="},
		{source: eachTable("raw.{table} order_by=a"), line: 2, want: "remove order_by="},
		{source: eachTable("raw.{table} append quarantine=5"), line: 2, want: "no row can be set aside"},
		{source: strings.Replace(eachTable("raw.{table}"), "materialize", "materialize manual", 1), line: 2, want: "cannot be manual"},
		{source: eachTable("raw.{tabel}"), line: 2, want: `did you mean "{table}"`},
		{source: eachTable("{schema}.orders"), line: 2, want: "needs {table}"},
		{source: strings.Replace(eachTable("{table}"), "//main", "//{schema}", 1), line: 2, want: "the lake's name"},
		{source: eachTable("raw.{table} append", "partitioned daily"), line: 3, want: "cannot be partitioned"},
		{source: eachTable("raw.{table}", "on webhook"), line: 3, want: "only a CDC trigger"},
		{source: eachTable("raw.{table}", "on s3:///a.csv"), line: 3, want: "only a CDC trigger"},
		{source: eachTable("raw.{table}", "measure n = count(*)"), line: 3, want: "belongs to one table"},
		{source: eachTable("raw.{table}") + " LIMIT 1", line: 4, want: "has a LIMIT"},
		{source: strings.Replace(eachTable("raw.{table} append"), "FROM trigger_events", "SELECT 1", 1), line: 2, want: "does not read them"},
		{source: eachTable("raw.{table}"), other: eachTable("raw.crm_{table}"), line: 2, want: "may name the same table"},
		{source: eachTable("raw.{table}", "data_test relationships id -> ducklake://main/a.id"), other: table("a", "raw.orders"), line: 3, want: "cannot run in their write"},
		{source: eachTable("raw.{table}"), other: "-- pipeline\n-- materialize ducklake://main/b.{table}\nFROM trigger_events", line: 2, want: "has no CDC trigger"},
		{source: eachTable("raw.{table}"), other: "-- pipeline\n-- on ducklake://main/raw.{table}\nSELECT 1", line: 2, want: "only in a materialize line"},
	} {
		d := compile(t, withDatabase(files{"f/p/x.sql": test.source, "f/p/a.sql": test.other}))
		switch errs := d.Errors(); {
		case test.want == "" && len(d.Problems) == 0:
		case test.want == "" || len(errs) == 0 || errs[0].Line != test.line || !strings.Contains(errs[0].Message, test.want) || errs[0].Fix == "":
			t.Errorf("%q and %q: got %v", test.source, test.other, d.Problems)
		}
	}
}

func TestATargetWithTableWritesWhatOthersNameAndNoOtherWrites(t *testing.T) {
	d := compile(t, withDatabase(files{
		"f/p/x.sql": eachTable("{table} history"), "f/p/sums.sql": table("sums", "orders_current"), "f/p/top.sql": table("top", "sums"), "f/p/far.sql": table("far", "crm.leads"),
	}))
	x, lake := d.Scripts["f/p/x"], func(name string) assets.Asset { return assets.NewTable(assets.Lake, "main", "", name) }
	if graph := d.Graph(); fmt.Sprint(graph.Parents("f/p/sums"), graph.Parents("f/p/top"), graph.Parents("f/p/far")) != "[f/p/x] [f/p/sums] []" {
		t.Errorf("the script writes %v", x.Writes)
	}
	if taken := d.TakenNames(x); len(taken) != 3 || taken[lake("sums")] != "f/p/sums" {
		t.Errorf("the taken names are %v", taken)
	}

	made := func(script, source string) provenance.LastWrite {
		return provenance.LastWrite{Recorded: true, Stored: provenance.Stored{Record: provenance.Record{
			Script: script, Source: source, Mirror: source != "", Shape: provenance.Shape{Strategy: assets.History, Keys: []string{"id"}},
		}}}
	}
	written := deploy.LastWrites{lake("orders"): made("f/p/renamed", "public.orders"), lake("released"): made("", "public.released"), lake("old"): made("f/p/gone", "")}
	if got := d.WithTables(d.MadeTables(written)).Scripts["f/p/x"].Writes; !slices.Equal(got, []assets.Asset{lake("orders"), lake("orders_current")}) {
		t.Errorf("with the lake's tables, it writes %v", got)
	}
	if c := d.ConflictOf(x, written); c != nil {
		t.Errorf("the script has the conflict %v", c.Problem)
	}
	edited := compile(t, withDatabase(files{"f/p/x.sql": eachTable("{table}")}))
	if c := edited.ConflictOf(edited.Scripts["f/p/x"], written); c == nil || !strings.Contains(c.Problem.Message, "main/orders keeps history") {
		t.Errorf("without history, the conflict is %+v", c)
	}
}

package assets_test

import (
	"encoding/json"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
)

func mustParse(t *testing.T, uri string) assets.Asset {
	t.Helper()
	asset, err := assets.Parse(uri)
	if err != nil {
		t.Fatal(err)
	}
	return asset
}

func TestParseIsCanonical(t *testing.T) {
	for uri, want := range map[string]string{
		"s3:///in/A.csv":              "s3:///in/A.csv",
		"s3://default/a":              "s3:///a",
		"s3://_default_/a":            "s3:///a",
		"s3://cold/a":                 "s3://cold/a",
		"ducklake://main/MAIN.Trips":  "ducklake://main/trips",
		`ducklake://main/Stg."Trips"`: "ducklake://main/stg.trips",
		`ducklake://main/"a.b"`:       `ducklake://main/"a.b"`,
		"ducklake://":                 "ducklake://main",
		"datatable://crm/public.t":    "datatable://crm/t",
		"datatable://crm/main.t":      "datatable://crm/main.t",
		"res://f/ops/db":              "$res:f/ops/db",
		`dbt://Wh/Mart/"Trips"`:       "dbt://Wh/mart/trips",
	} {
		if got := mustParse(t, uri).String(); got != want {
			t.Errorf("Parse(%s) = %s, want %s", uri, got, want)
		}
	}
}

func TestParseRefuses(t *testing.T) {
	for uri, want := range map[string]string{
		"main/trips":            "must start with",
		"s3://a.csv":            "s3:///a.csv",
		"s3:///":                "no key",
		"ducklake:///trips":     "slash too many",
		"ducklake://main/a/b":   "<schema>.<table>",
		"ducklake://main/a.b.c": "<schema>.<table>",
		"dbt://wh/trips":        "three parts",
		"$res:":                 "no name",
	} {
		if _, err := assets.Parse(uri); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Parse(%s) = %v, want an error with %q", uri, err, want)
		}
	}
}

func TestAnyNameRoundTrips(t *testing.T) {
	name := rapid.StringOfN(rapid.SampledFrom([]rune(`ab./" *é`)), 1, 6, -1)
	rapid.Check(t, func(t *rapid.T) {
		schema, table := name.Draw(t, "schema"), name.Draw(t, "table")
		lake, object := assets.NewTable(assets.Lake, "main", schema, table), assets.NewObject("", table)
		if _, gotSchema, gotTable := lake.Table(); gotSchema != schema || gotTable != table {
			t.Fatalf("%s has the parts %q and %q", lake, gotSchema, gotTable)
		}
		if storage, key := object.Object(); storage != "default" || key != table {
			t.Fatalf("%s has the parts %q and %q", object, storage, key)
		}
		for _, asset := range []assets.Asset{lake, object} {
			if parsed, err := assets.Parse(asset.String()); err != nil || parsed != asset {
				t.Fatalf("%s was parsed as %s, %v", asset, parsed, err)
			}
			encoded, _ := json.Marshal(map[assets.Asset]bool{asset: true})
			var decoded map[assets.Asset]bool
			if err := json.Unmarshal(encoded, &decoded); err != nil || !decoded[asset] {
				t.Fatalf("%s was decoded as %v, %v", encoded, decoded, err)
			}
		}
	})
}

func TestMatches(t *testing.T) {
	for _, test := range []struct {
		pattern, concrete string
		want              bool
	}{
		{"s3:///in/*.csv", "s3:///in/a.csv", true},
		{"s3:///in/*.csv", "s3:///in/x/a.csv", false},
		{"s3:///in/**/*.csv", "s3:///in/x/y/a.csv", true},
		{"s3:///in/*.csv", "s3://cold/in/a.csv", false},
		{"s3:///in/{partition}.csv", "s3:///in/2027-01-02.csv", true},
		{"s3:///in/{a,b}*", "s3:///in/a", false},
		{"s3:///in/[1.csv", "s3:///in/[1.csv", true},
		{"ducklake://main/raw_*", "ducklake://main/Raw_Trips", true},
		{"ducklake://main/raw_*", "datatable://main/raw_trips", false},
		{"$res:f/a/db?table=t", "$res:f/a/dbxtable=t", false},
	} {
		if got := mustParse(t, test.pattern).Matches(mustParse(t, test.concrete)); got != test.want {
			t.Errorf("%s matches %s: got %v", test.pattern, test.concrete, got)
		}
	}
}

func TestProblemString(t *testing.T) {
	problem := diagnostic.Diagnostic{Code: diagnostic.InvalidDefinition, File: "f/a/b.sql", Line: 3, Severity: diagnostic.Warning, Message: "cause", Fix: "cure"}
	if got, want := problem.String(), "f/a/b.sql:3: warning: cause\n  fix: cure"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

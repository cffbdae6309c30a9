package deploy_test

import (
	"fmt"
	"strings"
	"testing"
)

func TestRulesOfMacrosMetricsAndWiring(t *testing.T) {
	const library = "-- macros\n"
	for source, want := range map[string]string{
		library + "SET threads = 1":                                            "x.sql:1: the library defines no macro",
		library + "CREATE MACRO Taken() AS 1":                                  "x.sql:2: the macro taken is already defined at f/p/lib.sql:2",
		library + "CREATE MACRO upper(x) AS x":                                 "x.sql:2: upper is a function of DuckDB",
		library + "CREATE MACRO a() AS b();\nCREATE MACRO b() AS 1":            "x.sql:2: a calls b, which is defined below it",
		library + "CREATE MACRO back() AS taken()":                             "x.sql:2: back calls itself through taken",
		library + "ATTACH 'ducklake://main' AS dl; CREATE MACRO a() AS 1":      "x.sql:2: a macro library cannot attach",
		library + "CREATE MACRO a() AS 1;\nSELECT 1":                           "x.sql:3: SELECT is not allowed in a macro library",
		library + "-- materialize ducklake://main/x\nCREATE MACRO a() AS 1":    "x.sql:2: ",
		table("x", "", "use f/p/lbi"):                                          "x.sql:3: warning: there is no macro library f/p/lbi",
		table("x", "", "measure m = sum(a), sum(b)"):                           "x.sql:3: m is not one expression",
		table("x", "", "measure m = sum(a)); DROP TABLE t; SELECT (1"):         "x.sql:3: m is not one expression",
		table("x", "", "measure m = sum(a) / sum(b) where paid"):               "x.sql:3: m has a where, so it must be a single aggregate call",
		table("x", "", "dimension d = a b c"):                                  "x.sql:3: d: SQL error",
		table("x", "", "measure m = amount"):                                   "x.sql:3: warning: the measure m is not an aggregate",
		table("x", "", "trigger all"):                                          "x.sql:3: warning: trigger all has no effect",
		table("x", "", "debounce 5s"):                                          "x.sql:3: warning: debounce has no effect",
		table("x", "", "partitioned dynamic", "freshness 1h", "on s3:///a.gz"): "x.sql:4: warning: this script cannot be run again",
	} {
		d := compile(t, files{"f/p/x.sql": source, "f/p/lib.sql": library + "CREATE MACRO taken() AS back()"})
		if got := fmt.Sprint(d.Problems); !strings.Contains(got, want) || !strings.Contains(got, "fix: ") {
			t.Errorf("%s\n got %s\nwant %s", source, got, want)
		}
	}
}

func TestAScriptFollowsItsMacros(t *testing.T) {
	compiled := func(body string) files {
		return files{
			"f/p/lib.sql": "-- macros\nCREATE MACRO unused() AS TABLE FROM ducklake.main.other;\nCREATE MACRO paid() AS TABLE FROM ducklake.main.orders " + body,
			"f/p/x.sql":   "-- pipeline\n-- use f/p/lib\nFROM paid()", "f/p/y.sql": table("y", ""),
		}
	}
	before, after := compile(t, compiled("")), compile(t, compiled("WHERE paid"))
	if got := names(before.Scripts["f/p/x"].Triggers); !strings.Contains(got, "orders") || strings.Contains(got, "other") {
		t.Errorf("the script is triggered by %s", got)
	}
	if before.Scripts["f/p/x"].Hash == after.Scripts["f/p/x"].Hash || before.Scripts["f/p/y"].Hash != after.Scripts["f/p/y"].Hash {
		t.Error("an edit of a macro must change the scripts that call it, and no other")
	}
}

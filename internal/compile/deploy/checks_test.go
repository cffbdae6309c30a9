package deploy_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/config/settings"
)

func TestRulesOfWrites(t *testing.T) {
	const custom, daily = "data_test f/p/check", "partitioned daily"
	for _, test := range []struct {
		source, check string
		line          int
		// want is in the only problem, and empty if there must be none.
		want    string
		warning bool
	}{
		{source: table("x key=a,b history track=c deletes=close order_by=d on_schema_change=add", "", "data_test unique a,b", "data_test min_rows 1 severity=warn")},
		{source: table("x_{partition}", "", daily) + " WHERE wm_partition(now()) = {partition} AND now() > DATE {partition}"},
		{source: table("x", "", daily, custom), check: "FROM _wm_target.x WHERE wm_partition(ts) = {partition};"},
		{source: table("x", "", custom), check: "FROM ducklake.main.x"},
		{source: "-- pipeline\n-- materialize manual ducklake://main/x\nCREATE TABLE ducklake.main.x (n INT)"},

		{source: table("x quarantine=0.5%", "", daily)},
		{source: table("x quarantine=0", ""), line: 2, want: "a number of rows"},
		{source: table("x quarantine=101%", ""), line: 2, want: "a number of rows"},
		{source: table("x quarantine=NaN%", ""), line: 2, want: "a number of rows"},
		{source: table("x quarantine=5", ""), check: table("X_Quarantine", ""), line: 2, want: "which f/p/check materializes"},
		{source: table("x history", ""), line: 2, want: "history needs key="},
		{source: table("x key=a history", "", daily), line: 2, want: "cannot be partitioned"},
		{source: table("x on_schema_change=follow", ""), line: 2, want: "follow"},
		{source: "-- pipeline\n-- materialize manual ducklake://main/x\n-- data_test unique a\nSELECT 1", line: 3, want: "needs a managed table"},
		{source: table("x_{partition}", ""), line: 2, want: "the target has {partition}"},
		{source: table("x", "") + "\nWHERE day = {partition}", line: 4, want: "{partition} has no value"},
		{source: table("x", "") + ",\n's3:///in/{partition}.csv'", line: 4, want: "{partition} has no value"},
		{source: table("x", "") + "\nWHERE wm_partition(ts) = 'a'", line: 4, want: "only in a partitioned script"},
		{source: table("x", "", "partitioned dynamic") + "\nWHERE wm_partition(ts) = 'a'", line: 5, want: "dynamic partitions"},
		{source: "-- pipeline\n-- materialize ducklake://main/x\nATTACH 'ducklake' AS _wm_target; SELECT 1", line: 3, want: "already stands for"},
		{source: table("x", "", "data_test relationships a -> ducklake://main/t*.id"), line: 3, want: "not one table"},
		{source: table("x", "", "data_test f/p/absent"), line: 3, want: "no test script"},
		{source: table("x", "", custom), check: "SELECT 1", line: 3, want: "does not read the table under test"},
		{source: table("x", "", custom), check: "FROM _wm_target.x;\nDELETE FROM _wm_target.x", line: 3, want: "f/p/check.sql:2 cannot run: a test script holds one query"},
		{source: table("x", "", custom), check: "FROM _wm_target.x WHERE a = {partition}", line: 3, want: "{partition} has no value"},
		{source: table("x", "", "data_test f/p/other"), line: 3, want: "only a DuckDB script can be a test"},

		{source: table("x", "") + "\nWHERE note = '{partition}'", line: 4, want: "stays as it is", warning: true},
		{source: table("x", "", "partitioned monthly") + "\nWHERE ts = TIMESTAMP {partition}", line: 5, want: "is not a TIMESTAMP", warning: true},
		{source: table("x key=a history on_schema_change=sync", ""), line: 2, want: "no effect on a history table", warning: true},
		{source: table("x on_schema_change=fail", ""), line: 2, want: "has no effect", warning: true},
	} {
		problems := compile(t, files{"f/p/x.sql": test.source, "f/p/check.sql": test.check, "f/p/other.py": "def main(): pass"}).Problems
		if test.want == "" && len(problems) == 0 {
			continue
		}
		if len(problems) != 1 || test.want == "" {
			t.Errorf("%q: got %v", test.source, problems)
		} else if p := problems[0]; p.File != "f/p/x.sql" || p.Line != test.line || !strings.Contains(p.Message, test.want) || p.Fix == "" || p.IsError() == test.warning {
			t.Errorf("%q: got %v", test.source, p)
		}
	}
}

func TestEditingATestChangesTheScriptThatItTests(t *testing.T) {
	hash := func(check string) string {
		return compile(t, files{"f/p/x.sql": table("x", "", "data_test f/p/check"), "f/p/check.sql": check}).Scripts["f/p/x"].Hash
	}
	if hash("FROM _wm_target.x WHERE n < 0") == hash("FROM _wm_target.x WHERE n < 1") {
		t.Error("the hash is the same")
	}
}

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

func withWarehouse(s *settings.Settings) { s.Warehouses = map[string]settings.Database{"dwh": {}} }

func TestRulesOfRelationsVolumesAndLanguages(t *testing.T) {
	const relation = "dbt://dwh/raw/visits"
	for _, c := range []struct{ file, lines, place, cause string }{
		{"x.sh", "# materialize " + relation, "x.sh:2", "the line must say manual"},
		{"x.sh", "# materialize manual dbt://dwh/visits", "x.sh:2", "must have three parts"},
		{"x.sh", "# on dbt://dwh//visits", "x.sh:2", "must have three parts"},
		{"x.sh", "# materialize manual dbt://dwx/raw/visits", "x.sh:2", `warehouse not configured: "dwx"`},
		{"x.sh", "# on dbt://other/raw/visits", "x.sh:2", "warehouse not configured"},
		{"x.sh", "# materialize manual " + relation + "\n# data_test unique id", "x.sh:3", "data_test"},
		{"x.sh", "# materialize manual ducklake://main/t", "x.sh:2", "only a DuckDB script"},
		{"x.sh", "# volume: data /data", "x.sh:2", "inside the run's folder"},
		{"x.sh", "# volume: data ./", "x.sh:2", "inside the run's folder"},
		{"x.sh", "# volume: outer a\n# volume:ro inner a/b", "x.sh:3", "overlaps a on line 2"},
		{"x.pg.sql", "-- volume: data d\nSELECT 1", "x.pg.sql:2", "cannot mount a volume"},
		{"x.pg.sql", "-- database datatable://crm\nSELECT 1", "x.pg.sql:2", "data table not configured"},
		{"x.pg.sql", "-- s3 format=xml\nSELECT 1", "x.pg.sql:2", "not a format"},
		{"x.pg.sql", "-- s3 storage=cold\nSELECT 1", "x.pg.sql:2", "storage not configured"},
		{"x.my.sql", "SELECT 1", "x.my.sql:1", "does not run mysql scripts"},
	} {
		header := "# pipeline\n"
		if strings.HasSuffix(c.file, ".sql") {
			header = "-- pipeline\n"
		}
		found := compile(t, files{"f/p/" + c.file: header + c.lines}, withWarehouse).Errors()
		if len(found) != 1 || fmt.Sprintf("%s:%d", found[0].File, found[0].Line) != "f/p/"+c.place || !strings.Contains(found[0].Message, c.cause) || found[0].Fix == "" {
			t.Errorf("%q: got %v, want %s: %s", c.lines, found, c.place, c.cause)
		}
	}
	sound := files{"f/p/x.sh": "# pipeline\n# on " + relation, "f/p/tool.go": "package inner"}
	if d := compile(t, sound, withWarehouse); len(d.Problems) > 0 {
		t.Errorf("a relation with no producer yet, and a script that nothing runs, give %v", d.Problems)
	}
}

func TestAVolumesWritersFeedThoseWhoFollowAPathInIt(t *testing.T) {
	d := compile(t, files{
		"f/p/write.sh": "# pipeline\n# volume: cache-$args[who] c\nwho=\"$1\"",
		"f/p/read.sh":  "# pipeline\n# on volume://cache-ann/in\n# volume:ro cache-ann c",
	})
	if parents := fmt.Sprint(d.Graph().Parents("f/p/read")); parents != "[f/p/write]" || len(d.Problems) > 0 {
		t.Errorf("the parents are %s, and the problems %v", parents, d.Problems)
	}
}

func TestAMirrorCannotHaveAQuarantine(t *testing.T) {
	const source = "-- pipeline\n-- on postgres\n-- materialize ducklake://main/x key=id quarantine=5\nSELECT * FROM trigger_events"
	if problems := fmt.Sprint(compile(t, files{"f/p/x.sql": source}).Problems); !strings.Contains(problems, "cannot set any aside") {
		t.Errorf("got %s", problems)
	}
}

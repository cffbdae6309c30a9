package deploy_test

import (
	"strings"
	"testing"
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

package deploy_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/millrace/millrace/internal/config/settings"
)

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

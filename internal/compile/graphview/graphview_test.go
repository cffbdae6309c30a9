package graphview_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/millrace/millrace/internal/compile/columns"
	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/compile/graphview"
	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/testenv"
)

func compile(t *testing.T, texts map[string]string) *deploy.Deployment {
	t.Helper()
	s := testenv.Must(settings.Load(t.TempDir(), ""))
	files := map[string][]byte{}
	for name, text := range texts {
		files[name] = []byte("-- pipeline\n" + text)
	}
	return deploy.Compile(files, s)
}

func TestTree(t *testing.T) {
	got := graphview.Tree(compile(t, map[string]string{
		"f/p/top.sql":    "-- on schedule\n-- retry 2 5s\n-- materialize ducklake://main/top key=id\nFROM 's3:///in.csv'",
		"f/p/side.sql":   "-- tag big\n-- materialize ducklake://main/side append\nFROM ducklake.main.top",
		"f/p/bottom.sql": "-- materialize ducklake://main/bottom\nFROM ducklake.main.top, ducklake.main.side",
		"f/p/broken.sql": "SELEC 1",
		"f/q/report.sql": "FROM ducklake.main.bottom",
	}), "p")
	want := `f/p: 4 scripts, 4 assets

f/p/top [schedule] [retry 2 5s]
├─ reads s3:///in.csv
└─ writes ducklake://main/top (merge by id)
   ├─ f/p/bottom
   │  ├─ on ducklake://main/side
   │  └─ writes ducklake://main/bottom (replace)
   │     └─ f/q/report (in another folder)
   └─ f/p/side [tag big]
      └─ writes ducklake://main/side (append)
         └─ f/p/bottom (see above)

f/p/broken [1 error]
`
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestTreeOfALongCycleStaysNarrow(t *testing.T) {
	const size = 30
	texts := map[string]string{}
	for i := range size {
		texts[fmt.Sprintf("f/p/s%d.sql", i)] = fmt.Sprintf("-- materialize ducklake://main/t%d\nFROM ducklake.main.t%d", (i+1)%size, i)
	}
	got := graphview.Tree(compile(t, texts), "p")
	if drawn := strings.Count(got, "writes "); drawn != size || strings.Contains(got, strings.Repeat(" ", 60)) {
		t.Errorf("drew %d scripts:\n%s", drawn, got)
	}
}

func TestJSON(t *testing.T) {
	d := compile(t, map[string]string{"f/p/x.sql": `-- on s3://unknown/a.csv
-- on webhook
-- retry 0
-- retry 3 10s max=1m
-- tag first
-- tag second
-- partitioned daily
-- freshness 1h
-- materialize ducklake://main/T key=id
-- data_test accepted_values kind = a, b
-- data_test relationships id -> ducklake://main/u.id severity=warn
-- data_test f/p/check
-- column id <- ducklake://main/u.id
ATTACH 'datatable' AS pg; FROM ducklake.main.t`})
	const script = `"runnable_kind": "script", "runnable_path": "f/p/x"`
	for folder, want := range map[string]string{
		"empty": `{"runnables": [], "assets": [], "edges": [], "triggers": []}`,
		"p": `{
			"runnables": [{
				"path": "f/p/x", "usage_kind": "script", "in_pipeline": true, "partition_kind": "daily", "freshness": "1h", "tag": "first",
				"retry": {"count": 3, "delay": "10s", "max": "1m"},
				"data_tests": [
					{"type": "accepted_values", "column": "kind", "values": ["a", "b"]},
					{"type": "relationships", "column": "id", "to_kind": "ducklake", "to_path": "main/u", "to_column": "id", "severity": "warn"},
					{"type": "custom", "path": "f/p/check"}],
				"column_lineage": [{"column": "id", "inputs": [{"from_kind": "ducklake", "from_path": "main/u", "from_column": "id"}]}],
				"materialize_target": {"kind": "ducklake", "path": "main/t"}, "materialize_strategy": "merge"}],
			"assets": [{"kind": "datatable", "path": "main"}, {"kind": "ducklake", "path": "main/t"}, {"kind": "s3object", "path": "unknown/a.csv"}],
			"edges": [
				{` + script + `, "asset_kind": "datatable", "asset_path": "main"},
				{` + script + `, "asset_kind": "ducklake", "asset_path": "main/t", "access_type": "rw"}],
			"triggers": [
				{"trigger_kind": "webhook", ` + script + `},
				{"trigger_kind": "asset", ` + script + `, "asset_kind": "s3object", "asset_path": "unknown/a.csv"}]}`,
	} {
		analysis := testenv.Must(columns.Analyse(t.Context(), d, nil, nil, nil))
		got := testenv.Must(json.Marshal(graphview.JSON(d, folder, analysis.Lineage)))
		if diff := cmp.Diff(decode(t, want), decode(t, string(got))); diff != "" {
			t.Errorf("%s:\n%s", folder, diff)
		}
	}
}

func decode(t *testing.T, text string) (value any) {
	t.Helper()
	testenv.Check(t, json.Unmarshal([]byte(text), &value))
	return value
}

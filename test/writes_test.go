package test

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
)

func TestABadBatchIsHeldBackAndAWrongOneIsRestored(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, files{
		"f/p/customers.sql": `
-- pipeline
-- materialize ducklake://main/customers key=id history track=tier deletes=close order_by=seen
-- data_test unique id
-- data_test accepted_values tier = gold, "o'neil, plus"
-- data_test min_rows 3 severity=warn
-- data_test f/p/no_negative_ids
FROM 's3:///customers.csv'`,
		"f/p/no_negative_ids.sql": "FROM _wm_target.customers WHERE id < 0",
		"f/p/tiers.sql":           table("tiers", "", "SELECT tier, count(*) AS n FROM ducklake.main.customers_current GROUP BY 1", "customers_current"),
		"f/p/copy.sql": `
-- pipeline
-- on ducklake://main/tiers
-- materialize manual ducklake://main/copy
CREATE OR REPLACE TABLE ducklake.main.copy AS FROM ducklake.main.tiers`,
	})
	source := func(rows ...string) { w.store(files{"customers.csv": "id,tier,seen\n" + strings.Join(rows, "\n")}) }
	const all, plus = "customers:succeeded tiers:succeeded copy:succeeded", `"o'neil, plus"`

	source("1,"+plus+",2", "1,gold,1", "2,gold,1")
	done := w.run().expect(all)
	first := done.only("customers")
	contains(t, first.Reason, "warning: min_rows(3) found only 2 rows")
	contains(t, w.ok("runs", "logs", first.ID), "f/p/customers.sql:5: warning")
	contains(t, string(first.Result), `"unique(id)"`, `"custom(f/p/no_negative_ids)"`)
	contains(t, string(done.only("tiers").Result), "input_snapshots")
	if !slices.Contains(first.Produced, "ducklake://main/customers_current") {
		t.Errorf("the first run produced %v", first.Produced)
	}

	source("1,tin,3", "-2,gold,3")
	bad := w.runFails().expect("customers:failed tiers:skipped copy:skipped").only("customers")
	contains(t, bad.Error, "f/p/customers.sql:4: the data test accepted_values(tier) found 1 bad row", `"tier":"tin"`, "on line 6, custom(f/p/no_negative_ids)")
	contains(t, string(bad.Result), `"sample"`)

	source("1,gold,4")
	wrong := w.run().expect(all).only("customers")
	w.expectRows("SELECT id, seen, is_current FROM customers ORDER BY ALL", "1,2,false 1,4,true 2,1,false")
	var snapshots []struct{ Run string }
	if err := json.Unmarshal([]byte(w.ok("ducklake", "snapshots", "main/customers", "--json")), &snapshots); err != nil ||
		len(snapshots) != 2 || snapshots[0].Run != wrong.ID || snapshots[1].Run != first.ID {
		t.Fatalf("the snapshots are %v (%v)", snapshots, err)
	}

	w.exits(0, "ducklake", "restore", "customers", "--before", wrong.ID[:8], "--json").runs().expect("tiers:succeeded copy:succeeded")
	w.expectRows("FROM copy ORDER BY 1", "gold,1 "+plus+",1")
	contains(t, w.ok("ducklake", "restore", "ducklake://main/customers", "--before", wrong.ID), "already as it was")
	contains(t, w.ok("ducklake", "snapshots"), wrong.ID[:8], done.only("tiers").ID[:8])
	contains(t, w.ok("ducklake", "snapshots", "customers"), wrong.ID[:8], "1 updated, 1 deleted")
	w.exits(1, "ducklake", "restore", "customers", "--before", first.ID).says("there was no table")
	w.exits(1, "ducklake", "restore", "customers", "--before", bad.ID).says("ducklake snapshots main/customers")
	w.exits(1, "ducklake", "snapshots", "custommers").says("did you mean main/customers?")
	w.exits(2, "ducklake", "restore", "customers").says("--before")
}

func TestLoadersOfAGlobTakeEachObjectOnce(t *testing.T) {
	t.Parallel()
	const all = "FROM read_json_auto('s3:///landing/*.jsonl')"
	w := newWorkspace(t, files{
		"f/p/extract.py": `
# pipeline
import wmill

def main(page: int = 1):
    for n in (page, page + 1):
        wmill.write_s3_file(f"s3:///landing/{n}.jsonl", f'{{"id": 1, "page": {n}}}'.encode())
        wmill.set_state(n)
    wmill.write_s3_file("s3:///landing/empty.jsonl", b"")
`,
		"f/p/appended.sql": table("appended", "append", all),
		"f/p/merged.sql":   table("merged", "key=id", all),
		"f/p/replaced.sql": table("replaced", "", all),
	})
	// A first run takes what another program has left, and no later run takes that again.
	w.store(files{"landing/a.jsonl": `{"id": 2, "page": 8}`})
	w.store(files{"landing/b.jsonl": `{"id": 2, "page": 9}`})
	w.run("--from", "appended").expect("appended:succeeded")
	w.run()
	w.run("--arg", "extract:page=3")
	w.run("--from", "appended")
	const pages = "SELECT (SELECT list(page ORDER BY page) FROM appended), (SELECT list(page ORDER BY page) FROM merged), (SELECT count(*) FROM replaced)"
	w.expectRows(pages, `"[1,2,3,4,8,9]","[4,9]",6`)

	// A forced replay loads the kept objects again, and a full refresh reads the glob as it is.
	w.ok("pipeline", "replay", "appended", "--since", "1h", "--force")
	w.expectRows(pages, `"[1,1,2,2,3,3,4,4,8,9]","[4,9]",6`)
	w.run("--from", "appended", "--full-refresh")
	w.expectRows(pages, `"[1,2,3,4,8,9]","[4,9]",6`)
}

func TestAReadOfTheTargetLakeDrawsItsEdge(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, files{
		"f/p/a_total.sql": table("a_total", "", "SELECT sum(n) AS n FROM _wm_target.z_rows"),
		"f/p/z_rows.sql":  table("z_rows", "", "SELECT 1 AS n"),
	})
	w.run().expect("z_rows:succeeded a_total:succeeded")

	// A script's own table is no edge, so it makes no cycle.
	w.write(files{"f/p/z_rows.sql": table("z_rows", "", "SELECT n + 1 AS n FROM _wm_target.z_rows")})
	w.run().expect("z_rows:succeeded a_total:succeeded")
	w.expectRows("FROM a_total", "2")
}

func TestANameOnTheSearchPathDrawsItsEdgeToTheTableThatIsRead(t *testing.T) {
	t.Parallel()
	const attach = "ATTACH 'ducklake://main' AS dl;\n"
	w := newWorkspace(t, files{
		"f/p/a_path.sql":  table("a_path", "", attach+"SET search_path = 'dl.raw,dl.mart';\nSELECT r + m AS n FROM in_raw, in_mart"),
		"f/p/a_use.sql":   table("a_use", "", attach+"USE dl.raw;\nSELECT r + n AS n FROM in_raw, in_main"),
		"f/p/a_named.sql": table("a_named", "", attach+"FROM query_table('dl.in_main')"),
		"f/p/z_raw.sql":   table("raw.in_raw", "", "SELECT 1 AS r"),
	})
	for _, n := range []string{"1", "2"} {
		w.write(files{"f/p/z_mart.sql": table("mart.in_mart", "", "SELECT "+n+" AS m"), "f/p/z_main.sql": table("in_main", "", "SELECT "+n+" AS n")})
		w.run()
		w.expectRows("SELECT (FROM a_path) - 1, (FROM a_use) - 1, (FROM a_named)", n+","+n+","+n)
	}
}

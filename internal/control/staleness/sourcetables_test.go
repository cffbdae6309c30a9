package staleness

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/internal/protocol/status"
	"github.com/millrace/millrace/internal/testenv"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
	"github.com/millrace/millrace/pkg/triggers"
)

func TestAStoppedTableMakesOnlyWhatIsBuiltFromItStale(t *testing.T) {
	node := func(name, from string) []byte {
		return []byte("-- pipeline\n-- materialize ducklake://main/" + name + "\nFROM ducklake.main." + from)
	}
	d := deploy.Compile(map[string][]byte{
		"f/p/raw.sql":                   []byte("-- pipeline\n-- on postgres\n-- materialize ducklake://main/{table}\nFROM trigger_events"),
		"f/p/raw.postgres_trigger.yaml": []byte("script_path: f/p/raw\npostgres_resource_path: f/p/db\npublication_name: a\nreplication_slot_name: a\ntables: ['*.*']"),
		"f/p/sums.sql":                  node("sums", "orders"), "f/q/top.sql": node("top", "sums"), "f/p/names.sql": node("names", "users"), "f/p/last.sql": node("last", "names"),
	}, testenv.Must(settings.Load(t.TempDir(), "")))
	drift := diagnostic.NeedsResync.New("a column was renamed").WithFixf("run %s", diagnostic.Resync.On("an/old/name"))
	clash := diagnostic.TriggerError.New("its name is taken")
	file := status.Trigger{Tables: []triggers.Table{
		{Schema: "a", Name: "orders", State: triggers.Stopped, Fault: drift, Copied: true},
		{Schema: "a", Name: "users", State: triggers.Following, Copied: true},
		{Schema: "a", Name: "new", State: triggers.Copying},
		{Schema: "a", Name: "names", State: triggers.Stopped, Fault: clash, Copied: true},
		{Schema: "b", Name: "users", State: triggers.Stopped, Fault: clash},
	}}
	sources := SourceTables(d, map[string]status.Trigger{"f/p/raw.postgres": file})
	const resync = "millrace triggers resync f/p/raw.postgres --table a.orders"

	var got []string
	for _, source := range sources["f/p/raw"] {
		entry := Facts{Script: d.Scripts["f/p/raw"], Planner: status.Node{RanHash: "1"}}.ForTable(source).Status(time.Now())
		got = append(got, strings.TrimSpace(fmt.Sprint(source.Asset.Path, " ", entry.State, " ", entry.Fix)))
	}
	if want := []string{"main/orders blocked " + resync, "main/users fresh", "main/new waiting", "blocked", "blocked"}; !slices.Equal(got, want) {
		t.Errorf("the tables are %q", got)
	}

	upstream := StoppedUpstream(d, sources, nil)
	if stale := slices.Sorted(maps.Keys(upstream)); !slices.Equal(stale, []string{"f/p/sums", "f/q/top"}) {
		t.Fatalf("%v are stale", stale)
	}
	top := d.Scripts["f/q/top"]
	entry := Facts{Script: top, Planner: status.Node{RanHash: top.Hash}, Upstream: upstream[top.Path]}.Status(time.Now())
	if entry.State != api.Stale || entry.Fix != resync || !strings.Contains(entry.Reasons[0], "built from ducklake://main/orders, and a.orders is stopped: a column was renamed") {
		t.Errorf("the descendant is %+v", entry)
	}
}

func TestAMirrorThatHasLostRowsMakesItsReadersStale(t *testing.T) {
	orders := assets.NewTable(assets.Lake, "main", "main", "orders")
	emptied := &events.Intervention{Table: orders, Emptied: true}
	const resync = "millrace triggers resync f/p/raw.postgres"
	for _, c := range []struct {
		target string
		mirror status.Node
		fix    string
	}{
		{"{table}", status.Node{TableLosses: map[assets.Asset]status.TableLoss{orders: {Behind: emptied}}}, resync + " --table a.orders"},
		{"{table}", status.Node{TableLosses: map[assets.Asset]status.TableLoss{orders: {Commits: "a commit is lost"}}}, resync + " --table a.orders"},
		{"orders key=id", status.Node{Behind: emptied}, resync},
		{"orders key=id", status.Node{Incomplete: orders, Loss: "a commit is lost"}, resync},
		{"orders key=id", status.Node{Blocked: []string{"a run blocks 1 waiting batch"}, Fix: diagnostic.Retry.On("1")}, ""},
	} {
		d := deploy.Compile(map[string][]byte{
			"f/p/raw.sql":                   []byte("-- pipeline\n-- on postgres\n-- materialize ducklake://main/" + c.target + "\nFROM trigger_events"),
			"f/p/raw.postgres_trigger.yaml": []byte("script_path: f/p/raw\npostgres_resource_path: f/p/db\npublication_name: a\nreplication_slot_name: a\ntables: [a.orders]"),
			"f/q/sums.sql":                  []byte("-- pipeline\n-- materialize ducklake://main/sums\nFROM ducklake.main.orders"),
		}, testenv.Must(settings.Load(t.TempDir(), "")))
		sources := SourceTables(d, map[string]status.Trigger{"f/p/raw.postgres": {Tables: []triggers.Table{{Schema: "a", Name: "orders", State: triggers.Following, Copied: true}}}})
		sums, upstream := d.Scripts["f/q/sums"], StoppedUpstream(d, sources, map[string]status.Node{"f/p/raw": c.mirror})
		if len(upstream) > 0 != (c.fix != "") {
			t.Errorf("%s with %+v leaves %v stale", c.target, c.mirror, upstream)
		} else if entry := (Facts{Script: sums, Planner: status.Node{RanHash: sums.Hash}, Upstream: upstream[sums.Path]}).Status(time.Now()); c.fix != "" && (entry.State != api.Stale || entry.Fix != c.fix) {
			t.Errorf("%s with %+v leaves its reader %+v", c.target, c.mirror, entry)
		}
	}
}

func TestNoRetryIsOfferedWhileAScriptMayNotWriteItsTable(t *testing.T) {
	facts := Facts{Script: &deploy.Script{}, Planner: status.Node{Blocked: []string{"a run blocks 1 waiting batch"}, Fix: diagnostic.Retry.On("1")}}
	if entry := facts.Status(time.Now()); entry.Action.Kind != diagnostic.Retry {
		t.Errorf("with no conflict, the entry is %+v", entry)
	}
	facts.Edits.Conflict = &deploy.Conflict{Problem: *diagnostic.TableConflict.New("it keeps history").WithFix("keep history")}
	if entry := facts.Status(time.Now()); entry.State != api.Blocked || entry.Fix != "" {
		t.Errorf("with a conflict, the entry is %+v", entry)
	}
}

package planner_test

import (
	"testing"

	"github.com/millrace/millrace/internal/control/planner"
	"github.com/millrace/millrace/internal/protocol/events"
	"github.com/millrace/millrace/pkg/assets"
)

func TestDeferredTestsFollowAScriptThatIsRenamedAndEdited(t *testing.T) {
	table := assets.NewTable(assets.Lake, "main", "main", "orders")
	plan := func(path string) events.Plan {
		return events.Plan{Nodes: []events.Node{
			{Path: path, Text: path, Target: table},
			{Path: path + ":tests", Text: "tests of " + path, RunsTests: true, Triggers: []assets.Asset{table}},
		}}
	}
	if got := planner.Match(plan("f/p/old"), plan("f/p/new")).Scripts; got["f/p/old:tests"] != "f/p/new:tests" {
		t.Errorf("got %v", got)
	}
}

package assets_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/millrace/millrace/pkg/assets"
)

// numbered returns a node that writes its own table and follows those of its parents.
func numbered(n int, parents ...int) assets.Node {
	table := func(n int) assets.Asset { return assets.NewTable(assets.Lake, "", "", fmt.Sprint("t", n)) }
	node := assets.Node{Path: fmt.Sprint("n", n), Writes: []assets.Asset{table(n)}}
	for _, parent := range parents {
		node.Triggers = append(node.Triggers, table(parent))
	}
	return node
}

func TestOrderAndCyclesAgreeWithReachability(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		nodes := make([]assets.Node, rapid.IntRange(1, 9).Draw(t, "size"))
		for i := range nodes {
			nodes[i] = numbered(i, rapid.SliceOfN(rapid.IntRange(0, len(nodes)-1), 0, 2).Draw(t, "parents")...)
		}
		graph := assets.NewGraph(nodes)
		order, inCycle := graph.Order(), map[string]bool{}
		if len(order) != len(nodes) {
			t.Fatalf("the order is %v", order)
		}
		for _, cycle := range graph.Cycles() {
			for i, path := range cycle {
				if inCycle[path] = true; !slices.Contains(graph.Parents(cycle[(i+1)%len(cycle)]), path) {
					t.Fatalf("%v is no cycle", cycle)
				}
			}
		}
		for position, path := range order {
			children := slices.DeleteFunc(slices.Clone(order), func(other string) bool { return !slices.Contains(graph.Parents(other), path) })
			below := graph.Descendants(children...)
			if below[path] != inCycle[path] {
				t.Fatalf("%s reaches itself: %v, but the cycles are %v", path, below[path], graph.Cycles())
			}
			for _, parent := range graph.Parents(path) {
				if !below[parent] && slices.Index(order, parent) > position {
					t.Fatalf("%s comes before its parent %s", path, parent)
				}
			}
		}
	})
}

func TestLongChain(t *testing.T) {
	const size = 5000
	var nodes []assets.Node
	for i := range size {
		nodes = append(nodes, numbered(i, i+1))
	}
	if order := assets.NewGraph(nodes).Order(); order[0] != "n4999" || order[size-1] != "n0" {
		t.Errorf("the order runs from %s to %s", order[0], order[size-1])
	}
	nodes[size-1] = numbered(size-1, 0)
	if cycles := assets.NewGraph(nodes).Cycles(); len(cycles) != 1 || len(cycles[0]) != size {
		t.Errorf("got %d cycles, want one of %d", len(cycles), size)
	}
}

func TestPatternsMakeEdges(t *testing.T) {
	graph := assets.NewGraph([]assets.Node{
		{Path: "one", Writes: []assets.Asset{assets.NewObject("", "in/a.csv")}},
		{Path: "daily", Writes: []assets.Asset{assets.NewObject("", "in/{partition}.csv")}},
		{Path: "other", Writes: []assets.Asset{assets.NewObject("", "in/a.json")}},
		{Path: "load", Triggers: []assets.Asset{assets.NewObject("", "in/*.csv")}},
	})
	if diff := cmp.Diff([]string{"daily", "one"}, graph.Parents("load")); diff != "" {
		t.Error(diff)
	}
	if diff := cmp.Diff([]string{"load"}, graph.Subscribers(assets.NewObject("", "in/new.csv"))); diff != "" {
		t.Error(diff)
	}
}

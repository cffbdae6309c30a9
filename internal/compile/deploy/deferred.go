package deploy

import (
	"fmt"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/compile/infer"
	"github.com/millrace/millrace/internal/compile/workspace"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/lake"
)

// A data test runs inside its table's write. One that reads a table which is built from that one would there see the
// new rows beside the other's old ones, and never pass. It is deferred to a node of its own, which follows both tables.

// testsSuffix turns a script's path into that of the node which runs its deferred tests.
const testsSuffix = ":tests"

// TestsNode gives the node that runs a script's deferred tests, or nil if it has none.
func (d *Deployment) TestsNode(script *Script) *Script {
	if node := d.Scripts[script.Path+testsSuffix]; node != nil && node.TestsOf == script.Path {
		return node
	}
	return nil
}

// TestsInWrite gives the data tests that a script's own run makes.
func (d *Deployment) TestsInWrite(script *Script) []assets.DataTest {
	node := d.TestsNode(script)
	return slices.DeleteFunc(slices.Clone(script.Annotations.DataTests), func(test assets.DataTest) bool {
		return node != nil && slices.ContainsFunc(node.Annotations.DataTests, func(deferred assets.DataTest) bool { return deferred.Line == test.Line })
	})
}

// DescribeDeferredTests says when a script's deferred tests run. It is empty if there are none.
func (d *Deployment) DescribeDeferredTests(script *Script) string {
	node := d.TestsNode(script)
	if node == nil {
		return ""
	}
	var names, tables []string
	for _, test := range node.Annotations.DataTests {
		names = append(names, lake.Test{DataTest: test}.Name())
	}
	for _, table := range node.Awaits {
		tables = append(tables, table.String())
	}
	verb := "has"
	if len(tables) > 1 {
		verb = "have"
	}
	return fmt.Sprintf("%s runs %s once %s %s caught up", node.Path, strings.Join(names, ", "), strings.Join(tables, " and "), verb)
}

// deferTests adds a node for each script that has such tests.
func (c *compiler) deferTests() {
	var builtFrom *assets.Graph
	for _, u := range c.units {
		if !u.Node || u.Managed() == nil || len(u.Annotations.DataTests) == 0 {
			continue
		}
		if builtFrom == nil {
			builtFrom = c.DataFlow()
		}
		switch node := c.testsNodeOf(u, builtFrom); {
		case node == nil:
		case u.WritesEachTable():
			c.fail(u, node.Annotations.DataTests[0].Line, fmt.Sprintf("the test reads %s, which is built from this script's tables, and so cannot run in their write", node.Awaits[0]),
				"move the test to the script of that table")
		case c.Scripts[node.Path] != nil:
			c.fail(u, node.Annotations.DataTests[0].Line, "the node that runs this test needs the name "+node.Path, "rename the script that has it")
		default:
			c.Scripts[node.Path] = node
		}
	}
}

// DataFlow is like Graph, but also joins each node to the producers of what it only reads.
func (d *Deployment) DataFlow() *assets.Graph {
	var nodes []assets.Node
	for _, script := range d.Scripts {
		if script.Node {
			nodes = append(nodes, assets.Node{Path: script.Path, Writes: script.Writes, Triggers: slices.Concat(script.Triggers, script.Reads)})
		}
	}
	return assets.NewGraph(nodes)
}

// testsNodeOf gives nil for a script that has no test to defer.
func (c *compiler) testsNodeOf(u *unit, builtFrom *assets.Graph) *Script {
	target, descendants := u.Managed().Target, builtFrom.Descendants(u.Path)
	node := &Script{
		Path: u.Path + testsSuffix, File: u.File, Language: DuckDB, Summary: "Deferred data tests", Node: true, Tag: u.Tag, TestsOf: u.Path,
		// A test reads tables, so nobody is asked for the script's file.
		Params:      slices.DeleteFunc(slices.Clone(u.Params), func(p Param) bool { return p.Object }),
		Annotations: assets.Annotations{Pipeline: true, Uses: u.Annotations.Uses, Timeout: u.Annotations.Timeout},
	}
	if old, _ := workspace.CutScriptSuffix(u.Annotations.RenamedFrom); old != "" {
		node.Annotations.RenamedFrom = old + testsSuffix
	}
	var producers []string
	needsKey := target.IsPattern()
	for _, test := range u.Annotations.DataTests {
		reads, text := c.readsOfTest(u, test)
		found := len(producers)
		for _, read := range reads {
			for _, producer := range builtFrom.Producers(read) {
				if descendants[producer] && !slices.Contains(u.Writes, read) {
					producers, node.Awaits = append(producers, producer), AssetSet(node.Awaits, []assets.Asset{read})
				}
			}
		}
		if len(producers) > found {
			node.Annotations.DataTests, node.Reads = append(node.Annotations.DataTests, test), AssetSet(node.Reads, reads, []assets.Asset{target})
			needsKey = needsKey || strings.Contains(text, assets.PartitionToken) || strings.Contains(text, "$partition") || strings.Contains(text, sqltext.PartitionMacro)
		}
	}
	if len(producers) == 0 {
		return nil
	}
	if needsKey {
		node.Annotations.Partitioned = u.Annotations.Partitioned
	}
	// It also follows the tables between, so that it waits for each and knows of each failure.
	node.Triggers, node.Annotations.TriggerAll = AssetSet(node.Awaits, []assets.Asset{target}), true
	for path := range builtFrom.Ancestors(producers...) {
		if between := c.Scripts[path]; descendants[path] {
			if m := between.Managed(); m != nil {
				node.Triggers = AssetSet(node.Triggers, []assets.Asset{m.Target})
			}
			// A join would wait for partitions that one of the tables may never get.
			node.Annotations.TriggerAll = node.Annotations.TriggerAll && between.Annotations.Partitioned == nil
		}
	}
	node.Hash = digest([]string{u.Hash, fmt.Sprint(node.Triggers)})
	return node
}

// readsOfTest gives the tables that a test reads, and the text in which it may name its partition.
func (c *compiler) readsOfTest(u *unit, test assets.DataTest) (reads []assets.Asset, text string) {
	if test.To.Name != "" {
		return []assets.Asset{test.To.Asset}, test.To.Asset.Path
	}
	script := c.Scripts[test.Script]
	if script == nil {
		return nil, ""
	}
	for _, use := range infer.DuckDB(c.Source(script), c.scopeOf(u)).Uses {
		if use.Access == infer.Read {
			reads = append(reads, use.Asset)
		}
	}
	// The script's own reads include those of the macros that it calls.
	return AssetSet(reads, script.Reads), c.Source(script)
}

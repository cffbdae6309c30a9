// Package graphview draws a folder's pipeline, as a tree for people and as Windmill's JSON for programs.
package graphview

import (
	"maps"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/jobs"
)

// scriptKind is Windmill's word for a runnable that is not a flow.
const scriptKind = "script"

type graphJSON struct {
	Runnables  []runnable  `json:"runnables"`
	Assets     []assetJSON `json:"assets"`
	Edges      []edge      `json:"edges"`
	Triggers   []trigger   `json:"triggers"`
	MacroEdges []macroEdge `json:"macro_edges,omitempty"`
}

type macroEdge struct {
	Library  string   `json:"lib_path"`
	Consumer string   `json:"consumer_path"`
	Macros   []string `json:"macro_names"`
}

type runnable struct {
	Path          string     `json:"path"`
	UsageKind     string     `json:"usage_kind"`
	InPipeline    bool       `json:"in_pipeline"`
	PartitionKind string     `json:"partition_kind,omitempty"`
	Freshness     string     `json:"freshness,omitempty"`
	Timeout       string     `json:"timeout,omitempty"`
	Tag           string     `json:"tag,omitempty"`
	Retry         *retry     `json:"retry,omitempty"`
	DataTests     []dataTest `json:"data_tests,omitempty"`
	ColumnLineage []lineage  `json:"column_lineage,omitempty"`
	Target        *assetJSON `json:"materialize_target,omitempty"`
	Strategy      string     `json:"materialize_strategy,omitempty"`
}

type assetJSON struct {
	Kind assets.Kind `json:"kind"`
	Path string      `json:"path"`
}

type retry struct {
	Count   int     `json:"count"`
	Delay   string  `json:"delay,omitempty"`
	Backoff float64 `json:"backoff,omitempty"`
	Max     string  `json:"max,omitempty"`
}

type dataTest struct {
	Type     string      `json:"type"`
	Column   string      `json:"column,omitempty"`
	Values   []string    `json:"values,omitempty"`
	ToKind   assets.Kind `json:"to_kind,omitempty"`
	ToPath   string      `json:"to_path,omitempty"`
	ToColumn string      `json:"to_column,omitempty"`
	Path     string      `json:"path,omitempty"`
	MinRows  int         `json:"min_rows,omitempty"`
	Severity string      `json:"severity,omitempty"`
}

type lineage struct {
	Column string         `json:"column"`
	Inputs []lineageInput `json:"inputs"`
}

type lineageInput struct {
	Kind   assets.Kind `json:"from_kind"`
	Path   string      `json:"from_path"`
	Column string      `json:"from_column"`
}

// link joins a script to an asset, if it has one.
type link struct {
	RunnableKind string      `json:"runnable_kind"`
	RunnablePath string      `json:"runnable_path"`
	AssetKind    assets.Kind `json:"asset_kind,omitempty"`
	AssetPath    string      `json:"asset_path,omitempty"`
}

type edge struct {
	link
	Access string `json:"access_type,omitempty"`
}

type trigger struct {
	Kind string `json:"trigger_kind"`
	link
}

// JSON returns the folder's graph as a value that encodes to Windmill's shape.
func JSON(d *deploy.Deployment, folder string, lineage map[string][]assets.Lineage) any {
	graph := graphJSON{Runnables: []runnable{}, Assets: []assetJSON{}, Edges: []edge{}, Triggers: []trigger{}}
	nodes := d.NodesIn(folder)
	slices.SortFunc(nodes, func(a, b *deploy.Script) int { return strings.Compare(a.Path, b.Path) })
	for _, node := range nodes {
		to := func(asset assets.Asset) link { return link{scriptKind, node.Path, asset.Kind, asset.Path} }
		graph.Runnables = append(graph.Runnables, describe(node, lineage[node.Path]))
		macros := d.MacrosOf(node)
		for _, library := range slices.Sorted(maps.Keys(macros)) {
			graph.MacroEdges = append(graph.MacroEdges, macroEdge{library, node.Path, macros[library]})
		}
		for _, asset := range deploy.AssetSet(node.Reads, node.Writes, node.Mentions) {
			graph.Edges = append(graph.Edges, edge{to(asset), access(node, asset)})
		}
		for _, event := range node.Annotations.Events {
			graph.Triggers = append(graph.Triggers, trigger{event.Kind, to(assets.Asset{})})
		}
		for _, asset := range node.Triggers {
			graph.Triggers = append(graph.Triggers, trigger{"asset", to(asset)})
		}
	}
	for _, asset := range assetsOf(nodes) {
		graph.Assets = append(graph.Assets, assetJSON(asset))
	}
	return graph
}

func assetsOf(nodes []*deploy.Script) []assets.Asset {
	var lists [][]assets.Asset
	for _, node := range nodes {
		lists = append(lists, node.Reads, node.Writes, node.Mentions, node.Triggers)
	}
	return deploy.AssetSet(lists...)
}

func access(node *deploy.Script, asset assets.Asset) string {
	letters := ""
	if slices.Contains(node.Reads, asset) {
		letters = "r"
	}
	if slices.Contains(node.Writes, asset) {
		letters += "w"
	}
	return letters
}

// chosenTag returns the node's tag, unless it only has the default for want of one.
func chosenTag(node *deploy.Script) string {
	if node.Tag == jobs.DefaultTag {
		return node.Annotations.Tag
	}
	return node.Tag
}

func describe(node *deploy.Script, columns []assets.Lineage) runnable {
	a := node.Annotations
	r := runnable{
		Path: node.Path, UsageKind: scriptKind, InPipeline: true,
		Freshness: a.Freshness.Text, Timeout: a.Timeout.Text, Tag: chosenTag(node),
	}
	if a.Partitioned != nil {
		r.PartitionKind = a.Partitioned.Kind
	}
	if a.Retry != nil {
		r.Retry = &retry{Count: a.Retry.Count, Delay: a.Retry.DelayText, Max: a.Retry.MaxText}
		if a.Retry.BackoffText != "" {
			r.Retry.Backoff = a.Retry.Backoff
		}
	}
	if m := a.Materialize; m != nil {
		r.Target = &assetJSON{m.Target.Kind, m.Target.Path}
		if !m.Manual {
			r.Strategy = string(m.Strategy)
		}
	}
	for _, test := range a.DataTests {
		r.DataTests = append(r.DataTests, describeTest(test))
	}
	for _, column := range columns {
		entry := lineage{Column: column.Name}
		for _, from := range column.From {
			entry.Inputs = append(entry.Inputs, lineageInput{from.Asset.Kind, from.Asset.Path, from.Name})
		}
		r.ColumnLineage = append(r.ColumnLineage, entry)
	}
	return r
}

func describeTest(test assets.DataTest) dataTest {
	described := dataTest{
		Type: test.Type, Column: strings.Join(test.Columns, ","), Values: test.Values, Path: test.Script, MinRows: test.MinRows,
		ToKind: test.To.Asset.Kind, ToPath: test.To.Asset.Path, ToColumn: test.To.Name,
	}
	if test.Warn {
		described.Severity = "warn"
	}
	return described
}

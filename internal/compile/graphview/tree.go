package graphview

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/pkg/assets"
)

// maxDepth is how many scripts deep a branch goes before it continues at the left margin.
const maxDepth = 8

// Tree draws the folder's pipeline as trees: each script, the assets that it writes, and the scripts
// that those trigger. A script with several inputs is drawn in full once.
func Tree(d *deploy.Deployment, folder string) string {
	nodes := d.NodesIn(folder)
	t := &tree{deployment: d, graph: d.Graph(), folder: deploy.FolderPath(folder), inFolder: map[string]bool{}, drawn: map[string]bool{}}
	for _, node := range nodes {
		t.inFolder[node.Path] = true
	}
	fmt.Fprintf(&t.out, "%s: %s, %s\n", cmp.Or(t.folder, "workspace"), count(len(nodes), "script"), count(len(assetsOf(nodes)), "asset"))
	for _, node := range nodes {
		if !t.drawn[node.Path] {
			t.out.WriteByte('\n')
			t.draw(t.script(node, assets.Asset{}, 0), "", "")
		}
	}
	return t.out.String()
}

type tree struct {
	deployment      *deploy.Deployment
	graph           *assets.Graph
	folder          string
	inFolder, drawn map[string]bool
	out             strings.Builder
}

type branch struct {
	label    string
	children []branch
}

// script returns the branch of a node that is reached through the given asset, if any.
func (t *tree) script(node *deploy.Script, through assets.Asset, depth int) branch {
	switch {
	case !t.inFolder[node.Path]:
		return branch{label: node.Path + " (in another folder)"}
	case t.drawn[node.Path]:
		return branch{label: node.Path + " (see above)"}
	case depth == maxDepth:
		return branch{label: node.Path + " (see below)"}
	}
	t.drawn[node.Path] = true
	b := branch{label: node.Path}
	for _, badge := range badges(node) {
		b.label += " [" + badge + "]"
	}
	for _, input := range deploy.AssetSet(node.Triggers, node.Reads) {
		switch {
		case input == through, slices.Contains(node.Writes, input):
		case slices.Contains(node.Triggers, input):
			b.children = append(b.children, branch{label: "on " + input.String()})
		default:
			b.children = append(b.children, branch{label: "reads " + input.String()})
		}
	}
	for _, asset := range node.Writes {
		output := branch{label: "writes " + asset.String() + strategy(node, asset)}
		for _, path := range t.graph.Subscribers(asset) {
			if path != node.Path {
				output.children = append(output.children, t.script(t.deployment.Scripts[path], asset, depth+1))
			}
		}
		b.children = append(b.children, output)
	}
	return b
}

func badges(node *deploy.Script) []string {
	var badges []string
	a := node.Annotations
	for _, event := range a.Events {
		badges = append(badges, event.Kind)
	}
	if a.TriggerAll {
		badges = append(badges, "trigger all")
	}
	if a.Partitioned != nil {
		badges = append(badges, "partitioned "+a.Partitioned.Kind)
	}
	if a.Freshness.Text != "" {
		badges = append(badges, "freshness "+a.Freshness.Text)
	}
	if tag := chosenTag(node); tag != "" {
		badges = append(badges, "tag "+tag)
	}
	if a.Retry != nil {
		badges = append(badges, strings.TrimSpace(fmt.Sprint("retry ", a.Retry.Count, " ", a.Retry.DelayText)))
	}
	if len(a.DataTests) > 0 {
		badges = append(badges, count(len(a.DataTests), "test"))
	}
	if len(node.Errors) > 0 {
		badges = append(badges, count(len(node.Errors), "error"))
	}
	return badges
}

func strategy(node *deploy.Script, asset assets.Asset) string {
	switch m := node.Annotations.Materialize; {
	case m == nil || m.Target != asset && !m.Target.MayName(asset) || isCurrentView(node, asset):
		return ""
	case m.Manual:
		return " (manual)"
	case m.Strategy.Properties().Keyed:
		return " (" + cmp.Or(m.Strategy.Properties().Option, string(m.Strategy)) + " by " + cmp.Or(strings.Join(m.Keys, ", "), "its own key") + ")"
	default:
		return " (" + string(m.Strategy) + ")"
	}
}

func isCurrentView(node *deploy.Script, asset assets.Asset) bool {
	return node.Annotations.Materialize.Strategy.Properties().KeepsHistory && slices.ContainsFunc(node.Writes, func(table assets.Asset) bool { return table.CurrentView() == asset })
}

// draw writes a branch after lead, and its children after indent.
func (t *tree) draw(b branch, lead, indent string) {
	t.out.WriteString(lead + b.label + "\n")
	for i, child := range b.children {
		if i < len(b.children)-1 {
			t.draw(child, indent+"├─ ", indent+"│  ")
		} else {
			t.draw(child, indent+"└─ ", indent+"   ")
		}
	}
}

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}

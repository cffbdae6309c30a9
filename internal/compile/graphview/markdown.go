package graphview

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/compile/columns"
	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/lake"
)

// Markdown describes a folder: its graph, and each node with the columns, tests and metrics of what it writes.
func Markdown(d *deploy.Deployment, folder string, analysis columns.Analysis) string {
	page := &page{}
	page.paragraph("# Pipeline %s", code(deploy.FolderPath(folder)))
	page.paragraph("Written by `millrace pipeline docs`, which replaces any edit.")
	page.paragraph("    %s", strings.ReplaceAll(strings.TrimSpace(Tree(d, folder)), "\n", "\n    "))
	for _, node := range d.NodesIn(folder) {
		page.paragraph("## %s", code(node.Path))
		if node.Summary != "" {
			page.paragraph("%s", plainText.Replace(node.Summary))
		}
		page.facts(d, node)
		for _, asset := range node.Writes {
			var lineage []assets.Lineage
			if m := node.Annotations.Materialize; len(node.Writes) == 1 || m != nil && m.Target == asset {
				lineage = analysis.Lineage[node.Path]
			}
			page.columns(asset, analysis.Schemas[asset], lineage)
		}
		page.metrics(node.Annotations)
	}
	return strings.TrimSuffix(page.String(), "\n")
}

type page struct{ strings.Builder }

func (p *page) paragraph(format string, args ...any) { fmt.Fprintf(p, format+"\n\n", args...) }

func (p *page) table(rows [][]string, header ...string) {
	if len(rows) == 0 {
		return
	}
	fmt.Fprintf(p, "| %s |\n|%s\n", strings.Join(header, " | "), strings.Repeat("---|", len(header)))
	for _, row := range rows {
		fmt.Fprintf(p, "| %s |\n", strings.Join(row, " | "))
	}
	p.WriteString("\n")
}

var plainText = strings.NewReplacer("<", "&lt;", "[", `\[`, "`", "\\`", "\n", " ")

// code keeps any text within one cell, and keeps it from being read as markup.
func code(text string) string {
	if text = strings.NewReplacer("\n", " ", "|", `\|`).Replace(text); text == "" {
		return ""
	}
	fence := "`"
	for strings.Contains(text, fence) {
		fence += "`"
	}
	if len(fence) > 1 {
		text = " " + text + " "
	}
	return fence + text + fence
}

func codeList[T any](items []T, text func(T) string) string {
	var list []string
	for _, item := range items {
		list = append(list, code(text(item)))
	}
	return strings.Join(list, ", ")
}

func (p *page) facts(d *deploy.Deployment, node *deploy.Script) {
	a := node.Annotations
	var rows [][]string
	add := func(name, value string) {
		if value != "" {
			rows = append(rows, []string{name, value})
		}
	}
	lines := strings.Split(d.Source(node), "\n")
	asWritten := func(line int) string {
		if line == 0 {
			return ""
		}
		return strings.Trim(lines[line-1], "-/# \t\r")
	}
	same := func(text string) string { return text }
	add("File", code(node.File))
	add("Started by", codeList(a.Events, func(e assets.Event) string { return e.Kind }))
	for _, schedule := range d.Schedules {
		if schedule.Script == node.Path {
			add("Schedule", code(schedule.Cron+" "+schedule.Timezone))
		}
	}
	add("Triggered by", codeList(node.Triggers, assets.Asset.String))
	add("Reads", codeList(node.Reads, assets.Asset.String))
	add("Writes", codeList(node.Writes, assets.Asset.String))
	if a.Materialize != nil {
		add("Write", code(asWritten(a.Materialize.Line)))
	}
	if a.Partitioned != nil {
		add("Partitions", code(asWritten(a.Partitioned.Line)))
	}
	add("Timing", codeList(slices.DeleteFunc([]int{a.TriggerLine, a.Debounce.Line, a.Freshness.Line, a.Timeout.Line}, func(line int) bool { return line == 0 }), asWritten))
	add("Tests", codeList(a.DataTests, func(t assets.DataTest) string {
		return strings.TrimSpace(strings.TrimPrefix(asWritten(t.Line), "data_test"))
	}))
	add("Macros from", codeList(slices.Sorted(maps.Keys(d.MacrosOf(node))), same))
	if node.Library != nil {
		add("Defines", codeList(node.Library.Macros, same))
	}
	p.table(rows, "Language", string(node.Language))
}

func (p *page) columns(asset assets.Asset, schema []lake.Column, lineage []assets.Lineage) {
	from := map[string]string{}
	for _, l := range lineage {
		from[l.Name] = codeList(l.From, func(c assets.Column) string { return c.Asset.String() + "." + c.Name })
		if !slices.ContainsFunc(schema, func(c lake.Column) bool { return c.Name == l.Name }) {
			schema = append(slices.Clip(schema), lake.Column{Name: l.Name})
		}
	}
	var rows [][]string
	for _, column := range schema {
		rows = append(rows, []string{code(column.Name), code(column.Type), from[column.Name]})
	}
	p.table(rows, "Column of "+code(asset.String()), "Type", "Comes from")
}

func (p *page) metrics(a assets.Annotations) {
	var rows [][]string
	for i, metric := range slices.Concat(a.Measures, a.Dimensions) {
		kind, filtered := "dimension", ""
		if i < len(a.Measures) {
			kind = "measure"
		}
		if metric.Where != "" {
			filtered = deploy.MetricSQL(metric)
		}
		rows = append(rows, []string{code(metric.Name), kind, code(cmp.Or(filtered, metric.Expression))})
	}
	p.table(rows, "Metric", "Kind", "Definition")
}

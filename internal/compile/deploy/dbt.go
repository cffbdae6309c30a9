package deploy

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/compile/infer"
	"github.com/millrace/millrace/internal/compile/workspace"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// readDBTProject makes a project a node that reads its sources and writes its models.
func (c *compiler) readDBTProject(u *unit) {
	project := *u.item.DBT
	project.Warehouse = cmp.Or(project.Warehouse, c.defaultWarehouse(project.Profile))
	u.DBT, u.Node, u.Imports, u.AnyParams = &project, true, project.Files(c.Files), true
	if m := u.Annotations.Materialize; m != nil {
		c.fail(u, m.Line, "a dbt project cannot materialize, since its manifest says what it writes", "remove the line")
		u.Annotations.Materialize = nil
	}
	var graph workspace.DBTGraph
	if json.Unmarshal(c.Files[project.GraphFile()], &graph) != nil {
		c.fail(u, 1, "the dbt project came without its manifest", fmt.Sprintf("deploy it with %s, which has dbt parse it", diagnostic.Deploy.Action()))
	}
	if f := graph.Failure; f != nil {
		c.Problems = append(c.Problems, diagnostic.Diagnostic{
			Code: diagnostic.InvalidDefinition, File: cmp.Or(f.File, project.Folder+"/dbt_project.yml"), Line: max(1, f.Line), Severity: diagnostic.Error, Script: u.Path,
			Message: f.Message, Fix: "correct the project until `dbt parse` accepts it",
		})
	}
	for i, relation := range slices.Concat(graph.Sources, graph.Models) {
		asset, err := assets.Parse("dbt://" + project.Warehouse + "/" + relation[0] + "/" + relation[1])
		switch {
		case err != nil:
			c.warn(u, 1, fmt.Sprintf("the relation %s.%s is left out of the graph: %v", relation[0], relation[1], err), "give it a name without a slash")
		case i < len(graph.Sources):
			u.facts.Uses = append(u.facts.Uses, infer.Use{Asset: asset, Access: infer.Read, Line: 1})
		default:
			u.facts.Uses = append(u.facts.Uses, infer.Use{Asset: asset, Access: infer.Write, Line: 1})
		}
	}
}

// defaultWarehouse is main, as in Windmill; failing that, the one that the project's profile names, or the only one.
func (c *compiler) defaultWarehouse(profile string) string {
	configured := slices.Collect(maps.Keys(c.settings.Warehouses))
	switch {
	case slices.Contains(configured, assets.DefaultStore):
	case slices.Contains(configured, profile):
		return profile
	case len(configured) == 1:
		return configured[0]
	}
	return assets.DefaultStore
}

// checkDBTInput keeps Windmill's rule that a dbt project starts nothing.
func (c *compiler) checkDBTInput(u *unit, input assets.Input, graph *assets.Graph) {
	producers := graph.Producers(input.Asset)
	if len(producers) > 0 && !slices.ContainsFunc(producers, func(path string) bool { return c.Scripts[path].DBT == nil }) {
		c.fail(u, input.Line, fmt.Sprintf("%s is made only by the dbt project %s, whose runs start nothing", input.Asset, strings.Join(producers, " and ")),
			"follow a relation that a `materialize manual` node writes, or put this script on a schedule")
	}
}

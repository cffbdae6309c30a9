package analysis

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/compile/deploy"
	"github.com/millrace/millrace/internal/compile/infer"
	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/config/spelling"
	"github.com/millrace/millrace/internal/engine/catalogs"
	"github.com/millrace/millrace/internal/sql/resolve"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// MissingTables reports each lake table that a node reads, that no script makes, and that its lake does not have.
// One that may come from something that the compiler cannot see is only warned of.
func MissingTables(ctx context.Context, d *deploy.Deployment, s *settings.Settings) (problems []diagnostic.Diagnostic) {
	ctx, cancel := context.WithTimeout(ctx, catalogTimeout)
	defer cancel()
	var scripts []assets.Node
	var names []string
	for _, script := range d.Scripts {
		scripts = append(scripts, assets.Node{Path: script.Path, Writes: script.Writes})
		for _, table := range script.Writes {
			if table.Kind == assets.Lake {
				names = append(names, table.Path)
			}
		}
	}
	lakes, writers := &catalogs.Set{Settings: s}, assets.NewGraph(scripts)
	stored, listed := map[assets.Asset]bool{}, map[string]bool{}
	for name := range s.Lakes {
		tables, err := lakes.Tables(ctx, name)
		listed[name] = err == nil // All has reported a catalog that cannot be read.
		for _, table := range tables {
			stored[table], names = true, append(names, table.Path)
		}
	}
	slices.Sort(names)
	exists := func(table assets.Asset) bool { return stored[table] || len(writers.Producers(table)) > 0 }
	copied := WithTables(ctx, d, s)
	for _, node := range d.NodesIn("") {
		if node.TestsOf != "" || len(node.Errors) > 0 {
			continue
		}
		for _, table := range deploy.AssetSet(node.Reads, node.Triggers, testedAgainst(node)) {
			// The source may yet get the table, so this is no error.
			if mirror := writers.Producers(table); len(mirror) == 1 && !stored[table] && !table.IsPattern() && !copied.Writes(mirror[0], table) {
				problems = append(problems, diagnostic.Diagnostic{
					Code: diagnostic.NotFound, Severity: diagnostic.Warning, File: node.File, Line: firstUse(d, s, node, table).Line, Script: node.Path,
					Message: fmt.Sprintf("%s is not among the tables that %s has copied", table, mirror[0]),
					Fix: spelling.Suggest(table.Path, slices.DeleteFunc(slices.Clone(names), func(name string) bool { return name == table.Path }),
						"correct the name, or see in "+diagnostic.ListTriggers.Action().With("--tables").String()+" why it is not copied"),
				})
			}
		}
		for _, table := range deploy.AssetSet(node.Reads, testedAgainst(node)) {
			lake, _, name := table.Table()
			followed := slices.ContainsFunc(node.Annotations.On, func(input assets.Input) bool { return input.Asset == table }) // The compiler has warned of it.
			if table.Kind != assets.Lake || name == "" || table.IsPattern() || !listed[lake] || exists(table) || followed {
				continue
			}
			use := firstUse(d, s, node, table)
			if slices.ContainsFunc(use.Fallbacks, exists) {
				continue
			}
			problem := diagnostic.Diagnostic{
				Code: diagnostic.NotFound, Severity: diagnostic.Error, File: node.File, Line: use.Line, Script: node.Path,
				Message: fmt.Sprintf("no script makes %s, and the lake has no such table", table),
				Fix:     spelling.Suggest(table.Path, names, fmt.Sprintf("correct the name, or add a node that makes it; if another program will, add `on %s`", table)),
			}
			muted := slices.ContainsFunc(node.Annotations.Mute, func(input assets.Input) bool { return input.Asset == table })
			if muted || node.Language != deploy.DuckDB || mayBeMadeUnseen(d, table) {
				problem.Severity = diagnostic.Warning
			}
			problems = append(problems, problem)
		}
	}
	return problems
}

func testedAgainst(node *deploy.Script) (tables []assets.Asset) {
	for _, test := range node.Annotations.DataTests {
		if test.To.Name != "" {
			tables = append(tables, test.To.Asset)
		}
	}
	return tables
}

// firstUse is on line 1 for a table that only a macro, or code in another language, names.
func firstUse(d *deploy.Deployment, s *settings.Settings, node *deploy.Script, table assets.Asset) infer.Use {
	scope := resolve.Scope{Lakes: slices.Sorted(maps.Keys(s.Lakes))}
	if m := node.Managed(); m != nil {
		scope.Target, _, _ = m.Target.Table()
	}
	var uses []infer.Use
	if node.Language == deploy.DuckDB {
		uses = infer.DuckDB(d.Source(node), scope).Uses
	}
	for _, test := range node.Annotations.DataTests {
		uses = append(uses, infer.Use{Asset: test.To.Asset, Line: test.Line})
	}
	for _, input := range node.Annotations.On {
		uses = append(uses, infer.Use{Asset: input.Asset, Line: input.Line})
	}
	if i := slices.IndexFunc(uses, func(use infer.Use) bool { return use.Asset == table }); i >= 0 {
		return uses[i]
	}
	return infer.Use{Line: 1}
}

// mayBeMadeUnseen reports whether some script may make a table in a way that its text does not show to the compiler.
// A program can reach a lake through any library or command, so its naming of DuckLake or of the table is enough.
func mayBeMadeUnseen(d *deploy.Deployment, table assets.Asset) bool {
	lake, _, name := table.Table()
	for _, script := range d.Scripts {
		if slices.Contains(script.Mentions, assets.Asset{Kind: assets.Lake, Path: lake}) {
			return true
		}
		if script.Language == deploy.DuckDB || script.Language == deploy.PostgreSQL {
			continue
		}
		text := strings.ToLower(d.Source(script) + fmt.Sprint(script.Writes))
		if strings.Contains(text, string(assets.Lake)) || strings.Contains(text, strings.ToLower(name)) {
			return true
		}
	}
	return false
}

// BrokenReaders picks from bound the errors that binding found in the scripts of other folders which are built from a folder's tables.
func BrokenReaders(d *deploy.Deployment, folder string, bound []diagnostic.Diagnostic) []diagnostic.Diagnostic {
	var paths []string
	for _, node := range d.NodesIn(folder) {
		paths = append(paths, node.Path)
	}
	readers := d.DataFlow().Descendants(paths...)
	return slices.DeleteFunc(slices.Clone(bound), func(p diagnostic.Diagnostic) bool {
		return !p.IsError() || p.Code == diagnostic.NotFound || slices.Contains(d.Problems, p) || !readers[p.Script] || deploy.InFolder(folder, p.Script)
	})
}

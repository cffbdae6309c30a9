package deploy

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/compile/workspace"
	"github.com/millrace/millrace/internal/config/spelling"
	"github.com/millrace/millrace/internal/protocol/api"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// Graph builds the graph of the nodes. Callers that ask many questions should keep it.
func (d *Deployment) Graph() *assets.Graph {
	var nodes []assets.Node
	for _, script := range d.Scripts {
		if script.Node {
			nodes = append(nodes, assets.Node{Path: script.Path, Writes: script.Writes, Triggers: script.Triggers})
		}
	}
	return assets.NewGraph(nodes)
}

// Source returns a script's text, without a byte-order mark.
func (d *Deployment) Source(script *Script) string { return workspace.Text(d.Files[script.File]) }

// TextHash covers a script's own text, and nothing that depends on where its file is.
func (d *Deployment) TextHash(script *Script) string {
	if script.DBT != nil {
		// Its own file may be empty, or the same in every project.
		return script.Hash
	}
	return digest([]string{string(script.Language), strings.ReplaceAll(d.Source(script), "\r\n", "\n")})
}

// Errors returns the problems that are not warnings.
func (d *Deployment) Errors() []diagnostic.Diagnostic {
	return slices.DeleteFunc(slices.Clone(d.Problems), func(p diagnostic.Diagnostic) bool { return !p.IsError() })
}

// ProblemsIn returns the problems of a folder's files and scripts, and those of the workspace as a whole.
func (d *Deployment) ProblemsIn(folder string) []diagnostic.Diagnostic {
	return ProblemsIn(d.Problems, folder)
}

// ProblemsIn is like the method, for problems that come without their deployment.
func ProblemsIn(problems []diagnostic.Diagnostic, folder string) []diagnostic.Diagnostic {
	prefix := folderPrefix(folder)
	return slices.DeleteFunc(slices.Clone(problems), func(p diagnostic.Diagnostic) bool {
		return strings.Contains(p.File, "/") && !strings.HasPrefix(p.File, prefix) && !strings.HasPrefix(p.Script, prefix)
	})
}

// FolderPath returns the full path of a folder given as etl, f/etl or f/etl/. An empty folder,
// which stands for the whole workspace, stays empty.
func FolderPath(folder string) string {
	folder = path.Clean("/" + folder)[1:]
	if top, _, nested := strings.Cut(folder, "/"); folder == "" || nested && (top == "f" || top == "u" || top == "g") {
		return folder
	}
	return "f/" + folder
}

func folderPrefix(folder string) string { return strings.TrimPrefix(FolderPath(folder)+"/", "/") }

// InFolder reports whether a script's path is in a folder or its subfolders.
func InFolder(folder, script string) bool { return strings.HasPrefix(script, folderPrefix(folder)) }

// Folders returns the folders that hold nodes, by name.
func (d *Deployment) Folders() []api.Folder {
	counts := map[string]int{}
	for _, script := range d.Scripts {
		if parts := strings.Split(script.Path, "/"); script.Node && len(parts) > 2 {
			counts[strings.TrimPrefix(parts[0]+"/"+parts[1], "f/")]++
		}
	}
	var folders []api.Folder
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		folders = append(folders, api.Folder{Name: name, Nodes: counts[name]})
	}
	return folders
}

// CheckFolder returns an error that says what to do if the folder holds no node.
func (d *Deployment) CheckFolder(folder string) error {
	prefix, hasScripts := folderPrefix(folder), false
	for _, script := range d.Scripts {
		if strings.HasPrefix(script.Path, prefix) {
			if hasScripts = true; script.Node {
				return nil
			}
		}
	}
	var names []string
	for _, known := range d.Folders() {
		names = append(names, known.Name)
	}
	fix := "put a script there whose first line is the comment `pipeline`, or run `millrace init` for a starter"
	if hasScripts {
		fix = "start each script of the pipeline with the comment `pipeline`"
	} else if len(names) > 0 {
		fix = spelling.Suggest(strings.TrimPrefix(FolderPath(folder), "f/"), names, "the pipelines here are "+strings.Join(names, ", "))
	}
	return diagnostic.NotFound.Errorf("there is no pipeline in %s", describeFolder(folder)).WithFix(fix)
}

func describeFolder(folder string) string {
	return cmp.Or(FolderPath(folder), "the workspace")
}

// NodesIn returns the nodes of a folder and its subfolders, each after those that trigger it.
func (d *Deployment) NodesIn(folder string) []*Script { return d.nodesIn(d.Graph(), folder) }

func (d *Deployment) nodesIn(graph *assets.Graph, folder string) []*Script {
	prefix := folderPrefix(folder)
	var nodes []*Script
	for _, path := range graph.Order() {
		if strings.HasPrefix(path, prefix) {
			nodes = append(nodes, d.Scripts[path])
		}
	}
	return nodes
}

// FindScript finds a script by its full path, or by its short name or file name within a folder.
// An empty folder means the whole workspace.
func (d *Deployment) FindScript(folder, name string) (*Script, error) {
	wanted, prefix := path.Clean(name), folderPrefix(folder)
	stem, _ := workspace.CutScriptSuffix(wanted)
	for _, exact := range []string{wanted, stem, prefix + wanted, prefix + stem} {
		if script := d.Scripts[exact]; script != nil {
			return script, nil
		}
	}
	var matches, all, spellings []string
	for _, full := range slices.Sorted(maps.Keys(d.Scripts)) {
		if !strings.HasPrefix(full, prefix) {
			continue
		}
		if strings.HasSuffix(full, "/"+stem) {
			matches = append(matches, full)
		}
		all, spellings = append(all, full), append(spellings, full, path.Base(full))
	}
	if len(matches) == 1 {
		return d.Scripts[matches[0]], nil
	}
	if len(matches) > 1 {
		return nil, diagnostic.InvalidArgument.Errorf("%q could be %s", name, strings.Join(matches, " or ")).WithFix("write the full path")
	}
	fix := "`millrace pipeline list` and `millrace pipeline show` name the scripts"
	if nearest, ok := spelling.Nearest(stem, spellings); ok {
		fix = fmt.Sprintf("did you mean %s?", all[slices.Index(spellings, nearest)/2])
	}
	return nil, diagnostic.NotFound.Errorf("there is no script %q in %s", name, describeFolder(folder)).WithFix(fix)
}

// Subscriptions returns a function that reports whether a change to an asset triggers any script.
func (d *Deployment) Subscriptions() func(assets.Asset) bool {
	exact := map[assets.Asset]bool{}
	var patterns []assets.Asset
	for _, script := range d.Scripts {
		for _, trigger := range script.Triggers {
			if exact[trigger] = true; trigger.IsPattern() {
				patterns = append(patterns, trigger)
			}
		}
	}
	return func(asset assets.Asset) bool {
		return exact[asset] || slices.ContainsFunc(patterns, func(p assets.Asset) bool { return p.Matches(asset) })
	}
}

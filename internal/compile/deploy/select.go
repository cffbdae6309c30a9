package deploy

import (
	"maps"
	"slices"

	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// Selection is the part of a pipeline that one `pipeline run` considers.
type Selection struct {
	// Nodes has each node after those that trigger it.
	Nodes []*Script
	// Roots holds the paths of the nodes that run whether or not an input changed.
	Roots map[string]bool
	// LeftOut holds the nodes that wait for an event or an upload.
	LeftOut []*Script
}

// Select chooses the nodes of a folder to run. If from is set, that script is the root and only its
// descendants are considered. If to holds scripts or asset URIs, only what leads to them is.
// bound holds the paths of the nodes that are given their upload or event, which makes them roots.
func (d *Deployment) Select(folder, from string, to []string, bound map[string]bool) (Selection, error) {
	if err := d.CheckFolder(folder); err != nil {
		return Selection{}, err
	}
	s := selector{Deployment: d, graph: d.Graph(), folder: folder, inFolder: map[string]bool{}}
	nodes := d.nodesIn(s.graph, folder)
	for _, node := range nodes {
		s.inFolder[node.Path] = true
	}
	start, chosen, err := s.between(from, to)
	if err != nil {
		return Selection{}, err
	}
	for _, path := range slices.Sorted(maps.Keys(bound)) {
		if bound[path] && !chosen[path] {
			return Selection{}, diagnostic.InvalidArgument.Errorf("%s is given an input but is not among the nodes of this run", path).WithFix("leave the input out, or widen the folder, --from or --to")
		}
	}

	selection := Selection{Roots: map[string]bool{}}
	for _, node := range nodes {
		named := node.Path == start || bound[node.Path]
		switch {
		case !chosen[node.Path] || node.Library != nil:
		case node.NeedsEvent && !named:
			selection.LeftOut = append(selection.LeftOut, node)
		default:
			selection.Nodes = append(selection.Nodes, node)
			if named || start == "" && !slices.ContainsFunc(s.graph.Parents(node.Path), s.contains) {
				selection.Roots[node.Path] = true
			}
		}
	}
	return selection, nil
}

type selector struct {
	*Deployment
	graph    *assets.Graph
	folder   string
	inFolder map[string]bool
}

func (s selector) contains(path string) bool { return s.inFolder[path] }

// between returns the path of from, and the folder's nodes that lie on a way from it to one of the ends.
func (s selector) between(from string, to []string) (start string, chosen map[string]bool, err error) {
	chosen = maps.Clone(s.inFolder)
	keep := func(kept map[string]bool) {
		maps.DeleteFunc(chosen, func(path string, _ bool) bool { return !kept[path] })
	}
	if from != "" {
		if start, err = s.node(from); err != nil {
			return "", nil, err
		}
		keep(s.graph.Descendants(start))
	}
	var ends []string
	for _, end := range to {
		paths, err := s.end(end)
		if err != nil {
			return "", nil, err
		}
		if !slices.ContainsFunc(paths, func(path string) bool { return chosen[path] }) {
			return "", nil, diagnostic.InvalidArgument.Errorf("%s does not lead to %s", start, end).WithFixf("`millrace pipeline show %s` draws what does", s.folder)
		}
		ends = append(ends, paths...)
	}
	if len(to) > 0 {
		keep(s.graph.Ancestors(ends...))
	}
	return start, chosen, nil
}

func (s selector) node(name string) (string, error) {
	script, err := s.FindScript(s.folder, name)
	switch {
	case err != nil:
		return "", err
	case !script.Node:
		return "", diagnostic.InvalidArgument.Errorf("%s is not a node", script.Path).WithFixf("start %s with the comment `pipeline`", script.File)
	case !s.contains(script.Path):
		return "", diagnostic.NotFound.Errorf("%s is not in %s", script.Path, describeFolder(s.folder)).WithFix("run the folder that holds it")
	}
	return script.Path, nil
}

// end returns the nodes that a script's name or an asset's URI stands for.
func (s selector) end(name string) ([]string, error) {
	if !assets.IsURI(name) {
		path, err := s.node(name)
		if err == nil {
			return []string{path}, nil
		}
		// A table may be written t or main/t as well.
		for _, uri := range []string{"ducklake://" + name, "ducklake://" + assets.DefaultStore + "/" + name} {
			if producers, tableErr := s.end(uri); tableErr == nil {
				return producers, nil
			}
		}
		return nil, err
	}
	asset, err := assets.Parse(name)
	if err != nil {
		return nil, err
	}
	producers := slices.DeleteFunc(s.graph.Producers(asset), func(path string) bool { return !s.contains(path) })
	if len(producers) > 0 {
		return producers, nil
	}
	var written []assets.Asset
	for _, path := range slices.Sorted(maps.Keys(s.inFolder)) {
		written = append(written, s.Scripts[path].Writes...)
	}
	fix := suggestNearest(asset, written, "name a script, or an asset that `millrace pipeline show` draws")
	return nil, diagnostic.NotFound.Errorf("no node in %s writes %s", describeFolder(s.folder), asset).WithFix(fix)
}

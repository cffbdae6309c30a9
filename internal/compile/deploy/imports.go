package deploy

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/compile/infer"
)

// resolveImports follows a script's imports through the workspace, and settles its packages and its hash.
func (c *compiler) resolveImports(u *unit) {
	var outside []infer.Import
	files := []string{u.File}
	for i := 0; i < len(files); i++ {
		for _, imported := range c.factsOf(files[i], u.Language).Imports {
			found, local := c.locate(u.Language, files[i], imported)
			if !local {
				outside = append(outside, imported)
			}
			if i == 0 {
				c.checkImport(u, imported, local, found)
			}
			for _, file := range found {
				if !slices.Contains(files, file) {
					files = append(files, file)
				}
			}
		}
	}
	if len(files) > 1 {
		u.Imports = slices.Sorted(slices.Values(files[1:]))
	}
	switch u.Language {
	case Python:
		c.choosePyPIPackages(u, outside)
	case TypeScript:
		c.chooseNPMPackages(u, outside)
	}

	parts := []string{u.source, string(u.Language), string(c.Files[u.item.MetadataFile]), u.item.Lock, strings.Join(u.Packages, "\n")}
	for _, file := range u.Imports {
		parts = append(parts, file, string(c.Files[file]))
	}
	for _, snippet := range u.prelude {
		parts = append(parts, snippet.SQL)
	}
	u.Hash = digest(parts)
}

func (c *compiler) checkImport(u *unit, imported infer.Import, local bool, found []string) {
	if local && len(found) == 0 {
		c.warn(u, imported.Line, fmt.Sprintf("the workspace has no script to import as %s", imported.Module), "create it, or correct the name")
	}
	if local || u.Language != Python || len(infer.PyPIPackages(imported)) == 0 {
		return
	}
	if sibling := c.pythonFiles[pythonModule(path.Dir(u.File))+"."+imported.Module]; sibling != "" && sibling != u.File {
		c.warn(u, imported.Line, fmt.Sprintf("%s is taken for a package on PyPI, not for %s", imported.Module, sibling),
			fmt.Sprintf("to import the script, write `from .%s import ...`", imported.Module))
	}
}

// locate reports whether an import in the given file points into the workspace, and returns the files that it loads.
func (c *compiler) locate(language Language, from string, imported infer.Import) (files []string, local bool) {
	if language == Python {
		return c.locatePython(from, imported)
	}
	target := imported.Module
	switch {
	case strings.HasPrefix(target, "."):
		target = path.Join(path.Dir(from), target)
	case strings.HasPrefix(target, "/"):
		target = path.Clean(target)[1:]
	default:
		return nil, false
	}
	stem := strings.TrimSuffix(strings.TrimSuffix(target, ".ts"), ".js")
	for _, file := range []string{target, stem + ".ts", stem + ".bun.ts", stem + ".js", stem + "/index.ts"} {
		if _, exists := c.Files[file]; exists {
			return []string{file}, true
		}
	}
	return nil, true
}

func (c *compiler) locatePython(from string, imported infer.Import) (files []string, local bool) {
	module := strings.TrimLeft(imported.Module, ".")
	if dots := len(imported.Module) - len(module); dots > 0 {
		module = strings.Trim(pythonModule(path.Join(path.Dir(from), strings.Repeat("../", dots-1)))+"."+module, ".")
	} else if top, _, _ := strings.Cut(module, "."); top != "f" && top != "u" && top != "g" {
		return nil, false
	}
	for _, name := range slices.Concat([]string{"", "__init__"}, imported.Names) {
		if file := c.pythonFiles[pythonModule(strings.TrimSuffix(module+"."+name, "."))]; file != "" {
			files = append(files, file)
		}
	}
	return files, true
}

func pythonModules(files map[string][]byte) map[string]string {
	modules := map[string]string{}
	for _, file := range slices.Sorted(maps.Keys(files)) {
		if stem, ok := strings.CutSuffix(file, ".py"); ok {
			modules[pythonModule(stem)] = file
		}
	}
	return modules
}

// pythonModule returns the key under which a path or a module is found. As in Windmill,
// a hyphen is written as an underscore, and a leading digit gains one.
func pythonModule(name string) string {
	parts := strings.FieldsFunc(strings.ToLower(strings.ReplaceAll(name, "-", "_")), func(r rune) bool { return r == '/' || r == '.' })
	for i, part := range parts {
		if '0' <= part[0] && part[0] <= '9' {
			parts[i] = "_" + part
		}
	}
	return strings.Join(parts, ".")
}

package deploy

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/compile/infer"
	"github.com/millrace/millrace/internal/compile/workspace"
)

// pythonClient is installed whenever it is imported, even if a list that claims to be complete forgets it.
const pythonClient = "wmill"

// choosePyPIPackages prefers a lock, then requirement comments and shared lists, then imports.
func (c *compiler) choosePyPIPackages(u *unit, imports []infer.Import) {
	own := infer.PythonRequirements(u.source)
	u.PythonVersion = cmp.Or(own.Python, infer.PythonRequirements(u.item.Lock).Python)
	listed := requirementLines(u.item.Lock)
	locked := len(listed) > 0
	if !locked {
		listed = c.listedRequirements(u, own)
	}
	var pinned, inferred []string
	for _, imported := range imports {
		switch {
		case (locked || own.Complete) && imported.Module != pythonClient:
		case imported.Pin != "":
			pinned = append(pinned, imported.Pin)
		default:
			inferred = append(inferred, infer.PyPIPackages(imported)...)
		}
	}
	u.Packages = slices.Concat(listed, pinned)
	for _, name := range inferred {
		if !slices.ContainsFunc(u.Packages, func(chosen string) bool { return projectName(chosen) == projectName(name) }) {
			u.Packages = append(u.Packages, name)
		}
	}
	slices.Sort(u.Packages)
	u.Packages = slices.Compact(u.Packages)
}

func (c *compiler) listedRequirements(u *unit, own infer.Requirements) []string {
	listed := own.Specifiers
	for _, name := range own.Files {
		file := "dependencies/" + name + ".requirements.in"
		if name == "default" {
			file = "dependencies/requirements.in"
		}
		content, exists := c.Files[file]
		if !exists {
			c.fail(u, own.FilesLine, fmt.Sprintf("there is no %s", file),
				"words on this line name shared lists; put each package on a comment line of its own below it")
		}
		listed = append(listed, requirementLines(workspace.Text(content))...)
	}
	if own.Complete {
		return listed
	}
	if len(listed) == 0 {
		listed = requirementLines(workspace.Text(c.Files["dependencies/requirements.in"]))
	}
	for _, file := range u.Imports {
		listed = append(listed, infer.PythonRequirements(workspace.Text(c.Files[file])).Specifiers...)
	}
	return listed
}

var (
	// requirementNoise is a comment, an installer's option or a line continuation.
	requirementNoise = regexp.MustCompile(`(?:^|\s)[#-].*|\\\s*$`)
	leadingProject   = regexp.MustCompile(`^[\w.-]+`)
	projectSeparator = regexp.MustCompile(`[_.-]+`)
)

func requirementLines(text string) []string {
	var specifiers []string
	for line := range strings.Lines(text) {
		if line = strings.TrimSpace(requirementNoise.ReplaceAllString(line, "")); line != "" {
			specifiers = append(specifiers, line)
		}
	}
	return specifiers
}

// projectName returns the name in a specifier, in the form in which PyPI compares names.
func projectName(specifier string) string {
	return strings.ToLower(projectSeparator.ReplaceAllString(leadingProject.FindString(specifier), "-"))
}

// lockedPackage is a registry package's line in Bun's lockfile: its place, its name and the rest.
var lockedPackage = regexp.MustCompile(`(?m)^\s*"([^"]+)": \["(@?[^@"]+)@\d(.*)`)

// chooseNPMPackages takes each version from the import, or else the lock, or else the shared package.json.
func (c *compiler) chooseNPMPackages(u *unit, imports []infer.Import) {
	manifest, lockfile, _ := strings.Cut(u.item.Lock, "//bun.lock")
	locked, shared := dependencies(manifest), dependencies(workspace.Text(c.Files["dependencies/package.json"]))
	versions := map[string]string{}
	for _, imported := range imports {
		if name, version, ok := infer.NPMPackage(imported.Module); ok {
			versions[name] = cmp.Or(versions[name], version)
		}
	}
	// Naming what the lock has at its top level holds the packages' own dependencies to it too.
	for _, entry := range lockedPackage.FindAllStringSubmatch(lockfile, -1) {
		forSomePlatforms := strings.Contains(entry[3], `"os":`) || strings.Contains(entry[3], `"cpu":`)
		if name := entry[1]; name == entry[2] && !forSomePlatforms {
			versions[name] = cmp.Or(versions[name], resolvedVersion(lockfile, name))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(versions)) {
		version := cmp.Or(versions[name], resolvedVersion(lockfile, name), locked[name], shared[name])
		if version != "" && version != "latest" {
			name += "@" + version
		}
		u.Packages = append(u.Packages, name)
	}
	slices.Sort(u.Packages)
}

// dependencies returns the versions in a package.json. One that does not parse pins nothing.
func dependencies(manifest string) map[string]string {
	var parsed struct {
		Dependencies map[string]string `json:"dependencies"`
	}
	if json.Unmarshal([]byte(manifest), &parsed) != nil {
		return nil
	}
	return parsed.Dependencies
}

// resolvedVersion finds the exact version of a package in Bun's text lockfile.
func resolvedVersion(lockfile, name string) string {
	_, rest, _ := strings.Cut(lockfile, fmt.Sprintf(`"%s": ["%[1]s@`, name))
	version, _, _ := strings.Cut(rest, `"`)
	return version
}

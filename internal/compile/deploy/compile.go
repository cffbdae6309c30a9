package deploy

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"

	"github.com/millrace/millrace/internal/compile/infer"
	"github.com/millrace/millrace/internal/compile/workspace"
	"github.com/millrace/millrace/internal/config/settings"
	"github.com/millrace/millrace/internal/config/version"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// compiler holds what is needed only while a deployment is made.
type compiler struct {
	*Deployment
	settings *settings.Settings
	items    workspace.Items
	// units is in order of path.
	units []*unit
	// written holds what the scripts write, which is all that the compiler knows of a table's existence.
	written map[assets.Asset]bool
	// modules holds the facts of each file that has been read, by file.
	modules map[string]infer.Facts
	// pythonFiles finds a Python file by the name under which it is imported.
	pythonFiles map[string]string
}

// unit is a script being compiled.
type unit struct {
	*Script
	item   *workspace.Script
	source string
	// readable is false for a file that is too long or in the wrong encoding, whose body is not looked at.
	readable bool
	facts    infer.Facts
	// prelude holds the library macros that the script needs.
	prelude []sqltext.Snippet
	// triggerLines holds the line that makes each trigger one.
	triggerLines map[assets.Asset]int
}

// Compile checks a workspace and builds its graph. It never fails: what is wrong is in the
// deployment's Problems. In one build, the same files and settings always give the same deployment.
func Compile(files map[string][]byte, s *settings.Settings) *Deployment {
	items := workspace.Parse(files)
	c := &compiler{
		Deployment: &Deployment{
			Format: Format, ID: deploymentID(files, s), Files: files, Scripts: map[string]*Script{},
			Schedules: items.Schedules, Triggers: items.Triggers, Problems: items.Problems, Maintenance: s.Maintenance,
		},
		settings: s, items: items, modules: map[string]infer.Facts{}, pythonFiles: pythonModules(files),
	}
	// Empty maps stay nil, as they would after a trip through JSON.
	if len(items.Variables) > 0 {
		c.Variables = items.Variables
	}
	if len(items.Resources) > 0 {
		c.Resources = items.Resources
	}
	for _, path := range slices.Sorted(maps.Keys(items.Scripts)) {
		c.units = append(c.units, c.readScript(items.Scripts[path]))
	}
	c.checkLibraries()
	c.gatherWrites()
	for _, u := range c.units {
		c.resolveEdges(u)
		u.define()
	}
	c.checkSQL()
	c.checkMetrics()
	for _, u := range c.units {
		c.resolveImports(u)
		c.checkScript(u)
		c.checkWrites(u)
		c.checkRuntime(u)
	}
	c.checkTriggers()
	c.checkMirrors()
	c.checkEachTableScripts()
	c.checkQuarantines()
	c.linkVolumes()
	c.linkSourceTables()
	c.checkGraph()
	c.deferTests()
	c.assignProblems()
	return c.Deployment
}

func (c *compiler) fail(u *unit, line int, message, fix string) {
	c.report(u, diagnostic.Diagnostic{Code: diagnostic.InvalidDefinition, Line: line, Severity: diagnostic.Error, Message: message, Fix: fix})
}

func (c *compiler) warn(u *unit, line int, message, fix string) {
	c.report(u, diagnostic.Diagnostic{Code: diagnostic.InvalidDefinition, Line: line, Severity: diagnostic.Warning, Message: message, Fix: fix})
}

// report records problems that were found in the unit's source.
func (c *compiler) report(u *unit, problems ...diagnostic.Diagnostic) {
	for _, problem := range problems {
		problem.File, problem.Script = u.File, u.Path
		c.Problems = append(c.Problems, problem)
	}
}

// assignProblems sorts the problems and gives each script its errors.
func (c *compiler) assignProblems() {
	slices.SortFunc(c.Problems, diagnostic.Compare)
	c.Problems = slices.Compact(c.Problems)
	for _, problem := range c.Problems {
		if script := c.Scripts[problem.Script]; script != nil && problem.IsError() {
			script.Errors = append(script.Errors, problem)
		}
	}
}

// deploymentID covers the compiler's version, so that a fix to the compiler takes effect on files that have not changed.
func deploymentID(files map[string][]byte, s *settings.Settings) string {
	parts := []string{version.Build, fmt.Sprint(
		Format, s.ReadsTrigger, s.Email.Listen != "", s.Maintenance,
		slices.Sorted(maps.Keys(s.Storages)), slices.Sorted(maps.Keys(s.Lakes)),
		slices.Sorted(maps.Keys(s.DataTables)), slices.Sorted(maps.Keys(s.Warehouses)),
	)}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		parts = append(parts, name, string(files[name]))
	}
	return digest(parts)
}

// digest returns 128 bits of a hash in which no part can run into the next.
func digest(parts []string) string {
	hash := sha256.New()
	for _, part := range parts {
		hash.Write(fmt.Appendf(nil, "%d:%s", len(part), part))
	}
	return hex.EncodeToString(hash.Sum(nil)[:16])
}

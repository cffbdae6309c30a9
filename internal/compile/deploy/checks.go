package deploy

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/millrace/millrace/internal/compile/infer"
	"github.com/millrace/millrace/internal/config/spelling"
	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/assets"
	"github.com/millrace/millrace/pkg/diagnostic"
)

// checkSQL finds syntax errors in all DuckDB scripts at once, and then the errors of managed bodies that parse.
func (c *compiler) checkSQL() {
	var units []*unit
	var sources []string
	for _, u := range c.units {
		if u.Language == DuckDB && u.readable {
			units, sources = append(units, u), append(sources, u.source)
		}
	}
	faults, err := infer.CheckSyntax(sources)
	if err != nil {
		c.warn(units[0], 1, "the syntax of the SQL scripts was not checked: "+err.Error(), "run `millrace doctor`")
		faults = make([][]diagnostic.Diagnostic, len(units))
	}
	for i, u := range units {
		c.report(u, faults[i]...)
		m := u.Annotations.Materialize
		if m == nil && u.Node {
			c.checkInMemoryTable(u)
		}
		if m == nil || m.Manual || len(faults[i]) > 0 {
			continue
		}
		_, err := sqltext.SplitManaged(u.source)
		if fault, ok := diagnostic.As(err, diagnostic.InvalidSQL); ok {
			c.fail(u, fault.Line, fault.Message, fault.Fix)
		}
	}
}

// checkInMemoryTable warns of a node that ends by making a table in memory, where nothing can read it.
func (c *compiler) checkInMemoryTable(u *unit) {
	statements, err := sqltext.Split(u.source)
	if err != nil || len(statements) == 0 || slices.ContainsFunc(statements, func(s sqltext.Statement) bool { return s.Tokens.At(0).Is("USE", "SET") }) {
		return
	}
	last := statements[len(statements)-1]
	i := 1
	for last.Tokens.At(i).Is("OR", "REPLACE") {
		i++
	}
	if last.Verb() != "CREATE" || !last.Tokens.At(i).Is("TABLE", "VIEW") {
		return
	}
	for i++; last.Tokens.At(i).Is("IF", "NOT", "EXISTS"); {
		i++
	}
	if name, _ := last.Tokens.Name(i); len(name) == 1 {
		c.warn(u, last.Line, name[0]+" is made in memory, and is gone when the script ends",
			fmt.Sprintf("name it ducklake.main.%s, or keep only the query and add `-- materialize ducklake://main/%[1]s`", name[0]))
	}
}

func (c *compiler) checkSize(u *unit) bool {
	fits := len(c.Files[u.File]) <= MaxScriptBytes
	if !fits {
		c.fail(u, 1, fmt.Sprintf("the script is over %d MiB", MaxScriptBytes>>20), "keep its data in an object, and read that")
	}
	return fits
}

// checkEncoding catches text that DuckDB refuses, and UTF-16, in which annotations go unseen.
func (c *compiler) checkEncoding(u *unit) bool {
	for i, line := range strings.Split(u.source, "\n") {
		if strings.Contains(line, "\x00") || u.Language == DuckDB && !utf8.ValidString(line) {
			c.fail(u, i+1, "the file is not UTF-8 text", "save it with the encoding UTF-8")
			return false
		}
	}
	return true
}

// checkScript applies the rules that need no other script's graph.
func (c *compiler) checkScript(u *unit) {
	a := u.Annotations
	if m := a.Materialize; m != nil && m.Target.Kind == assets.Lake && u.Language != DuckDB {
		c.fail(u, m.Line, fmt.Sprintf("only a DuckDB script can materialize a lake table, and this one is %s", u.Language),
			"remove the line and write the table with wmill.ducklake(), or land an object and load it with a DuckDB script")
	}
	if a.MacrosLine > 0 && u.Language != DuckDB {
		c.fail(u, a.MacrosLine, "only a DuckDB script can be a macro library", "remove the line")
	}
	if len(a.Volumes) > 0 && strings.HasSuffix(u.File, ".sql") {
		c.fail(u, a.Volumes[0].Line, "an SQL script cannot mount a volume", "use Python, TypeScript or Bash for this step")
	}
	c.checkTriggerLines(u)
	c.checkStores(u)
	c.checkReferences(u)
	if !u.Node {
		c.checkNonNode(u)
		return
	}
	if !strings.Contains(path.Dir(u.Path), "/") {
		c.fail(u, 1, "a node must be inside a folder, which is its pipeline", fmt.Sprintf("move it to %s/<folder>/", path.Dir(u.Path)))
	}
	if (u.Language == Python || u.Language == TypeScript) && !u.facts.HasMain && len(u.facts.Problems) == 0 {
		c.warn(u, 1, "the script has no main function, so a run has nothing to call",
			"add `def main():` in Python, or `export async function main()` in TypeScript")
	}
	for _, event := range a.Events {
		c.checkEvent(u, event)
	}
}

// checkNonNode warns of on or materialize lines in a script that has no pipeline line.
func (c *compiler) checkNonNode(u *unit) {
	var lines []int
	for _, input := range u.Annotations.On {
		lines = append(lines, input.Line)
	}
	for _, event := range u.Annotations.Events {
		lines = append(lines, event.Line)
	}
	if m := u.Annotations.Materialize; m != nil {
		lines = append(lines, m.Line)
	}
	if len(lines) > 0 {
		c.warn(u, slices.Min(lines), "the script has no pipeline line, so it is not in the graph", "add a comment that says only `pipeline` at the top")
	}
}

func (c *compiler) checkEvent(u *unit, event assets.Event) {
	switch event.Kind {
	case assets.OnWebhook:
	case assets.OnUpload:
		c.checkUpload(u, event.Line)
	case assets.OnSchedule:
		if !slices.ContainsFunc(c.Schedules, func(s Schedule) bool { return s.Script == u.Path }) && !c.hasFaultyFile(u, ".schedule.") {
			c.warn(u, event.Line, "no schedule file starts this script, so it runs only by hand",
				fmt.Sprintf(`create %s.schedule.yaml with script_path: %[1]s, schedule: "0 0 6 * * *" and timezone: UTC`, u.Path))
		}
	default:
		if !c.hasFaultyFile(u, "."+event.Kind+"_trigger.") && !slices.ContainsFunc(c.Triggers, func(t Trigger) bool { return t.Script == u.Path && t.Kind == event.Kind }) {
			c.warn(u, event.Line, fmt.Sprintf("no %s trigger file starts this script", event.Kind),
				fmt.Sprintf("create %s.%s_trigger.yaml with script_path: %[1]s", u.Path, event.Kind))
		}
	}
}

func (c *compiler) hasFaultyFile(u *unit, suffix string) bool {
	return slices.ContainsFunc(c.items.Problems, func(p diagnostic.Diagnostic) bool { return p.Script == u.Path && strings.Contains(p.File, suffix) })
}

func (c *compiler) checkUpload(u *unit, line int) {
	declaration, known := map[Language]string{
		DuckDB:     "add the line `-- $file (s3object)`, and read it with read_csv($file)",
		PostgreSQL: "add the line `-- $1 file (s3object)`, which gives the file's rows as jsonb",
		Python:     "write `def main(file: wmill.S3Object):`",
		TypeScript: "write `export async function main(file: wmill.S3Object)`",
	}[u.Language]
	if known && !slices.ContainsFunc(u.Params, func(p Param) bool { return p.Object }) {
		c.fail(u, line, "on data_upload needs an S3Object parameter to receive the file", declaration)
	}
}

// checkStores reports each storage, lake, data table and warehouse that is not configured, where it is first named.
func (c *compiler) checkStores(u *unit) {
	a := u.Annotations
	uses := slices.Clone(u.facts.Uses)
	for _, input := range slices.Concat(a.On, a.Mute) {
		uses = append(uses, infer.Use{Asset: input.Asset, Line: input.Line})
	}
	if m := a.Materialize; m != nil {
		uses = append(uses, infer.Use{Asset: m.Target, Line: m.Line})
	}
	for _, test := range a.DataTests {
		uses = append(uses, infer.Use{Asset: test.To.Asset, Line: test.Line})
	}
	slices.SortStableFunc(uses, func(a, b infer.Use) int { return cmp.Compare(a.Line, b.Line) })
	checked := map[assets.Asset]bool{}
	for _, use := range uses {
		if store := storeOf(use.Asset); !checked[store] {
			checked[store] = true
			if missing, ok := diagnostic.As(c.settings.Check(use.Asset), diagnostic.NotConfigured); ok {
				c.fail(u, use.Line, missing.Message, missing.Fix)
			}
		}
	}
}

// storeOf returns the storage, lake, database or resource that holds an asset.
func storeOf(asset assets.Asset) assets.Asset {
	separator := "/"
	if asset.Kind == assets.Resource {
		separator = "?"
	}
	asset.Path, _, _ = strings.Cut(asset.Path, separator)
	return asset
}

// checkReferences looks for the scripts that annotations name.
func (c *compiler) checkReferences(u *unit) {
	for _, test := range u.Annotations.DataTests {
		if test.Script != "" && c.Scripts[test.Script] == nil {
			c.fail(u, test.Line, "there is no test script "+test.Script, c.suggestScript(test.Script))
		}
	}
	for _, use := range u.Annotations.Uses {
		if library := c.Scripts[use.Script]; library == nil {
			c.warn(u, use.Line, "there is no macro library "+use.Script, c.suggestScript(use.Script))
		} else if library.Annotations.MacrosLine == 0 {
			c.warn(u, use.Line, use.Script+" is not a macro library", "add the line `-- macros` to "+library.File)
		}
	}
}

func (c *compiler) suggestScript(written string) string {
	return spelling.Suggest(written, slices.Collect(maps.Keys(c.Scripts)), "create it, or correct the path, which has no suffix")
}

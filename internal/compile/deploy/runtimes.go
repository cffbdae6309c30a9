package deploy

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/millrace/millrace/internal/compile/infer"
	"github.com/millrace/millrace/pkg/assets"
)

// Unsupported says why no worker runs a script of the language, and what to do. Both are empty if workers run it.
func (l Language) Unsupported() (message, fix string) {
	if slices.Contains([]Language{DuckDB, PostgreSQL, Python, TypeScript, Bash, DBT}, l) {
		return "", ""
	}
	fix = "rewrite the step in one of those, or have a Bash script call it"
	if l == "deno" || l == "nativets" {
		fix = "end the file's name in .bun.ts, so that Bun runs it"
	}
	return fmt.Sprintf("Millrace does not run %s scripts; it runs DuckDB, PostgreSQL, Python, TypeScript on Bun, and Bash", l), fix
}

// checkRuntime applies the rules of the script's language.
func (c *compiler) checkRuntime(u *unit) {
	// A workspace may hold many scripts that no pipeline runs, and their language concerns nobody.
	switch message, fix := u.Language.Unsupported(); {
	case message == "":
	case u.Node:
		c.fail(u, 1, message, fix)
	case slices.ContainsFunc(c.Schedules, func(s Schedule) bool { return s.Script == u.Path }):
		c.warn(u, 1, message, fix)
	}
	c.checkMounts(u)
}

// postgreSQLFacts adds to a script's own text the database that its schedules give it, and what it exports.
func (c *compiler) postgreSQLFacts(u *unit) infer.Facts {
	var databases []string
	for _, schedule := range c.Schedules {
		var database string
		if schedule.Script == u.Path && json.Unmarshal(schedule.Args[infer.DatabaseArgument], &database) == nil {
			databases = append(databases, database)
		}
	}
	database := ""
	if databases = slices.Compact(databases); len(databases) == 1 {
		database = databases[0]
	}
	facts := infer.PostgreSQL(database, u.source)
	switch export, fault := infer.ParseExport(u.source); {
	case fault != nil:
		c.fail(u, fault.Line, fault.Message, fault.Fix)
	case export != nil:
		objects := assets.NewObject(export.Storage, export.Folder(u.Path)+"/*."+export.Format)
		facts.Uses = append(facts.Uses, infer.Use{Asset: objects, Access: infer.Write, Line: export.Line})
	}
	return facts
}

package deploy

import (
	"slices"

	"github.com/millrace/millrace/pkg/assets"
)

// runnable lists the languages that workers run.
var runnable = []Language{DuckDB, Python, TypeScript}

// findUnsupported lists the valid lines whose behaviour this version lacks. Each refuse is one
// feature: delete it when the feature arrives.
func (c *compiler) findUnsupported(u *unit) {
	refuse := func(used bool, line int, feature, fix string) {
		if used && line > 0 {
			u.Unsupported = append(u.Unsupported, assets.Problem{
				File: u.File, Line: line, Severity: assets.Error, Message: feature + " is not supported yet", Fix: fix, Script: u.Path,
			})
		}
	}
	const remove = "remove the line to run the script without it"
	a := u.Annotations

	refuse(!slices.Contains(runnable, u.Language), 1, "the language "+string(u.Language), "write this step in DuckDB SQL, Python or TypeScript for Bun")
	refuse(a.TriggerAll, a.TriggerLine, "trigger all", remove)
	refuse(true, a.Debounce.Line, "debounce", remove)
	refuse(true, a.Freshness.Line, "freshness", remove)
	refuse(true, a.Timeout.Line, "timeout", remove)
	refuse(true, a.MacrosLine, "a library of macros", "define the macros with CREATE TEMP MACRO in the scripts that call them")
	if p := a.Partitioned; p != nil {
		refuse(true, p.Line, "partitioned", remove)
	} else {
		refuse(true, u.facts.PartitionLine, assets.PartitionToken, "declare an argument, as in `-- $day (text)`, and pass it with --arg")
	}
	for _, input := range a.On {
		refuse(input.Asset.IsPattern(), input.Line, "an on line with a glob or {partition}", "name one asset on each on line")
		refuse(input.Asset.Kind == assets.Volume, input.Line, "on volume://", remove)
		refuse(input.Asset.Kind == assets.Relation, input.Line, "on dbt://", remove)
		refuse(true, input.Debounce.Line, "debounce=", "remove the option")
	}
	if m := a.Materialize; m != nil {
		refuse(m.Manual, m.Line, "materialize manual", "remove the line; what the script writes is inferred")
		refuse(m.Target.IsPattern(), m.Line, "a target with {partition}", "name one table")
		refuse(m.Strategy == assets.History, m.Line, "history", "use key= alone, which keeps the latest row for each key")
		refuse(m.OrderBy != "", m.Line, "order_by=", "keep one row for each key in the query, with QUALIFY")
		refuse(!slices.Contains([]string{"", "warn", "fail"}, m.OnSchemaChange), m.Line, "on_schema_change="+m.OnSchemaChange, "remove the option, which keeps the schema frozen")
	}
	for _, test := range a.DataTests {
		refuse(true, test.Line, "data_test", remove)
	}
	for _, use := range a.Uses {
		refuse(true, use.Line, "use", "define the macros in this script with CREATE TEMP MACRO")
	}
	for _, mount := range a.Volumes {
		refuse(true, mount.Line, "a volume", "keep the files in object storage")
	}

	slices.SortFunc(u.Unsupported, assets.CompareProblems)
	// A workspace may hold many scripts that no pipeline runs, and their limits concern nobody.
	if len(u.Unsupported) > 0 && (u.Node || slices.ContainsFunc(c.Schedules, func(s Schedule) bool { return s.Script == u.Path })) {
		for _, problem := range u.Unsupported {
			c.warn(u, problem.Line, problem.Message, problem.Fix)
		}
	}
}

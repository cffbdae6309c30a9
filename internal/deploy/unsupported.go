package deploy

import (
	"slices"

	"github.com/millrace/millrace/pkg/assets"
)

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
	const macros = "define the macros with CREATE TEMP MACRO in the scripts that call them"
	refuse(true, u.Annotations.MacrosLine, "a library of macros", macros)
	for _, use := range u.Annotations.Uses {
		refuse(true, use.Line, "use", macros)
	}

	slices.SortFunc(u.Unsupported, assets.CompareProblems)
	// A workspace may hold many scripts that no pipeline runs, and their limits concern nobody.
	if len(u.Unsupported) > 0 && (u.Node || slices.ContainsFunc(c.Schedules, func(s Schedule) bool { return s.Script == u.Path })) {
		for _, problem := range u.Unsupported {
			c.warn(u, problem.Line, problem.Message, problem.Fix)
		}
	}
}

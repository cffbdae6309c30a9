package deploy

import (
	"slices"

	"github.com/millrace/millrace/pkg/assets"
)

// runnable lists the languages that workers run.
var runnable = []Language{DuckDB, Python, TypeScript}

func unsupportedRuntimes(u *unit, refuse refusal) {
	a := u.Annotations
	refuse(!slices.Contains(runnable, u.Language), 1, "the language "+string(u.Language), "write this step in DuckDB SQL, Python or TypeScript for Bun")
	if m := a.Materialize; m != nil {
		refuse(m.Manual && m.Target.Kind == assets.Relation, m.Line, "materialize manual", "remove the line; what the script writes is inferred")
	}
	for _, input := range a.On {
		refuse(input.Asset.Kind == assets.Volume, input.Line, "on volume://", remove)
		refuse(input.Asset.Kind == assets.Relation, input.Line, "on dbt://", remove)
	}
	for _, mount := range a.Volumes {
		refuse(true, mount.Line, "a volume", "keep the files in object storage")
	}
}

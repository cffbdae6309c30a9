package deploy

import (
	"slices"

	"github.com/millrace/millrace/pkg/assets"
)

func unsupportedWrites(u *unit, refuse refusal) {
	a := u.Annotations
	if a.Partitioned == nil {
		refuse(true, u.facts.PartitionLine, assets.PartitionToken+" in a script that is not partitioned", "add a line such as `-- partitioned daily`")
	}
	if m := a.Materialize; m != nil {
		refuse(m.Manual && m.Target.Kind == assets.Lake, m.Line, "materialize manual", "remove the line; what the script writes is inferred")
		refuse(m.Target.IsPattern() && a.Partitioned == nil, m.Line, "a target with {partition}", "name one table")
		refuse(m.Strategy == assets.History, m.Line, "history", "use key= alone, which keeps the latest row for each key")
		refuse(m.OrderBy != "", m.Line, "order_by=", "keep one row for each key in the query, with QUALIFY")
		refuse(!slices.Contains([]string{"", "warn", "fail"}, m.OnSchemaChange), m.Line, "on_schema_change="+m.OnSchemaChange, "remove the option, which keeps the schema frozen")
	}
	for _, test := range a.DataTests {
		refuse(true, test.Line, "data_test", remove)
	}
}

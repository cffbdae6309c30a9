package graphview

import (
	"fmt"
	"strings"
	"text/tabwriter"

	"github.com/millrace/millrace/internal/compile/columns"
	"github.com/millrace/millrace/internal/compile/deploy"
)

// Refreshes lists, after an empty line, which of the folder's replaces can be refreshed incrementally, and what prevents the others. It is empty if there is no replace.
func Refreshes(d *deploy.Deployment, folder string, bound columns.Analysis) string {
	var out strings.Builder
	table := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	for _, node := range d.NodesIn(folder) {
		if refresh := bound.Refresh(node); refresh.Mode != "" {
			fmt.Fprintf(table, "%s\t%s\n", node.Path, strings.TrimSuffix(refresh.Mode+": "+refresh.Reason, ": "))
		}
	}
	if _ = table.Flush(); out.Len() == 0 {
		return ""
	}
	return "\nrefresh\n" + out.String()
}

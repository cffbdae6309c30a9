package deploy

import (
	"slices"

	"github.com/millrace/millrace/internal/sql/sqltext"
	"github.com/millrace/millrace/pkg/assets"
)

// findRefreshObstacle says what, apart from its query's plan, keeps a replace from an incremental refresh.
func (u *unit) findRefreshObstacle() string {
	m := u.Managed()
	if m == nil || m.Strategy != assets.Replace {
		return ""
	}
	body, _ := sqltext.SplitManaged(u.source) // Any error is among the script's.
	switch {
	case m.Refresh == "full":
		return "it has refresh=full"
	case u.Annotations.Partitioned != nil:
		return "it is partitioned, so each run computes one whole partition"
	case m.Quarantine.IsSet():
		return "it has quarantine="
	case u.ReadsOwnTable():
		return "it reads its own table"
	case len(u.Reads) == 0 && !u.facts.ReadsUnknown:
		return "it reads no table"
	case u.UsesTriggerEvents || slices.ContainsFunc(u.Params, func(p Param) bool { return p.Object }) ||
		slices.ContainsFunc(u.Reads, func(read assets.Asset) bool { return read.Kind != assets.Lake }):
		return "it reads something other than tables of a lake"
	case body.Query.IsOrdered():
		return "its query has ORDER BY, so the table is written whole, in order"
	case slices.ContainsFunc(body.Setup, func(s sqltext.Statement) bool { return s.Verb() == "LOAD" || s.Mentions("default_collation") }):
		return "it loads an extension, or sets a collation"
	}
	return ""
}

package assets

import (
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

// PartitionToken stands for the partition that a run works on.
const PartitionToken = "{partition}"

// IsPattern reports whether the asset stands for many: it holds a glob (*, **, ? or [a-z]) or {partition}.
func (a Asset) IsPattern() bool {
	// The ? in a resource's path introduces a table.
	return strings.Contains(a.Path, PartitionToken) || a.Kind != Resource && strings.ContainsAny(a.Path, "*?[")
}

// Matches reports whether concrete is the asset, or one of those that it stands for.
// Only ** crosses a slash.
func (a Asset) Matches(concrete Asset) bool {
	if a == concrete {
		return true
	}
	if a.Kind != concrete.Kind || !a.IsPattern() {
		return false
	}
	// A pattern that is malformed as a glob is an ordinary name with a bracket in it.
	matched, err := doublestar.Match(toGlob.Replace(a.Path), concrete.Path)
	return matched && err == nil
}

// toGlob also escapes what doublestar treats as special and DuckDB does not.
var toGlob = strings.NewReplacer(PartitionToken, "?*", "{", `\{`, "}", `\}`, `\`, `\\`)

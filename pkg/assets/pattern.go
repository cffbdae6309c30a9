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

// Overlaps reports whether some asset may be matched by both. Two patterns are
// taken to overlap if one matches the other, or covers the whole folder that it is in.
func (a Asset) Overlaps(b Asset) bool {
	covers := func(a, b Asset) bool {
		folder, whole := strings.CutSuffix(a.Path, "**")
		return a.Matches(b) || whole && a.Kind == b.Kind && strings.HasPrefix(b.Path, folder)
	}
	return covers(a, b) || covers(b, a)
}

// toGlob also escapes what doublestar treats as special and DuckDB does not.
var toGlob = strings.NewReplacer(PartitionToken, "?*", "{", `\{`, "}", `\}`, `\`, `\\`)

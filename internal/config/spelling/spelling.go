// Package spelling finds the name that a misspelt one was meant to be.
package spelling

import "strings"

// Nearest returns the candidate that name is most likely a misspelling of, if any is close enough.
// Of equally close candidates the alphabetically first wins, so their order does not matter.
func Nearest(name string, candidates []string) (string, bool) {
	limit := min(1+len(name)/5, 3)
	best, found := "", false
	for _, candidate := range candidates {
		d := Distance(strings.ToLower(name), strings.ToLower(candidate), limit)
		if d < limit || d == limit && (!found || candidate < best) {
			best, limit, found = candidate, d, true
		}
	}
	return best, found
}

// Distance counts the insertions, deletions, changes and swaps of neighbours that turn a into b.
// It gives up, with some larger number, once that exceeds limit.
func Distance(a, b string, limit int) int {
	for a != "" && b != "" && a[0] == b[0] {
		a, b = a[1:], b[1:]
	}
	if gap := max(len(a)-len(b), len(b)-len(a)); a == "" || b == "" || gap > limit {
		return gap
	}
	if limit == 0 {
		return 1
	}
	rest := min(Distance(a[1:], b[1:], limit-1), Distance(a[1:], b, limit-1), Distance(a, b[1:], limit-1))
	if len(a) > 1 && len(b) > 1 && a[0] == b[1] && a[1] == b[0] {
		rest = min(rest, Distance(a[2:], b[2:], limit-1))
	}
	return 1 + rest
}

// Suggest gives the fix for an unknown name: the nearest candidate if there is one, and otherwise the fallback.
func Suggest(name string, candidates []string, fallback string) string {
	if nearest, ok := Nearest(name, candidates); ok {
		return "did you mean " + nearest + "?"
	}
	return fallback
}

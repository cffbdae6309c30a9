package triggers

import (
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestRangesHoldExactlyThePositionsThatWereAdded(t *testing.T) {
	position := rapid.Custom(func(t *rapid.T) Position {
		return Position{History: rapid.SampledFrom([]string{"a", "b"}).Draw(t, "history"), Offset: rapid.Int64Range(0, 30).Draw(t, "offset")}
	})
	rapid.Check(t, func(t *rapid.T) {
		added := rapid.SliceOf(position).Draw(t, "added")
		var ranges Ranges
		for _, p := range added {
			ranges.AddPosition(p)
		}
		within := Within(ranges.List)
		for _, history := range []string{"a", "b", "c"} {
			for offset := range int64(32) {
				if p := (Position{History: history, Offset: offset}); within(p) != slices.Contains(added, p) || within(Position{history, offset, 1}) {
					t.Fatalf("%+v are wrong about %+v", ranges.List, p)
				}
			}
		}
	})
}

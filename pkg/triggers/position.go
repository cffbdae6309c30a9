package triggers

import (
	"cmp"
	"slices"
	"sort"
)

// Position is a record's place in a source's log. The time is part of it, because a log that is
// restored or made again gives old offsets to later records.
type Position struct {
	History string
	Offset  int64
	// Time is in microseconds.
	Time int64
}

// Interval is the offsets from First to Last, with both.
type Interval struct{ First, Last int64 }

// Range is some positions of one history.
type Range struct {
	History string
	// Intervals rise, and there is at least one.
	Intervals []Interval
	// Since and Until are the earliest and the latest time of its records.
	Since, Until int64
}

// Range holds the position alone.
func (p Position) Range() Range {
	return Range{History: p.History, Intervals: []Interval{{p.Offset, p.Offset}}, Since: p.Time, Until: p.Time}
}

// Bounds is the interval that holds all the others.
func (r Range) Bounds() Interval {
	return Interval{r.Intervals[0].First, r.Intervals[len(r.Intervals)-1].Last}
}

// contains reports whether the range has the offset, from the same time.
func (r Range) contains(p Position) bool {
	i := sort.Search(len(r.Intervals), func(i int) bool { return r.Intervals[i].Last >= p.Offset })
	return p.History == r.History && r.Since <= p.Time && p.Time <= r.Until && i < len(r.Intervals) && r.Intervals[i].First <= p.Offset
}

// Ranges gathers positions, in the order in which they were read. The zero value is empty.
type Ranges struct {
	List []Range
	// latest is the place in List of each history's last range.
	latest map[string]int
	// touched is the place of the range that was added to last.
	touched int
}

// AddPosition is Add for one position, and is quick for the offset after the one before.
func (s *Ranges) AddPosition(p Position) {
	if len(s.List) > 0 {
		r := &s.List[s.touched]
		if last := &r.Intervals[len(r.Intervals)-1]; last.Last+1 == p.Offset && r.History == p.History {
			last.Last, r.Since, r.Until = p.Offset, min(r.Since, p.Time), max(r.Until, p.Time)
			return
		}
	}
	s.Add(p.Range())
}

// Add extends the history's last range if the offsets go on rising, and otherwise starts another.
func (s *Ranges) Add(r Range) {
	i, known := s.latest[r.History]
	if !known || r.Bounds().First <= s.List[i].Bounds().Last {
		if s.latest == nil {
			s.latest = map[string]int{}
		}
		s.latest[r.History], s.touched = len(s.List), len(s.List)
		s.List = append(s.List, Range{History: r.History, Intervals: slices.Clone(r.Intervals), Since: r.Since, Until: r.Until})
		return
	}
	s.touched = i
	open, rest := &s.List[i], r.Intervals
	if last := &open.Intervals[len(open.Intervals)-1]; last.Last+1 == rest[0].First {
		last.Last, rest = rest[0].Last, rest[1:]
	}
	open.Intervals, open.Since, open.Until = append(open.Intervals, rest...), min(open.Since, r.Since), max(open.Until, r.Until)
}

// Repeats reports whether the offsets of some history have gone back, so that two ranges may share a position.
func (s *Ranges) Repeats() bool { return len(s.List) > len(s.latest) }

// Within gives a test of whether any of the ranges contains a position.
func Within(ranges []Range) func(Position) bool {
	sorted := slices.SortedFunc(slices.Values(ranges), func(a, b Range) int {
		return cmp.Or(cmp.Compare(a.History, b.History), cmp.Compare(a.Bounds().First, b.Bounds().First))
	})
	// reach is the highest offset so far in the history, which tells how far back a search must go.
	reach := make([]int64, len(sorted))
	for i, r := range sorted {
		if reach[i] = r.Bounds().Last; i > 0 && sorted[i-1].History == r.History {
			reach[i] = max(reach[i], reach[i-1])
		}
	}
	return func(p Position) bool {
		after := sort.Search(len(sorted), func(i int) bool {
			return cmp.Or(cmp.Compare(sorted[i].History, p.History), cmp.Compare(sorted[i].Bounds().First, p.Offset)) > 0
		})
		for i := after - 1; i >= 0 && sorted[i].History == p.History && reach[i] >= p.Offset; i-- {
			if sorted[i].contains(p) {
				return true
			}
		}
		return false
	}
}

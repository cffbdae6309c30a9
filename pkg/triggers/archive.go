package triggers

import (
	"cmp"
	"context"
	"encoding/hex"
	"slices"
	"time"
)

// The ids of messages that may come again are too many for the log. It holds the latest, and a tree of segments in the storage holds the rest.
const (
	// fanOut is how many segments one index lists. The progress names fewer than twice as many of each level.
	fanOut = 32
	// spanIntervals is how many periods a span tells apart, so that a late message does not make its segment match all times since.
	spanIntervals = 8
)

// Archive is a Sink that also recognises the messages whose ids have left the log.
type Archive interface {
	// Repeats gives those of the messages that have been handed off.
	Repeats(ctx context.Context, messages []Message) (map[MessageDigest]bool, error)
}

// MessageDigest is a record's Digest.
type MessageDigest [digestSize]byte

// Message is what an Archive needs to look for a record.
type Message struct {
	Digest MessageDigest
	Sent   Interval
}

// SentAt says that the broker gives a message this time at each delivery, and may repeat it for so long. A zero time is one that is not known.
func (r *Record) SentAt(sent time.Time, repeatsFor time.Duration) {
	if r.Sent, r.RepeatsFor = (Interval{sent.Unix(), sent.Unix()}), repeatsFor; sent.IsZero() {
		now := time.Now()
		r.Sent = Interval{now.Add(-repeatsFor).Unix(), now.Unix()}
	}
}

// Span tells, of some messages, when they were sent and when the broker can repeat none of them any more.
type Span struct {
	// Sent is in Unix seconds, and rises.
	Sent    []Interval `json:"sent,omitempty"`
	Expires time.Time  `json:"expires,omitzero"`
}

// SpanOf leaves out the records that have no RepeatsFor.
func SpanOf(records ...Record) Span {
	var all Span
	now := time.Now().UTC().Truncate(time.Second)
	for i := range records {
		if r := &records[i]; r.RepeatsFor > 0 && r.ID != "" {
			all.Sent, all.Expires = append(all.Sent, Interval{r.Sent.Last, r.Sent.Last}), later(all.Expires, now.Add(r.RepeatsFor))
		}
	}
	return Span{}.with(all)
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

// with covers both spans, and changes neither. Where that takes too many intervals, it joins the closest.
func (s Span) with(other Span) Span {
	var joined []Interval
	for _, next := range slices.SortedFunc(slices.Values(slices.Concat(s.Sent, other.Sent)), func(a, b Interval) int { return cmp.Compare(a.First, b.First) }) {
		if last := len(joined) - 1; last >= 0 && next.First <= joined[last].Last+1 {
			joined[last].Last = max(joined[last].Last, next.Last)
		} else if joined = append(joined, next); len(joined) > spanIntervals {
			closest := 1
			for i := 2; i < len(joined); i++ {
				if joined[i].First-joined[i-1].Last < joined[closest].First-joined[closest-1].Last {
					closest = i
				}
			}
			joined[closest-1].Last = joined[closest].Last
			joined = slices.Delete(joined, closest, closest+1)
		}
	}
	return Span{Sent: joined, Expires: later(s.Expires, other.Expires)}
}

// Overlaps reports whether some of the messages may have been sent in a period.
func (s Span) Overlaps(period Interval) bool {
	return slices.ContainsFunc(s.Sent, func(sent Interval) bool { return sent.First <= period.Last && period.First <= sent.Last })
}

// Unarchived is a list of ids that waits to be stored as a segment.
type Unarchived struct {
	IDs []byte `json:"ids"`
	Span
}

// Segment is a stored list of ids. Above level 0 it is an index, which lists segments of the level below.
type Segment struct {
	Name  string `json:"name"`
	Level int    `json:"level,omitempty"`
	Span
}

// SegmentDraft is a segment that is due to be stored. It has IDs or Children, and no name yet.
type SegmentDraft struct {
	Segment
	IDs      []byte
	Children []Segment
	// Replaces tells the draft from any other.
	Replaces string
}

// Keeping is Remembering for messages that must not be forgotten before their span expires.
func (p Progress) Keeping(ids []byte, span Span) Progress {
	if span.Expires.IsZero() {
		return p.Remembering(ids)
	}
	if len(p.Seen) > 0 && p.SeenSpan.Expires.IsZero() {
		// Nothing tells when those were sent.
		p.SeenSpan.Sent = []Interval{{0, span.Expires.Unix()}}
	}
	if p.Seen, p.SeenSpan = slices.Concat(p.Seen, ids), p.SeenSpan.with(span); len(p.Seen) >= seenLimit*digestSize {
		p.Unarchived, p.Seen, p.SeenSpan = append(slices.Clip(p.Unarchived), Unarchived{p.Seen, p.SeenSpan}), nil, Span{}
	}
	return p
}

// LoggedIDs gives the lists of ids that no segment holds.
func (p Progress) LoggedIDs() [][]byte {
	lists := [][]byte{p.Seen}
	for _, u := range p.Unconfirmed {
		lists = append(lists, u.IDs)
	}
	for _, u := range p.Unarchived {
		lists = append(lists, u.IDs)
	}
	return lists
}

// NextSegment gives the segment to store next, if one is due.
func (p Progress) NextSegment() (draft SegmentDraft, due bool) {
	levels := map[int][]Segment{}
	for _, s := range p.Segments {
		if levels[s.Level] = append(levels[s.Level], s); len(levels[s.Level]) == 2*fanOut {
			draft.Level, draft.Children, draft.Replaces = s.Level+1, levels[s.Level][:fanOut], levels[s.Level][0].Name
			for _, child := range draft.Children {
				draft.Span = draft.with(child.Span)
			}
			return draft, true
		}
	}
	if len(p.Unarchived) == 0 {
		return draft, false
	}
	first := p.Unarchived[0]
	return SegmentDraft{Segment: Segment{Span: first.Span}, IDs: first.IDs, Replaces: hex.EncodeToString(first.IDs[:digestSize])}, true
}

// Archived returns the progress in which a stored segment stands for what its draft held, and without the segments that have expired.
func (p Progress) Archived(stored Segment, replaces string, at time.Time) Progress {
	draft, due := p.NextSegment()
	if !due || draft.Replaces != replaces {
		return p
	}
	if draft.Level == 0 {
		p.Unarchived = slices.Clone(p.Unarchived[1:])
	}
	p.Segments = slices.DeleteFunc(append(slices.Clone(p.Segments), stored), func(s Segment) bool {
		return s.Expires.Before(at) || slices.ContainsFunc(draft.Children, func(child Segment) bool { return child.Name == s.Name })
	})
	return p
}

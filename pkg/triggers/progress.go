package triggers

import (
	"bytes"
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"time"
)

const (
	// digestSize is the length of a message's digest. IDs are digests laid end to end.
	digestSize = 12
	// seenLimit is how many acknowledged messages the log remembers.
	seenLimit = 10_000
	// unconfirmedFor is the longest that any of the brokers keeps a message.
	unconfirmedFor = 31 * 24 * time.Hour
	noticeLimit    = 10
)

// Progress is what the log remembers of a source.
type Progress struct {
	// Sequence counts the steps so far.
	Sequence uint64 `json:"sequence"`
	// Offsets holds, for each stream partition, the offset of the last record that was handed off.
	Offsets map[string]int64 `json:"offsets,omitempty"`
	// Last holds the newest record of each stream partition, or of each history that has no stream partition.
	Last map[string]Fingerprint `json:"last,omitempty"`
	// FromStart asks for all that the broker still has. The next step clears it.
	FromStart bool `json:"from_start,omitempty"`
	// State is the source's own, for a position that offsets cannot express.
	State json.RawMessage `json:"state,omitempty"`
	// Resyncs counts, for each trigger, how often someone has asked it to start afresh. TableResyncs counts the requests for single tables.
	Resyncs      map[string]int `json:"resyncs,omitempty"`
	TableResyncs int            `json:"table_resyncs,omitempty"`
	// Members is the source's own for each trigger, and Tables holds each trigger's source tables by <schema>.<table>.
	// They are apart from State so that a step carries only the entries that it changes.
	Members map[string]json.RawMessage  `json:"members,omitempty"`
	Tables  map[string]map[string]Table `json:"tables,omitempty"`
	// Seen holds the latest messages that were acknowledged, and Unconfirmed those that may not have been.
	// The broker may send these again much later, so newer messages do not push them out.
	Seen        []byte        `json:"seen,omitempty"`
	Unconfirmed []Unconfirmed `json:"unconfirmed,omitempty"`
	// SeenSpan is set if Seen must outlast newer messages too. Each time that it is full, it goes through Unarchived to the Segments.
	SeenSpan   Span         `json:"seen_span,omitzero"`
	Unarchived []Unarchived `json:"unarchived,omitempty"`
	Segments   []Segment    `json:"segments,omitempty"`
	// Notices are the latest gaps, and whatever else must outlast a restart to be seen.
	Notices []Notice `json:"notices,omitempty"`
}

// Unconfirmed holds the messages of one step.
type Unconfirmed struct {
	Sequence uint64    `json:"sequence"`
	At       time.Time `json:"at"`
	IDs      []byte    `json:"ids"`
	Span     Span      `json:"span,omitzero"`
}

// Notice is something that an operator should know.
type Notice struct {
	At   time.Time `json:"at"`
	Text string    `json:"text"`
}

// Step moves a source's progress on.
type Step struct {
	// Offsets and Last hold the stream partitions that moved. State, if set, replaces the source's.
	Offsets map[string]int64       `json:"offsets,omitempty"`
	Last    map[string]Fingerprint `json:"last,omitempty"`
	State   json.RawMessage        `json:"state,omitempty"`
	IDs     []byte                 `json:"ids,omitempty"`
	// Span is that of the IDs.
	Span Span `json:"span,omitzero"`
	// Members and Tables hold the entries that changed. A nil table is removed.
	Members map[string]json.RawMessage   `json:"members,omitempty"`
	Tables  map[string]map[string]*Table `json:"tables,omitempty"`
	// Confirms says that the broker has taken the acknowledgement of the step before.
	Confirms bool     `json:"confirms,omitempty"`
	Notices  []string `json:"notices,omitempty"`
}

// After returns the progress that follows a step. It shares nothing with p that either may change.
func (p Progress) After(step Step, at time.Time) Progress {
	p.Offsets, p.Last, p.FromStart = updated(p.Offsets, step.Offsets), updated(p.Last, step.Last), false
	p.Members, p.Tables = updated(p.Members, step.Members), withTables(p.Tables, step.Tables)
	if step.State != nil {
		p.State = step.State
	}
	var unconfirmed []Unconfirmed
	for _, u := range p.Unconfirmed {
		if step.Confirms && u.Sequence == p.Sequence {
			p = p.Keeping(u.IDs, u.Span)
		} else if at.Sub(u.At) < unconfirmedFor {
			unconfirmed = append(unconfirmed, u)
		}
	}
	p.Sequence++
	if p.Unconfirmed = unconfirmed; len(step.IDs) > 0 {
		p.Unconfirmed = append(p.Unconfirmed, Unconfirmed{Sequence: p.Sequence, At: at, IDs: step.IDs, Span: step.Span})
	}
	for _, text := range step.Notices {
		p.Notices = append(slices.Clip(p.Notices[max(0, len(p.Notices)+1-noticeLimit):]), Notice{At: at, Text: text})
	}
	return p
}

// updated changes neither map.
func updated[V any](old, changes map[string]V) map[string]V {
	if len(changes) == 0 {
		return old
	}
	all := make(map[string]V, len(old))
	maps.Copy(all, old)
	maps.Copy(all, changes)
	return all
}

// Resynced returns the progress with a broker's position forgotten. The trigger then goes by the broker's own, or reads from the start.
func (p Progress) Resynced(trigger string, fromStart bool) Progress {
	p.Sequence++
	p.Resyncs = updated(p.Resyncs, map[string]int{trigger: p.Resyncs[trigger] + 1})
	requested := map[string]*Table{}
	for table, t := range p.Tables[trigger] {
		t.ResyncRequested = true
		requested[table] = &t
	}
	if len(requested) > 0 {
		p.Tables = withTables(p.Tables, map[string]map[string]*Table{trigger: requested})
	}
	if p.Offsets, p.Last, p.Notices, p.FromStart = nil, nil, nil, fromStart; fromStart {
		p.Seen, p.Unconfirmed, p.SeenSpan, p.Unarchived, p.Segments = nil, nil, Span{}, nil, nil
	}
	return p
}

// Remembering returns the progress with some more messages seen.
func (p Progress) Remembering(ids []byte) Progress {
	p.Seen = slices.Concat(p.Seen, ids)
	p.Seen = p.Seen[max(0, len(p.Seen)-seenLimit*digestSize):]
	return p
}

// HasSeen reports whether the message with this digest is among those that the log holds.
func (p Progress) HasSeen(digest []byte) bool {
	for _, ids := range p.LoggedIDs() {
		for id := range slices.Chunk(ids, digestSize) {
			if bytes.Equal(id, digest) {
				return true
			}
		}
	}
	return false
}

// recentLimit is how many messages, at least, a connection recognises beyond those that the log remembers.
const recentLimit = 100_000

// deduplicator recognises the records that have been handed off.
type deduplicator struct {
	offsets map[string]int64
	last    map[string]Fingerprint
	// logged is never forgotten. recent takes the place of older when it is full.
	logged, recent, older map[string]bool
	// archived are the repeats that an Archive has found among the records at hand.
	archived map[MessageDigest]bool
}

func newDeduplicator(p Progress) *deduplicator {
	d := &deduplicator{offsets: map[string]int64{}, last: map[string]Fingerprint{}, logged: map[string]bool{}, recent: map[string]bool{}}
	maps.Copy(d.last, p.Last)
	maps.Copy(d.offsets, p.Offsets)
	for id := range slices.Chunk(slices.Concat(p.LoggedIDs()...), digestSize) {
		d.logged[string(id)] = true
	}
	return d
}

// newRecords gives the records that a script is to get. It copies the list only if that is not all of them.
func (d *deduplicator) newRecords(records []Record, step *Step) (fresh []Record) {
	newest, inRun := map[string]*Record{}, false
	for i := range records {
		r := &records[i]
		// The maps need only the ends of a run of rising offsets in one stream partition.
		within := inRun && i+1 < len(records) && r.follows(&records[i-1]) && records[i+1].follows(r)
		if inRun = within || d.isNew(r, step); !inRun {
			continue
		}
		// Without a stream partition, a record that is sent again may come after later ones.
		if key := cmp.Or(r.StreamPartition, r.History); !within && r.History != "" && (r.StreamPartition != "" || newest[key] == nil || !r.Time.Before(newest[key].Time)) {
			newest[key] = r
		}
		if r.Filtered {
			continue
		}
		if r.Time.IsZero() {
			r.Time = time.Now()
		}
		if len(fresh) == i {
			fresh = records[: i+1 : i+1]
		} else {
			fresh = append(fresh, *r)
		}
	}
	for key, r := range newest {
		if r.StreamPartition != "" || r.Time.UnixMicro() >= d.last[key].Time {
			d.last[key] = r.Fingerprint()
			step.Last[key] = d.last[key]
		}
	}
	return fresh
}

// follows reports whether a record is later than another in the same stream partition and history.
func (r *Record) follows(other *Record) bool {
	return r.StreamPartition != "" && r.StreamPartition == other.StreamPartition && r.History == other.History && r.Offset != nil && other.Offset != nil && *r.Offset > *other.Offset
}

// isNew reports whether a record is new, and if so adds it to the step.
func (d *deduplicator) isNew(r *Record, step *Step) bool {
	switch {
	case r.StreamPartition != "" && r.Offset != nil:
		if last, known := d.offsets[r.StreamPartition]; known && *r.Offset <= last {
			return false
		}
		d.offsets[r.StreamPartition], step.Offsets[r.StreamPartition] = *r.Offset, *r.Offset
	case r.ID != "":
		id := string(r.Digest())
		if d.logged[id] || d.recent[id] || d.older[id] || d.archived[MessageDigest([]byte(id))] {
			return false
		}
		if len(d.recent) == recentLimit {
			d.older, d.recent = d.recent, map[string]bool{}
		}
		d.recent[id], step.IDs = true, append(step.IDs, id...)
	}
	return true
}

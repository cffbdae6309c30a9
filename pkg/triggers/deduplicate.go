package triggers

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// recentLimit is how many messages, at least, a connection recognises beyond those that the log remembers.
const recentLimit = 100_000

// deduplicator recognises the records that have been handed off.
type deduplicator struct {
	offsets map[string]int64
	last    map[string]Fingerprint
	// logged is never forgotten. recent takes the place of older when it is full.
	logged, recent, older map[string]bool
}

func newDeduplicator(p Progress) *deduplicator {
	m := &deduplicator{offsets: map[string]int64{}, last: map[string]Fingerprint{}, logged: map[string]bool{}, recent: map[string]bool{}}
	maps.Copy(m.last, p.Last)
	maps.Copy(m.offsets, p.Offsets)
	ids := slices.Clone(p.Seen)
	for _, u := range p.Unconfirmed {
		ids = append(ids, u.IDs...)
	}
	for id := range slices.Chunk(ids, digestSize) {
		m.logged[string(id)] = true
	}
	return m
}

// newRecords gives the records that a script is to get. It copies the list only if that is not all of them.
func (m *deduplicator) newRecords(records []Record, step *Step) (fresh []Record) {
	newest := map[string]*Record{}
	for i := range records {
		r := &records[i]
		if !m.isNew(r, step) {
			continue
		}
		// Without a stream partition, a record that is sent again may come after later ones.
		if key := cmp.Or(r.StreamPartition, r.History); r.History != "" && (r.StreamPartition != "" || newest[key] == nil || !r.Time.Before(newest[key].Time)) {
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
		if r.StreamPartition != "" || r.Time.UnixMicro() >= m.last[key].Time {
			m.last[key] = r.Fingerprint()
			step.Last[key] = m.last[key]
		}
	}
	return fresh
}

// isNew reports whether a record is new, and if so adds it to the step.
func (m *deduplicator) isNew(r *Record, step *Step) bool {
	switch {
	case r.StreamPartition != "" && r.Offset != nil:
		if last, known := m.offsets[r.StreamPartition]; known && *r.Offset <= last {
			return false
		}
		m.offsets[r.StreamPartition], step.Offsets[r.StreamPartition] = *r.Offset, *r.Offset
	case r.ID != "":
		id := string(r.Digest())
		if m.logged[id] || m.recent[id] || m.older[id] {
			return false
		}
		if len(m.recent) == recentLimit {
			m.older, m.recent = m.recent, map[string]bool{}
		}
		m.recent[id], step.IDs = true, append(step.IDs, id...)
	}
	return true
}

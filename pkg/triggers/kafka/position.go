package kafka

import (
	"fmt"
	"strconv"
	"strings"
)

// unknown stands for an offset that nobody has recorded.
const unknown = -1

type partition struct {
	topic  string
	number int32
}

func (p partition) String() string { return fmt.Sprintf("%s partition %d", p.topic, p.number) }

// streamPartition is a run of a partition in which no offset is used twice. A topic that is made again has a new id,
// and a log that loses its tail starts a new generation.
type streamPartition struct {
	partition
	id         [16]byte
	generation int
}

func (sp streamPartition) prefix() string {
	return fmt.Sprintf("%s/%d/%x/", sp.topic, sp.number, sp.id)
}

func (sp streamPartition) name() string { return sp.prefix() + strconv.Itoa(sp.generation) }

// history names the records that one leader wrote. Unlike a generation it can be read from the record, so it outlasts a restore of the event log.
func (sp streamPartition) history(epoch int32) string {
	return sp.prefix() + "epoch " + strconv.Itoa(int(epoch))
}

// latest gives the stream partition's newest generation, and its next offset if the log has one.
func (sp streamPartition) latest(logged map[string]int64) (_ streamPartition, next int64) {
	next = unknown
	for name, last := range logged {
		if text, ours := strings.CutPrefix(name, sp.prefix()); ours {
			if generation, _ := strconv.Atoi(text); generation >= sp.generation {
				sp.generation, next = generation, last+1
			}
		}
	}
	return sp, next
}

// watermarks are the offsets that the cluster reports for a partition. Each is the offset of a next record.
type watermarks struct {
	first, end int64
	// stable is where the oldest open transaction starts, or else the end.
	stable int64
	// committed is the group's, or unknown.
	committed int64
}

// resume chooses where to read from, given the last offset of each stream partition that has been handed off, and describes any gaps.
func resume(sp streamPartition, e watermarks, logged map[string]int64, startAt string) (_ streamPartition, next int64, gaps []string) {
	sp, next = sp.latest(logged)
	var topicKnown, replaced bool
	for name := range logged {
		topicKnown = topicKnown || strings.HasPrefix(name, sp.topic+"/")
		replaced = replaced || strings.HasPrefix(name, fmt.Sprintf("%s/%d/", sp.topic, sp.number))
	}
	switch {
	case next != unknown && e.committed > next && e.committed <= e.end:
		gaps = append(gaps, gap(sp, next, e.committed, "another client moved the group past them"))
		next = e.committed
	case next != unknown:
	case replaced:
		return sp, e.first, []string{fmt.Sprintf("%s was deleted and made again; it is read from its start, and what was unread before is gone", sp)}
	case e.committed != unknown:
		next = e.committed
	// A partition that is added to a topic holds nothing from before the first start.
	case topicKnown || startAt == "earliest":
		next = e.first
	default:
		next = e.stable
	}
	switch {
	case next < e.first:
		return sp, e.first, append(gaps, gap(sp, next, e.first, "the broker deleted them first"))
	case next > e.end && sp.id == [16]byte{}:
		sp.generation++
		return sp, e.first, append(gaps, fmt.Sprintf("%s ends before offset %d, so it is taken to have been made again, and is read from its start", sp, next))
	case next > e.end:
		sp.generation++
		return sp, e.stable, append(gaps, rewound(sp, next, e.stable))
	}
	return sp, next, gaps
}

func gap(sp streamPartition, from, to int64, why string) string {
	return fmt.Sprintf("a gap of %d records in %s: offsets %d to %d were not read, because %s", to-from, sp, from, to-1, why)
}

func rewound(sp streamPartition, from, to int64) string {
	return fmt.Sprintf("%s went back by %d records, from offset %d to %d: the broker lost the end of its log, and what replaced it may be partly unread", sp, from-to, from, to)
}

package triggers

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strings"
	"time"
)

// Record is one message of a broker.
type Record struct {
	// Payload is nil for a message that has none, such as Kafka's tombstone.
	Payload []byte
	Key     []byte
	Headers map[string]string
	// Source is the topic, subject or queue.
	Source    string
	Partition *int64
	Offset    *int64
	// History names the log in which Offset counts, for a broker that can send a record again.
	History string
	// ID is the broker's or the sender's name for the message, if it has one.
	ID   string
	Time time.Time
	// Extras are the further fields of a preprocessor's event, by Windmill's names.
	Extras map[string]any

	// Decoded is set by an adapter that reads a schema registry's formats.
	Decoded *Decoded

	// The rest is not stored.

	// StreamPartition names a sequence in which Offset only rises, and is never used for another.
	// A record without one is recognised by its ID and payload, if it has an ID.
	StreamPartition string
	// RepeatsFor is how long the broker may send the message again once it is acknowledged. With none, only the latest 10,000 ids are kept.
	RepeatsFor time.Duration
	// Sent is the period, in Unix seconds, in which an earlier delivery of the message may have been sent. It ends with this one. SentAt sets both.
	Sent Interval
	// Filtered records are acknowledged, and reach no script.
	Filtered bool
	// Handle is whatever the adapter needs to acknowledge the record.
	Handle any
}

// Content is the payload as scripts and filters read it, which is its JSON if it is decoded. It is not readable if that has failed.
func (r *Record) Content() (content []byte, readable bool) {
	if r.Decoded == nil {
		return r.Payload, true
	} else if r.Decoded.JSON == nil {
		return r.Payload, r.Decoded.Fault == ""
	}
	return r.Decoded.JSON, true
}

// Digest tells the message from all others. The payload is part of it, because a sender may reuse an id.
func (r Record) Digest() []byte {
	sum := sha256.New()
	sum.Write(fmt.Appendf(nil, "%q%q", r.Source, r.ID))
	sum.Write(r.Payload)
	return sum.Sum(nil)[:digestSize]
}

// Fingerprint tells whether a broker still has the same record at an offset.
type Fingerprint struct {
	Offset int64 `json:"offset"`
	// Time is in microseconds.
	Time   int64  `json:"time"`
	Digest string `json:"digest"`
}

// Fingerprint needs a record that has an offset.
func (r Record) Fingerprint() Fingerprint {
	return Fingerprint{Offset: *r.Offset, Time: r.Time.UnixMicro(), Digest: hex.EncodeToString(r.Digest())}
}

// String names the record in an error.
func (r Record) String() string {
	name := r.Source
	if r.Partition != nil {
		name += fmt.Sprintf(" partition %d", *r.Partition)
	}
	switch {
	case r.Offset != nil:
		name += fmt.Sprintf(" offset %d", *r.Offset)
	case r.ID != "":
		name += " id " + r.ID
	}
	return strings.TrimSpace(name)
}

// Position is that of a stored record. It has no History if the broker keeps no log.
func (r Record) Position() Position {
	if r.Offset == nil {
		return Position{}
	}
	return Position{History: r.History, Offset: *r.Offset, Time: r.Time.UnixMicro()}
}

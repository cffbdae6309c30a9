package triggers

import (
	"bufio"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"maps"
	"reflect"
	"strings"
	"time"
	"unicode/utf8"
)

// RecordFormat is the version of a stored batch of records. It is also such a batch's Shape.
const RecordFormat = "records/1"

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
	// ID is the broker's or the sender's name for the message, if it has one.
	ID   string
	Time time.Time
	// Extras are the further fields of a preprocessor's event, by Windmill's names.
	Extras map[string]any

	// The rest is not stored.

	// Lane names a sequence in which Offset only rises, and is never used for another.
	// A record without one is recognised by its ID and payload, if it has an ID.
	Lane string
	// Filtered records are acknowledged, and reach no script.
	Filtered bool
	// Handle is whatever the adapter needs to acknowledge the record.
	Handle any
}

// Digest tells the message from all others. The payload is part of it, because a sender may reuse an id.
func (r Record) Digest() []byte {
	sum := sha256.New()
	sum.Write(fmt.Appendf(nil, "%q%q", r.Source, r.ID))
	sum.Write(r.Payload)
	return sum.Sum(nil)[:digestSize]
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

// storedRecord is a line of a stored batch. Bytes that are not UTF-8 are kept as base64.
type storedRecord struct {
	Payload   *string           `json:"payload,omitempty"`
	Binary    []byte            `json:"payload_base64,omitempty"`
	Key       *string           `json:"key,omitempty"`
	BinaryKey []byte            `json:"key_base64,omitempty"`
	Headers   map[string]string `json:"headers,omitempty"`
	Source    string            `json:"source,omitempty"`
	Partition *int64            `json:"partition,omitempty"`
	Offset    *int64            `json:"offset,omitempty"`
	ID        string            `json:"id,omitempty"`
	Time      time.Time         `json:"time"`
	// Extras are left out where they are those of the record before.
	Extras map[string]any `json:"extras,omitzero"`
}

func textOrBinary(value []byte) (*string, []byte) {
	if value == nil || !utf8.Valid(value) {
		return nil, value
	}
	return new(string(value)), nil
}

// asText gives a value that is not UTF-8 as "base64:" and its encoding, since JSON would replace its bytes.
func asText(headers map[string]string) map[string]string {
	var encoded map[string]string
	for name, value := range headers {
		if !utf8.ValidString(value) {
			if encoded == nil {
				encoded = maps.Clone(headers)
			}
			encoded[name] = "base64:" + base64.StdEncoding.EncodeToString([]byte(value))
		}
	}
	if encoded == nil {
		return headers
	}
	return encoded
}

func bytesOf(text *string, binary []byte) []byte {
	if text == nil {
		return binary
	}
	return append([]byte{}, *text...)
}

// WriteRecords writes one line of JSON for each record.
func WriteRecords(w io.Writer, records []Record) error {
	buffered := bufio.NewWriter(w)
	encoder := json.NewEncoder(buffered)
	encoder.SetEscapeHTML(false)
	var stored storedRecord
	var extras map[string]any
	for _, r := range records {
		stored = storedRecord{Headers: asText(r.Headers), Source: r.Source, Partition: r.Partition, Offset: r.Offset, ID: r.ID, Time: r.Time.UTC()}
		// It is quick to compare a map with itself, and an adapter may give all its records the same one.
		if !reflect.DeepEqual(r.Extras, extras) {
			extras, stored.Extras = r.Extras, map[string]any{}
			maps.Copy(stored.Extras, extras)
		}
		// JSON has no other years, and a sender's clock must not stop the stream.
		if year := stored.Time.Year(); year < 1 || year > 9999 {
			stored.Time = time.Time{}
		}
		stored.Payload, stored.Binary = textOrBinary(r.Payload)
		stored.Key, stored.BinaryKey = textOrBinary(r.Key)
		if err := encoder.Encode(&stored); err != nil {
			return fmt.Errorf("store the record %s: %w", r, err)
		}
	}
	return buffered.Flush()
}

// ReadRecords reads what WriteRecords wrote. It ends with the first error.
func ReadRecords(r io.Reader) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		decoder := json.NewDecoder(r)
		decoder.UseNumber()
		var extras map[string]any
		for {
			var s storedRecord
			err := decoder.Decode(&s)
			if errors.Is(err, io.EOF) {
				return
			}
			if len(s.Extras) > 0 {
				extras = s.Extras
			} else if s.Extras != nil {
				extras = nil
			}
			record := Record{
				Payload: bytesOf(s.Payload, s.Binary), Key: bytesOf(s.Key, s.BinaryKey), Headers: s.Headers,
				Source: s.Source, Partition: s.Partition, Offset: s.Offset, ID: s.ID, Time: s.Time, Extras: maps.Clone(extras),
			}
			if !yield(record, err) || err != nil {
				return
			}
		}
	}
}

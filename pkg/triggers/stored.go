package triggers

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"maps"
	"reflect"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/millrace/millrace/pkg/triggers/internal/jsonline"
)

// RecordFormat is the version of a stored batch of records. It is also such a batch's Shape.
const RecordFormat = "records/1"

// storedRecord is a line of a stored batch. Bytes that are not UTF-8 are kept as base64.
type storedRecord struct {
	Payload   *string           `json:"payload"`
	Binary    []byte            `json:"payload_base64"`
	Key       *string           `json:"key"`
	BinaryKey []byte            `json:"key_base64"`
	Headers   map[string]string `json:"headers"`
	Source    string            `json:"source"`
	Partition *int64            `json:"partition"`
	Offset    *int64            `json:"offset"`
	ID        string            `json:"id"`
	Time      time.Time         `json:"time"`
	// Extras are left out where they are those of the record before.
	Extras map[string]any `json:"extras"`
}

// appendRecords adds a storedRecord for each record. With encoding/json, this would be most of a stream's cost.
func appendRecords(lines []byte, records []Record) ([]byte, error) {
	var extras map[string]any
	for i := range records {
		r := &records[i]
		lines = r.appendFields(append(lines, '{'))
		// An adapter may give all its records the same map.
		if reflect.ValueOf(r.Extras).UnsafePointer() != reflect.ValueOf(extras).UnsafePointer() && !reflect.DeepEqual(r.Extras, extras) {
			text, err := []byte("{}"), error(nil)
			if extras = r.Extras; extras != nil {
				if text, err = json.Marshal(extras); err != nil {
					return nil, fmt.Errorf("store the record %s: %w", r, err)
				}
			}
			lines = append(append(lines, `,"extras":`...), text...)
		}
		lines = append(lines, "}\n"...)
	}
	return lines, nil
}

func (r *Record) appendFields(line []byte) []byte {
	at := r.Time.UTC()
	// JSON has no other years, and a sender's clock must not stop the stream.
	if year := at.Year(); year < 1 || year > 9999 {
		at = time.Time{}
	}
	line = append(at.AppendFormat(append(line, `"time":"`...), time.RFC3339Nano), '"')
	line = appendBytes(appendBytes(line, "payload", r.Payload), "key", r.Key)
	line = appendName(appendName(line, "source", r.Source), "id", r.ID)
	line = appendNumber(appendNumber(line, "partition", r.Partition), "offset", r.Offset)
	if len(r.Headers) > 0 {
		headers, _ := json.Marshal(asText(r.Headers)) // Strings always have a JSON form.
		line = append(appendKey(line, "headers"), headers...)
	}
	return line
}

func appendKey(line []byte, key string) []byte {
	return append(append(append(line, `,"`...), key...), `":`...)
}

func appendNumber(line []byte, key string, value *int64) []byte {
	if value == nil {
		return line
	}
	return strconv.AppendInt(appendKey(line, key), *value, 10)
}

func appendName(line []byte, key, value string) []byte {
	if value == "" {
		return line
	}
	return jsonline.AppendString(appendKey(line, key), strings.ToValidUTF8(value, "\uFFFD"))
}

func appendBytes(line []byte, key string, value []byte) []byte {
	switch {
	case value == nil:
		return line
	case utf8.Valid(value):
		return jsonline.AppendString(appendKey(line, key), value)
	}
	return append(base64.StdEncoding.AppendEncode(append(appendKey(line, key+"_base64"), '"'), value), '"')
}

// asText gives a value that is not UTF-8 as "base64:" and its encoding, since JSON would replace its bytes.
func asText(headers map[string]string) map[string]string {
	encoded := maps.Clone(headers)
	for name, value := range headers {
		if !utf8.ValidString(value) {
			encoded[name] = "base64:" + base64.StdEncoding.EncodeToString([]byte(value))
		}
	}
	return encoded
}

// ReadRecords reads a part that StoreRecords stored. It ends with the first error.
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

func bytesOf(text *string, binary []byte) []byte {
	if text == nil {
		return binary
	}
	return append([]byte{}, *text...)
}

package triggers

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"maps"
	"reflect"
	"strings"
	"time"
	"unicode/utf8"
)

// row is a record in a stored batch. No column holds NULL, which the library writes several times as slowly.
type row struct {
	Payload []byte `parquet:"payload"`
	Key     []byte `parquet:"key"`
	// The forms spare DuckDB an exception for each value that is not UTF-8.
	PayloadForm  int32  `parquet:"payload_form"`
	KeyForm      int32  `parquet:"key_form"`
	Source       string `parquet:"source"`
	ID           string `parquet:"id"`
	Partition    int64  `parquet:"partition"`
	Offset       int64  `parquet:"offset"`
	HasPartition bool   `parquet:"has_partition"`
	HasOffset    bool   `parquet:"has_offset"`
	Time         int64  `parquet:"time,timestamp(microsecond)"`
	History      string `parquet:"history,dict"`
	// Headers and Extras are JSON. They are empty if there are no headers, and if the extras are those of the row before.
	Headers string `parquet:"headers"`
	Extras  string `parquet:"extras"`
	// Decoded is a decoded payload's JSON. Value is its value if that differs, or why it has none.
	Decoded []byte `parquet:"decoded"`
	Value   []byte `parquet:"value"`
}

// The forms of a payload or a key.
const (
	absent int32 = iota
	text
	binary
	// The rest are those of a payload in a schema registry's format.
	decoded
	decodedWithoutValue
	undecodable
)

func formOf(content []byte) int32 {
	switch {
	case content == nil:
		return absent
	case utf8.Valid(content):
		return text
	}
	return binary
}

var yearTenThousand = time.Date(10_000, 1, 1, 0, 0, 0, 0, time.UTC)

// fill is given the extras of the record before. It shares the record's bytes.
func (s *row) fill(r *Record, extras map[string]any) error {
	*s = row{
		Payload: r.Payload, Key: r.Key, KeyForm: formOf(r.Key),
		Source: strings.ToValidUTF8(r.Source, "\uFFFD"), ID: strings.ToValidUTF8(r.ID, "\uFFFD"), Time: r.Time.UnixMicro(), History: r.History,
	}
	switch d := r.Decoded; {
	case d == nil || d.JSON == nil && d.Fault == "":
		s.PayloadForm = formOf(r.Payload)
	case d.Fault == "":
		s.PayloadForm, s.Decoded, s.Value = decoded, d.JSON, d.Value
	case d.JSON != nil:
		s.PayloadForm, s.Decoded, s.Value = decodedWithoutValue, d.JSON, []byte(strings.ToValidUTF8(d.Fault, "\uFFFD"))
	default:
		s.PayloadForm, s.Value = undecodable, []byte(strings.ToValidUTF8(d.Fault, "\uFFFD"))
	}
	// Scripts get times as JSON, which has no other years, and a sender's clock must not stop the stream.
	if r.Time.Before(time.Time{}) || !r.Time.Before(yearTenThousand) {
		s.Time = time.Time{}.UnixMicro()
	}
	if s.HasPartition = r.Partition != nil; s.HasPartition {
		s.Partition = *r.Partition
	}
	if s.HasOffset = r.Offset != nil; s.HasOffset {
		s.Offset = *r.Offset
	}
	if len(r.Headers) > 0 {
		headers, _ := json.Marshal(asText(r.Headers)) // Strings always have a JSON form.
		s.Headers = string(headers)
	}
	// An adapter may give all its records the same map.
	if reflect.ValueOf(r.Extras).UnsafePointer() == reflect.ValueOf(extras).UnsafePointer() || reflect.DeepEqual(r.Extras, extras) {
		return nil
	}
	encoded, err := json.Marshal(r.Extras)
	s.Extras = string(encoded)
	return err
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

// size is the row's before compression.
func (s *row) size() int64 {
	const numbersAndLengths = 56
	return int64(numbersAndLengths + len(s.Payload) + len(s.Key) + len(s.Source) + len(s.ID) + len(s.Headers) + len(s.Extras) + len(s.Decoded) + len(s.Value))
}

// decodedAs is given the type of the batch's values.
func (s *row) decodedAs(valueType *ValueType) *Decoded {
	if s.PayloadForm < decoded && valueType == nil {
		return nil
	}
	d := &Decoded{Type: valueType}
	if len(s.Decoded) > 0 {
		d.JSON = bytes.Clone(s.Decoded)
	}
	if s.PayloadForm > decoded {
		d.Fault = string(s.Value)
	} else if len(s.Value) > 0 {
		d.Value = bytes.Clone(s.Value)
	}
	return d
}

// record is given the extras of the record before, and may share them.
func (s *row) record(extras map[string]any, valueType *ValueType) (Record, error) {
	r := Record{Source: s.Source, ID: s.ID, History: s.History, Time: time.UnixMicro(s.Time).UTC(), Extras: extras, Decoded: s.decodedAs(valueType)}
	if s.PayloadForm != absent {
		r.Payload = append([]byte{}, s.Payload...)
	}
	if s.KeyForm != absent {
		r.Key = append([]byte{}, s.Key...)
	}
	if s.HasPartition {
		r.Partition = new(s.Partition)
	}
	if s.HasOffset {
		r.Offset = new(s.Offset)
	}
	if s.Headers != "" {
		if err := json.Unmarshal([]byte(s.Headers), &r.Headers); err != nil {
			return r, err
		}
	}
	if s.Extras == "" {
		return r, nil
	}
	decoder := json.NewDecoder(strings.NewReader(s.Extras))
	decoder.UseNumber()
	r.Extras = nil
	err := decoder.Decode(&r.Extras)
	return r, err
}

package triggers

import (
	"bytes"
	"reflect"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func throughStorage(t interface{ Fatal(...any) }, records ...Record) (read []Record) {
	stored, err := appendRecords(nil, records)
	if err != nil {
		t.Fatal(err)
	}
	if bytes.Count(stored, []byte("\n")) != len(records) {
		t.Fatal("a record is not one line: ", string(stored))
	}
	for r, err := range ReadRecords(bytes.NewReader(stored)) {
		if err != nil {
			t.Fatal(err)
		}
		read = append(read, r)
	}
	return read
}

func TestAnyPayloadAndKeyAreStoredExactly(t *testing.T) {
	anyBytes := rapid.OneOf(rapid.Just([]byte(nil)), rapid.Just([]byte{}), rapid.SliceOfN(rapid.Byte(), 1, 20), rapid.Map(rapid.StringN(1, 20, -1), func(s string) []byte { return []byte(s) }))
	rapid.Check(t, func(t *rapid.T) {
		records := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) Record {
			return Record{Payload: anyBytes.Draw(t, "payload"), Key: anyBytes.Draw(t, "key"), Offset: rapid.Ptr(rapid.Int64(), true).Draw(t, "offset"), Time: noon,
				Source: rapid.String().Draw(t, "source"), ID: rapid.String().Draw(t, "id"),
				Extras: rapid.SampledFrom([]map[string]any{nil, {"topic": "a"}, {"topic": "b"}}).Draw(t, "extras")}
		}), 1, 4).Draw(t, "records")
		if read := throughStorage(t, records...); !reflect.DeepEqual(read, records) {
			t.Fatalf("%+v became %+v", records, read)
		}
	})
}

func TestWhatJSONCannotHoldStopsNoBatch(t *testing.T) {
	sent := Record{Headers: map[string]string{"text": "é", "bytes": "\xff"}, Time: noon.AddDate(20_000, 0, 0)}
	read := throughStorage(t, sent)[0]
	if !reflect.DeepEqual(read.Headers, map[string]string{"text": "é", "bytes": "base64:/w=="}) || read.Time != (time.Time{}) || sent.Headers["bytes"] != "\xff" {
		t.Errorf("%+v became %+v", sent, read)
	}
}

func TestATruncatedBatchEndsWithAnError(t *testing.T) {
	var errs []error
	for _, err := range ReadRecords(strings.NewReader("{\"payload\": \"a\"}\n{\"payl")) {
		errs = append(errs, err)
	}
	if len(errs) != 2 || errs[0] != nil || errs[1] == nil {
		t.Errorf("the errors are %v", errs)
	}
}

func TestABatchNamesItsFirstAndLastRecords(t *testing.T) {
	records := []Record{{Source: "orders", Partition: new(int64(2)), Offset: new(int64(0))}, {}, {Source: "queue", ID: "m7"}}
	batch, err := StoreRecords(t.Context(), newWorld(), "f/t", records)
	if err != nil || batch.Range != "orders partition 2 offset 0 to queue id m7" || batch.Records != 3 {
		t.Errorf("the batch is %+v (%v)", batch, err)
	}
}

package triggers

import (
	"bytes"
	"fmt"
	"reflect"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func stored(t interface{ Fatal(...any) }, records ...Record) []byte {
	e := encoders.Get().(*encoder)
	defer encoders.Put(e)
	if _, err := e.encode(records); err != nil {
		t.Fatal(err)
	}
	return bytes.Clone(e.file.Bytes())
}

func throughStorage(t interface{ Fatal(...any) }, records ...Record) (read []Record) {
	for r, err := range ReadRecords(bytes.NewReader(stored(t, records...))) {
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

func manyRecords(count int) (records []Record) {
	for n := range int64(count) {
		records = append(records, Record{
			Payload: fmt.Appendf(nil, "%0300d", n), Offset: new(n), Source: "orders", Time: noon.Add(time.Duration(n) * time.Microsecond),
			Extras: map[string]any{"third": fmt.Sprint(3 * n / int64(count))},
		})
	}
	return records
}

func TestABatchOfManyPagesIsStoredExactly(t *testing.T) {
	records := manyRecords(5*chunkRecords + 1)
	records[8].Key = []byte(checksumLabel)
	records[7].Payload = bytes.Repeat([]byte("\xffab"), 1<<20)
	if !reflect.DeepEqual(throughStorage(t, records...), records) {
		t.Error("the records have changed")
	}
	// A compressed size would let a run take more than it can hold.
	if batch, err := StoreRecords(t.Context(), newWorld(), "f/t", records); err != nil || batch.Bytes < int64(3<<20+300*len(records)) {
		t.Errorf("the batch has %d bytes (%v)", batch.Bytes, err)
	}
}

func TestATruncatedOrDamagedBatchGivesOnlyAnError(t *testing.T) {
	whole := stored(t, manyRecords(3)...)
	for at := range whole {
		damaged := bytes.Clone(whole)
		damaged[at] ^= 1
		for _, content := range [][]byte{whole[:at], damaged} {
			var errs []error
			for _, err := range ReadRecords(bytes.NewReader(content)) {
				errs = append(errs, err)
			}
			if len(errs) != 1 || errs[0] == nil {
				t.Fatalf("at byte %d of %d, the errors are %v", at, len(whole), errs)
			}
		}
	}
}

func TestABatchNamesItsFirstAndLastRecords(t *testing.T) {
	records := []Record{{Source: "orders", Partition: new(int64(2)), Offset: new(int64(0))}, {}, {Source: "queue", ID: "m7"}}
	batch, err := StoreRecords(t.Context(), newWorld(), "f/t", records)
	if err != nil || batch.Range != "orders partition 2 offset 0 to queue id m7" || batch.Records != 3 {
		t.Errorf("the batch is %+v (%v)", batch, err)
	}
}

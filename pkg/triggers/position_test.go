package triggers

import (
	"bytes"
	"os"
	"reflect"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestRangesHoldExactlyThePositionsThatWereAdded(t *testing.T) {
	position := rapid.Custom(func(t *rapid.T) Position {
		return Position{History: rapid.SampledFrom([]string{"a", "b"}).Draw(t, "history"), Offset: rapid.Int64Range(0, 30).Draw(t, "offset")}
	})
	rapid.Check(t, func(t *rapid.T) {
		added := rapid.SliceOf(position).Draw(t, "added")
		var ranges Ranges
		for _, p := range added {
			ranges.AddPosition(p)
		}
		within := Within(ranges.List)
		for _, history := range []string{"a", "b", "c"} {
			for offset := range int64(32) {
				if p := (Position{History: history, Offset: offset}); within(p) != slices.Contains(added, p) || within(Position{history, offset, 1}) {
					t.Fatalf("%+v are wrong about %+v", ranges.List, p)
				}
			}
		}
	})
}

func TestAStoredBatchGivesItsPositionsAndCanBeFiltered(t *testing.T) {
	records := manyRecords(2*chunkRecords + 1)
	var want, got []Position
	for i := range records {
		records[i].History = []string{"a", "b", ""}[i/1000]
		want = append(want, records[i].Position())
	}
	part := stored(t, records...)
	if err := ReadPositions(part, func(p Position) { got = append(got, p) }); err != nil || !slices.Equal(got, want) {
		t.Fatalf("the positions have changed (%v)", err)
	}
	filtered, err := FilterRecords(part, func(p Position) bool { return p.History == "b" })
	if err != nil {
		t.Fatal(err)
	}
	var kept []Record
	for r, err := range ReadRecords(bytes.NewReader(filtered)) {
		if kept = append(kept, r); err != nil {
			t.Fatal(err)
		}
	}
	if !reflect.DeepEqual(kept, records[1000:2000]) {
		t.Error("the kept records have changed")
	}
}

func TestABatchOfTheFirstFormatIsReadAsHavingNoPositions(t *testing.T) {
	part, err := os.ReadFile("testdata/records-1.parquet")
	if err != nil {
		t.Fatal(err)
	}
	var payloads []string
	for r, err := range ReadRecords(bytes.NewReader(part)) {
		if payloads = append(payloads, string(r.Payload)); err != nil || r.History != "" {
			t.Fatalf("%+v (%v)", r, err)
		}
	}
	if !slices.Equal(payloads, []string{"first", "second"}) {
		t.Errorf("the payloads are %q", payloads)
	}
	err = ReadPositions(part, func(p Position) {
		if p.History != "" {
			t.Errorf("a record is at %+v", p)
		}
	})
	if err != nil {
		t.Error(err)
	}
}

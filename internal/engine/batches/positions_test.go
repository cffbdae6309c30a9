package batches

import (
	"bytes"
	"fmt"
	"os"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/testenv"
	"github.com/millrace/millrace/pkg/triggers"
)

func TestAStoredBatchGivesItsPositionsAndCanBeFiltered(t *testing.T) {
	var records []triggers.Record
	var want, got []triggers.Position
	for i := range int64(2049) {
		records = append(records, triggers.Record{Payload: fmt.Appendf(nil, "%0300d", i), Offset: new(i), Time: time.UnixMicro(i).UTC(),
			History: []string{"a", "b", ""}[i/1000], Extras: map[string]any{"third": fmt.Sprint(i / 700)}})
		want = append(want, records[i].Position())
	}
	var stored partBuffer
	testenv.Must(triggers.StoreRecords(t.Context(), &stored, "f/t", records))
	part := stored.Bytes()
	if err := readRecordPositions(part, func(p triggers.Position) { got = append(got, p) }); err != nil || !slices.Equal(got, want) {
		t.Fatalf("the positions have changed (%v)", err)
	}
	filtered := testenv.Must(filterRecords(part, func(p triggers.Position) bool { return p.History == "b" }))
	var kept []triggers.Record
	for r, err := range triggers.ReadRecords(bytes.NewReader(filtered)) {
		if kept = append(kept, r); err != nil {
			t.Fatal(err)
		}
	}
	if !reflect.DeepEqual(kept, records[1000:2000]) {
		t.Error("the kept records have changed")
	}
}

func TestABatchOfTheFirstFormatIsReadAsHavingNoPositions(t *testing.T) {
	part := testenv.Must(os.ReadFile("testdata/records-1.parquet"))
	var payloads []string
	for r, err := range triggers.ReadRecords(bytes.NewReader(part)) {
		if payloads = append(payloads, string(r.Payload)); err != nil || r.History != "" {
			t.Fatalf("%+v (%v)", r, err)
		}
	}
	if !slices.Equal(payloads, []string{"first", "second"}) {
		t.Errorf("the payloads are %q", payloads)
	}
	err := readRecordPositions(part, func(p triggers.Position) {
		if p.History != "" {
			t.Errorf("a record is at %+v", p)
		}
	})
	if err != nil {
		t.Error(err)
	}
}

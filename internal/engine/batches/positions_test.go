package batches

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/testenv"
	"github.com/millrace/millrace/pkg/triggers"
)

func TestAStoredBatchGivesItsPositionsAndCanBeFiltered(t *testing.T) {
	var records []triggers.Record
	for i := range int64(2049) {
		records = append(records, triggers.Record{Payload: fmt.Appendf(nil, "%0300d", i), Offset: new(i), Time: time.UnixMicro(i).UTC(),
			History: []string{"a", "b", ""}[i/1000], Extras: map[string]any{"third": fmt.Sprint(i / 700)}})
	}
	var stored partBuffer
	testenv.Must(triggers.StoreRecords(t.Context(), &stored, "f/t", records))
	part := stored.Bytes()
	file := filepath.Join(t.TempDir(), "part")
	testenv.Check(t, os.WriteFile(file, part, 0o600))
	for from, want := range map[int64]string{0: "[{t a [{0 999}] 0 999} {t b [{1000 1999}] 1000 1999}]", 1500: "[{t b [{1500 1999}] 1500 1999}]"} {
		if got := fmt.Sprint(testenv.Must(Batch{Trigger: "t", Files: []string{file}, From: from}.ranges(false))); got != want {
			t.Errorf("the positions from record %d are %s, want %s", from, got, want)
		}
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
	for from := range int64(2) {
		if ranges := testenv.Must(Batch{Files: []string{"testdata/records-1.parquet"}, From: from}.ranges(false)); len(ranges) > 0 {
			t.Errorf("its records are at %+v", ranges)
		}
	}
}

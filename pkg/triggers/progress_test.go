package triggers

import (
	"encoding/json"
	"fmt"
	"maps"
	"testing"
	"time"
)

var noon = time.Date(2026, 3, 30, 12, 0, 0, 0, time.UTC)

func message(n int) Record { return Record{Source: "orders", ID: fmt.Sprint(n)} }

func stepOf(from, to int, confirms bool) Step {
	step := Step{Confirms: confirms}
	for n := from; n < to; n++ {
		step.IDs = append(step.IDs, message(n).Digest()...)
	}
	return step
}

func recognises(p Progress, r Record) bool { return !newDeduplicator(p).isNew(&r, &Step{}) }

func TestAStepMovesOnlyWhatItNamesAndLeavesTheOldProgressAlone(t *testing.T) {
	before := Progress{}.After(Step{Offsets: map[string]int64{"a": 1, "b": 2}, State: json.RawMessage(`1`), IDs: message(0).Digest(), Notices: []string{"first"}}, noon)
	written, _ := json.Marshal(before)
	after := before.After(Step{Offsets: map[string]int64{"b": 7}, Confirms: true, Notices: []string{"second"}}, noon)
	if after.Sequence != 2 || !maps.Equal(after.Offsets, map[string]int64{"a": 1, "b": 7}) || string(after.State) != "1" || !after.HasSeen(message(0).Digest()) {
		t.Errorf("the progress is %+v", after)
	}
	if again, _ := json.Marshal(before); string(again) != string(written) {
		t.Errorf("%s became %s", written, again)
	}
}

func TestAnUnacknowledgedMessageOutlastsAnyNumberOfLaterOnes(t *testing.T) {
	// The first step is followed by a crash, so the second cannot confirm it.
	p := Progress{}.After(stepOf(0, 1, false), noon).After(stepOf(1, 2, false), noon).After(stepOf(2, 2+seenLimit, true), noon).After(Step{Confirms: true}, noon)
	for n, want := range map[int]bool{0: true, 1: false, 2: true, 1 + seenLimit: true, 2 + seenLimit: false} {
		if recognises(p, message(n)) != want {
			t.Errorf("message %d is recognised: %t", n, !want)
		}
	}
	if !recognises(p.After(Step{}, noon.AddDate(0, 0, 30)), message(0)) || recognises(p.After(Step{}, noon.AddDate(0, 0, 32)), message(0)) {
		t.Error("the message is not kept for 31 days")
	}
}

func TestAMessageIsKnownByItsSourceIDAndPayloadTogether(t *testing.T) {
	p := Progress{}.Remembering(Record{Source: "a", ID: "bc", Payload: []byte("d")}.Digest()).Remembering(Record{}.Digest())
	for _, other := range []Record{{Source: "ab", ID: "c", Payload: []byte("d")}, {Source: "a", ID: "bcd"}, {Source: "a", ID: "bc", Payload: []byte("e")}, {}} {
		if recognises(p, other) {
			t.Errorf("%+v is taken for a repeat", other)
		}
	}
}

func TestOnlyTheLatestNoticesAreKept(t *testing.T) {
	var p Progress
	for n := range 25 {
		p = p.After(Step{Notices: []string{fmt.Sprint(n)}}, noon)
	}
	if len(p.Notices) != 10 || p.Notices[0].Text != "15" || p.Notices[9].Text != "24" {
		t.Errorf("the notices are %v", p.Notices)
	}
}

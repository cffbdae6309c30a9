package assets_test

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/millrace/millrace/pkg/assets"
)

func TestPeriodsTileTimeWithKeysOfTheirOwn(t *testing.T) {
	for _, zone := range []string{"", "America/New_York", "Asia/Kolkata", "Australia/Lord_Howe", "America/Santiago", "America/Havana"} {
		for kind, formats := range map[string][]string{"hourly": {"", "%Y/%m/%d/%H"}, "daily": {"", "%Y%m%d"}, "weekly": {"", "%Y-%m-%d"}, "monthly": {""}} {
			for _, format := range formats {
				p := assets.Partitioned{Kind: kind, Timezone: zone, Format: format}
				if err := p.Check(); err != nil {
					t.Fatal(err)
				}
				periods := p.Between(time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC), time.Date(2027, 1, 9, 0, 0, 0, 0, time.UTC), 10_000)
				for i, period := range periods[1:] {
					found, err := p.Period(period.Key)
					if found != period || !period.From.Equal(periods[i].To) || p.KeyAt(period.To.Add(-time.Second)) != period.Key {
						t.Fatalf("%+v: after %v comes %v, whose key finds %v (%v)", p, periods[i], period, found, err)
					}
				}
			}
		}
	}
}

func TestDaysOnWhichClocksChange(t *testing.T) {
	daily, hourly := assets.Partitioned{Kind: "daily", Timezone: "America/New_York"}, assets.Partitioned{Kind: "hourly", Timezone: "America/New_York"}
	for key, want := range map[string]int{"2026-11-01": 25, "2026-03-08": 23} {
		day, _ := daily.Period(key)
		hours := hourly.Between(day.From, day.To, 100)
		if len(hours) != want || want == 25 && hours[2].Key != "2026-11-01T01-0500" {
			t.Errorf("%s has the hours %v", key, hours)
		}
	}
}

func TestBadPartitionsAreRefused(t *testing.T) {
	for _, p := range []assets.Partitioned{{Kind: "daily", Timezone: "Mars/Base"}, {Kind: "daily", Format: "%Y-%m"}, {Kind: "hourly", Format: "%H"}} {
		if p.Check() == nil {
			t.Errorf("%+v was accepted", p)
		}
	}
	for _, key := range []string{"2026-02-30", "2026-3-9", "2025-12-31", "2026-03-09T07", "'; --"} {
		if (assets.Partitioned{Kind: "daily", Start: "2026-01-01"}).CheckKey(key) == nil {
			t.Errorf("%q was accepted", key)
		}
	}
}

func TestKeysInArgumentsAndPaths(t *testing.T) {
	p := assets.Partitioned{Kind: "dynamic", Key: "$.order.region"}
	for text, want := range map[string]string{
		`{"order": {"region": "it's é"}}`: "it's é", `{"order": {"region": 7}}`: "7", `{"partition": "a", "order": {"region": "b"}}`: "a",
		`{"order": {"region": [1]}}`: "", `{"order": 1}`: "",
	} {
		var args map[string]json.RawMessage
		_ = json.Unmarshal([]byte(text), &args)
		if got, err := p.KeyIn(args); got != want || (err == nil) != (want != "") {
			t.Errorf("%s gives %q (%v)", text, got, err)
		}
	}
	if key, _ := assets.NewObject("", "in/day={partition}/*.csv").PartitionIn(assets.NewObject("", "in/day=2026-03-09/a.csv")); key != "2026-03-09" {
		t.Errorf("got %q", key)
	}
}

package assets_test

import (
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/testenv/seed"
	"github.com/millrace/millrace/pkg/assets"
)

func TestMain(m *testing.M) {
	seed.Fix()
	m.Run()
}

func FuzzAnnotations(f *testing.F) {
	for _, line := range []string{
		"on s3:///in/{partition}/*.csv", "materialize ducklake://main/s.t key=a,b order_by=c on_schema_change=add", "retry 3 5s backoff=1.5 max=1m",
		`partitioned daily tz="Asia/Tokyo" format=%Y/%m/%d start=2026-01-01 lookback=2`, "partitioned dynamic key=$.a.b", "volume: cache /data",
		"data_test accepted_values a = x,'y z'", "data_test relationships a -> ducklake://main/u.id severity=warn", "column a <- ducklake://main/u.b",
		"measure total = sum(a) where b", "freshness 1h", "tag heavy", "use f/p/lib", "mute all", "matrialize x",
	} {
		f.Add("-- pipeline\n-- materialize ducklake://main/t\n-- " + line + "\nSELECT 1\n# " + line)
	}
	f.Fuzz(func(t *testing.T, source string) {
		_, problems := assets.ParseAnnotations(source)
		for _, p := range problems {
			if p.Line < 1 || p.Line > strings.Count(source, "\n")+1 || p.Message == "" || p.Fix == "" {
				t.Fatalf("%+v", p)
			}
		}
	})
}

func FuzzAssetNames(f *testing.F) {
	for _, uri := range []string{"s3:///in/**/[a-c]?.csv", "s3://cold/{partition}", `ducklake://main/"a.b".T`, "datatable://", "$res:f/a/b?table=t", "dbt://w/S/n", "volume://v/p"} {
		f.Add(uri)
	}
	f.Fuzz(func(t *testing.T, uri string) {
		asset, err := assets.Parse(uri)
		if err != nil {
			return
		}
		if again, err := assets.Parse(asset.String()); err != nil || again != asset {
			t.Fatalf("%q is read again as %q, %v", asset, again, err)
		}
		filled := asset.WithPartition("k")
		if key, found := asset.PartitionIn(filled); found && key == "" || asset.Overlaps(filled) != filled.Overlaps(asset) {
			t.Fatalf("%q and %q disagree", asset, filled)
		}
	})
}

func FuzzPartitions(f *testing.F) {
	f.Add(uint8(0), uint8(1), "", "2026-11-01T01-0500", uint32(1793512800))
	f.Add(uint8(1), uint8(2), "%Y/%m/%d", "2026/02/30", uint32(0))
	f.Add(uint8(2), uint8(3), "%G_%V", "2026_53", uint32(1<<31))
	f.Add(uint8(3), uint8(4), "%b %Y", "Jan 0000", uint32(1325239200))
	f.Fuzz(func(t *testing.T, kind, zone uint8, format, key string, second uint32) {
		p := assets.Partitioned{
			Kind: []string{"hourly", "daily", "weekly", "monthly"}[kind%4], Format: format,
			Timezone: []string{"UTC", "America/New_York", "America/Santiago", "Australia/Lord_Howe", "Pacific/Apia"}[zone%5],
		}
		if p.Check() != nil {
			return
		}
		if period, err := p.Period(key); err == nil && (period.Key != key || p.KeyAt(period.From) != key) {
			t.Fatalf("%q names %+v", key, period)
		}
		at := time.Unix(int64(second), 0)
		period := p.PeriodAt(at)
		if at.Before(period.From) || !at.Before(period.To) || !p.PeriodAt(period.To).From.Equal(period.To) {
			t.Fatalf("%s is in %+v, and %+v follows", at.UTC(), period, p.PeriodAt(period.To))
		}
	})
}

func FuzzDuration(f *testing.F) {
	for _, text := range []string{"90", "+5m", "24855d", "2147483648s", "0h"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if d, err := assets.ParseDuration(text); err == nil && (d < time.Second || d%time.Second != 0 || d > 69*365*24*time.Hour) {
			t.Fatalf("it is %s", d)
		}
	})
}

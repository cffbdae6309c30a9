package cron_test

import (
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/config/cron"
	"github.com/millrace/millrace/internal/testenv"
)

func TestNext(t *testing.T) {
	for _, test := range []struct{ name, expr, zone, firings string }{
		{"seconds come first", "*/20 * * * * *", "", "2027-01-01T00:00:05Z 2027-01-01T00:00:20Z 2027-01-01T00:00:40Z"},
		{"five fields are crontab", "30 6 * * *", "UTC", "2027-01-01T06:30:00Z 2027-01-02T06:30:00Z"},
		{"either day field is enough", "0 0 3 * MON", "", "2027-01-01T00:00:00Z 2027-01-03T00:00:00Z 2027-01-04T00:00:00Z"},
		{"a starred day narrows the weekday", "0 0 */2 * MON", "", "2027-01-01T00:00:00Z 2027-01-11T00:00:00Z 2027-01-25T00:00:00Z"},
		{"zone with a half hour", "@daily", "Asia/Kolkata", "2027-01-01T00:00:00Z 2027-01-01T18:30:00Z"},
		{"seven is Sunday", "0 0 * * 7", "", "2027-01-01T00:00:00Z 2027-01-03T00:00:00Z 2027-01-10T00:00:00Z"},
		{"range that ends on Sunday", "0 0 0 * * SAT-SUN", "", "2027-01-01T00:00:00Z 2027-01-02T00:00:00Z 2027-01-03T00:00:00Z 2027-01-09T00:00:00Z"},
		{"skipped time fires as the gap ends", "0 30 2 * * *", "America/New_York", "2026-03-07T07:30:00Z 2026-03-08T07:00:00Z 2026-03-09T06:30:00Z"},
		{"repeated time fires once", "0 30 1 * * *", "America/New_York", "2026-10-31T05:30:00Z 2026-11-01T05:30:00Z 2026-11-02T06:30:00Z"},
		{"hourly keeps its pace", "0 0 * * * *", "America/New_York", "2026-11-01T04:00:00Z 2026-11-01T05:00:00Z 2026-11-01T06:00:00Z 2026-11-01T07:00:00Z"},
	} {
		t.Run(test.name, func(t *testing.T) {
			schedule := testenv.Must(cron.Parse(test.expr, test.zone))
			firings := strings.Fields(test.firings)
			at, _ := time.Parse(time.RFC3339, firings[0])
			for _, want := range firings[1:] {
				if at = schedule.Next(at); at.Format(time.RFC3339) != want {
					t.Fatalf("got %s, want %s", at.Format(time.RFC3339), want)
				}
			}
		})
	}
}

func TestParseRefuses(t *testing.T) {
	for _, test := range []struct{ expr, zone, want string }{
		{"", "", "six fields"},
		{"@every 5s", "", "six fields"},
		{"TZ=UTC * * * * *", "", "six fields"},
		{"0 61 * * * *", "", "not valid"},
		{"0 0 0 30 2 *", "", "never comes"},
		{"@daily", "Europe/Pariss", "unknown time zone"},
		{"@daily", "Local", "unknown time zone"},
	} {
		if _, err := cron.Parse(test.expr, test.zone); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("Parse(%q, %q) = %v, want %q", test.expr, test.zone, err, test.want)
		}
	}
}

func FuzzCron(f *testing.F) {
	for i, line := range []string{"0 30 2 * * *", "*/5 1-3,7 ? jan-MAR fri-sun/2", "@daily", "0 0 29 2 0-7", "0 * * * * 7"} {
		f.Add(line, uint8(i), uint32(1793512800))
	}
	f.Fuzz(func(t *testing.T, line string, zone uint8, second uint32) {
		schedule, err := cron.Parse(line, []string{"", "America/New_York", "America/Santiago", "Australia/Lord_Howe", "Pacific/Apia"}[zone%5])
		if err != nil {
			return
		}
		from := time.Unix(int64(second), 0)
		next := schedule.Next(from)
		if !next.IsZero() && (!next.After(from) || !schedule.Next(next.Add(-time.Second)).Equal(next)) {
			t.Fatalf("after %s comes %s, but a second before that, %s", from.UTC(), next.UTC(), schedule.Next(next.Add(-time.Second)).UTC())
		}
	})
}

package cron_test

import (
	"testing"
	"time"

	"github.com/millrace/millrace/internal/config/cron"
)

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

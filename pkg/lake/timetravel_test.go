package lake_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace/pkg/assets"
)

func TestATableIsReadAsItWasAtATime(t *testing.T) {
	onBothCatalogs(t, func(s site) {
		w := s.writer()
		now := func() string { return time.Now().UTC().Format("2006-01-02 15:04:05.000000") }
		var times []string
		// A SQLite catalog keeps each time as text, in the zone of the client that committed.
		for n, zone := range []string{"Asia/Tokyo", "America/New_York", "UTC"} {
			w.exec("SET GLOBAL TimeZone = '" + zone + "'")
			w.once(func() { times = append(times, now()) })
			w.write(newLoad(assets.Replace, "t", fmt.Sprint("SELECT ", n, " AS n")))
		}
		// Each time is from just before a COMMIT, since a snapshot has the time at which its transaction began.
		for _, zone := range []string{"UTC", "Asia/Tokyo"} {
			w.exec("SET TimeZone = '" + zone + "'")
			for n, at := range times {
				w.holds("FROM lake.t AT (TIMESTAMP => TIMESTAMP '"+at+"')", fmt.Sprint(n))
				w.holds("FROM lake.t AT (TIMESTAMP => TIMESTAMPTZ '"+at+"+00')", fmt.Sprint(n))
			}
			w.holds("FROM lake.t AT (TIMESTAMP => now())", "2")
		}
		_, err := w.conn.ExecContext(s.t.Context(), "FROM lake.t AT (TIMESTAMP => now() - INTERVAL 1 DAY)")
		if err == nil || !strings.Contains(err.Error(), "No snapshot found") {
			s.t.Errorf("a time before the first snapshot gave %v", err)
		}
	})
}
